"""Reading CSV as people save it: with any separator, titles, comments and decimal commas."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from simhpc.columns import column_key
from simhpc.errors import InputError, unknown
from simhpc.files import read_text
from simhpc.formats.tables.numerals import MISSING, Numeral, numeral
from simhpc.formats.tables.write import unescape

VERSION = 1  # Carries no marker, so that any CSV reader takes it; a later layout starts with "# simhpc table N".
LIMIT_MB = 256
MAX_COLUMNS = 4096
MAX_CELLS = 50_000_000
SAMPLE_ROWS = 200

_VERSION_LINE = re.compile(r"#\s*simhpc table (\d{1,9})\b", re.I)
_SEPARATOR_HINT = re.compile(r'"?sep=([,;\t|])"?\s*', re.I)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")

Row = tuple[int, tuple[str, ...]]  # A line number and its cells.


class Cells:
    """The columns of a table before they have types. `lines` holds each row's line number."""

    def __init__(self, source: str, separator: str, lines: list[int], columns: dict[str, Sequence[str]]) -> None:
        self.source = source
        self.lines = lines
        self.names = list(columns)
        self._separator = separator
        self._columns = columns
        self._keys = {column_key(name): name for name in columns} | {name: name for name in columns}
        self._numerals = {name: {cell: numeral(cell) for cell in dict.fromkeys(columns[name])} for name in columns}
        self.numeric_share = {name: self._numeric_share(name) for name in columns}
        self._marks = {  # The decimal marks that each column of numbers proves.
            name: {number.mark for number in parsed.values() if number and number.mark}
            for name, parsed in self._numerals.items()
            if self.numeric_share[name] > 0.5
        }
        self._file_marks = {mark for marks in self._marks.values() for mark in marks}

    def where(self, row: int) -> str:
        return f"{self.source}, line {self.lines[row]}"

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of these columns that is present."""
        return next((self._keys[key] for name in names for key in (name, column_key(name)) if key in self._keys), None)

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise unknown("column", name, self.names, self.source)

    def text(self, name: str) -> list[str]:
        return [unescape(cell) for cell in self._columns[name]]

    def _numeric_share(self, name: str) -> float:
        """The share of numbers among the cells that are not blank or NaN; 0 when there are none."""
        counts = {cell: count for cell, count in Counter(self._columns[name]).items() if cell.lower() not in MISSING}
        return sum(count for cell, count in counts.items() if self._numerals[name][cell]) / max(sum(counts.values()), 1)

    def numbers(self, name: str, *, missing: bool = False) -> np.ndarray:
        """A column as floats. With `missing`, blanks and NaN give NaN, and infinities pass."""
        cells = self._columns[name]
        ambiguous = any(number and number.ambiguous_mark for number in self._numerals[name].values())
        mark = self._decimal_mark(name) if ambiguous else None
        values = {}
        for cell, parsed in self._numerals[name].items():
            value = None if parsed is None else parsed.read(mark)
            if missing and cell.lower() in MISSING:
                value = np.nan
            elif value is None or not (missing or math.isfinite(value)):
                raise InputError(f"{self.where(cells.index(cell))}: {_not_a_number(name, cell, parsed)}")
            values[cell] = value
        return np.array([values[cell] for cell in cells], dtype=float)

    def _decimal_mark(self, name: str) -> str | None:
        """The mark that settles 1,234 and 1.234 in this column, if the file shows one."""
        own_marks = self._marks.get(name)
        # In a comma-separated file, a decimal comma in another column says nothing about this one.
        marks = own_marks or self._file_marks - {self._separator}
        cells = [cell for cell, number in self._numerals[name].items() if number]
        has_counts = self._separator == ";" and any(len(cell) == 3 and cell.isdigit() for cell in cells)
        if has_counts and not own_marks and marks != {","} and any("." in cell for cell in cells):
            return None  # Beside 512, 1.024 may well mean 1024.
        if marks:
            return next(iter(marks)) if len(marks) == 1 else None
        return None if any("," in cell for cell in cells) else "."


def _not_a_number(name: str, cell: str, parsed: Numeral | None) -> str:
    if parsed and parsed.grouped is not None:
        return (
            f"{cell!r} in column {name!r} could be {parsed.value:g} or {parsed.grouped:.0f}; "
            "write numbers with a decimal point and no thousands marks, in a comma-separated file"
        )
    if not cell:
        return f"column {name!r} is empty; fill in a number or delete the row"
    return f"{cell[:60]!r} in column {name!r} is not a finite number; write a plain number or delete the row"


def read_cells(path: str | Path, *, expect: Iterable[str] = (), limit_mb: int = LIMIT_MB) -> Cells:
    return parse_cells(read_text(path, limit_mb), str(path), expect=expect)


def parse_cells(text: str, source: str, *, expect: Iterable[str] = ()) -> Cells:
    """Split CSV text into columns. `expect` names columns that tell the header from a title."""
    lines = text.split("\n")
    marker = _VERSION_LINE.match(lines[0].lstrip('"'))
    if marker and int(marker[1]) != VERSION:
        raise InputError(f"{source} has table format {marker[1]} and this release reads {VERSION}; upgrade simhpc")
    hint = _SEPARATOR_HINT.fullmatch(lines[0])
    if hint:
        lines[0] = ""
    separator = hint[1] if hint else _separator(lines, source)
    rows = list(_rows(lines, separator, source))
    if not rows:
        raise InputError(f"{source} is empty; a table needs a header and at least one row")
    del rows[: _header_position(rows[:SAMPLE_ROWS], {column_key(name) for name in expect})]
    header = _commented_header(lines, rows[0], separator) or rows.pop(0)
    if all(numeral(cell) for cell in header[1]):
        raise InputError(f"{source}, line {header[0]}: numbers but no header; add a first row that names the columns")
    body = [row for row in rows if row[1] != header[1]]  # Files joined with cat repeat their header.
    if not body:
        raise InputError(f"{source} has no rows below its header (line {header[0]})")
    return Cells(source, separator, [line for line, _ in body], _columns(header, body, source))


def _is_comment(line: str) -> bool:
    line = line.lstrip(" ")
    return line.startswith(("#", "```")) and not _SPREADSHEET_ERROR.match(line)


def _rows(lines: list[str], separator: str, source: str, *, trim: bool = True) -> Iterator[Row]:
    """The rows that hold anything, with their line numbers; `trim` drops the empty cells at a row's end."""
    start = 0  # The first line of the current row, which spans several if a quoted cell does.

    def feed() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(lines, start=1):
            if not start:
                if not line or _is_comment(line):
                    continue
                start = number
            yield line + "\n"
        if start:
            raise InputError(f'{source}, line {start}: a quotation mark is never closed; write "" for one in a name')

    try:
        for record in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
            line = start
            start = 0
            cells = [cell.strip() for cell in record]
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"{source}, line {line}: more than the limit of {MAX_COLUMNS} columns")
            if any(cells[1:]) or (cells and cells[0] and not cells[0].startswith("# ")):
                while trim and not cells[-1]:
                    cells.pop()
                yield line, tuple(cells)
    except csv.Error as error:
        raise InputError(f"{source}, line {start}: {error}; look for an unclosed quotation mark") from None


