"""The totals of a window, which is the timed segments since the settings last changed."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from simhpc.machine.allocation import Allocation
from simhpc.pics import Window
from simhpc.program.graph import PICOSECONDS
from simhpc.program.mpi_record import CallPath
from simhpc.runtime.causes.critical_path import critical_path
from simhpc.runtime.charm.counters import pics_window
from simhpc.runtime.charm.segment import Segment
from simhpc.runtime.profile import Balancing

DRIFT_PARTS = 8
BALANCING = ("(balancing)",), "overhead"  # on the critical path


def _parts(segment: Segment) -> list[tuple[float, float]]:
    """The seconds and steps of a segment, in several parts if that shows how its loads drift apart."""
    weights = segment.program.weights
    if not segment.program.drifts or weights.max() > 1:
        return [(segment.seconds, segment.steps)]
    times = segment.step_times[weights > 0]
    return [(float(part.sum()), len(part)) for part in np.array_split(times, min(DRIFT_PARTS, len(times)))]


class TimedSteps:
    def __init__(self) -> None:
        self.seconds = 0.0  # with timed balancing
        self.error_s = 0.0
        self.steps = 0.0
        self.simulated_steps = 0
        self.balancing: Balancing | None = None
        self.last: Segment | None = None
        self.is_running = False  # whether the program's latest steps were among these
        self.critical_path: dict[tuple[CallPath, str], float] = defaultdict(float)  # if the segments have a history
        self._chained: Any = 0.0  # the work on it that the next needs, on the PE where it ends
        self._stepping = 0.0  # seconds without balancing
        self._busy: Any = 0.0  # of each PE
        self._load: Any = 0.0  # the same with overhead
        self._resource_seconds: Any = 0.0  # of each link, adapter and socket
        self._step_times: list[float] = []  # the mean of each part of a segment
        self._midpoints: list[float] = []  # of each part, in steps
        self._window: Window | None = None  # cached

    def add(self, segment: Segment) -> None:
        assert segment.outcome
        self._resource_seconds += segment.outcome.busy_s
        for seconds, steps in _parts(segment):
            self._step_times.append(seconds / steps)
            self._midpoints.append(self.steps + steps / 2)
            self.steps += steps
        self.seconds += segment.seconds
        self.error_s += segment.error_s
        self.simulated_steps += int(np.count_nonzero(segment.program.weights))
        self.last = segment
        self._stepping += segment.seconds
        self._busy += segment.by_pe(segment.tally.busy) / PICOSECONDS
        self._load += segment.pe_load * segment.steps
        self._window = None
        if history := segment.history:
            is_whole = (segment.program.weights == 1).all()
            path = critical_path(history, int(history.last[-1]), 0, None if is_whole else segment.seconds)
            for part, seconds in path.seconds.items():
                self.critical_path[part] += seconds
            self._chained = np.bincount([path.pe], [np.sum(self._chained) + path.chained_s], len(self._busy))

    def add_balancing(self, seconds: float) -> None:
        if self.critical_path:
            self.critical_path[BALANCING] += seconds
        self.seconds += seconds
        self.balancing = self.balancing or Balancing(seconds, tuple(self._step_times), tuple(self._midpoints))
        self._window = None

    @property
    def resource_seconds(self) -> Any:
        """Those of a mean segment, as the window is."""
        assert self.last
        return self._resource_seconds * self.last.steps / self.steps

    def window(self, allocation: Allocation, class_names: tuple[str, str]) -> Window:
        """The last segment's counts, with the PEs' times of a mean segment. Timed balancing is overhead."""
        assert self.last
        if not self._window:
            share = self.last.steps / self.steps
            # Background entries, such as a reduction's, may outlast the steps.
            stepping = max(self._stepping, self._load.max())
            wall, idle = max(self.seconds, stepping), stepping - self._load
            self._window = pics_window(
                self.last, allocation, class_names, wall * share, self._busy * share, idle * share
            )
            if self.critical_path:
                self._window = replace(self._window, critical_path=self._chained * share)
        return self._window
