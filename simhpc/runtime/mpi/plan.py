"""From an MPI program's record to the steps that are simulated: work is costed, and long loops are sampled."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from simhpc.errors import InputError
from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Busy, MessageLoop, OffloadedCollective, SampledAlltoall, Step, compact, nested
from simhpc.program.mpi_record import (
    Align,
    Collective,
    Compute,
    MpiProgram,
    Operation,
    Post,
    Receive,
    Region,
    Repeat,
    Send,
    Timed,
    Wait,
    index,
    on_ranks,
    walk,
)
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.protocol import WAIT_BATCH, lowest_eager_limit

# Effort is counted in tasks and messages, of which the engine does a few million a second.
LOOP_EFFORT = 1_000_000  # a loop with more is sampled down to this, or to its least iterations
NESTED_EFFORT = 20_000_000  # if those are still more than this, the loops within it are sampled too
RENDEZVOUS_EFFORT = 3  # besides that of an eager message
LEAST_ITERATIONS = 3
LEAST_OF_WAVEFRONT = 6
# Under noise a wavefront finds its pace only after many iterations, so it gets this many times the effort.
NOISY_WAVEFRONT = 60


@dataclass(eq=False)
class ProgramSection:
    """A part of the program. The borders of its timed region and of its main loop each start a new one."""

    timed: bool = False
    main: bool = False
    steps: list[Step] = field(default_factory=list)


class ProgramPlan:
    def __init__(self, program: MpiProgram, job: Job, stays_whole: Callable[[Collective], bool] | None = None) -> None:
        """Collectives become their messages, except those for which `stays_whole` holds."""
        self.sections = [ProgramSection()]
        self.l1_misses, self.accesses, self.memory_bytes = np.zeros((3, job.pes))  # in the measured sections
        self._program, self._job, self._stays_whole = program, job, stays_whole
        self._misses: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by function and level
        self._library = Library(job.allocation, job.shortcuts, lambda messages: job.check_fits(messages / 2, messages))
        self._cost = cache(job.cost)
        self._eager_limit = lowest_eager_limit(job.allocation.machine)
        # A program that only communicates, as a benchmark does, meets no noise and keeps its caches warm.
        self.has_work = False
        self._lower([program.main], "", 1, 1, None)
        self.noise = job.allocation.machine.mpi.noise if self.has_work else 0.0
        if job.shortcuts:
            for section in self.sections:
                self._sample_loops(section.steps, LOOP_EFFORT)

    @property
    def steps(self) -> list[Step]:
        return [step for section in self.sections for step in section.steps]

    @property
    def simulated_steps(self) -> int:
        main = [step for section in self.sections if section.main for step in section.steps]
        return next((step.simulated for step in main if isinstance(step, MessageLoop)), self._program.steps or 1)

    @property
    def shortcuts(self) -> tuple[str, ...]:
        sentences = list(self._program.shortcuts)
        for step in nested(self.steps):
            if isinstance(step, MessageLoop | SampledAlltoall) and step.simulated < step.count:
                what = "iterations" if isinstance(step, MessageLoop) else "rounds"
                share = f"{step.simulated:,} of {step.count:,} {what}"
                sentences.append(f"Simulated {share} of {step.name}, and extended them.")
        return tuple(dict.fromkeys(sentences))

    def is_measured(self, section: ProgramSection) -> bool:
        """The timed region is measured. Without one it is the main loop, and without that the whole program."""
        if self._program.timed:
            return section.timed
        return section.main or self._program.steps is None

    def misses_of(self, function: str) -> list[float]:
        return [float(self._misses[function][level]) for level in ("l1", "l2", "l3")]

    def size(self, steps: Sequence[Step], *, unrolled: bool = False) -> float:
        """About how many tasks and messages the graph has, or the engine goes through when loops are `unrolled`."""
        total = 0.0
        for step in steps:
            match step:
                case Send(_, ranks, _, nbytes):
                    total += len(ranks) + RENDEZVOUS_EFFORT * np.count_nonzero(nbytes > self._eager_limit)
                case Wait(_, completes):
                    total += max((len(ranks) for _, ranks in completes), default=0)
                case OffloadedCollective(_, entering, leaving):
                    total += len(entering) + len(leaving)
                case MessageLoop():
                    total += self.size(step.body, unrolled=unrolled) * (step.simulated if unrolled else 1)
                case SampledAlltoall():
                    total += self.size(step.body)
        return total

    def _lower(self, body: list[Operation], function: str, times: int, folded: int, into: list[Step] | None) -> None:
        """Append the steps of some operations to the loop body `into`, or else to the current section.

        They run so many `times`. Of those, a factor `folded` comes from loops without messages, which become one step.
        """
        for operation in body:
            steps = self.sections[-1].steps if into is None else into
            match operation:
                case Compute():
                    steps += self._costed(operation, function, times, folded)
                case Send() | Receive() if len(operation.ranks):
                    steps.append(operation)
                case Wait(_, completes) if completes:
                    steps += _in_batches(operation)
                case Collective() if self._stays_whole and self._stays_whole(operation):
                    steps.append(operation)
                case Collective():
                    steps += self._library.steps(operation)
                case Align(call, ranks):
                    steps.append(OffloadedCollective(call, ranks, ranks, 0.0))
                case Region():
                    self._lower(operation.body, operation.name, times, folded, into)
                case Timed():
                    self.sections.append(ProgramSection(timed=True))
                    self._lower(operation.body, function, times, folded, into)
                    self.sections.append(ProgramSection())
                case Repeat(main=True):
                    self.sections.append(ProgramSection(self.sections[-1].timed, main=True))
                    self._lower_loop(operation, function, times, folded, self.sections[-1].steps)
                    self.sections.append(ProgramSection(self.sections[-1].timed))
                case Repeat():
                    self._lower_loop(operation, function, times, folded, steps)

    def _lower_loop(self, repeat: Repeat, function: str, times: int, folded: int, into: list[Step]) -> None:
        if any(isinstance(visit.operation, Post | Collective | Align) for visit in walk(repeat)):
            name = "the main loop" if repeat.main else f"a loop in {function}"
            loop = MessageLoop(name, repeat.count, [], repeat.extend)
            into.append(loop)
            self._lower(repeat.body, function, times * repeat.count, folded, loop.body)
        else:
            self._lower(repeat.body, function, times * repeat.count, folded * repeat.count, into)

    def _costed(self, compute: Compute, function: str, times: int, folded: int) -> list[Busy]:
        """The step of the ranks that take any time, if there are any. Their cache misses are counted here."""
        ranks, seconds = compute.ranks, compute.seconds
        if compute.work is not None:
            cost, runs, pes = self._cost(compute.work), compute.times * float(times), self._job.pes
            if np.shape(cost.seconds) not in ((), (pes,)):
                raise InputError(f"the Work in {function} has {np.size(cost.seconds)} sizes for {pes} ranks")
            seconds = seconds + on_ranks(cost.seconds, ranks)
            for level, misses in cost.misses.items():
                self._misses[function][level] += float(np.sum(on_ranks(misses, ranks) * runs))
            if self.is_measured(self.sections[-1]):
                self.l1_misses[index(ranks)] += on_ranks(cost.misses["l1"], ranks) * runs
                self.accesses[index(ranks)] += on_ranks(cost.accesses, ranks) * runs
                self.memory_bytes[index(ranks)] += on_ranks(cost.memory_bytes, ranks) * runs
        pieces = compute.times * float(folded)
        seconds = seconds * compute.times * float(folded)
        if not seconds.all():
            ranks, pieces, seconds = ranks[seconds > 0], pieces[seconds > 0], seconds[seconds > 0]
        if not len(ranks):
            return []
        self.has_work = True
        return [Busy(function, ranks, compact(seconds), compute.jitter, compact(pieces) if compute.jitter else 1.0)]

    def _sample_loops(self, steps: Sequence[Step], effort: float) -> None:
        """Give weights to the loops among these steps that would take more than `effort`."""
        loops = [step for step in steps if isinstance(step, MessageLoop)]
        active = self._active_ranks(steps) if loops else 0
        for loop in loops:
            each = max(self.size(loop.body, unrolled=True), 1)
            wavefront = _is_wavefront(loop)
            allowed = effort * NOISY_WAVEFRONT if wavefront and self.noise else effort
            least = LEAST_OF_WAVEFRONT if wavefront else LEAST_ITERATIONS
            if loop.period > 1:
                least = least * loop.period + 1  # whole periods, and the last iteration
            kept = max(int(allowed / each), least)
            # Time is added for the iterations left out, which is wrong if other ranks have worked meanwhile.
            if loop.extend and kept < loop.count and self._active_ranks(loop.body) == active:
                loop.weights = _weights(loop.count, kept, loop.period)
            if each * loop.simulated > NESTED_EFFORT:
                self._sample_loops(loop.body, effort / loop.simulated)

    def _active_ranks(self, steps: Sequence[Step]) -> int:
        """How many ranks work, send or receive in these steps."""
        active = np.zeros(self._job.pes, bool)
        for step in nested(steps):
            if isinstance(step, Busy | Post):
                active[index(step.ranks)] = True
        return int(np.count_nonzero(active))


def _in_batches(wait: Wait) -> list[Wait]:
    """A rank takes in its first messages while it waits for the later ones."""
    receives = [(post, ranks) for post, ranks in wait.completes if isinstance(post, Receive)]
    if len(receives) <= WAIT_BATCH:
        return [wait]
    sends = [(post, ranks) for post, ranks in wait.completes if isinstance(post, Send)]
    *batches, last = (receives[first : first + WAIT_BATCH] for first in range(0, len(receives), WAIT_BATCH))
    return [*(Wait(wait.call, batch) for batch in batches), Wait(wait.call, [*last, *sends])]


def _is_wavefront(loop: MessageLoop) -> bool:
    """Whether ranks wait for a message before they send any."""
    first = next((step for step in loop.body if isinstance(step, Send | Wait | MessageLoop)), None)
    return isinstance(first, Wait)


def _weights(count: int, kept: int, period: int) -> np.ndarray:
    """The first iterations warm up, and the last ends the loop. Those between stand for all that are left out."""
    warm_up = max(kept // 4, period)
    steady = (kept - 1 - warm_up) // period * period
    weights = np.ones(kept)
    weights[-1 - steady : -1] += (count - kept) / steady
    return weights
