"""The tables and profiles of several files as one experiment."""

from pathlib import Path

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import Measurements, RunProfile, checked, first_few
from simhpc.formats.measurements.runs import combine_profiles, run_names
from simhpc.formats.measurements.table import is_parameter_name


def merge(inputs: dict[Path, Measurements | RunProfile], source: str) -> Measurements:
    tables = {path: part for path, part in inputs.items() if isinstance(part, Measurements)}
    _add_named_parameters(tables)
    if profiles := [part for part in inputs.values() if isinstance(part, RunProfile)]:
        tables[profiles[0].path] = combine_profiles(profiles, source)
    return _concatenate({str(path): part for path, part in tables.items()}, source)


def _add_named_parameters(tables: dict[Path, Measurements]) -> None:
    """Give tables the parameters in which their names differ, as in lu_n100.csv and lu_n200.csv."""
    if len(tables) < 2:
        return
    names = run_names(list(tables))
    have_parameters = any(part.parameters for part in tables.values())
    taken = {column for part in tables.values() for column in part.table.columns}
    for word in names[0].numbers:
        numbers = [name.numbers.get(word) for name in names]
        varies = None not in numbers and len(set(numbers)) > 1
        if not varies or word in taken or (have_parameters and not is_parameter_name(word.lower())):
            continue
        for number, (path, part) in zip(numbers, list(tables.items()), strict=True):
            table = part.table.copy()
            table[word] = number
            tables[path] = checked(str(path), table, [*part.parameters, word], part.labels, part.warnings)


def _concatenate(parts: dict[str, Measurements], source: str) -> Measurements:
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
        warnings.append(f"points that several files share are taken as repetitions: {first_few(parts)}")
    merged = checked(source, table.reset_index(drop=True), first.parameters, labels, warnings)
    merged.aliases = {alias: name for part in parts.values() for alias, name in part.aliases.items()}
    return merged
