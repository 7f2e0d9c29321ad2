"""Measurements from any of the profile and table formats, told apart by content; and writing them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from simhpc.errors import InputError, unknown
from simhpc.files import read_text, write_atomic
from simhpc.formats.measurements import caliper, pprof, tau
from simhpc.formats.measurements.cube import read_cube
from simhpc.formats.measurements.experiment import SERIES, Measurements, Profile, checked, some
from simhpc.formats.measurements.extrap import json as extrap_json
from simhpc.formats.measurements.extrap import text as extrap_text
from simhpc.formats.measurements.runs import combine_profiles, run_names
from simhpc.formats.measurements.table import is_parameter_name, parse_measurement_table
from simhpc.formats.tables.cells import table_text

__all__ = ["Measurements", "read_measurements", "write_measurements"]

HEAD_BYTES = 1 << 16
MAX_FILES = 1_000_000

_PROFILES = ("cube", "tau", "pprof", "cali", "caliper-json")


def read_measurements(
    paths: str | Path | Iterable[str | Path], *, parameters: Sequence[str] | None = None
) -> Measurements:
    """Read files and folders as one experiment.

    `parameters` names the parameter columns of CSV files, which are otherwise told by their names and values.
    """
    given = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    if not given:
        raise InputError("no input; name a file or folder of measurements")
    source = str(given[0]) + (f" and {len(given) - 1} more" if len(given) > 1 else "")
    inputs: dict[str, tuple[Path, str]] = {}
    for path in given:
        for file, kind in _folder_inputs(path) if os.path.isdir(path) else [(path, _kind(path))]:
            run = tau.run_folder(file) if kind == "tau" and tau.PROFILE_NAME.fullmatch(file.name) else file
            inputs.setdefault(os.path.realpath(run), (run, kind))
    read = {path: _read(path, kind, parameters) for path, kind in inputs.values()}
    tables = {path: part for path, part in read.items() if isinstance(part, Measurements)}
    _add_named_parameters(tables)
    parts = {str(path): part for path, part in tables.items()}
    if profiles := [part for part in read.values() if isinstance(part, Profile)]:
        parts[str(profiles[0].path)] = combine_profiles(profiles, source)
    measurements = _merge(parts, source)
    if not measurements.parameters:
        raise InputError(
            f"{source} has no parameter; give it a numeric column such as ranks, "
            "or give one file for each run, named like run.ranks8"
        )
    return measurements


def _kind(path: Path) -> str:
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file")
    try:
        with path.open("rb") as file:
            start = file.read(HEAD_BYTES)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if start.startswith(b"PK\x03\x04"):
        return "zip"
    if start[257:262] == b"ustar" or path.suffix.lower() == ".cubex":
        return "cube"
    head = start.decode("utf-8-sig", errors="replace").replace("\r", "\n")
    if head.lstrip().startswith(("{", "[")) and head.lstrip(" \t\n{[")[:1] in ('"', "}", "]", ""):
        return "caliper-json" if caliper.is_caliper_json(read_text(path)) else "json"
    tests = {"tau": tau.is_tau, "cali": caliper.is_cali, "text": extrap_text.is_extrap_text, "pprof": pprof.is_pprof}
    fallback = "json" if path.suffix.lower() in (".json", ".jsonl") else "table"
    return next((kind for kind, test in tests.items() if test(head)), fallback)


def _folder_inputs(folder: Path) -> list[tuple[Path, str]]:
    """A folder's profiles or, if it has none, its measurement files. Logs and the like are passed over."""
    profiles, others = [], []
    for file in _walk(folder):
        try:
            kind = "tau" if tau.PROFILE_NAME.fullmatch(file.name) else _kind(file)
        except InputError:
            if file.suffix.lower() in (".cubex", ".cali", ".json", ".csv", ".txt"):
                raise
            continue
        if kind == "cube" and file.suffix.lower() != ".cubex":
            continue
        if kind in _PROFILES or file.suffix.lower() == ".cali":
            profiles.append((file, kind if kind in _PROFILES else "cali"))
        elif (
            kind == "text"
            or (kind, file.suffix) == ("json", ".txt")
            or file.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".extra-p")
        ):
            others.append((file, kind))
    if not profiles and not others:
        raise InputError(f"{folder} holds no Cube, TAU or Caliper profiles, and no CSV or Extra-P files")
    return profiles or others


