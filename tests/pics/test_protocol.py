import math
from functools import partial

import numpy as np
import pytest

from simhpc.pics import ControlPoint, Decision, Driver, OptunaSearch, Problem, RandomSearch, Tuner, TunerError

POINTS = [ControlPoint("k", 1, 1, 8, effect="GRAINSIZE"), ControlPoint("codec", "none", choices=["none", "lz4"])]
PROBLEM = Problem(POINTS, [lambda values: values["k"] != 7], budget=40, noise=0)


def driven(tuner, problem=PROBLEM, driver=None):
    driver = driver or Driver(tuner, problem)
    while not driver.done:
        k, codec = driver.values.values()
        driver.tell(math.inf if k == 8 else 1 + (k - 5) ** 2 + (codec == "none"), ["UP GRAINSIZE"] * (k < 5))
    return driver


class Scripted:
    def __init__(self, answers, problem):
        self.answers = iter(answers)

    def decide(self, outcome):
        outcome.values.clear()  # its own copy
        return next(self.answers)


@pytest.mark.parametrize("tuner", [Tuner, RandomSearch, OptunaSearch])
def test_each_shipped_tuner_obeys_the_protocol(tuner):
    if tuner is OptunaSearch:
        pytest.importorskip("optuna")
    driver = driven(tuner)
    assert (driver.outcomes[0].values, driver.best) == (PROBLEM.start, {"k": 5, "codec": "lz4"})
    assert len(driver.outcomes) <= 14 and driver.outcomes == driven(tuner).outcomes


def test_a_decision_has_defaults_and_the_budget_ends_the_search():
    answers = [{"k": np.int64(5)}, Decision({"k": 8}, "why not", best={"k": 1}), Decision({"k": 2}, best={"k": 8})]
    first, second, last = driven(partial(Scripted, answers), Problem(POINTS, budget=3)).decisions
    assert first == ({"k": 5, "codec": "none"}, "Scripted asks for it", PROBLEM.start, PROBLEM.start)
    assert (second.reason, second.best["k"]) == ("why not", 1)
    assert (last.values, last.reason, last.best["k"]) == (None, "the budget of 3 trials is spent", 5)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([{"k": 9}], "k has no value 9"),
        ([{"k": [1]}], "k has no value"),
        ([{"kk": 2}], "did you mean k"),
        ([{"k": 7}], "breaks a constraint"),
        ([3], "not a dict of values"),
        ([Decision(None, best={"k": 3})], "no trial has measured"),
        ([], r"test_protocol.py, line \d+: StopIteration"),
    ],
)
def test_a_tuner_that_misbehaves_is_named_and_its_trials_are_kept(answer, message):
    driver = Driver(partial(Scripted, [{"k": 4}, *answer]), PROBLEM)
    with pytest.raises(TunerError, match=f"the tuner Scripted failed after trial 2: .*{message}"):
        driven(None, driver=driver)
    assert (driver.done, len(driver.outcomes), driver.best["k"]) == (True, 2, 4)


@pytest.mark.parametrize(
    ("tuner", "message"),
    [(RandomSearch(PROBLEM), "class or function"), (lambda: None, "could not start"), (lambda problem: 1, "decide")],
)
def test_what_is_no_tuner_is_refused(tuner, message):
    with pytest.raises(TunerError, match=message):
        Driver(tuner, PROBLEM)
