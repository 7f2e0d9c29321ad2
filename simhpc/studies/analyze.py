"""Diagnose measurements from a real run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.pics import Analysis, read_pics
from simhpc.formats.projections import read_summaries
from simhpc.formats.recognition import recognize
from simhpc.formats.tables.per_pe import read_pe_table
from simhpc.notebook import notebook_view
from simhpc.pics import Diagnosis, Summary, Tree, diagnose, load_trees, summarize
from simhpc.pics.tree import Trees
from simhpc.pics.wording import remedy
from simhpc.text import MISSING, count, number, percent


class DiagnosedPhase(NamedTuple):
    """One phase of one window."""

    window: int
    phase: int
    settings: dict[str, float]
    diagnosis: Diagnosis

    def times(self) -> list[str]:
        """Milliseconds a step, and the busy, idle and overhead shares, for a reader."""
        row = self.row()
        return [number(row["step_ms"]), *(percent(row[share]) for share in ("utilization", "idle", "overhead"))]

    def row(self) -> dict[str, Any]:
        summary = self.diagnosis.summary
        return {
            "window": self.window,
            "phase": self.phase,
            "settings": self.settings,
            "step_ms": summary.step_time and summary.step_time * 1e3,
            "utilization": summary.values.get("AVG_UtilizationPercentage"),
            "idle": summary.values.get("AVG_IdlePercentage"),
            "overhead": summary.values.get("AVG_OverheadPercentage"),
            "conditions": [found.name for found in self.diagnosis.conditions],
            "solutions": [str(advice) for advice in self.diagnosis.solutions],
        }


@dataclass(frozen=True)
class AnalyzeResult:
    source: str
    format: str  # pics, projections or csv
    windows: list[DiagnosedPhase]
    phases: list[DiagnosedPhase]  # those of the chosen window
    notes: list[str]

    def __repr__(self) -> str:
        return f"<AnalyzeResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        table = self.overview() if len(self.windows) > 1 else None
        return notebook_view(self.verdict, table=table, lines=self.diagnosis.lines(), notes=self.notes)

    def overview(self) -> tuple[list[str], list[list[str]]]:
        """Headers, and a row for each window."""
        names, rows = sorted({name for phase in self.windows for name in phase.settings}), []
        for phase in self.windows:
            settings = (f"{phase.settings[name]:g}" if name in phase.settings else MISSING for name in names)
            rows.append([self.label(phase), *settings, *phase.times()])
        return ["window", *names, "ms/step", "busy", "idle", "overhead"], rows

    @property
    def _longest_phase(self) -> DiagnosedPhase:
        return max(self.phases, key=lambda phase: phase.diagnosis.summary.step_time or 0)

    @property
    def diagnosis(self) -> Diagnosis:
        """That of the chosen window's longest phase."""
        return self._longest_phase.diagnosis

    @property
    def verdict(self) -> str:
        return self.verdict_on(self._longest_phase)

    def verdict_on(self, phase: DiagnosedPhase) -> str:
        """Where the phase's time goes, and what to try first."""
        summary, solutions = phase.diagnosis.summary, phase.diagnosis.solutions
        title = f"Window {self.label(phase)}" if summary.pes is None else count(summary.pes, "PE")
        step, busy, idle, overhead = phase.times()
        advice = remedy(solutions[0], summary) if solutions else "PICS suggests no change."
        if solutions and "Load_Imbalance" in solutions[0].because:
            advice = _beyond_balancing(summary) or advice
        return f"{title}: {step} ms a step; {busy} busy, {idle} idle, {overhead} overhead. {advice}"

    def label(self, phase: DiagnosedPhase) -> str:
        return f"{phase.window}, phase {phase.phase}" if len(self.phases) > 1 else str(phase.window)

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame([window.row() for window in self.windows])

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "format": self.format,
            "window": self.phases[0].window,
            "diagnosis": self.diagnosis.to_json(),
            "phases": [phase.row() | {"lines": phase.diagnosis.lines()} for phase in self.phases],
            "windows": [window.row() for window in self.windows],
            "notes": self.notes,
        }


def _beyond_balancing(summary: Summary) -> str:
    """A sentence if the uneven load explains less than half of the idle time."""
    uneven = summary["MAX_UtilizationPercentage"] - summary["AVG_UtilizationPercentage"]
    if not uneven < summary["AVG_IdlePercentage"] / 2:
        return ""
    return (
        f"Uneven load explains only {percent(uneven)} of the time. For the rest of their idle time the PEs wait for "
        "messages, as behind a saturated link or adapter, or a chain of work."
    )


def analyze(
    path: str | Path,
    *,
    steps: int | None = None,
    window: int | None = None,
    trees: Trees = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> AnalyzeResult:
    """Diagnose a .pics file, Projections summaries (a file or their folder) or a CSV file with a row per PE.

    `steps` is how many steps the summaries or the CSV cover. `window` picks an analysis of a .pics file; by default
    it is the last.
    """
    if steps is not None and not 1 <= steps < 10**15:
        raise InputError(f"--steps must be at least 1 and below 10^15, not {steps}")
    loaded = load_trees(trees, thresholds)
    path = _file_in(Path(path)) if os.path.isdir(path) else Path(path)
    kind, analyses, notes = _read(path, steps)
    windows = [_diagnose_phases(analysis, loaded) for analysis in analyses]
    chosen = [phases for phases in windows if window in (None, phases[0].window)]
    if not chosen:
        raise InputError(f"{path} has no window {window}; it has {analyses[0].number} to {analyses[-1].number}")
    return AnalyzeResult(str(path), kind, [phase for phases in windows for phase in phases], chosen[-1], notes)


def _diagnose_phases(analysis: Analysis, trees: Sequence[Tree]) -> list[DiagnosedPhase]:
    settings = {name: current for name, (current, _) in analysis.points.items()}
    return [
        DiagnosedPhase(analysis.number, phase, settings, diagnose(summary, trees=trees))
        for phase, summary in enumerate(analysis.summaries)
    ]


def _file_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.pics")) or sorted(folder.glob("*.sum.sts"))
    if not found:
        recognize(folder, "analyze")
    if len(found) != 1:
        held = ", ".join(path.name for path in found[:10]) or "no .pics or .sum.sts file"
        raise InputError(f"{folder} holds {held}; name the file to analyze")
    return found[0]


def _read(path: Path, steps: int | None) -> tuple[str, list[Analysis], list[str]]:
    suffix, found = path.suffix.lower(), recognize(path, "analyze")
    if found == "pics" or suffix == ".pics":
        if steps is not None:
            raise InputError(f"{path} counts its own steps; leave out --steps")
        return "pics", read_pics(path), []
    kind, read = ("projections", read_summaries) if suffix in (".sts", ".sum") else ("csv", read_pe_table)
    window, notes = read(path, steps)
    return kind, [Analysis(1, [summarize(window)])], notes
