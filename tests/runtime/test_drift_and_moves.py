"""Loads that vary by object and step, a user's own balancer, and the cost of moving an object."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from runtime.test_charm import runtime

from simhpc import Chares, InputError, Stream, Work
from simhpc.program import per_step
from simhpc.runtime.charm.balancers import greedy

MS = 1e-3


def working(chares, work=MS, **options):
    return lambda program: program.entry(chares, "work", work, **options)


def one_hot(step):
    """On four objects, the load of 5 ms moves on by one in each step."""
    return np.where(np.arange(4) == step % 4, 5 * MS, MS)


@pytest.mark.parametrize("engine", ["fast", "simpy"])
def test_each_object_has_its_own_load_in_each_step(engine):
    cells = Chares("cell", np.arange(4))

    def lockstep(program):
        work = program.entry(cells, "work", one_hot)
        program.after(work, work, np.repeat(np.arange(4), 4), np.tile(np.arange(4), 4), later=1)

    free, held = (runtime(engine=engine).run(build, 6) for build in (working(cells, one_hot), lockstep))
    assert free.seconds == approx((2 * 5 + 4) * MS, rel=0.002)
    assert held.seconds == approx(6 * 5 * MS, rel=0.002)
    assert free.load(cells) == approx(np.array([14, 14, 10, 10]) * MS / 6, rel=0.002)
    assert runtime().survey(lockstep, 6).load(cells) == approx(free.load(cells))


def test_steps_are_numbered_through_the_run():
    simulated, cells, asked = runtime(), Chares("cell", np.arange(4)), []
    build = working(cells, lambda step: asked.append(step) or MS)
    simulated.balance(cells, simulated.run(build, 2, timed=False))
    simulated.rehearse(build, 1)
    simulated.survey(build, 1)
    simulated.run(build, 2, warm_up=1)
    assert (asked, simulated.steps_done) == ([0, 1, 2, 2, 2, 3, 4], 5)


def test_a_table_a_function_and_a_scaled_work_agree():
    cells, work = Chares("cell", np.arange(4)), Work(accesses=[Stream(10**6)])
    table = np.array([one_hot(step) for step in range(6)]) / MS

    def profile(**options):
        simulated = runtime()
        simulated.run(working(cells, work, **options), 6)
        return simulated.profile()

    by_table, by_function, summed = profile(scale=table), profile(scale=table.__getitem__), profile(times=table.mean(0))
    assert by_table.time_s == by_function.time_s == approx(summed.time_s)
    assert by_table.functions.l1_misses[0] == approx(summed.functions.l1_misses[0])
    assert by_table.window.memory_bytes == approx(summed.window.memory_bytes)
    assert by_table.window.entries.longest.max() == approx(summed.window.entries.longest.max() * 5 / (14 / 6))


def test_a_balanced_run_is_its_periods_with_timed_balancing():
    def profile(by_hand):
        simulated, cells = runtime(4), Chares("cell", np.arange(16) // 4, 1e5)
        build = working(cells, lambda step: MS * (1 + step * (np.arange(16) < 4)))
        if by_hand:
            for _ in range(2):
                simulated.balance(cells, simulated.run(build, 4), "refine", timed=True)
            simulated.run(build, 2)
        else:
            simulated.run_balanced(build, 10, cells, "refine", every=4)
        return simulated.profile()

    balanced = profile(by_hand=False)
    assert (balanced.steps, balanced.time_s) == (10, profile(by_hand=True).time_s)
    assert balanced.balancing.step_times == approx(np.array([4, 8, 12, 16]) * MS, rel=0.002)


def balanced_by(strategy, state_bytes=1e6, **options):
    simulated, cells = runtime(), Chares("cell", np.arange(64) % 2, state_bytes)
    return simulated.balance(cells, simulated.run(working(cells), 2), strategy, **options), cells.pe.tolist()


def test_an_own_balancer_pays_as_ours_does():
    assert balanced_by(lambda loads: greedy(loads).tolist()) == balanced_by("greedy")
    reporting, deciding = (balanced_by(lambda loads: loads.pe, operations=count)[0] for count in (0, 1e6))
    assert 0 < reporting < MS < deciding


def test_a_balancer_may_change_what_it_is_given_and_still_pays():
    def in_place(loads):
        loads.pe[:] = np.arange(64) % loads.pes
        return loads.pe

    assert balanced_by(in_place) == balanced_by(lambda loads: np.arange(64) % 8)
    assert balanced_by(in_place)[0] > 24 * MS


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (lambda loads: loads.pe[1:], {}, "loses objects: it returns 63 PEs for 64 objects"),
        (lambda loads: loads.pe + 7, {}, "loses object 1: it puts it on PE 8"),
        (lambda loads: loads.pe / 2, {}, "on PE 0.5"),
        (lambda loads: None, {}, "returns None"),
        (lambda loads: dict(enumerate(loads.pe)), {}, "must return a list or array"),
        (lambda loads: loads.pe + 4, {"group_size": 4}, "out of its group of 4 PEs"),
        (lambda loads: loads.pe, {"allowed": np.arange(8) > 0}, "object 0 on PE 0, which may not"),
        (lambda load, pes: load, {}, "a function of one argument"),
        ("gredy", {}, "did you mean greedy"),
        ("greedy", {"operations": -1}, "operations"),
    ],
)
def test_a_balancer_that_breaks_the_protocol_is_refused(strategy, options, message):
    with pytest.raises(InputError, match=message):
        balanced_by(strategy, **options)


def assign(cells):
    cells.pe = [1, 1]
    return cells


def change_in_place(cells):
    cells.pe[0] = 1
    return cells


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("move", [assign, change_in_place, lambda cells: replace(cells, pe=[1, 1])])
def test_a_move_costs_however_it_was_made(move, timed):
    """10 MB take 10 ms. That counts with the steps before it."""
    simulated, cells = runtime(), Chares("cell", [0, 1], state_bytes=1e7)
    first = simulated.run(working(cells), 1, timed=timed)
    cells = move(cells)
    for _ in range(2):
        simulated.run(working(cells), 1)
    profile = simulated.profile()
    assert (profile.total_s, profile.time_s) == approx((15 * MS, 15 * MS if timed else 4 * MS), rel=0.01)
    assert first.pe_load[0] == approx(MS, rel=0.01)


def test_a_last_move_and_one_without_state_cost_too_but_a_rehearsed_one_does_not():
    def total_s(state_bytes, rehearse=False):
        simulated, cells = runtime(), Chares("cell", [0, 1], state_bytes)
        steps_s = simulated.run(working(cells), 1).seconds
        cells.pe = np.array([1, 1])
        if rehearse:
            simulated.rehearse(working(cells), 1)
            cells.pe = np.array([0, 1])
        return simulated.profile().total_s - steps_s

    assert 0 == total_s(1e7, rehearse=True) < total_s(0) < 0.1 * MS < 10 * MS < total_s(1e7)


def test_a_move_before_a_balancing_is_paid_and_leaves_the_measured_background_alone():
    simulated, cells, seen = runtime(), Chares("cell", [0, 1], 1e7), []
    measured = simulated.run(working(cells), 1)
    cells.pe = np.array([1, 1])
    simulated.balance(cells, measured, lambda loads: seen.append(loads) or loads.pe)
    assert simulated.profile().total_s > 11 * MS
    assert seen[0].total[:2] == approx([0, 2 * MS], abs=0.01 * MS)


CELLS = Chares("cell", np.arange(4))


def teleport(program):
    cells = Chares("cell", [0, 1])
    program.entry(cells, "here", MS)
    cells.pe = np.array([1, 0])
    program.entry(cells, "there", MS)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (teleport, "can't move within a step"),
        (working(CELLS, lambda step: np.ones(3)), r"the work gave shape \(3,\) for step 0.* each of its 4 objects"),
        (working(CELLS, lambda step: None), "gave None for step 0"),
        (working(CELLS, lambda step: np.full(4, MS - step)), "not negative"),
        (working(CELLS, scale=np.ones(4)), r"each of program.steps, or a row of 4 .* not shape \(4,\)"),
        (working(CELLS, np.ones((2, 4))), "a function that returns those for a step"),
        (lambda program: program.entry("cell", "work"), "an array from runtime.chares"),
        (lambda program: program.send(CELLS, CELLS, nbytes=8), "from one entry to another"),
        (None, "a function that writes a step"),
    ],
)
def test_mistakes_get_their_cure(build, message):
    with pytest.raises(InputError, match=message):
        runtime().run(build, 2)


def test_a_table_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(per_step, "free_memory", lambda: 12_800)
    with pytest.raises(InputError, match="run at most 90 steps at a time"):
        runtime().run(working(CELLS, one_hot), 1000)
