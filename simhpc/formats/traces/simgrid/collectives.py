"""The collectives of a SimGrid trace, on which the lines of all ranks must agree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.traces.simgrid.actions import Actions
from simhpc.formats.traces.simgrid.forms import DERIVED, LINEAR, UNKNOWN, blocking
from simhpc.formats.traces.simgrid.lines import Lines
from simhpc.program.mpi_record import Collective
from simhpc.program.sorting import grouped

Index = NDArray[np.integer]
# Where the MPI call that is simulated is not the action's name after "MPI_".
_ALGORITHMS = {
    **{"exscan": "MPI_Scan", "reducescatter": "MPI_Reduce_scatter_block"},
    **{"iexscan": "MPI_Iscan", "ireducescatter": "MPI_Ireduce_scatter_block"},
}


def collectives_of(lines: Lines, actions: Actions, rows: Index, ranks: int) -> tuple[list[Collective], Index]:
    """The distinct collectives of the lines in these `rows`, and each one's place among them."""
    starts, order = grouped(lines.table["rank"][rows], ranks)
    lengths = np.diff(starts)
    by_call = order[starts[:-1] + np.arange(lengths.min())[:, None]]  # with a column for each rank
    leaders, sizes = _agreed(lines, actions, rows[by_call])
    if lengths.min() < lengths.max():
        ahead, behind = lengths.argmax(), lengths.argmin()
        extra = lines.table.row(rows[order[starts[ahead] + lengths.min()]])
        raise lines.error(
            extra["line"],
            f"rank {ahead} calls {lines.actions[extra['action']]}, and rank {behind} never does; "
            "a trace can hold only collectives of all ranks",
        )

    numbers: dict[tuple[str, int, Any], int] = {}
    of_call, table = np.zeros(len(by_call), np.int32), actions.table
    columns = lines.table["action"][leaders], table["root"][leaders], table["sizes"][leaders], sizes
    for call, (action, root, listed, size) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        name = lines.actions[action]
        if blocking(name) == "allgatherv":
            size = tuple(actions.sizes[listed].tolist())
        elif blocking(name) == "alltoallv":
            size = tuple(map(tuple, actions.sizes[table["sizes"][rows[by_call[call]]]].tolist()))
        if name not in LINEAR:
            of_call[call] = numbers.setdefault((name, root, size), len(numbers))
    world, collectives = np.arange(ranks, dtype=np.int32)[None, :], []
    for name, root, size in numbers:
        nbytes = np.array(size) if isinstance(size, tuple) else size
        collectives.append(Collective(_ALGORITHMS.get(name, f"MPI_{name.capitalize()}"), world, nbytes, root))
    of_row = np.empty(len(rows), np.int32)
    of_row[by_call] = of_call[:, None]
    return collectives, of_row


def _agreed(lines: Lines, actions: Actions, rows: Index) -> tuple[Index, Index]:
    """For each call, the line with the largest block, and its bytes. 0 agrees with any, as MPI ignores some sizes."""
    action, root, line = lines.table["action"][rows], actions.table["root"][rows], lines.table["line"][rows]
    blocks = _block_bytes(lines, actions, rows)
    sizes = np.rint(np.nan_to_num(blocks)).astype(np.int64)
    leader = np.arange(len(rows))[:, None], sizes.argmax(axis=1, keepdims=True)
    is_hidden = np.isnan(blocks) & ((sizes[leader] == 0) | _is_kind(lines, rows, "alltoallv"))
    differs = (action != action[leader]) | (root != root[leader]) | ((sizes != 0) & (sizes != sizes[leader]))
    if not (is_hidden.any() or differs.any()):
        return rows[leader][:, 0], sizes[leader][:, 0]

    call = (is_hidden | differs).any(axis=1).argmax()
    if is_hidden[call].any():
        raise lines.error(line[call, is_hidden[call].argmax()], DERIVED)

    def describe(rank: int) -> str:
        name = lines.actions[action[call, rank]]
        return f"rank {rank} calls {name} with {sizes[call, rank]:,} B and root {root[call, rank]}"

    rank, largest = differs[call].argmax(), leader[1][call, 0]
    raise InputError(
        f"{lines.place(line[call, rank])}: {describe(rank)}, but {describe(largest)} "
        f"({lines.place(line[call, largest])}); a trace can hold only collectives of all ranks, in one order"
    )


def _is_kind(lines: Lines, rows: Index, *kinds: str) -> NDArray[np.bool_]:
    return np.array([blocking(action) in kinds for action in lines.actions])[lines.table["action"][rows]]


def _block_bytes(lines: Lines, actions: Actions, rows: Index) -> NDArray[np.float64]:
    """It is NaN if a derived datatype hides it, and 0 for collectives whose blocks may differ."""
    sent, received = actions.table["sent"][rows], actions.table["received"][rows]
    mean = actions.sizes.mean(axis=1)[actions.table["sizes"][rows]]
    # Every rank of a gather sends, and every rank of a scatter receives. Its other buffer may be ignored.
    own, other = np.where(_is_kind(lines, rows, "gather"), (sent, received), (received, sent))
    kinds = [("allgatherv", "reducescatter"), LINEAR, ("alltoallv",)]
    blocks = [mean, 0, np.where(np.isnan(mean), UNKNOWN, 0)]
    return np.select([_is_kind(lines, rows, *names) for names in kinds], blocks, np.where(own != 0, own, other))
