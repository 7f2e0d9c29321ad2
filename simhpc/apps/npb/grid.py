"""The 3D arrays of BT, SP and LU: how an axis is split, and the access patterns of a loop over a box of points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc import Access, Loop, Mode, Size, Stencil, Stream, Strided, Work
from simhpc.apps.npb.common import Settings

AXES = X, Y, Z = range(3)
AXIS_NAMES = "xyz"
VECTOR, BLOCK = 40, 200  # bytes of the five unknowns of a point, and of a 5 x 5 block
SMALLEST_PART = 3  # points along an axis; the benchmarks abort below it
# A row starts and ends anywhere in a cache line of 64 B, so on average it brings in this many bytes of padding.
ROW_PADDING = 56
# Integer operations that matter in small boxes, set from cachegrind's instruction counts on classes S to A.
ROW_START_OPERATIONS = 2  # to find the start of a row in one array
COPY_OPERATIONS = 3  # to copy a double: a load, a store and an index

Counts = NDArray[np.int64]


class Box(NamedTuple):
    """The points along each axis."""

    x: Size
    y: Size
    z: Size

    @property
    def points(self) -> Size:
        return self.x * self.y * self.z

    def resized(self, axis: int, length: Size) -> "Box":
        return self._replace(**{AXIS_NAMES[axis]: length})


def split_axis(points: int, parts: int) -> tuple[Counts, Counts]:
    """The size of each part of an axis, with and without the grid's two boundary points."""
    part = np.arange(parts)
    sizes = points // parts + (part < points % parts)
    return sizes, sizes - (part == 0) - (part == parts - 1)


def reversed_loop(accesses: Sequence[Access], coldest: Size, warmest: Size = 0, times: Size = 1) -> list[Loop]:
    """A loop that runs in the opposite order to the one before, and so meets the most recently used data first.

    It is described as four quarters, whose working sets rise from `warmest` to `coldest`.
    """
    middles = 1 / 8, 3 / 8, 5 / 8, 7 / 8
    return [Loop(accesses, times=times / 4, working_set=warmest + (coldest - warmest) * middle) for middle in middles]


def grid_work(settings: Settings, *accesses: Access | Loop, copied: Size = 0, **amounts: Size) -> Work:
    """Nested loops over boxes. Besides their arithmetic they start rows, and copy `copied` bytes."""
    rows = sum(_rows_started(access) for access in accesses)
    return settings.work(*accesses, operations=ROW_START_OPERATIONS * rows + COPY_OPERATIONS * copied / 8, **amounts)


def _rows_started(access: Access | Loop) -> Size:
    rows: Size = 1
    match access:
        case Loop():
            return access.times * sum(_rows_started(inner) for inner in access.accesses)
        case Stencil(shape=(_, ny, nz), width=(_, wy, wz)):
            rows = (ny - wy + 1) * (nz - wz + 1)
        case Strided():
            rows = np.where(access.columns > 1, access.columns, access.runs)
    return rows * access.blocks * access.passes * access.arrays


@dataclass(frozen=True)
class GridArrays:
    """3D arrays of one shape, allocated with `nx` by `ny` points in a plane, of `point` bytes each."""

    nx: int
    ny: int
    point: int = 8
    arrays: int = 1

    def only(self, arrays: int) -> "GridArrays":
        return replace(self, arrays=arrays)

    def bytes(self, box: Box) -> Size:
        """What a sweep over the box brings into a cache."""
        return self.arrays * self.point * self._padded(box.x) * box.y * box.z

    def sweep(self, box: Box, mode: Mode = "read", working_set: Size | None = None) -> Access:
        row = self.point * self._padded(box.x)
        return Stream(row, blocks=box.y * box.z, mode=mode, arrays=self.arrays, working_set=working_set)

    def stencil(self, box: Box, axis: int, width: int, mode: Mode = "read", working_set: Size | None = None) -> Access:
        """A sweep in memory order that touches `width` neighbouring points along an axis."""
        nx, ny, nz = box.resized(axis, box[axis] + width - 1)
        shape = self._padded(nx), ny, nz
        widths = [width if other == axis else 1 for other in AXES]
        return Stencil(shape, widths, point=self.point, mode=mode, arrays=self.arrays, working_set=working_set)

    def lines(self, box: Box, axis: int, mode: Mode = "read", working_set: Size | None = None) -> Access:
        """One line along the axis after another. Those along y and z follow each other in x."""
        if axis == X:
            return self.sweep(box, mode, working_set)
        stride, planes = (self.nx, box.z) if axis == Y else (self.nx * self.ny, box.y)
        return replace(self._strided(box[axis], stride, 1, mode, working_set), columns=box.x, blocks=planes)

    def face(self, box: Box, axis: int, layers: int, mode: Mode = "read", working_set: Size | None = None) -> Access:
        """The box's outermost `layers` across an axis."""
        nx, ny, nz = face = box.resized(axis, layers)
        if axis == X:
            return self._strided(ny * nz, self.nx, nx, mode, working_set)
        if axis == Y:
            return self._strided(nz, self.nx * self.ny, (ny - 1) * self.nx + nx, mode, working_set)
        return self.sweep(face, mode, working_set)

    def _strided(self, runs: Size, stride: int, run: Size, mode: Mode, working_set: Size | None) -> Strided:
        """`stride` and `run` count points."""
        point = self.point
        return Strided(runs, point * stride, run=point * run, mode=mode, arrays=self.arrays, working_set=working_set)

    def _padded(self, row_points: Size) -> Size:
        return np.minimum(row_points + ROW_PADDING / self.point, self.nx)
