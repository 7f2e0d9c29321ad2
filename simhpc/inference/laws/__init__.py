"""Laws: Python expressions that give what was recorded, in all recordings at once.

A law is text, in the names that the written workload has. The same text is tested against the recordings and written
into the file. It is made of our own templates and of numbers, never of words from a recording.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.arrays import any_along

Scope = dict[str, Any]
Cells = tuple[NDArray[np.int64], ...]  # an index for each axis
NULL = "comm.PROC_NULL"
STEP = "step"  # the counter of the main loop
GROWING_LOOPS = "growing loops"  # in a scope: the counters of the loops whose counts follow the scale
LONGEST_TABLE, LONGEST_TABLE_OF_STEPS = 32, 3  # a loop with more iterations gets no law for each


class Axis(NamedTuple):
    coordinate: str
    length: str


RANKS = Axis("rank", "ranks")


class _ForArrays(ast.NodeTransformer):
    """In the workload, a counter is one number. Here it is an array, even of iterations that don't exist."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return ast.Call(ast.Name("pick", ast.Load()), [self.visit(node.value), node.slice], [])

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Pow) and isinstance(node.left, ast.Constant):
            node.right = ast.Call(ast.Name("exponent", ast.Load()), [node.right], [])
        return node


def _pick(entries: list[Any], index: Any) -> Any:
    picked = entries[0]
    for number, entry in enumerate(entries[1:], 1):
        picked = np.where(index == number, entry, picked)
    return picked


def _exponent(number: Any) -> Any:
    return np.minimum(np.maximum(number, 0), 50)


@lru_cache(maxsize=1 << 14)
def _compiled(law: str) -> CodeType:
    return compile(ast.fix_missing_locations(_ForArrays().visit(ast.parse(law, mode="eval"))), "<law>", "eval")


def value_of(law: str, scope: Scope) -> Any:
    with np.errstate(all="ignore"):
        try:
            return eval(_compiled(law), {"__builtins__": {}, "pick": _pick, "exponent": _exponent}, scope)
        except (ArithmeticError, ValueError):  # a candidate that makes no sense for this grid
            return np.int64(-(2**40))


def _spread(law: str, scope: Scope, shape: tuple[int, ...]) -> NDArray[Any]:
    """Its value for each iteration and rank."""
    value = np.asarray(value_of(law, scope))
    return np.broadcast_to(value[tuple(map(slice, shape))] if value.ndim == len(shape) else value, shape)


def bracketed(law: str) -> str:
    """So that it can be an operand."""
    match ast.parse(law, mode="eval").body:
        case ast.BinOp(op=ast.Pow()):
            return law
        case ast.BinOp() | ast.Compare() | ast.UnaryOp():
            return f"({law})"
    return law


def follows_scale(law: str) -> bool:
    """Whether it changes with the number of ranks or the size of the problem."""
    return bool(re.search(r"\b(ranks|n[xyzw]?)\b", law))


def plus(law: str, number: int) -> str:
    if ending := re.fullmatch(r"(.*) ([+-] \d+)", law):
        law, number = ending[1], number + int(ending[2].replace(" ", ""))
    return law if number == 0 else f"{law} {'+' if number > 0 else '-'} {abs(number)}"


def times(number: int, law: str) -> str:
    return law if number == 1 else f"{number} * {bracketed(law)}"


def both(conditions: Sequence[str], operator: str = "&") -> str:
    return conditions[0] if len(conditions) == 1 else f" {operator} ".join(map(bracketed, conditions))


