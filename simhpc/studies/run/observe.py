"""What a report shows of a run, in a size that doesn't grow with it: utilisation, traffic and the links' load."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.engine.model import TRACE_LIMIT
from simhpc.machine.allocation import Allocation
from simhpc.machine.routes import link_ends
from simhpc.pics import Window
from simhpc.program.graph import PICOSECONDS, Graph
from simhpc.runtime.profile import LATE_START, Profile, counted_messages
from simhpc.runtime.resources import by_kind

SAMPLE = 64  # PEs
BINS = 256
BLOCKS = 64  # of PEs, along a side of the traffic matrix
BUSIEST = 10  # links


def time_shares(profile: Profile) -> dict[str, float]:
    """The PEs' time in the measured window, as fractions that add up to 1."""
    window = profile.window
    wall, busy, idle = (float(np.asarray(part).mean()) for part in (window.wall, window.busy, window.idle))
    if wall == 0:
        return {"utilization": 0.0, "idle": 1.0, "overhead": 0.0}
    return {"utilization": busy / wall, "idle": idle / wall, "overhead": max(1 - (busy + idle) / wall, 0.0)}


def time_parts(profile: Profile) -> dict[str, float]:
    """As `time_shares`, with idle time as the imbalance that the busiest PE's work explains, and other waiting."""
    shares, window = time_shares(profile), profile.window
    busy, wall = np.asarray(window.busy), np.asarray(window.wall)
    imbalance = min(float((busy.max() - busy.mean()) / wall.mean()), shares["idle"])
    parts = {"busy": shares["utilization"], "overhead": shares["overhead"], "imbalance": max(imbalance, 0.0)}
    return parts | {"waiting": shares["idle"] - parts["imbalance"]}


def spread_pes(pes: int, count: int) -> list[int]:
    """One PE out of each of `count` equal runs. An even stride would pick the same core of every node."""
    edges = np.unique(np.linspace(0, pes, min(count, pes) + 1).astype(int))
    return np.random.default_rng(0).integers(edges[:-1], edges[1:]).tolist()


def observations_of(profile: Profile, allocation: Allocation, sample: list[int]) -> dict[str, Any]:
    return {
        "window_s": profile.outcome.end / PICOSECONDS,
        "over_time": over_time(profile, sample),
        "across_pes": across_pes(profile.window),
        "links": links(profile, allocation),
        "traffic": traffic_matrix(profile.graph, allocation),
    }


def locate(graph: Graph, tasks: NDArray[np.int32]) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
    """The group and the PE of each task."""
    groups = np.searchsorted([group.first for group in graph.tasks], tasks, side="right") - 1
    return groups, np.concatenate([np.zeros(0, np.int32), *(group.pe for group in graph.tasks)])[tasks]


def traced_runs(profile: Profile, pes: ArrayLike) -> tuple[Any, NDArray[np.intp], NDArray[np.int32]]:
    """The logged tasks of these PEs, with the group and the PE of each."""
    runs = profile.outcome.runs
    groups, homes = locate(profile.graph, runs.task)
    real = np.array([group.name != LATE_START for group in profile.graph.tasks], bool)
    keep = np.isin(homes, pes) & real[groups]
    return runs[keep], groups[keep], homes[keep]


