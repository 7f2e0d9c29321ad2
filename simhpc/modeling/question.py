"""What is asked of a table: which columns are parameters, which tell series apart, and the points to predict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from simhpc.columns import column_key, counted, is_rank_name, surely_counts
from simhpc.errors import InputError, unknown
from simhpc.modeling.papers import CLASS_SIZES

VALUE_COLUMNS = ("callpath", "metric", "value")
REPETITION_COLUMNS = {"rep", "repetition", "repeat", "trial", "seed"}
MAX_PREDICTIONS = 1000

Point = Mapping[str, Any] | str


@dataclass(frozen=True)
class Question:
    table: pd.DataFrame
    parameters: list[str]  # the numbers that vary
    labels: list[str]  # the other columns that tell series apart
    points: list[dict[str, Any]]  # as asked, with the value of every one of `parameters`
    warnings: list[str]


def _number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None


def int_if_whole(value: float) -> float | int:
    return int(value) if float(value).is_integer() and abs(value) < 1e15 else float(value)


def _shown(column: pd.Series) -> str:
    values = [f"{value:g}" if isinstance(value, float) else str(value) for value in sorted(column.unique())]
    return ", ".join(values if len(values) <= 12 else [*values[:6], "...", *values[-3:]])


def _parse_values(text: str) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    key = ""
    for part in text.split(","):
        name, equals, value = (piece.strip() for piece in part.rpartition("="))
        key = name if equals else key
        thousands = value.startswith("0") and value[1:2].isdigit()  # as in ranks=1,024
        if not key or not value or (equals and key in values) or thousands:
            raise InputError(f"--predict {text}: expected NAME=VALUE, such as ranks=4096 or ranks=4096,size=16")
        values.setdefault(key, []).append(value)
    return values


def parse_points(predict: Point | Iterable[Point] | None) -> list[dict[str, Any]]:
    """From `ranks=256,size=4`, `ranks=256,512`, a dict of values or lists of values, or a list of any of these."""
    points: list[dict[str, Any]] = []
    single = isinstance(predict, str | Mapping) or np.isscalar(predict)
    for given in [predict] if single else predict or []:
        if isinstance(given, Mapping):
            values = {str(key): np.ravel(value).tolist() for key, value in given.items()}
        else:
            values = _parse_values(str(given))
        if len(points) + math.prod(map(len, values.values())) > MAX_PREDICTIONS:
            raise InputError(f"--predict: at most {MAX_PREDICTIONS} points at a time")
        points += [dict(zip(values, choice, strict=True)) for choice in product(*values.values()) if values]
    return points


def _column(name: str, columns: Sequence[str], option: str) -> str:
    """The column of this name in any spelling, or else the only one that counts the same, as `ncpus` for cores."""
    matches = [name] if name in columns else [column for column in columns if column_key(column) == column_key(name)]
    counts = surely_counts(name) and counted(name) in ("ranks", "cores", "nodes", "threads")
    alike = [column for column in columns if counts and counted(column) == counted(name)]
    if matches or len(alike) == 1:
        return (matches or alike)[0]
    others = [column for column in columns if is_rank_name(column)] or list(columns)
    if is_rank_name(name) and (counts or name.lower() == "p") and len(others) == 1:
        raise InputError(
            f"{option} {name}=...: the measurements have no {name!r}, but a parameter {others[0]!r}; "
            f"if that is the rank count, write {option} {others[0]}=..."
        )
    raise unknown("parameter", name, columns, option)


def select(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with one of the wanted values in each named column."""
    for key, wanted in where.items():
        name = _column(key, [column for column in table if column != "value"], "--where")
        column = table[name]
        option = "--metric" if name == "metric" else f"--where {name}"
        whole = isinstance(wanted, str) and (column == wanted).any()  # a call path may hold commas
        listed = wanted.split(",") if isinstance(wanted, str) and not whole else np.ravel(wanted).tolist()
        keep = np.zeros(len(table), bool)
        for value in listed:
            if pd.api.types.is_numeric_dtype(column):
                match = column == _number(value)
            elif not (match := column == str(value)).any():
                match = column.str.lower() == str(value).strip().lower()
            if not match.any():
                if name in VALUE_COLUMNS:
                    raise unknown(name, value, column.unique()[: 12 if name == "callpath" else None], option)
                raise InputError(f"{option}={value} matches no measurement; there are {_shown(column)}")
            keep |= match.to_numpy()
        table = table[keep]
    return table


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """A copy with callpath, metric and value, with parameters as floats and labels as text."""
    table = table.rename(columns=str).reset_index(drop=True)
    if "value" not in table or not table.columns.is_unique:
        raise InputError(
            "the table needs a column for each parameter, then callpath, metric and value, each once; "
            f"it has {', '.join(table.columns) or 'none'}"
        )
    if table.empty:
        raise InputError("the table holds no measurements")
    table = table.assign(callpath=table.get("callpath", "main"), metric=table.get("metric", "value"))
    for name in list(table):
        column = table[name]
        if name.lower() in REPETITION_COLUMNS:
            del table[name]
        elif name == "value":
            table[name] = numbers = pd.to_numeric(column, errors="coerce").astype(float)
            if (bad := numbers.isna() & column.notna()).any():
                raise InputError(f"{table['callpath'][bad].iloc[0]}: the value {column[bad].iloc[0]!r} is not a number")
        elif name in VALUE_COLUMNS or column.dtype.kind not in "iuf":
            table[name] = column.astype(object).where(column.notna(), "").astype(str)
        else:
            table[name] = column.astype(float)
    return table


