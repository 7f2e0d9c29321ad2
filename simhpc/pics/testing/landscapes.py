"""Made-up programs for a tuner: control points, and a step time that grows with their distance from the best values."""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from hypothesis import strategies as st

from simhpc.pics.diagnosis import Diagnosis, diagnose
from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.protocol import Driver, MakeSearch, Problem, Values
from simhpc.pics.testing.runs import Run
from simhpc.text import duration, pairs

EFFECTS = "UNKNOWN", "GRAINSIZE", "GRAINSIZE_1", "REPLICA", "LDBFREQUENCY"
ADVICE = {  # how a story tells of it
    "none": "",
    "right": "The advice is always right.",
    "wrong": "The advice is always wrong.",
    "restless": "The advice is right, but at the best value it asks for a higher one.",
}
NAMES = "abc"
MOST_VALUES = 5  # of each of several points, so that the whole grid can be searched


@dataclass(frozen=True)
class Landscape:
    """An objective with one minimum. Each value by which a point is off its best adds the share `slope` to the time."""

    points: tuple[ControlPoint, ...]
    best: Values
    slope: float = 0.1
    seconds: float = 1.0  # of a step at the best values
    advice: str = "none"  # or another key of ADVICE
    proposes: bool = False  # whether a formula, which is mistaken, proposes to leave each point as it is
    noise: float = 0.0  # the relative standard deviation of a measurement
    seed: int = 0
    forbidden: tuple[str, Value] | None = None  # a point, and a value of it that a constraint bars
    failing: tuple[str, Value] | None = None  # the same for one with which the program can't run

    def __str__(self) -> str:
        sentences = [_described(point) for point in self.points]
        if self.slope:
            rise = f"{self.slope:.0%} longer for each value that a point is away from there"
            sentences.append(f"A step takes {duration(self.seconds)} at {pairs(self.best)}, and {rise}.")
        else:
            sentences.append(f"Every step takes {duration(self.seconds)}.")
        if self.advice != "none":
            sentences.append(ADVICE[self.advice])
        if self.proposes:
            sentences.append("A formula always proposes the present values.")
        if self.noise:
            sentences.append(f"The times have {self.noise:.0%} noise.")
        if self.forbidden:
            sentences.append(f"A constraint bars {pairs(dict([self.forbidden]))}.")
        if self.failing:
            sentences.append(f"With {pairs(dict([self.failing]))} the run fails: its time is infinite.")
        return " ".join(sentences)

    def problem(self, budget: int | None = None) -> Problem:
        constraints = [lambda values: self.forbidden not in values.items()] if self.forbidden else []
        return Problem(self.points, constraints, budget, self.seed, self.noise)

    def time(self, values: Mapping[str, Value]) -> float:
        """Without noise."""
        if self.failing and self.failing in values.items():
            return math.inf
        distances = (abs(self._offset(point, values)) for point in self.points)
        return self.seconds * math.prod((1 + self.slope) ** distance for distance in distances)

    def diagnosis(self, values: Mapping[str, Value]) -> Diagnosis | None:
        """Its advice is the landscape's, and its metrics are always those of one run."""
        if self.failing and self.failing in values.items():
            return None
        advice = {
            point.effect: "UP" if wanted > 0 else "Down"
            for point in self.points
            if point.ordered and (wanted := point.direction * self._advised_way(point, values))
        }
        return _diagnosis(tuple(f"{way} {effect}" for effect, way in advice.items() if effect != "UNKNOWN"))

    def search(self, driver: Driver, most: int) -> Driver:
        """Measure what the driver of a tuner asks for, until it is done or has had the `most` trials."""
        rng = random.Random(self.seed)
        while not driver.done and len(driver.outcomes) < most:
            values = driver.values
            proposals = {name: (value, "a formula") for name, value in values.items() if self.proposes}
            driver.tell(self.time(values) * math.exp(rng.gauss(0, self.noise)), self.diagnosis(values), proposals)
        return driver

    def tuned_by(self, tuner: MakeSearch, budget: int = 40) -> Driver:
        return self.search(Driver(tuner, self.problem(budget)), budget)

    def _advised_way(self, point: ControlPoint, values: Mapping[str, Value]) -> float:
        way = -self._offset(point, values)
        return {"none": 0, "right": way, "wrong": -way, "restless": way or 1}[self.advice]

    def _offset(self, point: ControlPoint, values: Mapping[str, Value]) -> float:
        offset = point.position(values[point.name]) - point.position(self.best[point.name])
        return offset if point.ordered else float(offset != 0)


