"""Charm++'s summary traces, which Projections shows: NAME.sum.sts, and NAME.PE.sum for every PE.

Each file may have up to 64 MB, and a run up to 2^20 PEs.
"""

import math
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from simhpc.errors import InputError
from simhpc.files import check_new, read_text, write_atomic
from simhpc.formats.reading import numbered_lines
from simhpc.pics import Entries, Window

LIMIT_MB = 64
MAX_PES = 1 << 20
_HEADER = re.compile(
    r"ver:\S+\s+(\d{1,9})/\d+\s+count:(\d{1,12})\s+ep:(\d{1,9})\s+interval:(\d[\d.]{0,20}(?:e[-+]?\d{1,2})?)\s"
)
_ENTRY = re.compile(r"ENTRY\s+\S+\s+(\d{1,9})\s(.*)")
_CHARE = re.compile(r'CHARE\s+(\d{1,9})\s+(?:"([^"]*)"|(\S+))')


def read_summaries(path: str | Path, steps: int | None = None) -> tuple[Window, list[str]]:
    """A whole run as one window, given its .sum.sts file or any of its .sum files; and notes on what was assumed."""
    prefix = re.sub(r"\.sum\.sts$|\.\d+\.sum$", "", str(path))
    if prefix == str(path):
        raise InputError(f"{path} is not NAME.sum.sts or NAME.PE.sum; link with -tracemode summary to get those")
    pes, names = _read_sts(f"{prefix}.sum.sts")
    rows = np.array([_read_pe(f"{prefix}.{pe}.sum", pe) for pe in range(pes)])
    wall, busy, idle, count, time, longest, longest_id = rows.T
    notes = [] if steps else ["The whole run counts as one step. Pass --steps, or long tasks may go unnoticed."]
    if np.isnan(idle).any():  # An older format.
        notes.append("These summaries have no idle times, so all time outside tasks counts as idle.")
        idle = wall - busy
    entries = Entries(count, time, None if np.isnan(longest).any() else longest, longest_id)
    return Window(wall, busy, np.minimum(idle, wall - busy), steps or 1, entries, entry_names=names), notes


def _read_sts(path: str) -> tuple[int, dict[int, str]]:
    pes = 0
    chares, names = {}, {}
    for _, line in numbered_lines(read_text(path, LIMIT_MB)):
        if found := re.fullmatch(r"PROCESSORS\s+(\d{1,9})", line):
            pes = int(found[1])
        elif found := _CHARE.match(line):
            chares[found[1]] = found[2] or found[3]
        elif (found := _ENTRY.match(line)) and len(parts := found[2].rsplit(maxsplit=2)) == 3:
            name, chare = parts[0].strip().strip('"'), chares.get(parts[1])
            names[int(found[1])] = f"{chare}::{name}" if chare and chare != name else name
    if not 0 < pes <= MAX_PES:
        raise InputError(f"{path} needs a line PROCESSORS N, with N from 1 to {MAX_PES:,}")
    return pes, names


def _read_pe(path: str, pe: int) -> tuple[float, ...]:
    """Wall, busy and idle time; the count and time of all entries; and the longest entry's time and number."""
    lines = list(numbered_lines(read_text(path, LIMIT_MB)))
    header = _HEADER.match(lines[0][1] + " ") if len(lines) >= 4 else None
    if not header or header[4].count(".") > 1 or not int(header[2]) * float(header[4]):
        raise InputError(f"{path} is not a whole Projections summary: a line like 'ver:7.1 0/2 count:6 ...', then data")
    if int(header[1]) != pe:
        raise InputError(f"{path} holds PE {header[1]}, not PE {pe}; restore the files' names")
    bins, methods, interval = int(header[2]), int(header[3]), float(header[4])

    def seconds(number: int, text: str) -> float:
        runs = [re.fullmatch(r"(\d{1,3})(?:\+(\d{1,12}))?", word) for word in text.split()]
        pairs = [(min(int(run[1]), 100), int(run[2] or 1)) for run in runs if run]
        if len(pairs) < len(runs) or sum(length for _, length in pairs) != bins:
            raise InputError(f"{path}, line {number}: expected percentages for {bins} intervals")
        return sum(percent * length for percent, length in pairs) / 100 * interval

    def per_method(number: int, text: str) -> list[int]:
        words = text.rpartition(":")[2].split()
        if len(words) != methods or not all(word.isdecimal() and len(word) < 20 for word in words):
            raise InputError(f"{path}, line {number}: expected a whole number for each of {methods} entry methods")
        return [int(word) for word in words]

    labelled = {line.partition(":")[0]: (number, line.partition(":")[2]) for number, line in lines[4:]}
    if "EPExeTime" in lines[2][1] and "MaxEPTime" not in labelled:
        raise InputError(f"{path} ends before its MaxEPTime line; the run may have been cut short")
    longest = per_method(*labelled["MaxEPTime"]) if "MaxEPTime" in labelled else []
    return (
        bins * interval,
        seconds(*lines[1]),
        seconds(*labelled["IdlePercent"]) if "IdlePercent" in labelled else math.nan,
        sum(per_method(*lines[3])),
        sum(per_method(*lines[2])) / 1e6,
        max(longest, default=math.nan) / 1e6,
        longest.index(max(longest)) if longest else -1,
    )


