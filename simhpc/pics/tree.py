"""Decision trees, in the file format of Charm++'s PICS."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from simhpc.errors import InputError, check_known, unknown
from simhpc.files import read_text
from simhpc.pics.fields import EFFECTS, NUMBER
from simhpc.pics.metrics import Summary

ROOT = "Root"
MAX_NODES = 10_000
DEFAULT_TREES = [Path(__file__).with_name("trees") / name for name in ("causes.txt", "hints.txt")]
OPERATORS = {
    "ADD": ("+", operator.add),
    "SUB": ("-", operator.sub),
    "MUL": ("*", operator.mul),
    "DIV": ("/", lambda a, b: a / b if b else math.nan),
}
COMPARISONS = {
    "IS": ("==", operator.eq),
    "LT": ("<", operator.lt),
    "GT": (">", operator.gt),
    "NLT": (">=", operator.ge),
    "NGT": ("<=", operator.le),
    "NOTIS": ("!=", operator.ne),
}


@dataclass(frozen=True)
class Condition:
    """(field op limit) cmp 0 or, with a second field, (field op other) cmp limit. It hangs under parents[0] only."""

    name: str
    field: str
    op: str
    other: str | None
    cmp: str
    limit: float
    parents: tuple[str, ...]

    @property
    def threshold(self) -> float:
        return self.limit if self.other else 0.0

    def operand(self, summary: Summary) -> float:
        return summary[self.other] if self.other else self.limit

    def measure(self, summary: Summary) -> float:
        return OPERATORS[self.op][1](summary[self.field], self.operand(summary))

    def holds(self, summary: Summary) -> bool:
        measured = self.measure(summary)
        return math.isfinite(measured) and COMPARISONS[self.cmp][1](measured, self.threshold)

    def __str__(self) -> str:
        op, cmp = OPERATORS[self.op][0], COMPARISONS[self.cmp][0]
        if self.other:
            return f"{self.field} {op} {self.other} {cmp} {self.limit:g}"
        return f"{self.field} {cmp} {self.limit:g}" if op == "-" else f"{self.field} {op} {self.limit:g} {cmp} 0"


@dataclass(frozen=True)
class Solution:
    """More (+1) or less (-1) of an effect. It hangs under each of its parents."""

    name: str
    direction: int
    effect: str
    parents: tuple[str, ...]


@dataclass(frozen=True)
class Tree:
    nodes: tuple[Condition | Solution, ...]  # in file order, which is the order of children

    def children(self) -> dict[str, list[Condition | Solution]]:
        children: dict[str, list[Condition | Solution]] = {}
        for node in self.nodes:
            for parent in node.parents[:1] if isinstance(node, Condition) else node.parents:
                children.setdefault(parent, []).append(node)
        return children

    def to_text(self) -> str:
        lines = [f"-1 {ROOT}"]
        for node in self.nodes:
            if isinstance(node, Solution):
                head = f"1 {node.name} {'UP' if node.direction > 0 else 'DOWN'} PICS_EFF_{node.effect}"
            else:
                limit = repr(float(node.limit))
                rest = f"0 {_words(node.other)} {node.cmp} {limit}" if node.other else f"-1 {limit} {node.cmp}"
                head = f"0 {node.name} {_words(node.field)} {node.op} {rest}"
            lines.append(f"{head} {len(node.parents)} {' '.join(node.parents)}")
        return "\n".join(lines) + "\n"


def _words(field: str) -> str:
    """A file gives the statistic as a word of its own, as in `AVG LoadPerPE`."""
    return field.replace("_", " ", 1)


class _LineParser:
    """The words of one line of a tree file, read from left to right."""

    def __init__(self, words: list[str], where: str) -> None:
        self.words = iter(words)
        self.where = where

    def word(self, what: str) -> str:
        if (word := next(self.words, None)) is None:
            raise InputError(f"{self.where}: the line ends before its {what}")
        return word

    def pick(self, what: str, valid: Collection[str], word: str | None = None) -> str:
        word = word or self.word(what)
        for choice in valid:
            if choice.upper() == word.upper():
                return choice
        raise unknown(what, word, valid, self.where)

    def field(self) -> str:
        statistic = self.pick("statistic", ("AVG", "MIN", "MAX"))
        return self.pick("metric", NUMBER, f"{statistic}_{self.word('metric')}")

    def number(self) -> float:
        word = self.word("threshold")
        try:
            if math.isfinite(value := float(word)):
                return value
        except ValueError:
            pass
        raise InputError(f"{self.where}: {word!r} is not a number; write a threshold like 0.1")

    def parents(self, known: Collection[str]) -> tuple[str, ...]:
        count = self.word("number of parents")
        names = tuple(self.words)
        if not names or count != str(len(names)):
            raise InputError(f"{self.where}: the line promises {count} parents and names {len(names)}")
        check_known("parent (it must be a test on an earlier line)", names, known, self.where)
        return names


def parse_tree(text: str, source: str = "tree") -> Tree:
    nodes: dict[str, Condition | Solution] = {}
    tests: dict[str, None] = {ROOT: None}  # an ordered set
    for number, row in enumerate(text.splitlines(), start=1):
        if not (words := row.partition("#")[0].split()):
            continue
        line = _LineParser(words, f"{source}, line {number}")
        kind, name = line.pick("kind of node", ("-1", "0", "1")), line.word("name")
        if kind == "-1":
            line.pick("root", (ROOT,), name)
            continue
        if name in nodes or name == ROOT:
            raise InputError(f"{line.where}: there is a node called {name} already; rename one")
        if len(nodes) == MAX_NODES:
            raise InputError(f"{line.where}: a tree may have at most {MAX_NODES:,} nodes")
        if kind == "1":
            direction = 1 if line.pick("direction", ("UP", "DOWN")) == "UP" else -1
            effect = line.pick("effect", EFFECTS, line.word("effect").upper().removeprefix("PICS_EFF_") or "?")
            nodes[name] = Solution(name, direction, effect, line.parents(tests))
            continue
        field, op = line.field(), line.pick("operator", OPERATORS)
        if line.pick("kind of operand", ("-1", "0")) == "0":
            other, cmp, limit = line.field(), line.pick("comparison", COMPARISONS), line.number()
        else:
            other, limit, cmp = None, line.number(), line.pick("comparison", COMPARISONS)
        nodes[name] = Condition(name, field, op, other, cmp, limit, line.parents(tests))
        tests[name] = None
    if not nodes:
        raise InputError(f"{source} holds no tests or solutions, so it is not a decision tree")
    return Tree(tuple(nodes.values()))


def load_trees(
    trees: Sequence[Tree | str | Path] | None = None, thresholds: Mapping[str, float | str] | None = None
) -> tuple[Tree, ...]:
    """The given trees or files, highest rank first, or else ours; with the limits of the named conditions replaced."""
    loaded = [
        tree if isinstance(tree, Tree) else parse_tree(read_text(tree, limit_mb=4), str(tree))
        for tree in trees or DEFAULT_TREES
    ]
    names = [node.name for tree in loaded for node in tree.nodes if isinstance(node, Condition)]
    limits = {}
    for name, value in (thresholds or {}).items():
        line = _LineParser([str(value)], f"threshold {name}")
        limits[line.pick("condition", names, name or "?").upper()] = line.number()

    def adjusted(node: Condition | Solution) -> Condition | Solution:
        return replace(node, limit=limits.get(node.name.upper(), node.limit)) if isinstance(node, Condition) else node

    return tuple(Tree(tuple(map(adjusted, tree.nodes))) for tree in loaded)
