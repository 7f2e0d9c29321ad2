"""Misses of a loop in a set-associative LRU cache, from reuse distances and without walking any address.

A touch misses when at least `ways` other lines of its set were touched since the line's last use. Every access of
the loop, and every rank that shares the cache, adds a random number of such lines, as arrays lie at unknown offsets.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import scipy  # which loads scipy.special on first use
from pydantic import Field, model_validator

from simhpc.checking import Description
from simhpc.machine.geometry import TINY, Footprint, geometry_of, scattered
from simhpc.machine.work import LARGEST, Access, Loop, Size
from simhpc.units import Bytes

# The rest of a stated working set is taken to be this many arrays.
_OTHER_ARRAYS = 4


class Cache(Description):
    """One level of data cache."""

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


class CacheTraffic(NamedTuple):
    """What one access asks of a cache."""

    references: Size
    misses: Size
    irregular: Size  # the share of them that no prefetcher foresees


class _LoopAccess:
    """An access with all its passes and blocks. Time is the fraction of the whole loop."""

    def __init__(self, access: Access, cache: Cache) -> None:
        self.passes, self.blocks, self.working_set = access.passes, access.blocks, access.working_set
        self.hashed = cache.hashed
        self.geometry = geometry_of(access, cache.line, cache.sets * cache.line)
        self.all_passes = access.passes * access.blocks
        self.references = self.geometry.references * self.all_passes
        self.arrays = np.where(self.references > 0, access.arrays, 0)

    def reuses(self) -> tuple[np.ndarray, np.ndarray]:
        """The counts and times of the returns to a line within the loop, one row for each kind."""
        rows = [(count * self.all_passes, time) for count, time in self.geometry.reuses()]
        shares, gaps = self.geometry.reuses_across_passes()
        rows.append((shares * self.geometry.lines * np.maximum(self.all_passes - self.blocks, 0), gaps))
        counts, times = zip(*(np.broadcast_arrays(*row) for row in rows), strict=True)
        return np.vstack(counts), np.minimum(np.vstack(times) / np.maximum(self.all_passes, TINY), 1)

    def first_touches(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the first touch of each line, if the loop runs again at once."""
        shares, gaps = self.geometry.reuses_across_passes()
        counts = shares * self.geometry.lines * np.minimum(self.blocks, self.all_passes)
        times = np.where(self.blocks > 1, 1, gaps / np.maximum(self.all_passes, 1))
        return np.atleast_2d(counts), np.atleast_2d(times)

    def footprint(self, time: Size) -> Footprint:
        passes = time * self.all_passes
        span, spread, density = self.geometry.footprint(np.minimum(passes, 1))
        blocks = np.minimum(1 + np.maximum(passes - 1, 0) / np.maximum(self.passes, 1), self.blocks)
        if self.hashed:
            return scattered(span * density * blocks)
        return Footprint(span * blocks, np.clip(spread * blocks, TINY, 1), density)


def _miss_chance(cache: Cache, own: Footprint, others: Iterable[tuple[Footprint, Size]]) -> Size:
    """The chance that a line of `own` is evicted by the rest of it and by the `others`, each with its number of copies.

    The number of other lines in its set is taken to be normal, with a `mean` and `variance`, and never above `most`.
    """
    per_set = np.maximum(own.span / (cache.sets * own.spread), TINY)
    whole = np.floor(per_set)
    # A line is likelier to be in one of the fuller sets.
    fuller = (per_set - whole) * (whole + 1) / per_set
    neighbours = whole - 1 + fuller
    mean = neighbours * own.density
    variance = fuller * (1 - fuller) * own.density**2 + mean * (1 - own.density)
    most = np.ceil(per_set) - 1
    spared: Size = 1.0
    for (span, spread, density), copies in others:
        per_set = span / (cache.sets * spread)
        fraction = per_set % 1
        lines = per_set * density
        # Runs piled onto a few sets empty those and leave the rest alone, which no bell curve describes.
        piled = (spread < 1) & (lines >= cache.ways)
        spared = spared * np.where(piled, 1 - spread, 1) ** copies
        weight = np.where(piled, 0, copies)
        scatter = fraction * (1 - fraction) * density**2 + lines * (1 - density) + lines**2 * (1 - spread)
        mean = mean + weight * spread * lines
        variance = variance + weight * spread * scatter
        most = most + weight * np.ceil(per_set)
    overfull = scipy.special.ndtr((mean - cache.ways + 0.5) / np.sqrt(np.maximum(variance, TINY)))
    return 1 - spared * np.where(most >= cache.ways, 1 - overfull, 1)


def traffic(cache: Cache, loop: Loop, sharers: Size = 1) -> list[CacheTraffic]:
    """For each access, the traffic of one run of the loop, while `sharers` ranks run it in this cache.

    All sizes of the accesses must be float arrays of one length.
    """
    accesses = [_LoopAccess(access, cache) for access in loop.accesses]
    results = []
    for index, access in enumerate(accesses):
        counts, times = access.reuses()
        working_set = loop.working_set if access.working_set is None else access.working_set
        if working_set is None:
            first_counts, first_times = access.first_touches()
            counts, times = np.vstack([counts, first_counts]), np.vstack([times, first_times])
            misses: Size = 0.0
        else:
            misses = _first_misses(cache, access, working_set, sharers)
        footprints = [other.footprint(times) for other in accesses]
        copies = [other.arrays * sharers for other in accesses]
        copies[index] = np.maximum(copies[index] - 1, 0)  # all but the line's own array
        chance = _miss_chance(cache, footprints[index], zip(footprints, copies, strict=True))
        misses = misses + (counts * chance).sum(axis=0)
        references = access.references * access.arrays
        results.append(CacheTraffic(references, misses * access.arrays, access.geometry.irregular))
    return results


def _first_misses(cache: Cache, access: _LoopAccess, working_set: Size, sharers: Size) -> Size:
    """The misses of each line's first touch, when `working_set` bytes were touched since its last use."""
    counts, times = access.first_touches()
    working_set = np.minimum(working_set, LARGEST)
    own_bytes = access.geometry.bytes * access.blocks * access.arrays
    own = access.footprint(np.minimum(working_set / np.maximum(own_bytes, TINY), times))
    lines = np.maximum(working_set - own_bytes, 0) / cache.line / _OTHER_ARRAYS
    rest = scattered(lines) if cache.hashed else Footprint(lines)
    others = [(own, np.maximum(access.arrays * sharers - 1, 0)), (rest, _OTHER_ARRAYS * sharers)]
    return (counts * _miss_chance(cache, own, others)).sum(axis=0)
