"""The table of docs/reference/traces.md: workloads as we simulate them, and their exports replayed here and in SMPI.

python benchmarks/smpi/compare.py
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import simhpc

CASES = [
    ("halo3d", "bgq", 64, {}),
    ("halo3d", "bgq", 512, {}),
    ("halo3d", "bgq", 64, {"ranks_per_node": 1}),
    ("halo3d", "bgq", 64, {"bytes": 65536}),
    ("halo3d", "tsubame3", 280, {}),
    ("npb-cg", "tsubame3", 32, {"class": "S"}),
    ("npb-cg", "tsubame3", 32, {"class": "S", "ranks_per_node": 1}),
    ("npb-mg", "tsubame3", 64, {"class": "W"}),
    ("npb-ft", "tsubame3", 64, {"class": "W"}),
    ("npb-is", "tsubame3", 64, {"class": "W"}),
    ("npb-lu", "tsubame3", 16, {"class": "S"}),
]


def in_smpi(command: str) -> float:
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, timeout=300)
    if not (found := re.search(r"Simulation time (\S+)", done.stderr)):
        raise RuntimeError(f"SMPI failed:\n{done.stderr[-2000:]}")
    return float(found[1])


def main() -> None:
    print("| Workload | Machine | Ranks | simhpc | GOAL | GOAL, on arrival | SimGrid trace | The same in SMPI |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for workload, machine, cores, settings in CASES:
        where = {"machine": machine, "cores": cores}
        program = where | {"settings": settings, "steps": None if workload == "halo3d" else 2}
        own = simhpc.run(workload, **program, shortcuts=False).total_s
        packing = {key: value for key, value in settings.items() if key == "ranks_per_node"}
        with TemporaryDirectory() as folder:
            goal, simgrid = (
                simhpc.export(workload, **program, format=format, out=Path(folder, format))
                for format in ("goal", "simgrid")
            )
            replays = (goal, {}), (goal, {"receives": "arrival"}), (simgrid, {})
            times = [simhpc.run(trace.files[0], **where, settings=packing | more).total_s for trace, more in replays]
            if shutil.which("smpirun"):
                times.append(in_smpi(simgrid.command))
        name = " ".join([workload, *(f"{key}={value}" for key, value in settings.items())])
        cells = " | ".join(f"{time / own - 1:+.1%}" for time in times)
        print(f"| `{name}` | {machine} | {cores} | {own * 1e3:.2f} ms | {cells} |", flush=True)


if __name__ == "__main__":
    main()
