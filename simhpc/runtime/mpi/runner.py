"""Running the sections of an MPI program. Long loops and all-to-alls are sampled, and large graphs are cut."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from simhpc.program.mpi.steps import Alltoall, MessageLoop, Step, nested
from simhpc.program.mpi_record import Post, Strand, Wait
from simhpc.runtime import sampling
from simhpc.runtime.job import Job, Progress
from simhpc.runtime.mpi.alltoall_load import AlltoallLoads
from simhpc.runtime.mpi.extension import SampledSegment, extended_alltoall, extended_loop, sampled_rounds
from simhpc.runtime.mpi.pace import LoopRanks
from simhpc.runtime.mpi.plan import ProgramPlan, ProgramSection
from simhpc.runtime.mpi.segments import Clocks
from simhpc.runtime.sampling.errors import scatter
from simhpc.runtime.sampling.samples import Sample, alike_steps

SEGMENT_SIZE = 8_000_000  # tasks and messages: about 1 GB
ITERATION_SIZE = 3  # a loop's tables take the memory of so many of those for each iteration
LARGE_ITERATION = 4  # in first samples' efforts; in a larger iteration, long loops are sampled too
LEAST_ROUNDS = 6  # that are measured of an all-to-all
WARM_UP_ROUNDS = 24  # if the least sample did not settle: a late start doubles its reach in each round
MOST_MESSAGES = 24_000_000  # in a sample of an all-to-all, which can't be cut
# A sample can't stand for an all-to-all in rank order, so that is a last resort. Its error is the most that was seen.
MOST_IN_RANK_ORDER = 100_000_000  # tasks and messages
RANK_ORDER_ERROR = 0.3
CUT_TOLERANCE = sampling.TOLERANCE / 3  # cuts are to blame for too large an error if they add more than this
LARGEST_SEGMENT = 32_000_000  # if cuts turn out to matter
MOST_UNCUT = 300_000_000  # tasks and messages, about a minute's work; a program with more is not run again
CUT = "Simulated the program in parts, whose messages do not compete for links with those of another part."


class Elapsed(NamedTuple):
    seconds: float
    error_s: float
    cut_error_s: float = 0.0  # the part that comes from cuts, and from the luck of shifted ranks


def run_program(job: Job, plan: ProgramPlan) -> "ProgramRunner":
    """Shortcuts that turn out to disturb the rest of the program are taken back, and the main loop's sample last."""
    main = [step for section in plan.sections if section.main for step in section.steps]
    first_segment = job.segments

    def run(samples_only: Sequence[Step] | None) -> ProgramRunner:
        job.segments = first_segment  # so that the random draws are those of a run without shortcuts
        return ProgramRunner(job, plan, samples_only).run()

    runner = run(None)
    if runner.cuts_matter() and runner.is_cut_beside(main) and runner.effort_sampling(main) <= MOST_UNCUT:
        runner = run(main)
    if runner.cuts_matter() and not runner.is_cut_beside(main) and runner.effort_sampling([]) <= MOST_UNCUT:
        runner = run([])
    return runner


