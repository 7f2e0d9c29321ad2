"""The grids of benchmarks/steering.py. Each is searched from the workload's own start, and from those listed."""

from pathlib import Path
from typing import Any, NamedTuple

from simhpc import ControlPoint

WAVE = Path(__file__).parents[1] / "tests/steering/fixtures/wave.py"
PLAIN = {"compress_short": False, "compress_long": False}
DRIFT = {"load_drift": 0.2, "ldb_period": 1024, "steps_per_cycle": 4, "first_ldb_step": 4}
SLOW_LINKS = {"machine.network.link_bandwidth": "100 MB/s"}


class Grid(NamedTuple):
    name: str
    options: dict[str, Any]  # of `simhpc.objective`
    starts: tuple[tuple[Any, ...], ...]


def grid(workload: str | Path, machine: str, cores: int, *starts: tuple[Any, ...], note: str = "", **more: Any) -> Grid:
    name = ", ".join(filter(None, [Path(workload).stem, machine, f"{cores:,}", note]))
    return Grid(name, {"workload": workload, "machine": machine, "cores": cores, **more}, starts)


def wide(size: int, machine: str, nodes: int, atoms: int, ppn: list[int], *starts: tuple[Any, ...]) -> Grid:
    """NAMD with 6 to 8 control points. Beyond six they have fewer values, so that the whole grid can be simulated."""
    pencils, margins = ([2, 4, 6, 8], [0.0, 5.0, 10.0]) if size == 6 else ([2, 4, 8], [0.0, 5.0])
    points = [
        ControlPoint("ppn", ppn[0], values=ppn, effect="NODESIZE"),
        ControlPoint("decomp_away", 0, values=[0, 1, 2, 3], effect="GRAINSIZE_1", direction=-1),
        ControlPoint("pme_pencils", 2, values=pencils, effect="GRAINSIZE_2", direction=-1),
        ControlPoint("margin", 0.0, values=margins, effect="GRAINSIZE_1"),
        ControlPoint("steps_per_cycle", 4, values=[4, 8]),
        ControlPoint("unload_pme", False, values=[False, True]),
        ControlPoint("proxy_tree", False, values=[False, True]),
        ControlPoint("pairlists_per_cycle", 2, values=[1, 2]),
    ]
    options = {"workload": "dhfr", "machine": machine, "nodes": nodes, "settings": {"atoms": atoms}, "fix": PLAIN}
    return Grid(f"NAMD with {size} points, {machine}, {nodes} nodes", options | {"points": points[:size]}, starts)


DEVELOPMENT = [
    grid("dhfr", "bgq", 128, (0, 2), fix=PLAIN),
    grid("dhfr", "bgq", 2048, (0, 16), fix=PLAIN),
    grid("dhfr", "bgq", 8192, (0, 0), fix=PLAIN),
    grid("dhfr", "bgq", 256, (0, 2, False, False), settings=SLOW_LINKS, note="slow links"),
    grid("dhfr", "tsubame3", 448, (0, 2), fix=PLAIN),
    grid("dhfr", "tsubame3", 1792, (0, 0), fix=PLAIN),
    grid("dhfr", "bgq", 32, (8,), settings=DRIFT, fix=PLAIN | {"decomp_away": 0, "pme_pencils": 0}, note="drift"),
    grid("apoa1", "bgq", 4096, (0, 0), fix=PLAIN),
    wide(6, "archer", 6, 12_000, [3, 11, 23], (23, 3, 8, 10.0, 4, True)),
    wide(8, "tsubame3", 4, 12_000, [3, 13], (13, 3, 8, 5.0, 4, True, True, 2)),
    grid("jacobi3d", "bgq", 48, (256, 256, 256)),
    grid("jacobi3d", "bgq", 100, (256, 256, 256)),
    grid("jacobi3d", "tsubame3", 56, (16, 32, 32)),
    grid("jacobi3d", "tsubame3", 140, (32, 16, 16)),
    grid("pipeline", "bgq", 32, (128,)),
    grid("pipeline", "bgq", 512, (128,), settings={"work": "1 ms", "bytes": "512 KiB"}, note="small payload"),
    grid("pipeline", "tsubame3", 56),
    grid("mirrors", "bgq", 1024, (32,)),
    grid("mirrors", "tsubame3", 2800, (32,), settings={"service": "20 ms"}, note="slow service"),
    grid(WAVE, "tsubame3", 112, (1, 240), note="greedy"),
    grid(WAVE, "tsubame3", 112, (16, 2), settings={"lb": "refine"}, note="refine"),
]
# Chosen before the search was designed, and first simulated when it was finished.
# To judge a later change of the search, add new ones.
SEEN = [
    grid("dhfr", "bgq", 1024, (0, 0), fix=PLAIN),
    grid("dhfr", "archer2", 512, (0, 2), fix=PLAIN),
    grid("dhfr", "stampede2", 384, (3, 16), fix=PLAIN),
    grid("apoa1", "archer", 768, (0, 0), fix=PLAIN),
    wide(6, "stampede2", 3, 10_000, [3, 11, 23], (23, 3, 8, 10.0, 4, True)),
    wide(7, "bgq", 12, 8_000, [3, 7, 15], (15, 3, 8, 5.0, 4, True, True)),
    wide(8, "archer", 4, 16_000, [2, 11], (11, 3, 8, 5.0, 4, True, True, 2)),
    grid("jacobi3d", "bgq", 80, (256, 256, 256)),
    grid("jacobi3d", "archer", 72, (16, 32, 32)),
    grid("jacobi3d", "archer2", 160, (256, 256, 256)),
    grid("jacobi3d", "stampede2", 96, (32, 16, 16)),
    grid("pipeline", "archer", 48, (128,), settings={"work": "500 us"}, note="little work"),
    grid("mirrors", "archer2", 512, (32,), settings={"pack": "100 ms"}, note="slow packing"),
    grid(WAVE, "bgq", 64, (1, 240), settings={"speed": 0.0005}, note="greedy, slow"),
    grid(WAVE, "archer", 48, (16, 2), settings={"lb": "refine", "speed": 0.001}, note="refine, slow"),
]
