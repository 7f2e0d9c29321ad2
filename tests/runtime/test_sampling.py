"""A default run is within 2% of the full one, whatever the program, and says how far off it may be.

`SIMHPC_EXAMPLES=2000 pytest tests/runtime/test_sampling.py -k random` searches for longer, and elsewhere.
"""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from pytest import approx
from runtime.random_programs import (
    ALLTOALL_CASES,
    CHARM_CASES,
    DRIFTING_CASES,
    MPI_CASES,
    Block,
    CharmCase,
    DriftingCase,
    MpiCase,
    Phase,
    Place,
    places,
)

import simhpc
from simhpc.errors import InputError
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine
from simhpc.runtime import sampling
from simhpc.runtime.charm import run_charm
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import run_mpi, runner
from simhpc.runtime.sampling.samples import steps_by_kind

PROGRAMS = Path(__file__).parent / "fixtures"
LONGER = int(os.environ.get("SIMHPC_EXAMPLES", 0))
search = settings(max_examples=LONGER or 60, derandomize=not LONGER)
EFFORTS = st.sampled_from([1, 1, 3000])
SEGMENT_SIZES = st.sampled_from([runner.SEGMENT_SIZE, runner.SEGMENT_SIZE, 300, 2000])


def both_ways(run, place, effort, segment_size=runner.SEGMENT_SIZE):
    allocation = place.allocation()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "EFFORT", effort)
        patch.setattr(runner, "SEGMENT_SIZE", segment_size)
        return run(Job(allocation)), run(Job(allocation, shortcuts=False))


def check(short, full, jittered):
    assert (short.time_s, short.step_s, short.total_s) == approx((full.time_s, full.step_s, full.total_s), rel=0.02)
    assert abs(short.time_s - full.time_s) <= short.error_s + 0.005 * full.time_s
    assert short.functions.calls.tolist() == full.functions.calls.tolist()
    assert short.functions.bytes_sent.tolist() == full.functions.bytes_sent.tolist()
    if not jittered:
        work = short.functions.name.str.contains("work")
        assert short.functions.exclusive_s[work].tolist() == approx(full.functions.exclusive_s[work].tolist(), rel=1e-5)
    assert (full.shortcuts, full.error_s) == ((), 0)


@search
@given(MPI_CASES, places(2, 48), EFFORTS, SEGMENT_SIZES)
def test_random_mpi_programs(case, place, effort, segment_size):
    short, full = both_ways(lambda job: run_mpi(job, case, None), place, effort, segment_size)
    check(
        short,
        full,
        jittered=place.machine != "bgq" or place.interruptions or any(phase.jitter for phase in case.phases),
    )


@settings(search, max_examples=search.max_examples // 6)
@given(ALLTOALL_CASES, places(100, 400, ["bgq"]))
def test_random_alltoalls(case, place):
    check(*both_ways(lambda job: run_mpi(job, case, None), place, 1), jittered=True)


@search
@given(CHARM_CASES, places(2, 48), EFFORTS)
def test_random_message_driven_programs(case, place, effort):
    try:
        short, full = both_ways(lambda job: run_charm(job, case, None, None), place, effort)
    except InputError as error:
        assert "no work" in str(error)
        reject()
    check(short, full, jittered=place.interruptions or any(phase.jitter for phase, _, _ in case.body))


@settings(search, max_examples=search.max_examples // 3)
@given(DRIFTING_CASES, places(2, 24))
def test_random_drifting_loads(case, place):
    short, full = both_ways(lambda job: run_charm(job, case, None, None), place, effort=1)
    check(short, full, jittered=place.interruptions or case.phase.jitter)


def test_an_entry_that_falls_behind_sets_the_pace_in_the_end():
    phases = [Phase(pattern, "one a little slow", 1e-4, 0, 8, 0) for pattern in ("barrier", "halo")]
    case = CharmCase([(phases[0], "always", False), (phases[1], "always", True)], 100, 1, True)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(2, "bgq", 4, None, 1), 1), jittered=False)


@pytest.mark.parametrize("barostat", ["langevin", "none"])
def test_a_cycle_of_namd_is_sampled_by_each_steps_neighbours(barostat, monkeypatch):
    monkeypatch.setattr(sampling, "EFFORT", 1)
    options = {"machine": "bgq", "cores": 1024, "settings": {"barostat": barostat}, "explain": False}
    short, full = (simhpc.run("apoa1", **options, shortcuts=shortcuts).to_json() for shortcuts in (True, False))
    assert short["simulated_steps"] <= 12 < full["simulated_steps"]
    assert short["step_ms"] == approx(full["step_ms"], rel=0.01)


