"""An axis that never has more than two ranks shows little of itself, so it is taken to behave like the others."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

from simhpc.inference.laws import Axis, Observed, bracketed
from simhpc.inference.structure.tree import Statement

_LENGTH = re.compile(r"\bn[xyzw]\b")
_SHIFT = re.compile(r"(?<=grid\.neighbor\()[-\d, ]+(?=, wrap=)")


class Faces:
    """The sizes of faces and edges, of which those that span a short axis follow those that don't."""

    def __init__(self, short: Sequence[Axis]) -> None:
        self._short = [axis.length for axis in short]
        self._seen: dict[str, tuple[Sequence[str], list[str]]] = {}  # laws, with their faces and their counters

    def completed(self, law: str, observed: Observed, face: Sequence[str]) -> str:
        unseen = [own for own in face if own in self._short and (observed.sampled(own) == 2).all()]
        if not unseen:
            self._seen |= {law: (face, observed.counters)} if face and set(_LENGTH.findall(law)) == set(face) else {}
            return law
        for other, (spanned, counters) in self._seen.items():
            is_alike = len(spanned) == len(face) and counters == observed.counters
            if is_alike and observed.holds(turned := _renamed(other, spanned, face)):
                return turned
        # The problem's sides differ, but this one is cut too if the others are.
        is_cut = _LENGTH.search(law) and "ranks" not in law and not set(unseen) & set(_LENGTH.findall(law))
        return f"2 * {bracketed(law)} // {unseen[0]}" if is_cut else law


def _renamed(law: str, lengths: Sequence[str], others: Sequence[str]) -> str:
    axes = {one[1]: other[1] for one, other in zip(lengths, others, strict=True)}
    return re.sub(r"\b(n?)([xyzw])\b", lambda found: found[1] + axes.get(found[2], found[2]), law)


def turn_back_on_short_axes(exchanges: Sequence[Sequence[Statement]], short: Sequence[int]) -> None:
    """Both neighbours on such an axis are one rank. Every other message to it goes down, as on a long axis."""
    statements = [own for exchange in exchanges for own in exchange if not own.failure]
    sent = Counter(_offset(found) for own in statements for found in _SHIFT.findall(own.laws.get("dest", "")))
    along_others = [own for own in sent if not any(own[axis] for axis in short)]
    goes_both_ways = along_others and all(sent[tuple(-step for step in own)] for own in along_others)
    if not goes_both_ways or any(count % 2 for own, count in sent.items() if own not in along_others):
        return
    for end in "dest", "source":
        in_turn = partial(_in_turn, Counter[str](), short)
        for statement in statements:
            if end in statement.laws:
                statement.laws[end] = _SHIFT.sub(in_turn, statement.laws[end])


def _offset(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def _in_turn(turns: Counter[str], short: Sequence[int], shift: re.Match[str]) -> str:
    offset, turn = list(_offset(shift[0])), turns[shift[0]]
    turns[shift[0]] += 1
    for bit, axis in enumerate(axis for axis in short if offset[axis]):
        offset[axis] *= -1 if turn >> bit & 1 else 1
    return ", ".join(map(str, offset))
