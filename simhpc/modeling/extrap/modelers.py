"""Extra-P's two optional modelers for one parameter (version 4.2.5), on arrays."""

from collections.abc import Sequence

import numpy as np

from simhpc.modeling.extrap import (
    CrossValidation,
    ExtrapFits,
    SearchSpace,
    TermFits,
    adjusted_r2,
    adopt,
    basic,
    constant,
    smape,
)
from simhpc.modeling.formula import Array, Indices, number
from simhpc.modeling.series import Prediction, SeriesBatch, SeriesModel

HIGHEST_POWER, HIGHEST_LOG = 5, 2
ROUNDS = 10
# Factors by which SMAPE must fall: to accept a finer exponent, to go on searching, and to beat the constant.
ACCEPT, CONTINUE, NOT_CONSTANT = 1.5, 2.0, 1.3

SLIDING_POINTS = 5  # the segmented modeler fits every span of so many consecutive points
CHANGE_ERROR, LOCATING_ERROR = 0.5, 0.1  # normalised errors of a span that prove a change, and that place it
JUMP = 4  # from one span's error to the next, which does both
ROUNDING = 1e-10  # smaller errors are equal, or the last digits of an exact law would make a jump


def _fit_own_terms(x: Array, values: Array, terms: Array) -> TermFits:
    """Each series with a term of its own, so the results have no axis for the term."""
    count = len(values)
    fits = TermFits(np.empty((count, 2)), np.empty(values.shape), np.empty(count), np.empty(count, bool))
    distinct, which = np.unique(terms, axis=0, return_inverse=True)
    for index, term in enumerate(distinct):
        rows = which == index
        for whole, part in zip(fits, CrossValidation(x, term[None]).fit(values[rows]), strict=True):
            whole[rows] = part[:, 0]
    return fits


def _best(x: Array, values: Array, terms: Array) -> tuple[Indices, Array]:
    """The index and SMAPE of the best of `terms[series, index]`. The first one that fits need not be significant."""
    term_fits = _fit_own_terms(x, np.repeat(values, terms.shape[1], axis=0), terms.reshape(-1, 2))
    error = np.where(terms.any(axis=2), term_fits.smape.reshape(terms.shape[:2]), np.inf)
    first = np.isfinite(error).cumsum(axis=1) == 1
    error[~(first | term_fits.significant.reshape(error.shape))] = np.inf
    return error.argmin(axis=1), error.min(axis=1)