@cache
def _diagnosis(advice: tuple[str, ...]) -> Diagnosis:
    def landscape(summary: object) -> Iterable[str]:
        return advice

    return diagnose(Run(pes=8, objects=4, messages=2, fault="latency").summary(), trees=landscape)


def _described(point: ControlPoint) -> str:
    grid = [str(value) for value in point.grid]
    shown = ", ".join(grid if len(grid) <= 6 else [*grid[:3], "...", grid[-1]])
    kind = "values" if point.ordered else "choices"
    return f"The point {point.name} has the {kind} [{shown}], and starts at {point.start}."


@st.composite
def control_points(
    draw: st.DrawFn,
    name: str = "a",
    *,
    most: int = 24,
    plain: bool = False,
    strategies: Sequence[str] = ("perf_guide",),
) -> ControlPoint:
    """With up to `most` values. A `plain` one has at least two whole numbers, and starts at one of them.

    Others may have fractions, flags or names, a single value, or a start such as "auto" that is off the grid.
    """
    size, low = draw(st.integers(2 if plain else 1, most)), draw(st.sampled_from([1, 0, -2]))
    kinds = ["range", "doubling", "list"] + ([] if plain else ["fractions", "flag", "choices", "auto", "between"])
    squares, index = [4 * number**2 for number in range(size)], draw(st.integers(0, size - 1))
    forms: dict[str, dict[str, Any]] = {
        "range": {"start": low + index, "low": low, "high": low + size - 1},
        "doubling": {"start": 2**index, "low": 1, "high": 2 ** (size - 1), "op": "mul"},
        "list": {"start": squares[index], "values": squares},
        "fractions": {"start": index / 10, "low": 0.0, "high": (size - 1) / 10, "unit": 0.1},
        "flag": {"start": bool(index % 2), "values": [False, True]},
        "choices": {"start": f"kind{index}", "choices": [f"kind{number}" for number in range(size)]},
        "auto": {"start": "auto", "values": squares},
        "between": {"start": squares[index] + 1, "values": squares},
    }
    return ControlPoint(
        name,
        **forms[draw(st.sampled_from(kinds))],
        effect=draw(st.sampled_from(EFFECTS)),
        direction=draw(st.sampled_from([1, -1])),
        strategy=draw(st.sampled_from(strategies)),
    )


def _with_best(points: st.SearchStrategy[ControlPoint]) -> st.SearchStrategy[tuple[ControlPoint, Value]]:
    """Drawn together, so that shrinking can drop both."""
    return points.flatmap(lambda point: st.tuples(st.just(point), st.sampled_from(point.grid)))


@st.composite
def objectives(
    draw: st.DrawFn,
    *,
    several: bool | None = None,
    plain: bool = False,
    noisy: bool = True,
    flat: bool = True,
    constrained: bool = False,
    failing: bool = False,
) -> Landscape:
    """With one control point or `several`, up to three; by default with either. The points may be `plain`.

    Some are `noisy`, and some `flat`, so that all times tie. If `constrained`, a constraint bars one value, and if
    `failing`, the program can't run with one.
    """
    if draw(st.booleans()) if several is None else several:
        short = _with_best(control_points(most=MOST_VALUES, plain=plain))
        drawn = draw(st.lists(short, min_size=2, max_size=len(NAMES)))
    else:
        drawn = [draw(_with_best(control_points(plain=plain)))]
    points = tuple(replace(point, name=name) for name, (point, _) in zip(NAMES, drawn, strict=False))
    best = {name: value for name, (_, value) in zip(NAMES, drawn, strict=False)}
    others = [(point.name, value) for point in points for value in point.grid if value != point.start]
    return Landscape(
        points,
        best,
        slope=draw(st.sampled_from([0.1, 0.05, 1.0, 0.0] if flat else [0.1, 0.05, 1.0])),
        seconds=draw(st.sampled_from([1.0, 1e-6, 100.0, 1e-3])),
        advice=draw(st.sampled_from(list(ADVICE))),
        proposes=draw(st.booleans()),
        noise=draw(st.sampled_from([0.0, 0.02, 0.1])) if noisy else 0.0,
        seed=draw(st.integers(0, 99)),
        forbidden=draw(st.sampled_from(others)) if constrained and others else None,
        failing=draw(st.sampled_from(others)) if failing and others else None,
    )
