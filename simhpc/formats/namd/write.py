"""A copy of a NAMD configuration with the tuned keywords changed, and every other byte kept."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.errors import InputError
from simhpc.formats.namd.config import Configuration, Undetermined, flag, whole
from simhpc.formats.namd.log import is_log
from simhpc.formats.namd.structure import blocks
from simhpc.formats.namd.tcl.interpreter import read_script
from simhpc.formats.namd.tcl.syntax import Command

Keywords = dict[str, bool | int]


class Rewritten(NamedTuple):
    content: bytes
    keywords: dict[str, str]  # the tuned keywords, as the new file sets them
    notes: list[str]


def _open_config(path: Path) -> tuple[str, Configuration]:
    """The text and keywords of a file that is to be rewritten."""
    if is_log(next(blocks(path), b"")):
        raise InputError(f"{path} is a NAMD log; --write-config needs the run's configuration file as the workload")
    text = read_script(path)
    return text, Configuration(path, text)


def config_inputs(path: str | Path) -> set[str]:
    """The files that a configuration sources or may name: itself, its structure, its parameters and so on."""
    _, config = _open_config(Path(path))
    values = (one.value for assignments in config.assignments.values() for one in assignments)
    named = {os.path.join(config.trace.folder, value) for value in values if isinstance(value, str)}
    return {str(path), *config.trace.files, *named}


def rewrite_config(path: str | Path, tuned: Mapping[str, Any]) -> Rewritten:
    """The file at `path` with the control points in `tuned`, which has the form of resolved settings.

    A key that is absent from `tuned` is left as it is. Nothing is written to disk.
    """
    path = Path(path)
    text, config = _open_config(path)
    notes: list[str] = []
    wanted = _decomposition(tuned) | _pencils(config, tuned) | _balancing(config, tuned, notes)
    if compressed := [name for name in ("compress_short", "compress_long") if name in tuned]:
        states = ", ".join(f"{name} {'on' if tuned[name] else 'off'}" for name in compressed)
        notes.append(f"compression ({states}) has no NAMD keyword and was not written")
    spelled = {keyword: _spell(value) for keyword, value in wanted.items()}

    def refusal(problem: str) -> InputError:
        lines = "; ".join(f"{keyword} {value}" for keyword, value in spelled.items())
        return InputError(f"cannot write a tuned copy of {path}: {problem}, or set these by hand: {lines}")

    edits: list[tuple[int, int, str]] = []
    added: dict[str, str] = {}
    for keyword, value in wanted.items():
        assignments = config.assignments.get(keyword.lower())
        if not assignments:
            added[keyword] = spelled[keyword]
        elif _current(config, keyword, flag if isinstance(value, bool) else whole) != value:
            call = next((one.call for one in assignments if not one.call.doubt), assignments[0].call)
            where = call.command.where
            if call.doubt:
                raise refusal(f"{where} sets {keyword} under a condition ({call.doubt.reason}); move it out")
            if call.command.source is not config.trace.source and not call.command.source.computed:
                raise refusal(f"{where} sets {keyword}, and a sourced file is never changed; move that line over")
            span = _value_span(call.command, keyword) if call.command.source is config.trace.source else None
            if span is None:
                raise refusal(f"{where} sets {keyword} through a computed command; give it a plain line")
            edits.append((*span, spelled[keyword]))

    if added:
        if config.trace.gaps:
            raise refusal(f"{config.trace.gaps[0]}, and a keyword that is also set there would stop NAMD; fix that")
        edits.append(_insertion(text, config, added))
    for keyword in added:
        if idle := re.search(rf"(?:^|[{{;])[ \t]*{keyword}[ \t=]", config.trace.source.text, re.I | re.M):
            where = config.trace.source.where(idle.end() - 1)
            notes.append(f"{where} also has {keyword}, where start-up does not reach it; NAMD stops if it ever does")

    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    if not _as_intended(config, Configuration(path, text), wanted):
        raise refusal("changing the tuned keywords would change what the script does; give each a plain line")
    return Rewritten(text.encode(errors="surrogateescape"), spelled, notes)


def _spell(value: bool | int) -> str:
    return ("no", "yes")[value] if isinstance(value, bool) else str(value)


def _current(config: Configuration, keyword: str, convert: Callable[[str], Any], default: Any = None) -> Any:
    """The keyword's value, `default` if it is not set, and None if that cannot be told."""
    try:
        value = config.get(keyword, convert)
    except Undetermined:
        return None
    return default if value is None else value


