"""The finished points of a sweep, kept beside its table until that is whole."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import check_new, read_text, write_atomic
from simhpc.studies.sweep.point import Rows, digest

FORMAT = 1
SUFFIX = ".points"

_OURS = re.compile(r"(point|table)-[0-9a-f]{32}\.json")


class Checkpoint:
    """A file for each point, named by a digest of all its inputs, so that those of other sweeps are never taken."""

    def __init__(self, out: Path, keys: list[str], overwrite: bool) -> None:
        if os.path.isdir(out) or not out.name:
            raise InputError(f"{out} is a folder; --out takes a file, such as {out / 'runs.csv'}")
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out}: a sweep is written as CSV; give a name that ends in .csv")
        self.out, self.folder = out, out.with_name(out.name + SUFFIX)
        self._keys, self._overwrite = keys, overwrite
        check_new(out, self._may_replace())
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep points in {self.folder}: {error.strerror}; choose another --out") from None

    def _point(self, key: str) -> Path:
        return self.folder / f"point-{key}.json"

    def _receipt(self, table: str) -> Path:
        """The mark that this very sweep wrote this very table, and has not finished."""
        return self.folder / f"table-{digest(self._keys)[:16]}{digest(table)[:16]}.json"

    def _may_replace(self) -> bool:
        with suppress(InputError):
            return self._overwrite or self._receipt(read_text(self.out)).exists()
        return False

    def load(self, key: str) -> Rows | None:
        """None for a point that is missing or damaged, which is then simulated."""
        try:
            stored = json.loads(read_text(self._point(key)))
            if stored["format"] == FORMAT and stored["digest"] == digest(key, stored["rows"]):
                return [tuple(row) for row in stored["rows"]]
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        return None

    def keep(self, key: str, rows: Rows) -> None:
        text = json.dumps({"format": FORMAT, "digest": digest(key, rows), "rows": rows})
        write_atomic(self._point(key), text + "\n", overwrite=True)

    def write(self, table: str) -> None:
        replace = self._may_replace()
        check_new(self.out, replace)
        write_atomic(self._receipt(table), json.dumps({"format": FORMAT}) + "\n", overwrite=True)
        write_atomic(self.out, table, overwrite=replace)

    def others(self) -> int:
        """How many of the points there are of other inputs or versions."""
        return len(set(self.folder.glob("point-*.json")) - set(map(self._point, self._keys)))

    def clear(self) -> None:
        """Forget this sweep, and when asked to overwrite, any other. Files that aren't ours stay."""
        own = [*self.folder.glob(f"table-{digest(self._keys)[:16]}*.json"), *map(self._point, self._keys)]
        for path in list(self.folder.glob("*.json")) if self._overwrite else own:
            if _OURS.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(OSError):  # it goes only if it is empty
            self.folder.rmdir()
