"""An exchange with neighbours that are only known by their number, as those of an unstructured mesh are."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import cycle, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError, check_known
from simhpc.program.bisection import bisection_order
from simhpc.program.mpi.comm import Comm
from simhpc.program.mpi.grid import dims_create
from simhpc.program.mpi_record import Request

NUMBERINGS = ("bisection", "rows", "random")
MOST_MESSAGES = 1000
Ranks = NDArray[np.int64]


class Shift(NamedTuple):
    """Each rank's peers in one direction, or PROC_NULL."""

    dest: Ranks
    source: Ranks
    axes: int  # along which it moves: 1 for a face, 2 for an edge and 3 for a corner


def irregular_exchange(
    comm: Comm,
    messages: float,
    nbytes: float,
    *,
    dimensions: int = 3,
    wrap: bool = False,
    numbering: str = "bisection",
    edges: float = 1.0,
) -> list[Request]:
    """Starts an exchange with the nearest ranks, and returns the requests to wait for.

    The ranks fill a box of 1 to 3 `dimensions`, in which they are numbered by "bisection", in "rows" or at "random".
    An inner rank sends so many `messages`, to the neighbours at its faces, then its edges, its corners, and round
    again. A fraction is the share of the ranks that send one more. A message across a face has `nbytes`, and it is
    `edges` times as long for each further axis that it crosses.
    """
    check_known("numbering", [numbering], NUMBERINGS)
    if dimensions not in (1, 2, 3):
        raise InputError(f"irregular_exchange takes 1, 2 or 3 dimensions, not {dimensions!r:.40}")
    if np.ndim(messages) or not 0 <= messages <= MOST_MESSAGES:
        raise InputError(f"irregular_exchange takes one number of messages from 0 to {MOST_MESSAGES:,}")
    pairs = list(shifts(len(comm.rank), messages, dimensions, wrap, numbering))
    receives = [comm.irecv(own.source, where=own.source >= 0) for own in pairs]
    sends = [comm.isend(own.dest, np.rint(nbytes * edges ** (own.axes - 1)), where=own.dest >= 0) for own in pairs]
    return [*receives, *sends]


def shifts(ranks: int, messages: float, dimensions: int, wrap: bool, numbering: str) -> Iterator[Shift]:
    """A shift is followed by the opposite one, so that each message has an answer."""
    for turn, forth in zip(range(math.ceil(messages / 2)), cycle(directions(ranks, dimensions, wrap, numbering))):
        dest, source = forth.dest, forth.source
        if (share := messages / 2 - turn) < 1:
            linked = np.random.default_rng(0).permutation(np.flatnonzero(dest >= 0))
            dropped = linked[round(share * len(linked)) :]
            dest, source = dest.copy(), source.copy()
            source[dest[dropped]], dest[dropped] = Comm.PROC_NULL, Comm.PROC_NULL
        yield from (Shift(dest, source, forth.axes), Shift(source, dest, forth.axes))


@lru_cache(maxsize=4)
def directions(ranks: int, dimensions: int, wrap: bool, numbering: str) -> list[Shift]:
    """One of each two opposite ones, the faces first."""
    places = _places(ranks, dimensions, numbering)
    lengths = places.max(axis=0) + 1
    rank_at = np.full(lengths, Comm.PROC_NULL)
    rank_at[tuple(places.T)] = np.arange(ranks)
    offsets = [own for own in product((0, 1, -1), repeat=dimensions) if own > (0,) * dimensions]
    found = []
    for offset in sorted(offsets, key=np.count_nonzero):
        there = places + offset
        exists = wrap | (there == there % lengths).all(axis=1)
        dest = np.where(exists, rank_at[tuple((there % lengths).T)], Comm.PROC_NULL)
        dest[dest == np.arange(ranks)] = Comm.PROC_NULL
        source = np.full(ranks, Comm.PROC_NULL)
        source[dest[dest >= 0]] = np.flatnonzero(dest >= 0)
        found.append(Shift(dest, source, int(np.count_nonzero(offset))))
    return found


def _places(ranks: int, dimensions: int, numbering: str) -> Ranks:
    """A row for each rank. A number that has no compact box of its own leaves the last layer of a cube partly empty."""
    lengths = dims_create(ranks, dimensions)
    if max(lengths) > 2 * min(lengths):
        layer = (round(ranks ** (1 / dimensions)),) * (dimensions - 1)
        lengths = math.ceil(ranks / math.prod(layer)), *layer
    places = np.column_stack(np.unravel_index(np.arange(ranks), lengths))
    if numbering == "random":
        return np.random.default_rng(0).permutation(places)
    return places[bisection_order(places)] if numbering == "bisection" else places
