"""What every reader of profiles and measurement files returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from simhpc.columns import rank_column
from simhpc.errors import InputError

SERIES = ["callpath", "metric"]
MAX_PARAMETERS = 64

ProfileValues = dict[tuple[str, str], float]  # By call path and metric.
# What a profile's times add up to: the whole run, the program's own code without libraries, or some marked regions.
Coverage = Literal["run", "own code", "regions"]


@dataclass
class Measurements:
    """Measured values by point, call path and metric. Rows that agree in all but `value` are repetitions.

    `table` has the columns `labels` (text), `parameters` (numbers), `callpath`, `metric` and `value`.
    """

    table: pd.DataFrame
    parameters: list[str]
    labels: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # Other names for parameters, such as "p" for "ranks".
    metric_headers: dict[str, str] = field(default_factory=dict)  # The metric that each column of a wide table became.
    tied: list[str] = field(default_factory=list)  # Parameters such as nodes that change only with the ranks.
    reading: list[str] = field(default_factory=list)  # Sentences that say what was taken for what.


@dataclass
class RunProfile:
    """One run, with means per rank. `path` is the file or folder that names it."""

    path: Path
    ranks: int | None
    values: ProfileValues
    metadata: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    command: str = ""  # The program with its arguments, if the profile states them.
    covers: Coverage = "run"
    threads: int = 1  # The most of any rank.
    first_threads: ProfileValues = field(default_factory=dict)  # With several, the values of each rank's first.


def first_few(items: Iterable[object], shown: int = 5) -> str:
    """The first few of a list, for a message."""
    texts = [str(item) for item in items]
    return "; ".join(texts[:shown]) + (f"; and {len(texts) - shown} more" if len(texts) > shown else "")


def check_parameters(source: str, parameters: Sequence[str]) -> None:
    if len(parameters) > MAX_PARAMETERS:
        raise InputError(f"{source} has more than the limit of {MAX_PARAMETERS} parameters")
    for name in parameters:
        if not name or name in (*SERIES, "value") or parameters.count(name) > 1:
            raise InputError(f"{source}: the parameter name {name!r} is empty, reserved or used twice; rename it")


def checked(
    source: str, table: pd.DataFrame, parameters: list[str], labels: Sequence[str] = (), warnings: Sequence[str] = ()
) -> Measurements:
    """Measurements with their columns in order and only finite numbers. Values that are left out are named."""
    if table.empty:
        raise InputError(f"{source} holds no measurements" + (f": {first_few(warnings)}" if warnings else ""))
    table = table[[*labels, *parameters, *SERIES, "value"]].astype(dict.fromkeys([*parameters, "value"], float))
    for name in parameters:
        if not np.isfinite(table[name]).all():
            raise InputError(f"{source}: the parameter {name!r} is NaN or infinite at some point; give it a number")
        if (table[name].abs() < 2**53).all() and (table[name] % 1 == 0).all():
            table[name] = table[name].astype(np.int64)
    warnings = list(warnings)
    bad = ~np.isfinite(table["value"])
    if bad.any():
        series = table[bad].drop_duplicates([*labels, *SERIES]).to_dict("records")
        named = first_few((_describe(row, [*labels, *parameters]) for row in series), shown=20)
        if bad.all():
            raise InputError(f"{source}: every value is empty, NaN or infinite: {named}")
        warnings.append(f"{source}: left out {bad.sum()} empty, NaN or infinite value(s), of {named}")
    return Measurements(table[~bad].reset_index(drop=True), parameters, list(labels), warnings)


def _describe(row: dict, coordinates: list[str]) -> str:
    point = ", ".join(f"{name}={row[name]}" for name in coordinates)
    return f"{row['callpath']!r} ({row['metric']})" + (f" at {point}" if point else "")


def tied_to_ranks(points: pd.DataFrame, candidates: Iterable[str]) -> list[str]:
    """The candidates that vary, but never at one rank count: no fit can tell their effect from that of the ranks."""
    ranks = rank_column(points.columns)
    if ranks is None:
        return []
    by_ranks = points.groupby(ranks)
    return [name for name in candidates if points[name].nunique() > 1 and by_ranks[name].nunique().max() == 1]


def tied_warning(source: str, tied: Sequence[str]) -> list[str]:
    names = ", ".join(tied)
    return [f"{source}: not taken as parameters, since they change only with the rank count: {names}"] if tied else []


def without_tied(measurements: Measurements, source: str) -> Measurements:
    tied = measurements.tied
    return replace(
        measurements,
        table=measurements.table.drop(columns=tied),
        parameters=[name for name in measurements.parameters if name not in tied],
        warnings=measurements.warnings + tied_warning(source, tied),
        tied=[],
    )
