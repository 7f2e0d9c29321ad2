"""Fit every series of a tidy table with one of the four methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from simhpc.errors import InputError, unknown
from simhpc.modeling.auto import AutoFits
from simhpc.modeling.extrap import SearchSpace, basic, fit_extrap
from simhpc.modeling.extrap.modelers import SLIDING_POINTS, SegmentedFits, refining
from simhpc.modeling.families import CACHE_MISS, CALL_COUNT, fit_families
from simhpc.modeling.formula import Array, Indices
from simhpc.modeling.series import Description, Fits, Prediction, SeriesBatch, to_batches

METHODS = ("auto", "extrap", "call-count", "cache-miss")
MODELERS = ("basic", "refining", "segmented")
MAX_POINTS = 1500  # of one series: the work grows with their cube
MAX_PARAMETERS = 6
MAX_COORDINATE = 1e20
MAX_VALUE = 1e100


@dataclass(frozen=True)
class Method:
    name: str = "auto"
    space: SearchSpace = field(default_factory=SearchSpace)  # of extrap
    variant: str = "computed"  # of call-count
    modeler: str = "basic"  # of extrap

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise unknown("method", self.name, METHODS)
        if self.variant not in CALL_COUNT:
            raise unknown("variant", self.variant, CALL_COUNT)
        if self.modeler not in MODELERS:
            raise unknown("modeler", self.modeler, MODELERS)
        if self.modeler != "basic" and self.name != "extrap":
            raise InputError("--modeler chooses between Extra-P's modelers; add --method extrap")
        if self.modeler == "refining" and replace(self.space, logarithms=True) != SearchSpace():
            raise InputError("the refining modeler finds its own exponents; leave out the options for them")
        if self.space != SearchSpace() and self.name != "extrap":
            raise InputError("the options for exponents and logarithms are Extra-P's; add --method extrap")
        if self.variant != "computed" and self.name != "call-count":
            raise InputError("--variant chooses between the call-count paper's formulas; add --method call-count")

    @property
    def fewest_points(self) -> int:
        if self.modeler == "segmented":
            return SLIDING_POINTS
        return 3 if self.name in ("auto", "extrap") else 2

    def fitter(self, parameters: Sequence[str]) -> Callable[[SeriesBatch], Fits]:
        if self.name == "auto":
            return AutoFits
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


@dataclass(frozen=True)
class _FittedBatch:
    rows: Indices
    batch: SeriesBatch
    axes: Indices  # the parameters that vary in it
    fits: Fits | None  # None with too few points


class Models:
    """One model for each row of `series`, unless `fitted` says that it had too few points."""

    def __init__(self, series: pd.DataFrame, parameters: Sequence[str], parts: list[_FittedBatch]) -> None:
        self.series, self.parameters, self._parts = series, list(parameters), parts
        self.fitted = np.zeros(len(series), bool)
        self._location = np.zeros((len(series), 2), int)  # each series' part, and its index in that part
        for number, part in enumerate(parts):
            self.fitted[part.rows] = part.fits is not None
            self._location[part.rows, 0], self._location[part.rows, 1] = number, np.arange(len(part.rows))

    def predict(self, points: Array | Sequence[Sequence[float]]) -> Prediction:
        """At [point, parameter]. NaN without a model, or off the only value that a series has of some parameter."""
        points = np.asarray(points, float).reshape(-1, len(self.parameters))
        predicted = np.full((3, len(self.series), len(points)), np.nan)
        for part in self._parts:
            if part.fits is not None and len(points):
                known = np.delete(points == part.batch.points[0], part.axes, axis=1).all(axis=1)
                predicted[:, part.rows] = np.where(known, part.fits.predict(points[:, part.axes]), np.nan)
        return Prediction(*np.where(np.isfinite(predicted), predicted, np.nan))

    def measured(self, row: int) -> SeriesBatch:
        number, index = self._location[row]
        return self._parts[number].batch.take(slice(index, index + 1))

    def describe(self, row: int) -> Description:
        number, index = self._location[row]
        part = self._parts[number]
        if not self.fitted[row] or part.fits is None:
            raise ValueError(f"series {row} has no model")
        description = part.fits.describe(index, [self.parameters[axis] for axis in part.axes])
        fixed_notes = [
            f"measured at {name} = {part.batch.points[0, axis]:g} only, so other values cannot be predicted"
            for axis, name in enumerate(self.parameters)
            if axis not in part.axes
        ]
        terms = [term.widened(part.axes, len(self.parameters)) for term in description.terms]
        return replace(description, terms=terms, notes=description.notes + fixed_notes)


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
) -> Models:
    """Model the column `value` over `parameters`, for each distinct `keys`. Repeated points are repetitions."""
    method = Method(method) if isinstance(method, str) else method
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(f"{', '.join(parameters)} all vary; at most {MAX_PARAMETERS} may, so fix some with --where")
    for name in parameters:
        if method.name != "extrap" and (table[name] <= 0).any():
            raise InputError(f"{method.name} needs positive values of {name}; leave the others out, or add an offset")
    _check_magnitudes(table, keys, "value", MAX_VALUE, allow_tiny=True)
    for name in parameters:
        _check_magnitudes(table, keys, name, MAX_COORDINATE)
    fitter = method.fitter(parameters)
    series, batches = to_batches(table, keys, parameters, measure)
    parts = []
    for rows, batch in batches:
        if len(batch.points) > MAX_POINTS:
            raise InputError(
                f"{' '.join(map(str, series.iloc[rows[0]]))} has {len(batch.points)} distinct points of "
                f"{', '.join(parameters)}; the limit is {MAX_POINTS}, so choose some with --where"
            )
        axes = np.flatnonzero(np.ptp(batch.points, axis=0)) if len(batch.points) > 1 else np.arange(len(parameters))
        enough = len(batch.points) >= (fewest_points or method.fewest_points)
        fits = fitter(batch._replace(points=batch.points[:, axes])) if enough else None
        parts.append(_FittedBatch(rows, batch, axes, fits))
    return Models(series, parameters, parts)