def _follows(table: pd.DataFrame, name: str, other: str) -> bool:
    """Whether the column `name` is a function of the column `other`."""
    return len(table[[name, other]].drop_duplicates()) == table[other].nunique()


def _resolve(point: dict[str, Any], runs: pd.DataFrame, aliases: dict[str, str]) -> dict[str, Any]:
    """The point with the table's own column names, numbers as numbers, and the number that each alias stands for."""
    resolved: dict[str, Any] = {}
    for key, value in point.items():
        name = _column(key, list(runs), "--predict")
        if name in aliases:
            known = dict(zip(runs[name].str.upper(), runs[aliases[name]], strict=True))
            if name.lower() == "class" and known.items() <= CLASS_SIZES.items():
                known = dict(CLASS_SIZES)
            if str(value).upper() not in known:
                raise InputError(
                    f"--predict {name}={value}: its {aliases[name]} is not known; give {aliases[name]}=NUMBER"
                )
            resolved[name] = str(value)
            name, value = aliases[name], known[str(value).upper()]
        if pd.api.types.is_numeric_dtype(runs[name]):
            number = _number(value)
            if number is None or not (1e-30 < number < 1e30 or (runs[name] == number).any()):
                raise InputError(f"--predict {name}={value}: expected a positive number")
            value = int_if_whole(number)
        if resolved.setdefault(name, value) != value:
            raise InputError(f"--predict gives {name} both as {resolved[name]} and as {value}; keep one")
    return resolved


