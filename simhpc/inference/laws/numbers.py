"""Exact laws of whole numbers that are simple: counts of loops, roots, tags and many sizes."""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import RANKS, Observed, bracketed, follows_scale, plus, times

HIGHEST_DEGREE = 5  # as in n**3 // ranks**2


def constant(observed: Observed) -> str | None:
    samples = observed.samples
    return str(samples[0]) if len(samples) and (samples == samples[0]).all() else None


def simple(observed: Observed, face: Sequence[str] = ()) -> str | None:
    """Of two laws that hold, it is the one with the lengths of the grid that span the `face`."""
    if not len(observed.samples):
        return None
    lengths = list(dict.fromkeys([*face, *observed.lengths]))
    return (
        constant(observed)
        or _linear(observed, lengths, is_plain=True)
        or observed.first(f"{index} % {length}" for index in observed.counters for length in lengths)
        or observed.first(f"{own} * {length} // (last_{own} + 1)" for own in observed.counters for length in lengths)
        or _monomial(observed, lengths, face)
        or _linear(observed, lengths, is_plain=False)
    )


def _quantities(observed: Observed, lengths: Sequence[str]) -> Iterator[str]:
    yield from lengths
    yield from (f"log2({length})" for length in lengths)
    yield from (f"log2({length} + 1)" for length in lengths)
    yield from (f"{length} // 2" for length in lengths)
    yield from (f"({length} - 1) // 2" for length in lengths)
    for index in observed.counters:
        yield from (index, f"last_{index} - {index}", f"2**{index}")
    if observed.has_size:
        yield from ("n", "log2(n)", "n**2", "n**3", *(f"n // {length}" for length in lengths))
    yield from (axis.coordinate for axis in (RANKS, *observed.axes))
    if len(observed.axes) > 1:
        yield " + ".join(axis.length for axis in observed.axes)


def _linear(observed: Observed, lengths: Sequence[str], *, is_plain: bool) -> str | None:
    """Any two points lie on a line, so it takes three unless the line is a plain one, such as ranks - 1."""
    samples, found = observed.samples, []
    for quantity in _quantities(observed, lengths):
        values = observed.sampled(quantity).astype(np.int64)
        low, high = values.argmin(), values.argmax()
        if values[low] == values[high] or abs(values.astype(float)).max() > 2**50:
            continue
        slope = int((samples[high] - samples[low]) // (values[high] - values[low]))
        offset = int(samples[low] - slope * values[low])
        is_likely = (
            abs(slope) == 1 and abs(offset) <= 2
            if is_plain
            else offset in (0, slope, -slope) or len(np.unique(values)) > 2
        )
        if slope < 0 and follows_scale(quantity):
            continue  # It would fall below 0 on more ranks.
        if is_likely and (slope * values + offset == samples).all():
            law = (
                plus(times(slope, quantity), offset)
                if slope > 0
                else f"{offset} - {times(-slope, bracketed(quantity))}"
            )
            found.append((abs(slope) + abs(offset), law))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _monomial(observed: Observed, lengths: Sequence[str], face: Sequence[str]) -> str | None:
    """A product of powers, such as 8 * n**2 // (nx * ny)."""
    costs = {length: 1 + place / 100 + (length == "ranks") / 2 for place, length in enumerate(lengths)}
    costs |= {length: costs[length] + 0.6 for length in lengths if face and length not in face}
    costs |= {f"({length} - 1)": cost + 1 for length, cost in costs.items()}
    costs |= {f"(2**{index})": 1.0 for index in observed.counters[-2:]}
    costs |= {"n": 0.5, "(n - 2)": 1.2, "(n - 1)": 1.2} if observed.has_size else {}  # inner points, and cells
    columns = {name: observed.sampled(name) for name in costs}
    names = [name for name, column in columns.items() if 0 < column.min() < column.max()]
    if not names or observed.samples.min() <= 0:
        return None
    rows = np.unique(np.column_stack([observed.samples, *(columns[name] for name in names)]), axis=0)
    logs = np.log(rows[:: len(rows) // 16 + 1] / rows[0])
    powers = _powers(len(names))
    powers = powers[abs(powers @ logs[:, 1:].T - logs[:, 0]).max(axis=1) < 1e-9]
    cost = abs(powers) @ [costs[name] for name in names] + (powers**2).sum(axis=1) / 10
    for own in powers[np.argsort(cost, kind="stable")[:3]].tolist():
        bases = map(Fraction, rows[0].tolist())
        factor = next(bases) / math.prod(map(pow, bases, own), start=Fraction(1))
        above, below = (
            [
                name if abs(power) == 1 else f"{name}**{abs(power)}"
                for name, power in zip(names, own, strict=True)
                if sign * power > 0
            ]
            for sign in (1, -1)
        )
        below += [str(factor.denominator)] if factor.denominator > 1 else []
        law = " * ".join(([str(factor.numerator)] if factor.numerator > 1 or not above else []) + above)
        law += f" // {below[0] if len(below) == 1 else bracketed(' * '.join(below))}" if below else ""
        if observed.holds(law):
            return re.sub(r"\((2\*\*\w+)\)(?!\*\*)", r"\1", law)
    return None


@cache
def _powers(count: int) -> NDArray[np.int64]:
    """All exponents for so many variables, up to the highest degree."""
    units = np.vstack([np.eye(count, dtype=np.int64), -np.eye(count, dtype=np.int64), np.zeros(count, np.int64)])
    choices = np.array(list(combinations_with_replacement(range(len(units)), HIGHEST_DEGREE)))
    powers = units[choices].sum(axis=1)
    return powers[abs(powers).sum(axis=1) == (choices < 2 * count).sum(axis=1)]
