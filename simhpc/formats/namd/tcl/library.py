"""The Tcl commands that only compute a value from their arguments: strings, lists and file names."""

import posixpath
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from simhpc.formats.namd.tcl.expr import number
from simhpc.formats.namd.tcl.syntax import join_list, split_list

MAX_VALUE = 1 << 20  # characters

_FIELD = re.compile(r"%(%|[-+ 0#]{0,5}[0-9]{0,2}(?:\.[0-9]{1,2})?l?[dixXofeEgGs])?")


def _index(text: str, length: int) -> int:
    match = re.fullmatch(r"(end|-?[0-9]{1,9})([-+][0-9]{1,9})?", text.strip())
    if not match:
        raise ValueError("not an index")
    return (length - 1 if match[1] == "end" else int(match[1])) + int(match[2] or 0)


def _span(length: int, first: str, last: str) -> slice:
    return slice(max(0, _index(first, length)), max(0, _index(last, length) + 1))


def _lindex(text: str, *indices: str) -> str:
    if len(indices) > 8:
        raise ValueError("too deep")
    for index in indices:
        items = split_list(text)
        position = _index(index, len(items))
        text = items[position] if 0 <= position < len(items) else ""
    return text


def _lrange(text: str, first: str, last: str) -> str:
    items = split_list(text)
    return join_list(items[_span(len(items), first, last)])


def _join(text: str, separator: str = " ") -> str:
    items = split_list(text)
    if len(items) * len(separator) > MAX_VALUE:
        raise OverflowError
    return separator.join(items)


def _split(text: str, separators: str = " \t\n\r") -> str:
    if not separators or not text:
        return join_list(text)
    return join_list(text.translate(dict.fromkeys(map(ord, separators), separators[0])).split(separators[0]))


def _format(template: str, *arguments: str) -> str:
    remaining = list(reversed(arguments))

    def field(match: re.Match[str]) -> str:
        if match[1] is None:
            raise ValueError("not a plain field")
        if match[1] == "%":
            return "%"
        return match[0] % (remaining.pop() if match[0].endswith("s") else number(remaining.pop()))

    return _FIELD.sub(field, template)


def matches(pattern: str, text: str) -> bool:
    if len(pattern) > 256 or len(text) > 4096 or "\\" in pattern:
        raise ValueError("not a plain pattern")
    return fnmatchcase(text, pattern)


def _extension(path: str) -> str:
    _, dot, suffix = posixpath.basename(path).rpartition(".")
    return dot + suffix if dot else ""


def _trim(strip: Callable[[str, str | None], str]) -> Callable[..., str]:
    return lambda text, characters=None: strip(text, characters and "".join(set(characters)))


# Each may raise ArithmeticError, LookupError, TypeError or ValueError for a form that it does not support.
PURE_COMMANDS: dict[str, Callable[..., str | int]] = {
    "list": lambda *items: join_list(items),
    "llength": lambda text: len(split_list(text)),
    "lindex": _lindex,
    "lrange": _lrange,
    "concat": lambda *texts: " ".join(text.strip() for text in texts if text.strip()),
    "join": _join,
    "split": _split,
    "format": _format,
    "string length": len,
    "string tolower": str.lower,
    "string toupper": str.upper,
    "string trim": _trim(str.strip),
    "string trimleft": _trim(str.lstrip),
    "string trimright": _trim(str.rstrip),
    "string equal": lambda a, b: int(a == b),
    "string compare": lambda a, b: int(a > b) - int(a < b),
    "string match": lambda pattern, text: int(matches(pattern, text)),
    "string first": lambda needle, text: text.find(needle),
    "string index": lambda text, index: text[_span(len(text), index, index)],
    "string range": lambda text, first, last: text[_span(len(text), first, last)],
    "file join": posixpath.join,
    "file dirname": lambda path: posixpath.dirname(path.rstrip("/") or path) or ".",
    "file tail": lambda path: posixpath.basename(path.rstrip("/")),
    "file extension": _extension,
    "file rootname": lambda path: path.removesuffix(_extension(path)),
}
