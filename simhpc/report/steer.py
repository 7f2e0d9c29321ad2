"""The page of a steered run."""

import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.report.diagnosis import explained
from simhpc.report.plots import BLUE, GREEN, GREY, SHARES, Plot, plot, whole_numbers
from simhpc.report.run import case_view
from simhpc.results import namd
from simhpc.results.folders import ResultRecord
from simhpc.text import setting, time_unit


def view(record: ResultRecord) -> dict[str, Any]:
    result = record.result
    best, unmeasured = result["best"], {one["trial"]: one for one in (*result["refused"], *result.get("stopped", ()))}
    # Moves such as "back to trial 3" count the configurations that were stopped or could not run.
    numbers = (number for number in itertools.count(1) if number not in unmeasured)
    history = [trial | {"trial": number} for trial, number in zip(result["history"], numbers, strict=False)]
    at_best = [index for index, trial in enumerate(history) if trial["points"] == best["points"]]
    winner = min(at_best, key=lambda index: abs(history[index]["step_ms"] - best["step_ms"]))
    trials = sorted([*history, *unmeasured.values()], key=lambda trial: trial["trial"])
    first, start, end = history[0], history[0]["points"], best["points"]
    if timestep := namd.timestep_of(best["settings"]):
        start, end = namd.worded(start), namd.worded(end)
        trials = [one | {"points": namd.worded(one["points"]), "move": namd.worded_move(one["move"])} for one in trials]
    return case_view(record) | {
        "winner": history[winner]["trial"],
        "trials": trials,
        "timestep": timestep,
        "builds": [best, *result["other_builds"]]
        if best.get("flags") or best.get("keywords") or result.get("other_builds")
        else [],
        "points": {name: (setting(start[name]), setting(value)) for name, value in end.items()},
        "plots": [_step_times(history, winner), _where_time_goes(history)],
        "first": explained(first["diagnosis"]),
        "last": explained(history[winner]["diagnosis"]) if winner else None,
    }


def _times(history: list[dict[str, Any]]) -> tuple[str, Any, Any]:
    seconds = np.array([trial["step_ms"] for trial in history], float) / 1e3
    unit, scale = time_unit(seconds.max())
    return f"step time ({unit})", np.array([trial["trial"] for trial in history]), seconds / scale


def _step_times(history: list[dict[str, Any]], winner: int) -> Plot:
    label, trials, times = _times(history)

    def draw(axes: Axes) -> None:
        axes.step(trials, np.minimum.accumulate(times), where="post", color=BLUE, linewidth=2)
        axes.plot(trials, times, "o", color=GREY)
        axes.plot(trials[winner], times[winner], "o", color=GREEN, markersize=9)
        axes.set(xlim=(0.4, trials[-1] + 0.6), ylim=(0, 1.08 * times.max() or 1))
        whole_numbers(axes)

    legend = [("measured", GREY), ("fastest so far", BLUE), ("chosen", GREEN)]
    return plot("Step time", draw, x="trial", y=label, legend=legend)


def _where_time_goes(history: list[dict[str, Any]]) -> Plot:
    label, trials, times = _times(history)

    def draw(axes: Axes) -> None:
        below = np.zeros(len(trials))
        for key, (_, colour) in zip(("utilization", "overhead", "idle"), SHARES, strict=True):
            part = times * [trial[key] for trial in history]
            axes.bar(trials, part, bottom=below, color=colour, width=0.75)
            below = below + part
        axes.set(xlim=(0.4, trials[-1] + 0.6), ylim=(0, 1.08 * times.max() or 1))
        whole_numbers(axes)

    return plot("Where the mean PE's step goes", draw, x="trial", y=label, legend=SHARES)
