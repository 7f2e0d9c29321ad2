"""What a formula is to pass through: the measurements, and the forecast along every line of runs."""

from typing import NamedTuple

import numpy as np

from simhpc.modeling.auto.evidence import DOUBLINGS, evidence
from simhpc.modeling.auto.forecast import Forecast, forecast
from simhpc.modeling.auto.laws import Runs
from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.formula import Array, Indices
from simhpc.modeling.series import SeriesBatch, alike_lines, chunks

# A simpler formula may miss the forecast by these shares of its interval, and of the doubt between laws.
TOLERANCE, DOUBT = 0.03, 0.5
GRID_DOUBLINGS = 3  # forecasts for each line of several parameters; more would outnumber the runs
UNKNOWN = np.hypot(0.1, 0.5 * DOUBLINGS)  # the interval along a parameter that no three runs vary alone


class Targets(NamedTuple):
    runs: Runs  # the forecasts, and then the measurements
    widths: Array  # [series, parameter, (below, above), doubling] of the 90% interval, in logarithms


def width_at(widths: Array, doublings: Array) -> Array:
    """[..., point] from `widths[..., doubling]`, continued in a straight line beyond its end."""
    step = np.minimum(doublings, DOUBLINGS[-2]).astype(np.intp)
    return widths[..., step] + (doublings - step) * (widths[..., step + 1] - widths[..., step]).clip(0)


def _along(batch: SeriesBatch, lines: Indices, axis: int, learnt: Learnt) -> Forecast:
    """As [series, line, doubling]."""
    values, errors = (part[:, lines].reshape(-1, lines.shape[1]) for part in (batch.values, batch.errors))
    singly = SeriesBatch(batch.points[lines[0]][:, [axis]], values, errors)
    parts = [forecast(evidence(singly.take(rows)), learnt) for rows in chunks(len(values), 1000)]
    return Forecast(*np.concatenate(parts, axis=1).reshape(len(Forecast._fields), len(batch.values), len(lines), -1))


def targets(batch: SeriesBatch, learnt: Learnt) -> Targets:
    series, parameters = len(batch.values), batch.points.shape[1]
    ahead = DOUBLINGS if parameters == 1 else DOUBLINGS[:GRID_DOUBLINGS]
    points, values, tolerances = [], [], []
    widths = np.tile(UNKNOWN, (series, parameters, 2, 1))
    run_widths = np.full(batch.values.shape, np.inf)
    for axis in range(parameters):
        sides = []
        for lines in (lines for lines in alike_lines(batch.points, axis) if lines.shape[1] >= 3):
            value, below, above, doubt, behind = _along(batch, lines, axis, learnt)
            sides.append(np.stack([below, above], axis=2))
            width = (below + above) / 2
            if parameters > 1:  # lines differ in ways that no formula follows, so a smooth one must not outweigh all
                typical = np.median(width, axis=1, keepdims=True).mean(axis=2, keepdims=True)
                width, behind = width + typical, behind + typical

            last, x = lines[:, -1], batch.points[lines[0], axis]
            factors = np.where(np.eye(parameters)[axis], 2 ** ahead[:, None], 1)
            points.append((batch.points[last, None] * factors).reshape(-1, parameters))
            values.append((batch.values[:, last, None] * np.exp(value[..., : len(ahead)])).reshape(series, -1))
            tolerances.append((TOLERANCE * width + DOUBT * doubt)[..., : len(ahead)].reshape(series, -1))
            run_widths[:, lines] = np.minimum(run_widths[:, lines], width_at(behind, np.log2(x[-1] / x)))
        if sides:
            widths[:, axis] = np.median(np.hstack(sides), axis=1)
    tolerance = np.hstack([*tolerances, np.where(np.isinf(run_widths), UNKNOWN[0], run_widths)])
    runs = Runs(np.vstack([*points, batch.points]), np.hstack([*values, batch.values]), tolerance**-2.0)
    return Targets(runs, widths)
