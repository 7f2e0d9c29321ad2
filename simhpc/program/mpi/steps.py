"""An MPI program on one machine: work has become seconds, and collectives have become messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi_record import Collective, Ranks, Receive, Send, Wait, positions
from simhpc.program.randomness import Variation, from_jitter, from_noise

TINY = np.finfo(np.float64).tiny  # keeps a rank without work from dividing by zero


@dataclass(frozen=True, eq=False)
class Busy:
    function: str
    ranks: Ranks
    seconds: float | NDArray[np.float64]
    jitter: float = 0.0
    times: float | NDArray[np.float64] = 1.0  # the pieces that make up its seconds, each with its own jitter
    library: bool = False  # MPI's own work, which is overhead


@dataclass(frozen=True, eq=False)
class OffloadedCollective:
    """A collective in the routers. The `leaving` ranks go on `seconds` after the last of `entering` has come."""

    call: str
    entering: Ranks
    leaving: Ranks
    seconds: float


@dataclass(eq=False)
class MessageLoop:
    """A loop that communicates. If it is sampled, `weights` says how many iterations each simulated one stands for."""

    name: str
    count: int
    body: list["Step"]
    extend: bool = True  # whether it may be sampled
    period: int = 1  # iterations after which its timing repeats
    weights: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def simulated(self) -> int:
        return self.count if self.weights is None else len(self.weights)


@dataclass(frozen=True, eq=False)
class SampledAlltoall:
    """An all-to-all of `count` rounds. Each of the `steady` rounds stands for `weight` real ones.

    If no round is left out, they are all in `first`.
    """

    name: str
    count: int
    simulated: int
    first: list["Step"]
    steady: list["Step"] = field(default_factory=list)
    weight: float = 1.0
    last: list["Step"] = field(default_factory=list)

    @property
    def body(self) -> list["Step"]:
        return self.first + self.steady + self.last


# A `Collective` stays whole only in an export to a format that has a line for it.
Step = Busy | Send | Receive | Wait | OffloadedCollective | MessageLoop | SampledAlltoall | Collective


def nested(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those within them."""
    for step in steps:
        yield step
        if isinstance(step, MessageLoop | SampledAlltoall):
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


def compact(values: NDArray[np.float64]) -> float | NDArray[np.float64]:
    """One number, if all are the same."""
    return float(values[0]) if values.min() == values.max() else values
