"""GOAL's grammar, compiled. A statement is split into words, and then read as one of its few forms."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, record_type
from simhpc.formats.traces.characters import MINUS, NEWLINE, ZERO, Text, code_of, coded, is_blank, is_digit, is_letter
from simhpc.formats.traces.tables import MAX_RANKS
from simhpc.program.sorting import hashed
from simhpc.program.trace import ANY, CALC, DEPENDENCY, OPERATION, RECV, SEND, WAIT

MAX_UNITS = 256  # CPUs or NICs of a rank
MOST_WORDS = 14  # one more than any statement has
NO_RANK = NO_ROW = -1
OPENING, CLOSING, COLON, UNDERSCORE = b"{}:_"

# What can be wrong with a statement
FINE, NO_NUM_RANKS, NO_BLOCK, SECOND_BLOCK, UNKNOWN_RANK, UNKNOWN_LABEL, SECOND_LABEL = range(7)
UNKNOWN_FORM, MANY_UNITS, CALC_ON_NIC, SEND_TO_ANY = range(7, 11)

_NUM_RANKS, _RANK, _REQUIRES, _IREQUIRES = map(code_of, ("num_ranks", "rank", "requires", "irequires"))
_CALC, _SEND, _RECV, _BYTES, _TO, _FROM = map(code_of, ("calc", "send", "recv", "b", "to", "from"))
_TAG, _CPU, _NIC = map(code_of, ("tag", "cpu", "nic"))

i64 = np.int64
NAME, NUMBER, MARK, END = range(4)
WORD = record_type(kind=i64, value=i64, start=i64, end=i64)  # its value is a name's code, a number or a character
LABEL = record_type(start=i64, end=i64)
ROW = record_type(
    **{name: OPERATION[name].type for name in ("amount", "tag", "rank", "line", "peer", "cpu", "nic", "kind")}
)
STATE = record_type(
    ranks=i64,
    rank=i64,  # whose block is being read
    in_block=np.bool_,  # whether its opening brace has come
    line=i64,
    last_line=i64,  # that had a statement
    # The rows that this text has given so far, and the first of the present block
    operations=i64,
    dependencies=i64,
    first_of_block=i64,
    # The statement in the text, and the word that a fault is in
    start=i64,
    end=i64,
    word=i64,
)


class Reader(NamedTuple):
    state: Any
    has_block: NDArray[np.bool_]  # for each rank
    words: Any
    operations: Any
    dependencies: Any
    labels: Any  # of each operation
    labelled: NDArray[np.int32]  # a hash table of operations. Those of earlier blocks count as empty slots.

    @classmethod
    def of(cls, state: Any, has_block: NDArray[np.bool_], statements: int) -> "Reader":
        """For a text of at most so many `statements`."""
        state.operations = state.dependencies = 0
        tables = (np.recarray(statements, dtype) for dtype in (ROW, DEPENDENCY, LABEL))
        labelled = np.full(2 << statements.bit_length(), NO_ROW, np.int32)
        return cls(state, has_block, np.zeros(MOST_WORDS + 1, WORD).view(np.recarray), *tables, labelled)  # type: ignore[call-arg]


@hot_kernel
def read_statements(text: Text, reader: Reader, earlier_rows: int) -> int:
    """Fill the reader's tables. It stops at the first fault, and returns that."""
    state, words, position = reader.state[0], reader.words, 0
    while position < len(text):
        state.start = position
        state.end = position = _split(text, position, words)
        if words[0].kind != END:
            state.last_line, fault = state.line, FINE
            if not state.in_block:
                fault = _outside(reader)
            elif _is_mark(words[0], CLOSING):
                state.rank, state.in_block = NO_RANK, False
            elif _is_name(words[1], _REQUIRES) or _is_name(words[1], _IREQUIRES):
                fault = _dependency(text, reader, earlier_rows)
            else:
                fault = _operation(text, reader)
            if fault:
                return fault
        if text[position] == NEWLINE:
            position, state.line = position + 1, state.line + 1
    return FINE


@jit_inline
def _split(text: Text, position: int, words: Any) -> int:
    """Note the words of the next statement, and return where it ends: at a line break, after { or around }."""
    count = 0
    while True:
        while is_blank(text[position]):
            position += 1
        byte, word = as_int64(text[position]), words[count]
        if byte == NEWLINE or (byte == CLOSING and count):
            break
        word.start, kind, value = position, MARK, 0
        if is_letter(byte):
            while is_letter(byte) or is_digit(byte) or byte == UNDERSCORE:
                kind, value, position = NAME, coded(value, byte), position + 1
                byte = as_int64(text[position])
        elif is_digit(byte):
            while is_digit(byte):
                kind, value, position = NUMBER, value % 10**17 * 10 + byte - ZERO, position + 1
                byte = as_int64(text[position])
        elif byte == MINUS and text[position + 1] == ZERO + 1:
            kind, value, position = NUMBER, ANY, position + 2
        else:
            value, position = byte, position + 1
        word.kind, word.value, word.end = kind, value, position
        count = min(count + 1, MOST_WORDS)
        if kind == MARK and (value == OPENING or value == CLOSING):  # noqa: SIM109
            break
    words[count].kind = words[max(count, 1)].kind = END
    return position


@jit_inline
def _is_name(word: Any, code: int) -> bool:
    return word.kind == NAME and word.value == code


