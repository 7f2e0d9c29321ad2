"""NPB run times on TSUBAME3: as simulated, as placement changes them, and as predicted from smaller runs."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from simhpc.studies.predict import fitted_time
from simhpc.studies.predict.model import Point, guide
from simhpc.validation.bench import Bench
from simhpc.validation.npb_runs import MOST_CALIBRATED, SOURCE, Cell, measured_times
from simhpc.validation.study import Row, Study

TARGET, MOST_GUIDING = 256, 64  # ranks
CLASS_D_OVER_C = 16  # in the papers' sizes


def _times(
    chosen: Callable[[Cell], bool], baseline: Callable[[Cell, dict[Cell, float]], float | None], bench: Bench
) -> Iterator[Row]:
    measured = measured_times()
    cells = [cell for cell in measured if chosen(cell)]
    for cell, simulated in zip(cells, bench.simulate(cell.run() for cell in cells), strict=True):
        yield Row(cell.label, cell.kernel.upper(), measured[cell], simulated.time_s, baseline(cell, measured))


def _ideal_from(ranks: int, cell: Cell, measured: dict[Cell, float]) -> float | None:
    return measured[cell._replace(ranks=ranks)] * ranks / cell.ranks if cell.ranks > ranks else None


def _from_class_c(cell: Cell, measured: dict[Cell, float]) -> float:
    return measured[Cell(cell.kernel, "C", MOST_CALIBRATED)] * CLASS_D_OVER_C * MOST_CALIBRATED / cell.ranks


def _placement(bench: Bench) -> Iterator[Row]:
    packed, spread = measured_times(), measured_times("tsubame3_npb_spread.csv")
    tight, loose = bench.simulate(cell.run() for cell in spread), bench.simulate(cell.spread() for cell in spread)
    for cell, one, other in zip(spread, tight, loose, strict=True):
        yield Row(cell.label, cell.kernel.upper(), packed[cell] / spread[cell], one.time_s / other.time_s, 1.0)


def _guided(bench: Bench) -> pd.DataFrame:
    measured = measured_times()
    cells = [
        cell for cell in measured if cell.npb_class != "D" and (cell.ranks <= MOST_GUIDING or cell.ranks == TARGET)
    ]
    points = {
        cell: Point(cell[:2], cell.ranks, simulated.time_s, simulated.work_share)
        for cell, simulated in zip(cells, bench.simulate(cell.run() for cell in cells), strict=True)
    }
    rows = []
    for target in (cell for cell in cells if cell.ranks == TARGET):
        known = [cell for cell in cells if cell[:2] == target[:2] and cell != target]
        found = guide([points[cell] for cell in known], [measured[cell] for cell in known], [points[target]])
        fitted = fitted_time([(cell.ranks, measured[cell]) for cell in known], TARGET)
        own = measured[target], found.value[0], fitted, found.low[0], found.high[0], points[target].simulated
        rows.append((target.label, target.kernel.upper(), *own))
    return pd.DataFrame(rows, columns=[*Row._fields, "low", "high", "unguided"])


def _guided_rows(bench: Bench) -> Iterator[Row]:
    return map(Row._make, _guided(bench)[list(Row._fields)].to_numpy())


def _guided_aside(bench: Bench) -> pd.DataFrame:
    found = _guided(bench)
    methods = {"predict": "simulated", "fit": "baseline", "run": "unguided"}
    errors = {name: 100 * (found[column] / found.measured - 1).abs() for name, column in methods.items()}
    inside = f"{found.measured.between(found.low, found.high).sum()} of {len(found)}"
    return pd.DataFrame(
        [(name, one.median(), one.max(), inside * (name == "predict")) for name, one in errors.items()],
        columns=["command", "median error (%)", "largest (%)", "inside the 90% interval"],
    )


_study = partial(Study, source=SOURCE, unit="s", tolerance_pct=15)

STUDIES = [
    _study(
        name="npb-small",
        role="calibration",
        description="NPB run times on TSUBAME3, classes A to C on 1 to 16 ranks. They set each kernel's two shares.",
        baseline="ideal scaling from one rank",
        group_tolerance_pct=30,
        rows=partial(_times, lambda cell: cell.calibrated, partial(_ideal_from, 1)),
    ),
    _study(
        name="npb-large",
        role="held-out",
        description="NPB run times on packed nodes of TSUBAME3, classes A to C on 32 to 256 ranks.",
        baseline="ideal scaling from 16 ranks",
        group_tolerance_pct=30,
        rows=partial(
            _times, lambda cell: not cell.calibrated and cell.npb_class != "D", partial(_ideal_from, MOST_CALIBRATED)
        ),
    ),
    _study(
        name="npb-class-d",
        role="held-out",
        description="NPB run times on packed nodes of TSUBAME3, class D on 64 ranks. No constant is fitted to class D, "
        "but these points were seen while mechanisms were chosen.",
        baseline="16 times class C, scaled ideally from 16 ranks",
        quick=True,
        rows=partial(_times, lambda cell: cell.npb_class == "D", _from_class_c),
    ),
    _study(
        name="npb-placement",
        role="held-out",
        description="How much longer NPB class C takes on packed nodes of TSUBAME3 than with 4 ranks in each 4-core "
        "slot, on 32 to 256 ranks. What else ran on the slots' nodes is unknown, and is taken to be nothing.",
        unit="packed / spread",
        baseline="placement changes nothing",
        rows=_placement,
    ),
    _study(
        name="npb-guided",
        role="held-out",
        description="`simhpc predict` for the NPB times on 256 ranks, each from its kernel and class on at most 64. "
        "Its median is about `fit`'s, and its worst case better. It is mostly too fast, as the simulation is.",
        baseline="`simhpc fit` on the same runs",
        rows=_guided_rows,
        aside=_guided_aside,
    ),
]
