"""Turning loose input (TOML files, `--set` values) into checked descriptions, with one plain message on failure."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from simhpc.errors import InputError, unknown
from simhpc.files import read_text

TOML_LIMIT_MB = 1
NESTING_LIMIT = 16

# Strings and comments. One that is not closed runs on, so that no text is searched twice.
_FREE_TEXT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|"(?:\\.|[^\\"\n])*"?'  # with escapes
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?"  # literal
    r"|#[^\n]*",
    re.DOTALL,
)

Model = TypeVar("Model", bound=BaseModel)


class Description(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def read_toml(path: Path, newest_format: int) -> dict[str, Any]:
    """A machine or workload file with its keys in lower case. A file that states no `format` has format 1."""
    text = read_text(path, TOML_LIMIT_MB).replace("\xa0", " ")  # as copied from a web page
    _check_dotted_keys(text, path)
    try:
        table = _lower(tomllib.loads(text), path, depth=0)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} is nested more than {NESTING_LIMIT} deep") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}; text and quantities go in straight quotes") from None
    version = table.pop("format", 1)
    if str(version) not in map(str, range(1, newest_format + 1)):
        raise InputError(f"{path} has format {version!r}, and this simhpc reads up to {newest_format}; upgrade it")
    return table


def _check_dotted_keys(text: str, path: Path) -> None:
    """tomllib's time and memory grow with the square of the parts of a key, or of a table's name."""
    bare = _FREE_TEXT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, line in enumerate(bare.split("\n"), start=1):
        if line.count(".") > NESTING_LIMIT and any(part.count(".") > NESTING_LIMIT for part in re.split("[=,]", line)):
            raise InputError(f"{path}, line {number}: this key is nested more than {NESTING_LIMIT} deep")


def _lower(value: Any, path: Path, depth: int) -> Any:
    if depth > NESTING_LIMIT:
        raise RecursionError
    if isinstance(value, list):
        return [_lower(item, path, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    lowered = {key.lower(): _lower(item, path, depth + 1) for key, item in value.items()}
    if len(lowered) < len(value):
        twice = Counter(map(str.lower, value)).most_common(1)[0][0]
        raise InputError(f"{path} gives a key twice, in different letter case: {twice}; keep one")
    return lowered


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`. No key may be the start of another."""
    table: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, last = path.split(".")
        inner = table
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[last] = value
    return table


def keys_of(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Every dotted key that a description takes, with its pydantic field."""
    keys: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        path = prefix + (field.alias or name)
        tables = list(_models_in(field.annotation))
        for table in tables:
            keys |= keys_of(table, f"{path}.")
        if not tables:
            keys[path] = field
    return keys


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def checked(model: type[Model], flat: Mapping[str, Any], where: str, prefix: str = "") -> Model:
    """The description with these dotted keys. `where` and `prefix` say where the user wrote them."""
    valid = keys_of(model)
    for key in flat:
        if key not in valid:
            raise unknown("key", prefix + key, [prefix + name for name in valid], where)
    try:
        return model.model_validate(nest(flat))
    except ValidationError as errors:
        first = errors.errors()[0]
        path = ".".join(part for part in first["loc"] if isinstance(part, str))
        key = next((name for name in valid if f"{path}.".startswith(f"{name}.")), path)
        if first["type"] == "missing":
            raise InputError(f"{where}: {prefix}{key} is missing; give it a value") from None
        reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        subject = f"{prefix}{key} = {flat[key]!r}: " if key in flat else f"{prefix}{key}: " if key else ""
        raise InputError(f"{where}: {subject}{reason}") from None
