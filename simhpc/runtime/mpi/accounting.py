"""Where the time and the messages of an MPI run went, by call path and by rank, for programs and traces alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.pics.window import Entries, Objects, Window
from simhpc.program.mpi_record import CallPath, Ranks, Selection

IDLE = ("wait",)  # stands in the table of functions for time that no call waited

Seconds = NDArray[np.float64]
Calls = Sequence[tuple[CallPath, Selection]]  # MPI calls in program order, each with the tasks that make it
Numbers = NDArray[np.integer]  # a function for each row, as its place among the ledger's `names`


class TaskTimes(NamedTuple):
    """The parts of the engine's tally, with one value a task."""

    waited: Seconds
    received: Seconds
    busy: Seconds
    sent: Seconds

    @property
    def occupied(self) -> Seconds:
        return self.received + self.busy + self.sent


class Totals(NamedTuple):
    """What a ledger had added up at some point."""

    seconds: dict[CallPath, float]
    sums: NDArray[np.float64]
    resource_seconds: Seconds | float


class Ledger:
    """The functions' times cover the whole run. What PICS is given counts only while `measuring`."""

    def __init__(self, allocation: Allocation, names: Sequence[str] = ()) -> None:
        self.measuring = True
        self.seconds: dict[CallPath, float] = defaultdict(float)
        self.resource_seconds: Seconds | float = 0.0  # of each link, adapter and socket
        self._node_of = allocation.node_of
        self._numbers = {name: number for number, name in enumerate(names)}
        self._sums = np.zeros((9, allocation.pes))
        self.occupied = self._sums[0]  # seconds of the whole run in which a rank was not waiting
        self._occupied, self._overhead, self._entries, self._external = self._sums[1:5]
        self._sent, self._bytes_sent, self._received, self._bytes_received = self._sums[5:]
        self._longest, self._largest = np.zeros((2, allocation.pes))
        self._smallest = np.full(allocation.pes, np.inf)
        self._longest_id, self._largest_id = np.zeros((2, allocation.pes), np.int64)

    def totals(self) -> Totals:
        return Totals(dict(self.seconds), self._sums.copy(), self.resource_seconds)

    def repeat_since(self, earlier: Totals, times: float) -> None:
        """Add all that was entered since then, so many more `times`."""
        self._sums += (self._sums - earlier.sums) * times
        self.resource_seconds = self.resource_seconds + (self.resource_seconds - earlier.resource_seconds) * times
        for path, seconds in self.seconds.items():
            self.seconds[path] += (seconds - earlier.seconds.get(path, 0.0)) * times

    def add_work(self, functions: str | Numbers, ranks: Ranks, seconds: float | Seconds) -> None:
        """Note how long the program's own pieces of work are. Their time is added with their tasks."""
        if self.measuring:
            self._keep_largest(self._longest, self._longest_id, functions, ranks, seconds)

    def add_library_work(self, ranks: Ranks | slice, seconds: float | Seconds) -> None:
        """Note that so much of the ranks' busy time is MPI's own."""
        if self.measuring:
            _add(self._overhead, ranks, seconds)

    def add_messages(
        self, functions: str | Numbers, senders: Ranks | slice, receivers: Ranks, nbytes: NDArray, repeats: float = 1.0
    ) -> None:
        if not self.measuring:
            return
        sizes, volumes = nbytes.astype(np.float64), nbytes * repeats
        _add(self._sent, senders, repeats)
        _add(self._bytes_sent, senders, volumes)
        _add(self._received, receivers, repeats)
        _add(self._bytes_received, receivers, volumes)
        _add(self._external, receivers, volumes * (self._node_of[senders] != self._node_of[receivers]))
        np.minimum.at(self._smallest, receivers, sizes)
        self._keep_largest(self._largest, self._largest_id, functions, receivers, sizes)

    def add_tasks(self, ranks: Ranks | slice, times: TaskTimes, entries: NDArray) -> None:
        """`entries` is how many pieces of work each task stands for."""
        occupied = times.occupied
        _add(self.occupied, ranks, occupied)
        if self.measuring:
            _add(self._occupied, ranks, occupied)
            _add(self._overhead, ranks, times.received + times.sent)
            _add(self._entries, ranks, entries)

    def charge_operations(
        self, times: TaskTimes, paths: Sequence[CallPath], path_of: NDArray[np.integer], is_work: NDArray[np.bool_]
    ) -> None:
        """A task with one function gives it all its time, except that no function is to blame for waiting to work."""
        own = np.bincount(path_of, times.occupied + np.where(is_work, 0.0, times.waited), len(paths))
        for path, seconds in zip(paths, own.tolist(), strict=True):
            self.seconds[path] += seconds
        self.seconds[IDLE] += times.waited[is_work].sum()

    def charge_steps(self, times: TaskTimes, waits: Calls, work: Mapping[CallPath, float], sends: Calls) -> None:
        """For tasks with several functions. Those that `work` share the busy time in its proportions.

        Waiting and receiving go to a task's blocking call, and sending to its first send.
        """
        self._charge_first(waits, times.waited + times.received)
        self._charge_first(sends, times.sent)
        total = sum(work.values())
        for path, share in work.items():
            self.seconds[path] += times.busy.sum() * share / total if share else 0.0

    def _charge_first(self, calls: Calls, seconds: Seconds) -> None:
        """Each task's seconds go to the first of the calls that it makes."""
        if len({call for call, _ in calls}) == 1:
            self.seconds[calls[0][0]] += seconds.sum()
            return
        uncharged = seconds.copy()
        for call, tasks in calls:
            self.seconds[call] += uncharged[tasks].sum()
            uncharged[tasks] = 0

    def _keep_largest(
        self, largest: NDArray, ids: NDArray, functions: str | Numbers, ranks: Ranks, values: Any
    ) -> None:
        """Update each rank's largest value so far, and the number of the function that has it."""
        larger = np.flatnonzero(values > largest[ranks])
        np.maximum.at(largest, ranks[larger], np.broadcast_to(values, len(ranks))[larger])
        if not isinstance(functions, str):
            is_largest = values == largest[ranks]
            ids[ranks[is_largest]] = functions[is_largest]
        elif len(larger):
            ids[ranks[larger]] = self._numbers.setdefault(functions, len(self._numbers))

    def window(self, wall: float, steps: int, busy: Seconds | None = None) -> Window:
        """A rank is one object, and its work between two MPI calls is an entry.

        By default a rank is `busy` for all of its core time that is not MPI's.
        """
        if busy is None:
            busy = np.maximum(self._occupied - self._overhead, 0)
        return Window(
            wall=wall,
            busy=busy,
            idle=np.maximum(wall - self._occupied, 0),
            steps=steps,
            entries=Entries(self._entries, longest=self._longest, longest_id=self._longest_id),
            objects=Objects(np.arange(len(busy)), busy, self._received, self._bytes_received),
            messages_received=self._received,
            bytes_received=self._bytes_received,
            messages_sent=self._sent,
            bytes_sent=self._bytes_sent,
            external_bytes=self._external,
            largest_message=self._largest,
            largest_message_id=self._largest_id,
            smallest_message=np.minimum(self._smallest, self._largest),
            entry_names=list(self._numbers),
            object_names="rank {}".format,
        )


def _add(totals: NDArray[np.float64], ranks: Ranks | slice, values: float | NDArray) -> None:
    """An array may name a rank several times. A slice can't, and is much quicker to add to."""
    if isinstance(ranks, slice):
        totals[ranks] += values
    else:
        np.add.at(totals, ranks, values)
