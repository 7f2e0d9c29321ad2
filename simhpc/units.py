"""Quantities with units in description files, such as "12.5 GB/s", as pydantic field types in SI units."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, Field

from simhpc.checking import keys_of
from simhpc.errors import InputError, unknown
from simhpc.text import setting

SLOWEST, FASTEST = 1e3, 1e18  # bytes a second
LARGEST = 1 << 50  # bytes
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
Bytes = Annotated[int, _field("size"), Field(ge=0, le=LARGEST), "size"]
Bandwidth = Annotated[float, _field("bandwidth"), Field(ge=SLOWEST, le=FASTEST), "bandwidth"]
Frequency = Annotated[float, _field("frequency"), Field(ge=1e3, le=1e15), "frequency"]


def readable(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, str]:
    """A description's values by dotted key, with quantities in their units."""
    kinds = quantity_kinds(model)
    return {
        key: format_quantity(kinds[key], value) if kinds.get(key) and isinstance(value, int | float) else setting(value)
        for key, value in values.items()
    }


def quantity_kinds(model: type[BaseModel]) -> dict[str, str]:
    """By dotted key. A field that has no unit has an empty kind."""
    return {key: _kind([*field.metadata, field.annotation]) for key, field in keys_of(model).items()}


def _kind(annotations: Any) -> str:
    """The kind of quantity, such as "time", that is noted somewhere in these annotations."""
    found = (part if isinstance(part, str) else _kind(get_args(part)) for part in annotations)
    return next((kind for kind in found if kind in UNITS), "")
