"""Which columns of a table are parameters, labels and metrics. See docs/reference/formats.md."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from simhpc.columns import column_key, counted, is_parameter_name, rank_column, surely_counts
from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import MAX_PARAMETERS, SERIES, check_parameters, tied_to_ranks
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.header import is_figure
from simhpc.formats.tables.numerals import MISSING, numeral
from simhpc.metric import metric_named

CALLPATH_NAMES = ("callpath", "call_path", "function", "region", "routine", "series", "kernel", "name")
WHOLE_PROGRAM = "program"
APART = 1.5  # Repetitions of a run seldom differ by this factor, and the values of a setting mostly do.

REPETITION_COLUMN = re.compile(r"(?:(.+)_)?(?:rep|repetition|run|trial)_?\d+")
_REPETITION_NUMBER = re.compile(r"(rep|repetition|repeat|replicate|run|trial|sample)(_?(id|no|nr|number|index))?|seed")
# Beside the times and rates that `metric_named` knows.
_METRIC = re.compile(
    r"(?:^|_)(calls|visits|misses|self|exclusive|inclusive|latency|bandwidth|throughput|performance|flops|cycles"
    r"|instructions|efficiency|energy|memory|sent|received|min|max|avg|mean|median|sum|pct|value)(?:_|$)"
)
_NOTE = re.compile(
    r"notes?|comments?|remarks?|date|timestamp|(job_?)?id|job|index|unnamed_\d+|(\w+_)?(std|stdev|stddev|sd|stderr)"
)
# Only in a wide table, as they may be settings in a sweep's.
_WIDE_NOTE = re.compile(
    r"(\w+_)?(std|stdev|stddev|sd|stderr|std_dev|deviation)(_[a-zμ]{1,4})?|(start|end|submit)(ed)?(_?time)?|date_?time"
    r"|node_?list|references?|links?"
)
_ORIGIN = re.compile(r"(source_)?(file|filename|path)|source|host(name)?")
_POINT_HEADER = re.compile(r"(?:([a-z_]+?)(?:_?=_?|_)?)?(\d+(?:\.\d+)?)(?:_?([a-z]+))?")


def _plain_names(headers: list[str]) -> dict[str, str]:
    """Headers by their names in lower case with underscores, except where two would then be one, as N and n."""
    plain = {header: re.sub(r"[\s()\[\]]+", "_", header.casefold()).strip("_") or header for header in headers}
    uses = Counter(plain.values())
    return {name if uses[name] == 1 else header: header for header, name in plain.items()}


def names_a_metric(name: str) -> bool:
    kind, unit = metric_named(name)
    return bool((kind != "other" and unit) or "%" in unit or _METRIC.search(column_key(name)))


def _looks_measured(cell: str) -> bool:
    return cell[:1].isdigit() or cell.lower() in MISSING - {""} or is_figure(cell)


def _heads_blocks(texts: list[str]) -> bool:
    """Whether each name is written only in the first of its rows, as in a spreadsheet's merged cells."""
    written = [text for text in texts if text]
    alone = not texts[-1] and not any(above and below for above, below in pairwise(texts))
    return bool(texts[0]) and alone and len(set(written)) == len(written)


