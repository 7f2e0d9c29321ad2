"""The page of a comparison with real machines."""

import io
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simhpc.report import regions
from simhpc.report.plots import BAND, GREY, SERIES, Plot, as_percent, fit_scale, plot, styled, whole_numbers
from simhpc.results.folders import ResultRecord
from simhpc.text import number, printable

_OPTIONAL = dict.fromkeys(["description", "source", "baseline", "baseline_error_pct", "unit", "misses", "aside"])
_OPTIONAL |= dict.fromkeys(["prediction", "p90_error_pct", "p90_tolerance_pct", "bias_pct", "doubts"])  # not in 0.1.0
_MARKERS = {"o": "", "s": " (squares)", "^": " (triangles)", "D": " (diamonds)", "v": " (wedges)"}
_ERROR = "simulated / measured − 1"
_MOST_IN_LEGEND = 14


def view(record: ResultRecord) -> dict[str, Any]:
    studies = [_study(study) for study in record.result["studies"]]
    return {"title": "Simulated against measured", "studies": studies, "by_region": regions.view(record.result)}


def _study(study: dict[str, Any]) -> dict[str, Any]:
    rows = [row | {"error": _error(row)} for row in study.get("rows") or []]
    study = _OPTIONAL | study | {"rows": rows}
    return study | {"plots": _plots(study) if rows else []}


def _error(row: dict[str, Any]) -> float | None:
    return row["simulated"] / row["measured"] - 1 if row["measured"] and row["simulated"] is not None else None


class _Points:
    """A study's rows as arrays. Each group has a colour, and past the palette colours repeat under other markers."""

    def __init__(self, study: dict[str, Any]) -> None:
        self.rows, self.tolerance = study["rows"], (study["tolerance_pct"] or 0) / 100
        self.unit = f" ({study['unit']})" if study["unit"] else ""
        self.measured = np.array([row["measured"] for row in self.rows], float)
        self.simulated = np.array([row["simulated"] for row in self.rows], float)
        self.error = np.array([_error(row) for row in self.rows], float)
        self.reach = 1.15 * np.nanmax([*np.abs(self.error), self.tolerance, 0.01])  # of the axis of errors
        groups = dict.fromkeys(row["group"] for row in self.rows)
        self.styles = dict(zip(groups, cycle(product(_MARKERS, SERIES))))

    def draw(self, axes: Axes, x: Any, y: Any) -> None:
        for group, (marker, colour) in self.styles.items():
            own = [row["group"] == group for row in self.rows]
            axes.plot(x[own], y[own], marker, color=colour, markersize=4.5, label=printable(group)[:24])

    def draw_errors(self, axes: Axes, x: Any) -> None:
        axes.axhspan(-self.tolerance, self.tolerance, color=BAND, linewidth=0, zorder=0)
        axes.axhline(0, color=GREY, linewidth=1)
        self.draw(axes, x, self.error)


def _plots(study: dict[str, Any]) -> list[Plot]:
    points = _Points(study)
    tolerance, count = points.tolerance, len(points.rows)
    legend = [(f"{group}{_MARKERS[marker]}", colour) for group, (marker, colour) in points.styles.items() if group]
    if tolerance:
        legend.append((f"±{number(study['tolerance_pct'])}%", BAND))

    def against(axes: Axes) -> None:
        for which in "xy":
            fit_scale(axes, which, [*points.measured, *points.simulated])
        ends = np.array(axes.get_xlim())
        axes.fill_between(ends, ends * max(1 - tolerance, 1e-9), ends * (1 + tolerance), color=BAND, linewidth=0)
        axes.plot(ends, ends, color=GREY, linewidth=1)
        points.draw(axes, points.measured, points.simulated)

    def errors(axes: Axes) -> None:
        points.draw_errors(axes, np.arange(1, count + 1))
        axes.set(xlim=(0.4, count + 0.6), ylim=(-points.reach, points.reach))
        whole_numbers(axes)
        as_percent(axes)

    unit = points.unit
    return [
        plot("Simulated against measured", against, x=f"measured{unit}", y=f"simulated{unit}", legend=legend),
        plot("Error of each point", errors, x="point, as numbered in the table", y=_ERROR, legend=legend),
    ]


def picture(study: dict[str, Any]) -> bytes:
    """One study as a small PNG that needs no page around it: each point's error against its measurement."""
    points = _Points(study)
    with styled():
        figure = Figure(figsize=(5.6, 2.9), layout="constrained")
        axes = figure.add_subplot()
        points.draw_errors(axes, points.measured)
        fit_scale(axes, "x", points.measured)
        axes.set(ylim=(max(-points.reach, -1.05), points.reach), xlabel=f"measured{points.unit}", ylabel=_ERROR)
        axes.set_title(
            f"{study['name']} ({study['role']}): median {study['median_error_pct']:.1f}%", loc="left", size=10
        )
        as_percent(axes)
        if 1 < len(points.styles) <= _MOST_IN_LEGEND:
            figure.legend(loc="outside right center", frameon=False, fontsize=8, handletextpad=0)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=90, metadata={"Software": None})
    return png.getvalue()
