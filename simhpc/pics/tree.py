"""Decision trees: in the file format of Charm++'s PICS, as an outline, or as a Python function."""

import math
import operator
import os
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from simhpc.errors import InputError, check_known, unknown
from simhpc.files import read_text
from simhpc.notebook import notebook_view
from simhpc.pics.fields import EFFECTS, NUMBER
from simhpc.pics.metrics import Summary
from simhpc.pics.outline import ROOT, charm_lines, is_outline
from simhpc.text import count, function_name

FUNCTION_MARK = "# the function "  # begins the text of a tree that is one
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

    def __str__(self) -> str:
        return self.effect if self.effect == "PERFGOOD" else f"{'UP' if self.direction > 0 else 'Down'} {self.effect}"


@dataclass(frozen=True)
class Tree:
    nodes: tuple[Condition | Solution, ...]  # in file order, which is the order of children

    def __repr__(self) -> str:
        tests = sum(isinstance(node, Condition) for node in self.nodes)
        return f"<Tree: {count(tests, 'test')} and {count(len(self.nodes) - tests, 'solution')}>"

    def __str__(self) -> str:
        """As an outline."""
        children, lines = self.children(), []
        stack = [(node, 0) for node in reversed(children.get(ROOT, []))]
        while stack:
            node, depth = stack.pop()
            lines.append("    " * depth + (f"{node.name}: {node}" if isinstance(node, Condition) else str(node)))
            stack += [(child, depth + 1) for child in reversed(children.get(node.name, []))]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return notebook_view(repr(self).strip("<>"), lines=str(self).splitlines())

    def at(self, summary: Summary) -> "Tree":
        """The nodes to walk for these measurements."""
        return self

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


TreeFunction = Callable[[Summary], Iterable[object] | None]  # returns advice, such as ["UP GRAINSIZE"]


@dataclass(frozen=True, repr=False)
class FunctionTree(Tree):
    """A user's function in the place of a tree. It has no nodes until it is given measurements."""

    function: TreeFunction

    @property
    def name(self) -> str:
        return function_name(self.function)

    def __repr__(self) -> str:
        return f"<Tree: the function {self.name}>"

    def at(self, summary: Summary) -> Tree:
        try:
            given = self.function(summary) or ()
            words = [str(advice) for advice in ([given] if isinstance(given, str) else given)]
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[1:2]
            line = "".join(f", line {frame.lineno}" for frame in frames)
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            raise InputError(f"the tree {self.name}{line}: {text}") from error
        return Tree(tuple(self._solution(number, advice) for number, advice in enumerate(words)))

    def _solution(self, number: int, advice: str) -> Solution:
        words = ["UP", advice] if advice.upper() == "PERFGOOD" else advice.split()
        if len(words) != 2:
            raise InputError(f'the tree {self.name} gives {advice!r:.40}; return a list such as ["UP GRAINSIZE"]')
        return Solution(f"Advice-{number}", *_LineParser(words, f"the tree {self.name}").advice(), (ROOT,))

    def to_text(self) -> str:
        """A record never holds code."""
        return f"{FUNCTION_MARK}{self.name}\n"


AnyTree = Tree | str | Path | TreeFunction  # a text of several lines is the tree itself, and any other its file
Trees = AnyTree | Iterable[AnyTree] | None  # one, or several with the highest rank first; None stands for ours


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

    def advice(self) -> tuple[int, str]:
        direction = 1 if self.pick("direction", ("UP", "DOWN")) == "UP" else -1
        return direction, self.pick("effect", EFFECTS, self.word("effect").upper().removeprefix("PICS_EFF_") or "?")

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


def _lines(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, row in enumerate(text.splitlines(), start=1):
        if words := row.partition("#")[0].split():
            yield number, words


def parse_tree(text: str, source: str = "tree") -> Tree:
    """From an outline, or from Charm++'s format."""
    nodes: dict[str, Condition | Solution] = {}
    tests: dict[str, None] = {ROOT: None}  # an ordered set
    for number, words in charm_lines(text, source) if is_outline(text) else _lines(text):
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
            nodes[name] = Solution(name, *line.advice(), line.parents(tests))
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


def _load_tree(tree: AnyTree) -> Tree:
    if isinstance(tree, Tree):
        return tree
    if callable(tree):
        return FunctionTree((), tree)
    if isinstance(tree, str) and "\n" in tree:
        return parse_tree(tree)
    if not isinstance(tree, str | os.PathLike):
        raise InputError(f"a tree is a text, a file or a function, not {tree!r:.60}")
    return parse_tree(read_text(tree, limit_mb=4), str(tree))


def load_trees(trees: Trees = None, thresholds: Mapping[str, float | str] | None = None) -> tuple[Tree, ...]:
    """The given trees, highest rank first, or else ours; with the limits of the named conditions replaced."""
    trees = trees or DEFAULT_TREES
    loaded = list(map(_load_tree, trees if isinstance(trees, Iterable) and not isinstance(trees, str) else [trees]))
    names = [node.name for tree in loaded for node in tree.nodes if isinstance(node, Condition)]
    limits = {}
    for name, value in (thresholds or {}).items():
        line = _LineParser([str(value)], f"threshold {name}")
        limits[line.pick("condition", names, name or "?").upper()] = line.number()

    def adjusted(node: Condition | Solution) -> Condition | Solution:
        return replace(node, limit=limits.get(node.name.upper(), node.limit)) if isinstance(node, Condition) else node

    return tuple(replace(tree, nodes=tuple(map(adjusted, tree.nodes))) for tree in loaded)
