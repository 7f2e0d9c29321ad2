"""A planted cause is found, and its share is that of the closed form."""

import numpy as np
import pytest
from explaining import planted
from explaining.planted import MS, STEPS, explained
from mpi.mpi_runs import machine_named
from pytest import approx

import simhpc

MACHINES = pytest.mark.parametrize("machine", ["round", "bgq", "loggops"])
NO_WAITING = dict.fromkeys(["late_sender", "late_receiver", "collective", "transfer", "contention"], 0.0)


def about(**shares):
    return approx(NO_WAITING | shares, abs=0.004)


def culprits(result):
    delays = result.to_json()["delays"]
    return delays["regions"][0]["path"][-1], [row["rank"] for row in delays["ranks"][: delays["late_ranks"]]]


def on_the_path(result, part="work"):
    rows = result.critical_path.query("part == @part")
    return {path[-1]: seconds for path, seconds in zip(rows.path, rows.seconds, strict=True)}


@MACHINES
def test_a_late_sender(machine):
    result = explained(planted.late_sender, 2, machine)
    assert result.waiting == about(late_sender=10 / 30 / 2)
    assert result.wait_states.path[0] == ("main", "exchange", "MPI_Recv")
    assert culprits(result) == ("slow", [0])
    assert result.efficiency == approx(
        {"parallel": 25 / 30, "load_balance": 25 / 30, "serialization": 1, "transfer": 1}, abs=0.002
    )
    assert on_the_path(result) == approx({"slow": STEPS * 10 * MS, "even": STEPS * 20 * MS})


@pytest.mark.parametrize("machine", ["round", "bgq"])
def test_a_late_receiver(machine):
    result = explained(planted.late_receiver, 2, machine)
    assert result.waiting == about(late_receiver=0.5)
    assert result.wait_states.path[0] == ("main", "MPI_Send")
    assert result.functions.name[0] in ("slow", "MPI_Send")
    assert result.functions.set_index("name").exclusive_s["MPI_Recv"] < 0.01 * result.time_s
    assert culprits(result) == ("slow", [1])


@MACHINES
def test_waiting_in_a_collective_is_traced_to_its_root(machine):
    result = explained(planted.slow_before_a_collective, 8, machine)
    assert result.waiting == about(collective=6 / 8 * 10 / 40, late_sender=1 / 8 * 10 / 40)
    assert culprits(result) == ("slow", [3])
    assert result.delays.imbalance[0] == approx(7 / 8 * 10 / 40, abs=0.002)


def test_ranks_that_are_equally_late_share_the_blame():
    def program(comm):
        comm.call("slow", seconds=np.where(comm.rank % 4 == 1, 20 * MS, 10 * MS))
        comm.barrier()

    assert culprits(explained(program, 12)) == ("slow", [1, 5, 9])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_wait_for_a_non_blocking_collective_is_one_in_a_collective(asynchronous):
    def program(comm):
        comm.call("slow", seconds=np.where(comm.rank == 0, 20 * MS, 10 * MS))
        comm.wait(comm.iallreduce(8))

    result = explained(program, 4, settings={"machine.mpi.async_progress": asynchronous})
    assert result.waiting == about(collective=3 / 4 / 2)
    assert result.wait_states.path[0] == ("main", "MPI_Wait")


def test_transfer():
    result = explained(planted.ping_pong, 2)
    assert result.waiting == approx(NO_WAITING | {"transfer": result.idle}) and result.idle > 0.99
    assert result.efficiency == {"parallel": 0, "load_balance": 1, "serialization": 1, "transfer": 0}
    # A request, its answer and the data each take the latency.
    assert on_the_path(result, "between_nodes") == approx({"MPI_Recv": 2 * STEPS * (MS + 30e-6)})


def test_transfer_within_a_node_is_told_apart():
    result = explained(planted.ping_pong, 2, per_node=2)
    assert not on_the_path(result, "between_nodes")
    assert on_the_path(result, "within_node")["MPI_Recv"] > 0.98 * result.time_s


@pytest.mark.parametrize("sharing", [2, 4, 8])
def test_contention(sharing):
    """Of the time of all messages on the link, one would have been needed anyway."""
    result = explained(planted.shared_link, 2 * sharing, per_node=sharing)
    assert result.waiting["contention"] == approx(1 - 1 / sharing, abs=0.03)
    assert result.waiting["transfer"] == approx(1 / sharing, abs=0.03)
    assert sum(on_the_path(result, "contention").values()) == approx(STEPS * (sharing - 1) * MS, rel=0.01)


@MACHINES
def test_a_pipeline_is_serialized_and_not_imbalanced(machine):
    result, stages = explained(planted.pipeline, 8, machine), STEPS + 7
    assert result.waiting == about(late_sender=7 / stages)
    assert result.efficiency["load_balance"] == approx(1)
    assert result.efficiency["serialization"] == approx(STEPS / stages)
    assert result.delays.dependence[0] == approx(7 / stages, abs=0.002)
    assert on_the_path(result) == approx({"stage": stages * 10 * MS})


@pytest.mark.parametrize("steps", [200, 100_000])
def test_jitter_is_variation_also_in_a_sample(steps):
    """The latest of n even draws comes (n - 1) / (n + 1) of their reach after the mean."""
    result, late = explained(planted.jittery, 64, steps=steps), 5 * 63 / 65
    assert (result.profile.simulated_steps < steps) == (steps > 200)
    assert result.waiting == about(collective=late / (40 + late))
    assert result.delays.path[0] == ("main", "uneven")
    assert result.delays.variation[0] == approx(late / (40 + late), abs=0.004)
    assert result.efficiency["load_balance"] == approx(1, abs=0.02 if steps == 200 else 0.002)


