import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machine.lru_oracle import KINDS, analytic, draw_case, error, exact, lru_misses, make_cache

from simhpc.machine.work import COLD, Gather, Loop, Stencil, Stream, Strided

KIB = 1024
L1 = make_cache(32 * KIB)


def test_the_oracle_evicts_the_least_recently_used_line_of_the_set():
    lines = np.array([0, 2, 1, 0, 4, 0, 2, 1])
    assert lru_misses(lines, 2, 2).tolist() == [True, True, True, False, True, False, True, False]


@pytest.mark.parametrize("kind", KINDS)
def test_the_median_error_against_the_oracle_is_within_ten_percent(kind):
    errors = []

    @settings(max_examples=80)
    @given(st.data())
    def compare(data):
        model, truth = draw_case(kind, lambda low, high: data.draw(st.integers(low, high))).misses()
        # Agreeing that nothing misses is too easy to count.
        if max(model, truth) >= 1:
            errors.append(error(model, truth))

    compare()
    assert len(errors) >= 10
    assert statistics.median(errors) <= 0.1


@pytest.mark.parametrize(
    ("access", "misses"),
    [
        (Stream(32 * KIB), 0),
        (Stream(34 * KIB), 32 * 9),  # half the sets hold nine lines
        (Stream(64 * KIB, passes=3), 3 * 1024),
        (Stream(16 * KIB, passes=3, blocks=4), 1024),
        (Strided(256, 4096, columns=8), 256 * 8),  # all in one set
        (Strided(256, 4096 + 64, columns=8), 0),  # padded by a line
        (Strided(64, 4096 + 1, run=1, element=1), 64),  # padded too little
        (Stencil((16, 16, 16), box=True), 0),
        (Stencil((16, 16, 64), box=True), 2 * 16 * 64),  # three planes fit
        (Stencil((64, 64, 12), box=True), 8 * 64 * 3 * 10),  # only rows do
    ],
)
def test_cases_that_can_be_counted_by_hand(access, misses):
    assert exact(L1, Loop([access])) == misses
    assert analytic(L1, Loop([access])) == pytest.approx(misses, rel=0.02, abs=0.01)


def test_a_hashed_cache_has_no_bad_stride():
    assert analytic(make_cache(32 * KIB, hashed=True), Loop([Strided(64, 4096, columns=8)])) < 1


def test_a_gather_hits_in_the_share_of_the_table_that_fits():
    assert analytic(L1, Loop([Gather(1e9, 128 * KIB)])) == pytest.approx(0.75e9, rel=0.03)


def test_a_stream_beside_a_gather_evicts_its_table():
    gather, stream = Gather(100_000, 28_000), Stream(1_200_000)
    assert analytic(L1, Loop([gather])) == 0
    together = exact(L1, Loop([gather, stream]))
    assert together > 1.5 * exact(L1, Loop([stream]))
    assert analytic(L1, Loop([gather, stream])) == pytest.approx(together, rel=0.05)


def test_data_touched_between_calls_evicts_what_would_fit():
    loop = Loop([Stream(8 * KIB)])
    assert analytic(L1, loop, working_set=16 * KIB) == exact(L1, loop, between=8 * KIB) == 0
    assert analytic(L1, loop, working_set=64 * KIB) == pytest.approx(exact(L1, loop, between=56 * KIB))
    assert analytic(L1, loop, working_set=COLD) == 128
