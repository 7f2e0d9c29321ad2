"""A small and a large job for each verb, as a command and as the same call in Python, and their inputs."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PROGRAM = Path(__file__).resolve().with_name("recording.c")
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MPIRUN = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader -n"


class Job(NamedTuple):
    """It runs in a folder with the inputs, and writes under `out`."""

    command: str
    call: str
    setup: tuple[str, ...] = ()  # commands that make further inputs
    is_new: bool = False  # whether 0.1.0 lacks it


def simulating(verb, workload, machine, cores, setting="", more="", keywords=""):
    settings = dict([setting.split("=")]) if setting else {}
    option = f" --set {setting}" if setting else ""
    return Job(
        f"{verb} {workload} --machine {machine} --cores {','.join(map(str, cores)) if verb == 'sweep' else cores}"
        f"{option} {more}".strip(),
        f"simhpc.{verb}({workload!r}, machine={machine!r}, cores={cores}, settings={settings}, {keywords})",
    )


def exporting(format, workload, cores, setting, out="out/trace"):
    options = f"--steps 4 --format {format} --out {out}", f"steps=4, format={format!r}, out={out!r}"
    return simulating("export", workload, "tsubame3", cores, setting, *options)


def replaying(format, workload, cores, setting):
    name = f"{workload}.{format}"
    setup = exporting(format, workload, cores, setting, name).command
    return simulating("run", name, "tsubame3", cores)._replace(setup=(setup,))


def of_a_result(verb, making):
    call = "write_report({!r}, out='out/page.html')" if verb == "report" else "simhpc.rerun({!r})"
    folder = "-".join(making.split()[:2])
    option = " --out out/page.html" if verb == "report" else ""
    return Job(f"{verb} {folder}{option}", call.format(folder), (f"{making} --out {folder}",))


def fitting(table, point):
    return Job(
        f"fit {table} --predict {point} --out out/fit", f"simhpc.fit({table!r}, predict={point!r}).save('out/fit')"
    )


def predicting(table, cores):
    return Job(f"predict {table} --cores {','.join(map(str, cores))}", f"simhpc.predict({table!r}, cores={cores})")


def validating(table):
    return Job(f"validate {table} --tolerance 1000", f"simhpc.validate({table!r}, tolerance_pct=1000)")


def calibrating(path):
    return Job(
        f"calibrate {path} --machine tsubame3 --out out/mine.toml",
        f"simhpc.calibrate([{path!r}], machine='tsubame3', out='out/mine.toml')",
    )


def recording(ranks, steps, out="out/recording"):
    launch = f"{MPIRUN} {ranks} ./ring {steps} 1000 1"
    return Job(f"record --out {out} -- {launch}", f"simhpc.record({launch.split()}, out={out!r})", is_new=True)


def skeleton(counts, steps):
    folders = [f"ring-{ranks}-{steps}" for ranks in counts]
    setup = tuple(recording(ranks, steps, folder).command for ranks, folder in zip(counts, folders, strict=True))
    call = f"simhpc.skeleton({folders}, out='out/app.py')"
    return Job(f"skeleton {' '.join(folders)} --out out/app.py", call, setup, is_new=True)


JOBS = {
    "run-mpi": (
        simulating("run", "npb-cg", "tsubame3", 64, "class=B"),
        simulating("run", "npb-mg", "bgq", 4096, "class=D"),
    ),
    "run-namd": (simulating("run", "dhfr", "bgq", 128), simulating("run", "f1atpase", "bgq", 4096)),
    "run-loggops": (simulating("run", "halo3d", "loggops", 216), simulating("run", "halo3d", "loggops", 8000)),
    "run-goal": (replaying("goal", "npb-sp", 16, "class=A"), replaying("goal", "npb-cg", 256, "class=C")),
    "run-simgrid": (replaying("simgrid", "npb-sp", 16, "class=A"), replaying("simgrid", "npb-cg", 256, "class=C")),
    "steer": (simulating("steer", "jacobi3d", "bgq", 64), simulating("steer", "apoa1", "bgq", 1024)),
    "sweep": (
        simulating("sweep", "npb-is", "tsubame3", [8, 16, 32], "class=B"),
        simulating("sweep", "npb-bt", "tsubame3", [side**2 for side in range(4, 21, 4)], "class=D"),
    ),
    "fit": (fitting("functions.csv", "ranks=4096"), fitting("call-paths.csv", "ranks=4096")),
    "predict": (predicting("ft.csv", [64, 128]), predicting("mg.csv", [256, 1024])),
    "analyze": tuple(Job(f"analyze {name}", f"simhpc.analyze({name!r})") for name in ("64-pes.csv", "65536-pes.csv")),
    "validate": (validating("ft.csv"), validating("npb.csv")),
    "calibrate": (calibrating("osu.txt"), calibrating("ft.csv")),
    "report": (
        of_a_result("report", "run npb-ft --machine tsubame3 --cores 32"),
        of_a_result("report", "run halo3d --machine bgq --cores 65536"),
    ),
    "rerun": (
        of_a_result("rerun", "run npb-ft --machine tsubame3 --cores 32"),
        of_a_result("rerun", "run jacobi3d --machine bgq --cores 8192"),
    ),
    "export": (exporting("goal", "npb-sp", 16, "class=A"), exporting("simgrid", "npb-cg", 256, "class=C")),
    "record": (recording(2, 100), recording(4, 50_000)),
    "skeleton": (skeleton((3, 4, 6), 20), skeleton((4, 6, 8, 12), 5000)),
    "list": (Job("list", ""), Job("list stmv", "")),
}


def write_inputs(folder: Path) -> None:
    tables = {
        "functions.csv": _series(30),
        "call-paths.csv": _series(20_000),
        "64-pes.csv": _pes(64),
        "65536-pes.csv": _pes(65_536),
        "ft.csv": _runs(["ft"], [8, 16, 32]),
        "npb.csv": _runs(["bt", "cg", "is", "sp"], [16, 64, 256]),
        "osu.txt": _latencies(),
    }
    for name, lines in tables.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    (folder / "mg.csv").write_text((EXAMPLES / "my_runs.csv").read_text())


def _series(count: int) -> Iterator[str]:
    draw = random.Random(count)
    yield "ranks,callpath,metric,value"
    for series in range(count):
        constant, factor, power = draw.random(), 100 * draw.random(), draw.choice([-1, -2 / 3, 0, 1 / 2, 1])
        for ranks in 16, 32, 64, 128, 256:
            yield f"{ranks},main->f{series},time,{(constant + factor * ranks**power) * draw.gauss(1, 0.02):.6g}"


def _pes(count: int) -> Iterator[str]:
    draw = random.Random(count)
    yield "pe,busy,idle,overhead"
    for pe in range(count):
        busy = draw.uniform(0.3, 0.9)
        yield f"{pe},{busy:.4f},{0.95 - busy:.4f},0.05"


def _latencies() -> Iterator[str]:
    yield from ("# OSU MPI Latency Test v7.2", "# Size          Latency (us)")
    for power in range(23):
        yield f"{2**power} {1.4 + 2**power / 9000:.2f}"


def _runs(kernels: list[str], counts: list[int]) -> Iterator[str]:
    """The times are made up, as only the cost of simulating the runs matters here."""
    yield "workload,machine,cores,settings,time_s"
    for kernel in kernels:
        for cores in counts:
            yield f"npb-{kernel},tsubame3,{cores},class=B,{46 / cores**0.8:.3g}"


LARGEST = {
    "stmv": "steer stmv --machine bgq --cores 65536 --set decomp_away=0",
    "stmv20": "steer stmv20 --machine bgq --cores 65536",
    "mira": "run stmv20 --machine bgq --cores 786432",
    **{name: f"run npb-{name} --machine bgq --cores 65536 --set class=E" for name in ("cg", "mg", "ft")},
}
