"""From a tidy table to arrays, and what every method returns for such arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from simhpc.errors import check_known
from simhpc.modeling.formula import Array, Indices, Term

MEASURES = {"mean": "mean", "median": "median", "minimum": "min", "maximum": "max"}
CHUNK = 1 << 18  # numbers in one intermediate array: enough to hide NumPy's overhead, few enough for the cache


class SeriesBatch(NamedTuple):
    """Series that were measured at the same points."""

    points: Array  # [point, parameter], distinct and sorted
    values: Array  # [series, point], with repetitions reduced to one number
    errors: Array  # [series, point], the standard error of that number; NaN without repetitions

    def take(self, rows: Indices | slice, columns: Indices | slice = slice(None)) -> "SeriesBatch":
        return SeriesBatch(self.points[columns], self.values[rows][:, columns], self.errors[rows][:, columns])

    def relative_error(self) -> Array:
        """For each series of positive values, the usual standard error as a share of the value; 0 if there is none."""
        squares = np.nan_to_num(self.errors / self.values) ** 2
        return np.asarray(np.sqrt(squares.sum(axis=1) / np.isfinite(self.errors).sum(axis=1).clip(1)))


class Prediction(NamedTuple):
    """Each is [series, point]. NaN stands for "none": not every method has intervals."""

    value: Array
    low: Array
    high: Array

    @classmethod
    def without_interval(cls, value: Array) -> "Prediction":
        return cls(value, np.full_like(value, np.nan), np.full_like(value, np.nan))


@dataclass(frozen=True)
class SeriesModel:
    """One series' model, as it is reported."""

    formula: str
    family: str
    terms: list[Term] = field(default_factory=list)  # empty where the formula is not in the normal form
    scores: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    alternatives: list[str] = field(default_factory=list)
    reciprocal_terms: list[Term] = field(default_factory=list)  # of a rate whose formula is 1 / (a sum)
    coefficients: dict[str, float] = field(default_factory=dict)  # of a user's form, by their names


class Fits(Protocol):
    """The models of a batch's series."""

    def predict(self, points: Array) -> Prediction: ...

    def describe(self, row: int, names: Sequence[str]) -> SeriesModel: ...


class FittedBatch:
    """The models of a batch, fitted over the parameters that vary in it and used with all of them."""

    def __init__(
        self, rows: Indices, batch: SeriesBatch, fit: Callable[[SeriesBatch], Fits], whole: bool = False
    ) -> None:
        """If `whole`, the fit gets every parameter."""
        self.rows = rows  # of its series, among those of all batches
        self.batch = batch
        self.varies = (np.ptp(batch.points, axis=0) > 0) | (len(batch.points) == 1 or whole)  # [parameter]
        self._fits = fit(batch._replace(points=batch.points[:, self.varies]))

    def predict(self, points: Array) -> Prediction:
        return self._fits.predict(points[:, self.varies])

    def describe(self, index: int, names: Sequence[str]) -> SeriesModel:
        description = self._fits.describe(index, list(compress(names, self.varies)))
        if self.varies.all():
            return description
        terms, reciprocal = (
            [term.widened(self.varies) for term in part] for part in (description.terms, description.reciprocal_terms)
        )
        return replace(description, terms=terms, reciprocal_terms=reciprocal)


def by_row(parts: Sequence[FittedBatch]) -> dict[int, tuple[FittedBatch, int]]:
    """Each series' batch, and its index there."""
    return {row: (part, index) for part in parts for index, row in enumerate(part.rows.tolist())}


def chunks(count: int, numbers_each: int) -> Iterator[slice]:
    """Slices of `count` series, each of which needs about CHUNK numbers."""
    step = max(1, CHUNK // max(numbers_each, 1))
    return (slice(start, start + step) for start in range(0, count, step))


def lines(points: Array, axis: int) -> list[Indices]:
    """The groups of points that differ in one parameter only, each in rising order of it."""
    _, line = np.unique(np.delete(points, axis, axis=1), axis=0, return_inverse=True)
    order = np.lexsort((points[:, axis], line))
    return np.split(order, np.flatnonzero(np.diff(line[order])) + 1)


def alike_lines(points: Array, axis: int) -> list[Indices]:
    """The lines along a parameter as [line, point], grouped by the values that it takes on them."""
    groups: dict[bytes, list[Indices]] = {}
    for line in lines(points, axis):
        groups.setdefault(points[line, axis].tobytes(), []).append(line)
    return [np.array(group) for group in groups.values()]


def equal_rows(flags: np.ndarray) -> list[Indices]:
    """The row numbers of a boolean matrix, grouped by equal rows."""
    groups: dict[bytes, list[int]] = {}
    for row, packed in enumerate(np.packbits(flags, axis=1)):
        groups.setdefault(packed.tobytes(), []).append(row)
    return [np.array(rows) for rows in groups.values()]


def to_batches(
    table: pd.DataFrame, keys: Sequence[str], parameters: Sequence[str], measure: str
) -> tuple[pd.DataFrame, list[tuple[Indices, SeriesBatch]]]:
    """The distinct `keys`, one row for each series, and the batches with the rows that they hold.

    Values that are not finite are left out, so a series may be in no batch.
    """
    check_known("measure", [measure], MEASURES)
    series = table.groupby(list(keys), sort=True, dropna=False, observed=True).ngroup().to_numpy()
    names = table[list(keys)].iloc[np.unique(series, return_index=True)[1]].reset_index(drop=True)
    point = table.groupby(list(parameters), sort=True).ngroup().to_numpy()
    points = table[list(parameters)].to_numpy(float)[np.unique(point, return_index=True)[1]]

    values = table["value"].to_numpy(float)
    finite = np.isfinite(values)
    cell = (series * len(points) + point)[finite]
    values = values[finite]
    order = np.lexsort((values, cell))  # so that the order of rows cannot change a sum's last digit
    cells = pd.Series(values[order]).groupby(cell[order], sort=False)
    reduced = cells.agg(MEASURES[measure])
    value, error = reduced.to_numpy(), cells.sem().to_numpy()
    series, point = np.divmod(reduced.index.to_numpy(), len(points))

    bounds = np.searchsorted(series, np.arange(len(names) + 1))
    by_points: dict[bytes, list[int]] = {}
    for row in np.flatnonzero(np.diff(bounds)).tolist():
        by_points.setdefault(point[bounds[row] : bounds[row + 1]].tobytes(), []).append(row)
    batches = []
    for rows in by_points.values():
        cell = bounds[rows][:, None] + np.arange(bounds[rows[0] + 1] - bounds[rows[0]])  # [series, point]
        batches.append((np.array(rows), SeriesBatch(points[point[cell[0]]], value[cell], error[cell])))
    return names, batches