def _walk(folder: Path) -> Iterator[Path]:
    seen, count = set(), 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        count += len(folders) + len(files)
        if count > MAX_FILES:
            raise InputError(f"{folder} holds more than the limit of {MAX_FILES:,} files; name the runs' own folders")
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _read(path: Path, kind: str, parameters: Sequence[str] | None) -> Measurements | Profile:
    if kind == "zip":
        return extrap_json.read_extrap_experiment(path)
    if kind == "cube":
        return read_cube(path)
    if kind == "tau":
        return tau.read_tau(path) if path.is_dir() else tau.read_tau_file(path)
    text, source = read_text(path), str(path)
    if kind == "cali":
        return caliper.parse_cali(text, path)
    if kind == "caliper-json":
        return caliper.parse_caliper_json(extrap_json.load_json(text, source), path)
    if kind == "pprof":
        return pprof.parse_pprof(text, path)
    if kind == "text":
        return extrap_text.parse_extrap_text(text, source)
    if kind == "json" and extrap_json.is_json_lines(text):
        return extrap_json.parse_json_lines(text, source)
    if kind == "json":
        return extrap_json.parse_extrap_json(extrap_json.load_json(text, source), source)
    return parse_measurement_table(text, source, parameters)


def _add_named_parameters(tables: dict[Path, Measurements]) -> None:
    """Give tables the parameters in which their names differ, as in lu_n100.csv and lu_n200.csv."""
    if len(tables) < 2:
        return
    names = run_names(list(tables))
    bare = not any(part.parameters for part in tables.values())
    taken = {column for part in tables.values() for column in part.table.columns}
    for word in names[0].numbers:
        numbers = [name.numbers.get(word) for name in names]
        if None in numbers or len(set(numbers)) == 1 or word in taken or not (bare or is_parameter_name(word.lower())):
            continue
        for number, (path, part) in zip(numbers, list(tables.items()), strict=True):
            table = part.table.copy()
            table[word] = number
            tables[path] = checked(str(path), table, [*part.parameters, word], part.labels, part.warnings)


def _merge(parts: dict[str, Measurements], source: str) -> Measurements:
    (first_name, first), *others = parts.items()
    if not others:
        return first
    for name, part in others:
        if set(part.parameters) != set(first.parameters):
            raise InputError(
                f"{first_name} has the parameters ({', '.join(first.parameters)}) and {name} has "
                f"({', '.join(part.parameters)}); give them the same ones, or fit them apart"
            )
    labels = list(dict.fromkeys(label for part in parts.values() for label in part.labels))
    table = pd.concat([part.table for part in parts.values()], keys=list(parts)).fillna(dict.fromkeys(labels, ""))
    warnings = [warning for part in parts.values() for warning in part.warnings]
    keys = table.drop(columns="value")
    if len(keys.drop_duplicates()) < sum(len(keys.loc[name].drop_duplicates()) for name in parts):
        warnings.append(f"points that several files share are taken as repetitions: {some(parts)}")
    merged = checked(source, table.reset_index(drop=True), first.parameters, labels, warnings)
    merged.aliases = {alias: name for part in parts.values() for alias, name in part.aliases.items()}
    return merged


def write_measurements(
    measurements: Measurements, path: str | Path, *, overwrite: bool = False, drop_incomplete: bool = False
) -> None:
    """Write tidy CSV (.csv), Extra-P text (.txt) or Extra-P JSON (.json).

    Extra-P wants every series at every point. One that is not is refused or, with `drop_incomplete`, left out.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".txt", ".json"):
        raise unknown("extension", suffix, (".csv", ".txt", ".json"), str(path))
    if suffix == ".csv":
        content = table_text(measurements.table)
    else:
        points, series = _complete_series(measurements, path, drop_incomplete)
        if suffix == ".txt":
            content = extrap_text.extrap_text(measurements.parameters, points, series)
        else:
            content = extrap_json.extrap_json(measurements.parameters, series)
    write_atomic(path, content, overwrite=overwrite)


def _complete_series(
    measurements: Measurements, path: str | Path, drop_incomplete: bool
) -> tuple[list[extrap_text.Point], extrap_text.Series]:
    table = measurements.table.sort_values(measurements.parameters, kind="stable")
    # Extra-P has no labels, so those that tell series apart lead the call path.
    per_point = table.groupby(measurements.parameters)
    labels = [label for label in measurements.labels if per_point[label].nunique().max() > 1]
    callpaths = ["->".join(names) for names in table[[*labels, SERIES[0]]].itertuples(index=False)]
    points = list(table[measurements.parameters].itertuples(index=False, name=None))
    series: extrap_text.Series = {}
    for point, callpath, metric, value in zip(points, callpaths, table["metric"], table["value"], strict=True):
        series.setdefault((callpath, metric), {}).setdefault(point, []).append(value)
    points = list(dict.fromkeys(points))
    complete = {name: values for name, values in series.items() if len(values) == len(points)}
    if not complete or (len(complete) < len(series) and not drop_incomplete):
        named = some(f"{callpath!r} ({metric})" for callpath, metric in series if (callpath, metric) not in complete)
        raise InputError(
            f"{path}: Extra-P needs every series at every point, and these lack some: {named}; "
            "write .csv, or leave them out with drop_incomplete"
        )
    return points, complete
