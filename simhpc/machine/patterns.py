"""The geometry of each access pattern in cache lines: what it touches, and how soon it comes back.

Everything here is about one pass over one block of one array. Time is the fraction of that pass. Sizes are arrays
over distinct ranks, and a time may have one more axis in front.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from simhpc.machine.work import Access, Buckets, Gather, Size, Stencil, Stream, Strided

TINY = 1e-30
# Random gaps between two touches of a line are sampled at these quantiles.
_QUANTILES = (np.arange(32)[:, None] + 0.5) / 32
_SPARSE = 1024.0


class Footprint(NamedTuple):
    """`span` lines, laid evenly over the share `spread` of the sets, each touched with probability `density`."""

    span: Size
    spread: Size = 1.0
    density: Size = 1.0

    @property
    def lines(self) -> Size:
        return self.span * self.density


def scattered(lines: Size) -> Footprint:
    """Lines that fall into sets at random."""
    return Footprint(lines * _SPARSE, 1.0, 1 / _SPARSE)


class Pattern(ABC):
    bytes: Size  # what the data counts for in a working set
    references: Size
    lines: Size  # distinct ones
    irregular: Size = 0.0  # the share of lines that a prefetcher can't foresee

    @abstractmethod
    def reuses(self) -> list[tuple[Size, Size]]:
        """The touches of lines that the pass has touched before, as (how many, how long before)."""

    @abstractmethod
    def footprint(self, time: Size) -> Footprint:
        """What a stretch of the pass touches."""

    def laps(self) -> tuple[Size, Size]:
        """The time from a line's last touch in a pass to its first in the next, as (share of the lines, time)."""
        return 1.0, 1.0


def _ratio(a: Size, b: Size) -> Size:
    return a / np.maximum(b, TINY)


def _gcd(a: Size, b: Size) -> np.ndarray:
    return np.gcd(np.fmod(a, 2.0**53).astype(np.int64), np.asarray(b).astype(np.int64))


