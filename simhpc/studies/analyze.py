"""Diagnose measurements from a real run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.pics import Analysis, read_pics
from simhpc.formats.projections import read_summaries
from simhpc.formats.tables.per_pe import read_pe_table
from simhpc.pics import Diagnosis, Tree, diagnose, load_trees, summarize


class Diagnosed(NamedTuple):
    """One phase of one window."""

    window: int
    phase: int
    settings: dict[str, float]
    diagnosis: Diagnosis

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
    windows: list[Diagnosed]
    phases: list[Diagnosed]  # those of the chosen window
    notes: list[str]

    @property
    def diagnosis(self) -> Diagnosis:
        """That of the chosen window's longest phase."""
        return max((phase.diagnosis for phase in self.phases), key=lambda one: one.summary.step_time or 0)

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


def analyze(
    path: str | Path,
    *,
    steps: int | None = None,
    window: int | None = None,
    trees: Sequence[Tree | str | Path] | None = None,
    thresholds: Mapping[str, float | str] | None = None,
) -> AnalyzeResult:
    """Diagnose a .pics file, Projections summaries (a file or their folder) or a CSV file with a row per PE.

    `steps` is how many steps the summaries or the CSV cover. `window` picks an analysis of a .pics file; by default
    it is the last.
    """
    if steps is not None and not 1 <= steps < 10**15:
        raise InputError(f"--steps must be at least 1 and below 10^15, not {steps}")
    loaded = load_trees(trees, thresholds)
    path = _file_in(Path(path)) if Path(path).is_dir() else Path(path)
    kind, analyses, notes = _read(path, steps)
    windows = [
        [
            Diagnosed(
                one.number, at, {name: now for name, (now, _) in one.points.items()}, diagnose(phase, trees=loaded)
            )
            for at, phase in enumerate(one.summaries)
        ]
        for one in analyses
    ]
    chosen = [phases for phases in windows if window in (None, phases[0].window)]
    if not chosen:
        raise InputError(f"{path} has no window {window}; it has {analyses[0].number} to {analyses[-1].number}")
    return AnalyzeResult(str(path), kind, [phase for phases in windows for phase in phases], chosen[-1], notes)


def _file_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.pics")) or sorted(folder.glob("*.sum.sts"))
    if len(found) != 1:
        held = ", ".join(path.name for path in found[:10]) or "no .pics or .sum.sts file"
        raise InputError(f"{folder} holds {held}; name the file to analyze")
    return found[0]


def _read(path: Path, steps: int | None) -> tuple[str, list[Analysis], list[str]]:
    suffix = path.suffix.lower()
    if suffix == ".pics":
        if steps is not None:
            raise InputError(f"{path} counts its own steps; leave out --steps")
        return "pics", read_pics(path), []
    if suffix in (".sts", ".sum"):
        window, idle_measured = read_summaries(path, steps or 1)
        notes = [] if steps else ["The whole run counts as one step. Pass --steps, or long tasks may go unnoticed."]
        if not idle_measured:
            notes.append("These summaries have no idle times, so all time outside tasks counts as idle.")
        return "projections", [Analysis(1, [summarize(window)])], notes
    window, notes = read_pe_table(path, steps)
    return "csv", [Analysis(1, [summarize(window)])], notes
