"""Unrolls the loops over neighbours that differ from rank to rank, or from grid to grid.

`directions` and `axes` give every event a key. The events of one call site with different keys become different
statements.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE
from simhpc.inference.arrays import Integers, changes, numbered, occurrences
from simhpc.inference.events import Action, Events, doing
from simhpc.inference.grids import GridRule
from simhpc.program.mpi.grid import Grid


def calls_by_rank(run: Events, kind: Integers, count: int) -> Integers:
    """By kind and rank."""
    return np.bincount(kind.astype(np.int64) * run.ranks + run["rank"], minlength=count * run.ranks).reshape(count, -1)


def directions(runs: Sequence[Events], rule: GridRule, may_split: NDArray[np.bool_]) -> list[Integers]:
    """In a loop over neighbours that some ranks lack, each direction is a statement of its own. Other events get 0."""
    is_uneven, is_near = np.zeros_like(may_split), may_split.copy()
    offsets = [_offsets(run, rule) for run in runs]
    for run, offset in zip(runs, offsets, strict=True):
        calls = calls_by_rank(run, run["action"], len(may_split))
        is_uneven |= ((calls > 0) & (calls < calls.max(axis=1, keepdims=True))).any(axis=1)
        is_near[run["action"][(_peers(run) == NONE) | (abs(offset) > 1).any(axis=0)]] = False
    _orient(runs, offsets, rule, np.flatnonzero(is_uneven & is_near))
    found = [3 ** np.arange(len(offset)) @ offset for offset in offsets]
    rank, action, direction = runs[-1]["rank"], runs[-1]["action"], found[-1]
    _, first, calls = np.unique(numbered(action, direction, rank), return_index=True, return_counts=True)
    # If the ranks that have a neighbour still differ in their calls, it isn't the neighbours that make them differ.
    is_near[action[first][changes(calls) & ~changes(action[first], direction[first])]] = False
    return _with_waits(runs, [own * (is_uneven & is_near)[run["action"]] for run, own in zip(runs, found, strict=True)])


def axes(runs: Sequence[Events], rule: GridRule, is_by_axis: NDArray[np.bool_]) -> list[Integers]:
    """For the actions that are `is_by_axis`: the axes along which the peer lies, as bits."""
    bits = 2 ** np.arange(len(rule.order))
    keys = [bits @ (_offsets(run, rule) != 0) * (is_by_axis[run["action"]] & (_peers(run) != NONE)) for run in runs]
    return _with_waits(runs, keys)


def may_change_places(actions: Sequence[Action], is_listed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """In another order, sends and receives that both block could deadlock."""
    sends_block = (doing(actions, ["send"]) & is_listed).any()
    return doing(actions, ["isend", "irecv", "send" if sends_block else "recv"])


def in_order_of_direction(run: Events, rule: GridRule, is_listed: NDArray[np.bool_]) -> Events:
    """A list of neighbours that is sorted by rank has another order of directions wherever the grid wraps round."""
    listed = is_listed[run["action"]] & (_peers(run) != NONE)
    rows = np.flatnonzero(listed)
    stretch, action = np.cumsum(changes(run["rank"], listed))[rows], run["action"][rows]
    turn = occurrences(stretch, action, _peers(run)[rows])
    by_direction = rows[np.lexsort((*_offsets(run, rule)[::-1, rows], turn, action, stretch))]
    table, places = run.table.copy(), rows[np.lexsort((action, stretch))]
    table[places] = run.table[by_direction]
    table["seconds"] = run["seconds"]
    return Events(run.recording, table)


def _peers(run: Events) -> Integers:
    return np.where(run["dest"] == NONE, run["source"], run["dest"])


def _offsets(run: Events, rule: GridRule) -> Integers:
    return rule.offsets(run.ranks, run["rank"], np.maximum(_peers(run), 0))


def _with_waits(runs: Sequence[Events], keys: list[Integers]) -> list[Integers]:
    """A wait has the key of its requests, unless its site ever completes several kinds at once."""
    mixed = []
    for run, own in zip(runs, keys, strict=True):
        posts = np.flatnonzero(run["wait"] != NONE)
        waits = run["wait"][posts]
        own[waits] = own[posts]
        mixed.append(run["action"][waits[own[waits] != own[posts]]])
    return [own * ~np.isin(run["action"], np.concatenate(mixed)) for run, own in zip(runs, keys, strict=True)]


def _orient(runs: Sequence[Events], offsets: Sequence[Integers], rule: GridRule, actions: Integers) -> None:
    """In a ring of two, both neighbours are one rank. Its messages take the directions of a wider grid, in turn."""
    widest = max(range(len(runs)), key=lambda number: sorted(rule.dims(runs[number].ranks)))
    wide, grid = runs[widest], Grid.of(rule.dims(runs[widest].ranks), periods=False)
    for action in actions:
        if not len(rows := np.flatnonzero(wide["action"] == action)):
            continue
        rank, offset = wide["rank"][rows], offsets[widest][:, rows]
        wraps = (grid.coords(rank) + offset != grid.coords(_peers(wide)[rows])).any(axis=1)
        busiest = offset[:, rank == np.bincount(rank).argmax()]
        ways = busiest[:, np.sort(np.unique(numbered(*busiest), return_index=True)[1])]
        for run, own in zip(runs, offsets, strict=True):
            if wraps[np.array(dims := rule.dims(run.ranks)) <= 2].any():
                rows, narrow = np.flatnonzero(run["action"] == action), Grid.of(dims, wraps.tolist())
                rank, peer = run["rank"][rows], _peers(run)[rows]
                there, exists = narrow.ranks(list(narrow.coords(rank)[:, :, None] + ways[:, None, :]))
                leading = np.cumsum(exists & (there == peer[:, None]), axis=1)  # the ways so far that lead to the peer
                turn = occurrences(rank, peer) % np.maximum(leading[:, -1], 1)
                own[:, rows] = np.where(leading[:, -1], ways[:, (leading > turn[:, None]).argmax(axis=1)], own[:, rows])
