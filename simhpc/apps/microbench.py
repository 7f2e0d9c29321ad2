"""The timed loops of the OSU micro-benchmarks, the Intel MPI Benchmarks and HPC Challenge's ring."""

from typing import Literal, get_args

import numpy as np
from pydantic import Field

from simhpc import Bytes, Comm, Description, InputError

Paired = Literal["pingpong", "pingping", "bandwidth", "bidirectional_bandwidth"]
Ring = Literal["sendrecv", "exchange"]
Collective = Literal["barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "allgather", "alltoall"]
PAIRED, RINGS, COLLECTIVES = get_args(Paired), get_args(Ring), get_args(Collective)
REPLY_BYTES = 4


class Settings(Description):
    benchmark: Literal[Paired, Ring, Collective] = Field("pingpong", description="The loop to run")
    bytes: Bytes = Field(8, lt=1 << 40, description="Size of a message, or of one rank's block")
    window: int = Field(64, ge=1, le=4096, description="Messages in flight in the two bandwidth benchmarks")
    barrier: bool = Field(True, description="Whether a barrier comes before each collective")
    order: int = Field(0, ge=0, description="0 for a ring in rank order, or the seed of a random one")
    stride: int = Field(1, ge=1, description="Ranks between neighbours in a ring; ranks_per_node crosses nodes")


def resolve(settings: Settings, pes: int) -> Settings:
    if settings.benchmark in PAIRED and pes % 2:
        raise InputError(
            f"--cores {pes}: {settings.benchmark} pairs the two halves of the ranks, so give an even count"
        )
    return settings


def mpi(comm: Comm, settings: Settings) -> None:
    with comm.steps(10):
        if settings.benchmark in PAIRED:
            _between_halves(comm, settings)
        elif settings.benchmark in RINGS:
            _around_a_ring(comm, settings)
        elif settings.benchmark == "barrier":
            comm.barrier()
        else:
            if settings.barrier:
                comm.barrier()
            getattr(comm, settings.benchmark)(settings.bytes)


def _between_halves(comm: Comm, settings: Settings) -> None:
    nbytes = settings.bytes
    partner = (comm.rank + comm.size // 2) % comm.size
    first_half = comm.rank < comm.size // 2
    match settings.benchmark:
        case "pingpong":
            for sending in first_half, ~first_half:
                comm.send(partner, nbytes, where=sending)
                comm.recv(partner, nbytes, where=~sending)
        case "pingping":
            request = comm.isend(partner, nbytes)
            comm.recv(partner, nbytes)
            comm.wait(request)
        case "bandwidth":
            with comm.where(~first_half):
                receives = [comm.irecv(partner, nbytes) for _ in range(settings.window)]
            with comm.where(first_half):
                comm.waitall([comm.isend(partner, nbytes) for _ in range(settings.window)])
            comm.waitall(receives)
            comm.send(partner, REPLY_BYTES, where=~first_half)
            comm.recv(partner, REPLY_BYTES, where=first_half)
        case "bidirectional_bandwidth":
            receives = [comm.irecv(partner, nbytes) for _ in range(settings.window)]
            comm.waitall(receives + [comm.isend(partner, nbytes) for _ in range(settings.window)])


def _around_a_ring(comm: Comm, settings: Settings) -> None:
    ring = np.argsort(comm.rank % settings.stride, kind="stable")
    if settings.order:
        ring = np.random.default_rng(settings.order).permutation(ring)
    left, right = np.empty((2, comm.size), np.int64)
    left[ring], right[ring] = np.roll(ring, 1), np.roll(ring, -1)
    if settings.benchmark == "sendrecv":
        comm.sendrecv(right, settings.bytes, left)
        return
    receives = [comm.irecv(peer, settings.bytes, tag=tag) for tag, peer in enumerate((left, right))]
    comm.waitall(receives + [comm.isend(peer, settings.bytes, tag=tag) for tag, peer in enumerate((right, left))])
