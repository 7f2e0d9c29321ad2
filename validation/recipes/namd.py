"""NAMD's five calibrated constants, from Table 9.2 of Yanhua Sun's thesis (Illinois, 2015): DHFR on Blue Gene/Q.

The table gives no settings. Each run is taken to refine the decomposition once, until the time stops changing. The
first has NAMD's default slabs, and as PICS tuned PME too, the others have 8 pencils a side. The table can't tell a
message's cost from that of tracing, so only the latter is fitted.
"""

from collections.abc import Iterator

import numpy as np

from simhpc.machine.description import PREFIX
from simhpc.studies.calibrate.solver import Array, Problem, Values, log_constant
from simhpc.validation.bench import Bench, RunRequest, table
from simhpc.validation.recipes import Recipe

LAST_CHANGED_RUN = {8: 1, 128: 2, 2048: 3, 8192: 4}  # by cores
FIRST_ESTIMATES = {
    "machine.namd.flop_share": 0.013,
    "machine.namd.fft_flop_share": 0.03,
    "machine.charm.trace_overhead": 20e-6,
    "atom_flops": 20,
    "integrate_flops": 600,
}


def recipes(bench: Bench) -> Iterator[Recipe]:
    rows = table("bgq_namd_dhfr_pics.csv")
    rows = rows[rows.run <= rows.cores.map(LAST_CHANGED_RUN)]

    def predict(values: Values) -> Array:
        requests = []
        for row in rows.itertuples():
            settings = {"decomp_away": row.run - 1, "pme_pencils": 8 if row.run > 1 else 0}
            requests.append(RunRequest("dhfr", "bgq", row.cores, values | settings))
        return np.array([1e3 * run.step_s for run in bench.simulate(requests)])

    # A constant that is e times its first estimate weighs as much as a time that is 5% off.
    constants = [log_constant(key, estimate, prior_sd=1.0) for key, estimate in FIRST_ESTIMATES.items()]
    # The step is wide because the balancers make the times slightly rough.
    problem = Problem(predict, rows.ms_per_step.to_numpy(), noise=0.05, outlier=None, step=0.2)
    case = RunRequest("dhfr", "bgq", 8).case()
    shipped = case.resolved() | {PREFIX + key: value for key, value in case.machine.values().items()}
    yield Recipe("NAMD on bgq, on the thesis's DHFR", constants, problem, shipped, most_steps=7)
