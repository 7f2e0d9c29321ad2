import shutil
from pathlib import Path

import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.actions import BYTE, common_action, parse_action

FIXTURES = Path(__file__).parent / "fixtures"


def trace(*ranks):
    return "".join(f"{rank} {action}\n" for rank, body in enumerate(ranks) for action in body.split("; "))


@pytest.fixture
def us(replay):
    return lambda *ranks, **settings: replay(trace(*ranks), len(ranks), **settings).time_s * 1e6


def near(value):
    return pytest.approx(value, rel=1e-3)


def test_a_trace_that_smpi_recorded_replays_from_any_folder(tmp_path):
    moved = shutil.copytree(FIXTURES, tmp_path / "moved")
    result = simhpc.run(moved / "calls.txt", machine="loggops", cores=4, settings={"flop_rate": 1e9})
    functions = result.functions.set_index("name")
    assert functions.exclusive_s["compute"] == near(2 * (1 + 2 + 3 + 4) * 1e-3)
    assert functions.calls[["MPI_Isend", "MPI_Recv", "MPI_Alltoallv", "MPI_Exscan"]].tolist() == [8, 3, 4, 4]
    sent = {"MPI_Isend": 8 * 16384 * 8, "MPI_Send": 60, "MPI_Sendrecv": 1024, "MPI_Gatherv": 240, "MPI_Scatterv": 240}
    assert functions.bytes_sent[list(sent)].to_dict() == sent
    assert functions.bytes_sent["MPI_Alltoallv"] == 3 * 400
    assert "Load_Imbalance" in [condition.name for condition in result.diagnosis.conditions]


def test_flops_take_their_time_at_the_peak_or_at_the_rate_given(us):
    assert us("compute 12.8e3; sleep 2e-6", machine="bgq") == near(3)
    assert us("compute 1e3", flop_rate="1e8") == near(10)


@pytest.mark.parametrize(("init", "message"), [("init", "1024"), ("init 1", "128"), ("init", "256 1")])
def test_counts_are_of_a_datatype(us, init, message):
    assert us(f"{init}; send 1 0 {message}", "recv 0 0 -1") == near(11.638)


@pytest.mark.parametrize("line", ["isend 3 7 100 0", "send 0 0 0 6", "recv 1 2 3 5", "wait 1 2 3", "compute 1.5e+06"])
def test_the_quick_way_reads_a_line_as_the_general_one_does(line):
    assert common_action(line, 4) == parse_action(line.split(), 4, BYTE)


def test_work_overlaps_a_request_until_its_wait(us):
    assert us("send 1 0 1", "irecv 0 0 1; sleep 10e-6; wait 0 1 0") == near(11.5)
    assert us("send 1 0 1", "irecv 0 0 1; waitall; sleep 10e-6") == near(15.5)


def test_a_wait_takes_the_oldest_request(us):
    receiver = "irecv 0 0 1; irecv 0 0 1; wait 0 1 0; sleep 1e-3; wait 0 1 0"
    assert us("send 1 0 1; sleep 500e-6; send 1 0 1", receiver) == near(1007)


def test_only_the_last_test_of_a_request_waits(us):
    assert us("send 1 0 1", "irecv 0 0 1; test 0 1 0; sleep 1e-6; test 0 1 0; sleep 10e-6") == near(15.5)
    assert us("send 1 0 1", "irecv 0 0 1; test 0 1 0; sleep 10e-6; wait 0 1 0") == near(11.5)


def test_a_synchronous_send_waits_for_its_receive(us):
    late = "sleep 1e-3; recv 0 0 1"
    assert us("Ssend 1 0 1; sleep 1e-3", late) == near(2000)
    assert us("send 1 0 1; sleep 1e-3", late) == near(1001.5)


def test_the_null_process_is_told_from_any_source(us):
    edge = "irecv -333 0 1; isend -333 0 1; isend 1 0 1; waitall 3"
    assert us(edge, "irecv -333 -444 1; wait -333 1 -444") == near(5.5)


@pytest.mark.parametrize("machine", ["bgq", "tsubame3"])
@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("barrier", "barrier()"),
        ("bcast 50000 2", "bcast(50000, root=2)"),
        ("reduce 100 0 1 0", "reduce(800, root=1)"),
        ("allreduce 8000 0", "allreduce(8000)"),
        ("allgather 30000 30000", "allgather(30000)"),
        ("alltoall 1000 1000", "alltoall(1000)"),
        ("gather 500 3 6 6", "gather(500, root=3)"),
        ("scatter 0 500 3", "scatter(500, root=3)"),
    ],
)
def test_a_collective_takes_as_long_as_in_a_program(replay, tmp_path, machine, line, call):
    (tmp_path / "own.py").write_text(f"def mpi(comm, settings):\n    comm.{call}\n    comm.{call}\n")
    own = simhpc.run(tmp_path / "own.py", machine=machine, cores=6, settings={"ranks_per_node": 2})
    replayed = replay(trace(*[f"{line}; {line}"] * 6), 6, machine, ranks_per_node=2)
    assert replayed.time_s == pytest.approx(own.total_s, rel=0.02)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        (("init; waitAny 1", "init"), "line 2: .*unknown action 'waitAny'"),
        (("init; send 1 100", "init"), "line 2: send takes peer tag count .* before SimGrid 3.20"),
        (("send 2 0 1", "init"), "line 1: send names rank 2"),
        (("bcast 2 0 -1", "init"), "line 1: the size of datatype -1 is not in the trace"),
        (("compute 1,5", "init"), "line 1: expected a number"),
        (("wait 0 1 0", "init"), "line 1: rank 0 has no open isend or irecv"),
        (("reducescatter 0 0 1", "init"), "line 1: SMPI records no sizes"),
        (("init; barrier", "init"), "line 2: rank 0 calls barrier, and rank 1 never does"),
        (("bcast 8 0", "bcast 8 1"), "line 2: rank 1 calls bcast with 8 B and root 1, but rank 0"),
        (("send 1 0 9", "recv 0 0 8"), r"longer than its receive: .*line 1.*line 2"),
        (("init; send 1 0 9", "init"), r"1 unmatched message.*\n  rank 0 sends 9 B to rank 1 .*line 2"),
        (("recv 1 0 1; barrier", "barrier; send 0 0 1"), r"deadlock.*\n.*line 1.*\n.*in MPI_Barrier .*line 3"),
        (("init", "finalize"), "nothing to replay"),
        (("init", "init", "sleep 1"), "a trace of 3 ranks; give --cores 3"),
    ],
)
def test_what_cannot_be_replayed_is_refused_with_its_line(replay, ranks, message):
    with pytest.raises(InputError, match=message):
        replay(trace(*ranks), 2)


def test_a_missing_part_is_named(replay):
    with pytest.raises(InputError, match="rank 0 has no line; name the index"):
        replay("1 init\n1 barrier\n", 2)
    with pytest.raises(InputError, match=r"line 1: there is no trace gone/rank-1\.txt"):
        replay("gone/rank-1.txt\n", 2)
