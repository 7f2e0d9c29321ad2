"""What a run of a program measured."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.engine import Outcome
from simhpc.frames import Row, frame
from simhpc.machine.allocation import Allocation
from simhpc.pics import Window
from simhpc.program.graph import Edges, Graph
from simhpc.program.mpi_record import CallPath
from simhpc.text import count, duration

if TYPE_CHECKING:
    from pandas import DataFrame

LATE_START = "the segment before"  # names the tasks that stand for time spent in an earlier segment
FUNCTION_COLUMNS = ["name", "calls", "exclusive_s", "bytes_sent", "l1_misses", "l2_misses", "l3_misses"]
CALL_TREE_COLUMNS = ["path", "calls", "inclusive_s", "exclusive_s", "bytes_sent"]
WAIT_STATES = "late_sender", "late_receiver", "collective", "transfer", "contention"
LATE = slice(3)  # those of them that are for another rank's work
# Why a rank is late: it has more of a region's work, that work takes longer than usual, it has to follow other ranks'
# work, or the rank was held up by the messages of an earlier call.
DELAYS = "imbalance", "variation", "dependence", "messages"


class Balancing(NamedTuple):
    """The first period between two balancings of the timed steps, as a runtime would measure it."""

    cost: float  # seconds
    step_times: tuple[float, ...]
    at: tuple[float, ...]  # the steps since the last balancing at which those were measured


class Waiting(NamedTuple):
    """Why the ranks of an MPI program were idle in the measured time. Seconds are summed over the ranks."""

    by_call: dict[CallPath, NDArray[np.float64]]  # with a value for each of WAIT_STATES
    # The waiting for late ranks, by whose work it was for
    caused_by_rank: NDArray[np.float64]
    caused_by_region: dict[CallPath, dict[str, float]]  # and by each of DELAYS
    most_useful_s: float  # the work of the rank that has most
    ideal_s: float  # the time on an ideal network


@dataclass(frozen=True)
class Profile:
    time_s: float  # of the timed region, or else of the steps
    total_s: float  # with set-up and balancing
    step_s: float
    steps: int
    simulated_steps: int
    window: Window  # what PICS may see of the timed steps
    function_rows: list[Row]  # FUNCTION_COLUMNS, summed over PEs and the whole program
    call_rows: list[Row]  # CALL_TREE_COLUMNS: the same by call path, with inclusive times
    graph: Graph  # of the longest measured segment
    outcome: Outcome
    shortcuts: tuple[str, ...] = ()  # each in a sentence
    error_s: float = 0.0  # how far they are estimated to put `time_s` off, at most
    total_error_s: float = 0.0
    details: dict[str, Any] = field(default_factory=dict)  # what the workload adds to the result, as JSON values
    balancing: Balancing | None = None
    # For how long each resource is busy in the window, as in `Outcome.busy_s`. None if the graph is all of it.
    resource_seconds: ArrayLike | None = None
    # If the job `explains`: the seconds on the critical path by call path and part, and for MPI the wait states.
    critical_path: dict[tuple[CallPath, str], float] | None = None
    waiting: Waiting | None = None

    def __repr__(self) -> str:
        return f"<Profile: {count(self.steps, 'step')} of {duration(self.step_s)}>"

    @property
    def functions(self) -> "DataFrame":
        return frame(self.function_rows, FUNCTION_COLUMNS)

    @property
    def call_tree(self) -> "DataFrame":
        return frame(self.call_rows, CALL_TREE_COLUMNS)

    @property
    def work_share(self) -> float:
        """Of the measured window, what the busiest PE spent on work. The rest is messages and waiting."""
        wall = float(np.max(self.window.wall))
        return min(float(np.max(self.window.busy)) / wall, 1.0) if wall else 0.0


@dataclass(frozen=True)
class TaskTraffic:
    """The messages of each task, counted with the weights of the instances that send them."""

    messages_sent: NDArray[np.float64]
    bytes_sent: NDArray[np.float64]
    messages_received: NDArray[np.float64]
    bytes_received: NDArray[np.float64]
    external_bytes: NDArray[np.float64]  # received from another node


def counted_messages(graph: Graph) -> Iterator[tuple[Edges, float, NDArray[np.float64]]]:
    """The groups of messages that are no handshakes, with how often each message is sent, and its bytes in all."""
    for edges in graph.edges:
        if not (edges.protocol and edges.protocol.counted):
            continue
        weights = edges.source.loop.weights
        if edges.to is not None:
            weights = np.where(edges.to >= 0, weights, 0.0)
        yield edges, weights.sum(), edges.nbytes * (weights.sum() if edges.scale is None else weights @ edges.scale)


def traffic(graph: Graph, allocation: Allocation) -> TaskTraffic:
    totals = TaskTraffic(*np.zeros((5, graph.task_count)))
    for edges, times, nbytes in counted_messages(graph):
        sources, targets = edges.sources, edges.targets
        external = allocation.node_of[edges.source.pe[sources]] != allocation.node_of[edges.target.pe[targets]]
        np.add.at(totals.messages_sent[edges.source.span], sources, times)
        np.add.at(totals.bytes_sent[edges.source.span], sources, nbytes)
        np.add.at(totals.messages_received[edges.target.span], targets, times)
        np.add.at(totals.bytes_received[edges.target.span], targets, nbytes)
        np.add.at(totals.external_bytes[edges.target.span], targets, nbytes * external)
    return totals
