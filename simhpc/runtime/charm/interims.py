"""Reports on a long segment while it is simulated, from which a search can see that a trial has lost."""

from collections.abc import Callable

import numpy as np

from simhpc.engine import survey
from simhpc.engine.model import UNFINISHED, Ends
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS
from simhpc.program.objects import Program
from simhpc.runtime.charm.segment import Segment, step_times
from simhpc.runtime.job import Interim

LEAST_INSTANCES = 10_000_000  # A shorter segment takes a few seconds, so little is to be saved.
SHARES = (0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75)  # of the steps; there is also a report at the end


class Interims:
    """The reports are the same however often it is called with the engine's latest `Ends`."""

    def __init__(self, program: Program, allocation: Allocation, clock_s: float, report: Callable[[Interim], None]):
        self._program, self._clock_s, self._report = program, clock_s, report
        self._steps = np.cumsum(program.weights)
        due = np.searchsorted(self._steps, np.multiply(SHARES, self._steps[-1]))
        self._due = np.union1d(due, [len(self._steps) - 1]).tolist()
        self._least_left_s = dict(zip(self._due, _least_left(program, allocation, self._due), strict=True))

    def __call__(self, ends: Ends) -> None:
        program, running = self._program, np.zeros(len(self._steps), bool)
        for entry in program.entries:
            if entry.tasks.watched:
                running[entry.when] |= ends[entry.tasks.index] == UNFINISHED
        while self._due and not running[: self._due[0] + 1].any():
            step = self._due.pop(0)
            seconds = float(step_times(program, ends)[: step + 1] @ program.weights[: step + 1])
            done, steps = float(self._steps[step]), float(self._steps[-1])
            self._report(Interim(done, steps, seconds, self._least_left_s[step], self._clock_s + seconds))


def _least_left(program: Program, allocation: Allocation, steps: list[int]) -> list[float]:
    """The seconds for which the busiest PE still has to work after each of these `steps`."""
    task_load = Segment(program, survey(program.graph, allocation), None).task_load
    left = np.zeros((len(steps), allocation.pes))
    for entry in program.entries:
        tasks = entry.tasks
        scale = 1 if tasks.scale is None else tasks.scale.mean(axis=1) if tasks.drifts else tasks.scale
        done = np.cumsum(entry.over_steps(tasks.loop.weights * scale))
        if done[-1]:
            left += np.outer(1 - done[steps] / done[-1], np.bincount(tasks.pe, task_load[tasks.span], allocation.pes))
    return list((left.max(axis=1) / PICOSECONDS).tolist())
