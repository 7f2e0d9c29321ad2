"""Each result is short at a prompt, and has a view in a notebook in which a user's text stays text."""

import pytest

import simhpc
from simhpc.pics import parse_tree

MARKUP = "<i>x"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    def mpi(comm, settings):
        comm.call(MARKUP, seconds=1e-3 * (1 + comm.rank))
        comm.barrier()

    mpi.__name__, mpi.SETTINGS = f"a{MARKUP}", {"label": "a"}
    folder, case = tmp_path_factory.mktemp("views"), {"machine": "bgq", "cores": 4}
    tree = parse_tree(f"0 {MARKUP} AVG IdlePercentage SUB -1 0.1 GT 1 Root\n1 Split DOWN GRAINSIZE 1 {MARKUP}")
    run = simhpc.run(mpi, **case, trees=tree)
    run.save(folder / "run")
    (folder / "times.csv").write_text("busy,idle\n1,1\n2,0\n")
    mpi.__name__ = f"b{MARKUP}"
    return {
        "run": run,
        "diagnosis": run.diagnosis,
        "tree": tree,
        "sweep": simhpc.sweep(mpi, **case, settings={"label": [f"{MARKUP}{n}" for n in range(3)]}, workers=0),
        "analyze": simhpc.analyze(folder / "times.csv", trees=tree),
        "export": simhpc.export(mpi, **case, format="goal", out=folder / f"{MARKUP}.goal"),
        "rerun": simhpc.rerun(folder / "run", workload=mpi, trees="Idle: IdlePercentage > 0.1\n  UP REPLICA"),
    }


@pytest.mark.parametrize("name", ["run", "diagnosis", "tree", "sweep", "analyze", "export", "rerun"])
def test_a_result_is_short_and_its_view_is_escaped(results, name):
    html = results[name]._repr_html_()
    assert len(repr(results[name])) < 300
    assert "&lt;i&gt;x" in html and MARKUP not in html


def test_the_parts_of_a_result_are_short_too(results):
    run = results["run"]
    assert max(len(repr(part)) for part in (run.case, run.profile, run.diagnosis.summary)) < 100
    assert "AVG_IdlePercentage" in run.diagnosis.summary._repr_html_()


def test_a_sweep_shows_a_row_for_each_point(results):
    assert results["sweep"]._repr_html_().count("<tr>") == 1 + 3
