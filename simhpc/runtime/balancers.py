"""Load balancers that work from measured loads, after NAMD 2.10's TorusLB and RefineTorusLB.

An object may read two data, such as patches. A PE that has a copy of both is preferred, then one that has either,
then the nearest, and among equals the lightest. With groups of PEs, which is the hybrid scheme, nothing leaves its group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import hot_kernel, inlined
from simhpc.runtime.placement import copies, grouped

GREEDY_OVERLOAD = 1.2
REFINE_OVERLOAD = 1.01
NEAR = 16  # PEs in the smallest neighbourhood that is searched
NOBODY = -1


class Loads(NamedTuple):
    """What a balancer is told."""

    load: NDArray[np.float64]  # of each movable object
    pe: NDArray[np.int32]
    background: NDArray[np.float64]  # of each PE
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
    first_holder: NDArray[np.int64]
    holders: NDArray[np.int32]
    holder: NDArray[np.int32]
    readers: NDArray[np.int32]
    mark: NDArray[np.int64]


def greedy(loads: Loads) -> NDArray[np.int32]:
    """Place every object anew, from the heaviest down, those that read two data first."""
    loads = _with_room(loads)
    board, pe = _board(loads, loads.background), loads.pe.copy()
    order = _heaviest_first(loads.load)
    single = loads.reads[:, 0] == loads.reads[:, 1]
    order = np.concatenate([order[~single[order]], order[single[order]]])
    _greedy(board, order, loads.load, loads.reads, pe, GREEDY_OVERLOAD * _means(loads))
    return pe


def refine(loads: Loads) -> NDArray[np.int32]:
    """Move objects off overloaded PEs only, raising the limit of overload until all are under it."""
    loads = _with_room(loads)
    pes, pe = len(loads.background), loads.pe.copy()
    total = loads.background + np.bincount(pe, loads.load, pes)
    board, means = _board(loads, total), _means(loads)
    _hold_all(board, loads.reads, pe)
    heaviest = _heaviest_first(loads.load)
    overload, step = REFINE_OVERLOAD + pes / max(len(pe), pes), 0.01
    # A PE that may hold nothing is overloaded by anything.
    while len(over := np.flatnonzero((total > overload * means) | ~loads.allowed)):
        starts, order = grouped(pe[heaviest], pes)
        over = over[np.argsort(-total[over], kind="stable")]
        if not _refine(board, over, starts, heaviest[order], loads.load, loads.reads, pe, overload * means):
            break
        total = loads.background + np.bincount(pe, loads.load, pes)
        overload, step = overload + step, 2 * step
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
    """For each PE, the mean load of its group's allowed PEs."""
    group = np.arange(len(loads.allowed)) // loads.group_size
    total = loads.background * loads.allowed + np.bincount(loads.pe, loads.load, len(group))
    return (np.bincount(group, total) / np.bincount(group, loads.allowed))[group]


