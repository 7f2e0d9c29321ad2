"""The law of a size: exact on each rank, or else exact in its sum over the ranks, or else fitted."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from simhpc.inference.laws import Finder, Observed, explain, plus
from simhpc.inference.laws.blocks import blocks, cut_axes, skewed_axes
from simhpc.inference.laws.numbers import simple
from simhpc.inference.laws.smooth import over_face, smooth
from simhpc.inference.laws.symmetry import Faces

NOISE = 0.02  # of a mean size that depends on data
NOTABLE = 0.05  # by so much the mean sizes of iterations must differ, to get a fit each
LONGEST_HEADER, FEWEST_FOR_HEADER = 256, 4  # bytes, and different sizes
IN_SUM, FITTED = "its bytes are exact in their sum, but not on each rank", "its sizes are fitted"


def size(
    observed: Observed,
    face: Callable[[Observed], list[str]],
    cached: Callable[..., Finder],
    faces: Faces,
    *,
    may_differ: bool,
) -> tuple[str, str]:
    """The law, and what about it is not exact. `face` gives the lengths of the grid that a message spans."""
    guesses = []

    def exact(own: Observed) -> str | None:
        spanned = face(own)
        law = cached(lambda _: _exact(own, spanned), "size", spanned)(own)
        law = law and faces.completed(law, own, spanned)
        # The recorded grids divided it evenly. On one that doesn't, the remainder must still be sent.
        if law and may_differ and (quotient := re.fullmatch(r"(\d+ \* )?(\d+|n) // n([xyzw])", law)):
            factor, total, axis = quotient.groups("")
            return f"{factor}block({total}, n{axis}, {axis})"
        return law

    def fitted(own: Observed) -> str:
        guesses.append(FITTED)
        return fitted_mean(own, face(own))

    def nearly(own: Observed) -> str | None:
        if may_differ and (shared := _shared_out(own, face(own))):
            if (axes := skewed_axes(own)) and (law := cached(lambda _: blocks(own, axes), "skewed")(own)):
                return law
            guesses.append(IN_SUM)
            return shared
        return None if _differ_by_iteration(own) else fitted(own)

    if not len(observed.samples):
        return "0", ""
    law = explain(observed, exact) or explain(observed, lambda own: exact(own) or nearly(own), fitted)
    return str(law), FITTED if FITTED in guesses else IN_SUM if guesses else ""


def _exact(observed: Observed, face: Sequence[str]) -> str | None:
    for header in 0, *_headers(observed):
        items = observed.of(own - header for own in observed.values)
        if law := simple(items, face) or blocks(items, cut_axes(items, face)):
            return plus(law, header)
    return None


def _headers(observed: Observed) -> Sequence[int]:
    """The bytes that may come before the items. Sizes that change in a loop mostly depend on the data, and get none."""
    sizes = np.unique(observed.samples)
    if observed.counters or len(sizes) < FEWEST_FOR_HEADER:
        return []
    item = int(np.gcd.reduce(np.diff(sizes)))
    return range(sizes[0] % item or item, min(LONGEST_HEADER + 1, sizes[0]), item)[:2] if item % 4 == 0 else []


def _shared_out(observed: Observed, face: Sequence[str]) -> str | None:
    """A law of the sum over the ranks, in equal parts. If each layer of the grid has one sum, it is that."""
    if not all((valid.all(-1) == valid.any(-1)).all() for valid in observed.valid):
        return None
    totals = observed.of(np.broadcast_to(own.sum(-1, keepdims=True), own.shape) for own in observed.values).collapsed()
    counts = {scope["ranks"] for scope, own in zip(totals.scopes, totals.valid, strict=True) if own.any()}
    if len(counts) <= 2:
        return None  # two sums fit some law or other
    if len(face) == 2 < len(observed.axes):
        one, other = face
        layers = f"ranks // ({one} * {other})"
        if totals.holds(f"{(each := totals.samples[-1] // totals.sampled(layers)[-1])} * {layers}"):
            return f"block({each}, {one} * {other}, {one[1]} * {other} + {other[1]})"
    return (total := simple(totals)) and f"block({total}, ranks, rank)"


def _differ_by_iteration(observed: Observed) -> bool:
    for axis, count in observed.short_loops():
        means = [own.mean() for number in range(count) if len(own := observed.at(axis, number).samples)]
        if np.ptp(means) > NOTABLE * np.mean(means):
            return True
    return False


def fitted_mean(observed: Observed, face: Sequence[str] = ()) -> str:
    seen = [
        (scope, own[valid].mean())
        for scope, own, valid in zip(observed.scopes, observed.values, observed.valid, strict=True)
        if valid.any()
    ]
    law = smooth(seen, over_face([axis.length for axis in observed.axes], face), noise=NOISE)
    try:
        return str(round(float(law)))
    except ValueError:
        return f"round({law})"
