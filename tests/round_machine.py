"""A machine with round numbers, on which times can be worked out by hand."""

from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine

US = 1_000_000  # picoseconds

ROUND = {
    "network.torus.shape": [8],
    "network.link_bandwidth": "1 GB/s",
    "network.injection_bandwidth": "10 GB/s",
    "network.latency": "1 us",
    "network.hop_latency": "1 us",
    "network.packet_granule": 1,
    "network.packet_overhead": 0,
    "shared_memory.latency": "0.5 us",
    "shared_memory.copy_bandwidth": "2 GB/s",
    "shared_memory.socket_bandwidth": "4 GB/s",
}


def ring(pes=8, ranks_per_node=1, **changes):
    """Eight nodes in a ring. A link carries 1,000 B in 1 µs, and a message takes 1 µs more, and 1 µs a hop."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return allocate(load_machine("bgq").changed(ROUND | changes), pes, ranks_per_node)
