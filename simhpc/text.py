"""Numbers and names as a reader wants them, in a terminal or on a page."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

MISSING = "–"
_SIZES = ("B", "kB", "MB", "GB", "TB", "PB")
_TIMES = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def printable(value: object, keep_newlines: bool = False) -> str:
    """Control characters, and those that reorder text, are spelt out."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_newlines and char == "\n") else ascii(char)[1:-1] for char in text
    )


def number(value: float | None) -> str:
    """Three significant digits, or every digit of a number in the thousands."""
    if value is None:
        return MISSING
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}".replace("e+0", "e").replace("e+", "e")


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def time_unit(seconds: float) -> tuple[str, float]:
    return next((pair for pair in _TIMES if seconds >= 0.9995 * pair[1]), _TIMES[-1])


def figure(value: float) -> str:
    """With trailing zeros, so that a column reads evenly."""
    return f"{value:#.3g}" if 1 <= value < 99.95 else number(value)


def rounded(value: float) -> str:
    """Three significant digits, even in the thousands, for what is only estimated."""
    return figure(float(f"{value:.3g}"))


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    return f"{figure(seconds / scale)} {unit}" if seconds else "0"


def size(nbytes: float) -> str:
    if not nbytes:
        return "0"
    power = min(int(math.log10(max(nbytes / 0.9995, 1)) // 3), len(_SIZES) - 1)
    return f"{figure(nbytes / 1000**power) if power else number(nbytes)} {_SIZES[power]}"


def count(how_many: int, noun: str, plural: str = "") -> str:
    return f"{how_many:,} {noun if how_many == 1 else plural or noun + 's'}"


def joined(words: Sequence[str]) -> str:
    """As in "8, 27 and 64"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def setting(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        nested = bool(value) and isinstance(value[0], list | tuple)
        return (", " if nested else "x").join(map(setting, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in values.items())


def job_size(pes: int, threads_per_rank: int = 1, ppn: int | None = None) -> str:
    """As in "64 cores", "32 ranks x 2 threads" or "60 PEs at ppn=15"."""
    if ppn:
        return f"{count(pes, 'PE')} at ppn={ppn}"
    return f"{count(pes, 'rank')} x {threads_per_rank} threads" if threads_per_rank > 1 else count(pes, "core")


def function_name(function: object) -> str:
    """Of a function or a class, a `functools.partial` of one, or any other object that can be called."""
    named = getattr(function, "func", function)
    return str(getattr(named, "__name__", type(named).__name__))
