"""Microbenchmarks on four Omni-Path clusters, each with its file in machines/."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from simhpc.machine.description import Machine
from simhpc.studies.calibrate.probe import STREAM_KERNELS, Probe, stream_rate
from simhpc.validation.bench import Bench, table
from simhpc.validation.study import Row, Study

MACHINES = Path(__file__).with_name("machines")
ARCHER = "github.com/hpc-uk/archer-benchmarks"
RING_BYTES = 2_000_000
RANDOM_RINGS = 8
# The baseline knows only the data sheet: a microsecond a message, and 100 Gb/s a node.
SHEET = "1 µs a message and 100 Gb/s a node"
SHEET_LATENCY_US, SHEET_BYTES_PER_US = 1.0, 12_500


class Point(NamedTuple):
    machine: Machine
    probe: Probe
    nbytes: int
    options: Mapping[str, Any] = {}


def micros(point: Point) -> float:
    return 1e6 * point.probe.seconds(point.machine, point.nbytes, **point.options)


def sheet_micros(probe: Probe, nbytes: int) -> float:
    """A logarithmic count of messages, and the bytes that must leave a node."""
    rounds = (probe.ranks - 1).bit_length() if probe.benchmark.startswith("all") else 1
    elsewhere = probe.ranks - probe.ranks_per_node
    blocks = {"alltoall": probe.ranks_per_node * elsewhere, "allgather": elsewhere}.get(probe.benchmark, 1)
    return rounds * SHEET_LATENCY_US + max(blocks, 1) * nbytes / SHEET_BYTES_PER_US


def compared(bench: Bench, points: list[Point], groups: list[str], measured: Any) -> Iterator[Row]:
    for point, group, real, simulated in zip(points, groups, measured, bench.map(micros, points), strict=True):
        yield Row(f"{group}, {point.nbytes} B", group, real, simulated, sheet_micros(point.probe, point.nbytes))


def nodes_of(count: int) -> str:
    return f"{count} node{'s' * (count > 1)}"


def athena_stream(bench: Bench) -> Iterator[Row]:
    node = bench.machine(MACHINES / "athena.toml").node
    for row in table("athena_e5_2680v4_stream.csv").to_dict("records"):
        ranks = row["active_ranks"]
        group = f"{ranks} rank{'s' * (ranks > 1)}"
        for kernel in STREAM_KERNELS:
            rate = stream_rate(node, kernel, ranks, ranks << 30) / ranks / 1e9
            yield Row(f"{kernel}, {group}", group, row[kernel], rate, 153.6 / max(ranks, 2))


def athena_pingpong(bench: Bench) -> Iterator[Row]:
    machine, rows = bench.machine(MACHINES / "athena.toml"), table("athena_e5_2680v4_pingpong_intranode.csv")
    points = [Point(machine, Probe("pingpong", 2, 2), size) for size in rows.bytes]
    return compared(bench, points, ["one node"] * len(rows), rows.time_us)


def _thomas_runs() -> Iterator[tuple[str, Any]]:
    rows = table("thomas_bdw_opa_hpcc_latency_bandwidth.csv")
    repeats = rows.groupby(["nodes", "ranks_per_node"]).cumcount() + 1
    for row, repeat in zip(rows.itertuples(), repeats, strict=True):
        yield f"{row.nodes} x {row.ranks_per_node} ranks, run {repeat}", row


def thomas_pingpong(bench: Bench) -> Iterator[Row]:
    """The mean over all pairs of ranks, each alone on the network; and the ring that separates the overheads."""
    machine = bench.machine(MACHINES / "thomas.toml")
    assert machine.network.fat_tree
    leaf = machine.network.fat_tree.leaf_nodes
    pairs = Probe("pingpong", 2, 2), Probe("pingpong"), Probe("pingpong", 2 * leaf)
    for label, row in _thomas_runs():
        on_leaf = min(row.nodes, leaf) * row.ranks_per_node
        partners = row.ranks_per_node - 1, on_leaf - row.ranks_per_node, row.ranks - on_leaf
        for nbytes, real in (8, row.pingpong_lat_avg_us), (RING_BYTES, RING_BYTES / row.pingpong_bw_avg_GBs / 1e3):
            times = bench.map(micros, [Point(machine, probe, nbytes) for probe in pairs])
            simulated = sum(count * time for count, time in zip(partners, times, strict=True)) / (row.ranks - 1)
            yield Row(f"{label}, {nbytes} B", f"{nbytes} B", real, simulated, sheet_micros(pairs[1], nbytes))
        if row.ranks == 2:
            ring = micros(Point(machine, Probe("exchange"), 8)) / 2
            yield Row(f"{label}, ring, 8 B", "8 B", row.natural_ring_lat_us, ring, SHEET_LATENCY_US)


def thomas_ring(bench: Bench) -> Iterator[Row]:
    """HPC Challenge reports the quicker of two ways round, for each of a rank's two messages."""
    machine = bench.machine(MACHINES / "thomas.toml")
    for label, row in _thomas_runs():
        for ring, orders in ("natural", [0]), ("random", range(1, 1 + RANDOM_RINGS)):
            latency, rate = getattr(row, f"{ring}_ring_lat_us"), getattr(row, f"{ring}_ring_bw_GBs")
            # Of the two ranks' ring, only the long messages are held out.
            for nbytes, real in [(8, latency)] * (row.ranks > 2) + [(RING_BYTES, RING_BYTES / rate / 1e3)]:
                ways = []
                for benchmark, messages in ("sendrecv", 1), ("exchange", 2):
                    probe = Probe(benchmark, row.ranks, row.ranks_per_node)
                    options = [{"order": order, "stride": row.ranks_per_node} for order in orders]
                    times = bench.map(micros, [Point(machine, probe, nbytes, one) for one in options])
                    ways.append([time / messages for time in times])
                baseline = SHEET_LATENCY_US + nbytes * row.ranks_per_node / SHEET_BYTES_PER_US
                group = f"{ring}, {nbytes} B"
                yield Row(f"{label}, {group}", group, real, mean(map(min, *ways)), baseline)


