"""A NAMD run: its first balancing passes, and then the timed steps."""

import math
from collections.abc import Callable

import numpy as np

from simhpc import Program, Runtime, Segment
from simhpc.apps.namd import schedule
from simhpc.apps.namd.parameters import NamdSettings
from simhpc.apps.namd.patches import half_shell, patch_grid
from simhpc.apps.namd.pme_layout import pme_layout
from simhpc.apps.namd.step import StepWriter
from simhpc.apps.namd.system import System

AFFORDABLE_TASKS = 6_000_000  # a cycle with more is sampled
DRIFT_PER_SEGMENT = 0.04  # the most that loads change, in the mean, over the steps that one segment stands for


def charm(runtime: Runtime, settings: NamdSettings) -> None:
    run = NamdRun(runtime, settings)
    run.first_balancing()
    for current in runtime.windows(settings):
        run.system.settings = current
        if current.load_drift:
            run.drifting_steps()
        else:
            run.steady_steps()
        runtime.details["movable_computes"] = len(run.system.computes.chares)
        runtime.details["ns_per_day"] = round(current.timestep * 1e-6 * 86_400 / runtime.step_s, 3)


class NamdRun:
    def __init__(self, runtime: Runtime, settings: NamdSettings) -> None:
        self.runtime = runtime
        self.tasks = _estimated_tasks(settings, runtime.pes)
        runtime.check_memory(self.tasks, 3 * self.tasks, shrink=f"atoms={settings.atoms}")
        self.system = System(settings, runtime)
        self.steps_done = 0.0
        self.surveyed = 0.0  # steps whose idle time is still to be charged
        runtime.tracing = settings.traced
        runtime.class_names = ("short-range", "PME")
        runtime.details["patch_grid"] = list(self.system.grid.shape)
        if layout := self.system.layout:
            runtime.details["pme_grid"] = list(layout.grid)
            if layout.pencils:
                runtime.details["pme_pencil_grid"] = list(layout.counts)
            else:
                runtime.details["pme_slabs"] = list(layout.counts[:2])

    def first_balancing(self) -> None:
        """With F as `first_ldb_step`: split at step F, place greedily at 2F, and refine at 3F and 4F."""
        system, first = self.system, self.system.settings.first_ldb_step
        if system.settings.balancer == "none":
            return
        # Compression needs persistent channels, which are set up once the computes have found their places.
        system.settings = system.settings.model_copy(update={"compress_short": False, "compress_long": False})
        measured = self._measure(2 * first)
        load = system.split(measured.load(system.computes.chares), measured.pe_load.mean())
        self._balance(measured, "greedy", load)
        del measured  # frees its memory
        for _ in range(2):
            self._balance(self._measure(first), "refine")

    def steady_steps(self) -> None:
        """Loads stay as they are, so one balancing pass stands for all."""
        settings = self.system.settings
        steps = self.runtime.steps(settings.steps_per_cycle)
        segment = self._time(steps)
        if settings.balancer != "none" and (passes := steps // settings.ldb_period):
            self.runtime.spend(self._balance(segment, "refine") * (passes - 1))

    def drifting_steps(self) -> None:
        """Each balancing period is cut into segments, in which the loads are held still."""
        settings, period = self.system.settings, self.system.settings.ldb_period
        steps = self.runtime.steps(period)
        for start in range(0, steps, period):
            span = min(steps - start, period)
            segments = math.ceil(span / settings.steps_per_cycle)
            if not self.runtime.full:
                segments = min(segments, max(math.ceil(span * settings.load_drift / 1000 / DRIFT_PER_SEGMENT), 2))
            for _ in range(segments):
                segment = self._time(span / segments)
            if settings.balancer != "none" and span == period:
                self._balance(segment, "refine", timed=True)

    def _measure(self, steps: int) -> Segment:
        runtime, settings = self.runtime, self.system.settings
        if runtime.shortcut(
            "The steps before the load is balanced are added up, not simulated; total_s may be 7% off."
        ):
            self.surveyed += steps
            return runtime.survey(self._next(steps), schedule.sample_of_cycle(settings, steps))
        return runtime.run(self._next(steps), schedule.whole_cycle(settings, steps), timed=False)

    def _time(self, steps: float) -> Segment:
        runtime, settings = self.runtime, self.system.settings
        cycle = settings.steps_per_cycle
        if runtime.full and not settings.load_drift:
            runtime.check_memory(steps=steps)
            sample = schedule.every_step(round(steps))
        elif runtime.full or self.tasks * cycle <= AFFORDABLE_TASKS:
            sample = schedule.whole_cycle(settings, steps)
            if steps != cycle:
                runtime.shortcut(f"One cycle of {cycle} steps stands for all that have the same loads.")
        else:
            sample = schedule.sample_of_cycle(settings, steps, int(AFFORDABLE_TASKS / self.tasks))
            runtime.shortcut(f"{len(sample.numbers)} steps, with each kind among them, stand for the cycle of {cycle}.")
        if settings.load_drift:
            runtime.shortcut(f"Drifting loads are held still while they change by up to {DRIFT_PER_SEGMENT:.0%}.")
        segment = runtime.run(self._next(steps), sample)
        # In the surveyed steps the busiest PE is taken to have waited as long as it does now.
        runtime.spend(self.surveyed * max(segment.seconds / segment.steps - segment.pe_load.max(), 0))
        self.surveyed = 0.0
        return segment

    def _next(self, steps: float) -> Callable[[Program], None]:
        """What writes the next so many steps, with the loads that they have halfway through."""
        self.steps_done += steps
        halfway = self.steps_done - steps / 2
        return lambda program: StepWriter(program, self.system, halfway).write()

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
            allowed=system.allowed_pes(),
            group_size=settings.hybrid_group_size if settings.balancer == "hybrid" else None,
            timed=timed,
        )


def _estimated_tasks(settings: NamdSettings, pes: int) -> float:
    """About how many tasks a step has once it is balanced, before any array is made."""
    grid, layout = patch_grid(settings, pes), pme_layout(settings, pes)
    computes = grid.count * (1.6 * len(half_shell(grid)) + 5)
    proxies = min(computes, 8 * grid.count + 4 * pes)
    messages = 0.0
    if layout:
        reach = settings.patch_size - settings.cutoff + settings.pme_order
        cut_axes = 2 if layout.pencils else 1
        sides = zip(grid.edges[:cut_axes], layout.counts, settings.widths, strict=False)
        overlapped = math.prod(min(count, (edge + reach) / width * count + 1) for edge, count, width in sides)
        messages = 2 * (grid.count * overlapped + cut_axes * math.prod(layout.counts))
    return computes + 3 * proxies + 30 * grid.count + messages
