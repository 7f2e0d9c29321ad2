"""Quantities with units in description files, such as "12.5 GB/s", as pydantic field types in SI units."""

import re
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field

from simhpc.errors import InputError, unknown

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_SIZES = {f"{prefix}B": scale for prefix, scale in _DECIMAL.items()} | {
    f"{prefix}iB": 1024.0**power for power, prefix in enumerate("KMGT", start=1)
}
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "ps": 1e-12},
    "size": _SIZES,
    "bandwidth": {f"{unit}/s": scale for unit, scale in _SIZES.items()}
    | {f"{prefix}{bit}/s": scale / 8 for prefix, scale in _DECIMAL.items() for bit in ("b", "bit")},
    "frequency": {f"{prefix}Hz": scale for prefix, scale in _DECIMAL.items()},
}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


def parse_quantity(kind: str, value: object) -> float:
    """A number, which is in SI units already, or a text with a unit of this kind."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    units = UNITS[kind]
    match = _QUANTITY.fullmatch(value) if isinstance(value, str) and len(value) < 100 else None
    if not match or match[2].startswith(","):
        raise InputError(f'{value!r} is not a {kind}; write a number and a unit, like "1.5 {list(units)[2]}"')
    if match[2] and match[2] not in units:
        raise unknown(f"{kind} unit", match[2], units)
    # Rounded, so that "1.1 us" is the same float as 1.1e-6.
    return float(f"{float(match[1]) * units.get(match[2], 1.0):.15g}")


def format_quantity(kind: str, value: float) -> str:
    """The value in its most readable unit, in a form that `parse_quantity` reads back."""
    names = {
        "time": ["s", "ms", "us", "ns"],
        "size": [unit for unit in ("GiB", "MiB", "KiB") if value % _SIZES[unit] == 0] + ["B"],
        "bandwidth": ["GB/s", "MB/s", "B/s"],
        "frequency": ["GHz", "MHz", "Hz"],
    }[kind]
    unit = next((name for name in names if value >= UNITS[kind][name]), names[-1])
    return f"{value / UNITS[kind][unit]:.12g} {unit}"


def _field(kind: str) -> BeforeValidator:
    return BeforeValidator(partial(parse_quantity, kind))


# The last annotation of each is its kind in `UNITS`, by which a value is printed with its unit.
Seconds = Annotated[float, _field("time"), Field(ge=0, le=3600), "time"]
Bytes = Annotated[int, _field("size"), Field(ge=0, le=1 << 50), "size"]
Bandwidth = Annotated[float, _field("bandwidth"), Field(ge=1e3, le=1e18), "bandwidth"]
Frequency = Annotated[float, _field("frequency"), Field(ge=1e3, le=1e15), "frequency"]
