"""The constants that come from NPB's runs on TSUBAME3, on at most 16 ranks and in classes A to C.

The errors that the shares leave, under `--set`, are how values for the constants of TSUBAME3's node were compared.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import product

import numpy as np
import pandas as pd

from simhpc.case import Case
from simhpc.machine.description import PREFIX
from simhpc.machine.node import Demand
from simhpc.program.mpi_record import Compute, Timed, walk
from simhpc.studies.calibrate.solver import Array, Problem, Values, log_constant
from simhpc.validation.bench import Bench
from simhpc.validation.npb_runs import KERNELS, Cell, measured_times
from simhpc.validation.recipes import Recipe

# The priors settle a share that the runs leave open, as in a code that hardly touches memory.
SHARES = [
    log_constant("flop_share", 0.1, bounds=(1e-4, 1), prior_sd=1.0),
    log_constant("bandwidth_share", 1.0, bounds=(1e-4, 1), prior_sd=1.0),
]
# Either share alone can explain the times, which makes a local minimum for each. And a search can step over the best
# `flop_share`, to where the arithmetic is hidden and has no slope, so it starts from many.
STARTS = [
    {share.key: share.scaled(value) for share, value in zip(SHARES, values, strict=True)}
    for values in product([0.005, 0.01, 0.02, 0.05, 0.1, 0.5], [0.2, 0.9])
]
MPI_CALLS = r"MPI_(?:Wait|Send|Isend|Irecv|Recv|Alltoall)"
SHORTEST_PROFILE_S = 2  # a profile includes the set-up, whose waiting would swamp a shorter run's


def share_recipes(bench: Bench) -> Iterator[Recipe]:
    return (share_recipe(kernel, bench) for kernel in KERNELS)


def share_recipe(kernel: str, bench: Bench) -> Recipe:
    """The two shares that describe a kernel's code (see docs/reference/node-model.md), from its run times.

    Each run is simulated once, with the shipped shares. The fit changes only its work, not its messages and waiting.
    """
    times = {cell: time for cell, time in measured_times().items() if cell.kernel == kernel and cell.calibrated}
    requests = [cell.run(**bench.changes) for cell in times]
    cases = [request.case() for request in requests]
    shipped = cases[0].resolved()
    models = [_work_model(case) for case in cases]
    rest = np.array([run.time_s for run in bench.simulate(requests)]) - [work(shipped) for work in models]

    def predict(shares: Values) -> Array:
        return rest + [work(shares) for work in models]

    problem = Problem(predict, np.array(list(times.values())), noise=0.05, outlier=0.05)
    return Recipe(f"npb-{kernel}, on its run times", SHARES, problem, shipped, STARTS)


def _work_model(case: Case) -> Callable[[Values], float]:
    """The seconds of the busiest rank's timed work, as a function of the shares. The cache model runs only once."""
    program = case.mpi_program()
    cost = cache(case.job().cost)
    timed = next((visit.operation for visit in walk(program.main) if isinstance(visit.operation, Timed)), None)
    pieces = []
    for operation, _, times in walk(timed or program.main):
        if isinstance(operation, Compute) and operation.work:
            calls = np.zeros(case.cores)
            calls[operation.ranks] = operation.times * float(times)
            pieces.append([seconds * calls for seconds in cost(operation.work).demand])
    demand = Demand(*np.swapaxes(pieces, 0, 1))  # each field is [piece, rank]

    def work(shares: Values) -> float:
        seconds = demand.seconds(shares["flop_share"], shares["bandwidth_share"], case.machine.node.overlap)
        return float(np.sum(seconds, axis=0).max())

    return work


def mpi_recipes(bench: Bench) -> Iterator[Recipe]:
    """TSUBAME3's three constants for MPI within applications, from the time in MPI calls in TAU's profiles."""
    shipped = {PREFIX + key: value for key, value in bench.machine("tsubame3").values().items()}
    overhead, bandwidth, noise = (
        log_constant(f"{PREFIX}mpi.{name}", shipped[f"{PREFIX}mpi.{name}"])
        for name in ("cold_overhead", "cold_bandwidth", "noise")
    )
    rows = pd.read_csv(bench.data("npb-tsubame3-tau/profile_mean.csv"), comment="#")
    rows = rows[[Cell(*key).calibrated for key in zip(rows.benchmark, rows["class"], rows.ranks, strict=True)]]

    # Posting a receive waits for nothing and copies nothing. With so low a bar for outliers, the fit is the median.
    posts = rows[rows.function.str.match("MPI_Irecv") & (rows["class"] == "A") & (rows.calls > 500)]
    post_s = (posts.exclusive_ms / posts.calls).to_numpy() / 1e3
    problem = Problem(lambda values: np.full(len(post_s), values[overhead.key]), post_s, outlier=1e-3)
    yield Recipe("tsubame3, on the time of an MPI_Irecv", [overhead], problem, shipped)

    spent = rows[rows.function.str.match(MPI_CALLS)].groupby(["benchmark", "class", "ranks"]).exclusive_ms.sum() / 1e3
    # IS exchanges its keys just after an allreduce, so without waiting. That tells slow copies from noise.
    cells = [
        cell
        for cell, time in measured_times().items()
        if cell in spent.index
        and (cell.ranks >= 2 if cell.kernel == "is" else cell.ranks >= 4 and time >= SHORTEST_PROFILE_S)
    ]

    def predict(values: Values) -> Array:
        profiles = [run.functions for run in bench.simulate(cell.run(**values) for cell in cells)]
        seconds = [functions.exclusive_s[functions.name.str.match(MPI_CALLS)].sum() for functions in profiles]
        return np.array(seconds) / [cell.ranks for cell in cells]

    problem = Problem(predict, np.array([spent[tuple(cell)] for cell in cells]), outlier=0.3, step=0.3)
    yield Recipe("tsubame3, on the time in MPI calls", [bandwidth, noise], problem, shipped, most_steps=4)
