"""A recording as one table of what its ranks did, without what only the timing of that run decided.

Polls and probes go. Receives from any source are put in the order of their senders. Waits that follow each other become
one event, since it is the requests that differ from rank to rank, and the waits only follow them.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE, Family, Frame, Recording, Site, Transfer
from simhpc.inference.arrays import Integers, changes, distinct, numbered, occurrences

EVENT = np.dtype(
    [
        ("rank", np.int32),
        ("action", np.int32),
        ("seconds", np.float64),  # of work since the event before
        ("dest", np.int32),
        ("source", np.int32),
        ("nbytes", np.int64),  # that it sends
        ("largest_block", np.int64),  # of MPI_Alltoallv and w
        ("messages", np.int32),  # that a stand-in stands for
        ("tag", np.int32),
        ("receive_tag", np.int32),
        ("communicator", np.int32),  # of a constructor, the new one
        ("root", np.int32),
        ("is_wildcard", np.bool_),
        ("wait", np.int32),  # the event that completes it, if it is not blocking
    ]
)
SENDS, RECEIVES = ("send", "isend", "sendrecv"), ("recv", "irecv", "sendrecv")
WAITS = ("wait", "waitall", "waitany")
STAND_IN = "irregular_exchange"
OVERLAP_SHARE = 0.05  # of all work. With more between them, two waits stay apart.
_COMPLETIONS = {"MPI_Wait": "wait", "MPI_Waitall": "waitall", "MPI_Testall": "waitall"}
_LIFE_CYCLE = ("MPI_Init", "MPI_Init_thread", "MPI_Finalize")


class Action(NamedTuple):
    site: Site
    method: str  # one of SENDS, RECEIVES or WAITS, or STAND_IN, "collective", "constructor" or "call"


@dataclass(eq=False)
class Events:
    """Rank after rank, each in its order."""

    recording: Recording
    table: NDArray[Any]  # EVENT

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column]

    @property
    def ranks(self) -> int:
        return self.recording.ranks

    @cached_property
    def paired(self) -> tuple[Integers, Integers]:
        """Each message, by the events that send and receive it."""
        return self.messages(by_tag=True)

    def messages(self, *, by_tag: bool) -> tuple[Integers, Integers]:
        """Sends in their order, and the receives that MPI pairs them with, or would without tags."""
        sends, receives = np.flatnonzero(self["dest"] != NONE), np.flatnonzero(self["source"] != NONE)
        names = [("rank", "source"), ("dest", "rank")]
        names += [("communicator", "communicator"), ("tag", "receive_tag")] if by_tag else []
        channel = numbered(*(np.r_[self[out][sends], self[into][receives]] for out, into in names))
        turn = np.r_[occurrences(channel[: len(sends)]), occurrences(channel[len(sends) :])]
        message = numbered(channel, turn)
        _, sent, received = np.intersect1d(
            message[: len(sends)], message[len(sends) :], assume_unique=True, return_indices=True
        )
        order = np.argsort(sent)
        return sends[sent[order]], receives[received[order]]


def events_of(recordings: Sequence[Recording]) -> tuple[list[Events], list[Action]]:
    """The actions are numbered alike in all recordings."""
    actions: list[Action] = []
    numbers: dict[Hashable, int] = {}

    # A recursion that goes deeper on more ranks is a loop.
    depths = {max(len(site.frames) - len(_without_recursion(site).frames) for site in own.sites) for own in recordings}

    def number(action: Action) -> int:
        if len(depths) > 1:
            action = action._replace(site=_without_recursion(action.site))
        # A line says more than the name of a function, which is uncertain where that was inlined.
        places = tuple(frame.place if ":" in frame.place else frame for frame in action.site.frames)
        own = numbers.setdefault((action.site.call, action.method, places), len(actions))
        if own == len(actions):
            actions.append(action)
        return own

    runs = [Events(recording, _table(recording, number)) for recording in recordings]
    _join_waits(runs, actions)
    for run in runs:
        _sort_wildcards(run.table)
    return runs, actions


def _without_recursion(site: Site) -> Site:
    frames: dict[str, Frame] = {}
    for frame in site.frames:
        while frame.function in frames:
            frames.popitem()
        frames[frame.function] = frame
    return Site(site.call, tuple(frames.values()))


def doing(actions: Sequence[Action], methods: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([action.method in methods for action in actions], bool)


def blank_events(count: int) -> NDArray[Any]:
    table = np.zeros(count, EVENT)
    for column in "dest", "source", "communicator", "root", "wait":
        table[column] = NONE
    return table


def _table(recording: Recording, number: Callable[[Action], int]) -> NDArray[Any]:
    lengths = np.array([len(own.calls) for own in recording.by_rank])
    calls = np.concatenate([own.calls for own in recording.by_rank])
    messages = np.concatenate([own.messages for own in recording.by_rank])
    rank, first = np.repeat(np.arange(recording.ranks), lengths), np.cumsum(lengths) - lengths
    shift = np.repeat(first, [len(own.messages) for own in recording.by_rank])
    messages["call"] += shift
    messages["completed"] = np.where(messages["completed"] == NONE, NONE, messages["completed"] + shift)
    calls["completed"] = np.where(calls["completed"] == NONE, NONE, calls["completed"] + first[rank])
    messages = messages[messages["transfer"] != Transfer.PROBE]

    def events(rows: Integers, method: str | None, **columns: Any) -> tuple[Integers, NDArray[Any]]:
        table = blank_events(len(rows))
        sites, which = np.unique_inverse(calls["site"][rows])
        used = [recording.sites[site] for site in sites]
        actions = [Action(site, method or _completion(site)) for site in used]
        table["action"] = np.array(list(map(number, actions)), int)[which]
        for column, values in {"rank": rank[rows], **columns}.items():
            table[column] = values
        return rows, table

    def named(*names: str) -> NDArray[np.bool_]:
        return np.array([site.call in names for site in recording.sites])[calls["site"]]

    def receiving(own: NDArray[Any]) -> dict[str, Any]:
        return {"source": own["peer"], "receive_tag": own["tag"], "is_wildcard": own["any_source"]}

    def sending(own: NDArray[Any]) -> dict[str, Any]:
        return {"dest": own["peer"], "tag": own["tag"], "nbytes": own["nbytes"]}

    # A buffered send never waits for its receive, so it is one that nobody waits for.
    messages["completed"][messages["transfer"] == Transfer.BUFFERED_SEND] = NONE
    is_receive, is_pair = messages["transfer"] == Transfer.RECEIVE, named("MPI_Sendrecv", "MPI_Sendrecv_replace")
    paired = is_pair[messages["call"]]
    blocks = (messages["completed"] == messages["call"]) & (calls["family"][messages["call"]] != Family.NEIGHBOR)
    parts = []
    for method, chosen, columns in (
        ("irecv", is_receive & ~blocks, receiving),
        ("isend", ~is_receive & ~blocks, sending),
        ("recv", is_receive & blocks & ~paired, receiving),
        ("send", ~is_receive & blocks & ~paired, sending),
        ("sendrecv", ~is_receive & paired, lambda own: sending(own) | receiving(messages[is_receive & paired])),
    ):
        own = messages[chosen]
        wait = own["completed"] if method.startswith("i") else NONE
        parts.append(events(own["call"], method, communicator=own["communicator"], wait=wait, **columns(own)))
    rows = np.flatnonzero(calls["family"] == Family.COLLECTIVE)
    own = calls[rows]
    wait = np.where(own["completed"] == rows, NONE, own["completed"])
    arguments = {key: own[key] for key in ("communicator", "root", "nbytes")}
    parts.append(events(rows, "collective", wait=wait, largest_block=_largest_blocks(recording)[rows], **arguments))
    rows = np.flatnonzero(calls["family"] == Family.CONSTRUCTOR)
    parts.append(events(rows, "constructor", communicator=calls["made"][rows]))
    parts.append(events(np.flatnonzero(named(*_LIFE_CYCLE)), "call"))
    waits = np.unique(np.concatenate([table["wait"] for _, table in parts]))
    parts.append(events(waits[waits != NONE], None))

    rows = np.concatenate([rows for rows, _ in parts])
    order = np.argsort(rows, kind="stable")
    rows, table = rows[order], np.concatenate([table for _, table in parts])[order]
    table["wait"] = np.where(table["wait"] == NONE, NONE, np.searchsorted(rows, table["wait"], side="right") - 1)
    table["seconds"] = np.maximum(np.diff(np.cumsum(calls["compute"])[rows], prepend=0.0), 0.0)
    return table


def _largest_blocks(recording: Recording) -> Integers:
    """For each call of each rank."""
    largest = []
    for calls, _, blocks in recording.by_rank:
        largest.append(np.zeros(len(calls), np.int64))
        if len(rows := np.flatnonzero(calls["blocks"] != NONE)):
            largest[-1][rows] = np.maximum.reduceat(blocks, calls["blocks"][rows])
    return np.concatenate(largest)


def _completion(site: Site) -> str:
    return "waitall" if "eighbor" in site.call else _COMPLETIONS.get(site.call, "waitany")


def _join_waits(runs: Sequence[Events], actions: Sequence[Action]) -> None:
    is_wait, total = doing(actions, WAITS), sum(run["seconds"].sum() for run in runs)
    between: dict[tuple[int, int], float] = {}
    for run in runs:
        rows = np.flatnonzero(is_wait[run["action"][:-1]] & is_wait[run["action"][1:]]) + 1
        before, after = run["action"][rows - 1], run["action"][rows]
        sums = np.bincount(np.unique_inverse(numbered(before, after))[1], run["seconds"][rows])
        for (first, second), seconds in zip(distinct(before, after), sums, strict=True):
            between[first, second] = between.get((first, second), 0.0) + seconds
    alike = nx.Graph(
        (first, second)
        for (first, second), seconds in between.items()
        if seconds <= OVERLAP_SHARE * total
        and actions[first].method == actions[second].method
        and actions[first].site.functions[-1:] == actions[second].site.functions[-1:]
        and _callers(actions[first].site) == _callers(actions[second].site)
    )
    joined = np.arange(len(actions))
    for group in nx.connected_components(alike):
        joined[list(group)] = min(group)
    for run in runs:
        table = run.table
        table["action"] = joined[table["action"]]
        kept = changes(table["rank"], table["action"]) | ~is_wait[table["action"]]
        seconds = np.diff(np.cumsum(table["seconds"])[kept], prepend=0.0)
        run.table = table = table[kept]
        table["wait"] = np.where(table["wait"] == NONE, NONE, (np.cumsum(kept) - 1)[table["wait"]])
        table["seconds"] = np.maximum(seconds, 0.0)


def _callers(site: Site) -> list[str]:
    return [frame.place for frame in site.frames[:-1]]


def _sort_wildcards(table: NDArray[Any]) -> None:
    rows = np.flatnonzero(table["is_wildcard"])
    stretch, source = np.cumsum(changes(table["rank"], table["action"]))[rows], table["source"][rows]
    order = rows[np.lexsort((source, occurrences(stretch, source), stretch))]
    for column in "source", "receive_tag":
        table[column][rows] = table[column][order]
