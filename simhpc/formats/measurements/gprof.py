"""The text that gprof prints: its flat profile, and the inclusive times of its call graph."""

import re
from collections import defaultdict
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import ProfileValues, RunProfile
from simhpc.formats.reading import numbered_lines

_REAL = r"\d{1,15}[.,]\d{1,9}"
_FLAT_HEADER = re.compile(r"time seconds seconds calls\b", re.I)
_GRAPH_HEADER = re.compile(r"index % ?time self", re.I)
# A function that was not compiled with -pg has no calls, and no times for each.
_FLAT_ROW = re.compile(rf"{_REAL} {_REAL} ({_REAL}) (?:(\d{{1,20}}) {_REAL} {_REAL} )?([^\d\s].*)", re.A)
_GRAPH_ROW = re.compile(rf"\[\d+\] {_REAL} ({_REAL}) ({_REAL}) (?:[\d+]+ )?(\S.*)", re.A)
_INDEX = re.compile(r"( <cycle \d+>)?( [(\[]\d+[)\]])?$")


def read_gprof(path: Path) -> RunProfile:
    """The profile of one process, which does not say how many others ran."""
    values: ProfileValues = defaultdict(float)
    in_flat = in_graph = False
    for number, printed in numbered_lines(read_text(path)):
        line = " ".join(printed.split())
        if _FLAT_HEADER.match(line):
            if any(metric == "time" for _, metric in values):
                raise InputError(f"{path}, line {number}: a second flat profile; keep each run in a file of its own")
            in_flat, in_graph = True, False
        elif _GRAPH_HEADER.match(line):
            in_flat, in_graph = False, True
        elif in_flat and (row := _FLAT_ROW.fullmatch(line)):
            name = _INDEX.sub("", row[3], count=1)
            values[name, "time"] += _seconds(row[1])
            if row[2]:
                values[name, "calls"] += int(row[2])
        elif in_flat and line[0].isdigit():
            raise InputError(f"{path}, line {number}: expected three or six numbers and a name, as gprof prints them")
        elif in_graph and (row := _GRAPH_ROW.fullmatch(line)) and not row[3].startswith("<cycle"):
            values[_INDEX.sub("", row[3], count=1), "inclusive_time"] += _seconds(row[1]) + _seconds(row[2])
        else:
            in_flat = False  # The explanation follows.
    if not any(metric == "time" for _, metric in values):
        raise InputError(f"{path} has no flat profile with functions; give the output of gprof PROGRAM gmon.out")
    return RunProfile(path, None, dict(values), covers="own code")


def _seconds(word: str) -> float:
    return float(word.replace(",", "."))  # gprof follows the locale
