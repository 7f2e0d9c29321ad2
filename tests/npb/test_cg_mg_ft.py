import pytest
from mpi.mpi_runs import run
from npb.npb_data import count_mismatches, counted, l1_errors, tau_mismatches

from simhpc.apps.npb import cg, ft, mg
from simhpc.errors import InputError

KERNELS = "cg", "mg", "ft"


@pytest.mark.parametrize("kernel", KERNELS)
def test_calls_and_bytes_equal_the_instrumented_runs(data, kernel):
    assert count_mismatches(data, kernel, {"bubble": 0.07}) == []


@pytest.mark.parametrize("kernel", KERNELS)
def test_calls_equal_tau_on_tsubame3(data, kernel):
    assert tau_mismatches(data, kernel, ["bubble"]) == []


@pytest.mark.parametrize("kernel", KERNELS)
def test_l1_misses_against_cachegrind(data, kernel):
    assert l1_errors(data, kernel).error.abs().median() <= 0.2


def test_counts_beyond_the_measured_runs():
    """CG on 2,048 ranks has 32 rows of 64, and FT class B on 512 transposes twice in each of its 22 transforms."""
    sends = counted("cg", "E", 2048)["MPI_Send"]
    assert sends.calls.sum() == 2048 * 101 * (79 * 6 + 26)
    assert sends.bytes_sent.sum() == 101 * (208 * 9_000_000 * 32 * 7 + 432 * 6 * 2048)
    assert counted("ft", "B", 512)["MPI_Alltoall"].bytes_sent.sum() == 2 * 22 * 16 * 512 * 256 * 256


@pytest.mark.parametrize(
    ("app", "name", "ranks", "cure"),
    [(cg, "a", 48, "use 32 or 64"), (cg, "F", 16, "use 32"), (mg, "S", 8192, "use 4096"), (ft, "D", 1, "use 2")],
)
def test_an_invalid_rank_count_is_refused(app, name, ranks, cure):
    with pytest.raises(InputError, match=f"{cure}$"):
        app.resolve(app.Settings(**{"class": name}), ranks)


def test_mg_is_slower_on_packed_nodes():
    settings = mg.Settings(**{"class": "C"})
    packed, spread = (run(mg.mpi, 32, "tsubame3", per_node, settings=settings, steps=1).time_s for per_node in (28, 4))
    assert packed > 1.3 * spread


def test_half_the_link_bandwidth_slows_ft():
    half = {"network.link_bandwidth": "50 Gb/s"}
    fast, slow = (run(ft.mpi, 64, "tsubame3", 28, changes, ft.Settings()).time_s for changes in ({}, half))
    assert slow > 1.02 * fast


@pytest.mark.parametrize("share", ["flop_share", "bandwidth_share"])
@pytest.mark.parametrize("app", [cg, ft])
def test_a_lower_share_slows_a_kernel(app, share):
    base, lower = (run(app.mpi, 2, "bgq", settings=app.Settings(**own), steps=1).time_s for own in ({}, {share: 0.01}))
    assert lower > 1.05 * base
