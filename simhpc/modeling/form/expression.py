"""A formula as a user types it, such as `a/p + b log p`. It is parsed, and never executed."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from simhpc.columns import is_rank_name
from simhpc.errors import InputError, unknown
from simhpc.modeling.formula import number

MAX_LENGTH = 300
MAX_COEFFICIENTS = 10
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("log", "log2", "lg"), np.log2),
    **{"ln": np.log, "log10": np.log10, "exp": np.exp, "sqrt": np.sqrt, "cbrt": np.cbrt},
    **{"ceil": np.ceil, "floor": np.floor},
    **{"min": lambda *parts: reduce(np.minimum, parts), "max": lambda *parts: reduce(np.maximum, parts)},
}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_SIGNS = {ast.UAdd: np.positive, ast.USub: np.negative}
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|[^\W\d][\w.]*|\*\*|\S")
_GREEK = ("alpha", "beta", "gamma", "delta", "kappa", "lambda", "sigma")  # coefficients, even before a bracket
_SYMBOLS = {"^": "**", "·": "*", "×": "*", "−": "-", "²": "**2", "³": "**3"}


@dataclass(frozen=True)
class Expression:
    tree: ast.expr  # whose names are x0, x1, ... for parameters, and c0, c1, ... for coefficients
    coefficients: list[str]
    parameters: list[str]

    def value(self, coefficients: Sequence[Any], points: np.ndarray) -> Any:
        """At `points[point, parameter]`. A coefficient may be an array that broadcasts against [point]."""
        names = {f"c{index}": value for index, value in enumerate(coefficients)}
        with np.errstate(all="ignore"):
            return _value(self.tree, names | {f"x{axis}": x for axis, x in enumerate(points.T)}) + 0 * points[:, 0]

    def text(self, coefficients: Sequence[float]) -> str:
        def spelled(match: re.Match[str]) -> str:
            if match[1] == "x":
                return self.parameters[int(match[2])]
            value = coefficients[int(match[2])]
            raised = match.string[match.end() :].startswith("^")
            return f"({number(value)})" if value < 0 and raised else number(value)

        text = ast.unparse(self.tree).replace(" ** ", "^").replace("log(", "log2(").replace("lg(", "log2(")
        text = re.sub(r"\b([xc])(\d+)\b", spelled, re.sub(r"\b(\d+)\.0\b", r"\1", text))
        return text.replace("+ -", "- ").replace("- -", "+ ")

    def uses(self, axis: int) -> bool:
        return any(isinstance(node, ast.Name) and node.id == f"x{axis}" for node in ast.walk(self.tree))


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=float() as constant):
            return np.float64(constant)
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_value(left, names), _value(right, names))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _SIGNS:
            return _SIGNS[type(sign)](_value(operand, names))
        case ast.Call(func=ast.Name(id=name), args=parts) if parts and (len(parts) > 1) == (name in ("min", "max")):
            return FUNCTIONS[name](*(_value(part, names) for part in parts))
    raise SyntaxError


def _parameter(word: str, parameters: Sequence[str]) -> int | None:
    """`p` also stands for the rank count, and for the only parameter."""
    if word in parameters:
        return parameters.index(word)
    if word.lower() in (spelled := [re.sub(r"[^\w.]+", "_", name.lower()) for name in parameters]):
        return spelled.index(word.lower())
    ranks = [axis for axis, name in enumerate(parameters) if is_rank_name(name) or len(parameters) == 1]
    return ranks[0] if word.lower() == "p" and len(ranks) == 1 else None


def _python(text: str, parameters: Sequence[str], coefficients: list[str]) -> str:
    """With every product and every function's brackets written out. New names are added to `coefficients`."""
    tokens = _TOKEN.findall("".join(_SYMBOLS.get(char, char) for char in text))
    written: list[str] = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        is_function, is_word = token.lower() in FUNCTIONS, token[0].isalpha() or token[0] == "_"
        ends_operand = written and before.lower() not in FUNCTIONS and (written[-1][-1].isalnum() or before == ")")
        if (ends_operand or written[-1:] == [")"]) and (token[0].isalnum() or token[0] in "(_"):
            written.append("*")
        if is_function:
            written += [token.lower()] if after == "(" else [token.lower(), "("]
            continue
        if not is_word:
            written.append(repr(float(token)) if token[-1].isdigit() or token[0].isdigit() else token)
        elif (axis := _parameter(token, parameters)) is not None:
            written.append(f"x{axis}")
        elif after == "(" and len(token) > 2 and token.isalpha() and token.lower() not in _GREEK:
            raise unknown("function", token, FUNCTIONS, "--model")
        else:
            coefficients += [] if token in coefficients else [token]
            written.append(f"c{coefficients.index(token)}")
        if before.lower() in FUNCTIONS and token != "(":
            written.append(")")
    return " ".join(written)


def parse(text: str, parameters: Sequence[str]) -> Expression:
    """Every name that is neither one of the `parameters` nor a function is a coefficient to fit."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"--model: the limit is {MAX_LENGTH} characters")
    coefficients: list[str] = []
    try:
        tree = ast.parse(_python(text.rpartition("=")[2], parameters, coefficients), mode="eval").body
        expression = Expression(tree, coefficients, list(parameters))
        expression.value([1.0] * len(coefficients), np.ones((1, len(parameters))))
    except InputError:
        raise
    except (SyntaxError, ValueError, KeyError):
        raise InputError(
            f'--model "{text}" is no formula; write numbers, names, + - * / ^, brackets and the functions '
            f'{", ".join(FUNCTIONS)}, as in "a + b/{parameters[0]}"'
        ) from None
    if unused := [name for axis, name in enumerate(parameters) if not expression.uses(axis)]:
        taken = f", and takes {', '.join(coefficients)} for coefficients" if coefficients else ""
        spelled = re.sub(r"[^\w.]+", "_", unused[0])
        raise InputError(
            f'--model "{text}" lacks {unused[0]}, which the runs vary{taken}; '
            f"write it as {spelled}, or hold it still with --where"
        )
    if not 0 < len(coefficients) <= MAX_COEFFICIENTS:
        raise InputError(f'--model "{text}" needs 1 to {MAX_COEFFICIENTS} coefficients to fit, such as a and b')
    return expression
