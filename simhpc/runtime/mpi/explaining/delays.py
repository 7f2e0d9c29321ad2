"""Which ranks and regions made others wait.

A rank is seldom late because of what it does while others wait for it: it may have been held up itself, long before.
But all waiting for late ranks is time that the critical path spends at work beyond a rank's mean. So a region is to
blame by how much more of it lies on the path than a mean rank has (Böhme et al., IPDPS 2012).
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi.steps import TINY
from simhpc.program.mpi_record import CallPath
from simhpc.runtime.causes.critical_path import PathWork
from simhpc.runtime.profile import DELAYS

Seconds = NDArray[np.float64]
ALIKE = 3  # decimals to which ranks' times in a region agree, as a share of the longest, for them to share the blame


def caused_by(
    late_s: float, on_path: Mapping[CallPath, PathWork], work: Mapping[CallPath, Seconds], ranks: int
) -> tuple[Seconds, dict[CallPath, dict[str, float]]]:
    """Shares out `late_s` by rank, and by region and each of DELAYS. `work` is each region's time on each rank."""
    usual = {path: work.get(path, np.zeros(ranks)) for path in on_path}
    delays = {path: _delays(turns, usual[path]) for path, turns in on_path.items()}
    found_s = ranks * sum(own.sum() for own in delays.values())
    path_s = sum(turns.seconds.sum() for turns in on_path.values())
    by_rank, by_region = np.zeros(ranks), {}
    for path, turns in on_path.items() if late_s and path_s else ():
        # What the path doesn't account for is waiting beside it, for the same kinds of work.
        own = ranks * delays[path] * min(late_s / (found_s + TINY), 1)
        own[-1] += max(late_s - found_s, 0) * turns.seconds.sum() / path_s
        if own.any():
            by_region[path] = dict(zip(DELAYS, own.tolist(), strict=True))
            by_rank += _by_rank(own, turns, usual[path])
    return by_rank, by_region


def _above_the_mean(turns: PathWork, usual: Seconds) -> Seconds:
    """Of each turn, the time that it takes because its rank has more of this region than the mean."""
    own = usual[turns.pes]
    return (turns.seconds - turns.luck) * np.maximum(own - usual.mean(), 0) / (own + TINY)


def _delays(turns: PathWork, usual: Seconds) -> Seconds:
    """The region's time on the path beyond its mean, as each of DELAYS."""
    beyond = max(turns.seconds.sum() - usual.mean(), 0)
    imbalance = min(_above_the_mean(turns, usual).sum(), usual.max() - usual.mean(), beyond)
    variation = np.clip(turns.luck.sum(), 0, beyond - imbalance)
    return np.array([imbalance, variation, beyond - imbalance - variation]).clip(0)


def _by_rank(delays: Seconds, turns: PathWork, usual: Seconds) -> Seconds:
    # In a chain of dependences each rank counts once, wherever the path happens to stay for more turns.
    parts = _above_the_mean(turns, usual), np.maximum(turns.luck, 0), turns.seconds / np.bincount(turns.pes)[turns.pes]
    imbalance, *others = (
        np.bincount(turns.pes, part / (part.sum() + TINY), len(usual)) * seconds
        for part, seconds in zip(parts, delays, strict=True)
    )
    if imbalance.any():  # Of several ranks that are equally late, the path goes through only one.
        level = (usual / usual.max() * 10**ALIKE).round().astype(np.intp)
        imbalance = np.bincount(level, imbalance)[level] / np.bincount(level)[level]
    return imbalance + sum(others)
