"""`fit`: scaling models for every call path and metric of some measurements, and predictions from them."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.measurements import read_measurements, write_measurements
from simhpc.formats.measurements.experiment import checked
from simhpc.formats.tables.cells import table_text
from simhpc.modeling import Description, Method, Models, Prediction, SearchSpace, fit_models
from simhpc.modeling.question import Point, Question, parse_points, plain, pose, select, tidy
from simhpc.results import folders

UNDECIDED = 4  # the data can't decide where an interval's ends are more than this factor apart
ADVISED_POINTS = 5
CURVE_POINTS = 16
NAMED = 8  # series that one warning lists


def _json_number(value: float, digits: int = 17) -> float | None:
    return float(f"{value:.{digits}g}") if math.isfinite(value) else None


@dataclass(frozen=True)
class FitResult:
    """Models and their predictions. Within a metric, series are ranked by the last point asked for."""

    question: Question
    fitted: Models
    inputs: dict[str, Any]  # the arguments of `fit`
    warnings: list[str]
    given: pd.DataFrame  # the rows that were read and selected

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
    def _ranked(self) -> dict[int, Description]:
        rows = np.flatnonzero(self.fitted.fitted).tolist()
        if self.points:
            cost = self._predicted.value[rows, -1]
        else:
            cost = np.array([self.fitted.measured(row).values[0, -1] for row in rows])
        series = self.fitted.series.iloc[rows]
        is_time = series["metric"].str.contains(r"time|_m?s$|sec", case=False)
        # Exclusive time leads, as it is the one that tells where a run is spent.
        later = 2 * ~is_time + series["metric"].str.contains("incl|total", case=False)
        later = later.where(series["metric"] != "time", -1)
        order = series.assign(**{" later": later, " cheaper": -cost}).sort_values(
            [" later", "metric", *self.question.labels, " cheaper"], kind="stable"
        )
        return {row: self.fitted.describe(row) for row in order.index}

    @cached_property
    def _undecided(self) -> np.ndarray:
        return self._predicted.high > UNDECIDED * self._predicted.low

    @cached_property
    def models(self) -> pd.DataFrame:
        """One row for each model: labels, callpath, metric, formula, family, the method's scores, notes."""
        rows = [
            {"formula": model.formula, "family": model.family, **model.scores, "notes": "; ".join(model.notes)}
            for model in self._ranked.values()
        ]
        return self.fitted.series.iloc[list(self._ranked)].reset_index(drop=True).join(pd.DataFrame(rows))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row for each model and point: labels, callpath, metric, the parameters, value, low, high, undecided."""
        rows = list(self._ranked)
        table = self.fitted.series.iloc[np.repeat(rows, len(self.points))].reset_index(drop=True)
        table[self.parameters] = np.tile(self._coordinates, (len(rows), 1))
        columns = self._predicted._asdict() | {"undecided": self._undecided}
        return table.assign(**{name: column[rows].ravel() for name, column in columns.items()})

    def predict(self, point: Point | Iterable[Point]) -> pd.DataFrame:
        """The table `predictions` for other values of the same parameters, without fitting again."""
        question = pose(self.measurements, parse_points(point), one_parameter=_is_paper(self.inputs["method"]))
        if question.parameters != self.parameters:
            raise InputError(f"these models are over {', '.join(self.parameters)}; fit again to predict over others")
        return FitResult(question, self.fitted, self.inputs, self.warnings, self.given).predictions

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
        curves = self.fitted.predict(along)._asdict()
        series = self.fitted.series.to_dict("records")

        def named(row: int) -> dict[str, Any]:
            labels = {name: series[row][name] for name in self.question.labels}
            return {"callpath": series[row]["callpath"], "metric": series[row]["metric"], "labels": labels}

        def model(row: int, description: Description) -> dict[str, Any]:
            block = self.fitted.measured(row)
            return named(row) | {
                "formula": description.formula,
                "predictions": [
                    {"point": point}
                    | {name: _json_number(column[row, at]) for name, column in self._predicted._asdict().items()}
                    | {"undecided": bool(self._undecided[row, at])}
                    for at, point in enumerate(self.points)
                ],
                "family": description.family,
                "terms": [[term.coefficient, list(term.powers), list(term.logs)] for term in description.terms],
                "scores": {name: _json_number(score, 6) for name, score in description.scores.items()},
                "notes": description.notes,
                "alternatives": description.alternatives,
                "measured": {
                    "points": [[plain(x) for x in point] for point in block.points.tolist()],
                    "value": [_json_number(value, 6) for value in block.values[0]],
                },
                "curve": {
                    name: [_json_number(value, 4) for value in column[row]] if np.isfinite(column[row]).any() else None
                    for name, column in curves.items()
                },
            }

        others = {name: plain(along[0, at]) for at, name in enumerate(self.parameters) if at != axis}
        return {
            "method": self.inputs["method"],
            "parameters": self.parameters,
            "labels": self.question.labels,
            "points": self.points,
            "curve": {
                "parameter": self.parameters[axis],
                "x": [_json_number(x, 6) for x in along[:, axis]],
                "at": others,
            },
            "models": [model(row, description) for row, description in self._ranked.items()],
            "skipped": [named(row) for row in np.flatnonzero(~self.fitted.fitted).tolist()],
            "warnings": self.warnings,
        }

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Keep the result for `report` and `rerun`, with the tables as CSV."""
        tables = {"measurements": self.measurements, "models": self.models, "predictions": self.predictions}
        files: dict[str, str | bytes] = {f"{name}.csv": table_text(table) for name, table in tables.items()}
        folders.save(folder, self.record(), files, overwrite=overwrite)

    def record(self) -> folders.Record:
        table = self.given.astype(object).where(self.given.notna() & ~self.given.isin([np.inf, -np.inf]), None)
        return folders.Record("fit", self.inputs | {"measurements": table.to_dict("list")}, self.to_json())

    def _repr_html_(self) -> str:
        from simhpc.report import fragment

        return fragment(self.record())


