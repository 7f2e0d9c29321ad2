"""GOAL, the schedule language of LogGOPSim (Hoefler, Schneider and Lumsdaine, 2010). See docs/reference/traces.md."""

import math
import re
from collections.abc import Iterator
from io import StringIO

from simhpc.errors import InputError
from simhpc.formats.traces.tables import MAX_RANKS, GrowingTable
from simhpc.program.trace import CALC, DEPENDENCY, OPERATION, RECV, SEND, WAIT, Trace

FUNCTIONS = {CALC: "calc", SEND: "send", RECV: "recv", WAIT: "wait"}  # by the kind of operation
MAX_UNITS = 256  # CPUs or NICs of a rank

_FUNCTION_NUMBERS = {kind: number for number, kind in enumerate(FUNCTIONS)}
_LABEL = r"[a-z]\w*"
_FLAGS = re.IGNORECASE | re.ASCII
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_START = re.compile(r"^\s{0,80}(?:num_ranks\s|rank\s{1,80}\d+\s{0,80}\{)", _FLAGS | re.MULTILINE)
_NUM_RANKS = re.compile(r"num_ranks\s+(\d{1,9})", _FLAGS)
_RANK = re.compile(r"rank\s+(\d{1,9})\s*(\{?)", _FLAGS)
_DEPENDENCY = re.compile(rf"({_LABEL})\s+(i?)requires\s+({_LABEL})", _FLAGS)
_OPERATION = re.compile(
    rf"(?:({_LABEL})\s*:\s*)?"
    r"(?:calc\s+(\d{1,18})|(?:send\s+(\d{1,15})\s*b\s+to|recv\s+(\d{1,15})\s*b\s+from)\s+(-1|\d{1,9})"
    r"(?:\s+tag\s+(-1|\d{1,18}))?)(?:\s+cpu\s+(\d{1,9}))?(?:\s+nic\s+(\d{1,9}))?",
    _FLAGS,
)
_FORMS = "`calc N`, `send Nb to R`, `recv Nb from R` (then tag, cpu, nic), `a requires b`, `a irequires b` or `}`"


def is_goal(head: str) -> bool:
    return bool(_START.search(_COMMENT.sub("", head)))


