"""The law of a size: exact on each rank, or else exact in its sum over the ranks, or else fitted."""

from collections.abc import Callable, Sequence

import numpy as np

from simhpc.inference.laws import Finder, Observed, explain
from simhpc.inference.laws.blocks import blocks, cut_axes, skewed_axes
from simhpc.inference.laws.numbers import simple
from simhpc.inference.laws.smooth import over_grid, smooth

NOISE = 0.01  # of a mean size that depends on data
NOTABLE = 0.05  # by so much the mean sizes of iterations must differ, to get a fit each
IN_SUM, FITTED = "its bytes are exact in their sum, but not on each rank", "its sizes are fitted"


def size(
    observed: Observed, lengths: Callable[[Observed], list[str]], cached: Callable[..., Finder], *, may_differ: bool
) -> tuple[str, str]:
    """The law, and what about it is not exact. `lengths` gives those of the grid, the likeliest first."""
    guesses = []

    def exact(own: Observed) -> str | None:
        order = lengths(own)
        return cached(lambda _: simple(own, order) or blocks(own, cut_axes(own, order)), "size", order)(own)

    def fitted(own: Observed) -> str:
        guesses.append(FITTED)
        return fitted_mean(own, lengths(own))

    def nearly(own: Observed) -> str | None:
        if may_differ and (total := _total(own)):
            if (axes := skewed_axes(own)) and (law := cached(lambda _: blocks(own, axes), "skewed")(own)):
                return law
            guesses.append(IN_SUM)
            return f"block({total}, ranks, rank)"
        return None if _differ_by_iteration(own) else fitted(own)

    if not len(observed.samples):
        return "0", ""
    law = explain(observed, exact) or explain(observed, lambda own: exact(own) or nearly(own), fitted)
    return str(law), FITTED if FITTED in guesses else IN_SUM if guesses else ""


def _total(observed: Observed) -> str | None:
    if not all((valid.all(-1) == valid.any(-1)).all() for valid in observed.valid):
        return None
    totals = observed.of(np.broadcast_to(own.sum(-1, keepdims=True), own.shape) for own in observed.values).collapsed()
    counts = {scope["ranks"] for scope, own in zip(totals.scopes, totals.valid, strict=True) if own.any()}
    return simple(totals) if len(counts) > 2 else None  # two sums fit some law or other


def _differ_by_iteration(observed: Observed) -> bool:
    for axis, count in observed.short_loops():
        means = [own.mean() for number in range(count) if len(own := observed.at(axis, number).samples)]
        if np.ptp(means) > NOTABLE * np.mean(means):
            return True
    return False


def fitted_mean(observed: Observed, lengths: Sequence[str] = ()) -> str:
    seen = [
        (scope, own[valid].mean())
        for scope, own, valid in zip(observed.scopes, observed.values, observed.valid, strict=True)
        if valid.any()
    ]
    terms = over_grid([length for length in lengths if length != "ranks"])
    law = smooth(seen, NOISE, terms)
    try:
        return str(round(float(law)))
    except ValueError:
        return f"round({law})"
