import re
import shutil
import subprocess
from pathlib import Path

import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.write import platform_text
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine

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
    assert us("compute 12.8e3; sleep 2e-6", machine="bgq", flop_rate="peak") == near(3)
    assert us("compute 1e3", flop_rate="1e8") == us("compute 1e3", flop_rate="100Mf") == near(10)


def test_the_default_speed_of_a_recording_is_recognised_and_any_other_is_asked_for(us):
    assert us("compute 2771.22; barrier; compute 0.26458") == near((2771.22 + 0.26458) / 20_000 * 1e6)
    for other in "compute 1.38561e+08; compute 13229", "compute 31749.6", "compute 0.123457":
        with pytest.raises(InputError, match="give its smpi/host-speed, such as --set flop_rate="):
            us(other)
    assert us("compute 0; sleep 1e-6") == near(1)


@pytest.mark.parametrize("stated", [[1e9], [2.68435e8] * 3, [1e5, 2e5]])
def test_flops_that_were_never_timed_do_not_run_at_the_default_speed(us, stated):
    mixed = "; ".join(f"compute {flops:g}" for flops in (0.26458, 2771.22, *stated))
    with pytest.raises(InputError, match="--set flop_rate="):
        us(mixed)
    assert us(mixed, flop_rate="1Gf") == near((2771.48 / 20_000 + sum(stated) / 1e9) * 1e6)


def test_what_smpi_leaves_out_is_named(replay):
    result = replay(trace("irecv 1 0 8 6; compute 0", "send 0 0 8 6"), 2)
    assert "never waits for 1 receive" in result.case.workload.notes[0]
    with pytest.raises(InputError, match="igatherv can't be replayed; call MPI_Gatherv"):
        replay(trace("igatherv 10 10 0"), 1)


def test_non_blocking_collectives_overlap_with_work(us):
    """On two ranks each has one message, which arrives during the work."""
    alone = us(*["iallreduce 1 0 6; wait 0 0 -4446"] * 2)
    assert alone == near(us(*["allreduce 1 0 6"] * 2))
    both = "iallreduce 1 0 6; ibarrier; sleep 1e-3; wait -333 -333 -779; test 0 0 -4446"
    assert us(*[f"{both}; {both}"] * 2) == near(2 * (1000 + 2 * (alone - 2.5)))
    assert us(*["iallgatherv 0 0 9000 6 6; waitall 1"] * 2) > 1.5 * us(*["allgather 4500 4500 6 6"] * 2)


def test_matching_costs_the_same_as_in_a_program(us):
    ranks = "irecv 1 0 0; irecv 2 0 0; irecv 2 0 0; waitall", "send 0 0 0", "send 0 0 0; send 0 0 0"
    assert us(*ranks, **{"machine.mpi.match_overhead": "10 us"}) - us(*ranks) == near(2 / 2 * 10)


@pytest.mark.parametrize(("init", "message"), [("init", "1024"), ("init 1", "128"), ("init", "256 1")])
def test_counts_are_of_a_datatype(us, init, message):
    assert us(f"{init}; send 1 0 {message}", "recv 0 0 -1") == near(11.638)


def test_work_overlaps_a_request_until_its_wait(us):
    assert us("send 1 0 1", "irecv 0 0 1; sleep 10e-6; wait 0 1 0") == near(11.5)
    assert us("send 1 0 1", "irecv 0 0 1; waitall; sleep 10e-6") == near(15.5)


def test_a_wait_takes_the_oldest_request(us):
    receiver = "irecv 0 0 1; irecv 0 0 1; wait 0 1 0; sleep 1e-3; wait 0 1 0"
    assert us("send 1 0 1; sleep 500e-6; send 1 0 1", receiver) == near(1007)


def test_only_the_last_test_of_a_request_waits(us):
    assert us("send 1 0 1", "irecv 0 0 1; test 0 1 0; sleep 1e-6; test 0 1 0; sleep 10e-6") == near(15.5)
    assert us("send 1 0 1", "irecv 0 0 1; test 0 1 0; sleep 10e-6; wait 0 1 0") == near(11.5)


def test_a_test_completes_one_of_several_requests_that_look_alike(us):
    receiver = "irecv 0 0 1; irecv 0 0 1; test 0 1 0; sleep 1e-3; wait 0 1 0"
    assert us("sleep 1e-3; send 1 0 1; send 1 0 1", receiver) == near(2007)


@pytest.mark.parametrize("count", [1, 26])
def test_a_waitall_leaves_the_requests_that_a_later_wait_names(us, count):
    """As in LULESH, whose array of sends is mostly null."""
    step = f"irecv 1 0 8 2; isend 1 0 8 2; waitall {count}; sleep 1e-3; wait 1 0 0"
    late = "sleep 1e-3; send 0 0 8 2; recv 0 0 8 2"
    assert us(f"{step}; {step}", f"{late}; {late}") == pytest.approx(2000, abs=20)


def test_a_waitall_ends_no_more_requests_than_its_count(replay):
    receiver = "irecv 1 1 1 0; irecv 1 2 1 0; waitall 1; sleep 1; waitall 1"
    result = replay(trace(receiver, "send 0 1 1 0; sleep 1; send 0 2 1 0"), 2)
    assert result.time_s == near(1)
    assert "line 3" in result.case.workload.notes[0]


