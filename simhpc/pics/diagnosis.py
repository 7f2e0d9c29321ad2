"""A diagnosis: the conditions that hold in a window, and the advice that follows."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from simhpc.notebook import notebook_view
from simhpc.pics.fields import MAXIMA
from simhpc.pics.metrics import Summary, summarize
from simhpc.pics.tree import ROOT, Condition, FunctionTree, Trees, load_trees
from simhpc.pics.walk import Advice, TreeResult, walk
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
    levels: tuple[TreeResult, ...]  # one for each tree

    def __repr__(self) -> str:
        return f"<Diagnosis: {self._headline}>"

    def _repr_html_(self) -> str:
        return notebook_view(f"Diagnosis: {self._headline}", lines=self.lines())

    @property
    def _headline(self) -> str:
        return ", ".join(map(str, self.solutions)) or "no advice"

    @property
    def good(self) -> bool:
        """Whether a tree concluded PERFGOOD."""
        return any("PERFGOOD" in level.advice for level in self.levels)

    def finding(self, name: str) -> Finding | None:
        return next((finding for finding in self.conditions if finding.name == name), None)

    def lines(self) -> list[str]:
        """The diagnosis for a terminal: findings, each indented under the one that it explains, then advice."""
        below: dict[str, list[Finding]] = {}
        for finding in self.conditions:
            below.setdefault(finding.parent, []).append(finding)
        lines = []
        stack = [(finding, 0) for finding in sorted(below.pop(ROOT, []), key=lambda finding: finding.gain)]
        while stack:
            finding, depth = stack.pop()
            lines.append(f"{'  ' * min(depth, 8)}{finding.name}: {finding.text}")
            stack += [(child, depth + 1) for child in reversed(below.pop(finding.name, []))]
        if self.solutions:
            lines.append("Advice:")
            for advice in self.solutions:
                lines.append(f"  {advice}: {remedy(advice, self.summary)} ({', '.join(advice.because)})")
        elif self.conditions and not self.good and not self.finding("CPU_Util"):
            lines.append("No advice: nothing above has a known remedy.")
        else:
            lines.append("No advice: no problem found.")
        return lines

    def to_json(self) -> dict[str, Any]:
        return {
            "conditions": [asdict(finding) for finding in self.conditions],
            "solutions": [
                {
                    "name": str(advice),
                    "effect": advice.effect,
                    "direction": "up" if advice.direction > 0 else "down",
                    "level": advice.level,
                    "gain": advice.gain,
                    "because": list(advice.because),
                    "text": remedy(advice, self.summary),
                }
                for advice in self.solutions
            ],
            "good": self.good,
            "lines": self.lines(),
            "trees": [_tree_json(level) for level in self.levels],
            "metrics": self.summary.to_json(),
        }


def _tree_json(level: TreeResult) -> dict[str, Any]:
    """A tree's nodes, parents first, and its edges. Those on the path to what was concluded are `fired`."""
    held = {ROOT} | {node.name for node, _ in level.conditions}
    nodes = [{"name": ROOT, "kind": "root", "label": ROOT, "fired": True}]
    edges = []
    for node in level.tree.nodes:
        if isinstance(node, Condition):
            kind, label = "condition", str(node)
            links = {node.parents[0]: node.name in held}
        else:
            good = node.effect == "PERFGOOD"
            kind, label = "solution", str(node)
            final = level.advice.get(node.effect)
            because = final.because if final and (good or final.direction == node.direction) else ()
            links = {parent: parent in because for parent in node.parents}
        nodes.append({"name": node.name, "kind": kind, "label": label, "fired": any(links.values())})
        edges += [{"parent": parent, "child": node.name, "fired": fired} for parent, fired in links.items()]
    return {"nodes": nodes, "edges": edges}


def _finding(node: Condition, summary: Summary, level: int, gain: float) -> Finding:
    owners: dict[str, int | None] = {"pe": summary.places.get(node.field), "object": None, "entry": None}
    if node.field in MAXIMA:
        owner_field, kind = MAXIMA[node.field]
        if owner_field in summary.values:
            owners[kind] = int(summary[owner_field])
    return Finding(
        name=node.name,
        text=describe(node, summary),
        level=level,
        parent=node.parents[0],
        field=node.field,
        value=summary[node.field],
        limit=node.limit,
        gain=gain,
        label=summary.labels.get(node.field),
        **owners,
    )


def _strength(advice: Advice, level: TreeResult, summary: Summary) -> float | None:
    ratios = [
        (node.measure(summary) if node.other else summary[node.field]) / node.limit
        for node, _ in level.conditions
        if node.name in advice.because and node.limit > 0
    ]
    return max((max(ratio, 1 / ratio) for ratio in ratios if 1e-300 < ratio < 1e300), default=None)


def diagnose(
    measured: Window | Summary,
    *,
    trees: Trees = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> Diagnosis:
    """Walk the trees (ours by default; highest rank first), with `thresholds` replacing limits by condition name."""
    summary = summarize(measured) if isinstance(measured, Window) else measured
    loaded = load_trees(trees, thresholds)
    levels = walk(summary, [tree.at(summary) for tree in loaded])
    findings: dict[str, Finding] = {}
    for rank, level in enumerate(levels):
        for node, gain in level.conditions:
            findings.setdefault(node.name, _finding(node, summary, rank, gain))
    solutions = [
        replace(advice, because=(tree.name,))
        if isinstance(tree, FunctionTree)
        else replace(advice, strength=_strength(advice, level, summary))
        for tree, level in zip(loaded, levels, strict=True)
        for advice in level.advice.values()
        if advice.effect != "PERFGOOD"
    ]
    solutions.sort(key=lambda advice: (advice.level, -advice.gain))
    return Diagnosis(summary, tuple(findings.values()), tuple(solutions), tuple(levels))


def joint_advice(phases: Iterable[Diagnosis]) -> tuple[Advice, ...]:
    """One set of advice for the phases of a step. Rank decides a conflict, and then the time at stake."""
    phases = list(phases)
    times = [phase.summary.step_time or 1.0 for phase in phases]
    offers = [
        replace(advice, gain=advice.gain * time / sum(times))
        for phase, time in zip(phases, times, strict=True)
        for advice in phase.solutions
    ]
    chosen: dict[str, Advice] = {}
    for advice in sorted(offers, key=lambda advice: (advice.level, -advice.gain)):
        chosen.setdefault(advice.effect, advice)
    return tuple(chosen.values())
