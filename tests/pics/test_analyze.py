import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from damage import damaged
from hypothesis import given
from hypothesis import strategies as st

import simhpc
from simhpc.errors import InputError
from simhpc.formats.pics import Analysis, pics_text, read_pics, write_pics
from simhpc.formats.projections import read_summaries, sample_pes, summary_files, write_summaries
from simhpc.formats.tables.per_pe import read_pe_table
from simhpc.pics import Summary, diagnose

CSV = Path(__file__).parent / "fixtures" / "imbalanced.csv"
DIAGNOSIS = diagnose(read_pe_table(CSV)[0])
PICS = [Analysis(5, [DIAGNOSIS, DIAGNOSIS], 2.5, 10, points={"rows": (8, 16)}), Analysis(6, [DIAGNOSIS.summary])]
SUMMARIES = summary_files(
    "run",
    wall=0.006,
    busy=np.array([[1, 1, 1, 0.5, 0, 0], [0.9] * 5 + [0.2]]) / 1e3,
    idle=np.array([[0, 0, 0, 0.4, 1, 1], [0] * 5 + [0.75]]) / 1e3,
    entry_names=["Compute::doWork()", "PmePencil::recvGrid(GridMsg* m)"],
    entry_time=np.array([[3000, 500], [4700, 0]]) / 1e6,
    entry_calls=[[6, 2], [10, 0]],
    entry_longest=np.array([[700, 300], [600, 0]]) / 1e6,
)


def test_a_csv_is_explained_in_sentences(cli):
    outcome = cli("analyze", CSV)
    assert "4 PEs: 250 ms a step; 54.0% busy" in outcome.out
    assert "The busiest PE (PE 2) works 240 ms a step, 1.78 times" in outcome.out
    assert cli("analyze", CSV, "--json").json["diagnosis"]["solutions"][0]["name"] == "UP LDBFREQUENCY"


def test_the_terminal_and_a_notebook_show_the_verdict(cli):
    result = simhpc.analyze(CSV)
    assert result.verdict.endswith("2.7% overhead. Balance the load better or more often.")
    assert result.verdict in cli("analyze", CSV).out and result.verdict in repr(result)
    assert simhpc.analyze(CSV, thresholds={"High_Idle": 0.5}).verdict.endswith("PICS suggests no change.")


@pytest.mark.parametrize(
    "text",
    [
        "pe,wall,busy,idle\n4,2,0.5,1.4\n90,2,1.9,0\n",
        "\ufeffMy run\r\n\r\nRank;Busy (ms);Idle (ms);Overhead (µs)\r\n90;1900,0;0;100000\r\n4;500,0;1400;100000\r\n",
        "PE\tWall [s]\tBusy %\tIdle %\n4\t2\t25\t70\n90\t2\t95\t0\n",
    ],
)
def test_tables_as_people_save_them_agree(tmp_path, text):
    (tmp_path / "pes.csv").write_bytes(text.encode())
    result = simhpc.analyze(tmp_path / "pes.csv")
    assert result.table.loc[0, ["utilization", "idle", "step_ms"]].tolist() == pytest.approx([0.6, 0.35, 2000])
    assert (result.diagnosis.finding("Load_Imbalance").pe, result.notes) == (90, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pe,seconds\n0,1\n", "needs a column busy"),
        ("pe,wall,busy\n0,1,0.5\n1,1,500\n", "line 3: its times add up"),
        ("pe,wall,busy\n0,1,0.5\n0,1,0.5\n", "line 3: this PE has a row already"),
        ("pe,wall,busy\n0,1,-0.5\n", "line 2: column 'busy' is negative"),
    ],
)
def test_a_bad_table_gets_one_message(cli, tmp_path, text, message):
    (tmp_path / "pes.csv").write_text(text)
    outcome = cli("analyze", tmp_path / "pes.csv")
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert message in outcome.err


def test_the_counts_that_charm_inflates_are_undefined(tmp_path):
    summary = Summary({"AVG_NumObjectsPerPE": 2, "AVG_NumMsgPerPE": 3, "AVG_BytesPerPE": 4, "AVG_BytesPerMsg": 5})
    text = pics_text([Analysis(number, [summary]) for number in (10, 11)])
    (tmp_path / "real.pics").write_text(text.replace("nan", "0"))  # as Charm++ writes what it hasn't measured
    tenth, eleventh = (analysis.summaries[0].values.items() for analysis in read_pics(tmp_path / "real.pics"))
    assert summary.values.items() <= tenth
    assert summary.values.items() & eleventh == {("AVG_BytesPerMsg", 5)}