class _ExponentSearch:
    """A search along one exponent with the other held still, in a bracket of three fractions for each series."""

    def __init__(self, x: Array, values: Array, axis: int, other: int) -> None:
        self._x, self._values, self._axis, self._other = x, values, axis, other
        highest = HIGHEST_POWER if axis == 0 else HIGHEST_LOG
        centre = self._try(np.tile(np.arange(highest + 1.0), (len(values), 1)))
        whole = (centre[:, None] + [-1, 0, 1]).clip(0, highest)
        self._bracket = np.stack([whole, np.ones_like(whole)])  # [(numerator, denominator), series, 3]

    def _try(self, exponents: Array) -> Indices:
        terms = np.full((*exponents.shape, 2), float(self._other))
        terms[..., self._axis] = exponents
        best, self.smape = _best(self._x, self._values, terms)
        self.term = terms[np.arange(len(terms)), best]
        return best

    def narrow(self) -> None:
        mediants = self._bracket[..., :-1] + self._bracket[..., 1:]
        five = np.insert(self._bracket, [1, 2], mediants // np.gcd(*mediants), axis=2)
        best = self._try(five[0, :, 1:4] / five[1, :, 1:4])
        self._bracket = np.take_along_axis(five, (best[:, None] + np.arange(3))[None], axis=2)


def refining(x: Array, values: Array, space: SearchSpace) -> ExtrapFits:
    """Whole exponents first, then ever finer fractions around the best, for as long as that pays."""
    logs = space.logarithms and x.min() >= 1
    searches = [_ExponentSearch(x, values, 0, j) for j in range(HIGHEST_LOG + 1 if logs else 1)]
    if logs:
        searches.append(_ExponentSearch(x, values, 1, 0))
    series = np.arange(len(values))

    def current_best() -> tuple[Array, Array]:
        errors = np.array([search.smape for search in searches])
        return errors, np.array([search.term for search in searches])[errors.argmin(axis=0), series]

    before, term = current_best()
    least = before.min(axis=0)
    needed = np.full(len(values), ACCEPT)
    searching = np.ones(len(values), bool)
    for _ in range(ROUNDS):
        for search in searches:
            search.narrow()
        errors, finer = current_best()
        accepted = searching & (least / errors.min(axis=0) >= needed)
        term[accepted], least[accepted] = finer[accepted], errors.min(axis=0)[accepted]
        needed = ACCEPT * np.where(accepted, 1, needed)
        searching &= (before / errors >= CONTINUE).any(axis=0)
        before = errors
        if not searching.any():
            break

    fits = constant(values, 2, 1)
    term_fits = _fit_own_terms(x, values, term)
    better = np.flatnonzero((fits.rss > 0) & (fits.smape / least >= NOT_CONSTANT) & term_fits.significant)
    adopt(fits, better, values[better], term[better], TermFits(*(part[better] for part in term_fits)))
    return fits


def _span_error(x: Array, values: Array, space: SearchSpace) -> Array:
    """About sqrt(RSS) / mean. For a term, Extra-P averages that over the folds while RSS is still being summed."""
    fits = basic(x, values, space)
    terms = fits.exponents[:, 1, 0]
    training = (values.sum(axis=1, keepdims=True) - values) / (len(x) - 1)
    folds = np.sqrt((_fit_own_terms(x, values, terms).residuals ** 2).cumsum(axis=1)) / training
    return np.abs(np.where(terms.any(axis=1), folds.mean(axis=1), np.sqrt(fits.rss) / values.mean(axis=1)))


def _changes(x: Array, values: Array, space: SearchSpace) -> Indices:
    """For each series, the last point of its first segment and the first of its second; (0, 0) without a change."""
    spans = [slice(start, start + SLIDING_POINTS) for start in range(len(x) - SLIDING_POINTS + 1)]
    error = np.column_stack([_span_error(x[span], values[:, span], space) for span in spans]).clip(ROUNDING)
    jumps = np.pad(error[:, 1:] / error[:, :-1] > JUMP, ((0, 0), (1, 0)))
    marks = (jumps | (error >= LOCATING_ERROR)).cumsum(axis=1)
    count = marks[:, -1]
    middle = (marks > count[:, None] // 2).argmax(axis=1)
    shared = count == SLIDING_POINTS - 2  # as many as have one point in their interior
    end = np.where(shared, middle, (middle - 1) % len(spans)) + SLIDING_POINTS // 2
    changed = (error.max(axis=1) > CHANGE_ERROR) | jumps.any(axis=1)
    return np.column_stack([end, end + ~shared]) * changed[:, None]


class SegmentedFits:
    """At most one change of behaviour, with a basic model on either side of it."""

    def __init__(self, batch: SeriesBatch, space: SearchSpace) -> None:
        self._batch = batch
        x = batch.points[:, 0]
        self._early, self._late = constant(batch.values, 2, 1), constant(batch.values, 2, 1)
        with np.errstate(all="ignore"):
            changes = _changes(x, batch.values, space)
            for end, start in np.unique(changes, axis=0):
                rows = (changes == (end, start)).all(axis=1)
                for fits, span in ((self._early, slice(end + 1 if end else None)), (self._late, slice(start, None))):
                    for whole, part in zip(fits, basic(x[span], batch.values[rows, span], space), strict=True):
                        whole[rows] = part
        self._bounds = np.where(changes > 0, x[changes], -np.inf)

    def predict(self, points: Array) -> Prediction:
        early, late = self._early.predict(points).value, self._late.predict(points).value
        x = points[:, 0]
        end, start = self._bounds.T[..., None]
        return Prediction.without_interval(np.where(x >= start, late, np.where(x <= end, early, np.nan)))

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel:
        early, late = self._early.describe(row, names), self._late.describe(row, names)
        end, start = self._bounds[row]
        if np.isinf(start):
            return late
        points, values = self._batch.points, self._batch.values[row : row + 1]
        first, second = (ExtrapFits(*(part[row : row + 1] for part in fits)) for fits in (self._early, self._late))
        model = np.where(points[:, 0] >= start, second.predict(points).value, first.predict(points).value)
        rss = ((model - values) ** 2).sum(axis=1)
        scores = {"smape_pct": smape(model, values)[0], "rss": rss[0], "adjusted_r2": adjusted_r2(rss, values, 1)[0]}
        formula = f"{early.formula} for {names[0]} <= {number(end)}; {late.formula} for {names[0]} >= {number(start)}"
        notes = ["there is no model between the two segments"] if end < start else []
        return SeriesModel(formula, "segmented", late.terms, scores, notes)
