"""Fitted models, and what they predict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.tables.write import table_text
from simhpc.metric import Metric
from simhpc.modeling.formula import Term
from simhpc.modeling.models import PAPER_METHODS, Models
from simhpc.modeling.question import Point, Question, int_if_whole, parse_points, pose
from simhpc.modeling.series import Prediction, SeriesModel
from simhpc.results import folders
from simhpc.studies.fit.next_run import next_run
from simhpc.studies.fit.scaling import scalings
from simhpc.studies.result import StoredResult
from simhpc.text import count

UNDECIDED = 4  # the data can't decide where an interval's ends are more than this factor apart
CURVE_POINTS = 24
KINDS = ("time", "rate", "other")  # in the order in which metrics are shown
TABLES = ("measurements.csv", "models.csv", "predictions.csv")
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])


def _json_number(value: float, digits: int = 17) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None


def _json_rows(values: np.ndarray, digits: int) -> list[list[float | None]]:
    """`_json_number` of each value, many times faster."""
    with np.errstate(all="ignore"):
        shift = digits - 1 - np.floor(np.log10(np.abs(values)))
        # Powers of ten up to 10**22 are exact, so only a value near a tie could be rounded otherwise.
        power = _POWERS_OF_TEN[np.nan_to_num(np.abs(shift)).clip(0, 22).astype(np.intp)]
        scaled = np.where(shift >= 0, values * power, values / power)
        whole = np.rint(scaled)
        rows = np.where(shift >= 0, whole / power, whole * power).tolist()
        is_sure = (np.abs(shift) <= 22) & (np.abs(scaled - whole) < 0.4999)
    for row, column in np.argwhere(~is_sure & (values != 0)).tolist():
        rows[row][column] = _json_number(values[row, column], digits)
    return rows


def _json_curves(values: np.ndarray) -> list[list[float | None] | None]:
    known = np.isfinite(values).any(axis=1)
    rows = iter(_json_rows(values[known], 4))
    return [next(rows) if is_known else None for is_known in known.tolist()]


def _json_terms(terms: list[Term]) -> list[list[Any]]:
    return [[term.coefficient, list(term.powers), list(term.logs)] for term in terms]


@dataclass(frozen=True)
class FitResult(StoredResult):
    """Models and their predictions. Within a metric, series are ranked by the last point asked for."""

    kind = "fit"

    question: Question
    fitted: Models
    inputs: dict[str, Any]  # the arguments of `fit`
    warnings: list[str]
    given: pd.DataFrame  # the rows that were read and selected
    metrics: dict[str, Metric]

    def __repr__(self) -> str:
        return f"<FitResult: {count(len(self._ranked), 'model')} over {' and '.join(self.parameters)}>"

    @property
    def parameters(self) -> list[str]:
        return self.question.parameters

    @property
    def points(self) -> list[dict[str, Any]]:
        return self.question.points

    @property
    def measurements(self) -> pd.DataFrame:
        """The tidy table that was fitted."""
        return self.question.table

    @cached_property
    def _coordinates(self) -> np.ndarray:
        rows = [[point[name] for name in self.parameters] for point in self.points]
        return np.array(rows, float).reshape(-1, len(self.parameters))

    @cached_property
    def _predicted(self) -> Prediction:
        return self.fitted.predict(self._coordinates)

    @cached_property
    def _ranked(self) -> dict[int, SeriesModel]:
        rows = np.flatnonzero(self.fitted.fitted).tolist()
        if self.points:
            cost = self._predicted.value[rows, -1]
        else:
            cost = np.array([self.fitted.measured(row).values[0, -1] for row in rows])
        series = self.fitted.series.iloc[rows]
        # Exclusive time leads, as it is the one that tells where a run is spent. No label's name starts with a space.
        first_keys = {
            " not plain time": series["metric"] != "time",
            " not the run": series["metric"] != "run_time",
            " kind": series["metric"].map({name: KINDS.index(metric.kind) for name, metric in self.metrics.items()}),
            " inclusive": series["metric"].str.contains("incl|total", case=False),
        }
        order = series.assign(**first_keys, **{" cheaper": -cost}).sort_values(
            [*first_keys, "metric", *self.question.labels, " cheaper"], kind="stable"
        )
        return {row: self.fitted.describe(row) for row in order.index}

    @cached_property
    def _undecided(self) -> np.ndarray:
        return self._predicted.high > UNDECIDED * self._predicted.low

    @cached_property
    def models(self) -> pd.DataFrame:
        """One row for each model: labels, callpath, metric, formula, family, scores, notes, unit, and coefficients."""
        rows = [
            {"formula": model.formula, "family": model.family, **model.scores, "notes": "; ".join(model.notes)}
            | {f"coefficient_{name}": value for name, value in model.coefficients.items()}
            for model in self._ranked.values()
        ]
        series = self.fitted.series.iloc[list(self._ranked)].reset_index(drop=True)
        return self._with_units(series.join(pd.DataFrame(rows)))

    def _with_units(self, table: pd.DataFrame) -> pd.DataFrame:
        name = "metric_unit" if "unit" in table else "unit"  # a user's label may have that name
        return table.assign(**{name: table["metric"].map({key: metric.unit for key, metric in self.metrics.items()})})

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each model and point: labels, callpath, metric, parameters, value, low, high, undecided, unit."""
        rows = list(self._ranked)
        table = self.fitted.series.iloc[np.repeat(rows, len(self.points))].reset_index(drop=True)
        table[self.parameters] = np.tile(self._coordinates, (len(rows), 1))
        columns = self._predicted._asdict() | {"undecided": self._undecided}
        return self._with_units(table.assign(**{name: column[rows].ravel() for name, column in columns.items()}))

    @cached_property
    def scaling(self) -> list[dict[str, Any]]:
        """For each value of the labels: the program's speed-up and efficiency, and where scaling stops paying."""
        return list(scalings(self.question, self.fitted, list(self._ranked), self.metrics, self.inputs["efficiency"]))

    @cached_property
    def next_run(self) -> dict[str, Any] | None:
        """The `point` to measure next, for a narrower interval of the leading series at the last point."""
        return next_run(self.fitted, next(iter(self._ranked)), self._coordinates[-1]) if self.points else None

    def predict(self, point: Point | Iterable[Point]) -> pd.DataFrame:
        """The table `predictions` for other values of the same parameters, without fitting again."""
        question = pose(self.measurements, parse_points(point), one_parameter=self.inputs["method"] in PAPER_METHODS)
        if question.parameters != self.parameters:
            raise InputError(f"these models are over {', '.join(self.parameters)}; fit again to predict over others")
        return replace(self, question=question).predictions

    def _curve_points(self) -> tuple[int, np.ndarray]:
        """The axis that is extrapolated furthest, and points along it through the last point asked for."""
        measured = self.measurements[self.parameters].to_numpy()
        every = np.vstack([measured, self._coordinates])
        with np.errstate(all="ignore"):
            axis = int(np.nan_to_num(every.max(axis=0) / measured.max(axis=0)).argmax())
        low, high = every[:, axis].min(), every[:, axis].max()
        points = np.tile(self._coordinates[-1] if self.points else measured.max(axis=0), (CURVE_POINTS, 1))
        points[:, axis] = (np.geomspace if low > 0 else np.linspace)(low, high, CURVE_POINTS)
        return axis, points

    def to_json(self) -> dict[str, Any]:
        """Every model's `curve` is sampled at the same points, which the top-level `curve` gives."""
        axis, along = self._curve_points()
        curves = {name: _json_curves(values) for name, values in self.fitted.predict(along)._asdict().items()}
        predicted = {name: column.tolist() for name, column in self._predicted._asdict().items()}
        series = self.fitted.series.to_dict("records")

        def named(row: int) -> dict[str, Any]:
            labels = {name: series[row][name] for name in self.question.labels}
            return {"callpath": series[row]["callpath"], "metric": series[row]["metric"], "labels": labels}

        def model(row: int, description: SeriesModel) -> dict[str, Any]:
            measured = self.fitted.measured(row)
            return named(row) | {
                "unit": self.metrics[series[row]["metric"]].unit,
                "formula": description.formula,
                "predictions": [
                    {"point": point}
                    | {name: _json_number(column[row][index]) for name, column in predicted.items()}
                    | {"undecided": bool(self._undecided[row, index])}
                    for index, point in enumerate(self.points)
                ],
                "family": description.family,
                "terms": _json_terms(description.terms),
                "reciprocal_terms": _json_terms(description.reciprocal_terms),
                "coefficients": description.coefficients,
                "scores": {name: _json_number(score, 6) for name, score in description.scores.items()},
                "notes": description.notes,
                "alternatives": description.alternatives,
                "measured": {
                    "points": [[int_if_whole(x) for x in point] for point in measured.points.tolist()],
                    "value": [_json_number(value, 6) for value in measured.values[0].tolist()],
                },
                "curve": {name: rows[row] for name, rows in curves.items()},
            }

        xs = [_json_number(x, 6) for x in along[:, axis]]
        others = {name: int_if_whole(along[0, index]) for index, name in enumerate(self.parameters) if index != axis}
        return {
            "method": self.inputs["method"],
            "form": self.inputs["model"],
            "reading": self.inputs["reading"],
            "parameters": self.parameters,
            "labels": self.question.labels,
            "points": self.points,
            "curve": {"parameter": self.parameters[axis], "x": xs, "at": others},
            "models": [model(row, description) for row, description in self._ranked.items()],
            "skipped": [named(row) for row in np.flatnonzero(~self.fitted.fitted).tolist()],
            "scaling": self.scaling,
            "next_run": self.next_run,
            "warnings": self.warnings,
        }

    def files(self) -> dict[str, str]:
        return dict(zip(TABLES, map(table_text, (self.measurements, self.models, self.predictions)), strict=True))

    def record(self) -> folders.ResultRecord:
        table = self.given.astype(object).where(self.given.notna() & ~self.given.isin([np.inf, -np.inf]), None)
        return folders.ResultRecord(self.kind, self.inputs | {"measurements": table.to_dict("list")}, self.to_json())
