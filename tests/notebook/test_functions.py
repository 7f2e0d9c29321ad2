"""A workload that is a function, as in a notebook."""

import subprocess
import sys
import threading
from functools import partial

import pytest
from pytest import approx

import simhpc
from simhpc import InputError
from simhpc.case.workload import load_workload

CASE = {"machine": "bgq", "cores": 4}
CELLS = """
import functools
from dataclasses import dataclass

import numpy as np
from simhpc import ControlPoint

SETTINGS = {"pieces": 1}
WEIGHTS = np.ones(3)
unrelated = 1

@dataclass
class Costs:
    total: float = 0.1

    def each(self, pieces):
        return self.total / pieces + 0.006 * pieces

@functools.cache
def seconds(pieces):
    return Costs().each(pieces) * WEIGHTS.mean() if "a" in {"a", "b", "c"} else seconds(1)

def control_points(settings, cores):
    return [ControlPoint("pieces", settings.pieces, 1, 8)]

def mpi(comm, settings):
    with comm.steps(2):
        comm.compute(seconds=seconds(settings.pieces))
"""


def notebook(cells=CELLS):
    names = {"__name__": "__main__"}
    exec(compile(cells, "<cell>", "exec"), names)
    return names


def test_a_function_gives_what_its_file_gives(tmp_path):
    (tmp_path / "w.py").write_text(CELLS)
    function, file = (simhpc.run(one, **CASE, settings={"pieces": 2}) for one in (notebook()["mpi"], tmp_path / "w.py"))
    assert function.time_s == file.time_s == approx(2 * 0.062, rel=0.01)
    assert repr(function).startswith("<RunResult: mpi on")


def test_the_other_verbs_take_it_too(tmp_path):
    mpi = notebook()["mpi"]
    assert simhpc.steer(mpi, **CASE).best.points == {"pieces": 4}
    assert simhpc.objective(mpi, **CASE)(pieces=4) == approx(49, rel=0.01)
    (tmp_path / "runs.csv").write_text("cores,time_s\n2,0.424\n4,0.424\n")
    runs = {"workload": mpi, "machine": "bgq"}
    assert simhpc.predict(tmp_path / "runs.csv", cores=8, **runs).predictions.value[0] == approx(0.424, rel=0.05)
    assert "50" in simhpc.validate(tmp_path / "runs.csv", **runs).verdict
    assert simhpc.export(mpi, **CASE, format="goal", out=tmp_path / "w.goal").ranks == 4


def test_a_worker_gets_the_function_with_all_that_it_uses():
    times = simhpc.sweep(notebook()["mpi"], **CASE, settings={"pieces": [1, 2]}, workers=1).times
    assert times.step_s.tolist() == approx([0.106, 0.062], rel=0.01)


def test_any_name_will_do_and_attributes_replace_the_names_around_it():
    def ring(runtime, settings, copies=1):
        cells = runtime.chares("cell", copies * runtime.pes)
        runtime.run(lambda step: step.entry(cells, "work", settings.seconds), 1)

    doubled = partial(ring, copies=2)
    ring.SETTINGS = doubled.SETTINGS = {"seconds": 0.5}
    assert [simhpc.run(one, **CASE).time_s for one in (ring, doubled)] == approx([0.5, 1], rel=0.01)
    mpi = notebook()["mpi"]
    mpi.SETTINGS = {"pieces": 2}
    with pytest.raises(InputError, match="no control points"):
        simhpc.steer(mpi, **CASE)


def sha256(cells):
    return load_workload(notebook(cells)["mpi"]).sha256


@pytest.mark.parametrize(
    ("old", "new"),
    [("steps(2)", "steps(3)"), ("ones(3)", "ones(4)"), ("= 0.1", "= 0.2"), ("0.006", "0.007"), ('"c"', '"d"')],
)
def test_an_edit_of_anything_that_it_uses_changes_its_hash(old, new):
    assert sha256(CELLS.replace(old, new)) != sha256(CELLS)


def test_a_restart_or_an_unrelated_edit_does_not(monkeypatch):
    edited = "\n\n" + CELLS.replace("unrelated = 1", "unrelated = 2  # and a comment")
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    script = f"{edited}\nfrom simhpc.case.workload import load_workload\nprint(load_workload(mpi).sha256)"
    restarted = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert restarted.stdout.strip() == sha256(CELLS)


