"""The walk over the trees, in the order and with the rules for conflicts of Charm++'s PICS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from simhpc.errors import InputError, check_known
from simhpc.pics.fields import EFFECTS, MAXIMA, NUMBER
from simhpc.pics.metrics import Summary
from simhpc.pics.tree import COMPARISONS, OPERATORS, ROOT, Condition, Tree

# While a shared resource sets the pace, no other division of the work would shorten the step.
SATURATED = ("Bandwidth_Bound", "Memory_Bound")
WORK_FIELDS = ("MAX_LoadPer", "MAX_EntryMethodDuration", "MAX_CriticalPathLength")  # how their names begin


@dataclass(frozen=True)
class Advice:
    """More (+1) or less (-1) of an effect. It prints as in PICS's listings: "UP GRAINSIZE_2", "Down GRAINSIZE_1"."""

    effect: str
    direction: int
    level: int = 0  # the rank of the tree that gave it; 0 is the highest
    gain: float = 0.0  # the share of the time that the problem behind it wastes
    because: tuple[str, ...] = ()  # the conditions that it hangs under
    strength: float | None = None  # the largest factor by which one of those is past its limit

    def __str__(self) -> str:
        return f"{'UP' if self.direction > 0 else 'Down'} {self.effect}"

    @classmethod
    def parse(cls, text: str) -> "Advice":
        direction, _, effect = text.upper().strip().partition(" ")
        if direction not in ("UP", "DOWN"):
            raise InputError(f'advice {text!r} is not a direction and an effect, like "UP GRAINSIZE"')
        effect = effect.strip().removeprefix("PICS_EFF_")
        check_known("effect", [effect], EFFECTS)
        return cls(effect, 1 if direction == "UP" else -1)


class TreeResult(NamedTuple):
    """What the walk of one tree found."""

    tree: Tree
    conditions: list[tuple[Condition, float]]  # those that hold, with their gains
    advice: dict[str, Advice]  # the final set, by effect
    lines: list[str]  # the trace as PICS prints it, in which advice that later lost stays


def walk(summary: Summary, trees: Sequence[Tree]) -> list[TreeResult]:
    levels = _walk(summary, trees)
    if any(node.name in SATURATED for level in levels for node, _ in level.conditions):
        others = {name: value for name, value in summary.values.items() if not name.startswith(WORK_FIELDS)}
        return _walk(replace(summary, values=others), trees)
    return levels


def _walk(summary: Summary, trees: Sequence[Tree]) -> list[TreeResult]:
    levels: list[TreeResult] = []
    for rank, tree in enumerate(trees):
        settled = {effect for higher in levels for effect in higher.advice}
        level = TreeResult(tree, [], {}, [])
        children = tree.children()
        stack = [(ROOT, 0.0)]
        while stack:
            parent, gain = stack.pop()
            for node in children.get(parent, ()):
                if isinstance(node, Condition):
                    if node.name in children and node.holds(summary):
                        node_gain = _gain(node.name, summary, gain)
                        level.conditions.append((node, node_gain))
                        level.lines.append(_condition_line(node, summary, node_gain))
                        stack.append((node.name, node_gain))
                elif node.effect not in settled:
                    # PICS stores advice as a signed effect number, and PERFGOOD is 0: it has one direction.
                    direction = -1 if node.effect == "PERFGOOD" else node.direction
                    _offer(level, Advice(node.effect, direction, rank, gain, (parent,)))
        levels.append(level)
    return levels


def _offer(level: TreeResult, new: Advice) -> None:
    """Add advice, unless the opposite was advised with at least as much gain."""
    old = level.advice.get(new.effect)
    if old and old.direction == new.direction:
        new = replace(new, because=old.because + new.because)
    elif old and new.gain <= old.gain:
        return
    level.advice[new.effect] = new
    level.lines.append(f"Solution {'UP' if new.direction > 0 else 'Down'} PICS_EFF_{new.effect} ")


def _gain(name: str, summary: Summary, inherited: float) -> float:
    gain = {
        "CPU_Util": 1 - summary["AVG_UtilizationPercentage"],
        "High_Overhead": summary["AVG_OverheadPercentage"],
        "High_Idle": summary["AVG_IdlePercentage"],
    }.get(name, inherited)
    return inherited if math.isnan(gain) else gain


def _condition_line(node: Condition, summary: Summary, gain: float) -> str:
    operand = f"{node.other} {node.operand(summary):f} " if node.other else f"{node.limit:f} "
    line = (
        f"Condition  {node.name} {NUMBER[node.field]} {NUMBER[node.other] if node.other else -1}   "
        f"{node.field} {summary[node.field]:f} {OPERATORS[node.op][0]}  {operand} "
        f"{COMPARISONS[node.cmp][0]} {node.threshold:f}  {gain:f} "
    )
    if node.field in MAXIMA:
        line += f" {int(summary.values.get(MAXIMA[node.field][0], 0))} "
    if node.field == "MAX_EntryMethodDuration" and node.field in summary.labels:
        line += f" {' '.join(summary.labels[node.field].split())} "
    return line
