"""PICS tunes the block size of a real NumPy stencil from wall-clock time.

    python examples/tune_stencil.py
    mpirun -n 2 python examples/tune_stencil.py --mpi

Blocks of a few rows drown in call overhead, and the temporaries of a large block fall out of the cache.
"""

import argparse

import numpy as np

from simhpc.pics import Session

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--size", type=int, default=1024, help="rows and columns of the grid")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--mpi", action="store_true", help="share the rows between MPI ranks")
arguments = parser.parse_args()

comm, rank, ranks = None, 0, 1
if arguments.mpi:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rank, ranks = comm.rank, comm.size

size = arguments.size
rows = (size + rank) // ranks
old = np.zeros((rows + 2, size + 2))
old[:, 0] = 1.0  # a hot wall
new = old.copy()

pics = Session(comm=comm, budget=20)
pics.register("block_rows", 1, 1, size // ranks, op="mul", effect="GRAINSIZE")

for _ in range(arguments.steps):
    with pics.step():
        for other, edge, halo in ((rank - 1, 1, 0), (rank + 1, -2, -1)):
            if 0 <= other < ranks:
                with pics.waiting():
                    comm.Sendrecv(old[edge], other, recvbuf=old[halo], source=other)
                pics.received(old[halo].nbytes)
        block = pics.value("block_rows")
        for top in range(1, rows + 1, block):
            end = min(top + block, rows + 1)
            with pics.task("relax"):
                around = old[top - 1 : end - 1, 1:-1] + old[top + 1 : end + 1, 1:-1]
                new[top:end, 1:-1] = (around + old[top:end, :-2] + old[top:end, 2:]) / 4
        old, new = new, old

heat = comm.allreduce(old[1:-1, 1:-1].sum()) if comm else old[1:-1, 1:-1].sum()
if rank == 0:
    for trial in pics.tuner.history:
        print(f"{trial.settings['block_rows']:5} rows {trial.time * 1e3:8.3f} ms   {trial.reason}")
    if pics.tuner.history:
        best, first = pics.tuner.best, pics.tuner.history[0]
        print(f"best: {best.settings['block_rows']} rows, {first.time / best.time:.1f} times as fast as the start")
    print(f"heat: {heat:.6f}")
