"""Cube, Caliper, TAU and pprof profiles, and how runs become an experiment."""

import gzip
import io
import struct
import tarfile
import zlib
from pathlib import Path

import pytest

from simhpc.errors import InputError
from simhpc.formats.measurements import cube, read_measurements
from simhpc.formats.measurements.run_names import parse_run_name

FIXTURES = Path(__file__).parent / "fixtures" / "measurements"
SOLVE = 'void solve(int, char "x")'


def values(measurements, callpath, metric):
    table = measurements.table
    chosen = table[(table["callpath"] == callpath) & (table["metric"] == metric)]
    return sorted(chosen.drop(columns=["callpath", "metric"]).itertuples(index=False, name=None))


def tau_run(folder, ranks, threads=1, metric="TIME"):
    folder.mkdir(parents=True)
    text = (FIXTURES / "profile.0.0.0").read_text().replace("MULTI_TIME", f"MULTI_{metric}")
    for rank in range(ranks):
        for thread in range(threads):
            (folder / f"profile.{rank}.0.{thread}").write_text(text.replace(" 4 0 ", f" {4 + 2 * rank} 0 "))
    return folder


def cubex(folder, ranks, *, threads=1, padding=0, anchor_padding=0):
    """main calls solve; each thread spends 3 s in main, 2 of them in solve."""
    folder.mkdir()
    location = '<location Id="{}"><name>t</name><rank>{}</rank><type>thread</type></location>'
    groups = "".join(
        f'<locationgroup Id="{rank}"><name>r</name><rank>{rank}</rank><type>process</type>'
        + "".join(location.format(rank * threads + thread, thread) for thread in range(threads))
        + "</locationgroup>"
        for rank in range(ranks)
    )
    anchor = f"""<?xml version="1.0"?><cube><metrics><metric id="0" type="INCLUSIVE"><uniq_name>time</uniq_name>
        <dtype>DOUBLE</dtype></metric></metrics><program>
        <region id="0" begin="1" end="2"><name>main</name></region>
        <region id="1" begin="1" end="2"><name>solve</name></region>
        <cnode id="0" calleeId="0"><cnode id="1" calleeId="1"/></cnode></program>
        <system><systemtreenode Id="0"><name>m</name>{groups}</systemtreenode></system></cube>{" " * anchor_padding}"""
    count = ranks * threads
    block = zlib.compress(struct.pack(f"<{2 * count}d", *[3.0] * count, *[2.0] * count) + bytes(padding))
    members = {
        "anchor.xml": gzip.compress(anchor.encode()),
        "0.index": b"CUBEX.INDEX" + struct.pack("<ihbi2i", 1, 0, 1, 2, 0, 1),
        "0.data": b"ZCUBEX.DATA" + struct.pack("<4q", 1, 0, 0, len(block)) + block,
    }
    with tarfile.open(folder / "profile.cubex", "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return folder / "profile.cubex"


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("lu.p64.n102.r2", {"p": 64, "n": 102}),
        ("p64n102", {"p": 64, "n": 102}),
        ("app.ranks4.r1", {"ranks": 4}),
        ("x1.5,y2,5", {"x": 1.5, "y": 2.5}),
        ("cg.B.p4.r1", {"size": 4, "p": 4}),
        ("pprof_mgD64", {"size": 256, "ranks": 64}),
        ("np=8/run_3", {"np": 8}),
        ("profile-125cores", {"cores": 125}),
        ("scorep-20240101_1200_123456", {}),
        ("230906-164337_1706162_p4U3baLaM5JI", {}),
    ],
)
def test_settings_in_names(name, numbers):
    assert parse_run_name(name).numbers == numbers


def test_tau_means_over_ranks_without_counting_call_paths_twice(tmp_path):
    for paths in (tau_run(tmp_path / "run", 2), sorted((tmp_path / "run").iterdir())):
        found = read_measurements(paths)
        assert set(found.table["callpath"]) == {".TAU application", SOLVE}
        assert values(found, SOLVE, "calls") == [(2, 5)]
        assert values(found, SOLVE, "time") == [(2, 2.5)]
        assert values(found, ".TAU application", "inclusive_time") == [(2, 3.5)]


def test_tau_folders_of_runs_with_several_metrics_and_threads(tmp_path):
    for ranks, size in [(1, 10), (2, 10), (2, 20)]:
        for metric in ("TIME", "PAPI_L1_DCM"):
            tau_run(tmp_path / f"app.p{ranks}.n{size}" / f"MULTI__{metric}", ranks, threads=2, metric=metric)
    found = read_measurements(tmp_path)
    assert (found.parameters, found.aliases["p"], found.warnings) == (["ranks", "n"], "ranks", [])
    assert values(found, SOLVE, "calls") == [(1, 10, 8), (2, 10, 10), (2, 20, 10)]
    assert values(found, SOLVE, "PAPI_L1_DCM")[0] == (1, 10, 5e6)


def test_a_profile_with_other_ranks_than_its_label_is_named_and_left_out(tmp_path):
    tau_run(tmp_path / "p2", 4)
    tau_run(tmp_path / "p4", 4)
    found = read_measurements(tmp_path)
    assert values(found, SOLVE, "time") == [(4, 2.5)]
    assert "p2: its name says 2 ranks but it holds 4" in found.warnings[0]
    (tmp_path / "pprof_cgB2.txt").write_text((FIXTURES / "pprof.txt").read_text())
    with pytest.raises(InputError, match="says 2 ranks but it holds 4"):
        read_measurements(tmp_path / "pprof_cgB2.txt")


