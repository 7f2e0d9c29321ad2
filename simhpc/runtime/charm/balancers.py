"""Load balancers that work from measured loads, after NAMD 2.10's TorusLB and RefineTorusLB.

An object may read two data, such as patches. A PE that has a copy of both is preferred, then one that has either,
then the nearest, and among equals the lightest. With groups of PEs, which is the hybrid scheme, nothing leaves its
group. Unlike NAMD's, these count the measured cost of a copy; otherwise light objects pile up, each with two copies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, prefetch
from simhpc.program.sorting import grouped
from simhpc.runtime.charm.placement import data_copies

GREEDY_OVERLOAD = 1.2
REFINE_OVERLOAD = 1.01
NEAR = 16  # PEs in the smallest neighbourhood that is searched
NOBODY = -1
BURST = 1_000_000  # objects in one compiled call, between which Python can take Ctrl-C


class Loads(NamedTuple):
    """What a balancer is told."""

    load: NDArray[np.float64]  # of each movable object
    pe: NDArray
    total: NDArray[np.float64]  # of each PE
    background: NDArray[np.float64]  # of each PE, without the movable objects and the copies
    copy: float  # the load of holding a copy
    allowed: NDArray[np.bool_]  # which PEs may be given objects
    reads: NDArray[np.int32]  # (objects, 2): the data that each reads, which may be the same one twice
    held: tuple[NDArray[np.int32], NDArray[np.int32]]  # data, and PEs that hold them whatever moves
    group_size: int


class _Board(NamedTuple):
    """The loads of the PEs, in a tree of minima in which each group is a subtree, and who holds which datum."""

    tree: NDArray[np.float64]
    leaf: NDArray[np.int32]  # of each PE; the tree has infinity there if the PE is not allowed
    group_leaves: int
    group_size: int
    copy: float
    lists: NDArray[np.int64]  # for each datum, where its holders start and end
    holders: NDArray[np.int32]  # rows of a PE's leaf, and its readers of the datum
    mark: NDArray[np.int32]  # by leaf, and the latest stamp at 0


def greedy(loads: Loads) -> NDArray[np.int32]:
    """Place every object anew, from the heaviest down, those that read two data first."""
    loads = _with_room(loads)
    held = data_copies(*loads.held)
    board = _board(loads, held.datum, held.pe, np.ones(len(held.pe), np.int32))
    _weigh(board, loads, loads.background + loads.copy * np.bincount(held.pe, minlength=len(loads.total)))
    order = _heaviest_first(loads.load)
    single = (loads.reads[:, 0] == loads.reads[:, 1])[order]
    order = np.concatenate([order[~single], order[single]])
    pe, placed = np.empty_like(loads.pe), loads.pe[order]
    limits = GREEDY_OVERLOAD * _means(loads)
    for start in range(0, len(order), BURST):
        burst = order[start : start + BURST]
        _greedy(board, loads.load[burst], loads.reads[burst], placed[start : start + BURST], limits)
    pe[order] = placed
    return pe


def refine(loads: Loads) -> NDArray[np.int32]:
    """Move objects off overloaded PEs only, raising the limit of overload until all are under it."""
    loads = _with_room(loads)
    pes, pe, means = len(loads.total), loads.pe.copy(), _means(loads)
    held = data_copies(
        np.concatenate([loads.reads.ravel(), loads.held[0]]), np.concatenate([pe.repeat(2), loads.held[1]])
    )
    board = _board(loads, held.datum, held.pe, np.bincount(held.of_read).astype(np.int32))
    _weigh(board, loads, loads.total)
    heaviest = _heaviest_first(loads.load)
    starts, order = grouped(pe[heaviest], pes)
    order = heaviest[order]
    overload, step = REFINE_OVERLOAD + pes / max(len(pe), pes), 0.01
    # A PE that is not allowed is overloaded by anything. No move overloads a PE, so only first objects ever move.
    while len(over := np.flatnonzero(board.tree[board.leaf] > overload * means)):
        over = over[np.argsort(-board.tree[board.leaf[over]], kind="stable")]
        bursts, limits = np.array_split(over, 1 + len(pe) // BURST), overload * means
        if not sum(_refine(board, burst, starts, order, loads.load, loads.reads, pe, limits) for burst in bursts):
            break
        overload, step = overload + step, 4 * step
    return pe


def _heaviest_first(load: NDArray[np.float64]) -> NDArray[np.int32]:
    """To one part in 4,096 of the heaviest, which is finer than loads can be measured, and sorts in one pass."""
    keys = 4095 - load * (4095 / max(load.max(initial=0), 1e-300))
    return grouped(keys.astype(np.int32), 4096)[1]


def _with_room(loads: Loads) -> Loads:
    """A group in which no PE is allowed uses them all."""
    group = np.arange(len(loads.allowed)) // loads.group_size
    return loads._replace(allowed=loads.allowed | (np.bincount(group, loads.allowed) == 0)[group])


def _means(loads: Loads) -> NDArray[np.float64]:
    """For each PE, the mean load that its group's allowed PEs have to carry."""
    group = np.arange(len(loads.allowed)) // loads.group_size
    total = loads.total - loads.background * ~loads.allowed
    return (np.bincount(group, total) / np.bincount(group, loads.allowed))[group]


