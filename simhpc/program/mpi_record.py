"""The record of an MPI program: a small tree of operations, each for many ranks at once. It knows no machine.

`ranks` is always a rising array of world ranks, and an operation's other arrays have one entry for each of those.
An MPI call is a `Region` of its name around what it does: MPI_Send holds a `Send` and a `Wait`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.machine.work import Work

Ranks = NDArray[np.int32]
Selection = NDArray[np.integer] | slice
CallPath = tuple[str, ...]  # a function, after those that it is called from
ALL = slice(None)
MAX_BYTES = 1 << 50  # of a message
# The tag of a message within a collective says how it is copied, so that a trace keeps that too.
SHARED = 1 << 30  # its receiver reads it from a buffer that the ranks of a node share
UNCACHED = 1 << 29  # the buffers of its call don't fit into the caches
UNPINNED = 1 << 28  # it is one of so many blocks that the library can't keep them pinned
NON_BLOCKING = 1 << 27  # in a trace, it is part of such a call, whose number is in the lower bits


@dataclass(frozen=True, eq=False)
class InCall:
    """Something that an MPI call does."""

    path: CallPath

    @property
    def call(self) -> str:
        return self.path[-1]


@dataclass(frozen=True, eq=False)
class Compute:
    ranks: Ranks
    work: Work | None  # its own arrays have an entry for every world rank
    seconds: NDArray[np.float64]  # besides the work
    times: NDArray[np.float64]
    jitter: float
    serial: float = 0.0  # the share that a rank's threads don't divide


@dataclass(frozen=True, eq=False)
class Post(InCall):
    """The start of a send or receive. A `Wait` in the same loop body completes it."""

    ranks: Ranks
    peer: Ranks
    nbytes: NDArray[np.int64]  # of a receive: the size of its buffer
    tag: NDArray[np.int64]
    context: int = 0  # which communicator
    line: str = ""
    matches: list["Match"] = field(default_factory=list, repr=False)

    @property
    def library_tag(self) -> int | None:
        """None for the program's own, as only the library's posts have no line."""
        return None if self.line else int(self.tag[0])

    @property
    def is_shared(self) -> bool:
        return bool((self.library_tag or 0) & SHARED)


class Send(Post):
    pass


class Receive(Post):
    pass


class Match(NamedTuple):
    """The messages `which` of a send are taken by one receive."""

    send: Send
    receive: Receive
    which: Selection


@dataclass(frozen=True, eq=False)
class Strand(InCall):
    """Operations that go on beside what follows them, on the same core, until a `Wait` completes the strand.

    It is a non-blocking collective in the `background`, or else one turn of a loop over MPI_Waitany.
    """

    ranks: Ranks
    background: bool
    line: str
    body: list[Any] = field(default_factory=list)  # operations, or their steps once it is planned for a machine
    waited_in: list[CallPath] = field(default_factory=list)  # the calls that complete it


Request = Post | Strand


@dataclass(frozen=True, eq=False)
class Wait(InCall):
    completes: Sequence[tuple[Request, Ranks]]


@dataclass(frozen=True, eq=False)
class Poll(InCall):
    """A call that only lets the library get on with what it has in the background."""

    ranks: Ranks


@dataclass(frozen=True, eq=False)
class Collective:
    """One collective in communicators of equal size: each row of `members` has the world ranks of one, in order."""

    call: str
    members: NDArray[np.int32]
    # A rank's block. For MPI_Allgatherv, that of each world rank. For MPI_Alltoallv, a table by world rank and target,
    # in which either axis may have length 1.
    nbytes: int | NDArray[np.float64]
    root: int = 0
    callers: CallPath = ()

    @property
    def path(self) -> CallPath:
        return (*self.callers, self.call)

    @property
    def blocking(self) -> bool:
        return not self.call.startswith("MPI_I")

    @property
    def kind(self) -> str:
        """Such as "allreduce", whether it blocks or not."""
        return self.call.removeprefix("MPI_" if self.blocking else "MPI_I").lower().removesuffix("_block")

    @property
    def sent(self) -> float | NDArray[np.float64]:
        """The size of each member's send buffer, in the order of `members.ravel()`."""
        size = self.members.shape[1]
        if not isinstance(self.nbytes, np.ndarray):
            return self.nbytes * (size if self.kind in ("alltoall", "reduce_scatter") else 1)
        if self.nbytes.ndim == 1:
            return self.nbytes[self.members.ravel()]
        totals = self.nbytes[:, :size].sum(axis=1) * (size if self.nbytes.shape[1] == 1 else 1)
        return np.rint(totals[self.members.ravel()] if len(totals) > 1 else totals[0])

    @property
    def footprint(self) -> float:
        """The bytes of a typical member's send and receive buffers."""
        buffers = 1 + self.members.shape[1] if self.kind.startswith("allgather") else 1 if self.kind == "bcast" else 2
        return float(np.mean(self.sent)) * buffers


