"""Names as tools spell them, and where the time of a region goes that only one side has."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simhpc.case.measured.matching import compare_regions
from simhpc.formats.measurements.function_names import match_names
from simhpc.formats.measurements.regions import RegionProfile, RegionTime

OWN = ["main", "x_solve", "halo exchange", "MPI_Wait", "MPI_Waitall", "MPI_Allreduce", "cell::update", "Dot", "dot"]


@pytest.mark.parametrize(
    ("own", "spellings"),
    [
        ("MPI_Wait", ["MPI_Wait()", "MPI_Wait()  ", "PMPI_Wait", "mpi_wait_", "MPI_WAIT", "mpi_wait_f08_", "Wait"]),
        ("MPI_Allreduce", ["int MPI_Allreduce(const void *, void *, int) C", "MPI_Allreduce() [THROTTLED]"]),
        ("x_solve", ["X_SOLVE", "x_solve_", "x_solve__", "X_SOLVE [{x_solve.f90} {4,7}-{70,9}]", "BT::X_SOLVE"]),
        ("x_solve", ["__bt_data_MOD_x_solve", "bt_data_mp_x_solve_", "_Z7x_solvePdi", "x_solve._omp_fn.3"]),
        ("x_solve", ["void x_solve(double *, int) C [{a.c} {1,1}-{2,1}]", "x_solve(int) [clone .isra.0]"]),
        ("x_solve", ["std::vector<double, A<int> > ns::Bt<3>::x_solve(int (*)(int)) const", "[SAMPLE] x_solve [{a}]"]),
        ("x_solve", ["(anonymous namespace)::x_solve(int)", "static double *x_solve(void)"]),
        ("halo exchange", ["HaloExchange", "halo_exchange_", "Halo exchange (w/ packing)"]),
        ("cell::update", ["Cell::update(Msg*)", "update"]),
        ("Dot", ["Dot(int)"]),
        ("dot", ["dot_"]),
        ("main", [".TAU application", "MAIN__", "int main(int, char **) C", "main()", "Total"]),
        (None, ["y_solve", "x_solve_cell", "MPI_Waitany()", "DOT", "solve", "fast x_solve", ""]),
    ],
)
def test_names_match_as_tools_spell_them(own, spellings):
    assert {spelt: match_names([spelt], OWN).get(spelt) for spelt in spellings} == dict.fromkeys(spellings, own)


def test_a_function_called_wait_is_not_the_call_of_mpi_beside_it():
    assert match_names(["wait", "MPI_Wait()"], OWN) == {"MPI_Wait()": "MPI_Wait"}


def tree(**seconds):
    return [RegionTime(tuple(path.split("__")), own, None, None) for path, own in seconds.items()]


def times(comparison):
    return {name: (row.measured.seconds, row.simulated.seconds) for name, row in comparison.rows.items()}


SIMULATED = tree(main=0, main__solve=4, main__solve__norm=1, main__halo=1, main__halo__MPI_Wait=2)


def test_a_region_that_one_side_lacks_counts_in_its_caller():
    measured = tree(main=1, main__io=2, main__solve=1, main__solve__flux=6, main__halo=5)
    found = compare_regions(RegionProfile(regions=measured, total_s=15), SIMULATED)
    assert times(found) == {"main": (3, 0), "solve": (7, 5), "halo": (5, 3)}
    where = {each.name: (each.side, *each.counted_in) for each in found.unmatched}
    assert where == {
        "flux": ("measured", "solve"),
        "io": ("measured", "main"),
        "norm": ("simulated", "solve"),
        "MPI_Wait": ("simulated", "halo"),
    }


def test_another_call_of_mpi_is_never_taken_for_work_and_the_start_is_left_out():
    measured = tree(main__MPI_Init=9, main__halo=1, main__halo__mpi_waitall_=5, main__solve=3)
    found = compare_regions(RegionProfile(regions=measured, total_s=18), SIMULATED)
    assert times(found) == {"main": (0, 0), "solve": (3, 5), "halo": (1, 1), "MPI_Waitall": (5, 0), "MPI_Wait": (0, 2)}
    assert (found.start_up_s, found.measured_s) == (9, 9)


def test_in_a_flat_profile_a_shared_call_is_not_mistaken_for_an_unmatched_function():
    """The waiting is divided 9 to 1 between the two exchanges, and the simulation has it even."""
    rows = {"main": (0, 22), "x": (1, 10), "y": (1, 2), "MPI_Wait": (10, 10), "setup": (10, 10)}
    measured = [RegionProfile(regions=[RegionTime((name,), *both, None) for name, both in rows.items()], total_s=22)]
    found = compare_regions(*measured, tree(main__x=1, main__x__MPI_Wait=1, main__y=1, main__y__MPI_Wait=1))
    assert times(found) == {"main": (10, 0), "x": (1, 1), "y": (1, 1), "MPI_Wait": (10, 2)}


def test_in_a_flat_profile_an_unmatched_function_is_found_beside_a_shared_call():
    rows = {"main": (0, 20), "x": (1, 14), "y": (1, 6), "MPI_Wait": (10, 10), "flux": (8, 8)}
    measured = RegionProfile(regions=[RegionTime((name,), *both, None) for name, both in rows.items()], total_s=20)
    found = compare_regions(measured, tree(main__x=1, main__x__MPI_Wait=1, main__y=1, main__y__MPI_Wait=1))
    assert times(found)["x"] == pytest.approx((9, 1))


def test_without_a_total_only_what_matches_is_compared():
    found = compare_regions(RegionProfile(regions=tree(solve=7, output=3), total_s=None), SIMULATED)
    assert times(found) == {"solve": (7, 5)}
    assert {each.name for each in found.unmatched if not each.counted_in} == {"output", "halo", "MPI_Wait"}


paths = st.lists(st.sampled_from("abcde"), max_size=3).flatmap(
    lambda names: st.sampled_from([("main", *names), ("main", *names, "MPI_Wait"), ("main", *names, "MPI_Send")])
)
trees = st.dictionaries(paths, st.floats(0.1, 10), min_size=2, max_size=8).map(
    lambda rows: [RegionTime(path, own, None, None) for path, own in rows.items()]
)


@given(trees, trees)
def test_no_time_is_lost_or_counted_twice(measured, simulated):
    total = sum(region.exclusive_s for region in measured)
    found = compare_regions(RegionProfile(regions=measured, total_s=total), simulated)
    assert found.measured_s == pytest.approx(total)
    assert found.simulated_s == pytest.approx(sum(region.exclusive_s for region in simulated))
