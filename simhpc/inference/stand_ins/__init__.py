"""Exchanges whose peers follow no rule, such as those of an unstructured mesh, are known by their amounts alone.

Each round of one becomes two events on each rank: its start, which has all its messages and bytes, and its end.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE, Site
from simhpc.inference.arrays import Integers, changes, distinct, numbered, sums
from simhpc.inference.events import STAND_IN, Action, Events, blank_events
from simhpc.inference.structure import Structure

MOST_LEFT_OUT = 0.1  # of an exchange's calls. If fewer follow no rule, the exact laws of the others are kept.
HUB = 0.75  # of all messages. A rank that has a part in more is a master, and no neighbour.


@dataclass(frozen=True, eq=False)
class StandIn:
    site: Site  # of the busiest send
    end: Site  # of the call that most rounds end with
    actions: Integers  # the sends and receives that it replaces
    calls: Counter[Site]  # theirs and their waits', in the largest recording that has any
    localities: dict[int, NDArray[np.float64]]  # by rank count
    sizes: Integers  # of the messages in that recording


def irregular_exchanges(structure: Structure, runs: Sequence[Events], actions: Sequence[Action]) -> list[StandIn]:
    """The groups of call sites that exchange messages with each other, and of which much is left out."""
    messages = nx.Graph()
    for run in runs:
        messages.add_edges_from(distinct(*(run["action"][ends] for ends in run.paired)))
    action = np.concatenate([run["action"] for run in structure.runs])
    is_left_out = np.array([bool(own.failure) for own in structure.statements])[np.concatenate(structure.place)]
    calls, left_out = (sums(action, own, len(actions)) for own in (np.ones(len(action)), is_left_out))
    found = []
    for group in map(sorted, nx.connected_components(messages)):
        if left_out[group].sum() > MOST_LEFT_OUT * calls[group].sum():
            own = [(run, np.flatnonzero(np.isin(run["action"], group))) for run in runs]
            own = [(run, rows) for run, rows in own if (run["dest"][rows] != NONE).any()]
            found += [] if _has_master(*own[-1]) else [_described(own, np.array(group), actions)]
    return found


def _has_master(run: Events, rows: Integers) -> bool:
    sends = run.table[rows[run["dest"][rows] != NONE]]
    parts = np.bincount(np.r_[sends["rank"], sends["dest"]])
    return bool(parts.max() > HUB * len(sends) and np.count_nonzero(parts) > 3)


def _described(own: Sequence[tuple[Events, Integers]], group: Integers, actions: Sequence[Action]) -> StandIn:
    sends = {run.ranks: run.table[rows[run["dest"][rows] != NONE]] for run, rows in own}
    localities = {ranks: locality(table["rank"], table["dest"], ranks) for ranks, table in sends.items()}
    run, rows = own[-1]
    rows, _, ends = _rounds(run, rows)
    site, end = (
        actions[int(np.bincount(each).argmax())].site for each in (sends[run.ranks]["action"], run["action"][ends])
    )
    calls = Counter[Site]()
    for action, times in zip(*np.unique_counts(run["action"][rows]), strict=True):
        calls[actions[action].site] += int(times)
    return StandIn(site, end, group, calls, localities, sends[run.ranks]["nbytes"])


def locality(rank: Integers, peer: Integers, ranks: int) -> NDArray[np.float64]:
    """The shares of these messages that stay within a half of the ranks, a quarter, and so on."""
    parts = 2 ** np.arange(1, ranks.bit_length() - 1)[:, None]
    return (rank * parts // ranks == peer * parts // ranks).sum(axis=1) / max(len(rank), 1)


def _rounds(run: Events, calls: Integers) -> tuple[Integers, Integers, Integers]:
    """These calls with their waits, the round of each, and the last event of each round.

    A round goes on while a request is open. Otherwise it ends with a wait, before another call, or before a peer's
    second turn.
    """
    waits = run["wait"][calls]
    rows = np.union1d(calls, waits[waits != NONE])
    table = run.table[rows]
    is_closed = np.roll(np.maximum.accumulate(table["wait"]), 1) < rows
    is_new = changes(table["rank"], rows - np.arange(len(rows))) | np.roll(np.isin(rows, waits), 1)
    is_closed[0] = True
    same = numbered(table["action"], table["dest"], table["source"])
    order = np.argsort(same, kind="stable")
    previous = np.empty(len(rows), np.int64)
    previous[order] = np.where(changes(same[order]), NONE, np.roll(order, 1))
    starts, start = np.zeros(len(rows), bool), 0
    for place in np.flatnonzero(is_closed).tolist():
        if is_new[place] or previous[place] >= start:
            starts[start := place] = True
    return rows, np.cumsum(starts) - 1, rows[np.roll(starts, -1)]


def with_stand_ins(
    runs: Sequence[Events], actions: Sequence[Action], stand_ins: Sequence[StandIn]
) -> tuple[list[Events], list[Action]]:
    added = [each for own in stand_ins for each in (Action(own.site, STAND_IN), Action(own.end, "waitall"))]
    return [_replaced(run, stand_ins, len(actions)) for run in runs], [*actions, *added]


def _replaced(run: Events, stand_ins: Sequence[StandIn], first_action: int) -> Events:
    """A wait stays if it also completes other requests."""
    is_kept = ~np.isin(run["action"], np.concatenate([own.actions for own in stand_ins]))
    waits = run["wait"] != NONE
    is_kept[np.setdiff1d(run["wait"][waits & ~is_kept], run["wait"][waits & is_kept])] = False
    rows = [np.flatnonzero(is_kept)]  # the event that each new one stands at
    tables = [run.table[is_kept]]
    count = len(rows[0])
    tables[0]["wait"] = np.where(tables[0]["wait"] == NONE, NONE, (np.cumsum(is_kept) - 1)[tables[0]["wait"]])
    for number, own in enumerate(stand_ins):
        if len(calls := np.flatnonzero(np.isin(run["action"], own.actions))):
            places, start, end = _start_and_end(run, calls)
            start["action"], end["action"] = first_action + 2 * number, first_action + 2 * number + 1
            start["wait"] = count + len(start) + np.arange(len(start))
            rows.append(places)
            tables += [start, end]
            count += len(places)
    places = np.concatenate(rows)
    order = np.argsort(places, kind="stable")
    table = np.concatenate(tables)[order]
    table["wait"] = np.where(table["wait"] == NONE, NONE, np.argsort(order)[table["wait"]])
    table["seconds"] = np.maximum(np.diff(np.cumsum(run["seconds"])[places[order]], prepend=0.0), 0.0)
    return Events(run.recording, table)


def _start_and_end(run: Events, calls: Integers) -> tuple[Integers, NDArray[np.void], NDArray[np.void]]:
    """The places of all starts and then all ends, and those events. A round starts with its first send, if any."""
    rows, turn, ends = _rounds(run, calls)
    is_send = run["dest"][rows] != NONE
    starts = ends.copy()
    np.minimum.at(starts, turn[is_send], rows[is_send])
    start, end = blank_events(len(ends)), blank_events(len(ends))
    start["rank"] = end["rank"] = run["rank"][ends]
    start["messages"], start["nbytes"] = (
        sums(turn, own, len(ends)) for own in (is_send, is_send * run["nbytes"][rows])
    )
    return np.r_[starts, ends], start, end
