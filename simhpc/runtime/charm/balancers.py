"""Load balancers that work from measured loads, by the rules of NAMD's TorusLB and RefineTorusLB.

An object may read two data, such as patches. It goes to a PE that has both, or else one that has either, or else to the
process or the node of their homes, or else anywhere; among equals, to the lightest. Like NAMD's, they don't know what a
new copy of a datum costs. With groups of PEs, which is the hybrid scheme, nothing leaves its group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline
from simhpc.compiled.instructions import prefetch
from simhpc.pics import Loads
from simhpc.program.sorting import grouped
from simhpc.runtime.charm.placement import DataCopies, data_copies

GREEDY_OVERLOAD = 1.2
REFINE_OVERLOAD, REFINE_STEP = 1.01, 0.01
NEIGHBOURHOOD = 16  # the fewest PEs of a torus among which a near one is sought
NO_LEAF = -1
ANY_LOAD = 1e300  # room for anything, except on a PE that is not allowed
BURST = 1_000_000  # objects in one compiled call, between which Python can take Ctrl-C
# How well a PE suits an object. Of those that have both data, copies come before homes, which have other work.
NEITHER, ONE_COPY, ONE_HOME, TWO_HOMES, COPY_AND_HOME, TWO_COPIES = range(6)


class _PeState(NamedTuple):
    """The loads of the PEs, in a tree of minima in which each group is a subtree, and who holds which datum."""

    tree: NDArray[np.float64]  # node n has the children 2n and 2n + 1
    leaf: NDArray[np.int32]  # of each PE; the tree has infinity there if the PE is not allowed
    group_leaves: int
    group_size: int
    neighbourhood: int  # the fewest leaves among which the lightest is sought
    spans: NDArray[np.int64]  # for each datum, where its holders start and end
    holders: NDArray[np.int32]  # rows of a PE's leaf, and its readers of the datum
    home: NDArray[np.int32]  # the leaf of each datum
    mate_spans: NDArray[np.int64]  # (data, 2, 2): where the mates of its home start and end, in its process and node
    mates: NDArray[np.int32]  # leaves
    visited: NDArray[np.int32]  # by leaf, the number of the last search that met it; at 0, the number of searches


def greedy(loads: Loads) -> NDArray[np.int32]:
    """Place every object anew, from the heaviest down, those that read two data first.

    An object for which no PE has room stays with the data that it shares with others, or else goes to the lightest.
    """
    loads = loads._replace(allowed=loads.usable)
    held = data_copies(*loads.held)
    state = _pe_state(loads, loads.background, held, np.ones(len(held.pe), np.int32))
    order = _lightest_first(loads.load)[::-1]
    single = loads.reads[:, 0] == loads.reads[:, 1]
    order = np.concatenate([order[~single[order]], order[single[order]]])
    is_shared = np.bincount(np.concatenate([loads.reads[:, 0], loads.reads[~single, 1]])) > 1
    shares = is_shared[loads.reads[:, 0]] | is_shared[loads.reads[:, 1]]
    placed = loads.pe[order]
    limits = GREEDY_OVERLOAD * _mean_loads(loads)[loads.group]
    for start in range(0, len(order), BURST):
        burst = order[start : start + BURST]
        _greedy(state, loads.load[burst], loads.reads[burst], shares[burst], placed[start : start + BURST], limits)
    pe = np.empty_like(placed)
    pe[order] = placed
    return pe


def refine(loads: Loads) -> NDArray[np.int32]:
    """Move objects off overloaded PEs only. Each group finds its least limit of overload by bisection."""
    loads = loads._replace(allowed=loads.usable)
    pe, group, total, means = loads.pe.copy(), loads.group, loads.total, _mean_loads(loads)
    datum, holder = loads.held
    held = data_copies(np.concatenate([loads.reads.ravel(), datum]), np.concatenate([pe.repeat(2), holder]))
    state = _pe_state(loads, total, held, np.bincount(held.of_read).astype(np.int32))
    lightest = _lightest_first(loads.load)
    least = REFINE_OVERLOAD + len(total) / max(len(pe), len(total))

    def fails(steps: NDArray[np.float64]) -> NDArray[np.bool_]:
        """For each group, with a limit of so many steps above the least. The moves of a failure stay."""
        limits, load = ((least + REFINE_STEP * steps) * means)[group], state.tree[state.leaf]
        over, failed = np.flatnonzero(load > limits), np.zeros(len(means), np.bool_)
        starts, order = grouped(pe[lightest], len(total))
        objects = _ByPe(starts, lightest[order], loads.load, loads.reads, pe)
        for burst in np.array_split(over[np.argsort(-load[over], kind="stable")], 1 + len(pe) // BURST):
            _refine(state, burst, objects, limits, failed)
        return failed

    # With this much, any PE has room for all that must leave the PEs that are not allowed.
    enough = np.maximum.reduceat(total, np.arange(0, len(total), loads.group_size))
    enough += np.bincount(group, np.where(loads.allowed, 0, total))
    low = np.zeros(len(means))
    high = np.where(fails(low), np.ceil((enough / np.maximum(means, 1e-300) - least) / REFINE_STEP).clip(0) + 1, 0)
    while (undecided := high - low > 1).any():
        middle = np.where(undecided, (low + high) // 2, high)
        failed = fails(middle)
        low, high = np.where(failed, middle, low), np.where(failed, high, middle)
    if high.any():
        fails(high)
    return pe


class _ByPe(NamedTuple):
    starts: NDArray[np.int64]  # of each PE in `order`
    order: NDArray[np.int32]  # the objects of each PE, the lightest first
    load: NDArray[np.float64]
    reads: NDArray[np.int32]
    pe: NDArray[np.int32]


def _lightest_first(load: NDArray[np.float64]) -> NDArray[np.int32]:
    """Loads are compared to one part in 4,096, which is finer than they can be measured, and sorts in one pass."""
    return grouped((load * (4095 / max(load.max(initial=0), 1e-300))).astype(np.int32), 4096)[1]


def _mean_loads(loads: Loads) -> NDArray[np.float64]:
    """For each group, the mean load that its allowed PEs have to carry."""
    total = loads.total - np.where(loads.allowed, 0, loads.background)
    return np.bincount(loads.group, total) / np.bincount(loads.group, loads.allowed)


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

    data, firsts = np.unique(loads.held[0], return_index=True)
    homes = np.asarray(loads.held[1])[firsts]
    home, mate_spans = np.full(len(capacity), NO_LEAF, np.int32), np.zeros((len(capacity), 2, 2), np.int64)
    places = np.array([loads.process, pes + loads.node], np.int32)  # numbered apart
    starts, order = grouped(places.ravel(), int(places.max()) + 1)
    home[data], mate_spans[data] = leaf[homes], starts[places[:, homes].T[..., None] + np.arange(2)]
    neighbourhood, visited = NEIGHBOURHOOD if loads.on_torus else group_leaves, np.zeros(len(tree), np.int32)
    return _PeState(
        tree, leaf, group_leaves, size, neighbourhood, spans, holders, home, mate_spans, leaf[order % pes], visited
    )


@hot_kernel
def _greedy(state: _PeState, load: NDArray, reads: NDArray, shares: NDArray, pe: NDArray, limits: NDArray) -> None:
    for item in range(len(load)):
        coming = min(item + 4, len(load) - 1)
        for side in range(2):
            prefetch(state.holders, 2 * state.spans[reads[coming, side], 0])
        origin, data = as_int64(state.leaf[pe[item]]), (reads[item, 0], reads[item, 1])
        best = _best_leaf(state, data, origin, limits[pe[item]] - load[item], NEITHER)
        if best == NO_LEAF:
            lightest = state.tree[origin // state.group_leaves]
            best = _best_leaf(state, data, origin, ANY_LOAD if shares[item] else lightest, NEITHER)
        pe[item] = _move(state, best, data, load[item], 1)


@hot_kernel
def _refine(state: _PeState, over: NDArray, objects: _ByPe, limits: NDArray, failed: NDArray) -> None:
    """Unload the PEs `over`, in each group until one of them can't be brought under its limit."""
    for source in over:
        origin, limit, group = as_int64(state.leaf[source]), limits[source], source // state.group_size
        stuck = False
        for least in (TWO_HOMES, ONE_COPY, NEITHER):  # moves that need no new copy go first
            if failed[group]:
                break
            stuck = False
            for index in range(objects.starts[source], objects.starts[source + 1]):
                item = objects.order[index]
                if state.tree[origin] <= limit or objects.pe[item] != source:
                    continue
                prefetch(objects.reads, 2 * objects.order[min(index + 2, len(objects.order) - 1)])
                prefetch(objects.load, objects.order[min(index + 2, len(objects.order) - 1)])
                data, load = (objects.reads[item, 0], objects.reads[item, 1]), objects.load[item]
                best = _best_leaf(state, data, origin, limit - load, least)
                stuck |= best == NO_LEAF
                if best != NO_LEAF:
                    _move(state, origin, data, load, -1)
                    objects.pe[item] = _move(state, best, data, load, 1)
        # A PE whose background alone is too much has done what it can.
        failed[group] |= stuck and state.tree[origin] > limit