class ProgramRunner:
    def __init__(self, job: Job, plan: ProgramPlan, samples_only: Sequence[Step] | None = None) -> None:
        """If it `samples_only` some steps, the others are sampled or cut only where memory demands it."""
        self.clocks = Clocks(job, plan)
        self.shortcuts: dict[object, str] = {}  # the latest sentence on each loop
        self.simulated: dict[Step, int] = {}  # of each loop that was sampled, how many iterations
        self._sampled: set[Step] = set()
        self._job, self._plan, self._samples_only = job, plan, samples_only
        self._part_size = self._segment_size = SEGMENT_SIZE if samples_only is None else LARGEST_SEGMENT
        self._ranks_of = cache(partial(LoopRanks, plan=plan))
        self._effort_of = cache(lambda loop: plan.size(loop.body, unrolled=True))  # of one iteration
        self._is_long = cache(self._is_long_step)
        self._alltoall_loads = AlltoallLoads(plan)
        self._sizes: dict[tuple[str, int], int] = {}  # by name and count: what settled a loop, to start from next time
        self._readings = [self.clocks.read()]  # before each section, and after the last
        self._effort_done = 0.0
        self._effort = max(plan.size(plan.steps, unrolled=True), 1)

    def run(self) -> Self:
        for section in self._plan.sections:
            self.clocks.ledger.measuring = self._plan.is_measured(section)
            self._run_steps(section.steps, repeats=1)
            self.clocks.end_section(self._readings[-1])
            self._readings.append(self.clocks.read())
        return self

    def elapsed(self, chosen: Callable[[ProgramSection], bool]) -> Elapsed:
        """The most that any rank's timer shows, from the first of the chosen sections to the end of the last."""
        numbers = [number for number, section in enumerate(self._plan.sections) if chosen(section)]
        start, end = self._readings[numbers[0]], self._readings[numbers[-1] + 1]
        # An earlier error matters if it changes how far apart the ranks start their timers.
        inherited_s = min(start.error_s, np.ptp(start.clock))
        errors = end.error_s - start.error_s, end.cut_error_s - start.cut_error_s
        return Elapsed(float((end.clock - start.clock).max()), *(error_s + inherited_s for error_s in errors))

    def cuts_matter(self) -> bool:
        """Whether what was simulated apart may put the time of the steps, the measured time or the total off."""
        windows = [self._plan.is_measured, lambda section: True]
        windows += [lambda section: section.main] if any(section.main for section in self._plan.sections) else []
        return any(cut_error_s > CUT_TOLERANCE * seconds for seconds, _, cut_error_s in map(self.elapsed, windows))

    def is_cut_beside(self, steps: Sequence[Step]) -> bool:
        """Whether it took any shortcut other than sampling these steps."""
        return CUT in self.shortcuts or any(step not in steps for step in self._sampled)

    def effort_sampling(self, steps: Sequence[Step]) -> float:
        """Of a run that samples only these steps, and as much of them as this one."""
        loops = [step for step in steps if isinstance(step, MessageLoop)]
        return self._effort - sum(
            (loop.count - self.simulated.get(loop, loop.count)) * self._effort_of(loop) for loop in loops
        )

    # Cutting steps into segments

    def _run_steps(self, steps: Sequence[Step], repeats: float) -> None:
        """Simulate steps that the program goes through `repeats` times."""
        for number, part in enumerate(self._parts(steps)):
            if number or repeats > 1:
                self.shortcuts[CUT] = CUT
            effort, first = self._plan.size(part, unrolled=True), part[0]
            done, progress = self._effort_done, self._progress(effort)
            alltoall = next((step for step in part if isinstance(step, Alltoall) and self._is_long(step)), None)
            if len(part) == 1 and isinstance(first, MessageLoop) and self._needs_cutting(first):
                self._run_iterations(first, repeats)
            elif len(part) == 1 and isinstance(first, MessageLoop) and self._is_long(first):
                self._run_loop(first, repeats, progress)
            elif alltoall:
                self._run_alltoall(part, alltoall, repeats, progress)
            else:
                self._run_whole(part, repeats, progress)
            self._effort_done = done + effort

    def _run_whole(self, part: Sequence[Step], repeats: float, progress: Progress) -> None:
        """If the cut before a part is dear, later parts are made larger."""
        clocks, before, cut_error_s = self.clocks, self.clocks.now, self.clocks.cut_error_s
        clocks.accept(clocks.simulate(part, progress), 0.0, repeats)
        is_full = self._plan.size(part) > self._part_size / 2
        if is_full and clocks.cut_error_s - cut_error_s > CUT_TOLERANCE * (clocks.now - before).max():
            self._part_size = min(2 * self._part_size, LARGEST_SEGMENT)

    def _parts(self, steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
        """The steps in as few segments as hold them, with what is sampled in segments of its own."""
        pending: list[Step] = []
        pending_size = 0.0
        for piece in _closed_pieces(list(self._divided(steps))) if self._job.shortcuts else [steps]:
            size, alone = self._plan.size(piece), any(map(self._is_long, piece))
            if pending and (alone or (pending_size and pending_size + size > self._part_size)):
                yield pending
                pending, pending_size = [], 0.0
            if alone:
                yield piece
            else:
                pending += piece
                pending_size += size
        if pending:
            yield pending

    def _divided(self, steps: Sequence[Step]) -> Iterator[Step]:
        """The steps, with an all-to-all in several if it is not sampled and does not fit in one graph."""
        for step in steps:
            if not isinstance(step, Alltoall) or self._is_long(step):
                yield step
                continue
            rounds = math.ceil(step.count / max(math.ceil(self._plan.size([step]) / LARGEST_SEGMENT), 1))
            parts = [range(step.count)[first : first + rounds] for first in range(0, step.count, rounds)]
            yield from map(step.part, parts) if len(parts) > 1 else [step]

    def _is_long_step(self, step: Step) -> bool:
        """Whether it is sampled, or else cut into iterations."""
        if not self._job.shortcuts or not isinstance(step, Alltoall | MessageLoop):
            return False
        is_chosen = self._samples_only is None or step in self._samples_only
        if not is_chosen and self._plan.size([step]) + ITERATION_SIZE * step.count <= self._segment_size:
            return False
        if isinstance(step, Alltoall):
            may_be_sampled = step.alike and (step.scrambled or self._plan.size([step]) > MOST_IN_RANK_ORDER)
            return may_be_sampled and sampling.is_long(step.count, self._plan.size(step.first_round), LEAST_ROUNDS)
        effort = self._effort_of(step)
        if step.extend and step.count * effort >= sampling.EFFORT:
            return sampling.is_long(step.count, effort, self._ranks_of(step).least) or self._needs_cutting(step)
        return self._needs_cutting(step)

    def _needs_cutting(self, loop: MessageLoop) -> bool:
        """Whether even one iteration is too much for one segment, or large and with something in it to sample."""
        if not self._job.shortcuts:
            return False
        is_large = self._effort_of(loop) > LARGE_ITERATION * sampling.EFFORT
        return self._plan.size(loop.body) > self._segment_size or (is_large and any(map(self._is_long, loop.body)))

    def _progress(self, effort: float) -> Progress:
        before = self._effort_done
        return lambda stage, done: self._job.progress(stage, min((before + done * effort) / self._effort, 1.0))

    # Sampling

    def _run_loop(self, loop: MessageLoop, repeats: float, progress: Progress) -> None:
        ranks, effort = self._ranks_of(loop), self._effort_of(loop)

        def simulate(sample: Sample) -> SampledSegment:
            if len(sample) == loop.count:
                return SampledSegment(self.clocks.simulate([loop], progress), loop.count)
            simulated = self.clocks.simulate([replace(loop, weights=sample.weights)], progress)
            return extended_loop(simulated, sample, ranks)

        size = self._sizes.get((loop.name, loop.count)) or sampling.first_size(effort, ranks.least)
        size = max(size, ranks.least)  # Another loop of that name may have needed less, having no jitter.
        choose = partial(alike_steps, loop.count, period=loop.period)
        tolerance = sampling.INNER_TOLERANCE if repeats > 1 else sampling.TOLERANCE
        sampled, self._sizes[loop.name, loop.count] = sampling.settle(
            self._job, loop.count, effort, size, choose, simulate, tolerance=tolerance
        )
        self._accept(sampled, loop, "iterations", repeats)

    def _run_alltoall(self, part: Sequence[Step], alltoall: Alltoall, repeats: float, progress: Progress) -> None:
        place, effort = part.index(alltoall), self._plan.size(alltoall.first_round)

        def simulate(sample: Sample) -> SampledSegment:
            if len(sample) == alltoall.count:
                return SampledSegment(self.clocks.simulate(part, progress), alltoall.count)
            steps = sampled_rounds(alltoall, sample)
            simulated = self.clocks.simulate([*part[:place], *steps, *part[place + 1 :]], progress)
            busy_s = self._alltoall_loads.busy_seconds(part, alltoall, simulated.outcome.busy_s)
            return extended_alltoall(simulated, sample, alltoall.team, busy_s)

        def choose(size: int) -> Sample:
            warm_up = min(WARM_UP_ROUNDS, int(most / 2)) if size > LEAST_ROUNDS else 1
            return alike_steps(alltoall.count, size, warm_up=warm_up)

        size = self._sizes.get((alltoall.name, alltoall.count)) or sampling.first_size(effort, LEAST_ROUNDS)
        most = MOST_MESSAGES / effort
        sampled, self._sizes[alltoall.name, alltoall.count] = sampling.settle(
            self._job, alltoall.count, effort, size, choose, simulate, most=most
        )
        if not alltoall.scrambled and sampled.iterations < alltoall.count:
            sampled = sampled._replace(error_s=max(sampled.error_s, RANK_ORDER_ERROR * sampled.seconds))
        self._accept(sampled, alltoall, "rounds", repeats)

    def _accept(self, sampled: SampledSegment, step: MessageLoop | Alltoall, unit: str, repeats: float) -> None:
        self.clocks.accept(sampled.simulated, sampled.omitted, repeats, sampled.busy_s)
        self.clocks.error_s += sampled.error_s
        self._declare(step, sampled.iterations, unit, sampled)

    def _declare(self, step: MessageLoop | Alltoall, simulated: int, unit: str, estimate: sampling.Estimate) -> None:
        self.simulated[step] = simulated
        if simulated < step.count:
            self._sampled.add(step)
            sentence = sampling.declared(simulated, step.count, f"{unit} of {step.name}", estimate)
            self.shortcuts[step.name, step.count] = sentence

    def _run_iterations(self, loop: MessageLoop, repeats: float) -> None:
        """Simulate a loop an iteration at a time, until the latest two thirds of those show its pace."""
        clocks, ranks, effort = self.clocks, self._ranks_of(loop), self._effort_of(loop)
        start, outer, ends, readings = clocks.now, clocks.iteration, [], {0: clocks.read()}
        for done in range(1, loop.count + 1):
            clocks.iteration = outer * loop.count + done - 1
            self._run_steps(loop.body, repeats * loop.count)
            clocks.iteration = outer
            ends.append(clocks.now[ranks.active].max())
            now = clocks.read()
            if done & (done - 1) == 0:  # at each power of two
                readings[done] = now
            warm_up = max(number for number in readings if number <= max(done / 3, min(done - 1, 1)))
            measured, then = done - warm_up, readings[warm_up]
            if not loop.extend or measured < ranks.least or (loop.count - done) * effort < sampling.EFFORT:
                continue
            times = (loop.count - done) / measured
            omitted, error_s = ranks.extension(
                (now.clock - then.clock) * times, (now.occupied - then.occupied) * times, measured, loop.count - done
            )
            # Contention can change from one iteration to the next. One alone is compared with the warm-up.
            durations = np.diff(ends, prepend=start[ranks.active].max())[-max(measured, 2) :]
            sample = Sample(
                np.full(len(durations), 1 + times * measured / len(durations)), np.zeros(len(durations), int)
            )
            error_s += scatter(durations, sample, ranks.random)
            if not warm_up:  # The first iteration shows the pace only if the ranks start it and end it together.
                error_s = max(error_s, np.ptp(start[ranks.active]) * times, np.ptp(now.clock[ranks.active]) * times)
            estimate = Elapsed((now.clock + omitted - start).max(), error_s)
            # The errors of the iterations' own shortcuts don't fall with more of them, and leave less for this one.
            inner = (now.error_s - then.error_s) / (now.clock - then.clock).max() if now.error_s > then.error_s else 0
            if sampling.is_settled(estimate, max(sampling.TOLERANCE - inner, sampling.INNER_TOLERANCE)):
                clocks.repeat_since(then, times, omitted)
                clocks.error_s += error_s
                self._declare(loop, done, "iterations", estimate)
                return


def _closed_pieces(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """The steps, cut wherever every request is complete and every message has both its ends."""
    start = open_requests = 0
    half_posted: set[tuple[Post, Post]] = set()
    for end, step in enumerate(steps, start=1):
        for part in nested([step]) if isinstance(step, Strand) else [step]:
            if isinstance(part, Post | Strand):
                open_requests += len(part.ranks)
            if isinstance(part, Post):
                half_posted ^= {(match.send, match.receive) for match in part.matches}
            elif isinstance(part, Wait):
                open_requests -= sum(len(ranks) for _, ranks in part.completes)
        if not open_requests and not half_posted:
            yield steps[start:end]
            start = end
