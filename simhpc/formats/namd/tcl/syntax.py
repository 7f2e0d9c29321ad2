"""Tcl's syntax: scripts into commands and words that remember their place, and lists."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class TclError(Exception):
    """An error that Tcl itself would raise. The text never quotes the script, which may be any file."""

    def __init__(self, problem: str, where: str = ""):
        super().__init__(problem)
        self.where = where


@dataclass(frozen=True)
class Unknown:
    """A value that only a real run could tell."""

    reason: str
    may_fail: bool = True  # whether the command that gives it may raise an error instead


Value = str | Unknown


class TclScript:
    """The text of a script. Line ends become plain without moving any character, so offsets fit the original."""

    def __init__(self, text: str, name: str, *, computed: bool = False):
        for old, new in (("\\\r\n", "\\\n "), ("\r\n", " \n"), ("\r", "\n"), ("\ufeff", " "), ("\xa0", " ")):
            text = text.replace(old, new)
        self.text = text
        self.name = name
        self.computed = computed  # built while running; `name` is then the place that built it

    @cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def where(self, offset: int) -> str:
        return self.name if self.computed else f"{self.name} line {bisect_left(self._line_ends, offset) + 1}"


class BracedWord(str):
    """The value of a {word}, which keeps its place in case it is run as a script."""

    script: TclScript
    start: int
    end: int


class Variable(NamedTuple):
    name: str
    key: list[Part] | None  # of an array element


class Word(NamedTuple):
    parts: list[Part]
    start: int
    end: int
    expand: bool  # written {*}word


class Command(NamedTuple):
    words: list[Word]
    script: TclScript

    @property
    def where(self) -> str:
        return self.script.where(self.words[0].start)


Part = str | Variable | list[Command]

_BLANKS = re.compile(r"(?:[ \t\f\v]+|\\\n)*")
_BETWEEN_COMMANDS = re.compile(r"(?:[ \t\f\v\n;]+|\\\n|#(?:[^\\\n]+|\\.?)*+)*+", re.DOTALL)
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_CONTINUATION = re.compile(r"\\\n[ \t]*")
_ESCAPE = re.compile(r"\\(\n[ \t]*|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|.|$)", re.DOTALL)
_NAME = re.compile(r"\$(?:\{([^}]*)\}|((?:[A-Za-z0-9_]|::)+)(\()?)")
_PLAIN = re.compile(r"[^\s$\[\]\\;\")]+")
_WORD_END = " \t\f\v\n;"
_LIST_ITEM = re.compile(r'\s*(?:(\{)|"((?:[^"\\]|\\.)*+)"|((?:[^\s\\]|\\.?)++))', re.DOTALL)


def _unescape(match: re.Match[str]) -> str:
    code = match[1] or "\\"
    if code[0] == "\n":
        return " "
    if code[0] in "xu" and len(code) > 1:
        return chr(int(code[1:], 16))
    if code[0] in "01234567":
        return chr(int(code, 8))
    return {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v"}.get(code, code)


def _closing_brace(text: str, start: int, end: int) -> int:
    depth = 0
    for match in _BRACE.finditer(text, start, end):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.start()
    return -1


class Parser:
    """Reads a script, or the part of it between two offsets, one command at a time."""

    def __init__(self, script: TclScript, start: int = 0, end: int | None = None):
        self.script = script
        self.text = script.text
        self.offset = start
        self.end = len(script.text) if end is None else end

    def peek(self) -> str:
        return self.text[self.offset] if self.offset < self.end else ""

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.offset, self.end):
            self.offset = match.end()
        return match

    def error(self, problem: str, offset: int) -> TclError:
        return TclError(problem, self.script.where(offset))

    def command(self, closer: str = "") -> Command | None:
        """The next command, or None at the end of the script or at `closer`."""
        self.take(_BETWEEN_COMMANDS)
        words = []
        while self.peek() not in ("", "\n", ";", closer):
            words.append(self._word(_WORD_END + closer))
            self.take(_BLANKS)
        return Command(words, self.script) if words else None

    def _word(self, stops: str) -> Word:
        start = self.offset
        expand = self.text.startswith("{*}", start, self.end - 1) and self.text[start + 3] not in stops
        if expand:
            self.offset += 3
        parts = self.delimited() if self.peek() in '{"' else self._parts(stops)
        if self.peek() not in stops and not self.text.startswith("\\\n", self.offset):
            raise self.error("a space is missing after a closing brace or quote", self.offset)
        return Word(parts, start, self.offset, expand)

    def delimited(self) -> list[Part]:
        """A word in braces or quotes."""
        start = self.offset
        if self.peek() == '"':
            self.offset += 1
            parts = self._parts('"')
            self._close("quote", start)
            return parts
        close = _closing_brace(self.text, start, self.end)
        if close < 0:
            raise self.error("a brace is never closed", start)
        self.offset = close + 1
        value = BracedWord(_CONTINUATION.sub(" ", self.text[start + 1 : close]))
        value.script, value.start, value.end = self.script, start + 1, close
        return [value]

    def substitution(self) -> Part:
        """A $variable or a [script]."""
        start = self.offset
        if self.peek() == "[":
            self.offset += 1
            commands = list(iter(lambda: self.command("]"), None))
            self._close("bracket", start)
            return commands
        match = self.take(_NAME)
        if not match:
            self.offset += 1
            if self.peek() == "{":
                raise self.error("a brace is never closed", start)
            return "$"
        if not match[3]:
            return Variable(match[2] or match[1], None)
        key = self._parts(")")
        self._close("parenthesis", start)
        return Variable(match[2], key)

    def _close(self, what: str, start: int) -> None:
        if not self.peek():
            raise self.error(f"a {what} is never closed", start)
        self.offset += 1

    def _parts(self, stops: str) -> list[Part]:
        parts: list[Part] = []
        while (char := self.peek()) and char not in stops:
            if char in "$[":
                parts.append(self.substitution())
            elif " " in stops and self.text.startswith("\\\n", self.offset):
                break
            elif escape := self.take(_ESCAPE):
                parts.append(_unescape(escape))
            elif plain := self.take(_PLAIN):
                parts.append(plain[0])
            else:
                parts.append(char)
                self.offset += 1
        return parts


def split_list(text: str) -> list[str]:
    items = []
    offset = 0
    end = len(text.rstrip())
    while offset < end and (match := _LIST_ITEM.match(text, offset)):
        offset = match.end()
        if match[1]:
            close = _closing_brace(text, offset - 1, len(text))
            if close < 0:
                raise TclError("a brace in a list is never closed")
            items.append(text[offset:close])
            offset = close + 1
        else:
            items.append(_ESCAPE.sub(_unescape, match[3] or match[2]))
    return items


def join_list(items: Iterable[str]) -> str:
    def quoted(item: str) -> str:
        if item and not re.search(r'[\s{}\[\]$";\\]', item):
            return item
        if _closing_brace(f"{{{item}}}", 0, len(item) + 2) == len(item) + 1:
            return f"{{{item}}}"
        return re.sub(r'[\s{}\[\]$";\\]', lambda match: "\\n" if match[0] == "\n" else f"\\{match[0]}", item)

    return " ".join(map(quoted, items))
