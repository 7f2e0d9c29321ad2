"""Names what a skeleton doesn't have exactly."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from simhpc.formats.recording import NONE, Site
from simhpc.inference import Skeleton
from simhpc.inference.events import STAND_IN
from simhpc.inference.explaining import NO_PEERS
from simhpc.inference.structure.tree import Statement
from simhpc.studies.skeleton.check import Replay
from simhpc.studies.skeleton.result import FITTED, LEFT_OUT, STOOD_IN, Check, OpenPart, gaps
from simhpc.text import joined


def open_parts(skeleton: Skeleton, replay: Replay) -> list[OpenPart]:
    """The largest share first. Calls that have one path in the replay share its time by their numbers."""
    structure, calls = skeleton.structure, Counter[tuple[str, ...]]()
    paths = [_path(own.site) for own in structure.statements]
    for path, statement in zip(paths, structure.statements, strict=True):
        calls[path] += len(statement.rows[-1])
    tree = replay.profile.call_tree if replay.profile else None
    shares = (
        {} if tree is None else dict(zip(tree["path"], tree["exclusive_s"] / tree["exclusive_s"].sum(), strict=True))
    )

    run, place = structure.runs[-1], structure.place[-1]
    waited = np.bincount(run["wait"][run["wait"] != NONE], minlength=len(place))
    each = np.array([shares.get(path, 0.0) / max(calls[path], 1) for path in paths])[place]
    # A request also has its part of the wait that completes it.
    of_event = each + np.where(run["wait"] == NONE, 0.0, each[run["wait"]] / np.maximum(waited[run["wait"]], 1))
    found: dict[tuple[str, str, str], list[Statement]] = defaultdict(list)
    for statement in structure.statements:
        if statement.failure:
            found[str(statement.site), LEFT_OUT, statement.failure].append(statement)
        elif statement.gaps:
            found[str(statement.site), LEFT_OUT, f"in some iterations, {statement.gaps[0]}"].append(statement)
        elif statement.guesses and statement.method != STAND_IN:
            found[str(statement.site), FITTED, joined(list(dict.fromkeys(statement.guesses)))].append(statement)
    parts = []
    for (site, treatment, reason), statements in found.items():
        rows = np.concatenate([own.rows[-1] for own in statements])
        parts.append(OpenPart(site, treatment, reason, len(rows), float(of_event[rows].sum()) if shares else None))
    for own in skeleton.stand_ins:
        share = sum(shares.get(path, 0.0) for path in set(map(_path, own.sites))) if shares else None
        parts.append(OpenPart(str(own.site), STOOD_IN, NO_PEERS, len(own.sizes), share))
    for unknown, count in run.recording.unrepresented().items():
        parts.append(OpenPart(str(unknown), LEFT_OUT, "simhpc has no model of it", count, None))
    order = LEFT_OUT, STOOD_IN, FITTED
    return sorted(parts, key=lambda part: (order.index(part.treatment), -(part.share or 0), -part.calls))


def _path(site: Site) -> tuple[str, ...]:
    return *site.functions, site.call


def caveats(check: Check, parts: Sequence[OpenPart]) -> list[str]:
    """For those who run the file, and never saw what `skeleton` printed."""
    outcome = "passed its check there" if check.passed else f"missed its check there{check.misses}"
    known = f"this skeleton has only what the program does on up to {check.ranks:,} ranks, and {outcome}"
    return [known, *(f"this skeleton {own}" for own in gaps(parts))]


def notes_on_skeleton(skeleton: Skeleton) -> list[str]:
    structure, notes = skeleton.structure, []
    if skeleton.unused:
        counts = joined([str(ranks) for ranks in skeleton.unused])
        notes.append(f"note: on {counts} ranks the program takes another path, so that is not in the skeleton")
    if structure.rule.recorded:
        notes.append(
            "note: the recorded process grids follow no rule; for another rank count, choose one with --set grid"
        )
    if structure.short_axes:
        notes.append(
            "note: one side of the process grid is at most 2 in every recording, so it is taken to behave like the "
            "others; to be sure, add a recording on more ranks"
        )
    are_powers_of_two = not any(run.ranks & (run.ranks - 1) for run in structure.runs)
    if are_powers_of_two and structure.rule.axes and not skeleton.limits.families:
        notes.append(
            "note: all recorded rank counts are powers of two; the skeleton takes others, though the program may not"
        )
    if len({run.ranks for run in structure.runs}) < 3:
        notes.append("note: many laws pass through two points; add a recording on a third rank count")
    return notes
