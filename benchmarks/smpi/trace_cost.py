"""What exporting and replaying cost as a trace grows: halo3d on 4,096 ranks of Blue Gene/Q.

python benchmarks/smpi/trace_cost.py [STEPS...]
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import simhpc
from simhpc.case.workload import load_workload


def measure(format: str, cores: int, steps: int) -> str:
    with TemporaryDirectory() as folder:
        out = Path(folder, "trace")
        marks = [time.process_time()]
        result = simhpc.export("halo3d", machine="bgq", cores=cores, steps=steps, format=format, out=out)
        marks.append(time.process_time())
        workload = load_workload(out)
        marks.append(time.process_time())
        simhpc.run(workload, machine="bgq", cores=cores)
        marks.append(time.process_time())
        lines = sum(path.read_bytes().count(b"\n") for path in result.files[:2])
    stages = zip(("export", "read", "replay"), marks, marks[1:], strict=False)
    seconds = ", ".join(f"{name} {end - start:.1f} s" for name, start, end in stages)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{format}: {result.operations:,} operations, {lines:,} lines: {seconds}; {peak:.2f} GiB so far"


if __name__ == "__main__":
    measure("goal", 8, 1)  # loads the kernels
    for steps in map(int, sys.argv[1:] or (4, 32)):
        for format in "simgrid", "goal":
            print(measure(format, 4096, steps), flush=True)
