"""Output of the OSU micro-benchmarks, versions 3 to 7."""

import re
from dataclasses import dataclass, field

from simhpc.errors import InputError
from simhpc.formats.benchmarks.table import Benchmark, row_numbers, si_table

_TITLE = re.compile(r"\b(OSU \S{1,20} (.{1,80}?) Test\b.*)", re.I)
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


@dataclass
class _Section:
    title: str
    kind: str
    line: int
    counts: dict[str, int] = field(default_factory=dict)
    columns: list[tuple[str, float]] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)


def parse_osu(text: str, source: str) -> list[Benchmark]:
    sections: list[_Section] = []
    section = None
    for number, raw in enumerate(text.split("\n"), start=1):
        words = raw.split()
        line = " ".join(words)
        if title := _TITLE.search(line):
            sections.append(section := _Section(title[1], _kind(title[2].lower()), number))
        elif section is None or not words:
            continue
        elif _HEADER.match(line):
            if section.rows:  # The same benchmark, for another data type.
                sections.append(section := _Section(section.title, section.kind, number, section.counts))
            names = _COLUMN.findall(line.lstrip("# ").lower().replace("bi-bandwidth", "bibandwidth"))
            section.columns = [_COLUMNS.get(name.replace(" ", ""), ("", 1.0)) for name in names]
            while section.columns and not section.columns[-1][0]:
                section.columns.pop()
        elif line.startswith("#"):
            if section.rows and not line.lower().startswith("# datatype"):
                section = None
            else:
                section.counts |= {name.lower(): int(count) for name, count in _COUNT.findall(line)}
        elif section.columns and re.fullmatch(r"[\d.,]+", words[0]):
            where = f"{source}, line {number}"
            if "fail" in line.lower():
                raise InputError(f"{where}: the benchmark failed its own validation; run it again")
            section.rows.append(row_numbers(words, len(section.columns), where))
    return [
        Benchmark(
            "osu",
            section.kind,
            section.title,
            section.line,
            si_table(section.rows, section.columns),
            ranks=_ranks(section),
            pairs=section.counts.get("pairs"),
            window=section.counts.get("window size"),
        )
        for section in sections
        if section.rows and any(name in ("time_s", "bytes_per_s") for name, _ in section.columns)
    ]


def _kind(name: str) -> str:
    return _KINDS.get(name) or re.sub(r"\W+", "_", name.removesuffix(" latency"))


def _ranks(section: _Section) -> int | None:
    if "pairs" in section.counts:
        return 2 * section.counts["pairs"]
    return 2 if section.kind in ("pingpong", "bandwidth", "bidirectional_bandwidth") else None  # These run on no other.
