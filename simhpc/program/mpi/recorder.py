"""Where an MPI program is while it is being recorded, and the checks on the arrays that it passes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.program.mpi.matching import Matcher
from simhpc.program.mpi_record import (
    MAX_BYTES,
    CallPath,
    Compute,
    MpiProgram,
    Operation,
    Ranks,
    Region,
    Repeat,
    Strand,
    Timed,
    on_ranks,
)

MAX_AMOUNT = 1e30


class MpiRecorder:
    def __init__(self, size: int, asked_steps: int | None, may_take_shortcuts: bool) -> None:
        self.size, self.asked_steps, self.may_take_shortcuts = size, asked_steps, may_take_shortcuts
        self.shortcuts: dict[str, float] = {}
        self.everyone = np.arange(size, dtype=np.int32)
        self.threads: NDArray[np.int64] = np.broadcast_to(1, size)
        self.matcher = Matcher()
        self.contexts = count()  # numbers the communicators
        self.unentered: list[str] = []  # an error for each block that the program has made, and not gone through
        self.path: CallPath = ("main",)
        self.call_overhead = 0.0  # what a profiler adds to each call, but for those of the `unprofiled` functions
        self.unprofiled: Collection[str] = ()
        self._main = Region(self.path, self.everyone, np.broadcast_to(1.0, size))
        self._body = self._main.body
        self._active, self._ranks = np.ones(size, bool), self.everyone  # who runs this code, as a mask and as a list
        self._repeated = cache(np.broadcast_to)  # most sizes and counts are one of a few scalars
        self._arrays: dict[bytes, bytes] = {}
        self._steps: int | None = None
        self._timed = self._in_loop = False

    def finish(self) -> MpiProgram:
        if self.unentered:
            raise InputError(self.unentered[0])
        self.matcher.check_closed("by the end of the program")
        if self.asked_steps and self._steps is None:
            raise InputError("--steps needs a main loop, and this program has none; write it as `with comm.steps(n):`")
        return MpiProgram(self.size, self._main, self._steps, self._timed, self.shortcuts)

    @property
    def function(self) -> str:
        return self.path[-1]

    def path_to(self, call: str) -> CallPath:
        """Of a call that is under way, or else made from here."""
        return self.path if call == self.function else (*self.path, call)

    def add(self, operation: Operation) -> None:
        self._body.append(operation)

    @contextmanager
    def masked(self, where: ArrayLike | None) -> Iterator[None]:
        outer = self._active, self._ranks
        self._active, self._ranks = self.mask(where), self.ranks(where)
        yield
        self._active, self._ranks = outer

    @contextmanager
    def region(self, name: str, calls: ArrayLike, where: ArrayLike | None) -> Iterator[None]:
        if not isinstance(name, str) or not name:
            raise InputError(f"a function needs a name, not {name!r:.40}")
        with self.masked(where):
            region = Region((*self.path, name), self._ranks, self.amounts("calls", calls, self._ranks))
            if self.call_overhead and name not in self.unprofiled:
                seconds = self.amounts("seconds", self.call_overhead, self._ranks)
                self.add(Compute(self._ranks, None, seconds, region.calls, jitter=0.0, serial=1.0))
            self.add(region)
            outer = self._body, self.path
            self._body, self.path = region.body, region.path
            yield
            self._body, self.path = outer

    @contextmanager
    def scope(self, block: Repeat | Timed) -> Iterator[None]:
        """A loop or the timed region, whose messages start and end within it."""
        is_loop = isinstance(block, Repeat)
        if isinstance(block, Timed):
            self._check_border("comm.timed", seen=self._timed)
            self._timed = True
        elif block.main:
            self._check_border("comm.steps", seen=self._steps is not None)
            self._steps = block.count
        if isinstance(block, Timed) or block.count:
            self.add(block)
        outer = self._body, self.matcher, self._in_loop
        self._body, self.matcher = block.body, Matcher()
        self._in_loop |= is_loop
        yield
        self.matcher.check_closed("in the same iteration of its loop" if is_loop else "in the timed region")
        self._body, self.matcher, self._in_loop = outer

    @contextmanager
    def strand(self, call: str, line: str, *, background: bool) -> Iterator[Strand]:
        """Of the ranks that run the current code."""
        strand = Strand(self.path_to(call), self._ranks, background, line)
        self.add(strand)
        self.matcher.start(strand)
        outer = self._body, self._in_loop
        self._body, self._in_loop = strand.body, True
        yield strand
        self._body, self._in_loop = outer

    def _check_border(self, name: str, seen: bool) -> None:
        if seen or self._in_loop:
            raise InputError(f"a program may have one {name}, and it must be outside every loop")
        self.matcher.check_closed(f"before {name}")

    def mask(self, where: ArrayLike | None) -> NDArray[np.bool_]:
        """The ranks that run the current code, and for which `where` holds."""
        if where is None:
            return self._active
        return self._active & self._per_rank("where", where, "b", "True or False (such as comm.rank == 0)")

    def ranks(self, where: ArrayLike | None = None) -> Ranks:
        if where is None:
            return self._ranks
        mask = self.mask(where)
        return self.everyone if mask.all() else self.interned(self.everyone[mask])

    def interned(self, array: NDArray) -> NDArray:
        """A copy that can't change, stored once however often a program passes it."""
        if len(array) and array.min() == array.max():
            return np.broadcast_to(array[0], len(array))
        content = array.tobytes()
        return np.frombuffer(self._arrays.setdefault(content, content), array.dtype)

    def integers(self, name: str, values: ArrayLike, ranks: Ranks) -> NDArray[np.int64]:
        return on_ranks(self._per_rank(name, values, "biu", "a whole number").astype(np.int64, copy=False), ranks)

    def amounts(self, name: str, values: ArrayLike, ranks: Ranks) -> NDArray[np.float64]:
        if isinstance(values, int | float) and 0 <= values < MAX_AMOUNT:
            return self._repeated(float(values), len(ranks))
        return self.interned(self._bounded(name, values, ranks, MAX_AMOUNT).astype(np.float64))

    def sizes(self, call: str, values: ArrayLike, ranks: Ranks) -> NDArray[np.int64]:
        return self.interned(np.rint(self._bounded(f"{call}: a size", values, ranks, MAX_BYTES)).astype(np.int64))

    def _bounded(self, name: str, values: ArrayLike, ranks: Ranks, limit: float) -> NDArray:
        array = on_ranks(self._per_rank(name, values, "biuf", "a number"), ranks)
        if len(array) and not 0 <= array.min() <= array.max() < limit:
            first = np.argmin((array >= 0) & (array < limit))
            raise InputError(f"{name} must be from 0 to {limit:.3g}, and rank {ranks[first]} gives {array[first]:g}")
        return array

    def _per_rank(self, name: str, values: Any, kinds: str, meaning: str) -> NDArray:
        array = np.asarray(values)
        if array.dtype.kind not in kinds:
            raise InputError(f"{name} must be {meaning}, or an array of those, not {values!r:.40}")
        if array.shape not in ((), (self.size,)):
            raise InputError(f"{name} has shape {array.shape}; give one value, or one for each of {self.size} ranks")
        return array
