"""Programs with one cause of waiting each. On the round machine a short message takes 1 + 10 + 2 us."""

import numpy as np
from mpi.mpi_runs import machine_named

import simhpc

MS, STEPS, LONG = 1e-3, 10, 1_000_000  # so many bytes take a millisecond


def explained(program, ranks, machine="round", per_node=1, **options):
    def mpi(comm, settings):
        with comm.steps(STEPS):
            program(comm)

    settings = {"ranks_per_node": per_node, **options.pop("settings", {})}
    return simhpc.run(mpi, machine=machine_named(machine), cores=ranks, settings=settings, **options)


def late_sender(comm):
    comm.call("slow", seconds=10 * MS, where=comm.rank == 0)
    comm.call("even", seconds=20 * MS)
    with comm.region("exchange"):
        comm.send(1, 8, where=comm.rank == 0)
        comm.recv(0, 8, where=comm.rank == 1)


def late_receiver(comm):
    comm.call("slow", seconds=100 * MS, where=comm.rank == 1)
    comm.send(1, LONG // 5, where=comm.rank == 0)
    comm.recv(0, LONG // 5, where=comm.rank == 1)
    comm.send(0, 8, where=comm.rank == 1)
    comm.recv(1, 8, where=comm.rank == 0)


def slow_before_a_collective(comm):
    """Rank 4 waits for rank 3, and so is late too. Neither is in `slow` while the others wait."""
    comm.call("slow", seconds=np.where(comm.rank == 3, 20 * MS, 10 * MS))
    comm.sendrecv((comm.rank + 1) % comm.size, 8, (comm.rank - 1) % comm.size)
    comm.call("even", seconds=20 * MS)
    comm.allreduce(8)


def ping_pong(comm, nbytes=LONG):
    for sender in 0, 1:
        comm.send(1 - sender, nbytes, where=comm.rank == sender)
        comm.recv(sender, nbytes, where=comm.rank != sender)


def shared_link(comm):
    """On two nodes, all ranks of one exchange with those of the other at once."""
    partner = (comm.rank + comm.size // 2) % comm.size
    comm.sendrecv(partner, LONG, partner)
    comm.barrier()


def pipeline(comm):
    comm.recv(comm.rank - 1, 8, where=comm.rank > 0)
    comm.call("stage", seconds=10 * MS)
    comm.send(comm.rank + 1, 8, where=comm.rank < comm.size - 1)


def jittery(comm):
    comm.call("uneven", seconds=10 * MS, jitter=0.5)
    comm.call("steady", seconds=30 * MS)
    comm.barrier()


def taking_turns(comm):
    for half, name in enumerate(["red", "black"]):
        comm.call(name, seconds=10 * MS, where=comm.rank % 2 == half)
        comm.barrier()
