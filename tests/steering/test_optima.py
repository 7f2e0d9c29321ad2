"""Optima come out of the simulated mechanisms: none of these formulas is in the workloads."""

import math
from pathlib import Path

import pytest

import simhpc
from simhpc.machine.description import load_machine

WAVE = Path(__file__).parent / "fixtures" / "wave.py"
PLAIN = {"compress_short": False, "compress_long": False}


@pytest.mark.parametrize(("service", "pack"), [(4e-3, 40e-3), (20e-3, 30e-3)])
def test_the_mirror_count_is_near_its_closed_form(service, pack):
    # T(m) = walk + hot / (m + 1) + m pack, where a hot piece gets 256 batches.
    result = simhpc.steer("mirrors", machine="bgq", cores=1024, settings={"service": service, "pack": pack})
    mirrors, hot = result.best.points["mirrors"], 256 * service
    assert mirrors == pytest.approx(math.sqrt(hot / pack) - 1, rel=0.25)
    assert result.best.step_ms / 1e3 == pytest.approx(1 + hot / (mirrors + 1) + mirrors * pack, rel=0.03)


@pytest.mark.parametrize("work", [1e-3, 10e-3])
def test_the_pipeline_depth_is_near_its_closed_form(work):
    # T(k) = work + (work + transfer) / k + k overhead, while work is longer than the transfer.
    machine = load_machine("bgq")
    transfer = (1 << 20) / machine.network.link_bandwidth
    overhead = machine.charm.task_overhead + machine.charm.send_overhead
    objective = simhpc.objective("pipeline", machine="bgq", cores=32, settings={"work": work})
    depth = min(range(2, 97, 2), key=lambda depth: objective(depth=depth))
    assert depth == pytest.approx(math.sqrt((work + transfer) / overhead), rel=0.15)


def test_the_balancing_period_shortens_as_drift_grows():
    def steered(drift):
        settings = {"load_drift": drift, "ldb_period": 1000, "steps_per_cycle": 4, "first_ldb_step": 4}
        fix = PLAIN | {"decomp_away": 0, "pme_pencils": 0}
        return simhpc.steer("dhfr", machine="bgq", cores=32, settings=settings, fix=fix)

    slow, fast = steered(0.002), steered(0.2)
    assert fast.best.points["ldb_period"] < slow.best.points["ldb_period"] / 2
    assert "balancing costs" in fast.trials[0].reason
    assert not any(one.restarted for one in fast.trials[1:])
    assert "ldb_period" not in simhpc.objective("dhfr", machine="bgq", cores=32).space


@pytest.mark.parametrize("balancer", ["greedy", "refine"])
def test_a_travelling_hot_spot_ends_near_its_best_period_from_every_start(balancer):
    # The searches share their simulations.
    wave = simhpc.objective(WAVE, machine="tsubame3", cores=112, settings={"lb": balancer}, fix={"chunks": 4})
    starts = [wave.starting_at(period=period) for period in wave.space["period"]]
    searches = simhpc.compare_tuners(starts, "pics", seeds=1, noise=0, workers=0).searches
    assert searches.regret.max() <= 0.03 and searches.converged.all()


def test_compressing_long_range_messages_pays_only_on_a_congested_network():
    def case(bandwidth):
        settings = {
            "machine.network.link_bandwidth": bandwidth,
            "pme_grid": 128,
            "pme_frequency": 1,
            "steps_per_cycle": 4,
            # Little short-range work: the order in which its long tasks run moves a step by more than packing does.
            "pair_flops": 5,
            "atom_flops": 0,
        }
        fix = {"decomp_away": 0, "pme_pencils": 8, "compress_short": False}
        return {"machine": "bgq", "cores": 128, "settings": settings, "fix": fix}

    for seed in range(2):
        idle = simhpc.objective("dhfr", **case("2 GB/s"), seed=seed)
        assert idle(compress_long=True) > idle(compress_long=False)
    assert len(simhpc.steer("dhfr", **case("2 GB/s")).trials) == 1

    congested = simhpc.steer("dhfr", **case("20 MB/s"))
    assert (congested.best.points, congested.best.restarted) == ({"compress_long": True}, False)
    assert congested.saved > 0.05
    again = simhpc.run("dhfr", machine="bgq", cores=128, settings=congested.best.case.resolved())
    assert again.step_ms == congested.best.step_ms


@pytest.mark.parametrize(("cores", "best"), [(8, 0), (8192, 3)])
def test_dhfr_ends_at_the_decomposition_of_the_thesis_from_every_start(cores, best):
    # The four searches share their simulations.
    objective = simhpc.objective("dhfr", machine="bgq", cores=cores)
    for away in range(4):
        tuner = objective.tuner(start={"decomp_away": away})
        while not tuner.done:
            found = objective.evaluate(tuner.ask())
            tuner.tell(found.step_ms, found.diagnosis)
        assert tuner.best.settings["decomp_away"] == best


@pytest.mark.parametrize(("machine", "cores"), [("bgq", 1), ("tsubame3", 2), ("bgq", 37), ("tsubame3", 57)])
@pytest.mark.parametrize("workload", ["mirrors", "pipeline", "jacobi3d"])
def test_a_run_reproduces_what_was_measured_in_flight(workload, machine, cores):
    result = simhpc.steer(workload, machine=machine, cores=cores, budget=2)
    last = result.trials[-1]
    again = simhpc.run(workload, machine=machine, cores=cores, settings=last.case.resolved(), sample=0)
    assert again.step_ms == last.step_ms
    if len(result.trials) > 1:
        assert not last.restarted
        assert last.total_s > again.total_s + result.decision_s  # reconfiguring took time


def test_jacobi_has_its_best_blocks_between_idle_time_and_overhead():
    objective = simhpc.objective("jacobi3d", machine="bgq", cores=100)
    large, middle, small = (objective.evaluate(block_x=128, block_y=side, block_z=side) for side in (128, 16, 8))
    assert large.step_ms > middle.step_ms < small.step_ms
    assert "Down GRAINSIZE" in map(str, large.diagnosis.solutions)
    assert "UP GRAINSIZE" in map(str, small.diagnosis.solutions)
