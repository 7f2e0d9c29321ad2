"""Measurements in CSV, tidy or wide: which columns are parameters, labels and metrics."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from simhpc.columns import column_key
from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import (
    MAX_PARAMETERS,
    PER_SECOND,
    RANK_NAMES,
    SERIES,
    Measurements,
    check_parameters,
    checked,
    first_few,
    tied_to_ranks,
)
from simhpc.formats.tables.cells import Cells, parse_cells
from simhpc.formats.tables.numerals import MISSING, numeral

CALLPATH_NAMES = ("callpath", "call_path", "function", "region", "routine", "series", "kernel", "name")
WHOLE_PROGRAM = "program"

_PLACEMENT = re.compile(
    r"(n|n_|num_|omp_|active_)?(nodes|threads|cores|cpus|gpus|pes|ranks)|(ranks|tasks|procs)_per_node|ppn"
)
_SIZE = re.compile(
    r"[pnmkxyz]|n[xyz]|(\w+_)?size|(n|n_|num_)?(iterations|steps|atoms|particles|cells|elements|tasks|workers)"
)
_METRIC = re.compile(
    r"(?:^|_)(time|runtime|walltime|elapsed|duration|seconds|secs?|[mnuμ]?s|[mu]sec|calls|visits|misses|self|exclusive"
    r"|inclusive|latency|bandwidth|[mg]?flops|mops|cycles|instructions|speedup|efficiency|energy|memory|sent|received"
    r"|min|max|avg|mean|median|sum|pct|value)(?:_|$)"
)
_REPETITION_NUMBER = re.compile(r"(rep|repetition|repeat|replicate|run|trial|sample)(_?(id|no|nr|number|index))?|seed")
_REPETITION_COLUMN = re.compile(r"(?:(.+)_)?(?:rep|repetition|run|trial)_?\d+")
_NOTE = re.compile(
    r"notes?|comments?|remarks?|date|timestamp|(job_?)?id|job|index|unnamed_\d+|(\w+_)?(std|stdev|stddev|sd|stderr)"
)
_ORIGIN = re.compile(r"(source_)?(file|filename|path)|source|host(name)?")
_POINT_HEADER = re.compile(r"(?:([a-z_]+?)(?:_?=_?|_)?)?(\d+(?:\.\d+)?)(?:_?([a-z]+))?")
_TIME_UNIT = re.compile(r"(?<![a-z0-9])(?<!per_)(?<!/)(ms|msec|us|μs|usec|ns)(?![a-z0-9])(?!(_per_|[_/])day)")


def is_parameter_name(name: str) -> bool:
    return name in RANK_NAMES or bool(_PLACEMENT.fullmatch(name) or _SIZE.fullmatch(name))


def read_csv(path: Path, parameters: Sequence[str] | None = None) -> Measurements:
    return parse_measurement_table(read_text(path), str(path), parameters)


def parse_measurement_table(text: str, source: str, parameters: Sequence[str] | None = None) -> Measurements:
    """`parameters` names the parameter columns, where their names and values should not decide."""
    cells = parse_cells(unicodedata.normalize("NFC", text), source)
    return _ColumnRoles(cells, parameters).measurements()


def _plain_names(headers: list[str]) -> dict[str, str]:
    """Headers by their names in lower case with underscores, except where two would then be one, as N and n."""
    plain = {header: re.sub(r"[\s()\[\]]+", "_", header.casefold()).strip("_") or header for header in headers}
    names = list(plain.values())
    return {name if names.count(name) == 1 else header: header for header, name in plain.items()}


def _looks_measured(cell: str) -> bool:
    return cell[:1].isdigit() or cell.lower() in MISSING - {""}


class _ColumnRoles:
    """Sorts the columns into `keys` (labels, parameters, call path), `metrics` and those that are neither."""

    def __init__(self, cells: Cells, chosen: Sequence[str] | None) -> None:
        self.cells = cells
        self.source = cells.source
        self.headers = _plain_names(cells.names)
        self.keys: dict[str, object] = {}
        self.labels: list[str] = []
        self.parameters: list[str] = []
        self.metrics: list[str] = []
        self.repetitions: list[str] = []
        self.warnings: list[str] = []
        self.tidy = "value" in self.headers and "metric" in self.headers  # Otherwise each metric has a column.
        self.point_columns = self._point_columns(chosen)

        callpath = cells.find(*CALLPATH_NAMES)
        if callpath and column_key(callpath) != "callpath" and cells.numeric_share[callpath] == 1:
            callpath = None
        self.has_callpath = bool(callpath)
        self.keys["callpath"] = self._names(callpath) if callpath else [WHOLE_PROGRAM] * len(cells.lines)
        if "metric" in self.headers:
            self.keys["metric"] = self._names(self.headers["metric"])
        self._assign_roles(chosen, callpath)

    def _assign_roles(self, chosen: Sequence[str] | None, callpath: str | None) -> None:
        named = None if chosen is None or self.point_columns else {self.cells.require(name) for name in chosen}
        undecided, origins = [], []
        for name, header in self.headers.items():
            if header == callpath or name in (*SERIES, "profiled_ranks", *self.point_columns):
                continue
            if named and header in named:
                self._add_parameter(name)
            elif _ORIGIN.fullmatch(column_key(name)):
                origins.append(name)
            elif not self._assign_by_name(name, find_parameters=named is None):
                undecided.append(name)
        self._assign_by_values(undecided)
        for name in origins:
            self._assign_origin(name)
        if named is None and not self.tidy:
            placement = [name for name in self.parameters if _PLACEMENT.fullmatch(name) and name not in RANK_NAMES]
            tied = tied_to_ranks(pd.DataFrame(self.keys), placement, self.source, self.warnings)
            self.parameters = [name for name in self.parameters if name not in tied]

    def _warn(self, warning: str) -> None:
        self.warnings.append(f"{self.source}: {warning}")

    def _text(self, name: str) -> list[str]:
        return self.cells.text(self.headers[name])

    def _values(self, name: str) -> np.ndarray:
        return self.cells.numbers(self.headers[name], missing=True)

    def _names(self, header: str) -> list[str]:
        names = self.cells.text(header)
        if "" in names:
            where = self.cells.where(names.index(""))
            raise InputError(f"{where}: column {header!r} is empty; fill it in or delete the row")
        return names

    def _point_columns(self, chosen: Sequence[str] | None) -> dict[str, tuple[str, float]]:
        """Headers that are points themselves, as in `function,8,16,32` or `function,p=8,p=16`."""
        points = {}
        for name in self.headers:
            match = _POINT_HEADER.fullmatch(name)
            if not match or (match[1] and match[3]):
                continue
            word = match[1] or match[3]  # It stands before the number or after it.
            if not word or "=" in name or is_parameter_name(word):
                points[name] = (word or (chosen[0] if chosen else "ranks"), float(match[2]))
        words = {word for word, _ in points.values()}
        if len(points) < 2 or len(words) > 1 or words & set(self.headers):
            return {}
        if not chosen and all(numeral(name) for name in points):
            self._warn("took the header's numbers for ranks; write n=8 for another parameter")
        return points

    def _assign_by_name(self, name: str, *, find_parameters: bool) -> bool:
        """Give a column its role, and return False if its name and type do not tell it."""
        header, key = self.headers[name], column_key(name)
        share = self.cells.numeric_share[header]
        texts = self.cells.text(header)
        if _REPETITION_NUMBER.fullmatch(key) or (key == "rank" and "0" in texts):
            self.repetitions.append(name)
        elif _NOTE.fullmatch(key) or not (any(texts) or key in RANK_NAMES or key == "value"):
            pass
        elif key == "value" or _REPETITION_COLUMN.fullmatch(key):
            self.metrics.append(name)
        elif find_parameters and (key in RANK_NAMES or (is_parameter_name(key) and share > 0.5)):
            self._add_parameter(name)
        elif not self.tidy and _METRIC.search(key) and any(map(_looks_measured, set(texts))):
            self.metrics.append(name)
        elif share <= 0.5 or (self.tidy and (share < 1 or "" in texts)):
            if share > 0.5:
                self._warn(f"column {header!r} is not all numbers, so it is taken as a label")
            self._add_label(name)
        elif find_parameters and self.tidy:
            self._add_parameter(name)
        elif find_parameters:
            return False
        elif self.tidy:
            self._add_label(name)
        else:
            self.metrics.append(name)
        return True

    def _add_parameter(self, name: str) -> None:
        self.keys[name] = self.cells.numbers(self.headers[name])
        self.parameters.append(name)
        check_parameters(self.source, self.parameters)

    def _add_label(self, name: str) -> None:
        self.keys[name] = self._text(name)
        self.labels.append(name)
        if len(self.labels) > MAX_PARAMETERS:
            raise InputError(f"{self.source} has more than the limit of {MAX_PARAMETERS} columns of text")

    def _assign_by_values(self, names: list[str]) -> None:
        """A column of unknown name is a parameter if it has a few values that tell equal rows apart, else a metric."""
        columns = {name: self._values(name) for name in names}
        is_whole = {name: bool(np.all(column == np.round(column))) for name, column in columns.items()}
        guessed = []
        groups = self._groups() if names else []
        for position, name in enumerate(sorted(names, key=lambda name: not is_whole[name])):
            separates = len(set(zip(groups, columns[name].tolist(), strict=True))) > len(set(groups))
            few_values = 2 * len(np.unique(columns[name])) <= len(groups)
            needed = not self.parameters and not self.point_columns and (separates or not self.has_callpath)
            leaves_a_metric = self.metrics or self.point_columns or position < len(names) - 1
            looks_like_setting = is_whole[name] and ("value" in self.metrics or (separates and few_values))
            if leaves_a_metric and np.isfinite(columns[name]).all() and (needed or looks_like_setting):
                self._add_parameter(name)
                guessed.append(name)
                groups = self._groups()
            else:
                self.metrics.append(name)
        if guessed and self.metrics != ["value"]:
            self._warn(
                f"taken as parameters, going by their values: {', '.join(guessed)}; "
                "a table with the columns callpath, metric and value leaves no doubt"
            )

    def _assign_origin(self, name: str) -> None:
        """A file or host is a label if each has a curve of its own, and only a note if it names single runs."""
        points = pd.DataFrame({key: self.keys[key] for key in self.parameters} | {name: self._text(name)})
        counts = points.drop_duplicates()[name].value_counts()
        if len(counts) > 1 and (self.point_columns or counts.min() > 1):
            self._add_label(name)

    def _groups(self) -> list[int]:
        """For each row, a number that it shares with the rows that have the same keys."""
        return pd.DataFrame(self.keys).groupby(list(self.keys)).ngroup().tolist()

    def _value_columns(self) -> list[dict[str, object]]:
        """For each column of values: its numbers, and what its header says about them."""
        if self.point_columns:
            if self.metrics:
                self._warn(f"left out the columns that name no point: {', '.join(self.metrics)}")
            return [
                {"metric": self.keys.get("metric", "value"), parameter: coordinate, "value": self._values(name)}
                for name, (parameter, coordinate) in self.point_columns.items()
            ]
        columns: list[dict[str, object]] = []
        for name in self.metrics:
            values = self._values(name)
            repeated = _REPETITION_COLUMN.fullmatch(name)
            metric = (repeated[1] or "value") if repeated else name
            unit = _TIME_UNIT.search(metric)
            if unit and _TIME_UNIT.sub("s", metric, count=1) not in self.headers:
                metric = _TIME_UNIT.sub("s", metric, count=1)
                values = values / PER_SECOND[unit[1].replace("μ", "u")]
            if "metric" in self.keys:
                suffix = "" if metric == "value" or len(self.metrics) == 1 else f" {metric}"
                columns.append({"metric": [f"{row}{suffix}" for row in self._names("metric")], "value": values})
            else:
                columns.append({"metric": metric, "value": values})
        return columns

    def _usable_rows(self, rows: pd.DataFrame) -> np.ndarray:
        """All rows but those of profiles that hold another number of ranks than they claim."""
        ranks = next((name for name in self.parameters if name in RANK_NAMES), None)
        if ranks is None or "profiled_ranks" not in self.headers:
            return np.ones(len(rows), dtype=bool)
        profiled = self._values("profiled_ranks")
        mismatched = np.isfinite(profiled) & (profiled != rows[ranks].to_numpy())
        runs = rows.assign(profiled_ranks=profiled)[mismatched][[*self.labels, *self.parameters, "profiled_ranks"]]
        named = [
            " ".join(f"{name}={value:g}" if isinstance(value, float) else value for name, value in run.items())
            for run in runs.drop_duplicates().to_dict("records")
        ]
        if named:
            self._warn(
                f"left out {len(named)} profile(s) that merge another number of ranks than their "
                f"label says: {first_few(named, shown=50)}"
            )
        return ~mismatched

    def _check_repetitions(self, rows: pd.DataFrame) -> None:
        if not self.repetitions:
            return
        runs = rows.assign(**{name: self._text(name) for name in self.repetitions})
        twice = runs["callpath"][runs.duplicated()].unique()
        if len(twice):
            self._warn(f"listed twice in one run, and taken as repetitions: {first_few(twice)}")

    def _check_spelling(self, rows: pd.DataFrame) -> None:
        """Names are exact, as functions may differ only in case; but in a typed table that is more often a slip."""
        spellings: dict[tuple[str, str], list[str]] = {}
        for column in rows.select_dtypes(exclude="number"):
            for name in rows[column].unique():
                folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
                spellings.setdefault((column, folded), []).append(name)
        if alike := [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]:
            self._warn(f"spelled almost alike, and kept apart: {first_few(alike)}")

    def _check_last_row(self, rows: pd.DataFrame) -> None:
        """A spreadsheet's row of totals would pass for a point."""
        last, above = rows.iloc[-1], rows.iloc[:-1]
        titled = any(str(cell).casefold() in ("total", "sum") for cell in last)
        if titled and len(above) > 1 and any(last[name] == above[name].sum() for name in self.parameters):
            raise InputError(f"{self.cells.where(-1)}: a row of totals is no measurement; delete it")

    def measurements(self) -> Measurements:
        columns = self._value_columns()
        if not columns:
            names = first_few(self.cells.names, shown=12)
            raise InputError(
                f"{self.source} has no column of measured values (its columns: {names}); "
                "a table needs a parameter such as ranks and a metric such as time"
            )
        rows = pd.DataFrame(self.keys)
        self._check_last_row(rows)
        self._check_spelling(rows)
        self._check_repetitions(rows)
        usable = self._usable_rows(rows)
        parameters = self.parameters + sorted({parameter for parameter, _ in self.point_columns.values()})
        parameters.sort(key=lambda name: (name not in RANK_NAMES, name))  # The order of the columns changes nothing.
        check_parameters(self.source, parameters)
        table = pd.concat([pd.DataFrame(self.keys | column)[usable] for column in columns], ignore_index=True)
        return checked(self.source, table, parameters, sorted(self.labels), self.warnings)
