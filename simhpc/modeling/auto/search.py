"""The simplest formula that passes through some runs, within their weights."""

from itertools import product

import numpy as np

from simhpc.modeling.auto.laws import (
    CONSTANT,
    MOST_TERMS,
    TERM_PENALTY,
    Formulas,
    Laws,
    Runs,
    factor_penalty,
    fit_laws,
    known_laws,
    log_slopes,
    misfit,
    pick,
    power_law,
    solve,
)
from simhpc.modeling.formula import Array, evaluate
from simhpc.modeling.series import alike_lines, chunks

BEAM_WIDTH = 24  # sums of each length that the search over several parameters keeps
FACTORS = {2: 4, 3: 3, 4: 2}  # that are tried for each parameter, by the number of parameters; with more, one
# A free exponent is a fair summary of a trend, and a rare exact law.
POWER_PENALTY, EXACT_POWER_PENALTY = 1.5, 5.0
EXACT_TERM_PENALTY = 11.0


def simplest_formula(runs: Runs, *, exact: bool) -> tuple[Formulas, Array]:
    """For each series its formula, and that formula's penalty. An `exact` law is one that is
    to hold at all the runs, and not a summary of a forecast. It may subtract a term.
    """
    count, parameters = runs.points.shape
    pool = (FACTORS.get(parameters, 1) + 2) ** parameters
    parts = []
    for rows in chunks(len(runs.values), 400 + count if parameters == 1 else pool * (BEAM_WIDTH + pool + count) // 4):
        some = runs.take(rows)
        groups = known_laws(runs.points[:, 0]) if parameters == 1 else _sums_of_products(some, exact)
        groups = [laws for laws in groups if laws.exponents.shape[2] < count]
        if count > parameters + 1:
            groups.append(power_law(some, EXACT_POWER_PENALTY if exact else POWER_PENALTY))
        fits = [fit_laws(laws, some, signed=exact) for laws in groups]
        # A free exponent uses up a point, as a coefficient does.
        used = [laws.exponents.shape[2] for laws in groups]
        used[-1] += parameters * (count > parameters + 1)
        score = np.hstack([fit.penalty + misfit(fit.squares, count, n) for fit, n in zip(fits, used, strict=True)])
        if exact:  # one more term will fit a few more digits of anything
            score += EXACT_TERM_PENALTY * np.repeat(used, [fit.penalty.shape[1] for fit in fits])
        chosen = score.round(4).argmin(axis=1)
        penalty = np.hstack([fit.penalty for fit in fits])[np.arange(len(chosen)), chosen]
        parts.append((*pick(groups, fits, chosen), penalty))
    coefficients, exponents, penalty = map(np.concatenate, zip(*parts, strict=True))
    return Formulas(coefficients, exponents), penalty


def summary(runs: Runs) -> Formulas:
    """The simplest formula, raised to the middle of the runs: relative error alone would keep it below rough ones."""
    formulas, _ = simplest_formula(runs, exact=False)
    errors = np.log(formulas.at(runs.points) / runs.values).clip(-1, 1)
    return formulas._replace(coefficients=formulas.coefficients / np.exp(np.average(errors, 1, runs.weights))[:, None])


def _likely_factors(runs: Runs, axis: int, count: int, exact: bool) -> Array:
    """[series, choice, (i, j)]: the constant, the `count` factors that best explain the lines, and a free power."""
    groups = known_laws(runs.points[:, axis])
    series = len(runs.values)
    total = np.tile(np.hstack([laws.penalty for laws in groups]), (series, 1))
    alike = alike_lines(runs.points, axis)
    shortest = max(3, min(4, max(lines.shape[1] for lines in alike)))
    for lines in (lines for lines in alike if lines.shape[1] >= shortest):
        length = lines.shape[1]
        values, weights = (part[:, lines].reshape(-1, length) for part in (runs.values, runs.weights))
        along = Runs(runs.points[lines[0]][:, [axis]], values, weights)
        scores = []
        for size, laws in enumerate(groups, 1):
            fit = fit_laws(laws, along, signed=exact)
            scores.append(
                np.where(np.isfinite(fit.penalty) & (size < length), misfit(fit.squares, length, size), np.inf)
            )
        score = np.hstack(scores).reshape(series, len(lines), -1)
        # One odd line must not rule a law out, and as lines share their bends they are worth less than their number.
        score = np.minimum(score - score.min(axis=2, keepdims=True), 20)
        total += score.sum(axis=1) / np.sqrt(len(lines))
    sums = [[tuple(term) for term in law[:, 0].tolist()] for laws in groups for law in laws.exponents[0]]
    factors = []
    for order, slope in zip(total.round(2).argsort(kind="stable")[:, :40], log_slopes(runs)[:, axis], strict=True):
        terms = list(dict.fromkeys([CONSTANT, *(term for law in order for term in sums[law])]))
        factors.append([*terms[: count + 1], (slope, 0.0)])
    return np.array(factors)


def _sums_of_products(runs: Runs, exact: bool) -> list[Laws]:
    """The best sums of each length, from a beam search over products of each parameter's likely factors."""
    count, parameters = runs.points.shape
    factors = [_likely_factors(runs, axis, FACTORS.get(parameters, 1), exact) for axis in range(parameters)]
    choices = np.array(list(product(*(range(along.shape[1]) for along in factors))))
    pool = np.stack([along[:, choices[:, axis]] for axis, along in enumerate(factors)], axis=2)
    penalties = TERM_PENALTY + factor_penalty(pool).sum(axis=2) + 0.5 * (choices > 0).sum(axis=1)
    relative = evaluate(pool, runs.points) / runs.values[:, None]
    weighted = relative * runs.weights[:, None]
    gram, right = weighted @ relative.mT, weighted.sum(axis=2)
    series = np.arange(len(runs.values))[:, None]

    groups = [Laws(np.zeros((1, 1, 1, parameters, 2)), np.array([[TERM_PENALTY]]))]
    sums = np.zeros((len(series), 1, 0), np.intp)
    for size in range(1, min(parameters + 2, MOST_TERMS, count - 1) + 1):
        added = np.tile(np.arange(len(choices)), (len(series), sums.shape[1]))
        sums = np.sort(np.dstack([np.repeat(sums, len(choices), axis=1), added]), axis=2)
        code = sums @ len(choices) ** np.arange(size)
        order = code.argsort(axis=1)
        sums, code = sums[series, order], code[series, order]
        terms = [sums[..., a] for a in range(size)]
        sides = [right[series, a] for a in terms]
        coefficients, _ = solve([[gram[series, a, b] for b in terms] for a in terms], sides)
        squares = runs.weights.sum(axis=1)[:, None] - sum(c * side for c, side in zip(coefficients, sides, strict=True))
        penalty = np.sum([penalties[series, a] for a in terms], axis=0)
        score = penalty + misfit(squares.clip(0), count, size)
        score[np.isnan(score) | (np.diff(code, axis=1, prepend=-1) == 0)] = np.inf
        if not exact:
            score[np.min(coefficients, axis=0) < 0] = np.inf
        keep = score.round(4).argsort(axis=1, kind="stable")[:, :BEAM_WIDTH]
        sums = sums[series, keep]
        groups.append(Laws(pool[series[..., None], sums], np.where(np.isfinite(score), penalty, np.inf)[series, keep]))
        if size == 1 and parameters <= 4:
            sums = np.tile(np.arange(len(choices))[:, None], (len(series), 1, 1))  # every pair is tried
    return groups
