"""The constants that come from NPB's runs on TSUBAME3, on at most 16 ranks and in classes A to C.

The errors that the shares leave, under `--set`, are how values for the constants of TSUBAME3's node were compared.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from simhpc.case import Case
from simhpc.machine.description import PREFIX
from simhpc.machine.node import Demand
from simhpc.program.mpi_record import Compute, Timed, walk
from simhpc.studies.calibrate.solver import Array, Problem, Values, log_constant
from simhpc.validation.bench import Bench
from simhpc.validation.npb_runs import KERNELS, SHORTEST_PROFILE_S, TAU_AROUND, TAU_WITHIN, Cell, measured_times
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
MPI = f"{PREFIX}mpi."
MPI_CALLS = r"MPI_(?:Wait|Send|Isend|Irecv|Recv|Alltoall)"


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
    """What TAU's profiles tell: its own cost, the adapters in use, and what MPI costs within an application."""
    rows = pd.read_csv(bench.data("npb-tsubame3-tau/profile_mean.csv"), comment="#")
    rows = rows[[Cell(*key).calibrated for key in zip(rows.benchmark, rows["class"], rows.ranks, strict=True)]]
    rows = rows.assign(seconds=rows.exclusive_ms / 1e3)
    shipped = {PREFIX + key: value for key, value in bench.machine("tsubame3").values().items()}
    shipped |= {"TAU_WITHIN": TAU_WITHIN, "TAU_AROUND": TAU_AROUND}

    def median_recipe(title: str, key: str, seconds: pd.Series) -> Recipe:
        """With so low a bar for outliers, the fit is the median."""
        problem = Problem(lambda values: np.full(len(seconds), values[key]), seconds.to_numpy(), outlier=1e-3)
        return Recipe(title, [log_constant(key, shipped[key])], problem, shipped)

    # CG's `icnvrt` is one product, and IS's `create_seq` does little but call `randlc`.
    empty, caller = rows[rows.function == "ICNVRT"], rows[rows.function.str.contains("create_seq")]
    yield median_recipe("TAU, on a function that does nothing", "TAU_WITHIN", empty.seconds / empty.calls)
    yield median_recipe("TAU, on a function that only calls", "TAU_AROUND", caller.seconds / caller.child_calls)
    rows = rows.assign(seconds=rows.seconds - TAU_WITHIN * rows.calls)

    # Posting a receive waits for nothing and copies nothing.
    posts = rows[rows.function.str.match("MPI_Irecv") & (rows["class"] == "A") & (rows.calls > 500)]
    yield median_recipe("tsubame3, on the time of an MPI_Irecv", f"{MPI}cold_overhead", posts.seconds / posts.calls)

    spent = rows[rows.function.str.match(MPI_CALLS)].groupby(["benchmark", "class", "ranks"]).seconds.sum()
    times = {cell: time for cell, time in measured_times().items() if cell in spent.index}

    def time_in_mpi(cells: list[Cell], settings: Callable[[Values], Mapping[str, Any]] = dict) -> Problem:
        def predict(values: Values) -> Array:
            profiles = [run.functions for run in bench.simulate(cell.profiled(**settings(values)) for cell in cells)]
            seconds = [functions.exclusive_s[functions.name.str.match(MPI_CALLS)].sum() for functions in profiles]
            return np.array(seconds) / [cell.ranks for cell in cells]

        return Problem(predict, np.array([spent[tuple(cell)] for cell in cells]), outlier=0.3, step=0.3)

    # IS exchanges its keys just after an allreduce, so without waiting. Up to 4 ranks, it does so within a node.
    bandwidth, noise = (log_constant(key, shipped[key]) for key in (f"{MPI}cold_bandwidth", f"{MPI}noise"))
    sorts = [cell for cell in times if cell.kernel == "is" and cell.ranks > 1]
    problem = time_in_mpi([cell for cell in sorts if cell.ranks <= 4])
    yield Recipe("tsubame3, on IS's all-to-alls within a node", [bandwidth], problem, shipped, most_steps=4)

    ports = log_constant(f"{PREFIX}network.fat_tree.ports", 1, bounds=(1, 4))
    between_nodes = [cell for cell in sorts if cell.ranks > 4]
    problem = time_in_mpi(between_nodes, lambda values: {ports.key: round(values[ports.key])})
    starts = [{ports.key: ports.scaled(count)} for count in (1, 2, 4)]
    yield Recipe("tsubame3, on IS's all-to-alls between nodes", [ports], problem, shipped, starts, most_steps=1)

    others = [cell for cell in times if cell.kernel != "is" and cell.ranks >= 4 and times[cell] >= SHORTEST_PROFILE_S]
    yield Recipe("tsubame3, on the other kernels' time in MPI", [noise], time_in_mpi(others), shipped, most_steps=3)
