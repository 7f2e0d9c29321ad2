"""Lines of Python. These are the only ways by which a word from a recording gets into them."""

import json
import re
import textwrap
from collections.abc import Sequence

WIDTH = 120
LONGEST_NAME = 60
MARK = "\0"  # after a line, it is followed by the numbers of the statements that the line stands for


def quoted(words: str, longest: int = LONGEST_NAME) -> str:
    """A string literal, in ASCII."""
    return json.dumps(_plain(words)[:longest] or "?")


def comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_plain(text), WIDTH - 30)]


def has_words(line: str) -> bool:
    """Whether it may have some from a recording, which must not be mistaken for code when lines are rewritten."""
    return line.lstrip().startswith(("#", "with comm.region", "comm.call("))


def _plain(text: str) -> str:
    """Nothing that is left can end a line, or hide or reorder what follows."""
    return re.sub(r"[^ -~]", "?", text)


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def wrapped(line: str) -> list[str]:
    """A long line is broken after commas, within its last outermost brackets."""
    if len(line) <= WIDTH or line.lstrip().startswith("#"):
        return [line]
    margin = " " * (len(line) - len(line.lstrip()))
    depth, pairs, start = 0, [], 0
    commas: list[int] = []
    for token in re.finditer(r'"(?:\\.|[^"\\])*"|[][(),]', line):
        if token[0] in "([":
            depth += 1
            if depth == 1:
                start, commas = token.end(), []
        elif token[0] in ")]":
            depth -= 1
            if depth == 0:
                pairs.append((start, token.start(), commas))
        elif token[0] == "," and depth == 1:
            commas.append(token.end())
    start, end, commas = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0, []))
    if end - start < 20:
        return [line]
    rows: list[str] = []
    for first, last in zip([start, *commas], [*commas, end], strict=True):
        if rows and len(rows[-1]) + last - first <= WIDTH:
            rows[-1] += line[first:last]
        else:
            rows.append(f"{margin}    {line[first:last].lstrip()}")
    return [line[:start], *(own for row in rows for own in wrapped(row)), margin + line[end:]]
