"""What MPI costs a program that works, and not a ping-pong."""

import pytest

from simhpc import Work, run
from simhpc.case.application import Application
from simhpc.case.workload import Workload

QUIET = {"machine.mpi.cold_overhead": 0, "machine.mpi.cold_bandwidth": 1e18, "machine.mpi.noise": 0}
STEPS = 400


def ring(nbytes, cores=2, works=True, **fields):
    def mpi(comm, settings):
        with comm.steps(STEPS):
            comm.compute(Work(flops=4.64e6)) if works else comm.compute(seconds=1e-3)
            request = comm.irecv((comm.rank - 1) % cores, nbytes)
            comm.send((comm.rank + 1) % cores, nbytes)
            comm.wait(request)

    settings = QUIET | {f"machine.mpi.{key}": value for key, value in fields.items()}
    workload = Workload("ring", Application("ring", mpi=mpi))
    return run(workload, machine="tsubame3", cores=cores, settings=settings).time_s / STEPS


@pytest.mark.parametrize("nbytes", [1000, 100_000], ids=["eager", "rendezvous"])
def test_a_cold_message_pays_at_both_ends_and_for_its_bytes(nbytes):
    assert ring(nbytes, cold_overhead=1e-6) - ring(nbytes) == pytest.approx(2e-6, rel=0.01)
    assert ring(nbytes, cold_bandwidth=1e9) - ring(nbytes) == pytest.approx(nbytes / 1e9, rel=0.01)


def test_noise_makes_ranks_wait_for_each_other():
    # The larger of two uniform draws lies a third of their reach above the mean, and the reach is √3 deviations.
    assert ring(8, noise=1e-5) - ring(8) == pytest.approx((3 * 1e-5 * 1e-3) ** 0.5 / 3, rel=0.2)


def test_stated_seconds_meet_it_as_work_does():
    costs = {"cold_overhead": 1e-6, "cold_bandwidth": 1e9, "noise": 1e-5}
    as_work, as_seconds = (ring(1000, works=works, **costs) - ring(1000, works=works) for works in (True, False))
    assert as_seconds == pytest.approx(as_work, rel=0.01) and as_seconds > 3e-6
