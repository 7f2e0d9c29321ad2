"""Numbers as spreadsheets spell them: decimal commas, thousands marks, and the cases that could be either."""

import re
import unicodedata
from typing import NamedTuple

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "n.a.", "-", "--", "---", "–", "—", "−"})

_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_PLAIN = re.compile(r"[-+]?(?:(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:e[-+]?\d+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '’])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


class Numeral(NamedTuple):
    value: float
    mark: str = ""  # The decimal mark that this spelling proves.
    grouped: float | None = None  # The value of 1,234 or 1.234 if its mark groups thousands.
    ambiguous_mark: str = ""  # The mark in such a number.

    def read(self, decimal_mark: str | None) -> float | None:
        """The value in a file with this decimal mark; None if that is unknown and matters."""
        if self.grouped is None or decimal_mark == self.ambiguous_mark:
            return self.value
        return self.grouped if decimal_mark else None


def numeral(cell: str) -> Numeral | None:
    if len(cell) > 400:
        return None
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if match := _AMBIGUOUS.fullmatch(cell):
        return Numeral(float(cell.replace(",", ".")), "", float(cell.replace(match[1], "")), match[1])
    if match := _PLAIN.fullmatch(cell):
        return Numeral(float(cell.replace(",", ".")), match[1] or match[2] or "")
    if match := _GROUPED.fullmatch(cell):
        mark = match[2] or {",": ".", ".": ","}.get(match[1], "")
        return Numeral(float(cell.replace(match[1], "").replace(",", ".")), mark)
    return None
