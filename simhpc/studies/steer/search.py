"""The steering loop: run what the tuner asks for, diagnose it, and tell the tuner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from simhpc.case import Case
from simhpc.errors import InputError
from simhpc.memory import out_of_memory
from simhpc.pics import RECORD_BYTES, Diagnosis, Driver, Groups, Tree, Tuner, TunerError, diagnose
from simhpc.pics.protocol import Proposals, budget_spent, describe_move
from simhpc.program.objects import Chares, Program
from simhpc.results.checkpoint import Checkpoint
from simhpc.runtime.charm import Runtime
from simhpc.runtime.job import Interim, Progress
from simhpc.runtime.profile import Profile
from simhpc.studies.steer.lookahead import Lookahead
from simhpc.studies.steer.result import AnyTrial, MeasuredTrial, RefusedTrial, StoppedTrial
from simhpc.studies.steer.space import Points, Space, TrialMeasurement
from simhpc.studies.steer.stopping import Loss, Lost, Pace, is_whole_window, loss, watched
from simhpc.studies.steer.tuners import PICS, NamedTuner
from simhpc.text import percent

DECISION_BYTES = 64
KEEP = "keep the best"  # the move after the last trial
HOPELESS = 8  # if so many trials are refused before any has run, the settings are not what is wrong

OnTrial = Callable[[AnyTrial], None]


class StoredTrial(NamedTuple):
    """What a checkpoint keeps of a trial. The tuner's moves follow from it, so a resumed tuner is told it again."""

    points: Points
    measured: TrialMeasurement | None  # None if it was stopped
    seconds: float  # simulated, with the set-up or reconfiguration that led to it
    restarted: bool
    pace: tuple[Interim, ...] = ()