def csd3(benchmark: str, query: str, bench: Bench) -> Iterator[Row]:
    machine, rows = bench.machine(MACHINES / "csd3.toml"), table(f"csd3_skl_opa_imb_{benchmark}.csv").query(query)
    points = [Point(machine, Probe(benchmark, row.ranks, 32), row.bytes) for row in rows.itertuples()]
    return compared(bench, points, [nodes_of(nodes) for nodes in rows.nodes], rows.t_avg_us)


def quartz_alltoall(bench: Bench) -> Iterator[Row]:
    machine, rows = bench.machine(MACHINES / "quartz.toml"), table("quartz_bdw_opa_alltoall.csv")
    points, groups = [], []
    for row in rows.itertuples():
        probe = Probe("alltoall", row.nodes * row.ranks_per_node, row.ranks_per_node)
        points.append(Point(machine, probe, 8 * row.doubles_per_peer, {"barrier": False, "steps": 1}))
        groups.append(f"{row.nodes} x {row.ranks_per_node} ranks")
    return compared(bench, points, groups, 1e6 * rows.time_s)


study = partial(Study, source=ARCHER, unit="µs", baseline=SHEET)
STUDIES = [
    study(
        name="micro-athena-stream",
        role="calibration",
        description="STREAM on Athena, which has TSUBAME3's processors, with one rank and with 28",
        unit="GB/s a rank",
        baseline="the memory's peak rate",
        tolerance_pct=15,
        quick=True,
        rows=athena_stream,
    ),
    study(
        name="micro-athena-pingpong",
        role="calibration",
        description="Ping-pong within a node of Athena, 0 B to 4 MiB",
        tolerance_pct=15,
        quick=True,
        rows=athena_pingpong,
    ),
    study(
        name="micro-thomas-pingpong",
        role="calibration",
        description="Ping-pong on 2 and 16 nodes of Thomas, as the mean over pairs, and the latency of a ring of two",
        tolerance_pct=15,
        quick=True,
        rows=thomas_pingpong,
    ),
    study(
        name="micro-thomas-ring",
        role="held-out",
        description="HPC Challenge's natural and random rings on 2 and 16 nodes of Thomas, at 8 B and 2 MB",
        tolerance_pct=15,
        rows=thomas_ring,
    ),
    study(
        name="micro-csd3-node-sendrecv",
        role="calibration",
        description="Send-receive round the 32 ranks of one node of CSD3, 0 B to 4 MiB",
        tolerance_pct=15,
        quick=True,
        rows=partial(csd3, "sendrecv", "nodes == 1"),
    ),
    study(
        name="micro-csd3-node-alltoall",
        role="calibration",
        description="All-to-all within one node of CSD3; the blocks of up to 16 B set the cost of packing one",
        tolerance_pct=35,
        quick=True,
        rows=partial(csd3, "alltoall", "nodes == 1"),
    ),
    study(
        name="micro-csd3-sendrecv",
        role="held-out",
        description="Send-receive round 2 to 32 nodes of CSD3; most neighbours share a node",
        tolerance_pct=15,
        rows=partial(csd3, "sendrecv", "nodes > 1"),
    ),
    study(
        name="micro-csd3-alltoall",
        role="held-out",
        description="All-to-all on 2 to 32 nodes of CSD3, with 32 ranks a node",
        tolerance_pct=35,
        rows=partial(csd3, "alltoall", "nodes > 1"),
    ),
    study(
        name="micro-csd3-allgather",
        role="held-out",
        description="Allgather on 1 to 32 nodes of CSD3, with 32 ranks a node",
        tolerance_pct=35,
        rows=partial(csd3, "allgather", "nodes > 0"),
    ),
    study(
        name="micro-quartz-alltoall",
        role="held-out",
        description="All-to-all on 4 to 64 nodes of Quartz, 8 B to 128 KiB for each peer",
        source="github.com/mpi-advance/locality_aware",
        tolerance_pct=35,
        rows=quartz_alltoall,
    ),
]