def pose(table: pd.DataFrame, asked: list[dict[str, Any]], *, one_parameter: bool = False) -> Question:
    """Sort a tidy table's columns into parameters and labels, in the light of the points asked for."""
    runs = table.drop(columns=list(VALUE_COLUMNS)).drop_duplicates()
    for name in runs.select_dtypes("number"):
        if not np.isfinite(runs[name]).all():
            callpath = table["callpath"][~np.isfinite(table[name])].iloc[0]
            raise InputError(f"{callpath}: a measurement has no finite {name}; give every row one")
    if runs.columns.empty:
        raise InputError("the measurements have no parameter; add a column such as ranks")
    varying = [name for name in runs if runs[name].nunique() > 1]
    numbers = [name for name in varying if pd.api.types.is_numeric_dtype(runs[name])]
    numbers.sort(key=lambda name: not is_rank_name(name))

    classes = [name for name in varying if name.lower() == "class" and name not in numbers]
    wanted = {key.lower() for point in asked for key in point}
    if classes and "size" not in runs and (wanted & {"class", "size"} or not numbers):
        sizes = table[classes[0]].str.upper().map(CLASS_SIZES)
        if sizes.notna().all():
            return pose(table.assign(size=sizes.astype(float)), asked, one_parameter=one_parameter)
    # A label that is one-to-one with a number is a name for it, as a class is for a size.
    aliases = {
        label: name
        for label in varying
        for name in sorted(numbers, key=lambda name: name == "size")  # the last one stays
        if label not in numbers and _follows(runs, label, name) and _follows(runs, name, label)
    }
    labels = [name for name in varying if name not in numbers and name not in aliases]
    if not numbers:
        held = ", ".join(f"{name} = {_shown(runs[name])}" for name in runs.select_dtypes("number"))
        raise InputError(
            f"no parameter varies ({held or 'no column holds numbers'}); give runs at three or more scales"
        )

    points = [_resolve(point, runs, aliases) for point in asked]
    if len(points) > 1 and len({key for point in points for key in point}) == sum(map(len, points)):
        points = [{key: value for point in points for key, value in point.items()}]  # one point, given in parts
    given = {name for point in points for name in point}
    for name in sorted(given - set(varying)):
        for value in (point[name] for point in points if name in point):
            if str(value).lower() != _shown(runs[name]).lower() and value != runs[name].iloc[0]:
                raise InputError(
                    f"--predict {name}={value}: every run has {name} = {_shown(runs[name])}, "
                    f"so its effect is unknown; add runs with other values of {name}"
                )

    parameters, warnings = _independent(runs, numbers, given)
    # A switch such as 0, 1, 2 has no scaling law, and the papers' methods follow one parameter at a time.
    scales = [name for name in parameters if runs[name].min() > 0]
    if one_parameter and scales:
        extrapolated = [
            name for name in scales if not all(point[name] in runs[name].values for point in points if name in point)
        ]
        scales = extrapolated or [name for name in scales if name in given][:1] or scales[:1]
    if scales:
        labels += [name for name in parameters if name not in scales]
        parameters = scales

    fixed = {name: {point.get(name) for point in points} for name in labels if name in given}
    for name, values in fixed.items():
        if len(values) > 1:
            raise InputError(f"--predict: {name} tells series apart, so give it one value, or leave it out to get all")
    if fixed:
        table = select(table, {name: values.pop() for name, values in fixed.items()})
    for point in points:
        if missing := [name for name in parameters if name not in point]:
            example = {name: point.get(name, int_if_whole(runs[name].max())) for name in parameters}
            raise InputError(
                f"--predict needs {' and '.join(missing)} too, which the runs vary ({_shown(runs[missing[0]])}); write "
                f"--predict {','.join(f'{name}={value}' for name, value in example.items())}, "
                f"or keep one value with --where {missing[0]}={example[missing[0]]}"
            )
    return Question(table, parameters, labels, points, warnings)


def _independent(runs: pd.DataFrame, numbers: list[str], given: set[str]) -> tuple[list[str], list[str]]:
    """The parameters whose effects can be told apart, and a warning for each of the others."""
    kept, warnings = list(numbers), []
    for name in sorted(reversed(numbers), key=lambda name: name in given):
        for other in (other for other in kept if other != name and _follows(runs, name, other)):
            tied = _follows(runs, other, name)
            if name in given and tied and runs[[name, other]].min().min() > 0:
                tied = abs(np.corrcoef(np.log(runs[[name, other]].to_numpy()).T)[0, 1]) > 0.99
            if tied or not (name in given or is_rank_name(name)):
                if name in given:
                    raise InputError(
                        f"--predict: {name} changes only together with {other} in these runs, so their effects can't "
                        f"be told apart; give {other} alone, or add runs that change one without the other"
                    )
                kept.remove(name)
                warnings.append(
                    f"{name} follows from {other} in these runs; the models assume that it goes on doing so"
                )
                break
    return kept, warnings
