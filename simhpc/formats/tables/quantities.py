"""Cells that hold more than a number: a clock time, a unit, an uncertainty or a remark."""

import re
from typing import NamedTuple

from simhpc.columns import counted
from simhpc.formats.tables.numerals import Numeral, numeral
from simhpc.metric import TIME_UNITS, in_seconds, unit_named

CLOCK, SHORT_CLOCK = "h:mm:ss", "m:ss"  # in place of a unit; the short one may as well be h:mm
# What people write where a run gave no result.
NO_RESULT = frozenset({"x", "×", "✗", "?", "oom", "dnf", "fail", "failed", "crash", "crashed", "timeout", "n/d", "tbd"})

_REMARK = re.compile(r"(?<=\S) ?\([^()]+\)$")
_UNCERTAINTY = re.compile(r" ?(?:±|\+/?-) ?[\d.,]+(?:e[-+]?\d+)?(?: ?%)?", re.I)
_WITH_UNIT = re.compile(r"([-+−]?[\d.,'’ ]*\d(?:e[-+]?\d+)?) ?(\D.*)?", re.I)
# With days as Slurm writes them, 1-02:03:04, or as Python does.
_CLOCK = re.compile(r"(?:(\d{1,5})(?:-| days?,? ))?(?:(\d{1,6}):(?=\d\d:))?(\d{1,6}):([0-5]\d)([.,]\d+)?", re.A)
_PART = re.compile(r"(\d+(?:[.,]\d+)?) ?([a-z]+),? ?", re.A)  # of 1h 2m 3.5s
_PART_UNITS = TIME_UNITS | {"m": "min", "d": "days"}


class Quantity(NamedTuple):
    number: Numeral
    unit: str = ""
    remark: bool = False  # whether something in brackets followed, which may be all that tells two cells apart


def quantity(cell: str) -> Quantity | None:
    """Such as 01:02:03, 2m3.5s, 96%, 1.9x, 12 ms, 4.1 ± 0.2 or 330 (11x)."""
    if len(cell) > 60 or not cell.lstrip("~≈×-+−.")[:1].isdigit():
        return None
    text, remarks = _REMARK.subn("", " ".join(cell.split()))
    text = _UNCERTAINTY.sub("", text.lstrip("~≈").rstrip("*†‡"))
    found = _clock(text) or _duration(text) or _with_unit(text[1:] + "×" if text.startswith("×") else text)
    return found and found._replace(remark=bool(remarks))


def _clock(text: str) -> Quantity | None:
    if not (match := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds, fraction = match.groups()
    if days and not hours:  # 1-02:03 has no seconds
        hours, minutes, seconds = minutes, seconds, "0"
    whole = ((int(days or 0) * 24 + int(hours or 0)) * 60 + int(minutes)) * 60 + int(seconds)
    value = float(f"{whole}.{(fraction or '.0')[1:]}")
    return Quantity(Numeral(value), CLOCK if hours or fraction else SHORT_CLOCK)


def _duration(text: str) -> Quantity | None:
    parts = _PART.findall(text)
    if len(parts) < 2 or _PART.sub("", text) or not all(unit in _PART_UNITS for _, unit in parts):
        return None
    seconds = sum(in_seconds(float(number.replace(",", ".")), _PART_UNITS[unit]) for number, unit in parts)
    return Quantity(Numeral(seconds), "s")


def _with_unit(text: str) -> Quantity | None:
    match = _WITH_UNIT.fullmatch(text)
    if not match or not (number := numeral(match[1])):
        return None
    if not match[2] or (counted(match[2]) and match[2].isalpha()):  # as in "4 nodes"
        return Quantity(number)
    unit = "min" if match[2] == "m" else unit_named(spell_bits(match[2]))
    return Quantity(number, unit) if unit else None


def spell_bits(text: str) -> str:
    """Names are read without their letter case, which is all that tells Gb/s from GB/s."""
    return re.sub(r"(?<![A-Za-z])([kKMGT])b/s", r"\1bit/s", text)