def _board(loads: Loads, total: NDArray[np.float64]) -> _Board:
    pes = len(total)
    size = min(loads.group_size, pes)
    group_leaves = 1 << (size - 1).bit_length()
    leaves = group_leaves << ((pes - 1) // size).bit_length()
    leaf = (leaves + np.arange(pes) // size * group_leaves + np.arange(pes) % size).astype(np.int32)
    tree = np.full(2 * leaves, np.inf)
    tree[leaf] = np.where(loads.allowed, total, np.inf)
    while (leaves := leaves // 2) > 0:
        tree[leaves : 2 * leaves] = tree[2 * leaves : 4 * leaves].reshape(-1, 2).min(axis=1)

    held = copies(*loads.held)
    room = np.minimum(np.bincount(np.concatenate([held.datum, loads.reads.ravel()])), pes)
    lists = (np.zeros(count, np.int32) for count in (len(room), room.sum(), room.sum()))
    board = _Board(tree, leaf, group_leaves, size, np.cumsum(room) - room, *lists, np.zeros(pes + 1, np.int64))
    _hold_all(board, np.column_stack([held.datum, held.datum]), held.pe)
    return board


@hot_kernel
def _greedy(board: _Board, order: NDArray, load: NDArray, reads: NDArray, pe: NDArray, limits: NDArray) -> None:
    for one in order:
        origin = pe[one]
        room = limits[origin] - load[one]
        best, _ = _with_data(board, reads[one, 0], reads[one, 1], origin, room)
        pe[one] = best if best != NOBODY else _nearest(board, origin, room)
        _add_load(board, pe[one], load[one])
        _hold(board, reads[one, 0], reads[one, 1], pe[one], 1)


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
    for origin in over:
        left = starts[origin + 1] - starts[origin]
        for shared in (2, 1, 0):  # moves that need no new copy go first
            for place in range(starts[origin], starts[origin + 1]):
                one, room = order[place], limits[origin] - load[order[place]]
                if board.tree[board.leaf[origin]] <= limits[origin]:
                    break
                if pe[one] != origin:
                    continue
                best, has = _with_data(board, reads[one, 0], reads[one, 1], origin, room)
                if best == NOBODY and shared == 0:
                    best = _nearest(board, origin, room)
                if best != NOBODY and has >= shared and board.tree[board.leaf[best]] <= room:
                    _add_load(board, origin, -load[one])
                    _hold(board, reads[one, 0], reads[one, 1], origin, -1)
                    _add_load(board, best, load[one])
                    _hold(board, reads[one, 0], reads[one, 1], best, 1)
                    pe[one] = best
                    left -= 1
        failed |= left > 0 and board.tree[board.leaf[origin]] > limits[origin]
    return failed


@hot_kernel
def _hold_all(board: _Board, reads: NDArray, pe: NDArray) -> None:
    for one in range(len(pe)):
        _hold(board, reads[one, 0], reads[one, 1], pe[one], 1)


@inlined
def _with_data(board: _Board, one: int, other: int, origin: int, room: float) -> tuple[int, int]:
    """The best PE of the origin's group that holds some of the data and has a load of at most `room`; and how many."""
    low = origin - origin % board.group_size
    board.mark[-1] += 1
    stamp, best, has, lightest = board.mark[-1], NOBODY, 0, np.inf
    for turn, datum in enumerate((one, other)):
        for slot in range(board.first_holder[datum], board.first_holder[datum] + board.holders[datum]):
            pe = np.int64(board.holder[slot])
            load = board.tree[board.leaf[pe]]
            if load <= room and low <= pe < low + board.group_size:
                count = 1 + (turn == 1 and board.mark[pe] == stamp)
                board.mark[pe] = stamp
                if count > has or (count == has and load < lightest):
                    best, has, lightest = pe, count, load
    return best, has


@inlined
def _nearest(board: _Board, origin: int, room: float) -> int:
    """The lightest PE of the smallest block around the origin that has room, or else of its whole group."""
    tree, leaves = board.tree, len(board.tree) // 2
    node, width = np.int64(board.leaf[origin]), 1
    while width < board.group_leaves and (width < NEAR or tree[node] > room):
        node, width = node // 2, width * 2
    while node < leaves:
        node = 2 * node + (tree[2 * node + 1] < tree[2 * node])
    return (node - leaves) // board.group_leaves * board.group_size + (node - leaves) % board.group_leaves


@inlined
def _add_load(board: _Board, pe: int, load: float) -> None:
    tree, node = board.tree, np.int64(board.leaf[pe])
    tree[node] += load
    while node > 1 and tree[node // 2] != min(tree[node], tree[node ^ 1]):
        tree[node // 2] = min(tree[node], tree[node ^ 1])
        node //= 2


@inlined
def _hold(board: _Board, one: int, other: int, pe: int, change: int) -> None:
    """Count a reader of the two data in or out on a PE, which holds a datum while it has readers."""
    for datum in (one, other):
        slot = board.first_holder[datum]
        end = slot + board.holders[datum]
        while slot < end and board.holder[slot] != pe:
            slot += 1
        if slot == end:
            board.holder[slot], board.readers[slot] = pe, 0
            board.holders[datum] += 1
        board.readers[slot] += change
        if not board.readers[slot]:
            board.holder[slot], board.readers[slot] = board.holder[end - 1], board.readers[end - 1]
            board.holders[datum] -= 1
