"""The speed benchmark: ranks on a periodic 3D grid compute, and exchange a face with each of their six neighbours."""

import math
from itertools import product

import numpy as np
from pydantic import Field

from simhpc import Bytes, Comm, Description, Seconds

STEPS = 10


class Settings(Description):
    bytes: Bytes = Field(4096, lt=1 << 40, description="Size of each of the six messages")
    compute: Seconds = Field(100e-6, description="Mean time of a rank's work in a step")
    jitter: float = Field(0.1, ge=0, le=1, description="A step's work is drawn within this share of the mean")


def grid(ranks: int) -> tuple[int, int, int]:
    """The shape that is nearest to a cube, longest axis first."""
    divisors = [size for size in range(1, math.isqrt(ranks) + 1) if ranks % size == 0]
    shapes = [(ranks // y // z, y, z) for y in divisors for z in divisors if z <= y and ranks % (y * z) == 0]
    return min((shape for shape in shapes if shape[0] >= shape[1]), key=lambda shape: (sum(shape), shape))


def mpi(comm: Comm, settings: Settings) -> None:
    ranks = comm.rank.reshape(grid(comm.size))
    with comm.steps(STEPS, extend=False):
        comm.call("compute", seconds=settings.compute, jitter=settings.jitter)
        requests = []
        for tag, (axis, direction) in enumerate(product(range(3), (1, -1))):
            requests.append(comm.irecv(np.roll(ranks, direction, axis).ravel(), settings.bytes, tag=tag))
            requests.append(comm.isend(np.roll(ranks, -direction, axis).ravel(), settings.bytes, tag=tag))
        comm.waitall(requests)
