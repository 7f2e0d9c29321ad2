"""Which shape of a grain to try next, where several points set it, like the sides of a block."""

import math

import numpy as np
from numpy.typing import NDArray

# Time changes quickly with the size of the grain and slowly with its shape. For each: the standard deviation of
# log time that it explains, and the distance in grid positions over which that varies.
SIZE, SHAPE, ROUGHNESS = (0.3, 1.2), (0.2, 3.0), 0.04
BOWL = 0.04  # until trials say otherwise, log time rises by this times the squared distance from the best size
SLOWEST = math.log(2.5)  # how much slower than this a bad trial is says nothing about the good ones


def expected_gain(
    tried: NDArray[np.float64], times: NDArray[np.float64], candidates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The share of the best time that each candidate is expected to save, by a Gaussian process over log time.

    A row of `tried` or `candidates` has each point's position, signed so that larger is coarser.
    """
    excess = np.minimum(np.log(times / times.min()), SLOWEST)
    size = tried[times.argmin()].sum()
    prior, expected = (np.minimum(BOWL * (rows.sum(axis=1) - size) ** 2, SLOWEST) for rows in (tried, candidates))
    level = (excess - prior).mean()
    across = _covariance(candidates, tried)
    weights = np.linalg.solve(_covariance(tried, tried) + ROUGHNESS**2 * np.eye(len(tried)), across.T).T
    gain = -(expected + level + weights @ (excess - prior - level))
    spread = np.sqrt(np.maximum(SIZE[0] ** 2 + SHAPE[0] ** 2 - (weights * across).sum(axis=1), 1e-12))
    z = gain / spread
    below = np.array([math.erfc(-one / math.sqrt(2)) / 2 for one in z])
    return gain * below + spread * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


def _covariance(one: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    apart = one[:, None] - other[None]
    squares = (apart.sum(axis=2) ** 2, (apart**2).sum(axis=2))
    size, shape = (
        sd**2 * np.exp(-square / (2 * reach**2)) for (sd, reach), square in zip((SIZE, SHAPE), squares, strict=True)
    )
    return size + shape
