"""What algorithms are made of: rounds of messages, copies, and other collectives as their stages."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.machine.allocation import Allocation
from simhpc.program.mpi.steps import Busy, MessageLoop, Step, matching
from simhpc.program.mpi_record import ALL, SHARED, UNCACHED, UNPINNED, CallPath, Match, Ranks, Receive, Send, Wait

Team = NDArray[np.int32]
Steps = Iterator[Step]
Blocks = float | NDArray[np.float64]  # one size for all, or a size for each world rank
Transfer = tuple[Team, Team, ArrayLike]  # senders, receivers and sizes; no rank is twice on one side


@dataclass(frozen=True)
class Call:
    """One call of a collective. Its waiting is charged to `wait`, and its other steps to `path`."""

    path: CallPath
    wait: CallPath
    allocation: Allocation
    everyone: Ranks
    choose: Callable[["Call", str, Team, Blocks], Steps]
    reserve: Callable[[int], None]
    cached: bool  # whether a rank's buffers fit into its caches
    blocking: bool
    collectives: tuple[str, ...] = ()  # whose algorithms are running: that of the call, then those of its stages
    pinned: bool = True  # whether its long messages use the same few buffers in every call

    @property
    def name(self) -> str:
        return self.path[-1]

    def stage(self, collective: str, teams: Iterable[Team], nbytes: Blocks) -> Steps:
        """Another collective as a part of this one, with the algorithm that the rules choose for it."""
        for team in teams:
            yield from self.choose(self, collective, team, nbytes)

    def running(self, collective: str) -> "Call":
        return replace(self, collectives=(*self.collectives, collective))

    def block_by_block(self) -> "Call":
        """For an algorithm that sends each of a buffer's many blocks as a message of its own."""
        return replace(self, pinned=False)

    def round(self, transfers: Iterable[Transfer], *, combine: bool = False, shared: bool = False) -> Steps:
        """Messages that are all posted and then all waited for. With `combine`, the receivers reduce the data.

        A `shared` message is data that its receiver reads from a buffer which the ranks of a node share.
        """
        posts = [post for transfer in transfers if transfer[0].size for post in self._posts(*transfer, shared)]
        if posts:
            yield from (*posts, Wait(self.wait, [(post, post.ranks) for post in posts]))
        if len(posts) > 2 and not shared and (overhead := self.allocation.machine.mpi.match_overhead):
            waiting = np.bincount(np.concatenate([receive.ranks for receive in posts[::2]]))
            yield from matching(self.wait, waiting * (waiting - 1) / 2, overhead)
        for receive in posts[::2] if combine else ():
            seconds = receive.nbytes / self.allocation.machine.mpi.copy_bandwidth
            yield Busy(self.path, receive.ranks, seconds, library=True)

    def shift(self, senders: Team, receivers: Team, nbytes: ArrayLike, *, combine: bool = False) -> Steps:
        """A round in which no rank sends or receives more than one message."""
        return self.round([(senders, receivers, nbytes)], combine=combine)

    def repeat(self, team: Team, count: int, body: Iterable[Step]) -> Steps:
        """The steps of a ring, whose timing repeats once a block has passed through a node."""
        if count:
            period = int(np.bincount(self.allocation.node_of[team[0]]).max())
            yield MessageLoop(f"the ring of {self.name}", count, list(body), period=period)

    def copy(self, team: Team, nbytes: ArrayLike, blocks: int = 1, overhead: float = 0.0) -> Busy:
        """Each member copies so many `blocks` in its own memory, at an `overhead` for each."""
        machine = self.allocation.machine
        ranks, (sizes,) = self._by_rank(team, np.asarray(nbytes, dtype=np.float64))
        region_of = self.allocation.numa_of[ranks]
        region = np.inf if self.cached else machine.node.memory.copy_bandwidth / machine.node.numa_regions
        each = overhead + sizes / np.minimum(machine.mpi.copy_bandwidth, region / np.bincount(region_of)[region_of])
        return Busy(self.path, ranks, blocks * each, library=True)

    def by_node(self, team: Team) -> tuple[list[Team], list[Team]]:
        """The teams of the members that share a node, and the teams of the first of each, by size."""
        ranks = team.ravel()
        row = np.arange(team.size) // team.shape[1]
        key = row * self.allocation.nodes + self.allocation.node_of[ranks]
        order = np.argsort(key, kind="stable")
        first = np.sort(order[np.diff(key[order], prepend=-1) != 0])
        return _teams(ranks[order], key[order]), _teams(ranks[first], row[first])

    def _posts(self, senders: Team, receivers: Team, nbytes: ArrayLike, shared: bool) -> tuple[Receive, Send]:
        sizes = np.rint(nbytes).astype(np.int64)
        flags = (SHARED if shared else 0) | (0 if self.cached else UNCACHED) | (0 if self.pinned else UNPINNED)
        tag = np.broadcast_to(np.int64(flags), senders.size)
        ranks, (peers, posted) = self._by_rank(receivers, senders, sizes)
        receive = Receive(self.path, ranks, peers, posted, tag)
        ranks, (peers, sent) = self._by_rank(senders, receivers, sizes)
        send = Send(self.path, ranks, peers, sent, tag)
        for post in send, receive:
            post.matches.append(Match(send, receive, ALL))
        return receive, send

    def _by_rank(self, team: Team, *columns: NDArray) -> tuple[Ranks, list[NDArray]]:
        """The team's ranks in rising order, and values for each in that order."""
        whole = team.size == len(self.everyone)
        ranks = self.everyone if whole else np.sort(team, axis=None)
        ordered = []
        for column in columns:
            if np.ndim(column):
                spread = np.empty(len(self.everyone), column.dtype)
                spread[team] = column
                ordered.append(spread if whole else spread[ranks])
            else:
                ordered.append(np.broadcast_to(column, team.size))
        return ranks, ordered


def distances(team: Team) -> list[int]:
    """The powers of two below the team's size."""
    return [1 << power for power in range((team.shape[1] - 1).bit_length())]


def surplus(team: Team) -> int:
    """How many members there are beyond a power of two."""
    return team.shape[1] - 2 ** (team.shape[1].bit_length() - 1)


def partners(team: Team, mask: int) -> Team:
    """The member whose number differs from each member's in the bits of `mask`."""
    return team[:, np.arange(team.shape[1]) ^ mask]


def bytes_of(blocks: Blocks, team: Team, first: NDArray[np.integer], count: ArrayLike) -> ArrayLike:
    """The size of `count` blocks of consecutive members from each column `first` on. They may wrap round."""
    if not isinstance(blocks, np.ndarray):
        return blocks * np.asarray(count)
    before = np.cumsum(np.pad(np.tile(blocks[team], 2), ((0, 0), (1, 0))), axis=1)
    return before[:, first + np.asarray(count)] - before[:, first]


def totals(blocks: Blocks, teams: Iterable[Team], world: int) -> NDArray[np.float64]:
    """For each world rank, the sum of the blocks in its row, or its own block if it is in none of the teams."""
    own = np.broadcast_to(blocks, world)
    summed = own.astype(np.float64)
    for team in teams:
        summed[team] = own[team].sum(axis=1, keepdims=True)
    return summed


def _teams(ranks: Ranks, rising_key: NDArray) -> list[Team]:
    """Ranks with the same key form a row, and rows of the same length a team. A lone rank is left out."""
    _, counts = np.unique(rising_key, return_counts=True)
    sizes = np.repeat(counts, counts)
    return [ranks[sizes == size].reshape(-1, size) for size in np.unique(counts) if size > 1]
