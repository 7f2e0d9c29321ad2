import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simhpc
from simhpc.errors import InputError
from simhpc.modeling.question import parse_points
from simhpc.results import folders

RANKS = [8, 16, 32, 64, 128]
CURVES = {"solve": lambda ranks: 2 + 1000 / ranks, "gather": lambda ranks: 0.01 * ranks, "init": lambda ranks: 0.5}


@pytest.fixture
def runs(grid, tmp_path):
    grid(CURVES, ranks=RANKS).to_csv(tmp_path / "runs.csv", index=False)
    return tmp_path / "runs.csv"


@pytest.fixture
def sweep(grid):
    table = grid(lambda ranks, size: 1 + 100 * size / ranks, ranks=RANKS, size=[1, 4, 16])
    return table.assign(**{"class": table["size"].map({1: "A", 4: "B", 16: "C"}), "machine": "small"})


def values(result):
    return result.predictions["value"].tolist()


def test_json_ranks_the_functions_and_has_what_a_report_needs(cli, runs):
    result = cli("fit", runs, "--predict", "ranks=256", "--predict", "ranks=1000", "--json").json
    assert [model["callpath"] for model in result["models"]] == ["gather", "solve", "init"]
    solve = result["models"][1]
    assert (solve["metric"], solve["formula"]) == ("time", "2 + 1000 / ranks")
    last = solve["predictions"][1]
    assert last["point"] == {"ranks": 1000}
    assert last["low"] <= last["value"] == pytest.approx(3)
    assert solve["measured"] == {"points": [[p] for p in RANKS], "value": [2 + 1000 / p for p in RANKS]}
    assert (result["curve"]["x"][0], result["curve"]["x"][-1]) == (8, 1000)
    assert solve["curve"]["high"] == pytest.approx([2 + 1000 / p for p in result["curve"]["x"]], rel=1e-3)


def test_the_terminal_shows_the_ranking(cli, runs):
    out = cli("fit", runs, "--predict", "ranks=1000", "--top", 2).out
    assert out.index("gather") < out.index("2 + 1000 / ranks")
    assert "init" not in out
    assert "gather is predicted to have the most time" in out
    assert "can't decide" not in out
    assert "Add --predict ranks=VALUE" in cli("fit", runs).out
    assert "turns negative" in cli("fit", runs, "--predict", "ranks=1000", "--method", "extrap").out


def test_other_metrics_get_one_line_unless_they_are_asked_for(cli, grid, tmp_path):
    calls = grid({"recv": lambda ranks: ranks, "send": lambda ranks: 2 * ranks, "idle": lambda ranks: 0}, ranks=RANKS)
    pd.concat([calls.assign(metric="calls"), grid(CURVES, ranks=RANKS)]).to_csv(tmp_path / "runs.csv", index=False)
    first, asked, whole = (
        cli("fit", tmp_path / "runs.csv", "--predict", "ranks=1000", *words).out
        for words in ([], ["--metric", "calls"], ["--top", 0])
    )
    assert first.startswith("At ranks=1000, gather is predicted to have the most time")
    assert [[name in out for name in ("send", "recv", "idle")] for out in (first, asked, whole)] == [
        [True, False, False],
        [True, True, False],
        [True, True, True],
    ]


def test_it_says_when_the_data_cannot_decide(cli, grid, tmp_path):
    curves = {"a\x1b[31m": lambda ranks: [3, 9, 4, 11, 7], "b": lambda ranks: [8, 3, 10, 5, 7]}
    grid(curves, ranks=RANKS).to_csv(tmp_path / "wild.csv", index=False)
    out = cli("fit", tmp_path / "wild.csv", "--predict", "ranks=4096").out
    assert "the data can't rule out" in " ".join(out.split())
    assert "?  The data can't decide" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("base", "option"),
    [
        ([], ["--method", "cache-miss"]),
        ([], ["--measure", "median"]),
        ([], ["--where", "ranks=8,16,32"]),
        ([], ["--metric", "calls"]),
        (["--method", "call-count"], ["--variant", "printed"]),
        (["--method", "extrap"], ["--negative-exponents"]),
        (["--method", "extrap"], ["--modeler", "refining"]),
        (["--method", "extrap"], ["--modeler", "segmented"]),
        (["--method", "extrap"], ["--no-logarithms"]),
        (["--method", "extrap"], ["--poly-exponents", "-1,1/2"]),
        (["--method", "extrap"], ["--log-exponents", "3"]),
        (["--method", "extrap", "--log-exponents", "3"], ["--retain-default-exponents"]),
    ],
)
def test_every_option_changes_the_models(cli, grid, tmp_path, base, option):
    table = grid(
        {"solve": CURVES["solve"], "tree": lambda ranks: np.log2(ranks), "odd": lambda ranks: [1, 1, 90, 9, 900]},
        ranks=RANKS,
    )
    pd.concat([table, table, table.assign(value=2 * table.value), table.assign(metric="calls")]).to_csv(
        tmp_path / "runs.csv", index=False
    )
    before, after = (cli("fit", tmp_path / "runs.csv", *words, "--json").json for words in (base, base + option))
    assert [model["formula"] for model in before["models"]] != [model["formula"] for model in after["models"]]


