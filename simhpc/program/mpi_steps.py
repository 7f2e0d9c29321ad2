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
class Sample:
    """Some of the rounds of an all-to-all, each of which counts for its weight."""

    name: str
    rounds: Sequence[list["Step"]]
    weights: NDArray[np.float64]


Step = Busy | Send | Receive | Wait | Join | Cycle | Sample


def nested(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, and those within them."""
    for step in steps:
        yield step
        for body in [step.body] if isinstance(step, Cycle) else step.rounds if isinstance(step, Sample) else []:
            yield from nested(body)
