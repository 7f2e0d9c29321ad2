"""The text of SimGrid traces as arrays: each line's rank, action and numbers."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, record_type
from simhpc.errors import InputError
from simhpc.formats.traces.characters import (
    MINUS,
    NEWLINE,
    ZERO,
    Text,
    as_text,
    coded,
    is_blank,
    is_digit,
    is_letter,
    quoted,
)
from simhpc.formats.traces.simgrid.forms import WITHOUT_EFFECT, check_action
from simhpc.formats.traces.tables import GrowingTable, check_operations
from simhpc.program.sorting import numbered
from simhpc.program.trace.table import Table

BATCH = 1 << 20  # characters, for which the files of many ranks are joined
LARGEST = 1e30
HASH, POINT, PLUS, EXPONENT = b"#.+e"
# A whole number below 10**15 times or over one of these is rounded once, and so exactly (Clinger, 1990).
_POWERS = np.array([float(10**power) for power in range(23)])
_WORD = re.compile(rb"[^\s#]*")

i32, i64 = np.int32, np.int64
# A line is counted through all files. Its `arguments` are so many of the numbers, from the `first` on.
LINE = np.dtype([("line", i32), ("rank", i32), ("action", np.int8), ("first", i32), ("arguments", i32)])
_SPLIT_LINE = record_type(code=i64, name_start=i64, line=i32, rank=i32, first=i32, arguments=i32)
_NUMBER = np.dtype([("value", np.float64)])


@dataclass(frozen=True)
class Lines:
    """Those that hold an action."""

    table: Table
    numbers: NDArray[np.float64]
    actions: list[str]
    files: list[str]
    lines_before: list[int]  # each file

    def places(self, lines: Any) -> tuple[Any, Any]:
        """The file of each of these lines, and its number in that."""
        files = np.searchsorted(self.lines_before, lines) - 1
        return files, lines - np.take(self.lines_before, files)

    def place(self, line: int) -> str:
        file, number = self.places(line)
        return f"{self.files[file]}, line {number}"

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.place(line)}: {message}")

    def has_action(self, *names: str) -> NDArray[np.bool_]:
        return np.array([action in names for action in self.actions])[self.table["action"]]


def read_lines(files: Mapping[str, Iterable[str]]) -> Lines:
    """Each file is given by its name, as pieces of text that end where lines do."""
    reader = _LineReader(list(files))
    for batch in reader.batches(files.values()):
        reader.read(as_text(batch))
    return reader.finish()


class _LineReader:
    def __init__(self, files: list[str]) -> None:
        self._table, self._numbers = GrowingTable(LINE), GrowingTable(_NUMBER)
        self._known = Lines(Table(LINE, 0), np.zeros(0), [], files, [])
        self._lines = self._effective = 0  # that have been read

    def batches(self, files: Iterable[Iterable[str]]) -> Iterator[str]:
        batch, size, lines = [], 0, 0
        for pieces in files:
            self._known.lines_before.append(lines)
            for piece in pieces:
                batch.append(piece.removesuffix("\n"))
                size, lines = size + len(piece), lines + batch[-1].count("\n") + 1
                if size >= BATCH:
                    yield "\n".join(batch)
                    batch, size = [], 0
        yield "\n".join(batch)

    def read(self, text: Text) -> None:
        lines = int(np.count_nonzero(text == NEWLINE))
        rows: Any = np.recarray(lines, _SPLIT_LINE)
        numbers, starts = np.empty(len(text) // 2), np.empty(len(text) // 2, i64)
        count, used, stop = _split_lines(text, self._lines + 1, rows, numbers, starts)
        rows, numbers = rows[:count], numbers[:used]
        actions = self._actions(text, rows)
        has_effect = np.array([action not in WITHOUT_EFFECT for action in self._known.actions], bool)[actions]
        odd = np.flatnonzero(np.isnan(numbers) & np.repeat(has_effect, rows.arguments))
        numbers[odd] = [_number(_word(text, start)) for start in starts[odd].tolist()]
        if len(wrong := odd[~(np.abs(numbers[odd]) < LARGEST)]):
            line, word = rows.line[np.searchsorted(rows.first, wrong[0], "right") - 1], _word(text, starts[wrong[0]])
            raise self._known.error(line, f"expected a number such as 1000, 2.5 or 1e6, not {word[:40]!r}")
        if stop < len(text):
            line, shown = self._lines + 1 + np.count_nonzero(text[:stop] == NEWLINE), quoted(text[stop:])
            raise self._known.error(int(line), f"expected RANK ACTION ARGUMENTS, with blanks between, not {shown!r}")

        columns = {name: rows[name] for name in ("line", "rank", "arguments")}
        self._table.extend(Table(LINE, count, columns | {"action": actions, "first": rows.first + self._numbers.count}))
        self._numbers.extend(Table(_NUMBER, used, {"value": numbers}))
        self._lines, self._effective = self._lines + lines, self._effective + int(np.count_nonzero(has_effect))
        check_operations(self._effective, self._known.files[0])

    def _actions(self, text: Text, rows: Any) -> NDArray[np.int8]:
        """Each line's place among the actions that are known so far, to which its own is added."""
        which, known, places = numbered(rows.code)[0], self._known.actions, []
        for row in rows[np.flatnonzero(np.diff(np.maximum.accumulate(which), prepend=-1))]:  # the first with each
            name = _word(text, row.name_start)
            try:
                check_action(name)
            except InputError as error:
                raise self._known.error(row.line, str(error)) from None
            if name.lower() not in known:
                known.append(name.lower())
            places.append(known.index(name.lower()))
        return np.array(places, np.int8)[which]

    def finish(self) -> Lines:
        known = self._known
        return Lines(
            self._table.finish(), self._numbers.finish()["value"], known.actions, known.files, known.lines_before
        )


