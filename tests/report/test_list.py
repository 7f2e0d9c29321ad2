from pathlib import Path

from simhpc.case.workload import shipped_workloads
from simhpc.machine.description import load_machine


def by_name(rows):
    return {row["name"]: row for row in rows}


def test_everything_shipped_is_listed_and_can_be_described(cli):
    listed, printed = cli("list", "--json").json, cli("list").out
    assert {"bgq", "tsubame3"} <= set(by_name(listed["machines"]))
    assert set(by_name(listed["workloads"])) == set(shipped_workloads())
    for one in listed["machines"] + listed["workloads"]:
        assert one["name"] in printed and one["description"] in cli("list", one["name"]).out


def test_a_machine_file_is_resolved_into_values_that_set_reads_back(cli, tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "tsubame3"\n[network]\nlink_bandwidth = "200 Gb/s"\n')
    values = by_name(cli("list", tmp_path / "mine.toml", "--json").json["values"])
    assert (values["network.link_bandwidth"]["value"], values["network.link_bandwidth"]["text"]) == (25e9, "25 GB/s")
    assert values["node.l1.size"]["text"] == "32 KiB"
    mine = load_machine(tmp_path / "mine.toml")
    assert load_machine("tsubame3").changed({key: row["text"] for key, row in values.items()}).node == mine.node


def test_a_workload_shows_defaults_descriptions_and_control_points(cli, tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "apoa1"\n[settings]\ncutoff = 11\n')
    found = cli("list", tmp_path / "mine.toml", "--json").json
    settings = by_name(found["settings"])
    assert (settings["cutoff"]["value"], settings["decomp_away"]["value"]) == (11, "auto")
    assert all(row["description"] for row in settings.values())
    few = cli("list", "apoa1", "--cores", 16, "--json").json
    assert by_name(few["control_points"])["pme_pencils"] != by_name(found["control_points"])["pme_pencils"]


def test_own_code_is_described(cli):
    printed = cli("list", Path(__file__).parent / "fixtures" / "ring.py").out
    assert "4000" in printed and "1, 2, 4, 8, 32" in printed


def test_an_unknown_name_gets_the_nearest(cli):
    refused = cli("list", "tsubame")
    assert refused.code == 2 and "did you mean tsubame3" in refused.err
