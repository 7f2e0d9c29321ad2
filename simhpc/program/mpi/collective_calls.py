"""The collectives that an MPI workload calls. `nbytes` is one rank's block."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.program.mpi.calls import BasicCalls, Where, callers_line
from simhpc.program.mpi_record import MAX_BYTES, Collective, Strand, positions


class CollectiveCalls(BasicCalls):
    def barrier(self, *, where: Where = None) -> None:
        self._collective("MPI_Barrier", where, self._with_equal_blocks, 0, 0)

    def bcast(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> None:
        self._collective("MPI_Bcast", where, self._with_equal_blocks, nbytes, root)

    def reduce(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> None:
        self._collective("MPI_Reduce", where, self._with_equal_blocks, nbytes, root)

    def allreduce(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        self._collective("MPI_Allreduce", where, self._with_equal_blocks, nbytes, 0)

    def gather(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> None:
        self._collective("MPI_Gather", where, self._with_equal_blocks, nbytes, root)

    def scatter(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> None:
        self._collective("MPI_Scatter", where, self._with_equal_blocks, nbytes, root)

    def allgather(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        self._collective("MPI_Allgather", where, self._with_equal_blocks, nbytes, 0)

    def reduce_scatter(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        self._collective("MPI_Reduce_scatter_block", where, self._with_equal_blocks, nbytes, 0)

    def scan(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        self._collective("MPI_Scan", where, self._with_equal_blocks, nbytes, 0)

    def alltoall(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        """`nbytes` go to each member."""
        self._collective("MPI_Alltoall", where, self._with_equal_blocks, nbytes, 0)

    def allgatherv(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        """Each rank's block has a size of its own."""
        self._collective("MPI_Allgatherv", where, self._with_own_blocks, nbytes)

    def alltoallv(self, nbytes: ArrayLike, *, where: Where = None) -> None:
        """`nbytes[r, t]` go from world rank r to rank t of its communicator. Either axis may have length 1."""
        self._collective("MPI_Alltoallv", where, self._with_table, nbytes)

    # The non-blocking forms, which return a request

    def ibarrier(self, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ibarrier", where, self._with_equal_blocks, 0, 0)

    def ibcast(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ibcast", where, self._with_equal_blocks, nbytes, root)

    def ireduce(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ireduce", where, self._with_equal_blocks, nbytes, root)

    def igather(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> Strand:
        return self._start_collective("MPI_Igather", where, self._with_equal_blocks, nbytes, root)

    def iscatter(self, nbytes: ArrayLike, *, root: ArrayLike = 0, where: Where = None) -> Strand:
        return self._start_collective("MPI_Iscatter", where, self._with_equal_blocks, nbytes, root)

    def iallreduce(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Iallreduce", where, self._with_equal_blocks, nbytes, 0)

    def iallgather(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Iallgather", where, self._with_equal_blocks, nbytes, 0)

    def ireduce_scatter(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ireduce_scatter_block", where, self._with_equal_blocks, nbytes, 0)

    def iscan(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Iscan", where, self._with_equal_blocks, nbytes, 0)

    def ialltoall(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ialltoall", where, self._with_equal_blocks, nbytes, 0)

    def iallgatherv(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Iallgatherv", where, self._with_own_blocks, nbytes)

    def ialltoallv(self, nbytes: ArrayLike, *, where: Where = None) -> Strand:
        return self._start_collective("MPI_Ialltoallv", where, self._with_table, nbytes)

    def _collective(self, call: str, where: Where, record: Callable[..., None], *arguments: Any) -> None:
        with self._calling(call, where):
            record(call, *arguments)

    def _start_collective(self, call: str, where: Where, record: Callable[..., None], *arguments: Any) -> Strand:
        with self._calling(call, where), self._recorder.strand(call, callers_line(), background=True) as strand:
            record(call, *arguments)
        return strand

    def _with_equal_blocks(self, call: str, nbytes: ArrayLike = 0, root: ArrayLike = 0) -> None:
        recorder = self._recorder
        ranks = recorder.ranks()
        all_sizes = recorder.sizes(call, nbytes, ranks)
        all_roots = recorder.integers(f"{call}: a root", root, ranks)
        for members in self._callers():
            places = positions(ranks, members)
            sizes, roots = all_sizes[places], all_roots[places]
            for name, given in ("size", sizes), ("root", roots):
                if len(differing := np.argwhere(given != given[:, :1])):
                    row, column = differing[0]
                    raise InputError(
                        f"{call}: rank {members[row, 0]} gives {name} {given[row, 0]}, and rank "
                        f"{members[row, column]} gives {given[row, column]}; a communicator must agree on it"
                    )
            if not 0 <= roots.min() <= roots.max() < members.shape[1]:
                raise InputError(f"{call}: the root must be from 0 to {members.shape[1] - 1}")
            # Communicators with the same size and root share one operation.
            kinds, kind_of = np.unique(np.stack([sizes[:, 0], roots[:, 0]], axis=1), axis=0, return_inverse=True)
            for number, (size, own_root) in enumerate(kinds.tolist()):
                alike = members if len(kinds) == 1 else members[kind_of == number]
                recorder.add(Collective(call, alike, size, own_root, recorder.path[:-1]))

    def _with_own_blocks(self, call: str, nbytes: ArrayLike) -> None:
        ranks, blocks = self._recorder.ranks(), np.zeros(self._recorder.size)
        blocks[ranks] = self._recorder.sizes(call, nbytes, ranks)
        for members in self._callers():
            self._recorder.add(Collective(call, members, blocks, callers=self._recorder.path[:-1]))

    def _with_table(self, call: str, nbytes: ArrayLike) -> None:
        table = self._table(call, nbytes, int(self._sizes.max()), "target")
        for members in self._callers():
            self._recorder.add(Collective(call, members, table, callers=self._recorder.path[:-1]))

    def _table(self, call: str, nbytes: ArrayLike, columns: int, column: str) -> NDArray[np.float64]:
        """Sizes with a row for each world rank. Either axis may have length 1."""
        name, world = call.removeprefix("MPI_").lower(), self._recorder.size
        try:
            table = np.array(nbytes, dtype=np.float64)
        except (TypeError, ValueError):
            raise InputError(f"{name} takes a table of numbers, not {nbytes!r:.40}") from None
        if table.ndim != 2 or table.shape[0] not in (1, world) or table.shape[1] not in (1, columns):
            raise InputError(
                f"{name} takes a table of {world} senders by {columns} {column}s, not shape {table.shape}; "
                f"write sizes[None, :] for sizes by {column}, or sizes[:, None] by sender"
            )
        if not np.all((table >= 0) & (table < MAX_BYTES)):
            raise InputError(f"{name}: every size must be from 0 to 2**50 bytes")
        return table

    @cached_property
    def _teams(self) -> list[NDArray[np.int32]]:
        """For each size of communicator, a row of world ranks for each one."""
        sizes = self._sizes[self._members]
        return [self._members[sizes == size].reshape(-1, size) for size in np.unique(sizes)]

    def _callers(self) -> Iterator[NDArray[np.int32]]:
        """The communicators that take part in the collective being recorded."""
        for members in self._teams:
            calling = self._recorder.mask(None)[members]
            whole = calling.all(axis=1)
            if len(partial := np.flatnonzero(calling.any(axis=1) & ~whole)):
                row, calls = members[partial[0]], calling[partial[0]]
                raise InputError(
                    f"rank {row[calls][0]} calls {self._recorder.function} and rank {row[~calls][0]} does not; "
                    "all of a communicator must, so make a smaller one with split"
                )
            if whole.any():
                yield members if whole.all() else members[whole]
