"""An MPI program on one machine: work has become seconds, and collectives have become messages."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi_record import Collective, Ranks, Receive, Send, Wait


@dataclass(frozen=True, eq=False)
class Busy:
    function: str
    ranks: Ranks
    seconds: float | NDArray[np.float64]
    jitter: float = 0.0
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


def with_noise(jitter: float, seconds: float, noise: float) -> float:
    """The jitter of work that takes `seconds`, once the machine's noise is added to its own.

    Disturbances come at random, so their variance grows as the time. A uniform draw's variance is a third of jitter².
    """
    return min(math.sqrt(jitter**2 + 3 * noise / seconds), 1.0) if noise and seconds else jitter