@dataclass
class SteeringLoop:
    """A trial runs in flight if the workload can change those settings so, and otherwise after a restart."""

    spaces: Sequence[Space]  # that are searched in turn
    tuner: NamedTuner
    budget: int | None
    groups: Groups  # of the first case's PEs
    trees: Sequence[Tree]
    checkpoint: Checkpoint[StoredTrial] | None
    restarts: Sequence[int]
    progress: Progress
    on_trial: OnTrial
    lookahead: Lookahead

    outcomes: list[AnyTrial] = field(default_factory=list)
    searches: list[tuple[Space, Driver]] = field(default_factory=list)  # that have begun
    _decisions: dict[tuple[int, int | None], float] = field(default_factory=dict)  # seconds, by PEs and ppn
    _saved: list[StoredTrial] = field(default_factory=list)  # of the checkpoint, and not yet told
    _told: list[StoredTrial] = field(default_factory=list)
    _clock: float | None = None  # of the running program at its last trial
    _pace: list[Interim] = field(default_factory=list)  # of the latest restart
    _ending: bool = False  # the running program has been told to end
    _failure: Exception | None = None

    @property
    def space(self) -> Space:
        return self.searches[-1][0]

    @property
    def search(self) -> Driver:
        return self.searches[-1][1]

    @property
    def converged(self) -> bool:
        return len(self.searches) == len(self.spaces) and all(search.converged for _, search in self.searches)

    def decision_s(self, case: Case) -> float:
        if (layout := (case.cores, case.placement.ppn)) not in self._decisions:
            self._decisions[layout] = decision_seconds(case, replace(self.groups, pes=case.cores))
        return self._decisions[layout]

    def finish(self) -> None:
        try:
            self._search_each_space()
        finally:
            self.lookahead.stop()

    def _search_each_space(self) -> None:
        self._saved = list(self.checkpoint.values) if self.checkpoint else []
        for space in self.spaces:
            if self.outcomes and len(self.outcomes) == self.budget:
                return
            self._begin(space)
            while not self.search.done:
                if saved := self._saved_trial():
                    self._saved.remove(saved)
                    self._tell(saved, resumed=True)
                elif same := self._same_restart():
                    self._tell(same, resumed=False)
                else:
                    self._restart(self._guesses())

    def _begin(self, space: Space) -> None:
        if self.searches:
            best = self.search.best
            space = space.starting_from(best)
            move = self._move(best, space.problem().start)
            self.outcomes[-1] = replace(self.outcomes[-1], move=move, reason="the SMP build gets a search of its own")
        left = None if self.budget is None else self.budget - len(self.outcomes)
        self.searches.append((space, Driver(self.tuner.make, space.problem(left), self.tuner.name)))

    def cut_short(self) -> None:
        """End as if the budget had been the trials that are finished, so that a rerun gives the same result."""
        finished = len(self.outcomes) - sum(len(search.outcomes) for _, search in self.searches[:-1])
        if finished:
            del self.search.outcomes[finished:], self.search.decisions[finished:]
        else:
            self.searches.pop()
        self.search.stop(budget_spent(len(self.outcomes)))
        self.outcomes[-1] = replace(self.outcomes[-1], move=KEEP, reason=self.search.decisions[-1].reason)

    def _saved_trial(self) -> StoredTrial | None:
        return next(filter(self._answers, self._saved), None)

    def _same_restart(self) -> StoredTrial | None:
        """Simulating the same restart again would give the same numbers. The trial still costs its simulated time."""
        return next((trial for trial in self._told if trial.restarted and self._answers(trial)), None)

    def _answers(self, trial: StoredTrial) -> bool:
        """Whether it is the one that the tuner asks for. A stopped one must have lost in this search too."""
        return trial.points == self.search.values and bool(trial.measured or self._loss(trial.pace))

    def _leader(self) -> MeasuredTrial | None:
        """The fastest of this build's trials with which a running one can be compared."""
        if self.tuner != PICS or any(point.strategy == "exhaustive" for point in self.space.points):
            return None  # They want every time.
        own = self.outcomes[len(self.outcomes) - len(self.search.outcomes) :]
        measured = (trial for trial in own if isinstance(trial, MeasuredTrial))
        whole = (trial for trial in measured if is_whole_window(trial.pace, trial.measured.step_s))
        return min(whole, key=lambda trial: trial.step_ms, default=None)

    def _loss(self, pace: Pace) -> Loss | None:
        return loss(pace, leader.pace) if (leader := self._leader()) else None

    def _guesses(self) -> list[Points]:
        """The restarts that are likely to follow this trial. One that would go on in flight can't be run ahead."""
        tuner, depth = self.search.search, self.lookahead.depth()
        if not (depth and isinstance(tuner, Tuner)):
            return []
        likely = tuner.forecast(depth + 1)
        moves = [pair for pair in pairwise(likely) if self.space.changes_in_flight(*pair)]
        excluded = [*chain.from_iterable(moves), *(trial.points for trial in (*self._saved, *self._told))]
        return [values for values in likely[1 : depth + 1] if values not in excluded]

    def _restart(self, guesses: Sequence[Points]) -> None:
        self._clock, self._ending, values = None, False, self.search.values
        self._pace, steering, leader = [], self._in_flight, self._leader()
        rivals = [self._pace, leader.pace] if leader else []
        ahead = self.lookahead.take(self.space, values, guesses, rivals, self._show_progress)
        if ahead and self._loss(ahead.pace):
            return self._stop(ahead.pace)
        if ahead and ahead.measured:
            self._pace += ahead.pace
            self._record(ahead.measured, ahead.clock_s)
            if (settings := self._next_in_flight(values)) is None:
                return
            steering = partial(self._after_first_window, [settings])  # the program has ended, and must get there again
        try:
            case = self.space.at(values)
            job = case.job(self._show_progress, needs_total=False)
            job = watched(job, self._pace, lambda: self._clock is None and self._loss(self._pace))
            profile = case.simulate(job, steering)
        except Lost:
            return self._stop(self._pace)
        except (InputError, MemoryError) as error:
            if self._ending:  # it failed after its last segment, so the settings asked for are not to blame
                raise
            if self._clock is None and self.lookahead.stop():  # they may have taken the memory that it lacked
                return self._restart([])
            self._refuse(str(error) if isinstance(error, InputError) else f"it {out_of_memory()}")
            return
        if self._failure:
            raise self._failure
        if self._clock is None:
            self._measure(profile)

    def _show_progress(self, stage: str, done: float) -> None:
        self.lookahead.use_spare_cores()
        self.progress(f"trial {len(self.outcomes) + 1}: {stage}", done)

    def _after_first_window(self, settings: list[Any], profile: Profile) -> Any:
        return settings.pop() if settings else self._in_flight(profile)

    def _in_flight(self, profile: Profile) -> Any:
        """Called by the running program after each timed segment. It answers with the next settings, or None to end."""
        self._ending = True  # unless it gets settings below
        running = self.search.values
        try:
            self._measure(profile)
        except Exception as error:  # raised once the program has ended, or the program would get the blame
            self._failure = error
            return None
        settings = self._next_in_flight(running)
        self._ending = settings is None
        return settings

    def _next_in_flight(self, running: Points) -> Any:
        """The settings of the next trial, if the program that is `running` can change to them."""
        asked = self.search.values
        needs_restart = not self.space.changes_in_flight(running, asked) or len(self.outcomes) + 1 in self.restarts
        if self.search.done or needs_restart or self._saved_trial():
            return None
        try:
            return self.space.at(asked).settings
        except InputError:
            return None  # the restart reports it

    def _measure(self, profile: Profile) -> None:
        self._record(self.space.measure(self.space.at(self.search.values), profile, self.groups), profile.total_s)

    def _stop(self, pace: Pace) -> None:
        """A guess may have gone on for longer, which must not show."""
        lost = self._loss(pace)
        assert lost
        self._pace = list(pace[: pace.index(lost.at) + 1])
        self._record(None, lost.at.clock_s)

    def _record(self, measured: TrialMeasurement | None, clock: float) -> None:
        points, restarted = self.search.values, self._clock is None
        seconds = clock - (self._clock or 0) + self.decision_s(self.space.at(points))
        trial = StoredTrial(points, measured, seconds, restarted, tuple(self._pace) if restarted else ())
        self._clock = clock
        if self.checkpoint:
            self.checkpoint.add(trial, self.space.case.workload.app.files)
        self._tell(trial, resumed=False)

    def _tell(self, trial: StoredTrial, resumed: bool) -> None:
        self._told.append(trial)
        points, measured = self.search.values, trial.measured
        if not measured:
            return self._tell_stopped(trial)
        diagnosis = diagnose(measured.summary, trees=self.trees)
        outcome = MeasuredTrial(
            self.space.at(points), points, measured, diagnosis, trial.seconds, trial.restarted, resumed, trial.pace
        )
        self._decide(outcome, measured.step_s, diagnosis, self.space.proposals(points, measured))

    def _tell_stopped(self, trial: StoredTrial) -> None:
        """The tuner takes it to stay as far behind as it was."""
        leader, lost = self._leader(), self._loss(trial.pace)
        assert leader and lost
        number = [outcome is leader for outcome in self.outcomes].index(True) + 1
        why = f"it was {percent(lost.behind)} behind trial {number} after {lost.share:.0%} of its steps"
        step_s = leader.measured.step_s * (1 + lost.behind)
        self._decide(StoppedTrial(self.search.values, why, step_s * 1e3, trial.seconds), step_s)

    def _refuse(self, why: str) -> None:
        self._decide(RefusedTrial(self.search.values, why), math.inf)
        refusals = [trial.why for trial in self.outcomes if isinstance(trial, RefusedTrial)]
        if len(refusals) == len(self.outcomes) and (self.search.done or len(refusals) == HOPELESS):
            raise InputError(refusals[0])

    def _decide(
        self,
        outcome: AnyTrial,
        time: float,
        diagnosis: Diagnosis | None = None,
        proposals: Proposals | None = None,
    ) -> None:
        """Tell the tuner of a trial, and note it with the move that follows."""
        try:
            self.search.tell(time, diagnosis, proposals)
        except TunerError:
            self.outcomes.append(outcome)
            raise
        self.outcomes.append(outcome)
        if len(self.outcomes) == self.budget:  # a build's search knows only its own share of it
            self.search.stop(budget_spent(len(self.outcomes)))
        values, reason, _, origin = self.search.decisions[-1]
        move = KEEP if values is None else self._move(origin or {}, values)
        self.outcomes[-1] = replace(outcome, move=move, reason=reason)
        self.on_trial(self.outcomes[-1])

    def _move(self, origin: Mapping[str, Any], to: Mapping[str, Any]) -> str:
        return describe_move([trial.points for trial in self.outcomes], origin, to)


def decision_seconds(case: Case, groups: Groups) -> float:
    """The simulated time for which all PEs wait while records are merged and a decision comes back.

    Each measured group merges up its binary tree, and the groups' roots send their records straight to PE 0.
    """
    parents = np.maximum(groups.parents(), 0)

    def build(program: Program) -> None:
        agents = Chares("PICS", np.arange(groups.pes, dtype=np.int32))
        merge = program.entry(agents, "merge", owner=np.arange(groups.measured))
        resume = program.entry(agents, "resume")
        if groups.measured > 1:
            program.send(merge, merge, np.arange(1, groups.measured), parents[1:], nbytes=RECORD_BYTES)
        program.multicast(merge, resume, nbytes=DECISION_BYTES)

    return Runtime(case.job()).run(build, 1, timed=False).seconds
