"""A diagnosis: the conditions that hold in a window, and the advice that follows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from simhpc.pics.fields import MAXIMA
from simhpc.pics.metrics import Summary, summarize
from simhpc.pics.tree import ROOT, Condition, Tree, load_trees
from simhpc.pics.walk import Advice, Level, walk
from simhpc.pics.window import Window
from simhpc.pics.wording import describe, remedy


@dataclass(frozen=True)
class Finding:
    """A condition that holds."""

    name: str
    text: str
    level: int
    parent: str
    field: str
    value: float
    limit: float
    gain: float
    pe: int | None  # where the field is a maximum: the PE, and the object or entry, that reached it
    object: int | None
    entry: int | None
    label: str | None


@dataclass(frozen=True)
class Diagnosis:
    summary: Summary
    conditions: tuple[Finding, ...]  # each once, though several trees may test it
    solutions: tuple[Advice, ...]  # by rank, then by gain; PERFGOOD is no advice and isn't among them
    trees: tuple[Tree, ...]
    levels: tuple[Level, ...]

    @property
    def good(self) -> bool:
        """Whether a tree concluded PERFGOOD."""
        return any("PERFGOOD" in level.advice for level in self.levels)

    def finding(self, name: str) -> Finding | None:
        return next((found for found in self.conditions if found.name == name), None)

    def lines(self) -> list[str]:
        """The diagnosis for a terminal: findings, each indented under the one that it explains, then advice."""
        below: dict[str, list[Finding]] = {}
        for found in self.conditions:
            below.setdefault(found.parent, []).append(found)
        lines = []
        stack = [(found, 0) for found in sorted(below.pop(ROOT, []), key=lambda found: found.gain)]
        while stack:
            found, depth = stack.pop()
            lines.append(f"{'  ' * min(depth, 8)}{found.name}: {found.text}")
            stack += [(child, depth + 1) for child in reversed(below.pop(found.name, []))]
        if not self.solutions:
            return [
                *lines,
                "No advice: " + ("nothing above has a known remedy." if self._troubled() else "no problem found."),
            ]
        advice = [f"  {one}: {remedy(one, self.summary)} ({', '.join(one.because)})" for one in self.solutions]
        return [*lines, "Advice:", *advice]

    def _troubled(self) -> bool:
        return bool(self.conditions) and not self.good and not self.finding("CPU_Util")

    def to_json(self) -> dict[str, Any]:
        return {
            "conditions": [asdict(found) for found in self.conditions],
            "solutions": [
                {
                    "name": str(one),
                    "effect": one.effect,
                    "direction": "up" if one.direction > 0 else "down",
                    "level": one.level,
                    "gain": one.gain,
                    "because": list(one.because),
                    "text": remedy(one, self.summary),
                }
                for one in self.solutions
            ],
            "good": self.good,
            "lines": self.lines(),
            "trees": [_drawing(tree, level) for tree, level in zip(self.trees, self.levels, strict=True)],
            "metrics": self.summary.to_json(),
        }


def _drawing(tree: Tree, level: Level) -> dict[str, Any]:
    """A tree's nodes, parents first, and its edges. Those on the path to what was concluded are `fired`."""
    held = {ROOT} | {node.name for node, _ in level.conditions}
    nodes = [{"name": ROOT, "kind": "root", "label": ROOT, "fired": True}]
    edges = []
    for node in tree.nodes:
        if isinstance(node, Condition):
            kind, label, links = "condition", str(node), {node.parents[0]: node.name in held}
        else:
            final, good = level.advice.get(node.effect), node.effect == "PERFGOOD"
            because = final.because if final and (good or final.direction == node.direction) else ()
            kind, label = "solution", node.effect if good else str(Advice(node.effect, node.direction))
            links = {parent: parent in because for parent in node.parents}
        nodes.append({"name": node.name, "kind": kind, "label": label, "fired": any(links.values())})
        edges += [{"parent": parent, "child": node.name, "fired": fired} for parent, fired in links.items()]
    return {"nodes": nodes, "edges": edges}


def _finding(node: Condition, summary: Summary, level: int, gain: float) -> Finding:
    owners: dict[str, int | None] = {"pe": summary.places.get(node.field), "object": None, "entry": None}
    if node.field in MAXIMA and (owner := summary.values.get(MAXIMA[node.field][0])) is not None:
        owners[MAXIMA[node.field][1]] = int(owner)
    return Finding(
        *(
            node.name,
            describe(node, summary),
            level,
            node.parents[0],
            node.field,
            summary[node.field],
            node.limit,
            gain,
        ),
        *(owners["pe"], owners["object"], owners["entry"], summary.labels.get(node.field)),
    )


def _strength(advice: Advice, level: Level, summary: Summary) -> float | None:
    ratios = [
        (node.measure(summary) if node.other else summary[node.field]) / node.limit
        for node, _ in level.conditions
        if node.name in advice.because and node.limit > 0
    ]
    return max((max(ratio, 1 / ratio) for ratio in ratios if 1e-300 < ratio < 1e300), default=None)


def diagnose(
    measured: Window | Summary,
    *,
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> Diagnosis:
    """Walk the trees (ours by default; highest rank first), with `thresholds` replacing limits by condition name."""
    summary = summarize(measured) if isinstance(measured, Window) else measured
    loaded = load_trees(trees, thresholds)
    levels = walk(summary, loaded)
    found: dict[str, Finding] = {}
    for rank, level in enumerate(levels):
        for node, gain in level.conditions:
            found.setdefault(node.name, _finding(node, summary, rank, gain))
    advice = [
        replace(one, strength=_strength(one, level, summary))
        for level in levels
        for one in level.advice.values()
        if one.effect != "PERFGOOD"
    ]
    advice.sort(key=lambda one: (one.level, -one.gain))
    return Diagnosis(summary, tuple(found.values()), tuple(advice), loaded, tuple(levels))


def joint_advice(phases: Iterable[Diagnosis]) -> tuple[Advice, ...]:
    """One set of advice for the phases of a step. Rank decides a conflict, and then the time at stake."""
    phases = list(phases)
    times = [phase.summary.step_time or 1.0 for phase in phases]
    offers = [
        replace(one, gain=one.gain * time / sum(times))
        for phase, time in zip(phases, times, strict=True)
        for one in phase.solutions
    ]
    chosen: dict[str, Advice] = {}
    for one in sorted(offers, key=lambda one: (one.level, -one.gain)):
        chosen.setdefault(one.effect, one)
    return tuple(chosen.values())