def test_a_saved_result_can_be_rerun_and_is_not_overwritten(cli, runs, sweep, tmp_path):
    printed = cli("fit", runs, "--predict", "ranks=512", "--method", "extrap", "--out", tmp_path / "a", "--json").json
    assert cli("fit", runs, "--out", tmp_path / "a").code == 2
    assert folders.load(tmp_path / "a").result == printed
    simhpc.fit(sweep, predict={"ranks": np.int64(512), "class": "D"}).save(tmp_path / "b")
    for folder in ("a", "b"):
        assert cli("rerun", tmp_path / folder, "--json").json["same"]


@pytest.mark.parametrize("name", ["runs.txt", "runs.json", "tidy.csv"])
def test_an_export_fits_as_its_source_did(cli, runs, tmp_path, name):
    assert cli("fit", runs, "--export", tmp_path / name).code == 0
    assert simhpc.fit(tmp_path / name).models.formula.tolist() == simhpc.fit(runs).models.formula.tolist()
    assert "exists already" in cli("fit", runs, "--export", tmp_path / name).err
    assert "is an input" in cli("fit", runs, "--export", runs, "--overwrite").err


def test_an_export_names_what_extrap_could_not_read(cli, grid, tmp_path):
    grid(CURVES, ranks=RANKS)[1:].to_csv(tmp_path / "gaps.csv", index=False)
    assert "leaves out solve (time)" in cli("fit", tmp_path / "gaps.csv", "--export", tmp_path / "out.txt").err


@pytest.mark.parametrize(
    "point",
    [
        {"ranks": 1024, "class": "D"},
        "RANKS=1024, size=256",
        ["ranks=1024", "class=d"],
        "ranks=1024,size=256,machine=small",
    ],
)
def test_a_class_is_a_name_for_its_size(sweep, point):
    assert values(simhpc.fit(SimpleNamespace(table=sweep), predict=point)) == pytest.approx([26])


def test_classes_have_sizes_without_a_size_column(sweep):
    table = sweep[sweep.ranks == 64].drop(columns="size")
    assert values(simhpc.fit(table, predict="class=D")) == pytest.approx([401])


def test_other_labels_and_switches_split_the_series(grid):
    table = grid(lambda ranks, cached: (1 + cached) * ranks, ranks=RANKS, cached=[0, 1])
    table = pd.concat([table.assign(benchmark="lu"), table.assign(benchmark="mg", value=10 * table.value)])
    result = simhpc.fit(table, predict={"ranks": 1000})
    assert values(result) == pytest.approx([1000, 2000, 10000, 20000])
    assert result.to_json()["models"][3]["labels"] == {"benchmark": "mg", "cached": 1}
    assert values(simhpc.fit(table, predict="ranks=1000,cached=1", where={"benchmark": "MG"})) == pytest.approx([20000])


def test_a_paper_follows_the_parameter_that_is_extrapolated(sweep):
    result = simhpc.fit(sweep, predict="class=D", method="call-count")
    assert values(result) == pytest.approx([1 + 25600 / ranks for ranks in RANKS])
    assert values(simhpc.fit(sweep, predict="ranks=1000,class=B", method="cache-miss")) == pytest.approx([1.4])


