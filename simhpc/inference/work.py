"""Finds where in the program its time is spent.

A recording has only the time between two calls of a rank, and ranks skip different calls. So each such gap is the sum
of the slots between statements that it passes over. The few slots that explain the most become the computations.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.arrays import changes, numbered, occurrences, sums
from simhpc.inference.laws import value_of
from simhpc.inference.laws.cells import CELLS
from simhpc.inference.laws.times import computations
from simhpc.inference.observing import Observer
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Branch, Loop, Part, Statement

Block = Loop | Branch
Floats = NDArray[np.float64]
# A slot is kept if it has this share of all the time, or the second share of one rank's. The rest goes to those nearby.
LEAST_SHARE, LEAST_SHARE_OF_ONE = 0.005, 0.04
LEAST_JITTER, LEAST_COST_OF_JITTER = 0.2, 0.05  # the second is a share of all the time
MOST_SLOTS = 32
REFINEMENTS = 50


@dataclass(frozen=True, eq=False)
class Slot:
    body: list[Part]
    position: int
    blocks: tuple[Block, ...]  # around it, outermost first


@dataclass(frozen=True, eq=False)
class Gaps:
    """The kinds of gap in one recording, each from one statement to another."""

    passed: NDArray[np.bool_]  # by kind and slot
    blocks: list[tuple[Block, ...]]  # that each kind stays within
    seconds: Floats  # by kind and rank
    times: Floats
    wavering: Floats  # by kind: the seconds by which gaps differ from what their rank and their turn suggest


class Slots:
    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self.all: list[Slot] = []
        self._blocks: dict[Statement, tuple[Block, ...]] = {}
        self._after: dict[Statement, int] = {}  # the slot that follows
        self._inside: dict[Block, range] = {}
        self._add(structure.body, ())
        self._reach = {blocks: self._reached(blocks) for blocks in set(self._blocks.values())}

    def _add(self, body: list[Part], blocks: tuple[Block, ...]) -> None:
        for position, part in enumerate(body):
            self.all.append(Slot(body, position, blocks))
            if isinstance(part, Statement):
                self._blocks[part], self._after[part] = blocks, len(self.all)
            elif isinstance(part, Block):
                first = len(self.all)
                self._add(part.body, (*blocks, part))
                self._inside[part] = range(first, len(self.all))
        self.all.append(Slot(body, len(body), blocks))

    def _reached(self, blocks: tuple[Block, ...]) -> NDArray[np.bool_]:
        return np.array([slot.blocks == blocks[: len(slot.blocks)] for slot in self.all])

    def gaps(self, number: int) -> Gaps:
        run, place = self._structure.runs[number], self._structure.place[number]
        rows = np.flatnonzero(~changes(run["rank"]))
        together, is_same = np.zeros(len(rows), np.int64), np.ones(len(rows), bool)
        for iteration in self._structure.iteration[number]:
            is_same &= iteration[rows] == iteration[rows - 1]
            together += is_same
        _, first, kind = np.unique(
            numbered(place[rows - 1], place[rows], together), return_index=True, return_inverse=True
        )
        passed, within = np.zeros((len(first), len(self.all)), bool), []
        for own, row, depth in zip(passed, rows[first], together[first], strict=True):
            before, after = (self._structure.statements[place[each]] for each in (row - 1, row))
            leaving, entering = self._reach[self._blocks[before]], self._reach[self._blocks[after]]
            start, end = self._after[before], self._after[after]
            if depth < len(before.loops) and before.loops[depth] in after.loops:  # it begins another iteration
                loop = self._inside[before.loops[depth]]
                own[start : loop.stop] = leaving[start : loop.stop]
                own[loop.start : end] |= entering[loop.start : end]
            else:
                own[start:end] = (leaving | entering)[start:end]
            within.append(tuple(takewhile(self._blocks[after].__contains__, self._blocks[before])))
        cell, cells = kind * run.ranks + run["rank"][rows], len(first) * run.ranks
        seconds, times = (sums(cell, own, cells).reshape(-1, run.ranks) for own in (run["seconds"][rows], rows > 0))
        off = run["seconds"][rows] - seconds.ravel()[cell] / times.ravel()[cell]
        turn = np.unique_inverse(numbered(kind, occurrences(cell)))[1]
        off -= (np.bincount(turn, off) / np.bincount(turn))[turn]
        return Gaps(passed, within, seconds, times, sums(kind, abs(off), len(first)))


def add_work(structure: Structure, observer: Observer, cells: str | None) -> None:
    """`cells` is the law of the size of a rank's block, if that is known."""
    known = [scope | ({CELLS: value_of(cells, scope)} if cells else {}) for scope in observer.scopes]
    slots = Slots(structure)
    gaps = [slots.gaps(number) for number in range(len(structure.runs))]
    if not (weights := _chosen(gaps[-1], slots.all)):
        return
    chosen = [slots.all[slot] for slot in weights]
    seconds = [_shared_out(own, weights, chosen) for own in gaps]
    # It must show in two recordings, as a busy host also makes times waver.
    jitters = np.min([_jitters(own, weights) for own in gaps[-2:]], axis=0)
    for place in np.argsort(list(weights))[::-1]:  # from the end, so that the positions hold
        slot = chosen[place]
        passes = observer.passes(slot.blocks)
        seen = [number for number, times in enumerate(passes) if times]
        scopes = [known[number] for number in seen]
        loops = [block for block in slot.blocks if isinstance(block, Loop)]
        each = [seconds[number][place] / passes[number] for number in seen]
        share = seconds[-1][place].max() / gaps[-1].seconds.sum(axis=0).max()
        found = computations(scopes, each, observer.axes, loops, share)
        if jitters[place] > LEAST_JITTER and share * jitters[place] > LEAST_COST_OF_JITTER:
            found = [replace(own, jitter=min(round(float(jitters[place]), 2), 1.0)) for own in found]
        slot.body[slot.position : slot.position] = found


