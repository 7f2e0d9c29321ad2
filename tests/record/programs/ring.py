"""A ring in mpi4py, with buffers and with objects."""

from array import array

from mpi4py.MPI import COMM_WORLD as world


def exchange(values):
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    world.Sendrecv_replace(values, after, source=before)


def réunir():
    return world.gather(world.rank)


values = array("d", [world.rank] * 10)
for _ in range(world.size):
    exchange(values)
ranks = réunir()
if world.rank == 0:
    print(values[0], ranks)
