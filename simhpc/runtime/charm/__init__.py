"""A Charm++-like runtime. It runs a message-driven program segment by segment, and balances the load in between."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from simhpc.engine import survey
from simhpc.errors import InputError, check_known
from simhpc.machine.description import Machine
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE, PICOSECONDS
from simhpc.program.objects import Chares, Program, StepSample
from simhpc.runtime.charm.balancing import STRATEGIES, balancing_step, measured_loads
from simhpc.runtime.charm.counters import function_table
from simhpc.runtime.charm.placement import partition, pes_by_locality
from simhpc.runtime.charm.segment import Segment
from simhpc.runtime.charm.timing import TimedSteps
from simhpc.runtime.job import Job
from simhpc.runtime.profile import Profile

WARM_UP_STEPS = 4  # at least
# A longer warm-up is better, so a sample grows while it has at most so many task instances, and by at most so much.
CHEAP_INSTANCES, MAX_GROWTH = 1_000_000, 100

Build = Callable[[Program], object]  # writes one step
# Told the profile of each window, it answers with the settings for the next, or with None to end the run.
Steering = Callable[[Profile], Any]


class Runtime:
    """What a workload's `charm(runtime, settings)` is given. See docs/reference/workloads.md."""

    def __init__(self, job: Job, steering: Steering | None = None) -> None:
        # A workload may read these.
        self.machine: Machine = job.allocation.machine
        self.pes: int = job.pes
        self.seed: int = job.seed  # for all of the workload's random numbers
        self.full: bool = not job.shortcuts  # whether `--full` forbids shortcuts
        # A workload may set these.
        self.tracing: bool = False  # whether each entry pays the machine's `trace_overhead`
        self.class_names: tuple[str, str] = ("class 1", "class 2")  # what a diagnosis calls `pics_class` 1 and 2
        self.details: dict[str, Any] = {}  # JSON values that are added to the result

        self._job = job
        self._steering = steering
        self._clock = 0.0  # simulated seconds so far
        self._shortcuts: list[str] = []
        self._functions: list[pd.DataFrame] = []
        self._timed = TimedSteps()

    @property
    def step_s(self) -> float:
        """The mean time of the steps timed so far in this window."""
        return self._timed.seconds / self._timed.steps

    def steps(self, default: int) -> int:
        """The number of steps to time: `--steps`, or else the workload's own."""
        return self._job.steps or default

    def pes_by_locality(self) -> NDArray[np.int32]:
        """All PEs, in an order in which consecutive ones form a compact part of the machine."""
        return pes_by_locality(self._job.allocation)

    def chares(self, name: str, count: int, *, state_bytes: ArrayLike = 0, pics_class: int = 0) -> Chares:
        """An array of `count` objects, with consecutive ones on the same PE or on nearby PEs."""
        self.check_memory(count, count)
        if count < 1:
            raise InputError(f"{name}: an array needs at least one object, not {count}")
        pe = self.pes_by_locality()[partition(np.arange(count), 1, self.pes)]
        return Chares(name, pe, state_bytes, pics_class)

    def shortcut(self, sentence: str) -> bool:
        """Whether the program may take a shortcut of its own. If so, the result declares it with this sentence."""
        if not self.full and sentence not in self._shortcuts:
            self._shortcuts.append(sentence)
        return not self.full

    def check_memory(self, tasks: float = 0, edges: float = 0, *, steps: float = 0, shrink: str = "cores") -> None:
        """Refuse a run that would not fit in memory. Call it before making large arrays.

        A step has a task for each object of each entry, and an edge for each message or order. `steps` are those
        simulated. The error suggests a smaller `shrink`: "cores", or a setting and its value, as in "atoms=92224".
        """
        self._job.check_fits(tasks, edges, steps, shrink=shrink)

    def run(
        self, build: Build, steps: int | StepSample, *, period: int = 1, timed: bool = True, stage: str = ""
    ) -> Segment:
        """Simulate steps of the program that `build` writes, with the objects where they are now.

        Of many steps, which repeat every `period`, only a few are simulated; pass a `StepSample` to choose them
        yourself. Steps that are not `timed` count only towards the total time. `stage` labels the progress bar.
        """
        stage = stage or ("timing" if timed else "measuring loads")
        if timed:
            self._timed.last = None  # frees its memory first
        program = self._program(build, steps, period, stage)
        outcome = self._job.simulate(program.graph, stage, traced=timed)
        segment = self._record(Segment(program, outcome.tally, outcome))
        if timed:
            self._timed.add(segment)
        return segment

    def survey(self, build: Build, steps: int | StepSample, *, period: int = 1) -> Segment:
        """Find the loads of some untimed steps without simulating them. They take as long as the busiest PE works."""
        program = self._program(build, steps, period, "measuring loads")
        return self._record(Segment(program, survey(program.graph, self._job.allocation), None))

    def spend(self, seconds: float) -> None:
        """Let simulated time pass. It counts towards the total time, but towards no step."""
        self._clock += seconds
        if self._clock * PICOSECONDS > CLOCK_LIMIT:
            raise InputError(CLOCK_MESSAGE)

    def balance(
        self,
        chares: Chares,
        measured: Segment,
        strategy: str = "greedy",
        *,
        load: NDArray[np.float64] | None = None,
        reads: NDArray[np.int32] | None = None,
        held: tuple[NDArray, NDArray] | None = None,
        copies: Chares | None = None,
        allowed: NDArray[np.bool_] | None = None,
        group_size: int | None = None,
        timed: bool = False,
    ) -> float:
        """Move `chares` by their loads in the segment `measured`. Returns the simulated seconds that this took.

        - `load` replaces the measured loads, for objects that have been split since.
        - `reads` has a row for each object, with the ids of the two data that it reads, and `held` is the ids and
          PEs of the data that stay in place. An object prefers a PE that has its data, by default the one it is on.
        - `copies` are the objects that hold the data where it is read. Their mean load is the cost of a new copy.
        - `allowed` is a mask of the PEs that may be given objects.
        - `group_size` makes the balancer hybrid: no object leaves its group of so many PEs.
        - `timed` counts the balancing as part of the timed steps.
        """
        check_known("balancer", [strategy], STRATEGIES)
        self._job.progress("balancing", 0.0)
        place, operations = STRATEGIES[strategy]
        group_size = min(group_size or self.pes, self.pes)
        before = chares.pe
        chares.pe = place(measured_loads(chares, measured, load, reads, held, copies, allowed, group_size))
        build = partial(balancing_step, chares=chares, before=before, group_size=group_size, operations=operations)
        seconds = self.run(build, 1, timed=False, stage="balancing").seconds
        if timed:
            self._timed.add_balancing(seconds)
        return seconds

    def windows(self, settings: Any) -> Iterator[Any]:
        """The settings for each window: one under `run`, and all that `steer` tries in flight."""
        while settings is not None:
            self._timed = TimedSteps()
            yield settings
            if not self._steering:
                return
            settings = self._steering(self.profile())

    def profile(self) -> Profile:
        """The result so far, with the times of the latest window."""
        timed = self._timed
        if not (timed.last and timed.last.outcome):
            raise InputError("the workload timed no steps: call runtime.run(build, steps)")
        functions = pd.concat(self._functions).groupby("name", sort=False, as_index=False).sum()
        functions[["calls", "bytes_sent"]] = functions[["calls", "bytes_sent"]].round().astype(np.int64)
        return Profile(
            time_s=timed.seconds,
            total_s=self._clock,
            step_s=self.step_s,
            steps=round(timed.steps),
            simulated_steps=min(timed.simulated_steps, round(timed.steps)),
            window=timed.window(self._job.allocation, self.class_names),
            functions=functions,
            graph=timed.last.program.graph,
            outcome=timed.last.outcome,
            shortcuts=tuple(self._shortcuts),
            details=dict(self.details),
            balancing=timed.balancing,
        )

    def _record(self, segment: Segment) -> Segment:
        self._functions.append(function_table(segment))
        self.spend(segment.seconds)
        return segment

    def _program(self, build: Build, steps: int | StepSample, period: int, stage: str) -> Program:
        self._job.progress(stage, 0.0)
        if isinstance(steps, StepSample):
            return self._build(build, steps)
        if steps < 1 or period < 1:
            raise InputError(f"steps and period must be at least 1, not {steps} and {period}")
        half = steps if self.full else period * math.ceil(WARM_UP_STEPS / period)
        program = self._build(build, self._sample(steps, half))
        if steps > 2 * half and (growth := min(CHEAP_INSTANCES // program.graph.instances, MAX_GROWTH)) > 1:
            program = self._build(build, self._sample(steps, half * growth))
        if (count := len(program.steps)) < steps:
            self.shortcut(f"Of {steps:,} steps {count:,} are simulated; the last {count // 2:,} stand for the rest.")
        return program

    def _sample(self, steps: int, half: int) -> StepSample:
        """One half of the sample warms up, and the other stands for the rest of the steps."""
        if steps <= 2 * half:
            self.check_memory(steps=steps)
            return StepSample(np.arange(steps), np.ones(steps))
        rounds, rest = divmod(steps - half, half)
        return StepSample(np.arange(2 * half), np.concatenate([np.ones(half), rounds + (np.arange(half) < rest)]))

    def _build(self, build: Build, sample: StepSample) -> Program:
        program = Program(self._job.allocation, sample, self._job.cost, self.tracing)
        build(program)
        if not any(entry.tasks.watched and len(entry) for entry in program.entries):
            raise InputError("a step has no work: add some with program.entry(...)")
        self.check_memory(program.graph.task_count, program.graph.edge_count)
        return program


def run_charm(job: Job, main: Callable[[Runtime, Any], object], settings: Any, steering: Steering | None) -> Profile:
    runtime = Runtime(job, steering)
    main(runtime, settings)
    return runtime.profile()
