import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simhpc
from simhpc.errors import InputError
from simhpc.formats.measurements import read_measurements
from simhpc.runtime.job import no_progress
from simhpc.studies.sweep.plan import plan_sweep

LINK = "machine.network.link_bandwidth"


def here(workload, **options):
    return simhpc.sweep(workload, **{"machine": "bgq", "workers": 0} | options)


def test_values_are_those_of_run_as_means_per_rank():
    table = here("npb-cg", cores=[4, 8], settings={"class": "s"}, seed=3).table
    run = simhpc.run("npb-cg", machine="bgq", cores=8, settings={"class": "S"}, seed=3)
    assert list(table) == ["ranks", "class", "callpath", "metric", "value"]
    values = table[table.ranks == 8].set_index(["callpath", "metric"]).value
    assert values.index.is_unique
    busy = run.profile.window.busy
    imbalance = busy.max() - busy.mean()
    assert values["(run)"].to_dict() == pytest.approx(
        {"run_time": run.time_s, "step_time": run.step_ms / 1e3, "total_time": run.total_s, "shortcut_error": 0}
        | {"busy_time": run.utilization * run.time_s, "overhead_time": run.overhead * run.time_s}
        | {"imbalance_time": imbalance, "waiting_time": run.idle * run.time_s - imbalance},
        abs=1e-9 * run.time_s,
        rel=1e-6,
    )
    assert values[:, "time"].sum() == pytest.approx(run.total_s)
    for row in run.functions.to_dict("records"):
        counts = {name: row[name] / 8 for name in ("calls", "bytes_sent", "l1_misses", "l2_misses")}
        assert values[row["name"]].to_dict() == pytest.approx(counts | {"time": row["exclusive_s"] / 8})


def test_a_message_driven_workload_keeps_auto_apart_from_what_it_resolves_to():
    times = here("dhfr", cores=16, settings={"decomp_away": "auto,0", "unload_pme": False}).times
    assert times.decomp_away.tolist() == ["auto", "0"]
    assert times.unload_pme.tolist() == ["false", "false"]
    assert times.step_s[0] == pytest.approx(simhpc.run("dhfr", machine="bgq", cores=16).step_ms / 1e3)


def test_classes_get_their_sizes():
    def labels(classes):
        return plan_sweep("npb-cg", "bgq", 8, {"Class": classes}, no_progress).labels

    assert [(label["class"], label["size"]) for label in labels("a,B,C,D")] == [
        *zip("ABCD", [1, 4, 16, 256], strict=True)
    ]
    assert [list(label) for label in labels("S,A")] == [["ranks", "class"]] * 2


def test_machine_values_are_in_si_units_and_fit_predicts_from_them(tmp_path):
    settings = {LINK: "0.25 GB/s, 500MB/s,8Gb/s,2e9", "bytes": 1 << 20, "ranks_per_node": 1}
    result = here("pingpong", cores=np.array([2]), settings=settings, steps=2, out=tmp_path / "links.csv")
    assert pd.read_csv(result.out)[LINK].unique().tolist() == [0.25e9, 0.5e9, 1e9, 2e9]
    truth = simhpc.run("pingpong", machine="bgq", cores=2, settings=settings | {LINK: "4 GB/s"}, steps=2).time_s
    for source in result, result.out:
        fitted = simhpc.fit(source, predict={LINK: 4e9}, metric="run_time")
        assert fitted.predictions.value[0] == pytest.approx(truth, rel=0.05)


def test_commas_in_brackets_belong_to_a_value():
    labels = plan_sweep("halo3d", "bgq", 8, {"machine.network.torus.shape": "[2,2,2],4x2"}, no_progress).labels
    assert [label["machine.network.torus.shape"] for label in labels] == ["2x2x2", "4x2"]


