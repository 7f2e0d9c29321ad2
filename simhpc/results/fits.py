"""The JSON of fitted models in words, for the terminal and the page. What 0.1.0 stored has no units or advice."""

import math
from collections import Counter
from itertools import groupby
from typing import Any, NamedTuple

from simhpc.columns import column_key
from simhpc.text import number, pairs

NAME_WIDTH = 80
NAME_DEPTH = 4  # the most functions of a call path that go into a model's name

Json = dict[str, Any]


class ModelGroup(NamedTuple):
    """The models of one metric and one value of each label, the largest first."""

    name: str
    models: list[Json]

    def named_models(self) -> list[Json]:
        """Each model with a `name`, which is as much of the end of its call path as tells it from the others."""
        paths = [model["callpath"].split("->") for model in self.models]
        endings = Counter(tuple(path[-depth:]) for path in paths for depth in range(1, min(len(path), NAME_DEPTH) + 1))
        named = []
        for model, path in zip(self.models, paths, strict=True):
            depth = next((depth for depth in range(1, NAME_DEPTH) if endings[tuple(path[-depth:])] == 1), NAME_DEPTH)
            name = " › ".join(path[-depth:])
            if len(name) > NAME_WIDTH:
                name = "…" + name[1 - NAME_WIDTH :]
            named.append(model | {"name": name, "callers": " › ".join(path[:-depth])})
        return named

    def verdict(self, points: list[Json]) -> str:
        """Which function has the most of this metric at the last of the predicted `points`."""
        metric, (leader, *others) = self.name, self.named_models()
        if not points:
            formula = with_unit(leader["metric"], leader) + f" = {leader['formula']}"
            if not others:
                labels = f" with {pairs(leader['labels'])}" if leader["labels"] else ""
                return f"The model of {leader['name']}{labels} is {formula}."
            return f"In the largest run, {leader['name']} has the most {metric}; its model is {formula}."
        predicted, where = leader["predictions"][-1], f"At {pairs(points[-1])}"
        if predicted["value"] is None:
            return f"{where}, no finite {metric} is predicted."
        value, rivals = quantity(predicted["value"], leader), []
        if predicted["low"] is not None and predicted["high"] is not None:
            value += f" (90% interval {number(predicted['low'])} to {quantity(predicted['high'], leader)})"
            rivals = [model["name"] for model in others if (model["predictions"][-1]["high"] or 0) > predicted["low"]]
        if not others:
            caveat = ", but the data can't decide within a factor of 4" if predicted["undecided"] else ""
            return f"{where}, the predicted {metric} of {leader['name']} is {value}{caveat}."
        if not rivals:
            return f"{where}, {leader['name']} is predicted to have the most {metric}: {value}."
        more = f" or {len(rivals) - 1:,} more" if rivals[1:] else ""
        return (
            f"{where}, {leader['name']} leads in {metric} with {value}, but the data can't rule out {rivals[0]}{more}."
        )


def group_title(model: Json) -> str:
    return ", ".join(filter(None, [with_unit(model["metric"], model), pairs(model["labels"])]))


def group_name(model: Json) -> str:
    return f"{model['metric']} ({pairs(model['labels'])})" if model["labels"] else model["metric"]


def model_groups(result: Json) -> list[ModelGroup]:
    return [ModelGroup(name, list(models)) for name, models in groupby(result["models"], group_name)]


def fit_verdict(result: Json) -> str:
    return model_groups(result)[0].verdict(result["points"])


def with_unit(name: str, model: Json) -> str:
    """Such as "time (s)". A metric such as ns/day or time_s has its unit already."""
    unit = model.get("unit", "")
    return name if not unit or f"_{column_key(name)}".endswith(f"_{column_key(unit)}") else f"{name} ({unit})"


def quantity(value: float | None, model: Json) -> str:
    unit = model.get("unit", "") if value is not None else ""
    return number(value) + (unit if unit in ("%", "×") else f" {unit}").rstrip()


def comparable_run(result: Json, model: Json) -> tuple[Json, float]:
    """The measured run that is nearest to the last point predicted, or else the largest, and its value."""
    names, runs, index = result["parameters"], model["measured"]["points"], -1
    if result["points"]:
        target = [result["points"][-1][name] for name in names]

        def distance(run: list[float]) -> float:
            return sum(abs(math.log(x / y) if x * y > 0 else x - y) for x, y in zip(run, target, strict=True))

        index = min(reversed(range(len(runs))), key=lambda index: distance(runs[index]))
    return dict(zip(names, runs[index], strict=True)), model["measured"]["value"][index]


def scaling_sentence(scaling: Json) -> str:
    """Up to which size the program is efficient, and where it is fastest."""
    name, limit, least = scaling["parameter"], scaling["pays_up_to"], scaling["least_efficiency"]
    context = pairs(scaling["labels"] | scaling["at"])
    text = f"With {context}, parallel" if context else "Parallel"
    text += f" efficiency over {name}={scaling['baseline']} "
    if limit is None:
        text += f"stays above {least:.0%} as far as {name}={scaling['x'][-1]:.0f}, by the model"
    else:
        text += f"falls below {least:.0%} beyond about {name}={limit}, so scaling stops paying there"
    earliest, latest = scaling["pays_up_to_interval"] or (limit, limit)
    if earliest != latest:
        text += f" (the interval allows {earliest} {f'to {latest}' if latest else 'or more'})"
    if scaling["fastest_at"]:
        text += f". The run is fastest near {name}={scaling['fastest_at']}"
    if scaling["kind"] == "weak":
        text += ". The time doesn't fall, so these runs are taken for weak scaling"
    return f"{text}."


def next_run_sentence(result: Json) -> str:
    if not (run := result.get("next_run")):
        return ""
    return (
        f"Measure {pairs(run['point'])} next. That should narrow the leading interval from a factor of "
        f"{number(run['interval_factor'])} to about {number(run['expected_interval_factor'])}."
    )
