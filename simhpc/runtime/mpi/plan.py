"""From an MPI program's record to the steps that are simulated: work is costed, and collectives become messages."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from simhpc.errors import InputError
from simhpc.frames import Row
from simhpc.pics.window import Window
from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Alltoall, Busy, MessageLoop, OffloadedCollective, Step, compact, nested
from simhpc.program.mpi_record import (
    Align,
    CallPath,
    Collective,
    Compute,
    MpiProgram,
    Operation,
    Poll,
    Post,
    Receive,
    Region,
    Repeat,
    Send,
    Strand,
    Timed,
    Wait,
    counted_amounts,
    index,
    on_ranks,
    walk,
)
from simhpc.program.randomness import Interruptions
from simhpc.runtime.call_tree import Exclusive, call_tree, function_table
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.protocol import lowest_eager_limit
from simhpc.runtime.mpi.waits import PostedReceives, in_batches, left_for_the_wait
from simhpc.runtime.perfect_balance import balance_steps

RENDEZVOUS_EFFORT = 3  # tasks and messages, besides those of an eager message
SYNCHRONIZING = "MPI_Barrier", "MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall", "MPI_Reduce_scatter_block"
DEFERRED = "Took the later rounds of a non-blocking all-to-all to start only when it is waited for."


@dataclass(eq=False)
class ProgramSection:
    """A part of the program. The borders of its timed region and of its main loop each start a new one."""

    timed: bool = False
    main: bool = False
    steps: list[Step] = field(default_factory=list)


class ProgramPlan:
    def __init__(self, program: MpiProgram, job: Job, stays_whole: Callable[[Collective], bool] | None = None) -> None:
        """Collectives become their messages, except those for which `stays_whole` holds."""
        self.allocation, self.sections = job.allocation, [ProgramSection()]
        self.l1_misses, self.accesses, self.memory_bytes = np.zeros((3, job.pes))  # in the measured sections
        self._program, self._job, self._stays_whole = program, job, stays_whole
        self._misses: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by function and level
        self._library = Library(job.allocation, lambda messages: job.check_fits(messages / 2, messages, shrink=""))
        self._cost = cache(job.cost)
        self._eager_limit = lowest_eager_limit(job.allocation.machine)
        self._receives = PostedReceives(job.pes, job.allocation.machine.mpi.match_overhead)
        self._strands: dict[Strand, Strand] = {}  # those of the record, and their steps
        self._background: Strand | None = None  # the one that is being lowered
        self._pending = 0  # ranks that have a non-blocking collective open, each as often as it has one
        self.shortcuts: set[str] = set()
        # A program that only communicates, as a benchmark does, meets no noise and keeps its caches warm.
        self.has_work = False
        self._lower([program.main], (), 1, 1, None)
        if job.perfect_balance:
            for section in self.sections:
                balance_steps(section.steps, job.pes)
        self.noise = job.allocation.machine.mpi.noise if self.has_work else 0.0
        self.interruptions = Interruptions.of(job.allocation) if self.has_work else None
        work = [step for step in nested(self.steps) if isinstance(step, Busy)]
        self._seeds = dict(
            zip(work, np.random.default_rng(job.seed).integers(1, 2**62, len(work)).tolist(), strict=True)
        )

    @property
    def steps(self) -> list[Step]:
        return [step for section in self.sections for step in section.steps]

    def seed_of(self, work: Sequence[Busy]) -> int:
        """Each piece of work has its own, so that its draws are the same however the program is cut and sampled.

        A task goes by its first piece of the program's own. The library's work before that may be beyond a cut.
        """
        first = min(work, key=lambda busy: busy.library, default=None)
        return self._seeds.get(first, 0) if first else 0  # the rounds of an all-to-all are written later

    def is_measured(self, section: ProgramSection) -> bool:
        """The timed region is measured. Without one it is the main loop, and without that the whole program."""
        if self._program.timed:
            return section.timed
        return section.main or self._program.steps is None

    def tables(self, seconds: Mapping[CallPath, float]) -> tuple[list[Row], list[Row]]:
        """The profile's functions and call tree, given each path's time. The rest is counted in the record."""
        by_path: dict[CallPath, Exclusive] = defaultdict(Exclusive)
        for path, name, _, amounts in counted_amounts(self._program):
            if name == "calls":
                by_path[path].calls += float(amounts.sum())
            elif name == "bytes_sent":
                by_path[path].bytes_sent += float(amounts.sum())
        for path, own in seconds.items():
            by_path[path].seconds = own
        return function_table(by_path, self._misses), call_tree(by_path)

    def with_memory_counts(self, window: Window) -> Window:
        if not self.accesses.any():
            return window
        return replace(
            window, cache_misses=self.l1_misses, cache_accesses=self.accesses, memory_bytes=self.memory_bytes
        )

    def size(self, steps: Sequence[Step], *, unrolled: bool = False) -> float:
        """About how many tasks and messages the graph has, or the engine goes through when loops are `unrolled`."""
        total = 0.0
        for step in steps:
            match step:
                case Send(_, ranks) if step.is_shared:
                    total += len(ranks)
                case Send(_, ranks, _, nbytes):
                    total += len(ranks) + RENDEZVOUS_EFFORT * np.count_nonzero(nbytes > self._eager_limit)
                case Wait(_, completes):
                    total += max((len(ranks) for _, ranks in completes), default=0)
                case OffloadedCollective(_, entering, leaving):
                    total += len(entering) + len(leaving)
                case MessageLoop():
                    total += self.size(step.body, unrolled=unrolled) * (step.simulated if unrolled else 1)
                case Strand():
                    total += len(step.ranks) + self.size(step.body, unrolled=unrolled)
                case Poll():
                    total += len(step.ranks)
                case Alltoall():
                    total += self.size(step.first_round) * step.count if step.alike else self.size(step.body)
        return total

    def _lower(self, body: list[Operation], path: CallPath, times: int, folded: int, into: list[Step] | None) -> None:
        """Append the steps of some operations to the loop body `into`, or else to the current section.

        They run so many `times`. Of those, a factor `folded` comes from loops without messages, which become one step.
        """
        for operation in body:
            steps = self.sections[-1].steps if into is None else into
            match operation:
                case Compute():
                    steps += self._costed(operation, path, times, folded)
                case Send() | Receive() if len(operation.ranks):
                    steps.append(operation)
                    self._receives.post(operation)
                case Wait(_, completes) if completes:
                    self._lower_wait(operation, steps)
                case Poll(_, ranks) if self._pending and len(ranks):
                    steps.append(operation)
                case Strand() if len(operation.ranks):
                    steps.append(self._lower_strand(operation, path, times, folded))
                case Collective() if self._stays_whole and self._stays_whole(operation):
                    steps.append(operation)
                case Collective():
                    steps += self._library.steps(operation, self._charged(operation.path))
                case Align(aligned_in, ranks):
                    steps.append(OffloadedCollective(aligned_in, ranks, ranks, 0.0))
                case Region():
                    self._lower(operation.body, operation.path, times, folded, into)
                case Timed():
                    self.sections.append(ProgramSection(timed=True))
                    self._lower(operation.body, path, times, folded, into)
                    self.sections.append(ProgramSection())
                case Repeat(main=True):
                    self.sections.append(ProgramSection(self.sections[-1].timed, main=True))
                    self._lower_loop(operation, path, times, folded, self.sections[-1].steps)
                    self.sections.append(ProgramSection(self.sections[-1].timed))
                case Repeat():
                    self._lower_loop(operation, path, times, folded, steps)

    def _lower_strand(self, recorded: Strand, path: CallPath, times: int, folded: int) -> Strand:
        strand = self._strands[recorded] = replace(recorded, body=[])
        if strand.background:
            self._background, self._pending = strand, self._pending + len(strand.ranks)
        self._lower(recorded.body, path, times, folded, strand.body)
        self._background = None
        return strand

    def _charged(self, path: CallPath) -> CallPath:
        """A rank waits for a non-blocking collective in the call that completes it."""
        return self._background.waited_in[0] if self._background else path

    def _lower_wait(self, recorded: Wait, into: list[Step]) -> None:
        completes = [(each if isinstance(each, Post) else self._strands[each], own) for each, own in recorded.completes]
        wait = Wait(self._charged(recorded.path), completes)
        self._pending -= sum(len(ranks) for each, ranks in completes if isinstance(each, Strand) and each.background)
        may_defer = self._job.shortcuts and not self.allocation.machine.mpi.async_progress
        if later := left_for_the_wait(wait, into) if may_defer else []:
            self.shortcuts.add(DEFERRED)
        into += [*in_batches(wait), *self._receives.complete(wait), *later]

    def _lower_loop(self, repeat: Repeat, path: CallPath, times: int, folded: int, into: list[Step]) -> None:
        matters = (Post, Collective, Align, *([Poll] if self._pending else []))
        if any(isinstance(visit.operation, matters) for visit in walk(repeat)):
            name = "the main loop" if repeat.main else f"a loop in {path[-1]}"
            synchronizes = any(self._synchronizes(visit.operation) for visit in walk(repeat))
            loop = MessageLoop(name, repeat.count, [], repeat.extend, synchronizes)
            into.append(loop)
            self._lower(repeat.body, path, times * repeat.count, folded, loop.body)
        else:
            self._lower(repeat.body, path, times * repeat.count, folded * repeat.count, into)

    def _synchronizes(self, operation: Operation) -> bool:
        """Whether every rank waits for all others in it."""
        if isinstance(operation, Collective) and operation.call in SYNCHRONIZING:
            is_empty = operation.call != "MPI_Barrier" and not operation.nbytes
            return operation.members.shape[1] == self._job.pes and not is_empty
        return isinstance(operation, Align) and len(operation.ranks) == self._job.pes

    def _costed(self, compute: Compute, path: CallPath, times: int, folded: int) -> list[Busy]:
        """The step of the ranks that take any time, if there are any. Their cache misses are counted here."""
        ranks = compute.ranks
        seconds = self._job.threaded(self._job.given_seconds(compute.seconds), ranks, compute.serial)
        if compute.work is not None:
            cost = self._cost(compute.work, serial=compute.serial)
            runs, pes = compute.times * float(times), self._job.pes
            if np.shape(cost.seconds) not in ((), (pes,)):
                raise InputError(f"the Work in {path[-1]} has {np.size(cost.seconds)} sizes for {pes} ranks")
            seconds = seconds + on_ranks(cost.seconds, ranks) if seconds.any() else on_ranks(cost.seconds, ranks)
            for level, misses in cost.misses.items():
                self._misses[path[-1]][level] += float(np.sum(on_ranks(misses, ranks) * runs))
            if self.is_measured(self.sections[-1]):
                self.l1_misses[index(ranks)] += on_ranks(cost.misses["l1"], ranks) * runs
                self.accesses[index(ranks)] += on_ranks(cost.accesses, ranks) * runs
                self.memory_bytes[index(ranks)] += on_ranks(cost.memory_bytes, ranks) * runs
        pieces = compute.times * float(folded) if folded > 1 else compute.times
        if not (seconds.all() and pieces.all()):
            busy = (seconds > 0) & (pieces > 0)
            ranks, pieces, seconds = ranks[busy], pieces[busy], seconds[busy]
        if not len(ranks):
            return []
        self.has_work = True
        factor = self._job.region_cost(path[-1])
        fork_join_s = self._job.fork_join_s(compute.serial) * folded * factor
        return [Busy(path, ranks, compact(seconds) * factor, compute.jitter, compact(pieces), fork_join_s=fork_join_s)]
