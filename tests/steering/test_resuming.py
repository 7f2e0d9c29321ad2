"""A saved trial or point is used only while all that the workload read for it is unchanged."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

import simhpc
from simhpc.results import folders
from simhpc.studies.sweep import FailedPoints

CASE = {"machine": "bgq", "cores": 8}
WORKLOAD = """
import importlib, os, runpy
from simhpc import ControlPoint
HERE = os.path.dirname(__file__)
{top}
SETTINGS = {{"k": 1}}
def control_points(s, cores):
    return [ControlPoint("k", s.k, 1, 64, op="mul", effect="GRAINSIZE", direction=-1)]
def mpi(comm, s):
    {inside}
    assert s.k < 100
    with comm.steps(3):
        comm.compute(seconds=1 / s.k + s.k * OVERHEAD)
        comm.allreduce(8)
"""
WAYS = {
    "at the top": ("import sys; sys.path.insert(0, HERE); import params; OVERHEAD = params.OVERHEAD", ""),
    "in a function": ("", "from params import OVERHEAD"),
    "through a package": ("", "from model.costs import OVERHEAD"),
    "by a computed name": ("", "OVERHEAD = importlib.import_module('par' + 'ams').OVERHEAD"),
    "by its path": ("", "OVERHEAD = runpy.run_path(f'{HERE}/params.py')['OVERHEAD']"),
    "as data": ("", "OVERHEAD = float(open(f'{HERE}/params.py').read().split()[-1])"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(way, overhead, folder="own"):
    """Both values of `overhead` are as long, so neither the file's size nor its second tells them apart."""
    Path(folder, "model").mkdir(parents=True, exist_ok=True)
    Path(folder, "model", "costs.py").write_text("from params import OVERHEAD\n")
    Path(folder, "params.py").write_text(f"OVERHEAD = {overhead:.10f}\n")
    Path(folder, "w.py").write_text(WORKLOAD.format(top=WAYS[way][0], inside=WAYS[way][1]))
    return Path(folder, "w.py")


@pytest.mark.parametrize("way", WAYS)
def test_a_search_notices_an_edit_within_one_process(way):
    def search(overhead):
        result = simhpc.steer(write(way, overhead), **CASE, state="state.json")
        return result.best.points["k"], {trial.resumed for trial in result.trials}

    assert search(1 / 1024) == (32, {False})
    assert search(1 / 1024) == (32, {True})
    assert search(1 / 4) == (2, {False})
    assert search(1 / 1024) == (32, {True})


@pytest.mark.parametrize(("way", "workers"), [("at the top", 0), ("in a function", 1), ("as data", 0)])
def test_a_sweep_notices_an_edit(way, workers):
    def sweep(overhead):
        with pytest.warns(FailedPoints):  # so that the finished point is kept
            result = simhpc.sweep(
                write(way, overhead), **CASE, settings={"k": [1, 100]}, out="k.csv", overwrite=True, workers=workers
            )
        return result.resumed, round(result.times.step_s[0], 2)

    assert [sweep(0.0), sweep(0.0), sweep(0.25)] == [(0, 1.0), (1, 1.0), (0, 1.25)]


def test_a_module_that_the_caller_has_imported_is_read_anew_and_left_to_it(monkeypatch):
    workload = write("in a function", 0.5)
    monkeypatch.syspath_prepend("own")
    params, path = import_module("params"), sys.path[:]
    try:
        write("in a function", 0.25)
        assert simhpc.run(workload, **CASE).step_ms == pytest.approx(1250, rel=1e-3)
        assert (sys.modules["params"], params.OVERHEAD, sys.path) == (params, 0.5, path)
    finally:
        del sys.modules["params"]


def test_two_workloads_each_get_their_own_module_of_one_name():
    first, second = write("at the top", 0.5, "first"), write("through a package", 0.25, "second")
    assert [round(simhpc.run(one, **CASE).step_ms) for one in (first, second, first)] == [1500, 1250, 1500]


def test_a_moved_folder_resumes_and_a_log_of_the_workload_is_no_input():
    workload = write("in a function", 0.25)
    logs = "    open(f'{HERE}/log', 'a').write('called'); open(f'{HERE}/log').read()\n"
    workload.write_text(workload.read_text() + logs)
    simhpc.steer(workload, **CASE, state="own/state.json")
    shutil.move("own", "moved")
    assert all(trial.resumed for trial in simhpc.steer("moved/w.py", **CASE, state="moved/state.json").trials)


def test_a_rerun_names_a_changed_import():
    workload = write("in a function", 0.25)
    simhpc.run(workload, **CASE).save("kept")
    assert simhpc.rerun("kept", workload=workload).warnings == []
    write("in a function", 0.5)
    assert "imports" in simhpc.rerun("kept", workload=workload).warnings[0]


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("steer", ("--out", "kept", "--state", "s.json")),
        ("sweep", ("--out", "k.csv", "--set", "k=1,2,4", "--workers", 0)),
    ],
)
def test_the_same_command_goes_on_after_ctrl_c(cli, verb, options):
    workload = write("in a function", 1 / 1024)
    workload.write_text(f"{workload.read_text()}    if s.k > 2 and os.path.exists('stop'): raise KeyboardInterrupt\n")
    command = (verb, workload, "--machine", "bgq", "--cores", 8, *options)
    Path("stop").touch()
    for _ in range(2):
        stopped = cli(*command)
        assert (stopped.code, "the same command" in stopped.err) == (130, True)
    if verb == "steer":
        assert "exists already" in cli(*command[:-2], "--seed", 1).err
    Path("stop").unlink()
    finished = cli(*command, "--json")
    if verb == "steer":
        assert "resumed" in finished.err and folders.load("kept").result == finished.json
        assert finished.json["best"]["points"] == {"k": 32}
    else:
        assert (finished.json["resumed"], finished.json["complete"]) == (2, True)
    assert "exists already" in cli(*command).err
