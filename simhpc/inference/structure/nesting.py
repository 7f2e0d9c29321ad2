"""Cuts each rank's events into the iterations of the loops, so that all ranks count them alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pandas.util import hash_array

from simhpc.formats.recording import NONE
from simhpc.inference.arrays import Integers, changes, counted_within, distinct, numbered, sums
from simhpc.inference.events import Events
from simhpc.inference.structure.order import Span
from simhpc.inference.structure.tree import Loop, Part, Statement, statements_in

DEEPEST = 6  # loops within those are merged with the one around them
MOST_CATCH_UPS = 30
LONGEST_SWITCH = 4  # iterations of a loop that has other statements in each, as one over the axes may


@dataclass(frozen=True, eq=False)
class Passage:
    """The events of one recording in one loop. A visit is one rank's way through it, from its start to its end."""

    run: Events
    rows: Integers
    place: Integers
    outer: list[Integers]  # the iteration of each loop around it

    def is_in(self, span: Span) -> NDArray[np.bool_]:
        return (span.first <= self.place) & (self.place <= span.last)

    def within(self, span: Span, *iterations: Integers) -> "Passage":
        inside = self.is_in(span)
        return Passage(
            self.run, self.rows[inside], self.place[inside], [own[inside] for own in (*self.outer, *iterations)]
        )

    @cached_property
    def starts(self) -> NDArray[np.bool_]:
        return changes(self.run["rank"][self.rows], *self.outer)

    @cached_property
    def visit(self) -> Integers:
        return np.cumsum(self.starts) - 1

    def iterations(self, span: Span) -> Integers:
        """An iteration begins with each step back that doesn't stay within an inner loop."""
        inner = -1 - np.arange(span.first, span.last + 1)
        for number, own in enumerate(span.inner):
            inner[own.first - span.first : own.last + 1 - span.first] = number
        owner = inner[self.place - span.first]
        is_inner = (owner >= 0) & (owner == np.roll(owner, 1))
        return counted_within((self.place <= np.roll(self.place, 1)) & ~is_inner, self.starts)

    def trips(self, iteration: Integers, shape: Sequence[int] | None = None) -> Integers:
        """Of the rank that has the most, for each iteration of the loops around."""
        shape = [own.max(initial=-1) + 1 for own in self.outer] if shape is None else shape
        most = np.zeros(shape, np.int64)
        ends = np.flatnonzero(np.roll(self.starts, -1))
        if len(ends):
            outer = np.ravel_multi_index([own[ends] for own in self.outer], shape) if shape else ends * 0
            np.maximum.at(most.reshape(-1), outer, iteration[ends] + 1)
        return most

    def is_ragged(self, iteration: Integers) -> bool:
        """Whether some visits have fewer iterations than others."""
        return len(np.unique(iteration[np.roll(self.starts, -1)])) > 1

    def regrouped(self, iteration: Integers, count: int) -> Integers:
        """A rank that is only in one inner loop never shows where an iteration ends. Its events repeat as often."""
        if count < 2 or not len(iteration):
            return iteration
        length = np.bincount(self.visit)
        turn, each = (
            counted_within(np.ones(len(iteration), bool), self.starts),
            np.maximum(length // count, 1)[self.visit],
        )
        differs = (turn >= each) & (self.place != self.place[np.arange(len(turn)) - each])
        fits = (length % count == 0) & (np.bincount(self.visit, differs | (iteration > 0)) == 0)
        return np.where(fits[self.visit], turn // each, iteration)

    @cached_property
    def distance(self) -> Integers:
        """To each event's peer."""
        peer = np.maximum(self.run["dest"][self.rows], self.run["source"][self.rows]).astype(np.int64)
        return np.where(peer == NONE, 0, abs(peer - self.run["rank"][self.rows]))

    def alignments(self, iteration: Integers) -> list[Integers]:
        """Ranks with fewer iterations, as in a tree, may have the first, the last, or those of their distances."""
        if not len(iteration):
            return [iteration] * 3
        own = np.maximum.reduceat(iteration, np.flatnonzero(self.starts))[self.visit]
        most = self.trips(iteration)[tuple(self.outer)] - 1
        if (own == most).all():
            return [iteration] * 3
        begins = changes(self.visit, iteration)
        distances, level = np.unique_inverse(np.maximum.reduceat(self.distance, np.flatnonzero(begins)))
        steps = np.diff(level)[~self.starts[begins][1:]]
        by_distance = iteration
        if len(distances) <= most.max() + 2 and ((steps > 0).all() or (steps < 0).all()):
            by_distance = (level if (steps > 0).all() else level.max() - level)[np.cumsum(begins) - 1]
        return [iteration, iteration + most - own, by_distance]

    @cached_property
    def messages(self) -> tuple[Integers, Integers]:
        """The sends and the receives of those that stay within one visit to the loop."""
        position = np.full(len(self.run.table), NONE)
        position[self.rows] = np.arange(len(self.rows))
        sent, received = (position[ends] for ends in self.run.paired)
        inside = (sent != NONE) & (received != NONE)
        for own in self.outer if inside.any() else ():
            inside &= own[sent] == own[received]
        return sent[inside], received[inside]

    def is_crossed(self, iteration: Integers) -> bool:
        """Whether a message is received in another iteration than it is sent in."""
        sent, received = self.messages
        return bool((iteration[sent] != iteration[received]).any())

    def by_messages(self, iteration: Integers) -> Integers | None:
        """A rank that sits out an iteration has counted too few. It catches up with each partner, if that can be."""
        sent, received = self.messages
        skipped, most = np.zeros_like(iteration), 2 * len(iteration)
        for _ in range(MOST_CATCH_UPS):
            if not self.is_crossed(aligned := iteration + skipped):
                return aligned
            for one, other in (sent, received), (received, sent):
                skipped[one] = np.maximum(skipped[one], np.minimum(aligned[other], most) - iteration[one])
            skipped = np.maximum.accumulate(skipped + self.visit * (most + 1)) - self.visit * (most + 1)
        return None

    def period(self, iteration: Integers) -> int:
        """After so many iterations the same statements have the same peers and sizes again, or else the same peers.

        Failing that, it is the number of iterations for which the peers stay the same.
        """
        table, count = self.run.table[self.rows], iteration.max(initial=-1) + 1

        def signature(rows: Integers, *columns: Integers) -> NDArray[np.float64]:
            """For each iteration, the sum of a hash of these events."""
            return sums(iteration[rows], hash_array(numbered(*columns)[rows] + 1) >> np.uint64(40), count)

        firsts = np.unique(numbered(iteration, self.place), return_index=True)[1]
        statements = signature(firsts, self.place)
        if len(np.unique(statements)) > 1 and (period := _period(statements, LONGEST_SWITCH)):
            return period
        # A rare call, such as a reduction in every tenth step, must not hide the period of the others.
        regular = np.flatnonzero((np.bincount(self.place[firsts]) == count)[self.place])
        peers = regular, self.place, table["rank"], table["dest"], table["source"], self._team_of(table)
        period = _period(signature(*peers, table["nbytes"]), count) or _period(signature(*peers), count)
        stretch = int(np.gcd.reduce(np.r_[np.flatnonzero(changes(signature(*peers))), count]))
        return period or (stretch if stretch < count else 1)

    def _team_of(self, table: NDArray[Any]) -> Integers:
        """By its members, as a program may make the same communicator again and again."""
        communicators, numbers = self.run.recording.communicators, dict[bytes, int]()
        teams = [numbers.setdefault(own.members.tobytes(), len(numbers)) for own in communicators]
        return np.array([*teams, NONE])[table["communicator"]]


def _period(signature: NDArray[np.float64], longest: int) -> int | None:
    periods = np.flatnonzero(signature[1 : min(len(signature) // 2, longest) + 1] == signature[:1]) + 1
    whole = periods[len(signature) % periods == 0].tolist()
    return next((period for period in whole if (signature[period:] == signature[:-period]).all()), None)


class Nesting:
    def __init__(self, runs: Sequence[Events], places: Sequence[Integers], statements: Sequence[Statement]) -> None:
        self._runs, self._places, self._statements = runs, places, statements
        self.iteration: list[list[Integers]] = [[] for _ in runs]

    def body(self, spans: list[Span]) -> list[Part]:
        whole = [Passage(run, np.arange(len(own)), own, []) for run, own in zip(self._runs, self._places, strict=True)]
        body = self._body(Span(0, len(self._statements) - 1, spans), whole, [() for _ in whole])
        _note_loops(body, ())
        return body

    def _body(self, span: Span, passages: list[Passage], shapes: list[tuple[int, ...]]) -> list[Part]:
        body: list[Part] = []
        place = span.first
        for inner in span.inner:
            body += self._statements[place : inner.first]
            loop = self._loop(inner, [passage.within(inner) for passage in passages], shapes)
            if body and isinstance(before := body[-1], Loop) and self._are_one(before, loop):
                _fuse(before, loop)
            else:
                body.append(loop)
            place = inner.last + 1
        return [*body, *self._statements[place : span.last + 1]]

    def _loop(self, span: Span, passages: list[Passage], shapes: list[tuple[int, ...]]) -> Loop:
        depth = len(shapes[0])
        if depth >= DEEPEST - 1:
            span.inner = []
        aligned = _aligned(passages, _iterations(span, passages))
        levels = _by_period(passages, aligned, DEEPEST - depth)
        return self._nested(span, passages, shapes, levels)

    def _nested(
        self, span: Span, passages: list[Passage], shapes: list[tuple[int, ...]], levels: list[list[Integers]]
    ) -> Loop:
        """`levels` has each event's iteration of this loop, and perhaps of those within it."""
        trips = [own.trips(each, shape) for own, each, shape in zip(passages, levels[0], shapes, strict=True)]
        for columns, own, each in zip(self.iteration, passages, levels[0], strict=True):
            if len(columns) == len(own.outer):
                columns.append(np.zeros(len(own.run.table), np.int64))
            columns[len(own.outer)][own.rows] = each
        passages = [own.within(span, each) for own, each in zip(passages, levels[0], strict=True)]
        shapes = [(*shape, int(own.max(initial=0))) for shape, own in zip(shapes, trips, strict=True)]
        if len(levels) == 1:
            return Loop(self._body(span, passages, shapes), trips)
        before, inner, after = _around_inner_loop(span, passages, levels[1])
        inside = [[each[own.is_in(inner)] for own, each in zip(passages, level, strict=True)] for level in levels[1:]]
        loop = self._nested(inner, [own.within(inner) for own in passages], shapes, inside)
        return Loop([*self._body(before, passages, shapes), loop, *self._body(after, passages, shapes)], trips)

    def _are_one(self, first: Loop, second: Loop) -> bool:
        """The two arms of `if rank % 2` within a loop look like two loops, which no rank is in both of."""
        for number, run in enumerate(self._runs):
            ranks = [
                np.concatenate([run["rank"][own.rows[number]] for own in statements_in([loop])])
                for loop in (first, second)
            ]
            if all(map(len, ranks)) and (
                np.isin(ranks[0], ranks[1]).any() or (first.trips[number] != second.trips[number]).any()
            ):
                return False
        return all(loop.trips[-1].any() for loop in (first, second))


def _fuse(first: Loop, second: Loop) -> None:
    first.body += second.body
    first.trips = [np.maximum(one, other) for one, other in zip(first.trips, second.trips, strict=True)]


def _iterations(span: Span, passages: Sequence[Passage]) -> list[Integers]:
    """A rare call at the end of a loop's body makes the rest look like an inner loop, whose count is irregular."""
    while True:
        iterations = [own.iterations(span) for own in passages]
        counts = [int(each.max(initial=0)) + 1 for each in iterations]
        iterations = [
            own.regrouped(each, count if count > 1 else counts[-1])
            for own, each, count in zip(passages, iterations, counts, strict=True)
        ]
        pairs = list(zip(passages, iterations, strict=True))
        is_ragged = any(own.is_ragged(each) for own, each in pairs)
        # A recording may lack the statements at either end.
        first = max((own.place.min() for own in passages if len(own.place)), default=span.first)
        last = min((own.place.max() for own in passages if len(own.place)), default=span.last)
        ends = [inner for inner in span.inner if is_ragged or inner.first <= first or last <= inner.last]
        if not (false := [inner for inner in ends if any(_is_irregular(inner, *pair) for pair in pairs)]):
            return iterations
        span.inner = [own for inner in span.inner for own in (inner.inner if inner in false else [inner])]


def _aligned(passages: Sequence[Passage], iterations: Sequence[Integers]) -> Sequence[Integers]:
    """Counted from the start, unless another way gives each iteration clearly fewer distances to its peers.

    If that leaves messages between iterations, it is the way that leaves none.
    """
    choices = list(zip(*map(Passage.alignments, passages, iterations), strict=True))
    if all(own is each for choice in choices for own, each in zip(choice, iterations, strict=True)):
        return iterations  # all ranks have as many
    pairs = [
        sum(len(distinct(each, own.distance)) for own, each in zip(passages, choice, strict=True)) for choice in choices
    ]
    best = choices[int(np.argmin([0.8 * pairs[0], *pairs[1:]]))]
    if any(map(Passage.is_crossed, passages, best)):
        paired = [own for own in map(Passage.by_messages, passages, iterations) if own is not None]
        if len(paired) == len(passages) and paired[-1].max(initial=0) <= 1.25 * iterations[-1].max(initial=0):
            return paired
    return best


def _is_irregular(span: Span, outer: Passage, around: Integers) -> bool:
    """Whether its count changes with the loop around it, but for a triangle on all ranks, or else what it does when."""
    passage = outer.within(span, around)
    iteration = passage.iterations(span)
    trips = passage.trips(iteration)
    steps = np.diff(trips)[(trips[..., 1:] > 0) & (trips[..., :-1] > 0)]
    if steps.any():
        return outer.is_ragged(around) or len(np.unique(steps)) > 1 or bool((abs(steps) > 1).any())

    def kinds(*columns: Integers) -> Integers:
        """For each statement."""
        return np.bincount(passage.place[np.unique(numbered(passage.place, *columns), return_index=True)[1]])

    turn = passage.outer[-1]
    return bool(len(steps) and (kinds(turn, iteration) != kinds(turn) * kinds(iteration)).any())


def _by_period(passages: Sequence[Passage], iterations: Sequence[Integers], most: int) -> list[list[Integers]]:
    """A loop that has nothing but another in it looks like one, until its peers repeat. Returns up to `most` levels."""
    counts = [int(each.max(initial=-1)) + 1 for each in iterations]
    if most < 2 or (period := passages[-1].period(iterations[-1])) == 1:
        return [list(iterations)]
    repeats = counts[-1] // period
    periods = [
        max(count // repeats, 1) if count % repeats == 0 and count // repeats % own == 0 else own
        for count, own in zip(counts, map(Passage.period, passages, iterations), strict=True)
    ]
    outer_counts = {count // own for count, own in zip(counts, periods, strict=True) if count}
    if periods != sorted(periods) and len(outer_counts) > 1:
        return [list(iterations)]  # it is chance that some counts have this factor
    outer, inner = zip(*map(np.divmod, iterations, periods), strict=True)
    return [list(outer), *_by_period(passages, inner, most - 1)]


def _around_inner_loop(span: Span, passages: Sequence[Passage], iterations: Sequence[Integers]) -> list[Span]:
    """What only begins the first iteration stands before the loop, and what only ends the last stands after it."""
    pairs = list(zip(passages, iterations, strict=True))
    first = min(int(own.place[each > 0].min(initial=span.last)) for own, each in pairs)
    last = max(int(own.place[each < each.max(initial=0)].max(initial=first)) for own, each in pairs)
    for inner in span.inner:
        if inner.first <= last and first <= inner.last:
            first, last = min(first, inner.first), max(last, inner.last)
    ends = (span.first, first - 1), (first, last), (last + 1, span.last)
    return [Span(start, end, [own for own in span.inner if start <= own.first <= end]) for start, end in ends]


def _note_loops(body: Sequence[Part], around: tuple[Loop, ...]) -> None:
    for part in body:
        if isinstance(part, Loop):
            _note_loops(part.body, (*around, part))
        elif isinstance(part, Statement):
            part.loops = around
