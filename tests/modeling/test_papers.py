import numpy as np
import pandas as pd
import pytest

from simhpc.errors import InputError
from simhpc.modeling import Method, fit_models
from simhpc.modeling.papers import rank_study, size_study

RANKS = [8, 16, 32, 64, 128, 256]


@pytest.mark.parametrize(
    ("method", "function", "family"),
    [
        (Method("call-count"), lambda p: 7, "linear"),
        (Method("call-count"), lambda p: 3 * p + 1, "linear"),
        (Method("call-count"), lambda p: 3 * p**0.5, "log"),
        (Method("call-count"), lambda p: 1 / (2 * p + 5), "inverse"),
        (Method("call-count"), lambda p: np.minimum(p, 32), "linear then constant"),
        (Method("call-count", variant="printed"), lambda p: 2 * np.log10(p) + 1, "log"),
        (Method("call-count", variant="printed"), lambda p: 90 / p + 2, "inverse"),
        (Method("call-count", variant="printed"), lambda p: 2 * np.minimum(p, 32) + 1, "linear then constant"),
        (Method("cache-miss"), lambda p: 900 - p / 2, "linear"),
        (Method("cache-miss"), lambda p: 900 / p + 4, "inverse"),
        (Method("cache-miss"), lambda p: np.log(p) / np.log(1.5) + 4, "log"),
        (Method("cache-miss"), lambda p: 500 * 1.04**-p + 20, "exponential"),
    ],
)
def test_each_family_finds_its_own_curve(grid, method, function, family):
    models = fit_models(grid(function, p=RANKS), parameters=["p"], method=method)
    assert models.describe(0).family == family
    assert models.predict([[1024]]).value[0, 0] == pytest.approx(function(1024.0), rel=1e-5)


def test_cache_miss_families_keep_their_signs(grid):
    table = grid({"a": lambda p: 100 - 90 / p, "b": lambda p: 100 - 5 * np.log(p)}, p=RANKS)
    models = fit_models(table, parameters=["p"], method="cache-miss")
    assert models.describe(0).family != "inverse"
    assert models.describe(1).family != "log"
    by_size = fit_models(grid(lambda size: size**0.5, size=[1, 4, 16]), parameters=["size"], method="cache-miss")
    assert by_size.describe(0).family == "linear"


def test_a_study_by_hand(grid):
    curves = {"flat": lambda ranks, size: 5, "bent": lambda ranks, size: np.where(ranks < 256, ranks, 512)}
    table = grid(curves, ranks=RANKS, size=[4])
    partial = grid({"partial": lambda ranks, size: 1}, ranks=RANKS[1:], size=[4])
    study = rank_study(pd.concat([table, partial]))
    assert study.average_error().loc["mean"].tolist() == pytest.approx([2, 25, 1, 50])
    times = pd.DataFrame({"ranks": RANKS, "class": "B", "time_s": 1024 / np.array(RANKS)})
    assert study.relative_cost(times)["mean"] == pytest.approx(500)
    with pytest.raises(InputError, match="no time_s for program at 8 ranks"):
        study.relative_cost(times[1:])
    with pytest.raises(InputError, match="target run"):
        rank_study(table, target=512)


@pytest.fixture(scope="module")
def calls(data):
    table = pd.read_csv(data / "npb-tsubame3-tau/calls.csv", comment="#")
    return table[table.status != "aborted"].rename(columns={"function": "callpath", "calls": "value"})


@pytest.mark.parametrize("number", [9, 10])
def test_published_errors_and_costs(data, calls, number):
    published = pd.read_csv(data / "tables/paper_callcount_error_cost.csv", comment="#")
    published = published[published.paper_table == number].set_index("benchmark")
    scored, costed = (
        (size_study(calls, training_ranks=256), size_study(calls)) if number == 9 else [rank_study(calls)] * 2
    )
    assert scored.average_error()["error_pct"].to_dict() == pytest.approx(
        published["mean_error_pct"].to_dict(), abs=1e-3
    )
    times = pd.read_csv(data / "tables/tsubame3_npb_time.csv", comment="#")
    assert costed.relative_cost(times).to_dict() == pytest.approx(published["relative_cost_pct"].to_dict(), rel=1e-5)


@pytest.mark.parametrize("number", [4, 5])
def test_published_family_shares(data, calls, number):
    published = pd.read_csv(data / "tables/paper_callcount_model_choice.csv", comment="#")
    published = published[(published.paper_table == number) & (published.share_pct > 0)]
    study = (
        size_study(calls, target=None) if number == 4 else rank_study(calls, training=2 ** np.arange(7), target=None)
    )
    ours = study.family_shares().set_index(["benchmark", "family"])
    if number == 5:  # this one row of the paper does not follow from the authors' profiles
        assert ours.loc["mg", "functions"].to_dict() == {"linear": 22, "log": 2}
        ours, published = ours.drop("mg"), published[published.benchmark != "mg"]
    assert len(ours) == len(published)
    for row in published.itertuples():
        found = ours.loc[
            row.benchmark, row.model if row.model in ("linear", "log", "inverse") else "linear then constant"
        ]
        if row.model != "linear":  # the paper cuts figures off, and gives linear the remainder
            assert int(found.share_pct) == row.share_pct
        assert 0 <= found.mape_min_pct - row.mape_min_pct < 0.1
        assert 0 <= found.mape_max_pct - row.mape_max_pct < 0.1


def test_the_printed_formulas_give_other_errors(calls):
    printed = Method("call-count", variant="printed")
    assert rank_study(calls, method=printed).average_error().loc["mean", "error_pct"] == pytest.approx(78.4, abs=0.05)
    assert size_study(calls).average_error().loc["mean", "error_pct"] == pytest.approx(13.71, abs=0.005)