@dataclass(frozen=True, eq=False)
class Observed:
    """One argument of a statement. Each recording has an array with an axis for each loop, and a last for the ranks."""

    scopes: Sequence[Scope]  # the largest recording last
    values: Sequence[NDArray[Any]]
    valid: Sequence[NDArray[np.bool_]]
    indices: tuple[str, ...]  # the counter of each loop, or "" once the values are known not to change with it
    axes: tuple[Axis, ...]  # of the grid, if it has several

    @property
    def counters(self) -> list[str]:
        return [index for index in self.indices if index]

    @property
    def lengths(self) -> list[str]:
        return [axis.length for axis in (*self.axes, RANKS)]

    @property
    def has_size(self) -> bool:
        """Whether the recordings differ in the size of the problem, which is `n`."""
        return len({scope.get("n") for scope in self.scopes}) > 1

    @cached_property
    def samples(self) -> NDArray[Any]:
        return np.concatenate([values[valid] for values, valid in zip(self.values, self.valid, strict=True)])

    def evaluated(self, law: str) -> Iterator[NDArray[Any]]:
        return (_spread(law, scope, valid.shape) for scope, valid in zip(self.scopes, self.valid, strict=True))

    def sampled(self, law: str) -> NDArray[Any]:
        """What a law gives for each of the `samples`."""
        return np.concatenate([value[valid] for value, valid in zip(self.evaluated(law), self.valid, strict=True)])

    def probe(self, cells: Sequence[Cells]) -> Callable[[str], NDArray[Any]]:
        """A function that gives a law's values in these few cells of each recording, much faster than `sampled`."""
        chosen = [own for own in zip(self.scopes, self.valid, cells, strict=True) if len(own[2][0])]

        def gathered(law: str) -> NDArray[Any]:
            return np.concatenate([_spread(law, scope, valid.shape)[own] for scope, valid, own in chosen])

        numbers = [name for name, value in self.scopes[-1].items() if isinstance(value, int | np.integer | np.ndarray)]
        flat = self.scopes[-1] | {name: gathered(name) for name in numbers}
        zeros = np.zeros_like(flat["rank"])  # so that a constant has a value for each
        return lambda law: gathered(law) if "grid." in law else value_of(law, flat) + zeros

    def holds(self, law: str) -> bool:
        recordings = zip(self.scopes[::-1], self.values[::-1], self.valid[::-1], strict=True)
        return not any(
            ((value_of(law, scope) != values) & valid).any() for scope, values, valid in recordings if valid.any()
        )

    def first(self, laws: Iterable[str]) -> str | None:
        return next(filter(self.holds, laws), None)

    def of(self, values: Iterable[NDArray[Any]]) -> "Observed":
        return replace(self, values=list(values))

    def only(self, masks: Iterable[NDArray[np.bool_]]) -> "Observed":
        return replace(self, valid=[valid & mask for valid, mask in zip(self.valid, masks, strict=True)])

    def at(self, axis: int, number: int) -> "Observed":
        """In one iteration of a loop."""
        cut = (slice(None),) * axis + (slice(number, number + 1),)
        return Observed(
            [scope | {self.indices[axis]: number} for scope in self.scopes],
            [values[cut] for values in self.values],
            [valid[cut] for valid in self.valid],
            tuple("" if place == axis else index for place, index in enumerate(self.indices)),
            self.axes,
        )

    def collapsed(self) -> "Observed":
        """Without the loops in which nothing changes."""
        values, valid, indices = list(self.values), list(self.valid), list(self.indices)
        for axis in np.flatnonzero(indices).tolist():
            most = [
                own.max(axis, keepdims=True, where=known, initial=own.min(initial=0))
                for own, known in zip(values, valid, strict=True)
            ]
            if not any(((own != top) & known).any() for own, top, known in zip(values, most, valid, strict=True)):
                values, valid, indices[axis] = most, [any_along(known, axis) for known in valid], ""
        return Observed(self.scopes, values, valid, tuple(indices), self.axes)

    def short_loops(self) -> list[tuple[int, int]]:
        """The axis and the count of each loop that can have a table of laws, innermost first."""
        counts = [{own.shape[axis] for own in self.valid if own.any()} for axis in range(len(self.indices))]
        return [
            (axis, count)
            for axis in reversed(range(len(counts)))
            if self.indices[axis]
            and self.indices[axis] not in self.scopes[0].get(GROWING_LOOPS, ())
            and len(counts[axis]) == 1
            and 1
            < (count := min(counts[axis]))
            <= (LONGEST_TABLE_OF_STEPS if self.indices[axis] == STEP else LONGEST_TABLE)
        ]


Finder = Callable[[Observed], str | None]


def explain(observed: Observed, find: Finder, otherwise: Finder | None = None) -> str | None:
    """One law for all iterations, or else a table with one for each iteration of a short loop.

    `otherwise` is asked for what is left. Iterations that have no samples get the law of another.
    """
    observed = observed.collapsed()
    if law := find(observed):
        return law
    for axis, count in observed.short_loops()[:1]:
        entries: list[str | None] = []
        for own in (observed.at(axis, number) for number in range(count)):
            entries.append(explain(own, find, otherwise) if len(own.samples) else "")
            if entries[-1] is None:
                return None
        known = [entry for entry in entries if entry]
        if len(set(known)) == 1:
            return known[0]
        return f"[{', '.join(entry or known[0] for entry in entries)}][{observed.indices[axis]}]"
    return otherwise(observed) if otherwise else None
