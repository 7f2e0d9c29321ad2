"""CSV as people save it, and CSV that keeps names as text in a spreadsheet.

`read_table` gives a typed frame indexed by line number; `read_cells` leaves the typing to the caller.
"""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pandas as pd

from simhpc.errors import InputError, unknown
from simhpc.files import read_text, write_atomic
from simhpc.formats.tables.numerals import MISSING, Numeral, numeral

VERSION = 1  # Carries no marker, so that any CSV reader takes it; a later layout starts with "# simhpc table N".
LIMIT_MB = 256
MAX_COLUMNS = 4096
MAX_CELLS = 50_000_000
SAMPLE_ROWS = 200

_VERSION_LINE = re.compile(r"#\s*simhpc table (\d{1,9})\b", re.I)
_SEPARATOR_HINT = re.compile(r'"?sep=([,;\t|])"?\s*', re.I)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")
# A spreadsheet set to another separator starts a new cell after a semicolon or a tab.
_INNER_FORMULA = re.compile(r"""(?<=[;\t])(?=['" ]*[=+\-@])""")
_INNER_GUARD = re.compile(r"""(?<=[;\t])'(?=['" ]*[=+\-@])""")

Row = tuple[int, tuple[str, ...]]


def column_key(name: str) -> str:
    """A column's name without its letter case and spacing: "Time (s)" is `time_s`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_") or name


class Cells:
    """The columns of a table before they have types. `lines` holds each row's line number."""

    def __init__(self, source: str, separator: str, lines: list[int], columns: dict[str, Sequence[str]]) -> None:
        self.source = source
        self.lines = lines
        self.names = list(columns)
        self._separator = separator
        self._columns = columns
        self._keys = {column_key(name): name for name in columns} | {name: name for name in columns}

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of these columns that is present."""
        return next((self._keys[key] for name in names for key in (name, column_key(name)) if key in self._keys), None)

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            raise unknown("column", name, self.names, self.source)
        return found

    def text(self, name: str) -> list[str]:
        cells = self._columns[self.require(name)]
        return [_unguard(cell) for cell in cells]

    def numeric_share(self, name: str) -> float:
        """The share of numbers among the cells that are not blank or NaN; 0 when there are none."""
        return self._shares[self.require(name)]

    @cached_property
    def _shares(self) -> dict[str, float]:
        return {name: self._share(name) for name in self.names}

    def _share(self, name: str) -> float:
        counts = {cell: count for cell, count in Counter(self._columns[name]).items() if cell.lower() not in MISSING}
        return sum(count for cell, count in counts.items() if self._numerals[name][cell]) / max(sum(counts.values()), 1)

    def numbers(self, name: str, *, missing: bool = False) -> np.ndarray:
        """A column as floats. With `missing`, blanks and NaN give NaN, and infinities pass."""
        name = self.require(name)
        cells = self._columns[name]
        doubtful = any(number and number.doubtful_mark for number in self._numerals[name].values())
        mark = self._decimal_mark(name) if doubtful else None
        values = {}
        for cell, parsed in self._numerals[name].items():
            value = None if parsed is None else parsed.read(mark)
            if missing and cell.lower() in MISSING:
                value = np.nan
            elif value is None or not (missing or math.isfinite(value)):
                where = f"{self.source}, line {self.lines[cells.index(cell)]}"
                raise InputError(f"{where}: {_not_a_number(name, cell, parsed)}")
            values[cell] = value
        return np.array([values[cell] for cell in cells], dtype=float)

    @cached_property
    def _numerals(self) -> dict[str, dict[str, Numeral | None]]:
        return {name: {cell: numeral(cell) for cell in dict.fromkeys(cells)} for name, cells in self._columns.items()}

    @cached_property
    def _marks(self) -> dict[str, set[str]]:
        """The decimal marks that each column of numbers shows beyond doubt."""
        return {
            name: {number.mark for number in parsed.values() if number and number.mark}
            for name, parsed in self._numerals.items()
            if self.numeric_share(name) > 0.5
        }

    @cached_property
    def _file_marks(self) -> set[str]:
        return set().union(*self._marks.values())

    def _decimal_mark(self, name: str) -> str | None:
        """The mark that settles 1,234 and 1.234 in this column, if the file shows one."""
        own = self._marks.get(name)
        marks = own or self._file_marks - ({","} if self._separator == "," else set())
        cells = [cell for cell, number in self._numerals[name].items() if number]
        counts = self._separator == ";" and any(len(cell) == 3 and cell.isdigit() for cell in cells)
        if counts and not own and marks != {","} and any("." in cell for cell in cells):
            return None  # 512 and 1.024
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


def read_table(
    path: str | Path, *, numbers: Iterable[str] = (), text: Iterable[str] = (), limit_mb: int = LIMIT_MB
) -> pd.DataFrame:
    """A CSV file as a frame whose index is the line number.

    The columns named in `numbers` and `text` must be there, in any letter case and spacing, and get the caller's
    spelling. Any other column is numeric if all its cells are numbers or missing, and text otherwise.
    """
    numbers, text = list(numbers), list(text)
    cells = read_cells(path, expect=numbers + text, limit_mb=limit_mb)
    asked = {cells.require(name): name for name in numbers + text}
    columns: dict[str, object] = {}
    for found in cells.names:
        name = asked.get(found, found)
        if name in numbers or (name not in text and cells.numeric_share(found) == 1):
            columns[name] = whole_if_possible(cells.numbers(found, missing=name not in numbers))
        else:
            columns[name] = cells.text(found)
    return pd.DataFrame(columns, index=pd.Index(cells.lines, name="line"))


def whole_if_possible(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if np.all((np.abs(values) < 2**53) & (values == np.round(values))) else values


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
    at = _header_position(rows[:SAMPLE_ROWS], {column_key(name) for name in expect})
    commented = _commented_header(lines[: rows[at][0] - 1], rows[at][1], separator)
    header, body = (commented, rows[at:]) if commented else (rows[at], rows[at + 1 :])
    if all(numeral(cell) for cell in header[1]):
        raise InputError(f"{source}, line {header[0]}: numbers but no header; add a first row that names the columns")
    body = [row for row in body if row[1] != header[1]]  # Files joined with cat repeat their header.
    if not body:
        raise InputError(f"{source} has no rows below its header (line {header[0]})")
    return Cells(source, separator, [line for line, _ in body], _columns(header, body, source))


def _is_comment(line: str) -> bool:
    line = line.lstrip(" ")
    return line.startswith(("#", "```")) and not _SPREADSHEET_ERROR.match(line)


def _rows(lines: list[str], separator: str, source: str, *, trim: bool = True) -> Iterator[Row]:
    """The rows that hold anything, with their line numbers; `trim` drops the empty cells at a row's end."""
    start = 0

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
            line, start = start, 0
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
        for at, (_, cells) in enumerate(rows):
            if expect <= {column_key(_unguard(cell)) for cell in cells}:
                return at
    filled = [sum(map(bool, cells[1:])) for _, cells in rows]  # The corner cell is often blank.
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    at = next(at for at, count in enumerate(filled) if count >= usual)
    if at and filled[at - 1] and any(map(numeral, rows[at][1])) and not any(map(numeral, rows[at - 1][1])):
        return at - 1  # A header that is narrower than its rows.
    return at


