"""What MPI programs work out for themselves, without a call: neighbours, blocks, rare steps and uneven work.

The workloads that `simhpc skeleton` writes use these. See docs/reference/mpi.md.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError, check_known
from simhpc.program.mpi.comm import Comm
from simhpc.program.mpi.grid import Grid

# The length of block `index` when `total` items are cut into `parts`, by where the items that are left over go.
REMAINDERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "first": lambda total, parts, index: total // parts + (index < total % parts),
    "last": lambda total, parts, index: total // parts + (index >= parts - total % parts),
    "spread": lambda total, parts, index: (index + 1) * total // parts - index * total // parts,
    "nearest": lambda total, parts, index: (
        ((index + 1) * total + parts // 2) // parts - (index * total + parts // 2) // parts
    ),
    "end": lambda total, parts, index: total // parts + (index == parts - 1) * (total % parts),
    "short": lambda total, parts, index: np.clip(total - index * -(-total // parts), 0, -(-total // parts)),
}
MOST_ITERATIONS = 10**7
LONGEST_PERIOD = 200  # in runs of iterations that are alike


class ProcessGrid:
    """The ranks of `comm` as a grid whose last dimension varies fastest. Unlike `cart_create`, it calls nothing."""

    def __init__(self, comm: Comm, dims: Sequence[int]) -> None:
        grid = Grid.of(dims, periods=False)
        if grid.size != comm.size:
            raise InputError(f"a grid of {'x'.join(map(str, dims))} has {grid.size:,} ranks, not {comm.size:,}")
        self.dims, self.coords = grid.dims, grid.coords(comm.rank)

    def rank_at(self, *coords: Any, wrap: bool | Sequence[bool] = False) -> NDArray[np.int64]:
        """Beyond the end of a dimension that doesn't `wrap` round, it is PROC_NULL."""
        if len(coords) != len(self.dims):
            raise InputError(f"give one number for each of the grid's {len(self.dims)} dimensions, not {len(coords)}")
        ranks, exists = Grid.of(self.dims, wrap).ranks(coords)
        return np.where(exists, ranks, Comm.PROC_NULL)

    def neighbor(self, *offset: Any, wrap: bool | Sequence[bool] = False) -> NDArray[np.int64]:
        """The rank at this distance from each rank."""
        return self.rank_at(*(own + step for own, step in zip(self.coords, offset, strict=True)), wrap=wrap)

    def has(self, *offset: Any, wrap: bool | Sequence[bool] = False) -> NDArray[np.bool_]:
        """Which ranks have that neighbour."""
        return self.neighbor(*offset, wrap=wrap) != Comm.PROC_NULL


def block(total: ArrayLike, parts: ArrayLike, index: ArrayLike, remainder: str = "first") -> Any:
    """The length of block `index`, when `total` items are cut into so many `parts`.

    The items that are left over go one each to the "first" or the "last" blocks, are "spread" among them, or all go
    to the "end". With "nearest", each border is rounded to the nearest item. With "short", the blocks are rounded up,
    and the items run out early.
    """
    check_known("remainder", [remainder], REMAINDERS)
    return REMAINDERS[remainder](total, parts, index)


def log2(number: Any) -> Any:
    """Rounded up, so it is the number of stages of a tree or a butterfly."""
    stages = np.frexp(np.maximum(number, 1) - 1)[1].astype(np.int64)
    return stages if stages.ndim else int(stages)


def imbalance(comm: Comm, weights: ArrayLike = 1.0, *, scatter: Sequence[float] = (1.0,)) -> NDArray[np.float64]:
    """A factor for each rank's work, with a mean of 1, in proportion to `weights`.

    `scatter` gives evenly spaced quantiles, from the least to the most, of a further factor. Each rank has a fixed
    place among them, which is unrelated to those of its neighbours.
    """
    places = (np.random.default_rng(0).permutation(len(comm.rank)) + 0.5) / len(comm.rank)
    factors = np.maximum(weights, 0) * np.interp(places, np.linspace(0, 1, len(scatter)), scatter)
    return factors / (factors.mean() or 1.0)


def iterations(comm: Comm, count: int, kind: Callable[[Any], Any], *, main: bool = False) -> Iterator[int]:
    """A loop whose iterations differ by their number: `for step in iterations(comm, 1000, lambda i: i % 20 == 0):`

    `kind` takes an array of numbers, and returns the condition that the body tests, or a tuple of them. Only one of
    the iterations that are alike is recorded, within `comm.loop`. In the `main` loop, what repeats is a step.
    """
    if not isinstance(count, int | np.integer) or not 0 <= count <= MOST_ITERATIONS:
        raise InputError(f"iterations takes a count from 0 to {MOST_ITERATIONS:,}, not {count!r:.40}")
    if not count:
        return
    kinds = np.atleast_2d(kind(np.arange(count)))
    starts = np.flatnonzero(np.r_[True, (kinds[:, 1:] != kinds[:, :-1]).any(axis=0)])
    lengths = np.diff(starts, append=count)

    def runs(first: int, end: int) -> Iterator[int]:
        for start, length in zip(starts[first:end].tolist(), lengths[first:end].tolist(), strict=True):
            with comm.loop(length):
                yield start

    first, period, repeats = _longest_repetition(np.vstack([kinds[:, starts], lengths]).T, lengths)
    yield from runs(0, first)
    if period == 1:
        with (comm.steps if main else comm.loop)(int(lengths[first])):
            yield int(starts[first])
    else:
        with (comm.steps if main else comm.loop)(repeats):
            yield from runs(first, first + period)
    yield from runs(first + period * repeats, len(starts))


def _longest_repetition(runs: NDArray[np.int64], lengths: NDArray[np.int64]) -> tuple[int, int, int]:
    """The first run, the period and the repeats of the stretch that saves the most iterations."""
    before = np.r_[0, np.cumsum(lengths)]
    best, most = (int(lengths.argmax()), 1, 1), int(lengths.max())
    for period in range(2, min(len(runs) // 2, LONGEST_PERIOD) + 1):
        breaks = np.flatnonzero(np.r_[True, (runs[period:] != runs[:-period]).any(axis=1), True])
        widest = int(np.diff(breaks).argmax())
        first, repeats = int(breaks[widest]), int(breaks[widest + 1] - breaks[widest] - 1) // period + 1
        if repeats > 1 and (covered := before[first + period * repeats] - before[first]) > most:
            best, most = (first, period, repeats), covered
    return best