def _decomposition(tuned: Mapping[str, Any]) -> Keywords:
    # All three, because one that is left out means "automatic", not "no".
    if tuned.get("decomp_away", "auto") != "auto":
        return {f"twoAway{axis}": tuned["decomp_away"] > at for at, axis in enumerate("XYZ")}
    states = {f"twoAway{axis}": tuned.get(f"two_away_{axis.lower()}", "auto") for axis in "XYZ"}
    return {keyword: bool(state) for keyword, state in states.items() if state != "auto"}


def _pencils(config: Configuration, tuned: Mapping[str, Any]) -> Keywords:
    if not tuned.get("pme", True) or _current(config, "PME", flag, False) is False:
        return {}
    wanted: Keywords = {}
    if "pme_pencils" in tuned:
        count = tuned["pme_pencils"]
        # -1 and 0 are the values by which NAMD itself marks these keywords as automatic.
        if count != "auto" or "pmepencils" in config.assignments:
            wanted["PMEPencils"] = -1 if count == "auto" else count
        for axis in "XYZ":
            along = tuned.get(f"pme_pencils_{axis.lower()}", "auto") if count in ("auto", 1) else "auto"
            if along != "auto" or f"pmepencils{axis.lower()}" in config.assignments:
                wanted[f"PMEPencils{axis}"] = 0 if along == "auto" else int(along)
    if "unload_pme" in tuned and bool(tuned["unload_pme"]) != _current(config, "ldbUnloadPME", flag, False):
        wanted["ldbUnloadPME"] = bool(tuned["unload_pme"])
    return wanted


def _balancing(config: Configuration, tuned: Mapping[str, Any], notes: list[str]) -> Keywords:
    if "ldb_period" not in tuned:
        return {}
    cycle = _current(config, "stepspercycle", whole, 20) or tuned.get("steps_per_cycle")
    if cycle is None or cycle < 1:
        raise InputError(f"{config.path}: ldbPeriod must fit stepspercycle, which is unknown; --set steps_per_cycle=N")
    if tuned["ldb_period"] == _current(config, "ldbPeriod", whole, 200 * cycle):
        return {}
    period = max(2, round(tuned["ldb_period"] / cycle)) * cycle
    if period != tuned["ldb_period"]:
        notes.append(f"ldbPeriod is {period}, not {tuned['ldb_period']}, to make it whole cycles of {cycle} steps")
    if _current(config, "ldBalancer", str.lower) == "none":
        notes.append("ldbPeriod has no effect while the file has ldBalancer none")
    wanted: Keywords = {"ldbPeriod": period}
    first = _current(config, "firstLdbStep", whole, 5 * cycle)
    if first is None or first >= period:
        lowered = min(tuned.get("first_ldb_step", period), period - cycle)
        wanted["firstLdbStep"] = max(1, lowered // cycle) * cycle
    return wanted


def _value_span(command: Command, keyword: str) -> tuple[int, int] | None:
    """Where a command's value stands: after the keyword and any =, before any comment."""
    words = command.words
    comment = next((at for at, word in enumerate(words) if command.source.text[word.start] == "#"), len(words))
    end = words[comment - 1].end
    gap = r"(?:[ \t]|\\\n)"
    head = re.compile(rf"{keyword}(?:{gap}*={gap}*|{gap}+)", re.I).match(command.source.text, words[0].start, end)
    return (head.end(), end) if head else None


def _insertion(text: str, config: Configuration, added: Mapping[str, str]) -> tuple[int, int, str]:
    """New lines, at the top level and before start-up can end."""
    ending = re.search(r"\r\n|\n|\r", text)
    newline = ending[0] if ending else "\n"
    lines = "".join(f"{keyword:<20} {value}{newline}" for keyword, value in added.items())
    plain = config.trace.source.text
    if config.trace.end:
        at = config.trace.end.words[0].start
        line_start = max(plain.rfind("\n", 0, at) + 1, text.startswith("\ufeff"))
        continued = plain.endswith("\\\n", 0, line_start)
        at = at if plain[line_start:at].strip() or continued else line_start
        return at, at, lines
    if not text.endswith(("\n", "\r")):
        lines = newline + lines
    if re.search(r"\\(\r\n|\n|\r)?\Z", text[-3:]):  # the last line would swallow the next
        lines = newline + lines
    return len(text), len(text), lines


def _as_intended(old: Configuration, new: Configuration, wanted: Keywords) -> bool:
    tuned = {keyword.lower() for keyword in wanted}

    def others(config: Configuration) -> dict[str, list[str | None]]:
        return {
            name: [one.value if isinstance(one.value, str) else None for one in assignments]
            for name, assignments in config.assignments.items()
            if name not in tuned
        }

    return others(old) == others(new) and all(
        _current(new, keyword, flag if isinstance(value, bool) else whole) == value for keyword, value in wanted.items()
    )
