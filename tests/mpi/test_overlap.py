"""Non-blocking collectives and waitany. A short message between nodes takes 1 + 10 + 2 us."""

import inspect

import numpy as np
import pytest
from mpi.mpi_runs import US, column, run
from pytest import approx

import simhpc
from simhpc.errors import InputError
from simhpc.runtime import sampling
from simhpc.runtime.mpi import waits

ASYNC = {"mpi.async_progress": True}


def overlapped(pieces):
    """A barrier of three rounds, beside 300 us of work in so many pieces."""

    def program(comm):
        request = comm.ibarrier()
        with comm.loop(pieces):
            comm.compute(seconds=300 * US / pieces)
            comm.test(request)
        comm.wait(request)

    return program


@pytest.mark.parametrize("engine", ["fast", "simpy"])
@pytest.mark.parametrize(
    ("pieces", "changes", "us"),
    [(1, {}, 300 + 3 + 2 * 13), (2, {}, 300 + 2 * 3 + 13), (3, {}, 300 + 3 * 3), (1, ASYNC, 300)],
)
def test_a_round_overlaps_with_work_for_each_call_of_the_library(pieces, changes, us, engine):
    assert run(overlapped(pieces), 8, changes=changes, engine=engine).time_s == approx(us * US)


def test_waiting_is_charged_to_the_wait():
    profile = run(overlapped(1), 8)
    assert column(profile, "calls").to_dict() == {"main": 8, "MPI_Ibarrier": 8, "MPI_Test": 8, "MPI_Wait": 8}
    assert column(profile, "exclusive_s").sum() == approx(8 * 329 * US)
    assert column(profile, "exclusive_s")["MPI_Wait"] == approx(8 * (2 * 10 + 3 * 2) * US)


def test_a_collective_progresses_while_its_ranks_wait_for_something_else():
    def program(comm):
        request = comm.ibarrier()
        comm.sendrecv((comm.rank + 4) % 8, 0, (comm.rank + 4) % 8)
        comm.wait(request)

    assert run(program, 8).time_s == approx(3 * 13 * US)


@pytest.mark.parametrize(
    "name",
    [
        "bcast",
        "reduce",
        "allreduce",
        "gather",
        "scatter",
        "allgather",
        "allgatherv",
        "reduce_scatter",
        "scan",
        "alltoall",
    ],
)
def test_waited_for_at_once_it_is_the_blocking_call(name):
    blocking = run(lambda comm: getattr(comm, name)(40_000), 12)
    at_once = run(lambda comm: comm.wait(getattr(comm, f"i{name}")(40_000)), 12)
    assert at_once.time_s == approx(blocking.time_s)
    assert column(at_once, "bytes_sent").sum() == column(blocking, "bytes_sent").sum() > 0


def collecting(any_order):
    """Messages from ranks 1, 2 and 3 reach rank 0 after 311, 211 and 111 us, and each causes 100 us of work."""

    def program(comm):
        comm.compute(seconds=np.where(comm.rank > 0, 400 - 100 * comm.rank, 0) * US)
        comm.send(0, 0, where=comm.rank > 0)
        requests = [comm.irecv(peer, 0, where=comm.rank == 0) for peer in (1, 2, 3)]
        for index in comm.waitany(requests) if any_order else range(3):
            if not any_order:
                comm.wait(requests[index])
            comm.call(f"unpack {index}", seconds=100 * US, where=comm.rank == 0)
        comm.compute(seconds=US)

    return program


@pytest.mark.parametrize("engine", ["fast", "simpy"])
def test_waitany_takes_messages_as_they_come(engine):
    assert run(collecting(False), 4, engine=engine).time_s == approx((311 + 3 * 102 + 1) * US)
    profile = run(collecting(True), 4, engine=engine)
    assert profile.time_s == approx((111 + 3 * 102 + 1) * US)
    assert column(profile, "calls")["MPI_Waitany"] == 3
    assert column(profile, "exclusive_s")["MPI_Waitany"] == approx((111 + 3 * 2) * US)


