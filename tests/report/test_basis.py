"""A run for which nothing was calibrated says so."""

import pytest

import simhpc
from simhpc.case import make_case
from simhpc.case.basis import basis
from simhpc.machine.description import shipped_machines


def note(workload, machine, **settings):
    calibration = basis(make_case(workload, machine, 4, settings))["calibration"]
    assert calibration["calibrated"] == (calibration["note"] is None)
    return calibration["note"]


@pytest.mark.parametrize(
    ("workload", "machine", "expected"),
    [
        ("npb-ft", "tsubame3", None),
        ("stmv", "bgq", None),
        ("npb-ft", "bgq", "the workload's speed was fitted on tsubame3"),
        ("apoa1", "tsubame3", "Nothing was calibrated for apoa1 on tsubame3"),
        ("halo3d", "bgq", "fitted to other measurements"),
        ("npb-ft", "loggops", "The machine's constants were fitted on tsubame3"),
    ],
)
def test_the_shipped_pairs(workload, machine, expected):
    assert note(workload, machine) is None if expected is None else expected in note(workload, machine)


def test_a_changed_machine_is_no_longer_the_calibrated_one(tmp_path):
    (tmp_path / "tsubame3.toml").write_text('extends = "tsubame3"\nnode.clock = "2 GHz"')
    assert "Nothing was calibrated" in note("npb-ft", tmp_path / "tsubame3.toml")
    assert "as it is changed here" in note("npb-ft", "tsubame3", **{"machine.node.clock": 2e9})
    assert not note("npb-ft", "tsubame3", **{"machine.node.clock": 2.9e9, "machine.network.fat_tree.nodes": 9000})


def test_the_facts_come_from_the_files(tmp_path):
    machine, workload = tmp_path / "mine.toml", tmp_path / "work.toml"
    machine.write_text(shipped_machines()["bgq"].read_text().replace("[calibration]\napplications", "#"))
    assert "records no calibration" in note("apoa1", machine)
    machine.write_text('extends = "bgq"\nnode.clock = "2 GHz"\n[calibration]')
    workload.write_text('extends = "npb-ft"')
    assert note(workload, machine) and not note(workload, "tsubame3")
    workload.write_text('extends = "npb-ft"\ncalibrated_on = "mine"')
    assert note(workload, "tsubame3") and not note(workload, machine)


def test_calibrating_on_runs_counts_for_their_program_alone(tmp_path):
    (tmp_path / "runs.csv").write_text("workload,cores,time_s\nnpb-ep,2,30\nnpb-ep,4,15\n")
    result = simhpc.calibrate(tmp_path / "runs.csv", machine="bgq", out=tmp_path / "mine.toml")
    assert list(result.residuals.point) == ["npb-ep, 2 cores", "npb-ep, 4 cores"]
    for machine in result.machine, result.out:
        assert not note("npb-ep", machine) and note("npb-ft", machine) and note("apoa1", machine)


@pytest.mark.parametrize(("command", "options"), [("run", []), ("steer", ["--budget", 1])])
def test_the_terminal_and_the_page_say_so(cli, tmp_path, command, options):
    for machine, expected in ("tsubame3", True), ("bgq", False):
        folder = tmp_path / machine
        shown = cli(command, "dhfr", "--machine", machine, "--cores", 16, "--out", folder, *options).out
        assert cli("report", folder).code == 0
        for text in shown, (folder / "report.html").read_text():
            assert ("Nothing was calibrated for dhfr" in text) == expected
        assert simhpc.rerun(folder).same