def test_options_change_the_diagnosis(cli, tmp_path):
    assert "No advice" in cli("analyze", CSV, "--threshold", "High_Idle=0.5").out
    (tmp_path / "tree").write_text("0 Chatty AVG NumMsgRecv SUB -1 50 GT 1 Root\n1 Fix UP AGGREGATION 1 Chatty\n")
    assert "Chatty: AVG_NumMsgRecv is 61 (above 50)" in cli("analyze", CSV, "--tree", tmp_path / "tree").out
    write_summaries(tmp_path, SUMMARIES)
    assert "Long_Entry" not in cli("analyze", tmp_path).out
    assert "(Compute::doWork() on PE 0) lasts 700 µs" in cli("analyze", tmp_path, "--steps", 10).out


def test_a_pics_file_reads_back(cli, tmp_path):
    write_pics(tmp_path / "a.pics", PICS)
    first, second = read_pics(tmp_path / "a.pics")
    assert (first.number, first.clock, first.steps, first.points, len(first.phases)) == (
        5,
        2.5,
        10,
        {"rows": (8, 16)},
        2,
    )
    assert second.phases[0].values == pytest.approx(DIAGNOSIS.summary.values, rel=0.02)
    assert diagnose(second.phases[0]).lines() == DIAGNOSIS.lines()
    assert "Solution UP PICS_EFF_LDBFREQUENCY \n" in pics_text(PICS)
    assert "Window 5, phase 1" in cli("analyze", tmp_path / "a.pics", "--window", 5).out
    assert "it has 5 to 6" in cli("analyze", tmp_path / "a.pics", "--window", 7).err


def test_a_real_pics_file_is_diagnosed_without_its_unfilled_fields(data):
    folder = data / "pics"
    result = simhpc.analyze(folder / "output.0.pics", window=5, trees=[folder / "tree.txt", folder / "fuzzytree.txt"])
    assert [row["PIPELINE_NUM"] for row in result.table["settings"]][:3] == [16, 15, 14]
    # The file's own list, less the test that it passed by dividing by zero.
    assert [one.name for one in result.diagnosis.conditions] == [
        "High_Overhead",
        "High_Idle",
        "Small_Message",
        "Small_Entry",
    ]
    assert "MAX_ObjID" not in result.diagnosis.summary.values


def test_real_summaries_are_read(data):
    ping, notes = read_summaries(data / "pics" / "projections" / "ping.sum.sts", steps=1)
    assert (notes, ping.wall[0], ping.entries.longest[0]) == ([], 0.536, 0.041839)
    hello, (note,) = read_summaries(data / "pics" / "projections" / "hello.0.sum", steps=1)
    assert "no idle times" in note
    assert (hello.pes, hello.entries.count[0]) == (4, 27)
    assert hello.busy[0] == pytest.approx(1.85e-3)


def test_summaries_are_written_as_projections_reads_them(data):
    for name, text in SUMMARIES.items():
        accepted = (data / "pics" / "projections" / name.replace("run", "minimal")).read_text()
        assert text == accepted.replace('"PmePencil" 2', '"PmePencil" 1')


def test_summaries_never_replace_a_file(tmp_path):
    (tmp_path / "run.1.sum").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        write_summaries(tmp_path, SUMMARIES)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_sample_holds_the_busiest_and_the_idlest_pe():
    busy = np.ones(65536)
    busy[[777, 40001]] = 5, 0
    sample = sample_pes(busy, 16).tolist()
    assert sample == sorted({777, 40001, *sample})
    assert len(sample) == 16


@pytest.mark.parametrize("name", ["pes.csv", "a.pics", "run.sum.sts", "run.0.sum"])
@given(draws=st.data())
def test_a_damaged_file_is_diagnosed_or_refused(tmp_path, name, draws):
    files = SUMMARIES | {"pes.csv": CSV.read_text(), "a.pics": pics_text(PICS[1:])}
    write_summaries(tmp_path, files | {name: draws.draw(damaged(files[name]))}, overwrite=True)
    with suppress(InputError):
        assert json.dumps(simhpc.analyze(tmp_path / name).to_json(), allow_nan=False)
