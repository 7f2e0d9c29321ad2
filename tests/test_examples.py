"""Every example runs, and shows what it is there to show."""

import runpy
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
WORKLOADS = {"heat_mpi.py", "ring_objects.py"}
TESTED_ELSEWHERE = {"tune_stencil.py", "thesis.py"}  # under mpirun too, and in parts
SCRIPTS = sorted({path.name for path in EXAMPLES.glob("*.py")} - WORKLOADS - TESTED_ELSEWHERE)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_prints_its_result(name, tmp_path, monkeypatch, capsys):
    if "optuna" in name:
        pytest.importorskip("optuna")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    printed = capsys.readouterr().out
    assert any(map(str.isdigit, printed))
    assert "nan" not in printed.lower().split()


def test_the_thesis_is_reproduced(tmp_path, capsys):
    thesis = runpy.run_path(str(EXAMPLES / "thesis.py"))
    (row,) = thesis["table_9_2"]([8]).to_dict("records")
    assert row["simulated first"] == pytest.approx(row["thesis first"], rel=0.15)
    thesis["listing"]("9.2")
    assert "In both: High_Overhead, High_Idle" in capsys.readouterr().out
    steered, without = thesis["figure_9_4"](tmp_path / "figure.png", cores=1024)
    assert steered[0] == pytest.approx(without) and steered[-1] < 0.75 * without
    assert (tmp_path / "figure.png").stat().st_size


def test_a_users_mpi_program_runs_and_is_steered_on_their_own_machine(cli):
    case = EXAMPLES / "heat_mpi.py", "--machine", EXAMPLES / "my_cluster.toml", "--cores", 128, "--set", "n=256"
    calls = {row["name"]: row["calls"] for row in cli("run", *case, "--json").json["functions"]}
    assert (calls["sweep"], calls["MPI_Allreduce"]) == (128 * 24_000, 128 * 1000)
    assert cli("steer", *case, "--json").json["best"]["settings"]["halo"] > 1


def test_a_users_message_driven_program_has_an_interior_optimum(cli):
    steered = cli("steer", EXAMPLES / "ring_objects.py", "--machine", "bgq", "--cores", 256, "--json").json
    assert 1 < steered["best"]["settings"]["chunks_per_pe"] < 64


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("comm.allreduce(8)", "comm.allreduce(eight)", "NameError"),
        ("comm.allreduce(8)", "comm.allreduce(8", "never closed"),
        ("(comm.rank + 1) % comm.size", "comm.rank + 1", "names peer 8"),
        ("flops=5 * n * rows", "flops=-1", "flops must be"),
    ],
)
def test_a_mistake_is_reported_at_the_users_own_line(cli, tmp_path, old, new, message):
    text = (EXAMPLES / "heat_mpi.py").read_text().replace(old, new)
    (tmp_path / "mine.py").write_text(text)
    code, _, err = cli("run", tmp_path / "mine.py", "--machine", "bgq", "--cores", 8)
    culprit = "comm.sendrecv(up" if "peer" in message else new
    line = next(number for number, line in enumerate(text.splitlines(), start=1) if culprit in line)
    assert (code, f"mine.py, line {line}:" in err, message in err) == (2, True, True), err


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("simhpc/**/__init__.py")}
    found |= {".".join(("simhpc", *path.parent.relative_to(ROOT).parts)) for path in ROOT.glob("validation/**/*.py")}
    assert found | {"simhpc.machines", "simhpc.workloads"} == set(listed)
