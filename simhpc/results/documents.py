"""The JSON files that simhpc stores. Each states its version, and an earlier one is migrated as it opens."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.errors import InputError
from simhpc.files import open_regular, read_text

Document = dict[str, Any]


class Format(NamedTuple):
    name: str  # as in "this is not a simhpc result"
    cure: str  # for a damaged file
    limit_mb: int
    migrations: Sequence[Callable[[Document], Document]] = ()  # from version 1 to 2, from 2 to 3, and so on

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def text(self, document: Mapping[str, Any]) -> str:
        return json.dumps({"format": self.version, **document}, allow_nan=False) + "\n"

    def read(self, path: str | Path) -> Document:
        """The document in the present version of this format."""
        with self.reading(path):
            document = json.loads(read_text(path, self.limit_mb), parse_constant=int)  # int refuses NaN and Infinity
            version = document.pop("format")
            if version > self.version:
                raise InputError(f"{path} has format {version}, from a later simhpc; upgrade to read it")
            if version < 1:
                raise ValueError
            for migrate in self.migrations[version - 1 :]:
                document = migrate(document)
            return document

    @contextmanager
    def reading(self, path: str | Path) -> Iterator[None]:
        """Use the contents of a document, in which anything may be missing or of the wrong type."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
            raise InputError(f"{path} is damaged, or is not {self.name}; {self.cure}") from error


def is_stored_document(path: Path) -> bool:
    """Whether a file begins as `Format.text` begins it, or as an editor might have indented that."""
    with open_regular(path) as file:
        return bool(re.match(rb'\{\s*"format": ?\d+,\s*"', file.read(64)))


def digest(*values: object) -> str:
    """A short fingerprint of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
