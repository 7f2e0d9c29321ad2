"""Worker processes on this machine, which `sweep`, `validate` and `run --what-if` share."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from simhpc.errors import InputError

# Something to compute, which can be pickled. It is given two functions: one to report what it is doing and the share
# that is done, and one to announce the bytes of memory that it is about to take.
Task = Callable[[Callable[[str, float], None], Callable[[float], None]], Any]


class Failure(NamedTuple):
    """The outcome of a task that gave no answer."""

    message: str
    bad_input: bool = False
    out_of_memory: bool = False  # so it may succeed if it runs alone


class Observer(Protocol):
    """What a pool of workers reports to. Tasks are known by their index."""

    def waiting(self, reason: str) -> None: ...

    def running(self, shares: dict[int, float]) -> None: ...

    def finished(self, index: int, outcome: Any) -> None: ...


def check_workers(workers: int | None) -> None:
    if workers is not None and not (isinstance(workers, int) and workers >= 0):
        raise InputError(f"--workers {workers}: give a count of processes, or 0 for this one")


def local_cores() -> int:
    """Those that this process may use, which under a batch system are fewer than the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def warm_up(is_mpi: bool) -> None:
    """Compile the kernels into Numba's cache, from which the other workers then load them."""
    from simhpc.case import make_case  # a worker starts to listen before it imports the simulator

    case = make_case("halo3d" if is_mpi else "dhfr", machine="bgq", cores=32)
    case.simulate(case.job())