def test_saved_trials_are_not_used_after_a_variable_or_a_data_file_has_changed(tmp_path):
    data, state = tmp_path / "factor.txt", tmp_path / "state.json"
    names = notebook(
        CELLS.replace("seconds=seconds(", f"seconds=float(np.loadtxt({str(data)!r})) * unrelated * seconds(")
    )

    def steered():
        best = simhpc.steer(names["mpi"], **CASE, state=state).best
        return round(best.step_ms / 49), best.resumed

    data.write_text("1")
    assert [steered(), steered()] == [(1, False), (1, True)]
    data.write_text("2")
    assert steered() == (2, False)
    names["unrelated"] = 3
    with pytest.raises(InputError, match=r"state\.json"):
        steered()


def test_a_record_holds_no_code_and_is_rerun_with_the_function(tmp_path):
    def tree(summary):
        return ["UP GRAINSIZE"]

    mpi = notebook()["mpi"]
    simhpc.run(mpi, **CASE, trees=tree).save(tmp_path / "out")
    with pytest.raises(InputError, match="pass it to rerun as trees="):
        simhpc.rerun(tmp_path / "out", workload=mpi)
    with pytest.raises(InputError, match="never runs code"):
        simhpc.rerun(tmp_path / "out", trees=tree)
    again = simhpc.rerun(tmp_path / "out", workload=mpi, trees=tree)
    assert (again.same, again.warnings) == (True, [])
    edited = simhpc.rerun(tmp_path / "out", workload=notebook(CELLS.replace("0.006", "0.007"))["mpi"], trees=tree)
    assert not edited.same and "not the function that made this result" in edited.warnings[0]


def test_what_cannot_be_copied_runs_here_but_is_not_sent():
    lock = threading.Lock()

    def mpi(comm, settings):
        with lock:
            comm.compute(seconds=1)

    assert simhpc.run(mpi, **CASE).time_s == approx(1, rel=0.01)
    assert load_workload(mpi).sha256 != load_workload(mpi).sha256
    with pytest.raises(InputError, match=r"mpi can't be sent to a worker.*lock"):
        simhpc.sweep(mpi, **CASE)


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (lambda x, settings: None, r"write lambda\(comm, settings\) for an MPI program"),
        (lambda comm: None, r"two arguments \(comm, settings\)"),
        (None, "a name, a file or a function, not None"),
        (sys, "pass its function mpi or charm"),
    ],
)
def test_what_is_no_workload_is_refused(workload, message):
    with pytest.raises(InputError, match=message):
        simhpc.run(workload, **CASE)


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("if comm.rank == 0: comm.barrier()", "write `with comm.where(comm.rank == 0):`"),
        ("max(comm.rank - 1, 0)", "np.maximum"),
        ("range(comm.rank)", "comm.rank is an array"),
        ("int(comm.rank)", "comm.rank is an array"),
        ("for step in comm.steps(3): pass", "with comm.steps(100)"),
        ("comm.size()", "leave out the brackets"),
        ("comm.Get_rank()", "Use comm.rank."),
        ("comm.MPI_Allreduce(8)", "Did you mean comm.allreduce?"),
        ("comm.Comm_split(0)", "Did you mean comm.split?"),
        ("comm.Gatherv(8)", "Use comm.alltoallv"),
        ("comm.Put(8)", "no one-sided communication"),
        ("comm.spawn()", "What comm has is: PROC_NULL, align, allgather,"),
        ("comm.send(b'data', dest=1)", "The call is comm.send(dest, nbytes, *, tag=0, where=None)."),
        ("settings.side", 'SETTINGS = {"side": 100}'),
        ("settings['side']", "write settings.n"),
    ],
)
def test_a_first_mistake_gets_its_cure_in_a_file_and_in_a_function(tmp_path, line, cure):
    text = f"def mpi(comm, settings):\n    {line}\n"
    (tmp_path / "w.py").write_text(text)
    for workload, place in (tmp_path / "w.py", "w.py, line 2"), (notebook(text)["mpi"], "in mpi, line 2"):
        with pytest.raises(InputError) as refusal:
            simhpc.run(workload, **CASE)
        assert place in str(refusal.value) and cure in str(refusal.value)


def test_a_message_driven_program_gets_no_cure_that_is_for_mpi():
    def message(line):
        with pytest.raises(InputError) as refusal:
            simhpc.run(notebook(f"def charm(runtime, settings):\n    {line}")["charm"], **CASE)
        return str(refusal.value)

    assert "comm" not in message("bool(runtime.process_of)")
    assert "Did you mean runtime.chares?" in message("runtime.chare('c', 4)")
