"""The figures by which tuners are compared, from the JSON of `compare_tuners`."""

import math
from collections.abc import Iterable
from statistics import fmean, median
from typing import Any

from simhpc.text import count

GOOD = 0.03  # a configuration is good if its regret is at most this

Json = dict[str, Any]


def by_noise_and_tuner(cases: Iterable[Json]) -> dict[tuple[float, str], list[Json]]:
    """The searches, with the least noise first and the tuners in their order."""
    groups: dict[tuple[float, str], list[Json]] = {}
    for search in sorted((one for case in cases for one in case["searches"]), key=lambda one: one["noise"]):
        groups.setdefault((search["noise"], search["tuner"]), []).append(search)
    return groups


def or_infinite(value: float | None) -> float:
    """JSON has null for the regret of what could not run, and for a good trial that never came."""
    return math.inf if value is None else value


def summaries(cases: Iterable[Json]) -> list[Json]:
    rows = []
    for (noise, tuner), searches in by_noise_and_tuner(cases).items():
        ends = [or_infinite(search["regret"][-1]) for search in searches]
        figures = {
            "ends_good": fmean(end <= GOOD for end in ends),
            "first_good": median(or_infinite(search["first_good"]) for search in searches),
            "trials": median(len(search["regret"]) for search in searches),
            "regret": median(ends),
            "worst_regret": max(ends),
        }
        finite = {name: value if value < math.inf else None for name, value in figures.items()}
        rows.append({"noise": noise, "tuner": tuner, **finite})
    return rows


def noise_text(noise: float) -> str:
    return f"with {100 * noise:g}% of noise" if noise else "without noise"


def compare_verdict(result: Json) -> str:
    """At the most noise, the tuner that ends good most often, and of equals the one that gets there first."""
    noise = max(result["noise"])
    leader, *others = sorted(
        (row for row in result["table"] if row["noise"] == noise),
        key=lambda row: (-row["ends_good"], or_infinite(row["first_good"])),
    )

    def first(row: Json) -> str:
        return (
            "never comes so close"
            if row["first_good"] is None
            else f"first comes so close in trial {row['first_good']:g}"
        )

    sentence = (
        f"On {count(len(result['cases']), 'case')} {noise_text(noise)}, {leader['tuner']} ends within {GOOD:.0%} of "
        f"the best in {leader['ends_good']:.0%} of its searches, and typically {first(leader)}."
    )
    if others:
        sentence += (
            f" Next is {others[0]['tuner']}, with {others[0]['ends_good']:.0%}; it typically {first(others[0])}."
        )
    return sentence