def parse_goal(text: str, name: str) -> Trace:
    parser = _GoalParser()
    number = 0
    try:
        for number, statement in _statements(text):
            parser.read(statement, number)
        if parser.rank is not None:
            raise InputError(f"the block of rank {parser.rank} never ends; close it with }}")
    except InputError as error:
        raise InputError(f"{name}, line {number}: {error}") from None
    if not parser.operations.count:
        raise InputError(f"{name} has no operation; GOAL gives `num_ranks N`, and then `rank 0 {{ ... }}` for each")
    tables = parser.operations.array(), parser.dependencies.array()
    return Trace(parser.ranks, *tables, list(FUNCTIONS.values()), in_order=False, files=[name], waits_receive=False)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each statement, with the number of its line. A brace also ends a statement."""
    for number, line in enumerate(StringIO(_COMMENT.sub(_blanked, text)), start=1):
        has_braces = "{" in line or "}" in line
        for part in line.replace("{", "{\n").replace("}", "\n}\n").split("\n") if has_braces else (line,):
            if statement := part.strip():
                yield number, statement


def _blanked(comment: re.Match[str]) -> str:
    """What replaces a comment: its line breaks, and its opening mark if it never ends, for the parser to refuse."""
    unclosed = comment[0].startswith("/*") and not comment[0][2:].endswith("*/")
    return ("/*" if unclosed else " ") + "\n" * comment[0].count("\n")


class _GoalParser:
    def __init__(self) -> None:
        self.operations, self.dependencies = GrowingTable(OPERATION), GrowingTable(DEPENDENCY)
        self.ranks = 0
        self.rank: int | None = None  # whose block is being read
        self.in_block = False  # whether its opening brace has come
        self.labels: dict[str, int] = {}
        self.ranks_seen: set[int] = set()

    def read(self, statement: str, line: int) -> None:
        if "/*" in statement:
            raise InputError("this comment never ends; close it with */")
        if not self.in_block:
            self._outside(statement)
        elif match := _DEPENDENCY.fullmatch(statement):
            after, at_start, before = match.groups()
            try:
                self.dependencies.add((self.labels[before], self.labels[after], bool(at_start)))
            except KeyError as error:
                raise InputError(f"rank {self.rank} has no label {error.args[0]!r:.60}; define it first") from None
        elif match := _OPERATION.fullmatch(statement):
            self._operation(line, *match.groups())
        elif statement == "}":
            self.rank, self.in_block, self.labels = None, False, {}
        else:
            raise InputError(f"cannot replay {statement[:60]!r}; expected {_FORMS}")

    def _outside(self, statement: str) -> None:
        if not self.ranks:
            if not (match := _NUM_RANKS.fullmatch(statement)) or not 1 <= int(match[1]) <= MAX_RANKS:
                raise InputError(f"expected `num_ranks N` with N from 1 to {MAX_RANKS:,}, not {statement[:60]!r}")
            self.ranks = int(match[1])
        elif self.rank is not None and statement == "{":
            self.in_block = True
        elif self.rank is None and (match := _RANK.fullmatch(statement)):
            self.rank, self.in_block = self._rank(match[1]), bool(match[2])
            if self.rank in self.ranks_seen:
                raise InputError(f"rank {self.rank} has a block already; merge the two")
            self.ranks_seen.add(self.rank)
        else:
            raise InputError(f"expected `rank N {{`, not {statement[:60]!r}")

    def _rank(self, text: str) -> int:
        if (rank := int(text)) >= self.ranks:
            raise InputError(f"there is no rank {rank}, as num_ranks is {self.ranks}")
        return rank

    def _operation(
        self, line: int, label: str, calc: str, sent: str, posted: str, peer: str, tag: str, cpu: str, nic: str
    ) -> None:
        units = int(cpu or 0), int(nic or 0)
        if (cpu or nic) and max(units) >= MAX_UNITS:
            raise InputError(f"cpu and nic must be below {MAX_UNITS}")
        if calc:
            if nic:
                raise InputError("a calc uses no nic; leave it out")
            amount = int(calc) / 1e9
            kind = CALC if amount else WAIT
        elif sent:
            if "-1" in (peer, tag):
                raise InputError("only a recv may have -1 as its peer or tag")
            kind, amount = SEND, float(sent)
        else:
            kind, amount = RECV, math.inf  # the send alone gives the size
        function = _FUNCTION_NUMBERS[kind]
        other = self._rank(peer) if peer else 0
        row = self.operations.add(
            (kind, function, True, self.rank, 0, line, amount, other, int(tag or 0), 0, *units, 0, 0)
        )
        if label and self.labels.setdefault(label, row) != row:
            raise InputError(f"rank {self.rank} has the label {label[:60]} already; rename one")


def goal_text(trace: Trace, comment: str) -> str:
    """Of a trace of seconds, messages and waits. A wait is a `calc 0` that requires its requests."""
    blocks = [f"num_ranks {trace.ranks}\n// {comment}\n"]
    for rank, (operations, dependencies) in enumerate(trace.linked().by_rank()):
        lines = [f"rank {rank} {{"]
        for label, (kind, amount, peer, tag, cpu) in enumerate(
            operations[["kind", "amount", "peer", "tag", "cpu"]].tolist()
        ):
            on = f" cpu {cpu}" if cpu else ""
            if kind in (SEND, RECV):
                verb, way = ("send", "to") if kind == SEND else ("recv", "from")
                lines.append(f"l{label}: {verb} {amount:.0f}b {way} {peer} tag {tag}{on}")
            else:
                lines.append(f"l{label}: calc {amount * 1e9:.0f}{on}")
        for before, after, at_start in dependencies.tolist():
            lines.append(f"l{after} {'irequires' if at_start else 'requires'} l{before}")
        blocks.append("\n".join([*lines, "}\n"]))
    return "\n".join(blocks)
