"""The plots of a sweep against one of the things that it varies."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.formats.sweep import StoredPoint
from simhpc.report.plots import BLUE, GREY, INK, ORANGE, PALE, RED, SERIES, Plot, as_percent, fit_scale, plot
from simhpc.report.sweep.series import PROBLEMS, SIZES, Series, SweepAxes, title_of
from simhpc.text import printable, time_unit

PARTS = {"busy": BLUE, "overhead": ORANGE, "imbalance": RED, "waiting": PALE}
COLOURS = (*SERIES, INK, GREY)
MOST_TICKS = 8
TICK_ROOM = 56  # characters along the axis

Value = Callable[[Series, StoredPoint], float]


def shares_of(point: StoredPoint) -> dict[str, float] | None:
    """None for a table that has no breakdown."""
    if not all(f"{part}_time" in point.run for part in PARTS):
        return None
    return {part: point.run[f"{part}_time"] / point.run["run_time"] for part in PARTS}


class AxisPlots:
    """Numbers that rise get lines, and any other values get bars."""

    def __init__(self, axes: SweepAxes, name: str, series: list[Series]) -> None:
        self._name, self._series = name, series
        values = axes.values(name)
        self._is_numeric = not isinstance(values[0], str)
        self._values = sorted(values) if self._is_numeric else values
        self._texts = [printable(axes.value_text(name, value)) for value in self._values]
        self._legend = [(each.name, colour) for each, colour in zip(series, COLOURS, strict=False) if each.name]

    def time(self) -> Plot:
        unit, scale = time_unit(max(point.run["run_time"] for each in self._series for point in each.points))
        return self._plot("Time", f"timed steps ({unit})", lambda _, point: point.run["run_time"] / scale)

    def speedup(self, base: str) -> Plot:
        return self._plot("Speed-up", "speed-up", Series.speedup, f"Over {base}, all else being equal.")

    def efficiency(self) -> Plot | None:
        if self._name in SIZES:
            weak = [each.name or "this program" for each in self._series if each.is_weak]
            caption = "The speed-up over the growth of the job."
            if weak:
                caption = "" if len(weak) == len(self._series) else f"{caption} "
                caption += f"For {'; '.join(weak)}, a rank's work doesn't shrink, so a constant time counts as 100%."
            return self._plot("Parallel efficiency", "efficiency", Series.efficiency, caption, in_percent=True)
        if not all(shares_of(point) for each in self._series for point in each.points):
            return None
        caption = "The share of the time for which the PEs do the program's own work."
        return self._plot("Efficiency", "busy", _busy, caption, in_percent=True)

    def breakdown(self, series: Series) -> Plot | None:
        shares = {self._values.index(series.x(point)): parts for point in series.points if (parts := shares_of(point))}
        if not shares:
            return None

        def draw(axes: Axes) -> None:
            below = np.zeros(len(shares))
            for part, colour in PARTS.items():
                heights = [parts[part] for parts in shares.values()]
                axes.bar(list(shares), heights, 0.7, bottom=below, color=colour)
                below = below + heights
            self._name_the_values(axes, list(range(len(self._values))))
            axes.set_ylim(0, 1)
            as_percent(axes)

        title = f"Where the time goes: {series.name}" if series.name else "Where the time goes"
        return plot(title, draw, x=title_of(self._name), y="share of time", legend=list(PARTS.items()))

    def _plot(self, title: str, y: str, value: Value, caption: str = "", in_percent: bool = False) -> Plot:
        heights = [value(each, point) for each in self._series for point in each.points]
        has_lines = self._is_numeric and self._name not in PROBLEMS

        def draw(axes: Axes) -> None:
            (self._lines if has_lines else self._bars)(axes, value)
            if has_lines and not in_percent:
                fit_scale(axes, "y", heights)
            if in_percent:
                axes.set_ylim(0, 1.08 * max(1, *heights))
                as_percent(axes)
            elif value is Series.speedup:
                axes.axhline(1, color=GREY, linewidth=0.8)

        return plot(title, draw, x=title_of(self._name), y=y, legend=self._legend, caption=caption)

    def _lines(self, axes: Axes, value: Value) -> None:
        for each, colour in zip(self._series, COLOURS, strict=False):
            points = sorted(each.points, key=each.x)
            axes.plot([each.x(point) for point in points], [value(each, point) for point in points], "o-", color=colour)
        fit_scale(axes, "x", self._values, base=2)
        self._name_the_values(axes, self._values)

    def _bars(self, axes: Axes, value: Value) -> None:
        width = 0.8 / len(self._series)
        for number, (each, colour) in enumerate(zip(self._series, COLOURS, strict=False)):
            places = [self._values.index(each.x(point)) - 0.4 + (number + 0.5) * width for point in each.points]
            axes.bar(places, [value(each, point) for point in each.points], 0.92 * width, color=colour)
        self._name_the_values(axes, list(range(len(self._values))))

    def _name_the_values(self, axes: Axes, places: list[Any]) -> None:
        """The ticks are the swept values themselves, as many of them as there is room for."""
        along = axes.xaxis.get_transform().transform
        room = TICK_ROOM / np.ptp(along(np.array(axes.get_xlim())))
        longest = max(TICK_ROOM // min(len(places), MOST_TICKS) - 1, 12 if self._is_numeric else 0)
        ticks: dict[Any, str] = {}
        end = -np.inf
        for place, text, at in zip(places, self._texts, along(np.array(places, float)) * room, strict=True):
            shown = text if len(text) <= longest else f"…{text[1 - longest :]}"
            if at - len(shown) / 2 >= end:
                ticks[place], end = shown, at + len(shown) / 2 + 0.5
        axes.set_xticks(list(ticks))
        axes.xaxis.set_major_formatter(lambda place, _: ticks.get(place, ""))


def _busy(series: Series, point: StoredPoint) -> float:
    return point.run["busy_time"] / point.run["run_time"]