def _separator(lines: list[str], source: str) -> str:
    """The separator that gives the longest run of equally wide rows, then the most numbers. Commas lose ties."""

    def sample(separator: str) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = []
        with suppress(InputError):  # Reported by the full reading, if this separator is the right one.
            for _, cells in islice(_rows(lines, separator, source, trim=False), SAMPLE_ROWS):
                rows.append(cells)
        return rows

    def score(separator: str) -> tuple[int, int]:
        rows = sample(separator)
        run = max((len(list(same)) for width, same in groupby(map(len, rows)) if width > 1), default=0)
        return run, sum(numeral(cell) is not None for cell in rows[-1]) if run else 0

    best = max("\t;,", key=score)
    if score(best)[0]:
        return best
    return " " if score(" ")[0] == len(sample(" ")) > 1 else ","


def _header_position(rows: list[Row], expect: set[str]) -> int:
    """The first row with the expected names, or else the first that is as full as the data."""
    if expect:
        for index, (_, cells) in enumerate(rows):
            if expect <= {column_key(unescape(cell)) for cell in cells}:
                return index
    filled = [sum(map(bool, cells[1:])) for _, cells in rows]  # The corner cell is often blank.
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first = next(index for index, count in enumerate(filled) if count >= usual)
    if first and filled[first - 1] and any(map(numeral, rows[first][1])) and not any(map(numeral, rows[first - 1][1])):
        return first - 1  # The header is narrower than its rows.
    return first


def _commented_header(lines: list[str], first_row: Row, separator: str) -> Row | None:
    """The header in a comment directly above a row of data, as NumPy and gnuplot have it."""
    line, cells = first_row
    above = lines[line - 2] if line > 1 else ""
    if not _is_comment(above) or not numeral(cells[0]):
        return None
    names = tuple(name.strip(' "') for name in above.lstrip("# ").split(separator.strip(" ") or None))
    return (line - 1, names) if len(names) == len(cells) else None


def _columns(header: Row, body: list[Row], source: str) -> dict[str, Sequence[str]]:
    names = [unescape(name) for name in header[1]]
    if len(names) * len(body) > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells; split it")
    for line, cells in body:
        if len(cells) > len(names):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells, but the header (line {header[0]}) has {len(names)}; "
                "name every column, and put quotation marks around a name or number that holds the separator"
            )
    padded = [cells + ("",) * (len(names) - len(cells)) for _, cells in body]
    where = f"{source}, line {header[0]}"
    columns: dict[str, Sequence[str]] = {}
    for position, name in enumerate(names):
        column = [cells[position] for cells in padded]
        if name in columns:
            raise InputError(f"{where}: two columns are named {name!r}; rename one")
        if name:
            columns[name] = column
        elif position == 0 and not all(cell.isdigit() or not cell for cell in column):
            columns["name"] = column  # Row names below a blank corner; row numbers there are dropped.
        elif position and any(column):
            raise InputError(f"{where}: column {position + 1} has values but no name; name it in the header")
    return columns
