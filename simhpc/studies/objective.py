"""A testbed for tuners: any workload on any machine as a function from its control points to its step time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.case import make_case
from simhpc.case.placement import layout
from simhpc.case.workload import AnyWorkload
from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.memory import out_of_memory
from simhpc.pics import ControlPoint, Diagnosis, Problem, Tree, Tuner, diagnose, load_trees
from simhpc.pics.tree import Trees
from simhpc.results.verdicts import case_title
from simhpc.studies.steer.space import Points, Space, TrialMeasurement, make_space, starting_settings
from simhpc.text import pairs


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
        self.control_space, self._trees, self._problem = space, trees, space.problem()
        self.points, self.constraints, self.space = space.points, space.constraints, self._problem.space
        self.start: Points = self._problem.start
        self._evaluated: dict[tuple[Any, ...], Evaluation] = {}

    def __repr__(self) -> str:
        return f"<Objective: {self.title}, from {pairs(self.start)}>"

    def __call__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> float:
        return self.evaluate(values, **named).step_ms

    @property
    def title(self) -> str:
        case = self.control_space.case
        return case_title({"workload": case.workload.name, "machine": case.machine.name, **layout(case.allocation)})

    def evaluate(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Evaluation:
        """The step time, with all that PICS would be told."""
        points = self._complete({**(values or {}), **named})
        if not self.knows(points):
            self.learn(points, self._simulate(points))
        return self._evaluated[tuple(points.values())]

    def allows(self, values: Mapping[str, Any]) -> bool:
        return self._problem.allows(self.start | dict(values))

    def grid(self) -> Iterator[Points]:
        """Every combination of values that the constraints allow."""
        return self._problem.grid()

    def starting_at(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> "Objective":
        """The same function with another start. The two share their simulations."""
        other = copy(self)
        other.start = self._complete({**(values or {}), **named})
        other.points = tuple(replace(point, start=other.start[point.name]) for point in self.points)
        return other

    def problem(self, *, budget: int | None = None, seed: int = 0, noise: float | None = 0) -> Problem:
        """What a tuner is given."""
        return Problem(self.points, self.constraints, budget, seed, noise)

    def tuner(self, start: Mapping[str, Any] | None = None, *, noise: float | None = 0, **options: Any) -> Tuner:
        """PICS's own tuner for this space, from any configuration of it. The options are those of `Tuner`."""
        return Tuner(self.starting_at(start).points, constraints=self.constraints, noise=noise, **options)

    def identity(self) -> dict[str, Any]:
        """What a stored result says of it."""
        return self.control_space.case.identity().model_dump() | {"space": self.space, "start": self.start}

    def knows(self, points: Points) -> bool:
        """Whether a configuration, with a value for each control point in their order, has been simulated."""
        return tuple(points.values()) in self._evaluated

    def learn(self, points: Points, measured: TrialMeasurement | str) -> None:
        """Take what a simulation measured, or why it was refused."""
        if isinstance(measured, str):
            found = Evaluation(math.inf, refusal=measured)
        else:
            diagnosis = diagnose(measured.summary, trees=self._trees)
            found = Evaluation(measured.step_s * 1e3, diagnosis, self.control_space.proposals(points, measured))
        self._evaluated[tuple(points.values())] = found

    def _complete(self, given: Mapping[str, Any]) -> Points:
        return self._problem.complete(self.start | dict(given))

    def _simulate(self, points: Points) -> TrialMeasurement | str:
        if not self.allows(points):
            return "it breaks a constraint"
        try:
            case = self.control_space.at(points)
            return self.control_space.measure(case, case.simulate(case.job(needs_total=False)))
        except (InputError, MemoryError) as error:
            return str(error) if isinstance(error, InputError) else f"it {out_of_memory()}"


def objective(
    workload: AnyWorkload,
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
    trees: Trees = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> Objective:
    """The step time of `workload` as a function of its control points. The arguments are those of `steer`."""
    given, fixed = starting_settings(settings, fix, points)
    case = make_case(workload, machine, cores, given, steps, seed, shortcuts, nodes=nodes)
    return Objective(make_space(case, fixed, added=points), load_trees(trees, thresholds))