def over_time(profile: Profile, sample: list[int]) -> dict[str, Any] | None:
    """The share of the sample that is busy, and in overhead, in equal intervals of the kept segment."""
    runs, _, homes = traced_runs(profile, sample)
    end = profile.outcome.end
    if len(profile.outcome.runs) == TRACE_LIMIT and len(runs):
        # Past a PE's last logged task, nothing is known of it.
        last = np.zeros(profile.graph.pes, np.int64)
        np.maximum.at(last, homes, runs.free)
        end = int(last[homes].min())
    if not (sample and end):
        return None
    edges = np.linspace(0, end, BINS + 1)

    def share(starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.diff(_time_since(starts, edges) - _time_since(stops, edges)) / (len(sample) * end / BINS)

    busy = share(runs.work, runs.end)
    return {
        "pes": sample,
        "span_s": end / PICOSECONDS,
        "cut": end < profile.outcome.end,
        "busy": _rounded(busy),
        "overhead": _rounded(share(runs.start, runs.free) - busy),
    }


def _time_since(events: NDArray[np.int64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """At each edge, the sum of the times since all earlier events."""
    ordered = np.sort(events).astype(np.float64)
    before = np.searchsorted(ordered, edges)
    return before * edges - np.concatenate([[0], np.cumsum(ordered)])[before]


def across_pes(window: Window) -> dict[str, Any]:
    """Shares of the timed steps for runs of consecutive PEs, which between them hold every PE."""
    wall = np.broadcast_to(np.maximum(window.wall, 1 / PICOSECONDS), window.pes)
    busy, idle = np.divide(window.busy, wall), np.divide(window.idle, wall)
    size = _block_size(window.pes, BINS)
    firsts = np.arange(0, window.pes, size)
    counts = np.diff(firsts, append=window.pes)
    overhead = np.where(np.asarray(window.wall) > 0, 1 - busy - idle, 0)
    return {
        "edges": [*firsts.tolist(), window.pes],
        "busy": _rounded(np.add.reduceat(busy, firsts) / counts),
        "overhead": _rounded(np.add.reduceat(overhead, firsts) / counts),
        "least": _rounded(np.minimum.reduceat(busy, firsts)),
        "most": _rounded(np.maximum.reduceat(busy, firsts)),
        "busiest_pe": int(busy.argmax()),
        "idlest_pe": int(busy.argmin()),
    }


def _block_size(pes: int, most_blocks: int) -> int:
    """A power of two, so that blocks follow the nodes."""
    return 2 ** math.ceil(math.log2(math.ceil(pes / most_blocks)))


def traffic_matrix(graph: Graph, allocation: Allocation) -> dict[str, Any] | None:
    """The bytes that each block of PEs sends to each in the kept segment, without what a PE sends to itself."""
    size = _block_size(graph.pes, BLOCKS)
    blocks = math.ceil(graph.pes / size)
    sent, between_nodes = np.zeros(blocks**2), 0.0
    for edges, _, nbytes in counted_messages(graph):
        senders, receivers = edges.source.pe[edges.sources], edges.target.pe[edges.targets]
        sent += np.bincount(senders // size * blocks + receivers // size, nbytes * (senders != receivers), blocks**2)
        between_nodes += nbytes[allocation.node_of[senders] != allocation.node_of[receivers]].sum()
    if not sent.round().any():
        return None
    return {
        "pes": graph.pes,
        "block": size,
        "bytes": [[round(cell) for cell in row] for row in sent.reshape(blocks, blocks).tolist()],
        "between_nodes": float(between_nodes / sent.sum()),
    }


def links(profile: Profile, allocation: Allocation) -> dict[str, Any] | None:
    """The share of the kept segment for which links carry data, and the busiest by name."""
    outcome, graph = profile.outcome, profile.graph
    busy, nbytes, messages = (
        by_kind(outcome.resources[part], allocation)["link"] for part in ("busy", "carried", "messages")
    )
    if not (used := int(np.count_nonzero(messages))):
        return None
    # Like the links' sums, the tally counts the steps that a sample stands for.
    spans = sum(outcome.tally[part] for part in outcome.tally.dtype.names)
    extended = np.bincount(np.concatenate([group.pe for group in graph.tasks]), spans).max()
    share = np.minimum(busy / max(extended, outcome.end), 1)
    order = np.argsort(-nbytes, kind="stable")[:used]
    ranks = np.unique(np.geomspace(1, used, BINS).round().astype(int))
    return {
        "used": used,
        "mean": float(share[order].mean()),
        "ranks": ranks.tolist(),
        "shares": [float(f"{value:.4g}") for value in share[order[ranks - 1]]],
        "busiest": [
            {
                "name": " → ".join(link_ends(allocation.topology, link) or ()),
                "share": float(share[link]),
                "bytes": round(nbytes[link]),
                "messages": round(messages[link]),
            }
            for link in order[:BUSIEST].tolist()
        ],
    }


def _rounded(shares: NDArray[np.float64]) -> list[float]:
    return np.clip(shares, 0, 1).round(4).tolist()