def test_awkward_names_survive_the_file(ring):
    ring.sweep(settings={"repeat": [1, 2], "value": range(2)})
    read = read_measurements([ring.out])
    assert read.parameters == ["ranks", "setting.repeat", "setting.value"]
    calls = read.table.query("callpath == '=1+1' and metric == 'calls'")
    assert (calls.value == 4 * calls["setting.repeat"]).all() and len(calls) == 8
    assert ",'=1+1," in ring.out.read_text()


def test_each_option_changes_the_result():
    def seconds(workload, **options):
        return here(workload, cores=4, **options).times.time_s[0]

    assert len({seconds("halo3d"), seconds("halo3d", seed=1), seconds("halo3d", steps=3)}) == 3
    drifting = {"settings": {"load_drift": 1, "balancer": "none"}, "steps": 60}
    assert seconds("dhfr", **drifting) != seconds("dhfr", shortcuts=False, **drifting)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--set", "byts=1,2"], "did you mean bytes"),
        (["--set", "bytes=1,lots"], "'lots'"),
        (["--set", "bytes=1,000"], "thousands marks"),
        (["--set", "bytes=1024,1_024"], "are the same"),
        (["--set", f"{LINK}=1GB/s,2GB/z"], "unknown bandwidth unit"),
        (["--set", "machine.network.latency=1,2us"], "1 has no unit"),
        (["--set", "machine.node.l1.size=16KiB,16384"], "are the same"),
        (["--set", "bytes=,"], "has no value"),
        (["--set", "bytes=1", "--set", "Bytes=2"], "twice"),
        (["--cores", "8,x"], "whole numbers"),
        (["--cores", "4"], "twice"),
        (["--cores", "0"], "from 1"),
        (["--cores", "600000", "--set", "ranks_per_node=16,1"], "at 600000 cores, ranks_per_node=1"),
        (["--set", "bytes=" + ",".join(map(str, range(5001)))], "limit is 10,000"),
        (["--memory", "8"], "with its unit"),
        (["--memory", "8 GiG"], "--memory"),
        (["--workers", "-1"], "count of processes"),
        (["--scheduler", "tcp://127.0.0.1:1"], "set them on the cluster"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_point(cli, ring, more, message):
    outcome = cli(*ring.command("well", *more))
    assert outcome.code == 2 and message in outcome.err
    assert not (ring.started() or ring.out.exists() or ring.kept.exists())


@given(
    st.sampled_from(["bytes", "compute", LINK]),
    st.text("0128.,[]() eKiBus/G-", max_size=12),
    st.text("048, .", max_size=4),
)
def test_any_list_gives_distinct_points_or_a_message(key, values, cores):
    for counts, settings in ((cores, {}), (4, {key: values})):
        try:
            labels = plan_sweep("halo3d", "bgq", counts, settings, no_progress).labels
        except InputError:
            continue
        assert 0 < len(labels) == len({tuple(label.values()) for label in labels})


def test_a_speed_up_never_compares_two_classes(cli):
    lines = cli("sweep", "npb-ep", "--machine", "bgq", "--cores", "2,4", "--set", "class=S,A", "--workers", 0).out
    speedups = [float(line.split()[-1]) for line in lines.splitlines() if line[:2] in ("S ", "A ")]
    assert speedups == pytest.approx([1, 2, 1, 2], rel=0.05) and "over 2 ranks" in lines


def test_the_command_prints_a_comparison_or_one_object(cli, ring):
    text = cli(*ring.command("well", "--set", "bytes=1000000,1000")).out
    result = cli(*ring.command("well", "--set", "bytes=1000000,1000", "--overwrite", "--json")).json
    assert (result["format"], result["complete"], result["finished"], result["out"]) == (1, True, 4, str(ring.out))
    assert len(result["table"]) == len(pd.read_csv(ring.out))
    slow, fast = (point["time_s"] for point in result["points"] if point["point"]["ranks"] == 32)
    row = next(line.split() for line in text.splitlines() if line.split()[:2] == ["1000", "32"])
    assert row[-1] == f"{slow / fast:.2f}" and slow > 2 * fast
