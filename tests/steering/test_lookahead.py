"""Trials that are simulated ahead never change a search."""

import threading

import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.pics import ControlPoint, Tuner
from simhpc.runtime.job import Job
from simhpc.studies.steer import lookahead

CASE = {"machine": "bgq", "cores": 256, "steps": 2, "settings": {"decomp_away": 0}, "budget": 6}


@pytest.fixture
def taken(monkeypatch):
    """For each restart, whether a guess stood in for it."""
    found, take = [], lookahead.Lookahead.take

    def noting(*arguments):
        found.append(take(*arguments))
        return found[-1]

    monkeypatch.setattr(lookahead, "LONG_TRIAL_S", 0)
    monkeypatch.setattr(lookahead.Lookahead, "take", noting)
    return found


@pytest.fixture(scope="module")
def alone():
    return simhpc.steer("dhfr", **CASE, jobs=1).to_json()


@pytest.mark.parametrize("jobs", [2, 4])
def test_the_result_is_the_same_on_any_number_of_cores(jobs, alone, taken):
    threads = threading.active_count()
    assert simhpc.steer("dhfr", **CASE, jobs=jobs).to_json() == alone
    assert any(taken)
    assert threading.active_count() == threads


def test_a_guess_can_be_followed_by_a_trial_in_flight(taken, monkeypatch):
    case = CASE | {"budget": None, "fix": {"pme_pencils": 0}, "strategy": "scan"}
    expected = simhpc.steer("dhfr", **case, jobs=1)
    restarts = [trial.points for trial in expected.outcomes if trial.restarted]
    monkeypatch.setattr("simhpc.studies.steer.search.SteeringLoop._guesses", lambda loop: restarts[len(taken) + 1 :])
    taken.clear()
    assert simhpc.steer("dhfr", **case, jobs=2).to_json() == expected.to_json()
    assert not expected.outcomes[-1].restarted
    assert taken[-1]


def test_a_guess_without_room_is_simulated_in_its_turn(alone, taken, monkeypatch):
    monkeypatch.setattr(lookahead, "MEMORY_SHARE", 1e-9)
    assert simhpc.steer("dhfr", **CASE, jobs=2).to_json() == alone
    assert not any(taken)


def test_a_trial_is_not_refused_for_the_memory_that_guesses_took(alone, taken, monkeypatch):
    check_fits = Job.check_fits

    def crowded(job, *sizes, **how):
        if job.memory_share == 1 and any("ThreadPool" in thread.name for thread in set(threading.enumerate()) - before):
            raise MemoryError
        check_fits(job, *sizes, **how)

    before = set(threading.enumerate())
    monkeypatch.setattr(Job, "check_fits", crowded)
    assert simhpc.steer("dhfr", **CASE, jobs=2).to_json() == alone


def test_a_users_code_never_runs_twice_at_once(taken, tmp_path):
    (path := tmp_path / "own.py").write_text(
        "SETTINGS = {'k': 1}\ndef mpi(comm, settings):\n    comm.compute(seconds=1 + settings.k)"
    )
    points = [ControlPoint("k", 1, 1, 6, strategy="exhaustive")]
    simhpc.steer(path, machine="bgq", cores=4, points=points, jobs=2)
    assert taken == [None] * 6


def test_a_forecast_leaves_the_tuner_as_it_was():
    tuner = Tuner([ControlPoint("k", 8, 1, 64, op="mul", effect="GRAINSIZE", direction=-1)], noise=0)
    tuner.tell(1.0, ["Down GRAINSIZE"])
    before, likely = tuner.to_json(), tuner.forecast(1)
    assert tuner.to_json() == before
    assert likely[0] == tuner.ask()
    tuner.tell(0.9, ["Down GRAINSIZE"])
    assert likely[1] == tuner.ask()


def test_jobs_must_be_positive():
    with pytest.raises(InputError, match="jobs must be"):
        simhpc.steer("dhfr", **CASE, jobs=0)
