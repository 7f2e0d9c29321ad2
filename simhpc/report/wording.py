"""Settings and machine fields as a reader wants them."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel

from simhpc.checking import keys_of
from simhpc.units import UNITS, format_quantity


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
