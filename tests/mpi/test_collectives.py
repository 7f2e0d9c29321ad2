"""Collectives against their closed forms, and against what they must deliver."""

import numpy as np
import pytest
from mpi.mpi_runs import US, machine_named, run
from pytest import approx

from simhpc.machine.allocation import allocate
from simhpc.program.collectives import Library
from simhpc.program.mpi.steps import Alltoall, MessageLoop
from simhpc.program.mpi_record import Collective, Send, Wait

ALPHA, BETA = 13 * US, 1e-9  # of a message and of a byte
P, LG = 16, 4
PIECES = (P - 1) / P


def time_of(name, nbytes, ranks=P, *where, **options):
    arguments = [] if name == "barrier" else [nbytes]
    return run(lambda comm: getattr(comm, name)(*arguments), ranks, *where, **options).time_s


@pytest.mark.parametrize(
    ("name", "nbytes", "expected"),
    [
        ("barrier", 0, LG * ALPHA),
        ("bcast", 500, LG * (ALPHA + 500 * BETA)),
        ("bcast", 16_000, 2 * LG * ALPHA + 2 * PIECES * 16_000 * BETA),
        ("reduce", 500, LG * (ALPHA + 500 * BETA)),
        ("reduce", 64_000, 2 * LG * ALPHA + 2 * PIECES * 64_000 * BETA),
        ("allreduce", 500, LG * (ALPHA + 500 * BETA)),
        ("allreduce", 64_000, 2 * LG * ALPHA + 2 * PIECES * 64_000 * BETA),
        ("gather", 1000, LG * ALPHA + (P - 1) * 1000 * BETA),
        ("scatter", 1000, LG * ALPHA + (P - 1) * 1000 * BETA),
        ("allgather", 1000, LG * ALPHA + (P - 1) * 1000 * BETA),
        ("allgather", 50_000, (P - 1) * (ALPHA + 50_000 * BETA)),
        ("reduce_scatter", 1000, LG * ALPHA + (P - 1) * 1000 * BETA),
        ("scan", 500, LG * (ALPHA + 500 * BETA)),
        ("alltoall", 100, LG * (ALPHA + P / 2 * 100 * BETA)),
        ("alltoall", 500, (P - 1) * 3 * US + 10 * US + 500 * BETA),  # all are sent, then all received
        ("alltoall", 50_000, (P - 1) * (ALPHA + 50_000 * BETA)),
    ],
)
def test_closed_form_on_an_idle_network(name, nbytes, expected):
    assert time_of(name, nbytes) == approx(expected, rel=1e-6)


def test_ranks_beyond_a_power_of_two_cost_two_more_messages():
    assert time_of("allreduce", 0, 31) == approx((LG + 2) * ALPHA, rel=1e-6)


def test_empty_blocks_are_not_sent():
    assert time_of("alltoall", 0) == time_of("allgather", 0) == 0


def test_short_collectives_cross_the_network_once_for_each_node():
    assert time_of("allreduce", 0, 32, "round", 8) == approx(2 * ALPHA + 2 * 3 * 1 * US, rel=1e-6)


def heard(steps, known):
    """Follow the messages: `known[r, s]` says whether anything from rank s can have reached rank r."""
    payloads = {}
    for step in steps:
        if isinstance(step, MessageLoop | Alltoall):
            for _ in range(step.count if isinstance(step, MessageLoop) else 1):
                heard(step.body, known)
        elif isinstance(step, Send):
            payloads[step] = known[step.ranks]
        elif isinstance(step, Wait):
            for post, _ in step.completes:
                if isinstance(post, Send):
                    known[post.peer] |= payloads[post]
    return known


@pytest.mark.parametrize("size", [1, 2, 3, 7, 12, 29])
@pytest.mark.parametrize("nbytes", [8, 1000, 100_000])
def test_data_reaches_everyone_who_needs_it_and_no_other_communicator(size, nbytes):
    members = np.random.default_rng(size).permutation(2 * size).astype(np.int32).reshape(2, size)
    library, root = Library(allocate(machine_named("round"), 2 * size, 5), lambda messages: None), size // 2
    everything, place = np.ones((size, size), bool), np.arange(size)
    needs = dict.fromkeys(["Barrier", "Allreduce", "Allgather", "Alltoall", "Reduce_scatter_block"], everything)
    needs |= dict.fromkeys(["Bcast", "Scatter"], everything & (place == root))
    needs |= dict.fromkeys(["Reduce", "Gather"], needs["Bcast"].T) | {"Scan": np.tril(everything)}
    for name, needed in needs.items():
        collective = Collective(f"MPI_{name}", members, nbytes, 0 if name == "Scan" else root)
        known = heard(library.steps(collective), np.eye(2 * size, dtype=bool))
        assert all(known[np.ix_(team, team)][needed].all() for team in members), name
        assert not known[np.ix_(*members)].any(), name


def test_alltoallv_delivers_its_table():
    table = np.random.default_rng(0).integers(0, 3, (6, 6)) * 100_000 * ~np.eye(6, dtype=bool)
    window = run(lambda comm: comm.alltoallv(table), 6, "bgq", 2).window
    assert window.bytes_sent.tolist() == table.sum(axis=1).tolist()
    assert window.bytes_received.tolist() == table.sum(axis=0).tolist()
    assert window.messages_sent.sum() == np.count_nonzero(table)


def test_blue_gene_reduces_in_its_routers():
    """Calibration: Fischer's plot has 11 to 17 us for a word and 233 to 246 us for 20,000, read to 5%."""
    assert 11 * US < time_of("allreduce", 8, 8192, "bgq", 16) < 17 * US
    assert 0.95 * 233 * US < time_of("allreduce", 160_000, 8192, "bgq", 16) < 1.05 * 246 * US
    in_software = run(lambda comm: comm.split(comm.rank > 0).allreduce(8), 8192, "bgq", 16)
    assert in_software.functions.set_index("name").exclusive_s["MPI_Allreduce"] / 8192 > 30 * US