@pytest.mark.parametrize("drift", ["creeping", "jumping", "flickering", "one spike"])
def test_slowly_drifting_loads_are_sampled_if_the_steps_have_a_barrier(drift):
    case = DriftingCase(Phase("barrier", "even", 1e-3, 0, 8, 0), drift, 1500, 1)
    short, full = both_ways(lambda job: run_charm(job, case, None, None), Place(16, "bgq", 1, None, 1), effort=1)
    check(short, full, jittered=False)
    assert short.simulated_steps < 300


@given(st.lists(st.integers(0, 2), min_size=1, max_size=6), st.integers(1, 40), st.integers(1, 4), st.integers(1, 5))
def test_a_sample_has_every_kind_after_its_real_predecessors(pattern, repeats, memory, size):
    kinds = np.array(pattern * repeats + [3] + pattern * repeats)
    sample = steps_by_kind(kinds, np.ones(len(kinds)), size, 1, memory)
    assert np.bincount(kinds[sample.steps], sample.weights) == approx(np.bincount(kinds))
    for place, step in enumerate(sample.steps.tolist()):
        before = kinds[sample.steps[max(place - memory, 0) : place]]
        assert before.tolist() == kinds[max(step - memory, 0) : step].tolist()


@pytest.mark.parametrize(
    ("program", "cores", "options", "seconds", "sampled"),
    [
        ("rare_step", 1024, {}, 20, True),
        ("rare_step", 1024, {"settings": {"at": 500}}, 20, True),
        ("growing", 1024, {}, 60, True),
        ("chain_logger", 1024, {}, 3, False),
        ("late_then_write", 2048, {}, 3, False),
        ("wavefront", 4096, {}, 71.5e-3, False),
        ("mpi_pipe", 2048, {"steps": 20_000}, 2.26, True),
        ("mpi_pipe", 2048, {"steps": 20_000, "settings": {"slow": 2}}, 4.26, True),
    ],
)
def test_known_traps(program, cores, options, seconds, sampled):
    result = simhpc.run(PROGRAMS / f"{program}.py", machine="bgq", cores=cores, **options)
    assert result.time_s == approx(seconds, rel=0.005)
    assert bool(result.profile.shortcuts) == sampled
    if program == "rare_step":
        assert result.functions.set_index("name").calls["c::checkpoint"] == 10 * cores


def test_a_random_pipeline_is_not_taken_to_keep_its_first_pace():
    case = {"machine": "bgq", "cores": 256, "steps": 8000, "settings": {"jitter": 0.2}}
    short, full = (simhpc.run(PROGRAMS / "mpi_pipe.py", **case, shortcuts=allowed) for allowed in (True, False))
    assert short.time_s == approx(full.time_s, rel=0.01)


def test_long_messages_that_meet_briefly_at_a_cut_may_change_places():
    phase = Phase("alltoall", "even", 1e-4, 0, 400_000, 0)
    case = MpiCase([], [Block([(phase, "world"), (phase, "nodes")])], [], 25, False, (0, 0), False)
    check(*both_ways(lambda job: run_mpi(job, case, None), Place(35, "bgq", 1, None, 1), 1), jittered=False)


def test_a_cut_between_a_collective_and_work_leaves_the_draws_as_they_are(monkeypatch):
    monkeypatch.setattr(runner, "MOST_UNCUT", 0)  # so that the cuts stay
    work = Phase("stride", "even", 1e-4, 0.5, 8, 0), "world"
    body = [Block([(Phase("scan", "even", 1e-4, 0, nbytes, 0), "nodes"), work]) for nbytes in (8, 2000)]
    case, place = MpiCase([], body, [], 100, False, (0, 0), False), Place(47, "bgq", 16, (30.0, 0.01), 1)
    short, full = both_ways(lambda job: run_mpi(job, case, None), place, 1, segment_size=300)
    assert short.shortcuts and short.time_s == approx(full.time_s, rel=1e-3)


def test_a_loop_with_jitter_does_not_take_the_small_sample_of_one_without():
    even, jittered = (Phase(name, "even", 1e-4, jitter, 8, 0) for name, jitter in (("pipeline", 0), ("halo", 0.2)))
    after = [Block([(even, "world")], 60), Block([(even, "world"), (jittered, "world")], 60)]
    case = MpiCase([], [Block([(even, "world")])], after, 100, False, (0, 0), False)
    check(*both_ways(lambda job: run_mpi(job, case, None), Place(2, "bgq", 1, None, 1), 1), jittered=True)


