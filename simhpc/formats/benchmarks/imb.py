"""Output of the Intel MPI Benchmarks: one table for each benchmark and process count."""

import re
from dataclasses import dataclass, field
from statistics import median

import pandas as pd

from simhpc.formats.benchmarks.table import Benchmark, row_numbers, si_table

_TITLE = re.compile(r"#? ?Benchmarking (\S+)$", re.I)
_RANKS = re.compile(r"#processes = (\d{1,9})|\( (\d{1,9}) groups of (\d{1,9}) processes", re.I)
_COLUMNS = {
    "#bytes": ("bytes", 1.0),
    "t[usec]": ("time_s", 1e-6),
    "t_avg[usec]": ("time_s", 1e-6),
    "t_pure[usec]": ("time_s", 1e-6),
    "t_min[usec]": ("min_s", 1e-6),
    "t_max[usec]": ("max_s", 1e-6),
    "mbytes/sec": ("bytes_per_s", 1e6),
    "msg/sec": ("messages_per_s", 1.0),
}
_KINDS = {"uniband": "multi_bandwidth", "biband": "multi_bidirectional_bandwidth"}
_MESSAGES_PER_STEP = {"pingpong": 1, "pingping": 1, "sendrecv": 2, "exchange": 4}


@dataclass
class _Section:
    title: str
    line: int
    ranks: int | None = None
    groups: int | None = None
    columns: list[tuple[str, float]] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)


def parse_imb(text: str, source: str) -> list[Benchmark]:
    sections: list[_Section] = []
    section = None
    for number, raw in enumerate(text.split("\n"), start=1):
        words = raw.split()
        line = " ".join(words)
        if title := _TITLE.match(line):
            sections.append(section := _Section(title[1], number))
        elif section is None or not words:
            continue
        elif "#repetitions" in line.lower():
            if section.rows:  # One-sided benchmarks print a table for each mode.
                sections.append(section := _Section(section.title, number, section.ranks, section.groups))
            section.columns = [_COLUMNS.get(word.lower(), ("", 1.0)) for word in words]
        elif ranks := _RANKS.search(line):
            section.ranks = int(ranks[1] or ranks[3])
            section.groups = int(ranks[2]) if ranks[2] else None
        elif line.startswith("#"):
            if section.rows and not line.startswith("#-") and "mode:" not in line.lower() and line != "#":
                section = None
        elif section.columns and re.fullmatch(r"[\d.,]+", words[0]) and not _skipped(line):
            section.rows.append(row_numbers(words, len(section.columns), f"{source}, line {number}"))
    return [_benchmark(section) for section in sections if section.rows]


def _skipped(line: str) -> bool:
    """Sizes beyond the memory or time limit get a remark in place of their numbers."""
    return any(remark in line for remark in ("out-of-mem", "time-out", "int-overflow"))


def _benchmark(section: _Section) -> Benchmark:
    name = section.title.lower().removeprefix("multi-")
    table = si_table(section.rows, section.columns)
    if name in _MESSAGES_PER_STEP and _counts_mebibytes(table, _MESSAGES_PER_STEP[name]):
        table["bytes_per_s"] *= 2**20 / 1e6
    pairs = section.ranks // 2 if section.ranks and name in _KINDS else None
    kind = _KINDS.get(name, name)
    if name == "pingpong" and section.groups:
        kind, pairs = "multi_pingpong", section.groups
    return Benchmark("imb", kind, section.title, section.line, table, section.ranks, pairs, groups=section.groups)


def _counts_mebibytes(table: pd.DataFrame, messages: int) -> bool:
    """Older releases mean 2^20 bytes by a megabyte. Size over time shows which is meant."""
    time = table.get("max_s", table.get("time_s"))
    if time is None or "bytes_per_s" not in table:
        return False
    exact = (table["bytes_per_s"] >= 1e6) & (time > 0)
    ratios = (messages * table["bytes"] / time / table["bytes_per_s"])[exact]
    return len(ratios) > 0 and abs(median(ratios) - 2**20 / 1e6) < 0.02
