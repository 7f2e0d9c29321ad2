"""The page of fitted models."""

from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.report.plots import BAND, BLUE, GREY, INK, RED, SERIES, Plot, as_percent, fit_scale, plot
from simhpc.results.fits import (
    Json,
    ModelGroup,
    comparable_run,
    group_title,
    model_groups,
    next_run_sentence,
    scaling_sentence,
    with_unit,
)
from simhpc.results.folders import ResultRecord
from simhpc.text import count, pairs

MOST_GROUPS = 12
MOST_ROWS = 300  # of each group
MOST_SCALINGS = 4
CURVES = 5  # drawn singly for the first group; the later ones get one each


def view(record: ResultRecord) -> dict[str, Any]:
    result = record.result
    groups = model_groups(result)
    return {
        "title": _title([PurePath(path).name for path in record.inputs["source"]]),
        "summary": f"{count(len(result['models']), 'model')} over {' and '.join(result['parameters'])}, "
        + (f"of the form {result['form']}." if result.get("form") else f"by the method {result['method']}."),
        "reading": result.get("reading", []),
        "next_run": next_run_sentence(result),
        "scalings": [_scaling(scaling) for scaling in result.get("scaling", [])[:MOST_SCALINGS]],
        "has_intervals": any(model["curve"]["low"] for model in result["models"]),
        "groups": [_group(result, group, CURVES if group is groups[0] else 1) for group in groups[:MOST_GROUPS]],
        "groups_left_out": len(groups[MOST_GROUPS:]),
        "most_rows": MOST_ROWS,
        "undecided": any(predicted["undecided"] for model in result["models"] for predicted in model["predictions"]),
    }


def _title(sources: list[str]) -> str:
    if not sources:
        return "Scaling models"
    return f"Scaling of {sources[0]} and {len(sources) - 1} more" if sources[1:] else f"Scaling of {sources[0]}"


def _group(result: Json, group: ModelGroup, curves: int) -> dict[str, Any]:
    models = [model | {"comparable": comparable_run(result, model)} for model in group.named_models()]
    plots = [_curve(result, model) for model in models[:curves]]
    if len(models) > 1:
        plots.insert(0, _together(result, models[: len(SERIES)]))
    return {
        "name": group_title(models[0]),
        "models": models,
        "plots": plots,
        "verdict": group.verdict(result["points"]),
    }


def _scaling(scaling: Json) -> dict[str, Any]:
    x, measured, name = _floats(scaling["x"]), scaling["measured"], scaling["parameter"]
    low, high = _floats(scaling["efficiency_low"]), _floats(scaling["efficiency_high"])

    def curve(axes: Axes, key: str) -> None:
        axes.plot(x, _floats(scaling[key]), color=BLUE)
        axes.plot(measured["x"], _floats(measured[key]), "o", color=INK)
        _x_scale(axes, x, _floats(measured["x"]))

    def speedup(axes: Axes) -> None:
        axes.plot(x, x / scaling["baseline"], "--", color=GREY)
        curve(axes, "speedup")
        shown = _floats(scaling["speedup"])
        fit_scale(axes, "y", [*shown, 2 * np.nanmax(shown)])

    def efficiency(axes: Axes) -> None:
        axes.fill_between(x, low, high, color=BAND, linewidth=0)
        axes.axhline(scaling["least_efficiency"], color=RED, linestyle="--", linewidth=1)
        curve(axes, "efficiency")
        axes.set_ylim(0, 1.08 * np.nanmax(_floats([1, *scaling["efficiency"], *measured["efficiency"]])))
        as_percent(axes)

    legend = [("measured", INK), ("model", BLUE)]
    band = [("90% interval", BAND)] if np.isfinite(low).any() else []
    least = (f"{scaling['least_efficiency']:.0%}", RED)
    plots = [plot("Parallel efficiency", efficiency, x=name, y="efficiency", legend=[*legend, *band, least])]
    if scaling["kind"] == "strong":
        over = f"speed-up over {name}={scaling['baseline']}"
        plots.insert(0, plot("Speed-up", speedup, x=name, y=over, legend=[*legend, ("perfect scaling", GREY)]))
    basis = f"the {scaling['metric']} of {scaling['callpath'] or 'all functions together'}"
    return {"sentence": f"{scaling_sentence(scaling)} This is from {basis}.", "plots": plots}


