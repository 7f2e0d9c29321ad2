"""One guard checks the outputs of every command, and one sentence gives each result's answer."""

import os
import shutil
import subprocess
import sys
from functools import partial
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


@pytest.fixture
def indirect_inputs():
    """Files that no command line names."""
    Path("child.toml").write_text('extends = "mine.toml"\n')
    os.link("mine.toml", "hard.json")
    Path("index.txt").write_text("rank0.txt\nrank1.txt\n")
    for rank in (0, 1):
        Path(f"rank{rank}.txt").write_text(f"{rank} init\n{rank} barrier\n{rank} finalize\n")
    for name in ("box.namd", "box.psf", "box.xsc"):
        shutil.copy(RING.parents[2] / "namd" / "fixtures" / name, name)
    Path("job.namd").write_text("source box.namd\n")
    Path("costs.py").write_text("SECONDS = 1e-3\n")
    Path("sizes.csv").write_text("8\n")
    Path("own.py").write_text(
        "def mpi(comm, settings):\n"
        "    import costs\n"
        "    comm.compute(seconds=costs.SECONDS)\n"
        "    comm.allreduce(int(open('sizes.csv').read()))\n"
    )
    shutil.copy(Path(simhpc.__file__).parent / "pics" / "trees" / "hints.txt", "tree.txt")
    Path("runs").mkdir()
    Path("runs/measurements.csv").write_text(TABLE)
    Path("table.csv").write_text("workload,machine,cores,time_s\nhalo3d,child.toml,8,0.011\n")
    Path("checked").mkdir()
    Path("checked/studies.csv").symlink_to("../mine.toml")


CHILD = ("--machine", "child.toml", "--cores", 2)


@pytest.mark.parametrize(
    "command",
    [
        ("run", "halo3d", *CHILD, "--timeline", "mine.toml"),
        ("run", "halo3d", *CHILD, "--timeline", "hard.json"),
        ("run", "halo3d", *CHILD, "--tree", "tree.txt", "--timeline", "tree.txt"),
        ("run", "index.txt", *CHILD, "--timeline", "rank1.txt"),
        ("run", "job.namd", *CHILD, "--timeline", "box.namd"),
        ("run", "job.namd", *CHILD, "--timeline", "box.psf"),
        ("run", "own.py", *CHILD, "--timeline", "costs.py"),
        ("run", "own.py", *CHILD, "--timeline", "sizes.csv"),
        ("export", "own.py", *CHILD, "--format", "goal", "--out", "costs.py"),
        ("export", "halo3d", *CHILD, "--format", "simgrid", "--out", "mine.toml"),
        ("sweep", "own.py", *CHILD, "--out", "sizes.csv", "--workers", 1),
        ("fit", "runs", "--out", "runs"),
        ("fit", "runs", "--export", "runs/measurements.csv"),
        ("validate", "table.csv", "--out", "checked"),
        ("calibrate", "table.csv", "--machine", "child.toml", "--out", "mine.toml"),
    ],
)
def test_nor_is_an_input_that_is_reached_through_another(cli, indirect_inputs, command):
    before, refused = contents(), cli(*command, "--overwrite")
    assert (refused.code, "is an input" in refused.err, contents()) == (2, True, before)


def test_python_spares_the_inputs_too(indirect_inputs):
    case = {"machine": "child.toml", "cores": 2}
    run = simhpc.run("own.py", **case, traced="0")
    Path("checked/functions.csv").symlink_to("../costs.py")
    Path("checked/run.sum.sts").symlink_to("../own.py")
    before = contents()
    for write in (
        partial(run.write_timeline, "costs.py"),
        partial(run.write_pics, "hard.json"),
        partial(run.write_projections, "checked"),
        partial(run.save, "checked"),
        partial(simhpc.fit("runs").save, "runs"),
        partial(simhpc.validate("table.csv").save, "checked"),
        partial(simhpc.sweep, "own.py", **case, workers=0, out="sizes.csv"),
        partial(simhpc.export, "own.py", **case, format="goal", out="mine.toml"),
    ):
        with pytest.raises(simhpc.InputError, match="is an input"):
            write(overwrite=True)
    assert contents() == before
    simhpc.run("halo3d", machine="bgq", cores=2, traced="0").write_timeline("costs.py", overwrite=True)


def test_a_fit_keeps_the_rows_that_it_left_out(cli):
    Path("d").mkdir()
    rows = "8,10,first,A\n16,5.2,,A\n32,2.8,cold node,A\n8,40,,B\n16,21,,B\n32,11,,B\n"
    Path("d/measurements.csv").write_text(f"ranks,time,notes,class\n{rows}")
    for source in ("d", "d/measurements.csv"):
        before, refused = contents(), cli("fit", source, "--where", "class=A", "--out", "d", "--overwrite")
        assert (refused.code, "is an input" in refused.err, contents()) == (2, True, before)


@pytest.mark.parametrize("out", ["runs", "runs/fitted"])
def test_the_fit_of_a_folder_ignores_the_results_in_it(cli, out):
    Path("runs").mkdir()
    Path("runs/mine.csv").write_text(TABLE)
    fit = ("fit", "runs", "--predict", "ranks=64", "--out", out, "--export", "runs/all.csv", "--overwrite", "--json")
    first = cli(*fit).json
    assert cli("report", out).code == 0
    cli("steer", "ring.py", *SMALL, "--budget", 1, "--out", "runs/steered", "--state", "runs/state.json")
    assert cli(*fit).json == first
    assert "only if you name them" in cli("fit", "runs/steered").err
    assert len(simhpc.fit("runs").measurements) == 5
    Path("runs/all.csv").write_text(TABLE.replace("solve", "pack"))
    assert len(simhpc.fit("runs").measurements) == 10


@pytest.mark.parametrize(
    "command",
    [("steer", "ring.py", *SMALL, "--budget", 2), ("fit", "measurements.csv"), ("validate", "own-runs.csv")],
)
def test_a_closed_pipe_loses_nothing(cli, command):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "simhpc", *map(str, command), "--out", "piped"]
    code = subprocess.run(arguments, stdout=writer, stderr=writer).returncode
    os.close(writer)
    assert code == cli(*command, "--out", "printed").code
    assert Path("piped/result.json").read_text() == Path("printed/result.json").read_text()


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
