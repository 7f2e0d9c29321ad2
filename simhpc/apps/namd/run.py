"""A NAMD run: its first balancing passes, and then the timed steps."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from simhpc import Program, Runtime, Segment
from simhpc.apps.namd.parameters import NamdSettings
from simhpc.apps.namd.patches import half_shell, patch_grid
from simhpc.apps.namd.pme_layout import pme_layout
from simhpc.apps.namd.step import StepWriter
from simhpc.apps.namd.system import System

DRIFT_PER_SEGMENT = 0.04  # the most that loads change, in the mean, over the steps of one segment
DRIFT_ERROR = DRIFT_PER_SEGMENT / 8  # of taking the middle of such a change, if another PE becomes the busiest in it
SURVEY_TOLERANCE = 0.015  # of the total time; steps whose survey may be further off are simulated
SURVEYED = "The steps before the load is balanced are added up, unless that could put total_s over 1.5% off."


class Surveyed(NamedTuple):
    build: Callable[[Program], None]
    steps: int
    load: float  # of the busiest PE in a step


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
        tasks = _estimated_tasks(settings, runtime.pes)
        runtime.check_memory(tasks, 3 * tasks, shrink=f"atoms={settings.atoms}")
        self.system = System(settings, runtime)
        self.steps_done, self.unsplit_s = 0, 0.0
        self.surveyed: list[Surveyed] = []  # whose idle time is still to be charged
        # Every segment starts with a step that counts for nothing, in which the PEs drift apart as in a long run.
        self.cycles: dict[str, Any] = {"period": settings.steps_per_cycle, "warm_up": 1}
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
        measured = self._measure_unsplit(2 * first)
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
            cycles = segments = math.ceil(span / settings.steps_per_cycle)
            needed = max(math.ceil(span * settings.load_drift / 1000 / DRIFT_PER_SEGMENT), 2)
            held = f"Drifting loads are held still while they change by up to {DRIFT_PER_SEGMENT:.0%}."
            if needed < cycles and self.runtime.shortcut(held, error=DRIFT_ERROR):
                segments = needed
            borders = np.minimum(np.arange(segments + 1) * cycles // segments * settings.steps_per_cycle, span)
            for first, end in pairwise(borders.tolist()):
                segment = self._time(end - first)
            if settings.balancer != "none" and span == period:
                self._balance(segment, "refine", timed=True)

    def _measure_unsplit(self, steps: int) -> Segment:
        """These steps are unlike all later ones. Mostly their busiest PE never waits, which the first two show.

        Those have a cold start and a step of the heaviest kind, so the others wait no more.
        """
        runtime, build = self.runtime, partial(_write_step, self.system, self._advance(steps))
        if not runtime.shortcut(SURVEYED):
            segment = runtime.run(build, steps, timed=False, **self.cycles)
            self.unsplit_s = segment.seconds
            return segment
        segment, extra_s, error_s = runtime.survey(build, steps, **self.cycles), 0.0, 0.0
        if runtime.needs_total:
            first_steps = runtime.rehearse(build, 2)
            waiting = max(first_steps.seconds / first_steps.steps / first_steps.pe_load.max() - 1, 0) / 2
            extra_s = error_s = waiting * segment.seconds
            if waiting >= SURVEY_TOLERANCE:
                seconds, error_s = self._rehearsed(build, steps)
                extra_s = seconds - segment.seconds
        runtime.spend(extra_s, error_s=error_s)
        self.unsplit_s = segment.seconds + extra_s
        return segment

    def _rehearsed(self, build: Callable[[Program], None], steps: int) -> tuple[float, float]:
        """The time of so many steps, and its error. As with the timed steps, one cycle stands for all."""
        simulated = min(steps, self.system.settings.steps_per_cycle)
        segment = self.runtime.rehearse(build, simulated, **self.cycles)
        return segment.seconds * steps / simulated, segment.error_s * steps / simulated

    def _measure(self, steps: int) -> Segment:
        runtime, system, halfway = self.runtime, self.system, self._advance(steps)
        if not runtime.shortcut(SURVEYED):
            return runtime.run(partial(_write_step, system, halfway), steps, timed=False, **self.cycles)
        segment = runtime.survey(partial(_write_step, system, halfway), steps, **self.cycles)
        as_placed = copy(system)  # the balancer is about to move the computes
        as_placed.computes = replace(system.computes, chares=copy(system.computes.chares))
        self.surveyed.append(Surveyed(partial(_write_step, as_placed, halfway), steps, segment.pe_load.max()))
        return segment

    def _time(self, steps: int) -> Segment:
        build, cycle = partial(_write_step, self.system, self._advance(steps)), self.system.settings.steps_per_cycle
        segment = self.runtime.run(build, steps, **self.cycles)
        if self.surveyed:
            will_do = steps >= cycle or not self.runtime.needs_total
            self._charge_surveyed(segment if will_do else self.runtime.rehearse(build, cycle, **self.cycles))
        return segment

    def _charge_surveyed(self, timed: Segment) -> None:
        """A survey has charged the busiest PE's load. The first timed steps show how long it may have waited too.

        A step with a worse balance is no quicker than those, and its busiest PE waits no longer than theirs.
        """
        step_s = timed.seconds / timed.steps
        wait = max(step_s - timed.pe_load.max(), 0)
        total_s = timed.seconds + sum(steps * max(load, step_s) for _, steps, load in self.surveyed)
        allowed = SURVEY_TOLERANCE * (self.unsplit_s + total_s)
        for build, steps, load in self.surveyed:
            low, high = max(load, step_s), load + wait
            seconds, error_s = steps * (low + high) / 2, steps * abs(high - low) / 2
            if error_s > allowed and self.runtime.needs_total:
                seconds, error_s = self._rehearsed(build, steps)
            allowed -= error_s
            self.runtime.spend(seconds - steps * load, error_s=error_s)
        self.surveyed = []

    def _advance(self, steps: int) -> float:
        """Returns the middle of the next so many steps, whose loads they are all given."""
        self.steps_done += steps
        return self.steps_done - steps / 2

    def _balance(self, measured: Segment, strategy: str, load: np.ndarray | None = None, timed: bool = False) -> float:
        system, settings = self.system, self.system.settings
        return self.runtime.balance(
            system.computes.chares,
            measured,
            strategy,
            load=load,
            noise=system.load_noise,
            reads=system.computes.reads,
            held=system.pinned_reads(),
            allowed=system.allowed_pes(),
            group_size=settings.hybrid_group_size if settings.balancer == "hybrid" else None,
            timed=timed,
        )


def _write_step(system: System, now: float, program: Program) -> None:
    StepWriter(program, system, now).write()


def _estimated_tasks(settings: NamdSettings, pes: int) -> float:
    """About how many tasks a step has once it is balanced, before any array is made."""
    grid, layout = patch_grid(settings, pes), pme_layout(settings, pes)
    computes = grid.count * (1.6 * len(half_shell(grid)) + 5)
    proxies = min(computes, 8 * grid.count + 4 * pes)
    messages = 0.0
    if settings.gbis:  # three more passes, and between them two exchanges with every proxy
        computes, messages = 4 * computes, 6 * proxies
    if layout:
        reach = settings.patch_size - settings.cutoff + settings.pme_order
        cut_axes = 2 if layout.pencils else 1
        sides = zip(grid.edges[:cut_axes], layout.counts, settings.widths, strict=False)
        overlapped = math.prod(min(count, (edge + reach) / width * count + 1) for edge, count, width in sides)
        messages = 2 * (grid.count * overlapped + cut_axes * math.prod(layout.counts))
    return computes + 3 * proxies + 30 * grid.count + messages
