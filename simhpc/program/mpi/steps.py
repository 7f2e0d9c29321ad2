"""An MPI program on one machine: work has become seconds, and collectives have become messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi_record import Ranks, Receive, Send, Wait


@dataclass(frozen=True, eq=False)
class Busy:
    function: str
    ranks: Ranks
    seconds: float | NDArray[np.float64]
    jitter: float = 0.0
    library: bool = False  # MPI's own work, which is overhead


@dataclass(frozen=True, eq=False)
class Join:
    """A collective in hardware: the `leaving` ranks go on `seconds` after the last of `entering` has come."""

    call: str
    entering: Ranks
    leaving: Ranks
    seconds: float


@dataclass(eq=False)
class Cycle:
    """A loop that communicates. If it is shortened, `weights` says how many iterations each simulated one counts."""

    name: str
    count: int
    body: list["Step"]
    extend: bool = True
    period: int = 1  # iterations after which its timing repeats
    weights: NDArray[np.float64] | None = field(default=None, repr=False)

    @property
    def simulated(self) -> int:
        return self.count if self.weights is None else len(self.weights)


@dataclass(frozen=True, eq=False)
class Rounds:
    """An all-to-all of `count` rounds. If fewer are `simulated`, the steady ones stand for those left out."""

    name: str
    count: int
    simulated: int
    settling: list["Step"]
    steady: list["Step"] = field(default_factory=list)
    weight: float = 1.0
    draining: list["Step"] = field(default_factory=list)

    @property
    def body(self) -> list["Step"]:
        return self.settling + self.steady + self.draining


Step = Busy | Send | Receive | Wait | Join | Cycle | Rounds


def nested(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those within them."""
    for step in steps:
        yield step
        if isinstance(step, Cycle | Rounds):
            yield from nested(step.body)
