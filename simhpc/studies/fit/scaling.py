"""Speed-up and parallel efficiency of the whole program, and the size at which more ranks stop paying."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from simhpc.columns import counted, is_rank_name
from simhpc.metric import Metric
from simhpc.modeling.formula import Array
from simhpc.modeling.models import Models
from simhpc.modeling.question import Question, int_if_whole

REACH = 8  # times the largest run, up to which the curves go unless more is predicted
POINTS_A_DOUBLING, MOST_POINTS = 8, 120
WEAK = 0.8  # a time that never falls below this share of the first is taken for weak scaling
SLOWER = 1.02  # a curve has a fastest point if it ends this much above it
MOST_PROGRAMS = 100  # values of the labels
_WHOLE = re.compile(r"\W*(run|total|overall|all|program|app(lication)?|wall)([ _]?(time|clock))?\W*", re.I)


def _whole_program(series: pd.DataFrame, models: Models, metrics: Mapping[str, Metric]) -> pd.DataFrame:
    """Of ranked series with the same labels, those that add up to the program's time, or the one that is its speed."""
    usable = [name for name, metric in metrics.items() if metric.kind != "other" and "eff" not in name.lower()]
    series = series[series["metric"].isin(usable)]
    named = series[series["callpath"].str.fullmatch(_WHOLE)]
    if (named["metric"] == "run_time").any():  # a sweep's timed region
        return named[named["metric"] == "run_time"]
    times = [row for row, name in named["metric"].items() if metrics[name].kind == "time"]
    if times:  # of several columns, the whole is longer than its parts
        return named.loc[[max(times, key=lambda row: models.measured(row).values.sum())]]
    if len(named) or series.empty:
        return named.head(1)
    metric = series["metric"].iloc[0]
    parts = series[series["metric"] == metric]
    if metrics[metric].kind == "rate":
        return parts.head(1 if len(parts) == 1 else 0)
    # Where `main` leads, the times are inclusive.
    return parts.head(1) if "incl" in metric.lower() or re.fullmatch(r"main\W*", parts["callpath"].iloc[0]) else parts


def _measured(models: Models, rows: list[int], axis: int, held: Array) -> tuple[Array, Array]:
    """The counts that were run with the other parameters as they are `held`, and the series' sum at each."""
    totals: dict[float, float] = {}
    for row in rows:
        points, values, _ = models.measured(row)
        on_line = np.delete(points == held, axis, axis=1).all(axis=1)
        for count, value in zip(points[on_line, axis].tolist(), values[0, on_line].tolist(), strict=True):
            totals[count] = totals.get(count, 0.0) + value
    counts = sorted(totals)
    return np.array(counts), np.array([totals[count] for count in counts])


def _last_paying(counts: Array, efficiency: Array, least: float) -> float | None:
    """Where the efficiency falls below `least` for good. None if it ends above."""
    last = np.flatnonzero(efficiency >= least).max(initial=0)
    if last == len(counts) - 1:
        return None
    crossing = np.interp(least, efficiency[[last + 1, last]], counts[[last + 1, last]])
    return int_if_whole(float(f"{crossing:.2g}") if crossing >= 100 else np.floor(crossing + 1e-9) or crossing)


def _numbers(values: Array) -> list[float | None]:
    return [float(f"{value:.4g}") if np.isfinite(value) else None for value in values]


def scalings(
    question: Question, models: Models, ranked: list[int], metrics: Mapping[str, Metric], least: float
) -> Iterator[dict[str, Any]]:
    """For each value of the labels, along the parameter that counts ranks, cores, nodes, threads or devices."""
    names = question.parameters
    sizes = [name for name in names if is_rank_name(name) or counted(name) in ("nodes", "threads", "devices")]
    if not sizes or (run := question.table[sizes[0]]).min() <= 0:
        return
    axis, asked = names.index(sizes[0]), question.points
    held = np.array([asked[-1][name] if asked else question.table[name].max() for name in names], float)
    top = max([REACH * run.max(), *(point[sizes[0]] for point in asked)])
    steps = min(round(POINTS_A_DOUBLING * np.log2(top / run.min())) + 1, MOST_POINTS)
    along = np.tile(held, (steps, 1))
    along[:, axis] = np.geomspace(run.min(), top, steps)
    predicted = np.array(models.predict(along))

    series = models.series.iloc[ranked]
    groups = series.groupby(question.labels, sort=False) if question.labels else [((), series)]
    for _, group in list(groups)[:MOST_PROGRAMS]:
        if (parts := _whole_program(group, models, metrics)).empty:
            continue
        first, rows = parts.to_dict("records")[0], parts.index.tolist()
        curves, (counts, measured) = predicted[:, rows].sum(axis=1), _measured(models, rows, axis, held)
        if metrics[first["metric"]].kind == "rate":
            with np.errstate(divide="ignore"):
                curves, measured = 1 / curves[[0, 2, 1]], 1 / measured
        if (curves[0] > 0).all() and np.isfinite([*curves[0], *measured]).all() and (measured > 0).all():
            yield {
                "labels": {name: first[name] for name in question.labels},
                "metric": first["metric"],
                "callpath": first["callpath"] if len(rows) == 1 else None,
                "parameter": sizes[0],
                "at": {name: int_if_whole(value) for name, value in zip(names, held, strict=True) if name != sizes[0]},
                "largest_run": int_if_whole(counts[-1] if len(counts) else run.max()),
            } | _curves(along[:, axis], curves, counts, measured, least, run.max())


def _curves(x: Array, times: Array, counts: Array, measured: Array, least: float, largest: float) -> dict[str, Any]:
    """`times` has the predicted time at `x` and its interval, and `measured` the time at `counts`."""
    first_count, first_time = (counts[0], measured[0]) if len(counts) else (x[0], times[0, 0])
    x, times = x[x >= first_count], times[:, x >= first_count]
    weak = bool(times[0, x <= largest].min() > WEAK * first_time)
    with np.errstate(divide="ignore"):
        speedup, measured_speedup = first_time / times, first_time / measured
    efficiency = speedup / (1 if weak else x / first_count)
    measured_efficiency = measured_speedup / (1 if weak else counts / first_count)

    # Within the runs, the measurements decide and not the model.
    beyond = x > counts.max(initial=0)
    known = np.append(counts, x[beyond])
    limits = [_last_paying(known, np.append(measured_efficiency, curve[beyond]), least) for curve in efficiency]
    if (measured_efficiency[-1:] < least).any():
        limits = [_last_paying(counts, measured_efficiency, least)] * 3
    known_times = np.append(measured, times[0, beyond])
    turns = not weak and known_times[-1] > SLOWER * known_times.min()
    return {
        "kind": "weak" if weak else "strong",
        "baseline": int_if_whole(first_count),
        "least_efficiency": least,
        "pays_up_to": limits[0],
        "pays_up_to_interval": None if np.isnan(times[1:]).any() else [limits[2], limits[1]],
        "fastest_at": int_if_whole(round(known[known_times.argmin()])) if turns else None,
        "x": _numbers(x),
        "speedup": _numbers(speedup[0]),
        "efficiency": _numbers(efficiency[0]),
        "efficiency_low": _numbers(efficiency[2]),
        "efficiency_high": _numbers(efficiency[1]),
        "measured": {
            "x": [int_if_whole(count) for count in counts],
            "speedup": _numbers(measured_speedup),
            "efficiency": _numbers(measured_efficiency),
        },
    }
