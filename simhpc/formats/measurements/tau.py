"""TAU's profile.NODE.CONTEXT.THREAD files, in one folder or in one MULTI__ folder per metric."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import ProfileValues, RunProfile
from simhpc.formats.reading import numbered_lines

PROFILE_NAME = re.compile(r"profile\.(\d{1,9})\.\d+\.\d+", re.I)
CLOCK_SKEW_US = 60e6

_TITLE = re.compile(r"\s*(\d{1,9}) templated_functions(?:_MULTI_(\S+)|(_hw_counters))?\s*")
_WALL_CLOCKS = ("TIME", "GET_TIME_OF_DAY", "LINUX_TIMERS", "P_WALL_CLOCK_TIME", "BGQ_TIMERS", "BGP_TIMERS")


def run_path(file: Path) -> Path:
    """The folder of the run that a file is part of, or the file itself if its name does not say that it is."""
    if not PROFILE_NAME.fullmatch(file.name):
        return file
    folder = file.absolute().parent
    return folder.parent if folder.name.startswith("MULTI__") else folder


def metric_names(counter: str) -> tuple[str, str, float]:
    """The exclusive and the inclusive metric of a TAU counter, and how many of its units make one of ours."""
    if counter in _WALL_CLOCKS:
        return "time", "inclusive_time", 1e6
    return counter, f"inclusive_{counter}", 1e6 if counter.endswith("_TIME") else 1.0


def add_function(sums: ProfileValues, name: str, values: dict[str, float]) -> None:
    if " => " not in name:  # Call-path rows count again what the flat rows hold.
        for metric, value in values.items():
            sums[name, metric] += value


def read_tau(path: Path) -> RunProfile:
    if path.is_dir():
        return _read_folder(path)
    values: ProfileValues = defaultdict(float)
    _add_rows(read_text(path), path, values)
    return RunProfile(path, None, dict(values))  # One file says nothing of the other ranks.


def _read_folder(folder: Path) -> RunProfile:
    """All ranks of one run, with the threads of a rank added up."""
    values: ProfileValues = {}
    first_threads: ProfileValues = {}
    ranks: set[int] = set()
    threads = 1
    warnings = []
    for metric_folder in [folder, *sorted(folder.glob("MULTI__*"))]:
        files = {
            path: int(match[1]) for path in metric_folder.glob("*") if (match := PROFILE_NAME.fullmatch(path.name))
        }
        nodes = set(files.values())
        if not nodes:
            continue
        if absent := set(range(len(nodes))) - nodes:
            raise InputError(f"{metric_folder} has no profile of rank {min(absent)}; copy all files of the run")
        if ranks and nodes != ranks:
            raise InputError(f"{metric_folder} holds {len(nodes)} ranks and another metric {len(ranks)}; keep one run")
        ranks = nodes
        sums: ProfileValues = defaultdict(float)
        firsts: ProfileValues = defaultdict(float)
        threads = max(threads, *Counter(files.values()).values())
        starts, ends = [], []
        for path in sorted(files):
            text = read_text(path)
            _add_rows(text, path, sums)
            if threads > 1 and path.name.endswith(".0.0"):
                _add_rows(text, path, firsts)
            starts += _timestamps(text, "Starting")
            ends += _timestamps(text, "Ending")
        if starts and ends and max(starts) > min(ends) + CLOCK_SKEW_US:
            warnings.append(f"{metric_folder}: some ranks began after others ended; are files of an older run left?")
        values = {key: total / len(nodes) for key, total in sums.items()} | values
        first_threads = {key: total / len(nodes) for key, total in firsts.items()} | first_threads
    return RunProfile(folder, len(ranks), values, warnings=warnings, threads=threads, first_threads=first_threads)


def _timestamps(text: str, which: str) -> list[int]:
    match = re.search(rf"<name>{which} Timestamp</name><value>(\d{{1,20}})<", text)
    return [int(match[1])] if match else []


def _add_rows(text: str, path: Path, sums: ProfileValues) -> None:
    lines = list(numbered_lines(text))
    title = _TITLE.fullmatch(lines[0][1]) if lines else None
    if not title:
        raise InputError(f"{path}, line 1: a TAU profile starts like '23 templated_functions_MULTI_TIME'")
    exclusive, inclusive, scale = metric_names(title[2] or ("count" if title[3] else "TIME"))
    rows = [(number, line) for number, line in lines[1:] if not line.startswith("#")][: int(title[1])]
    if len(rows) < int(title[1]):
        raise InputError(f"{path} is cut short: it announces {title[1]} functions and has {len(rows)}")
    for number, line in rows:
        # Names may hold anything, so the row is taken apart from the right.
        quoted, _, numbers = (line.rpartition(" GROUP=")[0] or line).rpartition('"')
        try:
            calls, _, own, total, _ = map(float, numbers.split())
        except ValueError:
            raise InputError(f"{path}, line {number}: expected a quoted function name and five numbers") from None
        name = quoted.removeprefix('"').strip()
        add_function(sums, name, {exclusive: own / scale, inclusive: total / scale, "calls": calls})
