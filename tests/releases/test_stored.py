"""What an earlier release stored opens whole. It wrote the files in 0.1.0/stored, which are never made again.

A later model may give other figures, so a rerun must ask the same question, and need not give the same answer.
"""

import json
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import simhpc
from simhpc.checking import flatten
from simhpc.machine.description import load_machine
from simhpc.pics import ControlPoint, Tuner
from simhpc.results import folders

STORED = Path(__file__).parent / "0.1.0" / "stored"
RESULTS = sorted(path.parent.name for path in STORED.glob(f"*/{folders.RECORD}"))
LATER_KINDS = {"predict", "compare_tuners"}  # which 0.1.0 did not store
QUESTION = ("workload", "machine", "cores", "settings", "history[0].settings", "points", "parameters")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def test_there_is_a_result_of_each_kind():
    assert {folders.load(name).kind for name in RESULTS} == set(folders.KINDS) - LATER_KINDS


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_whole_and_makes_its_page(cli, name):
    written, record = json.loads(Path(name, folders.RECORD).read_text()), folders.load(name)
    assert written["format"] == 1
    assert (record.result, record.observations) == (written["result"], written["observations"])
    assert cli("report", name, "--json").json["answer"].endswith(".")
    assert Path(name, folders.REPORT).stat().st_size > 10_000


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_reruns(name):
    again = simhpc.rerun(name, workload="ring.py" if name == "run-own-program" else None)
    asked = [one.path for one in again.differences if one.path.startswith(QUESTION) or ".label" in one.path]
    assert again.compared > 20 and asked == []


def test_a_sweeps_table_is_fitted_whole():
    fitted = simhpc.fit("sweep.csv").measurements
    assert sorted(fitted.value) == pytest.approx(sorted(pd.read_csv("sweep.csv").value), rel=1e-15)


def test_an_unfinished_sweep_finishes_and_keeps_the_earlier_point():
    (point,) = Path("unfinished.csv.points").iterdir()
    result = simhpc.sweep("halo3d", machine="bgq", cores=[2, 4, 8, 16, 32], steps=2, workers=0, out="unfinished.csv")
    assert result.complete and point.exists() and "1 point(s) of other inputs or versions" in result.warnings[0]


def test_a_steering_state_goes_on_and_keeps_its_trials():
    trials = json.loads(Path("steering.json").read_text())["trials"]
    case = {"machine": "bgq", "cores": 32, "budget": 4}
    result = simhpc.steer("pipeline", **case, state="steering.json")
    assert result.history.equals(simhpc.steer("pipeline", **case).history) and "holds 3 trials" in result.notes[0]
    assert [entry["value"] for entry in json.loads(Path("steering.json").read_text())["entries"][:3]] == trials
    assert all(trial.resumed for trial in simhpc.steer("pipeline", **case, state="steering.json").trials)


def test_a_steering_state_is_refused_for_another_case():
    with pytest.raises(simhpc.InputError, match="another case: seed is 0 there and 1 here"):
        simhpc.steer("pipeline", machine="bgq", cores=32, seed=1, state="steering.json")


def test_a_saved_tuner_goes_on_as_if_it_had_never_stopped():
    def finished(tuner):
        while not tuner.done:
            depth = tuner.ask()["depth"]
            tuner.tell(1 + 2 / depth + depth / 50)
        return [trial.settings for trial in tuner.history]

    loaded = Tuner.load("tuner.json")
    assert len(loaded.history) == 3
    assert finished(loaded) == finished(
        Tuner([ControlPoint("depth", 1, 1, 64, effect="GRAINSIZE", direction=-1)], noise=0)
    )


def test_a_calibrated_machine_keeps_every_constant_and_runs_a_workload_file():
    written = flatten(tomllib.loads(Path("calibrated.toml").read_text()))
    machine = load_machine("calibrated.toml")
    assert written.keys() - machine.values().keys() == {"format", "extends"}
    assert (machine.network.link_bandwidth, machine.network.latency) == (1.034e9, 327e-9)
    assert (machine.mpi.send_overhead, machine.mpi.receive_overhead) == (337.6e-9, 324.8e-9)
    assert simhpc.run("workload.toml", machine="calibrated.toml", cores=64).settings["bytes"] == 65536
