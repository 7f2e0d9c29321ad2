"""Particles pass round a ring of ranks. How many leave a rank depends on the data."""

import random
import time

from mpi4py import MPI

comm = MPI.COMM_WORLD
chance = random.Random(comm.rank)


def move():
    """It takes a set CPU time, so that a busy host doesn't change the answer."""
    end = time.thread_time() + 0.04 / comm.size
    while time.thread_time() < end:
        pass


def hand_over():
    leaving = bytearray(48 * round(chance.gauss(6000 / comm.size, 20)))
    arriving = bytearray(48 * 6000)
    comm.Sendrecv(leaving, (comm.rank + 1) % comm.size, recvbuf=arriving, source=(comm.rank - 1) % comm.size)


for _ in range(10):
    move()
    hand_over()
    comm.Barrier()
