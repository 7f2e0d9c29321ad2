"""Reading back what `sweep` wrote: its table, or what its `--json` printed. See docs/reference/sweeps.md."""

import json
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.recognition import format_of
from simhpc.formats.tables.read import LIMIT_MB, read_cells

RUN = "(run)"  # the call path of the whole run, whose metrics no function has
IDLE = "(idle and overhead)"  # the time outside every function
ROW_COLUMNS = ("callpath", "metric", "value")


class StoredPoint(NamedTuple):
    labels: dict[str, Any]  # its size and settings; those that are numbers are floats
    run: dict[str, float]  # the metrics of the whole run
    work_s: float  # of a mean rank, in the program's own functions


class StoredSweep(NamedTuple):
    title: str
    points: list[StoredPoint]  # in the order of the table
    notes: list[str]


def is_sweep(path: str | Path) -> bool:
    """Any table is taken for one, so that its reader says what it lacks."""
    return os.path.isfile(path) and format_of(Path(path), "report") in ("sweep", "table", "workbook")


def read_sweep(path: Path) -> StoredSweep:
    title, notes = path.name, []
    try:
        if format_of(path, "report") == "sweep":
            printed = json.loads(read_text(path, LIMIT_MB))
            rows, title = printed["table"], f"{printed['workload']} on {printed['machine']}"
            notes = [*filter(None, [printed.get("calibration", {}).get("note"), *printed["warnings"]])]
        else:
            rows = _table_rows(path)
        points = _points(rows)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is a damaged sweep; restore it, or sweep again") from None
    if not points:
        raise InputError(
            f"{path} has no run_time of {RUN}, as a sweep's points have; give other tables to `simhpc fit`"
        )
    return StoredSweep(re.sub(r"[^\s,]*/", "", title), points, notes)


def _table_rows(path: Path) -> list[dict[str, Any]]:
    cells = read_cells(path)
    if not {"ranks", *ROW_COLUMNS} <= set(cells.names):
        raise InputError(f"{path} is a table, but not one that `simhpc sweep` wrote; give it to `simhpc fit`")
    columns = {name: cells.text(name) for name in cells.names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _points(rows: list[dict[str, Any]]) -> list[StoredPoint]:
    names = [name for name in rows[0] if name not in ROW_COLUMNS] if rows else []
    runs: dict[tuple[Any, ...], dict[str, float]] = {}
    work: dict[tuple[Any, ...], float] = {}
    for row in rows:
        cells, callpath, value = tuple(row[name] for name in names), row["callpath"], float(row["value"])
        if not 0 <= value < math.inf:
            raise ValueError
        if callpath == RUN:
            runs.setdefault(cells, {})[row["metric"]] = value
        elif row["metric"] == "time" and callpath != IDLE and not callpath.startswith("MPI_"):
            work[cells] = work.get(cells, 0.0) + value
    finished = [cells for cells, run in runs.items() if run.get("run_time")]
    columns = [_typed([cells[place] for cells in finished]) for place in range(len(names))]
    points = [
        StoredPoint(dict(zip(names, labels, strict=True)), runs[cells], work.get(cells, 0.0))
        for cells, *labels in zip(finished, *columns, strict=True)
    ]
    if not all(point.labels["ranks"] >= 1 and point.labels.get("nodes", 1) >= 1 for point in points):
        raise ValueError
    return points


def _typed(cells: list[Any]) -> list[Any]:
    """All numbers, or all text."""
    try:
        numbers = [float(cell) for cell in cells]
    except ValueError:
        numbers = [math.nan]
    return numbers if all(map(math.isfinite, numbers)) else [str(cell) for cell in cells]
