"""A program that follows the manual of an earlier release keeps working."""

import re
import runpy
import shlex
import shutil
import sys
from importlib import import_module
from inspect import signature
from pathlib import Path

import pytest

import simhpc

RELEASE, TESTS = Path(__file__).parent / "0.1.0", Path(__file__).parents[1]
FILES = dict(re.findall(r"^## (\S+)\n\n```\n(.*?)^```", (RELEASE / "manual.md").read_text(), re.S | re.M))
WORKLOADS = {"examples/heat_mpi.py", "examples/ring_objects.py"}
SCRIPTS = [name for name in FILES if "/" in name and name.endswith(".py") and name not in WORKLOADS]
PARAGRAPHS = [text.splitlines() for text in (RELEASE / "commands.txt").read_text().split("\n\n")[1:]]

HOMES = {
    "simhpc.apps.namd.density": "patch_contents",
    "simhpc.apps.namd.inputs": "load_namd write_config",
    "simhpc.apps.namd.patches": "patch_grid",
    "simhpc.formats.benchmarks": "read_benchmark",
    "simhpc.formats.measurements": "read_measurements write_measurements",
    "simhpc.formats.pics": "write_pics",
    "simhpc.formats.projections": "summary_files write_summaries sample_pes",
    "simhpc.machine.graphs": "as_graph",
    "simhpc.machine.node": "cost",
    "simhpc.machine.work": "Work Loop Stream Strided Stencil Gather Buckets",
    "simhpc.modeling.papers": "rank_study size_study",
    "simhpc.program.collectives": "Library",
    "simhpc.program.mpi": "record",
    "simhpc.program.mpi_record": "walk count Region Repeat Timed Compute Send Receive Wait Collective Align",
    "simhpc.runtime.mpi": "run_mpi",
    "simhpc.studies.rerun": "rerun",
    "simhpc.studies.sweep": "SweepInterrupted FailedPoints",
}
EXPORTS = {
    "simhpc": "analyze calibrate export fit objective predict rerun run steer sweep validate "
    "InputError Chares ControlPoint Work Loop Stream Strided Stencil Gather Buckets COLD",
    "simhpc.pics": "Session Window diagnose ControlPoint Tuner parse_tree balancing_period",
    "simhpc.report": "write_report",
}
CASE = "machine cores settings steps seed"
KEYWORDS = {
    "run": f"{CASE} shortcuts engine trees thresholds traced",
    "steer": f"{CASE} shortcuts fix budget strategy group_size collection trees thresholds state",
    "objective": f"{CASE} shortcuts fix trees thresholds",
    "sweep": f"{CASE} shortcuts out overwrite workers memory scheduler",
    "export": f"{CASE} format out overwrite",
    "fit": "predict method metric where parameters measure variant modeler negative_exponents logarithms "
    "poly_exponents log_exponents retain_default_exponents",
    "predict": "cores settings workload machine allow_python",
    "validate": "studies quick data jobs settings workload machine tolerance_pct allow_python",
    "calibrate": "machine out settings within_node nodes ranks_per_node workload allow_python overwrite",
    "analyze": "steps window trees thresholds",
    "rerun": "workload",
}

APOA1 = """
structure apoa1.psf
cellBasisVector1 108.8612 0 0
cellBasisVector2 0 108.8612 0
cellBasisVector3 0 0 77.758
cutoff 12
pairlistdist 13.5
stepspercycle 20
PME on
PMEGridSizeX 108
PMEGridSizeY 108
PMEGridSizeZ 80
run 500
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The manual's files, and the reader's own that it speaks of."""
    profile = [f"{p},{n},solve,time,{n / p + 0.1}" for p in (2, 4, 8, 16, 32) for n in (10, 20, 30, 40, 50)]
    own = {"apoa1.namd": APOA1, "profiles/runs.csv": "\n".join(["ranks,size,callpath,metric,value", *profile])}
    for name, text in (FILES | own).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bench").mkdir()
    shutil.copy(TESTS / "formats/fixtures/benchmarks/stream.txt", tmp_path / "bench")
    latencies = "".join(f"{4**power} {0.3 + 4**power / 5000:.2f}\n" for power in range(8))
    (tmp_path / "bench/local.txt").write_text(f"# OSU MPI Latency Test v5.6\n# Size Latency (us)\n{latencies}")
    shutil.copy(TESTS / "pics/fixtures/imbalanced.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("module", HOMES)
def test_a_documented_path_is_the_real_home_of_its_names(module):
    assert {getattr(import_module(module), name).__module__ for name in HOMES[module].split()} == {module}


@pytest.mark.parametrize("package", EXPORTS)
def test_a_package_exports_its_documented_names(package):
    assert [name for name in EXPORTS[package].split() if not hasattr(import_module(package), name)] == []


@pytest.mark.parametrize("verb", KEYWORDS)
def test_a_verb_takes_its_documented_keywords(verb):
    assert set(KEYWORDS[verb].split()) <= set(signature(getattr(simhpc, verb)).parameters)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs(name, folder, monkeypatch, capsys):
    if "optuna" in name:
        pytest.importorskip("optuna")
    monkeypatch.setattr(sys, "argv", [name, "--size=96", "--steps=30"] if "tune_stencil" in name else [name])
    runpy.run_path(name, run_name="__main__")
    printed = capsys.readouterr().out
    assert any(map(str.isdigit, printed)) == ("print(" in FILES[name])
    assert all(
        map(Path.exists, map(Path, re.findall(r'[(, ]"(for-extrap.txt|tuned.namd|halo/timeline.json)"', FILES[name])))
    )


@pytest.mark.parametrize("commands", PARAGRAPHS, ids=lambda commands: " ".join(commands[0].split()[:2]))
def test_commands_run(commands, folder, cli):
    for command in commands:
        outcome = cli(*shlex.split(command.replace(" | ", " ")))
        assert (outcome.code, bool(outcome.out)) == (0, True), f"{command}: {outcome.err}"
