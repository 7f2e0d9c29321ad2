"""Misses of a loop in a set-associative LRU cache, from reuse distances and without walking any address.

A touch misses when at least `ways` other lines of its set were touched since the line's last use. Every access of
the loop, and every rank that shares the cache, adds a random number of such lines, as arrays lie at unknown offsets.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import ndtr

from simhpc.machine.patterns import TINY, Footprint, pattern, scattered
from simhpc.machine.work import LARGEST, Access, Loop, Size
from simhpc.units import Bytes

# The rest of a stated working set is taken to be this many arrays.
_OTHER_ARRAYS = 4


class Cache(BaseModel):
    """One level of data cache."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    size: Bytes = Field(description="Capacity of one cache")
    ways: int = Field(ge=1, le=1 << 20, description="Lines in a set")
    line: Bytes = Field(description="Size of a line")
    latency_cycles: float = Field(gt=0, le=1e6, description="Time of a load that hits here")
    bytes_per_cycle: float = Field(ge=1e-3, le=1e6, description="Rate between one core and this level")
    hashed: bool = Field(False, description="Whether lines fall into sets at random, so that no stride conflicts")

    @model_validator(mode="after")
    def _whole_sets(self) -> Self:
        if self.line < 8 or self.line & (self.line - 1):
            raise ValueError(f"line is {self.line} B; it must be a power of two, at least 8 B")
        one_set = self.ways * self.line
        if self.size < one_set or self.size % self.line:
            nearest = max(round(self.size / one_set), 1) * one_set
            raise ValueError(
                f"size is {self.size} B; it must be a whole number of lines of {self.line} B and hold at least "
                f"one set of {self.ways} ways, such as {nearest} B"
            )
        return self

    @property
    def sets(self) -> int:
        return round(self.size / (self.ways * self.line))


class Traffic(NamedTuple):
    """What one access asks of a cache."""

    references: Size
    misses: Size
    irregular: Size  # the share of them that no prefetcher foresees


class _Walk:
    """An access with its passes and blocks. Time is the fraction of the whole loop."""

    def __init__(self, access: Access, cache: Cache) -> None:
        self.access, self.hashed = access, cache.hashed
        self.pattern = pattern(access, cache.line, cache.sets * cache.line)
        self.runs = access.passes * access.blocks
        self.arrays = access.arrays * (self.runs * self.pattern.references > 0)

    def reuses(self) -> tuple[np.ndarray, np.ndarray]:
        """The counts and times of the returns to a line within the loop, one row for each kind."""
        rows = [(count * self.runs, time) for count, time in self.pattern.reuses()]
        shares, laps = self.pattern.laps()
        rows.append((shares * self.pattern.lines * np.maximum(self.runs - self.access.blocks, 0), laps))
        counts, times = zip(*(np.broadcast_arrays(*row) for row in rows), strict=True)
        return np.vstack(counts), np.minimum(np.vstack(times) / np.maximum(self.runs, TINY), 1)

    def first_touches(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the first touch of each line, were the loop to follow itself at once."""
        shares, laps = self.pattern.laps()
        counts = shares * self.pattern.lines * np.minimum(self.access.blocks, self.runs)
        times = np.where(self.access.blocks > 1, 1, laps / np.maximum(self.runs, 1))
        return np.atleast_2d(counts), np.atleast_2d(times)

    def footprint(self, time: Size) -> Footprint:
        runs = time * self.runs
        span, spread, density = self.pattern.footprint(np.minimum(runs, 1))
        blocks = np.minimum(1 + np.maximum(runs - 1, 0) / np.maximum(self.access.passes, 1), self.access.blocks)
        if self.hashed:
            return scattered(span * density * blocks)
        return Footprint(span * blocks, np.clip(spread * blocks, TINY, 1), density)


def _miss_chance(cache: Cache, own: Footprint, others: Iterable[tuple[Footprint, Size]]) -> Size:
    """The chance that a line of `own` is evicted by the rest of it and by so many copies of each of the `others`."""
    load = np.maximum(own.span / (cache.sets * own.spread), TINY)
    whole = np.floor(load)
    # A line is likelier to be in one of the fuller sets.
    fuller = (load - whole) * (whole + 1) / load
    rivals = whole - 1 + fuller
    mean = rivals * own.density
    variance = fuller * (1 - fuller) * own.density**2 + mean * (1 - own.density)
    most = np.ceil(load) - 1
    spared: Size = 1.0
    for (span, spread, density), copies in others:
        load = span / (cache.sets * spread)
        part, inside = load % 1, load * density
        # Runs piled onto a few sets empty those and leave the rest alone, which no bell curve describes.
        piled = (spread < 1) & (inside >= cache.ways)
        spared = spared * np.where(piled, 1 - spread, 1) ** copies
        weight = np.where(piled, 0, copies)
        scatter = part * (1 - part) * density**2 + inside * (1 - density) + inside**2 * (1 - spread)
        mean = mean + weight * spread * inside
        variance = variance + weight * spread * scatter
        most = most + weight * np.ceil(load)
    crowded = ndtr((mean - cache.ways + 0.5) / np.sqrt(np.maximum(variance, TINY))) * (most >= cache.ways)
    return 1 - spared * (1 - crowded)


def traffic(cache: Cache, loop: Loop, sharers: Size = 1) -> list[Traffic]:
    """For each access, one run of the loop while `sharers` ranks do the like in this cache.

    All sizes of the accesses must be float arrays of one length.
    """
    walks = [_Walk(access, cache) for access in loop.accesses]
    results = []
    for walk in walks:
        counts, times = walk.reuses()
        working_set = loop.working_set if walk.access.working_set is None else walk.access.working_set
        if working_set is None:
            first, laps = walk.first_touches()
            counts, times = np.vstack([counts, first]), np.vstack([times, laps])
            misses: Size = 0.0
        else:
            misses = _first_misses(cache, walk, working_set, sharers)
        prints = [other.footprint(times) for other in walks]
        copies = [np.maximum(other.arrays * sharers - (other is walk), 0) for other in walks]
        chance = _miss_chance(cache, prints[walks.index(walk)], zip(prints, copies, strict=True))
        misses = misses + (counts * chance).sum(axis=0)
        references = walk.pattern.references * walk.runs
        results.append(Traffic(references * walk.arrays, misses * walk.arrays, walk.pattern.irregular))
    return results


def _first_misses(cache: Cache, walk: _Walk, working_set: Size, sharers: Size) -> Size:
    counts, times = walk.first_touches()
    working_set = np.minimum(working_set, LARGEST)
    own_bytes = walk.pattern.bytes * walk.access.blocks * walk.arrays
    own = walk.footprint(np.minimum(working_set / np.maximum(own_bytes, TINY), times))
    lines = np.maximum(working_set - own_bytes, 0) / cache.line / _OTHER_ARRAYS
    rest = scattered(lines) if cache.hashed else Footprint(lines)
    others = [(own, np.maximum(walk.arrays * sharers - 1, 0)), (rest, _OTHER_ARRAYS * sharers)]
    return (counts * _miss_chance(cache, own, others)).sum(axis=0)
