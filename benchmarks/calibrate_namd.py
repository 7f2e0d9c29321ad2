"""Fit NAMD's five calibrated constants to Table 9.2 of Yanhua Sun's thesis (Illinois, 2015): DHFR on Blue Gene/Q.

    python benchmarks/calibrate_namd.py

The table gives no settings. Each run is taken to refine the decomposition once, until the time stops changing. The
first has NAMD's default slabs, and as PICS tuned PME too, the others have 8 pencils a side. A weak prior holds each
constant near its first estimate. The table can't tell a message's cost from that of tracing, so only one is fitted.
"""

from functools import cache

import numpy as np
from scipy.optimize import least_squares

import simhpc
from simhpc.machine.description import load_machine

# (cores, decomp_away): ms per step
MEASURED = {
    (8, 0): 444,
    (128, 0): 42.2,
    (128, 1): 39.8,
    (2048, 0): 17.7,
    (2048, 1): 10.2,
    (2048, 2): 6.9,
    (8192, 0): 19.5,
    (8192, 1): 9.8,
    (8192, 2): 6.5,
    (8192, 3): 4.9,
}
ESTIMATES = {
    "machine.namd.flop_share": 0.013,
    "machine.namd.fft_flop_share": 0.03,
    "machine.charm.trace_overhead": 20e-6,
    "atom_flops": 20,
    "integrate_flops": 600,
}
BGQ = load_machine("bgq")
PRIOR = 0.05  # a constant that is e times its estimate weighs as much as a time that is 5% off
STEP = 0.2  # wide differences, because the balancers make the times slightly rough


def settings(logs):
    return {key: first * np.exp(log) for (key, first), log in zip(ESTIMATES.items(), logs, strict=True)}


@cache
def simulated(logs):
    runs = (
        simhpc.run(
            "dhfr",
            machine=BGQ,
            cores=cores,
            settings=settings(logs) | {"decomp_away": away, "pme_pencils": 8 if away else 0},
        )
        for cores, away in MEASURED
    )
    return np.array([run.step_ms for run in runs])


def residuals(logs):
    return np.concatenate([np.log(simulated(tuple(logs)) / list(MEASURED.values())), PRIOR * logs])


def jacobian(logs):
    here = residuals(logs)
    return np.column_stack([(residuals(logs + STEP * unit) - here) / STEP for unit in np.eye(len(logs))])


if __name__ == "__main__":
    fit = least_squares(residuals, np.zeros(len(ESTIMATES)), jacobian, max_nfev=7)
    for key, value in settings(fit.x).items():
        print(f"{key} = {value:.3g}")
    for ((cores, away), measured), ms in zip(MEASURED.items(), simulated(tuple(fit.x)), strict=True):
        print(f"{cores:5} cores, decomp_away={away}: {ms:6.1f} ms, measured {measured:5.1f} ({ms / measured - 1:+.0%})")
