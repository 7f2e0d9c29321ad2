"""The text that TAU's pprof prints."""

import math
import re
from collections import defaultdict
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import ProfileValues, RunProfile
from simhpc.formats.measurements.tau import add_function, metric_names
from simhpc.formats.reading import numbered_lines

_TITLE = re.compile(
    r"^[ \t]*(?:FUNCTION SUMMARY \((total|mean)\)|NODE (\d{1,9}); ?CONTEXT \d+; ?THREAD (\d{1,9})):", re.M | re.I
)
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+")


def read_pprof(path: Path) -> RunProfile:
    text = read_text(path)
    folder = re.search(r"MULTI__(\w+)", text[:1000])
    counter = folder[1] if folder else "count"
    blocks: dict[str, ProfileValues] = {}
    nodes: set[int] = set()
    block: ProfileValues | None = None
    timed, threads = True, 1
    for number, line in numbered_lines(text):
        words = line.split(None, 6)
        if title := _TITLE.match(line):
            kind = (title[1] or "nodes").lower()
            if title[2]:
                nodes.add(int(title[2]))
                kind, threads = "further threads" if int(title[3]) else kind, max(threads, int(title[3]) + 1)
            elif kind in blocks:
                raise InputError(f"{path}, line {number}: a second summary; keep each run in a file of its own")
            block = blocks.setdefault(kind, defaultdict(float))
        elif line.startswith("USER EVENTS"):
            block = None
        elif block is None:
            continue
        elif words[0] in ("msec", "counts"):
            timed = words[0] == "msec"
        elif words[0][0].isdigit():
            _add_row(block, words, "TIME" if timed and not folder else counter, timed, f"{path}, line {number}")
    first_threads = {key: value / len(nodes) for key, value in blocks.get("nodes", {}).items() if threads > 1}
    for key, value in blocks.pop("further threads", {}).items():
        blocks.setdefault("nodes", defaultdict(float))[key] += value
    files = _merged_files(blocks)
    ranks = len(nodes) or files
    if blocks.get("mean"):
        # The mean is over threads, of which a rank may have several.
        values = blocks["mean"]
        scale = files / ranks if files and ranks else 1
    elif ranks and (blocks.get("total") or blocks.get("nodes")):
        values = blocks.get("total") or blocks["nodes"]
        scale = 1 / ranks
    else:
        raise InputError(f"{path} has no rows of means; give the whole output of pprof -s")
    if blocks.get("total") and len(values) < len(blocks["total"]):
        raise InputError(f"{path} is cut short: its means list fewer functions than its totals")
    means = {key: value * scale for key, value in values.items()}
    return RunProfile(path, ranks, means, threads=threads, first_threads=first_threads)


def _merged_files(blocks: dict[str, ProfileValues]) -> int | None:
    """How many profile files pprof merged: each calls the outermost function once."""
    total, mean = blocks.get("total", {}), blocks.get("mean", {})
    count = total.get((".TAU application", "calls"))
    if count is None:
        count = next((total[key] / mean[key] for key in total if key[1] == "calls" and mean.get(key)), 0)
    return round(count) if math.isfinite(count) and count >= 0.5 else None


def _add_row(block: ProfileValues, words: list[str], counter: str, timed: bool, where: str) -> None:
    try:
        name = words[6]
        own, total = (_seconds(word) if timed else float(word) for word in words[1:3])
        calls, _, _ = map(float, words[3:6])
    except (ValueError, IndexError):
        raise InputError(f"{where}: expected six numbers and a function name, as pprof prints them") from None
    exclusive, inclusive, _ = metric_names(counter)
    add_function(block, name, {exclusive: own, inclusive: total, "calls": calls})


def _seconds(word: str) -> float:
    """pprof prints milliseconds (0.067, 31, 26,281) or a clock (2:24.153, 6:13:44.343)."""
    if ":" not in word:
        return float(word.replace(",", "") if _GROUPED.fullmatch(word) else word) / 1e3
    seconds = 0.0
    for part in word.split(":"):
        seconds = seconds * 60 + float(part)
    return seconds