def test_tau_files_that_are_missing_or_left_over(tmp_path):
    run = tau_run(tmp_path / "run", 3)
    for rank, start in enumerate([1, 1, 10**9]):
        stamps = (
            f"<name>Starting Timestamp</name><value>{start}</value><name>Ending Timestamp</name><value>{start + 9}<"
        )
        path = run / f"profile.{rank}.0.0"
        path.write_text(path.read_text().replace("ProfileCalls #", f"ProfileCalls # {stamps}"))
    assert "older run" in read_measurements(run).warnings[0]
    (run / "profile.1.0.0").unlink()
    with pytest.raises(InputError, match="no profile of rank 1"):
        read_measurements(run)


def test_two_programs_are_not_repetitions(tmp_path):
    for name in ("fast.p2.r1", "fast.p2.r2", "slow.p2.r1"):
        tau_run(tmp_path / name, 2)
    assert values(read_measurements(tmp_path), SOLVE, "time") == [("fast", 2, 2.5), ("fast", 2, 2.5), ("slow", 2, 2.5)]


def test_pprof_spellings_of_time_and_npb_classes(tmp_path):
    for name in ("pprof_luA4.txt", "pprof_luC4.txt"):
        (tmp_path / name).write_text((FIXTURES / "pprof.txt").read_text())
    found = read_measurements(tmp_path)
    assert (found.labels, found.parameters) == (["benchmark", "class"], ["ranks", "size"])
    assert values(found, "solve (part 1)", "time") == [("lu", "A", 4, 1, 26.281), ("lu", "C", 4, 16, 26.281)]
    first = found.table[found.table["class"] == "A"]
    assert first["value"].tolist() == [0.000125, 3600, 1, 26.281, 3570, 1e6]


def test_pprof_of_one_process_and_of_a_counter(tmp_path):
    (tmp_path / "out").write_text(
        "NODE 0;CONTEXT 0;THREAD 0:\n%Time Exclusive Inclusive #Call #Subrs Count/Call Name\n counts total counts\n"
        "100.0 2.5E+04 3E+04 1 0 30000 main\nUSER EVENTS Profile :NODE 0\n 5 64 64 64 0 Message size\n"
    )
    table = read_measurements(tmp_path / "out").table
    assert table.to_numpy().tolist()[:2] == [[1, "main", "count", 25000], [1, "main", "inclusive_count", 30000]]


def test_cali_parameters_come_from_metadata(tmp_path):
    text = (FIXTURES / "spot.cali").read_text()
    for name, ranks, cells in [("a", 8, 100), ("b", 8, 200), ("c", 27, 100), ("d", 27, 100)]:
        (tmp_path / f"{name}.cali").write_text(text.replace("data=8\n", f"data={ranks}\n").replace("=100", f"={cells}"))
    found = read_measurements(tmp_path)
    assert found.parameters == ["ranks", "cells"]
    assert values(found, "main", "time") == [(8, 100, 1.25), (8, 200, 1.25), (27, 100, 1.25), (27, 100, 1.25)]


def test_cali_with_an_endless_tree(tmp_path):
    (tmp_path / "a.cali").write_text((FIXTURES / "spot.cali").read_text().replace("solve,parent=19", "solve,parent=20"))
    with pytest.raises(InputError, match=r"line 10: .*own parent"):
        read_measurements(tmp_path / "a.cali")


def test_caliper_json_counts_a_rank_without_the_region_as_zero(tmp_path):
    found = read_measurements(FIXTURES / "caliper.json")
    assert found.table.to_numpy().tolist() == [[2, "main", "time", 1.5], [2, "main->solve", "time", 1.5]]
    (tmp_path / "np4.json").write_text('[{"path": "main/solve", "avg#inclusive#sum#time.duration": 0.5}]')
    assert values(read_measurements(tmp_path / "np4.json"), "main->solve", "inclusive_time") == [(4, 0.5)]


def test_a_nan_in_caliper_json_leaves_the_unit_alone(tmp_path):
    (tmp_path / "run.json").write_text((FIXTURES / "caliper.json").read_text().replace("1000000", "NaN"))
    found = read_measurements(tmp_path / "run.json")
    assert values(found, "main->solve", "time") == [(2, 1.5)]
    assert "'main' (time)" in found.warnings[0]


def test_cube_values_are_exclusive_and_per_rank(tmp_path):
    cubex(tmp_path / "app.p2.r1", 2)
    cubex(tmp_path / "app.p4.r1", 4, threads=2)
    found = read_measurements(tmp_path)
    assert values(found, "main", "time") == [(2, 1), (4, 2)]
    assert values(found, "main->solve", "time") == [(2, 2), (4, 4)]


@pytest.mark.parametrize("padding", ["padding", "anchor_padding"])
def test_cube_that_unpacks_beyond_the_limit(tmp_path, monkeypatch, padding):
    monkeypatch.setattr(cube, "UNPACKED_LIMIT_MB", 1)
    monkeypatch.setattr(cube, "ANCHOR_LIMIT_MB", 1)
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_measurements(cubex(tmp_path / "run", 2, **{padding: 2 << 20}))


def test_cube_cut_short(tmp_path):
    path = cubex(tmp_path / "run", 2)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match="not a readable"):
        read_measurements(path)
