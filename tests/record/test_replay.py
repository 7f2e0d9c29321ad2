"""Replaying recordings. The oracle is the same program as a workload."""

import numpy as np
import pytest
from record.by_hand import recording_of

import simhpc
from simhpc.formats.recording import Family
from simhpc.formats.recording.folder import write_recording
from simhpc.formats.traces import recorded

RANKS, SIDE = 12, 3
ROWS = np.arange(RANKS).reshape(-1, SIDE)[:, ::-1].tolist()
QUIET = {"ranks_per_node": 2, "machine.mpi.noise": 0}


@pytest.fixture
def stored(tmp_path):
    def store(program, ranks=2, communicators=()):
        write_recording(recording_of(program, ranks, communicators), tmp_path / "r")
        return tmp_path / "r"

    return store


def replay(folder, **settings):
    return simhpc.run(folder, machine="cluster", settings=QUIET | settings)


def assert_same(folder, mpi):
    replayed, expected = (
        replay(folder),
        simhpc.run(mpi, machine="cluster", cores=RANKS, settings=QUIET, shortcuts=False),
    )
    assert replayed.total_s == pytest.approx(expected.total_s, rel=0.002)


@pytest.mark.parametrize("nbytes", [64, 300_000])
def test_a_halo_exchange(stored, nbytes):
    def program(rank):
        for _ in range(3):
            rank.work(1e-6 * (1 + rank.rank))
            receive = rank.post("Irecv", (rank.rank - 1) % RANKS, nbytes)
            rank.wait(receive, rank.post("Isend", (rank.rank + 1) % RANKS, nbytes))

    def mpi(comm, settings):
        for _ in range(3):
            comm.compute(seconds=1e-6 * (1 + comm.rank))
            comm.waitall([comm.irecv((comm.rank - 1) % RANKS, nbytes), comm.isend((comm.rank + 1) % RANKS, nbytes)])

    assert_same(stored(program, RANKS), mpi)


