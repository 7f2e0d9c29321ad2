"""Communicators, and the mistakes that are refused while a program is recorded."""

import numpy as np
import pytest

from simhpc.errors import InputError
from simhpc.program.mpi import record
from simhpc.program.mpi_record import Send, count, walk


def recorded(program, ranks=4, **options):
    return record(lambda comm, _: program(comm), None, ranks, **options)


def test_split_orders_by_key_and_leaves_ranks_out():
    def program(comm):
        part = comm.split(np.array([0, 1, 0, -1, 0, 1]), key=-comm.rank)
        assert part.rank.tolist() == [2, 1, 1, -1, 0, 0]
        assert part.size.tolist() == [3, 2, 3, 0, 3, 2]
        assert part.split(part.rank // 2).rank.tolist() == [0, 1, 1, -1, 0, 0]
        part.sendrecv((part.rank + 1) % np.maximum(part.size, 1), 8, (part.rank - 1) % np.maximum(part.size, 1))
        part.alltoall(10)
        part.alltoallv([[1, 10, 100]])

    program = recorded(program, 6)
    (send,) = (visit.operation for visit in walk(program.main) if isinstance(visit.operation, Send))
    assert (send.ranks.tolist(), send.peer.tolist()) == ([0, 1, 2, 4, 5], [4, 5, 0, 2, 1])
    assert count(program)["MPI_Alltoall"].bytes_sent.tolist() == [30, 20, 30, 0, 30, 20]
    assert count(program)["MPI_Alltoallv"].bytes_sent.tolist() == [111, 11, 111, 0, 111, 11]


def test_an_array_may_change_after_it_is_passed():
    def program(comm):
        calls = np.arange(4.0)
        comm.call("leaf", calls=calls)
        calls *= 10

    assert count(recorded(program))["leaf"].calls.tolist() == [0, 1, 2, 3]


def test_a_shortcut_of_the_program_is_declared_or_denied():
    def program(comm):
        comm.call("quick" if comm.shortcut("Skipped a bit.") else "full")

    quick, full = recorded(program), recorded(program, shortcuts=False)
    assert (list(count(quick)), quick.shortcuts) == (["main", "quick"], {"Skipped a bit.": 0.0})
    assert (list(count(full)), full.shortcuts) == (["main", "full"], {})


def test_a_mismatch_names_both_ends_and_their_lines():
    def program(comm):
        comm.send(1, 8, tag=5, where=comm.rank == 0)
        comm.recv(0, 8, tag=6, where=comm.rank == 1)

    line = program.__code__.co_firstlineno
    with pytest.raises(InputError) as refusal:
        recorded(program)
    assert f"rank 0 sends 8 B to rank 1 with tag 5 (MPI_Send at test_recording.py, line {line + 1})" in str(
        refusal.value
    )
    assert f"from rank 0 with tag 6 (MPI_Recv at test_recording.py, line {line + 2})" in str(refusal.value)


def within(context, action):
    with context:
        action()


def wait_in_a_loop(comm):
    request = comm.irecv(comm.rank, 8)
    within(comm.loop(2), lambda: comm.wait(request))


MISTAKES = {
    "longer than its receive: rank 0 sends 9 B.* receives 8 B": lambda c: c.sendrecv(c.rank, 9, c.rank, 8),
    "no send matches it by the end": lambda c: c.recv(0, 8),
    "on another communicator": lambda c: (c.send(c.rank, 8), c.dup().recv(c.rank, 8)),
    "same iteration": lambda c: within(c.loop(2), lambda: c.send(c.rank, 8)),
    "has not waited": lambda c: (c.isend(c.rank, 8), c.recv(c.rank, 8)),
    "waited for in another loop": wait_in_a_loop,
    "rank 3 names peer 4": lambda c: c.send(c.rank + 1, 8),
    "peer must be a whole number": lambda c: c.send(c.rank / 2, 8),
    "rank 0 gives -1": lambda c: c.send(0, c.rank - 1),
    "gives nan": lambda c: c.compute(seconds=np.nan),
    "one for each of 4 ranks": lambda c: c.compute(seconds=[1, 2]),
    "True or False": lambda c: c.barrier(where=c.rank),
    r"compute\(seconds=": lambda c: c.compute(0.1),
    "rank 0 calls MPI_Barrier and rank 2 does not": lambda c: c.barrier(where=c.rank < 2),
    "must agree": lambda c: c.bcast(c.rank),
    "root must be from 0 to 3": lambda c: c.bcast(8, root=4),
    "senders by 4 targets": lambda c: c.alltoallv(c.rank),
    "use waitall": lambda c: c.wait([]),
    "one whole number": lambda c: c.loop(c.rank),
    "outside every loop": lambda c: within(c.loop(2), lambda: within(c.steps(2), c.barrier)),
    "needs a name": lambda c: c.call(None),
    "`with`": lambda c: c.loop(3),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused(message):
    with pytest.raises(InputError, match=message):
        recorded(MISTAKES[message])


def test_steps_need_a_main_loop():
    with pytest.raises(InputError, match="--steps needs a main loop"):
        recorded(lambda comm: comm.barrier(), steps=5)
