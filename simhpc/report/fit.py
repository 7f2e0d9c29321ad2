"""The page of fitted models."""

from collections import Counter
from itertools import groupby
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.report.plots import BAND, BLUE, GREY, INK, RED, SERIES, Plot, fit_scale, plot
from simhpc.report.wording import pairs
from simhpc.results.folders import Record
from simhpc.text import count, number

MOST_GROUPS = 12
MOST_ROWS = 300  # of each group
CURVES = 5  # drawn singly for the first group; the later ones get one each
NAME_WIDTH = 80
NAME_DEPTH = 4

Model = dict[str, Any]


def view(record: Record) -> dict[str, Any]:
    result = record.result
    groups: list[dict[str, Any]] = []
    for (metric, labels), found in groupby(result["models"], lambda model: (model["metric"], model["labels"])):
        groups.append({"name": f"{metric} ({pairs(labels)})" if labels else metric, "models": _named(list(found))})
    for at, group in enumerate(groups[:MOST_GROUPS]):
        models = group["models"]
        singly = [_curve(result, model) for model in models[: 1 if at else CURVES]]
        group["plots"] = [_together(result, models[: len(SERIES)]), *singly] if len(models) > 1 else singly
        group["verdict"] = _verdict(result, group["name"], models)
    sources = [PurePath(path).name for path in record.inputs["source"]]
    return {
        "title": f"Scaling of {sources[0]}{f' and {len(sources) - 1} more' * (len(sources) > 1)}"
        if sources
        else "Scaling models",
        "answer": groups[0]["verdict"],
        "summary": f"{count(len(result['models']), 'model')} over {' and '.join(result['parameters'])}, "
        f"by the method {result['method']}.",
        "groups": groups[:MOST_GROUPS],
        "groups_left_out": len(groups[MOST_GROUPS:]),
        "most_rows": MOST_ROWS,
        "undecided": any(at["undecided"] for model in result["models"] for at in model["predictions"]),
    }


def _named(models: list[Model]) -> list[Model]:
    """Each with a `name`: as much of the end of its call path as tells it from the others."""
    paths = [model["callpath"].split("->") for model in models]
    endings = Counter(tuple(path[-depth:]) for path in paths for depth in range(1, min(len(path), NAME_DEPTH) + 1))
    named = []
    for model, path in zip(models, paths, strict=True):
        depth = next((depth for depth in range(1, NAME_DEPTH) if endings[tuple(path[-depth:])] == 1), NAME_DEPTH)
        name = " › ".join(path[-depth:])
        name = name if len(name) <= NAME_WIDTH else "…" + name[1 - NAME_WIDTH :]
        named.append(model | {"name": name, "callers": " › ".join(path[:-depth])})
    return named


def _verdict(result: dict[str, Any], metric: str, models: list[Model]) -> str:
    leader = models[0]
    if not result["points"]:
        return f"In the largest run, {leader['name']} has the most {metric}; it scales as {leader['formula']}."
    at, where = leader["predictions"][-1], f"At {pairs(result['points'][-1])}"
    if at["value"] is None:
        return f"{where}, no finite {metric} is predicted."
    bounded = at["low"] is not None and at["high"] is not None
    value = number(at["value"]) + (f" (90% interval {number(at['low'])} to {number(at['high'])})" if bounded else "")
    if len(models) == 1:
        doubt = ", but the data can't decide within a factor of 4" * at["undecided"]
        return f"{where}, the predicted {metric} of {leader['name']} is {value}{doubt}."
    rivals = [one for one in models[1:] if bounded and (one["predictions"][-1]["high"] or 0) > at["low"]]
    if rivals:
        others = f" or {len(rivals) - 1:,} more" * (len(rivals) > 1)
        return (
            f"{where}, {leader['name']} leads in {metric} with {value}, "
            f"but the data can't rule out {rivals[0]['name']}{others}."
        )
    return f"{where}, {leader['name']} is predicted to have the most {metric}: {value}."


def _floats(values: Any) -> Any:
    return np.array(values or [], float)


def _measured(result: dict[str, Any], model: Model) -> tuple[Any, Any, Any]:
    """The points along the curve's axis, their values, and which of them have the curve's other parameters."""
    points, names = _floats(model["measured"]["points"]), result["parameters"]
    on_curve = np.ones(len(points), bool)
    for name, value in result["curve"]["at"].items():
        on_curve &= points[:, names.index(name)] == value
    return points[:, names.index(result["curve"]["parameter"])], _floats(model["measured"]["value"]), on_curve


def _x_scale(axes: Axes, result: dict[str, Any], measured: Any) -> None:
    doubling = (measured > 0).all() and (np.log2(measured) % 1 == 0).all()
    fit_scale(axes, "x", result["curve"]["x"], base=2 if doubling else 10)


def _held(result: dict[str, Any]) -> str:
    return f" Drawn at {pairs(result['curve']['at'])}." if result["curve"]["at"] else ""


def _together(result: dict[str, Any], models: list[Model]) -> Plot:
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


def _curve(result: dict[str, Any], model: Model) -> Plot:
    along, parameter = result["curve"]["x"], result["curve"]["parameter"]
    value, low, high = (_floats(model["curve"][key]) for key in ("value", "low", "high"))
    x, y, on_curve = _measured(result, model)
    asked = [at for at in model["predictions"] if result["curve"]["at"].items() <= at["point"].items()]

    def draw(axes: Axes) -> None:
        if len(low) and len(high):
            axes.fill_between(along, low, high, color=BAND, linewidth=0)
        if len(value):
            axes.plot(along, value, color=BLUE)
        axes.plot(x[~on_curve], y[~on_curve], "o", color=GREY, markersize=3, alpha=0.6)
        axes.plot(x[on_curve], y[on_curve], "o", color=INK)
        axes.plot([at["point"][parameter] for at in asked], _floats([at["value"] for at in asked]), "D", color=RED)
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
    return plot(
        model["name"],
        draw,
        x=parameter,
        y=model["metric"],
        legend=legend,
        caption="; ".join([f"{model['metric']} = {model['formula']}", *model["notes"]]) + "." + _held(result),
    )
