"""`--model`: a user's own formula."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import log2

import simhpc
from simhpc.errors import InputError
from simhpc.modeling.form.expression import parse

RANKS = [4, 8, 16, 32, 64, 128]


@pytest.mark.parametrize(
    ("form", "law", "formula"),
    [
        ("a + b/p", lambda ranks: 2 + 100 / ranks, "2 + 100 / ranks"),
        ("T = a/Ranks + b log p", lambda ranks: 100 / ranks + 0.5 * log2(ranks), "100 / ranks + 0.5 * log2(ranks)"),
        ("a p^b + c", lambda ranks: 3e-6 * ranks**1.7 + 1e-4, "3e-06 * ranks^1.7 + 0.0001"),
        ("t1*(s + (1-s)/p)", lambda ranks: 5e4 * (0.02 + 0.98 / ranks), "50000 * (0.02 + (1 - 0.02) / ranks)"),
        ("a + b·p²", lambda ranks: 2e4 - ranks**2, "20000 - 1 * ranks^2"),
        ("max(a/p, b)", lambda ranks: np.maximum(300 / ranks, 7), "max(300 / ranks, 7)"),
        ("a exp(-b p) + 1e-1", lambda ranks: 9 * np.exp(-0.03 * ranks) + 0.1, "9 * exp(-0.03 * ranks) + 0.1"),
    ],
)
def test_a_form_gets_its_coefficients(grid, form, law, formula):
    result = simhpc.fit(grid(law, ranks=RANKS), model=form, predict="ranks=100")
    assert result.models.formula[0] == formula
    assert result.predictions.value[0] == pytest.approx(law(100), rel=1e-5)


def test_a_form_of_two_parameters_is_stored_and_rerun(cli, grid, tmp_path):
    grid(lambda ranks, size: 1 + 3 * size**2 / ranks, ranks=RANKS, size=[1, 2, 3]).to_csv(
        tmp_path / "runs.csv", index=False
    )
    result = cli("fit", tmp_path / "runs.csv", "--model", "a + b size^k/p", "--out", tmp_path / "a", "--json").json
    assert result["models"][0]["coefficients"] == pytest.approx({"a": 1, "b": 3, "k": 2})
    assert cli("rerun", tmp_path / "a", "--json").json["same"]


def test_the_interval_of_a_true_form_covers_nine_runs_in_ten(grid):
    table = grid({f"f{k:03}": lambda ranks: 2 + 100 / ranks for k in range(600)}, ranks=[*RANKS, 1024])
    table["value"] *= np.random.default_rng(0).normal(1, 0.03, len(table))
    predicted = simhpc.fit(table[table.ranks < 1024], model="a + b/p", predict="ranks=1024").predictions
    both = predicted.merge(table[table.ranks == 1024], on="callpath")
    assert both.value_y.between(both.low, both.high).mean() == pytest.approx(0.9, abs=0.04)


def test_a_wrong_form_is_pointed_out(grid):
    assert "misses the runs" in simhpc.fit(grid(lambda ranks: ranks**2, ranks=RANKS), model="a + b/p").models.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "a + b/n"}, "lacks ranks"),
        ({"model": "1 + 2/p"}, "coefficients to fit"),
        ({"model": "a + * b/p"}, "is no formula"),
        ({"model": "a + sqr(p)"}, "did you mean sqrt"),
        ({"model": "__import__('os').sep + a/p"}, "is no formula"),
        ({"model": "(" * 200 + "p" + ")" * 200}, "limit"),
        ({"model": "a + b/p + c p + d p^2 + e p^3 + f p^4 + g p^5"}, "--model needs 7 distinct values"),
        ({"model": "a + b/p", "method": "extrap"}, "leave out --method"),
    ],
)
def test_mistakes_name_their_cure(grid, options, message):
    with pytest.raises(InputError, match=message):
        simhpc.fit(grid(lambda ranks: ranks, ranks=RANKS), **options)


@given(st.lists(st.sampled_from([*"abp()+-*/^,.= 29'[", "log", "max", "1e999", "lambda", "²"]), max_size=12))
def test_any_text_is_parsed_or_refused(parts):
    try:
        form = parse("".join(parts), ["ranks"])
    except InputError:
        return
    assert "ranks" in form.text([1.0] * len(form.coefficients))