def test_a_parameter_that_follows_from_another_is_left_out(grid):
    table = grid(CURVES["solve"], ranks=RANKS).assign(nodes=lambda table: table.ranks // 8)
    result = simhpc.fit(table, predict="ranks=1000")
    assert values(result) == pytest.approx([3])
    assert "nodes follows from ranks" in result.warnings[0]
    assert values(simhpc.fit(table, predict="nodes=125")) == pytest.approx([3])
    assert result.predict({"ranks": [500, 2000]})["value"].tolist() == pytest.approx([4, 2.5])
    with pytest.raises(InputError, match="can't be told apart"):
        simhpc.fit(table, predict="ranks=1000,nodes=2")


def test_gaps_and_nan_name_their_series(grid):
    table = grid(CURVES, ranks=RANKS)
    table.loc[0, "value"] = np.nan
    result = simhpc.fit(table[(table.callpath != "init") | (table.ranks > 32)], predict="ranks=1000")
    assert values(result) == pytest.approx([10, 3])
    assert "NaN or infinite were left out of solve (time)" in result.warnings[0]
    assert "too few points to fit init (time)" in result.warnings[1]
    with pytest.raises(InputError, match=r"too few points to fit gather \(time\)"):
        simhpc.fit(table[table.ranks > 32])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predict": "ranks=512"}, "write --predict ranks=512,size=16, or keep one value with --where size=16"),
        ({"predict": "rank=512"}, "did you mean ranks"),
        ({"predict": "p=512"}, "write --predict ranks="),
        ({"predict": "512"}, "expected NAME=VALUE"),
        ({"predict": "ranks=1,024"}, "expected NAME=VALUE"),
        ({"predict": "ranks=-4,size=1"}, "positive number"),
        ({"predict": "ranks=nan,size=1"}, "positive number"),
        ({"predict": "ranks=4,class=Z"}, "size is not known"),
        ({"predict": "ranks=4,class=A,size=4"}, "both as"),
        ({"predict": "ranks=4,size=256", "where": {"class": "B"}}, "every run has size = 4"),
        ({"where": {"ranks": 7}}, "there are 8, 16, 32, 64, 128"),
        ({"where": {"ranks": 8, "size": 1}}, "no parameter varies"),
        ({"metric": "tiem"}, "did you mean time"),
        ({"method": "extra-p"}, "did you mean extrap"),
        ({"measure": "mode"}, "unknown measure"),
        ({"negative_exponents": True}, "add --method extrap"),
        ({"modeler": "refining"}, "add --method extrap"),
        ({"method": "extrap", "modeler": "segmented"}, "the segmented modeler fits one parameter"),
        ({"method": "extrap", "modeler": "refining", "negative_exponents": True}, "finds its own exponents"),
        ({"variant": "printed"}, "add --method call-count"),
        ({"method": "extrap", "poly_exponents": "1/0"}, "--poly-exponents"),
    ],
)
def test_mistakes_name_their_cure(sweep, options, message):
    with pytest.raises(InputError, match=message):
        simhpc.fit(sweep, **options)


@given(st.text("ranks=size,0129.e- ", max_size=24))
def test_any_point_parses_or_is_refused(text):
    try:
        points = parse_points(text)
    except InputError:
        return
    assert points
    assert all(key and value for point in points for key, value in point.items())


def test_the_example_runs_without_the_simulator():
    example = Path(__file__).parents[2] / "examples" / "fit_strong_scaling.py"
    code = f"import runpy, sys; runpy.run_path({str(example)!r}); assert 'numba' not in sys.modules"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert out.splitlines()[-1].startswith("alltoall dominates")


def test_parameter_columns_can_be_named(cli, tmp_path):
    rows = [f"{ranks},{depth},{ranks * depth}" for ranks in RANKS for depth in (1, 2, 3)]
    (tmp_path / "wide.csv").write_text("\n".join(["ranks,bytes,time", *rows]))
    guessed, named = (
        cli("fit", tmp_path / "wide.csv", *words, "--json").json for words in ([], ["--parameters", "bytes"])
    )
    assert guessed["parameters"] != named["parameters"] == ["bytes"]


def test_limits(grid):
    with pytest.raises(InputError, match=r"solve time: value = 1e\+200 is outside the limits"):
        simhpc.fit(grid(lambda ranks: 1e200, ranks=RANKS))
    with pytest.raises(InputError, match="1501 distinct points"):
        simhpc.fit(grid(lambda ranks: ranks, ranks=range(1, 1502)))
    with pytest.raises(InputError, match="auto needs positive values of depth"):
        simhpc.fit(grid(lambda depth: depth, depth=range(5)))


def test_many_labels_get_one_line_each(cli, grid, tmp_path):
    table = pd.concat(grid(CURVES, ranks=RANKS).assign(benchmark=f"app{number}") for number in range(12))
    table.to_csv(tmp_path / "runs.csv", index=False)
    out = cli("fit", tmp_path / "runs.csv", "--predict", "ranks=1000").out
    _, table = out.split("\n\n", 1)  # after the verdict
    assert (table.count("gather"), table.count("solve")) == (12, 0)
