"""What both engines are given and what they return. `reference.py` states the model itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import inline_kernel, record_type
from simhpc.machine.allocation import Allocation
from simhpc.program.graph import PICOSECONDS

TRACE_LIMIT = 1_000_000  # rows of each of the two traces; what comes later is left out

# Picoseconds, each instance counted with its weight. `waited` is the PE's idle time before the task, and `received`
# the overhead of scheduling it and receiving its messages. A task on an interface has none of the four.
TALLY = record_type(waited=np.float64, received=np.float64, busy=np.float64, sent=np.float64)
# An instance on a core: receiving from `start`, working from `work`, sending from `end` until `free`.
RUN = record_type(task=np.int32, instance=np.int32, start=np.int64, work=np.int64, end=np.int64, free=np.int64)
MESSAGE = record_type(
    source=np.int32,
    source_instance=np.int32,
    target=np.int32,
    target_instance=np.int32,
    bytes=np.int64,
    departure=np.int64,
    arrival=np.int64,
)


def resource_counts(allocation: Allocation) -> dict[str, int]:
    """Of each kind: links, injection by adapter, copies by the receiving PE, and sockets."""
    topology, nodes = allocation.topology, allocation.nodes
    sockets = nodes * allocation.machine.node.sockets
    return {"link": topology.links, "injection": nodes * topology.ports, "copy": allocation.pes, "socket": sockets}


def picoseconds(seconds: ArrayLike) -> Any:
    return np.rint(np.multiply(seconds, PICOSECONDS)).astype(np.int64)


class Hardware(NamedTuple):
    """The machine's part in the time of a message."""

    # Picoseconds
    latency: int
    hop_latency: int
    local_latency: int
    # Picoseconds for each byte
    link: float
    injection: float
    copy: float
    socket: float
    # Bytes
    packet_payload: int
    packet_granule: int
    packet_overhead: int

    @classmethod
    def of(cls, allocation: Allocation) -> "Hardware":
        network, shared = allocation.machine.network, allocation.machine.shared_memory
        times = network.latency, network.hop_latency, shared.latency
        rates = network.link_bandwidth, network.injection_bandwidth, shared.copy_bandwidth, shared.socket_bandwidth
        latency, hop_latency, local_latency = picoseconds(times).tolist()
        link, injection, copy, socket = (PICOSECONDS / rate for rate in rates)
        packet = network.packet_payload, network.packet_granule, network.packet_overhead
        return cls(latency, hop_latency, local_latency, link, injection, copy, socket, *packet)


@inline_kernel
def wire_bytes(hardware: Hardware, nbytes: int) -> int:
    """What a message puts on a link: even an empty one is a packet."""
    # Floats divide several times faster than integers, and sizes are far below where they would round.
    packets = max(math.ceil(nbytes / hardware.packet_payload), 1)
    return math.ceil(nbytes / hardware.packet_granule) * hardware.packet_granule + packets * hardware.packet_overhead


@inline_kernel
def uniform_draw(seed: int, task: int, instance: int, number: int) -> float:
    """An instance's draw of this `number`, in [-1, 1).

    It is a hash (SplitMix64's mixer), so it does not depend on the order of events.
    """
    stream = np.uint64(seed) + np.uint64(number) * np.uint64(0xD1B54A32D192ED03)
    state = stream * np.uint64(0x9E3779B97F4A7C15) + (np.uint64(task) << np.uint64(32) | np.uint64(instance))
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((state ^ state >> np.uint64(31)) >> np.uint64(11)) / 2.0**52 - 1.0


@dataclass(frozen=True)
class Options:
    seed: int = 0
    traced: ArrayLike = ()  # PEs whose tasks and outgoing messages are logged
    progress: Callable[[float], None] = lambda done: None  # called with the share of instances that are done


@dataclass(frozen=True)
class Outcome:
    """One simulated segment. Times are picoseconds from its start."""

    end: int
    free: NDArray[np.int64]  # when each PE finished its last task
    tally: Any  # a TALLY for each task
    completed: NDArray[np.int32]  # instances of each task that ran
    watched: dict[int, NDArray[np.int64]]  # by group index: when the last task ended each instance
    # For each resource, in the order of `resource_counts`: when its first message came, and when it served its last.
    first_used: NDArray[np.int64]
    last_used: NDArray[np.int64]
    messages: int
    runs: Any  # RUN rows in the order of their `end`
    sends: Any  # MESSAGE rows
    wall_s: float  # of the event loop alone
