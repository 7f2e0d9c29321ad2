"""Collectives as messages. The machine's rules choose the algorithm; see docs/reference/collectives.md.

An algorithm works on a `team`: a table with a row of world ranks for each communicator, the root in column 0.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.allocation import Allocation
from simhpc.machine.rules import Rule, Situation
from simhpc.program.collectives import allgather, alltoall, trees
from simhpc.program.collectives.algorithms import IMPLEMENTED
from simhpc.program.collectives.call import Blocks, Call, Steps, Team
from simhpc.program.collectives.offload import is_offloaded, offloaded
from simhpc.program.mpi.steps import Step
from simhpc.program.mpi_record import CallPath, Collective

CONTEXT_BYTES = 8  # on which the members of a new communicator agree, and of a color with its key


class Library:
    """An MPI library's collectives.

    `reserve(messages)` is called before a whole all-to-all is written out, and may raise an error to refuse it.
    """

    def __init__(self, allocation: Allocation, reserve: Callable[[int], None]) -> None:
        self.allocation, self.reserve = allocation, reserve
        self._everyone = np.arange(allocation.pes, dtype=np.int32)
        self._rules = cache(allocation.machine.mpi.collectives.rules)

    def steps(self, collective: Collective, wait: CallPath = ()) -> list[Step]:
        """The waiting of a non-blocking collective is charged to the call `wait`."""
        path, kind, nbytes = collective.path, collective.kind, collective.nbytes
        team = np.roll(collective.members, -collective.root, axis=1)
        cached = collective.footprint <= self.allocation.cache_per_pe
        call = Call(
            path, wait or path, self.allocation, self._everyone, self._choose, self.reserve, cached, collective.blocking
        )
        if kind in ("comm_split", "cart_sub"):
            return [*_colors_and_keys(call, team), *self._choose(call, "allreduce", team, CONTEXT_BYTES)]
        if kind in ("comm_dup", "cart_create"):
            return list(self._choose(call, "allreduce", team, CONTEXT_BYTES))
        if kind in ("allgather", "allgatherv", "allreduce", "alltoall") and not np.any(nbytes):
            return [call.copy(team, 0, overhead=self.allocation.machine.mpi.local_overhead)]
        if is_offloaded(collective, self.allocation):
            return list(offloaded(call, team, float(nbytes)))
        return list(self._choose(call, kind, team, nbytes))

    def _choose(self, call: Call, collective: str, team: Team, blocks: Blocks) -> Steps:
        """The communicators may lie differently on the nodes. Those that get the same rule go through it together."""
        if team.shape[1] == 1:
            if collective.startswith("alltoall"):  # it still copies its own block
                yield from alltoall.own_block(call, team, blocks)
            return
        facts = np.column_stack([_mean_block(blocks, team), *_layout(self.allocation.node_of[team])])
        kinds, kind_of = np.unique(facts, axis=0, return_inverse=True)
        chosen: dict[tuple[Rule, int], list[int]] = defaultdict(list)
        for kind, (nbytes, nodes, most, runs) in enumerate(kinds.tolist()):
            situation = Situation(nbytes, team.shape[1], int(nodes), int(most), call.blocking, call.collectives)
            rule = next(
                rule
                for rule in self._rules(collective)
                if rule.holds(situation) and _can_do(rule.algorithm, collective, situation, consecutive=runs == nodes)
            )
            # An all-to-all by node arranges its members as a grid, which has one shape.
            chosen[rule, situation.nodes if (collective, rule.algorithm) == ("alltoall", "by_node") else 0].append(kind)
        for (rule, _), own in chosen.items():
            rows = team if len(chosen) == 1 else team[np.isin(kind_of.ravel(), own)]
            numbers = [rule.argument.number] if rule.argument else []
            yield from IMPLEMENTED[collective][rule.algorithm](call.running(collective), rows, blocks, *numbers)


def _can_do(algorithm: str, collective: str, situation: Situation, consecutive: bool) -> bool:
    """Whether the algorithm is one for this communicator. Its members on each node may be `consecutive`."""
    if algorithm == "shared":
        return situation.nodes == 1 and situation.blocking
    if algorithm != "by_node":
        return True
    is_even = situation.nodes * situation.ranks_per_node == situation.ranks
    return 1 < situation.nodes < situation.ranks and {"alltoall": is_even, "scan": consecutive}.get(collective, True)


def _mean_block(blocks: Blocks, team: Team) -> NDArray[np.float64]:
    """For each row. The ranks of an MPI_Alltoallv don't know each other's sizes, so its table counts as a whole."""
    if isinstance(blocks, np.ndarray) and blocks.ndim == 1:
        return blocks[team].mean(axis=1)
    return np.full(len(team), np.mean(blocks))


def _layout(nodes: NDArray[np.int32]) -> tuple[NDArray, NDArray, NDArray]:
    """For each row of members' nodes: how many differ, the most members on one, and the runs of members on one."""
    is_first = np.diff(np.sort(nodes, axis=1), axis=1, prepend=-1) != 0
    columns = np.arange(nodes.shape[1])
    most = (columns - np.maximum.accumulate(np.where(is_first, columns, 0), axis=1)).max(axis=1) + 1
    return is_first.sum(axis=1), most, np.count_nonzero(np.diff(nodes, axis=1), axis=1) + 1


def _colors_and_keys(call: Call, team: Team) -> Steps:
    """The allgather of a split. It always goes by node, which keeps the set-up of a large job quick to simulate."""
    local, leaders = call.by_node(team)
    total = CONTEXT_BYTES * team.shape[1]
    for part in local:
        yield from trees.gather(call, part, trees.binomial(part.shape[1]), CONTEXT_BYTES)
    for part in leaders:
        yield from allgather.bruck(call, part, total / part.shape[1])
    for part in local:
        yield from trees.down(call, part, trees.binomial(part.shape[1]), total)
