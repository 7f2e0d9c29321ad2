"""Printing. Names from users' files are shown as text: never as markup or terminal escapes."""

import codecs
import io
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from rich.cells import cell_len

from simhpc.errors import InputError
from simhpc.text import printable

if TYPE_CHECKING:
    from simhpc.studies.result import StoredResult

INTERRUPTED = 130  # the shell's exit status for Ctrl-C
GAP = "  "  # between the columns of a table

_STAND_IN = "simhpc.stand_in"  # the name of the codecs' error handler
_STAND_INS = {
    "µ": "u",
    "–": "-",
    "±": "+/-",
    "×": "x",
    "·": "*",
    "²": "^2",
    "³": "^3",
    "…": "...",
    "→": "->",
    "Å": "A",
    "─": "-",
}


def spell_for_any_terminal() -> None:
    """Let a terminal that lacks a character show a stand-in for it, as in "12 us" or "r\\xe9solution"."""

    def stand_in(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        missing = error.object[error.start : error.end]
        return "".join(_STAND_INS.get(char) or ascii(char)[1:-1] for char in missing), error.end

    codecs.register_error(_STAND_IN, stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_STAND_IN)


def _as_shown(value: object) -> str:
    """With its stand-ins, so that columns are laid out in their true widths."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(value, keep_newlines=True).encode(encoding, _STAND_IN).decode(encoding)


def _print(text: str, stream: TextIO) -> None:
    """A reader that has left, as `head` does, must not stop the command from finishing its files."""
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot print the result: {error.strerror}") from None


@contextmanager
def saving_first(
    result: "StoredResult", out: Path | None, overwrite: bool, as_json: bool, show: Callable[[], None]
) -> Iterator[list[str]]:
    """Save a result in `out`, let the block write other files and add a line for each, and only then print.

    So a pager that is closed costs no file, and a file that fails doesn't cost the answer.
    """
    lines: list[str] = []
    try:
        if out:
            result.save(out, overwrite=overwrite)
            lines.append(f"Saved the result in {out}; `simhpc report` makes a page of it")
        yield lines
    finally:
        if as_json:
            print_json(result.to_json())
        else:
            show()
        for line in lines:
            warn(line)


def say(text: str = "") -> None:
    _print(printable(text, keep_newlines=True), sys.stdout)


def say_wrapped(text: str, head: str = "") -> None:
    """A paragraph in the terminal's width, whose later lines are indented as far as the `head` of the first."""
    width = max(shutil.get_terminal_size((120, 24)).columns, 40)
    # Joined for the wrapping, so that no line ends in the middle of "0 -> 1".
    joined = printable(" ".join(text.split())).replace(" -> ", "\0->\0")
    wrapped = textwrap.fill(
        joined, width, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
    )
    say(wrapped.replace("\0", " "))


def say_basis(basis: dict[str, Any]) -> None:
    """Whether a result was calibrated, and which constants were derived for it."""
    from simhpc.results.verdicts import basis_sentences

    for sentence in basis_sentences(basis):
        say_wrapped(sentence)


def warn(text: str) -> None:
    _print(printable(text, keep_newlines=True), sys.stderr)


def short(count: float) -> str:
    """A count in a few characters."""
    for suffix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= scale:
            return f"{count / scale:,.1f}{suffix}"
    return f"{count:,.0f}" if count >= 100 or count == int(count) else f"{count:.3g}"


def print_json(result: dict[str, Any]) -> None:
    _print(json.dumps(result, allow_nan=False), sys.stdout)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """`align` has an "l" or "r" for each column; by default the first is left and the others right."""
    table = [[_as_shown(cell).expandtabs() for cell in row] for row in (headers, *rows)]
    widths = [max(_width(line) for cell in column for line in cell.split("\n")) for column in zip(*table, strict=True)]
    # A pipe has no width to fit, so its rows stay whole.
    room = (shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000) - len(GAP) * (len(widths) - 1)
    while sum(widths) > max(room, len(widths)):
        widest = widths.index(max(widths))
        widths[widest] = max(min(widths[widest] - 1, room), 1)

    def lines(row: list[str], way: int = 1) -> list[str]:
        """Its cells start at the top, or with a `way` of -1 at the bottom."""
        levels = zip_longest(*(cell[::way] for cell in map(_folded, row, widths)), fillvalue="")
        sides = align or "l" + "r" * (len(headers) - 1)
        return [GAP.join(map(_padded, level, widths, sides)).rstrip() for level in levels][::way]

    rule = _as_shown("─" * (sum(widths) + len(GAP) * (len(widths) - 1)))
    _print("\n".join([*lines(table[0], -1), rule, *(line for row in table[1:] for line in lines(row))]), sys.stdout)


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _folded(cell: str, width: int) -> list[str]:
    lines = cell.split("\n")
    return [part for line in lines for part in ([line] if _width(line) <= width else textwrap.wrap(line, width))]


def _padded(text: str, width: int, side: str) -> str:
    blanks = " " * (width - _width(text))
    return text + blanks if side == "l" else blanks + text
