"""What one call of a function does: its arithmetic and its access patterns. See docs/reference/node-model.md.

    Work(flops=2 * n, accesses=[Stream(8 * n, arrays=2), Stream(8 * n, mode="write")])

Sizes and strides are in bytes. Every size and count is a number, or a NumPy array with one entry per rank.

`working_set` says how warm the data is: all the bytes that the rank touches from the last use of the data to this
one, the data itself included. An access takes its own, else its loop's, else its work's. With none, the loop is taken
to run again and again with nothing in between. `COLD` is for data that no cache holds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, Self, get_args

import numpy as np

from simhpc.errors import InputError, check_known

Size = float | np.ndarray
# "overwrite" fills whole lines without fetching them first, as memcpy and memset do.
Mode = Literal["read", "write", "update", "overwrite"]

COLD = math.inf
LARGEST = 1e30


def _check(owner: object, name: str, value: Any, least: float = 0, most: float = LARGEST) -> None:
    array = np.asarray(value)
    where = f"{type(owner).__name__}: {name}"
    if not isinstance(value, int | float | np.number | np.ndarray) or array.ndim > 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{where} must be a number or a NumPy array with one number per rank, not {value!r:.60}")
    good = (array >= least) & (array <= most)
    if not good.all():
        raise InputError(f"{where} must be between {least:g} and {most:g}, not {array[~good].flat[0]:g}")


def _check_sizes(owner: Any) -> None:
    """Check every field of the dataclass that is a `Size`, and its working set."""
    for field in fields(owner):
        if field.type == Size:
            _check(owner, field.name, getattr(owner, field.name), least=1 if field.name in ("element", "point") else 0)
    if owner.working_set is not None:
        _check(owner, "working_set", owner.working_set, most=COLD)


@dataclass(frozen=True, eq=False, kw_only=True)
class Access:
    """What all patterns have. The pattern runs `passes` times over one block, then over the next of `blocks` blocks.

    The pattern's own sizes are those of one block. `arrays` such arrays are walked side by side, and one load or
    store moves `element` bytes.
    """

    mode: Mode = "read"
    arrays: Size = 1
    passes: Size = 1
    blocks: Size = 1
    element: Size = 8
    working_set: Size | None = None

    def __post_init__(self) -> None:
        check_known("mode", [self.mode], get_args(Mode), type(self).__name__)
        _check_sizes(self)

    def map_sizes(self, change: Callable[[Size], Size]) -> Self:
        """A copy with `change` applied to every size and count."""
        changed: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, tuple | list):
                changed[field.name] = tuple(change(item) for item in value)
            elif not isinstance(value, str | bool | None):
                changed[field.name] = change(value)
        return replace(self, **changed)


@dataclass(frozen=True, eq=False)
class Stream(Access):
    """A sweep over `bytes` in memory order, up or down. With `passes` and `blocks` it is a blocked pass."""

    bytes: Size


@dataclass(frozen=True, eq=False)
class Strided(Access):
    """`runs` runs of `run` bytes, `stride` bytes apart: a column of a matrix, or a face of a grid.

    With `columns`, the walk is made that many times, each starting `run` bytes further, so neighbours share lines.
    """

    runs: Size
    stride: Size
    _: KW_ONLY
    run: Size = 8
    columns: Size = 1


@dataclass(frozen=True, eq=False)
class Stencil(Access):
    """A sweep in memory order over the interior of a grid, touching each point's neighbours.

    `shape` counts the points of 1 to 3 axes, halo included, contiguous axis first; a point has `point` bytes.
    `width` is the stencil's extent on each axis: (3, 3, 3) is the 7-point star, or with `box` the 27-point one,
    and (1, 5, 1) reaches two rows each way. The default is 3 on every axis.
    """

    shape: Sequence[Size]
    width: Sequence[int] = ()
    _: KW_ONLY
    box: bool = False
    point: Size = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shape, tuple | list) or not 1 <= len(self.shape) <= 3:
            raise InputError(f"Stencil: shape must be a tuple of 1 to 3 sizes, not {self.shape!r:.60}")
        if not isinstance(self.width, tuple | list) or len(self.width) not in (0, len(self.shape)):
            raise InputError(f"Stencil: width must be a tuple with one extent per axis of shape, not {self.width!r}")
        for size in self.shape:
            _check(self, "shape", size)
        for extent in self.width:
            _check(self, "width", extent, least=1)


@dataclass(frozen=True, eq=False)
class Gather(Access):
    """`count` touches at uniformly random places of a table of `bytes`: a scatter if written, a histogram if updated.

    With `blocks`, a new table follows after every `count` touches.
    """

    count: Size
    bytes: Size


@dataclass(frozen=True, eq=False)
class Buckets(Access):
    """`bytes` filled element by element through `cursors` cursors picked at random, as in a bucket sort."""

    bytes: Size
    cursors: Size
    _: KW_ONLY
    mode: Mode = "write"


@dataclass(frozen=True, eq=False)
class Loop:
    """Accesses that advance side by side and so compete for the caches. The function runs the loop `times` times."""

    accesses: Sequence[Access]
    _: KW_ONLY
    times: Size = 1
    working_set: Size | None = None

    def __post_init__(self) -> None:
        _check_sizes(self)
        if not isinstance(self.accesses, tuple | list) or not all(isinstance(a, Access) for a in self.accesses):
            raise InputError("Loop: accesses must be a list of Stream, Strided, Stencil, Gather or Buckets")


@dataclass(frozen=True, eq=False, kw_only=True)
class Work:
    """One call of a function on one rank.

    `operations` are the integer operations, comparisons and conversions; they run at the rate of the `flops`.
    `divisions` (and square roots) and `chain` (operations that each wait for the one before) add their latencies.
    The bare patterns in `accesses` form one loop, and each `Loop` there is another.
    `flop_share` is the share of the core's peak that the code reaches on one thread when data is at hand: about 0.1
    for compiled scalar code, 0.8 for DGEMM. `bandwidth_share` is its share of a core's data rates.
    """

    flops: Size = 0
    operations: Size = 0
    divisions: Size = 0
    chain: Size = 0
    accesses: Sequence[Access | Loop] = ()
    working_set: Size | None = None
    flop_share: float = 0.1
    bandwidth_share: float = 1.0

    def __post_init__(self) -> None:
        _check_sizes(self)
        _check(self, "flop_share", self.flop_share, least=1e-6, most=1)
        _check(self, "bandwidth_share", self.bandwidth_share, least=1e-6, most=1)
        if not isinstance(self.accesses, tuple | list) or not all(isinstance(a, Access | Loop) for a in self.accesses):
            raise InputError("Work: accesses must be a list of Stream, Strided, Stencil, Gather, Buckets or Loop")

    @property
    def loops(self) -> list[Loop]:
        """Every loop, with the working set that it inherits."""
        bare = Loop([access for access in self.accesses if isinstance(access, Access)])
        loops = [loop for loop in (bare, *self.accesses) if isinstance(loop, Loop) and loop.accesses]
        return [replace(loop, working_set=self.working_set) if loop.working_set is None else loop for loop in loops]
