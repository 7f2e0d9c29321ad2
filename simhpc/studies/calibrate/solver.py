"""Fitting constants to measured times, and telling which of them the times determine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.optimize import least_squares

from simhpc.checking import nest

Array = NDArray[np.float64]
Values = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

OUTLIER = 0.03  # a relative error beyond this counts by its size, not by its square
SIGNIFICANT = 9.0  # variances by which a fit must improve: three standard deviations
USUAL_NOISE = 0.02
CONFIRMED = 0.1  # a constant known this well counts as determined, even where it keeps an old value that fits
PULL = 1e-3  # towards the old values: too weak to matter, except among fits that are equally good


@dataclass(frozen=True)
class Constant:
    """A number to fit. It is fitted as a multiple of `unit`, or a rate as its inverse, in which times are linear."""

    key: str
    old: float
    unit: float
    rate: bool = False
    bounds: tuple[float, float] = (0.0, 1e6)  # of that multiple
    spread: Callable[[float], Values] | None = None  # the fields that it sets, if not just `key`
    precise: float = 0.015  # known this well, it is changed even if its old value fits too

    def scaled(self, value: float) -> float:
        return float(np.clip(self.unit / value if self.rate else value / self.unit, *self.bounds))

    def fields(self, scaled: float) -> Values:
        value = float(self.unit / scaled if self.rate else self.unit * scaled)
        return self.spread(value) if self.spread else {self.key: value}


def time_constant(key: str, old: float, spread: Callable[[float], Values] | None = None) -> Constant:
    return Constant(key, old, 1e-6, spread=spread)


def rate_constant(key: str, old: float, spread: Callable[[float], Values] | None = None) -> Constant:
    return Constant(key, old, 1e10, rate=True, bounds=(1e-5, 1e6), spread=spread)


class Fit(NamedTuple):
    free: tuple[Constant, ...]
    scaled: dict[str, float]  # by key
    choices: Values  # the discrete fields
    losses: Array  # of each point: its squared relative error, or less for an outlier
    jacobian: Array
    confirmed: tuple[tuple[Constant, float], ...] = ()  # with their uncertainties

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    @property
    def values(self) -> Values:
        fields = (constant.fields(self.scaled[constant.key]) for constant in self.free)
        return self.choices | {key: value for some in fields for key, value in some.items()}


class Found(NamedTuple):
    """A calibrated field."""

    value: Any  # None for the one that it had
    uncertainty: float | None = None  # a relative standard error
    remark: str = ""


@dataclass(frozen=True)
class Problem:
    predict: Callable[[Values], Array]
    measured: Array
    least_noise: float = 0.0
    step: float | None = None  # for slopes; a simulation, which counts whole picoseconds, needs a long one

    def solve(self, free: Sequence[Constant], start: Mapping[str, float], choices: Values, effort: int = 60) -> Fit:
        old = np.array([constant.scaled(constant.old) for constant in free])
        count = len(self.measured)

        def residuals(scaled: Array) -> Array:
            values = dict(choices)
            for constant, one in zip(free, scaled, strict=True):
                values |= constant.fields(one)
            errors = np.log(np.maximum(self.predict(values), 1e-15) / self.measured)
            return np.concatenate([errors, PULL * np.arcsinh((scaled - old) / (old + 0.1))])

        x, jacobian = np.array([start.get(one.key, was) for one, was in zip(free, old, strict=True)]), np.zeros((0, 0))
        if free:
            low, high = np.transpose([constant.bounds for constant in free])
            # A start on a bound would never leave it.
            x = np.clip(x, low + 1e-3, high - 1e-3)
            options = {"loss": "soft_l1", "f_scale": OUTLIER, "x_scale": np.maximum(x, 0.1), "ftol": 1e-5}
            result = least_squares(residuals, x, bounds=(low, high), max_nfev=effort, diff_step=self.step, **options)
            x, jacobian = result.x, result.jac[:count]
        losses = 2 * OUTLIER**2 * (np.hypot(1, residuals(x)[:count] / OUTLIER) - 1)
        scaled = {constant.key: float(one) for constant, one in zip(free, x, strict=True)}
        return Fit(tuple(free), scaled, choices, losses, jacobian)

    def variance(self, fit: Fit) -> float:
        """Of a point, with outliers cut down to what the median makes likely."""
        spare = max(len(fit.losses) - len(fit.free) - len(fit.choices), 0)
        likely = np.minimum(fit.losses, SIGNIFICANT * np.median(fit.losses) / 0.455)  # the median of chi-squared
        # Two imagined points of usual noise, as a few real ones can be met exactly and so show none.
        return max((float(likely.sum()) + 2 * USUAL_NOISE**2) / (spare + 2), self.least_noise**2)

    def is_worse(self, fit: Fit, best: Fit) -> bool:
        return fit.loss - best.loss > SIGNIFICANT * self.variance(best)

    def uncertainty(self, fit: Fit, constant: Constant) -> float:
        """The relative standard error, from the part of the constant's effect that no other can imitate."""
        column = fit.free.index(constant)
        own, others = fit.jacobian[:, column], np.delete(fit.jacobian, column, axis=1)
        if others.size:
            own = own - others @ np.linalg.lstsq(others, own, rcond=1e-6)[0]
        return float(self.variance(fit) ** 0.5 / max(np.linalg.norm(own) * fit.scaled[constant.key], 1e-12))

    def pruned(self, fit: Fit) -> Fit:
        """Without the constants that the data don't determine. Of two that do the same, the earlier is kept."""
        confirmed = []
        for constant in reversed(fit.free):
            if (uncertainty := self.uncertainty(fit, constant)) > constant.precise:
                held = self.solve([other for other in fit.free if other is not constant], fit.scaled, fit.choices)
                if not self.is_worse(held, fit):
                    fit = held
                    confirmed += [(constant, uncertainty)] * (uncertainty < CONFIRMED)
        return fit._replace(confirmed=tuple(confirmed))

    def found(self, fit: Fit) -> dict[str, Found]:
        fitted = [(one.fields(fit.scaled[one.key]), self.uncertainty(fit, one)) for one in fit.free]
        found = {key: Found(value, uncertainty) for fields, uncertainty in fitted for key, value in fields.items()}
        kept = {key: uncertainty for one, uncertainty in fit.confirmed for key in one.fields(one.scaled(one.old))}
        return found | {key: Found(None, uncertainty, "confirmed") for key, uncertainty in kept.items()}


def unchecked(description: Model, values: Values) -> Model:
    """Like `Machine.changed`, but a hundred times quicker."""
    return _updated(description, nest(values))


def _updated(description: Any, table: Values) -> Any:
    inner = {key: _updated(getattr(description, key), one) for key, one in table.items() if isinstance(one, dict)}
    return description.model_copy(update=table | inner)
