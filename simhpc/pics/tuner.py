"""The tuner: ask it for settings, run them, and tell it the time and the diagnosis."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simhpc.errors import InputError, check_known
from simhpc.files import write_atomic
from simhpc.pics.diagnosis import Diagnosis, joint_advice
from simhpc.pics.moves import Move
from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.protocol import Constraint, Decision, Outcome, Problem, describe_move
from simhpc.pics.search import next_move, untried_moves
from simhpc.pics.trials import Configuration, Rules, SearchState, Trial
from simhpc.pics.walk import Advice
from simhpc.results.documents import Format

FORMAT = Format("a saved tuner", "start a new search", limit_mb=64)
DRIFT, DRIFT_WINDOWS = 0.05, 3  # a settled search reopens when so many windows in a row are this far off
PROMISING, LIKELY_CHANGE = ("proposal", "advice", "model"), 0.1  # kinds of move, and a share of the best time
AdviceLike = Diagnosis | Iterable[Diagnosis | Advice | str]  # several diagnoses are those of a step's phases


class Best(NamedTuple):
    settings: dict[str, Value]
    time: float  # the mean of its measurements


class Tuner:
    """Steers control points by advice, and takes back whatever measures slower.

    `constraints` are functions of the settings that must all be true. `budget` is the most trials to run.
    `noise` is the relative standard deviation of a measurement: 0 for a simulation, None to have it measured.
    Times within `tolerance` tie. The search gives up after `reversals` slower moves in a row, by default 8 or
    five for each point if that is more.

    In place of the points it takes a `Problem`, which also gives the constraints, budget, noise and seed.
    """

    def __init__(
        self,
        points: Iterable[ControlPoint] | Problem,
        *,
        constraints: Sequence[Constraint] = (),
        budget: int | None = None,
        noise: float | None = None,
        tolerance: float = 0.01,
        reversals: int | None = None,
        random_trials: int = 10,
        seed: int = 0,
    ) -> None:
        if not isinstance(problem := points, Problem):
            problem = Problem(tuple(problem), tuple(constraints), budget, seed, noise)
        budget, noise, seed = problem.budget, problem.noise, problem.seed
        self.problem = problem
        self.points, self.constraints = tuple(problem.points), tuple(problem.constraints)
        self._searched = {point.name: point for point in self.points if point.strategy != "perf_direct"}
        self._direct = {point.name: point for point in self.points if point.strategy == "perf_direct"}
        reversals = max(8, 5 * len(self._searched)) if reversals is None else reversals
        self.rules = Rules(budget, noise, tolerance, reversals, random_trials, seed)
        for name, count in {"reversals": reversals, "random_trials": random_trials}.items():
            if not (isinstance(count, int) and count >= 1):
                raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")
        if not (0 <= (noise or 0) <= 1 and 0 <= tolerance <= 1):
            raise InputError("noise and tolerance are fractions from 0 to 1, such as 0.02")
        start = problem.start
        self.history: list[Trial] = []
        self.stop_reason: str | None = None  # why the search has ended
        self._opened = 0  # the trials before this one were measured before a drift
        self._drifting = 0  # windows in a row that were off
        # The trial to measure next. Its settings also hold the present value of each perf_direct point.
        self._pending = Trial(start, math.nan, "start", "the starting settings", "start", start)

    @property
    def done(self) -> bool:
        return self.stop_reason is not None

    @property
    def converged(self) -> bool:
        """Whether the search ended by itself, and not for want of budget, after trying each point both ways."""
        if not (self.done and isinstance(next_move(self._state(replace(self.rules, budget=None))), str)):
            return False
        return not self.problem.untried_ways(self.ask(), [trial.settings for trial in self.history[self._opened :]])

    @property
    def best(self) -> Best:
        if not self.history:
            raise InputError("the tuner has no best settings before its first trial")
        state = self._state()
        return Best(self._settings(state.best()), state.time[state.best()])

    @property
    def next_move(self) -> tuple[str, str]:
        """The move that leads to the settings of `ask`, and its reason."""
        return self._pending.move, self._pending.reason

    def ask(self) -> dict[str, Value]:
        """The settings to measure next or, once done, the best. It changes only after `tell` or `set`."""
        return dict(self._pending.settings)

    def tell(
        self, time: ArrayLike, advice: AdviceLike = (), proposals: Mapping[str, tuple[Value, str]] | None = None
    ) -> Trial:
        """Report seconds per step (infinite if the run failed), or each step's time, for the settings of `ask`.

        Leave out steps that reconfigure or balance. Once done, times are only watched for drift.
        `proposals` give, by point, the value that a formula calls for and the reason. They are tried first.
        """
        trial = replace(_measured(self._pending, time, advice), proposals=self._on_grid(proposals or {}))
        if self.done:
            if not self._drifted(trial.time):
                return trial
            reason = f"step time drifted by over {DRIFT:.0%}, so the search reopens"
            trial = replace(trial, move="restart", reason=reason, kind="start", origin=trial.settings)
            self._opened = len(self.history)
            self._drifting = 0
        self.history.append(trial)
        self._decide()
        return trial

    def decide(self, outcome: Outcome) -> Decision:
        """`tell` and `ask` in one, as the protocol of tuners has it."""
        self.tell(outcome.time, outcome.diagnosis or outcome.advice, outcome.proposals)
        return Decision(
            None if self.done else self.ask(), self._pending.reason, self.best.settings, self._pending.origin
        )

    def forecast(self, count: int) -> list[dict[str, Value]]:
        """The settings of `ask`, and up to `count` that are likely to follow them.

        A move that advice, a formula or the model calls for is taken to win, and any other to lose.
        """
        tuner, likely = copy(self), [self.ask()]
        tuner.history = list(self.history)
        while tuner.history and len(likely) <= count:
            best, wins = min(tuner.history, key=lambda trial: trial.time), tuner._pending.kind in PROMISING
            tuner.tell(best.time * (1 - LIKELY_CHANGE if wins else 1 + LIKELY_CHANGE), best.advice)
            if tuner.done:
                break
            likely.append(tuner.ask())
        return likely

    def ask_groups(self, count: int) -> list[dict[str, Value]]:
        """Up to `count` different settings for groups of PEs to try at once. Spare groups should run the first."""
        return [dict(trial.settings) for trial in self._batch(count)]

    def tell_groups(self, results: Sequence[tuple[ArrayLike, AdviceLike]]) -> list[Trial]:
        """Report a time and advice for each of the settings of `ask_groups`, in its order."""
        batch = self._batch(len(results))
        if len(batch) != len(results):
            raise InputError(f"{len(results)} results were told, for {len(batch)} settings")
        if len(batch) == 1:
            return [self.tell(*results[0])]
        trials = [_measured(trial, *result) for trial, result in zip(batch, results, strict=True)]
        self.history += trials
        self._decide()
        return trials

    def _batch(self, count: int) -> list[Trial]:
        if self.done or self._pending.kind in ("start", "repeat"):
            return [self._pending]
        state = self._state()
        size = int(max(1, min(count, state.trials_left)))
        return [self._trial(move, state) for move in islice(untried_moves(state), size)]

    def set(self, name: str, value: Value) -> None:
        """Set a point whose strategy is perf_direct. A number goes to the nearest value of the grid."""
        check_known("perf_direct control point", [name], self._direct)
        settings = self.ask() | {name: self._direct[name].nearest(value)}
        if not self._allows(settings):
            raise InputError(f"{name} = {settings[name]} breaks a constraint")
        self._pending = replace(self._pending, settings=settings)

    def _allows(self, settings: Mapping[str, Value]) -> bool:
        return all(holds(settings) for holds in self.constraints)

    def _on_grid(self, proposals: Mapping[str, tuple[Value, str]]) -> dict[str, tuple[Value, str]]:
        check_known("control point", proposals, self._searched)
        return {name: (self._searched[name].nearest(value), str(why)) for name, (value, why) in proposals.items()}

    def _drifted(self, seconds: float) -> bool:
        state = self._state()
        off = abs(seconds / state.time[state.best()] - 1) > max(DRIFT, 3 * (state.noise or 0))
        self._drifting = self._drifting + 1 if off else 0
        return self._drifting >= DRIFT_WINDOWS and state.trials_left > 0

    def _settings(self, config: Configuration) -> dict[str, Value]:
        positions = zip(self._searched.values(), config, strict=True)
        return self.ask() | {point.name: point.value(position) for point, position in positions}

    def _state(self, rules: Rules | None = None) -> SearchState:
        def allowed(config: Configuration) -> bool:
            return not self.constraints or self._allows(self._settings(config))

        points, trials = list(self._searched.values()), self.history[self._opened :]
        return SearchState(points, allowed, trials, rules or self.rules, spent=len(self.history))

    def _decide(self) -> None:
        state = self._state()
        move = next_move(state)
        if isinstance(move, str):
            best = self._settings(state.best())
            self.stop_reason = move
            self._pending = Trial(best, math.nan, "keep the best", move, "repeat", best)
        else:
            self.stop_reason = None
            self._pending = self._trial(move, state)

    def _trial(self, move: Move, state: SearchState) -> Trial:
        origin, settings = self._settings(move.origin), self._settings(move.to)
        description = describe_move([self._settings(config) for config in state.tried], origin, settings, self._opened)
        return Trial(settings, math.nan, description, move.reason, move.kind, origin)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT.version,
            "points": [asdict(point) for point in self.points],
            "rules": asdict(self.rules),
            "constraints": len(self.constraints),
            "history": [asdict(t) | {"time": t.time if math.isfinite(t.time) else None} for t in self.history],
            "direct": {name: self._pending.settings[name] for name in self._direct},
            "opened": self._opened,
            "drifting": self._drifting,
        }

    @classmethod
    def from_json(cls, state: Any, *, constraints: Sequence[Constraint] = (), budget: int | None = None) -> "Tuner":
        if state["constraints"] != len(constraints):
            raise InputError(f"it was saved with {state['constraints']} constraints; pass the same again")
        rules = state["rules"] | ({} if budget is None else {"budget": budget})
        tuner = cls([ControlPoint(**point) for point in state["points"]], constraints=constraints, **rules)
        for saved in state["history"]:
            time = _measurement(math.inf if saved["time"] is None else saved["time"])[0]
            advice = tuple(Advice(**item | {"because": tuple(item["because"])}) for item in saved["advice"])
            fields = saved | {"time": time, "advice": advice, "conditions": tuple(saved["conditions"])}
            tuner.history.append(Trial(**fields | {"proposals": tuner._on_grid(saved["proposals"])}))
        tuner._opened, tuner._drifting = int(state["opened"]), int(state["drifting"])
        direct = {name: point.value(point.position(state["direct"][name])) for name, point in tuner._direct.items()}
        tuner._pending = replace(tuner._pending, settings=tuner.ask() | direct)
        if tuner.history:
            tuner._decide()
        return tuner

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        write_atomic(path, FORMAT.text(self.to_json()), overwrite=overwrite)

    @classmethod
    def load(cls, path: str | Path, *, constraints: Sequence[Constraint] = (), budget: int | None = None) -> "Tuner":
        """Resume. Constraints are code, which isn't saved, so pass them again. `budget` replaces the saved one."""
        state = FORMAT.read(path)
        with FORMAT.reading(path):
            try:
                return cls.from_json(state, constraints=constraints, budget=budget)
            except InputError as error:
                raise InputError(f"{path}: {error}") from None


