"""A user's tuner drives `steer` as PICS's does."""

import json
from functools import partial
from pathlib import Path

import pytest

import simhpc
from simhpc.pics import ControlPoint, Decision, Tuner, TunerError

CHUNKS = Path(__file__).parent / "fixtures" / "chunks.py"
SMALL = {"machine": "bgq", "cores": 32}
PIPELINE = ("steer", "pipeline", "--machine", "bgq", "--cores", 32)
DOUBLING = """
from simhpc.pics import Decision

class Doubling:
    def __init__(self, problem):
        print("starting")

    def decide(self, outcome):
        return Decision({"depth": 2 * outcome.values["depth"]}, "<b>twice</b> as deep")
"""


class Scripted:
    def __init__(self, answers, problem):
        self.answers = iter(answers)

    def decide(self, outcome):
        assert outcome.advice == outcome.diagnosis.solutions
        return next(self.answers, None)


def test_the_same_moves_cost_what_they_cost_pics():
    pics = simhpc.steer("pipeline", **SMALL)
    own = simhpc.steer("pipeline", **SMALL, tuner=partial(Scripted, [trial.points for trial in pics.trials[1:]]))
    assert [(one.step_ms, one.total_s, one.restarted) for one in own.trials] == [
        (one.step_ms, one.total_s, one.restarted) for one in pics.trials
    ]
    assert (own.tuner, own.converged, own.trials[-1].restarted) == ("Scripted", True, False)
    assert simhpc.steer("pipeline", **SMALL, tuner=Tuner).to_json() == pics.to_json()


def test_a_tuner_that_stops_early_has_not_converged():
    result = simhpc.steer("pipeline", **SMALL, tuner=partial(Scripted, [{"depth": 4}, Decision(None, "enough")]))
    assert not result.converged and result.ending.endswith("enough. Not tried both ways: depth.")


@pytest.mark.parametrize("workload", ["pipeline", CHUNKS])
def test_repeats_are_trials_and_are_resumed_and_rerun(tmp_path, workload):
    search = partial(simhpc.steer, workload, **SMALL, tuner=partial(Scripted, [{}] * 99), state=tmp_path / "state")
    first, resumed = search(budget=3), search()
    assert (first.trials[0].move, first.total_s > 2 * first.trials[1].total_s) == ("repeat trial 1", True)
    assert not any(trial.resumed for trial in first.trials) and resumed.trials[0].resumed
    assert len(resumed.trials) == 40
    resumed.save(tmp_path / "kept")
    assert simhpc.rerun(tmp_path / "kept", workload=CHUNKS if workload == CHUNKS else None).differences == []


def test_a_file_names_a_tuner_whose_mistake_loses_no_trial(cli, tmp_path):
    (tmp_path / "own.py").write_text(DOUBLING)
    outcome = cli(*PIPELINE, "--tuner", f"{tmp_path}/own.py:Doubling", "--out", tmp_path / "kept", "--json")
    assert (outcome.code, len(json.loads(outcome.out)["history"])) == (2, 8)
    assert "the tuner Doubling failed after trial 8: control point depth has no value 256" in outcome.err
    (tmp_path / "own.py").unlink()
    assert simhpc.rerun(tmp_path / "kept").differences == []
    cli("report", tmp_path / "kept")
    assert "&lt;b&gt;twice" in (tmp_path / "kept" / "report.html").read_text()


def test_the_error_of_a_tuner_in_flight_carries_the_trials():
    with pytest.raises(TunerError, match="not a dict") as raised:
        simhpc.steer("pipeline", **SMALL, tuner=partial(Scripted, [{"depth": 4}, 8]))
    assert raised.value.result.best.points == {"depth": 4}


@pytest.mark.parametrize(
    ("tuner", "message"), [("tpee", "FILE.py:NAME"), ("none.py:A", "none.py"), (f"{CHUNKS}:mpl", "mpi")]
)
def test_an_unknown_tuner_is_refused(cli, tuner, message):
    outcome = cli(*PIPELINE, "--tuner", tuner)
    assert (outcome.code, message in outcome.err) == (2, True)


def test_any_setting_can_be_a_control_point(tmp_path):
    points = [ControlPoint("bytes", 4096, values=[1024, 4096]), ControlPoint("depth", 1, values=[1, 2])]
    result = simhpc.steer("pipeline", **SMALL, points=points)
    assert (result.trials[0].points, result.best.points) == ({"bytes": 4096, "depth": 1}, {"bytes": 1024, "depth": 2})
    result.save(tmp_path / "kept")
    assert simhpc.rerun(tmp_path / "kept").differences == []
