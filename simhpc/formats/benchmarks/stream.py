"""Output of McCalpin's STREAM, in C, Fortran or with MPI."""

import re

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.benchmarks.table import Benchmark, row_numbers

_HEADER = re.compile(r"Function (Best )?Rate \(?MB/s", re.I)
_ROW = re.compile(r"(Copy|Scale|Add|Triad) ?:(.*)", re.I)
_COUNTS = {
    "elements": re.compile(r"(?:Total Aggregate )?Array size = (\d{1,15})", re.I),
    "element_bytes": re.compile(r"(?:This system uses|Assuming) (\d{1,2}) bytes per", re.I),
    "threads": re.compile(
        r"Number of Threads (?:requested |counted )?(?:for each MPI rank |for rank 0 )?= (\d{1,9})", re.I
    ),
    "ranks": re.compile(r"(?:Data is distributed across|Number of processors =) (\d{1,9})", re.I),
}


def parse_stream(lines: list[tuple[int, str]], source: str) -> list[Benchmark]:
    runs = []
    rows: list[list] = []
    counts: dict[str, int] = {}  # They are printed above the table that they belong to.
    for number, line in lines:
        where = f"{source}, line {number}"
        if _HEADER.match(line):
            rows = []
            runs.append((number, counts, rows))
            counts = {}
        elif runs and (row := _ROW.match(line)):
            rate, *times = row_numbers(row[2], 4, where)
            rows.append([row[1].lower(), rate * 1e6, *times])
        elif runs and line.startswith("Failed Validation"):
            raise InputError(f"{where}: STREAM failed its own validation; run it again")
        else:
            counts |= {name: int(match[1]) for name, pattern in _COUNTS.items() if (match := pattern.match(line))}
    return [_benchmark(line, counts, rows) for line, counts, rows in runs if rows]


def _benchmark(line: int, counts: dict[str, int], rows: list[list]) -> Benchmark:
    table = pd.DataFrame(rows, columns=["kernel", "bytes_per_s", "time_s", "min_s", "max_s"])
    if "elements" in counts:
        table.insert(1, "bytes", counts["elements"] * counts.get("element_bytes", 8))
    return Benchmark("stream", "stream", "STREAM", line, table, counts.get("ranks"), threads=counts.get("threads"))
