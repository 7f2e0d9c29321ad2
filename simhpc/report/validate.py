"""The page of a comparison with real machines."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simhpc.report.plots import BAND, GREY, SERIES, Plot, as_percent, fit_scale, plot, styled, whole_numbers
from simhpc.results.folders import Record
from simhpc.text import count, number, printable

_OPTIONAL = dict.fromkeys(["description", "source", "baseline", "baseline_error_pct", "unit", "misses", "aside"])
_MARKERS = "os^Dv"
_MOST_IN_LEGEND = 14


def view(record: Record) -> dict[str, Any]:
    studies = [_study(study) for study in record.result["studies"]]
    return {"title": "Simulated against measured", "answer": _answer(studies), "studies": studies}


def _answer(studies: list[dict[str, Any]]) -> str:
    ran = [study for study in studies if not study["skipped"]]
    if not ran:
        return "Nothing was compared: every study was skipped."
    passed = sum(bool(study["passed"]) for study in ran)
    parts = [f"{passed} of {count(len(ran), 'study', 'studies')} {'is' if passed == 1 else 'are'} within tolerance"]
    if skipped := len(studies) - len(ran):
        parts[0] += f", and {skipped} more {'was' if skipped == 1 else 'were'} skipped"
    if errors := sorted(study["median_error_pct"] for study in ran if study["role"] == "held-out"):
        span = " to ".join(dict.fromkeys(f"{number(error)}%" for error in (errors[0], errors[-1])))
        parts.append(f"on held-out measurements the median error is {span}")
    else:
        parts.append("none is held out, so this says nothing about predictions")
    return "; ".join(parts) + "."


def _study(study: dict[str, Any]) -> dict[str, Any]:
    rows = [
        row
        | {
            "error": row["simulated"] / row["measured"] - 1
            if row["measured"] and row["simulated"] is not None
            else None
        }
        for row in study.get("rows") or []
    ]
    study = _OPTIONAL | study | {"rows": rows}
    return study | {"plots": _plots(study) if rows else []}


def _plots(study: dict[str, Any]) -> list[Plot]:
    rows, tolerance = study["rows"], (study["tolerance_pct"] or 0) / 100
    measured, simulated, error = (
        np.array([row[key] for row in rows], float) for key in ("measured", "simulated", "error")
    )
    groups = list(dict.fromkeys(row["group"] for row in rows))
    # Past the palette, colours repeat under other markers, which the legend names.
    styles = {group: (SERIES[at % len(SERIES)], at // len(SERIES) % len(_MARKERS)) for at, group in enumerate(groups)}
    shapes = ("", " (squares)", " (triangles)", " (diamonds)", " (wedges)")
    legend = [(f"{group}{shapes[shape]}", colour) for group, (colour, shape) in styles.items() if group]
    legend += [(f"±{number(study['tolerance_pct'])}%", BAND)] * bool(tolerance)

    def dots(axes: Axes, x: Any, y: Any) -> None:
        for group, (colour, shape) in styles.items():
            own = [row["group"] == group for row in rows]
            axes.plot(x[own], y[own], _MARKERS[shape], color=colour, markersize=4.5)

    def against(axes: Axes) -> None:
        for which in "xy":
            fit_scale(axes, which, [*measured, *simulated])
        ends = np.array(axes.get_xlim())
        axes.fill_between(ends, ends * max(1 - tolerance, 1e-9), ends * (1 + tolerance), color=BAND, linewidth=0)
        axes.plot(ends, ends, color=GREY, linewidth=1)
        dots(axes, measured, simulated)

    def errors(axes: Axes) -> None:
        axes.axhspan(-tolerance, tolerance, color=BAND, linewidth=0)
        axes.axhline(0, color=GREY, linewidth=1)
        dots(axes, np.arange(1, len(rows) + 1), error)
        reach = 1.15 * np.nanmax([*np.abs(error), tolerance, 0.01])
        axes.set(xlim=(0.4, len(rows) + 0.6), ylim=(-reach, reach))
        whole_numbers(axes)
        as_percent(axes)

    unit = f" ({study['unit']})" if study["unit"] else ""
    return [
        plot("Simulated against measured", against, x=f"measured{unit}", y=f"simulated{unit}", legend=legend),
        plot(
            "Error of each point",
            errors,
            x="point, as numbered in the table",
            y="simulated / measured − 1",
            legend=legend,
        ),
    ]


def picture(study: dict[str, Any]) -> bytes:
    """One study as a small PNG that needs no page around it: each point's error against its measurement."""
    rows, tolerance = study["rows"], study["tolerance_pct"] / 100
    groups = list(dict.fromkeys(row["group"] for row in rows))
    measured, simulated = (np.array([row[key] for row in rows], float) for key in ("measured", "simulated"))
    error = simulated / measured - 1
    with styled():
        figure = Figure(figsize=(5.6, 2.9), layout="constrained")
        axes = figure.add_subplot()
        axes.axhspan(-tolerance, tolerance, color=BAND, linewidth=0, zorder=0)
        axes.axhline(0, color=GREY, linewidth=1)
        for at, group in enumerate(groups):
            own = [row["group"] == group for row in rows]
            marker, colour = _MARKERS[at // len(SERIES) % len(_MARKERS)], SERIES[at % len(SERIES)]
            axes.plot(measured[own], error[own], marker, color=colour, markersize=4, label=printable(group)[:24])
        fit_scale(axes, "x", measured)
        reach = 1.15 * max(*np.abs(error), tolerance, 0.01)
        unit = f" ({study['unit']})" if study["unit"] else ""
        axes.set(ylim=(max(-reach, -1.05), reach), xlabel=f"measured{unit}", ylabel="simulated / measured − 1")
        axes.set_title(
            f"{study['name']} ({study['role']}): median {study['median_error_pct']:.1f}%", loc="left", size=10
        )
        as_percent(axes)
        if 1 < len(groups) <= _MOST_IN_LEGEND:
            figure.legend(loc="outside right center", frameon=False, fontsize=8, handletextpad=0)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=90, metadata={"Software": None})
    return png.getvalue()
