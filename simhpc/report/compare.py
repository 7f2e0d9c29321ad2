"""The page of a comparison of tuners."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from simhpc.report.plots import GREY, SERIES, Plot, as_percent, plot, whole_numbers
from simhpc.results.comparison import GOOD, Json, by_noise_and_tuner, noise_text, or_infinite, summaries
from simhpc.results.folders import ResultRecord
from simhpc.text import count

PLOTTED_CASES = 12
LINEAR_BELOW = 0.01  # the axis of regret is logarithmic above this
FAR = 1e6  # stands for the regret of what could not run, above any plot


def view(record: ResultRecord) -> dict[str, Any]:
    result = record.result
    cases, noises = result["cases"], sorted(result["noise"])
    colours = dict(zip(result["tuners"], cycle(SERIES), strict=False))

    def plots(cases: list[Json], *kinds: Any) -> list[Plot]:
        curves = {key: _curves(searches) for key, searches in by_noise_and_tuner(cases).items()}
        return [
            kind({tuner: curves[noise, tuner] for tuner in colours}, colours, noise)
            for noise in noises
            for kind in kinds
        ]

    return {
        "title": f"{count(len(colours), 'tuner')} on {count(len(cases), 'case')}",
        "good": GOOD,
        "plots": plots(cases, _regret, _share_good),
        "cases": [
            case
            | {"table": summaries([case]), "plots": plots([case], _regret) if 1 < len(cases) <= PLOTTED_CASES else []}
            for case in cases
        ],
    }


def _curves(searches: list[Json]) -> Any:
    """Regret by [search, trial]. A search that has stopped keeps its last."""
    trials = max(len(search["regret"]) for search in searches)
    rows = [[min(or_infinite(regret), FAR) for regret in search["regret"]] for search in searches]
    return np.array([row + row[-1:] * (trials - len(row)) for row in rows], float)


def _draw_lines(axes: Axes, lines: dict[str, Any], colours: dict[str, str]) -> None:
    """Each line has a dot where its tuner's longest search ends, and goes on from there as dots."""
    last = max(map(len, lines.values()))
    for tuner, line in lines.items():
        axes.step(np.arange(1, len(line) + 1), line, where="post", color=colours[tuner], linewidth=2)
        axes.plot([len(line), last], [line[-1]] * 2, ":o", markevery=[0], color=colours[tuner])
    axes.set_xlim(0.5, last + 0.5)
    whole_numbers(axes)
    as_percent(axes)


def _regret(curves: dict[str, Any], colours: dict[str, str], noise: float) -> Plot:
    quartiles = {
        tuner: np.quantile(rows, [0.25, 0.5, 0.75], axis=0, method="nearest") for tuner, rows in curves.items()
    }

    def draw(axes: Axes) -> None:
        axes.set_yscale("symlog", linthresh=LINEAR_BELOW, linscale=0.5)
        for tuner, (low, _, high) in quartiles.items():
            axes.fill_between(
                np.arange(1, len(low) + 1), low, high, step="post", color=colours[tuner], alpha=0.15, lw=0
            )
        axes.axhline(GOOD, color=GREY, linestyle="--", linewidth=1)
        _draw_lines(axes, {tuner: rows[1] for tuner, rows in quartiles.items()}, colours)
        top = max(rows[rows < FAR].max(initial=0.1) for rows in quartiles.values())
        axes.yaxis.set_major_locator(ticker.FixedLocator([0, 0.01, GOOD, 0.1, 1, 10, 100, 1000]))
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.set_ylim(-0.001, 1.3 * top)

    return plot(f"Regret {noise_text(noise)}", draw, x="trial", y="regret", legend=list(colours.items()))


def _share_good(curves: dict[str, Any], colours: dict[str, str], noise: float) -> Plot:
    def draw(axes: Axes) -> None:
        _draw_lines(axes, {tuner: (rows <= GOOD).mean(axis=0) for tuner, rows in curves.items()}, colours)
        axes.set_ylim(-0.02, 1.03)

    title = f"Searches within {GOOD:.0%} {noise_text(noise)}"
    return plot(title, draw, x="trial", y="share of the searches", legend=list(colours.items()))
