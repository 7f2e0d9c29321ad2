"""The page of fitted models."""

from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.report.plots import BAND, BLUE, GREY, INK, RED, SERIES, Plot, fit_scale, plot
from simhpc.results.folders import ResultRecord
from simhpc.results.verdicts import Json, ModelGroup, model_groups
from simhpc.text import count, pairs

MOST_GROUPS = 12
MOST_ROWS = 300  # of each group
CURVES = 5  # drawn singly for the first group; the later ones get one each


def view(record: ResultRecord) -> dict[str, Any]:
    result = record.result
    groups = model_groups(result)
    return {
        "title": _title([PurePath(path).name for path in record.inputs["source"]]),
        "summary": f"{count(len(result['models']), 'model')} over {' and '.join(result['parameters'])}, "
        f"by the method {result['method']}.",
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
    models = group.named_models()
    plots = [_curve(result, model) for model in models[:curves]]
    if len(models) > 1:
        plots.insert(0, _together(result, models[: len(SERIES)]))
    return {"name": group.name, "models": models, "plots": plots, "verdict": group.verdict(result["points"])}


def _floats(values: Any) -> Any:
    return np.array(values or [], float)


def _measured(result: Json, model: Json) -> tuple[Any, Any, Any]:
    """The points along the curve's axis, their values, and which of them have the curve's other parameters."""
    points, names = _floats(model["measured"]["points"]), result["parameters"]
    on_curve = np.ones(len(points), bool)
    for name, value in result["curve"]["at"].items():
        on_curve &= points[:, names.index(name)] == value
    return points[:, names.index(result["curve"]["parameter"])], _floats(model["measured"]["value"]), on_curve


def _x_scale(axes: Axes, result: Json, measured: Any) -> None:
    doubling = (measured > 0).all() and (np.log2(measured) % 1 == 0).all()
    fit_scale(axes, "x", result["curve"]["x"], base=2 if doubling else 10)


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
        _x_scale(axes, result, x)
        fit_scale(axes, "y", [value for value in shown if value] or shown)

    return plot(
        f"The {len(models)} largest together",
        draw,
        x=result["curve"]["parameter"],
        y=models[0]["metric"],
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
        _x_scale(axes, result, x)
        fit_scale(axes, "y", np.concatenate([value, low[low > 0], high, y]))

    entries = [
        ("measured", INK, on_curve.any()),
        (f"measured at other {' or '.join(result['curve']['at'])}", GREY, not on_curve.all()),
        ("model", BLUE, True),
        ("90% interval", BAND, len(low)),
        ("predicted", RED, asked),
    ]
    legend = [(text, colour) for text, colour, drawn in entries if drawn]
    caption = "; ".join([f"{model['metric']} = {model['formula']}", *model["notes"]]) + "." + _held(result)
    return plot(model["name"], draw, x=parameter, y=model["metric"], legend=legend, caption=caption)
