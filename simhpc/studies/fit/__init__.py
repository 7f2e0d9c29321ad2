"""`fit`: scaling models for every call path and metric of some measurements, and predictions from them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.modeling import Method, Models, SearchSpace, fit_models
from simhpc.modeling.models import PAPER_METHODS
from simhpc.modeling.question import Point, Question, parse_points, pose
from simhpc.studies.efficiency import EFFICIENCY, as_efficiency
from simhpc.studies.fit.result import FitResult
from simhpc.studies.fit.source import load_source, renamed, series_names

ADVISED_POINTS = 5


def _exponents(option: str, given: str | Sequence[float | str]) -> tuple[float, ...]:
    parts = given.split(",") if isinstance(given, str) and given else list(given)
    try:
        exponents = tuple(float(Fraction(str(part)) if "/" in str(part) else part) for part in parts)
    except (ValueError, ArithmeticError):
        exponents = (math.nan,)
    if len(exponents) > 100 or not all(abs(exponent) <= 20 for exponent in exponents):
        raise InputError(f"{option} {given}: expected up to 100 numbers between -20 and 20, such as -1,1/2,1,2")
    return exponents


def _cautions(question: Question, models: Models, method: Method) -> list[str]:
    table, found = question.table, []
    if len(unusable := table.loc[~np.isfinite(table["value"]), list(models.series)].drop_duplicates()):
        found.append(f"values that are NaN or infinite were left out of {series_names(unusable)}")
    if not models.fitted.all():
        asker = "--model" if method.form else method.name
        found.append(
            f"too few points to fit {series_names(models.series[~models.fitted])}: {asker} needs "
            f"{method.fewest_points(question.parameters)} distinct values of {' or '.join(question.parameters)}"
        )
    if not models.fitted.any():
        split = f" with the same {' and '.join(question.labels)}" if question.labels else ""
        raise InputError(f"{'; '.join(found)}; add runs at other scales{split}")
    if (
        method.name == "auto"
        and not method.form
        and len(negative := table.loc[table["value"] < 0, list(models.series)].drop_duplicates())
    ):
        found.append(
            f"auto models times and counts, so it takes the negative values of {series_names(negative)} for zero; "
            "--method extrap fits signed values"
        )
    for name in question.parameters:
        if (count := table[name].nunique()) < ADVISED_POINTS and method.name not in PAPER_METHODS and not method.form:
            found.append(
                f"only {count} values of {name}: shapes are hard to tell apart with fewer than {ADVISED_POINTS}"
            )
    return found


@guarding_inputs()
def fit(
    source: Any,
    *,
    predict: Point | Iterable[Point] | None = None,
    method: str = "auto",
    model: str | None = None,
    efficiency: float | str = EFFICIENCY,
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

    `source` is one or more paths of profiles or tables, a DataFrame, or a result with a `table`, such as a
    sweep's. `predict` is a point such as `{"ranks": 1024}`, or a list of them. `parameters` names the
    parameter columns of CSV files. `measure` reduces repetitions. `model` is a form of your own, such as
    "a + b/p". Scaling is said to pay as long as it has this parallel `efficiency`.
    `variant` belongs to the method `call-count`, and the options after it to `extrap`. See docs/reference/fitting.md.
    """
    space = SearchSpace(
        negative_exponents,
        logarithms,
        _exponents("--poly-exponents", poly_exponents),
        _exponents("--log-exponents", log_exponents),
        retain_default_exponents,
    )
    chosen, asked = Method(method, space, variant, modeler, form=model), parse_points(predict)
    least_efficiency = as_efficiency(efficiency)
    read = load_source(source, metric, where, parameters)
    table, warnings = read.table, read.warnings
    asked = [renamed(point, read.aliases) for point in asked]
    try:
        question = pose(table, asked, one_parameter=method in PAPER_METHODS)
        keys = [*question.labels, "callpath", "metric"]
        rates = [name for name, metric in read.metrics.items() if metric.kind == "rate"]
        models = fit_models(
            question.table, parameters=question.parameters, keys=keys, method=chosen, measure=measure, rates=rates
        )
        cautions = _cautions(question, models, chosen)
    except InputError as error:  # what a reader left out may be the cause
        raise InputError("\n".join([str(error), *warnings])) from None
    inputs = {
        "source": read.paths,
        "predict": asked,
        "method": method,
        "model": model,
        "efficiency": least_efficiency,
        "reading": read.reading,
        "metric": metric,
        "where": {key: np.asarray(value).tolist() for key, value in (where or {}).items()},
        "parameters": parameters,
        "measure": measure,
        "variant": variant,
        "modeler": modeler,
        **vars(space),
    }
    return FitResult(question, models, inputs, warnings + question.warnings + cautions, table, read.metrics)


def fit_again(inputs: Mapping[str, Any]) -> FitResult:
    """From a result's record, whose table was kept as it had been read and selected."""
    spent = {"source", "metric", "where", "parameters"}
    options = {key: inputs[key] for key in signature(fit).parameters if key in inputs and key not in spent}
    read = load_source(pd.DataFrame(dict(inputs["measurements"])), None, None, None)
    return fit(read._replace(reading=list(inputs.get("reading", []))), **options)