class _Convergents:
    """Runs a stride apart fold onto one way of a cache, and those `period` runs apart land `drift` bytes apart.

    Euclid's algorithm lists the periods with the least drift, which are the ones that pile runs onto few sets.
    """

    def __init__(self, stride: Size, way: int) -> None:
        self.way = way
        drift = np.atleast_1d(np.round(stride) % way)
        last_drift, last_period, period = np.full_like(drift, way), np.zeros_like(drift), np.ones_like(drift)
        periods, drifts = [period], [drift]
        while (live := drift > 0).any():
            quotient = np.where(live, last_drift // np.maximum(drift, 1), 0)
            last_drift, drift = drift, np.where(live, last_drift - quotient * drift, 0)
            last_period, period = period, np.where(live, last_period + quotient * period, period)
            periods.append(period)
            drifts.append(drift)
        self.period, self.drift = np.array(periods)[:, None], np.array(drifts)[:, None]

    def spread(self, runs: Size, length: Size) -> Size:
        """The share of the sets under `runs` runs that each cover `length` bytes of whole lines."""
        covered = (self.period * length + np.maximum(runs - self.period, 0) * self.drift).min(axis=0)
        return np.clip(covered / self.way, TINY, 1)


class _Stream(Pattern):
    def __init__(self, access: Stream, line: int) -> None:
        self.bytes = access.bytes
        self.references = access.bytes / access.element
        self.lines = access.bytes / line

    def reuses(self) -> list[tuple[Size, Size]]:
        return [(np.maximum(self.references - self.lines, 0), _ratio(1, self.references))]

    def footprint(self, time: Size) -> Footprint:
        return Footprint(np.maximum(self.lines * time, 1))


class _Strided(Pattern):
    def __init__(self, access: Strided, line: int, way: int) -> None:
        self.access, self.line = access, line
        self.stride = np.maximum(access.stride, access.run)
        self.folding = _Convergents(self.stride, way)
        width = np.minimum(access.run * access.columns, self.stride)
        self.bytes = access.runs * width
        self.references = access.runs * access.columns * access.run / access.element
        # Runs start at multiples of this within a line.
        alignment = _gcd(self.stride, line)
        self.lines = access.runs * self._lines_of_run(width, alignment)
        self.run_lines = self._lines_of_run(
            access.run, np.where(access.columns > 1, _gcd(access.run, alignment), alignment)
        )
        self.irregular = np.where(self.stride - access.run < line, 0, 1 / np.maximum(self.run_lines, 1))

    def _lines_of_run(self, length: Size, alignment: Size) -> Size:
        covered = np.ceil(length / alignment) * alignment + self.line - alignment
        return np.minimum(covered, self.stride) / self.line * (length > 0)

    def reuses(self) -> list[tuple[Size, Size]]:
        touches = self.access.runs * self.access.columns * self.run_lines
        return [
            (np.maximum(self.references - touches, 0), _ratio(1, self.references)),
            (np.maximum(touches - self.lines, 0), _ratio(1, self.access.columns)),
        ]

    def footprint(self, time: Size) -> Footprint:
        access = self.access
        columns = time * access.columns
        runs = access.runs * np.minimum(columns, 1)
        later_columns = np.clip(_ratio(columns - 1, access.columns - 1), 0, 1)
        run_lines = self.run_lines + later_columns * (_ratio(self.lines, access.runs) - self.run_lines)
        spread = self.folding.spread(runs, np.maximum(run_lines, 1) * self.line)
        return Footprint(np.maximum(runs * run_lines, 1), spread)


class _Stencil(Pattern):
    def __init__(self, access: Stencil, line: int, way: int) -> None:
        missing: list[Size] = [np.ones_like(access.point)] * (3 - len(access.shape))
        nx, ny, nz = [*access.shape, *missing]
        width: list[Size] = [*(access.width or [3] * len(access.shape))]
        wx, wy, wz = width + missing
        ix, iy, iz = (np.maximum(n - w + 1, 0) for n, w in ((nx, wx), (ny, wy), (nz, wz)))
        self.line, self.depth, self.iy, self.iz = line, wz, iy, iz
        self.folding = _Convergents(nx * ny * access.point, way)
        self.points = ix * iy * iz
        row = nx * access.point / line * (self.points > 0)
        # Off its own row, a star leaves the ends of the rows alone.
        inner = row if access.box else np.minimum(row, (ix * access.point + line - access.element) / line)
        # The lines touched while sweeping one row, one plane and the whole grid.
        if access.box:
            neighbours, self.streams = wx * wy * wz, wy * wz
            self.of_plane, self.lines = row * ny * wz, row * ny * nz
        else:
            neighbours, self.streams = wx + wy + wz - 2, wy + wz - 1
            middle, outer = row * iy + inner * (wy - 1), inner * iy * (wz - 1)
            self.of_plane, self.lines = middle + outer, middle * iz + outer
        self.of_row = row + inner * (self.streams - 1)
        self.references = self.points * neighbours * access.point / access.element
        self.bytes = nx * ny * nz * access.point

    def reuses(self) -> list[tuple[Size, Size]]:
        by_row, by_plane = self.of_row * self.iy * self.iz, self.of_plane * self.iz
        return [
            (np.maximum(self.references - by_row, 0), _ratio(1, self.points)),
            (np.maximum(by_row - by_plane, 0), _ratio(1, self.iy * self.iz)),
            (np.maximum(by_plane - self.lines, 0), _ratio(1, self.iz)),
        ]

    def footprint(self, time: Size) -> Footprint:
        planes = time * self.iz
        rows = planes * self.iy
        lines = (
            self.of_row * np.minimum(rows, 1)
            + (self.of_plane - self.of_row) * np.clip(_ratio(rows - 1, self.iy - 1), 0, 1)
            + (self.lines - self.of_plane) * np.clip(_ratio(planes - 1, self.iz - 1), 0, 1)
        )
        lines = np.maximum(lines, self.streams)
        # The stretches in the stencil's planes may fold onto the same sets, until they join up into one.
        return Footprint(
            lines, np.where(planes < 1, self.folding.spread(self.depth, lines / self.depth * self.line), 1)
        )


class _Random(Pattern):
    """Each touch picks one of some targets, `rate` times each on average, so gaps are exponential."""

    rate: Size
    touches: Size

    def _gaps(self) -> np.ndarray:
        return -np.log1p(_QUANTILES * np.expm1(-self.rate)) / np.maximum(self.rate, TINY)

    def reuses(self) -> list[tuple[Size, Size]]:
        gaps = self._gaps()
        # A long gap fits into the pass less often than a short one.
        weight = 1 - gaps
        return [(np.maximum(self.touches - self.lines, 0) * _ratio(weight, weight.sum(axis=0)), gaps)]


class _Gather(_Random):
    def __init__(self, access: Gather, line: int) -> None:
        self.bytes = access.bytes
        self.references = access.count * (access.bytes > 0)
        self.table = np.maximum(np.ceil(access.bytes / line), 1)
        width = np.maximum(access.element / line, 1)
        self.touches = self.references * width
        self.rate = self.touches / self.table
        self.lines = self.footprint(1.0).lines
        self.irregular = 1 / width

    def footprint(self, time: Size) -> Footprint:
        return Footprint(self.table, 1.0, -np.expm1(-time * self.rate))

    def laps(self) -> tuple[Size, Size]:
        gaps = self._gaps()
        touched_once = _ratio(self.rate * np.exp(-self.rate), -np.expm1(-self.rate))
        # The end of the pass falls into a long gap more often than into a short one.
        shares = np.vstack([(1 - touched_once) * _ratio(gaps, gaps.sum(axis=0)), touched_once])
        return shares, np.vstack([gaps, np.ones_like(touched_once)])


class _Buckets(_Random):
    def __init__(self, access: Buckets, line: int) -> None:
        self.bytes = access.bytes
        self.touches = self.references = access.bytes / access.element
        self.lines = access.bytes / line
        self.cursors = np.maximum(np.minimum(access.cursors, self.lines), 1)
        self.rate = self.references / self.cursors
        self.irregular = 1.0

    def footprint(self, time: Size) -> Footprint:
        visited = -self.cursors * np.expm1(-time * self.rate)
        advanced = (time * self.references - visited) * _ratio(self.lines, self.references)
        return Footprint(self.lines, 1.0, np.minimum(_ratio(visited + advanced, self.lines), 1))


def pattern(access: Access, line: int, way: int) -> Pattern:
    """The access as a cache sees it whose lines have `line` bytes and whose sets repeat every `way` bytes."""
    match access:
        case Stream():
            return _Stream(access, line)
        case Strided():
            return _Strided(access, line, way)
        case Stencil():
            return _Stencil(access, line, way)
        case Gather():
            return _Gather(access, line)
        case Buckets():
            return _Buckets(access, line)
    raise TypeError(f"{type(access).__name__} is not an access pattern")
