"""Hypotheses of how a program arranges its ranks, ordered by how briefly they describe who sends to whom."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from simhpc.formats.recording import NONE
from simhpc.inference.arrays import Integers, numbered
from simhpc.inference.events import Events
from simhpc.program.mpi.grid import Grid, dims_create

MOST_DIMENSIONS = 4
Dims = tuple[int, ...]


@dataclass(frozen=True)
class GridRule:
    """The lengths of `dims_create` in some order, or those with some of them fixed."""

    order: tuple[int, ...]
    fixed: Dims  # 0 where a length is free
    recorded: tuple[tuple[int, Dims], ...] = ()  # the rank counts that don't follow the rule, with their grids

    @property
    def axes(self) -> str:
        return "" if len(self.order) == 1 else "xyzw"[: len(self.order)]

    def dims(self, ranks: int) -> Dims:
        if own := dict(self.recorded).get(ranks):
            return own
        lengths = dims_create(ranks, self.fixed)
        return tuple(lengths[place] for place in self.order)

    def offsets(self, ranks: int, rank: Integers, peer: Integers) -> Integers:
        return _offsets(self.dims(ranks), rank, peer)


def _offsets(dims: Dims, rank: Integers, peer: Integers) -> Integers:
    """A row for each dimension. Where going round is shorter, it is that way."""
    grid, lengths = Grid.of(dims, periods=False), np.array(dims)[:, None]
    offset = grid.coords(peer) - grid.coords(rank)
    return offset - lengths * np.sign(offset) * (2 * abs(offset) > lengths)


def grid_rules(runs: Sequence[Events]) -> list[GridRule]:
    """The likeliest first. The rest are there for programs whose grid shows only in their sizes or their loops."""
    costs = {run.ranks: _costs(run) for run in sorted(runs, key=lambda run: len(run.table))}
    rules = []
    for count in range(1, MOST_DIMENSIONS + 1):
        free = (0,) * count
        orders = sorted(
            permutations(range(count)),
            key=lambda order: order not in (tuple(sorted(order)), tuple(sorted(order))[::-1]),
        )
        plain = [GridRule(order, free) for order in orders]
        best = {
            ranks: min((dims for dims in own if len(dims) == count), key=own.__getitem__)
            for ranks, own in costs.items()
        }
        same = tuple(first if len({first, *rest}) == 1 else 0 for first, *rest in zip(*best.values(), strict=True))
        fixed = [GridRule(tuple(range(count)), same)] if 0 in same and any(same) else []
        nearest = min(plain, key=lambda rule: sum(own[rule.dims(ranks)] for ranks, own in costs.items()))
        odd = tuple(
            (ranks, dims)
            for ranks, dims in best.items()
            if costs[ranks][dims] < 0.6 * costs[ranks][nearest.dims(ranks)]
        )
        rules += [*plain, *fixed, GridRule(nearest.order, free, odd)]

    def cost(rule: GridRule) -> float:
        is_flat = 1 in rule.dims(max(costs))  # then one axis fewer may do
        doubts = len(rule.order) + any(rule.fixed) + len(rule.recorded)
        return sum(own[rule.dims(ranks)] for ranks, own in costs.items()) * (1 + is_flat / 2) + doubts / 2

    by_grids: dict[tuple[Dims, ...], GridRule] = {}
    for rule in sorted(rules, key=cost):
        by_grids.setdefault(tuple(rule.dims(ranks) for ranks in costs), rule)
    likeliest, *others = by_grids.values()
    plain = [rule for rule in others if len(rule.order) <= 2 and not rule.recorded and not any(rule.fixed)]
    # A tree or a butterfly fits many grids, so a program that declares none is first tried without.
    is_declared = any(len(each.dims) > 1 for each in runs[-1].recording.communicators)
    return sorted([likeliest, *plain], key=lambda rule: is_declared or len(rule.order) > 1)


def _costs(run: Events) -> dict[Dims, float]:
    """For each grid: one for a shift by one that a site makes, and one for each message that it gets wrong."""
    sends = run.table[run["dest"] != NONE]
    sends = sends[np.unique(numbered(sends["action"], sends["rank"], sends["dest"]), return_index=True)[1]]
    sites, ranks, peers = [sends["action"]], [sends["rank"]], [sends["dest"]]
    communicators = run.recording.communicators
    # The members of a row or a column count as if each sent to the next.
    for members in {each.members.tobytes(): each.members for each in communicators}.values():
        if 1 < len(members) < run.ranks:
            sites.append(np.full(len(members) - 1, -abs(int(members[1] - members[0]))))
            ranks.append(members[:-1])
            peers.append(members[1:])
    site, rank, peer = (np.concatenate(column).astype(np.int64) for column in (sites, ranks, peers))
    declared = {each.dims for each in communicators}
    costs = {}
    for count in range(1, MOST_DIMENSIONS + 1):
        for dims in _factorings(run.ranks, count):
            offset, lengths = _offsets(dims, rank, peer), np.array(dims)[:, None]
            _, first, times = np.unique(numbered(site, *offset), return_index=True, return_counts=True)
            steps = abs(offset[:, first])
            # Each dimension may be open or periodic, so any choice of those that wrap round is tried.
            missing = np.min(
                [
                    abs(np.prod(lengths - steps * np.array(is_open)[:, None], axis=0) - times)
                    for is_open in np.ndindex((2,) * count)
                ],
                axis=0,
            )
            is_shift = (steps <= 1).all(axis=0)
            cost = np.where(is_shift, np.minimum(times, 1 + missing), times).sum()
            costs[dims] = float(cost) - (3 if count > 1 and dims in declared else 0)
    return costs


def _factorings(number: int, count: int) -> Iterator[Dims]:
    if count == 1:
        yield (number,)
        return
    for first in np.flatnonzero(number % np.arange(1, number + 1) == 0) + 1:
        yield from ((int(first), *rest) for rest in _factorings(number // int(first), count - 1))
