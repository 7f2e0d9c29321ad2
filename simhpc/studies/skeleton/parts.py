"""Names what a skeleton doesn't have exactly."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from simhpc.formats.recording import NONE, Site
from simhpc.inference import Skeleton
from simhpc.inference.events import STAND_IN
from simhpc.inference.explaining import NO_PEERS
from simhpc.inference.stand_ins import StandIn
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Statement
from simhpc.program.mpi_record import CallPath
from simhpc.studies.skeleton.check import Replay
from simhpc.studies.skeleton.result import FITTED, LEFT_OUT, STOOD_IN, Check, OpenPart, gaps
from simhpc.text import joined


def open_parts(skeleton: Skeleton, replay: Replay) -> list[OpenPart]:
    """What is left out comes first, and then what has the largest share."""
    shares = _shares_of_one_call(skeleton, replay)
    parts = [*_of_statements(skeleton.structure, shares), *_of_stand_ins(skeleton.stand_ins, shares)]
    if not replay.profile:
        parts = [replace(own, share=None) for own in parts]
    for unknown, count in skeleton.structure.runs[-1].recording.unrepresented().items():
        parts.append(OpenPart(str(unknown), LEFT_OUT, "simhpc has no model of it", count, None))
    order = LEFT_OUT, STOOD_IN, FITTED
    return sorted(parts, key=lambda part: (order.index(part.treatment), -(part.share or 0), -part.calls))


def _shares_of_one_call(skeleton: Skeleton, replay: Replay) -> dict[CallPath, float]:
    """Of the time in the replay. Calls that have one path there share its time equally."""
    calls = Counter[CallPath]()
    replaced = {site for own in skeleton.stand_ins for site in (own.site, own.end)}
    for statement in skeleton.structure.statements:
        calls[_path(statement.site)] += 0 if statement.site in replaced else len(statement.rows[-1])
    for stand_in in skeleton.stand_ins:
        for site, times in stand_in.calls.items():
            calls[_path(site)] += times
    shares: dict[CallPath, float] = defaultdict(float)
    if replay.profile and (tree := replay.profile.call_tree) is not None:
        for path, share in zip(tree["path"], tree["exclusive_s"] / tree["exclusive_s"].sum(), strict=True):
            shares[path] = share / max(calls[path], 1)
    return shares


def _of_statements(structure: Structure, shares: Mapping[CallPath, float]) -> Iterator[OpenPart]:
    run, place = structure.runs[-1], structure.place[-1]
    waited = np.bincount(run["wait"][run["wait"] != NONE], minlength=len(place))
    each = np.array([shares[_path(own.site)] for own in structure.statements])[place]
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
    for (site, treatment, reason), statements in found.items():
        rows = np.concatenate([own.rows[-1] for own in statements])
        yield OpenPart(site, treatment, reason, len(rows), float(of_event[rows].sum()))


def _of_stand_ins(stand_ins: Sequence[StandIn], shares: Mapping[CallPath, float]) -> Iterator[OpenPart]:
    for place in dict.fromkeys(str(own.site) for own in stand_ins):
        there = [own for own in stand_ins if str(own.site) == place]
        share = sum(shares[_path(site)] * times for own in there for site, times in own.calls.items())
        yield OpenPart(place, STOOD_IN, NO_PEERS, sum(len(own.sizes) for own in there), share)


def _path(site: Site) -> CallPath:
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
