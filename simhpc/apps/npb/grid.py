"""The 3D arrays of BT, SP and LU: how an axis is split, and the access patterns of a loop over a box of points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.npb.common import Settings
from simhpc.machine.work import Access, Loop, Mode, Size, Stencil, Stream, Strided, Work

AXES = "xyz"
SMALLEST_PART = 3  # points along an axis; the benchmarks abort below it
# Bytes of padding that come in with a row, on average, as its ends fall anywhere in lines of 64 B.
ROW_ENDS = 56
# Operations that small boxes feel, set from cachegrind's instruction counts on classes S to A.
ROW_START = 2  # finding the start of a row in one array
MOVE = 3  # copying a double: a load, a store and an index

Box = Sequence[Size]  # points along x, y and z


def split(points: int, parts: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The size of each part of an axis, with and without the grid's two boundary points."""
    part = np.arange(parts)
    sizes = points // parts + (part < points % parts)
    return sizes, sizes - (part == 0) - (part == parts - 1)


def volume(box: Box) -> Size:
    return box[0] * box[1] * box[2]


def along(box: Box, axis: int, points: Size) -> Box:
    """The box with another length on one axis."""
    return [points if other == axis else size for other, size in enumerate(box)]


def turning(accesses: Sequence[Access], farthest: Size, nearest: Size = 0, times: Size = 1) -> list[Loop]:
    """A loop that runs against the order of the one before, and so meets the warmest data first."""
    shares = 1 / 8, 3 / 8, 5 / 8, 7 / 8
    return [Loop(accesses, times=times / len(shares), working_set=nearest + (farthest - nearest) * s) for s in shares]


def grid_work(settings: Settings, *accesses: Access | Loop, copied: Size = 0, **arithmetic: Size) -> Work:
    """Nested loops over boxes, which besides their arithmetic start rows and copy so many bytes."""
    operations = ROW_START * sum(_rows(access) for access in accesses) + MOVE * copied / 8
    return settings.work(accesses=accesses, operations=operations, **arithmetic)


def _rows(access: Access | Loop) -> Size:
    rows: Size = 1
    match access:
        case Loop():
            return access.times * sum(_rows(inner) for inner in access.accesses)
        case Stencil(shape=(_, ny, nz), width=(_, wy, wz)):
            rows = (ny - wy + 1) * (nz - wz + 1)
        case Strided():
            rows = np.where(access.columns > 1, access.columns, access.runs)
    return rows * access.blocks * access.passes * access.arrays


@dataclass(frozen=True)
class Field:
    """So many `arrays`, allocated with `row` points along x and `rows` along y, of `point` bytes each.

    `since` is a pattern's working set: the bytes touched since its data was last used.
    """

    row: int
    rows: int
    point: int = 8
    arrays: int = 1

    def only(self, arrays: int) -> "Field":
        return replace(self, arrays=arrays)

    def bytes(self, box: Box) -> Size:
        """What a sweep over the box brings into a cache."""
        return self.arrays * self.point * self._fetched(box[0]) * box[1] * box[2]

    def sweep(self, box: Box, mode: Mode = "read", since: Size | None = None) -> Access:
        row = self.point * self._fetched(box[0])
        return Stream(row, blocks=box[1] * box[2], mode=mode, arrays=self.arrays, working_set=since)

    def stencil(self, box: Box, axis: int, width: int, mode: Mode = "read", since: Size | None = None) -> Access:
        """A sweep in memory order that touches `width` neighbouring points along an axis."""
        nx, ny, nz = along(box, axis, box[axis] + width - 1)
        widths = [width if other == axis else 1 for other in range(3)]
        return Stencil(
            (self._fetched(nx), ny, nz), widths, point=self.point, mode=mode, arrays=self.arrays, working_set=since
        )

    def lines(self, box: Box, axis: int, mode: Mode = "read", since: Size | None = None) -> Access:
        """One line along the axis after another. Those along y and z follow each other in x."""
        if axis == 0:
            return self.sweep(box, mode, since)
        return Strided(
            box[axis],
            self.point * self.row * (self.rows if axis == 2 else 1),
            run=self.point,
            columns=box[0],
            blocks=box[3 - axis],
            mode=mode,
            arrays=self.arrays,
            working_set=since,
        )

    def face(self, box: Box, axis: int, layers: int, mode: Mode = "read", since: Size | None = None) -> Access:
        """So many layers across an axis."""
        nx, ny, nz = box = along(box, axis, layers)
        if axis == 2:
            return self.sweep(box, mode, since)
        runs, stride, run = (
            (ny * nz, self.row, nx) if axis == 0 else (nz, self.row * self.rows, (ny - 1) * self.row + nx)
        )
        return Strided(
            runs, self.point * stride, run=self.point * run, mode=mode, arrays=self.arrays, working_set=since
        )

    def _fetched(self, points: Size) -> Size:
        return np.minimum(points + ROW_ENDS / self.point, self.row)
