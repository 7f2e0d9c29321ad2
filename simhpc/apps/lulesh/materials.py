"""The regions of different materials, which make some ranks' elements dearer than others'."""

import numpy as np
from numpy.typing import NDArray

# Elements join a region in runs. These are the kinds of run: its chance, and its least and greatest length.
CHANCES, SHORTEST, LONGEST = np.transpose(
    [
        (0.773, 1, 15),
        (0.164, 16, 31),
        (0.033, 32, 63),
        (0.004, 64, 127),
        (0.004, 128, 255),
        (0.003, 256, 511),
        (0.019, 512, 2048),
    ]
)
MEAN_RUN = CHANCES @ (SHORTEST + LONGEST) / 2
MOST_RUNS = 2_000_000  # that are drawn for all ranks together; further ranks repeat the draws of the first


def repetitions(regions: int, cost: int) -> list[int]:
    """How often each region's state is evaluated. Half are cheap, and about one in twenty is very dear."""
    cheap, very_dear = regions // 2, (regions + 15) // 20
    return [1] * cheap + [1 + cost] * (regions - cheap - very_dear) + [10 * (1 + cost)] * very_dear


def region_sizes(ranks: int, elements: int, regions: int, balance: int) -> NDArray[np.float64]:
    """A row for each rank. The regions' chances grow with their number, and each rank turns that order by one."""
    chances = np.arange(1.0, regions + 1) ** balance
    chances /= chances.sum()
    if regions > 1:  # No region gets two runs in a row, which evens them out a little.
        chances *= 1 - chances
    runs = int(1.5 * elements / MEAN_RUN) + 500  # enough to fill the mesh
    drawn = np.array(
        [_draw(rank, runs, elements, chances / chances.sum()) for rank in range(min(ranks, MOST_RUNS // runs + 1))]
    )
    rank = np.arange(ranks)[:, None]
    return drawn[rank % len(drawn), (np.arange(regions) - rank) % regions]


def _draw(rank: int, runs: int, elements: int, chances: NDArray[np.float64]) -> NDArray:
    """The mesh is part of the problem, so it depends on the rank and not on the run's seed."""
    random = np.random.default_rng(rank)
    kinds = random.choice(len(CHANCES), runs, p=CHANCES)
    ends = np.minimum(np.cumsum(random.integers(SHORTEST[kinds], LONGEST[kinds], endpoint=True)), elements)
    ends[-1] = elements
    return np.bincount(random.choice(len(chances), runs, p=chances), np.diff(ends, prepend=0), len(chances))