def _commented_header(above: list[str], first: Sequence[str], separator: str) -> Row | None:
    """The header in a comment directly above a row of data, as NumPy and gnuplot have it."""
    if not above or not _is_comment(above[-1]) or not numeral(first[0]):
        return None
    names = [name.strip(' "') for name in above[-1].lstrip("# ").split(separator.strip(" ") or None)]
    return (len(above), tuple(names)) if len(names) == len(first) else None


def _columns(header: Row, body: list[Row], source: str) -> dict[str, Sequence[str]]:
    names = [_unguard(name) for name in header[1]]
    if len(names) * len(body) > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells; split it")
    for line, cells in body:
        if len(cells) > len(names):
            raise InputError(
                f"{source}, line {line}: {len(cells)} cells, but the header (line {header[0]}) has {len(names)}; "
                "name every column, and put quotation marks around a name or number that holds the separator"
            )
    padded = [cells + ("",) * (len(names) - len(cells)) for _, cells in body]
    columns: dict[str, Sequence[str]] = {}
    for position, name in enumerate(names):
        column = [cells[position] for cells in padded]
        where = f"{source}, line {header[0]}"
        if name in columns:
            raise InputError(f"{where}: two columns are named {name!r}; rename one")
        if name:
            columns[name] = column
        elif position == 0 and not all(cell.isdigit() or not cell for cell in column):
            columns["name"] = column  # Row names below a blank corner; row numbers there are dropped.
        elif position and any(column):
            raise InputError(f"{where}: column {position + 1} has values but no name; name it in the header")
    return columns


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    if not bare:
        return False
    return bare.startswith(("=", "+", "-", "@", "#", "```")) or bare.lower() in MISSING or numeral(bare) is not None


def _guard(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = _INNER_FORMULA.sub("'", cell.strip().replace("\r", "\n"))
    return f"'{text}" if _needs_guard(text) else text


def _unguard(cell: str) -> str:
    if "'" not in cell:
        return cell
    return _INNER_GUARD.sub("", cell[1:] if cell[0] == "'" and _needs_guard(cell) else cell)


def table_text(frame: pd.DataFrame) -> str:
    """CSV without the index. Text that would be taken for a formula, number or comment gets a leading apostrophe."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([_guard(name) for name in frame.columns])
    columns = []
    for _, column in frame.items():
        cells = column.astype(object).where(column.notna(), "").tolist()
        if not pd.api.types.is_numeric_dtype(column):
            guarded = {cell: _guard(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
            cells = [guarded[cell] if isinstance(cell, str) else cell for cell in cells]
        columns.append(cells)
    writer.writerows(zip(*columns, strict=True))
    return out.getvalue()


def write_table(frame: pd.DataFrame, path: str | Path, *, overwrite: bool = False) -> None:
    write_atomic(path, table_text(frame), overwrite=overwrite)
