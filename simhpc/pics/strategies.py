"""How far each strategy moves one control point, given the times measured along it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simhpc.pics.points import DEGREES, ControlPoint
from simhpc.pics.walk import Advice

SHORT_GRID = 16  # on a grid of so few values each is far from the next, and a blind stride is likely to be wasted
STEEP = 0.25  # time falls steeply if it falls by this share from one such value to the next
FEWEST_SAMPLES, LATEST_SAMPLES = 5, 10  # a polynomial needs so many samples, and is fitted to at most so many


class Stride(NamedTuple):
    position: int  # the next one to try
    how: str = ""  # how it was chosen, for the move's reason


@dataclass(frozen=True)
class LineSamples:
    """The times of the configurations that differ from the best one in a single point."""

    point: ControlPoint
    here: float  # the best configuration's position
    times: dict[float, float]  # by position, oldest first; `here` is among them
    visited: frozenset[float]  # positions that any trial has had, whatever the other points were
    directions: Sequence[int]  # the sign of each move of this point so far
    margin: float  # relative differences within this are ties

    @property
    def short(self) -> bool:
        return len(self.point.grid) <= SHORT_GRID

    def gaining(self, sign: int) -> bool:
        """Whether time was still falling steeply on the way here."""
        behind = self.beyond(-sign)
        return bool(behind) and self.excess(behind[0]) > STEEP * self.distance(behind[0])

    def beyond(self, sign: int) -> list[float]:
        """The measured positions on one side, nearest first."""
        return sorted((position for position in self.times if (position - self.here) * sign > 0), reverse=sign < 0)

    def visited_past(self, start: float, sign: int) -> list[float]:
        """The visited positions on one side of `start`, nearest first."""
        return sorted((position for position in self.visited if (position - start) * sign > 0), reverse=sign < 0)

    def gap(self, sign: int) -> range:
        """The unmeasured positions between the best one and the next measured one, or the end of the grid."""
        ahead, measured = self.point.positions_past(self.here, sign), self.beyond(sign)
        return ahead[: math.ceil((measured[0] - ahead.start) * sign)] if measured else ahead

    def excess(self, position: float) -> float:
        """By what share a position is slower than the best one."""
        return self.times[position] / self.times[self.here] - 1

    def distance(self, position: float) -> float:
        return abs(self.point.scale(position) - self.point.scale(self.here))

    def nearest(self, gap: range, distance: float) -> int:
        """The position in `gap` closest to this distance from the best one."""
        after = bisect_left(gap, distance, key=self.distance)
        return min(gap[max(after - 1, 0) : after + 1], key=lambda position: abs(self.distance(position) - distance))


def stride(line: LineSamples, sign: int, advice: Advice | None) -> Stride | None:
    """The next position to try on one side; None when that side is settled."""
    if not (gap := line.gap(sign)):
        return None
    strategy = line.point.strategy
    if strategy == "perf_guide":
        return _guided(line, gap, sign, advice)
    if strategy == "bisearch":
        return Stride(gap[(len(gap) - 1) // 2], "halving the interval")
    if strategy in ("linear", "exponential"):
        velocity = _velocity([*line.directions, sign], strategy)
        # Past the gap lies a slower configuration or the bound: go half-way to the one, all the way to the other.
        reach = min(velocity, (len(gap) + 1) // 2 if line.beyond(sign) else len(gap))
        return Stride(gap[reach - 1], f"{reach} units at once" if reach > 1 else "")
    return Stride(gap[0])


def _velocity(directions: Sequence[int], strategy: str) -> int:
    velocity = 1
    for before, after in pairwise(directions):
        if strategy == "linear":
            velocity = max(1, velocity + before * after)
        else:
            velocity = velocity * 2 if before == after else max(1, velocity // 2)
    return velocity


def fitted_minimum(line: LineSamples) -> int | None:
    """For the polynomial strategies: the position where the fit of the latest samples is lowest."""
    point = line.point
    samples = [(position, time) for position, time in line.times.items() if math.isfinite(time)][-LATEST_SAMPLES:]
    if point.strategy not in DEGREES or len(samples) < FEWEST_SAMPLES:
        return None
    positions, times = np.array(samples).T
    fit = np.polynomial.Polynomial.fit(positions, times / times.min(), DEGREES[point.strategy], full=True)[0]
    return int(np.argmin(fit(np.arange(len(point.grid)))))


def _guided(line: LineSamples, gap: range, sign: int, advice: Advice | None) -> Stride | None:
    """Go half-way into what no trial has seen; once the best is bracketed, follow a parabola."""
    near, far = line.beyond(sign), line.beyond(-sign)
    if near and len(line.point.grid) > 8 and possible_gain(line, sign) < line.margin:
        return None
    if near and far and math.isfinite(line.excess(near[0]) + line.excess(far[0])):
        a, b = line.distance(near[0]), line.distance(far[0])
        rise_a, rise_b = line.excess(near[0]), line.excess(far[0])
        if (bend := rise_a * b + rise_b * a) > 0:
            vertex = (rise_b * a * a - rise_a * b * b) / (2 * bend)
            # A lopsided bracket puts the vertex beside the best again and again, so keep a distance.
            return Stride(line.nearest(gap, max(vertex, a / 3)), "narrowing in on the minimum")
    visited = line.visited_past(line.here, sign)
    edge = visited[0] if visited else gap[-1]
    position = line.nearest(gap, line.distance(edge) * (0.51 if advice else 0.5))  # advice rounds up
    if line.short:
        # One value, and one more for each doubling by which the diagnosis is past its limit.
        reach = int(math.log2(advice.strength or 2 ** len(gap))) if advice else int(line.gaining(sign))
        if reach < gap.index(position):
            return Stride(gap[reach], f"{reach + 1} values at once" if reach else "")
    return Stride(position, "" if position == gap[0] else "half-way into the untried range")


def possible_gain(line: LineSamples, sign: int) -> float:
    """Roughly what share of the time the gap on one side could save, if time is convex along the line."""
    near, far = line.beyond(sign), line.beyond(-sign)
    if not near:
        return math.inf
    width = line.distance(near[0])
    if far:
        # The slope on the other side cannot steepen, and a smooth minimum gives back most of that bound.
        return line.excess(far[0]) / line.distance(far[0]) * width / 3
    if len(near) > 1 and math.isfinite(line.excess(near[1])):
        slope = (line.excess(near[1]) - line.excess(near[0])) / (line.distance(near[1]) - width)
        return (slope * width - line.excess(near[0])) / 3
    return math.inf