class ColumnRoles:
    """Sorts the columns into `keys` (labels, parameters, call path), `metrics` and those that are neither.

    Columns go by their plain names, and `headers` has their spellings. `chosen` names the parameters.
    """

    def __init__(self, cells: Cells, chosen: Sequence[str] | None) -> None:
        self.cells = cells
        self.headers = _plain_names(cells.names)
        self.keys: dict[str, object] = {}
        self.labels: list[str] = []
        self.parameters: list[str] = []
        self.metrics: list[str] = []
        self.repetitions: list[str] = []
        self.tied: list[str] = []  # parameters such as nodes that change only with the ranks
        self.tidy = "value" in self.headers and "metric" in self.headers  # Otherwise each metric has a column.
        self.point_columns = self._point_columns(chosen)

        callpath = cells.find(*CALLPATH_NAMES)
        if callpath and column_key(callpath) != "callpath" and cells.quantity_share[callpath] == 1:
            callpath = None
        self.callpath = callpath
        self.keys["callpath"] = self._names(callpath) if callpath else [WHOLE_PROGRAM] * len(cells)
        if "metric" in self.headers:
            self.keys["metric"] = self._names(self.headers["metric"])
        self._assign_roles(chosen)

    def text(self, name: str) -> list[str]:
        return self.cells.text(self.headers[name])

    def values(self, name: str) -> np.ndarray:
        return self.cells.quantities(self.headers[name], missing=True)[0]

    def varies(self, name: str) -> bool:
        return len(np.unique(np.asarray(self.keys[name]))) > 1

    def _assign_roles(self, chosen: Sequence[str] | None) -> None:
        named = None if chosen is None or self.point_columns else {self.cells.require(name) for name in chosen}
        undecided, origins, counts = [], [], []
        for name, header in self.headers.items():
            if header == self.callpath or name in (*SERIES, "profiled_ranks", *self.point_columns):
                continue
            if named and header in named:
                self._add_parameter(name)
            elif _ORIGIN.fullmatch(column_key(name)):
                origins.append(name)
            elif named and not self.tidy and surely_counts(name):
                counts.append(name)
            elif not self._assign_by_name(name, find_parameters=named is None):
                undecided.append(name)
        self._assign_by_values(undecided)
        for name in counts:  # A count is no metric, even if it isn't chosen.
            if self._separates(self.text(name)):
                self._add_label(name)
        for name in origins:
            self._assign_origin(name)
        if named is None and not self.tidy:
            others = [name for name in self.parameters if counted(name) and name != rank_column(self.parameters)]
            points = pd.DataFrame({name: self.keys[name] for name in self.parameters})
            self.tied = tied_to_ranks(points, others)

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
            word = f"{word}s" if match[3] and match[2] == "1" and surely_counts(f"{word}s") else word  # as "1 node"
            if not word or "=" in name or is_parameter_name(word):
                points[name] = (word or (chosen[0] if chosen else "ranks"), float(match[2]))
        words = {word for word, _ in points.values()}
        if len(points) < 2 or len(words) > 1 or words & set(self.headers):
            return {}
        if not chosen and all(numeral(name) for name in points):
            self.cells.warn("took the header's numbers for ranks; write n=8 for another parameter")
        return points

    def _assign_by_name(self, name: str, *, find_parameters: bool) -> bool:
        """Give a column its role, and return False if its name and type do not tell it."""
        header, key = self.headers[name], column_key(name)
        share = (self.cells.numeric_share if self.tidy else self.cells.quantity_share)[header]
        texts = self.cells.text(header)
        # A slip in a column of ranks is reported with its line, and does not turn the column into a label.
        is_ranks = surely_counts(name) and rank_column([name]) and (key == "ranks" or (share and not self.tidy))
        if _REPETITION_NUMBER.fullmatch(key) or (key == "rank" and "0" in texts):
            self.repetitions.append(name)
        elif _NOTE.fullmatch(key) or (not self.tidy and _WIDE_NOTE.fullmatch(key)):
            pass
        elif key == "value" or (any(texts) and REPETITION_COLUMN.fullmatch(key)):
            self.metrics.append(name)
        elif find_parameters and (is_ranks or (not self.tidy and is_parameter_name(name) and share > 0.5)):
            self._add_parameter(name)
        elif not any(texts):
            pass
        elif not self.tidy and names_a_metric(name) and any(map(_looks_measured, set(texts))):
            self.metrics.append(name)
        elif share <= 0.5 or (self.tidy and (share < 1 or MISSING & {text.lower() for text in texts})):
            if share > 0.5:
                self.cells.warn(f"column {header!r} is not all numbers, so it is taken as a label")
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
        header = self.headers[name]
        self.keys[name] = values = self.cells.quantities(header)[0]
        if self.cells.quantity_share[header] < 1 and len(set(self.text(name))) > len(set(values)):
            self.cells.numbers(header)  # which refuses the remark that alone tells 64 (SMT) from 64
        self.parameters.append(name)
        check_parameters(self.cells.source, self.parameters)

    def _add_label(self, name: str) -> None:
        texts = self.text(name)
        if not self.tidy and _heads_blocks(texts):
            self.cells.warn(f"took each empty cell of {self.headers[name]!r} to repeat the one above it")
            texts = pd.Series(texts).mask(lambda column: column == "").ffill().tolist()
        self.keys[name] = texts
        self.labels.append(name)
        if len(self.labels) > MAX_PARAMETERS:
            raise InputError(f"{self.cells.source} has more than the limit of {MAX_PARAMETERS} columns of text")

    def _assign_by_values(self, names: list[str]) -> None:
        """A column whose name does not tell is a metric, unless its values look like those of a setting."""
        columns = {name: self.values(name) for name in names}
        is_whole = {name: bool(np.all(column == np.round(column))) for name, column in columns.items()}
        is_count = {name: bool(counted(name) and is_whole[name] and columns[name].min() > 0) for name in names}
        has_named_metric, guessed = bool(self.metrics), []
        groups = self.groups() if names else np.array([])
        for position, name in enumerate(sorted(names, key=lambda name: (not is_count[name], not is_whole[name]))):
            column = columns[name]
            leaves_a_metric = self.metrics or self.point_columns or position < len(names) - 1
            if (leaves_a_metric and np.isfinite(column).all()) and (
                (has_named_metric and is_count[name]) or self._is_setting(column, groups, has_named_metric)
            ):
                self._add_parameter(name)
                guessed += [name] if self.varies(name) and not is_count[name] else []
                groups = self.groups()
            else:
                self.metrics.append(name)
        if guessed and self.metrics != ["value"]:
            self.cells.warn(
                f"taken as parameters, going by their values: {', '.join(guessed)}; --parameters names others"
            )

    def _is_setting(self, column: np.ndarray, groups: np.ndarray, has_named_metric: bool) -> bool:
        """`groups` numbers the rows that nothing tells apart so far."""
        distinct, spread = len(np.unique(column)), spread_within(groups, column)
        if distinct == 1 < len(column):  # In a profile, or where it is 0, a constant may well have been measured.
            return has_named_metric and not self.callpath and len(column) > 2 and bool(column[0])
        if not (self.point_columns or any(map(self.varies, self.parameters))):  # The table needs a parameter.
            return spread > 1 or not (self.callpath or self.parameters)
        if np.any(column != np.round(column)):  # Only a setting has the same values at every point.
            pairs = len(set(zip(groups.tolist(), column.tolist(), strict=True)))
            return has_named_metric and pairs == distinct * (groups.max() + 1)
        few_values = 2 * distinct <= len(column)
        return "value" in self.metrics or (spread > 1 and few_values) or (spread >= APART and has_named_metric)

    def _assign_origin(self, name: str) -> None:
        """A file or host is a label if each has a curve of its own, and only a note if it names single runs."""
        points = pd.DataFrame({key: self.keys[key] for key in self.parameters} | {name: self.text(name)})
        counts = points.drop_duplicates()[name].value_counts()
        if len(counts) > 1 and (self.point_columns or counts.min() > 1):
            self._add_label(name)

    def _separates(self, column: list[str]) -> bool:
        groups = self.groups().tolist()
        return len(set(zip(groups, column, strict=True))) > len(set(groups))

    def groups(self) -> np.ndarray:
        """For each row, a number that it shares with the rows that have the same keys."""
        return pd.DataFrame(self.keys).groupby(list(self.keys)).ngroup().to_numpy()


def spread_within(groups: np.ndarray, column: np.ndarray) -> float:
    """The usual factor between the values of a group, among the groups in which they differ; 1 if there are none."""
    ends = pd.Series(column).groupby(groups).agg(["min", "max"])
    ends = ends[ends["max"] > ends["min"]]
    return float((ends["max"] / ends["min"]).where(ends["min"] > 0, np.inf).median()) if len(ends) else 1.0
