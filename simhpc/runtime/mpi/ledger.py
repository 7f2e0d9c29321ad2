"""Where an MPI program's time and messages went, by function and by rank."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.pics.window import Entries, Objects, Window
from simhpc.program.graph import PICOSECONDS, Tasks
from simhpc.program.mpi.steps import Busy
from simhpc.program.mpi_record import Ranks, Send, index, positions

PARTS = "waited", "received", "busy", "sent"  # of a task's tally

Calls = Sequence[tuple[str, Ranks]]


class Account(NamedTuple):
    """What a group of tasks is made of."""

    tasks: Tasks
    waits: Calls
    work: Mapping[str, float]  # seconds of one instance, summed over ranks
    sends: Calls


class Ledger:
    """Everything is counted with the weight of its iteration. Messages and entries count only while `measuring`."""

    def __init__(self, allocation: Allocation) -> None:
        self.node_of, self.measuring = allocation.node_of, False
        self.seconds: dict[str, float] = defaultdict(float)
        self.occupied = np.zeros(allocation.pes)  # seconds in which a rank was not waiting
        self._names: dict[str, int] = {}
        self._occupied, self._library, self._entries, self._longest = np.zeros((4, allocation.pes))
        self._sent, self._bytes_sent, self._received, self._bytes_received = np.zeros((4, allocation.pes))
        self._external, self._largest = np.zeros((2, allocation.pes))
        self._smallest = np.full(allocation.pes, np.inf)
        self._longest_id, self._largest_id = np.zeros((2, allocation.pes), np.int64)

    def add_work(self, busy: Busy, times: float) -> None:
        if self.measuring and busy.library:
            self._library[index(busy.ranks)] += busy.seconds * times
        elif self.measuring:
            self._keep_most(self._longest, self._longest_id, busy.ranks, busy.seconds, busy.function)

    def add_messages(self, send: Send, times: float) -> None:
        if not self.measuring:
            return
        senders, receivers, nbytes = index(send.ranks), send.peer, send.nbytes * times
        self._sent[senders] += times
        self._bytes_sent[senders] += nbytes
        np.add.at(self._received, receivers, times)
        np.add.at(self._bytes_received, receivers, nbytes)
        np.add.at(self._external, receivers, nbytes * (self.node_of[senders] != self.node_of[receivers]))
        sizes = send.nbytes.astype(np.float64)
        np.minimum.at(self._smallest, receivers, sizes)
        self._keep_most(self._largest, self._largest_id, receivers, sizes, send.call)

    def _keep_most(self, most: NDArray, ids: NDArray, ranks: Ranks, values: Any, name: str) -> None:
        if len(larger := np.flatnonzero(values > most[ranks])):
            np.maximum.at(most, ranks[larger], np.broadcast_to(values, len(ranks))[larger])
            ids[ranks[larger]] = self._names.setdefault(name, len(self._names))

    def add_tasks(self, account: Account, tally: Any) -> None:
        tasks = account.tasks
        waited, received, busy, sent = (tally[part] / PICOSECONDS for part in PARTS)
        self._charge(tasks, account.waits, waited)
        self._charge(tasks, account.waits[::-1], received)
        self._charge(tasks, account.sends, sent)
        for function, seconds in account.work.items():
            self.seconds[function] += busy.sum() * seconds / sum(account.work.values()) if seconds else 0.0
        ranks = index(tasks.pe)
        self.occupied[ranks] += received + busy + sent
        if self.measuring:
            self._occupied[ranks] += received + busy + sent
            self._library[ranks] += received + sent
            self._entries[ranks] += tasks.loop.weights.sum() * (busy > 0)

    def _charge(self, tasks: Tasks, calls: Calls, seconds: NDArray[np.float64]) -> None:
        """Each rank's seconds go to the first of the calls that it makes."""
        if len({call for call, _ in calls}) == 1:
            self.seconds[calls[0][0]] += seconds.sum()
            return
        left = seconds.copy()
        for call, ranks in calls:
            self.seconds[call] += left[positions(tasks.pe, ranks)].sum()
            left[positions(tasks.pe, ranks)] = 0

    def window(self, wall: float, steps: int, misses: NDArray, accesses: NDArray) -> Window:
        """A rank is one object, and its work between two MPI calls is an entry."""
        busy, names = np.maximum(self._occupied - self._library, 0), list(self._names)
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
            cache_misses=misses if accesses.any() else None,
            cache_accesses=accesses if accesses.any() else None,
            entry_names=names,
            object_names="rank {}".format,
        )
