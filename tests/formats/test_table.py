import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simhpc.errors import InputError
from simhpc.formats.tables.read import read_cells
from simhpc.formats.tables.write import table_text

CLEAN = {"ranks": [8, 1024], "name": ["a b", "c"], "time_s": [1234.5, 0.25]}


def read(tmp_path, content, numbers=(), text=()):
    """A frame in which a column that is not named has the type that its cells show."""
    path = tmp_path / "t.csv"
    path.write_bytes(content.encode())
    cells = read_cells(path)
    asked = {cells.require(name): name for name in (*numbers, *text)}
    columns = {}
    for header in cells.names:
        name = asked.get(header, header)
        numeric = name in numbers or (name not in text and cells.numeric_share[header] == 1)
        columns[name] = cells.numbers(header) if numeric else cells.text(header)
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "text",
    [
        "ranks,name,time_s\n8,a b,1234.5\n1024,c,0.25",
        "\ufeffRanks ;NAME;Time (s)\r\n8;a b;1234,5\r\n\r\n1024;c;0,25\r\n;;\r\n",
        "ranks\tname\ttime_s\t\n8\ta b\t1234.5\t\n1024\tc\t0.25\t\n",
        'My runs,,\n,,\n# it\'s "odd\nranks, name, time_s\n8, "a b", "1,234.5"\n# no\n"1,024",c,0.25\n',
        "sep=;\nranks;name;time_s\n8;a b;1.234,5\n1.024;c;0,25\n",
        "Runs, May\nby me, today\nranks;name;time_s\n8;a b;1\u00a0234,5\n1024;c;2,5e-1\n",
        ",ranks,,name,time_s\n0,8,,a b,1234.5\n1,1024,,c,0.25\n",
        "# ranks,name,time_s\n8,a b,1234.5\n1024,c,0.25\n",
        'ranks name   time_s\n8 "a b" 1234.5\n1024 c 0.25\n',
        "# simhpc table 1\nranks,name,time_s\n8,a b,1234.5\nranks,name,time_s\n1024,c,0.25\n",
    ],
)
def test_saved_forms_give_the_clean_table(tmp_path, text):
    assert read(tmp_path, text, numbers=["ranks", "time_s"], text=["name"]).to_dict("list") == CLEAN
    assert read(tmp_path, text).to_numpy().tolist() == [[8, "a b", 1234.5], [1024, "c", 0.25]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ranks;time\n8;1,234\n", r"line 2: '1,234'.*1.234 or 1234.*decimal point"),
        ("ranks;time\n512;3\n1.024;2\n", r"line 3: '1.024'"),
        ("ranks;time\n512;3.5\n1.024;2\n", r"line 3: '1.024'"),
        ("ranks,time\n8,1\n\n16,#DIV/0!\n", r"line 4: '#DIV/0!' in column 'time'"),
        ("ranks,time\n#DIV/0!,1\n8,1\n", r"line 2"),
        ("ranks,time\n8,\n4,1\n", r"line 2: column 'time' is empty"),
        ("ranks,time\n8,1,5\n16,2,5\n", r"line 2: 3 cells"),
        ('ranks,time\n8,"1\n16,2\n', r"line 2: a quotation mark"),
        ("ranks,tme\n8,1\n", r"did you mean tme"),
        ("ranks,time,time\n8,1,2\n", r"two columns"),
        ("8,1\n16,2\n", r"no header"),
        ("ranks,time\n", r"no rows"),
        ("", r"empty"),
        ("# simhpc table 2\nranks,time\n8,1\n", r"format 2.*upgrade"),
        ("ranks,time" + ",x" * 5000 + "\n8,1\n", r"limit of 4096"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, numbers=["ranks", "time"])


NAMES = ["=1+1", "+x", "-x", "@x", "'x", "'=x", "''", "#x", "# x", "NA", "null", "1e5", "a;=1", 'a,"b"\nc', "<script>"]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_and_come_back(tmp_path, name):
    frame = pd.DataFrame({name: [name, name], "value": [-1.5, 1.234]})
    assert read(tmp_path, table_text(frame)).to_dict("list") == frame.to_dict("list")
    plain = pd.read_csv(tmp_path / "t.csv")
    assert plain["value"].tolist() == [-1.5, 1.234]
    for cell in (plain.columns[0], plain.iloc[0, 0]):
        assert not any(part.startswith(tuple("=+-@")) for part in cell.split(";"))


@given(st.lists(st.text("ab1 '\"=#;,\t\n.-").map(str.strip).filter(bool), min_size=1, max_size=5))
def test_any_name_comes_back(tmp_path, names):
    frame = pd.DataFrame({"callpath": names, "ranks": 8, "value": 0.1 + 0.2})
    assert read(tmp_path, table_text(frame), text=["callpath"]).to_dict("list") == frame.to_dict("list")


def test_pandas_reads_a_written_table_unaided():
    frame = pd.DataFrame(CLEAN)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(table_text(frame))), frame)
