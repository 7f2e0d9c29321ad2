"""The order in which statements stand in the program, and which stretches of them are loops.

A rank that goes back to an earlier statement has begun another iteration. Ranks that make the same steps from one
statement to the next behave alike, and are looked at once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np

from simhpc.inference.arrays import Integers, changes, numbered


class Behaviour(NamedTuple):
    statements: tuple[int, ...]  # in the order in which they first come
    steps: frozenset[tuple[int, int]]


@dataclass(eq=False)
class Span:
    """The statements of a loop, by their places in the order."""

    first: int
    last: int
    inner: list["Span"] = field(default_factory=list)


def behaviours(rank: Integers, statement: Integers) -> set[Behaviour]:
    before = np.where(changes(rank), -1, np.roll(statement, 1))
    rows = np.sort(np.unique(numbered(rank, before, statement), return_index=True)[1])
    found = set()
    for own in np.split(rows, np.flatnonzero(changes(rank[rows]))[1:]):
        reached = statement[own].tolist()
        steps = frozenset(zip(before[own[1:]].tolist(), reached[1:], strict=True))
        found.add(Behaviour(tuple(dict.fromkeys(reached)), steps))
    return found


def program_order(kinds: Iterable[Behaviour]) -> list[int]:
    """One order that has each behaviour's own in it. Where they disagree, the one that skips the least is right."""
    ranked = sorted(
        kinds, key=lambda kind: (-len(kind.statements), len(kind.steps), kind.statements, sorted(kind.steps))
    )
    chains = _agreeing(dict.fromkeys(tuple(_own_order(kind)) for kind in ranked))
    pending = [list(reversed(chain)) for chain in chains]
    blocked = Counter(statement for chain in chains for statement in chain[1:])
    order: dict[int, None] = {}
    following: list[int] = []  # what comes next on the ranks that have the last statement
    while pending:
        heads = [*following, *(chain[-1] for chain in pending)]
        chosen = next(head for head in heads if not blocked[head])
        order[chosen], following = None, []
        for chain in pending:
            while chain and chain[-1] in order:
                chain.pop()
                if chain:
                    blocked[chain[-1]] -= 1
                    following += [] if chain[-1] in order else chain[-1:]
        pending = [chain for chain in pending if chain]
    return list(order)


def _agreeing(chains: Iterable[Sequence[int]]) -> list[list[int]]:
    """Each is broken wherever it contradicts those before it."""
    known, pieces = nx.DiGraph(), []
    for chain in chains:
        known.add_nodes_from(chain)
        # Only a step within a cycle of all steps can contradict any, and searching for each would take far longer.
        cycles = nx.strongly_connected_components(nx.DiGraph([*known.edges, *pairwise(chain)]))
        cycle_of = {statement: cycle for cycle in cycles for statement in cycle}
        pieces.append([chain[0]])
        for one, other in pairwise(chain):
            if known.has_edge(one, other) or other not in cycle_of[one] or not nx.has_path(known, other, one):
                known.add_edge(one, other)
                pieces[-1].append(other)
            else:
                pieces.append([other])
    return pieces


def _own_order(kind: Behaviour) -> list[int]:
    """Bourdoncle's weak topological order: the statements of a loop stay together, behind the one that begins it."""
    graph = nx.DiGraph(kind.steps)
    graph.add_nodes_from(kind.statements)
    turn = {statement: place for place, statement in enumerate(kind.statements)}
    order, pending = [], [set(kind.statements)]
    while pending:
        part = pending.pop()
        order.append(first := min(part, key=turn.__getitem__))
        if part := part - {first}:
            inside = nx.DiGraph((one, other) for one in part for other in graph[one] if other in part)
            inside.add_nodes_from(part)
            cycles = nx.condensation(inside)
            members = dict(cycles.nodes("members"))
            earliest = {cycle: min(map(turn.__getitem__, own)) for cycle, own in members.items()}
            pending += reversed([members[cycle] for cycle in nx.lexicographical_topological_sort(cycles, earliest.get)])
    return order


def loop_spans(kinds: Iterable[Behaviour], place: Sequence[int]) -> list[Span]:
    """The outermost loops. A step back makes no loop of its own if its rank has nothing else to do in a wider one."""
    back: dict[tuple[int, int], list[Integers]] = {}
    for kind in kinds:
        used = np.sort([place[statement] for statement in kind.statements])
        for one, other in kind.steps:
            if place[other] <= place[one]:
                back.setdefault((place[other], place[one]), []).append(used)

    def uses(used: Integers, first: int, last: int) -> int:
        return int(np.searchsorted(used, last, side="right") - np.searchsorted(used, first))

    spans: set[tuple[int, int]] = set()
    for first, last in sorted(back, key=lambda span: (span[0] - span[1], span)):
        around = [span for span in spans if span[0] <= first and last <= span[1]]
        nearest = min(around, key=lambda span: span[1] - span[0], default=None)
        if nearest and all(uses(used, *nearest) == uses(used, first, last) for used in back[first, last]):
            continue
        # Loops can't overlap in part, so those that seem to are one, which has a branch at its start or its end.
        while crossing := {s for s in spans if s[0] < first <= s[1] < last or first < s[0] <= last < s[1]}:
            spans -= crossing
            first, last = min(first, *(s[0] for s in crossing)), max(last, *(s[1] for s in crossing))
        spans.add((first, last))

    open_spans = [program := Span(0, len(place))]
    for first, last in sorted(spans, key=lambda span: (span[0], -span[1])):
        while open_spans[-1].last < first:
            open_spans.pop()
        open_spans[-1].inner.append(span := Span(first, last))
        open_spans.append(span)
    return program.inner
