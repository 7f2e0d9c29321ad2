import base64
import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from report.browser import chromium

import simhpc
from simhpc.formats.tables.read import read_cells
from simhpc.report import fragment, write_report
from simhpc.report.diagnosis import tree_rows
from simhpc.results import folders

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = ("<script>alert(1)</script>", "$x^$", "=1+1")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with chromium(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def plot_texts(html):
    drawings = (base64.b64decode(data) for data in re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html))
    return [text.text for svg in drawings for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def scaling(functions, metric="time", **options):
    rows = [
        {"ranks": ranks, "callpath": name, "metric": metric, "value": cost(ranks) * noise}
        for name, cost in functions.items()
        for ranks, noise in ((8, 1), (16, 1.01), (32, 0.99), (64, 1.01), (128, 1))
    ]
    return simhpc.fit(pd.DataFrame(rows), **options)


def test_the_browser_notices_a_script_error_and_a_request(tab, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="missing.png"><script>nonsense()</script>')
    tab.open((tmp_path / "bad.html").as_uri())
    assert tab.seen("Runtime.exceptionThrown") and (tmp_path / "missing.png").as_uri() in tab.requests


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("run", ["Over time", "Across PEs", "MPI_Waitall", "node 0 → node 1", "Tree 2", "shortcuts"]),
        ("steer", ["Step time", "Then:", "Tree 1", "Diagnosis at the best", "shortcuts"]),
        ("compare_tuners", ["Regret against trials", "Ends good", "with 2% of noise", "depth=128"]),
        ("fit", ["90% interval", "measured", "predicted"]),
        ("validate", ["Simulated against measured", "held-out", "calibration"]),
        ("predict", ["anchored", "ns/day", "Parallel efficiency", "node-hours/µs", "+commap", "twoAwayX", "non-SMP"]),
    ],
)
def test_a_stored_result_opens_offline_wide_and_narrow(tab, tmp_path, kind, shown):
    path, answer = write_report(FIXTURES / kind, out=tmp_path / "page.html")
    for width in (1200, 360):
        tab.open(path.as_uri(), width)
        assert tab.complaints == [] and tab.requests == [path.as_uri()]
        assert tab.value("document.querySelector('h1').innerText") == answer
        assert tab.value("document.images.length > 1 && [...document.images].every(one => one.naturalWidth)")
        tab.value("document.querySelectorAll('details').forEach(one => one.open = true)")
        assert tab.value("document.documentElement.scrollWidth") <= width
    text = tab.value("document.body.innerText")
    assert [words for words in shown if words not in text] == []


def test_names_of_functions_stay_text_in_the_terminal_the_table_and_the_page(cli, tab, tmp_path):
    printed = cli("run", FIXTURES / "ring.py", "--machine", "bgq", "--cores", 4, "--out", tmp_path).out
    assert all(name in printed for name in NAMES) and "\x1b" not in printed
    with open(tmp_path / "functions.csv", newline="") as table:
        assert "'=1+1::work" in [row["name"] for row in csv.DictReader(table)]
    assert {f"{name}::work" for name in NAMES} < set(read_cells(tmp_path / "functions.csv").text("name"))
    tab.open(Path(cli("report", tmp_path, "--json").json["report"]).as_uri())
    assert all(name in tab.value("document.body.innerText") for name in (*NAMES, r"\x1b[31mred"))
    assert tab.value("document.scripts.length") == 0 and tab.complaints == []
    assert str(FIXTURES) not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", [*NAMES[:2], "時間"])
def test_names_stay_text_in_plots(name):
    html = scaling({name: lambda ranks: ranks}, metric=name, method="extrap")._repr_html_()
    assert name in plot_texts(html) and "<script" not in html


def test_a_notebook_gets_tables_and_plots_and_keeps_its_own_style():
    result = simhpc.run("halo3d", machine="bgq", cores=32, steps=2)
    html = result._repr_html_()
    assert f"takes {result.step_ms * 1e3:.0f} µs a step" in html and "<table" in html and "<html" not in html
    assert "share of PEs" in plot_texts(html)
    style = re.search("<style>(.*)</style>", html, re.DOTALL)[1]
    selectors = [one.strip() for rule in re.findall(r"([^{}]+){", style) for one in rule.split(",")]
    assert selectors and all(one.startswith((".simhpc", "@media")) for one in selectors)


@pytest.mark.parametrize(
    ("other", "options", "answer"),
    [
        (1e-4, {"predict": "ranks=1024"}, "At ranks=1024, swap is predicted to have the most time: 1,0"),
        (0.999, {"predict": "ranks=1024"}, "rule out solve"),
        (1e-4, {"method": "extrap"}, "In the largest run, swap has the most time"),
    ],
)
def test_a_fit_leads_with_what_dominates(other, options, answer):
    result = scaling({"main->swap": lambda ranks: ranks, "main->solve": lambda ranks: other * ranks}, **options)
    assert answer in re.search("<h1>(.*)</h1>", fragment(result.record()))[1]


def test_the_tree_marks_the_path_that_fired():
    result = simhpc.run(FIXTURES / "ring.py", machine="bgq", cores=4)
    rows = {row.name: row for row in tree_rows(result.to_json()["diagnosis"]["trees"][0])}
    assert {name for name, row in rows.items() if row.state == "fired"} == {"High_Idle", "Load_Imbalance"}
    assert rows["Load_Imbalance"].solutions == [("UP LDBFREQUENCY", True)] and rows["Load_Imbalance"].depth == 1
    assert (rows["Long_Entry"].state, rows["Small_Entry"].state) == ("failed", "unreached")


def test_trials_keep_their_numbers_around_one_that_could_not_run():
    record = folders.load(FIXTURES / "steer")
    record.result["refused"] = [{"trial": 2, "points": {"x": 9}, "why": "too large", "move": "back", "reason": ""}]
    trials = re.findall("<li class=.*?</li>", fragment(record), re.DOTALL)
    assert ["too large" in trial for trial in trials] == [False, True, *[False] * (len(record.result["history"]) - 1)]


def test_a_page_replaces_nothing_unasked(cli, tmp_path):
    folder = shutil.copytree(FIXTURES / "steer", tmp_path / "result")
    assert cli("report", folder).code == cli("report", folder).code == 0
    (folder / "report.html").write_text("my notes")
    assert "--overwrite" in cli("report", folder).err and (folder / "report.html").read_text() == "my notes"
    assert cli("report", folder, "--out", folder / "result.json", "--overwrite").code == 2
    assert cli("report", folder, "--overwrite").code == 0 and "<h1>" in (folder / "report.html").read_text()


@settings(max_examples=25)
@given(st.sampled_from(folders.KINDS), st.data())
def test_a_mutated_record_gives_a_page_or_a_message(tmp_path_factory, kind, data):
    record = holder = json.loads((FIXTURES / kind / folders.RECORD).read_text())
    for _ in range(data.draw(st.integers(1, 6))):
        parent, key = (
            holder,
            data.draw(st.sampled_from(list(holder if isinstance(holder, dict) else range(len(holder))))),
        )
        if not (isinstance(holder := parent[key], dict | list) and holder):
            break
    parent[key] = data.draw(st.sampled_from([None, [], {}, "<script>", -1, 0, 1e308, float("nan"), [[1]], True]))
    folder = tmp_path_factory.mktemp("mutated")
    (folder / folders.RECORD).write_text(json.dumps(record))
    try:
        assert "<script" not in write_report(folder).path.read_text()
    except simhpc.InputError as error:
        assert folders.RECORD in str(error) and not (folder / folders.REPORT).exists()
