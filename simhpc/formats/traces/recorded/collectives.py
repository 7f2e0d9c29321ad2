"""The collectives of a recording. The k-th call of each member of a communicator is the same one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.recording import NONE, Family
from simhpc.formats.traces.recorded.joined import JoinedTables
from simhpc.formats.traces.recorded.posts import POST
from simhpc.program.mpi_record import Collective
from simhpc.program.sorting import grouped
from simhpc.program.trace import COLLECTIVE_CONTEXT

# What each call is simulated as, by its name without "MPI_" and the "I" of a non-blocking one.
_SAME = (
    "barrier bcast reduce allreduce scan gather scatter allgather allgatherv alltoall alltoallv reduce_scatter_block"
)
_LIKE_DUP = "comm_dup comm_dup_with_info comm_create comm_create_group cart_create graph_create dist_graph_create"
_KINDS = {
    **{name: name for name in _SAME.split()},
    **{"exscan": "scan", "alltoallw": "alltoallv", "reduce_scatter": "reduce_scatter_block"},
    **dict.fromkeys([*_LIKE_DUP.split(), "dist_graph_create_adjacent"], "comm_dup"),
    **dict.fromkeys(["comm_split", "comm_split_type", "cart_sub"], "comm_split"),
    **{"gatherv": "gatherv", "scatterv": "scatterv"},  # as in a SimGrid trace, their messages go straight
}
_SIMULATED = {f"MPI_{name.capitalize()}": f"MPI_{kind.capitalize()}" for name, kind in _KINDS.items()} | {
    f"MPI_I{name}": f"MPI_I{kind}" for name, kind in _KINDS.items()
}
_NAMES = sorted(set(_SIMULATED.values()))


def collectives_of(job: JoinedTables, name: str) -> tuple[list[Collective], NDArray[np.int32], NDArray[Any]]:
    """The distinct ones, each call's place among those or NONE, and the posts of those that go straight."""
    calls, sites = job.calls, job.recording.sites
    simulated = np.array([_NAMES.index(_SIMULATED[each.call]) if each.call in _SIMULATED else NONE for each in sites])
    simulated = np.where(
        np.isin(calls["family"], (Family.COLLECTIVE, Family.CONSTRUCTOR)), simulated[calls["site"]], NONE
    )
    found: dict[tuple, tuple[int, Collective]] = {}
    collective_of, posts = np.full(len(calls), NONE, np.int32), [np.zeros(0, POST)]
    for communicator, rows in _by_communicator(job, np.flatnonzero(simulated != NONE), name):
        members = job.recording.communicators[communicator].members
        which, roots, sizes = simulated[rows], calls["root"][rows], calls["nbytes"][rows]
        if len(differing := np.argwhere((which != which[:, :1]) | (roots != roots[:, :1]))):
            raise _disagreement(job, rows[tuple(differing[0])], name)
        # Most collectives recur, so only the first of those that are alike is looked at. No two share their blocks.
        facts = np.column_stack([which[:, 0], roots[:, 0], calls["blocks"][rows[:, 0]], sizes])
        lines = facts.copy(order="C").view(f"V{facts.shape[1] * facts.itemsize}")  # as bytes, which sort far faster
        _, firsts, like = np.unique(lines, return_index=True, return_inverse=True)
        starts, order = grouped(like.ravel().astype(np.int32), len(firsts))
        for first, same in zip(firsts.tolist(), np.split(order, starts[1:-1]), strict=True):
            call, root = _NAMES[which[first, 0]], max(int(roots[first, 0]), 0)
            kind = call.lower().removeprefix("mpi_").removeprefix("i")
            if kind in ("gatherv", "scatterv"):
                posts.append(_straight(job, rows[same], root, communicator, to_root=kind == "gatherv"))
                continue
            nbytes = _sizes(job, kind, members, rows[first])
            key = call, communicator, root, np.asarray(nbytes).tobytes()
            number, _ = found.setdefault(key, (len(found), Collective(call, members[None, :], nbytes, root)))
            collective_of[rows[same]] = number
    return [collective for _, collective in found.values()], collective_of, np.concatenate(posts)


def _by_communicator(job: JoinedTables, rows: NDArray[np.intp], name: str) -> Iterator[tuple[int, NDArray[np.intp]]]:
    """The calls of each as a table, with a line for each collective and a column for each member."""
    communicators = job.recording.communicators
    starts, order = grouped(job.calls["communicator"][rows], len(communicators))
    for communicator in np.flatnonzero(np.diff(starts)).tolist():
        own, members = rows[order[starts[communicator] : starts[communicator + 1]]], communicators[communicator].members
        by_rank, times = np.argsort(members), len(own) // len(members)
        if not np.array_equal(job.rank[own], np.repeat(members[by_rank], times)):
            busiest = np.bincount(job.rank[own]).argmax()
            raise _disagreement(job, own[job.rank[own] == busiest][-1], name)
        yield communicator, own.reshape(len(members), times)[np.argsort(by_rank)].T


def _disagreement(job: JoinedTables, row: int, name: str) -> InputError:
    return InputError(
        f"{name}: rank {job.rank[row]} calls {job.recording.sites[job.calls['site'][row]]}, and not all of its "
        "communicator do the same; a replay needs their collectives in one order, with the same roots"
    )


def _sizes(job: JoinedTables, kind: str, members: NDArray[np.int32], rows: NDArray[np.intp]) -> Any:
    """As a `Collective` has them."""
    calls, world = job.calls[rows], job.recording.ranks
    if kind == "alltoallv":
        table = np.zeros((world, len(members)))
        table[members] = job.blocks[calls["blocks"][:, None] + np.arange(len(members))]
        return table
    if kind == "allgatherv":
        return np.bincount(members, calls["nbytes"], world)
    return round(calls["nbytes"].mean())


def _straight(job: JoinedTables, rows: NDArray[np.intp], root: int, communicator: int, to_root: bool) -> NDArray[Any]:
    """A message between the root and each other member that has a block."""
    has_block = job.calls["nbytes"][rows] > 0
    has_block[:, root] = False
    members, roots = rows[has_block], np.broadcast_to(rows[:, [root]], rows.shape)[has_block]
    posts = np.zeros(2 * len(members), POST)
    posts["call"], posts["peer"] = np.concatenate([members, roots]), job.rank[np.concatenate([roots, members])]
    posts["completed"] = job.calls["completed"][posts["call"]]
    posts["is_send"] = np.repeat([to_root, not to_root], len(members))
    posts["nbytes"] = np.tile(job.calls["nbytes"][members], 2)
    posts["context"], posts["tag"] = COLLECTIVE_CONTEXT, 1 + communicator  # the algorithms' own have none of these
    return posts
