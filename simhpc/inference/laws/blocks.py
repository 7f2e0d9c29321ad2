"""Exact laws of sizes that come from cutting a problem into blocks: a constant times up to three lengths.

Each length must divide every size, which leaves few of the many that are tried.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.arrays import Integers
from simhpc.inference.laws import RANKS, Axis, Observed, bracketed, plus
from simhpc.program.mpi.patterns import REMAINDERS

# Each choice has a cost, and the cheapest law that holds is taken.
STYLES = {
    "first": 0.0,
    "floor": 0.1,
    "spread": 0.2,
    "last": 0.3,
    "end": 0.3,
    "nearest": 0.5,
    "ceiling": 0.55,
    "short": 0.55,
}
MARGINS = {0: 0.0, 2: 0.4, 1: 0.4, -1: 0.6, -2: 0.6, 4: 0.8, 3: 0.9, 6: 0.9, 8: 1.0}  # such as ghost cells
EDGES = {0: 0.0, -1: 0.5, 1: 0.8}  # what the first and the last block get besides
DIVIDING_EVENLY = 0.5  # a wide margin is likely if it leaves a total that all grids divide, which is seldom chance
MOST_SAMPLES = 96  # that the search looks at; the law is then tested on all
MOST_FACTORS = 400  # the cheapest, of which a product of three must have two


@dataclass(frozen=True, eq=False)
class Factor:
    law: str
    values: Integers
    cost: float
    total: str = ""  # of the items that are cut
    axis: Axis | None = None


def blocks(observed: Observed, axes: Mapping[Axis, float]) -> str | None:
    """Each of the `axes` along which the problem may be cut has a cost."""
    sizes = observed.samples
    if sizes.min() <= 0 or sizes.max() >= 2**40:
        return None
    if len({own[valid].mean() for own, valid in zip(observed.values, observed.valid, strict=True) if valid.any()}) == 1:
        return None  # the ranks make no difference
    rows = np.random.default_rng(0).permutation(len(sizes))[:MOST_SAMPLES]
    rows = np.r_[np.unique(sizes, return_index=True)[1][:MOST_SAMPLES], rows]
    factors = [
        Factor(law, values, cost)
        for law, cost in _whole_lengths(observed)
        if (values := observed.sampled(law)[rows]).min() > 0 and not (sizes[rows] % values).any()
    ]
    for place, (axis, cost) in enumerate(axes.items()):
        parts, index = (observed.sampled(name)[rows] for name in (axis.length, axis.coordinate))
        problem = observed.sampled("n")[rows] if observed.has_size else None
        if parts.min() > 0 and parts.max() > 1:
            factors += _cuts(sizes[rows], axis, parts, index, problem, cost=1 + cost + place / 1000)
    kept: dict[tuple[Axis | None, bytes], Factor] = {}
    for own in sorted(factors, key=lambda own: own.cost):
        if own.values.min() < own.values.max():
            kept.setdefault((own.axis, own.values.tobytes()), own)
    return observed.first(_products(sizes[rows], list(kept.values())))


def cut_axes(observed: Observed, face: Sequence[str]) -> dict[Axis, float]:
    """Along the grid, likeliest across the `face`; by the levels of a loop; for blocks that move or are dealt out."""
    axes = {axis: 0.3 if face and axis.length not in face else 0.0 for axis in (*observed.axes, RANKS)}
    levels = [Axis("0", law) for index in observed.counters for law in (f"2**{index}", f"2**(last_{index} - {index})")]
    moved = {
        Axis(f"({plus(f'{axis.coordinate}{turn}', shift)}) % {axis.length}", axis.length): cost + 0.4
        for axis, cost in axes.items()
        for turn in [f" {sign} {index}" for index in observed.counters[-1:] for sign in "-+"] or [""]
        for shift in ((0, -1, 1) if turn else (-1, 1))
    }
    return axes | dict.fromkeys([*levels, *_served(observed)], 0.1) | moved


def _served(observed: Observed) -> Iterator[Axis]:
    """In a loop over the ranks: the coordinates of the one whose turn it is."""
    lengths = [axis.length for axis in observed.axes]
    for index, first in product(observed.counters[-1:], (0, 1)):
        yield Axis(rank := plus(index, first), "ranks")
        if lengths and observed.sampled(f"last_{index} + {first} == ranks - 1").all():
            for place, length in enumerate(lengths):
                yield Axis(" // ".join([bracketed(rank), *lengths[place + 1 :]]) + f" % {length}", length)


def skewed_axes(observed: Observed) -> dict[Axis, float]:
    """For blocks that move along the diagonals of a square grid, as in a multipartition."""
    if len(observed.axes) != 2 or not observed.sampled("nx == ny").all():
        return {}
    return {
        Axis(f"({plus(f'{place} {sign} {index}', shift)}) % nx", "nx"): 0.0
        for index in observed.counters[-1:]
        for place in ("x", "y", "x + y", "x - y", "-x", "-y", "-x - y", "y - x")
        for sign in "+-"
        for shift in (0, -1, 1)
    }


def _whole_lengths(observed: Observed) -> Iterator[tuple[str, float]]:
    for length in observed.lengths:
        yield from ((length, 1.2), (f"{length} - 1", 1.5))
    for index in observed.counters:
        yield from ((f"2**{index}", 1.0), (f"{index} + 1", 1.2), (f"last_{index} + 1 - {index}", 1.4))
        # The ranks whose blocks a tree passes on. There are fewer at its edge.
        for span in f"2**{index}", f"2**(last_{index} - {index})":
            yield from ((f"np.minimum({span}, ranks - {rest})", 1.6) for rest in ("rank", span, f"rank - {span}"))
    yield "np.minimum(rank & -rank, ranks - rank)", 1.6
    if observed.has_size:
        yield from ((plus("n", margin), 0.5 + cost) for margin, cost in MARGINS.items())


def _length(style: str, total: Integers, parts: Integers, index: Integers) -> Integers:
    if style in REMAINDERS:
        return REMAINDERS[style](total, parts, index)
    return total // parts if style == "floor" else -(-total // parts)


def _cuts(
    sizes: Integers, axis: Axis, parts: Integers, index: Integers, problem: Integers | None, cost: float
) -> Iterator[Factor]:
    """The lengths of blocks along this axis that divide all sizes."""
    probe = np.lexsort((sizes, parts))[0]
    small = np.flatnonzero(sizes[probe] % np.arange(1, math.isqrt(sizes[probe]) + 1) == 0) + 1
    near = np.unique(np.r_[small, sizes[probe] // small][:, None] + np.arange(-2 - max(MARGINS), 4))
    totals = (near[:, None] * parts[probe] + np.arange(min(parts[probe], 64))).ravel()
    totals = totals[totals >= parts.max()]
    totals = totals[np.argsort(~_is_round(totals), kind="stable")]
    is_edge = (index == 0).astype(np.int64) + (index == parts - 1)
    is_placed = index.min() < index.max()
    variants = np.array([pair for pair in product(MARGINS, EDGES) if is_placed or not pair[1]])
    # With a labelled problem, a total is also tried as an offset from its size.
    for base, offsets in [(sizes * 0, totals), *([] if problem is None else [(problem, np.arange(-2, 3))])]:
        seen = set()
        for style in STYLES if is_placed else ("floor", "ceiling"):
            offset, (margin, edge) = np.repeat(offsets, len(variants)), np.tile(variants, (len(offsets), 1)).T
            for rows in slice(probe, probe + 1), slice(-1, None), slice(3), slice(12), slice(None):
                values = _length(style, base[rows] + offset[:, None], parts[rows], index[rows])
                values = values + margin[:, None] + edge[:, None] * is_edge[rows]
                divides = ((values > 0) & (sizes[rows] % np.maximum(values, 1) == 0)).all(axis=1)
                offset, margin, edge, values = offset[divides], margin[divides], edge[divides], values[divides]
                if not len(offset):
                    break
            for own, number, more, ends in zip(values, offset.tolist(), margin.tolist(), edge.tolist(), strict=True):
                if (key := (own.tobytes(), more, ends)) not in seen and own.min() < own.max():
                    seen.add(key)
                    total = plus("n", number) if base[0] else str(number)
                    price = cost + STYLES[style] + MARGINS[more] + EDGES[ends]
                    if more > 2 and not ((base + number) % parts).any():
                        price -= DIVIDING_EVENLY
                    price += abs(number) / 10 - 0.5 if base[0] else -0.05 * _is_round(number)
                    yield Factor(_cut_law(total, axis, style, more, ends), own, price, total, axis)


def _is_round(total: Any) -> Any:
    """As the sizes are that people choose."""
    return (total % 50 == 0) | (total % 16 == 0)


def _cut_law(total: str, axis: Axis, style: str, margin: int, edge: int) -> str:
    coordinate, length = axis
    if style in REMAINDERS:
        law = f"block({total}, {length}, {coordinate}" + (")" if style == "first" else f', "{style}")')
    else:
        law = f"{bracketed(total if style == 'floor' else f'{total} + {length} - 1')} // {length}"
    sign = "+" if edge > 0 else "-"
    return plus(law, margin) + (f" {sign} ({coordinate} == 0) {sign} ({coordinate} == {length} - 1)" if edge else "")


def _products(sizes: Integers, factors: Sequence[Factor]) -> Iterator[str]:
    """The cheapest first. Logarithms turn the search for a product into one for a sum."""
    weights = np.random.default_rng(0).random(len(sizes))

    def mark(values: Integers) -> NDArray[np.float64]:
        return np.log(values / values[..., :1]) @ weights

    marks = np.r_[
        0.0, mark(np.array([own.values for own in factors]).reshape(-1, len(sizes)))
    ]  # the first is no factor
    costs = np.r_[0.0, [own.cost for own in factors]]
    order = np.argsort(marks, kind="stable")
    first, second = np.triu_indices(min(len(marks), MOST_FACTORS))
    first, second = np.r_[first, np.zeros(len(marks), int)], np.r_[second, np.arange(len(marks))]
    rest = mark(sizes) - marks[first] - marks[second]
    start, end = (np.searchsorted(marks[order], rest + margin) for margin in (-1e-9, 1e-9))
    pair = np.repeat(np.arange(len(rest)), end - start)
    third = order[np.arange(len(pair)) - np.repeat(np.cumsum(end - start) - end, end - start)]
    triples = np.column_stack([first[pair], second[pair], third])[third >= second[pair]]
    found, different = [], len(np.unique(sizes))
    for triple in triples[np.argsort(costs[triples].sum(axis=1), kind="stable")[:2000]]:
        chosen = [factors[number - 1] for number in triple if number]
        scale, remainder = divmod(int(sizes[0]), math.prod(int(own.values[0]) for own in chosen))
        totals = {own.total for own in chosen if own.total.isdigit()}
        # A law with more free numbers and choices than there are sizes proves nothing.
        if not remainder and len(totals) + max(len(chosen) - 1, 1) <= different:
            cuts = [own.axis for own in chosen if own.axis]
            cost = sum(own.cost for own in chosen) + len(totals) / 2 + (len(cuts) - len(set(cuts))) / 4
            cost += (scale % 4 > 0) + (scale % 8 > 0) / 4
            laws = [bracketed(own.law) for own in sorted(chosen, key=lambda own: own.axis or RANKS)]
            found.append((round(cost, 6), scale, " * ".join([str(scale), *laws] if scale > 1 else laws)))
    return (law for _, _, law in sorted(found)[:10])
