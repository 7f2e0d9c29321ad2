"""The tables and profiles of several files as one experiment, with parameters from their names and metadata."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from simhpc.columns import is_parameter_name, rank_column, surely_counts
from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import (
    SERIES,
    Measurements,
    RunProfile,
    checked,
    first_few,
    tied_to_ranks,
    tied_warning,
    without_tied,
)
from simhpc.formats.measurements.run_names import RunName, run_names
from simhpc.formats.measurements.wording import describe_table

MOST_SENTENCES = 3
_NOT_A_SETTING = re.compile(
    r"^(cali|spot|mpi)\.|^(jobsize|user|uid|cmdline|libraries)$|date|launch|host|path|dir|seed|(^|[._ ])(p|job)?id$"
    r"|(^|[._ ])(wall|cpu|sys|run)?time($|[._ ])|timestamp|merit|fom",
    re.I,
)


def merge(inputs: dict[Path, Measurements | RunProfile], source: str) -> Measurements:
    tables = {path: part for path, part in inputs.items() if isinstance(part, Measurements)}
    failed = [warning for part in tables.values() if part.table.empty for warning in part.warnings]
    tables = {path: part for path, part in tables.items() if not part.table.empty}
    _add_named_parameters(tables)
    if profiles := [part for part in inputs.values() if isinstance(part, RunProfile)]:
        tables[profiles[0].path] = _combine_profiles(profiles, source)
    if not tables:
        raise InputError(first_few(warning.removeprefix("left out ") for warning in failed))
    merged = _concatenate({str(path): part for path, part in tables.items()}, source)
    merged.warnings += failed
    merged.reading = merged.reading or [describe_table(merged.table)]
    return merged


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
            named = checked(str(path), part.table.assign(**{word: number}), [*part.parameters, word], part.labels)
            reading = [*part.reading, f"Took {word!r} from the files' names."]
            tables[path] = replace(part, table=named.table, parameters=named.parameters, reading=reading)


def _concatenate(parts: dict[str, Measurements], source: str) -> Measurements:
    if len({frozenset(part.parameters) for part in parts.values()}) > 1:
        parts = {name: without_tied(part, name) for name, part in parts.items()}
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
    merged.tied = tied_to_ranks(table, dict.fromkeys(name for part in parts.values() for name in part.tied))
    merged.metric_headers = {header: name for part in parts.values() for header, name in part.metric_headers.items()}
    merged.reading = list(dict.fromkeys(line for part in parts.values() for line in part.reading))[:MOST_SENTENCES]
    return merged


def named_runs(profiles: list[RunProfile], warnings: list[str]) -> tuple[list[tuple[RunProfile, RunName]], list[str]]:
    """The profiles whose names agree with their ranks, each with "ranks" in its name; and the words that stood so."""
    names = run_names([profile.path for profile in profiles])
    rank_words = _rank_words(profiles, names, warnings)
    runs = []
    for profile, name in zip(profiles, names, strict=True):
        claims = [name.numbers[word] for word in rank_words if word in name.numbers]
        other_count = next((claim for claim in claims if claim != profile.ranks), None)
        if profile.ranks and other_count is not None:
            warnings.append(
                f"left out {profile.path}: its name says {other_count:.10g} ranks but it holds {profile.ranks}; "
                "rename it, or run again without the files of an earlier run"
            )
            continue
        name.numbers = {word: number for word, number in name.numbers.items() if word not in rank_words}
        if ranks := profile.ranks or other_count:
            name.numbers = {"ranks": ranks} | name.numbers
        runs.append((profile, name))
    if not runs:
        raise InputError(first_few(warning.removeprefix("left out ") for warning in warnings))
    return runs, rank_words


def _combine_profiles(profiles: list[RunProfile], source: str) -> Measurements:
    warnings = [warning for profile in profiles for warning in profile.warnings]
    runs, rank_words = named_runs(profiles, warnings)
    points, labels = _points(runs, source, warnings)
    parameters = [name for name in points.columns if name not in labels]
    rows = pd.DataFrame(
        [(run, *series, value) for run, (profile, _) in enumerate(runs) for series, value in profile.values.items()],
        columns=["", *SERIES, "value"],
    )
    table = rows.join(points, on="") if len(rows) else rows
    measurements = checked(source, table, parameters, labels, warnings)
    measurements.aliases = {word.casefold(): "ranks" for word in rank_words}
    measurements.reading = [f"{describe_table(measurements.table)} The values of a profile are those of a mean rank."]
    return measurements


def _rank_words(profiles: list[RunProfile], names: list[RunName], warnings: list[str]) -> list[str]:
    """The words of the names that stand for the rank count. A p may be something else; the files tell."""
    words = []
    for word in dict.fromkeys(word for name in names for word in name.numbers):
        known = [
            (name.numbers[word], profile)
            for profile, name in zip(profiles, names, strict=True)
            if word in name.numbers and profile.ranks
        ]
        differing = [profile for number, profile in known if number != profile.ranks]
        parallel = any(profile.ranks != 1 for _, profile in known)
        likely = word.lower() == "p" and parallel
        follows = len({number for number, _ in known}) > 1 and not differing and word != "size"
        is_named = surely_counts(word) and rank_column([word])
        unchecked = word.lower() == "p" and not any(profile.ranks for profile in profiles)
        if is_named or unchecked or follows or (likely and len(differing) < len(known)):
            words.append(word)
        elif likely:
            held = first_few(f"{profile.path} holds {profile.ranks}" for profile in differing)
            warnings.append(f"{word} in the names is not the number of ranks: {held}")
    return words


def _points(runs: list[tuple[RunProfile, RunName]], source: str, warnings: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """One row for each run, and which of its columns are labels."""
    numbers = pd.DataFrame([name.numbers for _, name in runs], index=range(len(runs)))
    labels = pd.DataFrame([name.labels for _, name in runs], index=numbers.index).fillna("")
    have_metadata = all(profile.metadata for profile, _ in runs)
    partial = [word for word in numbers.columns if numbers[word].isna().any()]
    if "ranks" in partial:
        path = runs[int(numbers["ranks"].isna().argmax())][0].path
        raise InputError(f"{path} does not say how many ranks ran; put that in its name, as in run.ranks8")
    if partial and not have_metadata:
        warnings.append(f"{source}: not taken as parameters, since only some runs have them: {first_few(partial)}")
    always_kept = ["ranks", "size"] if "class" in labels else ["ranks"]
    constant = [word for word in numbers.columns if numbers[word].nunique() == 1 and word not in always_kept]
    points = numbers.drop(columns=[*partial, *constant])

    settings = _settings([profile.metadata for profile, _ in runs])
    settings = settings.drop(columns=[*points.columns, *labels.columns, *SERIES, "value", ""], errors="ignore")
    numeric = [name for name in settings.columns if pd.api.types.is_numeric_dtype(settings[name])]
    # A setting that is in the name as well would count twice.
    numeric = [name for name in numeric if not any(settings[name].eq(points[word]).all() for word in points.columns)]
    tied = tied_to_ranks(points.join(settings), numeric)
    warnings += tied_warning(source, tied)
    points = points.join(settings[[name for name in numeric if name not in tied]])
    labels = labels.join(settings.select_dtypes(exclude="number"))

    # Differently named runs are not repetitions of each other, unless their metadata says that they are.
    words = pd.Series([name.words for _, name in runs])
    if len({profile.command for profile, _ in runs}) > 1:
        words = pd.Series([f"{name.words}: {profile.command}" for profile, name in runs])
    share_a_point = labels.join(points).assign(_=0).duplicated().any()  # The constant serves runs with no columns.
    names_matter = words.nunique() > 1 and (share_a_point or 2 * words.nunique() <= len(runs))
    if names_matter and not have_metadata and "name" not in points:
        labels["name"] = words
    if "ranks" in points and (points["ranks"] == 1).all() and points.nunique().max() > 1:
        points = points.drop(columns="ranks")  # A serial program.
    return labels.join(points), list(labels.columns)


def _settings(metadata: list[dict[str, str]]) -> pd.DataFrame:
    """The metadata that all runs have, that varies, and that looks like an input and not like an outcome."""
    table = pd.DataFrame(metadata, index=range(len(metadata))).dropna(axis="columns")
    settings = {}
    for name, texts in table.items():
        if texts.nunique() == 1 or _NOT_A_SETTING.search(str(name)):
            continue
        numbers = pd.to_numeric(texts, errors="coerce")
        numeric = numbers.abs().lt(float("inf")).all()
        if 2 * texts.nunique() <= len(texts) or (numeric and (numbers % 1 == 0).all()):
            settings[name] = numbers if numeric else texts
    return pd.DataFrame(settings, index=table.index)
