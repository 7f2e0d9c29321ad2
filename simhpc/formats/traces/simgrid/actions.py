"""What the numbers of each line of a SimGrid trace mean. Lines of one form are read together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.forms import (
    ANY_SOURCE,
    ANY_TAG,
    BYTE,
    COLLECTIVE_TAGS,
    DOUBLE,
    PROC_NULL,
    TYPE_BYTES,
    UNDEFINED,
    UNKNOWN,
    WITHOUT_EFFECT,
    blocking,
    places_of_arguments,
)
from simhpc.formats.traces.simgrid.lines import Lines
from simhpc.formats.traces.simgrid.requests import ALL
from simhpc.program.mpi_record import MAX_BYTES
from simhpc.program.sorting import grouped, numbered
from simhpc.program.trace import ANY, NO_TAG
from simhpc.program.trace.table import Table

Floats = NDArray[np.float64]
Rows = NDArray[np.int32]

ACTION = np.dtype(
    [
        ("sent", np.float64),  # bytes
        ("received", np.float64),
        ("work", np.float64),  # flops or seconds
        ("destination", np.int32),
        ("source", np.int32),
        ("root", np.int32),
        ("tag", np.int64),  # of a waitall, its count
        ("sizes", np.int32),  # the line's row in `sizes`
    ]
)
# By a datatype's code. The last stands for all that are unknown.
_TYPE_BYTES = np.array([TYPE_BYTES.get(code, UNKNOWN) for code in range(max(TYPE_BYTES) + 2)])


class Actions(NamedTuple):
    table: Table  # a row for each line
    sizes: Floats  # bytes, with a column for each rank


def actions_of(lines: Lines, ranks: int) -> Actions:
    table, sizes, listed = Table(ACTION, len(lines.table)), [np.zeros((1, ranks))], 1
    # After an `init` with an argument, a rank's counts are of doubles.
    inits = np.flatnonzero(lines.has_action("init") & (lines.table["arguments"] > 0))
    doubles_from = np.full(ranks, len(table))
    np.minimum.at(doubles_from, lines.table["rank"][inits], inits)
    for name, rows in _alike(lines):
        default_type = np.where(rows > doubles_from[lines.table["rank"][rows]], np.int8(DOUBLE), np.int8(BYTE))
        for column, values in _Form(lines, rows, name, ranks, default_type).columns():
            if column == "sizes":
                sizes.append(values)
                values, listed = listed + np.arange(len(rows)), listed + len(rows)
            table[column][rows] = values
    return Actions(table, np.concatenate(sizes))


def _alike(lines: Lines) -> Iterator[tuple[str, Rows]]:
    """Each action that has an effect, with lines that give it the same arguments."""
    table = lines.table
    form, forms = numbered(table["arguments"] * np.int64(len(lines.actions)) + table["action"])
    starts, order = grouped(form.astype(np.int32), len(forms))
    for rows in np.split(order, starts[1:-1]):
        name = lines.actions[table["action"][rows[0]]]
        if blocking(name) == "reducescatter":
            is_block = _is_block(lines, rows)
            yield from ((name, own) for own in (rows[is_block], rows[~is_block]) if len(own))
        elif name not in WITHOUT_EFFECT:
            yield name, rows


def _is_block(lines: Lines, rows: Rows) -> NDArray[np.bool_]:
    """SMPI writes MPI_Reduce_scatter_block as one 0 for each element of a block, and then the datatype."""
    count = lines.table["arguments"][rows[0]]
    return ~lines.numbers[lines.table["first"][rows, None] + np.arange(count - 1)].any(axis=1) & (count > 0)


class _Form:
    """Some lines with the same action and arguments. Each method gives a value for each of them."""

    def __init__(self, lines: Lines, rows: Rows, name: str, ranks: int, default_type: NDArray[np.int8]) -> None:
        self._lines, self._rows, self._ranks, self._default_type = lines, rows, ranks, default_type
        self._called, self._name = name, blocking(name)
        self._first, count = lines.table["first"][rows], int(lines.table["arguments"][rows[0]])
        self._block = None
        if self._name == "reducescatter" and _is_block(lines, rows[:1])[0]:
            self._block, self._places = count - 1, {"type": count - 1}
            return
        try:
            self._places = places_of_arguments(self._name, count, ranks)
        except InputError as error:
            raise lines.error(lines.table["line"][rows[0]], str(error)) from None

    def columns(self) -> Iterator[tuple[str, Any]]:
        """Of the table of actions."""
        name, given = self._name, self._places
        if name == "waitall":
            counts = self._whole("count") if given else np.full(1, ALL)
            self._refuse(counts < 0, counts, lambda value: f"waitall cannot have {value} requests")
            yield "tag", counts
            return
        yield "tag", (tag := self._tag())
        if name in ("wait", "test"):
            is_named = ~np.isin(tag, list(COLLECTIVE_TAGS.values()))
            yield "destination", np.where(is_named, self._destination("destination", is_named), ANY)
            yield "source", np.where(is_named, self._source("source", is_named), ANY)
        elif name in ("recv", "irecv"):
            yield "received", self._buffer("count", "type")
            yield "source", self._source("peer")
        elif name == "sendrecv":
            yield "sent", self._size(self._number("count"), "type")
            yield "received", self._buffer("count2", "type2")
            yield "destination", self._destination("destination")
            yield "source", self._source("source")
        else:
            yield from self._other_columns()

    def _other_columns(self) -> Iterator[tuple[str, Any]]:
        name, given = self._name, self._places
        for key in given.keys() & {"flops", "seconds"}:
            yield "work", (work := self._number(key))
            self._refuse(work < 0, work, lambda value: f"{name} cannot take {value:g}; give 0 or more")
        for column, key, type_key in ("sent", "count", "type"), ("received", "count2", "type2"):
            if key in given:
                yield column, self._size(self._number(key), type_key)
        if self._block is not None:
            yield "sizes", self._size(np.full((self._ranks, len(self._rows)), float(self._block)), "type").T
        elif "P" in given:
            counts = self._lines.numbers[self._first + given["P"] + np.arange(self._ranks)[:, None]]
            yield "sizes", self._size(counts, "type2" if name in ("gatherv", "allgatherv") else "type").T
        if "peer" in given:
            yield "destination", self._destination("peer")
        if "root" in given:
            yield "root", self._rank("root", ())

    def _refuse(self, wrong: NDArray[np.bool_], values: NDArray[Any], message: Callable[[Any], str]) -> None:
        """The last axis is that of the lines."""
        if wrong.any():
            first = tuple(np.argwhere(wrong.T)[0])
            raise self._lines.error(self._lines.table["line"][self._rows[first[0]]], message(values.T[first]))

    def _number(self, key: str) -> Floats:
        return self._lines.numbers[self._first + self._places[key]]

    def _whole(self, key: str, checked: Any = True) -> NDArray[np.int64]:
        values, what = np.where(checked, self._number(key), 0), f"the {key.rstrip('2')} of {self._name}"
        wrong = (values != np.floor(values)) | (np.abs(values) >= 2**53)
        self._refuse(wrong, values, lambda value: f"{what} must be a whole number, not {value:g}")
        return values.astype(np.int64)

    def _tag(self) -> Any:
        name = self._name
        if "tag" not in self._places:
            return NO_TAG if name == "sendrecv" else COLLECTIVE_TAGS.get(self._called, 0)
        given = self._whole("tag")
        tags = np.where(given == ANY_TAG, ANY, given)
        wrong = tags < (0 if name.endswith("send") else ANY)
        if name in ("wait", "test"):
            wrong &= ~np.isin(tags, list(COLLECTIVE_TAGS.values()))
        self._refuse(wrong, given, lambda value: f"{name} cannot have the tag {value}")
        return tags

    def _size(self, counts: Floats, key: str) -> Floats:
        """MPI ignores many of its arguments, so a datatype that is unknown may do no harm."""
        codes = self._whole(key) if key in self._places else self._default_type
        sizes = np.where(counts == 0, 0, counts * _TYPE_BYTES[codes.clip(-1, len(_TYPE_BYTES) - 1)])
        wrong = ~np.isnan(sizes) & ((counts != np.floor(counts)) | (sizes < 0) | (sizes >= MAX_BYTES))
        self._refuse(wrong, counts, lambda value: f"a count must be a whole number for 0 to 2**50 bytes, not {value:g}")
        return sizes

    def _buffer(self, key: str, type_key: str) -> Floats:
        counts = self._number(key)
        return np.where(counts < 0, UNKNOWN, self._size(counts.clip(0), type_key))

    def _rank(self, key: str, special: tuple[int, ...], checked: Any = True) -> NDArray[np.int64]:
        values, known = self._whole(key, checked), f"the trace has ranks 0 to {self._ranks - 1}"
        wrong = (values < 0) | (values >= self._ranks)
        wrong[wrong] = ~np.isin(values[wrong], special)
        self._refuse(wrong, values, lambda value: f"{self._name} names rank {value}, and {known}")
        return values

    def _source(self, key: str, checked: Any = True) -> NDArray[np.int64]:
        values = self._rank(key, (ANY, UNDEFINED, ANY_SOURCE, PROC_NULL), checked)
        return np.where((values == UNDEFINED) | (values == ANY_SOURCE), ANY, values)

    def _destination(self, key: str, checked: Any = True) -> NDArray[np.int64]:
        values = self._rank(key, (UNDEFINED, PROC_NULL), checked)
        return np.where(values >= 0, values, PROC_NULL)
