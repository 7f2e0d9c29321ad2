"""Explaining a program, which is simulated in segments and samples."""

import math
from typing import Any, NamedTuple

import numpy as np

from simhpc.engine.model import picoseconds
from simhpc.program.graph import PICOSECONDS, Tasks
from simhpc.program.mpi.steps import TINY, Busy
from simhpc.program.mpi_record import Post, Send, Strand, index, positions
from simhpc.runtime.causes import CauseObserver, History, Site, roles_of
from simhpc.runtime.causes.critical_path import critical_path
from simhpc.runtime.mpi.accounting import TaskTimes
from simhpc.runtime.mpi.explaining import ByPath, Seconds, explained, wait_states, with_the_end, work_by_rank
from simhpc.runtime.mpi.graph import Blocked, ProgramSegment, TaskSteps
from simhpc.runtime.mpi.simulated import SimulatedSegment
from simhpc.runtime.profile import LATE_START, Profile

SAME_PACE = 0.05  # the share within which a rank's time in a sample counts as that of the slowest


class ExplainedSoFar(NamedTuple):
    """Of the measured segments."""

    history: History | None
    waits: ByPath
    # By rank
    work: ByPath
    elapsed: Seconds
    ideal_clock: Seconds
    luck: Seconds  # by how much the draws have lengthened its work, as the tally has them
    true_luck: Seconds  # the same, had those that a sample stands for been drawn too


class ProgramExplainer:
    def __init__(self, ranks: int) -> None:
        self.so_far = ExplainedSoFar(None, {}, {}, *np.zeros((4, ranks)))
        self._starts = np.zeros(ranks)  # of the first measured segment

    def observer(self, segment: ProgramSegment, clocks: Seconds) -> CauseObserver:
        """For the next segment, which the ranks start at these times."""
        delays, history = clocks - clocks.min(), self.so_far.history
        if history is None:
            history, self._starts = History.starting(delays), delays
            self.so_far = self.so_far._replace(ideal_clock=delays)
        return CauseObserver(history, *_roles(segment), delays, self.so_far.ideal_clock)

    def accept(self, simulated: SimulatedSegment, omitted: Seconds | float) -> None:
        """Add a segment, which leaves out iterations that take each rank the time `omitted`."""
        observed, before = simulated.observed, self.so_far
        assert observed
        ranks, own_s = len(simulated.clock), simulated.clock - simulated.before
        luck, true_luck, left_out = before.luck.copy(), before.true_luck.copy(), np.zeros(ranks)
        pieces: list[tuple[Busy, float]] = []
        for tasks, steps in simulated.segment.steps_of.items():
            weights, own = tasks.loop.weights, _own_work(steps)
            pieces += [(busy, weights.sum()) for busy in own]
            for busy in own:
                left_out[index(busy.ranks)] += busy.seconds * (weights.sum() - len(weights))
            if own and (tasks.variations or tasks.interruptions):
                drawn = simulated.outcome.tally.busy[tasks.span] / PICOSECONDS - tasks.seconds * weights.sum()
                luck[index(tasks.pe)] += drawn
                true_luck[index(tasks.pe)] += drawn * math.sqrt(weights.sum() / (weights @ weights))

        ideal_clock = observed.ideal_clock
        if np.any(omitted):
            seen = simulated.by_rank(list(simulated.segment.steps_of), *TaskTimes._fields) - own_s
            ideal_seen = observed.ideal_seen - (ideal_clock - before.ideal_clock)
            clock = simulated.clock + omitted
            ideal_clock = _extended(ideal_clock, ideal_seen, seen, np.asarray(omitted), left_out, clock)
        self.so_far = ExplainedSoFar(
            observed.history,
            _plus(before.waits, wait_states(observed)),
            _plus(before.work, work_by_rank(pieces, ranks)),
            before.elapsed + own_s + omitted,
            ideal_clock,
            luck,
            true_luck,
        )

    def repeat_since(self, then: ExplainedSoFar, times: float, omitted: Seconds) -> None:
        """As `Clocks.repeat_since`."""
        now = self.so_far
        assert now.history
        links, work = now.history.links.copy(), _plus(now.work, then.work, -1)
        links.weight[links.site >= (len(then.history.sites) if then.history else 1)] *= 1 + times
        ideal_seen = (now.ideal_clock - (then.ideal_clock if then.history else self._starts)) * times
        seen, left_out = (now.elapsed - then.elapsed) * times, sum(work.values(), np.zeros(len(omitted))) * times
        self.so_far = ExplainedSoFar(
            now.history._replace(links=links),
            _plus(now.waits, _plus(now.waits, then.waits, -1), times),
            _plus(now.work, work, times),
            now.elapsed + omitted,
            _extended(now.ideal_clock, ideal_seen, seen, omitted, left_out, self._starts + now.elapsed + omitted),
            now.luck + (now.luck - then.luck) * times,
            now.true_luck + (now.true_luck - then.true_luck) * (math.sqrt(1 + times) - 1),
        )

    def explained(self, profile: Profile, sampled: bool) -> Profile:
        history, waits, work, elapsed, ideal_clock, luck, true_luck = self.so_far
        if not (history and profile.time_s):
            return profile
        slowest, window = int(np.argmax(elapsed)), profile.window
        last, start = int(history.last[slowest]), int(picoseconds(self._starts[slowest]))
        waits = with_the_end(waits, history, last, elapsed.max() - elapsed, float(np.sum(window.idle)))
        path = critical_path(history, last, start, profile.time_s if sampled else None)._replace(pe=slowest)
        ideal_s = float((ideal_clock - self._starts).max())
        return explained(profile, waits, path, work, np.asarray(window.busy) - luck + true_luck, ideal_s)


