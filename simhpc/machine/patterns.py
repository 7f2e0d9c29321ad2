"""The geometry of each access pattern in cache lines: what it touches, and how soon it comes back.

Everything here is about one pass over one block of one array. Time is the fraction of that pass. Sizes are arrays
over distinct ranks, and a time may have one more axis in front.
"""

from typing import NamedTuple, Protocol

import numpy as np

from simhpc.machine.work import Access, Buckets, Gather, Size, Stencil, Stream, Strided

TINY = 1e-30
# Random gaps between two touches of a line are sampled in this many equally likely ranges.
_EDGES = np.linspace(0, 1, 33)[:, None]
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


class Pattern(Protocol):
    bytes: Size  # of the data itself
    references: Size
    lines: Size  # distinct ones
    irregular: Size  # the share of lines that a prefetcher can't foresee

    def reuses(self) -> list[tuple[Size, Size]]:
        """The touches of lines that the pass has touched before, as (how many, how long before)."""

    def footprint(self, time: Size) -> Footprint:
        """What a stretch of the pass touches."""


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


class _Stream:
    def __init__(self, access: Stream, line: int) -> None:
        self.bytes = access.bytes
        self.references = access.bytes / access.element
        self.lines = access.bytes / line
        self.irregular: Size = 0.0

    def reuses(self) -> list[tuple[Size, Size]]:
        return [(np.maximum(self.references - self.lines, 0), _ratio(1, self.references))]

    def footprint(self, time: Size) -> Footprint:
        return Footprint(np.maximum(self.lines * time, 1))


class _Strided:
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


class _Stencil:
    def __init__(self, access: Stencil, line: int, way: int) -> None:
        missing = (np.ones_like(access.point),) * (3 - len(access.shape))
        nx, ny, nz = (*access.shape, *missing)
        wx, wy, wz = (*(access.width or (3,) * len(access.shape)), *missing)
        ix, iy, iz = (np.maximum(n - w + 1, 0) for n, w in ((nx, wx), (ny, wy), (nz, wz)))
        self.line, self.depth, self.iy, self.iz = line, wz, iy, iz
        self.folding = _Convergents(nx * ny * access.point, way)
        self.points = ix * iy * iz
        self.row_lines = nx * access.point / line * (self.points > 0)
        # The rows touched while sweeping one row, one plane and the whole grid.
        if access.box:
            neighbours, self.rows = wx * wy * wz, (wy * wz, ny * wz, ny * nz)
        else:
            neighbours, self.rows = wx + wy + wz - 2, (wy + wz - 1, ny + iy * (wz - 1), ny * iz + iy * (wz - 1))
        self.references = self.points * neighbours * access.point / access.element
        self.lines = self.rows[2] * self.row_lines
        self.bytes = self.lines * line
        self.irregular: Size = 0.0

    def reuses(self) -> list[tuple[Size, Size]]:
        by_row = self.rows[0] * self.iy * self.iz * self.row_lines
        by_plane = self.rows[1] * self.iz * self.row_lines
        return [
            (np.maximum(self.references - by_row, 0), _ratio(1, self.points)),
            (np.maximum(by_row - by_plane, 0), _ratio(1, self.iy * self.iz)),
            (np.maximum(by_plane - self.lines, 0), _ratio(1, self.iz)),
        ]

    def footprint(self, time: Size) -> Footprint:
        planes = time * self.iz
        swept = planes * self.iy
        rows = (
            self.rows[0] * np.minimum(swept, 1)
            + self.depth * np.clip(swept - 1, 0, np.maximum(self.iy - 1, 0))
            + (self.rows[2] - self.rows[1]) * np.clip(_ratio(planes - 1, self.iz - 1), 0, 1)
        )
        lines = np.maximum(rows * self.row_lines, self.rows[0])
        return Footprint(lines, self.folding.spread(self.depth, lines / self.depth * self.line))


def _random_reuses(total: Size, count: Size, targets: Size) -> tuple[Size, Size]:
    """`total` returns among `count` touches that each pick one of `targets`, by the gap since the last pick."""
    reach = -np.expm1(-count / targets)
    gap = -targets * np.log1p(-(_EDGES[1:] + _EDGES[:-1]) / 2 * reach)
    time = np.minimum(_ratio(gap, count), 1)
    # A long gap fits into the pass less often than a short one.
    weight = 1 - time
    return total * _ratio(weight, weight.sum(axis=0)), time


class _Gather:
    def __init__(self, access: Gather, line: int) -> None:
        self.references = access.count * (access.bytes > 0)
        self.table = np.maximum(np.ceil(access.bytes / line), 1)
        self.width = np.maximum(access.element / line, 1)
        self.lines = self.footprint(1.0).lines
        self.bytes = self.lines * line
        self.irregular = 1 / self.width

    def reuses(self) -> list[tuple[Size, Size]]:
        touches = self.references * self.width
        return [_random_reuses(touches - self.lines, touches, self.table)]

    def footprint(self, time: Size) -> Footprint:
        return Footprint(self.table, 1.0, -np.expm1(-time * self.references * self.width / self.table))


class _Buckets:
    def __init__(self, access: Buckets, line: int) -> None:
        self.bytes = access.bytes
        self.references = access.bytes / access.element
        self.lines = access.bytes / line
        self.cursors = np.maximum(access.cursors, 1)
        self.irregular: Size = 1.0

    def reuses(self) -> list[tuple[Size, Size]]:
        return [_random_reuses(np.maximum(self.references - self.lines, 0), self.references, self.cursors)]

    def footprint(self, time: Size) -> Footprint:
        visited = -self.cursors * np.expm1(-time * self.references / self.cursors)
        advanced = (time * self.references - visited) * _ratio(self.lines, self.references)
        return scattered(np.minimum(visited + advanced, self.lines))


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
