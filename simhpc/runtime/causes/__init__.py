"""What held each task up, found beside the simulation from the engine's log. See docs/reference/explaining.md.

`chains.py` has the structure, `following.py` grows it, and `critical_path.py` reads the critical path off it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import records
from simhpc.engine import joins
from simhpc.engine.model import picoseconds
from simhpc.program.graph import PICOSECONDS, Graph
from simhpc.program.mpi.steps import Busy
from simhpc.program.mpi_record import CallPath
from simhpc.runtime.causes.chains import LINK, ROOT, sum_since, sweep
from simhpc.runtime.causes.following import AWAITED, CORE, TASK_ROLE, Following, follow

MOST_LINKS = 2_000_000  # Chains that never meet keep all their links. Beyond so many, the older ones are thinned.
QUANTILE_SAMPLE = 50_000  # links
ROUNDING = 1000  # picoseconds by which a clock in seconds may differ from its chain


class Site(NamedTuple):
    """A place in the program, which tasks share."""

    work: Sequence[Busy] = ()  # the program's own, as it is without chance
    waits_in: CallPath = ()  # the call that its messages are for
    sends_in: CallPath = ()
    collective: bool = False


BEFORE = ("(before the timed part)",)


class History(NamedTuple):
    """The chains of the segments so far, which go on from one to the next."""

    links: Any
    last: NDArray[np.int64]  # each PE's link, and at the end that of the last task that counts
    sites: tuple[Site, ...]

    @classmethod
    def starting(cls, delays: NDArray[np.float64]) -> "History":
        """Each PE has been busy for its delay, in seconds."""
        late = np.flatnonzero(delays).astype(np.int32)
        links, last = records(LINK, 1 + len(late)), np.full(len(delays) + 1, ROOT)
        last[late] = 1 + np.arange(len(late))
        links.end[1:] = links.worked[1:] = picoseconds(delays[late])
        links.pe[1:], links.weight[1:], links.on_core[1:] = late, 1, True
        return cls(links, last, (Site([Busy(BEFORE, late, delays[late])]),))

    def last_part(self, link: int, seconds: NDArray[np.float64]) -> NDArray[np.float64]:
        """What waits of so many `seconds` were for, which end with a link: their work, transfer and contention.

        A wait that is longer than the simulated chain is taken to be like all of that.
        """
        end = int(self.links.end[link])
        spans = np.minimum(picoseconds(seconds[seconds > 0]), end)
        worked, queued = sum_since(self.links, link, end - spans)
        total = float(spans.sum(dtype=np.float64))
        return np.array([worked, max(total - worked - queued, 0), queued]) * seconds.sum() / max(total, 1)


class Observed(NamedTuple):
    """One segment, in seconds. Each instance counts with its weight."""

    history: History
    waits: NDArray[np.float64]  # by site, with the columns of `following.py`
    # By PE
    ideal_clock: NDArray[np.float64]
    ideal_seen: NDArray[np.float64]


def roles_of(graph: Graph) -> Any:
    """For the runtime to complete. Each task counts, and all its busy time is the program's own."""
    roles = records(TASK_ROLE, graph.task_count)
    for group in graph.tasks:
        own = roles[group.span]
        own["pe"], own["on_core"], own["own_share"], own["counts"] = group.pe, group.on_core, group.on_core, 1
    return roles


