import json
from pathlib import Path

import pytest

import simhpc
from simhpc.case import Case
from simhpc.errors import InputError
from simhpc.report import write_report
from simhpc.studies.compare import FailedSearches

CHUNKS = Path(__file__).parent / "fixtures" / "chunks.py"


def chunks(**settings):
    return simhpc.objective(CHUNKS, machine="bgq", cores=4, settings=settings)


class Doubling:
    """It runs off the grid after seven trials."""

    def __init__(self, problem):
        self.problem = problem

    def decide(self, outcome):
        return {"chunk": 2 * outcome.values["chunk"], "codec": "lz4"}


@pytest.fixture
def simulated(monkeypatch):
    calls, simulate = [], Case.simulate
    monkeypatch.setattr(Case, "simulate", lambda case, job: calls.append(case.overrides) or simulate(case, job))
    return calls


def test_regret_is_that_of_the_tuners_choice_without_the_noise():
    case = chunks()
    result = simhpc.compare_tuners(case, [Doubling, "pics"], seeds=8, noise=[0, 0.2], budget=6, workers=0)
    regret = result.regret.query("tuner == 'Doubling'")
    expected = [case(chunk=2**power, codec="lz4") / case(chunk=16, codec="lz4") - 1 for power in (1, 2, 3, 4, 4)]
    assert list(regret.query("noise == 0 and seed == 0").regret[1:]) == expected
    ends = regret.query("noise > 0 and trial == 6").regret
    assert ends.min() == 0 < ends.max()
    quiet = result.table.iloc[0]
    assert (quiet.tuner, quiet.ends_good, quiet.first_good, quiet.trials) == ("Doubling", 1, 5, 6)
    assert (result.cases[0]["grid"], result.cases[0]["good"]) == (16, 1)


def test_without_noise_pics_searches_as_it_does_in_steer():
    result = simhpc.compare_tuners(chunks(broken=1), "pics", seeds=1, noise=0, exhaustive=False, workers=0)
    steered = simhpc.steer(CHUNKS, machine="bgq", cores=4, settings={"broken": 1})
    (search,) = result.cases[0]["searches"]
    assert (search["chosen"], len(search["regret"])) == (steered.best.points, len(steered.outcomes))
    assert (search["regret"][0], result.cases[0]["grid"]) == (None, None)
    assert "could not run" in result._repr_html_()


def test_workers_and_the_cache_give_the_same_numbers(tmp_path, simulated):
    def compared(**options):
        case = chunks()
        return simhpc.compare_tuners([case, case.starting_at(chunk=64)], seeds=2, budget=5, **options).to_json()

    here = compared(workers=0)
    assert len(simulated) == len(set(map(str, simulated))) < 16
    simulated.clear()
    assert compared(workers=2, cache=tmp_path) == here
    next(tmp_path.iterdir()).write_text("damaged")
    assert compared(workers=0, cache=tmp_path) == here and len(simulated) == 1


def test_ctrl_c_keeps_the_finished_simulations(tmp_path, simulated):
    def interrupt(stage, done):
        if len(simulated) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simhpc.compare_tuners(chunks(), cache=tmp_path, workers=0, progress=interrupt)
    simhpc.compare_tuners(chunks(), cache=tmp_path, workers=0, seeds=1)
    assert len(simulated) == 16


def test_a_failing_tuner_costs_no_search_and_its_name_stays_text(tmp_path):
    with pytest.warns(FailedSearches, match="2 searches of <i>.* failed after trial 7: .* no value 128"):
        result = simhpc.compare_tuners({"<b>": chunks()}, {"<i>": Doubling, "b": "random"}, seeds=1, workers=0)
    assert list(result.searches.error.isna()) == [False, False, True, True]
    result.save(tmp_path)
    page = write_report(tmp_path).path.read_text()
    assert "<h3>&lt;b&gt;</h3>" in page and "the tuner &lt;i&gt; failed" in page
    assert json.loads((tmp_path / "result.json").read_text())["result"] == result.to_json()
    with pytest.raises(InputError, match="compare_tuners again"):
        simhpc.rerun(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": "pipeline"}, "simhpc.objective"),
        ({"tuners": ["pics", "PICS"]}, "same name"),
        ({"tuners": [lambda: None]}, "could not start"),
        ({"noise": 2}, "fractions"),
        ({"seeds": 0}, "seeds must"),
        ({"workers": -1}, "count of processes"),
    ],
)
def test_bad_input_is_refused_before_any_simulation(options, message, simulated):
    with pytest.raises(InputError, match=message):
        simhpc.compare_tuners(**{"cases": chunks(), "workers": 0} | options)
    assert not simulated
