"""Profiles and tables of regions as single runs, each with what its files say of how it ran."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import Measurements, ProfileValues, RunProfile
from simhpc.formats.measurements.merge import named_runs
from simhpc.formats.measurements.readers import LOG_READERS, READERS, folder_inputs, read_inputs
from simhpc.formats.measurements.regions import (
    RegionProfile,
    looks_inclusive,
    region_profile,
    seconds_by_path,
    time_metrics,
)
from simhpc.formats.measurements.roles import REPETITION_COLUMN, ColumnRoles, names_a_metric
from simhpc.formats.measurements.run_names import run_names
from simhpc.formats.measurements.table import table_measurements
from simhpc.formats.recognition import FileHead, format_of
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.read import read_cells
from simhpc.guard import apart

REGION_COLUMNS = "callpath", "call_path", "function", "region", "routine"


class ProfiledRun(NamedTuple):
    path: Path
    stated: dict[str, Any]  # by its columns or its name, with "ranks" for what a profile holds
    metadata: dict[str, str]
    profile: RegionProfile
    in_table: bool = False


def holds_profiles(path: Path) -> bool:
    """Whether a file or folder has times by region. A table then has a row for each region, and not for each run."""
    with suppress(InputError), apart():  # The reader that is then tried says what is wrong.
        file, kind = folder_inputs(path)[0] if path.is_dir() else (path, format_of(path, "predict"))
        if kind in READERS:
            return kind not in LOG_READERS
        may_have = kind == "workbook" or (
            kind in ("table", None) and FileHead(file).has("path|function|region|routine")
        )
        if may_have and (header := (cells := read_cells(file)).find(*REGION_COLUMNS)):
            return cells.quantity_share[header] < 1
    return False


def read_profiled_runs(paths: Sequence[Path], warnings: list[str]) -> list[ProfiledRun]:
    inputs = read_inputs(list(paths), _read_table)
    tables = {path: part for path, part in inputs.items() if isinstance(part, Measurements)}
    runs = []
    if profiles := [part for part in inputs.values() if isinstance(part, RunProfile)]:
        warnings += [warning for profile in profiles for warning in profile.warnings]
        for profile, name in named_runs(profiles, warnings)[0]:
            values = profile.first_threads or profile.values
            metrics = time_metrics(dict.fromkeys(metric for _, metric in values), str(profile.path))
            metrics = metrics._replace(exclusive=metrics.exclusive or metrics.plain, plain=None)
            threads = {"threads": str(profile.threads)} if profile.threads > 1 else {}
            regions = region_profile(values, metrics, profile.covers)
            runs.append(ProfiledRun(profile.path, name.numbers | name.labels, profile.metadata | threads, regions))
    for (path, part), name in zip(tables.items(), run_names(list(tables)) if tables else [], strict=True):
        warnings += part.warnings
        # A file that holds one run may be named after it, as a profile is.
        runs += _table_runs(path, part, {} if "ranks" in part.parameters else name.numbers | name.labels, warnings)
    return runs


def _read_table(cells: Cells) -> Measurements:
    """Any column of numbers may be a setting, however few values it has, unless its name is that of a metric."""
    roles = ColumnRoles(cells, None)
    unnamed = [name for name in roles.metrics if not names_a_metric(name) and not REPETITION_COLUMN.fullmatch(name)]
    if roles.tidy or roles.point_columns or len(unnamed) == len(roles.metrics):
        return table_measurements(cells)
    filled = [name for name in unnamed if np.isfinite(roles.values(name)).all() and _is_constant_in_runs(roles, name)]
    return table_measurements(cells, [roles.headers[name] for name in (*roles.parameters, *filled)])


def _is_constant_in_runs(roles: ColumnRoles, name: str) -> bool:
    """A setting has the same values for all regions, and a measurement doesn't."""
    by_region = pd.Series(roles.values(name)).groupby(np.asarray(roles.keys["callpath"]))
    return bool(by_region.nunique().max() == len(set(roles.values(name))))


def _table_runs(path: Path, table: Measurements, named: dict[str, Any], warnings: list[str]) -> list[ProfiledRun]:
    metrics = time_metrics(table.table.metric.unique(), str(path))
    rows, keys = table.table[table.table.metric.isin(metrics)], [*table.labels, *table.parameters]
    points = [
        (named | dict(zip(keys, point, strict=False)), _mean_run(own))
        for point, own in (rows.groupby(keys, sort=False) if keys else [((), rows)])
    ]
    if metrics.plain:
        if is_inclusive := all(looks_inclusive(seconds_by_path(values, metrics.plain)) for _, values in points):
            metrics = metrics._replace(inclusive=metrics.plain, plain=None)
        kind, other = ("holds", "exclusive") if is_inclusive else ("leaves out", "inclusive")
        if rows.callpath.nunique() > 1:
            warnings.append(f"{path}: a region's time is taken as one that {kind} those listed within it; if not, "
                            f"name it {other}_s")  # fmt: skip
    runs = [ProfiledRun(path, point, {}, region_profile(values, metrics, "regions"), True) for point, values in points]
    if not runs:
        raise InputError(f"{path} holds no times of regions")
    return runs


def _mean_run(rows: pd.DataFrame) -> ProfileValues:
    """The mean of a point's repetitions. A name that each of them lists several times is added up."""
    series = rows.groupby(["callpath", "metric"], sort=False).value.agg(["sum", "count"])
    repetitions = series["count"].mode().min()
    return dict(series["sum"] / series["count"].mask(series["count"] % repetitions == 0, repetitions))
