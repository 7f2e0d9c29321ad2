"""The figures of docs/reference/npb.md:

    python benchmarks/npb_figures.py counts | misses | speed | shortcuts

`counts` and `misses` read the measured runs from ../shared/data.
"""

import multiprocessing
import resource
import sys
import time
from pathlib import Path

import pandas as pd

import simhpc

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from npb.npb_data import count_mismatches, l1_errors, tau_mismatches

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
KERNELS = "bt", "cg", "ep", "ft", "is", "lu", "mg", "sp"


def run(kernel: str, problem_class: str, machine: str, cores: int, **options):
    settings = {"class": problem_class}
    return simhpc.run(f"npb-{kernel}", machine=machine, cores=cores, settings=settings, **options)


def counts() -> pd.DataFrame:
    rows = [
        (kernel, len(count_mismatches(DATA, kernel, {"bubble": 0.07})), len(tau_mismatches(DATA, kernel, ["bubble"])))
        for kernel in KERNELS
    ]
    return pd.DataFrame(rows, columns=["kernel", "mismatches with instrumented runs", "with TAU"])


def misses() -> pd.DataFrame:
    errors = {kernel: 100 * l1_errors(DATA, kernel).error.abs() for kernel in KERNELS}
    errors["all"] = pd.concat(errors.values())
    rows = [(kernel, len(e), e.median(), e.quantile(0.9), e.max()) for kernel, e in errors.items()]
    return pd.DataFrame(rows, columns=["kernel", "functions", "median %", "90th percentile %", "worst %"])


def measured(*case) -> tuple:
    result = run(*case)
    return *case, result.time_s, time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def each_in_a_new_process(cases: list[tuple]) -> pd.DataFrame:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measured, cases, chunksize=1)
    return pd.DataFrame(rows, columns=["kernel", "class", "machine", "cores", "simulated s", "CPU s", "GB"])


def speed() -> pd.DataFrame:
    return each_in_a_new_process([(kernel, "D", "tsubame3", 256) for kernel in KERNELS])


def shortcuts() -> pd.DataFrame:
    """Steps are fewer where the full run would take minutes."""
    cases = [(kernel, "B", machine, 64, None) for kernel in KERNELS for machine in ("tsubame3", "bgq")]
    cases += [(kernel, "D", "tsubame3", 256, 20) for kernel in KERNELS]
    cases += [("lu", "D", "bgq", 4096, 1)]
    rows = []
    for *case, steps in cases:
        quick, full = run(*case, steps=steps), run(*case, steps=steps, shortcuts=False)
        errors = 100 * (quick.time_s / full.time_s - 1), 100 * quick.shortcut_error["time_s"]
        rows.append((*case, steps, len(quick.profile.shortcuts), *errors))
    return pd.DataFrame(
        rows, columns=["kernel", "class", "machine", "cores", "steps", "shortcuts", "error %", "stated %"]
    )


if __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (counts, misses, speed, shortcuts)}
    if len(sys.argv) < 2 or sys.argv[1] not in figures:
        sys.exit(__doc__)
    print(figures[sys.argv[1]]().round(2).to_string(index=False))
