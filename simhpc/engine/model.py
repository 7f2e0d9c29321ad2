"""What both engines are given and what they return. `reference.py` states the model itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.compiled import inline_kernel, jit_inline, record_type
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
# The log that an observer is given has every instance as it ends, with the number of its rows among the deliveries.
# On an interface, `start` and `work` are its `end`.
ENDING = record_type(
    task=np.uint32,
    instance=np.uint32,
    start=np.int64,
    work=np.int64,
    end=np.int64,
    free=np.int64,
    weight=np.float32,
    deliveries=np.uint32,
)
# An edge that was followed. `queued` is how much sooner it would have arrived, were no other message there. That and
# whether it is `remote`, between nodes, also hold for a signal that waits until a message has left.
DELIVERY = record_type(
    target=np.uint32,
    instance=np.uint32,
    departure=np.int64,
    arrival=np.int64,
    queued=np.int64,
    is_message=np.bool_,
    remote=np.bool_,
)
Observer = Callable[[Any, Any], None]  # is given the next ENDING and DELIVERY rows, which it must not keep
# For each watched group, by its index: when the last task ended each instance, or UNFINISHED.
Ends = dict[int, NDArray[np.int64]]
UNFINISHED = -1

# A queue for messages. Its sums count each message with the weight of the instance that sends it.
RESOURCE = record_type(
    free=np.int64,  # when it will have served all that are booked on it
    last=np.int64,  # the time that the last in its queue takes
    busy=np.float64,  # picoseconds
    carried=np.float64,  # bytes; on a link, with the overhead of packets
    messages=np.float64,
    first_used=np.int64,
    lane=np.int64,  # when it will have served those that overtake
    last_sender=np.int64,  # a PE
)
FIRST_INTERRUPTION = 1 << 30  # the number of a draw, beyond those of any jitter
MANY_INTERRUPTIONS = 16
LANE_SHARE = 64  # A message that overtakes another gets one part in so many of a resource: a packet among its packets.
PIECES = 4  # into which adaptive routing cuts a message of that many packets or more
DETOUR_COST = 2  # A detour takes twice the links, so its queue counts twice (UGAL: Singh, 2005).


def resource_counts(allocation: Allocation) -> dict[str, int]:
    """Of each kind, in the order in which they are numbered. A copy takes those of its receiver."""
    topology, nodes, node = allocation.topology, allocation.nodes, allocation.machine.node
    return {
        "link": topology.links,
        "adapter": nodes * topology.ports,
        "socket": nodes * node.sockets,
        "interconnect": nodes * node.sockets,
        "memory": nodes * node.sockets * node.numa_regions,
        "thread": allocation.processes if allocation.ppn else 0,
        "copy": allocation.pes,
    }


def picoseconds(seconds: ArrayLike) -> Any:
    return np.rint(np.multiply(seconds, PICOSECONDS)).astype(np.int64)


class Message(NamedTuple):
    source: int  # a PE
    target: int
    nbytes: int
    now: int  # when the task that sends it ended
    weight: float  # of that instance


class Hardware(NamedTuple):
    """The machine's part in the time of a message."""

    # Picoseconds
    latency: int
    hop_latency: int
    top_latency: int  # further, on a link of the top level
    far_socket_latency: int
    message_gap: int
    local_latency: tuple[int, ...]  # within a slice, a NUMA region, a socket and the node
    # Picoseconds for each byte
    link: tuple[float, ...]  # by its level
    injection: float
    pio: float  # in its place, up to `pio_limit`
    reception: float  # for which an arriving byte keeps the adapter from sending
    copy: float
    fetch: tuple[float, ...]  # further, for data that has just been written; by distance as `local_latency`
    socket: float
    interconnect: float
    memory: float
    # Bytes
    pio_limit: int
    packet_payload: int
    packet_granule: int
    packet_overhead: int

    @classmethod
    def of(cls, allocation: Allocation) -> "Hardware":
        network, shared, node = allocation.machine.network, allocation.machine.shared_memory, allocation.machine.node

        def per_byte(bandwidth: float | None) -> float:
            return PICOSECONDS / bandwidth if bandwidth else 0.0

        further = shared.latency, shared.slice_latency, shared.numa_latency, shared.socket_latency
        local_latency = tuple(picoseconds(further).cumsum().tolist())
        return cls(
            latency=int(picoseconds(network.latency)),
            hop_latency=int(picoseconds(network.hop_latency)),
            top_latency=int(picoseconds(network.layout.top_latency)),
            far_socket_latency=int(picoseconds(network.far_socket_latency)),
            message_gap=int(picoseconds(network.message_gap)),
            local_latency=local_latency,
            link=tuple(map(per_byte, network.layout.link_bandwidths(network.link_bandwidth))),
            injection=per_byte(network.injection_bandwidth),
            pio=per_byte(min(network.pio_bandwidth, network.injection_bandwidth)),
            reception=max(per_byte(network.duplex_bandwidth) - per_byte(network.injection_bandwidth), 0.0),
            copy=per_byte(shared.copy_bandwidth),
            fetch=tuple(latency / (shared.bytes_in_flight or math.inf) for latency in local_latency),
            socket=per_byte(shared.socket_bandwidth),
            interconnect=per_byte(shared.interconnect_bandwidth),
            memory=per_byte(node.memory.copy_bandwidth / node.numa_regions),
            pio_limit=network.pio_limit,
            packet_payload=network.packet_payload,
            packet_granule=network.packet_granule,
            packet_overhead=network.packet_overhead,
        )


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


