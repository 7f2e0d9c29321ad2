"""What holds of the explanation of any program."""

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from mpi.mpi_runs import run
from pytest import approx
from runtime.random_programs import ALLTOALLS, CHARM_CASES, MPI_CASES, PATTERNS, blocks, mpi_cases, places
from runtime.test_sampling import EFFORTS, LONGER, SEGMENT_SIZES

from simhpc.engine import fast
from simhpc.errors import InputError
from simhpc.results.explanation import critical_path_shares
from simhpc.runtime import causes, sampling
from simhpc.runtime.charm import run_charm
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import run_mpi, runner
from simhpc.studies.run.explanation import explanation_of
from simhpc.studies.run.observe import time_shares

search = settings(max_examples=LONGER or 30, derandomize=not LONGER)
SHORT_CASES = mpi_cases(blocks(PATTERNS, [1, 3], 0, 1), blocks(PATTERNS + ALLTOALLS, [1, 2], 1, 2), [1, 4])


def check_sums(profile):
    explanation = explanation_of(profile)
    waiting, efficiency, delays = (explanation[key] for key in ("waiting", "efficiency", "delays"))
    assert all(value >= 0 for row in explanation["wait_states"] for key, value in row.items() if key != "path")
    assert sum(waiting.values()) == approx(time_shares(profile)["idle"], abs=1e-8)
    assert all(0 <= share <= 1 for share in efficiency.values())
    assert efficiency["parallel"] == approx(time_shares(profile)["utilization"])
    assert efficiency["parallel"] == approx(
        np.prod([share for name, share in efficiency.items() if name != "parallel"])
    )
    late = waiting["late_sender"] + waiting["late_receiver"] + waiting["collective"]
    assert sum(region["share"] for region in delays["regions"]) == approx(late, abs=1e-8)
    assert profile.waiting.caused_by_rank.mean() / profile.time_s == approx(late, abs=1e-8)
    assert min(profile.critical_path.values()) > 0
    assert explanation["critical_path"]["length_s"] == approx(profile.time_s, rel=1e-6)
    return waiting | {f"POP's {name}": share for name, share in efficiency.items()}


@search
@given(SHORT_CASES, places(2, 20, ["bgq", "tsubame3", "archer2", "loggops"]))
def test_the_shares_add_up_and_the_critical_path_is_as_long_as_the_run(case, place):
    place = place._replace(per_node=1) if place.machine == "loggops" else place
    profile = run_mpi(Job(place.allocation(), shortcuts=False, explains=True), case, None)
    check_sums(profile)
    plain = run_mpi(Job(place.allocation(), shortcuts=False), case, None)
    assert (plain.time_s, plain.waiting, plain.critical_path) == (profile.time_s, None, None)
    tree = profile.call_tree
    assert tree.inclusive_s[tree.path.map(len) == 1].sum() == approx(profile.functions.exclusive_s.sum())


@search
@given(MPI_CASES, places(2, 32), EFFORTS, SEGMENT_SIZES)
def test_shortcuts_leave_the_explanation_as_it_is(case, place, effort, segment_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "EFFORT", effort)
        patch.setattr(runner, "SEGMENT_SIZE", segment_size)
        jobs = (Job(place.allocation(), shortcuts=allowed, explains=True) for allowed in (True, False))
        short, full = (run_mpi(job, case, None) for job in jobs)
    assert check_sums(short) == approx(check_sums(full), abs=0.05)
    shares = (critical_path_shares(explanation_of(profile)["critical_path"]) for profile in (short, full))
    assert next(shares) == approx(next(shares), abs=0.05)


@search
@given(CHARM_CASES, places(2, 16))
def test_the_critical_path_of_a_message_driven_program_is_as_long_as_its_run(case, place):
    try:
        profile = run_charm(
            Job(place.allocation(), shortcuts=False, explains=True), case._replace(steps=21), None, None
        )
    except InputError as error:
        assert "no work" in str(error)
        reject()
    assert min(profile.critical_path.values()) > 0
    assert sum(profile.critical_path.values()) == approx(profile.time_s, rel=1e-9)


FREE = {
    **dict.fromkeys(["network.latency", "shared_memory.latency"], 1e-15),
    **dict.fromkeys(["network.link_bandwidth", "network.injection_bandwidth"], 1e18),
    **dict.fromkeys([f"mpi.{name}_overhead" for name in ("send", "receive", "rendezvous", "local", "match")], 1e-15),
    "node.memory.memcpy_bandwidth": 1e18,
}
IN_ORDER = [pattern for pattern in PATTERNS if not pattern.startswith("i")]


@search
@given(mpi_cases(st.just([]), blocks(IN_ORDER, [1, 2], 1, 2), [1, 5]), st.integers(2, 16))
def test_the_ideal_time_is_that_of_a_machine_whose_messages_are_free(case, ranks):
    def program(comm):
        case._replace(main=False)(comm, None)

    def timed_from_the_start(changes):
        return run(program, ranks, changes=changes, shortcuts=False, explains=True)

    real, free = timed_from_the_start({}), timed_from_the_start(FREE)
    # The communicators are made before the timed part, which the ranks so start up to a few latencies apart.
    assert real.waiting.ideal_s == approx(free.time_s, abs=60e-6, rel=1e-3)


def test_chains_that_never_meet_are_thinned(monkeypatch):
    """Pairs of ranks that exchange only with each other."""

    def program(comm):
        with comm.steps(4000):
            for name, seconds in ("long", 3e-4), ("short", 1e-4):
                comm.call(name, seconds=seconds, jitter=0.1)
                comm.sendrecv(comm.rank ^ 1, 50_000, comm.rank ^ 1)

    def parts(profile):
        return {key: seconds / profile.time_s for key, seconds in profile.critical_path.items()}

    whole, kept, finish = run(program, 16, shortcuts=False, explains=True), [], causes.CauseObserver.finish
    monkeypatch.setattr(causes, "MOST_LINKS", 20_000)
    monkeypatch.setattr(fast, "LOG_ROWS", 1000)
    monkeypatch.setattr(causes.CauseObserver, "finish", lambda self: kept.append(finish(self)) or kept[-1])
    thinned = run(program, 16, shortcuts=False, explains=True)
    assert len(kept[0].history.links) < 40_000 < 8 * 2 * 4000
    assert check_sums(thinned) == approx(check_sums(whole), abs=1e-3)
    assert parts(thinned) == approx(parts(whole), abs=0.05)
