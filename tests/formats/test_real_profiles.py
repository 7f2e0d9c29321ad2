"""Other people's files against dumps and tables that were made without our readers."""

import json

import numpy as np
import pandas as pd
import pytest

from simhpc.formats.measurements import read_measurements


def agree(found, expected, keys, rtol=1e-9):
    found, expected = (table.sort_values([*keys, "value"]) for table in (found, expected))
    assert found[keys].to_numpy().tolist() == expected[keys].to_numpy().tolist()
    np.testing.assert_allclose(found["value"], expected["value"], rtol=rtol)


def test_blast_against_cubes_own_dump(data):
    folder = data / "cubex-bgq" / "blast.p64.r1"
    found = read_measurements(folder).table
    dump = pd.read_csv(folder / "excl.csv", skipinitialspace=True).groupby("Cnode ID").mean()
    assert set(found["ranks"]) == {64}
    assert found["metric"].nunique() == 9
    for metric, rows in found.groupby("metric"):
        np.testing.assert_allclose(rows["value"], dump[metric], rtol=1e-5)  # The dump has six digits.


def test_other_cube_profiles(data):
    matmul = read_measurements(data / "cubex-matmul-series")
    assert matmul.parameters == ["x"]
    assert sorted(set(matmul.table["x"])) == [1, 10, 25, 50, 100, 250, 500, 1000, 2000]
    kripke = read_measurements(data / "cubex-bgq" / "kripke.p8.d2.g32.r1").table
    assert kripke.query("callpath == 'PARALLEL->MPI_Init' and metric == 'visits'").to_numpy()[0, [0, -1]].tolist() == [
        8,
        1,
    ]


def test_pprof_against_the_decoded_table(data):
    found = read_measurements(data / "npb-tsubame3-tau" / "pprof").table
    table = pd.read_csv(data / "npb-tsubame3-tau" / "profile_mean.csv", comment="#")
    table = table.assign(
        callpath=table["function"], time=table.exclusive_ms / 1e3, inclusive_time=table.inclusive_ms / 1e3
    )
    keys = ["benchmark", "class", "ranks", "callpath"]
    agree(found, table.melt(keys, ["time", "inclusive_time", "calls"], "metric"), [*keys, "metric"])


def test_cali_against_the_decoded_table(data):
    found = read_measurements(data / "lulesh-quartz-caliper")
    assert (found.parameters, found.labels, len(found.warnings)) == (["ranks", "problem_size"], [], 1)
    table = pd.read_csv(data / "lulesh-quartz-caliper" / "regions.csv", comment="#")
    names = {"avg_s": "inclusive_time", "min_s": "inclusive_time_min", "max_s": "inclusive_time_max"}
    table = table.rename(columns=names).assign(callpath=table.region.str.replace("/", "->"), problem_size=table["size"])
    keys = ["ranks", "problem_size", "callpath"]
    agree(found.table.query("metric != 'time'"), table.melt(keys, list(names.values()), "metric"), [*keys, "metric"])


def test_caliper_json(data):
    found = read_measurements(data / "lulesh-caliper-json")
    assert (found.parameters, found.warnings) == (["ranks"], [])
    assert sorted(set(found.table["ranks"])) == [side**3 for side in range(1, 9)]
    raw = json.loads((data / "lulesh-caliper-json" / "lulesh-annotation-profile-27cores.json").read_text())
    main_s = np.mean([row[0] for row in raw["data"] if row[3] == 0]) / 1e6
    run = found.table.query("ranks == 27")
    assert run.query("callpath == 'main' and metric == 'inclusive_time'")["value"].item() == pytest.approx(main_s)
    assert run.query("metric == 'time'")["value"].sum() == pytest.approx(main_s)


def test_tau_exclusive_times_add_up_to_the_whole(data):
    found = read_measurements(data / "tau-profile-cpi")
    assert (set(found.table["ranks"]), found.warnings) == ({4}, [])
    whole = [float(path.read_text().split("\n")[2].split()[5]) for path in (data / "tau-profile-cpi").glob("profile.*")]
    assert found.table.query("metric == 'time'")["value"].sum() == pytest.approx(np.mean(whole) / 1e6)


def test_relearn(data):
    found = read_measurements(data / "relearn-extrap")
    assert (found.parameters, found.table["callpath"].nunique(), len(found.table)) == (["p", "n"], 14, 700)
    assert found.table.query("callpath == 'main()' and p == 32 and n == 5000")["value"].tolist() == [406.498, 405.58]


@pytest.mark.parametrize(
    ("name", "parameters", "labels"),
    [
        ("npb-tsubame3-tau/profile_mean.csv", ["ranks"], ["benchmark", "class"]),
        ("npb-tsubame3-tau/prediction_sets.csv", ["ranks"], ["set"]),
        ("lulesh-quartz-caliper/regions.csv", ["ranks", "size"], []),
        ("sweeps-tsubame3-tau/ft.csv", ["ranks", "iterations", "size"], []),
        ("tables/csd3_skl_opa_imb_alltoall.csv", ["ranks", "bytes"], []),
        ("tables/bgq_namd_dhfr_pics.csv", ["cores"], []),
    ],
)
def test_real_tables(data, name, parameters, labels):
    found = read_measurements(data / name)
    assert (found.parameters, found.labels) == (parameters, labels)
    assert len(found.table) == len(pd.read_csv(data / name, comment="#")) * found.table["metric"].nunique()


def test_mixed_profiles_in_a_table_are_named(data):
    found = read_measurements(data / "npb-tsubame3-tau" / "calls.csv")
    assert "wrong_rank_count" not in set(found.table["status"])
    assert "cg B wrong_rank_count ranks=4 profiled_ranks=8" in found.warnings[0]
