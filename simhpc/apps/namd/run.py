"""A NAMD run: its first balancing passes, and then the timed steps."""

import math

import numpy as np

from simhpc import Codec, Runtime, Segment
from simhpc.apps.namd import costs, schedule
from simhpc.apps.namd.patches import half_shell, patch_grid
from simhpc.apps.namd.pme_layout import pme_layout
from simhpc.apps.namd.settings import NamdSettings
from simhpc.apps.namd.step import Step
from simhpc.apps.namd.system import System

AFFORDABLE_TASKS = 6_000_000  # a cycle with more is sampled
DRIFT_PER_WINDOW = 0.04  # the most that loads change, in the mean, over the steps that one window stands for


def charm(runtime: Runtime, settings: NamdSettings) -> None:
    run = Run(runtime, settings)
    run.settle()
    for current in runtime.windows(settings):
        run.system.settings = current
        run.timed_steps()


class Run:
    def __init__(self, runtime: Runtime, settings: NamdSettings) -> None:
        self.runtime = runtime
        self.tasks = _tasks(settings, runtime.pes)
        runtime.check_memory(self.tasks, 3 * self.tasks, shrink=f"atoms={settings.atoms}")
        self.system = System(settings, runtime)
        machine = runtime.machine
        self.kernels = costs.kernels(machine, max(self.system.atoms.mean(), 1), settings.pair_flops)
        self.codec = Codec(costs.COMPRESSED_SHARE, costs.COMPRESS_CYCLES_PER_BYTE / machine.node.clock)
        self.now = 0.0
        self.surveyed = 0.0  # steps whose idle time is still to be charged
        runtime.tracing = settings.traced
        runtime.class_names = ("short-range", "PME")
        runtime.details["patch_grid"] = list(self.system.grid.shape)
        if layout := self.system.layout:
            runtime.details["pme_grid"] = list(layout.grid)
            runtime.details["pme_pencil_grid" if layout.pencils else "pme_slabs"] = list(
                layout.counts[: 2 + layout.pencils]
            )

    def settle(self) -> None:
        """NAMD's start: split at step F, place greedily at 2F, and refine at 3F and 4F."""
        system, first = self.system, self.system.settings.first_ldb_step
        if system.settings.balancer == "none":
            return
        # Compression needs persistent channels, which are set up once the computes have found their places.
        system.settings = system.settings.model_copy(update={"compress_short": False, "compress_long": False})
        measured = self._measure(2 * first)
        load = system.split(measured.load(system.computes.chares), measured.pe_load.mean())
        self._balance(measured, "greedy", load)
        for _ in range(2):
            del measured
            measured = self._measure(first)
            self._balance(measured, "refine")

    def timed_steps(self) -> None:
        runtime, settings = self.runtime, self.system.settings
        balances, period = settings.balancer != "none", settings.ldb_period
        if not settings.load_drift:
            steps = runtime.steps(settings.steps_per_cycle)
            segment = self._run(steps)
            if balances and steps >= period:
                cost = self._balance(segment, "refine")
                runtime.spend(cost * (steps // period - 1))
        else:
            left = runtime.steps(period)
            while left:
                span = min(left, period)
                windows = math.ceil(span * settings.load_drift / 1000 / DRIFT_PER_WINDOW)
                windows = max(windows, 2) if not runtime.full else span
                windows = min(windows, math.ceil(span / settings.steps_per_cycle))
                for _ in range(windows):
                    segment = self._run(span / windows)
                if balances and span == period:
                    self._balance(segment, "refine", timed=True)
                left -= span
        runtime.details["movable_computes"] = len(self.system.computes.chares)
        runtime.details["ns_per_day"] = round(settings.timestep * 1e-6 * 86_400 / runtime.step_s, 3)

    def _measure(self, steps: int) -> Segment:
        runtime, settings = self.runtime, self.system.settings
        if runtime.full:
            return runtime.run(self._step(steps), schedule.whole_cycle(settings, steps), timed=False)
        runtime.shortcut("The steps before the load is balanced are added up, not simulated; total_s may be 7% off.")
        self.surveyed += steps
        return runtime.survey(self._step(steps), schedule.sample_of_cycle(settings, steps))

    def _run(self, steps: float) -> Segment:
        runtime, settings = self.runtime, self.system.settings
        cycle = settings.steps_per_cycle
        if runtime.full and not settings.load_drift:
            runtime.check_memory(steps=steps)
            plan = schedule.every_step(round(steps))
        elif runtime.full or self.tasks * cycle <= AFFORDABLE_TASKS:
            plan = schedule.whole_cycle(settings, steps)
            if not runtime.full and steps != cycle:
                runtime.shortcut(f"One cycle of {cycle} steps stands for all that have the same loads.")
        else:
            plan = schedule.sample_of_cycle(settings, steps, int(AFFORDABLE_TASKS / self.tasks))
            runtime.shortcut(f"{len(plan.numbers)} steps, with each kind among them, stand for the cycle of {cycle}.")
        if settings.load_drift and not runtime.full:
            runtime.shortcut(f"Drifting loads are held still while they change by up to {DRIFT_PER_WINDOW:.0%}.")
        segment = runtime.run(self._step(steps), plan)
        # In the surveyed steps the busiest PE is taken to have waited as long as it does now.
        runtime.spend(self.surveyed * max(segment.seconds / segment.steps - segment.pe_load.max(), 0))
        self.surveyed = 0.0
        return segment

    def _step(self, steps: float) -> Step:
        """The template of the next so many steps."""
        self.now += steps
        return Step(self.system, self.kernels, self.codec, self.now - steps / 2)

    def _balance(self, measured: Segment, strategy: str, load: np.ndarray | None = None, timed: bool = False) -> float:
        system, settings = self.system, self.system.settings
        return self.runtime.balance(
            system.computes.chares,
            measured,
            strategy,
            load=load,
            reads=system.computes.reads,
            held=system.pinned_reads(),
            copies=measured.chares("proxy"),
            allowed=system.open_pes(),
            group_size=settings.hybrid_group_size if settings.balancer == "hybrid" else None,
            timed=timed,
        )


def _tasks(settings: NamdSettings, pes: int) -> float:
    """About how many tasks a step has once it is balanced, before any array is made."""
    grid, layout = patch_grid(settings, pes), pme_layout(settings, pes)
    computes = grid.count * (1.6 * len(half_shell(grid)) + 5)
    proxies = min(computes, 8 * grid.count + 4 * pes)
    messages = 0.0
    if layout:
        reach = settings.patch_size - settings.cutoff + settings.pme_order
        sides = zip(grid.edges[: 1 + layout.pencils], layout.counts, settings.widths, strict=False)
        overlapped = math.prod(min(count, (edge + reach) / width * count + 1) for edge, count, width in sides)
        messages = 2 * (grid.count * overlapped + (1 + layout.pencils) * math.prod(layout.counts))
    return computes + 3 * proxies + 30 * grid.count + messages