def sample_pes(busy: ArrayLike, count: int = 64) -> np.ndarray:
    """At most `count` PEs in rising order: the busiest, the least busy, and others evenly spread."""
    load = np.asarray(busy, dtype=float)
    if len(load) <= count:
        return np.arange(len(load))
    spread = np.linspace(0, len(load) - 1, count).astype(int).tolist()
    return np.sort(list(dict.fromkeys([int(load.argmax()), int(load.argmin()), *spread]))[:count])


def summary_files(
    name: str,
    *,
    wall: float,
    busy: ArrayLike,
    idle: ArrayLike,
    entry_names: Sequence[str],
    entry_time: ArrayLike,
    entry_calls: ArrayLike,
    entry_longest: ArrayLike,
    machine: str = "simhpc",
) -> dict[str, str]:
    """The text of each file by name. Times are seconds, and each array has a row per PE, numbered from 0.

    `busy` and `idle` hold a total per PE, or a column for each of some equal intervals of `wall`. The entry arrays
    have a column per name. A name like "Type::method" gives the entry an object type.
    """
    busy, idle = (np.asarray(x, dtype=float).reshape(np.shape(x)[0], -1) for x in (busy, idle))
    pes, bins = busy.shape
    tables = [
        np.rint(np.asarray(x, dtype=float).reshape(pes, len(entry_names)) * scale)
        for x, scale in ((entry_time, 1e6), (entry_calls, 1), (entry_longest, 1e6))
    ]
    if not wall > 0 or any(table.max(initial=0) >= 2**31 for table in tables):
        raise InputError("Projections summaries hold runs above 0 s and up to 2,147 s; change the number of steps")
    interval = max(round(wall / bins * 1e6), 1) / 1e6
    split = [_quotable(entry).rpartition("::") for entry in entry_names]
    chares = {chare: index for index, chare in enumerate(dict.fromkeys(chare or "Main" for chare, _, _ in split))}
    sts = ["VERSION 11.0", f'MACHINE "{_quotable(machine)}"', f"PROCESSORS {pes}", f"TOTAL_CHARES {len(chares)}"]
    sts += [f"TOTAL_EPS {len(split)}", "TOTAL_MSGS 1", "TOTAL_PSEUDOS 0", "TOTAL_EVENTS 0"]
    sts += [f'CHARE {index} "{chare}" 1' for chare, index in chares.items()]
    for index, (chare, _, method) in enumerate(split):
        sts.append(f'ENTRY CHARE {index} "{method}" {chares[chare or "Main"]} 0')
    sts += ["MESSAGE 0 0", "END"]
    # Rounded so that the two never pass 100 and truncation doesn't show up as overhead.
    busy_percent, used_percent = (np.clip(np.rint(x * 100 * bins / wall), 0, 100) for x in (busy, busy + idle))
    files = {}
    for pe in range(pes):
        time, calls, longest = ("".join(f"{value:.0f} " for value in table[pe]) for table in tables)
        files[f"{name}.{pe}.sum"] = (
            f"ver:7.1 {pe}/{pes} count:{bins} ep:{len(split)} interval:{interval:e} phases:0\n"
            f"{_run_length_encoded(busy_percent[pe])}\n"
            f"EPExeTime: {time}\nEPCallTime: {calls}\nMaxEPTime: {longest}\nNumMarks: 0 \n"
            f"IdlePercent: {_run_length_encoded(used_percent[pe] - busy_percent[pe])}\n"
        )
    return files | {f"{name}.sum.sts": "\n".join(sts) + "\n"}


def write_summaries(folder: str | Path, files: dict[str, str], *, overwrite: bool = False) -> None:
    """Write the result of `summary_files`: all of it, or nothing if a name is taken."""
    for name in files:
        check_new(Path(folder) / name, overwrite)
    for name, text in files.items():
        write_atomic(Path(folder) / name, text, overwrite=overwrite)


def _quotable(name: str) -> str:
    return " ".join(name.replace('"', "'").replace("\\", "/").split())


def _run_length_encoded(percents: np.ndarray) -> str:
    lengths = [(percent, len(list(run))) for percent, run in groupby(percents.astype(int).tolist())]
    return "".join(f"{percent:4d}" + (f"+{length}" if length > 1 else "") for percent, length in lengths)
