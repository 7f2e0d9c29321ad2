"""Writing a time-independent trace, and the SimGrid platform that is nearest to a machine."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from simhpc.formats.traces.simgrid.forms import BYTE
from simhpc.machine.allocation import Allocation
from simhpc.machine.topologies.dragonfly import Dragonfly
from simhpc.machine.topologies.fat_tree import FatTree
from simhpc.program.mpi_record import Collective
from simhpc.program.trace import CALC, RECV, SEND, WAIT, Trace

_ACTIONS = {
    "MPI_Barrier": "barrier",
    "MPI_Bcast": "bcast {size} {root} {type}",
    "MPI_Reduce": "reduce {size} 0 {root} {type}",
    "MPI_Allreduce": "allreduce {size} 0 {type}",
    "MPI_Scan": "scan {size} 0 {type}",
    "MPI_Gather": "gather {size} {size} {root} {type} {type}",
    "MPI_Scatter": "scatter {size} {size} {root} {type} {type}",
    "MPI_Allgather": "allgather {size} {size} {type} {type}",
    "MPI_Alltoall": "alltoall {size} {size} {type} {type}",
}


def can_express(collective: Collective, ranks: int) -> bool:
    """Whether one line of each rank says it. Those that list a size for every rank would gain nothing."""
    return collective.call in _ACTIONS and np.array_equal(collective.members, np.arange(ranks)[None, :])


def trace_text(trace: Trace, flop_rate: float, comment: str) -> str:
    """One file for all ranks, of a trace whose operations are in order."""
    collectives = [
        _ACTIONS[each.call].format(size=each.nbytes, root=each.root, type=BYTE) for each in trace.collectives
    ]
    blocks = [f"# {comment}\n"]
    for rank, (rows, dependencies) in enumerate(trace.by_rank("kind", "amount", "peer", "tag")):
        completes = defaultdict(list)  # for each wait, its requests
        for request, wait, _ in dependencies:
            completes[wait].append(request)
        actions = ["init", *_actions(rank, rows, completes, collectives, flop_rate), "finalize"]
        blocks.append("".join(f"{rank} {action}\n" for action in actions))
    return "".join(blocks)


def _actions(
    rank: int, rows: list[Any], completes: dict[int, list[int]], collectives: list[str], flop_rate: float
) -> Iterator[str]:
    requests: dict[int, str] = {}  # the source, destination and tag of each open one
    for row, (kind, amount, peer, tag) in enumerate(rows):
        if kind == CALC:
            yield f"compute {round(amount * flop_rate):.9g}"  # a fraction would pass for a time that SMPI measured
        elif kind in (SEND, RECV):
            action = "send" if kind == SEND else "recv"
            if completes.get(row + 1) != [row]:  # otherwise the call is a blocking one
                action = f"i{action}"
                requests[row] = f"{rank} {peer} {tag}" if kind == SEND else f"{peer} {rank} {tag}"
            yield f"{action} {peer} {tag} {amount:.0f} {BYTE}"
        elif kind == WAIT:
            waits = [f"wait {requests.pop(request)}" for request in completes[row] if request in requests]
            yield from ["waitall"] if len(waits) > 1 and not requests else waits
        else:
            yield collectives[peer]


def hosts_text(allocation: Allocation) -> str:
    return "".join(f"node-{node}\n" for node in allocation.topology.places[allocation.node_of].tolist())


def platform_text(allocation: Allocation, flop_rate: float, *, software: bool = True, cold: bool = False) -> str:
    """Without `software`, MPI's calls take no core time, and SMPI runs faster."""
    machine = allocation.machine
    network, mpi, shared = machine.network, machine.mpi, machine.shared_memory
    bandwidth = network.link_payload_bandwidth
    spanned = int(allocation.topology.places[-1]) + 1
    if network.torus:
        # SimGrid's first dimension varies fastest, and none may have length 1.
        shape = [size for size in reversed(network.torus.partition(spanned)) if size > 1] or [2]
        parameters, nodes = ",".join(map(str, shape)), math.prod(shape)
    else:
        layout = network.fat_tree or network.dragonfly
        assert layout
        parameters, nodes = _fat_tree(layout, spanned) if isinstance(layout, FatTree) else _dragonfly(layout, spanned)
        bandwidth = min(bandwidth, network.injection_bandwidth) * min(layout.ports, allocation.ranks_per_node)

    def overheads(seconds: float) -> str:
        """From each size on: seconds, and seconds a byte."""
        if cold:
            seconds += mpi.cold_overhead
        eager = f"{mpi.short_limit}:{seconds + mpi.eager_overhead:.9g}:{1 / mpi.copy_bandwidth:.9g}"
        long = f"{max(mpi.eager_limit, mpi.short_limit + 1)}:{seconds + mpi.rendezvous_overhead:.9g}:0"
        return f"0:{seconds:.9g}:0;{eager};{long}" if mpi.short_limit else f"{eager};{long}"

    options = {
        # The corrections that SimGrid makes by default are those of TCP on Ethernet.
        "network/latency-factor": 1,
        "network/bandwidth-factor": 1,
        "network/weight-S": 0,
        "network/TCP-gamma": 0,
        "network/crosstraffic": 0,
        # Near to ours. The selector that imitates MPICH aborts in a replay (SimGrid 3.32).
        "smpi/allreduce": "rdb",
        "smpi/barrier": "ompi_bruck",
        "smpi/reduce": "binomial",
    }
    if software:
        options |= {
            "smpi/os": overheads(mpi.send_overhead),
            "smpi/ois": overheads(mpi.send_overhead),
            "smpi/or": overheads(mpi.receive_overhead + network.latency),
            "smpi/async-small-thresh": min(mpi.eager_limit + 1, 2**31 - 1),
            "smpi/send-is-detached-thresh": min(mpi.eager_limit + 1, 2**31 - 1),
        }
    properties = "".join(f'    <prop id="{key}" value="{value}"/>\n' for key, value in options.items())
    return f"""<?xml version='1.0'?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1">
  <config>
{properties}  </config>
  <cluster id="machine" prefix="node-" suffix="" radical="0-{nodes - 1}"
           speed="{flop_rate:.9g}f" core="{allocation.ranks_per_node}"
           topology="{network.topology.upper()}" topo_parameters="{parameters}"
           bw="{bandwidth:.9g}Bps" lat="{network.hop_latency:.9g}s" sharing_policy="SPLITDUPLEX"
           loopback_bw="{shared.copy_bandwidth:.9g}Bps" loopback_lat="{shared.latency:.9g}s"/>
</platform>
"""


