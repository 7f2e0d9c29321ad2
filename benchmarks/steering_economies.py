"""Whether `steer` ends as well with its economies as when it simulates every step of every trial, one trial at a time.

python benchmarks/steering_economies.py [NAME ...]
"""

import math
import sys
import time
from unittest.mock import patch

import simhpc
from simhpc.runtime import sampling
from simhpc.runtime.charm import interims
from simhpc.studies.steer.result import SteerResult

CASES = {
    "stmv-bgq": ("stmv", "bgq", 65_536),
    "stmv-archer2": ("stmv", "archer2", 8_192),
    "stmv-stampede2": ("stmv", "stampede2", 4_800),
    "apoa1-bgq": ("apoa1", "bgq", 16_384),
}


def steered(name: str, **options: object) -> tuple[SteerResult, float]:
    workload, machine, cores = CASES[name]
    start = time.perf_counter()
    result = simhpc.steer(workload, machine=machine, cores=cores, settings={"decomp_away": 0}, **options)
    return result, time.perf_counter() - start


def main() -> None:
    simhpc.steer("dhfr", machine="bgq", cores=32, budget=2)  # compiles
    for name in sys.argv[1:] or CASES:
        default = steered(name)
        with (
            patch.object(sampling, "is_worthwhile", return_value=False),
            patch.object(interims, "LEAST_INSTANCES", math.inf),
        ):
            whole = steered(name, jobs=1)
        for way, (result, seconds) in {"default": default, "without": whole}.items():
            best = f"{result.best.step_ms:.4g} ms with {result.best.points}"
            trials = f"{len(result.outcomes):3} trials,{len(result.to_json()['stopped']):2} stopped"
            print(f"{name:16}{way:9}{seconds:5.0f} s{trials}  {best}", flush=True)


if __name__ == "__main__":
    main()
