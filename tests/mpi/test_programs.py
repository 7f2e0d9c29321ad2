"""Hypothesis-made programs: the engines agree, and neither loops nor segments change what is simulated."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi.mpi_runs import run
from pytest import approx

from simhpc.runtime.mpi import runner

COLLECTIVES = "bcast", "reduce", "allreduce", "gather", "scatter", "allgather", "reduce_scatter", "scan", "alltoall"
SIZES = st.sampled_from([0, 8, 300, 5000, 20_000, 70_000])
SEEDS = st.integers(0, 99)
LEAVES = st.tuples(st.sampled_from(["work", "exchange", "chain", "v", "split", *COLLECTIVES]), SIZES, SEEDS)
BODIES = st.recursive(
    st.lists(LEAVES, min_size=1, max_size=3),
    lambda body: st.lists(LEAVES | st.tuples(st.just("loop"), st.integers(0, 3), body), min_size=1, max_size=3),
    max_leaves=4,
)
MACHINES = st.tuples(st.integers(1, 9), st.sampled_from(["bgq", "tsubame3"]), st.integers(1, 4))
# Nothing competes for a link or a copy, so the order of simultaneous messages can't matter.
UNCONTENDED = dict.fromkeys(
    ["network.link_bandwidth", "network.injection_bandwidth"]
    + [f"shared_memory.{part}_bandwidth" for part in ("copy", "socket")],
    1e18,
) | {"mpi.noise": 0}


def play(comm, body, jitter=0.0, unroll=False):
    for kind, size, detail in body:
        if kind == "loop":
            for _ in range(size if unroll else 1):
                with comm.loop(1 if unroll else size):
                    play(comm, detail, jitter, unroll)
            continue
        random = np.random.default_rng(detail)
        some, peer = random.random(comm.size) < 0.7, random.permutation(comm.size)
        sizes, source = random.integers(0, 2 * size + 1, comm.size), np.argsort(peer)
        if kind == "work":
            comm.call("work", seconds=random.random(comm.size) * 1e-5, jitter=jitter, where=some)
        elif kind == "exchange":
            requests = [comm.irecv(source, 2 * size, where=some[source]), comm.isend(peer, sizes, where=some)]
            comm.waitall(requests, where=comm.rank % 2 == 0)
            comm.compute(seconds=1e-6)
            comm.waitall(requests)
        elif kind == "chain":
            comm.recv(comm.rank - 1, 2 * size, where=np.roll(some, 1) & (comm.rank > 0))
            comm.send(comm.rank + 1, sizes, where=some & (comm.rank < comm.size - 1))
        elif kind == "v":
            comm.alltoallv(np.outer(some, sizes))
        elif kind == "split":
            comm.split(random.integers(-1, 2, comm.size), peer).allreduce(size)
        else:
            getattr(comm, kind)(size, **{"root": peer[0]} if kind in ("bcast", "reduce", "gather") else {})


@given(BODIES, MACHINES)
def test_the_engines_agree_exactly(body, machine):
    fast, reference = (run(lambda comm: play(comm, body, 0.3), *machine, engine=name) for name in ("fast", "simpy"))
    assert fast.time_s == reference.time_s
    assert fast.outcome.free.tolist() == reference.outcome.free.tolist()
    assert fast.functions.equals(reference.functions)
    # All of each rank's time is some function's.
    assert fast.functions.exclusive_s.sum() == approx(fast.outcome.free.sum() / 1e12, abs=1e-12)


@settings(max_examples=25)
@given(BODIES, MACHINES)
def test_a_loop_equals_its_iterations_written_out(body, machine):
    looped, unrolled = (
        run(lambda comm, u=unroll: play(comm, [("loop", 2, body)], unroll=u), *machine, UNCONTENDED)
        for unroll in (False, True)
    )
    assert looped.outcome.free == approx(unrolled.outcome.free, abs=50)
    assert looped.functions.calls.sum() == unrolled.functions.calls.sum()


@settings(max_examples=25)
@given(BODIES, MACHINES)
def test_cutting_a_program_into_segments_changes_only_contention(body, machine):
    def program(comm):
        play(comm, body * 2)

    whole = run(program, *machine, UNCONTENDED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "SEGMENT_SIZE", 1)
        cut = run(program, *machine, UNCONTENDED)
    assert cut.time_s == approx(whole.time_s, abs=1e-10)
