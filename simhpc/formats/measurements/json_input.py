"""Loading and checking JSON, with errors that name the place."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from simhpc.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def looks_like_json(head: str) -> bool:
    return head.lstrip().startswith(("{", "[")) and head.lstrip(" \t\n{[")[:1] in ('"', "}", "]", "")


def validated(model: type[Model], document: object, where: str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = "/".join(str(part) for part in first["loc"]) or "the top level"
        expected = "Input should be an object" if first["type"] == "model_type" else first["msg"]
        raise InputError(f"{where}: at {key}: {expected}") from None


def load_json(text: str | bytes, source: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}, line {first_line + error.lineno - 1}: not valid JSON ({error.msg})") from None
    except (ValueError, RecursionError):
        raise InputError(f"{source}: not valid JSON, or nested too deeply") from None
