"""Reading GOAL a few blocks at a time. `statements.py` has the grammar."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from simhpc.compiled import records
from simhpc.errors import InputError
from simhpc.formats.traces.characters import NEWLINE, Text, as_text, quoted
from simhpc.formats.traces.goal import statements
from simhpc.formats.traces.goal.statements import CLOSING, MAX_UNITS, NO_RANK, Reader, read_statements
from simhpc.formats.traces.tables import MAX_RANKS, GrowingTable, check_operations
from simhpc.program.trace import CALC, DEPENDENCY, OPERATION, RECV, SEND, WAIT, Trace
from simhpc.program.trace.table import Table

FUNCTIONS = {CALC: "calc", SEND: "send", RECV: "recv", WAIT: "wait"}  # by the kind of operation

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_START = re.compile(r"^\s{0,80}(?:num_ranks\s|rank\s{1,80}\d+\s{0,80}\{)", re.IGNORECASE | re.ASCII | re.MULTILINE)
_FORMS = "`calc N`, `send Nb to R`, `recv Nb from R` (then tag, cpu, nic), `a requires b`, `a irequires b` or `}`"
_FAULTS = {
    statements.NO_NUM_RANKS: f"expected `num_ranks N` with N from 1 to {MAX_RANKS:,}, not {{statement!r}}",
    statements.NO_BLOCK: "expected `rank N {{`, not {statement!r}",
    statements.SECOND_BLOCK: "rank {rank} has a block already; merge the two",
    statements.UNKNOWN_RANK: "there is no rank {word}, as num_ranks is {ranks}",
    statements.UNKNOWN_LABEL: "rank {rank} has no label {word!r}; define it first",
    statements.SECOND_LABEL: "rank {rank} has the label {word} already; rename one",
    statements.UNKNOWN_FORM: "cannot replay {statement!r}; expected {forms}",
    statements.MANY_UNITS: f"cpu and nic must be below {MAX_UNITS}",
    statements.CALC_ON_NIC: "a calc uses no nic; leave it out",
    statements.SEND_TO_ANY: "only a recv may have -1 as its peer or tag",
}


def is_goal(head: str) -> bool:
    return bool(_START.search(_COMMENT.sub("", head)))


def parse_goal(pieces: Iterable[str], name: str) -> Trace:
    """The `pieces` of its text end where lines do."""
    operations, dependencies = GrowingTable(OPERATION), GrowingTable(DEPENDENCY)
    state, has_block = records(statements.STATE, 1), np.zeros(MAX_RANKS, bool)
    state.line, state.rank = 1, NO_RANK
    for text in map(as_text, _whole_blocks(_without_comments(pieces))):
        ends = int(np.count_nonzero(text == NEWLINE) + np.count_nonzero(text == CLOSING))
        reader = Reader.of(state, has_block, min(ends, len(text) // len("calc 0")))
        if fault := read_statements(text, reader, operations.count):
            raise InputError(f"{name}, line {state[0].line}: {_message(fault, text, reader)}")
        operations.extend(_table(OPERATION, reader.operations[: state[0].operations]))
        dependencies.extend(_table(DEPENDENCY, reader.dependencies[: state[0].dependencies]))
        check_operations(operations.count, name)
        state.line -= 1  # for the line break that was added
    if (rank := state[0].rank) != NO_RANK:
        raise InputError(f"{name}, line {state[0].last_line}: the block of rank {rank} never ends; close it with }}")
    if not operations.count:
        raise InputError(f"{name} has no operation; GOAL gives `num_ranks N`, and then `rank 0 {{ ... }}` for each")
    rows = operations.finish()
    rows["is_call"] = True
    for number, kind in enumerate(FUNCTIONS):
        rows["function"][rows["kind"] == kind] = number
    tables, functions = (rows, dependencies.finish()), list(FUNCTIONS.values())
    return Trace(int(state[0].ranks), *tables, functions, in_order=False, files=[name], waits_receive=False)


def _table(dtype: np.dtype, rows: Any) -> Table:
    return Table(dtype, len(rows), {name: rows[name] for name in rows.dtype.names})


def _without_comments(pieces: Iterable[str]) -> Iterator[str]:
    unclosed = ""  # a comment that may end in the next piece
    for piece in pieces:
        if unclosed or "/" in piece:
            piece, mark, lines = _COMMENT.sub(_blanked, unclosed + piece).partition("/*")
            unclosed = mark + lines
        yield piece
    yield unclosed


def _blanked(comment: re.Match[str]) -> str:
    """What replaces a comment: its line breaks, and its opening mark if it never ends, for the parser to refuse."""
    unclosed = comment[0].startswith("/*") and not comment[0][2:].endswith("*/")
    return ("/*" if unclosed else " ") + "\n" * comment[0].count("\n")


def _whole_blocks(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, cut only where blocks end, since a label holds throughout its block."""
    begun: list[str] = []
    for piece in pieces:
        ending, brace, beginning = piece.rpartition("}")
        if brace:
            blocks, begun = "".join([*begun, ending, brace]), []
            yield blocks
        begun.append(beginning)
    yield "".join(begun)


def _message(fault: int, text: Text, reader: Reader) -> str:
    state = reader.state[0]
    statement, word = text[state.start : state.end], reader.words[state.word]
    if b"/*" in statement.tobytes():
        return "this comment never ends; close it with */"
    quotes = {"statement": quoted(statement), "word": quoted(text[word.start : word.end])}
    return _FAULTS[fault].format(**quotes, rank=state.rank, ranks=state.ranks, forms=_FORMS)
