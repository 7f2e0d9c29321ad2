"""Real worker processes. Each takes seconds to start, so a test checks several things."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from simhpc.errors import InputError
from simhpc.studies.sweep import SweepInterrupted
from simhpc.studies.sweep import dask as sweep_dask


def test_local_workers_share_the_memory_and_give_the_same_bytes(ring):
    expected = ring.expected("hog")
    ring.log.write_text("")
    ring.trouble.touch()
    shares = []

    def progress(stage, done):
        shares.append(done * stage.startswith("simulating"))
        # Each holds 0.7 GB until the sweep has ended one of them.
        if len(pids := ring.pids("hog")) == 2 and not all(map(psutil.pid_exists, pids)):
            ring.trouble.unlink(missing_ok=True)

    result = ring.sweep("hog", workers=2, memory="1.2 GB", progress=progress)
    assert result.complete and not ring.trouble.exists()
    assert sorted(name for name in ring.started() if name != "holding") == ["hog:32", "hog:32", "hog:4"]
    assert shares == sorted(shares) and shares[-1] == 1
    assert ring.out.read_bytes() == expected


@pytest.fixture
def ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and Python then leaves it so."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_crash_and_ctrl_c_keep_what_is_finished_and_leave_no_worker(ring, ctrl_c):
    ring.trouble.touch()

    def progress(stage, done):
        if ring.pids("hang"):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(SweepInterrupted) as stop:
        ring.sweep("well,exit,hang", cores=4, workers=1, progress=progress)
    assert stop.value.result.failures == ["failed at 4 cores, fate=exit: its worker exited with 3"]
    assert not any(map(psutil.pid_exists, ring.pids("")))
    ring.trouble.unlink()
    assert ring.sweep("well,exit,hang", cores=4).resumed == 1


@pytest.fixture
def cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=0,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=tmp_path,
    ) as cluster:
        yield cluster


def start_worker(cluster, folder, **environment):
    options = "--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
    return subprocess.Popen([*command, "--local-directory", folder], cwd=folder, env=os.environ | environment)


def test_a_worker_without_simhpc_is_named_as_the_cause(ring, cluster, tmp_path):
    (tmp_path / "simhpc.py").write_text("raise ImportError('not here')")
    worker = start_worker(cluster, tmp_path, PYTHONPATH=str(tmp_path))

    def progress(stage, done):
        assert worker.poll() is None, "the worker ended by itself"

    try:
        with pytest.raises(InputError, match=r"not here.*install it on the cluster"):
            ring.sweep(scheduler=cluster.scheduler_address, progress=progress)
    finally:
        worker.kill()
        worker.wait()


def test_dask_survives_a_killed_worker_and_needs_none_of_the_files(ring, cluster, tmp_path):
    expected = ring.expected("well,hang")
    ring.log.write_text("")
    ring.trouble.touch()
    worker = start_worker(cluster, tmp_path, OMP_NUM_THREADS="1")

    def progress(stage, done):
        if stage.startswith("connecting"):
            ring.workload.unlink()
            ring.machine.unlink()
        assert worker.poll() is None or not ring.trouble.exists(), "the worker ended by itself"
        if worker.poll() is None and ring.pids("hang"):
            worker.kill()
            worker.wait()
            ring.trouble.unlink()
            cluster.scale(1)

    try:
        result = ring.sweep("well,hang", scheduler=cluster.scheduler_address, progress=progress)
    finally:
        worker.kill()
        worker.wait()
    assert result.complete and set(ring.pids("hang")) == {worker.pid, os.getpid()}
    assert ring.out.read_bytes() == expected


def test_a_cluster_with_another_version_is_refused(ring, cluster, monkeypatch):
    cluster.scale(1)
    versions = iter(["simhpc 9"])  # the sweep's; its worker is a thread of this process, and asks after it
    monkeypatch.setattr(sweep_dask, "code_version", lambda: next(versions, "simhpc 8"))
    with pytest.raises(InputError, match="this is simhpc 9; install the same"):
        ring.sweep(scheduler=cluster.scheduler_address)
    assert not ring.started()


def test_a_lost_scheduler_ends_the_sweep(ring, cluster):
    def progress(stage, done):
        if stage.startswith("waiting"):
            cluster.close()

    with pytest.warns(UserWarning, match="connection to the scheduler was lost"):
        assert not ring.sweep(scheduler=cluster.scheduler_address, progress=progress).measured


def test_a_malformed_address_is_bad_input(ring):
    pytest.importorskip("distributed")
    with pytest.raises(InputError, match="give the address that the scheduler prints"):
        ring.sweep(scheduler="127.0.0.1:port")