@jit_inline
def _exponential_draw(seed: int, task: int, instance: int, number: int) -> float:
    return -math.log((1 - uniform_draw(seed, task, instance, number)) / 2)


@inline_kernel
def interrupted(work: int, interval: float, duration: float, seed: int, task: int, instance: int) -> int:
    """The time of `work` with an instance's `Interruptions`."""
    expected, number = work / interval, FIRST_INTERRUPTION
    draw = _exponential_draw(seed, task, instance, number)
    if expected > MANY_INTERRUPTIONS:  # Their sum is normal (Box and Muller), but for its skew (Cornish and Fisher).
        normal = math.sqrt(2 * draw) * math.cos(math.pi * uniform_draw(seed, task, instance, number + 1))
        lost = math.sqrt(2 * expected) * normal + (normal**2 - 1) / 2
    else:
        lost, begin = -expected, draw  # `begin` is that of the next one, in intervals
        while begin < expected:
            lost += _exponential_draw(seed, task, instance, number + 1)
            number += 2
            begin += _exponential_draw(seed, task, instance, number)
    return max(int(work + lost * duration), 0)


@dataclass(frozen=True)
class Options:
    seed: int = 0
    traced: ArrayLike = ()  # PEs whose tasks and outgoing messages are logged
    progress: Callable[[float], None] = lambda done: None  # called with the share of instances that are done
    observer: Observer | None = None
    on_ends: Callable[[Ends], None] | None = None  # may be called now and then, before the segment is over


@dataclass(frozen=True)
class Outcome:
    """One simulated segment. Times are picoseconds from its start."""

    end: int
    free: NDArray[np.int64]  # when each PE finished its last task
    tally: Any  # a TALLY for each task
    completed: NDArray[np.int32]  # instances of each task that ran
    watched: Ends
    resources: Any  # a RESOURCE for each, in the order of `resource_counts`
    messages: int
    runs: Any  # RUN rows in the order of their `end`
    sends: Any  # MESSAGE rows
    wall_s: float  # of the event loop alone

    @property
    def busy_s(self) -> NDArray[np.float64]:
        """Of each resource, with the iterations that a sample stands for."""
        return self.resources.busy / PICOSECONDS
