"""One run of a program: where it runs, how it is simulated, and what the engine has done for it so far."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simhpc.engine import Options, Outcome, simulate
from simhpc.engine.model import Ends, Observer
from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation
from simhpc.machine.node import Cost, shared_cost
from simhpc.machine.work import Work
from simhpc.memory import free_memory, within_limit
from simhpc.program.graph import Graph
from simhpc.text import size

# Peak memory of building, packing and running a segment, measured on NAMD and MPI programs.
BYTES_PER_TASK = {"fast": 190, "simpy": 1500}
BYTES_PER_EDGE = {"fast": 32, "simpy": 200}
BYTES_PER_ITERATION = 400

Progress = Callable[[str, float], None]  # what is being done, and the share of it that is done


class Interim(NamedTuple):
    """How far the timed steps of a message-driven program have got."""

    done: float
    steps: float  # in all
    seconds: float  # of those that are done
    least_left_s: float  # the busiest PE's work in the others
    clock_s: float  # since the program began

    @property
    def is_last(self) -> bool:
        return self.done == self.steps


def no_progress(stage: str, done: float) -> None:
    pass


def check_memory(needed: float, what: str, cure: Callable[[float], str]) -> None:
    """Refuse `what` if it needs more bytes than are free. `cure` is given the share of it that would fit."""
    if needed > (free := free_memory()):
        sizes = f"about {size(needed)} of memory and {size(free)} is free{within_limit()}"
        raise InputError(f"{what} needs {sizes}; {cure(free / needed)}")


@dataclass
class Job:
    allocation: Allocation
    seed: int = 0
    steps: int | None = None  # None leaves it to the workload
    engine: str = "fast"
    shortcuts: bool = True
    traced: Sequence[int] = ()  # PEs whose tasks and messages are logged in the measured segment
    progress: Progress = no_progress
    needs_total: bool = True  # whether the answer includes the total time, and not only that of the timed steps
    seconds_scale: float = 1.0
    perfect_balance: bool = False
    region_costs: Mapping[str, float] = field(default_factory=dict)  # factors on the regions' own work
    memory_share: float = 1.0  # of the free memory, that a segment may take
    explains: bool = False  # whether the profile gets the critical path and, for MPI, the causes of waiting
    on_interim: Callable[[Interim], None] | None = None  # is told of each long timed segment as it goes

    working_regions: set[str] = field(default_factory=set)  # those that have had work of their own so far
    has_seconds: bool = False  # whether any work so far was given in seconds, which no machine changes
    has_balancer: bool = False  # whether one has run
    segments: int = 0  # simulated so far
    simulated_messages: int = 0
    engine_wall_s: float = 0.0

    @property
    def pes(self) -> int:
        return self.allocation.pes

    def simulate(
        self,
        graph: Graph,
        stage: str = "simulating",
        *,
        traced: bool = True,
        progress: Progress | None = None,
        observer: Observer | None = None,
        on_ends: Callable[[Ends], None] | None = None,
    ) -> Outcome:
        """Simulate the next segment. `progress` replaces the job's own, as when one bar covers several segments."""
        return self.simulate_on(
            self.allocation, graph, self.traced if traced else (), progress or self.progress, stage, observer, on_ends
        )

    def simulate_on(
        self,
        allocation: Allocation,
        graph: Graph,
        traced: Sequence[int],
        progress: Progress,
        stage: str = "simulating",
        observer: Observer | None = None,
        on_ends: Callable[[Ends], None] | None = None,
    ) -> Outcome:
        """The same for a graph with other PEs than the job's."""
        progress(stage, 0.0)
        seed = int(np.random.SeedSequence([self.seed, self.segments]).generate_state(1)[0])
        options = Options(seed, traced, partial(progress, stage), observer, on_ends)
        outcome = simulate(graph, allocation, options, self.engine)
        self.segments += 1
        self.simulated_messages += outcome.messages
        self.engine_wall_s += outcome.wall_s
        return outcome

    def cost(self, work: Work, pe: np.ndarray | None = None, *, serial: float = 0.0) -> Cost:
        """The cost of `work` on each of the PEs `pe` (by default all), while the node's other PEs do the like.

        A rank's threads divide it, but for the share `serial`.
        """
        node, sharing = self.allocation.machine.node, self.allocation.sharing
        divided = shared_cost(node, work, sharing if pe is None else sharing.of_ranks(pe))
        if spare := self.allocation.spare_sharing:
            divided = divided.mixed(shared_cost(node, work, spare), self.allocation.has_spare_core)
        if not serial or (sharing.threads == 1 and not spare):
            return divided
        return divided.mixed(shared_cost(node, work, self.allocation.serial_sharing), serial)

    def given_seconds(self, seconds: ArrayLike) -> np.ndarray:
        """The time of work that the program gives in seconds."""
        self.has_seconds = self.has_seconds or bool(np.any(seconds))
        return np.asarray(seconds) if self.seconds_scale == 1 else np.multiply(seconds, self.seconds_scale)

    def region_cost(self, region: str) -> float:
        """The factor on the work that a region, or an entry method, does itself."""
        self.working_regions.add(region)
        return self.region_costs.get(region, 1.0)

    def threaded(self, seconds: np.ndarray, ranks: np.ndarray, serial: float = 0.0) -> np.ndarray:
        """What one core's `seconds` become when a rank's threads divide all but the share `serial` of them."""
        sharing = self.allocation.sharing
        threads = self.allocation.threads[ranks] if self.allocation.spare_sharing else sharing.threads
        if np.all(threads == 1):
            return seconds
        speedup = threads / self.allocation.machine.node.slowdown_with(sharing.own_per_core)
        return seconds * (serial + (1 - serial) / speedup)

    def fork_join_s(self, serial: float = 0.0) -> float:
        """The time to start and join the threads of a parallel region along a tree."""
        return math.log2(self.allocation.threads_per_rank) * self.allocation.machine.node.fork_join if serial < 1 else 0

    def check_fits(self, tasks: float, edges: float, iterations: float = 0, *, shrink: str = "cores") -> None:
        """Refuse a segment of this size before it is built, if memory can't hold it.

        `shrink` is what its size grows with: "cores", or another setting and its value, as in "atoms=92224".
        It is empty if only a part of the run has been counted, which says nothing of the size that would fit.
        """
        if iterations and iterations > (most := free_memory() / 2 / BYTES_PER_ITERATION):
            raise InputError(f"{iterations:,.0f} iterations would not fit in memory; about {most:,.0f} would")

        def cure(share: float) -> str:
            if not shrink:
                return "use fewer cores"
            name, _, value = shrink.partition("=")
            fitting = 0.9 * share * float(value or self.pes)
            rounded = float(f"{fitting:.2g}")
            return f"it would fit with up to about {rounded:,.0f} {name}"

        needed = tasks * BYTES_PER_TASK[self.engine] + edges * BYTES_PER_EDGE[self.engine]
        check_memory(needed / self.memory_share, "this run" if shrink else "setting up this run alone", cure)
