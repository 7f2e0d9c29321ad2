"""Settings and machine fields as a reader wants them."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel

from simhpc.checking import keys_of
from simhpc.text import setting
from simhpc.units import UNITS, format_quantity


def readable(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, str]:
    """A description's values by dotted key, with quantities in their units."""
    kinds = {key: _kind([*field.metadata, field.annotation]) for key, field in keys_of(model).items()}
    return {
        key: format_quantity(kinds[key], value) if kinds.get(key) and isinstance(value, int | float) else setting(value)
        for key, value in values.items()
    }


def _kind(annotations: Any) -> str:
    """The kind of quantity, such as "time", that `simhpc.units` has noted somewhere in these annotations."""
    found = (part if isinstance(part, str) else _kind(get_args(part)) for part in annotations)
    return next((kind for kind in found if kind in UNITS), "")
