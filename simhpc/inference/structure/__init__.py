"""Finds the statements and the loops of a program, and gives each event its statement and its iteration."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np

from simhpc.formats.recording import Site
from simhpc.inference.arrays import Integers, changes, counted_within, distinct, numbered, rows_of_each
from simhpc.inference.events import RECEIVES, SENDS, Action, Events, doing
from simhpc.inference.grids import GridRule
from simhpc.inference.structure.neighbors import (
    axes,
    calls_by_rank,
    directions,
    in_order_of_direction,
    may_change_places,
)
from simhpc.inference.structure.nesting import Nesting
from simhpc.inference.structure.order import behaviours, loop_spans, program_order
from simhpc.inference.structure.tree import Part, Statement

PARTNER_FAILED = "its partner is left out"


@dataclass(frozen=True, eq=False)
class Structure:
    runs: Sequence[Events]  # the largest last
    rule: GridRule
    body: list[Part]
    statements: list[Statement]  # in the program's order
    place: list[Integers]  # in each recording: the statement of each event
    iteration: list[list[Integers]]  # in each recording, for each depth: the iteration of each event
    behaviours: int  # the groups of ranks that behave alike, in the largest recording

    @cached_property
    def short_axes(self) -> list[int]:
        """Those that have at most two ranks in the recordings, and would have more on more ranks."""
        lengths = zip(*(self.rule.dims(run.ranks) for run in self.runs), strict=True)
        if not self.rule.axes:
            return []
        return [axis for axis, own in enumerate(lengths) if max(own) == 2 and not self.rule.fixed[axis]]

    @cached_property
    def exchanges(self) -> list[list[Statement]]:
        """The groups of statements that exchange messages only with each other."""
        messages = nx.Graph()
        for run, place in zip(self.runs, self.place, strict=True):
            messages.add_edges_from(distinct(*(place[ends] for ends in run.paired)))
        return [[self.statements[place] for place in sorted(own)] for own in nx.connected_components(messages)]

    def leave_out(self, statement: Statement, reason: str) -> None:
        """With all that it exchanges messages with."""
        statement.failure = reason
        for partner in next((own for own in self.exchanges if statement in own), []):
            partner.failure = partner.failure or PARTNER_FAILED


class Layout:
    """The statements in their order, with the spans of the loops. Events with equal `keys` are one statement."""

    def __init__(self, runs: Sequence[Events], *keys: Sequence[Integers]) -> None:
        columns = [np.concatenate([run["action"] for run in runs]), *map(np.concatenate, keys)]
        _, first, number = np.unique(numbered(*columns), return_index=True, return_inverse=True)
        numbers = np.split(number, np.cumsum([len(run.table) for run in runs])[:-1])
        kinds = [behaviours(run["rank"], own) for run, own in zip(runs, numbers, strict=True)]
        order = program_order(set().union(*kinds))
        place = np.argsort(order)
        self.actions: Integers = columns[0][first[order]]
        self.places = [place[own] for own in numbers]
        self.spans = loop_spans(set().union(*kinds), place.tolist())
        self.behaviours = len(kinds[-1])


@dataclass(frozen=True)
class Reading:
    """The calls alone don't say which of them are one statement, so several answers are tried."""

    rule: GridRule
    cut: bool = False  # whether each loop is cut in two at a call that it makes only once, as after warming up
    by_axis: frozenset[Site] = frozenset()  # these get a statement for each axis, as short axes may be special
    whole: frozenset[Site] = frozenset()  # these get none for each direction, as in a sweep that turns round
    by_direction: frozenset[Site] = frozenset()  # these go through a list of neighbours, whose order doesn't matter


def find_structure(runs: Sequence[Events], actions: Sequence[Action], reading: Reading) -> Structure:
    rule = reading.rule
    if reading.by_direction:
        is_listed = np.array([own.site in reading.by_direction for own in actions])
        runs = [in_order_of_direction(run, rule, is_listed & may_change_places(actions, is_listed)) for run in runs]
    is_by_axis = np.array([own.site in reading.by_axis for own in actions])
    may_split = doing(actions, (*SENDS, *RECEIVES)) & [own.site not in reading.whole for own in actions]
    keys = directions(runs, rule, may_split), axes(runs, rule, is_by_axis)
    layout = Layout(runs, *keys)
    if phases := _phases(runs, layout, reading.cut):
        layout = Layout(runs, *keys, phases)
    rows = zip(*(rows_of_each(own, len(layout.actions)) for own in layout.places), strict=True)
    statements = [
        Statement(actions[action].site, actions[action].method, list(own))
        for action, own in zip(layout.actions, rows, strict=True)
    ]
    nesting = Nesting(runs, layout.places, statements)
    body = nesting.body(layout.spans)
    return Structure(runs, rule, body, statements, layout.places, nesting.iteration, layout.behaviours)


def _phases(runs: Sequence[Events], layout: Layout, always: bool) -> list[Integers] | None:
    """A loop that does something else each time, as one that reads commands, is written out.

    It is cut at the statements that each rank runs once, if that repeats few of its others.
    """
    count = len(layout.actions)
    is_once = np.all(
        [(calls_by_rank(run, place, count) == 1).all(axis=1) for run, place in zip(runs, layout.places, strict=True)],
        axis=0,
    )
    phases = [
        counted_within(is_once[place], changes(run["rank"])) for run, place in zip(runs, layout.places, strict=True)
    ]
    copies = np.bincount([place for place, _ in distinct(np.concatenate(layout.places), np.concatenate(phases))])
    is_cut = np.zeros(count, bool)
    for span in layout.spans:
        own = copies[span.first : span.last + 1]
        is_cut[span.first : span.last + 1] = own.mean() > 1 and (
            always or (own.mean() < 1.5 and np.mean(own > 1) < 0.25)
        )
    return [own * is_cut[place] for own, place in zip(phases, layout.places, strict=True)] if is_cut.any() else None
