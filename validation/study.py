"""What a study is. A module of this package adds its own by listing them in `STUDIES`."""

import json
import math
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, Literal, NamedTuple

import pandas as pd

from simhpc.validation.bench import Bench, Skipped

TOLERANCE_PCT = 15


class Row(NamedTuple):
    label: str
    group: str  # a series of the plot, such as a kernel
    measured: float  # never 0
    simulated: float
    baseline: float | None = None  # what the study's trivial baseline predicts


@dataclass(frozen=True, kw_only=True)
class Study:
    name: str
    role: Literal["calibration", "held-out"]
    description: str
    source: str
    unit: str
    baseline: str  # the trivial prediction to beat
    tolerance_pct: float = TOLERANCE_PCT  # of the median error
    group_tolerance_pct: float | None = None  # of each group's median error
    max_tolerance_pct: float | None = None  # of every point's error
    quick: bool = False  # takes a few seconds, and so belongs to --quick
    rows: Callable[[Bench], Iterable[Row]]
    aside: Callable[[Bench], pd.DataFrame] | None = None  # a further table, which is shown and not judged


def error_pct(predicted: float, measured: float) -> float:
    if not (math.isfinite(predicted) and math.isfinite(measured) and measured):
        raise ValueError(f"cannot compare {predicted} with a measurement of {measured}")
    return 100 * abs(float(predicted) / float(measured) - 1)


@dataclass(frozen=True)
class StudyResult:
    """A study's rows and its verdict."""

    study: Study
    rows: tuple[Row, ...] = ()
    skipped: str | None = None
    aside: pd.DataFrame | None = None

    @property
    def errors_pct(self) -> list[float]:
        return [error_pct(row.simulated, row.measured) for row in self.rows]

    @property
    def median_error_pct(self) -> float | None:
        return median(self.errors_pct) if self.rows else None

    @property
    def max_error_pct(self) -> float | None:
        return max(self.errors_pct, default=None)

    @property
    def baseline_error_pct(self) -> float | None:
        errors = [error_pct(row.baseline, row.measured) for row in self.rows if row.baseline is not None]
        return median(errors) if errors else None

    @property
    def group_errors_pct(self) -> dict[str, float]:
        groups: dict[str, list[float]] = {}
        for row, error in zip(self.rows, self.errors_pct, strict=True):
            groups.setdefault(row.group, []).append(error)
        return {group: median(errors) for group, errors in groups.items()}

    @property
    def misses(self) -> list[str]:
        """Why the study failed."""
        if not self.rows:
            return [] if self.skipped else ["it compared nothing"]
        study = self.study
        checks = [
            ("the median error", median(self.errors_pct), study.tolerance_pct),
            ("the largest error", max(self.errors_pct), study.max_tolerance_pct),
            *(
                (f"the median error of {group}", error, study.group_tolerance_pct)
                for group, error in self.group_errors_pct.items()
            ),
        ]
        return [
            f"{what} is {error:.1f}%, above {limit:g}%"
            for what, error, limit in checks
            if limit is not None and error > limit
        ]

    @property
    def passed(self) -> bool:
        return not self.skipped and not self.misses

    @property
    def verdict(self) -> str:
        return "skipped" if self.skipped else "passed" if self.passed else "failed"

    @property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self.rows, columns=Row._fields)
        return table.assign(error_pct=100 * (table.simulated / table.measured - 1))

    def to_json(self) -> dict[str, Any]:
        study = self.study
        return {
            "name": study.name,
            "role": study.role,
            "points": len(self.rows),
            "median_error_pct": self.median_error_pct,
            "max_error_pct": self.max_error_pct,
            "tolerance_pct": study.tolerance_pct,
            "passed": self.passed,
            "skipped": self.skipped,
            "misses": self.misses,
            "group_errors_pct": self.group_errors_pct,
            "group_tolerance_pct": study.group_tolerance_pct,
            "max_tolerance_pct": study.max_tolerance_pct,
            "description": study.description,
            "source": study.source,
            "baseline": study.baseline,
            "baseline_error_pct": self.baseline_error_pct,
            "unit": study.unit,
            "rows": [
                {
                    "label": row.label,
                    "group": row.group,
                    "measured": float(row.measured),
                    "simulated": float(row.simulated),
                    "baseline": None if row.baseline is None else float(row.baseline),
                }
                for row in self.rows
            ],
            "aside": None if self.aside is None else json.loads(self.aside.to_json(orient="records")),
        }


def shown(cell: Any) -> str:
    """A cell of an aside."""
    return ("" if math.isnan(cell) else f"{cell:,.2f}") if isinstance(cell, float) else str(cell)


def conduct(study: Study, bench: Bench) -> StudyResult:
    try:
        return StudyResult(study, tuple(study.rows(bench)), aside=study.aside(bench) if study.aside else None)
    except Skipped as reason:
        return StudyResult(study, skipped=str(reason))


def shipped_studies() -> dict[str, Study]:
    found = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    modules = [import_module(module.name) for module in found]
    return {study.name: study for module in modules for study in getattr(module, "STUDIES", ())}
