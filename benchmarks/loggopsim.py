"""The comparison with LogGOPSim in docs/reference/traces.md, on the machine `loggops`.

python benchmarks/loggopsim.py LOGGOPSIM TXT2BIN SCHEDGEN

The arguments are the paths of those three programs. It exits with 1 if a time is more than 2% from LogGOPSim.
"""

import math
import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import simhpc

TOLERANCE = 0.02
RANKS = 4, 7, 16, 32, 100
SIZES = 1, 1024, 65_535, 65_536, 1_000_000
# Left out are `trace`, which converts a recording, and `chained_dissem`, which sends to a rank that doesn't exist.
PATTERNS = [
    "binomialtreebcast",
    "binarytreebcast",
    "binomialtreereduce",
    "dissemination",
    "dissemination --nb 200000 --nb-poll 20000",
    "dissemination --nb 200000 --nb-poll 20000 --cpu 1",
    "nwaydissemination --nway 3",
    "pipelinedring --segmentsize {segment}",
    "pipelinedringdep --segmentsize {segment}",
    "doublering",
    "gather",
    "scatter",
    "linbarrier",
    "random_bisect",
    "random_bisect_fd_sym",
    "linear_alltoall",
    "linear_alltoallv",
    "allreduce_recdoub",
    "allreduce_recdoub --rpl-dep-cmp 5000",
    "allreduce_ring",
    "resnet",
]
WORKLOADS = [
    *(("halo3d", cores, {"bytes": size}) for cores in (8, 64) for size in (8, 4096, 100_000)),
    *(
        (f"npb-{kernel}", cores, {"class": size})
        for kernel in ("bt", "cg", "ep", "ft", "is", "lu", "mg", "sp")
        for cores, size in ((16, "S"), (64, "W"))
    ),
]


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True, timeout=600).stdout


def main(loggopsim: str, txt2bin: str, schedgen: str, goal: Path) -> int:
    def both() -> tuple[float, float]:
        """The schedule's time in LogGOPSim, and the error of its replay. Both are NaN if LogGOPSim deadlocks."""
        binary = goal.with_suffix(".bin")
        binary.unlink(missing_ok=True)
        output(txt2bin, "-i", goal, "-o", binary)
        printed = output(loggopsim, "--batchmode", "-f", binary)
        ours = simhpc.run(goal, machine="loggops", cores=int(re.findall(r"size: (\d+)", printed)[0])).total_s
        theirs = int(found[1]) / 1e9 if (found := re.search(r"at host \d+: (\d+)", printed)) else math.nan
        return theirs, ours / theirs - 1

    worst = 0.0
    print("| Pattern | Schedules | Finished by LogGOPSim | Largest error |\n|---|--:|--:|--:|")
    for pattern in PATTERNS:
        errors = []
        for ranks, size in product(RANKS, SIZES[:1] if pattern in ("linbarrier", "resnet") else SIZES):
            if "recdoub" in pattern and ranks.bit_count() > 1:
                continue
            options = pattern.format(segment=-(-size // 12)).split()
            output(schedgen, "--commsize", ranks, "--datasize", size, "--filename", goal, "--ptrn", *options)
            errors.append(both()[1])
        finished = [abs(error) for error in errors if not math.isnan(error)]
        print(f"| `{pattern}` | {len(errors)} | {len(finished)} | {max(finished):.3%} |", flush=True)
        worst = max(worst, *finished)

    print("\n| Workload | Ranks | LogGOPSim | Replay | Own time |\n|---|--:|--:|--:|--:|")
    for workload, cores, settings in WORKLOADS:
        case = {"machine": "loggops", "cores": cores, "settings": settings}
        case["steps"] = None if workload in ("halo3d", "npb-ep") else 2
        simhpc.export(workload, **case, format="goal", out=goal, overwrite=True)
        theirs, error = both()
        own = simhpc.run(workload, **case).total_s / theirs - 1
        name = " ".join([workload, *(f"{key}={value}" for key, value in settings.items())])
        print(f"| `{name}` | {cores} | {theirs * 1e3:.2f} ms | {abs(error):.3%} | {abs(own):.3%} |", flush=True)
        worst = max(worst, math.inf if math.isnan(error) else abs(error), abs(own))
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    with TemporaryDirectory() as folder:
        sys.exit(main(*sys.argv[1:], Path(folder, "schedule.goal")))
