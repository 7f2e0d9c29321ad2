import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import log2

from simhpc.modeling import fit_models
from simhpc.modeling.extrap import DEFAULT_TERMS

P = [4, 8, 16, 32, 64]


def fitted(table, **options):
    return fit_models(table, parameters=list(table.columns[:-3]), **options)


def shape(description):
    return sorted((np.round(term.powers, 6).tolist(), term.logs) for term in description.terms)


def noisy(grid, function, count, noise, p=P, seed=0):
    table = grid({f"f{number:04}": function for number in range(count)}, p=p)
    return table.assign(value=table["value"] * (1 + noise * np.random.default_rng(seed).uniform(-1, 1, len(table))))


@pytest.mark.parametrize(
    ("function", "axes", "formula"),
    [
        (lambda p: 2 + 1000 / p, {"p": P}, "2 + 1000 / p"),
        (lambda p: 1000 / p + 0.5 * log2(p), {"p": P}, "1000 / p + 0.5 * log2(p)"),
        (lambda p: 1000 / p + 0.5 * log2(p), {"p": 2 ** np.arange(3, 12)}, "1000 / p + 0.5 * log2(p)"),
        (lambda p: 3 + 900 / p + 0.2 * p, {"p": P}, "3 + 900 / p + 0.2 * p"),
        (lambda p: 7 * p**0.83, {"p": P}, "7 * p^0.83"),
        (lambda p: 5 * (p - 1), {"p": [1, *P]}, "5 * p - 5"),
        (lambda p: 12, {"p": P}, "12"),
        (lambda p, n: 1 + 100 * n / p, {"p": P, "n": [10, 20, 30, 40, 50]}, "1 + 100 * n / p"),
        (lambda p, n: 1 + 100 * n / p, {"p": P, "n": [10, 20]}, "1 + 100 * n / p"),
        (lambda p, n, k: 2 * k * n / p + 3 * log2(p), {"p": P, "n": P[:4], "k": [1, 2, 3]}, None),
    ],
)
def test_exact_laws_are_recovered(grid, function, axes, formula):
    models = fitted(grid(function, **axes))
    far = [16.0 * max(values) for values in axes.values()]
    value, low, high = (part[0, 0] for part in models.predict([far]))
    assert value == pytest.approx(function(*far), rel=1e-6)
    assert low < function(*far) < high < 1.01 * low
    assert formula in (None, models.describe(0).formula)


@given(
    st.sampled_from([*DEFAULT_TERMS, *((-i, -j) for i, j in DEFAULT_TERMS)]),
    st.floats(1e-3, 1e3),
    st.just(0) | st.floats(1e-2, 1e3),
    st.sampled_from([P, [2, 4, 8, 16, 32, 64], [10, 20, 30, 40, 50], [27, 64, 125, 216, 343]]),
)
def test_any_single_term_is_recovered(grid, term, coefficient, share, p):
    i, j = term
    constant = share * coefficient * p[2] ** i * log2(p[2]) ** j
    models = fitted(grid(lambda p: constant + coefficient * p**i * log2(p) ** j, p=p))
    found = {(round(term.powers[0], 6), term.logs[0]): term.coefficient for term in models.describe(0).terms}
    assert found == pytest.approx({(round(i, 6), j): coefficient} | ({(0, 0): constant} if share else {}), rel=1e-5)


def test_a_sparse_design_is_enough(grid):
    table = grid(lambda p, n: 1 + 3 * p + n**2, p=P, n=[10, 20, 30, 40, 50])
    table = table[(table.p == 4) | (table.n == 10) | ((table.p == 8) & (table.n == 20))]
    assert fitted(table).predict([[1024, 100]]).value[0, 0] == pytest.approx(1 + 3072 + 10000)


def test_a_piecewise_curve_is_predicted_from_its_last_piece(grid):
    models = fitted(grid(lambda p: np.where(p <= 5, p**2, 30 + p), p=range(1, 11)))
    assert models.describe(0).formula == "30 + p"
    assert "p = 6 on; before that, p^2" in models.describe(0).notes[0]
    assert models.predict([[2.5], [100]]).value[0] == pytest.approx([6.25, 130])


def test_a_noisy_u_keeps_its_rise(grid):
    models = fitted(noisy(grid, lambda p: 1000 / p + 0.05 * p, 20, 0.02, p=2 ** np.arange(3, 12)))
    assert models.predict([[8192]]).value[:, 0] == pytest.approx(409.7, rel=0.15)


