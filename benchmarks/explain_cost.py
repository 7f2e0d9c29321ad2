"""What explaining a run costs: `python benchmarks/explain_cost.py halo3d:65536 npb-mg:65536,class=D`.

Each case is a workload, its cores and any settings, on `bgq`. The two ways take turns, and the least time counts.
"""

import sys
import time

import numpy as np

import simhpc

REPEATS = 3
CLOCKS = time.perf_counter, time.process_time, time.thread_time


def seconds(case: str, explain: bool) -> np.ndarray:
    """Of the clock, of the CPU in all threads, and of the CPU in the main thread."""
    workload, _, rest = case.partition(":")
    cores, *settings = rest.split(",")
    options = {"machine": "bgq", "cores": int(cores), "settings": dict(pair.split("=") for pair in settings)}
    start = np.array([clock() for clock in CLOCKS])
    simhpc.run(workload, **options, sample=0, explain=explain).to_json()
    return np.array([clock() for clock in CLOCKS]) - start


def main() -> None:
    for warm_up in "halo3d:64", "jacobi3d:64":
        seconds(warm_up, explain=True)
    print(f"{'case':30}{'without':>10}{'wall':>8}{'CPU':>8}{'main thread':>13}")
    for case in sys.argv[1:]:
        without, explained = np.min([(seconds(case, False), seconds(case, True)) for _ in range(REPEATS)], axis=0)
        wall, cpu, own = explained / without - 1
        print(f"{case:30}{without[0]:8.2f} s{wall:+8.0%}{cpu:+8.0%}{own:+13.0%}", flush=True)


if __name__ == "__main__":
    main()
