"""Tcl's `expr`: a parser, and the arithmetic on known values."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from simhpc.formats.namd.tcl.syntax import Parser, Part, split_list

BOOLEANS = {"1": True, "yes": True, "on": True, "true": True, "0": False, "no": False, "off": False, "false": False}
DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_LEVELS = ("||", "&&", "|", "^", "&", "in ni", "eq ne", "== !=", "< > <= >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_SPACE = re.compile(r"(?:\s|\\\n)*")
_BINARY = re.compile(r"\*\*|<<|>>|[<>=!]=|&&|\|\||(?:eq|ne|in|ni)\b|[-+*/%<>&|^]")
_NUMBER = re.compile(f"0[xX][0-9a-fA-F]+|{DECIMAL}")
_WORD = re.compile(r"[A-Za-z]\w*")

_COMPARISONS = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
_ON_TEXT: dict[str, Callable[..., bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "in": lambda item, items: item in split_list(items),
    "ni": lambda item, items: item not in split_list(items),
    "unary !": lambda text: not truth(text),
    "bool": lambda text: truth(text),
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a // b if isinstance(a + b, int) else a / b,
    "%": lambda a, b: operator.index(a) % operator.index(b),
    # The caps keep these two cheap. A result that reaches them overflows anyway.
    "**": lambda a, b: int(a ** min(b, 64 + b % 2)) if isinstance(a + b, int) else math.pow(a, b),
    "<<": lambda a, b: a << min(b, 64),
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "unary -": operator.neg,
    "unary +": operator.pos,
    "unary ~": operator.invert,
    "abs": abs,
    "double": float,
    "ceil": lambda x: float(math.ceil(x)),
    "floor": lambda x: float(math.floor(x)),
    "round": lambda x: int(math.copysign(math.floor(abs(x) + 0.5), x)),
    "min": lambda *numbers: min(numbers),
    "max": lambda *numbers: max(numbers),
    **dict.fromkeys(("int", "wide", "entier"), math.trunc),
    **{name: getattr(math, name) for name in ("sqrt", "pow", "exp", "log", "log10", "fmod", "hypot", "isqrt")},
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
}


class Operation(NamedTuple):
    name: str
    operands: list[Expression]


Expression = Operation | list[Part]


def parse_expression(parser: Parser) -> Expression:
    expression = _conditional(parser)
    if parser.peek():
        raise ValueError("malformed expression")
    return expression


def _accept(parser: Parser, symbol: str) -> bool:
    parser.take(_SPACE)
    found = parser.peek() == symbol
    if found:
        parser.offset += 1
    return found


def _expect(parser: Parser, symbol: str) -> None:
    if not _accept(parser, symbol):
        raise ValueError("malformed expression")


def _conditional(parser: Parser) -> Expression:
    condition = _binary(parser, 0)
    if not _accept(parser, "?"):
        return condition
    then = _conditional(parser)
    _expect(parser, ":")
    return Operation("?", [condition, then, _conditional(parser)])


def _binary(parser: Parser, lowest: int) -> Expression:
    left = _operand(parser)
    while True:
        parser.take(_SPACE)
        match = _BINARY.match(parser.text, parser.offset, parser.end)
        if not match or _PRECEDENCE[match[0]] < lowest:
            return left
        parser.offset = match.end()
        level = _PRECEDENCE[match[0]]
        right = _binary(parser, level if match[0] == "**" else level + 1)  # Only ** groups from the right.
        left = Operation(match[0], [left, right])


def _operand(parser: Parser) -> Expression:
    for sign in "-+!~":
        if _accept(parser, sign):
            return Operation(f"unary {sign}", [_operand(parser)])
    if _accept(parser, "("):
        inner = _conditional(parser)
        _expect(parser, ")")
        return inner
    if parser.peek() in ("$", "["):
        return [parser.substitution()]
    if parser.peek() in ('"', "{"):
        return parser.delimited()
    if digits := parser.take(_NUMBER):
        return [digits[0]]
    word = parser.take(_WORD)
    if word and word[0].lower() in BOOLEANS:
        return [word[0]]
    if not word or not _accept(parser, "("):
        raise ValueError("malformed expression")
    arguments: list[Expression] = []
    while not _accept(parser, ")"):
        if arguments:
            _expect(parser, ",")
        arguments.append(_conditional(parser))
    return Operation(word[0], arguments)


def number(text: str) -> int | float:
    text = text.strip()
    digits = text[1:] if text[:1] in ("+", "-") else text
    if len(text) > 100 or not _NUMBER.fullmatch(digits):
        raise ValueError("not a number")
    if digits.isdigit():
        return int(text, 8 if digits[0] == "0" else 10)  # NAMD embeds Tcl 8, where 010 is eight
    return int(text, 16) if digits[:2] in ("0x", "0X") else float(text)


def truth(text: str) -> bool:
    word = text.strip().lower()
    return BOOLEANS[word] if word in BOOLEANS else number(text) != 0


def normal_form(text: str) -> str:
    """What `expr` returns for a lone operand: 12. becomes 12.0."""
    try:
        return repr(number(text))
    except ValueError:
        return text


def apply(name: str, *operands: str) -> str:
    """An operator or function on known values. Raises ArithmeticError, LookupError, TypeError or ValueError."""
    if name in _ON_TEXT:
        return str(int(_ON_TEXT[name](*operands)))
    if name in _COMPARISONS:
        try:
            return str(int(_COMPARISONS[name](*map(number, operands))))
        except ValueError:
            return str(int(_COMPARISONS[name](*operands)))
    result = _ON_NUMBERS[name](*map(number, operands))
    if not math.isfinite(result) or (isinstance(result, int) and result.bit_length() > 63):
        raise OverflowError
    return repr(result)
