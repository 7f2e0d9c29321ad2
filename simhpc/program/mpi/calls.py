"""The calls with which an MPI workload is structured, works, and sends messages."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.machine.work import Work
from simhpc.program.mpi.matching import FITTING
from simhpc.program.mpi.recorder import MpiRecorder
from simhpc.program.mpi_record import (
    Align,
    Compute,
    Poll,
    Post,
    Receive,
    Repeat,
    Request,
    Send,
    Timed,
    Wait,
    index,
)
from simhpc.program.randomness import check_jitter

Where = ArrayLike | None
Buffer = ArrayLike | None


class BasicCalls:
    """The part of `Comm` that involves no more than two ranks at a time."""

    PROC_NULL = -(2**31)  # a peer with which nothing is exchanged

    def __init__(self, recorder: MpiRecorder, members: NDArray[np.int32], start: NDArray, sizes: NDArray) -> None:
        """Rank r's communicator is the `sizes[r]` world ranks from `members[start[r]]` on."""
        self._recorder, self._members, self._start, self._sizes = recorder, members, start, sizes
        self._context = next(recorder.contexts)
        self._inside = sizes > 0
        rank = np.full(recorder.size, -1)
        rank[members] = np.arange(len(members)) - start[members]
        rank.flags.writeable = False
        self.rank: NDArray[np.int64] = rank  # -1 outside the communicator
        self.threads = recorder.threads  # of each rank, as omp_get_max_threads gives them
        distinct = np.unique(sizes[self._inside])
        self.size: Any = int(distinct[0]) if len(distinct) == 1 else sizes  # an array only if the sizes differ

    # Structure

    def region(self, name: str, *, calls: ArrayLike = 1, where: Where = None) -> AbstractContextManager[None]:
        """A function. The body runs once, on the ranks `where`; `calls` is how many calls it is counted as."""
        return self._block("region", self._recorder.region(name, calls, where))

    def where(self, mask: ArrayLike) -> AbstractContextManager[None]:
        """An `if`: only these ranks run the body."""
        return self._block("where", self._recorder.masked(mask))

    def loop(self, count: int, *, extend: bool = True) -> AbstractContextManager[None]:
        """The body, `count` times. With `extend`, a few iterations of a long loop may stand for the others."""
        return self._block("loop", self._recorder.scope(Repeat(_loop_count(count, least=0), extend=extend)))

    def steps(self, count: int, *, extend: bool = True) -> AbstractContextManager[None]:
        """The main loop, whose count `--steps` replaces."""
        count = _loop_count(self._recorder.asked_steps or count, least=1)
        return self._block("steps", self._recorder.scope(Repeat(count, main=True, extend=extend)))

    def timed(self) -> AbstractContextManager[None]:
        """The part whose time the program reports. Without one, that is the main loop, or else all of it."""
        return self._block("timed", self._recorder.scope(Timed()))

    def shortcut(self, sentence: str, *, error: float = 0.0) -> bool:
        """Whether the program may take a shortcut of its own.

        If so, the result declares it with this sentence, and adds this share of the time to its estimated error.
        """
        if self._recorder.may_take_shortcuts:
            self._recorder.shortcuts[sentence] = error
        return self._recorder.may_take_shortcuts

    def profiled(self, seconds: float, *, but: Collection[str] = ()) -> None:
        """From here on, a profiler adds `seconds` to the caller's time for each call of a function, MPI's included."""
        self._recorder.call_overhead, self._recorder.unprofiled = seconds, but

    def align(self, call: str) -> None:
        """A free, uncounted barrier within `call`, for a shortcut that leaves out what kept the ranks together."""
        if len(ranks := self._recorder.ranks(self._inside)):
            self._recorder.add(Align(self._recorder.path_to(call), ranks))

    # Work

    def compute(
        self,
        work: Work | None = None,
        *,
        seconds: ArrayLike = 0.0,
        jitter: float = 0.0,
        times: ArrayLike = 1,
        serial: float = 0.0,
        where: Where = None,
    ) -> None:
        """Do `work`, or be busy for `seconds`, so many `times`. Each of them varies by up to the share `jitter`.

        The seconds are one core's. A rank's threads divide both, but for the share that is `serial`.
        """
        if not isinstance(work, Work | None):
            raise InputError(f"compute takes a Work, not {work!r:.40}; for a time, write compute(seconds=...)")
        check_jitter(jitter)
        if not (isinstance(serial, int | float | np.number) and 0 <= serial <= 1):
            raise InputError(f"serial must be True, or one share from 0 to 1, not {serial!r:.40}")
        recorder = self._recorder
        ranks = recorder.ranks(where)
        seconds, times = recorder.amounts("seconds", seconds, ranks), recorder.amounts("times", times, ranks)
        recorder.add(Compute(ranks, work, seconds, times, jitter, float(serial)))

    def call(
        self,
        name: str,
        work: Work | None = None,
        *,
        seconds: ArrayLike = 0.0,
        jitter: float = 0.0,
        calls: ArrayLike = 1,
        serial: float = 0.0,
        where: Where = None,
    ) -> None:
        """So many `calls` of a leaf function, each of which does `work` or takes `seconds`."""
        with self._recorder.region(name, calls, where):
            if work is not None or np.any(seconds):
                self.compute(work, seconds=seconds, jitter=jitter, times=calls, serial=serial)

    # Point to point

    def isend(self, dest: ArrayLike, nbytes: ArrayLike, *, tag: ArrayLike = 0, where: Where = None) -> Post:
        with self._calling("MPI_Isend", where):
            return self._post(Send, dest, nbytes, tag)

    def irecv(self, source: ArrayLike, nbytes: Buffer = None, *, tag: ArrayLike = 0, where: Where = None) -> Post:
        """`nbytes` is the size of the buffer: the message may be shorter. By default the buffer fits the message."""
        with self._calling("MPI_Irecv", where):
            return self._post(Receive, source, nbytes, tag)

    def send(self, dest: ArrayLike, nbytes: ArrayLike, *, tag: ArrayLike = 0, where: Where = None) -> None:
        """Returns at once up to the eager limit, and above it when the receiver has taken the data."""
        with self._calling("MPI_Send", where):
            self._complete([self._post(Send, dest, nbytes, tag)])

    def recv(self, source: ArrayLike, nbytes: Buffer = None, *, tag: ArrayLike = 0, where: Where = None) -> None:
        with self._calling("MPI_Recv", where):
            self._complete([self._post(Receive, source, nbytes, tag)])

    def sendrecv(
        self,
        dest: ArrayLike,
        nbytes: ArrayLike,
        source: ArrayLike,
        recv_bytes: ArrayLike | None = None,
        *,
        tag: ArrayLike = 0,
        where: Where = None,
    ) -> None:
        with self._calling("MPI_Sendrecv", where):
            receive = self._post(Receive, source, recv_bytes, tag)
            self._complete([receive, self._post(Send, dest, nbytes, tag)])

    def wait(self, request: Request, *, where: Where = None) -> None:
        """By default, the ranks that started the request call it."""
        self._wait("MPI_Wait", [request], where)

    def waitall(self, requests: Iterable[Request], *, where: Where = None) -> None:
        """By default, the ranks that started any of the requests call it."""
        self._wait("MPI_Waitall", list(requests), where)

    def waitany(self, requests: Iterable[Request], *, where: Where = None) -> Iterator[int]:
        """The loop that handles each request when it completes: `for index in comm.waitany(requests): ...`

        Its body is recorded once for each request, on the ranks that started that.
        """
        recorder, line, requests = self._recorder, callers_line(), _checked("MPI_Waitany", list(requests))
        mistake = f"comm.waitany at {line} is a loop; write `for index in comm.waitany(requests):`, and don't break it"
        recorder.unentered.append(mistake)

        def turns() -> Iterator[int]:
            strands: list[Request] = []
            for place, request in enumerate(requests):
                with (
                    recorder.masked(recorder.mask(where) & self._starters([request])),
                    recorder.strand("MPI_Waitany", line, background=False) as strand,
                ):
                    self._wait("MPI_Waitany", [request], None)
                    yield place
                strands.append(strand)
            self._complete(strands, "MPI_Waitany")
            recorder.unentered.remove(mistake)

        return turns()

    def test(self, request: Request, *, where: Where = None) -> None:
        """Lets non-blocking collectives progress. It says nothing, so the request must still be waited for."""
        starters = self._starters(_checked("MPI_Test", [request]))
        with self._recorder.region("MPI_Test", 1, starters if where is None else where):
            self._recorder.add(Poll(self._recorder.path, self._recorder.ranks()))

    def _block(self, method: str, context: AbstractContextManager[None]) -> AbstractContextManager[None]:
        """`context`, for the program to enter. It is a mistake if it never does."""
        line = callers_line()
        mistake = f"comm.{method} at {line} does nothing by itself; write `with` before it, and indent its body"
        self._recorder.unentered.append(mistake)

        @contextmanager
        def entered() -> Iterator[None]:
            self._recorder.unentered.remove(mistake)
            with context:
                yield

        return entered()

    def _calling(self, call: str, where: Where) -> AbstractContextManager[None]:
        if len(self._members) < self._recorder.size:
            where = self._recorder.mask(where) & self._inside
        return self._recorder.region(call, 1, where)

    def _post(self, kind: type[Send | Receive], peer: ArrayLike, nbytes: Any, tag: ArrayLike) -> Post:
        recorder = self._recorder
        call, ranks = recorder.function, recorder.ranks()
        peers = recorder.integers(f"{call}: a peer", peer, ranks)
        if not (real := peers != self.PROC_NULL).all():
            ranks, peers = recorder.interned(ranks[real]), peers[real]
        if len(bad := np.flatnonzero((peers < 0) | (peers >= self._sizes[index(ranks)]))):
            rank = ranks[bad[0]]
            raise InputError(
                f"{call}: rank {rank} names peer {peers[bad[0]]}, but its communicator has ranks 0 to "
                f"{self._sizes[rank] - 1}; wrap it with % comm.size, or leave the rank out with where="
            )
        world_peers = recorder.interned(self._members[self._start[index(ranks)] + peers])
        fits = kind is Receive and nbytes is None
        sizes = np.full(len(ranks), FITTING) if fits else recorder.sizes(call, nbytes, ranks)
        tags = recorder.integers(f"{call}: a tag", tag, ranks)
        post = kind(recorder.path, ranks, world_peers, sizes, recorder.interned(tags), self._context, callers_line())
        recorder.add(post)
        recorder.matcher.post(post)
        return post

    def _wait(self, call: str, requests: list[Request], where: Where) -> None:
        starters = self._starters(_checked(call, requests))
        with self._recorder.region(call, 1, starters if where is None else where):
            self._complete(requests)

    def _starters(self, requests: list[Request]) -> NDArray[np.bool_]:
        mask = np.zeros(self._recorder.size, bool)
        for request in requests:
            mask[index(request.ranks)] = True
        return mask

    def _complete(self, requests: Iterable[Request], call: str = "") -> None:
        recorder = self._recorder
        done = [(request, recorder.matcher.wait(request, recorder.mask(None))) for request in requests]
        path = recorder.path_to(call or recorder.function)
        wait = Wait(path, [(request, ranks) for request, ranks in done if len(ranks)])
        recorder.add(wait)
        for request, _ in wait.completes:
            if not isinstance(request, Post):
                request.waited_in.append(path)


def _checked(call: str, requests: list[Any]) -> list[Request]:
    if not all(isinstance(request, Request) for request in requests):
        raise InputError(
            f"{call} takes what isend and irecv return, or a non-blocking collective; for a list of those, use waitall"
        )
    return requests


def _loop_count(count: Any, least: int) -> int:
    if not isinstance(count, int | np.integer) or not least <= count <= 10**15:
        raise InputError(f"a loop's count must be one whole number from {least} to 10**15, not {count!r:.40}")
    return int(count)


def callers_line() -> str:
    """Where the workload made the call that is being recorded: the innermost frame outside this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"