@pytest.mark.parametrize(("pes", "seconds"), [(2, 1e-4), (5, 5e-6)])
def test_a_pe_that_waits_once_works_ahead_meanwhile(pes, seconds):
    free, once = Phase("alone", "even", seconds, 0, 8, 0), Phase("pipeline", "even", 1e-4, 0, 8, 1)
    case = CharmCase([(free, "always", False), (once, "once", True)], 100, 1, False)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(pes, "bgq", 1, None, 1), 1), jittered=False)


def test_a_rare_entry_that_waits_for_nothing_slips_into_a_barrier():
    barrier, alone = (Phase(pattern, "even", 1e-4, 0, 8, 0) for pattern in ("barrier", "alone"))
    case = CharmCase([(barrier, "always", False), (alone, "periodic", True), (alone, "by chance", True)], 400, 1, False)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(2, "bgq", 1, None, 1), 1), jittered=False)


def test_the_scatter_of_growing_work_is_not_hidden_by_its_many_classes():
    case = CharmCase([(Phase("barrier", "falling", 1e-4, 0.5, 2000, 5), "growing", True)], 1500, 1, True)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(10, "bgq", 16, None, 2), 3000), jittered=True)


def test_an_entry_that_runs_ahead_changes_how_messages_meet():
    halo, alone = Phase("halo", "even", 1e-3, 0, 50_000, 3), Phase("one PE", "rising", 5e-6, 0.05, 8, 0)
    case = CharmCase([(halo, "always", True), (alone, "always", False)], 400, 1, True)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(45, "bgq", 16, None, 1), 1), jittered=True)


def test_two_chains_that_nothing_ties_together_drift_apart():
    barrier, halo = Phase("barrier", "rising", 1e-4, 0, 8, 2), Phase("halo", "falling", 1e-4, 0, 400_000, 5)
    body = [(barrier, "always", True), (halo, "always", False), (Phase("halo", "random", 1e-4, 0, 8, 4), "once", True)]
    case, place = CharmCase(body, 400, 1, False), Place(43, "tsubame3", 1, None, 1)
    check(*both_ways(lambda job: run_charm(job, case, None, None), place, 1), jittered=False)


def test_messages_that_go_one_way_let_pes_meet_a_late_entry_at_different_times():
    shift = Phase("shift", "falling", 1e-4, 0, 50_000, 3), "always", True
    case = CharmCase([(Phase("logger", "even", 1e-4, 0.2, 8, 7), "late", False), shift, shift], 400, 1, False)
    check(*both_ways(lambda job: run_charm(job, case, None, None), Place(34, "tsubame3", 4, None, 1), 1), jittered=True)


def test_cuts_that_change_the_order_in_later_queues_are_taken_back():
    pipeline = Phase("pipeline", "even", 5e-6, 0, 2000, 8), "columns"
    alltoall = Phase("alltoall within a shift", "one slow", 1e-3, 0, 400_000, 5), "columns"
    after = [Block([(Phase("pairs", "random", 5e-6, 0, 400_000, 1), "world")])]
    case = MpiCase([], [Block([pipeline, alltoall])], after, 6, True, (1, 0.3), False)
    check(*both_ways(lambda job: run_mpi(job, case, None), Place(241, "bgq", 1, (0.05, 1e-4), 2), 1), jittered=True)


def alltoall(nbytes, communicators="world", pattern="alltoall", load="even", seconds=1e-4, jitter=0, seed=0):
    return Phase(pattern, load, seconds, jitter, nbytes, seed), communicators


SHIFTED = "alltoall within a shift"


@pytest.mark.parametrize("runs_again", [True, False])
@pytest.mark.parametrize(
    ("ranks", "window", "body"),
    [
        (120, 1, [alltoall(50_000, jitter=0.05), alltoall(400_000)]),
        (134, 2, [alltoall(2000, "world", "alltoall", "random", 5e-6, 0.05, 6), alltoall(400_000, "world", SHIFTED)]),
        (
            151,
            1,
            [
                alltoall(2000, load="one slow", jitter=0.05, seed=3),
                alltoall(400_000, "columns", SHIFTED, "random", jitter=0.05, seed=2),
            ],
        ),
    ],
)
def test_a_sample_changes_the_order_in_the_queues_of_the_next_alltoall(ranks, window, body, runs_again, monkeypatch):
    if not runs_again:
        monkeypatch.setattr(runner, "MOST_UNCUT", 0)
    case = MpiCase([], [Block(body)], [], 1, False, (0, 0), False)
    short, full = both_ways(lambda job: run_mpi(job, case, None), Place(ranks, "bgq", 1, None, window), 1)
    check(short, full, jittered=True)
    assert bool(short.shortcuts) != runs_again


