"""Stopping a long trial that has clearly lost. See docs/reference/steering.md."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from simhpc.runtime.job import Interim, Job
from simhpc.runtime.sampling import TOLERANCE

MARGIN = 2 * TOLERANCE  # of the whole time, as each of the two may be off by the tolerance

Pace = Sequence[Interim]  # the reports on a trial's first timed segment, so far


class Lost(BaseException):
    """Ends a trial. Like Ctrl-C it is no `Exception`, so that it passes through a workload's handlers."""


class Loss(NamedTuple):
    at: Interim
    behind: float  # as a share of the other's time until then

    @property
    def share(self) -> float:
        return self.at.done / self.at.steps


def loss(pace: Pace, other: Pace) -> Loss | None:
    """The first report at which a trial is further behind the `other` than its smaller work to come would make up."""
    for own, theirs in zip(pace, other, strict=False):
        if (own.done, own.steps) != (theirs.done, theirs.steps) or own.is_last or not theirs.seconds:
            return None
        behind_s = own.seconds - theirs.seconds - max(theirs.least_left_s - own.least_left_s, 0)
        if behind_s > MARGIN * (theirs.seconds + theirs.least_left_s):
            return Loss(own, behind_s / theirs.seconds)
    return None


def is_whole_window(pace: Pace, step_s: float) -> bool:
    """If not, a trial that is behind might catch up in another segment, or by balancing less."""
    return bool(pace) and math.isclose(pace[-1].seconds, pace[-1].steps * step_s)


def watched(job: Job, pace: list[Interim], has_lost: Callable[[], object]) -> Job:
    """A job that fills in `pace`, and raises `Lost` as soon as it `has_lost`."""

    def note(interim: Interim) -> None:
        if not (pace and pace[-1].is_last):
            pace.append(interim)
            if has_lost():
                raise Lost

    # On one node, each build of Charm++ needs its best trial, even if another build is faster.
    return replace(job, on_interim=note) if job.shortcuts and job.allocation.nodes > 1 else job