def _floats(values: Any) -> Any:
    return np.array(values or [], float)


def _measured(result: Json, model: Json) -> tuple[Any, Any, Any]:
    """The points along the curve's axis, their values, and which of them have the curve's other parameters."""
    points, names = _floats(model["measured"]["points"]), result["parameters"]
    on_curve = np.ones(len(points), bool)
    for name, value in result["curve"]["at"].items():
        on_curve &= points[:, names.index(name)] == value
    return points[:, names.index(result["curve"]["parameter"])], _floats(model["measured"]["value"]), on_curve


def _x_scale(axes: Axes, shown: Any, measured: Any) -> None:
    doubling = (measured > 0).all() and (np.log2(measured) % 1 == 0).all()
    fit_scale(axes, "x", shown, base=2 if doubling else 10)


def _held(result: Json) -> str:
    return f" Drawn at {pairs(result['curve']['at'])}." if result["curve"]["at"] else ""


def _together(result: Json, models: list[Json]) -> Plot:
    def draw(axes: Axes) -> None:
        shown = []
        for model, colour in zip(models, SERIES, strict=False):
            x, y, on_curve = _measured(result, model)
            if len(curve := _floats(model["curve"]["value"])):
                axes.plot(result["curve"]["x"], curve, color=colour)
            axes.plot(x[on_curve], y[on_curve], "o", color=colour, markersize=4)
            shown += [*curve, *y[on_curve]]
        _x_scale(axes, result["curve"]["x"], x)
        fit_scale(axes, "y", [value for value in shown if value] or shown)

    return plot(
        f"The {len(models)} largest together",
        draw,
        x=result["curve"]["parameter"],
        y=with_unit(models[0]["metric"], models[0]),
        legend=[(model["name"], colour) for model, colour in zip(models, SERIES, strict=False)],
        caption=f"Dots are measured, and lines fitted.{_held(result)}",
    )


def _curve(result: Json, model: Json) -> Plot:
    along, parameter = result["curve"]["x"], result["curve"]["parameter"]
    value, low, high = (_floats(model["curve"][key]) for key in ("value", "low", "high"))
    x, y, on_curve = _measured(result, model)
    asked = [row for row in model["predictions"] if result["curve"]["at"].items() <= row["point"].items()]

    def draw(axes: Axes) -> None:
        if len(low) and len(high):
            axes.fill_between(along, low, high, color=BAND, linewidth=0)
        if len(value):
            axes.plot(along, value, color=BLUE)
        axes.plot(x[~on_curve], y[~on_curve], "o", color=GREY, markersize=3, alpha=0.6)
        axes.plot(x[on_curve], y[on_curve], "o", color=INK)
        axes.plot([row["point"][parameter] for row in asked], _floats([row["value"] for row in asked]), "D", color=RED)
        _x_scale(axes, along, x)
        fit_scale(axes, "y", np.concatenate([value, low[low > 0], high, y]))

    entries = [
        ("measured", INK, on_curve.any()),
        (f"measured at other {' or '.join(result['curve']['at'])}", GREY, not on_curve.all()),
        ("model", BLUE, True),
        ("90% interval", BAND, len(low)),
        ("predicted", RED, asked),
    ]
    legend = [(text, colour) for text, colour, drawn in entries if drawn]
    metric = with_unit(model["metric"], model)
    caption = "; ".join([f"{metric} = {model['formula']}", *model["notes"]]) + "." + _held(result)
    return plot(model["name"], draw, x=parameter, y=metric, legend=legend, caption=caption)
