"""The critical path: the chain of work and messages that ends last, as time by call path."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import PICOSECONDS
from simhpc.program.mpi.steps import TINY, Busy
from simhpc.program.mpi_record import CallPath
from simhpc.program.sorting import grouped
from simhpc.runtime.causes import History, Site
from simhpc.runtime.causes.chains import walk_back

Floats = NDArray[np.float64]
LIBRARY = ("(the library)",)  # for software time that no call can be named for


class PathWork(NamedTuple):
    """A function's work on the critical path, with an entry for each of its turns there."""

    pes: NDArray[np.uint32]
    seconds: Floats
    luck: Floats  # the part of those by which it took longer than it usually does on that PE


class CriticalPath(NamedTuple):
    # By call path and part: "work", or of the messages for that call "overhead", "between_nodes", "within_node" and
    # "contention".
    seconds: dict[tuple[CallPath, str], float]
    work: dict[CallPath, PathWork]
    pes: NDArray[np.uint32]  # of each link
    message_s: Floats  # its time but for the work
    chained_s: float  # the work whose result the next on the path needs, and not only its PE
    pe: int  # on which it ends


def critical_path(history: History, last: int, start: int, seconds: float | None = None) -> CriticalPath:
    """Of the link `last`, back to the chains' time `start`. If that was sampled, it stands for so many `seconds`."""
    places = np.empty(len(history.links), np.int64)
    links = history.links[places[: walk_back(history.links, last, places)]]
    links = links[links.end > start]
    if not len(links):
        return CriticalPath({}, {}, links.pe, np.zeros(0), 0.0, 0)
    parents = history.links[links.parent]
    span = links.end - np.maximum(parents.end, start)
    work = np.minimum(links.worked - parents.worked, span)
    queue = np.minimum(links.queued - parents.queued, span - work)
    wire = np.minimum(links.wire, span - work - queue)
    weights = _weights(links.weight.astype(np.float64), span / PICOSECONDS, seconds) / PICOSECONDS

    found: dict[tuple[CallPath, str], float] = defaultdict(float)
    by_function = _by_function(history.sites, links, work / PICOSECONDS, weights * PICOSECONDS)
    for path, turns in by_function.items():
        found[path, "work"] = float(turns.seconds.sum())
    paths, call = _calls(history.sites, links, parents)
    parts = {
        "overhead": span - work - queue - wire,
        "between_nodes": wire * links.remote,
        "within_node": wire * ~links.remote,
        "contention": queue,
    }
    for part, times in parts.items():
        for path, own in zip(paths, np.bincount(call, times * weights).tolist(), strict=False):
            found[path, part] += own
    is_needed = np.append(True, links.needs_parent[:-1])
    found = {key: own for key, own in found.items() if own > 0}
    chained_s = float((work * weights)[is_needed].sum())
    return CriticalPath(found, by_function, links.pe, (span - work) * weights, chained_s, int(links.pe[0]))


def _weights(weights: Floats, spans: Floats, seconds: float | None) -> Floats:
    """What was left out is like the links that stand for it."""
    if seconds is None:
        return weights
    own = np.minimum(weights, 1)
    more, missing = (weights - own) @ spans, seconds - own @ spans
    if more > 0 and missing > 0:
        return own + (weights - own) * missing / more
    return own * seconds / (own @ spans) if own @ spans else own


def _by_function(sites: Sequence[Site], links: Any, seconds: Floats, weights: Floats) -> dict[CallPath, PathWork]:
    """A task's time is shared out as its PE's pieces of work are. What it drew goes first to those with jitter."""
    working = np.flatnonzero(seconds * weights)
    starts, order = grouped(links.site[working].astype(np.int32), len(sites))
    parts: dict[CallPath, list[PathWork]] = defaultdict(list)
    for number in np.flatnonzero(np.diff(starts)).tolist():
        work, own = sites[number].work, working[order[starts[number] : starts[number + 1]]]
        pes = links.pe[own]
        usual = np.array([_on_pes(busy, pes) for busy in work])
        reach = usual * [[busy.jitter] for busy in work]
        jitter = np.clip(seconds[own] - usual.sum(axis=0), -reach.sum(axis=0), reach.sum(axis=0))
        drawn = usual + reach * (jitter / (reach.sum(axis=0) + TINY))
        drawn = drawn / (drawn.sum(axis=0) + TINY) * (seconds[own] * weights[own])
        for busy, took, expected in zip(work, drawn, usual * weights[own], strict=True):
            parts[busy.path].append(PathWork(pes, took, took - expected))
    return {path: PathWork(*map(np.concatenate, zip(*turns, strict=True))) for path, turns in parts.items()}


def _on_pes(busy: Busy, pes: NDArray[np.integer]) -> Floats:
    places = np.minimum(np.searchsorted(busy.ranks, pes), len(busy.ranks) - 1)
    return np.where(busy.ranks[places] == pes, np.broadcast_to(busy.seconds, len(busy.ranks))[places], 0.0)


def _calls(sites: Sequence[Site], links: Any, parents: Any) -> tuple[list[CallPath], NDArray[np.int64]]:
    """The call that each link's message is for. Without one, its time is that of the sends before it."""
    numbers: dict[CallPath, int] = {(): 0, LIBRARY: 1}
    waits = np.array([numbers.setdefault(site.waits_in, len(numbers)) for site in sites])
    sends = np.array([numbers.setdefault(site.sends_in, len(numbers)) for site in sites])
    call = np.where(waits[links.message_site], waits[links.message_site], sends[parents.site])
    # A message on its way through the interfaces is for the task that it reaches.
    reached = np.maximum.accumulate(np.where(links.on_core, np.arange(len(links)), 0))
    return list(numbers), np.maximum(call[reached], 1)
