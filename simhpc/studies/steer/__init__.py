"""Let PICS steer a simulated workload to its fastest settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from simhpc.case import make_case
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.pics import Groups, Tree, Tuner, diagnose, load_trees
from simhpc.pics.points import plain
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.profile import Profile
from simhpc.studies.steer.result import Refused, SteerResult, Tried
from simhpc.studies.steer.space import Points, Space, Strategy, decision_seconds, make_space, starting_settings
from simhpc.studies.steer.state import Kept, State

HOPELESS = 8  # if so many trials are refused before any has run, the settings are not what is wrong


@dataclass
class _Steering:
    """Runs what the tuner asks for: in flight if the workload can change those settings so, and else by a restart."""

    space: Space
    tuner: Tuner
    groups: Groups
    trees: Sequence[Tree]
    state: State | None
    restarts: Sequence[int]
    progress: Progress
    on_trial: Callable[[Tried | Refused], None]

    kept: list[Kept] = field(default_factory=list)  # with those of the state that this search has not asked for
    outcomes: list[Tried | Refused] = field(default_factory=list)
    clock: float | None = None  # of the running program at its last trial
    ending: bool = False  # it has been told to end
    failure: Exception | None = None

    @cached_property
    def decision_s(self) -> float:
        return decision_seconds(self.space.case, self.groups)

    def finish(self) -> None:
        while not self.tuner.done:
            if known := self._known():
                self._tell(known, resumed=True)
            else:
                self._restart()

    def _known(self) -> Kept | None:
        asked = self.tuner.ask()
        return next((one for one in self.kept if one.points == asked), None)

    def _restart(self) -> None:
        self.clock, self.ending = None, False
        try:
            case = self.space.at(self.tuner.ask())
            job = case.job(lambda stage, done: self.progress(f"trial {len(self.outcomes) + 1}: {stage}", done))
            profile = case.simulate(job, self._in_flight)
        except (InputError, MemoryError) as error:
            if self.ending:  # it failed after its last window, so the settings asked for are not to blame
                raise
            self._refuse(str(error) or "it does not fit in memory")
            return
        if self.failure:
            raise self.failure
        if self.clock is None:
            self._measure(profile)

    def _in_flight(self, profile: Profile) -> Any:
        settings = self._next_settings(profile)
        self.ending = settings is None
        return settings

    def _next_settings(self, profile: Profile) -> Any:
        running = self.tuner.ask()
        try:
            self._measure(profile)
        except Exception as error:  # raised once the program has ended, or the program would get the blame
            self.failure = error
            return None
        asked = self.tuner.ask()
        moved = {name for name in asked if asked[name] != running[name]}
        if self.tuner.done or moved - self.space.in_flight or self._known() or len(self.outcomes) + 1 in self.restarts:
            return None
        try:
            return self.space.at(asked).settings
        except InputError:
            return None  # the restart reports it

    def _measure(self, profile: Profile) -> None:
        seconds = profile.total_s - (self.clock or 0) + self.decision_s
        self.kept.append(Kept(self.tuner.ask(), self.space.measure(profile, self.groups), seconds, self.clock is None))
        self.clock = profile.total_s
        if self.state:
            self.state.save(self.kept)
        self._tell(self.kept[-1])

    def _tell(self, kept: Kept, resumed: bool = False) -> None:
        points, measured = self.tuner.ask(), kept.measured
        diagnosis = diagnose(measured.summary, trees=self.trees)
        self.tuner.tell(measured.step_s, diagnosis, self.space.proposals(points, measured))
        tried = Tried(self.space.at(points), points, measured, diagnosis, kept.seconds, kept.restarted, resumed)
        self._note(replace(tried, move=self.tuner.next_move[0], reason=self.tuner.next_move[1]))

    def _refuse(self, why: str) -> None:
        points = self.tuner.ask()
        self.tuner.tell(math.inf)
        self._note(Refused(points, why, *self.tuner.next_move))
        refusals = [one.why for one in self.outcomes if isinstance(one, Refused)]
        if len(refusals) == len(self.outcomes) and (self.tuner.done or len(refusals) == HOPELESS):
            raise InputError(refusals[0])

    def _note(self, outcome: Tried | Refused) -> None:
        self.outcomes.append(outcome)
        self.on_trial(outcome)

    def cut_short(self) -> None:
        """End as if the budget had been the trials that are finished, so that a rerun gives the same result."""
        finished = len(self.outcomes)
        state = self.tuner.to_json()
        state["history"] = state["history"][:finished]
        self.tuner = Tuner.from_json(state, constraints=self.space.constraints, budget=finished)
        self.outcomes[-1] = replace(self.outcomes[-1], move=self.tuner.next_move[0], reason=self.tuner.next_move[1])


def steer(
    workload: str | Path | Workload,
    *,
    machine: str | Path | Machine,
    cores: int,
    settings: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    budget: int | None = None,
    strategy: Strategy = None,
    group_size: int | None = None,
    collection: str = "full",
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
    state: str | Path | None = None,
    restarts: Sequence[int] = (),
    progress: Progress = no_progress,
    on_trial: Callable[[Tried | Refused], None] = lambda outcome: None,
) -> SteerResult:
    """Search the workload's control points, from the values in `settings`, keeping those in `fix` as they are.

    `budget` is the most configurations to try, and `strategy` replaces that of every point, or of those named.
    Summaries are merged in groups of `group_size` PEs, and a "partial" `collection` measures only the first group.
    The file `state` is written after each trial, and resumed if it exists. Trials whose numbers are in `restarts`
    start the program anew even if it could go on. The other arguments are those of `run`.

    A KeyboardInterrupt after the first trial ends the search early, and the result is `interrupted`.
    """
    given, fixed = starting_settings(settings, fix)
    case = make_case(
        workload, machine=machine, cores=cores, settings=given, steps=steps, seed=seed, shortcuts=shortcuts
    )
    space, forest = make_space(case, fixed, strategy), load_trees(trees, thresholds)
    groups = Groups(case.cores, group_size, collection.lower())
    if groups.collection == "partial" and group_size is None:
        raise InputError("partial collection measures the first group of PEs; give its size with --group-size")
    tuner = Tuner(space.points, constraints=space.constraints, budget=budget, noise=0, seed=seed)

    inputs = case.inputs()
    measuring = to_jsonable_python(
        {"fix": fixed, "group_size": group_size, "collection": groups.collection}, fallback=plain
    )
    saved = State(state, _identity(inputs, fixed, groups)) if state else None
    steering = _Steering(
        space, tuner, groups, forest, saved, restarts, progress, on_trial, saved.load() if saved else []
    )
    interrupted = False
    try:
        steering.finish()
    except KeyboardInterrupt:
        if not any(isinstance(one, Tried) for one in steering.outcomes):
            raise
        interrupted, budget = True, len(steering.outcomes)
        steering.cut_short()

    outcomes, tuner = tuple(steering.outcomes), steering.tuner
    chosen = tuner.best.settings
    best = next(one for one in outcomes if isinstance(one, Tried) and one.points == chosen)
    restarted = [number for number, one in enumerate(outcomes, start=1) if isinstance(one, Tried) and one.restarted]
    options = measuring | {"budget": budget, "strategy": to_jsonable_python(strategy), "restarts": restarted}
    inputs |= {"trees": [tree.to_text() for tree in forest], "options": options}
    return SteerResult(case, space.points, outcomes, best, tuner.converged, interrupted, steering.decision_s, inputs)


def _identity(inputs: Mapping[str, Any], fixed: Points, groups: Groups) -> dict[str, Any]:
    """What a trial's measurements depend on. Trees, strategies and the budget only choose among trials."""
    keys = ("app", "cores", "steps", "seed", "shortcuts", "settings", "machine")
    return {key: inputs[key] for key in keys} | {
        "sha256": None if inputs["app"].startswith("simhpc.apps.") else inputs["sha256"],
        "--fix": ", ".join(sorted(fixed)) or "nothing",
        "--group-size": groups.size,
        "--collection": groups.collection,
    }
