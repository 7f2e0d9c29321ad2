"""Numbers and names as a reader wants them."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel

from simhpc.checking import keys_of
from simhpc.units import UNITS, format_quantity

MISSING = "–"
_TIMES = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))


def printable(value: object) -> str:
    """Control characters, and those that reorder text, are spelt out."""
    text = str(value)
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def number(value: float | None) -> str:
    """Three significant digits, or every digit of a number in the thousands."""
    if value is None:
        return MISSING
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}".replace("e+0", "e").replace("e+", "e")


def percent(share: float | None) -> str:
    return MISSING if share is None else "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def time_unit(seconds: float) -> tuple[str, float]:
    return next((pair for pair in _TIMES if seconds >= 0.9995 * pair[1]), _TIMES[-1])


def _measure(value: float) -> str:
    """With trailing zeros, so that a column reads evenly."""
    return f"{value:#.3g}" if 1 <= value < 99.95 else number(value)


def duration(seconds: float) -> str:
    unit, scale = time_unit(seconds)
    return f"{_measure(seconds / scale)} {unit}" if seconds else "0"


def size(nbytes: float) -> str:
    power = min(int(math.log10(max(nbytes / 0.9995, 1)) // 3), 5)
    return (
        f"{(_measure if power else number)(nbytes / 1000**power)} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
        if nbytes
        else "0"
    )


def count(how_many: int, noun: str, plural: str = "") -> str:
    return f"{how_many:,} {noun if how_many == 1 else plural or noun + 's'}"


def setting(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, list | tuple):
        return (", " if value and isinstance(value[0], list | tuple) else "x").join(map(setting, value))
    return (
        str(value).lower() if isinstance(value, bool) else f"{value:.12g}" if isinstance(value, float) else str(value)
    )


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in values.items())


def readable(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, str]:
    """A description's values by dotted key, with quantities in their units."""
    kinds = {key: _kind([*field.metadata, field.annotation]) for key, field in keys_of(model).items()}
    return {
        key: format_quantity(kinds[key], value) if kinds.get(key) and isinstance(value, int | float) else setting(value)
        for key, value in values.items()
    }


def _kind(annotations: Any) -> str:
    found = (one if isinstance(one, str) else _kind(get_args(one)) for one in annotations)
    return next((kind for kind in found if kind in UNITS), "")
