"""The call tree, and what the terminal and the page say."""

import pytest
from explaining import planted
from explaining.planted import MS, STEPS, explained
from pytest import approx

import simhpc
from simhpc.errors import InputError
from simhpc.report import write_report


def two_exchanges(comm):
    with comm.region("solve"):
        for name, late in ("halo x", 1), ("halo <y>", 2):
            with comm.region(name):
                comm.call("pack", seconds=late * MS, where=comm.rank == 0)
                comm.waitall([comm.irecv(1 - comm.rank, 8), comm.isend(1 - comm.rank, 8)])


@pytest.mark.parametrize("machine", ["round", "loggops"])
def test_each_call_appears_under_its_region(machine):
    result = explained(two_exchanges, 2, machine)
    tree = {row.path[1:]: row for row in result.call_tree.itertuples()}
    assert list(tree)[:3] == [(), ("solve",), ("solve", "halo <y>")]
    for name, late in ("halo x", 1), ("halo <y>", 2):
        assert tree["solve", name].exclusive_s == 0
        assert tree["solve", name].inclusive_s == approx(2 * STEPS * late * MS, rel=0.02)
        assert tree["solve", name, "MPI_Waitall"].exclusive_s == approx(STEPS * late * MS, rel=0.02)
        assert tree["solve", name, "MPI_Isend"][2:] == (2 * STEPS, *tree["solve", name, "MPI_Isend"][3:5], 16 * STEPS)
    flat = result.functions.set_index("name")
    assert (flat.calls["MPI_Waitall"], flat.exclusive_s["pack"]) == (4 * STEPS, approx(3 * STEPS * MS))


@pytest.mark.parametrize(
    ("program", "ranks", "per_node", "cause", "words"),
    [
        (planted.late_sender, 2, 1, "late_sender", ["in exchange > MPI_Recv", "rank 0 has more to do", "in slow"]),
        (planted.late_receiver, 2, 1, "late_receiver", ["in MPI_Send", "call MPI_Irecv before"]),
        (planted.slow_before_a_collective, 8, 1, "collective", ["in MPI_Allreduce", "rank 3 has", "perfect_balance"]),
        (planted.ping_pong, 2, 1, "transfer", ["1.00 MB", "bandwidth decides"]),
        (lambda comm: planted.ping_pong(comm, 8), 2, 1, "transfer", ["8 B", "latency decides"]),
        (lambda comm: comm.allreduce(8), 8, 1, "transfer", ["MPI_Allreduce is given 8 B", "Combine several calls"]),
        (planted.shared_link, 16, 8, "contention", ["queue behind others", "node 0", "mapping"]),
        (planted.pipeline, 8, 1, "late_sender", ["can't start stage", "pipeline"]),
        (planted.jittery, 64, 1, "collective", ["the time of uneven varies"]),
        (planted.taking_turns, 4, 1, "collective", ["take turns", "each phase"]),
    ],
)
def test_the_diagnosis_leads_with_the_planted_cause(program, ranks, per_node, cause, words):
    losses = explained(program, ranks, per_node=per_node).losses
    assert losses[0].cause == cause
    assert [loss.share for loss in losses] == sorted((loss.share for loss in losses), reverse=True)
    for word in words:
        assert word in f"{losses[0].text} {losses[0].advice}"


def test_many_short_messages_are_overhead():
    def program(comm):
        partner = comm.rank ^ 1
        comm.waitall([post(partner, 8) for post in (comm.irecv, comm.isend) for _ in range(50)])

    loss = explained(program, 2).losses[0]
    assert (loss.cause, loss.advice) == ("overhead", "Send fewer and longer messages.")
    assert "50 messages a step, of 8 B" in loss.text


def test_a_program_that_loses_nothing_gets_no_advice():
    assert explained(lambda comm: comm.call("work", seconds=MS), 4).losses == []


def test_the_page_explains_in_text_and_folds_the_trees_at_its_end(tmp_path):
    explained(two_exchanges, 2).save(tmp_path / "run")
    write_report(tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    places = [page.index(f"<h2>{title}") for title in ("Diagnosis", "Why ranks wait", "Critical path", "Call tree")]
    assert places == sorted(places)
    assert "solve &gt; halo &lt;y&gt; &gt; MPI_Waitall" in page and "<y>" not in page
    before, _, trees = page.rpartition("<h2>")
    assert trees.startswith("Decision trees</h2>\n<details>") and "GRAINSIZE" in trees and "GRAINSIZE" not in before


def test_what_a_run_lacks_is_named():
    with pytest.raises(InputError, match="only an MPI program or a trace has waiting"):
        _ = simhpc.run("jacobi3d", machine="bgq", cores=8).waiting
    plain = explained(planted.pipeline, 4, explain=False)
    assert "waiting" not in plain.to_json()
    with pytest.raises(InputError, match="without explain=False"):
        _ = plain.critical_path