class _Source(NamedTuple):
    table: pd.DataFrame
    paths: list[str]
    warnings: list[str]
    aliases: dict[str, str]  # what the files call a parameter that the table names otherwise


def _renamed(given: Mapping[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    return {aliases.get(key.lower(), key): value for key, value in given.items()}


def _load(
    source: Any,
    metric: str | Sequence[str] | None,
    where: Mapping[str, Any] | None,
    parameters: str | Sequence[str] | None,
) -> _Source:
    names = [name.strip() for name in parameters.split(",")] if isinstance(parameters, str) else parameters
    if names and (isinstance(source, pd.DataFrame) or hasattr(source, "table")):
        raise InputError("parameters names the columns of CSV files; from a table, drop the other columns instead")
    paths: list[Path] = []
    if isinstance(source, pd.DataFrame):
        source = _Source(source, [], [], {})
    elif not hasattr(source, "table"):
        listed = list(source) if isinstance(source, Iterable) and not isinstance(source, str) else [source]
        if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
            raise InputError("fit takes one or more paths, a DataFrame, or a result that has a table")
        paths = [Path(path) for path in listed]
        source = read_measurements(paths, parameters=names)
    aliases = getattr(source, "aliases", {})
    table = select(tidy(source.table), _renamed(where or {}, aliases) | ({"metric": metric} if metric else {}))
    return _Source(table, [str(path.resolve()) for path in paths], list(getattr(source, "warnings", [])), aliases)


def _is_paper(method: str) -> bool:
    return method in ("call-count", "cache-miss")


def _exponents(option: str, given: str | Sequence[float | str]) -> tuple[float, ...]:
    parts = given.split(",") if isinstance(given, str) and given else list(given)
    try:
        exponents = tuple(float(Fraction(str(part)) if "/" in str(part) else part) for part in parts)
    except (ValueError, ArithmeticError):
        exponents = (math.nan,)
    if len(exponents) > 100 or not all(abs(exponent) <= 20 for exponent in exponents):
        raise InputError(f"{option} {given}: expected up to 100 numbers between -20 and 20, such as -1,1/2,1,2")
    return exponents


def _names(series: pd.DataFrame) -> str:
    """Such as `solve (time)`, for the first few."""
    names = []
    for row in series.head(NAMED).to_dict("records"):
        callpath, metric = row.pop("callpath"), row.pop("metric")
        names.append(f"{callpath} ({', '.join([metric, *(f'{key}={value}' for key, value in row.items())])})")
    return ", ".join(names) + (f" and {len(series) - NAMED} more" if len(series) > NAMED else "")


def _cautions(question: Question, models: Models, method: Method) -> list[str]:
    table, found = question.table, []
    if len(unusable := table.loc[~np.isfinite(table["value"]), list(models.series)].drop_duplicates()):
        found.append(f"values that are NaN or infinite were left out of {_names(unusable)}")
    if not models.fitted.all():
        found.append(
            f"too few points to fit {_names(models.series[~models.fitted])}: {method.name} needs "
            f"{method.fewest_points} distinct values of {' or '.join(question.parameters)}"
        )
    if not models.fitted.any():
        split = f" with the same {' and '.join(question.labels)}" if question.labels else ""
        raise InputError(f"{'; '.join(found)}; add runs at other scales{split}")
    if method.name == "auto" and len(negative := table.loc[table["value"] < 0, list(models.series)].drop_duplicates()):
        found.append(
            f"auto models times and counts, so it takes the negative values of {_names(negative)} for zero; "
            "--method extrap fits signed values"
        )
    for name in question.parameters:
        if (count := table[name].nunique()) < ADVISED_POINTS and not _is_paper(method.name):
            found.append(
                f"only {count} values of {name}: shapes are hard to tell apart with fewer than {ADVISED_POINTS}"
            )
    return found


def fit(
    source: Any,
    *,
    predict: Point | Iterable[Point] | None = None,
    method: str = "auto",
    metric: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    parameters: str | Sequence[str] | None = None,
    measure: str = "mean",
    variant: str = "computed",
    modeler: str = "basic",
    negative_exponents: bool = False,
    logarithms: bool = True,
    poly_exponents: str | Sequence[float | str] = (),
    log_exponents: str | Sequence[float | str] = (),
    retain_default_exponents: bool = False,
) -> FitResult:
    """Fit a scaling model to every call path and metric, and predict them at other scales.

    `source` is one or more paths of profiles or tables, a tidy DataFrame, or a result with a `table`, such as a
    sweep's. `predict` is a point such as `{"ranks": 1024}`, or a list of them. `parameters` names the
    parameter columns of CSV files. `measure` reduces repetitions.
    `variant` belongs to the method `call-count`, and the options after it to `extrap`. See docs/reference/fitting.md.
    """
    space = SearchSpace(
        negative_exponents,
        logarithms,
        _exponents("--poly-exponents", poly_exponents),
        _exponents("--log-exponents", log_exponents),
        retain_default_exponents,
    )
    chosen, asked = Method(method, space, variant, modeler), parse_points(predict)
    table, paths, warnings, aliases = _load(source, metric, where, parameters)
    try:
        question = pose(table, [_renamed(point, aliases) for point in asked], one_parameter=_is_paper(method))
        keys = [*question.labels, "callpath", "metric"]
        models = fit_models(question.table, parameters=question.parameters, keys=keys, method=chosen, measure=measure)
        cautions = _cautions(question, models, chosen)
    except InputError as error:  # what a reader left out may be the cause
        raise InputError("\n".join([str(error), *warnings])) from None
    inputs = {
        "source": paths,
        "predict": [_renamed(point, aliases) for point in asked],
        "method": method,
        "metric": metric,
        "where": {key: np.asarray(value).tolist() for key, value in (where or {}).items()},
        "parameters": parameters,
        "measure": measure,
        "variant": variant,
        "modeler": modeler,
        **vars(space),
    }
    return FitResult(question, models, inputs, warnings + question.warnings + cautions, table)


def export_measurements(
    source: Any,
    path: str | Path,
    *,
    metric: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    parameters: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write what `fit` would read as Extra-P text or JSON, or as CSV. Returns the warnings."""
    table, paths, warnings, _ = _load(source, metric, where, parameters)
    if str(Path(path).resolve()) in paths:
        raise InputError(f"{path} is an input; export to another name")
    runs = table.drop(columns=["callpath", "metric", "value"])
    numbers = list(runs.select_dtypes("number"))
    labels = [name for name in runs if name not in numbers]
    if Path(path).suffix.lower() != ".csv":
        # Extra-P wants several values of each parameter, and every series at every point.
        numbers = [name for name in numbers if runs[name].nunique() > 1] or numbers
        splitting = [name for name in labels if numbers and runs.groupby(numbers)[name].nunique().max() > 1]
        keys = [*splitting, "callpath", "metric"]
        points = table.assign(value=table.groupby(numbers).ngroup() if numbers else 0)
        partial = points.groupby(keys)["value"].transform("nunique") < points["value"].nunique()
        if partial.any():
            left_out = _names(table.loc[partial, keys].drop_duplicates())
            warnings.append(f"Extra-P refuses series that lack a point, so {path} leaves out {left_out}")
    measurements = checked(str(path), table, numbers, labels)
    write_measurements(measurements, path, overwrite=overwrite, drop_incomplete=True)
    return warnings + measurements.warnings
