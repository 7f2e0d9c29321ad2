"""Output of the OSU micro-benchmarks, versions 3 to 7."""

import re

from simhpc.errors import InputError
from simhpc.formats.benchmarks.table import IGNORED_COLUMN, ROW, Benchmark, PrintedTable, row_numbers

_TITLE = re.compile(r"\bOSU \S{1,20} (.{1,80}?) Test\b.*", re.I)
_COUNT = re.compile(r"(pairs|window size): *(\d{1,9})", re.I)
_HEADER = re.compile(r"#?\s*(size\b|(avg )?latency ?\(us\)|overall\(us\))", re.I)
_COLUMN = re.compile(r"size|(?:[\w.]{1,12} ){0,2}?[\w.]{1,12} ?\([\w/%]{1,9}\)|\S+")
_COLUMNS = {
    "size": ("bytes", 1.0),
    "latency(us)": ("time_s", 1e-6),
    "avglatency(us)": ("time_s", 1e-6),
    "overall(us)": ("time_s", 1e-6),
    "minlatency(us)": ("min_s", 1e-6),
    "maxlatency(us)": ("max_s", 1e-6),
    "bandwidth(mb/s)": ("bytes_per_s", 1e6),
    "bibandwidth(mb/s)": ("bytes_per_s", 1e6),
    "mb/s": ("bytes_per_s", 1e6),
    "messages/s": ("messages_per_s", 1.0),
}
_KINDS = {
    "latency": "pingpong",
    "multi latency": "multi_pingpong",
    "bi-directional bandwidth": "bidirectional_bandwidth",
    "multiple bandwidth / message rate": "multi_bandwidth",
    "all-to-all personalized exchange latency": "alltoall",
    "all-to-allv personalized exchange latency": "alltoallv",
    "broadcast latency": "bcast",
}


def parse_osu(lines: list[tuple[int, str]], source: str) -> list[Benchmark]:
    tables: list[PrintedTable] = []
    table = None
    for number, line in lines:
        if title := _TITLE.search(line):
            tables.append(table := PrintedTable(title[0], number))
        elif table is None:
            continue
        elif _HEADER.match(line):
            if table.rows:  # The same benchmark follows for another data type.
                tables.append(table := PrintedTable(table.title, number, table.counts))
            names = _COLUMN.findall(line.lstrip("# ").lower().replace("bi-bandwidth", "bibandwidth"))
            table.columns = [_COLUMNS.get(name.replace(" ", ""), IGNORED_COLUMN) for name in names]
            while table.columns and table.columns[-1] == IGNORED_COLUMN:
                table.columns.pop()
        elif line.startswith("#"):
            if table.rows and not line.lower().startswith("# datatype"):
                table = None
            else:
                table.counts |= {name.lower(): int(count) for name, count in _COUNT.findall(line)}
        elif table.columns and ROW.match(line):
            where = f"{source}, line {number}"
            if "fail" in line.lower():
                raise InputError(f"{where}: the benchmark failed its own validation; run it again")
            table.rows.append(row_numbers(line, len(table.columns), where))
    return [
        _benchmark(table) for table in tables if table.rows and dict(table.columns).keys() & {"time_s", "bytes_per_s"}
    ]


def _benchmark(printed: PrintedTable) -> Benchmark:
    name = _TITLE.findall(printed.title)[0].lower()
    kind = _KINDS.get(name) or re.sub(r"\W+", "_", name.removesuffix(" latency"))
    pairs, window = printed.counts.get("pairs"), printed.counts.get("window size")
    ranks = None
    if pairs is not None:
        ranks = 2 * pairs
    elif kind in ("pingpong", "bandwidth", "bidirectional_bandwidth"):  # These always run on two ranks.
        ranks = 2
    return Benchmark("osu", kind, printed.title, printed.line, printed.in_si_units(), ranks, pairs, window)
