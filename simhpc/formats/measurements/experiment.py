"""What every reader of profiles and measurement files returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from simhpc.errors import InputError, unknown
from simhpc.formats.tables.cells import whole_if_possible

SERIES = ["callpath", "metric"]
RANK_NAMES = frozenset(
    {"ranks", "nranks", "num_ranks", "n_ranks", "mpi_ranks", "np", "procs", "nproc", "nprocs", "num_procs", "n_procs"}
    | {"processes", "num_processes", "mpi_processes", "ntasks"}
)
MAX_PARAMETERS = 64

Record = tuple[Sequence[float], str, str, float]  # point, call path, metric, value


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

    def parameter(self, name: str) -> str:
        """The parameter that a user means by this name, in any letter case."""
        if name in self.parameters:
            return name
        folded = {known.casefold(): known for known in self.parameters}
        counts = [known for key, known in folded.items() if key in RANK_NAMES or key == "p"]
        synonyms = dict.fromkeys(RANK_NAMES, counts[0]) if len(counts) == 1 else {}
        found = (synonyms | self.aliases | folded).get(name.strip().casefold())
        if found not in self.parameters:
            raise unknown("parameter", name, self.parameters)
        return str(found)


@dataclass
class Profile:
    """One run: a mean per rank for each (call path, metric). `path` is the file or folder that names it."""

    path: Path
    ranks: int | None
    values: dict[tuple[str, str], float]
    metadata: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def some(items: Iterable[object], shown: int = 5) -> str:
    """The first few of a list, for a message."""
    texts = [str(item) for item in items]
    return "; ".join(texts[:shown]) + (f"; and {len(texts) - shown} more" if len(texts) > shown else "")


def from_records(source: str, parameters: Sequence[str], records: Sequence[Record]) -> Measurements:
    for point, callpath, _, _ in records:
        if len(point) != len(parameters):
            raise InputError(
                f"{source}: a point of {callpath!r} has {len(point)} numbers; "
                f"give one for each parameter ({', '.join(parameters)})"
            )
    check_parameters(source, parameters)
    points = np.array([record[0] for record in records], dtype=float).reshape(len(records), len(parameters))
    table = pd.DataFrame(points, columns=list(parameters))
    for position, name in enumerate([*SERIES, "value"], start=1):
        table[name] = [record[position] for record in records]
    return checked(source, table, list(parameters))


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
        raise InputError(f"{source} holds no measurements" + (f": {some(warnings)}" if warnings else ""))
    table = table[[*labels, *parameters, *SERIES, "value"]].astype(dict.fromkeys([*parameters, "value"], float))
    for name in parameters:
        if not np.isfinite(table[name]).all():
            raise InputError(f"{source}: the parameter {name!r} is NaN or infinite at some point; give it a number")
        table[name] = whole_if_possible(table[name].to_numpy())
    warnings = list(warnings)
    bad = ~np.isfinite(table["value"])
    if bad.any():
        series = table[bad].drop_duplicates([*labels, *SERIES]).to_dict("records")
        named = some((_describe(row, [*labels, *parameters]) for row in series), shown=20)
        if bad.all():
            raise InputError(f"{source}: every value is empty, NaN or infinite: {named}")
        warnings.append(f"{source}: left out {bad.sum()} empty, NaN or infinite value(s), of {named}")
    return Measurements(table[~bad].reset_index(drop=True), parameters, list(labels), warnings)


def _describe(row: dict, coordinates: list[str]) -> str:
    point = ", ".join(f"{name}={row[name]}" for name in coordinates)
    return f"{row['callpath']!r} ({row['metric']})" + (f" at {point}" if point else "")


def tied_to_ranks(points: pd.DataFrame, candidates: Iterable[str]) -> list[str]:
    """The candidates that vary, but never at one rank count: no fit can tell their effect from that of the ranks."""
    ranks = next((name for name in points.columns if name in RANK_NAMES), None)
    if ranks is None:
        return []
    by_ranks = points.groupby(ranks)
    return [name for name in candidates if points[name].nunique() > 1 and by_ranks[name].nunique().max() == 1]


def tied_warning(source: str, tied: list[str]) -> list[str]:
    if not tied:
        return []
    return [f"{source}: not taken as parameters, since they change only with the rank count: {', '.join(tied)}"]
