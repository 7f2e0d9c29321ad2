"""Simulating the likely next trials on spare cores. A right guess saves time, and no guess changes the result."""

import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.pics import Groups
from simhpc.runtime.job import Interim, Progress
from simhpc.studies.steer.space import Points, Space, TrialMeasurement
from simhpc.studies.steer.stopping import Lost, Pace, loss, watched
from simhpc.studies.workers import local_cores

MOST_JOBS = 4  # by default; few longer chains of guesses are right
LONG_TRIAL_S = 0.5  # Shorter ones are mostly Python, which threads can't run side by side.
MEMORY_SHARE = 1 / 3  # of what is free, so that a guess leaves room for the trial that is needed
POLL_S = 0.1


class Ahead(NamedTuple):
    """A program's first window."""

    pace: Pace
    measured: TrialMeasurement | None = None  # unless it fell behind a rival
    clock_s: float = 0.0


class Guess:
    """A trial in a thread of its own. The event loop leaves the other threads free to run."""

    def __init__(
        self, space: Space, values: Points, groups: Groups, rivals: Sequence[Pace], threads: ThreadPoolExecutor
    ) -> None:
        self.space, self.values = space, values
        self.progress, self.dropped = ("starting", 0.0), False
        self.pace: list[Interim] = []
        self.result: Future[Ahead] = threads.submit(self._measure, groups, rivals)

    def _measure(self, groups: Groups, rivals: Sequence[Pace]) -> Ahead:
        case = self.space.at(self.values)
        job = replace(case.job(self._report, needs_total=False), memory_share=MEMORY_SHARE)
        job = watched(job, self.pace, lambda: any(loss(self.pace, rival) for rival in rivals))
        try:
            profile = case.simulate(job, lambda profile: None)
        except Lost:
            return Ahead(self.pace)
        return Ahead(self.pace, self.space.measure(case, profile, groups), profile.total_s)

    def _report(self, stage: str, done: float) -> None:
        if self.dropped:
            raise CancelledError
        self.progress = stage, done


class Lookahead:
    def __init__(self, jobs: int | None, groups: Groups) -> None:
        if jobs is None:  # Beside a worker process, the other cores have workers of their own.
            jobs = 1 if multiprocessing.parent_process() else min(local_cores(), MOST_JOBS)
        if not (isinstance(jobs, int) and jobs >= 1):
            raise InputError(f"jobs must be a whole number of at least 1, not {jobs!r}")
        self._jobs, self._groups, self._threads = jobs, groups, ThreadPoolExecutor(jobs)
        self._guesses: list[Guess] = []
        self._waiting: list[tuple[Space, Points]] = []  # for a core
        self._rivals: list[Pace] = []
        self._began: float | None = None  # the latest trial
        self._longest_s = 0.0

    def depth(self) -> int:
        """How many trials to guess as the next one begins. The last of them waits for a core to come free."""
        now = time.perf_counter()
        self._longest_s, self._began = max(self._longest_s, now - (self._began or now)), now
        return self._jobs if self._jobs > 1 and self._longest_s >= LONG_TRIAL_S else 0

    def take(
        self, space: Space, values: Points, likely: Sequence[Points], rivals: Sequence[Pace], progress: Progress
    ) -> Ahead | None:
        """The trial of `values`, if it was guessed and has not failed. Those that are `likely` to follow may start.

        If there are `rivals`, those stop when they fall behind one of them or behind an earlier guess.
        """
        for guess in self._guesses:
            guess.dropped = guess.space is not space or guess.values not in [values, *likely]
        self._guesses = [guess for guess in self._guesses if not guess.dropped]
        guessed = [guess.values for guess in self._guesses]
        self._rivals = [*rivals, *(guess.pace for guess in self._guesses)] if rivals else []
        self._waiting = [(space, each) for each in likely if each not in guessed]
        if values not in guessed:
            return None
        right = self._guesses.pop(guessed.index(values))
        self.use_spare_cores()  # even if it ends before any progress is shown
        try:
            while not wait([right.result], POLL_S).done:
                progress(*right.progress)
        finally:
            right.dropped = True  # in case of Ctrl-C
        return None if right.result.exception() else right.result.result()

    def use_spare_cores(self) -> None:
        """Call it often while a trial runs, which takes one core."""
        while self._waiting and sum(not guess.result.done() for guess in self._guesses) < self._jobs - 1:
            self._guesses.append(Guess(*self._waiting.pop(0), self._groups, self._rivals, self._threads))

    def stop(self) -> bool:
        """Drop all guesses, and wait until their memory is free. Returns whether there were any."""
        guesses, self._guesses, self._waiting = self._guesses, [], []
        for guess in guesses:
            guess.dropped = True
        self._threads.shutdown()
        self._threads = ThreadPoolExecutor(self._jobs)
        return bool(guesses)
