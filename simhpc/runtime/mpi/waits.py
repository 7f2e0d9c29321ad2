"""What a program's wait becomes on a machine."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi.steps import Alltoall, Busy, MessageLoop, Step, matching
from simhpc.program.mpi_record import Poll, Post, Receive, Strand, Wait, index
from simhpc.runtime.mpi.protocol import WAIT_BATCH

LONG_ALLTOALL = 2_000_000  # messages
ROUNDS_IN_A_CALL = 2  # that are allowed for; all ranks depend on each other, so they rarely get through more than one


def in_batches(wait: Wait) -> list[Wait]:
    """A rank takes in its first messages while it waits for the later ones."""
    receives = [(post, ranks) for post, ranks in wait.completes if isinstance(post, Receive)]
    if len(receives) <= WAIT_BATCH:
        return [wait]
    others = [(post, ranks) for post, ranks in wait.completes if not isinstance(post, Receive)]
    *batches, last = (receives[first : first + WAIT_BATCH] for first in range(0, len(receives), WAIT_BATCH))
    return [*(Wait(wait.path, batch) for batch in batches), Wait(wait.path, [*last, *others])]


class PostedReceives:
    """How many receives each rank has open, which is what matching a message costs."""

    def __init__(self, ranks: int, overhead: float) -> None:
        self._overhead = overhead
        self._open = np.zeros(ranks, np.int32)
        # Receives from the same peers are matched in order, so they don't search past each other.
        self._alike: dict[tuple[bytes, bytes], NDArray[np.int32]] = defaultdict(lambda: np.zeros(ranks, np.int32))

    def post(self, post: Post) -> None:
        if self._overhead and isinstance(post, Receive):
            for counts in self._open, self._alike_to(post):
                counts[index(post.ranks)] += 1

    def complete(self, wait: Wait) -> list[Busy]:
        if not self._overhead:
            return []
        others = np.zeros(len(self._open))
        for post, ranks in wait.completes:
            if isinstance(post, Receive):
                alike, own = self._alike_to(post), index(ranks)
                others[own] += self._open[own] - alike[own]
                self._open[own] -= 1
                alike[own] -= 1
        return matching(wait.path, others, self._overhead)

    def _alike_to(self, receive: Receive) -> NDArray[np.int32]:
        return self._alike[receive.ranks.tobytes(), receive.peer.tobytes()]


def left_for_the_wait(wait: Wait, before: list[Step]) -> list[Step]:
    """Takes the rounds that can't be reached before this wait out of a long non-blocking all-to-all, and returns them.

    After the wait they are ordinary steps, which can be sampled.
    """
    (strand, ranks), *others = wait.completes
    if others or not isinstance(strand, Strand) or len(ranks) < len(strand.ranks) or strand not in before:
        return []
    alltoall = strand.body[-1] if strand.background and strand.body else None
    if not (isinstance(alltoall, Alltoall) and alltoall.alike):
        return []
    rounds = 1 + ROUNDS_IN_A_CALL * _calls(before[before.index(strand) + 1 :])
    if alltoall.team.size * alltoall.team.shape[1] < LONG_ALLTOALL or 2 * rounds > alltoall.count:
        return []
    strand.body[-1:] = alltoall.write(range(int(rounds)))
    return [alltoall.part(range(int(rounds), alltoall.count))]


def _calls(steps: Sequence[Step]) -> float:
    """How often the library gets the core. A call that may block gives it any time."""
    return sum(
        step.count * _calls(step.body) if isinstance(step, MessageLoop) else 1 if isinstance(step, Post | Poll) else inf
        for step in steps
        if not isinstance(step, Busy)
    )
