import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simhpc.errors import InputError
from simhpc.pics import Session, Tuner

EXAMPLE = [sys.executable, Path(__file__).parents[2] / "examples" / "tune_stencil.py", "--size=192", "--steps=60"]


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def steer(pics, clock, steps):
    """Each block costs 20 µs of overhead, blocks above 64 rows work slower, and reconfiguring takes a second."""
    pics.register("rows", 1, 1, 512, op="mul", effect="GRAINSIZE")
    last = None
    for _ in range(steps):
        with pics.step():
            rows = pics.value("rows")
            clock.now += rows != last
            last = rows
            for _ in range(512 // rows):
                clock.now += 20e-6
                with pics.task("relax"):
                    clock.now += rows * (1e-6 if rows <= 64 else 2e-6)
    return pics.tuner


def test_a_session_finds_the_best_block_and_leaves_out_reconfiguration():
    clock = Clock()
    tuner = steer(Session(clock=clock, window=1), clock, 40)
    assert (tuner.converged, tuner.best.settings) == (True, {"rows": 64})
    assert tuner.best.time == pytest.approx(8 * 20e-6 + 512e-6)
    assert tuner.history[1].reason.startswith("advised UP GRAINSIZE (Small_Entry)")


def test_a_session_resumes_a_saved_tuner(tmp_path):
    clock = Clock()
    steer(Session(clock=clock, window=2, warmup=1), clock, 6).save(tmp_path / "state")
    saved = Tuner.load(tmp_path / "state")
    assert len(saved.history) == 2
    assert steer(Session(clock=clock, tuner=saved), clock, 80).best.settings == {"rows": 64}
    with pytest.raises(InputError, match="no such point"):
        Session(tuner=saved).register("rows", 1, 1, 256)


def test_phases_tasks_and_waits_are_accounted_apart():
    clock = Clock()
    pics = Session(clock=clock, window=1, warmup=0)
    with pics.step():
        clock.now += 1
        with pics.phase("solve"):
            clock.now += 1
            with pics.task("sweep", object="north", entry_class=2):
                clock.now += 4
                with pics.waiting():
                    clock.now += 3
                with pics.task("pack"):
                    clock.now += 2
            pics.received(100)
            pics.sent(40)
    solve = pics.diagnoses["solve"].summary
    shares = [solve[f"AVG_{name}Percentage"] for name in ("Utilization", "Idle", "Overhead")]
    assert shares == pytest.approx([0.6, 0.3, 0.1])
    assert (solve["MAX_EntryMethodDuration_2"], solve.labels["MAX_EntryMethodDuration_2"]) == (4, "sweep")
    assert (solve.labels["MAX_LoadPerObject"], solve["AVG_BytesPerMsg"], solve["MAX_BytesSend"]) == ("north", 100, 40)
    assert pics.diagnoses["main"].summary.step_time == 1


def test_misuse_is_explained():
    pics = Session()
    pics.register("rows", 1, 1, 8)
    with pytest.raises(InputError, match="did you mean rows"):
        pics.value("row")
    with pytest.raises(InputError, match="before the first step"):
        pics.register("columns", 1, 1, 8)


def run(*command):
    permissions = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    sharing = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | permissions | sharing)
    assert done.returncode == 0, done.stderr
    *trials, best, heat = done.stdout.splitlines()
    assert len(trials) > 1
    assert int(best.split()[1]) > 1  # single rows are several times slower on any machine
    return heat


@pytest.fixture(scope="module")
def heat_alone():
    return run(*EXAMPLE)


def test_the_stencil_example_tunes_itself(heat_alone):
    assert float(heat_alone.split()[1]) > 0


def test_two_ranks_tune_the_stencil_and_get_the_same_heat(heat_alone):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    assert run("mpirun", "-n", "2", *EXAMPLE, "--mpi") == heat_alone
