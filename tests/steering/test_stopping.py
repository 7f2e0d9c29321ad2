"""A long trial that has clearly lost is stopped, and the search ends where it would have."""

import pytest

import simhpc
from simhpc.runtime.charm import interims
from simhpc.studies.steer import lookahead

CASE = {"machine": "bgq", "cores": 256, "settings": {"decomp_away": 0}}
OWN = """
from simhpc import ControlPoint

SETTINGS = {"k": 1}

def control_points(settings, cores):
    return [ControlPoint("k", settings.k, 1, 2)]

def charm(runtime, settings):
    blocks = runtime.chares("block", runtime.pes)
"""
# With k = 2, the early steps are slower.
LOSES = """
    runtime.run(lambda program: program.entry(blocks, "work", 1e-3 * settings.k), 20)
"""
WINS_IN_A_LATE_STEP = """
    seconds = lambda step: 0.1 / settings.k if step == 19 else 1e-3 * settings.k
    runtime.run(lambda program: program.entry(blocks, "work", seconds), 20)
"""
WINS_IN_ANOTHER_SEGMENT = (
    LOSES
    + """
    runtime.run(lambda program: program.entry(blocks, "more", 0.1 / settings.k), 1)
"""
)


@pytest.fixture(scope="module")
def unstopped():
    return simhpc.steer("dhfr", **CASE, jobs=1)


@pytest.fixture
def all_are_long(monkeypatch, unstopped):
    monkeypatch.setattr(interims, "LEAST_INSTANCES", 0)
    monkeypatch.setattr(lookahead, "LONG_TRIAL_S", 0)


def steered(folder, body, **options):
    (path := folder / "own.py").write_text(OWN + body)
    return simhpc.steer(path, machine="bgq", cores=32, **options)


def test_only_trials_that_would_have_lost_are_stopped(unstopped, all_are_long):
    result = simhpc.steer("dhfr", **CASE, jobs=1).to_json()
    assert result["best"] == unstopped.to_json()["best"]
    assert result["stopped"]
    for stopped in result["stopped"]:
        (whole,) = (trial for trial in unstopped.trials if trial.points == stopped["points"])
        assert whole.step_ms > 1.03 * result["best"]["step_ms"]
        assert stopped["estimated_step_ms"] == pytest.approx(whole.step_ms, rel=0.15)
        assert stopped["total_s"] < whole.total_s


@pytest.mark.parametrize("jobs", [2, 4])
def test_the_same_are_stopped_on_any_number_of_cores(jobs, all_are_long):
    assert simhpc.steer("dhfr", **CASE, jobs=jobs).to_json() == simhpc.steer("dhfr", **CASE, jobs=1).to_json()


def test_a_users_program_is_stopped_through_its_handlers(tmp_path, all_are_long):
    result = steered(tmp_path, f"    try:\n    {LOSES.lstrip(chr(10))}    except Exception:\n        pass\n")
    assert result.outcomes[1].why == "it was 99.9% behind trial 1 after 35% of its steps"
    assert result.total_s == pytest.approx(20e-3 + 7 * 2e-3, rel=0.02)


@pytest.mark.parametrize("body", [WINS_IN_A_LATE_STEP, WINS_IN_ANOTHER_SEGMENT])
def test_a_trial_that_can_catch_up_goes_on(body, tmp_path, all_are_long):
    assert steered(tmp_path, body).best.points == {"k": 2}


@pytest.mark.parametrize(
    "options", [{"shortcuts": False}, {"tuner": "random", "budget": 8}, {"strategy": "exhaustive"}]
)
def test_a_full_run_another_tuner_and_an_exhaustive_search_stop_nothing(options, tmp_path, all_are_long):
    assert {trial.points["k"] for trial in steered(tmp_path, LOSES, **options).trials} == {1, 2}


def test_a_stopped_trial_is_resumed_but_is_measured_for_another_tuner(tmp_path, all_are_long, monkeypatch):
    state = tmp_path / "state.json"
    first = steered(tmp_path, LOSES, state=state).to_json()
    with monkeypatch.context() as patch:
        patch.delattr(interims, "Interims")  # so nothing can be simulated
        assert steered(tmp_path, LOSES, state=state).to_json() == first
    other = steered(tmp_path, LOSES, state=state, tuner="random", budget=8)
    assert {trial.points["k"] for trial in other.trials} == {1, 2}


def test_the_terminal_the_page_and_a_rerun_show_it(cli, tmp_path, all_are_long):
    (path := tmp_path / "own.py").write_text(OWN + LOSES)
    out = tmp_path / "out"
    done = cli("steer", path, "--machine", "bgq", "--cores", 32, "--out", out)
    assert "stopped: it was 99.9% behind trial 1" in done.out
    assert "of 2 configurations tried" in " ".join(done.out.split())
    assert cli("report", out).code == 0
    assert "stopped early" in (out / "report.html").read_text()
    assert simhpc.rerun(out, workload=path).same
