"""`simhpc record`, and the ways in which a run can end."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from record.real_runs import build, mpirun, tool

import simhpc
from simhpc.cli import main
from simhpc.formats.recording.folder import read_recording
from simhpc.studies.record import NothingRecorded, wrapper


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    return build("ends.cpp", tmp_path_factory.mktemp("ends"))


@pytest.fixture
def record(capfd, tmp_path, monkeypatch):
    """The exit status, and all that simhpc and the program print, of a recording into r."""
    monkeypatch.chdir(tmp_path)

    def call(command, *options):
        with pytest.raises(SystemExit) as stop:
            main(["record", "--out", "r", *options, "--", *map(str, command)])
        return stop.value.code, *capfd.readouterr()

    return call


def test_the_program_keeps_its_output_and_its_status(record, ends):
    status, out, err = record(mpirun(2, ends, "fail"), "--size", "40")
    assert (status, out) == (3, "the answer\n")
    assert "The recording r has 8 calls and 0 messages of 2 ranks" in err
    assert sorted(os.listdir("r")) == ["recording.json", "recording.npz"]
    assert read_recording("r").size == 40


def test_with_json_the_programs_output_goes_to_standard_error(record, ends):
    status, out, err = record(mpirun(2, ends, "fork"), "--json")
    assert (status, json.loads(out)["calls"]) == (0, 8)
    assert "the answer" in err


@pytest.mark.parametrize(
    ("end", "status", "reason"), [("abort", 7, "rank 1 called MPI_Abort"), ("crash", 137, "reached MPI_Finalize")]
)
def test_a_run_that_breaks_off_leaves_a_message_and_no_folder(record, ends, end, status, reason):
    found, _, err = record(mpirun(2, ends, end))
    assert found == status
    assert reason in err.partition("simhpc: nothing was recorded: ")[2]
    assert not os.path.exists("r")


def test_a_recording_is_replaced_only_on_request_and_only_by_a_whole_one(record, ends, tmp_path):
    record(mpirun(1, ends))
    (tmp_path / "r/notes.txt").write_text("mine")
    status, out, err = record(mpirun(2, ends))
    assert (status, out) == (2, "") and "exists already" in err
    assert record(["false"], "--overwrite")[0] == 1
    assert read_recording("r").ranks == 1
    assert record(mpirun(2, ends), "--overwrite")[0] == 0
    assert read_recording("r").ranks == 2 and (tmp_path / "r/notes.txt").read_text() == "mine"


def test_the_program_runs_on_if_its_events_cannot_be_written(record, ends):
    status, out, err = record(mpirun(1, "sh", "-c", f"ulimit -f 1000; exec {ends} long"))
    assert (status, out) == (2, "the answer\n")
    assert "the ranks could not write in" in err and "File too large" in err


def test_the_program_runs_on_past_the_limit(record, ends, monkeypatch, tmp_path):
    monkeypatch.setattr(wrapper, "MAX_EVENTS", 20_000)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    status, out, err = record(mpirun(2, ends, "long"))
    assert (status, out) == (2, "the answer\n")
    assert "record fewer steps" in err


def test_a_program_of_another_mpi_is_stopped_before_it_goes_wrong(record, ends):
    status, out, err = record(mpirun(1, ends), "--mpicc", tool("mpicc", "mpich"))
    assert (status, out) == (2, "")
    assert "libmpi.so" in err and "mpicc.mpich belongs to another MPI" in err


def test_two_jobs_are_not_mixed(record, ends):
    job = " ".join(map(str, mpirun(1, ends)))
    status, out, err = record(["sh", "-c", f"{job}; {job}"], "--mpicc", tool("mpicc", "openmpi"))
    assert (status, out) == (2, "the answer\n" * 2)
    assert "more than one MPI job" in err


def test_a_rank_without_the_recorder_is_named(record, ends):
    status, _, err = record(mpirun(1, ends, ":", "-n", 1, "env", "-u", "LD_PRELOAD", ends))
    assert status == 2 and "rank 1 ran without the recorder" in err


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (["true"], [], "no process called MPI_Init in a shared library"),
        (["./absent"], [], "there is no program ./absent"),
        (["true"], ["--mpicc", "absent"], "--mpicc absent: there is no such program"),
        (["true"], ["--mpicc", "false"], "cannot build the recorder"),
        (["true"], ["--size", "nan"], "a number above 0"),
    ],
)
def test_a_mistake_is_named(record, command, options, message):
    tool("mpicc", "openmpi")
    status, _, err = record(command, *options)
    assert status == 2 and message in err
    assert not os.path.exists("r")


def test_a_missing_compiler_is_named(record, monkeypatch):
    program = shutil.which("true")
    monkeypatch.setenv("PATH", "")
    assert "there is none on the PATH" in record([program])[2]


def test_simhpc_is_not_to_be_started_by_the_launcher(record, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    assert "simhpc starts the launcher itself" in record(["true"])[2]


def test_in_python_a_failure_has_the_status(tmp_path):
    with pytest.raises(NothingRecorded) as failure:
        simhpc.record("sh -c 'exit 5'", out=tmp_path / "r", mpicc=tool("mpicc", "openmpi"))
    assert failure.value.status == 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_ranks_and_leaves_no_folder(number, tmp_path):
    started = tmp_path / "started"
    command = map(str, mpirun(1, "sh", "-c", f"touch {started}; exec sleep 60"))
    process = psutil.Popen(
        [sys.executable, "-m", "simhpc", "record", "--out", tmp_path / "r", "--", *command],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )
    while not started.exists() and process.poll() is None:
        time.sleep(0.05)
    children = process.children(recursive=True)
    process.send_signal(number)
    assert process.wait(30) == 128 + number
    rank = children[-1]
    psutil.wait_procs([rank], 10)
    assert not rank.is_running() or rank.status() == psutil.STATUS_ZOMBIE
    assert not (tmp_path / "r").exists()
