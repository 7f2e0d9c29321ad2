"""Predicting the largest of real runs, such as Arima's of NPB. benchmarks/fit_accuracy.py has more sets."""

import numpy as np
import pandas as pd
import pytest

from simhpc.modeling import Method, SearchSpace, fit_models


@pytest.fixture(scope="module")
def sets(data):
    return pd.read_csv(data / "npb-tsubame3-tau/prediction_sets.csv", comment="#")


def predicted(sets, method):
    models = fit_models(sets[sets.ranks < 256], parameters=["ranks"], keys=["set", "series"], method=method)
    table = models.series.assign(**{name: part[:, 0] for name, part in models.predict([[256]])._asdict().items()})
    table = table.merge(sets[sets.ranks == 256].rename(columns={"value": "actual"}))
    return table.assign(error=100 * np.abs(table.value / table.actual - 1))


def test_auto_beats_the_best_of_extrap_on_npb(sets):
    table = predicted(sets, "auto")
    timed = table[table["set"] != "calls"]
    assert (timed.error.agg(["median", "mean"]) <= [38, 248]).all()  # Extra-P's best of three settings
    assert table.error[table["set"] == "calls"].median() < 0.001
    assert 0.8 <= table.actual.between(table.low, table.high).mean() <= 0.97


@pytest.mark.parametrize(("factor", "median", "mean"), [(2, 13, 23), (4, 22, 39)])
def test_strong_scaling_of_seventeen_programs(data, factor, median, mean):
    """The limits of the means are those of the best simple rule."""
    table = pd.read_csv(data / "scaling-series/series.csv")
    largest = table.groupby(["set", "series"]).ranks.transform("max")
    models = fit_models(table[table.ranks * factor <= largest], parameters=["ranks"], keys=["set", "series"])
    actual = models.series.merge(table[table.ranks == largest])
    value, low, high = map(np.diag, models.predict(actual[["ranks"]]))
    errors = 100 * (value / actual.value - 1)
    assert errors.abs().median() <= median and errors.abs().mean() < mean
    assert 1 / 3 <= (errors < 0).mean() <= 2 / 3
    assert 0.85 <= actual.value.between(low, high).mean() <= 0.95


@pytest.mark.parametrize(("negative", "means"), [(False, [752, 9206, 7689]), (True, [2.2, 608, 148])])
def test_extrap_has_the_errors_of_the_original(sets, negative, means):
    table = predicted(sets, Method("extrap", SearchSpace(negative_exponents=negative)))
    assert table.groupby("set").error.mean().tolist() == pytest.approx(means, rel=3e-3, abs=0.05)
