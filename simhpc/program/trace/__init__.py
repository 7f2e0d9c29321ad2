"""A trace: every operation of every rank, one row each, and which must follow which. It knows no machine."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi_record import CallPath, Collective
from simhpc.program.sorting import numbered
from simhpc.program.trace.table import Table

ANY = -1  # source or tag
NO_TAG = -2  # the message had a tag, but the trace doesn't record it
COLLECTIVE_CONTEXT = -1
FlopRate = float | Literal["peak"]  # flops a second, or the peak of the core that runs them

# SEND and RECV only start a transfer. A HUB is a collective in the routers, and belongs to no rank's order.
CALC, FLOPS, SEND, RECV, WAIT, HUB, COLLECTIVE = range(7)

OPERATION = np.dtype(
    [
        ("kind", np.int8),
        ("function", np.int32),
        ("is_call", np.bool_),  # whether it counts as a call of its function
        ("rank", np.int32),
        ("file", np.int32),
        ("line", np.int32),
        ("amount", np.float64),  # seconds, flops or bytes; of a receive, the most that it takes
        ("peer", np.int32),  # of a COLLECTIVE, its place in `collectives`
        ("tag", np.int64),
        ("context", np.int32),
        ("cpu", np.int16),
        ("nic", np.int16),
        ("strand", np.int32),  # if not 0, it is in order only with the rest of its strand; negative in the background
        ("region", np.int32),  # the place in `regions` of the functions that its own is called from
    ]
)
# `after` may start when `before` has finished, or `at_start`, when that has started.
DEPENDENCY = np.dtype([("before", np.int32), ("after", np.int32), ("at_start", np.bool_)])


@dataclass(frozen=True, eq=False)
class Trace:
    ranks: int
    operations: Table
    dependencies: Table
    functions: Sequence[str]
    # As in MPI, a rank's operations start one after another, and `dependencies` only lead from requests to waits,
    # and into and out of strands.
    in_order: bool
    collectives: Sequence[Collective] = ()
    files: Sequence[str] = ()
    waits_receive: bool = True  # whether a receive costs its time in the wait for it, rather than on arrival
    cold: bool = False  # whether real work runs between the messages, and pushes MPI out of the caches
    flop_rate: FlopRate | None = None  # at which seconds of work were turned into FLOPS, if that is known
    matching_included: bool = False  # whether its work includes the cost of matching, as an export's does
    notes: Sequence[str] = ()  # on what the files left open
    regions: Sequence[CallPath] = ((),)

    def place(self, operation: int) -> str:
        row = self.operations.row(operation)
        return f"{self.files[row['file']]}, line {row['line']}" if row["line"] else self.files[row["file"]]

    def call_paths(self) -> tuple[list[CallPath], NDArray[np.int32]]:
        """The path of each pair of a region and a function that occurs, and each operation's place among those."""
        width = len(self.functions)
        numbers, pairs = numbered(self.operations["region"] * np.int64(width) + self.operations["function"])
        paths = [(*self.regions[pair // width], self.functions[pair % width]) for pair in pairs.tolist()]
        return paths, numbers.astype(np.int32)

    def is_kind(self, *kinds: int) -> NDArray[np.bool_]:
        return np.logical_or.reduce([self.operations["kind"] == kind for kind in kinds])

    def in_function(self, prefix: str | tuple[str, ...]) -> NDArray[np.bool_]:
        """Whether each operation is in a function whose name starts like this."""
        matches = np.array([name.startswith(prefix) for name in self.functions], bool)
        return matches[self.operations["function"]] if matches.any() else np.zeros(len(self.operations), bool)

    def work_seconds(self) -> NDArray[np.float64]:
        """How long each operation takes, apart from messages."""
        return np.where(self.is_kind(CALC, HUB, WAIT), self.operations["amount"], 0.0)

    def own_seconds(self) -> NDArray[np.float64]:
        """The same without what is MPI's."""
        return np.where(self.is_kind(CALC, HUB, WAIT) & ~self.in_function("MPI_"), self.operations["amount"], 0.0)

    def reordered(self, order: NDArray[np.intp]) -> "Trace":
        new_row = np.empty(len(order), np.int32)
        new_row[order] = np.arange(len(order))
        dependencies = self.dependencies.copy("before", "after")
        for end in "before", "after":
            dependencies[end] = new_row[dependencies[end]]
        return replace(self, operations=self.operations[order], dependencies=dependencies)

    def by_rank(self, *columns: str) -> Iterator[tuple[list[tuple], list[tuple]]]:
        """These columns of each rank's operations, and the dependencies among them, in which its first is row 0."""
        trace = self.reordered(np.argsort(self.operations["rank"], kind="stable"))
        rows, links = trace.operations, trace.dependencies[np.argsort(trace.dependencies["after"], kind="stable")]
        starts = np.searchsorted(rows["rank"], np.arange(self.ranks + 1))
        for (start, end), (first, last) in zip(
            pairwise(starts), pairwise(np.searchsorted(links["after"], starts)), strict=True
        ):
            own = links["before"][first:last] - start, links["after"][first:last] - start, links["at_start"][first:last]
            yield _tuples(rows[name][start:end] for name in columns), _tuples(own)

    def linked(self) -> "Trace":
        """The same trace, with each rank's order stated as dependencies."""
        if not self.in_order:
            return self
        kind, sequence = self.operations["kind"], self._sequences()
        order = np.argsort(sequence, kind="stable")
        order = order[kind[order] != HUB]
        same = sequence[order[1:]] == sequence[order[:-1]]
        before, after = order[:-1][same], order[1:][same]
        chain = dependencies_of(before, after, self.is_kind(SEND, RECV)[before])
        return replace(self, dependencies=Table.concatenate([chain, self.dependencies]), in_order=False)

    def in_sequence(self) -> "Trace":
        """For a reader that knows no strands: what is in the background comes just before the wait for it."""
        import pandas as pd

        strand, before, after = self.operations["strand"], self.dependencies["before"], self.dependencies["after"]
        leaves = (strand[before] < 0) & (strand[before] != strand[after])
        wait = np.full(len(strand), np.nan)
        wait[before[leaves]] = after[leaves] - 0.5
        moved = pd.Series(wait).groupby(self._sequences()).bfill().to_numpy()
        return self.reordered(np.argsort(np.where(strand < 0, moved, np.arange(len(strand))), kind="stable"))

    def with_progress_cpu(self) -> "Trace":
        """What is in the background gets a CPU of its own."""
        operations = self.operations.copy("cpu")
        operations["cpu"][operations["strand"] < 0] = 1
        return replace(self, operations=operations)

    def _sequences(self) -> NDArray[np.int64]:
        """A number for each operation, which it shares with those of the same rank and strand."""
        return self.operations["strand"].astype(np.int64) * self.ranks + self.operations["rank"]


def dependencies_of(before: Any, after: Any, at_start: Any = False) -> Table:
    return Table(DEPENDENCY, len(before), {"before": before, "after": after, "at_start": at_start})


def _tuples(columns: Iterable[NDArray[Any]]) -> list[tuple]:
    return list(zip(*(column.tolist() for column in columns), strict=True))
