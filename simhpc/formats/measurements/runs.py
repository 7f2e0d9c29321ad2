"""Many profiles as one experiment: each run's parameters, from its metadata and from its name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import (
    RANK_NAMES,
    SERIES,
    Measurements,
    RunProfile,
    checked,
    first_few,
    tied_to_ranks,
)

# The sizes of Arima et al., IPSJ SIG Technical Report 2021-HPC-178 No. 19.
NPB_SIZES = {"A": 1, "B": 4, "C": 16, "D": 256}

_NPB = re.compile(
    r"(?<![A-Za-z])((?i:bt|cg|ep|ft|is|lu|mg|sp))[._-]?([SWA-F])(?![A-Za-z])(?:[._-]?(\d{1,9})(?![\da-z]))?"
)
_COUNTED = re.compile(
    r"(?<![A-Za-z\d])(\d{1,9})[_-]?(core|rank|proc|node|thread|atom)(?:s|esses)?(?![A-Za-z\d=])", re.I
)
_CALIPER_DEFAULT = re.compile(r"\d{6}-\d{6}_\d+_\w{12}")  # Date, process and random letters.
_PAIR = re.compile(r"([A-Za-z]+)([=_-]?)(\d+(?:[.,]\d+)?)")
_NUMBERING = re.compile(
    r"r|rep|repetition|run|trial|seed|job|jobid|id|pid|slurm|o|part|exp|test|out|results?|log|prof|pprof|profile|scorep"
)
_NOT_A_SETTING = re.compile(
    r"^(cali|spot|mpi)\.|^(jobsize|user|uid|cmdline|libraries)$|date|launch|host|path|dir|seed|(^|[._ ])(p|job)?id$"
    r"|(^|[._ ])(wall|cpu|sys|run)?time($|[._ ])|timestamp|merit|fom",
    re.I,
)


@dataclass
class RunName:
    numbers: dict[str, float]
    labels: dict[str, str]
    words: str  # What is left of the name, which tells one program or variant from another.


def parse_run_name(name: str) -> RunName:
    """The settings in a name such as lu.p64.n102.r2, ranks=8/x1.5, profile-125cores or pprof_cgB8."""
    numbers: dict[str, float] = {}
    labels = {}
    name = _CALIPER_DEFAULT.sub("", name)
    if npb := _NPB.search(name):
        labels = {"benchmark": npb[1].lower(), "class": npb[2]}
        if npb[2] in NPB_SIZES:
            numbers["size"] = NPB_SIZES[npb[2]]
        if npb[3]:
            numbers["ranks"] = int(npb[3])
        name = name.replace(npb[0], "/", 1)
    for count, word in _COUNTED.findall(name):
        numbers[f"{word.lower()}s"] = int(count)
    name = _COUNTED.sub("/", name)
    for word, separator, number in _PAIR.findall(name):
        dated = separator in ("_", "-") and len(number) >= 8
        if not dated and not _NUMBERING.fullmatch(word.lower()) and word not in (*SERIES, "value", *labels):
            numbers[word] = float(number.replace(",", "."))
    return RunName(numbers, labels, ".".join(re.findall(r"[A-Za-z]+", _PAIR.sub("/", name))))


def run_names(paths: list[Path]) -> list[RunName]:
    """Each path's name below the folder that all share. A file called profile.* is named by its folder."""
    named = [Path(os.path.abspath(path)) for path in paths]
    named = [path if path.is_dir() else path.with_suffix("") if path.suffix[1:].isalpha() else path for path in named]
    named = [path.parent if path.name in ("profile", "summary") else path for path in named]
    root = os.path.commonpath([path.parent for path in named])
    return [parse_run_name(path.relative_to(root).as_posix()) for path in named]


def combine_profiles(profiles: list[RunProfile], source: str) -> Measurements:
    names = run_names([profile.path for profile in profiles])
    warnings = [warning for profile in profiles for warning in profile.warnings]
    rank_words = _rank_words(profiles, names, warnings)
    runs = []
    for profile, name in zip(profiles, names, strict=True):
        claims = [name.numbers[word] for word in rank_words if word in name.numbers]
        claimed = next((claim for claim in claims if claim != profile.ranks), None)
        if profile.ranks and claimed is not None and claimed != profile.ranks:
            warnings.append(
                f"left out {profile.path}: its name says {claimed:.10g} ranks but it holds {profile.ranks}; "
                "rename it, or run again without the files of an earlier run"
            )
            continue
        name.numbers = {word: number for word, number in name.numbers.items() if word not in rank_words}
        if ranks := profile.ranks or claimed:
            name.numbers = {"ranks": ranks} | name.numbers
        runs.append((profile, name))
    if not runs:
        raise InputError(first_few(warning.removeprefix("left out ") for warning in warnings))

    points, labels = _points(runs, source, warnings)
    parameters = [name for name in points.columns if name not in labels]
    rows = pd.DataFrame(
        [(run, *series, value) for run, (profile, _) in enumerate(runs) for series, value in profile.values.items()],
        columns=["", *SERIES, "value"],
    )
    table = rows.join(points, on="") if len(rows) else rows
    measurements = checked(source, table, parameters, labels, warnings)
    measurements.aliases = {word.casefold(): "ranks" for word in rank_words}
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
        if word.lower() in RANK_NAMES or follows or (likely and len(differing) < len(known)):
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
    tied = tied_to_ranks(points.join(settings), numeric, source, warnings)
    points = points.join(settings[[name for name in numeric if name not in tied]])
    labels = labels.join(settings.select_dtypes(exclude="number"))

    # Differently named runs are not repetitions of each other, unless their metadata says that they are.
    words = pd.Series([name.words for _, name in runs])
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
