"""From an MPI program's record to the steps that are simulated: work is costed, and long loops are shortened."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from simhpc.errors import InputError
from simhpc.machine.work import Size
from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Busy, Cycle, Join, Rounds, Step, nested
from simhpc.program.mpi_record import (
    Align,
    Collective,
    Compute,
    Operation,
    Post,
    Program,
    Ranks,
    Receive,
    Region,
    Repeat,
    Send,
    Timed,
    Wait,
    index,
    walk,
)
from simhpc.runtime.job import Job

# In tasks and messages, of which the engine does a few million a second.
LOOP_EFFORT = 1_000_000  # a loop with more is shortened to this, or to its least iterations
NESTED_EFFORT = 20_000_000  # if those are still more than this, the loops within it are shortened too
LEAST_ITERATIONS = 3
LEAST_OF_WAVEFRONT = 6
# Under noise a wavefront finds its pace only after many iterations, so it gets this many times the effort.
NOISY_WAVEFRONT = 60
WAIT_BATCH = 6  # receives that one task completes: a task for each would triple the cost of simulating a halo


@dataclass
class Phase:
    """A stretch of the program between the borders of its timed region and its main loop."""

    timed: bool = False
    main: bool = False
    steps: list[Step] = field(default_factory=list)


class Plan:
    def __init__(self, program: Program, job: Job) -> None:
        self.program, self.job = program, job
        self.phases = [Phase()]
        self.misses: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by function and level
        self.l1_misses, self.accesses = np.zeros((2, job.pes))  # in the measured phases
        self._library = Library(job.allocation, job.shortcuts, lambda messages: job.check_fits(messages / 2, messages))
        self._cost = cache(job.cost)
        self._expand(program.main, "", 1, 1, None)
        mpi = job.allocation.machine.mpi
        self._eager_limit = min(mpi.eager_limit, mpi.local_eager_limit)
        for phase in self.phases if job.shortcuts else ():
            self._shorten(phase.steps, LOOP_EFFORT)

    def is_measured(self, phase: Phase) -> bool:
        return phase.timed if self.program.timed else phase.main or self.program.steps is None

    @property
    def works(self) -> bool:
        """Whether the program states any `Work`, and not only seconds."""
        return bool(self.misses)

    @property
    def noisy(self) -> bool:
        return self.works and self.job.allocation.machine.mpi.noise > 0

    @property
    def simulated_steps(self) -> int:
        cycles = [step for phase in self.phases if phase.main for step in phase.steps if isinstance(step, Cycle)]
        return cycles[0].simulated if cycles else self.program.steps or 1

    @property
    def shortcuts(self) -> list[str]:
        sentences = list(self.program.shortcuts)
        for step in nested([step for phase in self.phases for step in phase.steps]):
            if isinstance(step, Cycle) and step.weights is not None:
                sentences.append(
                    f"Simulated {step.simulated:,} of {step.count:,} iterations of {step.name}, and extended them."
                )
            elif isinstance(step, Rounds) and step.steady:
                rounds = f"{step.simulated:,} of {step.count:,} rounds"
                sentences.append(f"Simulated {rounds} of {step.name}, and extended them.")
        return list(dict.fromkeys(sentences))

    def _expand(self, operation: Operation, function: str, times: int, folded: int, into: list[Step] | None) -> None:
        """Of the `times` that the operation runs, `folded` are in loops without messages, which become one step."""
        steps = self.phases[-1].steps if into is None else into
        match operation:
            case Compute():
                steps += self._busy(operation, function, times, folded)
            case Send() | Receive() if len(operation.ranks):
                steps.append(operation)
            case Wait(_, completes) if completes:
                steps += _in_batches(operation)
            case Collective():
                steps += self._library.steps(operation)
            case Align(call, ranks):
                steps.append(Join(call, ranks, ranks, 0.0))
            case Region(name, _, _, body):
                for inner in body:
                    self._expand(inner, name, times, folded, into)
            case Timed(body):
                self.phases.append(Phase(timed=True))
                for inner in body:
                    self._expand(inner, function, times, folded, into)
                self.phases.append(Phase())
            case Repeat(count, main, extend, body):
                if main:
                    self.phases.append(Phase(self.phases[-1].timed, main=True))
                    steps = self.phases[-1].steps
                if any(isinstance(visit.operation, Post | Collective | Align) for visit in walk(operation)):
                    cycle = Cycle("the main loop" if main else f"a loop in {function}", count, [], extend)
                    steps.append(cycle)
                    steps = cycle.body
                else:
                    folded *= count
                for inner in body:
                    self._expand(inner, function, times * count, folded, steps)
                if main:
                    self.phases.append(Phase(self.phases[-1].timed))

    def _busy(self, compute: Compute, function: str, times: int, folded: int) -> list[Busy]:
        ranks, seconds = compute.ranks, compute.seconds
        if compute.work is not None:
            cost, runs = self._cost(compute.work), compute.times * float(times)
            if np.shape(cost.seconds) not in ((), (self.job.pes,)):
                raise InputError(f"the Work in {function} has {np.size(cost.seconds)} sizes for {self.job.pes} ranks")
            seconds = seconds + _of(cost.seconds, ranks)
            for level, misses in cost.misses.items():
                self.misses[function][level] += float(np.sum(_of(misses, ranks) * runs))
            if self.is_measured(self.phases[-1]):
                self.l1_misses[index(ranks)] += _of(cost.misses["l1"], ranks) * runs
                self.accesses[index(ranks)] += _of(cost.accesses, ranks) * runs
        seconds = seconds * compute.times * float(folded)
        if not seconds.all():
            ranks, seconds = ranks[seconds > 0], seconds[seconds > 0]
        if not len(ranks):
            return []
        # The sum of many draws has the variance of one with this jitter.
        jitter = compute.jitter / folded**0.5
        return [Busy(function, ranks, float(seconds[0]) if seconds.min() == seconds.max() else seconds, jitter)]

    def size(self, steps: Sequence[Step], *, unrolled: bool = False) -> float:
        """About how many tasks and messages the graph has, or the engine goes through when loops are `unrolled`."""
        total = 0.0
        for step in steps:
            match step:
                case Send(_, ranks, _, nbytes):
                    total += len(ranks) + 3 * np.count_nonzero(nbytes > self._eager_limit)
                case Wait(_, completes):
                    total += max((len(ranks) for _, ranks in completes), default=0)
                case Join(_, entering, leaving):
                    total += len(entering) + len(leaving)
                case Cycle():
                    total += self.size(step.body, unrolled=unrolled) * (step.simulated if unrolled else 1)
                case Rounds():
                    total += self.size(step.body)
        return total

    def _shorten(self, steps: Sequence[Step], effort: float) -> None:
        cycles = [step for step in steps if isinstance(step, Cycle)]
        working = self._working(steps) if cycles else 0
        for cycle in cycles:
            each = max(self.size(cycle.body, unrolled=True), 1)
            wavefront = _is_wavefront(cycle)
            allowed = effort * (NOISY_WAVEFRONT if wavefront and self.noisy else 1)
            least = LEAST_OF_WAVEFRONT if wavefront else LEAST_ITERATIONS
            kept = max(int(allowed / each), least * cycle.period + (cycle.period > 1))
            # Time is added for the iterations left out, which is wrong if other ranks have worked meanwhile.
            if cycle.extend and kept < cycle.count and self._working(cycle.body) == working:
                cycle.weights = _weights(cycle.count, kept, cycle.period)
            if each * cycle.simulated > NESTED_EFFORT:
                self._shorten(cycle.body, effort / cycle.simulated)

    def _working(self, steps: Sequence[Step]) -> int:
        working = np.zeros(self.job.pes, bool)
        for step in nested(steps):
            if isinstance(step, Busy | Post):
                working[index(step.ranks)] = True
        return int(np.count_nonzero(working))


def _in_batches(wait: Wait) -> list[Wait]:
    """A rank takes in its first messages while it waits for the later ones."""
    receives = [request for request in wait.completes if isinstance(request[0], Receive)]
    if len(receives) <= WAIT_BATCH:
        return [wait]
    batches = [receives[first : first + WAIT_BATCH] for first in range(0, len(receives), WAIT_BATCH)]
    batches[-1] += [request for request in wait.completes if isinstance(request[0], Send)]
    return [Wait(wait.call, batch) for batch in batches]


def _is_wavefront(cycle: Cycle) -> bool:
    """Whether ranks wait for a message before they send any."""
    return isinstance(next((step for step in cycle.body if isinstance(step, Send | Wait | Cycle)), None), Wait)


def _of(values: Size, ranks: Ranks) -> Size:
    return values[index(ranks)] if isinstance(values, np.ndarray) and values.ndim else values


def _weights(count: int, kept: int, period: int) -> np.ndarray:
    """The first iterations settle and the last drains; those between stand for all that are left out."""
    steady = (kept - 1 - max(kept // 4, period)) // period * period
    weights = np.ones(kept)
    weights[-1 - steady : -1] += (count - kept) / steady
    return weights