def _plus(sums: ByPath, more: ByPath, times: float = 1.0) -> ByPath:
    return {**sums, **{path: sums.get(path, 0.0) + times * values for path, values in more.items()}}


def _extended(
    ideal_clock: Seconds, ideal_seen: Seconds, seen: Seconds, omitted: Seconds, work: Seconds, clock: Seconds
) -> Seconds:
    """The ideal clocks after the iterations that are left out, which hold so much `work` and end at `clock`.

    The sampler has settled their real time, `omitted`. At the pace of the sample they would take the time `seen`, and
    on an ideal network `ideal_seen`. Those two have the same draws, so their ratio is known better than either.
    """
    active = omitted > 0
    if not work.any():  # They take no time, but still hold the ranks together.
        together = ideal_clock[active].max() - (clock[active].max() - clock)
        return np.where(active, np.maximum(ideal_clock, together), ideal_clock)
    slowest = omitted >= (1 - SAME_PACE) * omitted.max()
    settled = slowest & (seen >= (1 - SAME_PACE) * omitted)
    chosen = settled if settled.any() else slowest
    ratio = min(ideal_seen[chosen].sum() / (seen[chosen].sum() + TINY), 1)
    return ideal_clock + np.maximum(omitted * ratio, work)


def _own_work(steps: TaskSteps) -> list[Busy]:
    return [busy for busy in steps.work if not busy.library]


def _roles(segment: ProgramSegment) -> tuple[Any, list[Site]]:
    """A group of tasks has a site for each call that some of its ranks wait in."""
    roles, sites = roles_of(segment.graph), [Site()]
    for tasks in segment.graph.tasks:
        own = roles[tasks.span]
        if tasks not in segment.steps_of:
            own["ignored"] = tasks.name == LATE_START
            continue
        steps = segment.steps_of[tasks]
        library = [busy for busy in steps.work if busy.library]
        if library and tasks.on_core:
            own["own_share"] = _own_share(tasks, library)
        sends = next((post.path for post in steps.posts if isinstance(post, Send)), ())
        site = Site(_own_work(steps), library[0].path if library else (), sends)
        own["site"], numbers = len(sites), {}
        sites.append(site)
        for wait in reversed(steps.waits):
            key = wait.path, _is_collective(wait)
            if key not in numbers:
                numbers[key] = len(sites)
                sites.append(site._replace(waits_in=wait.path, collective=key[1]))
            own["site"][slice(None) if len(wait.ranks) == len(tasks) else positions(tasks.pe, wait.ranks)] = numbers[
                key
            ]
    return roles, sites


def _own_share(tasks: Tasks, library: list[Busy]) -> Seconds:
    own = np.array(tasks.seconds)
    for busy in library:
        own[positions(tasks.pe, busy.ranks)] -= busy.seconds
    shares = own / (tasks.seconds + TINY)
    return np.where(shares > 1e-9, shares, 0.0)  # What is left of the library's alone is rounding.


def _is_collective(wait: Blocked) -> bool:
    if isinstance(wait.awaited, Post):
        return wait.awaited.library_tag is not None or "eighbor_" in wait.awaited.call
    return wait.awaited.background if isinstance(wait.awaited, Strand) else True
