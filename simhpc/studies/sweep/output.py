"""A sweep's table, and the finished points that are kept beside it until the table is whole."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from simhpc.errors import InputError
from simhpc.files import check_new, read_text, write_atomic
from simhpc.guard import apart, note_inputs
from simhpc.results.checkpoint import Checkpoint
from simhpc.results.documents import digest
from simhpc.results.outputs import check_outputs
from simhpc.studies.sweep.plan import SweepPlan
from simhpc.studies.sweep.point import MeasuredPoint, Rows

SUFFIX = ".points"

_ROWS = TypeAdapter(Rows)
_OUR_FILES = re.compile(r"(point|table)-[0-9a-f]{32}\.json")


class SweepOutput:
    """Each point has a checkpoint that is named by its digest, so those of other sweeps are never taken."""

    def __init__(self, table: Path, plan: SweepPlan, overwrite: bool) -> None:
        if os.path.isdir(table) or not table.name:
            raise InputError(f"{table} is a folder; --out takes a file, such as {table / 'runs.csv'}")
        if table.suffix.lower() != ".csv":
            raise InputError(f"--out {table}: a sweep is written as CSV; give a name that ends in .csv")
        self.table, self.folder = table, table.with_name(table.name + SUFFIX)
        digests, self._points = [point.digest for point in plan.points], plan.points
        self._overwrite, self._receipt_prefix = overwrite, f"table-{digest(digests)[:16]}"
        self._paths = [self.folder / f"point-{point}.json" for point in digests]
        self._checkpoints = [
            Checkpoint(path, "sweep point", _ROWS, point.digest, point.home)
            for path, point in zip(self._paths, plan.points, strict=True)
        ]
        check_outputs([table], self._may_replace(), updated=[self._paths[0]])

    def load(self, index: int) -> Rows | None:
        """None for a point that is missing, outdated or damaged, which is then simulated."""
        checkpoint = self._checkpoints[index]
        with suppress(InputError):
            checkpoint.load()
        return checkpoint.values[-1] if checkpoint.values else None

    def keep(self, index: int, point: MeasuredPoint) -> None:
        note_inputs(self._points[index].home / name for name in point.files)  # a worker has read them
        self._checkpoints[index].add(point.rows, point.files)

    def write_table(self, text: str) -> None:
        replace = self._may_replace()
        check_new(self.table, replace)
        write_atomic(self._receipt(text), "{}\n", overwrite=True)
        write_atomic(self.table, text, overwrite=replace)

    def other_points(self) -> int:
        return len(set(self.folder.glob("point-*.json")) - set(self._paths))

    def clear(self) -> None:
        """Forget this sweep, and when asked to overwrite, any other. Files that aren't ours stay."""
        if self._overwrite:
            paths = [path for path in self.folder.glob("*.json") if _OUR_FILES.fullmatch(path.name)]
        else:
            paths = [*self.folder.glob(f"{self._receipt_prefix}*.json"), *self._paths]
        for path in paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # it goes only if it is empty
            self.folder.rmdir()

    def _receipt(self, text: str) -> Path:
        """The mark that this very sweep wrote this very table, and has not finished."""
        return self.folder / f"{self._receipt_prefix}{digest(text)[:16]}.json"

    @apart()
    def _may_replace(self) -> bool:
        if self._overwrite:
            return True
        try:
            return self._receipt(read_text(self.table)).exists()
        except InputError:
            return False