def test_a_program_that_is_run_again_has_the_draws_of_a_full_run():
    case = MpiCase([], [Block([alltoall(50_000, jitter=0.05), alltoall(400_000)])], [], 1, False, (0, 0), False)
    short, full = both_ways(lambda job: run_mpi(job, case, None), Place(128, "bgq", 1, (1e-3, 1e-5), 1), 1)
    assert (short.shortcuts, short.time_s) == ((), full.time_s)


def test_one_late_rank_does_not_slow_the_rounds_that_a_sample_leaves_out():
    late = alltoall(2000, "world", SHIFTED, "falling", 5e-6, 0.5, 9)
    case = MpiCase([], [Block([late, late])], [], 1, False, (0.5, 0.3), True)
    short, full = both_ways(lambda job: run_mpi(job, case, None), Place(265, "bgq", 1, (1e-3, 1e-5), 1), 1)
    check(short, full, jittered=True)
    assert "rounds of MPI_Alltoall" in short.shortcuts[-1]


@pytest.mark.parametrize(("nbytes", "sampled"), [(8, True), (400_000, False)])
def test_the_main_loop_is_not_sampled_if_that_disturbs_what_follows(nbytes, sampled):
    halo = Phase("halo", "even", 1e-4, 0.05, 8, 0), "world"
    case = MpiCase([], [Block([halo])], [Block([alltoall(nbytes, "columns")])], 400, True, (0, 0), False)
    short, full = both_ways(lambda job: run_mpi(job, case, None), Place(113, "bgq", 1, None, 1), 1)
    check(short, full, jittered=True)
    assert (short.simulated_steps < 400) == sampled


@pytest.mark.parametrize(("ranks", "per_node", "nbytes"), [(121, 4, 400_000), (146, 1, 50_000)])
def test_a_cut_between_alltoalls_that_run_side_by_side_states_its_error(ranks, per_node, nbytes, monkeypatch):
    """Communicators of two sizes are two steps, which share the links for all their time."""
    monkeypatch.setattr(runner, "MOST_UNCUT", 0)
    case = MpiCase([], [Block([alltoall(nbytes, "columns")])], [], 1, True, (0, 0), False)
    short, full = both_ways(lambda job: run_mpi(job, case, None), Place(ranks, "bgq", per_node, None, 1), 1)
    assert 0.02 * full.time_s < full.time_s - short.time_s < short.error_s


def test_one_lucky_iteration_does_not_stand_for_the_others():
    body = [Block([alltoall(400_000, "columns", SHIFTED, "random", seed=8)])]
    case = MpiCase([], body, [], 6, True, (0, 0), False)
    check(*both_ways(lambda job: run_mpi(job, case, None), Place(154, "bgq", 1, None, 1), 1), jittered=False)


def test_rare_interruptions_are_not_missed():
    def program(comm, settings):
        with comm.steps(20_000):
            comm.compute(seconds=1e-4)
            comm.allreduce(8)

    place = Place(32, "bgq", 16, interruptions=(3.0, 0.01), window=1)  # once in 900 steps, and a tenth of the time
    check(*both_ways(lambda job: run_mpi(job, program, None), place, effort=1), jittered=True)


def test_the_error_is_stated_in_the_json_the_terminal_and_the_page(cli, tmp_path):
    program = tmp_path / "halo.py"
    program.write_text(
        "def mpi(comm, settings):\n    with comm.steps(100_000):\n"
        "        comm.compute(seconds=1e-4, jitter=0.5)\n        comm.allreduce(8)\n"
    )
    case = program, "--machine", "bgq", "--cores", 64
    errors = cli("run", *case, "--json").json["shortcut_error"]
    assert 0 < errors["time_s"] == errors["total_s"] <= sampling.TOLERANCE
    sentence = f"their estimated error is {errors['time_s']:.1%} of the time of the steps"
    assert sentence in " ".join(cli("run", *case, "--out", tmp_path / "out").out.split())
    assert sentence in Path(cli("report", tmp_path / "out", "--json").json["report"]).read_text()


def test_a_billion_steps_that_repeat_are_not_written_out():
    def program(runtime, settings):
        chares = runtime.chares("c", runtime.pes)
        runtime.run(lambda step: step.entry(chares, "work", 1e-4), 10**9)
        runtime.run(lambda step: step.entry(chares, "work", 1e-4, scale=1 + step.steps % 3), 10**9, period=3)

    profile = run_charm(Job(allocate(load_machine("bgq"), 64)), program, None, None)
    assert profile.functions.exclusive_s.sum() == approx(64 * 1e-4 * (3 * 10**9 - 1), rel=1e-8)
    assert profile.functions.calls.sum() == 64 * 2 * 10**9
