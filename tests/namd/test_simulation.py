"""NAMD on the simulator: its mechanisms, its shortcuts and its diagnosis."""

from functools import cache

import pytest

import simhpc
from simhpc.apps.namd import run as namd_run
from simhpc.apps.namd.parameters import NamdSettings
from simhpc.runtime import sampling


@cache
def run(workload="dhfr", cores=256, machine="bgq", steps=None, shortcuts=True, **settings):
    return simhpc.run(workload, machine=machine, cores=cores, settings=settings, steps=steps, shortcuts=shortcuts)


def tasks(result, name):
    return sum(len(group) for group in result.profile.graph.tasks if group.name == name)


def test_splitting_stops_at_twice_the_mean_compute():
    # Worked out from DHFR's real coordinates, NAMD's rule gives 568 and 2,052 pieces.
    for away, pieces in ((0, 568), (1, 2052)):
        assert tasks(run(cores=2048, decomp_away=away), "compute::nonbonded") == pytest.approx(pieces, rel=0.05)
    assert tasks(run(cores=2048, decomp_away=0, balancer="none"), "compute::nonbonded") == 27 * 14


def test_both_balancers_beat_none():
    central, hybrid, none = (run(balancer=kind, hybrid_group_size=32).step_ms for kind in ("central", "hybrid", "none"))
    assert central != hybrid
    assert max(central, hybrid) < none / 1.5


def test_pencils_exchange_a_cubic_number_of_messages():
    result = run(cores=512, pme_pencils=8)
    assert sum(tasks(result, f"{axis} pencil::receive from {name}") for axis, name in TRANSPOSES) == 4 * 8 * 8 * 7


TRANSPOSES = [("y", "forward FFT"), ("x", "forward FFT"), ("y", "convolve"), ("z", "backward FFT")]


def test_unload_pme_keeps_computes_off_the_pencils():
    def shared(result):
        groups = result.profile.graph.tasks
        pencils = {pe for group in groups if " pencil::" in group.name for pe in group.pe}
        return len(pencils & {pe for group in groups if group.name.startswith("compute::") for pe in group.pe})

    assert shared(run(pme_pencils=4)) > 0 == shared(run(pme_pencils=4, unload_pme=True))


def test_listing_9_6_is_advised_finer_short_range_and_coarser_pme_grain():
    advice = {str(one) for one in run(cores=2048, decomp_away=0, pme_pencils=32).diagnosis.solutions}
    assert {"Down GRAINSIZE_1", "UP GRAINSIZE_2"} <= advice


@pytest.mark.parametrize(
    ("workload", "cores", "steps", "options"),
    [("dhfr", 512, 40, {}), ("apoa1", 256, 40, {}), ("dhfr", 128, 1, {}), ("dhfr", 2048, 3, {"decomp_away": 0})],
)
def test_a_default_run_is_within_two_percent_of_the_full_one(workload, cores, steps, options):
    full, short = (run(workload, cores, steps=steps, shortcuts=allowed, **options) for allowed in (False, True))
    assert (full.profile.simulated_steps, full.profile.shortcuts) == (steps, ())
    assert (short.step_ms, short.total_s) == pytest.approx((full.step_ms, full.total_s), rel=0.02)
    assert abs(short.total_s / full.total_s - 1) <= short.shortcut_error["total_s"] + 0.005
    assert namd_run.SURVEYED in short.profile.shortcuts


def test_a_sample_of_a_large_cycle_is_within_two_percent_of_all_of_it(monkeypatch):
    def with_effort(effort):
        monkeypatch.setattr(sampling, "EFFORT", effort)
        return simhpc.run("f1atpase", machine="bgq", cores=8192)

    sampled, whole = map(with_effort, (sampling.EFFORT, 10**9))
    assert sampled.profile.simulated_steps < whole.profile.simulated_steps == 20
    assert sampled.step_ms == pytest.approx(whole.step_ms, rel=0.02)
    assert "of 20 steps" in sampled.profile.shortcuts[-1]


def test_holding_drifting_loads_still_is_within_two_percent():
    short, full = (run(cores=32, load_drift=1, ldb_period=200, shortcuts=shortcuts) for shortcuts in (True, False))
    assert short.step_ms == pytest.approx(full.step_ms, rel=0.02)
    assert short.step_ms > 1.02 * run(cores=32).step_ms


def test_the_resolved_settings_reproduce_the_run():
    first = run("apoa1", 120, "tsubame3")
    again = simhpc.run("apoa1", machine="tsubame3", cores=120, settings={k: str(v) for k, v in first.settings.items()})
    assert (again.step_ms, again.settings) == (first.step_ms, first.settings)


SMALL = {"atoms": 4000, "cell": "36", "pme_grid": "36", "bonds": 3000, "angles": 2000, "dihedrals": 1000}


@pytest.mark.parametrize(
    "change",
    [
        {"pair_flops": 70},
        {"atom_flops": 50},
        {"integrate_flops": 100},
        {"crossterms": 500},
        {"barostat": "berendsen", "margin": 0.001},
        {"pairlists_per_cycle": 5},
        {"nonbonded_frequency": 2},
        {"pme_frequency": 4},
        {"pme_order": 8},
        {"pme": False},
        {"steps_per_cycle": 10},
        {"compress_short": True},
        {"compress_long": True},
        {"first_ldb_step": 40},
        {"ldb_period": 120},
        {"periodic": "none", "pme": False},
        {"ranks_per_node": 64},
    ],
    ids=str,
)
def test_each_setting_moves_the_result(change):
    assert change.keys() - {"ranks_per_node"} <= NamdSettings.model_fields.keys()
    assert run(cores=40, steps=200, **SMALL | change).total_s != run(cores=40, steps=200, **SMALL).total_s


@pytest.mark.parametrize("cores", [1, 2, 3, 17, 65, 129])
def test_any_core_count_runs(cores):
    result = run(cores=cores, **SMALL)
    assert result.utilization + result.idle + result.overhead == pytest.approx(1)
    assert 0.9 < result.utilization * cores * result.step_ms / run(cores=1, **SMALL).step_ms < 1.5


@pytest.mark.parametrize("name", ["apoa1_16pe.log", "f1atpase_16pe.log", "stmv_1pe.log", "water_8pe.log"])
def test_a_log_is_a_workload(data, cli, name):
    text = (data / "namd" / name).read_text()
    cores = text.split("Running on ")[1].split()[0]
    grid = [int(word) for word in text.split("PATCH GRID IS ")[1].splitlines()[0].split() if word.isdigit()]
    assert cli("run", data / "namd" / name, "--machine", "bgq", "--cores", cores, "--json").json["patch_grid"] == grid
