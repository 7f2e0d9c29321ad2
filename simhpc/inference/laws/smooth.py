"""Laws that are only fitted: sums of a few terms with positive coefficients, for times and for what depends on data.

There are only a few recordings, so many sums fit them and part ways on more ranks. Each sum is weighed by its fit
and by how usual its terms are in a decomposition. The law is the likeliest of those that predict the weighted median.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import Scope, bracketed, value_of
from simhpc.inference.laws.cells import CELLS

# A term is what follows its coefficient. A cost is in the unit of the squared error: 2 more make a law e times rarer.
Terms = Mapping[str, float]
Floats = NDArray[np.float64]
OVER_RANKS: Terms = {
    "": 1.0,
    " / ranks": 0.0,
    " / ranks**(2 / 3)": 2.0,
    " / ranks**0.5": 2.0,
    " / ranks**(1 / 3)": 3.0,
    " / ranks**2": 6.0,
    " * log2(ranks) / ranks": 4.0,
}
# These would decide every large run, so they are tried only for what has grown with each recording.
GROWING: Terms = {" * log2(ranks)": 12.0, " * ranks": 12.0, " * ranks**0.5": 16.0}
OVER_SIZES: Terms = {"": 0.0, " * n": 0.0, " * n**2": 0.0, " * n**3": 0.0, " * n * log2(n)": 3.0}
GHOSTS = np.geomspace(0.02, 1, 30)  # the widths of a block's halo that are tried, as shares of the problem's side
FURTHER_TERM = 3.0
OUTLIER = 9.0  # the cost of doing without one recording, in which the host may have been busy
NOISE_LEVELS = {2.5: 3.0, 1.0: 0.0, 0.3: 1.0, 0.1: 3.0, 0.01: 6.0}  # in units of the usual noise, each with its cost
MOST_TERMS = {1: None, 2: 100, 3: 20}  # the cheapest, that sums of so many are made of
FARTHER = 4  # the predictions are compared on so many times the largest recorded rank count


class Sums(NamedTuple):
    """Laws with the same number of terms, a row for each."""

    terms: NDArray[np.int64]
    coefficients: Floats
    weights: Floats


def over_grid(lengths: Sequence[str]) -> Terms:
    """The work of a block: its volume, all its faces, or what lies along some of the grid's axes."""
    if not lengths:
        return OVER_RANKS
    cuts = (own for count in range(1, len(lengths)) for own in combinations(lengths, count))
    return {**OVER_RANKS, f" * ({' + '.join(lengths)}) / ranks": 0.0, **{_per(own): 3.0 for own in cuts}}


def over_face(lengths: Sequence[str], face: Sequence[str]) -> Terms:
    """The size of a message that spans some of the grid's lengths: a face, its edges and its corners."""
    if not 0 < len(face) < len(lengths):
        return over_grid(lengths)
    edges = {_per(own): 0.0 for count in range(1, len(face) + 1) for own in combinations(face, count)}
    if len(face) == 2:
        edges[f" * (1 / {face[0]} + 1 / {face[1]})"] = 0.0
        edges |= {f" * (1 / {face[0]} + {ghosts:.2g}) * (1 / {face[1]} + {ghosts:.2g})": 4.0 for ghosts in GHOSTS}
    return {term: cost + 6 for term, cost in over_grid(lengths).items()} | {"": 1.0, " / ranks": 3.0} | edges


def _per(lengths: Sequence[str]) -> str:
    return f" / {bracketed(' * '.join(lengths))}"


