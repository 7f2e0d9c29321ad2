"""The regions of different materials, which make some ranks' elements dearer than others'.

LULESH deals its elements out at random, from a generator that each rank seeds with its number. The dearest rank sets
the pace of all, so the same random numbers are drawn here.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Elements join a region in runs. These are the kinds of run: its chance in a thousand, and its least and most elements.
CHANCES, SHORTEST, LONGEST = np.transpose(
    [(773, 1, 15), (164, 16, 31), (33, 32, 63), (4, 64, 127), (4, 128, 255), (3, 256, 511), (19, 512, 2048)]
)
KINDS = np.repeat(np.arange(len(CHANCES)), CHANCES)
MEAN_RUN = CHANCES @ (SHORTEST + LONGEST) / 2000
MOST_NUMBERS = 20_000_000  # that are drawn for all ranks together; further ranks repeat the draws of the first


def repetitions(regions: int, cost: int) -> list[int]:
    """How often each region's state is evaluated. Half are cheap, and about one in twenty is very dear."""
    cheap, very_dear = regions // 2, (regions + 15) // 20
    return [1] * cheap + [1 + cost] * (regions - cheap - very_dear) + [10 * (1 + cost)] * very_dear


def region_sizes(ranks: int, elements: int, regions: int, balance: int) -> NDArray[np.float64]:
    """A row for each rank. The regions' chances grow with their number, and each rank turns that order by one."""
    if regions == 1:
        return np.full((ranks, 1), float(elements))
    drawn, rank = _dealt(ranks, elements, regions, balance), np.arange(ranks)[:, None]
    return drawn[rank % len(drawn), (np.arange(regions) - rank) % regions]


@lru_cache(maxsize=32)
def _dealt(ranks: int, elements: int, regions: int, balance: int) -> NDArray[np.float64]:
    """Each run takes a number for its region, which is never that of the last run, and two for its length."""
    weights = np.arange(1, regions + 1) ** balance
    chances = weights / weights.sum()
    tries = 1 / (chances @ (1 - chances))  # for a region, on average
    enough = int((2 + tries) * (1.3 * elements / MEAN_RUN + 600))
    numbers = c_random(np.arange(min(ranks, MOST_NUMBERS // enough + 1)), enough)
    taken, left, last = (np.full(numbers.shape[1], start) for start in (0, elements, -1))
    sizes, ends = np.zeros((len(left), regions)), np.cumsum(weights)

    def draw(drawing: NDArray[np.int64]) -> NDArray[np.int64]:
        taken[drawing] += 1
        return numbers[(taken[drawing] - 1) % enough, drawing].astype(np.int64)

    while len(dealing := np.flatnonzero(left)):
        region, again = last.copy(), dealing
        while len(again):
            region[again] = ends.searchsorted(draw(again) % ends[-1], "right")
            again = again[region[again] == last[again]]
        kind = KINDS[draw(dealing) % 1000]
        run = np.minimum(SHORTEST[kind] + draw(dealing) % (LONGEST - SHORTEST + 1)[kind], left[dealing])
        sizes[dealing, region[dealing]] += run
        left[dealing] -= run
        last = region
    return sizes


def c_random(seeds: NDArray[np.int64], count: int) -> NDArray[np.uint32]:
    """A column for each seed, with the first numbers of the GNU C library's `rand`, an additive generator."""
    state = np.empty((344 + count + 2, len(seeds)), np.uint32)
    state[0] = np.maximum(seeds, 1)
    for place in range(1, 31):
        state[place] = 16807 * state[place - 1].astype(np.int64) % (2**31 - 1)
    state[31:34] = state[:3]
    for place in range(34, 344 + count, 3):
        state[place : place + 3] = state[place - 31 : place - 28] + state[place - 3 : place]
    return state[344 : 344 + count] >> np.uint32(1)
