import json

import pytest

from simhpc.errors import InputError
from simhpc.results import checkpoint
from simhpc.studies.sweep import FailedPoints, SweepInterrupted

FATES = "well,interrupt"


def interrupted(ring):
    """One point of four is finished."""
    ring.trouble.touch()
    with pytest.raises(SweepInterrupted) as stop:
        ring.sweep(FATES)
    ring.trouble.unlink()
    ring.log.write_text("")
    return stop.value.result


def test_an_interrupted_sweep_resumes_to_the_same_bytes(ring):
    assert len(interrupted(ring).times) == 1 and not ring.out.exists()
    assert [json.loads(path.read_text())["format"] for path in ring.kept.iterdir()] == [2]
    assert ring.sweep(FATES).resumed == 1
    assert ring.started() == ["interrupt:4", "well:32", "interrupt:32"]
    assert ring.out.read_bytes() == ring.expected(FATES) and not ring.kept.exists()


def test_the_command_says_what_ctrl_c_kept(cli, ring):
    ring.trouble.touch()
    outcome = cli(*ring.command(FATES, "--json"))
    assert outcome.code == 130 and f"1 of 4 points finished. They are kept in {ring.kept}" in outcome.err
    assert [point["status"] for point in json.loads(outcome.out)["points"]] == ["finished", *["pending"] * 3]


@pytest.mark.parametrize("change", ["seed", "steps", "shortcuts", "setting", "machine", "workload"])
def test_points_of_other_inputs_are_neither_used_nor_deleted(ring, change):
    interrupted(ring)
    options = {"seed": 1, "steps": 2, "shortcuts": False}
    options = {change: options[change]} if change in options else {}
    if change == "setting":
        options["settings"] = {"bytes": 5}
    elif change == "machine":
        ring.machine.write_text(ring.machine.read_text().replace("1 GB", "3 GB"))
    elif change == "workload":
        ring.workload.write_text(ring.workload.read_text().replace("1e-3", "2e-3"))
    result = ring.sweep(FATES, **options)
    assert result.resumed == 0 and len(ring.started()) == 4
    assert "1 point(s) of other inputs" in result.warnings[0] and len(list(ring.kept.iterdir())) == 1


def test_a_point_of_other_code_is_simulated_again(ring, monkeypatch):
    interrupted(ring)
    monkeypatch.setattr(checkpoint, "code_version", lambda: "simhpc 9")
    assert ring.sweep(FATES).resumed == 0 and len(ring.started()) == 4


def test_a_module_that_the_workload_imports_is_an_input(ring, monkeypatch):
    helper = ring.workload.with_name("ring_constants.py")
    helper.write_text("SIZE = 1\n")
    ring.workload.write_text(ring.workload.read_text() + "from ring_constants import SIZE\n")
    monkeypatch.syspath_prepend(helper.parent)
    interrupted(ring)
    helper.write_text("SIZE = 2\n")
    assert ring.sweep(FATES).resumed == 0


@pytest.mark.parametrize("damage", [('"format": 2', '"format": 3'), ("4.0", "5.0"), ("]]}", ""), ("{", "[" * 9999)])
def test_a_damaged_point_is_simulated_again(ring, damage):
    interrupted(ring)
    (path,) = ring.kept.iterdir()
    path.write_text(path.read_text().replace(*damage))
    assert ring.sweep(FATES).resumed == 0
    assert ring.out.read_bytes() == ring.expected(FATES)


def test_a_failed_point_loses_no_others_and_is_tried_again(cli, ring):
    ring.trouble.touch()
    outcome = cli(*ring.command("raise,well"))
    assert outcome.code == 1 and "failed at 4 cores, fate=raise; 32 cores, fate=raise" in outcome.err
    assert "ring.py, line 21: RuntimeError: no luck" in outcome.err
    assert ",well," in ring.out.read_text() and ",raise," not in ring.out.read_text()
    ring.trouble.unlink()
    assert cli(*ring.command("raise,well", "--seed", 1)).code == 2  # that table is another sweep's
    assert cli(*ring.command("raise,well", "--json")).json["resumed"] == 2
    assert ring.out.read_bytes() == ring.expected("raise,well") and not ring.kept.exists()


def test_an_unfinished_table_that_was_edited_is_not_replaced(ring):
    ring.trouble.touch()
    with pytest.warns(FailedPoints, match="no luck"):
        assert not ring.sweep("raise,well").complete
    ring.out.write_text(ring.out.read_text() + "# my notes\n")
    with pytest.raises(InputError, match="exists already"):
        ring.sweep("raise,well")


def test_a_mistake_at_every_point_is_bad_input(cli, ring):
    ring.trouble.touch()
    outcome = cli(*ring.command("raise"))
    assert outcome.code == 2 and outcome.err.count("RuntimeError: no luck") == 1
    assert not (ring.out.exists() or ring.kept.exists())


def test_nothing_is_overwritten_unasked(ring):
    first = ring.sweep().out.read_bytes()
    with pytest.raises(InputError, match="--overwrite"):
        ring.sweep()
    for out in ring.workload, ring.out.parent:
        with pytest.raises(InputError, match=r"\.csv"):
            ring.sweep(out=out, overwrite=True)
    assert len(ring.started()) == 2 and ring.out.read_bytes() == first
    ring.kept.mkdir()
    (ring.kept / "mine.json").touch()
    assert ring.sweep(seed=1, overwrite=True).out.read_bytes() != first
    assert (ring.kept / "mine.json").exists()


def test_a_file_that_appears_meanwhile_stays_and_so_do_the_points(ring):
    def progress(stage, done):
        if ring.started():
            ring.out.write_text("someone else's")

    with pytest.raises(InputError, match="exists already"):
        ring.sweep(progress=progress)
    assert ring.out.read_text() == "someone else's"
    assert ring.sweep(overwrite=True).resumed == 2