@jit_inline
def _is_mark(word: Any, byte: int) -> bool:
    return word.kind == MARK and word.value == byte


@jit_inline
def _is_number(word: Any, digits: int, least: int) -> bool:
    return word.kind == NUMBER and word.end - word.start <= digits and word.value >= least


@jit_inline
def _outside(reader: Reader) -> int:
    """`num_ranks N`, and then `rank N {` for each block. The brace may have its own line."""
    state, words = reader.state[0], reader.words
    has_number = _is_number(words[1], 9, 0)
    if not state.ranks:
        if not (_is_name(words[0], _NUM_RANKS) and has_number and words[2].kind == END):
            return NO_NUM_RANKS
        state.ranks = words[1].value
        return FINE if 1 <= state.ranks <= MAX_RANKS else NO_NUM_RANKS
    if state.rank != NO_RANK:
        state.in_block = _is_mark(words[0], OPENING)
        return FINE if state.in_block else NO_BLOCK
    if not (_is_name(words[0], _RANK) and has_number and (words[2].kind == END or _is_mark(words[2], OPENING))):
        return NO_BLOCK
    state.rank, state.in_block, state.first_of_block = words[1].value, words[2].kind != END, state.operations
    if state.rank >= state.ranks:
        state.word = 1
        return UNKNOWN_RANK
    if reader.has_block[state.rank]:
        return SECOND_BLOCK
    reader.has_block[state.rank] = True
    return FINE


@jit_inline
def _dependency(text: Text, reader: Reader, earlier_rows: int) -> int:
    """`a requires b` or `a irequires b`."""
    state, words = reader.state[0], reader.words
    if not (words[0].kind == NAME and words[2].kind == NAME and words[3].kind == END):
        return UNKNOWN_FORM
    after, before = reader.labelled[_slot(text, reader, words[0])], reader.labelled[_slot(text, reader, words[2])]
    if min(before, after) < state.first_of_block:
        state.word = 2 if before < state.first_of_block else 0
        return UNKNOWN_LABEL
    row = reader.dependencies[state.dependencies]
    row.before, row.after, row.at_start = earlier_rows + before, earlier_rows + after, words[1].value == _IREQUIRES
    state.dependencies += 1
    return FINE


@jit_inline
def _operation(text: Text, reader: Reader) -> int:
    """`[label:] calc N`, `send Nb to R [tag T]` or `recv Nb from R [tag T]`, and then `[cpu C] [nic K]`."""
    state, words = reader.state[0], reader.words
    has_label = words[0].kind == NAME and _is_mark(words[1], COLON)
    at = 2 if has_label else 0
    verb, size = words[at], words[at + 1]
    is_send, peer, tag = _is_name(verb, _SEND), 0, 0
    if _is_name(verb, _CALC) and _is_number(size, 18, 0):
        kind, amount, at = CALC if size.value else WAIT, size.value / 1e9, at + 2
    elif (
        (is_send or _is_name(verb, _RECV))
        and _is_number(size, 15, 0)
        and _is_name(words[at + 2], _BYTES)
        and _is_name(words[at + 3], _TO if is_send else _FROM)
        and _is_number(words[at + 4], 9, ANY)
    ):
        kind, amount = (SEND, float(size.value)) if is_send else (RECV, math.inf)  # the send alone gives the size
        state.word, peer = at + 4, words[at + 4].value
        tag, at = _option(words, at + 5, _TAG, 18, ANY)
    else:
        return UNKNOWN_FORM
    cpu, after_cpu = _option(words, at, _CPU, 9, 0)
    nic, at = _option(words, after_cpu, _NIC, 9, 0)
    if words[at].kind != END:
        return UNKNOWN_FORM
    if max(cpu, nic) >= MAX_UNITS:
        return MANY_UNITS
    if at > after_cpu and verb.value == _CALC:
        return CALC_ON_NIC
    if is_send and min(peer, tag) == ANY:
        return SEND_TO_ANY
    if peer >= state.ranks:
        return UNKNOWN_RANK

    if has_label:
        slot, label = _slot(text, reader, words[0]), reader.labels[state.operations]
        if reader.labelled[slot] >= state.first_of_block:
            state.word = 0
            return SECOND_LABEL
        reader.labelled[slot], label.start, label.end = state.operations, words[0].start, words[0].end
    row = reader.operations[state.operations]
    row.kind, row.rank, row.line, row.amount = kind, state.rank, state.line, amount
    row.peer, row.tag, row.cpu, row.nic = peer, tag, cpu, nic
    state.operations += 1
    return FINE


@jit_inline
def _option(words: Any, at: int, name: int, digits: int, least: int) -> tuple[int, int]:
    """Its value, which is 0 if it isn't there, and the place of the next word."""
    if _is_name(words[at], name) and _is_number(words[at + 1], digits, least):
        return words[at + 1].value, at + 2
    return 0, at


@jit_inline
def _slot(text: Text, reader: Reader, word: Any) -> int:
    """Where `labelled` has the operation with this label, or else has room for it."""
    mask, length = len(reader.labelled) - 1, word.end - word.start
    slot = hashed(word.value) & mask
    while reader.labelled[slot] >= reader.state[0].first_of_block:
        label, same = reader.labels[reader.labelled[slot]], 0
        if label.end - label.start == length:
            while same < length and text[label.start + same] == text[word.start + same]:
                same += 1
            if same == length:
                break
        slot = slot + 1 & mask
    return slot
