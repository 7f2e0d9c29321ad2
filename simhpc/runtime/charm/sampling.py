"""Sampling the steps of a message-driven program, and working out how far off that may be."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import PICOSECONDS, Graph
from simhpc.program.mpi.steps import Busy
from simhpc.program.objects import Program
from simhpc.program.randomness import Interruptions
from simhpc.runtime import sampling
from simhpc.runtime.causes import CauseObserver, History, Site, roles_of
from simhpc.runtime.charm import interims
from simhpc.runtime.charm.segment import Segment
from simhpc.runtime.charm.structure import (
    OFTEN,
    free_running_pes,
    has_events,
    may_run_early,
    sends_one_way,
    step_kinds,
    synchronizes,
)
from simhpc.runtime.job import Job
from simhpc.runtime.sampling.errors import LEAST_IF_RANDOM, missed, scatter, unseen
from simhpc.runtime.sampling.samples import Index, Sample, every_step, steps_by_kind, steps_by_neighbours

LEAST_SIZE = 2
UNTIMED_SHARE = 0.5  # of the effort of a first sample


class StepSampler:
    """Simulates a `program`, which holds all its steps."""

    def __init__(self, job: Job, program: Program, stage: str, timed: bool, clock_s: float) -> None:
        self._job, self._program, self._stage, self._timed, self._clock_s = job, program, stage, timed, clock_s
        self._random = any(group.variations or group.interruptions for group in program.graph.tasks)

    def segment(self) -> Segment:
        count, effort = len(self._program.weights), self._effort
        # Without a barrier, what an overloaded PE holds up depends on how long its load has lasted.
        if self._program.drifts and not self._synchronizes:
            return self._simulate(every_step(count))
        size = sampling.first_size(effort if self._timed else effort / UNTIMED_SHARE, LEAST_SIZE)
        if self._job.shortcuts and size > LEAST_SIZE and sampling.is_worthwhile(2 * size, count, effort):
            size = min(max(2 * size * size // len(self._choose(size)), LEAST_SIZE), size)  # each class adds steps
        return sampling.settle(self._job, count, effort, size, self._choose, self._simulate)[0]

    @cached_property
    def _effort(self) -> float:
        """The tasks and messages of a mean step."""
        graph = self._program.graph
        messages = sum(len(edges) * edges.source.loop.count for edges in graph.edges if edges.protocol)
        return (graph.instances + messages) / len(self._program.weights)

    @cached_property
    def _kinds(self) -> Index:
        return step_kinds(self._program)

    @cached_property
    def _synchronizes(self) -> bool:
        return synchronizes(self._program)

    @cached_property
    def _free_running(self) -> NDArray[np.bool_]:
        return free_running_pes(self._program)

    @cached_property
    def _remembers_events(self) -> bool:
        """Whether what a rare entry does depends on more steps before it than a sample has."""
        program = self._program
        return may_run_early(program) or (has_events(program) and not self._synchronizes and sends_one_way(program))

    def _choose(self, size: int) -> Sample:
        kinds, repeats, reach = self._kinds, self._program.weights, max([1, *self._program.later])
        each = max(LEAST_IF_RANDOM if self._random else 2, int(size**0.5))
        sample = steps_by_kind(kinds, repeats, size, each, memory=max(size // 2, OFTEN, reach))
        if size > LEAST_SIZE or self._random or sampling.is_worthwhile(len(sample), len(kinds), self._effort):
            return sample
        # A short loop has too few repeats for that. But where barriers hold the steps together, only neighbours count.
        by_neighbours = steps_by_neighbours(kinds, repeats, memory=reach)
        is_worthwhile = sampling.is_worthwhile(len(by_neighbours), len(kinds), self._effort)
        return by_neighbours if is_worthwhile and self._synchronizes else sample

    def _simulate(self, sample: Sample) -> Segment:
        whole = program = self._program
        if sample.steps is not None:
            program = whole.sampled(sample.steps, sample.weights, lambda scale: _exact(scale, sample, whole.weights))
        self._job.check_fits(program.graph.task_count, program.graph.edge_count, len(sample))
        observer = _observer(program.graph) if self._timed and self._job.explains else None
        job, report = self._job, None
        if job.on_interim and self._timed and program.graph.instances >= interims.LEAST_INSTANCES:
            report = interims.Interims(program, job.allocation, self._clock_s, job.on_interim)
        outcome = job.simulate(program.graph, self._stage, traced=self._timed, observer=observer, on_ends=report)
        if report:
            report(outcome.watched)
        segment = Segment(program, outcome.tally, outcome, history=observer.finish().history if observer else None)
        if sample.steps is not None:
            return self._with_error(segment, sample)
        return self._with_error(segment, Sample(whole.weights, self._kinds)) if whole.weights.max() > 1 else segment

    def _with_error(self, segment: Segment, sample: Sample) -> Segment:
        times, least_s = segment.step_times, self._least_seconds(segment)
        error_s = max(scatter(times, sample, self._random), _falling_behind(segment, sample))
        error_s += max(least_s - segment.seconds, 0)
        if measured := np.count_nonzero(sample.omitted):
            work_s = segment.tally.busy.sum() / PICOSECONDS
            error_s += missed(Interruptions.of(self._job.allocation), work_s, sample.omitted.sum() / measured)
        if sample.steps is not None and self._runs_out_of_order(segment):
            error_s = math.inf
        segment = replace(segment, least_s=least_s, error_s=error_s)
        if sampling.is_settled(segment):
            unsettled = replace(segment, error_s=error_s + self._unsettled_seconds(segment, sample))
            if sampling.is_settled(unsettled) or not self._synchronizes:
                return unsettled
        return segment

    def _runs_out_of_order(self, segment: Segment) -> bool:
        """Whether idle PEs may take tasks of steps that a sample lacks, so that it says nothing of the whole loop."""
        waited, load = segment.by_pe(segment.tally.waited), segment.by_pe(segment.tally.busy)
        if waited.any() and self._remembers_events:  # even the briefest gap may let it delay every PE
            return True
        return bool(waited[self._free_running].sum() > sampling.TOLERANCE * load[self._free_running].sum())

    def _least_seconds(self, segment: Segment) -> float:
        """The work of the busiest PE, or the bytes of the busiest link, adapter or socket."""
        graph, tally = segment.program.graph, segment.tally
        work = np.zeros(graph.pes)
        for group in graph.tasks:
            if group.watched:  # without the luck of the draws
                overhead = (tally.received[group.span] + tally.sent[group.span]) / PICOSECONDS
                work += np.bincount(group.pe, group.seconds * group.repeats + overhead, graph.pes)
        assert segment.outcome
        return float(max(work.max(), segment.outcome.busy_s.max()))

    def _unsettled_seconds(self, segment: Segment, sample: Sample) -> float:
        """How far the time may be off because PEs have not found one pace, or did not all work at once."""
        assert segment.outcome
        tally, times, entries = segment.tally, segment.step_times, segment.program.entries
        working, regular = np.zeros((2, segment.program.graph.pes), bool)
        for entry in entries:
            working[entry.tasks.pe] |= entry.tasks.watched
            regular[entry.tasks.pe] |= entry.tasks.watched and entry.when.all()
        # The tally counts each step with its weight, so it has what the loop would take at each PE's own pace.
        extended = segment.by_pe(tally.waited + tally.received + tally.busy + tally.sent) / PICOSECONDS
        seen = extended - segment.outcome.free / PICOSECONDS
        high = times.sum() + seen[working].max()
        low = max(times.sum() + seen[regular if regular.any() else working].min(), segment.least_s)
        omitted_s, fill_s = float(times @ sample.omitted), times[0] - np.median(times)
        contention = omitted_s * unseen(max(fill_s, 0), times.sum() - fill_s)
        return max(high - segment.seconds, segment.seconds - low, 0) + contention


def _falling_behind(segment: Segment, sample: Sample) -> float:
    """The seconds that an entry with a slower pace than the steps' would add, once it is the last in each."""
    assert segment.outcome
    regular = [entry.tasks for entry in segment.program.entries if entry.tasks.watched and entry.when.all()]
    paces = [np.diff(segment.outcome.watched[tasks.index], prepend=0) / PICOSECONDS for tasks in regular]
    return max((float((pace - segment.step_times) @ sample.omitted) for pace in paces), default=0.0)


