"""One guard checks the outputs of every command, and one sentence gives each result's answer."""

import shutil
from pathlib import Path

import pytest

import simhpc

RING = Path(__file__).parent / "fixtures" / "ring.py"
SMALL = ("--machine", "mine.toml", "--cores", 4, "--steps", 2)
TABLE = "ranks,callpath,metric,value\n" + "".join(f"{2**n},solve,time,{8 / 2**n + 1}\n" for n in range(5))
RUNS = "workload,machine,cores,time_s\nhalo3d,bgq,8,0.011\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(RING, "ring.py")
    Path("link.json").symlink_to("ring.py")
    Path("mine.toml").write_text('extends = "bgq"\n')
    Path("measurements.csv").write_text(TABLE)
    Path("own-runs.csv").write_text(RUNS)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        ("run", "ring.py", *SMALL, "--timeline", "ring.py"),
        ("run", "ring.py", *SMALL, "--timeline", "link.json"),
        ("run", "ring.py", *SMALL, "--timeline", "mine.toml"),
        ("steer", "ring.py", *SMALL, "--state", "mine.toml"),
        ("export", "halo3d", *SMALL, "--format", "goal", "--out", "mine.toml"),
        ("fit", "measurements.csv", "--out", "."),
        ("fit", "measurements.csv", "--export", "measurements.csv"),
        ("validate", "own-runs.csv", "--out", "."),
    ],
)
def test_an_input_is_never_replaced(cli, command):
    before, refused = contents(), cli(*command, "--overwrite")
    assert (refused.code, "is an input" in refused.err, contents()) == (2, True, before)


def test_saving_from_python_spares_the_input():
    with pytest.raises(simhpc.InputError, match="is an input"):
        simhpc.fit("measurements.csv").save(".", overwrite=True)


@pytest.mark.parametrize(
    "command",
    [
        ("run", "ring.py", *SMALL, "--out", "kept", "--timeline", "kept/result.json"),
        ("run", "ring.py", *SMALL, "--out", "kept", "--timeline", "kept"),
        ("steer", "ring.py", *SMALL, "--out", "kept", "--state", "kept/history.csv"),
        ("fit", "measurements.csv", "--out", "kept", "--export", "kept/models.csv"),
    ],
)
def test_two_outputs_cannot_share_a_name(cli, command):
    before, refused = contents(), cli(*command)
    assert (refused.code, "two outputs" in refused.err, contents()) == (2, True, before)


@pytest.mark.parametrize(
    "command",
    [
        ("run", "ring.py", *SMALL),
        ("steer", "ring.py", *SMALL),
        ("fit", "measurements.csv", "--predict", "ranks=64"),
        ("validate", "own-runs.csv", "--tolerance", 1000),
    ],
)
def test_the_terminal_the_page_and_the_result_give_the_same_verdict(cli, command):
    printed = cli(*command, "--out", "kept").out
    answer = cli("report", "kept", "--json").json["answer"]
    result = simhpc.rerun("kept", workload="ring.py" if "ring.py" in command else None).result
    assert answer == result.verdict and answer in " ".join(printed.split())
