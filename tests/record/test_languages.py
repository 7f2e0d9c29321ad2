"""Each language's calls are recorded once, with the names that its source has."""

import shutil
import sys

import pytest
from record.real_runs import LIBRARIES, PROGRAMS, build, mpirun, recorded

import simhpc


def paths(recording, rank=0):
    sites = [recording.sites[site] for site in recording.by_rank[rank].calls["site"]]
    return [(*site.functions, site.call) for site in sites]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_three_bindings_of_fortran(library, tmp_path):
    program = build("bindings.f90", tmp_path, "-g", "-O0", library=library)
    recording, printed = recorded(mpirun(2, program, library=library), tmp_path / "r2")
    assert printed == ""
    assert paths(recording)[1:-1] == [
        ("main", "MAIN", routine, call)
        for routine in ("with_header", "with_module", "modern::with_types")
        for call in ("MPI_Irecv", "MPI_Send", "MPI_Wait", "MPI_Gather")
    ]
    assert recording.by_rank[0].messages[["peer", "tag", "nbytes"]].tolist() == [(1, 7, 12)] * 6


def test_an_inlined_function_is_named(tmp_path):
    recording, _ = recorded(mpirun(2, build("bindings.f90", tmp_path, "-g", "-O2")), tmp_path / "r2")
    assert {path[:2] for path in paths(recording)} == {("main", "bindings")}


@pytest.mark.parametrize(("flag", "places"), [("-g", ["ends.cpp:18", "ends.cpp:19"]), ("-g0", ["#1", "#2"])])
def test_sites_in_cpp_are_the_same_after_a_rebuild_and_on_other_ranks(flag, places, tmp_path):
    one, _ = recorded(mpirun(1, build("ends.cpp", tmp_path, flag)), tmp_path / "r1")
    other, _ = recorded(mpirun(2, build("ends.cpp", tmp_path, flag, "-DLONGER")), tmp_path / "r2")
    assert one.sites == other.sites
    assert paths(one)[1] == ("main", "solver::Field<double>::exchange", "MPI_Barrier")
    assert [site.frames[-1].place for site in one.sites[1:3]] == places


def test_a_long_name_loses_the_arguments_of_its_templates(tmp_path):
    (source := tmp_path / "long.cpp").write_text(
        "#include <mpi.h>\n#include <vector>\n"
        "template <typename T> __attribute__((noinline)) int finish(T) { return 1 + MPI_Finalize(); }\n"
        "int main() { MPI_Init(0, 0); return 1 - finish(std::vector<std::vector<double>>()); }\n"
    )
    recording, _ = recorded(mpirun(1, build(source, tmp_path, "-g0")), tmp_path / "r1")
    assert paths(recording)[-1] == ("main", "finish<...>", "MPI_Finalize")


def test_mpi4py_has_the_functions_of_the_script(tmp_path):
    pytest.importorskip("mpi4py")
    script = shutil.copy(PROGRAMS / "ring.py", tmp_path / "my ring.py")
    recording, printed = recorded(mpirun(3, sys.executable, script), tmp_path / "r3")
    assert printed == "0.0 [0, 1, 2]\n"
    assert paths(recording)[1:4] == [("my ring.py", "exchange", "MPI_Sendrecv_replace")] * 3
    assert paths(recording)[4][:2] == ("my ring.py", "réunir")
    assert {site.frames[-1].place for site in recording.sites if "exchange" in site.functions} == {"my ring.py:10"}
    functions = simhpc.run(tmp_path / "r3", machine="cluster").functions.set_index("name")
    assert functions.bytes_sent["MPI_Sendrecv_replace"] == 3 * 3 * 80
