"""Output of McCalpin's STREAM, in C, Fortran or with MPI."""

import re

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.benchmarks.table import Benchmark, row_numbers

_HEADER = re.compile(r"Function (Best )?Rate \(?MB/s", re.I)
_ROW = re.compile(r"(Copy|Scale|Add|Triad) ?:(.*)", re.I)
_FACTS = {
    "elements": re.compile(r"(?:Total Aggregate )?Array size = (\d{1,15})", re.I),
    "word": re.compile(r"(?:This system uses|Assuming) (\d{1,2}) bytes per", re.I),
    "threads": re.compile(
        r"Number of Threads (?:requested |counted )?(?:for each MPI rank |for rank 0 )?= (\d{1,9})", re.I
    ),
    "ranks": re.compile(r"(?:Data is distributed across|Number of processors =) (\d{1,9})", re.I),
}


def parse_stream(text: str, source: str) -> list[Benchmark]:
    runs: list[tuple[int, dict[str, int], list[list]]] = []
    facts: dict[str, int] = {}
    for number, raw in enumerate(text.split("\n"), start=1):
        line, where = " ".join(raw.split()), f"{source}, line {number}"
        if _HEADER.match(line):
            runs.append((number, facts, []))
            facts = {}
        elif runs and (row := _ROW.match(line)):
            rate, mean, least, most = row_numbers(row[2].split(), 4, where)
            runs[-1][2].append([row[1].lower(), rate * 1e6, mean, least, most])
        elif runs and line.startswith("Failed Validation"):
            raise InputError(f"{where}: STREAM failed its own validation; run it again")
        else:
            facts |= {name: int(match[1]) for name, pattern in _FACTS.items() if (match := pattern.match(line))}
    benchmarks = []
    for number, facts, rows in runs:
        table = pd.DataFrame(rows, columns=["kernel", "bytes_per_s", "time_s", "min_s", "max_s"])
        if "elements" in facts:
            table.insert(1, "bytes", facts["elements"] * facts.get("word", 8))
        if rows:
            benchmarks.append(
                Benchmark("stream", "stream", "STREAM", number, table, facts.get("ranks"), threads=facts.get("threads"))
            )
    return benchmarks