class CauseObserver:
    """The observer of one segment. It leaves the `history` as it is, as the segment may be thrown away."""

    def __init__(
        self, history: History, roles: Any, sites: Sequence[Site], starts: Any = 0.0, ideal_starts: Any = 0.0
    ) -> None:
        """The `roles` number these `sites` from 0. Each PE starts after so many seconds, really and ideally."""
        roles.site += len(history.sites)
        self._history = history = history._replace(sites=(*history.sites, *sites))
        self._count, cores = len(history.links), records(CORE, len(history.last))
        cores.last, cores.free[:-1] = history.last, picoseconds(starts)
        cores.ideal_start[:-1] = cores.ideal_clock[:-1] = picoseconds(ideal_starts)
        ends = history.links.end[history.last]
        origin, waits = int((ends - cores.free)[:-1].max()), np.zeros((len(history.sites), 4))
        awaited = joins.new_joins(0, len(roles), AWAITED)
        self._state = Following(roles, cores, history.links, awaited, waits, origin)
        self._next_sweep = self._count + len(cores)
        self._resize(self._next_sweep + min(len(roles), MOST_LINKS) // 2)  # Growing would hold two copies.
        self._bridge(np.flatnonzero((origin + cores.free - ends)[:-1] > ROUNDING))
        self._sweep()

    def __call__(self, endings: Any, deliveries: Any) -> None:
        if self._count + len(endings) > self._next_sweep:
            self._sweep()
            self._next_sweep = 4 * self._count // 3 + 2 * len(self._state.cores) + len(endings) + self._under_way // 2
            self._resize(self._next_sweep)
        awaited = self._state.awaited
        if (needed := awaited.head.live[0] + len(deliveries)) >= len(awaited.rows):
            self._state = self._state._replace(awaited=joins.grown(awaited, 2 * needed))
        self._count = follow(self._state, self._count, endings, deliveries)

    @property
    def _under_way(self) -> int:
        """The instances that some input has reached. A sweep has to visit each, and can't thin its cause."""
        return int(self._state.awaited.head.live[0])

    def finish(self) -> Observed:
        cores = self._state.cores
        self._resize(self._count + len(cores))
        self._prolong(np.flatnonzero(self._state.origin + cores.free > self._state.links.end[cores.last]))
        self._sweep()
        state = self._state
        history = self._history._replace(links=state.links[: self._count].copy(), last=cores.last.copy())
        by_pe = (cores[name][:-1] / PICOSECONDS for name in ("ideal_clock", "ideal_seen"))
        return Observed(history, state.waits / PICOSECONDS, *by_pe)

    def _prolong(self, pes: NDArray[np.intp]) -> Any:
        """Add a link from each of these PEs' last until it is free. It is software, such as the sending at the end."""
        state = self._state
        new, last = state.links[self._count : self._count + len(pes)], state.cores.last[pes]
        new[:] = state.links[last]
        new.parent, new.end, new.wire = last, state.origin + state.cores.free[pes], 0
        new.needs_parent, new.message_site = True, 0
        state.cores.last[pes] = self._count + np.arange(len(pes))
        self._count += len(pes)
        return new

    def _bridge(self, pes: NDArray[np.intp]) -> None:
        """A sample has moved these PEs' clocks further than the others'. That time is taken to be like their past."""
        past = self._state.links.end[self._state.cores.last[pes]]
        new = self._prolong(pes)
        growth = (new.end - past) / np.maximum(past, 1)
        new.worked += (new.worked * growth).astype(np.int64)
        new.queued += (new.queued * growth).astype(np.int64)
        new.weight = 0

    def _resize(self, capacity: int) -> None:
        if capacity > len(self._state.links):
            links = records(LINK, 2 * capacity)  # Rows that are never touched take no memory.
            links[: self._count].view(np.uint8)[:] = self._state.links[: self._count].view(np.uint8)  # not by field
            self._state = self._state._replace(links=links)

    def _sweep(self, thin_before: int = 0, longest: int = 0) -> None:
        state, users = self._state, np.zeros(self._count, np.uint32)
        causes = state.awaited.rows.cause[: state.awaited.head.used[0] + 1]
        users[state.cores.last] = users[causes] = 2
        self._count = sweep(state.links, users, thin_before, longest)
        state.cores.last, causes[:] = users[state.cores.last], users[causes]
        if not thin_before and self._count > max(MOST_LINKS, 16 * len(state.cores)) + self._under_way:
            # The shorter links go first. A few long ones, each with one site, would make the path's shares a lottery.
            some = state.links[: self._count : 1 + self._count // QUANTILE_SAMPLE]
            spans = some.end - state.links.end[state.links.parent[some.parent]]
            self._sweep(int(np.quantile(some.end, 0.75)) + 1, int(np.quantile(spans, 0.75)))
