import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simhpc
from simhpc.apps import halo3d
from simhpc.results import folders
from simhpc.studies.rerun import rerun

FIXTURES = Path(__file__).parent / "fixtures"
TESTS = Path(__file__).parents[1]
SMALL = ("--machine", "bgq", "--cores", 4, "--steps", 2)


def edit(folder, change):
    record = json.loads((folder / folders.RECORD).read_text())
    change(record)
    (folder / folders.RECORD).write_text(json.dumps(record))


def test_a_run_comes_out_the_same_after_its_files_are_gone(cli, tmp_path):
    given = tmp_path / "given"
    given.mkdir()
    (given / "slow.toml").write_text('extends = "bgq"\n[network]\nlink_bandwidth = "100 MB/s"\n')
    (given / "mine.toml").write_text('extends = "halo3d"\n[settings]\nbytes = "64 KiB"\n')
    (given / "tree.txt").write_text("0 Waits AVG IdlePercentage SUB -1 2 GT 1 Root\n1 Pack UP COMPRESSION 1 Waits\n")
    made = cli(
        *("run", given / "mine.toml", "--machine", given / "slow.toml", "--cores", 32, "--seed", 5, "--steps", 2),
        *("--set", "machine.network.latency=9us", "--tree", given / "tree.txt", "--threshold", "Waits=0.01"),
        *("--out", tmp_path / "kept", "--json"),
    ).json
    shutil.rmtree(given)
    again = cli("rerun", tmp_path / "kept", "--json").json
    assert again["same"] and again["result"]["time_s"] == made["time_s"]
    assert [one["name"] for one in again["result"]["diagnosis"]["solutions"]] == ["UP COMPRESSION"]


@pytest.mark.parametrize("verb", [["run"], ["steer", "--budget", 2, "--fix", "pme_pencils=0"]], ids=["run", "steer"])
def test_namd_comes_out_the_same_after_its_files_are_gone(cli, tmp_path, verb):
    given = shutil.copytree(TESTS / "namd" / "fixtures", tmp_path / "given")
    assert cli(*verb, given / "box.namd", *SMALL, "--out", tmp_path / "kept").code == 0
    shutil.rmtree(given)
    assert cli("rerun", tmp_path / "kept").out.startswith("Same")


def test_a_fit_comes_out_the_same_after_its_files_are_gone(cli, tmp_path):
    rows = [
        f"{name},{ranks},solve,time,{size / ranks}" for name, size in (("x", 9), ("y", 70)) for ranks in (2, 4, 8, 16)
    ]
    (tmp_path / "runs.csv").write_text("\n".join(["host,ranks,callpath,metric,value", *rows, "y,32,solve,time,nan"]))
    assert cli("fit", tmp_path / "runs.csv", "--predict", "ranks=64,host=y", "--out", tmp_path / "kept").code == 0
    (tmp_path / "runs.csv").unlink()
    assert cli("rerun", tmp_path / "kept", "--json").json["same"]


def test_a_result_saved_from_python_outlives_a_changed_default(tmp_path, monkeypatch):
    simhpc.run("halo3d", machine="bgq", cores=8, settings={"jitter": np.float32(0.5)}).save(tmp_path)
    edit(tmp_path, lambda record: record["inputs"]["values"].clear())

    class Later(halo3d.Settings):
        bytes: int = 1

    monkeypatch.setattr(halo3d, "Settings", Later)
    assert rerun(tmp_path).same


def test_a_difference_is_named_and_the_wall_clock_is_not_one(cli, tmp_path):
    cli("run", "halo3d", *SMALL, "--out", tmp_path)
    edit(tmp_path, lambda record: record["result"].update(engine_wall_s=99, time_s=1.5))
    again = cli("rerun", tmp_path)
    assert again.code == 1 and "Different: 1 of" in again.out and "time_s" in again.out


@pytest.mark.parametrize("verb", ["run", "steer"])
def test_own_code_runs_only_when_it_is_passed_again(cli, tmp_path, verb):
    program, trace, kept = tmp_path / "mine.py", tmp_path / "ran", tmp_path / "kept"
    program.write_text((FIXTURES / "ring.py").read_text() + f"\nopen({str(trace)!r}, 'w').close()\n")
    cli(verb, program, *SMALL, "--out", kept)
    trace.unlink()
    refused = cli("rerun", kept)
    assert refused.code == 2 and "--workload" in refused.err and not trace.exists()

    moved = program.rename(tmp_path / "moved.py")
    again = cli("rerun", kept, "--workload", moved)
    assert again.code == 0 and "hash" not in again.err
    moved.write_text(moved.read_text().replace("2e-3", "3e-3"))
    again = cli("rerun", kept, "--workload", moved)
    assert again.code == 1 and "hash differs" in again.err


