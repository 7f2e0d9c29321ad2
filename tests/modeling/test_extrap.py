"""The expected figures were measured with Extra-P 4.2.5; benchmarks/fit_extrap.py compares with it directly."""

import numpy as np
import pytest
from numpy import log2

from simhpc.modeling import Method, SearchSpace, fit_models

P, N = [4, 8, 16, 32, 64], [10, 20, 30, 40, 50]


def model(table, modeler="basic", **space):
    method = Method("extrap", SearchSpace(**space), modeler=modeler)
    return fit_models(table, parameters=list(table.columns[:-3]), method=method).describe(0)


def test_noisy_vector(grid):
    found = model(grid(lambda p: [8.156667, 22.866667, 65.716667, 184.346667, 527.693333], p=P))
    assert found.formula == "2.818 + 0.4827 * p^(5/4) * log2(p)"
    assert [term.coefficient for term in found.terms] == pytest.approx([2.81833, 0.482700], rel=1e-5)
    assert found.scores == pytest.approx({"smape_pct": 2.1885, "rss": 61.843, "adjusted_r2": 0.999558}, rel=3e-5)


def test_piecewise_vector(grid):
    found = model(grid(lambda p: np.where(p <= 5, p**2, 30 + p), p=range(1, 11)))
    assert found.formula == "1.649 + 3.971 * log2(p)^2"
    assert found.scores["smape_pct"] == pytest.approx(22.93, abs=0.005)


def test_falling_curves_need_negative_exponents(grid):
    table = grid(lambda p: 2 + 1000 / p, p=P)
    assert model(table).formula == "323.9 - 56.25 * log2(p)"
    assert model(table, negative_exponents=True).formula == "2 + 1000 / p"


def test_the_search_space_follows_the_options(grid):
    table = grid(lambda p: 5 + 2 * p * log2(p), p=P)
    assert model(table).formula == "5 + 2 * p * log2(p)"
    assert "log" not in model(table, logarithms=False).formula
    assert model(table, poly_exponents=(2,)).formula.endswith("p^2")
    assert model(table, poly_exponents=(2,), retain_default_exponents=True).formula == "5 + 2 * p * log2(p)"
    steep = grid(lambda p: 1 + p**0.1 * log2(p) ** 3, p=P)
    assert model(steep, poly_exponents=(0.1,), log_exponents=(3,)).formula == "1 + p^0.1 * log2(p)^3"


def test_a_point_below_one_removes_logarithms(grid):
    assert "log" not in model(grid(lambda p: 9 + log2(p), p=[0.5, *P])).formula


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (lambda p, n: 1 + 3 * p + n**2, "1 + 3 * p + n^2"),
        (lambda p, n: 2 + 3 * p * n, "2 + 3 * p * n"),
        (lambda p, n: 2 + p * n + 7 * n, "2 + p * n + 7 * n"),
        (lambda p, n: 2 + 4 * n, "2 + 4 * n"),
        (lambda p, n: 6, "6"),
    ],
)
def test_two_parameters(grid, function, formula):
    assert model(grid(function, p=P, n=N)).formula == formula


def test_three_parameters(grid):
    assert model(grid(lambda p, n, k: 3 + 2 * p * n + 5 * k**2, p=P, n=N, k=N)).formula == "3 + 2 * p * n + 5 * k^2"


def test_refining_vector(grid):
    found = model(grid(lambda p: [8.156667, 22.866667, 65.716667, 184.346667, 527.693333], p=P), "refining")
    assert found.formula == "1.031 * p^(3/2) - 0.6424"
    assert [term.coefficient for term in found.terms] == pytest.approx([-0.64242, 1.030909], rel=1e-5)
    assert found.scores["smape_pct"] == pytest.approx(2.955, abs=5e-4)


def test_refining_goes_beyond_the_default_terms(grid):
    assert model(grid(lambda p: 3 + p**4.5, p=[2, 3, 4, 5, 6]), "refining").formula == "3 + p^(9/2)"
    assert model(grid(lambda p, n: 3 + p * n**4, p=P, n=[2, 3, 4, 5, 6]), "refining").formula == "3 + p * n^4"
    assert model(grid(lambda p: 7, p=P), "refining").formula == "7"
    assert "log" not in model(grid(lambda p: 1 + log2(p), p=P), "refining", logarithms=False).formula


def test_segmented_vector(grid):
    curves = {"broken": lambda p: np.where(p <= 5, p**2, 30 + p), "whole": lambda p: 3 + p**2, "zero": lambda p: 0}
    models = fit_models(grid(curves, p=range(1, 11)), parameters=["p"], method=Method("extrap", modeler="segmented"))
    broken, whole, zero = (models.describe(row).formula for row in range(3))
    assert broken == "p^2 for p <= 6; 30 + p for p >= 6"
    assert (whole, zero) == ("3 + p^2", "0")
    expected = np.array([[6.25, 30.25, 130], [9.25, 33.25, 10003], [0, 0, 0]])
    assert models.predict([[2.5], [5.5], [100]]).value == pytest.approx(expected)


def test_a_jump_leaves_a_gap_between_the_segments(grid):
    table = grid(lambda p: np.where(p <= 5, 1 + p**2, 300 + p), p=range(1, 11))
    models = fit_models(table, parameters=["p"], method=Method("extrap", modeler="segmented"))
    assert models.describe(0).formula == "1 + p^2 for p <= 5; 300 + p for p >= 6"
    assert np.isnan(models.predict([[5.5]]).value[0, 0])