@pytest.mark.parametrize("name", ["Bcast", "Reduce", "Gather", "Allreduce", "Alltoall", "Iallreduce", "Ibcast"])
def test_collectives_in_rows(stored, name):
    root = {"root": 1} if name in ("Bcast", "Reduce", "Gather", "Ibcast") else {}

    def program(rank):
        rank.call("Comm_split", Family.CONSTRUCTOR, communicator=0)
        for nbytes in 8, 50_000, 8:
            rank.work(1e-6 * (1 + rank.rank))
            request = rank.collective(name, nbytes, 1 + rank.rank // SIDE, **root)
            if name[0] == "I":
                rank.work(5e-6)
                rank.wait(request)

    def mpi(comm, settings):
        row = comm.split(comm.rank // SIDE, -comm.rank)
        for nbytes in 8, 50_000, 8:
            comm.compute(seconds=1e-6 * (1 + comm.rank))
            request = getattr(row, name.lower())(nbytes, **root)
            if request:
                comm.compute(seconds=5e-6)
                comm.wait(request)

    assert_same(stored(program, RANKS, ROWS), mpi)


def test_collectives_with_uneven_blocks(stored):
    table = np.random.default_rng(0).integers(0, 40_000, (RANKS, RANKS))

    def program(rank):
        rank.work(1e-6)
        for blocks in table[rank.rank], table[rank.rank, ::-1]:
            rank.collective("Alltoallv", blocks.sum(), blocks=blocks)
        rank.collective("Allgatherv", table[rank.rank, 0])

    def mpi(comm, settings):
        comm.compute(seconds=1e-6)
        comm.alltoallv(table)
        comm.alltoallv(table[:, ::-1])
        comm.allgatherv(table[:, 0])

    assert_same(stored(program, RANKS), mpi)


def test_communicators_keep_messages_apart(stored):
    def program(rank):
        if rank.rank == 0:
            rank.post("Send", 1, 8)
            rank.work(1.0)
            rank.post("Send", 1, 8, communicator=1)
        else:
            rank.post("Recv", 0, 8, communicator=1)
            rank.work(1.0)
            rank.post("Recv", 0, 8)

    assert replay(stored(program, communicators=[[0, 1]])).time_s == pytest.approx(2, rel=0.01)


def test_the_collectives_of_two_threads_are_kept_apart(stored):
    def program(rank):
        for thread in (0, 1) if rank.rank else (1, 0):
            rank.work(1.0 if thread == rank.rank else 0.0)
            rank.collective("Allreduce", 8 + 8 * thread, communicator=thread, thread=thread)
            rank.collective("Barrier", communicator=thread, thread=thread)

    assert replay(stored(program, communicators=[[0, 1]])).time_s == pytest.approx(1, rel=0.01)


def exchange(send):
    def program(rank):
        rank.post(send, 1 - rank.rank, 10**6, at="main:1/swap:swap.c#7")
        rank.post("Recv", 1 - rank.rank, 10**6)

    return program


def test_a_program_that_counts_on_eager_sends_is_shown_where(stored):
    assert replay(stored(exchange("Bsend"))).time_s > 0
    with pytest.raises(simhpc.InputError, match=r"(?s)deadlock.*MPI_Send in swap \(swap.c#7\)"):
        replay(stored(exchange("Send")))


def test_a_message_without_a_partner_is_left_out_with_a_note(stored):
    def program(rank):
        rank.work(1.0)
        for _ in range(2 - rank.rank):
            rank.post("Recv" if rank.rank else "Send", 1 - rank.rank, 8)
        rank.post("Irecv", 1 - rank.rank, 8, tag=5)

    result = replay(stored(program))
    assert result.functions.set_index("name").bytes_sent["MPI_Send"] == 8
    assert any("sends or receives (3)" in note for note in result.case.workload.notes)


def test_collectives_that_disagree_are_refused(stored):
    for program in (
        lambda rank: rank.collective("Bcast", root=rank.rank),
        lambda rank: rank.rank and rank.collective("Bcast", root=0),
    ):
        with pytest.raises(simhpc.InputError, match=r"rank 1 calls MPI_Bcast in main .* not all of its communicator"):
            replay(stored(program))


def nested(rank):
    rank.work(1.0)
    rank.collective("Barrier", at="main:2/MPI_step:5/halo:9")
    rank.work(2.0)
    rank.collective("Barrier", at="main:2/MPI_step:5/halo:10")
    rank.work(4.0)
    rank.collective("Barrier", at="main:2/MPI_step:6/halo:9")


def test_work_belongs_to_the_function_that_holds_the_calls_around_it(stored):
    tree = replay(stored(nested, 1)).profile.call_tree
    seconds = dict(zip(tree.path, tree.exclusive_s, strict=True))
    assert {path: own for path, own in seconds.items() if own} == pytest.approx(
        {("main",): 1, ("main", "::MPI_step"): 4, ("main", "::MPI_step", "halo"): 2}
    )
    assert tree.calls[tree.path == ("main", "::MPI_step", "halo", "MPI_Barrier")].tolist() == [3]


def test_a_measured_run_gives_the_factor_on_compute(stored, tmp_path):
    folder = stored(nested)
    assert "an abacus, times seconds_scale" in replay(folder).case.workload.notes[0]
    (tmp_path / "runs.csv").write_text("workload,machine,cores,time_s\nr,cluster,2,21\n")
    factor = simhpc.predict(tmp_path / "runs.csv", cores=[2]).factors.work.item()
    assert replay(folder, seconds_scale=factor).time_s == pytest.approx(21, rel=0.03)


def test_a_result_can_be_kept_beside_it_and_run_again(stored, cli):
    folder = stored(nested)
    first = cli("run", folder, "--machine", "bgq", "--out", folder, "--json").json
    assert cli("run", folder, "--machine", "bgq", "--json").json["time_s"] == first["time_s"]
    assert cli("run", folder / "recording.json", "--machine", "bgq", "--json").json["time_s"] == first["time_s"]
    assert cli("rerun", folder).code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--cores", 64], "give --cores 2, or make a workload for any number with `simhpc skeleton`"),
        (["run", "--set", "flop_rate=1Gf"], "set seconds_scale"),
        (["predict", "--cores", 4], "a recording of an MPI program, which this command can't use"),
    ],
)
def test_a_mistake_is_named(stored, cli, arguments, message):
    outcome = cli(arguments[0], stored(nested), "--machine", "bgq", *arguments[1:])
    assert outcome.code == 2 and message in outcome.err


def test_a_recording_with_too_many_operations_is_refused(stored, monkeypatch):
    monkeypatch.setattr(recorded, "MAX_OPERATIONS", 10)
    with pytest.raises(simhpc.InputError, match="has 16 operations, and a replay may have 10"):
        replay(stored(nested))
