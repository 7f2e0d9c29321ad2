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
from simhpc.runtime.charm.placement import DataCopies, data_copies

GREEDY_OVERLOAD = 1.2
REFINE_OVERLOAD = 1.01
NEIGHBOURHOOD = 16  # the fewest PEs among which a near one is sought
NO_LEAF = -1
BURST = 1_000_000  # objects in one compiled call, between which Python can take Ctrl-C


class Loads(NamedTuple):
    """What a balancer is told."""

    load: NDArray[np.float64]  # of each movable object
    pe: NDArray  # of each movable object
    total: NDArray[np.float64]  # of each PE
    background: NDArray[np.float64]  # of each PE, without the movable objects and the copies
    copy_load: float  # of holding one copy
    allowed: NDArray[np.bool_]  # which PEs may be given objects
    reads: NDArray[np.int32]  # (objects, 2): the data that each reads, which may be the same one twice
    held: tuple[NDArray[np.int32], NDArray[np.int32]]  # data, and PEs that hold them whatever moves
    group_size: int


class _PeState(NamedTuple):
    """The loads of the PEs, in a tree of minima in which each group is a subtree, and who holds which datum."""

    tree: NDArray[np.float64]  # node n has the children 2n and 2n + 1
    leaf: NDArray[np.int32]  # of each PE; the tree has infinity there if the PE is not allowed
    group_leaves: int
    group_size: int
    copy_load: float
    spans: NDArray[np.int64]  # for each datum, where its holders start and end
    holders: NDArray[np.int32]  # rows of a PE's leaf, and its readers of the datum
    visited: NDArray[np.int32]  # by leaf, the number of the last search that met it; at 0, the number of searches


def greedy(loads: Loads) -> NDArray[np.int32]:
    """Place every object anew, from the heaviest down, those that read two data first."""
    loads = _with_allowed_pes(loads)
    held = data_copies(*loads.held)
    pe_load = loads.background + loads.copy_load * np.bincount(held.pe, minlength=len(loads.total))
    state = _pe_state(loads, pe_load, held, np.ones(len(held.pe), np.int32))
    order = _heaviest_first(loads.load)
    single = (loads.reads[:, 0] == loads.reads[:, 1])[order]
    order = np.concatenate([order[~single], order[single]])
    placed = loads.pe[order]
    limits = GREEDY_OVERLOAD * _mean_loads(loads)
    for start in range(0, len(order), BURST):
        burst = order[start : start + BURST]
        _greedy(state, loads.load[burst], loads.reads[burst], placed[start : start + BURST], limits)
    pe = np.empty_like(placed)
    pe[order] = placed
    return pe


