"""A Charm++-like runtime: it runs a message-driven program window by window, and balances it in between."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from simhpc.engine import survey
from simhpc.errors import InputError, unknown
from simhpc.machine.work import Work
from simhpc.pics import Window
from simhpc.program.graph import CLOCK_LIMIT, CLOCK_MESSAGE, PICOSECONDS
from simhpc.program.objects import Chares, Program, Steps
from simhpc.runtime.charm import balancers
from simhpc.runtime.charm.placement import deal, pes_by_locality
from simhpc.runtime.charm.segment import Phase
from simhpc.runtime.job import Job
from simhpc.runtime.profile import Balancing, Profile

# Dependent operations for each object, from a NAMD log: 2.4 ms and 0.8 ms for 2,736 computes on a 3 GHz x86.
STRATEGIES = {"greedy": (balancers.greedy, 660), "refine": (balancers.refine, 220)}
LOAD_RECORD_BYTES = 32  # an object's id, PE, load and data
SETTLING_STEPS = 4
CHEAP_INSTANCES, CHEAP_REPEATS = 1_000_000, 100
TICK = 1e-7  # seconds

Build = Callable[[Program], object]
# Told the profile of each window, it answers with the settings for the next, or with None to end the run.
Steering = Callable[[Profile], Any]


@dataclass
class _Timed:
    """The timed steps since the settings last changed."""

    seconds: float = 0.0  # with timed balancing
    stepping: float = 0.0  # without
    steps: float = 0.0
    simulated: int = 0
    busy: Any = 0.0
    used: Any = 0.0
    middles: list[float] = field(default_factory=list)  # of each window, in steps
    step_times: list[float] = field(default_factory=list)
    balancing: Balancing | None = None
    last: Phase | None = None
    window: Window | None = None  # of all the above, once it has been asked for


class Runtime:
    """What a workload's `charm(runtime, settings)` is given. See docs/reference/workloads.md."""

    def __init__(self, job: Job, steering: Steering | None = None) -> None:
        self.job, self._steering = job, steering
        self.class_names = ("class 1", "class 2")
        self.tracing = False  # whether each entry pays for being traced
        self.details: dict[str, Any] = {}  # added to the result
        self.shortcuts: list[str] = []
        self.clock = 0.0  # simulated seconds so far
        self._functions: list[pd.DataFrame] = []
        self._timed = _Timed()

    @property
    def pes(self) -> int:
        return self.job.pes

    @property
    def step_s(self) -> float:
        """The mean time of the steps timed so far."""
        return self._timed.seconds / self._timed.steps

    def chares(self, name: str, count: int, *, state_bytes: ArrayLike = 0, pics_class: int = 0) -> Chares:
        """`count` objects, dealt out in runs over neighbouring PEs."""
        self.job.check_fits(count, count)
        if count < 1:
            raise InputError(f"{name}: an array needs at least one object, not {count}")
        pe = pes_by_locality(self.job.allocation)[deal(np.arange(count), 1, self.pes)]
        return Chares(name, pe, state_bytes, pics_class)

    def steps(self, default: int) -> int:
        """The number of steps to time: `--steps`, or else the workload's own."""
        return self.job.steps or default

    def run(self, build: Build, steps: int | Steps, *, period: int = 1, timed: bool = True, stage: str = "") -> Phase:
        """Simulate steps of the program that `build` writes, with the objects where they are now.

        Of many steps, which repeat every `period`, only a few are simulated. Steps that are not `timed` count only
        towards the total time.
        """
        stage = stage or ("timing" if timed else "measuring loads")
        if timed:
            self._timed.last = None  # frees its memory first
        program = self._program(build, steps, period, stage)
        outcome = self.job.simulate(program.graph, stage, traced=timed)
        phase = Phase(program, outcome.tally, outcome)
        self._functions.append(phase.functions())
        self.spend(phase.seconds, timed=timed)
        if timed:
            record, tally = self._timed, phase.tally
            busy = sum(np.bincount(group.pe, tally.busy[group.span], self.pes) for group in program.graph.tasks)
            record.middles.append(record.steps + phase.steps / 2)
            record.step_times.append(phase.seconds / phase.steps)
            record.steps, record.simulated = record.steps + phase.steps, record.simulated + len(program.steps)
            record.busy, record.used = record.busy + busy / PICOSECONDS, record.used + phase.pe_load * phase.steps
            record.stepping, record.last = record.stepping + phase.seconds, phase
        return phase

    def survey(self, build: Build, steps: int | Steps, *, period: int = 1) -> Phase:
        """Find the loads of some untimed steps without simulating them. They take as long as the busiest PE works."""
        program = self._program(build, steps, period, "measuring loads")
        phase = Phase(program, survey(program.graph, self.job.allocation), None)
        self._functions.append(phase.functions())
        self.spend(phase.seconds)
        return phase

    def spend(self, seconds: float, *, timed: bool = False) -> None:
        """Let simulated time pass with no step done."""
        self.clock += seconds
        if timed:
            self._timed.seconds, self._timed.window = self._timed.seconds + seconds, None
        if self.clock * PICOSECONDS > CLOCK_LIMIT:
            raise InputError(CLOCK_MESSAGE)

    def balance(
        self,
        chares: Chares,
        measured: Phase,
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
        """Move `chares` by their loads in the window `measured`. Returns the simulated seconds that this took.

        `load` replaces the measured loads of objects that have been split since. For `reads`, `held` and `allowed`
        see `balancers.Loads`; by default an object prefers the PE that it is on. `copies` are the objects that hold
        the data where it is read. A `group_size` makes the balancer hybrid.
        """
        if strategy not in STRATEGIES:
            raise unknown("balancer", strategy, STRATEGIES)
        self.job.progress("balancing", 0.0)
        place, chain = STRATEGIES[strategy]
        load = measured.load(chares) if load is None else load
        if reads is None or held is None:
            own = np.arange(len(chares), dtype=np.int32)
            reads, held = np.column_stack([own, own]), (own, chares.pe)
        background, copy = measured.pe_load - np.bincount(chares.pe, load, self.pes), 0.0
        if copies:
            copying = measured.load(copies)
            background, copy = background - np.bincount(copies.pe, copying, self.pes), copying.mean()
        load, total, background, copy = map(_as_timed, (load, measured.pe_load, np.maximum(background, 0), copy))
        allowed = np.ones(self.pes, bool) if allowed is None else allowed
        group_size = min(group_size or self.pes, self.pes)
        before = chares.pe
        chares.pe = place(balancers.Loads(load, before, total, background, copy, allowed, reads, held, group_size))

        pause = partial(_balancing, chares=chares, before=before, group_size=group_size, chain=chain)
        seconds = self.run(pause, 1, timed=False, stage="balancing").seconds
        if timed:
            record = self._timed
            record.seconds, record.window = record.seconds + seconds, None
            record.balancing = record.balancing or Balancing(seconds, tuple(record.step_times), tuple(record.middles))
        return seconds

    def windows(self, settings: Any) -> Iterator[Any]:
        """The settings for each stretch of the run: one under `run`, and all that `steer` tries in flight."""
        while settings is not None:
            self._timed = _Timed()
            yield settings
            if not self._steering:
                return
            settings = self._steering(self.profile())

    def profile(self) -> Profile:
        timed = self._timed
        if not (timed.last and timed.last.outcome):
            raise InputError("the workload timed no steps: call runtime.run(build, steps)")
        functions = pd.concat(self._functions).groupby("name", sort=False, as_index=False).sum()
        functions[["calls", "bytes_sent"]] = functions[["calls", "bytes_sent"]].round().astype(np.int64)
        timed.window = timed.window or self._window(timed.last)
        return Profile(
            time_s=timed.seconds,
            total_s=self.clock,
            step_s=self.step_s,
            steps=round(timed.steps),
            simulated_steps=min(timed.simulated, round(timed.steps)),
            window=timed.window,
            functions=functions,
            graph=timed.last.program.graph,
            outcome=timed.last.outcome,
            shortcuts=tuple(dict.fromkeys(self.shortcuts)),
            details=dict(self.details),
            balancing=timed.balancing,
        )

    def _window(self, last: Phase) -> Window:
        """The last window's counts, with the PEs' times of a mean one. Timed balancing is overhead."""
        timed, share = self._timed, last.steps / self._timed.steps
        stepping = max(timed.stepping, timed.used.max())
        wall = max(timed.seconds, stepping)
        window = last.window(self.job.allocation, self.class_names)
        return replace(window, wall=wall * share, busy=timed.busy * share, idle=(stepping - timed.used) * share)

    def _program(self, build: Build, steps: int | Steps, period: int, stage: str) -> Program:
        self.job.progress(stage, 0.0)
        if isinstance(steps, Steps):
            return self._built(build, steps)
        if steps < 1 or period < 1:
            raise InputError(f"steps and period must be at least 1, not {steps} and {period}")
        half = period * math.ceil(SETTLING_STEPS / period) if self.job.shortcuts else steps
        program = self._built(build, self._plan(steps, half))
        # The longer the PEs have to settle into their pace the better, as far as that is cheap.
        if steps > 2 * half and (affordable := min(CHEAP_INSTANCES // program.graph.instances, CHEAP_REPEATS)) > 1:
            half *= affordable
            program = self._built(build, self._plan(steps, half))
        if steps > 2 * half:
            self.shortcuts.append(
                f"Of {steps:,} steps {2 * half:,} are simulated; the last {half:,} stand for the rest."
            )
        return program

    def _plan(self, steps: int, half: int) -> Steps:
        if steps <= 2 * half:
            self.job.check_fits(0, 0, steps)
            return Steps(np.arange(steps), np.ones(steps))
        rounds, rest = divmod(steps - half, half)
        return Steps(np.arange(2 * half), np.concatenate([np.ones(half), rounds + (np.arange(half) < rest)]))

    def _built(self, build: Build, plan: Steps) -> Program:
        program = Program(self.job.allocation, plan, self.job.cost, self.tracing)
        build(program)
        if not any(entry.tasks.watched and len(entry) for entry in program.entries):
            raise InputError("a step has no work: add some with program.entry(...)")
        self.job.check_fits(program.graph.task_count, program.graph.edge_count)
        return program


def _balancing(program: Program, chares: Chares, before: NDArray[np.int32], group_size: int, chain: float) -> None:
    """All PEs stop and report to their group's first, which decides and tells them. Then the objects move."""
    everyone = np.arange(program.graph.pes)
    agents, objects = Chares("balancer", everyone), np.bincount(before, minlength=len(everyone))
    decide = Work(chain=np.add.reduceat(objects, everyone[::group_size]) * chain)
    report, resume = program.entry(agents, "report"), program.entry(agents, "resume")
    decision = program.entry(agents, "decide", decide, owner=everyone[::group_size])
    program.send(report, decision, None, everyone // group_size, nbytes=objects * LOAD_RECORD_BYTES)
    program.multicast(decision, resume, everyone // group_size, nbytes=LOAD_RECORD_BYTES)
    sizes = np.broadcast_to(chares.state_bytes, len(chares))
    if len(moved := np.flatnonzero((chares.pe != before) & (sizes > 0))):
        program.send(resume, program.entry(agents, "settle"), before[moved], chares.pe[moved], nbytes=sizes[moved])


def _as_timed(seconds: Any) -> Any:
    """Balancers amplify the least difference, so they get loads in ticks of a timer, free of rounding noise."""
    return np.floor(np.asarray(seconds) / TICK + np.pi / 6) * TICK  # no round number is on an edge


def run_charm(job: Job, main: Callable[[Runtime, Any], object], settings: Any, steering: Steering | None) -> Profile:
    runtime = Runtime(job, steering)
    main(runtime, settings)
    return runtime.profile()
