"""The helpers that skeletons are written with."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simhpc import InputError, ProcessGrid, block, imbalance, iterations, log2
from simhpc.program.mpi import record
from simhpc.program.mpi_record import Collective, Receive, walk


@pytest.mark.parametrize(
    ("remainder", "lengths"),
    [
        ("first", [3, 3, 2, 2]),
        ("last", [2, 2, 3, 3]),
        ("spread", [2, 3, 2, 3]),
        ("end", [2, 2, 2, 4]),
        ("short", [3, 3, 3, 1]),
    ],
)
def test_ten_items_in_four_blocks(remainder, lengths):
    assert block(10, 4, np.arange(4), remainder).tolist() == lengths


def test_log2_is_rounded_up():
    assert [log2(number) for number in (1, 2, 3, 4, 5, 2**20, 2**20 + 1)] == [0, 1, 2, 2, 3, 20, 21]


def test_neighbors_on_a_cylinder():
    def mpi(comm, _):
        grid = ProcessGrid(comm, (2, 3))
        assert grid.neighbor(0, 1, wrap=(False, True)).tolist() == [1, 2, 0, 4, 5, 3]
        assert grid.has(1, 0, wrap=(False, True)).tolist() == [True] * 3 + [False] * 3
        comm.barrier()

    record(mpi, None, 6)
    with pytest.raises(InputError, match="has 6 ranks, not 7"):
        record(mpi, None, 7)


def test_imbalance_has_a_mean_of_one_and_the_given_range():
    def mpi(comm, _):
        assert imbalance(comm, 1 + (comm.rank < 500)) == pytest.approx([4 / 3] * 500 + [2 / 3] * 500)
        assert np.sort(imbalance(comm, scatter=(1, 3))) == pytest.approx(np.linspace(0.5, 1.5, 1000), abs=1e-3)
        comm.barrier()

    record(mpi, None, 1000)


@given(st.integers(0, 300), st.integers(1, 12), st.integers(1, 12), st.booleans())
def test_iterations_make_the_calls_of_a_plain_loop(count, one, other, main):
    def calls(loop):
        return [
            name for i in loop for name, period in (("MPI_Barrier", one), ("MPI_Allreduce", other)) if i % period == 0
        ]

    def unrolled(operation):
        if isinstance(operation, Collective):
            return [operation.call]
        return [call for inner in getattr(operation, "body", ()) for call in unrolled(inner)] * getattr(
            operation, "count", 1
        )

    def mpi(comm, _):
        comm.compute(seconds=1)
        for i in iterations(comm, count, lambda i: (i % one == 0, i % other == 0), main=main):
            if i % one == 0:
                comm.barrier()
            if i % other == 0:
                comm.allreduce(8)

    assert unrolled(record(mpi, None, 2).main) == calls(range(count))


def test_a_receive_without_a_size_fits_its_message():
    def mpi(comm, _):
        request = comm.irecv((comm.rank - 1) % 3)
        comm.send((comm.rank + 1) % 3, 10 * (comm.rank + 1))
        comm.wait(request)

    (receive,) = (own.operation for own in walk(record(mpi, None, 3).main) if isinstance(own.operation, Receive))
    assert receive.nbytes.tolist() == [30, 10, 20]
