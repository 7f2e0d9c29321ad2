"""Predicting 256 ranks of NPB on TSUBAME3.0 (Arima's profiles). benchmarks/fit_accuracy.py has more sets."""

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


def test_auto_beats_the_best_of_extrap_and_its_intervals_cover(sets):
    table = predicted(sets, "auto")
    errors = table.groupby("set").error.agg(["median", "mean"])
    assert (errors.loc["run_time"] <= [16, 148]).all()
    assert (errors.loc["function_time"] <= [22, 259]).all()
    assert (errors.loc["calls"] <= [0.001, 1.2]).all()
    covered = table.actual.between(table.low, table.high)
    assert 0.8 <= covered.mean() <= 0.97
    assert covered.groupby(table["set"]).mean().min() >= 0.8


@pytest.mark.parametrize(("negative", "means"), [(False, [752, 9206, 7689]), (True, [2.2, 608, 148])])
def test_extrap_has_the_errors_of_the_original(sets, negative, means):
    table = predicted(sets, Method("extrap", SearchSpace(negative_exponents=negative)))
    assert table.groupby("set").error.mean().tolist() == pytest.approx(means, rel=3e-3, abs=0.05)
