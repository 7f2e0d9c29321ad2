"""The solver alone, on models whose answers are known in closed form."""

import numpy as np
import pytest
from pytest import approx

from simhpc.studies.calibrate.solver import Problem, log_constant, rate_constant, time_constant

SIZES = np.array([0, 1e3, 1e5, 1e7])


def same_time(measured, **options):
    return Problem(lambda values: np.full(len(measured), values["time"]), np.array(measured), outlier=None, **options)


def test_a_constant_that_two_machines_share():
    def predict(values):
        return np.concatenate([values["latency"] + SIZES / values[f"{name}.rate"] for name in "ab"])

    true = {"latency": 2e-6, "a.rate": 1e9, "b.rate": 8e9}
    constants = [time_constant("latency", 1e-6), rate_constant("a.rate", 3e9), rate_constant("b.rate", 3e9)]
    assert Problem(predict, predict(true)).solve(constants).values == approx(true, rel=1e-3)


def test_a_prior_weighs_as_one_measurement_of_its_deviation():
    problem, constant = same_time([16.0] * 3, noise=0.1), log_constant("time", 1.0, prior_sd=0.1)
    assert problem.solve([constant]).values["time"] == approx(8)


def test_correlated_measurements_count_once():
    whiten = np.linalg.inv(np.linalg.cholesky(0.1**2 + 1e-8 * np.eye(3)))
    fit = same_time([16.0] * 3, whiten=whiten).solve([log_constant("time", 1.0, prior_sd=0.1)])
    assert fit.values["time"] == approx(4, rel=1e-4)


def test_the_uncertainty_is_relative_on_every_scale():
    problem = same_time([0.09, 0.1, 0.11])
    for constant in time_constant("time", 0.2), log_constant("time", 0.2):
        fit = problem.solve([constant])
        assert problem.uncertainty(fit, constant) == approx(np.sqrt(problem.variance(fit) / 3), rel=1e-3)


@pytest.mark.parametrize("step", [None, 0.2])
def test_no_value_beyond_a_bound_is_tried(step):
    tried = []

    def predict(values):
        tried.append(values["share"])
        return np.array([1 / values["share"]])

    fit = Problem(predict, np.array([0.5]), step=step).solve([log_constant("share", 0.1, bounds=(0.01, 1))])
    assert fit.values["share"] == approx(1, rel=0.01) and max(tried) <= 1 + 1e-12