def test_a_rank_that_a_message_has_held_up_is_not_blamed_for_its_work():
    def program(comm):
        with comm.region("fetch"):
            comm.send(1, 5 * planted.LONG, where=comm.rank == 0)
            comm.recv(0, 5 * planted.LONG, where=comm.rank == 1)
        comm.call("even", seconds=15 * MS)
        comm.barrier()

    result = explained(program, 8)
    assert result.waiting == about(collective=6 / 8 * 5 / 20, transfer=2 / 8 * 5 / 20)
    assert result.delays.path[0] == ("main", "fetch", "MPI_Recv")
    assert result.delays.messages[0] == approx(6 / 8 * 5 / 20, abs=0.004)
    assert "held up by the messages of fetch > MPI_Recv" in result.losses[0].text


def test_a_late_start_is_named():
    def mpi(comm, settings):
        comm.call("read", seconds=1.0, where=comm.rank == 0)
        with comm.steps(10):
            comm.call("solve", seconds=0.1)
            comm.barrier()

    result = simhpc.run(mpi, machine=machine_named("round"), cores=4)
    assert result.waiting == about(collective=3 / 4 / 2 + 1 / 4 / 2)
    assert culprits(result) == ("(before the timed part)", [0])
    assert "barrier before the timer" in result.losses[0].advice


@pytest.mark.parametrize("form", ["simgrid", "goal"])
@pytest.mark.parametrize(
    ("program", "ranks", "state", "share", "late"),
    [
        (planted.late_sender, 2, "late_sender", 1 / 6, 0),
        (planted.late_receiver, 2, "late_receiver", 1 / 2, 1),
        (planted.ping_pong, 2, "transfer", 0.995, None),
    ],
)
def test_a_trace_has_the_causes_of_its_program(tmp_path, form, program, ranks, state, share, late):
    def mpi(comm, settings):
        with comm.steps(STEPS):
            program(comm)

    case = {"machine": machine_named("round"), "cores": ranks, "settings": {"ranks_per_node": 1}}
    simhpc.export(mpi, **case, format=form, out=tmp_path / f"trace.{form}")
    result = simhpc.run(tmp_path / f"trace.{form}", **case)
    assert result.waiting == about(**{state: share})
    assert late is None or culprits(result)[1] == [late]


def test_a_traced_collective_is_one(tmp_path):
    def mpi(comm, settings):
        with comm.steps(STEPS):
            planted.slow_before_a_collective(comm)

    case = {"machine": machine_named("round"), "cores": 8, "settings": {"ranks_per_node": 1}}
    simhpc.export(mpi, **case, format="simgrid", out=tmp_path / "trace")
    result = simhpc.run(tmp_path / "trace", **case)
    assert result.waiting == about(collective=6 / 8 * 10 / 40, late_sender=1 / 8 * 10 / 40)
    assert result.efficiency == approx(simhpc.run(mpi, **case).efficiency, abs=0.001)


def test_long_and_short_work_of_a_trace_is_no_variation(tmp_path):
    def mpi(comm, settings):
        with comm.steps(STEPS):
            comm.compute(seconds=0.1 * MS)
            comm.bcast(8)
            comm.compute(seconds=np.where(comm.rank == 2, 20 * MS, 10 * MS))
            comm.allreduce(8)

    case = {"machine": machine_named("round"), "cores": 4, "settings": {"ranks_per_node": 1}}
    simhpc.export(mpi, **case, format="simgrid", out=tmp_path / "trace")
    delays = simhpc.run(tmp_path / "trace", **case).delays
    assert (delays.imbalance[0], delays.variation[0]) == approx((3 / 4 * 10 / 20.1, 0), abs=0.005)


def test_the_critical_path_of_a_message_driven_chain():
    """Each of four objects passes a token on, beside work that nothing waits for."""

    def charm(runtime, settings):
        chares = runtime.chares("link", 4)

        def build(program):
            first, token = program.entry(chares, "idle work", 1 * MS), program.entry(chares, "token", 10 * MS)
            program.after(first, token)
            program.send(token, token, [0, 1, 2], [1, 2, 3], nbytes=8)
            program.send(token, token, [3], [0], nbytes=8, later=1)

        runtime.run(build, STEPS)

    result = simhpc.run(charm, machine="bgq", cores=4)
    assert on_the_path(result)["link::token"] == approx(STEPS * 40 * MS)
    assert result.critical_path.seconds.sum() == approx(result.time_s)
    assert result.diagnosis.summary["MAX_CriticalPathLength"] == approx(40 * MS, rel=0.03)
    assert result.diagnosis.finding("Long_Critical_Path")


def test_objects_that_only_share_a_pe_are_no_chain_of_work():
    def charm(runtime, settings):
        chares = runtime.chares("cell", 8)
        chares.pe = np.zeros(8, int)
        runtime.run(lambda program: program.entry(chares, "update", 10 * MS), 1)

    result = simhpc.run(charm, machine="bgq", cores=2)
    assert on_the_path(result) == approx({"cell::update": 80 * MS})
    assert result.diagnosis.summary["MAX_CriticalPathLength"] == approx(10 * MS)
