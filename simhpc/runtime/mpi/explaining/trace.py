"""Explaining a trace, which is one segment."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from simhpc.engine.model import picoseconds
from simhpc.program.graph import Graph
from simhpc.program.mpi.steps import Busy
from simhpc.program.mpi_record import CallPath
from simhpc.program.sorting import grouped, numbered
from simhpc.program.trace import COLLECTIVE_CONTEXT, HUB, WAIT, Trace
from simhpc.runtime.causes import CauseObserver, History, Site, roles_of
from simhpc.runtime.causes.critical_path import critical_path
from simhpc.runtime.mpi.explaining import Seconds, explained, wait_states, with_the_end, work_by_rank
from simhpc.runtime.profile import Profile

Pieces = Callable[[int], Sequence[Busy]]  # what an operation's work is made of, in a trace that was a program


class TraceExplainer:
    def __init__(
        self,
        trace: Trace,
        paths: Sequence[CallPath],
        path_of: NDArray[np.int32],
        measured: NDArray[np.bool_],
        share: Seconds,
        pieces: Pieces | None,
    ) -> None:
        """Each rank's `measured` operations count towards its time with its `share`."""
        own_s, rank = trace.own_seconds(), trace.operations["rank"]
        self._sites = [Site((), path, path, collective) for path in paths for collective in (False, True)]
        self._site_of, self._first_work = 2 * path_of + _in_collective(trace), len(self._sites)
        working, done = np.flatnonzero(own_s), []
        place, places = numbered(path_of[working] if pieces else _surroundings(path_of, working, len(paths)))
        self._site_of[working] = self._first_work + place
        starts, order = grouped(place.astype(np.int32), len(places))
        for start, end in pairwise(starts):
            rows = working[order[start:end]]
            turns, seconds, counts = (np.bincount(rank[rows], own) for own in (None, own_s[rows], measured[rows]))
            ranks = np.flatnonzero(turns).astype(np.int32)
            work = pieces(rows[0]) if pieces else [Busy(paths[path_of[rows[0]]], ranks, seconds[ranks] / turns[ranks])]
            done += [(busy, counts[busy.ranks] * share[busy.ranks]) for busy in work]
            self._sites.append(Site(work))
        self._work = work_by_rank(done, trace.ranks)

    def observer(
        self,
        graph: Graph,
        operation_of_task: NDArray[np.integer],
        share_of_pe: Seconds,
        measured: NDArray[np.bool_],
    ) -> CauseObserver:
        roles = roles_of(graph)
        roles.site, roles.counts = self._site_of[operation_of_task], share_of_pe[roles.pe] * measured
        roles.own_share *= roles.site >= self._first_work
        del self._site_of
        self._observer = CauseObserver(History.starting(np.zeros(graph.pes)), roles, self._sites)
        return self._observer

    def explained(self, profile: Profile, elapsed: Seconds, rank_of_pe: NDArray[np.int32]) -> Profile:
        """Each rank has come to the end of its measured operations in the time `elapsed`."""
        if not profile.time_s:
            return profile
        observed, window = self._observer.finish(), profile.window
        history, last = observed.history, int(observed.history.last[-1])
        history.links.pe = rank_of_pe[history.links.pe]
        early_s = np.maximum(profile.time_s - elapsed, 0)
        waits = with_the_end(wait_states(observed), history, last, early_s, float(np.sum(window.idle)))
        path = critical_path(history, last, max(int(history.links.end[last] - picoseconds(profile.time_s)), 0))
        return explained(profile, waits, path, self._work, np.asarray(window.busy), float(observed.ideal_seen.max()))


def _surroundings(path_of: NDArray[np.int32], rows: NDArray[np.intp], paths: int) -> NDArray[np.intp]:
    """A function has long and short pieces of work, which the calls before and after them tell apart."""
    before, after = (path_of.take(rows + way, mode="clip") for way in (-1, 1))
    return np.ravel_multi_index((before, after, path_of[rows]), (paths,) * 3)


def _in_collective(trace: Trace) -> NDArray[np.bool_]:
    """Whether each operation is part of a collective, or waits for one."""
    rows, links = trace.operations, trace.dependencies
    inside = (rows["context"] == COLLECTIVE_CONTEXT) | (rows["kind"] == HUB) | (rows["strand"] < 0)
    awaiting = links["after"][inside[links["before"]] & ~links["at_start"]]
    inside[awaiting[rows["kind"][awaiting] == WAIT]] = True
    return inside
