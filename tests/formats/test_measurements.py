"""CSV and Extra-P's formats."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

from simhpc.errors import InputError
from simhpc.formats.measurements import read_measurements, write_measurements
from simhpc.formats.measurements.extrap import archive as extrap_archive

FIXTURES = Path(__file__).parent / "fixtures" / "measurements"
ROWS = [
    (8, "main->halo", "time", 0.5),
    (8, "main->solve", "time", 1250.5),
    (8, "main->solve", "time", 1251.5),
    (16, "main->halo", "time", 0.75),
    (16, "main->solve", "time", 640.25),
]


def rows(measurements):
    return sorted(measurements.table.itertuples(index=False, name=None))


@pytest.fixture
def read(tmp_path):
    def call(text, **options):
        (tmp_path / "input").write_bytes(text.encode())
        return read_measurements(tmp_path / "input", **options)

    return call


@pytest.mark.parametrize("name", ["tidy.csv", "extrap.txt", "extrap.json", "older.json", "lines.jsonl", "talpas.txt"])
def test_each_format_is_told_by_content_and_gives_the_same_rows(read, name):
    text = (FIXTURES / name).read_text()
    for saved in (text, "\ufeff" + text.replace("\n", " \r\n\r\n")):
        measurements = read(saved)
        assert (rows(measurements), measurements.parameters, measurements.warnings) == (ROWS, ["ranks"], [])


def test_wide_table_has_seconds_and_no_repetition_parameter():
    wide = read_measurements(FIXTURES / "wide.csv")
    assert wide.parameters == ["ranks"]
    assert [row for row in rows(wide) if row[:2] == (8, "solve")] == [
        (8, "solve", "calls", 100),
        (8, "solve", "calls", 100),
        (8, "solve", "exclusive_s", 1.2505),
        (8, "solve", "exclusive_s", 1.2515),
    ]


@pytest.mark.parametrize(
    ("text", "parameters", "labels", "metrics"),
    [
        ("P,Time (us)\n8,1\n16,2", ["p"], [], ["time_s"]),
        ("ranks,solve,halo\n8,10,2\n16,5,3", ["ranks"], [], ["solve", "halo"]),
        ("ranks,run1,run2\n8,1,2\n16,5,3", ["ranks"], [], ["value"]),
        ("ranks,time,time_std,notes\n8,1,0.1,cold\n16,5,0.2,", ["ranks"], [], ["time"]),
        ("ranks,order,time\n8,1,1\n8,2,4\n16,1,2\n16,2,3", ["ranks", "order"], [], ["time"]),
        ("ranks,self,other\n8,1,2\n16,3,4", ["ranks"], [], ["self", "other"]),
        ("ranks,file,time\n8,a,1\n16,a,2\n8,b,3\n16,b,4", ["ranks"], ["file"], ["time"]),
        ("ranks,file,time\n8,a,1\n16,b,2\n8,c,3\n16,d,4", ["ranks"], [], ["time"]),
        ("width,cost\n10,1.5\n20,2.5", ["width"], [], ["cost"]),
        ("bytes,time_us\n1,1.5\n2,2.5", ["bytes"], [], ["time_s"]),
        ("ranks,bytes\n1,15\n2,25", ["ranks"], [], ["bytes"]),
        ("ranks,function,bytes\n8,a,1\n16,a,2", ["ranks"], [], ["bytes"]),
        ("ranks,nodes,time\n8,1,1\n16,2,2", ["ranks"], [], ["time"]),
        ("class,ranks,ns_per_day\nA,8,1\nB,8,2", ["ranks"], ["class"], ["ns_per_day"]),
        ("function,8,16\na,1,2\nb,3,4", ["ranks"], [], ["value"]),
        (",n=8,n=16\na,1,2\nb,3,4", ["n"], [], ["value"]),
        ("N,n,time\n1,2,3\n2,2,4", ["N", "n"], [], ["time"]),
        ("ranks,a.b,pme,callpath,metric,value\n8,.5,auto,f,t,1\n8,1,4,f,t,2", ["ranks", "a.b"], ["pme"], ["t"]),
    ],
)
def test_roles_of_columns(read, text, parameters, labels, metrics):
    found = read(text)
    assert (found.parameters, found.labels, list(found.table["metric"].unique())) == (parameters, labels, metrics)


def test_names_that_differ_only_in_case_are_pointed_out(read):
    assert "'solve' and 'SOLVE'" in read("ranks,function,time\n8,solve,1\n16,SOLVE,2").warnings[0]


def test_parameters_can_be_named(read):
    text = "ranks,nodes,time\n8,1,3\n16,2,2"
    assert "nodes" in read(text).warnings[0]
    assert rows(read(text, parameters=["Nodes"]))[-1] == (2, "program", "time", 2)


@pytest.mark.parametrize("name", ["tidy.csv", "extrap.txt", "extrap.json", "lines.jsonl"])
def test_nan_is_left_out_and_its_series_named(read, name):
    found = read((FIXTURES / name).read_text().replace("0.75", "NaN"))
    assert rows(found) == [row for row in ROWS if row[3] != 0.75]
    assert "'main->halo' (time) at ranks=16" in found.warnings[0]


def test_text_that_extrap_refuses(read):
    found = read(
        "\ufeff  parameter p n # sizes\n POINTS ((8) (10)) ((16) (10))\nPOINTS (8 10)\n"
        "REGION loop #1 # hot\n\tDATA 1 # cold start\nDATA\nDATA 3\nREGION short\nDATA 1\n"
    )
    assert rows(found) == [(8, 10, "loop #1", "<default>", 1), (8, 10, "loop #1", "<default>", 3)]
    assert "'short' (<default>) has 1 DATA lines for 3 points" in found.warnings[0]


def test_one_line_with_a_semicolon_in_a_name(read):
    assert rows(read('{"parameters":{"p":8};"metric":"t";"callpath":"a;b";"value":4}')) == [(8, "a;b", "t", 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ranks,function,time\n8,f,NaN\n", r"every value .* 'f' \(time\)"),
        ("ranks,time\n8,1\n16,about 2\n", "line 3: 'about 2'"),
        ("ranks,time\n8,1 s\n16,2 GB\n", "line 3: '2 GB' and '1 s'"),
        ("function,ranks,time\nf,8,1\nf,16,2\nTotal,,3\n", "line 4"),
        ("function,ranks,time\nf,8,1\nf,16,2\nTotal,24,3\n", "line 4"),
        ("ranks,callpath,metric\n8,f,time\n", "no column of measured values"),
        ("function,time\nf,1\ng,2\n", "no parameter"),
        ("PARAMETER p\nPOINTS 1\nREGION f\nDATA 1,5", "line 4: '1,5'.*decimal point"),
        ("PARAMETER p\nPOINTS 1\nREGOIN f\nDATA 1", "line 3: .*did you mean REGION"),
        ("PARAMETER p n\nPOINTS (1 2) (3)\n", "line 2: .*2 numbers"),
        ("PARAMETER value\nPOINTS 1\nREGION f\nDATA 1", "reserved"),
        ('{"parameters": ["p"], "measurements": {"f": {"t": [{"point": [1]}]}}}', "measurements/f/t/0/values"),
        ('{"params": {"p": 1}, "value": 1}\n{"params": {"q": 1}, "value": 1}', "line 2: .*same parameters"),
        ('{"a": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_names_its_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_tables_of_single_runs_get_parameters_from_their_names(tmp_path):
    for ranks in (8, 16):
        (tmp_path / f"lu.ranks{ranks}.csv").write_text(f"function,time\nf,{64 / ranks}\ng,1\n")
    assert [row for row in rows(read_measurements(tmp_path)) if row[1] == "f"] == [
        (8, "f", "time", 8),
        (16, "f", "time", 4),
    ]


def test_files_join_only_with_the_same_parameters(tmp_path):
    joined = read_measurements([FIXTURES / "tidy.csv", FIXTURES / "extrap.txt", FIXTURES / "tidy.csv"])
    assert rows(joined) == sorted(ROWS * 2)
    assert "repetitions" in joined.warnings[0]
    (tmp_path / "other.csv").write_text("atoms,time\n1,2\n")
    with pytest.raises(InputError, match=r"\(ranks\).*\(atoms\)"):
        read_measurements([FIXTURES / "tidy.csv", tmp_path / "other.csv"])


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".json"])
def test_what_is_written_reads_back(tmp_path, read, suffix):
    original = read(
        "ranks,atoms,callpath,metric,value\n8,1.5,=1+1,time,0.1\n8,1.5,=1+1,time,1e-9\n16,2,=1+1,time,1.234"
    )
    path = tmp_path / f"out{suffix}"
    write_measurements(original, path)
    assert rows(read_measurements(path)) == rows(original)
    with pytest.raises(InputError, match="exists already"):
        write_measurements(original, path)
    write_measurements(read_measurements(FIXTURES / "tidy.csv"), path, overwrite=True)
    assert rows(read_measurements(path)) == ROWS


def test_extrap_files_keep_labels_apart_and_hold_only_whole_series(tmp_path, read):
    original = read("class,ranks,time\nA,8,1\nA,16,2\nB,8,3\n")
    with pytest.raises(InputError, match="'B->program'"):
        write_measurements(original, tmp_path / "out.txt")
    write_measurements(original, tmp_path / "out.txt", drop_incomplete=True)
    assert rows(read_measurements(tmp_path / "out.txt")) == [
        (8, "A->program", "time", 1),
        (16, "A->program", "time", 2),
    ]


@pytest.fixture
def experiment(tmp_path):
    entries = [
        {"coordinate": [8], "mean": 2.0, "values": [0, 0]},
        {"coordinate": ["33/2"], "mean": "5/4", "values": None},
    ]
    values = io.BytesIO()
    np.save(values, np.array([1.0, 3.0]))
    with zipfile.ZipFile(tmp_path / "saved.extra-p", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("experiment.json", json.dumps({"parameters": ["p"], "measurements": {"f": {"t": entries}}}))
        archive.writestr("values/0.indx", b"Extra-P INDEX\0\0\0" + struct.pack("<2Q", 1, 16))
        archive.writestr("values/0.vals", b"Extra-P VALUES\0\0" + values.getvalue())
    return tmp_path / "saved.extra-p"


def test_experiment_archive_gives_repetitions_or_means(experiment):
    assert rows(read_measurements(experiment)) == [(8, "f", "t", 1), (8, "f", "t", 3), (16.5, "f", "t", 1.25)]


def test_experiment_archive_too_large_or_cut_short(experiment, monkeypatch):
    monkeypatch.setattr(extrap_archive, "UNPACKED_LIMIT_MB", 1)
    with zipfile.ZipFile(experiment, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("values/1.vals", bytes(2 << 20))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_measurements(experiment)
    experiment.write_bytes(experiment.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read_measurements(experiment)
