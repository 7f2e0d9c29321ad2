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
# Lines that fall into sets at random are a sample of one in this many.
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
    return Footprint(lines * _SPARSE, 1.0, 1 / _SPARSE)


class Geometry(ABC):
    bytes: Size  # what the data counts for in a working set
    references: Size
    lines: Size  # distinct lines
    irregular: Size = 0.0  # the share of lines that a prefetcher can't foresee

    @abstractmethod
    def reuses(self) -> list[tuple[Size, Size]]:
        """The touches of lines that the pass has touched before, as (how many, how long before)."""

    @abstractmethod
    def footprint(self, time: Size) -> Footprint:
        """What this fraction of the pass touches."""

    def reuses_across_passes(self) -> tuple[Size, Size]:
        """The time from a line's last touch in a pass to its first in the next, as (share of the lines, time)."""
        return 1.0, 1.0


def _ratio(a: Size, b: Size) -> Size:
    return a / np.maximum(b, TINY)


def _gcd(a: Size, b: Size) -> np.ndarray:
    return np.gcd(np.fmod(a, 2.0**53).astype(np.int64), np.asarray(b).astype(np.int64))


class _StrideFolding:
    """Runs a stride apart fold onto one way of a cache, and those `period` runs apart land `drift` bytes apart.

    The periods with the least drift pile runs onto few sets. They are the convergents of the continued fraction of
    stride / way, which Euclid's algorithm lists.
    """

    def __init__(self, stride: Size, way: int) -> None:
        self.way = way
        drift = np.atleast_1d(np.round(stride) % way)
        last_drift, last_period, period = np.full_like(drift, way), np.zeros_like(drift), np.ones_like(drift)
        periods, drifts = [period], [drift]
        while (unfinished := drift > 0).any():
            quotient = np.where(unfinished, last_drift // np.maximum(drift, 1), 0)
            last_drift, drift = drift, np.where(unfinished, last_drift - quotient * drift, 0)
            last_period, period = period, np.where(unfinished, last_period + quotient * period, period)
            periods.append(period)
            drifts.append(drift)
        self.periods, self.drifts = np.array(periods)[:, None], np.array(drifts)[:, None]

    def spread(self, runs: Size, length: Size) -> Size:
        """The share of the sets under `runs` runs that each cover `length` bytes of whole lines."""
        covered = (self.periods * length + np.maximum(runs - self.periods, 0) * self.drifts).min(axis=0)
        return np.clip(covered / self.way, TINY, 1)


class _StreamGeometry(Geometry):
    def __init__(self, access: Stream, line: int) -> None:
        self.bytes = access.bytes
        self.references = access.bytes / access.element
        self.lines = access.bytes / line

    def reuses(self) -> list[tuple[Size, Size]]:
        return [(np.maximum(self.references - self.lines, 0), _ratio(1, self.references))]

    def footprint(self, time: Size) -> Footprint:
        return Footprint(np.maximum(self.lines * time, 1))


class _StridedGeometry(Geometry):
    def __init__(self, access: Strided, line: int, way: int) -> None:
        self.access, self.line = access, line
        self.stride = np.maximum(access.stride, access.run)
        self.folding = _StrideFolding(self.stride, way)
        width = np.minimum(access.run * access.columns, self.stride)
        self.bytes = access.runs * width
        self.references = access.runs * access.columns * access.run / access.element
        # Runs start at multiples of this within a line.
        alignment = _gcd(self.stride, line)
        self.lines = access.runs * self._lines_of_run(width, alignment)
        run_alignment = np.where(access.columns > 1, _gcd(access.run, alignment), alignment)
        self.run_lines = self._lines_of_run(access.run, run_alignment)
        self.irregular = np.where(self.stride - access.run < line, 0, 1 / np.maximum(self.run_lines, 1))

    def _lines_of_run(self, length: Size, alignment: Size) -> Size:
        covered = np.ceil(length / alignment) * alignment + self.line - alignment
        return np.where(length > 0, np.minimum(covered, self.stride) / self.line, 0)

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


class _StencilGeometry(Geometry):
    def __init__(self, access: Stencil, line: int, way: int) -> None:
        # By axis, n counts the grid's points, w the stencil's and i the interior's. A missing axis has one point.
        missing: list[Size] = [np.ones_like(access.point)] * (3 - len(access.shape))
        nx, ny, nz = *access.shape, *missing
        widths: list[Size] = [*(access.width or [3] * len(access.shape))]
        wx, wy, wz = widths + missing
        ix, iy, iz = (np.maximum(n - w + 1, 0) for n, w in ((nx, wx), (ny, wy), (nz, wz)))
        self.line, self.depth, self.iy, self.iz = line, wz, iy, iz
        self.folding = _StrideFolding(nx * ny * access.point, way)
        self.points = ix * iy * iz
        row = np.where(self.points > 0, nx * access.point / line, 0)
        # Off its own row, a star leaves the ends of the rows alone.
        off_row = row if access.box else np.minimum(row, (ix * access.point + line - access.element) / line)
        # The lines touched while sweeping one row, one plane and the whole grid.
        if access.box:
            neighbours = wx * wy * wz
            self.streams = wy * wz
            self.plane_lines = row * ny * wz
            self.lines = row * ny * nz
        else:
            neighbours = wx + wy + wz - 2
            self.streams = wy + wz - 1
            own_plane = row * iy + off_row * (wy - 1)
            other_planes = off_row * iy * (wz - 1)
            self.plane_lines = own_plane + other_planes
            self.lines = own_plane * iz + other_planes
        self.row_lines = row + off_row * (self.streams - 1)
        self.references = self.points * neighbours * access.point / access.element
        self.bytes = nx * ny * nz * access.point

    def reuses(self) -> list[tuple[Size, Size]]:
        by_row, by_plane = self.row_lines * self.iy * self.iz, self.plane_lines * self.iz
        return [
            (np.maximum(self.references - by_row, 0), _ratio(1, self.points)),
            (np.maximum(by_row - by_plane, 0), _ratio(1, self.iy * self.iz)),
            (np.maximum(by_plane - self.lines, 0), _ratio(1, self.iz)),
        ]

    def footprint(self, time: Size) -> Footprint:
        planes = time * self.iz
        rows = planes * self.iy
        lines = (
            self.row_lines * np.minimum(rows, 1)
            + (self.plane_lines - self.row_lines) * np.clip(_ratio(rows - 1, self.iy - 1), 0, 1)
            + (self.lines - self.plane_lines) * np.clip(_ratio(planes - 1, self.iz - 1), 0, 1)
        )
        lines = np.maximum(lines, self.streams)
        # The runs in the stencil's planes may fold onto the same sets, until a whole plane joins them into one.
        spread = self.folding.spread(self.depth, lines / self.depth * self.line)
        return Footprint(lines, np.where(planes < 1, spread, 1))


class _RandomGeometry(Geometry):
    """Each touch picks a target at random. A target is picked `rate` times on average, with exponential gaps."""

    rate: Size
    touches: Size

    def _gaps(self) -> np.ndarray:
        return -np.log1p(_QUANTILES * np.expm1(-self.rate)) / np.maximum(self.rate, TINY)

    def reuses(self) -> list[tuple[Size, Size]]:
        gaps = self._gaps()
        # A long gap fits into the pass less often than a short one.
        weight = 1 - gaps
        return [(np.maximum(self.touches - self.lines, 0) * _ratio(weight, weight.sum(axis=0)), gaps)]


class _GatherGeometry(_RandomGeometry):
    def __init__(self, access: Gather, line: int) -> None:
        self.bytes = access.bytes
        self.references = np.where(access.bytes > 0, access.count, 0)
        self.table_lines = np.maximum(np.ceil(access.bytes / line), 1)
        width = np.maximum(access.element / line, 1)
        self.touches = self.references * width
        self.rate = self.touches / self.table_lines
        self.lines = self.footprint(1.0).lines
        self.irregular = 1 / width

    def footprint(self, time: Size) -> Footprint:
        return Footprint(self.table_lines, 1.0, -np.expm1(-time * self.rate))

    def reuses_across_passes(self) -> tuple[Size, Size]:
        gaps = self._gaps()
        touched_once = _ratio(self.rate * np.exp(-self.rate), -np.expm1(-self.rate))
        # The end of the pass falls into a long gap more often than into a short one.
        shares = np.vstack([(1 - touched_once) * _ratio(gaps, gaps.sum(axis=0)), touched_once])
        return shares, np.vstack([gaps, np.ones_like(touched_once)])


class _BucketsGeometry(_RandomGeometry):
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


def geometry_of(access: Access, line: int, way: int) -> Geometry:
    """The access as a cache sees it whose lines have `line` bytes and whose sets repeat every `way` bytes."""
    match access:
        case Stream():
            return _StreamGeometry(access, line)
        case Strided():
            return _StridedGeometry(access, line, way)
        case Stencil():
            return _StencilGeometry(access, line, way)
        case Gather():
            return _GatherGeometry(access, line)
        case Buckets():
            return _BucketsGeometry(access, line)
    raise TypeError(f"{type(access).__name__} is not an access pattern")
