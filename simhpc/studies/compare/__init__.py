"""`compare_tuners`: every tuner on every case, with several seeds and with noise. See docs/reference/steering.md."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from itertools import islice, product
from pathlib import Path
from typing import Any

from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.pics import Driver
from simhpc.pics.protocol import MakeSearch
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.compare.result import CompareResult, case_json
from simhpc.studies.compare.searches import NoisySearch
from simhpc.studies.compare.simulations import Simulations
from simhpc.studies.objective import Objective
from simhpc.studies.steer.tuners import DEFAULT_BUDGET, SHIPPED, load_tuner
from simhpc.studies.sweep import check_resources

Tuners = Iterable[str | MakeSearch] | Mapping[str, str | MakeSearch]
MAX_GRID = 100_000


class FailedSearches(UserWarning):
    """A tuner has raised an error or broken the protocol in some searches, which count as if it had stopped there."""


@guarding_inputs()
def compare_tuners(
    cases: Objective | Iterable[Objective] | Mapping[str, Objective],
    tuners: Tuners = ("pics", "random"),
    *,
    seeds: int = 5,
    noise: float | Iterable[float] = (0.0, 0.02),
    budget: int = DEFAULT_BUDGET,
    exhaustive: bool | None = None,
    cache: str | Path | None = None,
    workers: int | None = None,
    memory: float | str | None = None,
    progress: Progress = no_progress,
) -> CompareResult:
    """Let each of the `tuners`, as `steer` takes them, search each of the `cases` that `simhpc.objective` makes.

    Both may be dicts, by name. A search has at most `budget` trials, and runs once for each seed and each `noise`,
    which is the relative standard deviation of the times that a tuner is told. Regret is measured from the best of the
    whole grid if `exhaustive`, and otherwise from the best that any search tried. By default a grid is simulated whole
    if it has at most `seeds` × `budget` configurations.

    The tuners run in this process. Each configuration is simulated once, in `workers` processes that share `memory` as
    those of `sweep` do. The folder `cache` keeps the simulations, so that a later call need not repeat them.
    """
    objectives, makers, noises = _named_cases(cases), _named_tuners(tuners), _noises(noise)
    for name, value in {"seeds": seeds, "budget": budget}.items():
        if not (isinstance(value, int) and value >= 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}")
    for name, make in makers.items():  # so that one which can't start fails before anything is simulated
        Driver(make, next(iter(objectives.values())).problem(budget=budget), name)
    grids = {name: _whole_grid(name, case, exhaustive, seeds * budget) for name, case in objectives.items()}

    rows = []
    with closing(Simulations(cache, workers, check_resources(workers, memory, None), progress)) as simulations:
        for number, (name, case) in enumerate(objectives.items(), start=1):
            simulations.stage = f"case {number} of {len(objectives)}"
            simulations.provide(case, [case.start, *grids[name]])
            searches = [
                NoisySearch(name, case, tuner, makers[tuner], budget, level, seed)
                for tuner, level, seed in product(makers, noises, range(seeds))
            ]
            # The searches advance together, so that what they ask for can be simulated in parallel.
            while wanted := [values for search in searches if (values := search.advance()) is not None]:
                simulations.provide(case, wanted)
            rows.append(case_json(name, case, grids[name], searches))

    options = {"tuners": list(makers), "noise": noises, "seeds": seeds, "budget": budget}
    result = CompareResult(rows, options, {name: case.identity() for name, case in objectives.items()})
    for failure in result.failures:
        warnings.warn(failure, FailedSearches, stacklevel=2)
    return result


def _named_cases(cases: Any) -> dict[str, Objective]:
    if not isinstance(cases, Iterable) or isinstance(cases, str):
        cases = [cases]
    listed = list(cases.values() if isinstance(cases, Mapping) else cases)
    if not listed or not all(isinstance(case, Objective) for case in listed):
        raise InputError(
            'each case must come from simhpc.objective, as in objective("pipeline", machine="bgq", cores=32)'
        )
    if isinstance(cases, Mapping):
        return dict(zip(map(str, cases), listed, strict=True))
    titles = [case.title for case in listed]
    return {
        f"{title} ({titles[: index + 1].count(title)})" if titles.count(title) > 1 else title: listed[index]
        for index, title in enumerate(titles)
    }


def _named_tuners(tuners: Any) -> dict[str, MakeSearch]:
    if isinstance(tuners, Mapping):
        named = [(str(name), load_tuner(tuner).make) for name, tuner in tuners.items()]
    else:
        several = isinstance(tuners, Iterable) and not isinstance(tuners, str)
        named = [load_tuner(tuner) for tuner in (tuners if several else [tuners])]
    if not named:
        raise InputError(f"give at least one tuner: {', '.join(SHIPPED)}, or your own")
    if len(dict(named)) < len(named):
        raise InputError('two tuners have the same name; give them as a dict, as in {"short": ..., "long": ...}')
    return dict(named)


def _noises(noise: Any) -> list[float]:
    levels = list(noise) if isinstance(noise, Iterable) else [noise]
    if not levels or not all(isinstance(level, int | float) and 0 <= level <= 1 for level in levels):
        raise InputError(f"noise must be one or more fractions from 0 to 1, such as 0.02, not {noise!r}")
    return list(dict.fromkeys(map(float, levels)))


def _whole_grid(name: str, case: Objective, exhaustive: bool | None, affordable: int) -> list[dict[str, Any]]:
    """Every configuration, or none if they are not all to be simulated."""
    limit = MAX_GRID if exhaustive else affordable
    grid = [] if exhaustive is False else list(islice(case.grid(), limit + 1))
    if exhaustive and len(grid) > limit:
        raise InputError(f"{name} has over {limit:,} configurations; fix some control points, or leave out exhaustive")
    return grid if len(grid) <= limit else []
