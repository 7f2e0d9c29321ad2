"""The PEs that replay a trace. A GOAL rank may have several CPUs and NICs, and each of them becomes a PE."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.machine.allocation import MAX_PES, Allocation, Placement
from simhpc.program.trace import Trace
from simhpc.text import count


class PeLayout(NamedTuple):
    allocation: Allocation  # of the job's nodes, with the further PEs in each
    pe_of_rank: NDArray[np.int32]  # its CPU 0
    rank_of_pe: NDArray[np.int32]
    core: NDArray[np.int32]  # the PE of each operation's CPU
    port: NDArray[np.int32]  # and that of its NIC


def lay_out(trace: Trace, allocation: Allocation) -> PeLayout:
    """A node holds a block of PEs for each CPU, with a place for each of its ranks, and then a PE for each adapter."""
    rows, ports, machine = trace.operations, allocation.topology.ports, allocation.machine
    if len(lacking := np.flatnonzero(rows["nic"] >= ports)):
        cure = (
            "use a machine with switches"
            if machine.network.torus
            else f"raise machine.network.{machine.network.topology}.ports"
        )
        raise InputError(
            f"{trace.place(lacking[0])}: nic {rows['nic'][lacking[0]]}, and a node of {machine.name} has "
            f"{count(ports, 'adapter')}; {cure}"
        )
    ranks, rank = np.arange(trace.ranks, dtype=np.int32), rows["rank"]
    if not (rows["cpu"].any() or rows["nic"].any()):
        return PeLayout(allocation, ranks, ranks, rank, rank)
    block, cpus = allocation.ranks_per_node, np.union1d(rows["cpu"], 0)
    per_node = len(cpus) * block + ports
    if allocation.nodes * per_node > MAX_PES:
        raise InputError(
            f"{trace.files[0]}: {trace.ranks:,} ranks of {len(cpus)} CPUs are too many; use fewer of either"
        )
    node, place = allocation.node_of, allocation.slots
    pe_of_rank = node * per_node + place
    core = pe_of_rank[rank] + np.searchsorted(cpus, rows["cpu"]).astype(np.int32) * block
    port = node[rank] * per_node + len(cpus) * block + (allocation.adapter_of[rank] + rows["nic"]) % ports
    rank_of_pe = np.zeros(allocation.nodes * per_node, np.int32)
    rank_of_pe[pe_of_rank + block * np.arange(len(cpus))[:, None]] = ranks
    rank_of_pe[port] = rank
    # A rank's CPUs are on the cores of its threads, and use its adapter.
    pe_node, pe_place = np.divmod(np.arange(len(rank_of_pe)), per_node)
    cpu = pe_place // block
    pe_core = allocation.thread_cores[rank_of_pe, cpu % allocation.threads_per_rank]
    pe_port = np.where(cpu < len(cpus), allocation.adapter_of[rank_of_pe] % ports, pe_place - len(cpus) * block)
    placed = Allocation(machine, len(rank_of_pe), per_node, placement=Placement(pe_node, pe_core, port=pe_port))
    return PeLayout(placed, pe_of_rank, rank_of_pe, core, port)
