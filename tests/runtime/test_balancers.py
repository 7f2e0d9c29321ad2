import numpy as np
import pytest
from hypothesis import given

from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine
from simhpc.pics import Loads, testing
from simhpc.program.bisection import bisection_order
from simhpc.runtime.charm.balancers import greedy, refine
from simhpc.runtime.charm.placement import partition, pes_by_locality


def loads(load, pe, pes, *, ppn=1, allowed=True, **more):
    """A node has four processes."""
    process = np.arange(pes) // ppn
    return Loads.of(load, pe, pes, allowed=allowed, process=process, node=process // 4, **more)


@pytest.mark.parametrize("balancer", [greedy, refine])
def test_our_balancers_pass_the_checks(balancer):
    assert "restricted" in testing.check_balancer(balancer, restricted=True, examples=40).passed


def test_objects_that_fit_nowhere_are_spread_unless_they_share_data():
    assert sorted(greedy(loads([1, 1, 1], [0, 0, 0], 7))) == [0, 1, 2]
    assert list(greedy(loads([1, 1, 1], [0, 0, 0], 7, reads=[[0, 0]] * 3, held=([0], [0])))) == [0, 0, 0]


@given(testing.loads(restricted=True))
def test_refining_never_raises_the_heaviest_load(problem):
    problem = problem._replace(allowed=np.ones_like(problem.allowed))
    after = problem._replace(pe=refine(problem))
    assert after.total.max() <= problem.total.max() * (1 + 1e-9)


def test_greedy_reaches_its_overload_and_refine_nearly_the_mean():
    load = np.random.default_rng(0).exponential(1, 3000)
    placed = greedy(loads(load, np.zeros(3000), 30))
    assert np.bincount(placed, load).max() <= 1.2 * load.sum() / 30
    refined = refine(loads(load, placed, 30))
    assert np.bincount(refined, load).max() <= 1.03 * load.sum() / 30
    assert np.mean(refined != placed) < 0.25


def test_a_pe_with_both_data_is_preferred_then_one_with_either():
    held = ([0, 1, 0, 1], [1, 2, 3, 3])
    assert greedy(loads([1], [0], 5, background=[9, 8, 7, 9, 0], reads=[[0, 1]], held=held))[0] == 2  # 3 is too full
    assert greedy(loads([1], [0], 5, background=[9, 8, 7, 8, 8], reads=[[0, 1]], held=held))[0] == 3


def test_a_copy_is_preferred_to_a_home():
    held = ([0, 1, 0, 1], [0, 0, 1, 1])
    assert greedy(loads([1], [0], 3, background=[7, 8, 9], reads=[[0, 1]], held=held))[0] == 1


@pytest.mark.parametrize("balancer", [greedy, refine])
def test_without_room_beside_its_data_an_object_stays_in_their_process_or_else_their_node(balancer):
    def placed(background):
        """Where the first object goes. The others weigh nothing, and keep refining's limit low."""
        return balancer(loads([0.1] + [0] * 999, [0] + [15] * 999, 16, background=background, ppn=2))[0]

    assert placed([30, 11, *[10] * 6, *[9] * 8]) == 1
    assert 2 <= placed([30, 30, *[10] * 6, *[9] * 8]) < 8
    assert placed([31, *[30] * 7, *[9] * 8]) >= 8


def test_runs_of_the_bisection_order_are_compact_blocks():
    coordinates = np.indices((8, 4, 4)).reshape(3, -1).T
    for block in coordinates[bisection_order(coordinates)].reshape(16, 8, 3):
        assert np.array_equal(np.ptp(block, axis=0), [1, 1, 1])
    assert sorted(pes_by_locality(allocate(load_machine("bgq"), 1000))) == list(range(1000))


def test_a_partition_spreads_few_items_and_shares_out_the_weight_of_many():
    assert list(partition(np.arange(3), 1, 12)) == [0, 4, 8]
    assert list(partition(np.arange(5), [3, 1, 1, 1, 2], 2)) == [0, 0, 1, 1, 1]
