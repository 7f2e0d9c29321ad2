"""The law of a computation's time: its mean over the number of ranks, and how it differs from rank to rank."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import RANKS, Axis, Scope, bracketed, value_of
from simhpc.inference.laws.cells import CELLS
from simhpc.inference.laws.smooth import Terms, figure, over_grid, smooth
from simhpc.inference.structure.tree import Computation, Loop

Floats = NDArray[np.float64]
NOISE, NOISE_S = 0.07, 3e-7  # of a measured time: a share of it, and what the clock and a cold cache add
ANOTHER_ROLE = 3.0  # ranks that take so many times as long as the others get a law of their own
LEAST_IMBALANCE = 0.03  # of the whole time. One that costs less is left out.
QUANTILES = 9
MOST_FEATURES = 3


def computations(
    scopes: Sequence[Scope], seconds: Sequence[Floats], axes: Sequence[Axis], loops: Sequence[Loop], share: float
) -> list[Computation]:
    """`seconds` has each rank's in each recording. `share` is this computation's, of the longest rank's time."""
    terms = over_grid([axis.length for axis in axes])
    if CELLS in scopes[-1]:  # Where the cells add up to the problem, they have the mean of " / ranks", and replace it.
        terms = {f" * {CELLS}": terms[" / ranks"], **terms}
    for loop in loops:
        if _follows_ranks(loop.count) and all(value_of(loop.count, scope) > 0 for scope in scopes):
            terms = _shared_by_iterations(terms, loop.count)
    found = []
    for where in _roles(scopes, seconds, axes):
        masks = [
            np.broadcast_to(value_of(where or "True", scope), len(own))
            for scope, own in zip(scopes, seconds, strict=True)
        ]
        seen = [
            (scope, own[mask].mean()) for scope, own, mask in zip(scopes, seconds, masks, strict=True) if mask.any()
        ]
        own = seconds[-1][masks[-1]]
        if own.sum() < 1e-3 * seconds[-1].sum() or not own.any():
            continue
        among_workers = {" / (ranks - 1)": 0.0} if where == "rank > 0" else {}
        law = smooth(seen, {**terms, **among_workers}, noise=NOISE, floor=NOISE_S)
        # What the law says of each rank is no imbalance.
        left = [each / _relative(law, scope) for scope, each in zip(scopes, seconds, strict=True)]
        own = left[-1][masks[-1]]
        if share * (own.max() - own.mean()) / left[-1].max() > LEAST_IMBALANCE:
            weights, rest = ("", own) if where else _features(scopes[-2:], left[-2:], axes)
            arguments = ["comm", *([weights] if weights else [])]
            if np.ptp(rest) > 0.02 * rest.mean():
                quantiles = np.quantile(rest / rest.mean(), np.linspace(0, 1, QUANTILES))
                arguments.append(f"scatter=({', '.join(f'{each:.2f}' for each in quantiles)})")
            law = (
                f"{law if '+' not in law else f'({law})'} * imbalance({', '.join(arguments)})" if arguments[1:] else law
            )
        found.append(Computation(law, where))
    return found


def _relative(law: str, scope: Scope) -> Floats:
    """Each rank's time by this law, over the mean."""
    seconds = np.maximum(value_of(law, scope), 1e-30) if CELLS in law else np.ones(1)
    return seconds / np.mean(seconds)


def _shared_by_iterations(terms: Terms, count: str) -> Terms:
    """A loop that grows with the ranks tends to cut its work into pieces, of which one may lie outside it."""
    whole = {term: cost + 3 for term, cost in terms.items()}
    pieces = {f"{term} / {bracketed(count.removesuffix(' - 1'))}": cost for term, cost in terms.items()}
    return whole | pieces | {f"{term} / {bracketed(count)}": 0.5 for term in ("", " / ranks")}


def _follows_ranks(count: str) -> bool:
    names = set(re.findall(r"\b[a-z_]\w*", count)) - {"log2", "round", "max"}
    return bool(names) and names <= {"ranks", "nx", "ny", "nz", "nw"}


def _masks(axes: Sequence[Axis], largest: Scope) -> Iterator[tuple[str, str]]:
    """Groups of ranks, each with the others. A period must have been seen twice."""
    for own, length in RANKS, *axes:
        yield from ((f"{own} == 0", f"{own} > 0"), (f"{own} == {length} - 1", f"{own} < {length} - 1"))
        yield f"{own} < {length} // 2", f"{own} >= {length} // 2"
        for period in (each for each in (2, 3, 4, 8) if 2 * each <= largest[length]):
            yield from (
                (f"{own} % {period} == {rest}", f"{own} % {period} != {rest}") for rest in range(period - (period == 2))
            )
    if len(axes) > 1:
        yield "x == y", "x != y"


def _roles(scopes: Sequence[Scope], seconds: Sequence[Floats], axes: Sequence[Axis]) -> Sequence[str]:
    """Two groups, if all of one take far longer than nearly all of the other in the two largest recordings."""
    found: dict[Sequence[str], float] = {}  # with the mean time of the other, which must not hide more that are slow
    for pair in _masks(axes, scopes[-1]):
        sides = [
            (own[mask], own[~mask])
            for scope, own in zip(scopes[-2:], seconds[-2:], strict=True)
            for mask in [value_of(pair[0], scope)]
        ]
        if all(len(one) and len(other) for one, other in sides):
            for way in 1, -1:
                if all(own[::way][0].min() > ANOTHER_ROLE * np.quantile(own[::way][1], 0.9) for own in sides):
                    found[pair] = sides[-1][::way][1].mean()
    return min(found, key=found.__getitem__, default=[""])


def _features(scopes: Sequence[Scope], seconds: Sequence[Floats], axes: Sequence[Axis]) -> tuple[str, Floats]:
    """Weights that explain much of how ranks differ, and what they leave of the largest recording."""
    relative = [own / (own.mean() or 1) for own in seconds]
    features = [mask for mask, _ in _masks(axes, scopes[-1])]
    features += [f"({own} + 0.5) / {length}" for own, length in (RANKS, *axes)]
    features.append(
        f"np.sum([{', '.join(f'{own} == 0, {own} == {length} - 1' for own, length in axes or [RANKS])}], axis=0)"
    )
    values = {feature: [np.asarray(value_of(feature, scope), float) for scope in scopes] for feature in features}
    target = np.concatenate(relative) - 1

    def fit(chosen: Sequence[str]) -> tuple[float, Floats]:
        columns = np.column_stack([np.concatenate([own - own.mean() for own in values[feature]]) for feature in chosen])
        slopes = np.linalg.lstsq(columns, target)[0]
        return float(((columns @ slopes - target) ** 2).sum()), slopes

    chosen: list[str] = []
    left = float((target**2).sum())
    while len(chosen) < MOST_FEATURES and left > 1e-6:
        best = min(features, key=lambda feature: round(fit([*chosen, feature])[0], 9))
        if (after := fit([*chosen, best])[0]) > left * (0.7 - 4 / len(target)):
            break
        chosen, left = [*chosen, best], after
    if not chosen:
        return "", relative[-1]
    slopes = fit(chosen)[1]
    base = 1 - sum(slope * values[feature][-1].mean() for slope, feature in zip(slopes, chosen, strict=True))
    weights = f"{base:.2f}" + "".join(
        f" {'+' if slope > 0 else '-'} {figure(abs(slope))} * {bracketed(feature)}"
        for slope, feature in zip(slopes, chosen, strict=True)
    )
    return weights, relative[-1] / np.maximum(value_of(weights, scopes[-1]), 0.05)
