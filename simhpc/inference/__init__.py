"""From recordings of a program at several rank counts to a workload for any. See docs/reference/skeleton.md.

events -> grid -> structure (statements and loops) -> laws -> links -> work -> writing
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from simhpc.errors import InputError
from simhpc.formats.recording import Recording, Site
from simhpc.inference.events import RECEIVES, SENDS, Action, Events, events_of
from simhpc.inference.explaining import Explainer
from simhpc.inference.grids import grid_rules
from simhpc.inference.limits import Limits, limits_of
from simhpc.inference.links import Links
from simhpc.inference.structure import Structure, find_structure
from simhpc.inference.structure.tree import Branch, Loop, Part, Statement, statements_in
from simhpc.inference.work import add_work
from simhpc.inference.writing import Source, write
from simhpc.program.mpi import record
from simhpc.program.mpi_record import MpiProgram

FILE = "skeleton.py"


@dataclass(frozen=True, eq=False)
class Skeleton:
    text: str
    structure: Structure
    limits: Limits
    unused: list[int] = field(default_factory=list)  # the rank counts of recordings that take another path

    def program(self, ranks: int, size: float | None = None) -> MpiProgram:
        return _recorded(self.text, ranks, size)


def infer(recordings: Sequence[Recording]) -> Skeleton:
    ordered = sorted(recordings, key=lambda own: (own.ranks, own.size or 0))
    runs, actions = events_of(ordered)
    explainer = _best_explainer(runs, actions)
    structure = explainer.structure
    links = Links(structure)
    links.leave_out_partners()
    links.add_tags(explainer.tags)
    structure.body[:] = _branched(structure.body, ())
    add_work(structure, explainer.observer)
    links.wait_for_the_forgotten()
    unused = sorted({run.ranks for run in runs} - {run.ranks for run in structure.runs})
    limits = limits_of(structure, fewest=unused[-1] + 1 if unused else 1)
    may_have_steps = bool(explainer.main and not links.passes_over(explainer.main))
    while True:
        source = write(structure, links.pending(), explainer.teams, limits, may_have_steps)
        if not (culprits := _culprits(source, structure, limits)):
            return Skeleton(source.text, structure, limits, unused)
        for statement in culprits:
            statement.failure = "its rules don't fit those of its partners"
        links.leave_out_partners()


def _best_explainer(runs: Sequence[Events], actions: Sequence[Action]) -> Explainer:
    """If something stays open, the loops are cut up. Then it is tried without the smallest recordings, on which a
    program may take another path."""
    counts = sorted({run.ranks for run in runs})
    best = _on_best_grid(runs, actions, cut=False)
    for fewest, cut in (0, True), *((ranks, False) for ranks in counts[1:-1][:2]):
        if best[0].lost:
            others = _on_best_grid([run for run in runs if run.ranks >= fewest], actions, cut=cut)
            best = others if others[0].lost < best[0].lost / 2 else best
    for explainer in best:
        explainer.explain_amounts()
        if not explainer.guessed:
            return explainer
    return min(best, key=lambda explainer: explainer.guessed)


def _on_best_grid(runs: Sequence[Events], actions: Sequence[Action], *, cut: bool) -> list[Explainer]:
    """Those that leave out the least, the likeliest first."""
    best: list[Explainer] = []
    for rule in grid_rules(runs):
        explainer = Explainer(find_structure(runs, actions, rule, cut=cut))
        explainer.explain_pattern()
        if rule.axes and (sites := _unexplained_exchanges(explainer.structure)):
            by_axis = Explainer(find_structure(runs, actions, rule, cut=cut, by_axis=sites))
            by_axis.explain_pattern()
            explainer = by_axis if by_axis.lost < explainer.lost / 2 else explainer
        if not best or explainer.lost <= best[0].lost:
            best = [*(own for own in best if own.lost == explainer.lost), explainer]
        if not explainer.lost and not explainer.guessed:
            explainer.explain_amounts()
            if not explainer.guessed:
                return [explainer]
    return best


def _unexplained_exchanges(structure: Structure) -> set[Site]:
    """The sends and receives of the innermost loops in which one follows no rule."""
    loops = {own.loops[-1] for own in structure.statements if own.loops and (own.failure or own.gaps)}
    return {own.site for own in statements_in(list(loops)) if own.method in (*SENDS, *RECEIVES)}


def _branched(body: Sequence[Part], known: tuple[str, ...], indices: tuple[str, ...] = ()) -> list[Part]:
    """Parts in a row that have one condition get one `if`."""

    def condition(part: Part) -> str:
        first, *others = statements_in([part])
        shared = (own for own in first.when if own not in known and all(own in other.when for other in others))
        return next((own for own in shared if any(re.search(rf"\b{index}\b", own) for index in indices)), "")

    parts: list[Part] = []
    for test, group in groupby(body, condition):
        if test:
            parts.append(Branch(_branched(list(group), (*known, test), indices), test))
            continue
        for part in group:
            if isinstance(part, Loop):
                part.body = _branched(part.body, known, (*indices, part.index))
            parts.append(part)
    return parts


def _recorded(text: str, ranks: int, size: float | None) -> MpiProgram:
    names: dict[str, Any] = {}
    exec(compile(text, FILE, "exec"), names)
    settings = SimpleNamespace(**names["SETTINGS"] | ({"size": int(size)} if size else {}))
    return record(names["mpi"], settings, ranks)


def _culprits(source: Source, structure: Structure, limits: Limits) -> list[Statement]:
    """The statements that keep the workload from running on the recorded rank counts, or on one that is larger."""
    largest = structure.runs[-1].recording
    trials = [(run.ranks, run.recording.size) for run in structure.runs]
    for ranks, size in *trials, (limits.at_least(2 * largest.ranks), largest.size):
        try:
            _recorded(source.text, ranks, size)
        except InputError as error:
            if ranks > largest.ranks and FILE not in str(error):
                break  # all its messages are paired, but the problem is too small for so many
            for line in _lines_of(error):
                if culprits := [own for own in source.statements[line] if not own.failure]:
                    return culprits
            raise
    return []


def _lines_of(error: InputError) -> Iterator[int]:
    yield from map(int, re.findall(rf"{FILE}, line (\d+)", str(error)))
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    yield from (line for frame, line in frames if frame.f_code.co_filename == FILE)
