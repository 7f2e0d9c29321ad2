"""From recordings of a program at several rank counts to a workload for any. See docs/reference/skeleton.md.

events -> grid -> structure (statements and loops) -> laws -> links -> work -> writing

Where the peers follow no rule, those events are replaced by a stand-in, and it begins again.
"""

import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from types import SimpleNamespace
from typing import Any

from simhpc.errors import InputError
from simhpc.formats.recording import Recording
from simhpc.inference.events import SENDS, Action, Events, events_of
from simhpc.inference.laws import RANKS
from simhpc.inference.laws.cells import cells_law
from simhpc.inference.laws.symmetry import turn_back_on_short_axes
from simhpc.inference.limits import Limits, limits_of
from simhpc.inference.links import Links
from simhpc.inference.search import best_explainer
from simhpc.inference.stand_ins import StandIn, irregular_exchanges, with_stand_ins
from simhpc.inference.stand_ins.fitting import add_laws
from simhpc.inference.structure import Structure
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
    unused: list[int]  # the rank counts of recordings that take another path
    stand_ins: Sequence[StandIn]

    def program(self, ranks: int, size: float | None = None) -> MpiProgram:
        return _recorded(self.text, ranks, size)


def infer(recordings: Sequence[Recording]) -> Skeleton:
    ordered = sorted(recordings, key=lambda own: (own.ranks, own.size or 0))
    runs, actions = events_of(ordered)
    stand_ins: list[StandIn] = []
    while True:
        skeleton = _found(runs, actions, stand_ins)
        if not (irregular := irregular_exchanges(skeleton.structure, runs, actions)):
            return skeleton
        runs, actions = with_stand_ins(runs, actions, irregular)
        stand_ins += irregular


def _found(runs: Sequence[Events], actions: Sequence[Action], stand_ins: Sequence[StandIn]) -> Skeleton:
    explainer = best_explainer(runs, actions)
    structure, observer = explainer.structure, explainer.observer
    turn_back_on_short_axes(structure.exchanges, structure.short_axes)
    for stand_in in stand_ins:
        add_laws(stand_in, observer)
    links = Links(structure)
    links.add_tags(explainer.tags)
    structure.body[:] = _branched(structure.body, ())
    sizes = [own.laws.get("nbytes", "") for own in structure.statements if own.method in SENDS and not own.guesses]
    cells = cells_law(sizes, observer.axes or [RANKS], observer.scopes)
    add_work(structure, observer, cells)
    links.wait_for_the_forgotten()
    unused = sorted({run.ranks for run in runs} - {run.ranks for run in structure.runs})
    limits = limits_of(structure, fewest=unused[-1] + 1 if unused else 1)
    may_have_steps = bool(explainer.main and not links.passes_over(explainer.main))
    while True:
        source = write(structure, links.pending(), explainer.teams, limits, cells, may_have_steps)
        if not (culprits := _culprits(source, structure, limits)):
            return Skeleton(source.text, structure, limits, unused, stand_ins)
        for statement in culprits:
            structure.leave_out(statement, "its rules don't fit those of its partners")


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
    """The statements that keep the workload from running on the recorded rank counts, or on some that are larger."""
    largest = structure.runs[-1].recording
    trials = [(run.ranks, run.recording.size) for run in structure.runs]
    trials += [(limits.at_least(times * largest.ranks), largest.size) for times in (2, 8)]
    for ranks, size in trials:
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