def solver(comm, settings=None):
    grid = comm.cart_create(comm.dims_create(comm.size, 2), periods=(True, False))
    rows = grid.sub([False, True])
    with comm.steps(200):
        total, row = comm.iallreduce(8), rows.iallgatherv(1000 * (1 + rows.rank))
        peers = [grid.shift(axis, way) for axis in (0, 1) for way in (1, -1)]
        receives = [grid.irecv(source, 80_000, tag=tag) for tag, (source, _) in enumerate(peers)]
        sends = [grid.isend(dest, 80_000, tag=tag) for tag, (_, dest) in enumerate(peers)]
        comm.compute(seconds=(50 + 10 * (comm.rank % 3)) * US)
        for _ in comm.waitany(receives):
            comm.call("border", seconds=20 * US)
        comm.waitall([*sends, total])
        comm.wait(row)
        halo = grid.ineighbor_alltoall(500)
        comm.compute(seconds=30 * US)
        comm.wait(halo)


@pytest.mark.parametrize("changes", [{}, ASYNC])
def test_the_engines_agree_and_the_sampler_follows(changes, monkeypatch):
    fast, oracle = (run(solver, 12, "bgq", 4, changes, steps=3, engine=engine) for engine in ("fast", "simpy"))
    assert fast.total_s == oracle.total_s and fast.functions.equals(oracle.functions)
    monkeypatch.setattr(sampling, "EFFORT", 1)
    short, full = (run(solver, 36, "bgq", 4, changes, shortcuts=allowed) for allowed in (True, False))
    assert short.simulated_steps < 200
    assert short.time_s == approx(full.time_s, rel=0.02)
    assert column(short, "calls").equals(column(full, "calls"))
    assert column(full, "exclusive_s").sum() == approx(36 * full.total_s, rel=0.02)


def test_a_long_alltoall_is_sampled_after_its_wait(monkeypatch):
    def program(comm):
        request = comm.ialltoall(65_536)
        with comm.loop(3):
            comm.compute(seconds=1e-3)
            comm.test(request)
        comm.wait(request)

    monkeypatch.setattr(sampling, "EFFORT", 1)
    monkeypatch.setattr(waits, "LONG_ALLTOALL", 1)
    short, full = (run(program, 512, "bgq", shortcuts=allowed) for allowed in (True, False))
    assert any("rounds of MPI_Ialltoall" in sentence for sentence in short.shortcuts) and not full.shortcuts
    assert short.time_s == approx(full.time_s, rel=0.01)


@pytest.mark.parametrize(
    ("format", "machine", "changes", "tolerance"),
    [
        ("goal", "bgq", {}, 0.05),
        ("goal", "bgq", ASYNC, 0.05),
        ("simgrid", "bgq", {}, 0.15),
        ("goal", "loggops", {}, 0.05),
    ],
)
def test_an_export_has_the_same_messages_and_about_the_time(tmp_path, format, machine, changes, tolerance):
    (program := tmp_path / "solver.py").write_text(f"US = 1e-6\n{inspect.getsource(solver)}\nmpi = solver\n")
    where = {"machine": machine, "cores": 36, "settings": {f"machine.{key}": value for key, value in changes.items()}}
    own = simhpc.run(program, **where, steps=3, shortcuts=False)
    exported = simhpc.export(program, **where, steps=3, format=format, out=tmp_path / "trace")
    replayed = simhpc.run(tmp_path / "trace", **where)
    assert replayed.simulated_messages == own.simulated_messages
    assert replayed.time_s == approx(own.total_s, rel=tolerance)
    assert any("one call after another" in note for note in exported.notes) == (format == "simgrid")


def broken_off(comm):
    for _ in comm.waitany([comm.ibarrier(), comm.ibarrier()]):
        break


def across_iterations(comm):
    request = comm.ibarrier()
    with comm.loop(2):
        comm.wait(request)


@pytest.mark.parametrize(
    ("program", "words"),
    [
        (lambda comm: comm.iallreduce(8), r"rank 0 starts MPI_Iallreduce at test_overlap.py, line \d+, and has not"),
        (lambda comm: comm.waitany([comm.ibarrier()]), "is a loop; write `for index in"),
        (broken_off, "don't break it"),
        (across_iterations, "in another loop"),
        (lambda comm: comm.ibarrier(where=comm.rank > 0), "all of a communicator must"),
        (lambda comm: comm.test(3), "MPI_Test takes what"),
    ],
)
def test_a_mistake_is_named(program, words):
    with pytest.raises(InputError, match=words):
        run(program, 4)
