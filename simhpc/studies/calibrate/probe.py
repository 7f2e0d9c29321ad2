"""What a benchmark would print on a simulated machine."""

from dataclasses import dataclass

import numpy as np

from simhpc.apps import microbench
from simhpc.machine.allocation import allocate
from simhpc.machine.description import Machine
from simhpc.machine.node import Node, cost
from simhpc.machine.work import Stream, Work
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import run_mpi

STEPS = 8
# Flops for each element, and arrays read besides the one that is written.
STREAM_KERNELS = {"copy": (0, 1), "scale": (1, 1), "add": (1, 2), "triad": (2, 2)}
MEMCPY = ("copy",)  # most compilers turn this kernel into memcpy


@dataclass(frozen=True)
class Probe:
    """A benchmark of the `microbench` workload, and where it runs."""

    benchmark: str
    ranks: int = 2
    ranks_per_node: int = 1
    window: int = 64

    def seconds(self, machine: Machine, nbytes: int, steps: int = STEPS, **more: object) -> float:
        """Half a round trip; a window's time for each of its messages; a collective's mean over ranks; or a step."""
        given = {"benchmark": self.benchmark, "bytes": int(nbytes), "window": self.window} | more
        settings = microbench.Settings.model_validate(given)
        # After a barrier, every call of a collective takes the same time.
        alone = self.benchmark in microbench.COLLECTIVES and self.benchmark != "barrier" and settings.barrier
        job = Job(allocate(machine, self.ranks, self.ranks_per_node), steps=1 if alone else steps)
        profile = run_mpi(job, microbench.mpi, settings)
        if alone:
            spent = profile.functions.set_index("name")["exclusive_s"]
            return float(spent[f"MPI_{self.benchmark.capitalize()}"]) / self.ranks
        return profile.step_s / (2 if self.benchmark == "pingpong" else self.window if self.windowed else 1)

    @property
    def windowed(self) -> bool:
        return self.benchmark.endswith("bandwidth")


def stream_rate(node: Node, kernel: str, threads: int, array_bytes: float, streamed: tuple[str, ...] = MEMCPY) -> float:
    """Bytes a second of all `threads`, spread over the sockets, as STREAM counts them. They share the arrays.

    The `streamed` kernels don't fetch the lines that they write.
    """
    flops, reads = STREAM_KERNELS[kernel]
    own = array_bytes / threads
    written = Stream(own, mode="overwrite" if kernel in streamed else "write")
    work = Work(flops=flops * own / 8, accesses=[Stream(own, arrays=reads), written], flop_share=1)
    per_socket = int(np.ceil(threads / node.sockets))
    seconds = cost(node, work, per_socket, int(np.ceil(per_socket / node.cores_per_socket))).seconds
    return float((reads + 1) * array_bytes / seconds)