def _board(loads: Loads, datum: NDArray[np.int32], pe: NDArray[np.int32], readers: NDArray[np.int32]) -> _Board:
    """With these copies in it."""
    pes, size = len(loads.total), min(loads.group_size, len(loads.total))
    group_leaves = 1 << (size - 1).bit_length()
    leaves = group_leaves << ((pes - 1) // size).bit_length()
    leaf = (leaves + np.arange(pes) // size * group_leaves + np.arange(pes) % size).astype(np.int32)

    room = np.minimum(np.bincount(np.concatenate([loads.held[0], loads.reads.ravel()])) + 1, pes)
    first, (starts, order) = np.cumsum(room) - room, grouped(datum, len(room))
    holders = np.zeros((room.sum(), 2), np.int32)
    holders[np.repeat(first - starts[:-1], np.diff(starts)) + np.arange(len(order))] = np.column_stack(
        [leaf[pe[order]], readers[order]]
    )
    lists, mark = np.column_stack([first, first + np.diff(starts)]), np.zeros(2 * leaves, np.int32)
    return _Board(np.full(2 * leaves, np.inf), leaf, group_leaves, size, float(loads.copy), lists, holders, mark)


def _weigh(board: _Board, loads: Loads, total: NDArray[np.float64]) -> None:
    tree, width = board.tree, len(board.tree) // 2
    tree[board.leaf] = np.where(loads.allowed, total, np.inf)
    while (width := width // 2) > 0:
        tree[width : 2 * width] = tree[2 * width : 4 * width].reshape(-1, 2).min(axis=1)


@hot_kernel
def _greedy(board: _Board, load: NDArray, reads: NDArray, pe: NDArray, limits: NDArray) -> None:
    for one in range(len(load)):
        coming = min(one + 4, len(load) - 1)
        for side in range(2):
            prefetch(board.holders, 2 * board.lists[reads[coming, side], 0])
        origin, room, data = as_int64(board.leaf[pe[one]]), limits[pe[one]] - load[one], (reads[one, 0], reads[one, 1])
        best, _ = _with_data(board, data, origin, room)
        if best == NOBODY:
            best = _nearest(board, origin, room - _copying(board, data, 0))
        pe[one] = _change(board, best, data, load[one], 1)


@hot_kernel
def _refine(
    board: _Board,
    over: NDArray,
    starts: NDArray,
    order: NDArray,
    load: NDArray,
    reads: NDArray,
    pe: NDArray,
    limits: NDArray,
) -> bool:
    """Unload the PEs `over`. Returns whether one is left over its limit with objects that might still move."""
    failed = False
    for source in over:
        origin, limit, left = as_int64(board.leaf[source]), limits[source], False
        for shared in (2, 1, 0):  # moves that need no new copy go first
            left = False
            for place in range(starts[source], starts[source + 1]):
                one = order[place]
                if board.tree[origin] <= limit or pe[one] != source:
                    continue
                data, room = (reads[one, 0], reads[one, 1]), limit - load[one]
                best, has = _with_data(board, data, origin, room) if board.tree[1] <= room else (NOBODY, 0)
                if best == NOBODY and shared == 0:
                    best = _nearest(board, origin, room - _copying(board, data, 0))
                if best != NOBODY and has >= shared and board.tree[best] + _copying(board, data, has) <= room:
                    _change(board, origin, data, load[one], -1)
                    pe[one] = _change(board, best, data, load[one], 1)
                else:
                    left = True
        failed |= left and board.tree[origin] > limit
    return failed


@jit_inline
def _copying(board: _Board, data: tuple[int, int], has: int) -> float:
    """The load of the copies that a PE lacks, if it has so many of the two."""
    return board.copy * (min(2 - has, 1) if data[0] == data[1] else 2 - has)


@jit_inline
def _with_data(board: _Board, data: tuple[int, int], origin: int, room: float) -> tuple[int, int]:
    """The best leaf of the origin's group that holds some of the data and has `room`; and how many of the two."""
    board.mark[0] += 1
    stamp, best, has, lightest = board.mark[0], NOBODY, 0, np.inf
    for turn in range(2):
        for slot in range(board.lists[data[turn], 0], board.lists[data[turn], 1]):
            leaf = as_int64(board.holders[slot, 0])
            load = board.tree[leaf]
            if load <= room and (leaf ^ origin) < board.group_leaves:
                count = 1 + (turn == 1 and board.mark[leaf] == stamp)
                board.mark[leaf] = stamp
                if (count > has or (count == has and load < lightest)) and (count == 2 or load + board.copy <= room):
                    best, has, lightest = leaf, count, load
    return best, has


@jit_inline
def _nearest(board: _Board, origin: int, room: float) -> int:
    """The lightest leaf of the smallest block around the origin that has room, or else of its whole group."""
    tree, node, width = board.tree, origin, 1
    while width < board.group_leaves and (width < NEAR or tree[node] > room):
        node, width = node // 2, width * 2
    while node < len(tree) // 2:
        node = 2 * node + (tree[2 * node + 1] < tree[2 * node])
    return node


@jit_inline
def _change(board: _Board, leaf: int, data: tuple[int, int], load: float, readers: int) -> int:
    """Put an object on a leaf (`readers` is 1) or take it off (-1), with the copies that it needs. Returns the PE."""
    tree, holders = board.tree, board.holders
    tree[leaf] += readers * load
    for datum in data:
        slot, end = board.lists[datum, 0], board.lists[datum, 1]
        while slot < end and holders[slot, 0] != leaf:
            slot += 1
        if slot == end:
            holders[slot, 0], holders[slot, 1] = leaf, 0
            board.lists[datum, 1] += 1
            tree[leaf] += board.copy
        holders[slot, 1] += readers
        if not holders[slot, 1]:
            holders[slot, 0], holders[slot, 1] = holders[end - 1, 0], holders[end - 1, 1]
            board.lists[datum, 1] -= 1
            tree[leaf] -= board.copy
    node = leaf
    while node > 1 and tree[node // 2] != min(tree[node], tree[node ^ 1]):
        tree[node // 2] = min(tree[node], tree[node ^ 1])
        node //= 2
    group, place = divmod(leaf - len(tree) // 2, board.group_leaves)
    return group * board.group_size + place
