from pathlib import Path

import pytest

from simhpc.errors import InputError
from simhpc.formats.benchmarks import read_benchmark

FIXTURES = Path(__file__).parent / "fixtures" / "benchmarks"


def rows(benchmark):
    return benchmark.table.to_dict("records")


def test_osu_versions_and_layouts():
    latency, rate, bcast, barrier, both_ways = read_benchmark(FIXTURES / "osu.txt")
    assert (latency.kind, latency.ranks) == ("pingpong", 2)
    assert rows(latency) == [{"bytes": 1, "time_s": 1.25e-6}, {"bytes": 1024, "time_s": 2.5e-6}]
    assert (rate.kind, rate.ranks, rate.pairs, rate.window) == ("multi_bandwidth", 8, 4, 64)
    assert rows(rate) == [{"bytes": 8, "bytes_per_s": 8e7, "messages_per_s": 1e7}]
    assert (bcast.kind, bcast.ranks) == ("bcast", None)
    assert rows(bcast) == [{"bytes": 4, "time_s": 3e-6, "min_s": 2e-6, "max_s": 5e-6}]
    assert (barrier.kind, rows(barrier)) == ("barrier", [{"bytes": 0, "time_s": 4.5e-6}])
    assert (both_ways.kind, rows(both_ways)) == ("bidirectional_bandwidth", [{"bytes": 4096, "bytes_per_s": 2e9}])


def test_imb_gives_a_table_for_each_benchmark_and_process_count():
    found = read_benchmark(FIXTURES / "imb.txt")
    assert [(each.kind, each.ranks, each.groups) for each in found] == [
        ("pingpong", 2, None),
        ("alltoall", 2, None),
        ("alltoall", 4, None),
        ("barrier", 4, None),
        ("multi_pingpong", 2, 2),
    ]
    assert rows(found[2]) == [{"bytes": 8, "min_s": 2e-6, "max_s": 6e-6, "time_s": 4e-6}]
    assert rows(found[3])[0]["time_s"] == 1.6e-6


def test_imb_megabytes_of_either_size():
    binary, *_, decimal = read_benchmark(FIXTURES / "imb.txt")
    assert rows(binary)[1]["bytes_per_s"] == pytest.approx(1048576 / 100e-6)
    assert rows(decimal)[0]["bytes_per_s"] == 5e8


def test_stream():
    (stream,) = read_benchmark(FIXTURES / "stream.txt")
    assert (stream.kind, stream.threads, stream.ranks) == ("stream", 4, None)
    assert stream.table.set_index("kernel").loc["triad"].tolist() == [8e7, 24e9, 0.011, 0.01, 0.012]


def test_one_log_with_all_three(tmp_path):
    parts = [FIXTURES / f"{name}.txt" for name in ("stream", "osu", "imb", "osu")]
    (tmp_path / "job.log").write_text("job 17 started\n" + "".join(part.read_text() for part in parts))
    apart = [(each.kind, rows(each)) for part in parts for each in read_benchmark(part)]
    assert [(each.kind, rows(each)) for each in read_benchmark(tmp_path / "job.log")] == apart


@pytest.mark.parametrize("tag", [" 0: ", "[1,0]<stdout>:"])
def test_lines_tagged_by_the_launcher(tmp_path, tag):
    (tmp_path / "out").write_text("".join(tag + line for line in (FIXTURES / "imb.txt").read_text().splitlines(True)))
    assert list(map(rows, read_benchmark(tmp_path / "out"))) == list(map(rows, read_benchmark(FIXTURES / "imb.txt")))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("osu", "2.50", "2,50", "line 6: '2,50'"),
        ("osu", "2.50", "nan", "line 6: 'nan'"),
        ("osu", "Pass", "Fail", "line 12: .*validation"),
        ("imb", "100.00     10000.00", "1", "line 8: 3 numbers"),
        ("stream", "Solution Validates", "Failed Validation", "validation"),
        ("stream", "Function", "", "no table"),
    ],
)
def test_damaged_output_is_named(tmp_path, name, old, new, message):
    (tmp_path / "out").write_text((FIXTURES / f"{name}.txt").read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_benchmark(tmp_path / "out")


def test_real_output(data):
    kinds = {"latency": "pingpong", "bw": "bandwidth", "bibw": "bidirectional_bandwidth", "mbw_mr": "multi_bandwidth"}
    paths = sorted((data / "osu-imb-output").glob("*/*.txt"))
    assert len(paths) == 16
    for path in paths:
        (benchmark,) = read_benchmark(path)
        assert benchmark.kind == kinds.get(path.stem[4:], path.stem[4:])
        printed = [line.split() for line in path.read_text().splitlines() if line.strip()[:1].isdigit()]
        assert benchmark.table["bytes"].tolist() == [int(row[0]) for row in printed]
        column, factor = ("time_s", 1e-6) if "time_s" in benchmark.table else ("bytes_per_s", 1e6)
        position = 2 if benchmark.suite == "imb" else 1
        assert benchmark.table[column].tolist() == pytest.approx([float(row[position]) * factor for row in printed])
