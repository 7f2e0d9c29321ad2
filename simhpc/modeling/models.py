"""Fit every series of a tidy table with one of the four methods."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from simhpc.errors import InputError, check_known
from simhpc.modeling.auto import AutoFits
from simhpc.modeling.auto.learnt import LEARNT, Learnt
from simhpc.modeling.extrap import SearchSpace, basic, fit_extrap
from simhpc.modeling.extrap.modelers import SLIDING_POINTS, SegmentedFits, refining
from simhpc.modeling.families import CACHE_MISS, CALL_COUNT, fit_families
from simhpc.modeling.form import FormFits
from simhpc.modeling.form.expression import parse
from simhpc.modeling.formula import Array
from simhpc.modeling.rates import RateFits
from simhpc.modeling.series import Fits, FittedBatch, Prediction, SeriesBatch, SeriesModel, by_row, to_batches

PAPER_METHODS = ("call-count", "cache-miss")  # they fit over one parameter
METHODS = ("auto", "extrap", *PAPER_METHODS)
MODELERS = ("basic", "refining", "segmented")
MAX_POINTS = 1500  # of one series
MAX_PARAMETERS = 6
MAX_COORDINATE = 1e20
MAX_VALUE = 1e100


@dataclass(frozen=True)
class Method:
    name: str = "auto"
    space: SearchSpace = field(default_factory=SearchSpace)  # of extrap
    variant: str = "computed"  # of call-count
    modeler: str = "basic"  # of extrap
    learnt: Learnt = LEARNT  # of auto
    form: str | None = None  # a user's own formula, in place of auto's search

    def __post_init__(self) -> None:
        check_known("method", [self.name], METHODS)
        check_known("variant", [self.variant], CALL_COUNT)
        check_known("modeler", [self.modeler], MODELERS)
        if self.form is not None and self.name != "auto":
            raise InputError(f"--model gives the formula that {self.name} would search for; leave out --method")
        if self.modeler != "basic" and self.name != "extrap":
            raise InputError("--modeler chooses between Extra-P's modelers; add --method extrap")
        if self.modeler == "refining" and replace(self.space, logarithms=True) != SearchSpace():
            raise InputError("the refining modeler finds its own exponents; leave out the options for them")
        if self.space != SearchSpace() and self.name != "extrap":
            raise InputError("the options for exponents and logarithms are Extra-P's; add --method extrap")
        if self.variant != "computed" and self.name != "call-count":
            raise InputError("--variant chooses between the call-count paper's formulas; add --method call-count")

    def fewest_points(self, parameters: Sequence[str]) -> int:
        if self.form is not None:
            return max(len(parse(self.form, parameters).coefficients), 2)
        if self.modeler == "segmented":
            return SLIDING_POINTS
        return 2 if self.name in PAPER_METHODS else 3

    def fitter(self, parameters: Sequence[str]) -> Callable[[SeriesBatch], Fits]:
        if self.form is not None:
            return partial(FormFits, form=parse(self.form, parameters))
        if self.name == "auto":
            return partial(AutoFits, learnt=self.learnt)
        if self.name == "extrap" and self.modeler != "segmented":
            return lambda batch: fit_extrap(batch, self.space, refining if self.modeler == "refining" else basic)
        if len(parameters) > 1:
            name = "the segmented modeler" if self.name == "extrap" else self.name
            raise InputError(
                f"{name} fits one parameter, but {' and '.join(parameters)} vary; "
                f"hold the others still, as in --where {parameters[-1]}=VALUE, or use --method auto"
            )
        if self.name == "extrap":
            return lambda batch: SegmentedFits(batch, self.space)
        if self.name == "call-count":
            return lambda batch: fit_families(batch, CALL_COUNT[self.variant])
        return lambda batch: fit_families(batch, CACHE_MISS["size" if "size" in parameters[0].lower() else "ranks"])


class Models:
    """One model for each row of `series`, unless `fitted` says that it had too few points."""

    def __init__(self, series: pd.DataFrame, parameters: Sequence[str], parts: list[FittedBatch]) -> None:
        self.series, self.parameters, self._parts = series, list(parameters), parts
        self._by_row = by_row(parts)
        self.fitted = series.index.isin(self._by_row)

    def predict(self, points: Array | Sequence[Sequence[float]]) -> Prediction:
        """At [point, parameter]. NaN without a model, or off the only value that a series has of some parameter."""
        points = np.asarray(points, float).reshape(-1, len(self.parameters))
        predicted = np.full((3, len(self.series), len(points)), np.nan)
        if len(points):
            for part in self._parts:
                known = ((points == part.batch.points[0]) | part.varies).all(axis=1)
                predicted[:, part.rows] = np.where(known, part.predict(points), np.nan)
        return Prediction(*np.where(np.isfinite(predicted), predicted, np.nan))

    def measured(self, row: int) -> SeriesBatch:
        part, index = self._by_row[row]
        return part.batch.take(slice(index, index + 1))

    def describe(self, row: int) -> SeriesModel:
        part, index = self._by_row[row]
        description = part.describe(index, self.parameters)
        for name, value, varies in zip(self.parameters, part.batch.points[0], part.varies, strict=True):
            if not varies:
                description.notes.append(f"measured at {name} = {value:g} only, so other values cannot be predicted")
        return description


def _check_magnitudes(
    table: pd.DataFrame, keys: Sequence[str], name: str, largest: float, allow_tiny: bool = False
) -> None:
    size = table[name].abs()
    outside = np.isfinite(size) & (size > largest)
    if not allow_tiny:
        outside |= (size > 0) & (size < 1 / largest)
    if outside.any():
        series = " ".join(map(str, table.loc[outside, list(keys)].iloc[0]))
        raise InputError(
            f"{series}: {name} = {table.loc[outside, name].iloc[0]:g} is outside the limits of {1 / largest:g} "
            f"to {largest:g}; correct it, or use another unit"
        )


def fit_models(
    table: pd.DataFrame,
    *,
    parameters: Sequence[str],
    keys: Sequence[str] = ("callpath", "metric"),
    method: Method | str = "auto",
    measure: str = "mean",
    fewest_points: int | None = None,
    rates: Collection[str] = (),
) -> Models:
    """Model the column `value` over `parameters`, for each distinct `keys`. Repeated points are repetitions.

    `rates` are the metrics, such as ns/day, that `auto` fits through their reciprocals.
    """
    method = Method(method) if isinstance(method, str) else method
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(f"{', '.join(parameters)} all vary; at most {MAX_PARAMETERS} may, so fix some with --where")
    for name in parameters:
        if method.name != "extrap" and method.form is None and (table[name] <= 0).any():
            raise InputError(f"{method.name} needs positive values of {name}; leave the others out, or add an offset")
    _check_magnitudes(table, keys, "value", MAX_VALUE, allow_tiny=True)
    for name in parameters:
        _check_magnitudes(table, keys, name, MAX_COORDINATE)
    fitter, fewest_points = method.fitter(parameters), fewest_points or method.fewest_points(parameters)
    series, batches = to_batches(table, keys, parameters, measure)
    is_rate = np.zeros(len(series), bool)
    if rates and method.name == "auto" and method.form is None:
        is_rate = series["metric"].isin(rates).to_numpy()
    parts = []
    for rows, batch in batches:
        if len(batch.points) > MAX_POINTS:
            raise InputError(
                f"{' '.join(map(str, series.iloc[rows[0]]))} has {len(batch.points)} distinct points of "
                f"{', '.join(parameters)}; the limit is {MAX_POINTS}, so choose some with --where"
            )
        inverted = is_rate[rows] & (batch.values > 0).all(axis=1)
        for chosen, fit in ((~inverted, fitter), (inverted, partial(RateFits, fit=fitter))):
            if len(batch.points) >= fewest_points and len(some := np.flatnonzero(chosen)):
                parts.append(FittedBatch(rows[some], batch.take(some), fit, whole=method.form is not None))
    return Models(series, parameters, parts)