@jit_inline
def _best_leaf(state: _PeState, data: tuple[int, int], origin: int, room: float, least: int) -> int:
    """Among those of the origin's group that have `room` and suit the data at `least` so well."""
    if state.tree[origin // state.group_leaves] > room:
        return NO_LEAF
    best = _best_holder(state, data, origin, room, least)
    if least == NEITHER:
        for level in range(2):
            best = _lightest_mate(state, data, origin, room, level) if best == NO_LEAF else best
        best = _nearest(state, origin, room) if best == NO_LEAF else best
    return best


@jit_inline
def _best_holder(state: _PeState, data: tuple[int, int], origin: int, room: float, least: int) -> int:
    state.visited[0] += 1
    search = state.visited[0]
    best, highest, lightest = NO_LEAF, least, np.inf
    for side in range(2):
        for slot in range(state.spans[data[side], 0], state.spans[data[side], 1]):
            leaf = as_int64(state.holders[slot, 0])
            has_both, state.visited[leaf] = state.visited[leaf] == search, search
            if highest >= TWO_HOMES and not has_both:  # Most holders end here, so a processor predicts it well.
                continue
            homes = int(state.home[data[0]] == leaf) + int(state.home[data[1]] == leaf)
            rank, load = TWO_COPIES - homes if has_both else ONE_COPY + min(homes, 1), state.tree[leaf]
            is_better = (rank > highest) | ((rank == highest) & (load < lightest))
            if is_better & (load <= room) & ((leaf ^ origin) < state.group_leaves):  # the last: in the same group
                best, highest, lightest = leaf, rank, load
    return best


@jit_inline
def _lightest_mate(state: _PeState, data: tuple[int, int], origin: int, room: float, level: int) -> int:
    """In the processes of the data's homes (`level` 0), or on their nodes (1)."""
    best = NO_LEAF
    for datum in data:
        for slot in range(state.mate_spans[datum, level, 0], state.mate_spans[datum, level, 1]):
            leaf = as_int64(state.mates[slot])
            if state.tree[leaf] < room and (leaf ^ origin) < state.group_leaves:
                best, room = leaf, state.tree[leaf]
    return best


@jit_inline
def _nearest(state: _PeState, origin: int, room: float) -> int:
    """The lightest leaf of the smallest block around the origin that has room. Its group must have some."""
    tree = state.tree
    node, width = origin, 1
    while width < state.group_leaves and (width < state.neighbourhood or tree[node] > room):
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
        holders[slot, 1] += readers
        if not holders[slot, 1]:
            holders[slot, 0], holders[slot, 1] = holders[end - 1, 0], holders[end - 1, 1]
            state.spans[datum, 1] -= 1
    node = leaf
    while node > 1 and tree[node // 2] != min(tree[node], tree[node ^ 1]):
        tree[node // 2] = min(tree[node], tree[node ^ 1])
        node //= 2
    group, member = divmod(leaf - len(tree) // 2, state.group_leaves)
    return group * state.group_size + member
