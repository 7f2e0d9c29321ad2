"""Set each NPB kernel's two shares from its TSUBAME3 runs on at most 16 ranks, in classes A to C.

    python benchmarks/calibrate_npb.py [--write] [--set machine.node.overlap=0.5]... [KERNEL]...
    python benchmarks/calibrate_npb.py --library ../shared/data/npb-tsubame3-tau/profile_mean.csv

It reads no other time. The scatter that is left, under `--set`, is how the node's constants were compared.
`--library` prints the machine's three constants for MPI within applications instead, from the time that TAU's profiles
of the same runs show in point-to-point calls and all-to-alls.
"""

import argparse
import re

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from simhpc.case import make_case
from simhpc.case.workload import shipped_workloads
from simhpc.machine.description import load_machine
from simhpc.validation.bench import simulate
from simhpc.validation.npb_runs import KERNELS, Cell, measured_times
from simhpc.validation.npb_shares import SHARES, Workings, fit_shares

PRIOR = 0.1, 1.0
LIBRARY = "cold_overhead", "cold_bandwidth", "noise"
CALLS = r"MPI_(?:Wait|Send|Isend|Irecv|Recv|Alltoall)"
LEAST_RUN_S = 2  # a profile includes the set-up, whose waiting would swamp a shorter run's


def calibrate(kernel, changes):
    times = {cell: time for cell, time in measured_times().items() if cell.kernel == kernel and cell.calibrated}
    measured, runs = np.array(list(times.values())), [cell.run(**changes) for cell in times]
    cases = [make_case(run.workload, machine=run.machine, cores=run.cores, settings=run.settings) for run in runs]
    workings = [Workings.of(case) for case in cases]
    # Waiting grows with the work, so messages are simulated only once the shares are nearly right.
    shares = fit_shares(workings, np.zeros(len(cases)), measured, PRIOR)
    cases = [case.changed(dict(zip(SHARES, shares, strict=True))) for case in cases]
    rest = [case.simulate(case.job()).time_s - one.seconds(shares) for case, one in zip(cases, workings, strict=True)]
    shares = fit_shares(workings, rest, measured, PRIOR)
    return shares, np.log((np.array([one.seconds(shares) for one in workings]) + rest) / measured)


def calibrate_library(path):
    """One step of Gauss and Newton from the machine's present constants; repeat it until they stay."""
    rows, times = pd.read_csv(path, comment="#"), measured_times()
    rows = rows[[Cell(*key).calibrated for key in zip(rows.benchmark, rows["class"], rows.ranks, strict=True)]]
    # Posting a receive waits for nothing and copies nothing.
    posts = rows[rows.function.str.match("MPI_Irecv") & (rows["class"] == "A") & (rows.calls > 500)]
    overhead = float((posts.exclusive_ms / posts.calls).median()) / 1e3
    rows = rows[rows.function.str.match(CALLS)]
    spent = rows.groupby(["benchmark", "class", "ranks"]).exclusive_ms.sum() / 1e3
    # IS exchanges its keys just after an allreduce, so without waiting. That tells slow copies from noise.
    cells = [cell for cell in times if cell in spent.index and cell.ranks >= 2]
    cells = [cell for cell in cells if cell.kernel == "is" or (cell.ranks >= 4 and times[cell] >= LEAST_RUN_S)]
    measured, mpi = np.array([spent[tuple(cell)] for cell in cells]), load_machine("tsubame3").mpi
    now = np.array([mpi.cold_bandwidth, mpi.noise])

    def simulated(values):
        changes = {f"machine.mpi.{name}": float(one) for name, one in zip(LIBRARY, [overhead, *values], strict=True)}
        profiles = [simulate(cell.run(**changes)).functions for cell in cells]
        seconds = [one.exclusive_s[one.name.str.match(CALLS)].sum() for one in profiles]
        return np.array(seconds) / [cell.ranks for cell in cells]

    # Time is about linear in the time of a byte, and in the root of the variance.
    powers, base = np.array([-1, 0.5]), simulated(now)
    slopes = np.array([simulated(now * 2 ** (one / powers)) - base for one in np.eye(2)])
    fit = least_squares(
        lambda steps: np.log((base + steps @ slopes) / measured), [0, 0], bounds=(-0.9, 10), loss="soft_l1", f_scale=0.3
    )
    for name, value in zip(LIBRARY, [overhead, *now * (1 + fit.x) ** (1 / powers)], strict=True):
        print(f"mpi.{name} = {value:.2g}")
    print(f"{len(cells)} profiles, met within a median of {np.median(np.abs(np.expm1(fit.fun))):.0%}")


def write(kernel, shares):
    path = shipped_workloads()[f"npb-{kernel}"]
    text = path.read_text()
    for name, share in zip(SHARES, shares, strict=True):
        line = f"{name} = {float(f'{share:.3g}')}".ljust(25) + "# calibrated on TSUBAME3, up to 16 ranks"
        text = re.sub(rf"(?m)^{name} = .*", line, text)
    path.write_text(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", default=KERNELS)
    parser.add_argument("--set", action="append", default=[], metavar="machine.PATH=VALUE")
    parser.add_argument("--write", action="store_true", help="put the shares into the presets")
    parser.add_argument("--library", metavar="CSV", help="TAU's mean profiles")
    arguments = parser.parse_args()
    if arguments.library:
        raise SystemExit(calibrate_library(arguments.library))
    print("kernel  flop_share  bandwidth_share  scatter")
    scatters = []
    for kernel in arguments.kernels:
        shares, errors = calibrate(kernel, dict(text.split("=", 1) for text in arguments.set))
        scatters.append(np.sqrt(np.mean(errors**2)))
        print(f"{kernel:6}  {shares[0]:10.3g}  {shares[1]:15.3g}  {scatters[-1]:7.1%}", flush=True)
        if arguments.write:
            write(kernel, shares)
    print(f"mean{np.mean(scatters):40.1%}")