def test_a_waitall_with_the_count_of_the_sends_ends_those(us):
    first = "irecv 1 1 1; irecv 1 2 1; isend 1 0 1; waitall 1; send 1 3 1; waitall 2"
    assert us(first, "recv 0 0 1; recv 0 3 1; send 0 1 1; send 0 2 1") == near(14)


@pytest.mark.parametrize(
    ("ranks", "tagged"),
    [
        (("X", "recv 0 5 1; send 0 5 1"), (5, 5)),
        (("X", "recv -333 5 1; send 0 6 1"), (5, 6)),
        # Each rank has a call without tags, and they don't match each other.
        (("X; recv 1 5 1; send 1 5 1", "recv 0 5 1; send 0 5 1; Y"), (5, 5)),
        # A receive that was posted earlier, and a message that was sent earlier, belong to other calls.
        (("X; sleep 1e-3; send 1 7 1", "irecv 0 7 1; Y; sleep 1e-3; wait 0 1 7"), (0, 0)),
        (("isend 1 7 9000; sleep 1e-3; X; waitall", "recv 0 5 1; send 0 5 1; recv 0 7 9000"), (5, 5)),
    ],
)
def test_a_sendrecv_has_the_tags_of_its_partners(us, ranks, tagged):
    def spelled(first, second):
        return [rank.replace("X", first).replace("Y", second) for rank in ranks]

    out, back = tagged
    apart = (f"irecv {peer} {back} 1; send {peer} {out} 1; wait {peer} {1 - peer} {back}" for peer in (1, 0))
    assert us(*spelled("sendRecv 1 1 1 1", "sendRecv 1 0 1 0")) == near(us(*spelled(*apart)))


@pytest.mark.parametrize(
    ("lines", "plain"),
    [
        (("gather 100 100 0 0 0", "gather 100 0 0 -1"), "gather 800 800"),
        (("gather 0 3 0 1 1", "gather 3 3 0 1 -1"), "gather 12 12"),
        (("scatter 3 3 0 1 1", "scatter 77 3 0 -1 1"), "scatter 12 12"),
        (("reducescatter 0 0 0 1",) * 2, "reducescatter 12 12 0"),
        (("bcast 1 0 -1", "bcast 20 0 0"), "bcast 160"),
        (("gatherv 2 2 2 0 1 1", "gatherv 2 0 0 0 1 -1"), "gatherv 8 8 8"),
        (("scatterv 2 2 2 0 1 1", "scatterv 0 0 2 0 -1 1"), "scatterv 8 8 8"),
    ],
)
def test_a_collective_as_smpi_records_it_is_that_of_its_bytes(us, lines, plain):
    assert us(*lines) == us(plain, plain)


def test_a_message_needs_a_datatype_only_for_what_is_sent(us):
    assert us("send 1 0 128 0", "recv 0 0 3 -1") == near(11.638)
    assert us("send 1 0 0 -1", "recv 0 0 0 -1") == near(5.494)


def test_buffered_sends_never_wait_and_synchronous_ones_always_do(us):
    late = "sleep 1e-3; recv 0 0 100000"
    assert us("bsend 1 0 100000; sleep 1e-3", late) == us("ibsend 1 0 100000; wait 0 1 0; sleep 1e-3", late) < 1700
    assert us("ISsend 1 0 1; wait 0 1 0; sleep 1e-3", late) == near(2000)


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
        (("init; waitAny 1", "init"), "line 2: SMPI doesn't record the requests of waitAny"),
        (("init; ibarrier", "init; barrier"), "rank 1 calls barrier .* but rank 0 calls ibarrier"),
        (("init; send 1 100", "init"), "line 2: send takes peer tag count .* before SimGrid 3.20"),
        (("send 2 0 1", "init"), "line 1: send names rank 2"),
        (("bcast 2 0 -1", "bcast 2 0 -1"), "line 1: SMPI doesn't record the size of a derived datatype"),
        (("init; send 1 0 2 -1", "recv 0 0 2 -1"), "line 2: SMPI doesn't record the size of a derived datatype"),
        (("sendRecv 1 1 1 1", "init"), "2 unmatched messages; SMPI doesn't record an MPI_Sendrecv with MPI_PROC_NULL"),
        (("compute 1,5", "init"), "line 1: expected a number"),
        (("wait 0 1 0", "init"), "line 1: rank 0 has no open isend or irecv"),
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


@pytest.mark.skipif(not shutil.which("smpicc"), reason="SimGrid is not installed (libsimgrid-dev)")
def test_what_smpi_records_with_its_defaults_replays_with_ours(tmp_path):
    (tmp_path / "platform.xml").write_text(platform_text(allocate(load_machine("tsubame3"), 4), 1e9))
    record = "smpirun -np 4 -platform platform.xml -trace-ti --cfg=tracing/filename:app.txt ./app"
    for command in ["smpicc", FIXTURES / "halo.c", "-o", "app"], record.split():
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=120)
    result = simhpc.run(tmp_path / "app.txt", machine="tsubame3", cores=4)
    lines = "".join(path.read_text() for path in (tmp_path / "app.txt_files").iterdir())
    flops = sum(map(float, re.findall(r"compute (\S+)", lines)))
    functions = result.functions.set_index("name")
    assert functions.exclusive_s["compute"] == near(flops / 20_000)
    assert functions.bytes_sent[["MPI_Isend", "MPI_Sendrecv"]].tolist() == [3 * 6 * 80_000, 2 * 4]
