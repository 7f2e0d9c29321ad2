"""A recording of a real MPI program: the calls of each rank, as tables. See docs/reference/recording.md."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NONE = -1  # in place of a row, a communicator, a root or a peer
WORLD = 0  # the number of MPI_COMM_WORLD


class Family(IntEnum):
    """What a call does."""

    LOCAL = 0  # nothing that another rank sees, such as MPI_Init, MPI_Finalize or MPI_Send_init
    POINT_TO_POINT = 1  # starts messages, and completes them if it blocks
    COMPLETION = 2  # a wait, or a test that completed a request
    PROBE = 3  # one that found a message
    POLL = 4  # a test or a probe that found nothing
    COLLECTIVE = 5
    NEIGHBOR = 6  # a collective with the neighbours of a topology; it has messages
    CONSTRUCTOR = 7  # makes a communicator
    UNREPRESENTED = 8  # only its name and place are known


class Transfer(IntEnum):
    SEND = 0  # in standard or ready mode
    SYNCHRONOUS_SEND = 1
    BUFFERED_SEND = 2
    RECEIVE = 3
    PROBE = 4  # a message that was found, and that a later receive takes


# Rows are counted within their rank.
CALL = np.dtype(
    [
        ("site", np.int32),
        ("family", np.int8),
        ("thread", np.int16),  # 0 is the one that called MPI_Init, and any other without MPI_THREAD_MULTIPLE
        ("compute", np.float64),  # the thread's CPU seconds since its previous call returned
        ("repeats", np.int64),  # 1, but a POLL also stands for those that follow it at once
        ("communicator", np.int32),  # of a COLLECTIVE, NEIGHBOR or CONSTRUCTOR
        ("root", np.int32),  # as a rank of that communicator
        ("nbytes", np.int64),  # the rank's own block in a COLLECTIVE; in MPI_Alltoallv and w, all that it sends
        ("blocks", np.int32),  # of MPI_Alltoallv and w: the first of its `blocks`, which has one for each member
        ("completed", np.int32),  # the call that completes a COLLECTIVE: its own row if it blocks
        ("made", np.int32),  # the communicator that a CONSTRUCTOR gave this rank
    ]
)
MESSAGE = np.dtype(
    [
        ("call", np.int32),  # the one that starts it
        ("completed", np.int32),  # the call that completes it, which is the same if that blocks
        ("transfer", np.int8),
        ("communicator", np.int32),
        ("peer", np.int32),  # a world rank, also after a wildcard. NONE for MPI_PROC_NULL, or if it was cancelled
        ("tag", np.int32),  # also after a wildcard
        ("nbytes", np.int64),  # that were sent, or that arrived
        ("capacity", np.int64),  # the bytes of a receive's buffer
        ("any_source", np.bool_),
        ("any_tag", np.bool_),
    ]
)


class Frame(NamedTuple):
    function: str
    place: str  # of the call in it: "file:line", or without debugging information "#3" for its third such call


class Site(NamedTuple):
    """Where an MPI function is called from. Equal sites of two recordings are the same place in the program."""

    call: str  # such as "MPI_Send"
    frames: tuple[Frame, ...]  # outermost first

    @property
    def functions(self) -> tuple[str, ...]:
        return tuple(frame.function for frame in self.frames)

    def __str__(self) -> str:
        return f"{self.call} in {self.frames[-1].function} ({self.frames[-1].place})" if self.frames else self.call


class Communicator(NamedTuple):
    members: NDArray[np.int32]  # world ranks, in the order of their ranks in it
    dims: tuple[int, ...] = ()  # if it is Cartesian
    periods: tuple[bool, ...] = ()


class RankTables(NamedTuple):
    calls: NDArray[Any]  # CALL, in the order in which they returned
    messages: NDArray[Any]  # MESSAGE, in the order in which they were started
    blocks: NDArray[np.int64]  # bytes


@dataclass(frozen=True, eq=False)
class Recording:
    by_rank: Sequence[RankTables]
    sites: Sequence[Site]
    communicators: Sequence[Communicator]  # their numbers are the same on all ranks
    size: float | None = None  # the user's label for the size of the problem
    command: tuple[str, ...] = ()
    processor: str = ""  # of the host that ran it
    library: str = ""
    polling_s: float = 0.0  # CPU time of all ranks between polls that only waited; it is in no call's `compute`
    other_threads_s: float = 0.0  # CPU time of all threads that never called MPI

    @property
    def ranks(self) -> int:
        return len(self.by_rank)

    @property
    def compute_s(self) -> float:
        """Of all ranks together."""
        return float(sum(own.calls["compute"].sum() for own in self.by_rank))

    def unrepresented(self) -> dict[Site, int]:
        """The calls of which only the name and place are known, with their numbers on all ranks together."""
        counts: Counter[Site] = Counter()
        for calls, _, _ in self.by_rank:
            sites, times = np.unique(calls["site"][calls["family"] == Family.UNREPRESENTED], return_counts=True)
            counts.update({self.sites[site]: number for site, number in zip(sites, times.tolist(), strict=True)})
        return dict(counts.most_common())


def blank_calls(count: int) -> NDArray[Any]:
    """Calls to be filled in, with NONE for all that only some families have."""
    calls = np.zeros(count, CALL)
    calls["repeats"] = 1
    for column in "communicator", "root", "blocks", "completed", "made":
        calls[column] = NONE
    return calls