def smooth(means: Sequence[tuple[Scope, float]], terms: Terms, *, noise: float, floor: float = 0.0) -> str:
    """A mean may be off by chance by the share `noise`, and by `floor`. A smaller recording counts less."""
    scopes, observed = [scope for scope, _ in means], np.array([mean for _, mean in means], float)
    if not observed.any():
        return "0"
    has_size = len({scope.get("n") for scope in scopes}) > 1
    ranks = np.array([scope["ranks"] for scope in scopes])
    if has_size or (len(observed) > 2 and (np.diff(observed) > 0).all() and observed[-1] > 1.5 * observed[0]):
        terms = {**terms, **GROWING}
    if has_size:
        terms = {size + term: cost + more for term, cost in terms.items() for size, more in OVER_SIZES.items()}
    names, values = _different(terms, [*scopes, _farther(scopes[-1])])
    costs = np.array([terms[name] for name in names])
    scale = observed if has_size else np.maximum(observed, observed[-1] / 2)
    error = noise * (1 + np.log2(ranks.max() / ranks) / 2) * np.maximum(scale, observed.max() * 1e-3) + floor
    fits = list(_fits(values[:, :-1] / error, observed / error, costs, most=2 if has_size else 3))

    predictions = np.concatenate([(own.coefficients * values[own.terms, -1]).sum(axis=1) for own in fits])
    weights = np.concatenate([own.weights for own in fits])
    median = np.quantile(predictions, 0.5, weights=weights, method="inverted_cdf")
    best = int(np.where(abs(predictions / median - 1) < 0.05, weights, -1).argmax())
    for own in fits:
        if best < len(own.weights):
            break
        best -= len(own.weights)
    pairs = zip(own.coefficients[best], own.terms[best], strict=True)
    return " + ".join(f"{figure(value)}{names[term]}" for value, term in pairs)


def _farther(scope: Scope) -> Scope:
    lengths = [name for name in ("nx", "ny", "nz", "nw") if name in scope]
    longer = {name: scope[name] * FARTHER ** (1 / len(lengths)) for name in lengths}
    smaller = {CELLS: scope[CELLS] / FARTHER} if CELLS in scope else {}
    return scope | longer | smaller | {"ranks": scope["ranks"] * FARTHER}


def _different(terms: Terms, scopes: Sequence[Scope]) -> tuple[list[str], Floats]:
    """The cheapest first, with their values. Of terms that are alike, as on a square grid, only the first stays."""
    kept: dict[bytes, tuple[str, Floats]] = {}
    for name in sorted(terms, key=terms.__getitem__):
        values = np.array([np.mean(value_of(f"1{name}", scope)) for scope in scopes])
        if values.min() >= 0 and values[:-1].any() and values[-1]:
            kept.setdefault(np.round(values / values[-1], 9).tobytes(), (name, values))
    return [name for name, _ in kept.values()], np.array([values for _, values in kept.values()])


def _fits(columns: Floats, target: Floats, costs: Floats, most: int) -> Iterator[Sums]:
    """All sums of up to `most` columns, by least squares on all recordings, and on all but one."""
    everything = np.arange(len(target))
    subsets = [(everything, 0.0), *((np.delete(everything, own), OUTLIER) for own in everything if len(target) > 3)]
    levels, level_costs = np.array(list(NOISE_LEVELS))[:, None], np.array(list(NOISE_LEVELS.values()))[:, None]
    scale = np.linalg.norm(columns, axis=1)
    for rows, penalty in subsets:
        for count in range(1, min(len(rows) - bool(penalty), most, len(costs)) + 1):
            choices = np.array(list(combinations(range(len(costs))[: MOST_TERMS[count]], count)))
            matrices = (columns[:, rows] / scale[:, None])[choices].transpose(0, 2, 1)
            coefficients = np.linalg.pinv(matrices) @ target[rows]
            misfit = (((matrices @ coefficients[..., None])[..., 0] - target[rows]) ** 2).sum(axis=1)
            # The tail is heavy, so that a law is found even where none fits.
            fit = 12 * np.log1p(misfit / levels**2 / 12) + 2 * (len(rows) - count) * np.log(levels) + level_costs
            prior = costs[choices].sum(axis=1) + FURTHER_TERM * count + penalty
            weights = np.exp(-(fit + prior) / 2).sum(axis=0)
            # What a law misses tends to go on, so it is scaled to pass through the largest recording.
            last = (matrices[:, -1] * coefficients).sum(axis=1, keepdims=True)
            valid = (coefficients > 1e-9).all(axis=1) & (last[:, 0] > 0)
            anchor = target[rows[-1]] / last[valid] if target[rows[-1]] else 1
            yield Sums(choices[valid], (coefficients / scale[choices])[valid] * anchor, weights[valid])


def figure(value: float) -> str:
    """With three significant digits."""
    rounded = float(f"{value:.3g}")
    return str(int(rounded)) if 100 <= rounded < 1e7 else f"{rounded:.3g}".replace("e-0", "e-").replace("e+0", "e")
