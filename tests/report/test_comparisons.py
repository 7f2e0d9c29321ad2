"""The pages of a sweep and of two runs, and the traffic matrix."""

import json
from pathlib import Path

import numpy as np
import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.report import write_report

RELEASED = Path(__file__).parents[1] / "releases" / "0.1.0" / "stored"
HEADER = "callpath,metric,value\n"


def amdahl(comm, settings):
    """A second of work for all to share, and a second for rank 0."""
    comm.compute(seconds=1 / comm.size + (comm.rank == 0))
    comm.barrier()


def test_a_sweeps_page_has_the_efficiency_and_the_loss_of_a_closed_form(cli, tmp_path):
    result = simhpc.sweep(amdahl, machine="bgq", cores=[4, 1], workers=0, out=tmp_path / "runs.csv")
    path, answer = write_report(result.out)
    assert path == tmp_path / "runs.html"
    assert answer == (
        "From 1 to 4 ranks, the time goes from 2.00 s to 1.25 s, a parallel efficiency of 40.0%. "
        "There the largest loss is imbalance, with 60.0% of the time."
    )
    (printed := tmp_path / "printed.json").write_text(json.dumps(result.to_json()))
    assert cli("report", printed, "--json").json["answer"] == answer
    assert "sweep again" in cli("rerun", printed).err


@pytest.mark.parametrize(
    ("rows", "answer"),
    [
        (
            f"ranks,{HEADER}2,(run),run_time,1\n2,f,time,1\n8,(run),run_time,1.25\n8,f,time,1\n",
            "a weak-scaling efficiency of 80.0%",
        ),
        (
            f"ranks,x,{HEADER}2,a,(run),run_time,1\n2,b,(run),run_time,0.97\n2,b,(run),shortcut_error,0.05\n",
            "Nothing is clearly faster than x=a.",
        ),
        (
            f"ranks,machine.network.latency,{HEADER}2,2e-6,(run),run_time,3\n2,0,(run),run_time,2\n",
            "over network.latency=2 us is 1.50, with network.latency=0 ns",
        ),
        (
            f"ranks,class,size,{HEADER}2,A,1,(run),run_time,1\n2,B,4,(run),run_time,4\n",
            "from 1.00 s (class=A) to 4.00 s (class=B)",
        ),
        (f"ranks,nodes,{HEADER}32,2,(run),run_time,1\n", "The only point takes 1.00 s (2 nodes)."),
        (f"ranks,x,{HEADER}2,<i>$a^$,(run),run_time,2\n2,b,(run),run_time,1\n", "over x=<i>$a^$ is 2.00"),
    ],
)
def test_the_answer_fits_what_was_swept(tmp_path, rows, answer):
    (table := tmp_path / "runs.csv").write_text(rows)
    report = write_report(table)
    assert answer in report.answer and "<i>$" not in report.path.read_text()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("ranks,time\n2,1\n4,2\n", "give it to `simhpc fit`"),
        (f"ranks,{HEADER}2,f,time,1\n", "no run_time"),
        (f"ranks,{HEADER}2,(run),run_time,-1\n", "damaged"),
        (f"ranks,{HEADER}0,(run),run_time,1\n", "damaged"),
    ],
)
def test_another_table_is_refused(tmp_path, rows, message):
    (table := tmp_path / "runs.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        write_report(table)


def test_what_the_release_stored_can_be_shown_and_compared(tmp_path):
    assert "sweep again to see" in write_report(RELEASED / "sweep.csv", out=tmp_path / "a.html").path.read_text()
    assert "in run-trace" in write_report(RELEASED / "run", RELEASED / "run-trace", out=tmp_path / "b.html").answer
    for other in "fit", "sweep.csv":
        with pytest.raises(InputError, match="only two runs"):
            write_report(RELEASED / "run", RELEASED / other, out=tmp_path / "c.html")


def test_two_runs_show_what_differs_and_nothing_else(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, compute in ("slow", "3 ms"), ("fast", "1 ms"):
        settings = {"compute": compute, "jitter": 0, "bytes": 0} | (
            {"machine.node.l1.size": 32768} if name == "fast" else {}
        )
        simhpc.run("halo3d", machine="bgq", cores=2, settings=settings).save(name)
    answer = cli("report", "slow", "fast", "--json").json["answer"]
    assert "times as fast. The largest part of that is busy time (-2.00 ms)." in answer
    page = Path("slow-vs-fast.html").read_text()
    assert "node.l1.size" in page and "-20.0 ms" in page and "jitter" not in page and "node.l2.size" not in page
    assert "practically the same" in write_report("slow", "slow").answer
    record = json.loads(Path("fast/result.json").read_text())
    del record["result"]["functions"]
    Path("fast/result.json").write_text(json.dumps(record))
    assert "fast/result.json is damaged" in cli("report", "slow", "fast").err


@pytest.mark.parametrize(("cores", "block", "nbytes"), [(5, 1, 100), (5, 1, 10**6), (1000, 16, 100)])
def test_the_traffic_matrix_has_every_byte_once_in_its_block(cores, block, nbytes):
    def mpi(comm, settings):
        with comm.steps(3):
            receive = comm.irecv((comm.rank - 2) % comm.size, nbytes)
            comm.waitall([receive, comm.isend((comm.rank + 2) % comm.size, nbytes)])

    traffic = simhpc.run(mpi, machine="bgq", cores=cores).observations["traffic"]
    ranks, expected = np.arange(cores), np.zeros(2 * [-(-cores // block)])
    np.add.at(expected, (ranks // block, (ranks + 2) % cores // block), 3 * nbytes)
    assert traffic["block"] == block and traffic["bytes"] == expected.tolist()
    assert traffic["between_nodes"] == pytest.approx(np.mean(ranks // 16 != (ranks + 2) % cores // 16))


def test_a_run_without_messages_has_no_traffic_matrix():
    assert simhpc.run(amdahl, machine="bgq", cores=1).observations["traffic"] is None
