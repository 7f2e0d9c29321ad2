"""The protocol of a tuner: yours, or PICS's own. See docs/reference/steering.md.

A tuner is a class or function that takes a `Problem` and returns a search, which has one method:

    class Upwards:
        def __init__(self, problem):
            self.untried = problem.grid()

        def decide(self, outcome):
            return next(self.untried, None)

1. The first trial is always `problem.start`. After each trial, `decide` is called once with its `Outcome`.
2. It returns the values to try next, or None to stop. A `Decision` can add a reason and the tuner's own choice.
3. Each value is one of `problem.space` or the start, and `problem.allows` them all. A point that is left out has its
   starting value. Values may be tried again.
4. The same problem, seed and outcomes lead to the same decisions, or a search can't be resumed.

`Driver` holds a tuner to rules 1 to 3, and ends the search when the budget is spent.
"""

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

from simhpc.errors import InputError, check_known
from simhpc.pics.diagnosis import Diagnosis
from simhpc.pics.points import ControlPoint, Value, plain
from simhpc.pics.walk import Advice

Values = dict[str, Value]  # by control point
Constraint = Callable[[Mapping[str, Value]], bool]
Proposals = Mapping[str, tuple[Value, str]]  # by control point: the value that a formula calls for, and why


@dataclass(frozen=True)
class Problem:
    """What a tuner is to search."""

    points: Sequence[ControlPoint]
    constraints: Sequence[Constraint] = ()
    budget: int | None = None  # the most trials, counting the start
    seed: int = 0
    noise: float | None = None  # the relative standard deviation of a time; None if it is not known

    def __post_init__(self) -> None:
        if self.budget is not None and not (isinstance(self.budget, int) and self.budget >= 1):
            raise InputError(f"budget must be a whole number of at least 1, not {self.budget!r}")
        if len(self.start) < len(self.points):
            raise InputError("two control points have the same name; rename one")
        if not self.allows(self.start):
            raise InputError(f"the starting settings {self.start} break a constraint; start from others")

    @property
    def start(self) -> Values:
        return {point.name: point.start for point in self.points}

    @property
    def space(self) -> dict[str, list[Value]]:
        """Each control point's values, in order."""
        return {point.name: list(point.grid) for point in self.points}

    def allows(self, values: Mapping[str, Value]) -> bool:
        return all(holds(self.start | dict(values)) for holds in self.constraints)

    def grid(self) -> Iterator[Values]:
        """Every combination of values that the constraints allow."""
        space = self.space
        return filter(self.allows, (dict(zip(space, values, strict=True)) for values in product(*space.values())))

    def complete(self, values: Mapping[str, Value]) -> Values:
        """A value of each control point, as its grid spells it. Those that are left out have their start."""
        check_known("control point", values, self.start)
        given = self.start | dict(values)
        return {point.name: point.value(point.position(plain(given[point.name]))) for point in self.points}

    def untried_ways(self, best: Values, tried: Sequence[Values]) -> list[str]:
        """The points that no trial has had on each side of `best`, or at each choice, though that was allowed."""
        untried = []
        for point in self.points:
            if point.strategy != "perf_direct":
                seen = {values[point.name] for values in tried}
                ways = [way for way in point.ways_from(best[point.name]) if seen.isdisjoint(way)]
                if any(self.allows(best | {point.name: value}) for way in ways for value in way):
                    untried.append(point.name)
        return untried


@dataclass(frozen=True)
class Outcome:
    """What a trial measured."""

    values: Values
    time: float  # seconds a step; infinite if the configuration could not run
    advice: tuple[Advice, ...] = ()
    diagnosis: Diagnosis | None = None  # behind the advice; its `summary` has the metrics
    proposals: Proposals = field(default_factory=dict)


class Decision(NamedTuple):
    """What a tuner makes of the trials so far."""

    values: Mapping[str, Value] | None  # to try next; None stops the search
    reason: str = ""
    best: Mapping[str, Value] | None = None  # the trial to keep if the search ends here; by default the fastest
    origin: Mapping[str, Value] | None = None  # the trial that this move starts from; by default the last


class Search(Protocol):
    def decide(self, outcome: Outcome, /) -> Decision | Mapping[str, Value] | None: ...


MakeSearch = Callable[[Problem], Search]  # a tuner


class TunerError(InputError):
    """A tuner has raised an error or broken the protocol."""

    result: Any = None  # from `steer`: the trials until then


def tuner_name(tuner: MakeSearch) -> str:
    named = getattr(tuner, "func", tuner)  # of a functools.partial
    return getattr(named, "__name__", type(named).__name__)


def budget_spent(trials: int) -> str:
    return f"the budget of {trials} trials is spent"


