"""Laws that are only fitted: sums of a few terms with positive coefficients, for times and for what depends on data.

There are only a few recordings, and the law must hold far beyond them. So each term has a cost, which is least for the
forms that decompositions give, and a dearer law must fit so much better.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import Scope, bracketed, value_of

# A term is what follows its coefficient. A cost is in the unit of the squared error.
Terms = Mapping[str, float]
OVER_RANKS: Terms = {
    "": 0.0,
    " / ranks": 0.0,
    " / ranks**(2 / 3)": 2.0,
    " / ranks**0.5": 2.0,
    " / ranks**(1 / 3)": 3.0,
    " / ranks**2": 6.0,
    " * log2(ranks) / ranks": 4.0,
    " * log2(ranks)": 12.0,
    " * ranks": 16.0,
    " * ranks**0.5": 20.0,
}
OVER_SIZES: Terms = {"": 0.0, " * n": 0.0, " * n**2": 0.0, " * n**3": 0.0, " * n * log2(n)": 3.0}
FURTHER_TERM = 2.0
OUTLIER = 9.0  # the cost of doing without one recording, in which the host may have been busy
CALM = 10.0  # a law may also prove itself by fitting this much better than the noise
Floats = NDArray[np.float64]
Fit = tuple[float, NDArray[np.int64], Floats]


def over_grid(lengths: Sequence[str]) -> Terms:
    """As the faces and edges of a block shrink, and its volume. The first `lengths` are the likeliest."""
    cuts = (own for count in range(1, len(lengths)) for own in combinations(range(len(lengths)), count))
    faces = {f" / {bracketed(' * '.join(lengths[axis] for axis in own))}": max(own) / 4 for own in cuts}
    return {**faces, **OVER_RANKS, " / ranks": len(lengths) / 2}


def smooth(means: Sequence[tuple[Scope, float]], noise: float, terms: Terms = OVER_RANKS) -> str:
    """`noise` is the share by which a mean may be off by chance. A recording counts less, the smaller it is."""
    scopes, observed = [scope for scope, _ in means], np.array([mean for _, mean in means], float)
    if not observed.any():
        return "0"
    # What grows with the ranks would decide every large run, so it must have grown in each recording.
    if len(observed) < 3 or (np.diff(observed) < 0).any() or observed[-1] < 1.5 * observed[0]:
        terms = {term: cost for term, cost in terms.items() if not term.startswith(" *") or "/" in term}
    has_size = len({scope.get("n") for scope in scopes}) > 1
    if has_size:
        terms = {size + term: cost + more for term, cost in terms.items() for size, more in OVER_SIZES.items()}
    names = list(terms)
    ranks = np.array([scope["ranks"] for scope in scopes])
    error = noise * (1 + np.log2(ranks.max() / ranks)) * np.maximum(observed, observed.max() * 1e-3 + observed[-1] / 2)
    columns = np.array([[float(value_of(f"1{name}", scope)) for scope in scopes] for name in names]) / error
    costs = np.array(list(terms.values()))
    most = 2 if has_size else 3
    fits = [_best_fit(columns, observed / error, costs, most)]
    fits.append(_best_fit(columns, observed / error, costs, min(most, len(scopes) - 2), calm=CALM))
    for outlier in range(len(scopes)) if len(scopes) > 3 else ():
        fit = _best_fit(np.delete(columns, outlier, axis=1), np.delete(observed / error, outlier), costs, most)
        fits.append((fit[0] + OUTLIER, *fit[1:]))
    _, chosen, coefficients = min(fits, key=lambda fit: fit[0])
    return " + ".join(f"{figure(value)}{names[term]}" for value, term in zip(coefficients, chosen, strict=True))


def _best_fit(columns: Floats, target: Floats, costs: Floats, most: int, calm: float = 1.0) -> Fit:
    """The cost, the terms and their coefficients. The noise is taken to be so many times less than is usual."""
    scale = np.linalg.norm(columns, axis=1) + 1e-300
    fits: list[Fit] = [(np.inf, np.zeros(0, int), np.zeros(0))]
    for count in range(1, min(len(target), most) + 1):
        choices = np.array(list(combinations(range(len(costs)), count)))
        matrices = (columns / scale[:, None])[choices].transpose(0, 2, 1)
        coefficients = np.linalg.pinv(matrices) @ target
        misfit = (((matrices @ coefficients[..., None])[..., 0] - target) ** 2).sum(axis=1)
        misfit = misfit * calm**2 - 2 * (len(target) - count) * np.log(calm)
        cost = np.round(misfit + costs[choices].sum(axis=1) + FURTHER_TERM * count, 6)
        cost[(coefficients <= 0).any(axis=1)] = np.inf
        best = cost.argmin()
        fits.append((float(cost[best]), choices[best], coefficients[best] / scale[choices[best]]))
    return min(fits, key=lambda fit: fit[0])


def figure(value: float) -> str:
    """With three significant digits."""
    rounded = float(f"{value:.3g}")
    return str(int(rounded)) if 100 <= rounded < 1e7 else f"{rounded:.3g}".replace("e-0", "e-").replace("e+0", "e")