def refine(loads: Loads) -> NDArray[np.int32]:
    """Move objects off overloaded PEs only, raising the limit of overload until all are under it."""
    loads = _with_allowed_pes(loads)
    pes = len(loads.total)
    pe = loads.pe.copy()
    means = _mean_loads(loads)
    datum, holder = loads.held
    held = data_copies(np.concatenate([loads.reads.ravel(), datum]), np.concatenate([pe.repeat(2), holder]))
    state = _pe_state(loads, loads.total, held, np.bincount(held.of_read).astype(np.int32))
    heaviest = _heaviest_first(loads.load)
    starts, order = grouped(pe[heaviest], pes)
    order = heaviest[order]
    overload, step = REFINE_OVERLOAD + pes / max(len(pe), pes), 0.01
    # A PE that is not allowed is overloaded by anything. No move overloads a PE, so an object moves at most once.
    while len(over := np.flatnonzero(state.tree[state.leaf] > overload * means)):
        over = over[np.argsort(-state.tree[state.leaf[over]], kind="stable")]
        limits = overload * means
        bursts = np.array_split(over, 1 + len(pe) // BURST)
        if not sum(_refine(state, burst, starts, order, loads.load, loads.reads, pe, limits) for burst in bursts):
            break
        overload += step
        step *= 4
    return pe


def _heaviest_first(load: NDArray[np.float64]) -> NDArray[np.int32]:
    """Loads are compared to one part in 4,096, which is finer than they can be measured, and sorts in one pass."""
    keys = 4095 - load * (4095 / max(load.max(initial=0), 1e-300))
    return grouped(keys.astype(np.int32), 4096)[1]


def _with_allowed_pes(loads: Loads) -> Loads:
    """A group in which no PE is allowed uses them all."""
    group = np.arange(len(loads.allowed)) // loads.group_size
    return loads._replace(allowed=loads.allowed | (np.bincount(group, loads.allowed) == 0)[group])


def _mean_loads(loads: Loads) -> NDArray[np.float64]:
    """For each PE, the mean load that its group's allowed PEs have to carry."""
    group = np.arange(len(loads.allowed)) // loads.group_size
    total = loads.total - np.where(loads.allowed, 0, loads.background)
    return (np.bincount(group, total) / np.bincount(group, loads.allowed))[group]


def _pe_state(loads: Loads, pe_load: NDArray[np.float64], held: DataCopies, readers: NDArray[np.int32]) -> _PeState:
    """`readers` counts the reads of each copy that is `held`."""
    pes = len(pe_load)
    size = min(loads.group_size, pes)
    group_leaves = 1 << (size - 1).bit_length()
    width = group_leaves << ((pes - 1) // size).bit_length()
    leaf = (width + np.arange(pes) // size * group_leaves + np.arange(pes) % size).astype(np.int32)
    tree = np.full(2 * width, np.inf)
    tree[leaf] = np.where(loads.allowed, pe_load, np.inf)
    while width := width // 2:
        tree[width : 2 * width] = tree[2 * width : 4 * width].reshape(-1, 2).min(axis=1)

    capacity = np.minimum(np.bincount(np.concatenate([loads.held[0], loads.reads.ravel()])) + 1, pes)
    first = np.cumsum(capacity) - capacity
    starts, order = grouped(held.datum, len(capacity))
    slots = np.repeat(first - starts[:-1], np.diff(starts)) + np.arange(len(order))
    holders = np.zeros((capacity.sum(), 2), np.int32)
    holders[slots] = np.column_stack([leaf[held.pe[order]], readers[order]])
    spans = np.column_stack([first, first + np.diff(starts)])
    visited = np.zeros(len(tree), np.int32)
    return _PeState(tree, leaf, group_leaves, size, float(loads.copy_load), spans, holders, visited)


@hot_kernel
def _greedy(state: _PeState, load: NDArray, reads: NDArray, pe: NDArray, limits: NDArray) -> None:
    for item in range(len(load)):
        coming = min(item + 4, len(load) - 1)
        for side in range(2):
            prefetch(state.holders, 2 * state.spans[reads[coming, side], 0])
        origin = as_int64(state.leaf[pe[item]])
        room = limits[pe[item]] - load[item]
        data = (reads[item, 0], reads[item, 1])
        best, _ = _best_holder(state, data, origin, room)
        if best == NO_LEAF:
            best = _nearest(state, origin, room - _missing_load(state, data, 0))
        pe[item] = _move(state, best, data, load[item], 1)


@hot_kernel
def _refine(
    state: _PeState,
    over: NDArray,
    starts: NDArray,
    order: NDArray,
    load: NDArray,
    reads: NDArray,
    pe: NDArray,
    limits: NDArray,
) -> bool:
    """Unload the PEs `over`. Returns whether a higher limit is needed. `starts` and `order` list each PE's objects."""
    failed = False
    for source in over:
        origin, limit = as_int64(state.leaf[source]), limits[source]
        stuck = False
        for shared in (2, 1, 0):  # moves that need no new copy go first
            stuck = False
            for index in range(starts[source], starts[source + 1]):
                item = order[index]
                if state.tree[origin] <= limit or pe[item] != source:
                    continue
                data = (reads[item, 0], reads[item, 1])
                room = limit - load[item]
                best, copies = _best_holder(state, data, origin, room) if state.tree[1] <= room else (NO_LEAF, 0)
                if best == NO_LEAF and shared == 0:
                    best = _nearest(state, origin, room - _missing_load(state, data, 0))
                found = best != NO_LEAF and copies >= shared
                if found and state.tree[best] + _missing_load(state, data, copies) <= room:
                    _move(state, origin, data, load[item], -1)
                    pe[item] = _move(state, best, data, load[item], 1)
                else:
                    stuck = True
        failed |= stuck and state.tree[origin] > limit
    return failed


@jit_inline
def _missing_load(state: _PeState, data: tuple[int, int], copies: int) -> float:
    """The load of the copies that a PE lacks, if it has so many `copies` of the two data."""
    return state.copy_load * (min(2 - copies, 1) if data[0] == data[1] else 2 - copies)


@jit_inline
def _best_holder(state: _PeState, data: tuple[int, int], origin: int, room: float) -> tuple[int, int]:
    """The best leaf of the origin's group that holds some of the data and has `room`; and how many of the two."""
    state.visited[0] += 1
    search = state.visited[0]
    best, copies, lightest = NO_LEAF, 0, np.inf
    for side in range(2):
        for slot in range(state.spans[data[side], 0], state.spans[data[side], 1]):
            leaf = as_int64(state.holders[slot, 0])
            load = state.tree[leaf]
            if load <= room and (leaf ^ origin) < state.group_leaves:  # in the same group
                count = 2 if side == 1 and state.visited[leaf] == search else 1
                state.visited[leaf] = search
                better = count > copies or (count == copies and load < lightest)
                if better and (count == 2 or load + state.copy_load <= room):
                    best, copies, lightest = leaf, count, load
    return best, copies


@jit_inline
def _nearest(state: _PeState, origin: int, room: float) -> int:
    """The lightest leaf of the smallest block around the origin that has room, or else of its whole group."""
    tree = state.tree
    node, width = origin, 1
    while width < state.group_leaves and (width < NEIGHBOURHOOD or tree[node] > room):
        node, width = node // 2, width * 2
    while node < len(tree) // 2:
        node = 2 * node + (tree[2 * node + 1] < tree[2 * node])
    return node


@jit_inline
def _move(state: _PeState, leaf: int, data: tuple[int, int], load: float, readers: int) -> int:
    """Put an object on a leaf (`readers` is 1) or take it off (-1), with the copies that it needs. Returns the PE."""
    tree, holders = state.tree, state.holders
    tree[leaf] += readers * load
    for datum in data:
        slot, end = state.spans[datum, 0], state.spans[datum, 1]
        while slot < end and holders[slot, 0] != leaf:
            slot += 1
        if slot == end:
            holders[slot, 0], holders[slot, 1] = leaf, 0
            state.spans[datum, 1] += 1
            tree[leaf] += state.copy_load
        holders[slot, 1] += readers
        if not holders[slot, 1]:
            holders[slot, 0], holders[slot, 1] = holders[end - 1, 0], holders[end - 1, 1]
            state.spans[datum, 1] -= 1
            tree[leaf] -= state.copy_load
    node = leaf
    while node > 1 and tree[node // 2] != min(tree[node], tree[node ^ 1]):
        tree[node // 2] = min(tree[node], tree[node ^ 1])
        node //= 2
    group, member = divmod(leaf - len(tree) // 2, state.group_leaves)
    return group * state.group_size + member
