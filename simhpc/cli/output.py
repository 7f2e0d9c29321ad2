"""Printing. Names from users' files are shown as text: never as markup or terminal escapes."""

import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from simhpc.text import printable

INTERRUPTED = 130  # the shell's exit status for Ctrl-C


def say(text: str = "") -> None:
    print(printable(text, keep_newlines=True))


def say_wrapped(text: str, head: str = "") -> None:
    """A paragraph in the terminal's width, whose later lines are indented as far as the `head` of the first."""
    width = max(shutil.get_terminal_size((120, 24)).columns, 40)
    # Joined for the wrapping, so that no line ends in the middle of "0 -> 1".
    joined = printable(" ".join(text.split())).replace(" -> ", "\0->\0")
    wrapped = textwrap.fill(
        joined, width, initial_indent=head, subsequent_indent=" " * len(head), break_on_hyphens=False
    )
    say(wrapped.replace("\0", " "))


def warn(text: str) -> None:
    print(printable(text, keep_newlines=True), file=sys.stderr)


def short(count: float) -> str:
    """A count in a few characters."""
    for suffix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= scale:
            return f"{count / scale:,.1f}{suffix}"
    return f"{count:,.0f}" if count >= 100 or count == int(count) else f"{count:.3g}"


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """`align` has an "l" or "r" for each column; by default the first is left and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for header, side in zip(headers, align or "l" + "r" * (len(headers) - 1), strict=True):
        justify: Any = "left" if side == "l" else "right"
        table.add_column(Text(printable(header, keep_newlines=True)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell, keep_newlines=True)) for cell in row))
    # A pipe has no width to fit, so its rows stay whole.
    Console(width=None if sys.stdout.isatty() else 1000).print(table)