def _measured(pending: Trial, time: ArrayLike, advice: AdviceLike) -> Trial:
    seconds, error = _measurement(time)
    given = [advice] if isinstance(advice, Diagnosis | str) else list(advice)
    phases = [item for item in given if isinstance(item, Diagnosis)]
    plain = (Advice.parse(item) if isinstance(item, str) else item for item in given if not isinstance(item, Diagnosis))
    conditions = tuple(dict.fromkeys(finding.name for phase in phases for finding in phase.conditions))
    return replace(pending, time=seconds, error=error, advice=(*joint_advice(phases), *plain), conditions=conditions)


def _measurement(time: ArrayLike) -> tuple[float, float | None]:
    """A time and its relative standard error. Of several steps it is the median, which one hiccup can't move."""
    times = np.asarray(time, dtype=float).ravel().tolist()
    if not times or not all(seconds > 0 for seconds in times):
        raise InputError(f"a step time must be above 0, or infinite for a failed run, not {time!r}")
    if len(times) < 3 or math.isinf(max(times)):
        return fmean(times), None
    middle = median(times)
    # For normal noise, the standard error of a median is 1.25 times that of a mean.
    return middle, 1.25 * stdev(min(seconds / middle, 2.0) for seconds in times) / math.sqrt(len(times))
