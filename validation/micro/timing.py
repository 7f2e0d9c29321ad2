"""Simulating one point of a microbenchmark, and the baseline that it must beat on a cluster."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from simhpc.machine.allocation import allocate
from simhpc.machine.description import Machine
from simhpc.program.mpi import Comm
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import run_mpi
from simhpc.studies.calibrate.loops import BenchmarkLoop

# The baseline knows only the data sheet.
DATA_SHEET = "1 µs a message and 100 Gb/s a node"
SHEET_LATENCY_US, SHEET_BYTES_PER_US = 1.0, 12_500


class CustomLoop(NamedTuple):
    """A benchmark that the `microbench` workload lacks, as an MPI program of the message size."""

    mpi: Callable[[Comm, int], None]
    ranks: int
    ranks_per_node: int

    def seconds(self, machine: Machine, nbytes: int) -> float:
        return run_mpi(Job(allocate(machine, self.ranks, self.ranks_per_node)), self.mpi, nbytes).time_s


class LoopRun(NamedTuple):
    machine: Machine
    loop: BenchmarkLoop | CustomLoop
    nbytes: int
    options: Mapping[str, Any] = {}


def simulated_us(run: LoopRun) -> float:
    return 1e6 * run.loop.seconds(run.machine, run.nbytes, **run.options)


def data_sheet_us(loop: BenchmarkLoop, nbytes: int) -> float:
    """The time of a logarithmic count of messages, and of the bytes that must leave a node."""
    rounds = (loop.ranks - 1).bit_length() if loop.benchmark.startswith("all") else 1
    elsewhere = loop.ranks - loop.ranks_per_node
    blocks = {"alltoall": loop.ranks_per_node * elsewhere, "allgather": elsewhere}.get(loop.benchmark, 1)
    return rounds * SHEET_LATENCY_US + max(blocks, 1) * nbytes / SHEET_BYTES_PER_US