def describe_move(
    tried: Sequence[Mapping[str, Value]], origin: Mapping[str, Value], to: Mapping[str, Value], earlier: int = 0
) -> str:
    """As in "back to trial 2, then depth 4 -> 8", after the trials of the values `tried` and `earlier` ones."""
    changes = ", ".join(
        f"{name} {_spelled(origin[name])} -> {_spelled(to[name])}" for name in to if to[name] != origin[name]
    )
    if changes and origin == tried[-1]:
        return changes
    number = earlier + tried.index(origin) + 1
    return f"back to trial {number}, then {changes}" if changes else f"repeat trial {number}"


def _spelled(value: Value) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


class Driver:
    """Runs one search: until it is `done`, measure `values` and `tell` the result."""

    def __init__(self, tuner: MakeSearch, problem: Problem, name: str | None = None) -> None:
        self.problem, self.name = problem, name or tuner_name(tuner)
        self.outcomes: list[Outcome] = []
        self.decisions: list[Decision] = []  # one after each outcome, with nothing left to a default
        if not callable(tuner):
            raise TunerError(f"a tuner is a class or function that takes a Problem, not {tuner!r:.60}")
        with self._blaming("could not start"):
            self.search = tuner(problem)
        if not callable(getattr(self.search, "decide", None)):
            raise TunerError(f"the tuner {self.name} must give an object with the method decide(outcome)")

    @property
    def done(self) -> bool:
        return bool(self.decisions) and self.decisions[-1].values is None

    @property
    def values(self) -> Values:
        """Those to measure next or, once done, the best."""
        return dict(self.decisions[-1].values or self.best) if self.decisions else self.problem.start

    @property
    def best(self) -> Values:
        return dict(self.decisions[-1].best or {})

    @property
    def converged(self) -> bool:
        """Whether the tuner has stopped within its budget, after trying each point both ways."""
        return self.done and len(self.outcomes) != self.problem.budget and not self.untried_ways

    @property
    def untried_ways(self) -> list[str]:
        return self.problem.untried_ways(self.best, [outcome.values for outcome in self.outcomes])

    def tell(
        self, time: float, found: Diagnosis | Iterable[Advice | str] | None = None, proposals: Proposals | None = None
    ) -> Decision:
        """Report the trial of `values`. After a `TunerError` the search is done, and keeps all its trials."""
        diagnosis = found if isinstance(found, Diagnosis) else None
        given = found.solutions if isinstance(found, Diagnosis) else found or ()
        advice = tuple(Advice.parse(item) if isinstance(item, str) else item for item in given)
        values = self.values
        self.outcomes.append(Outcome(values, time, advice, diagnosis, dict(proposals or {})))
        self.decisions.append(self._checked(Decision(None, "the tuner gave no decision")))
        with self._blaming(f"failed after trial {len(self.outcomes)}"):
            answer = self.search.decide(Outcome(dict(values), time, advice, diagnosis, dict(proposals or {})))
            self.decisions[-1] = self._checked(answer if isinstance(answer, Decision) else Decision(answer))
        if len(self.outcomes) == self.problem.budget:
            self.stop(budget_spent(len(self.outcomes)))
        return self.decisions[-1]

    def stop(self, reason: str) -> None:
        self.decisions[-1] = self.decisions[-1]._replace(values=None, reason=reason)

    def _checked(self, decision: Decision) -> Decision:
        values = None if decision.values is None else self._complete(decision.values)
        if values is not None and not self.problem.allows(values):
            raise InputError(f"it asks for {values}, which breaks a constraint; ask problem.allows(values) first")
        best = self._fastest() if decision.best is None else self._tried(decision.best, "best")
        origin = self.outcomes[-1].values if decision.origin is None else self._tried(decision.origin, "origin")
        if math.isinf(self._mean_time(best)):
            best = self._fastest()
        reason = str(decision.reason or f"{self.name} {'has stopped' if values is None else 'asks for it'}")
        return Decision(values, reason, best, origin)

    def _complete(self, values: object) -> Values:
        if not isinstance(values, Mapping):
            raise InputError(f"it gives {values!r:.60}, and not a dict of values such as {self.problem.start}")
        return self.problem.complete(values)

    def _tried(self, given: object, what: str) -> Values:
        values = self._complete(given)
        if all(outcome.values != values for outcome in self.outcomes):
            raise InputError(f"its {what} is {values}, which no trial has measured")
        return values

    def _mean_time(self, values: Values) -> float:
        return fmean(outcome.time for outcome in self.outcomes if outcome.values == values)

    def _fastest(self) -> Values:
        times: dict[tuple[Value, ...], list[float]] = {}
        for outcome in self.outcomes:
            times.setdefault(tuple(outcome.values.values()), []).append(outcome.time)
        return dict(zip(self.problem.start, min(times, key=lambda key: fmean(times[key])), strict=True))

    @contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise TunerError(f"the tuner {self.name} {what}: {error}") from None
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if frame.filename == __file__ else f"{Path(frame.filename).name}, line {frame.lineno}: "
            raise TunerError(f"the tuner {self.name} {what}: {where}{type(error).__name__}: {error}") from error
