"""A testbed for tuners: any workload on any machine as a function from its control points to its step time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.case import make_case
from simhpc.case.workload import Workload
from simhpc.errors import InputError, check_known
from simhpc.machine.description import Machine
from simhpc.memory import out_of_memory
from simhpc.pics import ControlPoint, Diagnosis, Tree, Tuner, diagnose, load_trees
from simhpc.studies.steer.space import Points, Space, make_space, starting_settings


class Evaluation(NamedTuple):
    step_ms: float  # infinite if the configuration was refused
    diagnosis: Diagnosis | None = None
    proposals: dict[str, tuple[Any, str]] | None = None  # of the period rule, for `Tuner.tell`
    refusal: str | None = None


class Objective:
    """Call it with values of the control points to get milliseconds a step. Those left out keep their start.

    Each configuration is a run of its own, and is simulated only once.
    """

    def __init__(self, space: Space, trees: Sequence[Tree]) -> None:
        self._space, self._trees = space, trees
        self.points, self.constraints = space.points, space.constraints
        self.start: Points = {point.name: point.start for point in space.points}
        self.space: dict[str, list[Any]] = {point.name: list(point.grid) for point in space.points}
        self._evaluated: dict[tuple[Any, ...], Evaluation] = {}

    def __call__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> float:
        return self.evaluate(values, **named).step_ms

    def evaluate(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Evaluation:
        """The step time, with all that PICS would be told."""
        points = self._complete({**(values or {}), **named})
        if (key := tuple(points.values())) not in self._evaluated:
            self._evaluated[key] = self._simulate(points)
        return self._evaluated[key]

    def allows(self, values: Mapping[str, Any]) -> bool:
        return all(holds(self.start | dict(values)) for holds in self.constraints)

    def grid(self) -> Iterator[Points]:
        """Every combination of values that the constraints allow."""
        combinations = (dict(zip(self.space, values, strict=True)) for values in product(*self.space.values()))
        return filter(self.allows, combinations)

    def tuner(self, start: Mapping[str, Any] | None = None, *, noise: float | None = 0, **options: Any) -> Tuner:
        """PICS's own tuner for this space, from any configuration of it. The options are those of `Tuner`."""
        first = self._complete(start or {})
        points = [replace(point, start=first[point.name]) for point in self.points]
        return Tuner(points, constraints=self.constraints, noise=noise, **options)

    def _complete(self, given: Mapping[str, Any]) -> Points:
        check_known("control point", given, self.start)
        return {point.name: point.value(point.position(given.get(point.name, point.start))) for point in self.points}

    def _simulate(self, points: Points) -> Evaluation:
        if not self.allows(points):
            return Evaluation(math.inf, refusal="it breaks a constraint")
        try:
            case = self._space.at(points)
            measured = self._space.measure(case, case.simulate(case.job(needs_total=False)))
        except (InputError, MemoryError) as error:
            return Evaluation(
                math.inf, refusal=str(error) if isinstance(error, InputError) else f"it {out_of_memory()}"
            )
        diagnosis = diagnose(measured.summary, trees=self._trees)
        return Evaluation(measured.step_s * 1e3, diagnosis, self._space.proposals(points, measured))


def objective(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int | None = None,
    nodes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    points: Sequence[ControlPoint] = (),
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> Objective:
    """The step time of `workload` as a function of its control points. The arguments are those of `steer`."""
    given, fixed = starting_settings(settings, fix, points)
    case = make_case(workload, machine, cores, given, steps, seed, shortcuts, nodes=nodes)
    return Objective(make_space(case, fixed, added=points), load_trees(trees, thresholds))
