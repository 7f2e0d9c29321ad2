"""The report of mpiP, in its usual and its concise form."""

import re
from collections import defaultdict
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import ProfileValues, RunProfile
from simhpc.formats.reading import numbered_lines

_SECTION = re.compile(r"@-{2,} ?([a-z][^(:-]*)(?:\(([^)]*)\))?", re.I)
_COMMAND = re.compile(r"@ ?Command ?: ?(.*)", re.I)
_NUMBER = re.compile(r"\d{1,20}(?:[.,]\d{0,20})?(?:e[-+]?\d{1,2})?", re.I | re.A)
# The sections that are read, by the start of their titles.
TASKS, CONCISE_TASKS = "mpi time", "task time statistics"
TOP_TIMES, TIMES, SENT = "aggregate time", "callsite time statistics", "callsite message sent statistics"


class _Section:
    """A header of single words, and rows with a word for each."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: list[str] = []
        self.rows: list[tuple[int, list[str]]] = []

    def column(self, name: str) -> list[str]:
        if name not in self.header:
            raise InputError(f"{self.path}: a table lacks mpiP's column {name!r}; give the report as it was written")
        for number, words in self.rows:
            if len(words) != len(self.header):
                raise InputError(f"{self.path}, line {number}: expected {len(self.header)} columns, as mpiP prints")
        return [words[self.header.index(name)] for _, words in self.rows]

    def numbers(self, name: str) -> list[float]:
        return [self.number(word, line) for word, (line, _) in zip(self.column(name), self.rows, strict=True)]

    def number(self, word: str, line: int) -> float:
        if not _NUMBER.fullmatch(word):
            raise InputError(f"{self.path}, line {line}: {word[:40]!r} is not a number, as mpiP prints it")
        return float(word.replace(",", "."))


def read_mpip(path: Path) -> RunProfile:
    """Call sites are numbered anew in every run, so those of one MPI function are added up."""
    sections, command = _sections(path)
    ranks, whole, in_mpi = _totals(sections, path)
    sums: ProfileValues = defaultdict(float)
    if times := sections.get(TIMES):
        # The concise form gives a task's mean time at a site, and the usual one that of a call.
        counts = times.numbers("count" if "count" in times.header else "tasks")
        for name, count, mean_ms in zip(times.column("name"), counts, times.numbers("mean"), strict=True):
            sums[f"MPI_{name}", "time"] += count * mean_ms / 1e3
            if "count" in times.header:
                sums[f"MPI_{name}", "calls"] += count
    elif top := sections.get(TOP_TIMES):
        for name, milliseconds in zip(top.column("call"), top.numbers("time"), strict=True):
            sums[f"MPI_{name}", "time"] += milliseconds / 1e3
    if (sent := sections.get(SENT)) and "sum" in sent.header:
        for name, nbytes in zip(sent.column("name"), sent.numbers("sum"), strict=True):
            sums[f"MPI_{name}", "bytes_sent"] += nbytes
    warnings = []
    listed = sum(value for (_, metric), value in sums.items() if metric == "time")
    if not listed:
        sums["MPI", "time"] = in_mpi
    elif listed < 0.98 * in_mpi:  # mpiP prints three digits
        warnings.append(f"{path} lists the call sites of only {listed / in_mpi:.0%} of its MPI time")
    sums["computation", "time"] = max(whole - in_mpi, 0.0)
    sums["program", "inclusive_time"], sums["MPI", "inclusive_time"] = whole, in_mpi
    return RunProfile(path, ranks, {key: value / ranks for key, value in sums.items()}, {}, warnings, command)


def _sections(path: Path) -> tuple[dict[str, _Section], str]:
    sections: dict[str, _Section] = {}
    section, command = None, ""
    for number, line in numbered_lines(read_text(path, parsed_bytes=5)):
        if title := _SECTION.match(line):
            name = " ".join(title[1].lower().split())
            if name in sections:
                raise InputError(f"{path}, line {number}: a second report; keep each run in a file of its own")
            known = name in (TASKS, CONCISE_TASKS, TOP_TIMES, TIMES, SENT)
            section = sections.setdefault(name, _Section(path)) if known else None
        elif stated := _COMMAND.match(" ".join(line.split()) if line[0] == "@" else ""):
            command = stated[1].rpartition("/")[2] if " " not in stated[1] else re.sub(r"^\S*/", "", stated[1])
        elif section is None or not line.strip("-"):
            continue
        elif not section.header:
            section.header = line.lower().split()
        elif "rank" not in section.header or line.split()[2:3] == ["*"]:  # A star marks the sum over the ranks.
            section.rows.append((number, line.split()))
    return {name: section for name, section in sections.items() if section.rows}, command


def _totals(sections: dict[str, _Section], path: Path) -> tuple[int, float, float]:
    """The ranks, and the sums over them of the whole time and of the time in MPI."""
    if tasks := sections.get(TASKS):
        *ranks, last = tasks.column("task")
        if ranks and last == "*":  # The rows have more digits between them than their sum has.
            return len(ranks), sum(tasks.numbers("apptime")[:-1]), sum(tasks.numbers("mpitime")[:-1])
    elif tasks := sections.get(CONCISE_TASKS):
        rows = {words[0].lower(): [tasks.number(word, line) for word in words[1:3]] for line, words in tasks.rows}
        mean, total = rows.get("mean", []), rows.get("aggregate", [])
        if len(mean) == len(total) == 2 and 0 < mean[0] <= total[0]:
            return round(total[0] / mean[0]), total[0], total[1]
    raise InputError(f"{path} is cut short: it has no whole table of the tasks' times; give all of mpiP's report")
