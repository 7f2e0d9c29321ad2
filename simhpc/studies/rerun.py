"""Compute a stored result again from its record, and compare. A record is data: it can name only shipped code."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from simhpc import __version__
from simhpc.case import restore_case
from simhpc.case.identity import Identity
from simhpc.case.workload import AnyWorkload
from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.notebook import notebook_view
from simhpc.pics import parse_tree
from simhpc.pics.tree import FUNCTION_MARK, Trees, load_trees
from simhpc.results import folders
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.result import StoredResult
from simhpc.studies.run import run_case, with_what_if
from simhpc.studies.run.changes import Changes
from simhpc.studies.steer import SteerOptions, steer_case
from simhpc.text import printable

NOT_COMPARED = ("wall_s", "warnings")  # endings of keys: the wall clock, and what a reader said of its files
ROUNDING = 1e-9  # relative; another processor may add floats in another order
ABSENT = "(absent)"


SHOWN = 12  # differences
WIDTH = 40  # of each value


class Difference(NamedTuple):
    path: str
    stored: Any
    now: Any


@dataclass(frozen=True)
class RerunResult:
    stored: folders.ResultRecord
    result: Any  # what `run`, `steer`, `predict`, `fit` or `validate` returned
    compared: int
    differences: list[Difference]
    warnings: list[str]

    def __repr__(self) -> str:
        return f"<RerunResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.verdict, table=None if self.same else self.overview(), notes=self.warnings)

    def overview(self) -> tuple[list[str], list[list[str]]]:
        """Headers, and a row for each of the first differences."""
        rows = [[path, printable(old)[:WIDTH], printable(new)[:WIDTH]] for path, old, new in self.differences[:SHOWN]]
        return ["value", "stored", "now"], rows

    @property
    def same(self) -> bool:
        return not self.differences

    @property
    def verdict(self) -> str:
        values = f"{self.compared:,} values of this {self.stored.kind}"
        if self.same:
            return f"Same: all {values} came out as stored."
        return f"Different: {len(self.differences):,} of the {values}."

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.stored.kind,
            "same": self.same,
            "compared": self.compared,
            "differences": [difference._asdict() for difference in self.differences],
            "warnings": self.warnings,
            "result": self.result.to_json(),
        }


@guarding_inputs()
def rerun(
    folder: str | Path, *, workload: AnyWorkload | None = None, trees: Trees = None, progress: Progress = no_progress
) -> RerunResult:
    """Compute the result in `folder` again. A user's own program is not stored, so pass it as `workload`.

    Nor is a tree that is a function. `trees` replace the stored ones.
    """
    stored, path = folders.load(folder), folders.record_path(folder)
    if stored.kind == "compare_tuners":
        raise InputError(f"{path} compares tuners, and a record never holds code; call simhpc.compare_tuners again")
    warnings = []
    if stored.version != __version__:
        warnings.append(f"the result is from simhpc {stored.version}, and this is {__version__}")
    if stored.kind in ("run", "steer"):
        result = _simulate_again(stored, path, workload, trees, progress, warnings)
    elif workload or trees:
        raise InputError(f"{path} is from {stored.kind}, which takes no workload or trees; leave out --workload")
    else:
        with folders.FORMAT.reading(path):
            result = _compute_again(stored, progress)
    with folders.FORMAT.reading(path):
        pairs = list(_leaves(stored.result, json.loads(json.dumps(result.to_json())), ""))
        if not pairs:
            raise ValueError("the stored result is empty")
    differences = [pair for pair in pairs if not _agree(pair.stored, pair.now)]
    return RerunResult(stored, result, len(pairs), differences, warnings)


def _simulate_again(
    stored: folders.ResultRecord,
    path: Path,
    own: AnyWorkload | None,
    own_trees: Trees,
    progress: Progress,
    warnings: list[str],
) -> StoredResult:
    with folders.FORMAT.reading(path):
        identity = Identity.model_validate(stored.inputs)
        options = TypeAdapter(SteerOptions).validate_python(stored.inputs.get("options", {}))
        changes = TypeAdapter[Changes | None](Changes | None).validate_python(stored.inputs.get("what_if"))
        texts = TypeAdapter(list[str]).validate_python(stored.inputs["trees"])
        has_function = any(text.startswith(FUNCTION_MARK) for text in texts)
        numbered = enumerate([] if has_function else texts, start=1)
        stored_trees = [parse_tree(text, f"{path}, tree {number}") for number, text in numbered]
    if has_function and not own_trees:
        raise InputError(f"{path} had a function as a tree, and a record holds no code; pass it to rerun as trees=")
    trees = load_trees(own_trees or stored_trees)
    case = restore_case(identity, str(path), own)
    workload = case.workload
    if own and workload.sha256 != identity.sha256:
        kind = "file" if workload.path else "function"
        warnings.append(f"{workload.path or workload.name} is not the {kind} that made this result: its hash differs")
    result: StoredResult
    if stored.kind == "run":
        measured, explain = stored.inputs.get("measured"), "critical_path" in stored.result
        ran = run_case(case, trees, progress=progress, measured=measured, explain=explain)
        result = with_what_if(ran, changes, None, progress) if changes else ran
    else:
        result = steer_case(case, options, trees, progress=progress)
    if identity.imports and workload.app.imports != identity.imports:
        name = workload.path or workload.name
        warnings.append(f"a module that {name} imports, or a file that it reads, has changed since this result")
    return result


def _compute_again(stored: folders.ResultRecord, progress: Progress) -> StoredResult:
    """These verbs are imported only here, as that takes time."""
    if stored.kind == "fit":
        from simhpc.studies.fit import fit_again

        return fit_again(stored.inputs)
    if stored.kind == "predict":
        from simhpc.studies.predict import predict_again

        return predict_again(stored.inputs, progress)
    from simhpc.studies.validate import validate_again

    return validate_again(stored.inputs, progress)


def _agree(stored: Any, now: Any) -> bool:
    if isinstance(stored, float) and isinstance(now, float):
        return math.isclose(stored, now, rel_tol=ROUNDING)
    return bool(stored == now)


def _leaves(stored: Any, now: Any, path: str) -> Iterator[Difference]:
    """Each stored value beside the new one. Keys that a later release has added are passed over."""
    if isinstance(stored, dict) and isinstance(now, dict):
        for key, value in stored.items():
            if not key.endswith(NOT_COMPARED):
                yield from _leaves(value, now.get(key, ABSENT), f"{path}.{key}" if path else key)
    elif isinstance(stored, list) and isinstance(now, list):
        if len(stored) != len(now):
            yield Difference(f"length of {path}", len(stored), len(now))
        for index, (old, new) in enumerate(zip(stored, now, strict=False)):
            yield from _leaves(old, new, f"{path}[{index}]")
    else:
        yield Difference(path, stored, now)