def _observer(graph: Graph) -> CauseObserver:
    """Each entry method is a site. Those in the background don't end the steps."""
    roles = roles_of(graph)
    for group in graph.tasks:
        roles.site[group.span], roles.counts[group.span] = group.index, group.watched
    everyone = np.arange(graph.pes, dtype=np.int32)
    sites = [Site([Busy((group.name,), everyone, 1.0)], (group.name,)) for group in graph.tasks]
    return CauseObserver(History.starting(np.zeros(graph.pes)), roles, sites)


def _exact(scale: NDArray[np.float64], sample: Sample, repeats: NDArray[np.float64]) -> NDArray[np.float64]:
    """The `scale` of the sampled steps, adjusted so that each class adds up to just what its real steps do."""
    assert sample.class_of_step is not None
    table, classes = scale.reshape(len(scale), -1), sample.classes  # with a column for each task, or one for all
    own = table[sample.steps]
    stood_for = np.maximum(np.bincount(sample.class_of_step, repeats), 1)[:, None]
    real, sampled = np.zeros((2, len(stood_for), table.shape[1]))
    np.add.at(real, sample.class_of_step, table * repeats[:, None])
    np.add.at(sampled, classes, own * sample.weights[:, None])
    factor = np.divide(real, sampled, out=np.ones_like(real), where=sampled > 0)
    adjusted = np.where(sampled[classes] > 0, own * factor[classes], own + (real / stood_for)[classes])
    return adjusted.reshape(len(own), *scale.shape[1:])
