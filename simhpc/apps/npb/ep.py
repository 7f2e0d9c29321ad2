"""EP: pairs of Gaussian random numbers, made in independent batches and only summed at the end."""

import math

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.npb.common import Settings, check_ranks, randlc, start, vranlc
from simhpc.machine.work import COLD, Stream
from simhpc.program.mpi import Comm

LG_PAIRS = 24, 25, 28, 30, 32, 36, 40, 44
BATCH = 1 << 16  # pairs
ACCEPTED = math.pi / 4  # the share that falls inside the unit circle
LOG_FLOPS = 20  # estimated: a reduction of the range and a polynomial
BRANCH_CHAIN = 4  # estimated: a mispredicted branch costs as much as so many dependent operations


def resolve(settings: Settings, pes: int) -> Settings:
    check_ranks("EP", settings, pes, range(1, _batches(settings) + 1), "a batch of pairs for every rank")
    return settings


def _batches(settings: Settings) -> int:
    return (1 << settings.pick(*LG_PAIRS)) // BATCH


def jump_calls_below(end: NDArray[np.int64]) -> NDArray[np.int64]:
    """The sum of `jump_calls` over all distances from 0 to `end` - 1."""
    total = -np.maximum(end - 1, 0)
    for bit in (1 << place for place in range(int(end.max()).bit_length())):
        with_bit = end // (2 * bit) * bit + np.maximum(end % (2 * bit) - bit, 0)
        total += with_bit + np.maximum(end - bit, 0)
    return total


def mpi(comm: Comm, settings: Settings) -> None:
    each, left = divmod(_batches(settings), comm.size)
    jumps = np.diff(jump_calls_below(np.array([0, *np.cumsum(each + (comm.rank < left))])))
    buffer, accepted = 16 * BATCH, ACCEPTED * BATCH
    draw, fill = randlc(settings), vranlc(settings, 2 * BATCH)
    pairs = settings.work(
        flops=7 * BATCH + (6 + LOG_FLOPS) * accepted,
        divisions=2 * accepted,
        chain=BRANCH_CHAIN * (BATCH - accepted),
        accesses=[Stream(buffer)],
    )

    def batch() -> None:
        with comm.region("randlc", calls=0):  # counted once below, as their number differs from batch to batch
            comm.compute(draw, times=jumps / (each + (comm.rank < left)))
        comm.call("vranlc", fill)
        comm.compute(pairs)

    start(comm)
    comm.bcast(4)
    comm.call("vranlc")
    comm.call("randlc", draw)
    comm.compute(settings.work(accesses=[Stream(buffer, mode="write")], working_set=COLD))
    comm.barrier()
    with comm.timed():
        comm.call("vranlc")
        comm.call("randlc", draw, calls=17)
        comm.call("randlc", calls=jumps)
        with comm.steps(each):
            batch()
        with comm.where(comm.rank < left):
            batch()
        for size in 8, 8, 80:
            comm.allreduce(size)
    comm.allreduce(8)
    comm.call("MPI_Finalize")