def _word(text: Text, start: int) -> str:
    found = _WORD.match(text.data, start)
    return found[0].decode() if found else ""


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return math.nan


@hot_kernel
def _split_lines(text: Text, line: int, rows: Any, numbers: NDArray, starts: NDArray) -> tuple[int, int, int]:
    """Returns how many rows and numbers there are, and where it stopped: at the end, or at a line of another form.

    An argument that is no plain number is NaN, and `starts` says where it is.
    """
    position = count = used = 0
    while position < len(text):
        start = position = _after_blanks(text, position)
        if not _ends_line(text[position]):
            rank, code, row = 0, 0, rows[count]
            while is_digit(text[position]) and position - start < 9:
                rank, position = 10 * rank + as_int64(text[position]) - ZERO, position + 1
            row.name_start = name_start = _after_blanks(text, position)
            if not (start < position < name_start and is_letter(text[name_start])):
                return count, used, start
            position = name_start
            while not _ends_word(text[position]):
                code, position = coded(code, as_int64(text[position])), position + 1
            row.line, row.rank, row.code, row.first = line, rank, code, used
            position = _after_blanks(text, position)
            while not _ends_line(text[position]):
                starts[used] = position
                numbers[used], position = _plain_number(text, position)
                used, position = used + 1, _after_blanks(text, position)
            row.arguments, count = used - row.first, count + 1
        while text[position] != NEWLINE:
            position += 1
        position, line = position + 1, line + 1
    return count, used, position


@jit_inline
def _ends_line(byte: int) -> bool:
    return (byte == NEWLINE) | (byte == HASH)


@jit_inline
def _ends_word(byte: int) -> bool:
    return is_blank(byte) or _ends_line(byte)


@jit_inline
def _after_blanks(text: Text, position: int) -> int:
    while is_blank(text[position]):
        position += 1
    return position


@jit_inline
def _digits(text: Text, position: int, value: int) -> tuple[int, int]:
    """The `value` with the digits that come here, which stops growing at 10**15, and where they end."""
    while is_digit(text[position]):
        value, position = min(10 * value + as_int64(text[position]) - ZERO, 10**15), position + 1
    return value, position


@jit_inline
def _plain_number(text: Text, start: int) -> tuple[float, int]:
    """The value of a word such as -3, 2.5 or 1.5e+06, or else NaN, and where the word ends."""
    sign, first = (-1.0, start + 1) if text[start] == MINUS else (1.0, start)
    value, position = _digits(text, first, 0)
    is_plain, power = position > first, 0
    if text[position] == POINT:
        first = position + 1
        value, position = _digits(text, first, value)
        power = first - position
    if text[position] == EXPONENT and (text[position + 1] == PLUS or text[position + 1] == MINUS):
        first = position + 2
        exponent, position = _digits(text, first, 0)
        is_plain, power = is_plain and position > first, power + (exponent if text[first - 1] == PLUS else -exponent)
    while not _ends_word(text[position]):
        is_plain, position = False, position + 1
    if not (is_plain and value < 10**15 and -len(_POWERS) < power <= 15):
        return math.nan, position
    return sign * (value * _POWERS[power] if power >= 0 else value / _POWERS[-power]), position
