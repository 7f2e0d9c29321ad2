"""A profile's wait states, efficiencies and critical path, as a run's result has them."""

from typing import Any

import numpy as np

from simhpc.runtime.profile import WAIT_STATES, Profile, Waiting

Json = dict[str, Any]
LISTED_RANKS = 16
MOST_OF_IT = 0.9  # of the waiting that they cause, for ranks to be counted as its cause


def explanation_of(profile: Profile) -> Json:
    """Shares are of the time of all ranks in the measured part."""
    explanation = _waiting(profile, profile.waiting) if profile.waiting else {}
    if profile.critical_path:
        parts = sorted(profile.critical_path.items(), key=lambda item: -item[1])
        rows = [{"path": list(path), "part": part, "seconds": seconds} for (path, part), seconds in parts]
        explanation["critical_path"] = {"length_s": sum(profile.critical_path.values()), "parts": rows}
    return explanation


def _waiting(profile: Profile, waiting: Waiting) -> Json:
    all_s = profile.time_s * profile.window.pes
    calls = _largest_first(
        {path: dict(zip(WAIT_STATES, states.tolist(), strict=True)) for path, states in waiting.by_call.items()}, all_s
    )
    shares = waiting.caused_by_rank / all_s
    ranks = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    needed = np.searchsorted(np.cumsum(shares[ranks]), MOST_OF_IT * shares.sum()) + 1
    return {
        "waiting": {state: float(sum(call[state] for call in calls)) for state in WAIT_STATES},
        "efficiency": _efficiency(float(np.asarray(profile.window.busy).mean()), waiting, profile.time_s),
        "wait_states": calls,
        "delays": {
            "regions": _largest_first(waiting.caused_by_region, all_s),
            "ranks": [{"rank": rank, "share": float(shares[rank])} for rank in ranks[:LISTED_RANKS].tolist()],
            "late_ranks": int(min(needed, len(ranks))),
        },
    }


def _largest_first(seconds: dict[tuple[str, ...], dict[str, float]], all_s: float) -> list[Json]:
    rows = (
        {"path": list(path), "share": sum(parts.values()) / all_s, **{name: own / all_s for name, own in parts.items()}}
        for path, parts in seconds.items()
    )
    return sorted(rows, key=lambda row: -row["share"])


def _efficiency(useful_s: float, waiting: Waiting, time_s: float) -> dict[str, float]:
    """A program without work loses all its time in transfer."""
    most_s, ideal_s = waiting.most_useful_s, waiting.ideal_s
    return {
        "parallel": useful_s / time_s,
        "load_balance": min(useful_s / most_s, 1.0) if most_s else 1.0,
        "serialization": most_s / ideal_s if ideal_s else 1.0,
        "transfer": ideal_s / time_s,
    }
