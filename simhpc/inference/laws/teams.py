"""Exact laws of which ranks share a communicator: the color that `comm.split` would need."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.arrays import Integers, distinct
from simhpc.inference.laws import Observed, value_of
from simhpc.inference.laws.conditions import condition

EVERYONE = "0"


def color(observed: Observed) -> str | None:
    """The values name each rank's communicator by its lowest member."""
    if observed.counters:
        return None
    everyone = replace(observed, values=observed.valid, valid=[np.full(own.shape, own.any()) for own in observed.valid])
    for law in _colors(observed):
        if _divides(observed, law):
            if all(
                _are_whole(value_of(law, scope), valid.ravel())
                for scope, valid in zip(observed.scopes, observed.valid, strict=True)
            ):
                return law
            if inside := condition(everyone):
                return f"np.where({inside}, {law}, -1)"
    return None


def _colors(observed: Observed) -> Iterator[str]:
    yield EVERYONE
    yield from (axis.coordinate for axis in observed.axes)
    for first, second in combinations(observed.axes, 2):
        yield f"{first.coordinate} * {second.length} + {second.coordinate}"
    yield "rank"
    leaders = np.unique(
        next(own[valid] for own, valid in zip(observed.values[::-1], observed.valid[::-1], strict=True) if valid.any())
    )
    if len(leaders) > 1:
        yield from (f"rank // {leaders[1] - leaders[0]}", f"rank % {len(leaders)}", f"rank * {len(leaders)} // ranks")
    yield from ("1 * (rank > 0)", "1 * (rank >= ranks // 2)", "1 * (rank == ranks - 1)")


def _divides(observed: Observed, law: str) -> bool:
    """Whether just those ranks have one color that have one communicator."""
    for colors, leaders, valid in zip(observed.evaluated(law), observed.values, observed.valid, strict=True):
        pairs = distinct(colors[valid], leaders[valid])
        if not len(pairs) == len(np.unique(colors[valid])) == len(np.unique(leaders[valid])):
            return False
    return True


def _are_whole(colors: Integers, calling: NDArray[np.bool_]) -> bool:
    """Whether no rank that stays away has the color of one that calls."""
    colors = np.broadcast_to(colors, calling.shape)
    return not np.isin(colors[~calling], colors[calling]).any()
