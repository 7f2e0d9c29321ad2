"""An MPI program on one machine: work has become seconds, and collectives have become messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi_record import CallPath, Collective, InCall, Poll, Ranks, Receive, Send, Strand, Wait, positions
from simhpc.program.randomness import Variation, from_jitter, from_noise

TINY = np.finfo(np.float64).tiny  # keeps a rank without work from dividing by zero


@dataclass(frozen=True, eq=False)
class Busy:
    path: CallPath
    ranks: Ranks
    piece_s: float | NDArray[np.float64]
    jitter: float = 0.0
    times: float | NDArray[np.float64] = 1.0  # the pieces that it is made of, each with its own jitter
    library: bool = False  # MPI's own work, which is overhead
    fork_join_s: float = 0.0

    @property
    def function(self) -> str:
        return self.path[-1]

    @property
    def seconds(self) -> float | NDArray[np.float64]:
        """It is not stored, as a program may have thousands of steps that share their `times`."""
        return self.piece_s * self.times + self.fork_join_s


@dataclass(frozen=True, eq=False)
class OffloadedCollective(InCall):
    """A collective in the routers. The `leaving` ranks go on `seconds` after the last of `entering` has come."""

    entering: Ranks
    leaving: Ranks
    seconds: float


@dataclass(frozen=True, eq=False)
class MessageLoop:
    """A loop that communicates. In a sample, `weights` says how many iterations each simulated one stands for."""

    name: str
    count: int
    body: list["Step"]
    extend: bool = True  # whether it may be sampled
    synchronizes: bool = False  # whether in each iteration every rank waits for all others
    period: int = 1  # iterations after which its timing repeats
    weights: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def simulated(self) -> int:
        return self.count if self.weights is None else len(self.weights)


@dataclass(frozen=True, eq=False)
class Alltoall:
    """An all-to-all of `count` rounds. They are written out only when asked for, since all of them may not fit."""

    name: str
    count: int
    write: Callable[[Iterable[int]], list["Step"]]  # the steps of the rounds with these numbers
    alike: bool  # whether all its messages have one size
    reserve: Callable[[float], None]  # refuses to write out this share of the call's rounds, if they don't fit
    team: Ranks  # a row of world ranks for each communicator
    scrambled: bool  # whether its rounds are like random draws, so that a few can stand for the others
    share: float = 1.0  # of the call's rounds; the others are simulated elsewhere

    def rounds(self, places: range) -> list["Step"]:
        """Rounds of a sample. They are consecutive, as contention builds up from one to the next."""
        first = 0 if self.scrambled else self.count // 3  # in rank order, the first rounds stay within the nodes
        return self.write((first + place) % self.count for place in places)

    def part(self, numbers: range) -> "Alltoall":
        """Only these of its rounds."""

        def write(own: Iterable[int]) -> list[Step]:
            return self.write(numbers[number] for number in own)

        return replace(self, count=len(numbers), write=write, share=self.share * len(numbers) / self.count)

    @cached_property
    def first_round(self) -> list["Step"]:
        return self.rounds(range(1))

    @cached_property
    def body(self) -> list["Step"]:
        self.reserve(self.share)
        return self.write(range(self.count))


# A `Collective` stays whole only in an export to a format that has a line for it.
Step = Busy | Send | Receive | Wait | Poll | Strand | OffloadedCollective | MessageLoop | Alltoall | Collective


def nested(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those within their loops and strands."""
    for step in steps:
        yield step
        if isinstance(step, MessageLoop | Strand):
            yield from nested(step.body)


def variations_of(work: Sequence[Busy], ranks: Ranks, seconds: Any, noise: float) -> list[Variation]:
    """Of one stretch of `work` between MPI calls, in which the `ranks` take so many `seconds` in all."""

    def on_all_ranks(busy: Busy, values: Any) -> Any:
        if len(busy.ranks) == len(ranks):
            return values
        spread = np.zeros(len(ranks))
        spread[positions(ranks, busy.ranks)] = values
        return spread

    variations = [
        from_jitter(busy.jitter * on_all_ranks(busy, busy.seconds) / (seconds + TINY), on_all_ranks(busy, busy.times))
        for busy in work
        if busy.jitter
    ]
    return [*variations, from_noise(noise, seconds, variations)] if noise and work else variations


def matching(path: CallPath, others: NDArray, overhead: float) -> list[Busy]:
    """The search among posted receives. On average a message is compared in vain with half of the `others`.

    Those are the open receives from other peers, summed over the messages that each world rank takes in.
    """
    ranks = np.flatnonzero(others).astype(np.int32)
    return [Busy(path, ranks, compact(others[ranks] / 2 * overhead), library=True)] if len(ranks) else []


def compact(values: NDArray[np.float64]) -> float | NDArray[np.float64]:
    """One number, if all are the same."""
    return float(values[0]) if values.min() == values.max() else values