@pytest.mark.parametrize("app", ["planted", "simhpc.apps.missing", "simhpc.apps.npb.common"])
def test_a_record_names_only_shipped_applications(cli, tmp_path, monkeypatch, app):
    (tmp_path / "planted.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    kept = shutil.copytree(FIXTURES / "run", tmp_path / "kept")
    edit(kept, lambda record: record["inputs"].update(app=app))
    assert cli("rerun", kept).code == 2


def test_a_record_cannot_make_steer_write_a_file(cli, tmp_path):
    kept = shutil.copytree(FIXTURES / "steer", tmp_path / "kept")
    edit(kept, lambda record: record["inputs"]["options"].update(state=str(tmp_path / "state.json")))
    assert "is damaged" in cli("rerun", kept).err and not (tmp_path / "state.json").exists()


@pytest.mark.parametrize("kind", ["run", "steer", "fit"])
def test_a_stored_result_of_format_1_still_reruns(kind):
    """A later model may give other figures, but the same question must be asked."""
    again = rerun(FIXTURES / kind)
    asked = ("workload", "machine", "cores", "settings", "history[0].settings", "points", "parameters")
    assert again.compared > 100 and [one for one in again.differences if one.path.startswith(asked)] == []


@pytest.mark.parametrize("taken", ["result.json", "functions.csv"])
def test_a_taken_folder_is_refused_before_the_work(cli, tmp_path, taken):
    (tmp_path / taken).write_text("mine")
    refused = cli("run", "no-such-workload", *SMALL, "--out", tmp_path)
    assert refused.code == 2 and "--overwrite" in refused.err and (tmp_path / taken).read_text() == "mine"
    assert "is a file" in cli("run", "no-such-workload", *SMALL, "--out", tmp_path / taken / "below").err


def test_overwriting_leaves_nothing_of_the_earlier_result_and_all_else(cli, tmp_path):
    cli("steer", FIXTURES / "ring.py", *SMALL, "--out", tmp_path)
    cli("report", tmp_path)
    (tmp_path / "mine.csv").write_text("a,b\n")
    assert {"history.csv", "report.html"} < {path.name for path in tmp_path.iterdir()}
    assert cli("run", "halo3d", *SMALL, "--out", tmp_path, "--overwrite").code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"result.json", "functions.csv", "mine.csv"}


def test_overwriting_removes_nothing_outside_the_folder(tmp_path):
    kept = shutil.copytree(FIXTURES / "run", tmp_path / "kept")
    for path in (tmp_path / "mine.csv", kept / "report.html"):
        path.write_text("mine")
    edit(kept, lambda record: record.update(files=["../mine.csv", str(tmp_path / "mine.csv")]))
    folders.save(kept, folders.load(kept), {}, overwrite=True)
    assert (tmp_path / "mine.csv").exists() and (kept / "report.html").exists()


def test_a_failed_save_keeps_the_earlier_result(tmp_path):
    folders.save(tmp_path, folders.ResultRecord("run", {}, {"time_s": 1}), {"a.csv": "old"})
    with pytest.raises(simhpc.InputError, match="cannot write"):
        folders.save(
            tmp_path, folders.ResultRecord("run", {}, {"time_s": 2}), {"a.csv": "new", "no/b.csv": ""}, overwrite=True
        )
    assert folders.load(tmp_path).result == {"time_s": 1} and (tmp_path / "a.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("verb", ["report", "rerun"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "is damaged"),
        (lambda text: text.replace('"nodes": 2', '"nodes": NaN'), "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: text.replace('"cores"', '"kores"'), "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "upgrade"),
    ],
)
def test_a_damaged_record_gets_a_plain_message(cli, tmp_path, verb, damage, message):
    (tmp_path / folders.RECORD).write_text(damage((FIXTURES / "run" / folders.RECORD).read_text()))
    refused = cli(verb, tmp_path)
    assert refused.code == 2 and message in refused.err and folders.RECORD in refused.err


@given(st.sampled_from(["run", "steer", "fit"]), st.data())
def test_mutated_inputs_give_a_rerun_or_a_message(tmp_path_factory, kind, data):
    folder = shutil.copytree(FIXTURES / kind, tmp_path_factory.mktemp("mutated") / "kept")

    def mutate(record):
        holder = record["inputs"]
        key = data.draw(st.sampled_from(list(holder)))
        if isinstance(holder[key], dict) and holder[key] and data.draw(st.booleans()):
            holder, key = holder[key], data.draw(st.sampled_from(list(holder[key])))
        holder[key] = data.draw(st.sampled_from([None, [], {}, "x", -1, 0, [[1]], {"a": {}}]))

    edit(folder, mutate)
    try:
        assert rerun(folder).compared
    except simhpc.InputError as error:
        assert str(error)