def _fat_tree(tree: FatTree, nodes: int) -> tuple[str, int]:
    """Levels, and their links down and up. A node's adapters become one link, and the rails one tree."""
    leaves = math.ceil(nodes / tree.leaf_nodes)
    pod = max(tree.pod_leaves // tree.rails, 1)
    down = [min(tree.leaf_nodes, max(nodes, 2)), min(leaves, pod), math.ceil(leaves / pod)]
    up = [1, max(tree.leaf_uplinks * tree.rails // tree.ports, 1), max(pod * tree.pod_uplinks // tree.pod_leaves, 1)]
    levels = 3 if down[2] > 1 else 2 if leaves > 1 else 1
    columns = [",".join(map(str, column[:levels])) for column in (down, up, [1] * levels)]
    return ";".join([str(levels), *columns]), math.prod(down)


def _dragonfly(dragonfly: Dragonfly, nodes: int) -> tuple[str, int]:
    """As for a fat tree. SimGrid joins two groups at one switch of the first row, so a row must have one for each."""
    rows = dragonfly.group_rows
    columns = max(dragonfly.group_switches // rows // dragonfly.rails, 1)
    groups = math.ceil(nodes / (rows * columns * dragonfly.switch_nodes))
    columns, cables = max(columns, groups), max(dragonfly.global_links // dragonfly.ports, 1)
    parameters = (
        f"{groups},{cables};{rows},{dragonfly.column_links};{columns},{dragonfly.rails};{dragonfly.switch_nodes}"
    )
    return parameters, groups * rows * columns * dragonfly.switch_nodes
