"""What `fit` says beside its models: units, efficiency, the comparable run and the run to measure next."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simhpc

RANKS = [1, 2, 4, 8, 16]


def amdahl(ranks):
    return 1 + 99 / ranks


def test_scaling_stops_paying_where_amdahls_law_says(grid):
    table = grid({"serial": lambda ranks: 1, "parallel": lambda ranks: 99 / ranks}, ranks=RANKS)
    (scaling,) = simhpc.fit(table).scaling
    assert (scaling["kind"], scaling["pays_up_to"], scaling["fastest_at"]) == ("strong", 43, None)  # 100 / 0.7 - 99
    assert scaling["measured"]["speedup"][-1] == pytest.approx(100 / amdahl(16), rel=1e-3)
    assert simhpc.fit(table, efficiency="90%").scaling[0]["pays_up_to"] == 12
    assert simhpc.fit(table, efficiency=0.1).scaling[0]["pays_up_to"] is None


def test_a_total_is_not_added_to_its_parts(grid):
    table = grid({"Total": lambda ranks: 1000 / ranks + ranks, "solve": lambda ranks: 1000 / ranks}, ranks=RANKS)
    (scaling,) = simhpc.fit(table).scaling
    assert (scaling["callpath"], scaling["fastest_at"]) == ("Total", 32)


def test_the_whole_is_told_from_its_parts_among_columns():
    ranks = np.array(RANKS)
    table = pd.DataFrame({"ranks": ranks, "compute time": 99 / ranks, "io time": 1.0, "total time": amdahl(ranks)})
    (scaling,) = simhpc.fit(table).scaling
    assert (scaling["metric"], scaling["pays_up_to"]) == ("total_time", 43)


def test_weak_scaling_has_its_own_efficiency(grid):
    (scaling,) = simhpc.fit(grid(lambda ranks: 10 + np.log2(ranks), ranks=RANKS)).scaling
    assert (scaling["kind"], scaling["pays_up_to"]) == ("weak", 19)  # 2^(10 / 0.7 - 10)


def test_sizes_and_counts_have_no_efficiency(grid):
    assert not simhpc.fit(grid(lambda size: size, size=RANKS)).scaling
    assert not simhpc.fit(grid(amdahl, ranks=RANKS).assign(metric="calls")).scaling


def test_a_rate_is_fitted_as_the_time_that_it_stands_for():
    nodes = np.array(RANKS)
    result = simhpc.fit(pd.DataFrame({"nodes": nodes, "ns/day": 100 / amdahl(nodes)}), predict="nodes=1000")
    assert result.models.formula[0] == "1 / (0.01 + 0.99 / nodes)"
    assert result.predictions.loc[0, ["value", "unit"]].tolist() == [pytest.approx(100 / amdahl(1000)), "ns/day"]
    assert result.scaling[0]["pays_up_to"] == 43
    assert simhpc.fit(pd.DataFrame({"nodes": nodes, "ns/day": 3 * nodes})).models.formula[0] == "3 * nodes"


@pytest.mark.parametrize(("ranks", "allowed"), [(RANKS, [32, 64, 128, 256]), ([1, 8, 27, 64], [125, 216, 343])])
def test_the_next_run_is_like_the_others_and_narrows_the_interval(grid, ranks, allowed):
    def fitted(ranks):
        table = grid(lambda ranks: 100 / ranks**0.8 * (1 + 0.04 * np.sin(3 * ranks)), ranks=ranks)
        return simhpc.fit(table, predict="ranks=512")

    advice = fitted(ranks).next_run
    assert advice["point"]["ranks"] in allowed
    after = fitted([*ranks, advice["point"]["ranks"]]).predictions
    assert after.high[0] / after.low[0] == pytest.approx(advice["expected_interval_factor"], rel=0.3)
    assert advice["expected_interval_factor"] < advice["interval_factor"]


def test_an_exact_law_needs_no_further_run(grid):
    assert simhpc.fit(grid(amdahl, ranks=RANKS), predict="ranks=512").next_run is None


def test_the_terminal_and_the_page_have_units_and_the_comparable_run(cli, grid, tmp_path):
    table = grid(lambda ranks, size: size * amdahl(ranks), ranks=RANKS, size=[1, 10, 100])
    table.to_csv(tmp_path / "runs.csv", index=False)
    out = cli("fit", tmp_path / "runs.csv", "--predict", "ranks=99,size=10", "--out", tmp_path / "a").out
    page = Path(cli("report", tmp_path / "a", "--json").json["report"]).read_text()
    for text in " ".join(out.split()), page:
        assert "is 20 s (90% interval" in text and "time (s)" in text
        assert "71.9" in text and "719" not in text.split("Took")[0]
        assert "beyond about ranks=43" in text
    assert "Plot: Speed-up" in page and "Plot: Parallel efficiency" in page


def test_a_sweeps_idle_time_is_ranked():
    swept = simhpc.sweep("dhfr", machine="bgq", cores=[128, 256, 512], workers=0)
    times = swept.table[swept.table.metric == "time"].groupby("ranks").value.sum()
    assert times.tolist() == pytest.approx(swept.times.total_s.tolist())
    fitted = simhpc.fit(swept, predict="ranks=4096")
    assert (fitted.models.callpath[0], fitted.scaling[0]["metric"]) == ("(idle and overhead)", "run_time")
