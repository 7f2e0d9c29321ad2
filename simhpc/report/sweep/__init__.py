"""The page of a sweep: a section for each thing that it varies."""

from typing import Any

from simhpc.formats.sweep import StoredPoint, StoredSweep
from simhpc.report.sweep.plots import COLOURS, PARTS, AxisPlots, shares_of
from simhpc.report.sweep.series import PROBLEMS, SIZES, Series, SweepAxes, title_of
from simhpc.results.what_if import effect_of, speedup_text
from simhpc.text import count, duration, percent

MOST_SECTIONS = 4
MOST_ROWS = 500


def view(sweep: StoredSweep) -> dict[str, Any]:
    axes = SweepAxes(sweep.points)
    names = [name for name in axes.varied if name not in PROBLEMS] or axes.varied[:1]
    leading = axes.series(names[0] if names else axes.size)
    columns = [*axes.others(leading[0].axis), leading[0].axis]
    rows = [_row(axes, columns, series, point) for series in leading for point in series.points]
    return {
        "title": sweep.title,
        "answer": _answer(axes, leading),
        "notes": sweep.notes,
        "fixed": ", ".join(axes.text(name, axes.values(name)[0]) for name in axes.fixed),
        "sections": [_section(axes, name, name == names[0]) for name in names[:MOST_SECTIONS]],
        "columns": [title_of(name) for name in columns],
        "rows": rows[:MOST_ROWS],
        "points": len(rows),
        "parts": list(PARTS) if any(row["shares"] for row in rows) else [],
        "has_speedup": bool(names) and names[0] not in PROBLEMS,
        "has_efficiency": bool(names) and names[0] in SIZES,
    }


def _row(axes: SweepAxes, columns: list[str], series: Series, point: StoredPoint) -> dict[str, Any]:
    return {
        "labels": [axes.value_text(name, point.labels[name]) for name in columns],
        "time_s": point.run["run_time"],
        "speedup": speedup_text(series.speedup(point), series.error(point)),
        "efficiency": series.efficiency(point) if series.axis in SIZES else None,
        "shares": shares_of(point),
    }


def _section(axes: SweepAxes, name: str, is_first: bool) -> dict[str, Any]:
    every = axes.series(name)
    shown = _chosen(every, axes.size)
    plots = AxisPlots(axes, name, shown)
    bases = {series.x(series.base) for series in shown}
    base = axes.text(name, bases.pop()) if len(bases) == 1 else "the first point of each series"
    # The first section has the breakdown of every point that it shows, so the others need only an example.
    breakdowns = [
        plots.breakdown(series)
        for series in (shown if is_first else [max(shown, key=lambda each: each.base.labels[axes.size])])
    ]
    figures = [plots.time(), None if name in PROBLEMS else plots.speedup(base), plots.efficiency(), *breakdowns]
    return {
        "name": title_of(name),
        "sentence": "" if is_first else _answer(axes, every),
        "note": f"The plots show {len(shown)} of {count(len(every), 'series', 'series')}."
        if every[len(shown) :]
        else "",
        "plots": list(filter(None, figures)),
    }


def _chosen(every: list[Series], size: str) -> list[Series]:
    """As many as there are colours. Differences show most in the largest jobs."""
    if len(every) <= len(COLOURS):
        return every
    return sorted(every, key=lambda series: -series.base.labels[size])[: len(COLOURS)]


def _answer(axes: SweepAxes, every: list[Series]) -> str:
    name, pairs = every[0].axis, [(series, point) for series in every for point in series.points]
    if name in PROBLEMS or all(len(series.points) == 1 for series in every):
        least, *_, most = sorted((point for _, point in pairs * 2), key=lambda point: point.run["run_time"])
        if least is most:
            return f"The only point takes {_time(axes, least)}."
        return f"The times go from {_time(axes, least)} to {_time(axes, most)}."
    if name in SIZES:
        return _scaling(axes, [series for series in every if len(series.points) > 1])
    gains = [pair for pair in pairs if effect_of(pair[0].speedup(pair[1]), pair[0].error(pair[1])) == "gain"]
    if not gains:
        series, point = min(pairs, key=lambda pair: pair[0].speedup(pair[1]))
        worst = f" The least speed-up is {_speedup(axes, series, point)}." if series.speedup(point) < 0.995 else ""
        return f"Nothing is clearly faster than {axes.text(name, series.x(series.base))}.{worst}"
    series, point = max(gains, key=lambda pair: pair[0].speedup(pair[1]))
    return f"The largest speed-up over {axes.text(name, series.x(series.base))} is {_speedup(axes, series, point)}."


def _time(axes: SweepAxes, point: StoredPoint) -> str:
    where = ", ".join(axes.text(name, point.labels[name]) for name in axes.varied or [axes.size])
    return f"{duration(point.run['run_time'])} ({where})"


def _speedup(axes: SweepAxes, series: Series, point: StoredPoint) -> str:
    held = f" ({series.name})" if series.name else ""
    return f"{series.speedup(point):,.2f}, with {axes.text(series.axis, series.x(point))}{held}"


def _scaling(axes: SweepAxes, every: list[Series]) -> str:
    ends = [(series, max(series.points, key=series.x)) for series in every]
    ends.sort(key=lambda end: end[0].efficiency(end[1]))
    (series, last), (best, best_last) = ends[0], ends[-1]
    span = f"From {series.x(series.base):,.0f} to {axes.text(series.axis, series.x(last))}"
    if len(ends) > 1:
        worst = f"{percent(series.efficiency(last))} ({series.name})"
        return (
            f"At the most {series.axis}, the parallel efficiency is between {worst} "
            f"and {percent(best.efficiency(best_last))} ({best.name})."
        )
    sentence = (
        f"{span}, the time goes from {duration(series.base.run['run_time'])} to {duration(last.run['run_time'])}, "
        f"a {'weak-scaling' if series.is_weak else 'parallel'} efficiency of {percent(series.efficiency(last))}."
    )
    if shares := shares_of(last):
        loss = max(list(PARTS)[1:], key=shares.__getitem__)
        sentence += f" There the largest loss is {loss}, with {percent(shares[loss])} of the time."
    return sentence
