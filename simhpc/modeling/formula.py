"""The performance model normal form: sums of terms c * x^i * log2(x)^j, their values and their text."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


class Term(NamedTuple):
    coefficient: float
    powers: tuple[float, ...]  # one for each parameter
    logs: tuple[float, ...]

    def widened(self, present: np.ndarray) -> "Term":
        """A term in the parameters that are flagged `present`, as one in all of them."""
        exponents = np.zeros((2, len(present)))
        exponents[:, present] = self.powers, self.logs
        return Term(self.coefficient, tuple(exponents[0].tolist()), tuple(exponents[1].tolist()))


def evaluate(exponents: Array, points: Array) -> Array:
    """Terms without their coefficients. `exponents[..., parameter]` is (i, j); the result ends with [point]."""
    values = np.ones((*exponents.shape[:-2], len(points)))
    with np.errstate(all="ignore"):
        for axis, x in enumerate(points.T):
            # Few distinct factors occur, and a power costs far more than a look-up.
            pairs, which = np.unique(exponents[..., axis, 0] + 1j * exponents[..., axis, 1], return_inverse=True)
            factors = x ** pairs.real[:, None] * np.log2(x) ** pairs.imag[:, None]
            values *= factors[which.reshape(exponents.shape[:-2])]
    return values


def terms_of(coefficients: Array, exponents: Array) -> list[Term]:
    """The terms with a coefficient other than zero."""
    return [
        Term(float(coefficient), tuple(powers), tuple(logs))
        for coefficient, (powers, logs) in zip(coefficients.tolist(), exponents.swapaxes(1, 2).tolist(), strict=True)
        if coefficient
    ]


def number(value: float) -> str:
    """Four significant digits; whole below a million, where an exponent would be harder to read."""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value + 0.0:.4g}"


@lru_cache(maxsize=1024)
def _raised(base: str, exponent: float) -> str:
    fraction = Fraction(exponent).limit_denominator(5)
    if abs(fraction - exponent) > 1e-9:
        return f"{base}^{exponent:.4g}"
    if fraction.denominator > 1:
        return f"{base}^({fraction})"
    return base if fraction == 1 else f"{base}^{fraction}"


def _product(term: Term, names: Sequence[str]) -> str:
    factors = [*zip(names, term.powers, strict=True)]
    factors += [(f"log2({name})", log) for name, log in zip(names, term.logs, strict=True)]
    above = [_raised(base, exponent) for base, exponent in factors if exponent > 0]
    below = [_raised(base, -exponent) for base, exponent in factors if exponent < 0]
    size = number(abs(term.coefficient))
    return " / ".join([" * ".join(above if above and size == "1" else [size, *above]), *below])


def text(terms: Iterable[Term], names: Sequence[str]) -> str:
    """Such as `2 + 1000 / ranks`."""
    ordered = sorted(terms, key=lambda term: term.coefficient < 0)
    signed = " ".join(f"{'-' if term.coefficient < 0 else '+'} {_product(term, names)}" for term in ordered)
    if signed.startswith("-"):
        return "-" + signed.removeprefix("- ")
    return signed.removeprefix("+ ") or "0"
