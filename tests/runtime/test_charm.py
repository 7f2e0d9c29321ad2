"""The message-driven runtime, on a ring with round numbers."""

import numpy as np
import pytest
from round_machine import ring

from simhpc import Chares, Codec, InputError, Runtime
from simhpc.engine import survey
from simhpc.runtime.job import Job

# 2 µs to send, 3 to receive, 1 to schedule; copying is free.
SOFTWARE = {
    "charm.send_overhead": "2 us",
    "charm.receive_overhead": "3 us",
    "charm.task_overhead": "1 us",
    "charm.copy_bandwidth": 1e18,
    "charm.eager_limit": "10 kB",
}


def runtime(pes=8, changes=None, **options):
    return Runtime(Job(ring(pes, **SOFTWARE | (changes or {})), **options))


def microseconds(build, **options):
    return round(runtime(**options).run(build, 1).seconds * 1e6, 3)


@pytest.mark.parametrize(("nbytes", "expected"), [(5000, 124), (20_000, 143)])
def test_one_message(nbytes, expected):
    def build(program):
        one, other = program.entry(Chares("a", 0), "work", 100e-6), program.entry(Chares("b", 1), "work", 8e-6)
        program.send(one, other, nbytes=nbytes, unpack=1e-6)

    # 1 + 100 + 2 to send, 5 + 2 in the network, 1 + 3 + 1 to unpack, 1 + 8 to work. A handshake adds 2 x 2.
    assert microseconds(build) == expected


def test_compression_trades_link_time_for_core_time():
    def build(program):
        one, other = program.entry(Chares("a", 0), "send"), program.entry(Chares("b", 1), "receive")
        program.send(one, other, nbytes=8000, codec=codec)

    codec = None
    plain = microseconds(build)
    codec = Codec(ratio=0.5, seconds_per_byte=1e-10)
    assert microseconds(build) == pytest.approx(plain - 4 + 2 * 0.8)


def test_a_multicast_tree_beats_sending_each_copy():
    def time(fan_out):
        def build(program):
            root = program.entry(Chares("root", 0), "send")
            program.multicast(root, program.entry(Chares("all", np.arange(64)), "hear"), nbytes=8, fan_out=fan_out)

        job = Job(ring(64, 16, **SOFTWARE))
        seconds = Runtime(job).run(build, 1).seconds
        assert job.simulated_messages == 64
        return seconds

    assert time(4) < 50e-6 < 63 * 2e-6 < time(None)


def test_a_reduction_waits_for_the_slowest_and_sends_one_message_a_pe():
    def build(program):
        work = program.entry(Chares("work", np.arange(16) % 8), "work", np.where(np.arange(16) == 7, 1e-3, 0))
        program.reduce(work, program.entry(Chares("root", 0), "result"), nbytes=8)

    job = Job(ring(8, **SOFTWARE))
    assert 1e-3 < Runtime(job).run(build, 1).seconds < 1.05e-3
    assert job.simulated_messages == 8


def stencil(blocks, seconds):
    def build(program):
        work = program.entry(blocks, "work", seconds, scale=np.where(program.steps % 3 == 0, 2, 1))
        program.send(
            work, work, None, np.roll(np.arange(len(blocks)), 1), nbytes=9000, later=1, scale=1 + program.steps % 3
        )

    return build


def test_a_long_run_is_extended_within_two_percent_and_says_so(monkeypatch):
    monkeypatch.setattr("simhpc.runtime.sampling.EFFORT", 3000)
    short, full = runtime(), runtime(shortcuts=False)
    for one in (short, full):
        one.run(stencil(one.chares("block", 24), np.random.default_rng(0).uniform(1e-4, 2e-4, 24)), 3001)
    short, full = short.profile(), full.profile()
    assert short.time_s == pytest.approx(full.time_s, rel=0.02)
    assert list(short.functions.calls) == list(full.functions.calls) == [24 * 3001] * 2
    assert short.simulated_steps < 1000
    assert (len(short.shortcuts), full.simulated_steps, full.shortcuts) == (1, 3001, ())


@pytest.mark.parametrize(("shortcuts", "declared"), [(True, ("Half the work is left out.",)), (False, ())])
def test_a_workloads_own_shortcut_is_declared_once_or_else_forbidden(shortcuts, declared):
    simulated = runtime(shortcuts=shortcuts)
    assert [simulated.shortcut("Half the work is left out.") for _ in range(2)] == [shortcuts] * 2
    simulated.run(stencil(simulated.chares("block", 8), 1e-4), 3)
    assert (simulated.full, simulated.profile().shortcuts) == (not shortcuts, declared)


def test_a_survey_finds_the_loads_that_the_engine_measures():
    simulated = runtime()
    segment = simulated.run(stencil(simulated.chares("block", 24), np.linspace(1e-5, 1e-4, 24)), 30, period=3)
    surveyed = survey(segment.program.graph, ring(8, **SOFTWARE))
    for column in ("busy", "received", "sent"):
        assert np.allclose(surveyed[column], segment.tally[column], rtol=1e-6)
        assert surveyed[column].any()


@pytest.mark.parametrize(
    ("strategy", "group_size", "gain"), [("greedy", None, 3), ("refine", None, 3), ("greedy", 4, 1.5)]
)
def test_balancing_costs_time_and_then_saves_it(strategy, group_size, gain):
    def cost(state_bytes):
        simulated = runtime()
        blocks = Chares("block", np.arange(64) % 2, state_bytes)
        before = simulated.run(stencil(blocks, 1e-3), 3, timed=False)
        seconds = simulated.balance(blocks, before, strategy, group_size=group_size)
        after = simulated.run(stencil(blocks, 1e-3), 3)
        assert gain < before.seconds / after.seconds <= (4.01 if group_size is None else 2.01)
        assert simulated.profile().total_s == pytest.approx(before.seconds + seconds + after.seconds)
        return seconds

    # PEs 0 and 1 each send at least 12 objects of 1 MB at 1 GB/s.
    assert 0 < cost(0) < 1e-3 < 6e-3 < cost(1e6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda program: None, "no work"),
        (lambda program: program.entry(Chares("a", [0, 1]), "f", [1, 2, 3]), "one for each of its 2 objects"),
        (lambda program: program.entry(Chares("a", 9), "f"), "PEs are numbered 0 to 7"),
        (lambda program: program.entry(Chares("a", 0), "f", -1), "not negative"),
        (lambda program: program.send(f := program.entry(Chares("a", 0), "f"), f, 0, 5, nbytes=1), "numbered 0 to 0"),
        (lambda program: program.send(f := program.entry(Chares("a", 0), "f"), f, nbytes=1), "deadlock"),
    ],
)
def test_mistakes_get_a_message(build, message):
    with pytest.raises(InputError, match=message):
        runtime().run(build, 2)
