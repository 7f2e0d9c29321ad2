"""The summary that each of the NAS Parallel Benchmarks prints as it ends, in versions 2 to 3.4."""

import re
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.reading import output_lines

LIMIT_MB = 64
_COMPLETED = re.compile(r"([A-Z]{2}(?:-MZ)?) Benchmark Completed\.?", re.I)
_ENTRY = re.compile(r"([a-z][a-z/ ]{2,20}?) ?= ?(.+)", re.I)
_REAL = re.compile(r"\d{0,15}[.,]?\d{1,15}(?:e[-+]?\d{1,2})?", re.I | re.A)
# Processes beyond a square or a power of two stay idle, so the first of these that is printed counts.
_RANKS = ("active processes", "active procs", "compiled procs", "total processes")
_THREADS = ("total threads", "threads")

Summary = dict[str, tuple[int, str]]  # by name: the line, and the value as printed


class NpbRun(NamedTuple):
    line: int
    benchmark: str  # such as "cg" or "bt-mz"
    problem: str  # the class, with the size if an input file gave another
    ranks: int | None  # None in the serial and OpenMP versions
    threads: int | None  # of each rank
    seconds: float
    mops: float | None


def read_npb(path: Path) -> tuple[list[NpbRun], list[str]]:
    """The runs in a job's output, and a warning for each that is of no use."""
    summaries: list[Summary] = []
    for number, line in output_lines(read_text(path, LIMIT_MB)):
        if completed := _COMPLETED.fullmatch(line):
            summaries.append({"benchmark": (number, completed[1].lower())})
        elif summaries and (entry := _ENTRY.fullmatch(line)):
            summaries[-1].setdefault(entry[1].lower(), (number, entry[2]))
    runs, warnings = [], [] if summaries else [f"left out {path}: the benchmark did not complete"]
    for summary in summaries:
        where = f"{path}, line {summary['benchmark'][0]}"
        if "time in seconds" not in summary or "class" not in summary:
            warnings.append(f"left out {where}: the summary is cut short")
        elif summary.get("verification", (0, ""))[1].upper().startswith(("UNSUCCESSFUL", "FAILED")):
            warnings.append(f"left out {where}: the run failed its verification")
        elif (run := _run(summary, path)).seconds:
            runs.append(run)
        else:
            warnings.append(f"left out {where}: the run was too short for the two decimals of its time")
    return runs, warnings


def _run(summary: Summary, path: Path) -> NpbRun:
    def number(*names: str) -> float | None:
        if not (found := next((summary[name] for name in names if name in summary), None)):
            return None
        if not _REAL.fullmatch(found[1]):
            raise InputError(f"{path}, line {found[0]}: {found[1][:40]!r} is not a number, as NPB prints it")
        return float(found[1].replace(",", "."))

    line, benchmark = summary["benchmark"]
    problem = summary["class"][1].upper()
    if problem == "U":
        size, iterations = (summary.get(name, (0, "?"))[1].replace(" ", "") for name in ("size", "iterations"))
        problem = f"U {size} for {iterations} iterations"
    ranks, threads = (int(number(*names) or 0) or None for names in (_RANKS, _THREADS))
    threads = max(threads // ranks, 1) if threads and ranks else threads
    return NpbRun(line, benchmark, problem, ranks, threads, number("time in seconds") or 0.0, number("mop/s total"))
