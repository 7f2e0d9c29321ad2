"""Tables as people publish them, each against the plain numbers that it stands for."""

import os
import subprocess
import sys
import zipfile
from datetime import time, timedelta
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import simhpc
from simhpc.errors import InputError
from simhpc.formats.tables import typed
from simhpc.studies.fit.source import load_source

NODES, SECONDS = [1, 2, 4, 8], [3900, 2010, 1065, 605]
CLOCKS = ["01:05:00", "00:33:30", "00:17:45", "00:10:05"]
SACCT = """\
$ sacct -o JobID,JobName,Partition,NNodes,NTasks,Elapsed,TotalCPU,State,ExitCode
       JobID    JobName  Partition   NNodes   NTasks    Elapsed   TotalCPU      State ExitCode
------------ ---------- ---------- -------- -------- ---------- ---------- ---------- --------
41             my job_1   standard        1            01:05:00 1-02:00:00  COMPLETED      0:0
41.batch          batch                   1        1   01:05:00  00:01.200  COMPLETED      0:0
41.0               flow                   1       32   01:04:50 1-02:00:00  COMPLETED      0:0
42             my job_2   standard        2            00:33:30 1-02:00:00  COMPLETED      0:0
42.extern        extern                   2        2   00:33:30  00:00.002  COMPLETED      0:0
43             my job_4   standard        4            00:00:07   00:00:00 CANCELLED+      0:0
44             my job_4   standard        4            00:17:45 1-02:00:00  COMPLETED      0:0
45             my job_8   standard        8            00:10:05 1-02:00:00  COMPLETED      0:0
46            my job_16   standard       16            00:05:00 1-02:00:00    TIMEOUT      0:0
[me@login1 ~]$
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="runs.txt"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def read(text):
    return load_source(saved(text) if isinstance(text, str) else text, None, None, None)


def lines(header, form, *columns):
    return "\n".join([header, *(form.format(*row) for row in zip(*columns, strict=True))]) + "\n"


def values(source, metric=None):
    return source.table.query("metric == @metric" if metric else "metric == metric")["value"].tolist()


def assert_plain(source):
    """It is the four runs, as times in seconds over their nodes."""
    metric = next(iter(source.metrics))
    rows = source.table[source.table["metric"] == metric]
    (nodes,) = rows.filter(like="node").columns
    assert (rows[nodes].tolist(), rows["value"].tolist()) == (NODES, approx(SECONDS))
    assert source.metrics[metric] == ("time", "s")


MARKDOWN = lines("| Nodes | Time (s) |\n|--:|:--|", "| {} | {} |", NODES, SECONDS)
PLAIN_FORMS = {
    "clock": lines("nodes,walltime", "{},{}", NODES, CLOCKS),
    "clock without hours": lines("nodes,Time", "{},{}", NODES, ["1:05:00", "33:30", "17:45", "10:05.0"]),
    "clock with its format": lines("nodes,Time (mm:ss)", "{},{}", NODES, ["65:00", "33:30", "17:45", "10:05"]),
    "clock under hours": lines("nodes,Time (h)", "{},0-{}", NODES, CLOCKS),
    "units": lines("nodes,solver", "{},{}", NODES, ["1h 5m", "33m30.0s", "17.75 min", "605000 ms"]),
    "milliseconds": lines("nodes,Time [msec]", "{},{}000", NODES, SECONDS),
    "row of units": lines("nodes,time\n-,ms", "{},{}000", NODES, SECONDS),
    "uncertainty": lines("nodes;time", "{};{},0 ± 2,5", NODES, SECONDS),
    "remarks": lines("nodes,time", "{},{}", ["1 (serial)", 2, 4, 8], ["3900*", "2010 (1.9x)", "~1065", 605]),
    "percent": lines("nodes,time,efficiency", "{},{},{}%", NODES, SECONDS, [100, 97, 91.5, 80.6]),
    "dash and x": lines("nodes,time,speedup", "{},{},{}", NODES, SECONDS, ["-", "1.9x", "3.7×", 6.4]),
    "failed runs": lines("nodes,time", "{},{}", [*NODES, 16, 32], [*SECONDS, "OOM", "–"]),
    "constants": lines("Size,cutoff,nodes,time", "500,12.5,{},{}", NODES, SECONDS),
    "hash": lines("# of nodes,time", "{},{}", NODES, SECONDS),
    "preamble": lines("Machine,ours\nCores per node,128\nnodes,time", "{},{}", NODES, SECONDS) + "Source: our runs\n",
    "aligned": lines("Runs of May\nNum nodes   Wall time\n---------------------", "{:9}   {}", NODES, SECONDS),
    "on its side": "Nodes,1,2,4,8\nTime (s),3900,2010,1065,605\nSpeed-up,1,1.9,3.7,6.4\n",
    "points": "function,1 node,2 nodes,4 nodes,8 nodes\nsolve,3900 s,2010 s,1065 s,605 s\n",
    "markdown": MARKDOWN,
    "markdown without edges": lines("nodes | time\n--- | ---", "{} | {}", NODES, SECONDS),
    "markup": lines("|**Nodes**|Time<br>(s)[^1]|\n|-|-|", "|`{}`|**{:,}.0**|", NODES, SECONDS),
    "readme": f"# Flow\n\nRun `a | b`.\n\n| Option | Use |\n|---|---|\n| -v | talk |\n\n{MARKDOWN}\nSo, 1,2,3.\n",
    "box": lines("┌───┬───┐\n│ nodes │ time │\n╞═══╪═══╡", "│ {} │ {} │\n├───┼───┤", NODES, SECONDS),
    "restructured": lines("=====  ====\nnodes  time\n=====  ====", "{:<5}  {}", NODES, SECONDS)
    + "=====  ====\n\nEnd\n",
    "sacct": SACCT,
    "sacct -P": lines("JobID|NNodes|NodeList|ElapsedRaw|State", "7{0}|{0}|n[1,9]|{1}|COMPLETED", NODES, SECONDS),
    "sacct -p": lines("JobName|AllocNodes|Elapsed|", "flow|{0}|{1}|\nbatch|1|{1}|", NODES, CLOCKS),
    "sacct steps": lines("JobID|NNodes|Elapsed\n9|8|02:10:00\n9.batch|1|02:10:00", "9.{0}|{0}|{1}", NODES, CLOCKS),
}


@pytest.mark.parametrize("text", PLAIN_FORMS.values(), ids=PLAIN_FORMS)
def test_each_form_gives_the_plain_numbers(text):
    assert_plain(read(text))
    assert_plain(read("\ufeff" + text.replace("\n", "\r\n\r\n")))


@pytest.mark.parametrize("form", ["clock", "percent", "dash and x", "constants", "markdown", "sacct", "sacct -P"])
def test_each_form_gives_the_fit_of_the_plain_numbers(form):
    plain = simhpc.fit(saved(lines("nodes,time", "{},{}", NODES, SECONDS)), predict="nodes=32").predictions
    found = simhpc.fit(saved(PLAIN_FORMS[form]), predict="nodes=32").predictions
    assert found["value"][0] == approx(plain["value"][0])


@pytest.mark.parametrize(
    ("header", "metric", "kind", "unit"),
    [
        ("ns/day", "ns/day", "rate", "ns/day"),
        ("Performance (us/day)", "performance_us/day", "rate", "µs/day"),
        ("days/ns", "days/ns", "time", "days/ns"),
        ("hour/ns", "hour/ns", "time", "h/ns"),
        ("steps/ms", "steps/ms", "rate", "steps/ms"),
        ("Rate (Gb/s)", "rate_gbit/s", "rate", "Gbit/s"),
        ("Time (min)", "time_minutes", "time", "min"),
        ("Time (h)", "time_h", "time", "h"),
    ],
)
def test_values_in_other_units_stay_as_they_are(cli, header, metric, kind, unit):
    figures = [4.5, 8.5, 16.5, 30.5]
    source = read(lines(f"nodes,{header}", "{},{}", NODES, figures))
    assert (values(source), source.metrics) == (figures, {metric: (kind, unit)})
    assert cli("fit", "runs.txt", "--metric", header, "--export", "tidy.csv").code == 0
    assert read(Path("tidy.csv")).metrics == source.metrics


def test_a_comma_in_a_count_groups_thousands():
    assert read("| Cores | Time |\n|--|--|\n| - | - |\n| 512 | 9 |\n| 1,024 | 5 |").table["cores"].tolist() == [
        512,
        1024,
    ]


def test_a_minimum_is_not_minutes():
    assert read("nodes,time_min,time_max\n1,2,3\n2,1,2").metrics == {
        "time_min": ("time", "s"),
        "time_max": ("time", "s"),
    }


def test_units_of_cells_go_into_the_name():
    source = read("nodes,Comm,gcc,Memory,BW\n1,5%,1.0x,2 GB,3 GB/s\n2,7%,1.9x,900 MB,5 GB/s")
    assert {name: metric.unit for name, metric in source.metrics.items()} == {
        "comm_pct": "%",
        "gcc_x": "×",
        "memory_bytes": "B",
        "bw_gb/s": "GB/s",
    }
    assert (values(source, "memory_bytes"), values(source, "comm_pct")) == ([2e9, 9e8], [5, 7])


def test_a_clock_of_two_parts_is_explained():
    assert values(read("nodes,Time (h:mm)\n1,2:10\n2,1:05")) == [7800, 3900]
    unsure = read("nodes,Time\n1,2:10\n2,1:05")
    assert values(unsure) == [130, 65] and "if they are hours, add (h:mm)" in unsure.warnings[0]


@pytest.mark.parametrize("header", ["Num MPI ranks", "MPI", "#Procs", "Domains"])
def test_ranks_under_any_name_are_the_parameter_and_no_runs_are_averaged(header):
    ranks, times = [1, 2, 4, 8, 16], [10.0, 14.0, 24.0, 25.0, 26.0]
    name = saved(lines(f"{header},Num nodes,time", "{},{},{}", ranks, [1, 1, 1, 2, 4], times))
    result = simhpc.fit(name, predict={header: 32})
    (parameter,) = result.parameters
    assert result.measurements[[parameter, "value"]].to_numpy().T.tolist() == [ranks, times]
    assert set(result.models["metric"]) == {"time"}


def test_a_table_with_ranks_and_nodes_can_be_asked_about_either():
    name = saved(lines("Nodes,MPI tasks,time", "{},{},{}", NODES, [4 * nodes for nodes in NODES], SECONDS))
    by_ranks, by_nodes = (simhpc.fit(name, predict=point) for point in ("ranks=64", "nodes=16"))
    assert (by_ranks.parameters, by_nodes.parameters) == (["mpi_tasks"], ["nodes"])
    assert 300 < by_ranks.predictions["value"][0] < 605 and 300 < by_nodes.predictions["value"][0] < 605


@pytest.mark.parametrize(
    ("text", "columns", "metrics"),
    [
        ("MPI,Size,Time (s)\n1,500,9\n2,500,5\n4,500,3", ["mpi", "size"], ["time_s"]),
        ("Knoten,Size,Zeit\n1,500,9.5\n2,500,5\n4,500,3", ["knoten", "size"], ["zeit"]),
        ("nodes,CPU,GPU\n1,300,30\n2,160,18", ["nodes"], ["cpu", "gpu"]),
        ("nodes,dt,time\n1,0.5,9\n1,2.5,8\n2,0.5,5\n2,2.5,4", ["dt", "nodes"], ["time"]),
        ("nodes,time,faults\n1,9,1001\n1,9.1,1007\n2,5,503\n2,5.1,509", ["nodes"], ["time", "faults"]),
        ("nodes,version,time\n1,2 (smp),9\n1,2 (mpi),8\n2,2 (smp),5", ["version", "nodes"], ["time"]),
        ("system,nodes,time\n20k,1,9\n61k,1,8\n20k,2,5", ["system", "nodes"], ["time"]),
        ("nodes,Start,Time,Std dev (s)\n1,10:15:00,9,1\n2,11:15:00,5,1", ["nodes"], ["time"]),
    ],
)
def test_roles_where_names_say_little(text, columns, metrics):
    source = read(text)
    assert (list(source.table)[:-3], list(source.metrics)) == (columns, metrics)


def test_the_reading_names_every_column():
    source = read("Class,MPI,Size,Time (ms),ns/day,notes\nA,1,9,50,2,cold\nA,2,9,30,3,\nB,1,9,90,1,")
    assert source.reading == [
        "Took 'MPI' as the parameter, 'Size' as a constant, 'Class' as a label, 'Time (ms)' as a time (converted to "
        "seconds), and 'ns/day' as a rate in ns/day (more is better). Not used: 'notes'."
    ]


def test_runs_that_are_averaged_though_far_apart_are_pointed_out():
    assert "differs 4 times" in read("ranks,time\n1,10\n2,5\n1,40\n2,20").warnings[0]
    assert not read("ranks,time\n1,10\n2,5\n1,11\n2,5.2").warnings


def test_a_label_that_is_written_once_holds_for_the_rows_below():
    assert read("System,nodes,time\nA,1,2\n,2,1\nB,1,6\n,2,3").table["system"].tolist() == list("AABB")
    assert read("variant,nodes,time\nfast,1,2\n,1,3\nfast,2,1\n,2,2").table["variant"].tolist() == ["fast", ""] * 2


def test_several_tables_in_one_page():
    source = read(f"## Small\n\n{MARKDOWN}\n## Large\nText.\n\n{MARKDOWN}\n| n | GB |\n|--|--|\n| 1 | 2 |\n")
    assert source.table["table"].tolist() == ["Small"] * 4 + ["Large"] * 4
    assert "left out those with other columns, at line 20" in source.warnings[0]


def test_sacct_names_what_it_leaves_out():
    source = read(SACCT)
    assert source.warnings == ["runs.txt: left out the jobs that did not complete: 1 CANCELLED, 1 TIMEOUT"]
    assert list(source.metrics) == ["elapsed"] and set(source.table["jobname"]) == {"my job"}
    queues = read(SACCT.replace("standard        8", "   large        8"))
    assert "partition" not in queues.table and "several partitions" in queues.warnings[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|AllocCPUS|State\n1|a|8|COMPLETED", "--format=JobID,JobName,NNodes,NCPUS,Elapsed,State"),
        ("JobID|NCPUS|Elapsed|State\n1|8|00:00:09|FAILED", r"no job that completed \(1 FAILED\)"),
        ("nodes,efficiency\n1,1\n2,75%", "line 2: '1' and '75%' .* different units"),
        ("Job ID|NCPUS|Elapsed Raw\n1|8|1.930\n2|16|560", "line 2: '1.930' .* could be"),
        ("nodes,time\n1,>3600\n2,1800\n4,900", "line 2: '>3600'"),
        ("ranks,time\n32,9\n64,5\n64 (SMT),7", r"line 4: '64 \(SMT\)'"),
        ("| nodes | time |\n|--|--|\n| 1 | 2 | 3 |\n| 2 | 1 |\n| 4 | 1 |", "line 3: 3 cells"),
    ],
)
def test_what_stays_unclear_is_refused_with_its_place(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@given(
    st.sampled_from(list(PLAIN_FORMS.values())),
    st.integers(0, 400),
    st.integers(0, 9),
    st.text("|-: \n%x(1.±#", max_size=4),
)
def test_a_damaged_table_gives_numbers_or_a_message(text, at, cut, piece):
    at %= len(text)
    try:
        assert read(text[:at] + piece + text[at + cut :]).table["value"].notna().all()
    except InputError as error:
        assert "runs.txt" in str(error)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def test_a_workbook_with_notes_a_margin_clocks_and_percentages():
    clocks = [timedelta(seconds=3900), time(0, 33, 30), "00:17:45", time(0, 10, 5)]
    rows = [[None, *row] for row in zip(NODES, clocks, [1, 0.97, 0.915, 0.8], [1.125, 2.25, "4,5", 9], strict=True)]
    book = workbook(
        Notes=[["Ask me"]], Runs=[[None, "Strong scaling"], [], [None, "Nodes", "Time", "Eff", "GB"], *rows]
    )
    for (cell,) in book["Runs"]["D4:D7"]:
        cell.number_format = "0%"
    book.save("runs.xlsx")
    source = read(Path("runs.xlsx"))
    assert_plain(source)
    assert (values(source, "eff"), values(source, "gb")) == ([100, 97, 91.5, 80], [1.125, 2.25, 4.5, 9])
    assert_plain(read(Path()))


def test_sheets_with_the_same_columns_are_series():
    book = workbook(**{name: [["nodes", "time"], [1, 2], [2, 1]] for name in ("cpu", "gpu", "old")})
    book["old"].sheet_state = "hidden"
    book.save("runs.xlsx")
    assert read(Path("runs.xlsx")).table["table"].tolist() == ["cpu", "cpu", "gpu", "gpu"]
    book["gpu"]["B3"] = "soon"
    book.save("runs.xlsx")
    with pytest.raises(InputError, match="row 3 of sheet 'gpu': 'soon'"):
        read(Path("runs.xlsx"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xml: xml + b" " * (typed.UNPACKED_LIMIT_MB << 20), "limit of 32 MB"),
        (lambda xml: xml.replace(b'<row r="2"', b'<row r="999999999"'), "limit of 2,000,000 cells"),
        (lambda xml: b'<!DOCTYPE w [<!ENTITY a "aaaa">]>' + xml, "not a readable workbook"),
        (lambda xml: xml[:-60], "not a readable workbook"),
    ],
)
def test_a_workbook_that_is_too_large_or_damaged(change, message):
    workbook(Runs=[["nodes", "time"], [1, 2]]).save("good.xlsx")
    with zipfile.ZipFile("good.xlsx") as good, zipfile.ZipFile("bad.xlsx", "w", zipfile.ZIP_DEFLATED) as bad:
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if "worksheets/" in name else good.read(name))
    with pytest.raises(InputError, match=message):
        read(Path("bad.xlsx"))


def test_a_wide_dataframe():
    wide = pd.DataFrame({"Nodes": NODES, "Time (ms)": [1e3 * each for each in SECONDS], "GB": [1.125, None, 2.25, 3]})
    for frame in (wide, wide.set_index("Nodes"), wide.assign(**{"Time (ms)": pd.to_timedelta(SECONDS, "s")})):
        assert_plain(read(frame))
    assert values(read(wide), "gb") == [1.125, 2.25, 3]
    assert simhpc.fit(wide, parameters="Nodes", metric="Time (ms)").models["metric"].tolist() == ["time_s"]
    pivoted = read(wide.assign(function="solve").pivot(index="function", columns="Nodes", values="Time (ms)")).table
    assert (pivoted["nodes"].tolist(), set(pivoted["callpath"])) == (NODES, {"solve"})
    with pytest.raises(InputError, match="the DataFrame, row 1: 'soon'"):
        read(wide.assign(**{"Time (ms)": [1, "soon", 3, 4]}))


def test_an_input_is_not_replaced_by_its_own_result(cli):
    Path("d").mkdir()
    text = lines("nodes,time,class", "{0},{1},A\n{0},{1}0,B", NODES, SECONDS)
    refused = cli("fit", saved(text, "d/measurements.csv"), "--where", "class=A", "--out", "d", "--overwrite")
    assert refused.code == 2 and "is an input" in refused.err and Path("d/measurements.csv").read_text() == text


def test_accents_on_a_terminal_without_them():
    name = saved(lines("nodes,function,time (µs)", "{},résolution,{}", NODES, SECONDS))
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-m", "simhpc", "fit", name], env=environment, capture_output=True)
    assert done.returncode == 0 and b"solution" in done.stdout
