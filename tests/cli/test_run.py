"""The contract of `simhpc run`, and what it says to bad input."""

import re
import subprocess
import sys

import pytest

SMALL = ("--machine", "bgq", "--cores", 8)
KEYS = """time_s step_ms total_s diagnosis utilization idle overhead steps simulated_steps simulated_messages
engine_wall_s settings functions"""


@pytest.mark.parametrize("workload", ["dhfr", "halo3d"])
def test_json_has_the_contracts_keys_and_both_engines_give_the_same(cli, workload):
    fast, reference = (cli("run", workload, *SMALL, "--engine", name, "--json").json for name in ("fast", "simpy"))
    assert set(KEYS.split()) <= fast.keys()
    assert {"name", "calls", "exclusive_s", "bytes_sent", "l1_misses"} <= fast["functions"][0].keys()
    assert {"conditions", "solutions"} <= fast["diagnosis"].keys()
    assert fast.pop("engine_wall_s") != reference.pop("engine_wall_s")
    assert fast == reference


def test_machine_settings_are_resolved_and_reproduce_the_run(cli):
    given = "machine.network.link_bandwidth=1 GB/s", "machine.network.torus.shape=2x4", "ranks_per_node=1"
    first = cli("run", "halo3d", *SMALL, *(f"--set={one}" for one in given), "--json").json
    again = cli("run", "halo3d", *SMALL, *(f"--set={k}={v}" for k, v in first["settings"].items()), "--json").json
    assert first["settings"]["machine.network.link_bandwidth"] == 1e9
    assert first["time_s"] == again["time_s"] != cli("run", "halo3d", *SMALL, "--json").json["time_s"]


def test_the_seed_matters(cli):
    assert len({cli("run", "halo3d", *SMALL, "--seed", seed, "--json").json["time_s"] for seed in (1, 2, 2)}) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dhfrr", *SMALL], "did you mean dhfr"),
        (["missing.namd", *SMALL], "missing.namd"),
        ([".", *SMALL], ". is not a recording"),
        (["/dev/null", *SMALL], "not a regular file"),
        (["dhfr", "--machine", "bgp", "--cores", 8], "did you mean bgq"),
        (["dhfr", "--machine", "none.toml", "--cores", 8], "cannot read none.toml"),
        (["dhfr", "--machine", "bgq", "--cores", 0], "--cores 0"),
        (["dhfr", "--machine", "bgq", "--cores", 800_000], "at most 786,432 cores"),
        (["dhfr", *SMALL, "--set", "decomp_awy=1"], "did you mean decomp_away"),
        (["dhfr", *SMALL, "--set", "decomp_away=4"], "decomp_away"),
        (["dhfr", *SMALL, "--set", "decomp_away"], "expected KEY=VALUE"),
        (["dhfr", *SMALL, "--set", "ranks_per_node=65"], "runs 1 to 64"),
        (["dhfr", *SMALL, "--set", "network.latency=1us"], "did you mean machine.network.latency"),
        (["dhfr", *SMALL, "--set", "machine.network.latency=fast"], "not a time"),
        (["dhfr", *SMALL, "--set", "machine.network.fat_tree.nodes=4"], "the topology is torus"),
        (["dhfr", *SMALL, "--steps", 0], "--steps"),
        (["dhfr", *SMALL, "--seed", -1], "--seed"),
        (["dhfr", *SMALL, "--engine", "slow"], "unknown engine"),
    ],
    ids=str,
)
def test_bad_input_exits_with_2_and_one_message(cli, arguments, message):
    code, out, err = cli("run", *arguments, "--json")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_run_that_cannot_fit_is_refused_with_the_size_that_would(cli, monkeypatch):
    monkeypatch.setattr("simhpc.runtime.job.free_memory", lambda: 10**8)

    def refusal(workload, cores):
        code, _, err = cli("run", workload, "--machine", "bgq", "--cores", cores)
        assert code == 2
        return err.partition("100 MB is free; ")[2].strip()

    assert re.fullmatch("it would fit with up to about .* atoms", refusal("stmv20", 786_432))
    assert refusal("halo3d", 786_432) == "use fewer cores"  # The program can't even be recorded.
    fitting = re.fullmatch("it would fit with up to about (.*) cores", refusal("halo3d", 131_072))[1]
    assert cli("run", "halo3d", "--machine", "bgq", "--cores", fitting.replace(",", "")).code == 0


def test_a_workload_file_extends_a_preset_and_names_no_code(cli, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('format = 1\nextends = "dhfr"\n[settings]\ndecomp_away = 1\nranks_per_node = 2\n')
    result = cli("run", path, *SMALL, "--json").json
    assert (result["patch_grid"], result["nodes"]) == ([7, 3, 3], 4)
    path.write_text('app = "os"')
    assert "unknown app 'os'" in cli("run", path, *SMALL).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def mpi(comm, settings): pass", "takes no time"),
        ("def main(): pass", "must define one function"),
        ("SETTINGS = {'N': 1}\ndef mpi(comm, settings): pass", "lower-case"),
        ("SETTINGS = [1]\ndef mpi(comm, settings): pass", "must be a dict"),
    ],
)
def test_a_python_file_that_is_no_workload_gets_a_message(cli, tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    code, _, err = cli("run", tmp_path / "mine.py", *SMALL)
    assert (code, message in err) == (2, True)


def test_help_loads_no_heavy_library():
    code = "import sys, simhpc.cli; print(sorted({'numpy', 'pandas', 'pydantic', 'numba', 'rich'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
