"""The node: its description, and the time and misses of a piece of work on it. See docs/reference/node-model.md."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simhpc.checking import Description
from simhpc.errors import InputError
from simhpc.machine.cache import Cache, traffic
from simhpc.machine.threads import is_shared, thread_loop
from simhpc.machine.work import Loop, Size, Work
from simhpc.units import Bandwidth, Frequency, Seconds

# Distinct ranks evaluated at once, which bounds the memory.
_BATCH = 2048
# Memory saturates gradually, as requests queue: where both limits are equal, work takes 2 ** (1 / _KNEE) times either.
_KNEE = 4


class Memory(Description):
    """The memory of one socket."""

    bandwidth: Bandwidth = Field(description="Sustained rate of one socket, counting every line read or written")
    memcpy_bandwidth: Bandwidth | None = Field(
        None, description="Rate of a socket's long copies, counting each byte once; unset, it follows from bandwidth"
    )
    latency: Seconds = Field(description="Time of a load that misses every cache")
    other_region: float = Field(1.2, ge=1, le=100, description="Latency of another NUMA region, over that of one's own")
    other_socket: float = Field(1.7, ge=1, le=100, description="Latency of another socket's memory, over one's own")
    write_allocate: bool = Field(True, description="Whether a line is read from memory before it is written")

    @property
    def copy_bandwidth(self) -> float:
        """Of copies from memory to memory, which read each line, write another, and may read that first."""
        return self.memcpy_bandwidth or self.bandwidth / (3 if self.write_allocate else 2)


class Node(Description):
    """Sockets of equal cores. The last cache and the memory belong to a socket, which may have several of each."""

    sockets: int = Field(ge=1, le=64, description="Sockets in a node")
    cores_per_socket: int = Field(ge=1, le=4096, description="Cores of a socket that run the application")
    cores_per_slice: int | None = Field(
        None, ge=1, le=4096, description="Cores that share one slice of the last cache; unset, the whole socket does"
    )
    numa_regions: int = Field(1, ge=1, le=64, description="Parts of a socket, each with its share of the memory")
    rank_order: Literal["sockets", "cores", "spread"] = Field(
        "sockets", description="Whether a node's ranks go to its sockets in turn, fill its cores in order, or spread"
    )
    threads_per_core: int = Field(1, ge=1, le=64, description="Hardware threads of a core")
    thread_speedup: float = Field(1, ge=1, le=64, description="Throughput of a core with all its threads over one's")
    clock: Frequency = Field(description="Clock with all cores of a socket active")
    turbo: float = Field(1, ge=1, le=10, description="Clock with one active core over that with all")
    flops_per_cycle: float = Field(ge=1e-3, le=1e6, description="Peak double-precision flops of a core")
    division_cycles: float = Field(ge=0, le=1e6, description="Time of a division or square root")
    operation_cycles: float = Field(ge=0, le=1e6, description="Time of an operation that the next one waits for")
    prefetched_lines: float = Field(ge=1, le=1e6, description="Lines of streams that a thread keeps in flight")
    outstanding_misses: float = Field(ge=1, le=1e6, description="Loads in flight that no prefetcher foresees")
    overlap: float = Field(ge=0, le=1, description="Share of the shorter of arithmetic and data time that is hidden")
    fork_join: Seconds = Field(1e-6, description="Time to start a rank's threads and join them, for each doubling")
    l1: Cache = Field(description="First data cache")
    l2: Cache = Field(description="Second cache")
    l3: Cache | None = Field(None, description="Third cache, if there is one")
    memory: Memory = Field(description="Memory of one socket")

    @property
    def cores(self) -> int:
        return self.sockets * self.cores_per_socket

    @property
    def peak_rate(self) -> float:
        """The flops that a core can do in a second."""
        return self.clock * self.flops_per_cycle

    @property
    def slices(self) -> int:
        """Of a socket's last cache."""
        return math.ceil(self.cores_per_socket / (self.cores_per_slice or self.cores_per_socket))

    @property
    def slice(self) -> Cache:
        """One slice of the last cache."""
        last = self.l3 or self.l2
        return last.model_copy(update={"size": max(last.size // self.slices, last.ways * last.line)})

    @property
    def region_bandwidth(self) -> float:
        return self.memory.bandwidth / self.numa_regions

    def slice_of(self, core: np.ndarray) -> np.ndarray:
        """Cores and slices are numbered over the node."""
        return core * self.slices // self.cores_per_socket

    def region_of(self, core: np.ndarray) -> np.ndarray:
        """Cores and NUMA regions are numbered over the node."""
        return core * self.numa_regions // self.cores_per_socket

    @property
    def caches(self) -> dict[str, Cache]:
        """By name, from the core outwards."""
        return {"l1": self.l1, "l2": self.l2} | ({"l3": self.l3} if self.l3 else {})

    def clock_with(self, active_cores: Size) -> Size:
        """The clock in Hz when this many cores of the socket are active."""
        idle = np.clip((self.cores_per_socket - active_cores) / max(self.cores_per_socket - 1, 1), 0, 1)
        return self.clock * (1 + (self.turbo - 1) * idle)

    def slowdown_with(self, threads: Size) -> Size:
        """How many times slower than a lone one each of a core's threads runs."""
        # Each further thread costs the others the same, up to `thread_speedup` with all of them.
        interference = max(self.threads_per_core / self.thread_speedup - 1, 0) / max(self.threads_per_core - 1, 1)
        return 1 + interference * (threads - 1)


class Demand(NamedTuple):
    """The seconds that work needs of each resource, before the two shares that describe its code."""

    at_peak: Size  # the arithmetic, at the core's peak
    stalls: Size  # divisions and chains
    floor: Size  # the arithmetic, when all threads of the core together reach its peak
    data: Size  # loads and stores, if the rank had the memory to itself
    socket_memory: Size  # the memory traffic of all the ranks of its NUMA region

    def seconds(self, flop_share: float, bandwidth_share: float, overlap: float) -> Size:
        arithmetic = np.maximum(self.at_peak / flop_share + self.stalls, self.floor)
        data = self.data / bandwidth_share
        alone = np.maximum(arithmetic, data) + (1 - overlap) * np.minimum(arithmetic, data)
        # A rank that computes leaves the memory to the others, so the two limits don't add.
        return (alone**_KNEE + self.socket_memory**_KNEE) ** (1 / _KNEE)


@dataclass(frozen=True)
class Cost:
    """The cost of one call on one rank: floats, or arrays over ranks if any input was one."""

    seconds: Size
    misses: dict[str, Size]  # by "l1", "l2" and, if there is one, "l3"
    accesses: Size  # loads and stores
    memory_bytes: Size
    demand: Demand  # gives `seconds` for other shares, without the cache model

    def mixed(self, other: "Cost", share: Size) -> "Cost":
        """The cost if this `share` of the work is done as in `other`. The demand stays that of the rest."""

        def mix(own: Size, others: Size) -> Size:
            return (1 - share) * own + share * others

        misses = {level: mix(own, other.misses[level]) for level, own in self.misses.items()}
        seconds, memory_bytes = mix(self.seconds, other.seconds), mix(self.memory_bytes, other.memory_bytes)
        return Cost(seconds, misses, self.accesses, memory_bytes, self.demand)


class Sharing(NamedTuple):
    """The threads that work at once beside one of a rank's, itself included. A rank without threads counts as one."""

    per_socket: Size
    per_slice: Size
    per_region: Size
    per_core: int = 1
    threads: int = 1  # among which the rank divides its work
    own_per_slice: Size = 1  # those that are the rank's own
    own_per_core: int = 1
    remoteness: Size = 1.0  # the mean latency of all the rank's data, over that of a thread's own region
    regions: np.ndarray | None = None  # a row for each rank: the NUMA regions that hold equal parts of its data

    @property
    def per_rank(self) -> dict[str, Size]:
        """The fields that differ by rank, but for `regions`."""
        return {name: value for name, value in self._asdict().items() if np.ndim(value) == 1}

    def of_ranks(self, ranks: np.ndarray) -> "Sharing":
        picked: dict[str, Any] = {name: np.asarray(value)[ranks] for name, value in self.per_rank.items()}
        return self._replace(**picked, regions=None)


def cost(
    node: Node, work: Work, ranks_per_socket: Size, ranks_per_core: int = 1, socket_of: np.ndarray | None = None
) -> Cost:
    """The cost of `work` while `ranks_per_socket` ranks of the socket, `ranks_per_core` on a core, do similar work.

    They lie in the socket as the node's `rank_order` says, and the cost is that in its fullest slice and region.
    Given each rank's socket, a rank that moves more data than its neighbours gets the bandwidth that they leave.
    """
    if not 1 <= ranks_per_core <= node.threads_per_core:
        raise InputError(f"{ranks_per_core} ranks on a core, but node.threads_per_core is {node.threads_per_core}")
    socket_threads = node.cores_per_socket * node.threads_per_core
    if not np.all((ranks_per_socket >= 1) & (ranks_per_socket <= socket_threads)):
        raise InputError(
            f"ranks_per_socket must be between 1 and {socket_threads}, the socket's "
            f"hardware threads; found {np.min(ranks_per_socket):g} to {np.max(ranks_per_socket):g}"
        )

    def fullest(parts: int) -> Size:
        packed = 1 if node.rank_order == "spread" else math.ceil(node.cores_per_socket / parts) * ranks_per_core
        return np.minimum(ranks_per_socket, np.maximum(np.ceil(ranks_per_socket / parts), packed))

    regions = None if socket_of is None else socket_of[:, None] * node.numa_regions + np.arange(node.numa_regions)
    sharing = Sharing(ranks_per_socket, fullest(node.slices), fullest(node.numa_regions), ranks_per_core)
    return shared_cost(node, work, sharing._replace(regions=regions))


def shared_cost(node: Node, work: Work, sharing: Sharing) -> Cost:
    """The cost of `work` on ranks that divide it among their threads, while their neighbours do the like."""
    loops = work.loops
    sizes = [work.flops, work.operations, work.divisions, work.chain, *sharing.per_rank.values()]
    shape = _common_shape(*sizes, *(size for loop in loops for size in (loop.times, *_per_rank_sizes(loop))))

    totals = np.zeros((3 + len(node.caches), 1))
    if shape != (0,):
        totals = sum((_loop_cost(node, loop, sharing) * loop.times for loop in loops), totals)
    data, (memory_bytes, accesses, *misses) = totals[0], totals[1:] * sharing.threads
    region_bytes = memory_bytes / sharing.threads * sharing.per_region
    if sharing.regions is not None and len(sharing.regions) == len(memory_bytes):
        moved = bytes_by_region(sharing.regions, memory_bytes)
        region_bytes = np.minimum(region_bytes, moved[sharing.regions].max(axis=1))
    demand = Demand(*_arithmetic(node, work, sharing), data, region_bytes / node.region_bandwidth)
    seconds = np.asarray(demand.seconds(work.flop_share, work.bandwidth_share, node.overlap))

    def like_input(values: np.ndarray) -> Size:
        return np.broadcast_to(values, shape).copy() if shape else values.item()

    by_level = {name: like_input(level) for name, level in zip(node.caches, misses, strict=True)}
    return Cost(like_input(seconds), by_level, like_input(accesses), like_input(memory_bytes), demand)


def bytes_by_region(regions: np.ndarray, memory_bytes: np.ndarray) -> np.ndarray:
    """The traffic of each NUMA region, when each rank spreads its own over its row of `regions`."""
    parts = regions.shape[1]
    return np.bincount(regions.ravel(), np.repeat(memory_bytes / parts, parts))


def _common_shape(*sizes: Size) -> tuple[int, ...]:
    shapes = {np.shape(size) for size in sizes} - {()}
    if len(shapes) > 1:
        lengths = " and ".join(str(shape[0]) for shape in sorted(shapes))
        raise InputError(f"Work: arrays of {lengths} entries are mixed; each must have one entry per rank")
    return shapes.pop() if shapes else ()


def _core(node: Node, sharing: Sharing) -> tuple[Size, Size, Size]:
    """The threads on a core, how many times slower each runs than a lone one, and the core's clock."""
    threads = np.minimum(sharing.per_core, sharing.per_socket)
    return threads, node.slowdown_with(threads), node.clock_with(np.ceil(sharing.per_socket / threads))


def _arithmetic(node: Node, work: Work, sharing: Sharing) -> tuple[Size, Size, Size]:
    """The first three fields of a `Demand`."""
    threads, slowdown, clock = _core(node, sharing)
    at_peak = (work.flops / node.flops_per_cycle + work.operations / node.flops_per_cycle) / sharing.threads
    stalls = (work.divisions * node.division_cycles + work.chain * node.operation_cycles) / sharing.threads
    return at_peak * slowdown / clock, stalls * slowdown / clock, at_peak * threads / clock


def _data_cost(node: Node, loop: Loop, sharing: Sharing, ranks: int) -> np.ndarray:
    """For one thread of each rank: rows of the seconds for data, the memory bytes, the accesses, and the misses."""
    threads, slowdown, clock = _core(node, sharing)
    caches = list(node.caches.values())
    in_core = thread_loop(loop, sharing.threads, sharing.own_per_core)
    levels = [traffic(cache, in_core, threads) for cache in caches[:-1]]
    levels.append(traffic(node.slice, thread_loop(loop, sharing.threads, sharing.own_per_slice), sharing.per_slice))
    rows = np.zeros((3 + len(caches), ranks))
    seconds, memory_bytes, accesses, *level_misses = rows  # views, which fill `rows`
    for access, by_level in zip(loop.accesses, zip(*levels, strict=True), strict=True):
        # Requests of `unit` bytes arrive at each level, and each `moves` that many units. At L1 they are the
        # references themselves, and further out the lines that the level before has missed.
        arriving, unit = by_level[0].references, access.element
        moves = 2 if access.mode == "update" else 1
        accesses += arriving * moves
        misses: Size = np.inf
        cycles_per_byte = 0.0
        for level, (cache, (_, own_misses, irregular)) in enumerate(zip(caches, by_level, strict=True)):
            per_line = cache.line / unit
            misses = np.minimum(misses / np.minimum(per_line, 1), own_misses)
            level_misses[level] += misses
            passed_on = np.minimum(misses * np.where(irregular < 1, per_line, np.minimum(per_line, 1)), arriving)
            # Transfers between levels don't overlap (the ECM model), and a thread waits for what isn't in flight.
            cycles_per_byte += 1 / cache.bytes_per_cycle
            waits = irregular / node.outstanding_misses + ((1 - irregular) / node.prefetched_lines if level else 0)
            cycles = np.maximum(moves * unit * cycles_per_byte * threads, waits * cache.latency_cycles * slowdown)
            seconds += (arriving - passed_on) * cycles / clock
            arriving, unit = misses, cache.line
            moves = 2 if access.mode in ("write", "update") else 1  # A written line travels in and out again.
        if access.mode == "write" and not node.memory.write_allocate:
            moves = 1
        waits = irregular / node.outstanding_misses + (1 - irregular) * moves / node.prefetched_lines
        on_chip = moves * unit * cycles_per_byte * threads / clock
        # Data lies in the region of the thread that touched it first. A lone thread goes through all of it.
        is_spread = is_shared(access, sharing.threads) | (sharing.threads == 1)
        latency = node.memory.latency * np.where(is_spread, sharing.remoteness, 1)
        seconds += misses * np.maximum(on_chip, waits * latency * slowdown)
        memory_bytes += misses * moves * unit
    return rows


def _per_rank_sizes(loop: Loop) -> list[np.ndarray]:
    """The loop's sizes that differ by rank, except for `times`."""
    values = [loop.working_set, *(value for access in loop.accesses for value in vars(access).values())]
    sizes = [item for value in values for item in (value if isinstance(value, tuple | list) else [value])]
    return [size for size in sizes if isinstance(size, np.ndarray)]


def _loop_cost(node: Node, loop: Loop, sharing: Sharing) -> np.ndarray:
    """`_data_cost` with a column for each rank, or one for all, evaluating ranks with the same sizes once."""
    columns = {id(size): size for size in (*sharing.per_rank.values(), *_per_rank_sizes(loop)) if np.ndim(size)}
    first, inverse = _distinct_ranks(list(columns.values()))
    batches = []
    for start in range(0, len(first), _BATCH):
        ranks = first[start : start + _BATCH]
        pick = partial(_pick, ranks)
        accesses = [access.map_sizes(pick) for access in loop.accesses]
        working_set = None if loop.working_set is None else pick(loop.working_set)
        batches.append(_data_cost(node, Loop(accesses, working_set=working_set), sharing.of_ranks(ranks), len(ranks)))
    rows = np.hstack(batches)
    return rows if len(first) == 1 else rows[:, inverse]


def _pick(ranks: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(size)[ranks].astype(float) if np.ndim(size) else np.full(len(ranks), float(size))


def _distinct_ranks(columns: list[Size]) -> tuple[np.ndarray, np.ndarray]:
    """One rank for each distinct combination of values, and every rank's index among those."""
    key = np.zeros(1, np.uint64)
    for column in columns:
        if np.min(column) != np.max(column):
            # One sort of 64-bit hashes is many times faster than sorting rows.
            key = key ^ np.ascontiguousarray(column, dtype=np.float64).view(np.uint64)
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
                key = (key ^ (key >> np.uint64(31))) * np.uint64(multiplier)
    _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
    return first, inverse
