"""What `calibrate` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.machine.description import Machine
from simhpc.notebook import notebook_view
from simhpc.studies.by_region import region_table
from simhpc.text import count
from simhpc.units import FASTEST, LARGEST, readable

SWITCHED_OFF = None, FASTEST, LARGEST  # the defaults that turn a mechanism off


class CalibratedConstant(NamedTuple):
    key: str
    value: Any  # in SI units
    was: Any
    uncertainty: float | None  # a relative standard error; a limit has none
    calibrated_on: str
    remark: str

    @property
    def uncertainty_text(self) -> str:
        if self.uncertainty is None or not self.value:
            return ""
        if self.uncertainty < 0.01:
            return f"{max(self.uncertainty, 0.001):.1%}"
        return ">100%" if self.uncertainty > 1 else f"{self.uncertainty:.0%}"


@dataclass(frozen=True, repr=False)
class Calibration:
    machine: Machine  # for any `machine=`
    calibrated: tuple[CalibratedConstant, ...]
    derived: dict[str, list[str]]  # the keys that have followed calibrated ones, with those leaders
    undetermined: tuple[str, ...]
    determined_by: dict[str, str]  # for the undetermined keys that a further measurement would show: which one
    unphysical: dict[str, str]  # the keys that kept their values, with what they would have to be to match the data
    unmatched: tuple[str, ...]  # the inputs that set nothing, as no physical machine matches them
    refused: bool  # whether that holds for all of them, so that no file was written
    commands: str  # a script that takes the further measurements and calibrates again
    residuals: pd.DataFrame  # source, point, bytes, unit, measured, simulated, error_pct
    notes: tuple[str, ...]  # what was assumed or left out
    text: str  # of the machine file
    out: Path | None
    fitted: Sequence[dict[str, Any]] = ()  # the values of each workload, which the machine holds too
    profiles: Sequence[dict[str, Any]] = ()  # each profiled run, by region

    @property
    def regions(self) -> pd.DataFrame:
        """A row for each profiled run and region."""
        return region_table(self.profiles)

    def __repr__(self) -> str:
        return f"<Calibration: {len(self.calibrated)} constants, median error {self.median_error_pct:.1f}%>"

    def _repr_html_(self) -> str:
        table = self.constants_as_text()
        return notebook_view(self.verdict, table=(list(table.columns), table.to_numpy()), notes=self.notes)

    @property
    def verdict(self) -> str:
        if self.refused:
            return "No physical machine of this kind matches these data, so nothing was calibrated."
        if self.residuals.empty:
            return f"These data state {count(len(self.calibrated), 'constant')}, and hold no times."
        error = f"The median error on {count(len(self.residuals), 'measurement')} is {self.median_error_pct:.1f}%."
        if own := [f"{count(len(each['values']), 'value')} of {each['for']}" for each in self.fitted]:
            constants = [f"{count(len(self.calibrated), 'constant')} of the machine"] if self.calibrated else []
            return f"These data determine {' and '.join([*own, *constants])}. {error}"
        if not self.calibrated:
            return f"No constant was changed: no other value fits these data clearly better. {error}"
        return f"These data determine {count(len(self.calibrated), 'constant')}. {error}"

    @property
    def constants(self) -> pd.DataFrame:
        return pd.DataFrame(self.calibrated, columns=CalibratedConstant._fields)

    @property
    def median_error_pct(self) -> float:
        return float(self.residuals.error_pct.abs().median()) if len(self.residuals) else 0.0

    @property
    def summary(self) -> pd.DataFrame:
        rows = []
        for source, points in self.residuals.groupby("source", sort=False):
            errors = points.error_pct.abs()
            worst = points.loc[errors.idxmax()]
            rows.append((source, len(points), errors.median(), worst.error_pct, worst.point))
        return pd.DataFrame(rows, columns=["source", "points", "median_error_pct", "worst_error_pct", "worst_point"])

    def constants_as_text(self) -> pd.DataFrame:
        rows = [
            (row.key, _as_text(row.key, row.was), _as_text(row.key, row.value), row.uncertainty_text, row.remark)
            for row in self.calibrated
        ]
        values = self.machine.values()
        for key, leaders in self.derived.items():
            rows.append((key, "", _as_text(key, values[key]), "", f"derived from {' and '.join(leaders)}"))
        return pd.DataFrame(rows, columns=["constant", "was", "calibrated", "±", ""])

    def to_json(self) -> dict[str, Any]:
        return {
            "out": None if self.out is None else str(self.out),
            "constants": [constant._asdict() for constant in self.calibrated],
            "derived": self.derived,
            "undetermined": list(self.undetermined),
            "determined_by": self.determined_by,
            "unphysical": self.unphysical,
            "unmatched": list(self.unmatched),
            "commands": self.commands,
            "median_error_pct": self.median_error_pct,
            "inputs": self.summary.to_dict("records"),
            "residuals": self.residuals.to_dict("records"),
            "fitted": list(self.fitted),
            "profiles": list(self.profiles),
            "notes": list(self.notes),
        }


def _as_text(key: str, value: Any) -> str:
    return "none" if value in SWITCHED_OFF else readable(Machine, {key: value})[key]


def listed(names: Sequence[str], most: int = 4) -> str:
    names = list(dict.fromkeys(names))
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
