"""From the events that the wrapper wrote for a rank, to that rank's tables."""

from collections import Counter
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import MESSAGE, NONE, Communicator, Family, RankTables, Transfer, blank_calls

WILDCARD = -2  # as a peer or a tag
MAX_THREADS = 1 << 15  # of a rank; later ones get the numbers of those that have long ended
EVENT = np.dtype([(name, np.int32) for name in ("kind", "a", "b", "c")] + [("x", np.int64), ("y", np.int64)])


class EventKind(IntEnum):
    """Each has its own use for the fields. An event belongs to the CALL before it.

    Communicators and requests have the rank's own numbers. Request 0 is complete when its call returns.
    """

    CALL = 0  # a: function, b: stack, c: family, x: nanoseconds of compute, y: thread
    POLLS = 1  # x: the call that they repeat, y: how many
    UNREPRESENTED = 2
    COLLECTIVE = 3  # a: communicator, b: root, x: bytes, y: request
    BLOCK = 4  # x: bytes
    CONSTRUCTOR = 5  # a: communicator, b: the new one
    MEMBER = 6  # a: communicator, b: world rank
    DIMENSION = 7  # a: communicator, b: extent, c: whether it is periodic
    COMPLETION = 8  # y: request
    CANCELLATION = 9  # y: request
    ARRIVAL = 10  # b: source, c: tag, x: bytes, y: request
    END = 11  # x: nanoseconds between polls, y: nanoseconds of other threads
    MESSAGE = 12  # plus its Transfer. a: communicator, b: peer, c: tag, x: bytes, y: request


class SharedCommunicators:
    """The ranks' own numbers for communicators, made into one list.

    Ranks make communicators together, so the k-th that has certain members is the same one for each of them.
    """

    def __init__(self) -> None:
        self.all: list[Communicator] = []
        self._numbers: dict[tuple[bytes, int], int] = {}

    def numbers(self, members: NDArray[Any], dimensions: NDArray[Any]) -> NDArray[np.int32]:
        """For each of a rank's own numbers, given its events of those two kinds. The last entry is for NONE."""
        ends = np.arange(1, members["a"][-1] + 1)
        seen: Counter[bytes] = Counter()
        numbers = []
        for ranks, grid in zip(
            np.split(members["b"], np.searchsorted(members["a"], ends)),
            np.split(dimensions, np.searchsorted(dimensions["a"], ends)),
            strict=True,
        ):
            name = ranks.tobytes()
            seen[name] += 1
            numbers.append(self._numbers.setdefault((name, seen[name]), len(self.all)))
            if numbers[-1] == len(self.all):
                self.all.append(Communicator(ranks.copy(), tuple(grid["b"].tolist()), tuple(map(bool, grid["c"]))))
        return np.array([*numbers, NONE], np.int32)


class RankEvents:
    def __init__(self, events: NDArray[Any]) -> None:
        self._events, self._kind = events, events["kind"].copy()
        self._call = np.cumsum(self._kind == EventKind.CALL, dtype=np.int32) - 1
        self.calls = self._of(EventKind.CALL)[0]
        ended, by = self._where(np.isin(self._kind, (EventKind.COMPLETION, EventKind.CANCELLATION, EventKind.ARRIVAL)))
        # By the number of a request: the event that ends it, and the call that this belongs to.
        requests = int(events["y"][self._kind == EventKind.COLLECTIVE].max(initial=0))
        requests = int(events["y"][self._kind >= EventKind.MESSAGE].max(initial=requests))
        is_started = ended["y"] <= requests  # those on intercommunicators are not
        self._ending, self._ended_by = np.zeros(requests + 1, EVENT), np.full(requests + 1, NONE, np.int32)
        self._ending[ended["y"][is_started]], self._ended_by[ended["y"][is_started]] = ended[is_started], by[is_started]

    def _where(self, chosen: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Events, and the call of each."""
        return self._events[chosen], self._call[chosen]

    def _of(self, kind: EventKind) -> tuple[NDArray[Any], NDArray[np.int32]]:
        return self._where(self._kind == kind)

    def _completed(self, started: NDArray[Any], call: NDArray[np.int32]) -> NDArray[np.int32]:
        return np.where(started["y"] == 0, call, self._ended_by[started["y"]])

    def tables(self, sites: NDArray[np.integer], shared: SharedCommunicators) -> RankTables:
        """`sites` has one for each call."""
        members = self._of(EventKind.MEMBER)[0]
        communicators = shared.numbers(members, self._of(EventKind.DIMENSION)[0])
        calls = blank_calls(len(self.calls))
        calls["site"], calls["family"] = sites, self.calls["c"]
        calls["compute"], calls["thread"] = self.calls["x"] * 1e-9, self.calls["y"] % MAX_THREADS
        calls["family"][self._of(EventKind.UNREPRESENTED)[1]] = Family.UNREPRESENTED
        polls = self._of(EventKind.POLLS)[0]
        calls["repeats"][polls["x"]] += polls["y"]

        events, rows = self._of(EventKind.COLLECTIVE)
        calls["communicator"][rows], calls["root"][rows] = communicators[events["a"]], events["b"]
        calls["nbytes"][rows], calls["completed"][rows] = events["x"], self._completed(events, rows)
        events, rows = self._of(EventKind.CONSTRUCTOR)
        calls["communicator"][rows], calls["made"][rows] = communicators[events["a"]], communicators[events["b"]]
        blocks, rows = self._of(EventKind.BLOCK)
        rows, firsts = np.unique(rows, return_index=True)
        calls["blocks"][rows] = firsts
        return RankTables(calls, self._messages(members, communicators), blocks["x"].copy())

    def _messages(self, members: NDArray[Any], communicators: NDArray[np.int32]) -> NDArray[Any]:
        events, call = self._where(self._kind >= EventKind.MESSAGE)
        ending = self._ending[events["y"]]
        arrived = ending["kind"] == EventKind.ARRIVAL
        peer = np.where(arrived, ending["b"], events["b"])
        exists = (peer >= 0) & (ending["kind"] != EventKind.CANCELLATION)
        first_member = np.searchsorted(members["a"], np.arange(len(communicators)))[events["a"]]

        messages = np.zeros(len(events), MESSAGE)
        messages["call"], messages["completed"] = call, self._completed(events, call)
        messages["transfer"], messages["communicator"] = events["kind"] - EventKind.MESSAGE, communicators[events["a"]]
        messages["peer"] = np.where(exists, members["b"][first_member + np.maximum(peer, 0)], NONE)
        messages["tag"] = np.maximum(np.where(arrived, ending["c"], events["c"]), NONE)
        messages["nbytes"] = np.where(arrived, ending["x"], events["x"])
        messages["capacity"] = np.where(messages["transfer"] == Transfer.RECEIVE, events["x"], 0)
        messages["any_source"], messages["any_tag"] = events["b"] == WILDCARD, events["c"] == WILDCARD
        return messages
