"""The workload like LULESH, and the two settings that came with it: `region_costs` and `spare_cores`."""

import numpy as np
import pytest

import simhpc
from simhpc.apps.lulesh.materials import c_random, region_sizes, repetitions
from simhpc.validation.lulesh import QUARTZ

QUIET = {"machine.mpi.noise": 0}


def lulesh(cores, **settings):
    return simhpc.run("lulesh", machine=QUARTZ, cores=cores, steps=5, settings=QUIET | settings)


def seconds(result):
    return result.functions.set_index("name").exclusive_s


def test_the_messages_of_a_cycle_are_those_of_a_cube():
    """On 3 x 3 x 3 ranks there are 54 shared faces, 72 edges and 32 corners."""
    functions = lulesh(27, problem_size=10).functions.set_index("name")
    touching, points = 54 + 72 + 32, 54 * 11**2 + 72 * 11 + 32
    assert functions.calls["MPI_Isend"] == 2 * touching + 5 * (2 * touching + touching + 2 * 54)
    assert functions.bytes_sent["MPI_Isend"] == 8 * (
        2 * points + 5 * (2 * 3 * points + 6 * points + 2 * 3 * 54 * 10**2)
    )


def test_the_wait_in_the_allreduce_comes_from_the_materials():
    def share(**settings):
        times = seconds(lulesh(27, ranks_per_node=2, **settings))
        return times["MPI_Allreduce"] / times.sum()

    assert share(num_regions=1) < 0.02 < 0.08 < share() < share(region_cost=5)


def test_the_regions_fill_each_mesh_and_differ_by_rank():
    assert c_random(np.array([0, 1]), 2).T.tolist() == [[1804289383, 846930886]] * 2  # as glibc's rand gives them
    assert repetitions(11, 1) == [1] * 5 + [2] * 5 + [20]
    sizes = region_sizes(11, 50**3, 11, 1)
    assert (sizes.sum(axis=1) == 50**3).all()
    assert np.array_equal(sizes[:8], region_sizes(8, 50**3, 11, 1))
    assert np.corrcoef(sizes[3], np.roll(np.arange(11), 3))[0, 1] > 0.7


def test_threads_divide_the_arithmetic_and_add_a_loop_to_the_forces():
    one, two = (seconds(lulesh(8, threads_per_rank=threads)) for threads in (1, 2))
    assert two["CalcKinematicsForElems"] == pytest.approx(one["CalcKinematicsForElems"] / 2, rel=0.1)
    assert two["IntegrateStressForElems"] > 0.7 * one["IntegrateStressForElems"]


def test_only_a_cube_of_ranks_will_do():
    with pytest.raises(simhpc.InputError, match="use 64 or 125"):
        lulesh(100)


def test_spare_cores_go_to_the_first_ranks_of_each_socket():
    """Of 28 cores, 20 ranks leave 8."""
    seen = []

    def mpi(comm, settings):
        seen.append(comm.threads)
        comm.call("work", seconds=1.0, serial=0.2)

    result = simhpc.run(mpi, machine="tsubame3", cores=20, settings=QUIET | {"spare_cores": True})
    assert seen[-1].tolist() == [2] * 8 + [1] * 12
    assert seconds(result)["work"] == pytest.approx(8 * 0.6 + 12)
    assert result.to_json()["occupied_cores"] == 28


def test_spare_threads_add_nothing_to_the_traffic_that_the_other_ranks_wait_for():
    def mpi(comm, settings):
        comm.call("stream", simhpc.Work(accesses=[simhpc.Stream(1e9)]))

    plain, spare = (
        simhpc.run(mpi, machine="tsubame3", cores=20, settings=QUIET | {"spare_cores": on}) for on in (False, True)
    )
    assert spare.time_s == pytest.approx(plain.time_s, rel=0.01)
    assert seconds(spare)["stream"] < 0.95 * seconds(plain)["stream"]


def test_an_entry_method_has_a_cost_too():
    def charm(runtime, settings):
        cells = runtime.chares("cell", runtime.pes)
        runtime.run(lambda program: program.entry(cells, "update", 0.1), 4)

    assert simhpc.run(charm, machine="bgq", cores=4, settings={"region_costs": "cell::update:3"}).time_s == (
        pytest.approx(1.2, rel=1e-3)
    )


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        ("comptue:2", "did you mean compute"),
        ("MPI_Waitall:2", "unknown region"),
        ("compute", "REGION:FACTOR"),
        ("compute:0", "give a factor from"),
    ],
)
def test_a_cost_that_would_change_nothing_is_refused(costs, message):
    with pytest.raises(simhpc.InputError, match=message):
        simhpc.run("halo3d", machine="bgq", cores=8, settings={"region_costs": costs})


def test_calipers_metadata_gives_the_size_and_the_layout(data):
    path = data / "lulesh-quartz-caliper" / "cali" / "230906-105532_880456_M8YbWSOYgGWa.cali"
    (profile,) = simhpc.validate(path, workload="lulesh", machine=QUARTZ).profiles
    assert profile["series"] == "lulesh problem_size=10 ranks_per_node=8 spare_cores=true threads_per_rank=4 on quartz"
    assert sum(each["seconds"] for each in profile["unmatched"]) < 0.001 * profile["measured_s"]
