"""What the kernels share: settings, rank counts, and the random number generator."""

from bisect import bisect
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field

from simhpc.checking import Description
from simhpc.errors import InputError
from simhpc.machine.work import Size, Stream, Work
from simhpc.program.mpi import Comm

CLASSES = "SWABCDEF"
Class = Annotated[Literal["S", "W", "A", "B", "C", "D", "E", "F"], BeforeValidator(lambda c: str(c).strip().upper())]


class Settings(Description):
    problem_class: Class = Field("A", alias="class", description="Problem size: S, W, or A to F")
    flop_share: float = Field(0.1, ge=1e-6, le=1, description="Share of the core's peak that the code reaches")
    bandwidth_share: float = Field(1.0, ge=1e-6, le=1, description="Share of a core's data rates that the code reaches")

    def pick(self, *by_class: Any) -> Any:
        """This class's entry of a row for S, W, A, B and so on."""
        return by_class[CLASSES.index(self.problem_class)]

    def work(self, **parts: Any) -> Work:
        return Work(**parts, flop_share=self.flop_share, bandwidth_share=self.bandwidth_share)


def powers_of_two(least: int, most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length()) if 1 << power >= least]


def check_ranks(kernel: str, settings: Settings, pes: int, valid: Sequence[int], rule: str) -> None:
    """Refuse a rank count that is not among the rising `valid` ones, which `rule` describes."""
    place = bisect(valid, pes)
    if not place or valid[place - 1] != pes:
        nearest = " or ".join(str(count) for count in valid[max(place - 1, 0) : place + 1])
        raise InputError(
            f"--cores {pes}: {kernel} class {settings.problem_class} needs {rule}, "
            f"from {valid[0]:,} to {valid[-1]:,}; use {nearest}"
        )


def start(comm: Comm) -> None:
    """The calls with which every kernel begins."""
    for name in "MPI_Init", "MPI_Comm_size", "MPI_Comm_rank":
        comm.call(name)


def lg(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


def jump_calls(distance: ArrayLike) -> Any:
    """The `randlc` calls of a jump in the random sequence, by squaring and multiplying."""
    distance = np.asarray(distance, dtype=np.int64)
    return np.where(distance > 0, np.bitwise_count(distance) + np.frexp(distance)[1] - 1, 0).astype(np.int64)


def randlc(settings: Settings) -> Work:
    """One draw: an integer product that the next draw waits for, a mask, three conversions and a scaling."""
    return settings.work(flops=1, operations=4, chain=1)


def vranlc(settings: Settings, values: Size, working_set: Size | None = None) -> Work:
    """One call, which fills an array."""
    fill = Stream(8 * values, mode="write")
    return settings.work(flops=values, operations=values, chain=values, accesses=[fill], working_set=working_set)
