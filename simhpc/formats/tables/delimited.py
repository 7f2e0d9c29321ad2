"""CSV as people save it: with any separator, titles and comments."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice

from simhpc.columns import surely_counts
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.header import SAMPLE_ROWS, Row, cells_of, header_position, is_figure, row_of
from simhpc.formats.tables.numerals import numeral

VERSION = 1  # Carries no marker, so that any CSV reader takes it; a later layout starts with "# simhpc table N".
BLANK, BLANKS = " ", "  "  # With the second, a cell may hold single blanks, as in "Time (s)".

_VERSION_LINE = re.compile(r"#\s*simhpc table (\d{1,9})\b", re.I)
_SEPARATOR_HINT = re.compile(r'"?sep=([,;\t|])"?\s*', re.I)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|(DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")
_UNDERLINE = re.compile(r"[-=_─]{3,}\s*")
_GAP = re.compile(r"\s{2,}|\t")
_BRACKETED = re.compile(r"\(.+\)|\[.+\]")

Record = tuple[int, list[str]]  # A line number and its cells.


def parse_delimited(lines: list[str], source: str) -> Cells:
    marker = _VERSION_LINE.match(lines[0].lstrip('"'))
    if marker and int(marker[1]) != VERSION:
        raise InputError(f"{source} has table format {marker[1]} and this release reads {VERSION}; upgrade simhpc")
    hint = _SEPARATOR_HINT.fullmatch(lines[0])
    if hint:
        lines = ["", *lines[1:]]
    separator = hint[1] if hint else _separator(lines, source)
    rows = [row_of(f"line {line}", cells, source) for line, cells in _records(lines, separator, source)]
    if not rows:
        raise InputError(f"{source} is empty; a table needs a header and at least one row")
    del rows[: header_position(rows)]
    return cells_of(_commented_header(lines, rows[0], separator) + rows, source, separator)


def _is_comment(line: str) -> bool:
    line = line.lstrip(" ")
    return line.startswith(("#", "```")) and not _SPREADSHEET_ERROR.match(line)


def _records(lines: list[str], separator: str, source: str) -> Iterator[Record]:
    """The rows that hold anything."""
    start = 0  # The first line of the current row, which spans several if a quoted cell does.

    def feed() -> Iterator[str]:
        nonlocal start
        for number, line in enumerate(lines, start=1):
            if not start:
                if not line or _is_comment(line) or _UNDERLINE.fullmatch(line):
                    continue
                start = number
            yield _GAP.sub("\t", line.strip()) + "\n" if separator == BLANKS else line + "\n"
        if start:
            raise InputError(f'{source}, line {start}: a quotation mark is never closed; write "" for one in a name')

    try:
        for record in csv.reader(feed(), delimiter="\t" if separator == BLANKS else separator, skipinitialspace=True):
            line = start
            start = 0
            cells = _joined_units(record) if separator == BLANK else [cell.strip() for cell in record]
            if any(cells[1:]) or (cells and cells[0] and not cells[0].startswith("# ")):
                yield line, cells
    except csv.Error as error:
        raise InputError(f"{source}, line {start}: {error}; look for an unclosed quotation mark") from None


def _joined_units(words: list[str]) -> list[str]:
    """Between blanks, "Time (s)" is one cell."""
    cells: list[str] = []
    for word in filter(None, map(str.strip, words)):
        if cells and _BRACKETED.fullmatch(word):
            cells[-1] += f" {word}"
        else:
            cells.append(word)
    return cells


def _separator(lines: list[str], source: str) -> str:
    """The separator that gives the longest run of equally wide rows, then the most numbers. Commas lose ties."""

    def score(separator: str) -> tuple[int, int]:
        rows: list[list[str]] = []
        with suppress(InputError):  # Reported by the full reading, if this separator is the right one.
            for _, cells in islice(_records(lines, separator, source), SAMPLE_ROWS):
                rows.append(cells)
        run = max((list(same) for width, same in groupby(rows, len) if width > 1), key=len, default=[])
        return len(run), sum(map(is_figure, run[-1])) if run else 0

    scores = {separator: score(separator) for separator in (*"\t;,|", BLANK, BLANKS)}
    best = max("\t;,|", key=scores.__getitem__)
    blank = max((BLANK, BLANKS), key=scores.__getitem__)
    # Most lines have blanks, so those must explain the file better in both ways.
    if scores[blank][0] > max(scores[best][0], 1) and (scores[blank][1] > scores[best][1] or scores[best][0] < 2):
        return blank
    return best if scores[best][0] else ","


def _commented_header(lines: list[str], first: Row, separator: str) -> list[Row]:
    """The header in a comment directly above a row of data, as NumPy and gnuplot have it, or one like `#nodes`."""
    number = int(first.place.removeprefix("line ")) - 1
    while number and (not lines[number - 1].strip() or _UNDERLINE.fullmatch(lines[number - 1].lstrip("# "))):
        number -= 1
    if not number or not _is_comment(lines[number - 1]):
        return []
    with suppress(InputError):
        for _, cells in _records([lines[number - 1].lstrip("# ")], separator, ""):
            header = row_of(f"line {number}", cells, "")
            above_data = numeral(first.cells[0]) or (any(map(numeral, first.cells)) and any(map(surely_counts, cells)))
            if above_data and len(header.cells) >= len(first.cells) and len(header.cells) > 1:
                return [header]
    return []
