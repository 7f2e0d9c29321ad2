"""A Charm++-like runtime. It runs a message-driven program segment by segment, and balances the load in between."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.engine import survey
from simhpc.errors import InputError
from simhpc.machine.description import Machine
from simhpc.pics.balancing import Balancer
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE, PICOSECONDS
from simhpc.program.objects import Chares, Program
from simhpc.runtime.call_tree import Exclusive, call_tree, function_table
from simhpc.runtime.charm.balancing import balancing_step, chosen_balancer, measured_loads, with_noise
from simhpc.runtime.charm.counters import function_counts
from simhpc.runtime.charm.migration import Placements, Whereabouts, migration_step
from simhpc.runtime.charm.placement import partition, pes_by_locality
from simhpc.runtime.charm.sampling import StepSampler
from simhpc.runtime.charm.segment import Segment
from simhpc.runtime.charm.timing import TimedSteps
from simhpc.runtime.job import Job
from simhpc.runtime.perfect_balance import balanced_tasks
from simhpc.runtime.profile import Profile
from simhpc.runtime.sampling import declared

WRITTEN_STEPS = 100_000  # Of more steps that are known to repeat, only about so many are written out.

Build = Callable[[Program], object]  # writes one step
# Told the profile of each window, it answers with the settings for the next, or with None to end the run.
Steering = Callable[[Profile], Any]


class Runtime:
    """What a workload's `charm(runtime, settings)` is given. See docs/reference/workloads.md."""

    def __init__(self, job: Job, steering: Steering | None = None) -> None:
        # A workload may read these.
        self.machine: Machine = job.allocation.machine
        self.pes: int = job.pes
        self.process_of: NDArray[np.int32] = job.allocation.process_of  # for each PE; they differ only with `ppn`
        self.seed: int = job.seed  # for all of the workload's random numbers
        self.full: bool = not job.shortcuts  # whether `--full` forbids shortcuts
        self.needs_total: bool = job.needs_total  # if not, as in `steer`, a rough time of the untimed steps will do
        # A workload may set these.
        self.tracing: bool = False  # whether each entry pays the machine's `trace_overhead`
        self.class_names: tuple[str, str] = ("class 1", "class 2")  # what a diagnosis calls `pics_class` 1 and 2
        self.details: dict[str, Any] = {}  # JSON values that are added to the result
        self.steps_done: int = 0  # the number of the next step, which a load that changes with the step is given

        self._job = job
        self._steering = steering
        self._clock = 0.0  # simulated seconds so far
        self._error_s = 0.0  # of that, from shortcuts
        self._shortcuts: dict[object, str] = {}  # the latest sentence of each sort
        self._own_errors: dict[str, float] = {}
        self._functions: dict[str, np.ndarray] = {}  # the sums of `function_counts`
        self._timed = TimedSteps()
        self._measuring = np.random.default_rng([job.seed, 2])  # the errors of measured loads
        self._whereabouts = Whereabouts()
        self._latest_arrays: list[Chares] = []  # of the program's last segment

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
        self.check_memory(count, count, shrink="")
        if count < 1:
            raise InputError(f"{name}: an array needs at least one object, not {count}")
        pe = self.pes_by_locality()[partition(np.arange(count), 1, self.pes)]
        return Chares(name, pe, state_bytes, pics_class)

    def shortcut(self, sentence: str, *, error: float = 0.0) -> bool:
        """Whether the program may take a shortcut of its own.

        If so, the result declares it with this sentence, and adds this share of the time to its estimated error.
        """
        if not self.full:
            self._shortcuts[sentence], self._own_errors[sentence] = sentence, error
        return not self.full

    def check_memory(self, tasks: float = 0, edges: float = 0, *, steps: float = 0, shrink: str = "cores") -> None:
        """Refuse a run that would not fit in memory. Call it before making large arrays.

        A step has a task for each object of each entry, and an edge for each message or order. `steps` are those
        simulated. The error suggests a smaller `shrink`: "cores", or a setting and its value, as in "atoms=92224".
        """
        self._job.check_fits(tasks, edges, steps, shrink=shrink)

    def run(
        self, build: Build, steps: int, *, period: int = 1, timed: bool = True, warm_up: int = 0, stage: str = ""
    ) -> Segment:
        """Simulate steps of the program that `build` writes, with the objects where they are now.

        Steps that are not `timed` count only towards the total time, and `warm_up` steps before them count for
        nothing. A `period` after which `when` and `scale` repeat saves writing them out for millions of steps.
        `stage` labels the progress bar.
        """
        stage = stage or ("timing" if timed else "measuring loads")
        if timed:
            self._timed.last = None  # frees its memory first
        program = self._program(build, steps, period, warm_up, stage)
        if timed and self._job.perfect_balance:  # Before the timed steps, a balancer sees the real loads.
            program.replace_tasks(balanced_tasks(program.graph.tasks, self.pes))
        self._begin(program, steps, timed)
        segment = self._record(self._simulate(program, steps, stage, timed))
        if timed:
            self._timed.add(segment)
        return segment

    def run_balanced(
        self, build: Build, steps: int, chares: Chares, strategy: str | Balancer = "greedy", *, every: int, **how: Any
    ) -> None:
        """Time `steps`, and balance `chares` after `every` so many. The balancing is timed, and `how` goes to it."""
        if not all(isinstance(number, int | np.integer) and number >= 1 for number in (steps, every)):
            raise InputError(f"steps and every must be whole numbers of at least 1, not {steps!r} and {every!r}")
        chosen_balancer(strategy, how.get("operations"))  # a mistake shows even if no period is completed
        periods, rest = divmod(steps, every)
        for _ in range(periods):
            self.balance(chares, self.run(build, every), strategy, timed=True, **how)
        if rest:
            self.run(build, rest)

    def rehearse(self, build: Build, steps: int, *, period: int = 1, warm_up: int = 0) -> Segment:
        """Simulate steps only to see how long they take. They count for nothing."""
        program = self._program(build, steps, period, warm_up, "measuring loads")
        return self._simulate(program, steps, "measuring loads", timed=False)

    def survey(self, build: Build, steps: int, *, period: int = 1, warm_up: int = 0) -> Segment:
        """Find the loads of some untimed steps without simulating them. They take as long as the busiest PE works."""
        program = self._program(build, steps, period, warm_up, "measuring loads")
        self._begin(program, steps, timed=False)
        return self._record(Segment(program, survey(program.graph, self._job.allocation), None))

    def spend(self, seconds: float, *, error_s: float = 0.0) -> None:
        """Let simulated time pass. It counts towards the total time, which it may put off by `error_s`."""
        self._clock += seconds
        self._error_s += error_s
        if self._clock * PICOSECONDS > CLOCK_LIMIT:
            raise InputError(CLOCK_MESSAGE)

    def balance(
        self,
        chares: Chares,
        measured: Segment,
        strategy: str | Balancer = "greedy",
        *,
        operations: float | None = None,
        load: NDArray[np.float64] | None = None,
        noise: float = 0.0,
        reads: NDArray[np.int32] | None = None,
        held: tuple[NDArray, NDArray] | None = None,
        allowed: NDArray[np.bool_] | None = None,
        group_size: int | None = None,
        timed: bool = False,
    ) -> float:
        """Move `chares` by their loads in the segment `measured`. Returns the simulated seconds that this took.

        - `strategy` is "greedy", "refine", or a function from `simhpc.pics.Loads` to the PE of each object.
        - `operations` is how many dependent operations the decision takes for each object. A function is charged as
          many as "greedy" by default.
        - `load` replaces the measured loads, for objects that have been split since.
        - `noise` is the standard deviation of the logarithm of each load as the balancer sees it.
        - `reads` has a row for each object, with the ids of the two data that it reads, and `held` is the ids and
          PEs of the data that stay in place. An object prefers a PE that has its data, by default the one it is on.
          The first PE that holds a datum is its home.
        - `allowed` is a mask of the PEs that may be given objects.
        - `group_size` makes the balancer hybrid: no object leaves its group of so many PEs.
        - `timed` counts the balancing as part of the timed steps.
        """
        place, operations = chosen_balancer(strategy, operations)
        if not 0 <= noise <= 1:
            raise InputError(f"the noise of a balancer must be from 0 to 1, not {noise}")
        self._job.progress("balancing", 0.0)
        self._job.has_balancer = True
        self._pay_for_moves({chares: chares.placement(self.pes)})
        limits = {"reads": reads, "held": held, "allowed": True if allowed is None else allowed}
        loads = measured_loads(self._job.allocation, chares, measured, load, group_size=group_size, **limits)
        chares.pe = place(with_noise(loads, noise, self._measuring) if noise else loads)
        self._whereabouts.note({chares: chares.placement(self.pes)})
        step = partial(balancing_step, chares=chares, before=loads.pe, group_size=loads.group_size)
        return self._interlude(partial(step, operations=operations), "balancing", timed)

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
        self._pay_for_moves({chares: chares.placement(self.pes) for chares in self._latest_arrays})
        by_path: dict[tuple[str, ...], Exclusive] = {}
        misses = {}
        for name, counts in self._functions.items():
            calls, seconds, bytes_sent, *by_level = counts.tolist()
            by_path[name,] = Exclusive(calls, seconds, bytes_sent)
            misses[name] = dict(zip(("l1", "l2", "l3"), by_level, strict=True))
        own_error = sum(self._own_errors.values())
        return Profile(
            time_s=timed.seconds,
            total_s=self._clock,
            step_s=self.step_s,
            steps=round(timed.steps),
            simulated_steps=min(timed.simulated_steps, round(timed.steps)),
            window=timed.window(self._job.allocation, self.class_names),
            function_rows=function_table(by_path, misses),
            call_rows=call_tree(by_path),
            graph=timed.last.program.graph,
            outcome=timed.last.outcome,
            shortcuts=tuple(self._shortcuts.values()),
            error_s=timed.error_s + own_error * timed.seconds,
            total_error_s=self._error_s + own_error * self._clock,
            details=dict(self.details),
            balancing=timed.balancing,
            resource_seconds=timed.resource_seconds,
            critical_path=dict(timed.critical_path) or None,
        )

    def _begin(self, program: Program, steps: int, timed: bool) -> None:
        """What precedes a segment of the workload's own steps."""
        self._pay_for_moves(program.placements)
        self._latest_arrays, self._timed.is_running = list(program.placements), timed
        self.steps_done += int(steps)

    def _pay_for_moves(self, placements: Placements) -> None:
        """Migrate the objects that the workload has moved by itself. That is timed if the steps before it were."""
        if moves := self._whereabouts.moves_to(placements):
            self._interlude(partial(migration_step, moves=moves), "migrating", self._timed.is_running)

    def _interlude(self, build: Build, stage: str, timed: bool) -> float:
        """Simulate what the runtime does between two segments. Returns its seconds."""
        seconds = self._record(self._simulate(self._program(build, 1, 1, 0, stage), 1, stage, timed=False)).seconds
        if timed:
            self._timed.add_balancing(seconds)
        return seconds

    def _record(self, segment: Segment) -> Segment:
        for name, counts in function_counts(segment):
            self._functions[name] = self._functions.get(name, 0) + counts
        self.spend(segment.seconds, error_s=segment.error_s)
        return segment

    def _simulate(self, program: Program, steps: int, stage: str, timed: bool) -> Segment:
        segment = StepSampler(self._job, program, stage, timed, self._clock).segment()
        if (simulated := int(np.count_nonzero(segment.program.weights))) < steps:
            self._shortcuts[steps, timed] = declared(simulated, steps, "steps" if timed else "untimed steps", segment)
        return segment

    def _program(self, build: Build, steps: int, period: int, warm_up: int, stage: str) -> Program:
        """The program with all its steps, or with periods in the middle that stand for the many that repeat them."""
        self._job.progress(stage, 0.0)
        if not callable(build):
            raise InputError("the first argument must be a function that writes a step, as in runtime.run(build, 100)")
        if steps < 1 or period < 1 or warm_up < 0 or steps != int(steps):
            raise InputError(f"steps and period must be whole numbers of at least 1, not {steps} and {period}")
        steps, least = int(steps), max(WRITTEN_STEPS, 4 * period)
        if not self.full and steps > 2 * least:
            repeats, rest = divmod(steps - least, period)
            weights = np.repeat([0.0, 1.0], [warm_up, least + rest])
            periods = least // 2 // period
            weights[least // 4 :][: periods * period] += repeats / periods
            program = self._build(build, weights, warm_up)
            if period > 1 or not program.reads_steps:
                return program
        self.check_memory(steps=steps)
        return self._build(build, np.repeat([0.0, 1.0], [warm_up, steps]), warm_up)

    def _build(self, build: Build, weights: NDArray[np.float64], warm_up: int) -> Program:
        job = self._job
        first = self.steps_done - warm_up
        program = Program(job.allocation, weights, job.cost, self.tracing, first, job.given_seconds, job.region_cost)
        build(program)
        if not any(entry.tasks.watched and len(entry) for entry in program.entries):
            raise InputError("a step has no work: add some with program.entry(...)")
        # Otherwise all the steps of an entry that waits for nothing would be in its PE's queue from the start.
        for entry, incoming in zip(program.entries, program.graph.incoming_edges(), strict=True):
            if not incoming and len(weights) > 1 and entry.when.all():
                program.after(entry, entry, later=1)
        self.check_memory(program.graph.task_count, program.graph.edge_count)
        return program


def run_charm(job: Job, main: Callable[[Runtime, Any], object], settings: Any, steering: Steering | None) -> Profile:
    runtime = Runtime(job, steering)
    main(runtime, settings)
    return runtime.profile()
