"""Which ranks and regions made others wait.

A rank is seldom late because of what it does while others wait for it: it may have been held up itself, long before.
But all waiting is time that the critical path spends beyond what a mean rank does. So a region is to blame by how much
more of it lies on the path than a mean rank has (Böhme et al., IPDPS 2012), and messages are to blame for the rest.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi.steps import TINY
from simhpc.program.mpi_record import CallPath
from simhpc.runtime.causes.critical_path import CriticalPath, PathWork
from simhpc.runtime.profile import DELAYS, LATE

Seconds = NDArray[np.float64]
ALIKE = 3  # decimals to which ranks' times in a region agree, as a share of the longest, for them to share the blame


def caused_by(
    waits: Mapping[CallPath, Seconds], path: CriticalPath, work: Mapping[CallPath, Seconds], ranks: int
) -> tuple[Seconds, dict[CallPath, dict[str, float]]]:
    """The waiting for late ranks: by rank, and by call path and each of DELAYS. `work` is by region and rank."""
    late_s = float(sum(states[LATE].sum() for states in waits.values()))
    usual = {region: work.get(region, np.zeros(ranks)) for region in path.work}
    delays = {region: ranks * _delays(turns, usual[region]) for region, turns in path.work.items()}
    found_s = sum(own.sum() for own in delays.values())
    by_rank = np.zeros(ranks)
    by_path: dict[CallPath, dict[str, float]] = defaultdict(lambda: dict.fromkeys(DELAYS, 0.0))
    for region, turns in path.work.items():
        if (own := delays[region] * min(late_s / (found_s + TINY), 1)).any():
            by_path[region] |= zip(DELAYS, own.tolist(), strict=False)
            by_rank += _by_rank(own, turns, usual[region])
    if (rest_s := late_s - found_s) > 0:
        for call, share in _holding_up(waits, path, ranks).items():
            by_path[call]["messages"] = rest_s * share
        by_rank += np.bincount(path.pes, path.message_s, ranks) / (path.message_s.sum() + TINY) * rest_s
    return by_rank, dict(by_path)


def _holding_up(waits: Mapping[CallPath, Seconds], path: CriticalPath, ranks: int) -> dict[CallPath, float]:
    """Shares for the calls whose messages take longer on the path than a mean rank waits for them."""
    on_path: dict[CallPath, float] = defaultdict(float)
    beyond = {call: -states[LATE.stop :].sum() / ranks for call, states in waits.items()}
    for (call, part), seconds in path.seconds.items():
        if part != "work":
            on_path[call] += seconds
        if part not in ("work", "overhead"):
            beyond[call] = beyond.get(call, 0.0) + seconds
    chosen = {call: seconds for call, seconds in beyond.items() if seconds > 0} or on_path
    return {call: float(seconds / sum(chosen.values())) for call, seconds in chosen.items()}


def _above_the_mean(turns: PathWork, usual: Seconds) -> Seconds:
    """Of each turn, the time that it takes because its rank has more of this region than the mean."""
    own = usual[turns.pes]
    return (turns.seconds - turns.luck) * np.maximum(own - usual.mean(), 0) / (own + TINY)


def _delays(turns: PathWork, usual: Seconds) -> Seconds:
    """The region's time on the path beyond its mean, as each of DELAYS but the last."""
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
