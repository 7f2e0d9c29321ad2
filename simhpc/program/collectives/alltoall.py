"""All-to-alls. Those whose blocks differ get a table of sizes by world rank and target, as `Collective` has it."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from simhpc.program.collectives.call import Blocks, Call, Steps, Team, Transfer, distances, surplus
from simhpc.program.mpi.steps import Alltoall, Step

Order = Literal["shifts", "pairs", "scrambled"]


def bruck(call: Call, team: Team, nbytes: float) -> Steps:
    size, costs = team.shape[1], call.allocation.machine.mpi.collectives
    rotation = costs.block_overhead if costs.rotation_overhead is None else costs.rotation_overhead
    yield call.copy(team, nbytes, size, rotation)
    for distance in distances(team):
        packed = int(np.count_nonzero(np.arange(size) & distance))
        yield call.copy(team, nbytes, packed, costs.block_overhead)
        yield from call.shift(team, np.roll(team, -distance, axis=1), nbytes * packed)
        yield call.copy(team, nbytes, packed, costs.block_overhead)
    yield call.copy(team, nbytes, size, rotation)


def scrambled(call: Call, team: Team, blocks: Blocks, window: int) -> Steps:
    """Equal shifts crowd onto one axis of a torus, and send all of a node's messages to the same node."""
    return direct(call, team, blocks, window, "scrambled")


def pairwise(call: Call, team: Team, blocks: Blocks) -> Steps:
    return direct(call, team, blocks, 1, "shifts" if surplus(team) else "pairs")


def linear(call: Call, team: Team, blocks: Blocks) -> Steps:
    return direct(call, team, blocks, team.shape[1])


def by_node(call: Call, team: Team, nbytes: float) -> Steps:
    """The k-th member on each node collects its node's blocks for the k-th members of all nodes, and sends them on."""
    overhead = call.allocation.machine.mpi.collectives.block_overhead
    in_order = np.take_along_axis(team, np.argsort(call.allocation.node_of[team], axis=1, kind="stable"), axis=1)
    nodes = len(np.unique(call.allocation.node_of[team[0]]))
    grid = in_order.reshape(len(team), nodes, -1)
    per_node = grid.shape[2]
    yield call.copy(team, nbytes, team.shape[1], overhead)
    yield from call.stage("alltoall", [grid.reshape(-1, per_node)], nbytes * nodes)
    yield call.copy(team, nbytes, team.shape[1], overhead)
    yield from call.stage("alltoall", [grid.swapaxes(1, 2).reshape(-1, nodes)], nbytes * per_node)


def direct(
    call: Call, team: Team, blocks: Blocks, window: int, order: Order = "shifts", combine: bool = False
) -> Steps:
    """Each member sends straight to every other, and to `window` of them in each round.

    Its k-th peer is k places on, or with "pairs" the member whose number differs from its own in the bits of k. With
    "scrambled", both the places and the order of the peers are random.
    """
    call, size, columns = call.block_by_block(), team.shape[1], np.arange(team.shape[1])
    places, shifts = np.broadcast_to(columns, team.shape), columns[1:]
    if order == "scrambled":  # With rising shifts, each round would hold up nearly the same ranks as the one before.
        random = np.random.default_rng(0)
        places, shifts = random.permuted(places, axis=1), random.permutation(shifts)
    members = np.take_along_axis(team, places, axis=1)
    table = np.atleast_2d(blocks)
    sizes = _full_table(call, team, blocks)

    def transfer(number: int) -> Transfer:
        targets = columns ^ number if order == "pairs" else np.roll(columns, -number)
        if table.size == 1:
            return members, members[:, targets], table[0, 0]
        nbytes = sizes[members, places[:, targets]]
        some = nbytes > 0
        return members[some], members[:, targets][some], nbytes[some]

    def write(rounds: Iterable[int]) -> list[Step]:
        peers = (shifts[number * window :][:window].tolist() for number in rounds)
        return [step for numbers in peers for step in call.round(map(transfer, numbers), combine=combine)]

    yield from own_block(call, team, blocks)
    messages = team.size * (size - 1) if table.size == 1 else _nonzero(table, team)
    name, count = f"{call.name} among {size:,} ranks", len(range(1, size, window))

    def reserve(share: float) -> None:
        call.reserve(round(share * messages))

    yield Alltoall(name, count, write, table.size == 1, reserve, team, order == "scrambled")


def own_block(call: Call, team: Team, blocks: Blocks) -> Steps:
    nbytes = _full_table(call, team, blocks)[team, np.arange(team.shape[1])]
    yield call.copy(team, nbytes, overhead=call.allocation.machine.mpi.collectives.block_overhead)


def _full_table(call: Call, team: Team, blocks: Blocks) -> NDArray:
    table = np.atleast_2d(blocks)
    return np.broadcast_to(table, (call.allocation.pes, max(team.shape[1], table.shape[1])))


def _nonzero(table: NDArray, team: Team) -> int:
    """About how many messages an all-to-all with this table of sizes has."""
    return int(np.count_nonzero(table) / table.size * team.size * team.shape[1])