def _jitters(gaps: Gaps, weights: dict[int, float]) -> Floats:
    """Of each slot, from the gaps that it is the longest part of. A uniform draw is off by half its jitter."""
    lengths = gaps.passed[:, list(weights)] * np.array(list(weights.values()))
    longest, counts = lengths.argmax(axis=1), lengths.any(axis=1)
    wavering, seconds = (sums(longest, own * counts, len(weights)) for own in (gaps.wavering, gaps.seconds.sum(axis=1)))
    return 2 * wavering / (seconds + 1e-30)


def _chosen(gaps: Gaps, slots: Sequence[Slot]) -> dict[int, float]:
    """The slots, each with about its seconds. None can be longer than the shortest gap that passes over it."""
    left = np.divide(gaps.seconds, gaps.times, out=np.full(gaps.times.shape, np.inf), where=gaps.times > 0)
    passes, total = gaps.passed.T @ gaps.times, gaps.seconds.sum(axis=0)
    # Work that is nearly as well explained outside a branch belongs there.
    preference = [0.7 ** sum(isinstance(block, Branch) for block in slot.blocks) for slot in slots]
    weights: dict[int, float] = {}
    while len(weights) < MOST_SLOTS and total.any():
        longest = np.array([left[own].min(axis=0, initial=np.inf) for own in gaps.passed.T])
        longest[passes == 0] = 0
        gain = longest * passes
        worth = np.maximum(
            gain.sum(axis=1) / total.sum() / LEAST_SHARE, gain.max(axis=1) / total.max() / LEAST_SHARE_OF_ONE
        )
        if worth.max() < 1:
            break
        slot = int((worth * preference * (worth >= 1)).argmax())
        weights[slot] = gain[slot].sum() / passes[slot].sum()
        left[gaps.passed[:, slot]] -= longest[slot]
    if total.any() and not weights:  # each slot is also passed in no time, as when only some iterations work
        weights[int((gaps.passed.T @ gaps.seconds).sum(axis=1).argmax())] = 1.0
    return weights


def _shared_out(gaps: Gaps, weights: dict[int, float], chosen: Sequence[Slot]) -> Floats:
    """Each rank's seconds in each chosen slot. They add up to all its time."""
    passed = gaps.passed[:, list(weights)].astype(float)
    passes = passed.T @ gaps.times
    each = np.repeat(np.array(list(weights.values()))[:, None], passes.shape[1], axis=1)
    for _ in range(REFINEMENTS):  # expectation maximisation, as a gap may pass over several
        seconds = each * (passed.T @ (gaps.seconds / (passed @ each + 1e-30)))
        each = seconds / np.maximum(passes, 1) + 1e-20
    largest_first = np.argsort(-seconds.sum(axis=1)).tolist()
    for kind in np.flatnonzero(~passed.any(axis=1)):
        blocks = gaps.blocks[kind]
        nearest = max(largest_first, key=lambda slot: _nearness(chosen[slot].blocks, blocks, passes[slot].any()))
        seconds[nearest] += gaps.seconds[kind]
    return seconds


def _nearness(one: tuple[Block, ...], other: tuple[Block, ...], is_passed: bool) -> tuple[bool, int, int]:
    shared = len(list(takewhile(other.__contains__, one)))
    return bool(is_passed), shared, shared - len(one)