@pytest.mark.parametrize("noise", [0.01, 0.1])
def test_flat_series_rarely_get_a_trend(grid, noise):
    table = noisy(grid, lambda p: 50, 300, noise)
    share = {}
    for method in ("auto", "extrap"):
        models = fitted(table, method=method)
        share[method] = np.mean([models.describe(row).family != "constant" for row in range(300)])
    assert share["auto"] <= 0.05 < 0.15 < share["extrap"]


def test_scale_and_row_order_change_no_choice(grid):
    rng = np.random.default_rng(3)
    curves = {f"f{k}": lambda p, n, k=k: n * p ** (k / 10 - 1) + k for k in range(20)}
    for axes in ({"p": [2, *P], "n": [8]}, {"p": P, "n": [1, 2, 3]}):
        table = grid(curves, **axes)
        table = pd.concat([table.assign(value=table.value * rng.lognormal(0, 0.05, len(table))) for _ in range(2)])
        first = fitted(table)
        for scale in (1e-9, 3.7e12):
            other = fitted(table.assign(value=table.value * scale).sample(frac=1, random_state=1))
            assert [shape(other.describe(row)) for row in range(20)] == [
                shape(first.describe(row)) for row in range(20)
            ]
            assert np.allclose(np.array(other.predict([[512, 8]])) / scale, first.predict([[512, 8]]), rtol=1e-3)


def test_scattered_repetitions_hide_a_weak_trend(grid):
    table = grid(lambda p: 100 + 2 * log2(p), p=P)
    scattered = pd.concat([table.assign(value=table.value * factor) for factor in (0.85, 1, 1.15)])
    exact, blurred = fitted(table), fitted(scattered)
    assert (exact.describe(0).family, blurred.describe(0).family) == ("normal form", "constant")
    assert blurred.predict([[256]]).high > 1.1 * exact.predict([[256]]).high


@settings(max_examples=40)
@given(st.lists(st.just(0.0) | st.floats(-1, 1e9) | st.floats(1e-12, 1), min_size=3, max_size=9), st.booleans())
def test_predictions_are_never_negative_and_lie_in_their_interval(grid, values, two_parameters):
    axes = {"p": 2.0 ** np.arange(len(values)), "n": [1, 2][: 1 + two_parameters]}
    table = grid(lambda p, n: np.array(values)[log2(p * n).astype(int) % len(values)], **axes)
    models = fitted(table)
    value, low, high = models.predict([[0.5, 1], [3, 1], [1e6, 1]])
    assert ((low >= 0) & (low <= value) & (value <= high)).all()
    assert models.describe(0).formula


def test_beyond_the_data_the_prediction_is_the_formula(grid):
    models = fitted(noisy(grid, lambda p: 30 + 500 / p**0.7, 40, 0.2, p=[1, 2, *P]))
    for row, value in enumerate(models.predict([[1000]]).value[:, 0]):
        terms = models.describe(row).terms
        assert value == pytest.approx(sum(c * 1000 ** i[0] * log2(1000) ** j[0] for c, i, j in terms), rel=1e-6)


def test_intervals_widen_with_distance(grid):
    _, low, high = fitted(noisy(grid, lambda p: 100 / p, 10, 0.05)).predict([[64], [256], [4096]])
    assert (np.diff(high / low) > 0).all()


def test_zeros(grid):
    curves = {"a": lambda p: 0, "b": lambda p: 3 * log2(p), "c": lambda p: np.where(p < 16, 5, 0)}
    value = fitted(grid(curves, p=[1, *P])).predict([[1], [256]]).value
    assert value[0].tolist() == [0, 0]
    assert value[1] == pytest.approx([0, 24])
    assert value[2].tolist() == [5, 0]


def test_a_steep_rough_rise_is_not_taken_for_flat(grid):
    """The least relative error alone would pick the lowest explanation that the posterior holds."""
    times = [0.0695, 5.97, 18.02, 0.0437, 4.553, 12.96, 0.0239, 3.517, 9.123]
    models = fitted(grid(lambda ranks, size: times, ranks=[8, 16, 32], size=[1, 4, 16]))
    assert models.predict([[32, 256]]).value[0, 0] > 5 * 9.123


def test_a_noisy_rising_term_takes_over(grid):
    models = fitted(noisy(grid, lambda p: 1 + (p / 32) ** 2, 60, 0.05))
    assert np.median(np.abs(models.predict([[256]]).value / 65 - 1)) < 0.15


def test_a_mishap_makes_a_run_dearer_not_cheaper(grid):
    curves = {"dearer": lambda p: [1, 1.02, 0.99, 1.01, 3], "cheaper": lambda p: [1, 1.02, 0.99, 1.01, 1 / 3]}
    cheaper, dearer = fitted(grid(curves, p=P)).predict([[128]]).value[:, 0]
    assert cheaper < 0.5
    assert dearer < 1.5
