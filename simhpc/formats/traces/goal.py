"""GOAL, the schedule language of LogGOPSim (Hoefler, Schneider and Lumsdaine, 2010). See docs/reference/traces.md."""

import math
import re
from collections.abc import Iterator
from io import StringIO

import numpy as np

from simhpc.errors import InputError
from simhpc.program.trace import (
    CALC,
    DEPENDENCY,
    MAX_OPERATIONS,
    MAX_RANKS,
    OPERATION,
    RECV,
    SEND,
    WAIT,
    Rows,
    Trace,
)

FUNCTIONS = ("calc", "send", "recv", "wait")
MAX_UNITS = 256  # CPUs or NICs of a rank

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
    reader, number = _Reader(), 0
    try:
        for number, statement in _statements(text):
            reader.read(statement, number)
        if reader.rank is not None:
            raise InputError(f"the block of rank {reader.rank} never ends; close it with }}")
    except InputError as error:
        raise InputError(f"{name}, line {number}: {error}") from None
    if not reader.operations.count:
        raise InputError(f"{name} has no operation; GOAL gives `num_ranks N`, and then `rank 0 {{ ... }}` for each")
    tables = reader.operations.table(), reader.dependencies.table()
    return Trace(reader.ranks, *tables, FUNCTIONS, False, files=[name], waits_receive=False)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    def blank(comment: re.Match[str]) -> str:
        unclosed = comment[0].startswith("/*") and not comment[0][2:].endswith("*/")
        return "\n".join(["/*" if unclosed else " ", *[""] * comment[0].count("\n")])

    for number, line in enumerate(StringIO(_COMMENT.sub(blank, text)), start=1):
        for part in (
            line.replace("{", "{\n").replace("}", "\n}\n").split("\n") if "{" in line or "}" in line else (line,)
        ):
            if statement := part.strip():
                yield number, statement


class _Reader:
    def __init__(self) -> None:
        self.operations, self.dependencies = Rows(OPERATION), Rows(DEPENDENCY)
        self.ranks, self.is_open = 0, False
        self.rank: int | None = None
        self.labels: dict[str, int] = {}
        self.seen: set[int] = set()

    def read(self, statement: str, line: int) -> None:
        if "/*" in statement:
            raise InputError("this comment never ends; close it with */")
        if not self.is_open:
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
            self.rank, self.is_open, self.labels = None, False, {}
        else:
            raise InputError(f"cannot replay {statement[:60]!r}; expected {_FORMS}")

    def _outside(self, statement: str) -> None:
        if not self.ranks:
            if not (match := _NUM_RANKS.fullmatch(statement)) or not 1 <= int(match[1]) <= MAX_RANKS:
                raise InputError(f"expected `num_ranks N` with N from 1 to {MAX_RANKS:,}, not {statement[:60]!r}")
            self.ranks = int(match[1])
        elif self.rank is not None and statement == "{":
            self.is_open = True
        elif self.rank is None and (match := _RANK.fullmatch(statement)):
            self.rank, self.is_open = self._rank(match[1]), bool(match[2])
            if self.rank in self.seen:
                raise InputError(f"rank {self.rank} has a block already; merge the two")
            self.seen.add(self.rank)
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
            kind, function, amount = (CALC, 0, int(calc) / 1e9) if int(calc) else (WAIT, 3, 0.0)
        elif sent:
            if "-1" in (peer, tag):
                raise InputError("only a recv may have -1 as its peer or tag")
            kind, function, amount = SEND, 1, float(sent)
        else:
            kind, function, amount = RECV, 2, math.inf  # the send alone gives the size
        other = self._rank(peer) if peer else 0
        row = self.operations.add((kind, function, True, self.rank, 0, line, amount, other, int(tag or 0), 0, *units))
        if row >= MAX_OPERATIONS:
            raise InputError(f"a trace may have {MAX_OPERATIONS:,} operations; record fewer steps")
        if label and self.labels.setdefault(label, row) != row:
            raise InputError(f"rank {self.rank} has the label {label[:60]} already; rename one")


def goal_text(trace: Trace, comment: str) -> str:
    """Of a trace of seconds, messages and waits. A wait is a `calc 0` that requires its requests."""
    trace = trace.by_rank().linked()
    rows, links = trace.operations, trace.dependencies
    links = links[np.argsort(links["after"], kind="stable")]
    starts = np.searchsorted(rows["rank"], np.arange(trace.ranks + 1)).tolist()
    link_starts = np.searchsorted(links["after"], starts).tolist()
    blocks = [f"num_ranks {trace.ranks}\n// {comment}\n"]
    for rank in range(trace.ranks):
        first, lines = starts[rank], [f"rank {rank} {{"]
        own = rows[first : starts[rank + 1]][["kind", "amount", "peer", "tag"]]
        for label, (kind, amount, peer, tag) in enumerate(own.tolist()):
            if kind in (SEND, RECV):
                verb, way = ("send", "to") if kind == SEND else ("recv", "from")
                lines.append(f"l{label}: {verb} {amount:.0f}b {way} {peer} tag {tag}")
            else:
                lines.append(f"l{label}: calc {amount * 1e9:.0f}")
        for before, after, at_start in links[link_starts[rank] : link_starts[rank + 1]].tolist():
            lines.append(f"l{after - first} {'i' * at_start}requires l{before - first}")
        blocks.append("\n".join([*lines, "}\n"]))
    return "\n".join(blocks)