@dataclass(frozen=True, eq=False)
class Align(InCall):
    """The ranks wait for each other at no cost. It is part of a program's own shortcut, and not of the real program."""

    ranks: Ranks


@dataclass(frozen=True, eq=False)
class Region:
    """A function. Its body runs once, and stands for all its `calls`."""

    path: CallPath
    ranks: Ranks
    calls: NDArray[np.float64]
    body: list["Operation"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path[-1]


@dataclass(frozen=True, eq=False)
class Repeat:
    count: int
    main: bool = False  # its iterations are the program's steps
    extend: bool = True  # whether a few iterations may stand for the rest
    body: list["Operation"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Timed:
    body: list["Operation"] = field(default_factory=list)


Operation = Compute | Send | Receive | Wait | Poll | Collective | Align | Strand | Region | Repeat | Timed


@dataclass(frozen=True)
class MpiProgram:
    size: int
    main: Region
    steps: int | None  # None without a main loop
    timed: bool  # whether it has a timed region
    shortcuts: Mapping[str, float]  # those that the program itself takes: a sentence, and the error that it states


class Visit(NamedTuple):
    operation: Operation
    function: str  # the innermost region around it
    times: int  # the product of the counts of the loops around it


def walk(operation: Operation, function: str = "", times: int = 1) -> Iterator[Visit]:
    """Every operation once, in program order."""
    yield Visit(operation, function, times)
    if isinstance(operation, Region):
        function = operation.name
    elif isinstance(operation, Repeat):
        times *= operation.count
    if isinstance(operation, Region | Repeat | Timed | Strand):
        for inner in operation.body:
            yield from walk(inner, function, times)


class Counts(NamedTuple):
    """Of one function over the whole program, with one value a rank."""

    calls: NDArray[np.float64]
    bytes_sent: NDArray[np.float64]
    bytes_posted: NDArray[np.float64]  # the sizes of its receive buffers


def counted_amounts(program: MpiProgram) -> Iterator[tuple[CallPath, str, Selection, NDArray[np.floating]]]:
    """What each operation adds to a field of `Counts` on some ranks. It is exact, whatever a simulation leaves out."""
    for operation, _, times in walk(program.main):
        match operation:
            case Region(path, ranks, calls):
                yield path, "calls", index(ranks), calls * float(times)
            case Send(path, ranks, _, nbytes):
                yield path, "bytes_sent", index(ranks), nbytes * float(times)
            case Receive(path, ranks, _, nbytes):
                yield path, "bytes_posted", index(ranks), nbytes * float(times)
            case Collective(_, members):
                sent = np.broadcast_to(operation.sent, members.size)
                yield operation.path, "bytes_sent", members.ravel(), sent * float(times)


def count(program: MpiProgram) -> dict[str, Counts]:
    """Calls and bytes by function, in the order of first calls."""
    counts: dict[str, Counts] = defaultdict(lambda: Counts(*np.zeros((3, program.size))))
    for path, name, ranks, amounts in counted_amounts(program):
        getattr(counts[path[-1]], name)[ranks] += amounts
    return {name: counted for name, counted in counts.items() if counted.calls.any()}


def _is_prefix(ranks: Ranks) -> bool:
    """Whether these are ranks 0, 1, 2 and so on, so that a rank is its own position."""
    return not len(ranks) or ranks[-1] == len(ranks) - 1


def index(ranks: Ranks) -> Ranks | slice:
    """The quickest way to pick these ranks from an array over all."""
    return slice(len(ranks)) if _is_prefix(ranks) else ranks


def on_ranks(values: ArrayLike, ranks: Ranks) -> NDArray:
    """The values of some ranks, from a scalar or from an array over all."""
    array = np.asarray(values)
    return array[index(ranks)] if array.ndim else np.broadcast_to(array, len(ranks))


def positions(ranks: Ranks, wanted: Ranks) -> NDArray[np.integer]:
    """Where each of `wanted` is in `ranks`, if it is there."""
    return wanted if _is_prefix(ranks) else np.searchsorted(ranks, wanted)
