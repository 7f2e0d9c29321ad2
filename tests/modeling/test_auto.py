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


@pytest.mark.parametrize("law", [lambda p: 123.456 / p, lambda p: 1.2345 * (p - 1), lambda p: 3.7 + 1111 / p + p / 4.1])
def test_a_law_that_is_typed_with_four_digits_is_recovered(grid, law):
    models = fitted(grid(lambda p: [float(f"{value:.4g}") for value in law(p)], p=[*P, 128]))
    assert models.predict([[2048]]).value[0, 0] == pytest.approx(law(2048), rel=0.005)


def test_a_law_of_several_parameters_is_found_in_noise(grid):
    table = grid({f"f{k}": lambda p, n: 2 + 30 * n / p for k in range(30)}, p=P, n=[2, 4, 8, 16])
    models = fitted(table.assign(value=table.value * np.random.default_rng(0).normal(1, 0.03, len(table))))
    assert np.mean([shape(models.describe(row)) == [([-1, 1], (0, 0)), ([0, 0], (0, 0))] for row in range(30)]) > 0.7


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


@pytest.mark.parametrize("sizes", [[1], [1, 2, 4]])
def test_the_formula_is_what_predicts(grid, sizes):
    table = grid({f"f{k}": lambda p, n: 30 + 500 * n / p**0.7 for k in range(30)}, p=[1, 2, *P], n=sizes)
    models = fitted(table.assign(value=table.value * np.random.default_rng(0).lognormal(0, 0.15, len(table))))
    points = np.array([[p, n] for p in (64, 100, 1000, 1e5) for n in sizes])
    for row, values in enumerate(models.predict(points).value):
        model = models.describe(row)
        printed = [eval(model.formula.replace("^", "**"), {"p": p, "n": n, "log2": log2}) for p, n in points]
        assert values == pytest.approx(printed, rel=0.01)
        exact = sum(c * (points**i * (log2(points) + (points == 1)) ** j).prod(axis=1) for c, i, j in model.terms)
        assert values[points[:, 1] > 1] == pytest.approx(exact[points[:, 1] > 1])


def test_runs_that_the_formula_misses_are_interpolated(grid):
    models = fitted(grid(lambda p: [100, 104, 51, 26.3, 13.5], p=P))
    assert "holds from p = " in models.describe(0).notes[0]
    assert models.predict([[4], [6]]).value[0] == pytest.approx([100, 102], rel=0.03)


def test_a_curve_that_has_flattened_does_not_dive(grid):
    models = fitted(noisy(grid, lambda p: 8 + 200 / p, 100, 0.1))
    slopes = np.diff(np.log(models.predict(64 * 2.0 ** np.arange(12)).value))
    assert np.diff(slopes).min() > -0.05


@pytest.mark.parametrize("share", [0.2, 0.4, 0.7])
@pytest.mark.parametrize("second", [lambda p: 1 + 0 * p, lambda p: log2(p) / 10], ids=["amdahl", "tree"])
def test_a_second_term_is_found_in_noise(grid, share, second):
    def law(p):
        return (1 - share) * 1024 / p + share * second(p)

    table = noisy(grid, law, 100, 0, p=[64, 128, 256, 512, 1024])
    models = fitted(table.assign(value=table.value * np.random.default_rng(1).normal(1, 0.02, len(table))))
    assert np.median(np.abs(models.predict([[16384]]).value / law(16384) - 1)) < 0.25


@pytest.mark.parametrize(
    ("p", "times", "expected"),
    [([8, 16, 32, 64, 128], [13.6, 7.05, 4.18, 2.5, 1.77], 1.05), ([1, 2, 4, 8, 16], [101, 53.7, 29, 16.3, 11.2], 5.4)],
)
def test_amdahls_law_is_named(grid, p, times, expected):
    models = fitted(grid(lambda p: times, p=p))
    assert shape(models.describe(0)) == [([-1], (0,)), ([0], (0,))]
    assert models.predict([[16 * p[-1]]]).value[0, 0] == pytest.approx(expected, rel=0.1)


def test_perfect_scaling_is_expected_to_flatten_but_may_go_on(grid):
    value, low, _ = fitted(noisy(grid, lambda p: 1024 / p, 50, 0.02)).predict([[1024]])
    assert 1.2 < np.median(value) < 2
    assert (low < 1).all()


@pytest.mark.parametrize("times", [[11.3, 11.6, 12.2, 12.5, 13.1], [11.3, 11.4, 12.4, 12.3, 13.1]])
def test_smooth_weak_scaling_has_a_tight_interval(grid, times):
    value, low, high = (part[0, 0] for part in fitted(grid(lambda p: times, p=P)).predict([[256]]))
    assert 11.5 < low < 13.1 < value < high < 18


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
    times = [0.0695, 5.97, 18.02, 0.0437, 4.553, 12.96, 0.0239, 3.517, 9.123]
    models = fitted(grid(lambda ranks, size: times, ranks=[8, 16, 32], size=[1, 4, 16]))
    assert models.predict([[32, 256]]).value[0, 0] > 5 * 9.123


def test_a_noisy_rising_term_takes_over(grid):
    models = fitted(noisy(grid, lambda p: 1 + (p / 32) ** 2, 60, 0.05))
    assert np.median(np.abs(models.predict([[256]]).value / 65 - 1)) < 0.15


def test_one_steep_step_does_not_set_the_pace(grid):
    curves = {"jump": lambda p: [1, 1.02, 0.99, 1.01, 3], "wall": lambda p: [13, 6.5, 3.3, 1.6, 1.55]}
    jump, wall = fitted(grid(curves, p=P)).predict([[256]]).value[:, 0]
    assert 3 <= jump < 3 * 3  # and not 3 x 3 x 3
    assert wall < 2 * 1.55


def test_other_laws_that_fit_are_listed(grid):
    model = fitted(grid(lambda p: [13.1, 7.2, 3.9, 2.35], p=P[:4])).describe(0)
    assert model.alternatives and model.formula not in model.alternatives
