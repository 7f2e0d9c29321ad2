"""A table's columns as text, whatever kind of file they came from, and the numbers that they hold."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import mul

import numpy as np

from simhpc.columns import column_key, surely_counts
from simhpc.errors import InputError, unknown
from simhpc.formats.tables.numerals import MISSING, Numeral, numeral
from simhpc.formats.tables.quantities import CLOCK, NO_RESULT, SHORT_CLOCK, Quantity, quantity
from simhpc.formats.tables.write import unescape
from simhpc.metric import PER_SECOND, in_seconds, split_name, with_minutes
from simhpc.units import UNITS

CLOCK_FORMAT = re.compile(r"(?<![a-z])(?:d+-)?(?:h\w{0,4}:m\w{0,6}(?::s\w{0,6})?|m\w{0,6}:s\w{0,6})", re.I)  # h:mm


class Cells:
    """The columns of a table before they have types. `places` says where each row is, as in "line 3"."""

    def __init__(
        self,
        source: str,
        places: Sequence[str],
        columns: Mapping[str, Sequence[str]],
        *,
        separator: str = "",
        warnings: Iterable[str] = (),
    ) -> None:
        self.source = source
        self.places = places
        self.columns = columns
        self.names = list(columns)
        self.separator = separator
        self.warnings = list(warnings)  # what was left out or assumed
        self._keys = {column_key(name).replace("_", ""): name for name in columns}  # so "Job ID" is JobID
        self._keys |= {column_key(name): name for name in columns} | {name: name for name in columns}
        self._numerals = {name: {cell: numeral(cell) for cell in dict.fromkeys(columns[name])} for name in columns}
        self._quantities = {name: self._with_units(name) for name in columns}
        # Among the cells that are not blank, the share of plain numbers, and that of numbers with or without a unit.
        self.numeric_share: dict[str, float] = {}
        self.quantity_share: dict[str, float] = {}
        for name in columns:
            self.numeric_share[name], self.quantity_share[name] = self._shares(name)
        self._marks = {  # The decimal marks that each column of numbers proves.
            name: {number.mark for number in self._all_numerals(name).values() if number and number.mark}
            for name in columns
            if self.quantity_share[name] > 0.5
        }
        self._file_marks = {mark for marks in self._marks.values() for mark in marks}

    def __len__(self) -> int:
        return len(self.places)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.places[row]}"

    def warn(self, warning: str) -> None:
        if (line := f"{self.source}: {warning}") not in self.warnings:
            self.warnings.append(line)

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of these columns that is present."""
        return next((self._keys[key] for name in names for key in (name, column_key(name)) if key in self._keys), None)

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise unknown("column", name, self.names, self.source)

    def text(self, name: str) -> list[str]:
        return [unescape(cell) for cell in self.columns[name]]

    def only(self, rows: Sequence[int], columns: Mapping[str, Sequence[str]] | None = None) -> "Cells":
        """These rows, of these columns in place of its own."""
        kept = {name: [cells[row] for row in rows] for name, cells in (columns or self.columns).items()}
        places = [self.places[row] for row in rows]
        return Cells(self.source, places, kept, separator=self.separator, warnings=self.warnings)

    def numbers(self, name: str, *, missing: bool = False) -> np.ndarray:
        """A column of plain numbers as floats. With `missing`, blanks and NaN give NaN, and infinities pass."""
        return self._floats(name, self._numerals[name], (lambda cell: cell.lower() in MISSING) if missing else None)

    def quantities(self, name: str, *, missing: bool = False) -> tuple[np.ndarray, str]:
        """Like `numbers`, for cells that may have units. Returns their unit too, which is "s" for any times."""
        values = self._floats(name, self._all_numerals(name), _has_no_result if missing else None)
        stated = {cell: found.unit for cell, found in self._quantities[name].items() if found.unit}
        if not stated:
            return values, ""
        cells, units = self.columns[name], set(stated.values())
        plain = self._unit_of_plain_numbers(name, units)
        scales = {unit: self._in_base_unit(name, unit, units) for unit in (*units, plain) if unit}
        common = {base for _, base in scales.values()}
        known = [row for row in range(len(cells)) if np.isfinite(values[row])]
        first = next(cell for cell in cells if cell in stated)
        for row in known:
            unit = stated.get(cells[row], plain)
            if not unit or scales[unit][1] != scales[stated[first]][1]:
                raise InputError(
                    f"{self.where(row)}: {cells[row]!r} and {first!r} in column {name!r} have different units; "
                    "give every cell its unit, or put one in the header"
                )
        if len(scales) == 1 and common != {"s"}:
            return values, stated[first]
        for row in known:
            values[row] = scales[stated.get(cells[row], plain)][0](values[row])
        return values, scales[stated[first]][1]

    def _header_unit(self, name: str) -> str:
        return split_name(with_minutes(CLOCK_FORMAT.sub("", name), self.names)).unit

    def _unit_of_plain_numbers(self, name: str, units: set[str]) -> str:
        """Among cells that have units: the header's, or else the only one that leaves no doubt."""
        if unit := self._header_unit(name):
            return unit if unit in units else unit.partition("/")[0]
        return "×" if units == {"×"} else "s" if units <= {"s", CLOCK, SHORT_CLOCK} else ""

    def _in_base_unit(self, name: str, unit: str, units: set[str]) -> tuple[Callable[[float], float], str]:
        """How to turn a value into seconds or bytes, and which of them it is."""
        if unit in (CLOCK, SHORT_CLOCK):
            factor = 60 if unit == SHORT_CLOCK and self._short_clock_has_hours(name, units) else 1
            return (lambda value: value * factor), "s"
        if unit in PER_SECOND:
            return (lambda value: in_seconds(value, unit)), "s"
        for base, scales in (("B", UNITS["size"]), ("B/s", UNITS["bandwidth"])):
            if scale := scales.get(unit):
                return partial(mul, scale), base
        return (lambda value: value), unit

    def _short_clock_has_hours(self, name: str, units: set[str]) -> bool:
        if formats := CLOCK_FORMAT.findall(name):
            return all(each.count(":") == 1 and "h" in each.lower() for each in formats)
        if (unit := self._header_unit(name)) or CLOCK in units:
            return unit == "h"
        self.warn(f"took the times in {name!r} for minutes and seconds; if they are hours, add (h:mm) to the header")
        return False

    def _with_units(self, name: str) -> dict[str, Quantity]:
        others = (cell for cell, number in self._numerals[name].items() if number is None)
        return {cell: found for cell in others if (found := quantity(cell))}

    def _all_numerals(self, name: str) -> dict[str, Numeral | None]:
        with_units = {cell: found.number for cell, found in self._quantities[name].items()}
        return self._numerals[name] | with_units if with_units else self._numerals[name]

    def _shares(self, name: str) -> tuple[float, float]:
        numerals, cells = self._numerals[name], self.columns[name]
        others = Counter(cell for cell in cells if numerals[cell] is None)
        plain = len(cells) - others.total()
        with_units = sum(others[cell] for cell, found in self._quantities[name].items() if not found.remark)
        filled = len(cells) - sum(count for cell, count in others.items() if cell.lower() in MISSING)
        results = len(cells) - sum(count for cell, count in others.items() if _has_no_result(cell))
        return plain / max(filled, 1), (plain + with_units) / max(results, 1)

    def _floats(
        self, name: str, numerals: dict[str, Numeral | None], is_missing: Callable[[str], bool] | None
    ) -> np.ndarray:
        cells = self.columns[name]
        ambiguous = any(number and number.ambiguous_mark for number in numerals.values())
        mark = self._decimal_mark(name, numerals) if ambiguous else None
        values = {}
        for cell, parsed in numerals.items():
            value = None if parsed is None else parsed.read(mark)
            if parsed is None and is_missing and is_missing(cell):
                value = np.nan
            elif value is None or not (is_missing or math.isfinite(value)):
                raise InputError(f"{self.where(cells.index(cell))}: {_not_a_number(name, cell, parsed)}")
            values[cell] = value
        return np.array([values[cell] for cell in cells], dtype=float)

    def _decimal_mark(self, name: str, numerals: dict[str, Numeral | None]) -> str | None:
        """The mark that settles 1,234 and 1.234 in this column, if the file shows one."""
        own_marks = self._marks.get(name)
        if surely_counts(name) and not own_marks and not any("." in cell for cell in numerals):
            return "."  # Nobody runs on 1.024 cores, so 1,024 groups thousands.
        # In a comma-separated file, a decimal comma in another column says nothing about this one.
        marks = own_marks or self._file_marks - {self.separator}
        cells = [cell for cell, number in numerals.items() if number]
        has_counts = self.separator in (";", "|") and any(len(cell) == 3 and cell.isdigit() for cell in cells)
        if has_counts and not own_marks and marks != {","} and any("." in cell for cell in cells):
            return None  # Beside 512, 1.024 may well mean 1024.
        if marks:
            return next(iter(marks)) if len(marks) == 1 else None
        return None if any("," in cell for cell in cells) else "."


def _has_no_result(cell: str) -> bool:
    return cell.lower() in MISSING or cell.lower() in NO_RESULT


def _not_a_number(name: str, cell: str, parsed: Numeral | None) -> str:
    if parsed and parsed.grouped is not None:
        return (
            f"{cell!r} in column {name!r} could be {parsed.value:g} or {parsed.grouped:.0f}; "
            "write numbers with a decimal point and no thousands marks, in a comma-separated file"
        )
    if not cell:
        return f"column {name!r} is empty; fill in a number or delete the row"
    return f"{cell[:60]!r} in column {name!r} is not a finite number; write a plain number or delete the row"
