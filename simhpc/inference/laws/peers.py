"""Exact laws of whom a rank sends to, or receives from: shifts on a grid, butterflies, trees and transpositions."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from simhpc.inference.laws import NULL, RANKS, Axis, Observed, bracketed, plus
from simhpc.inference.laws.conditions import condition, strides
from simhpc.program.mpi.grid import Grid


def peer(observed: Observed, *, is_source: bool) -> str | None:
    """A value below 0 is MPI_PROC_NULL. In a ring of two, a sender is taken to look up and a receiver down."""
    real = observed.only(values >= 0 for values in observed.values)
    if not len(real.samples):
        return NULL
    sign = -1 if is_source else 1
    # One rank that all calls name, such as the last, may be a shift away from its only partner by chance.
    is_one_rank = all(len(np.unique(values[valid])) <= 1 for values, valid in zip(real.values, real.valid, strict=True))
    shifts = list(_shifts(real, sign)) if observed.axes else []
    shifts = ["0", "1", "ranks - 1", *shifts] if is_one_rank else shifts
    law = real.first(shifts) or real.first(_along(real, RANKS, sign)) or _on_grid(real, sign)
    if law is None or len(real.samples) == len(observed.samples):
        return law
    exists = observed.of(values >= 0 for values in observed.values)
    if exists.holds(f"{law} >= 0") and law.startswith("grid."):
        return law
    mask = condition(exists, law)
    return mask and f"np.where({mask}, {law}, {NULL})"


def _grids(observed: Observed) -> list[Grid]:
    return [Grid.of(scope["grid"].dims, periods=False) for scope in observed.scopes]


def _coordinates(observed: Observed, number: int) -> Observed:
    own = zip(_grids(observed), observed.values, strict=True)
    return observed.of(grid.coords(values.ravel())[number].reshape(values.shape) for grid, values in own)


def _shifts(observed: Observed, sign: int) -> Iterator[str]:
    steps = []
    for number, (coordinate, length) in enumerate(observed.axes):
        own = _coordinates(observed, number)
        distance = own.samples - own.sampled(coordinate)
        if (distance == distance[0]).all():
            steps.append([(int(distance[0]), False)])
        else:
            lengths = own.sampled(length)
            near = {int(distance[lengths.argmax()] % lengths.max()) - turn for turn in (0, int(lengths.max()))}
            fitting = [
                step for step in near if not ((distance - step) % lengths).any() and 2 * abs(step) <= lengths.max()
            ]
            steps.append([(step, True) for step in sorted(fitting, key=lambda step: (abs(step), -sign * step))])
    for choice in product(*steps):
        offset, wraps = zip(*choice, strict=True)
        is_torus = all(wrap or not step for step, wrap in choice)
        yield f"grid.neighbor({', '.join(map(str, offset))}{f', wrap={is_torus or wraps}' if any(wraps) else ''})"


def _on_grid(observed: Observed, sign: int) -> str | None:
    laws = []
    for number, axis in enumerate(observed.axes):
        own = _coordinates(observed, number)
        if not (law := own.first(_along(own, axis, sign))):
            return None
        laws.append(law)
    return f"grid.rank_at({', '.join(laws)})" if laws else None


def _along(observed: Observed, axis: Axis, sign: int) -> Iterator[str]:
    """What one coordinate of the peer may be. Constants are read off the largest recording."""
    own, length = axis
    there, here, count = int(observed.samples[-1]), int(observed.sampled(own)[-1]), int(observed.sampled(length)[-1])
    signs = "+-" if sign > 0 else "-+"
    yield from (own, str(there), plus(length, there - count), plus(own, there - here))
    for step in sorted(
        {(there - here) % count, (there - here) % count - count}, key=lambda step: (abs(step), -sign * step)
    ):
        yield f"({plus(own, step)}) % {length}"
    yield f"{own} ^ {here ^ there}"
    others = [other for other in observed.axes if other != axis] if axis != RANKS else []
    for plain in *strides(observed, length), *(other.coordinate for other in others):
        stride = bracketed(plain)
        yield from (plain, *(f"{own} {way} {stride}" for way in signs), f"{own} ^ {stride}")
        yield from (f"({own} {way} {stride}) % {length}" for way in signs)
        yield from (f"({stride} - {own}) % {length}", f"{stride} % {length}")
    yield f"{length} - 1 - {own}"
    yield from (f"{own} % ({length} - 1) + 1", f"({own} - 2) % ({length} - 1) + 1")[::sign]  # a ring without the first
    for index in observed.counters:  # pairs that change partners in each phase
        yield from (f"{own} {way} 1 {back} 2 * (({own} + {index}) % 2)" for way, back in ("+-", "-+"))
    # Binomial trees, by the lowest and by the highest bit, then heaps and groups with a leader.
    yield from (f"{own} & ({own} - 1)", f"{own} - 2**log2({own} + 1) // 2")
    for fan in 2, 3, 4, 8:
        yield from (
            f"({own} - 1) // {fan}",
            f"{own} // {fan}",
            f"{own} - {own} % {fan}",
            plus(f"{fan} * {own}", there - fan * here),
        )
        yield from (plus(f"{fan} * {own} + {index}", first) for index in observed.counters for first in (1, 0))
    yield from (f"{index} + ({index} >= {own})" for index in observed.counters)  # each of the others in turn
    for other, its_length in others:  # the transposition of a grid that is not square
        yield f"{other} * {length} // {its_length}"
        yield f"{other} * {length} // {its_length} + {own} % ({length} // {its_length})"


def across(observed: Observed) -> list[str]:
    """The grid's lengths along which the peers don't lie. These span the face that is sent."""
    real = observed.only(values >= 0 for values in observed.values)
    return [axis.length for number, axis in enumerate(real.axes) if _coordinates(real, number).holds(axis.coordinate)]
