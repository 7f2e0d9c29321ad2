"""The sampler behind every shortcut. See docs/reference/shortcuts.md.

Some of a loop's steps are simulated, and stand for the others. The runtime then works out how far off that may be, and
the sample grows until the error is within `TOLERANCE`, or until it is the whole loop.
"""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from simhpc.runtime.job import Job
from simhpc.runtime.sampling.samples import Sample, alike_steps, every_step

TOLERANCE = 0.015  # of a loop's time
INNER_TOLERANCE = TOLERANCE / 3  # for a loop within another, whose errors add up
EFFORT = 1_000_000  # tasks and messages of a first sample; the engine does a few million a second
MOST_GROWTH = 4  # of a sample from one try to the next


class Estimate(Protocol):
    """The time of a whole loop, from a sample."""

    @property
    def seconds(self) -> float: ...

    @property
    def error_s(self) -> float: ...


Simulated = TypeVar("Simulated", bound=Estimate)


def first_size(effort: float, least: int) -> int:
    """How many steps the first sample measures, if one step takes so much `effort`."""
    return max(int(EFFORT / max(effort, 1) / 2), least)


def is_worthwhile(sampled: int, count: int, effort: float) -> bool:
    """Whether a sample saves much, given that one in three won't settle and is wasted."""
    return (count - 1.5 * sampled) * effort >= EFFORT


def is_long(count: int, effort: float, least: int) -> bool:
    """Whether so many alike steps are sampled."""
    return is_worthwhile(len(alike_steps(count, first_size(effort, least))), count, effort)


def is_settled(estimate: Estimate, tolerance: float = TOLERANCE) -> bool:
    return estimate.error_s <= tolerance * estimate.seconds


def settle(
    job: Job,
    count: int,
    effort: float,
    size: int,
    choose: Callable[[int], Sample],
    simulate: Callable[[Sample], Simulated],
    *,
    tolerance: float = TOLERANCE,
    most: float = math.inf,
) -> tuple[Simulated, int]:
    """Simulate ever more of `count` steps, until the estimate is settled. Returns it, and the size that it took.

    `choose` makes a sample that measures about `size` steps. A sample of `most` steps or more is the last.
    """
    segment = job.segments
    while job.shortcuts and size < count and is_worthwhile(len(sample := choose(size)), count, effort):
        estimate = simulate(sample)
        if is_settled(estimate, tolerance) or len(sample) >= most:
            return estimate, size
        shortfall = estimate.error_s / (tolerance * estimate.seconds) if estimate.seconds else math.inf
        size = math.ceil(size * min(max(1.3 * shortfall, 2), MOST_GROWTH, max(most / len(sample), 1.2)))
        if shortfall * len(sample) > count and most == math.inf:  # errors fall no faster than a sample grows
            size = count
        del estimate  # frees its memory
        job.segments = segment  # so that the random draws are those of a run without shortcuts
    return simulate(every_step(count)), count


def declared(simulated: int, count: float, what: str, estimate: Estimate) -> str:
    """The sentence for a result's shortcuts."""
    error = estimate.error_s / estimate.seconds if estimate.seconds else 0.0
    return f"Simulated {simulated:,} of {count:,.0f} {what}, and extended them; the estimated error is {error:.1%}."
