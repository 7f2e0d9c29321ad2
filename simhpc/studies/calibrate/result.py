"""What `calibrate` returns, and the machine file that it writes."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from simhpc.checking import keys_of, read_toml
from simhpc.errors import InputError
from simhpc.machine.description import FORMAT, Machine, shipped_machines
from simhpc.units import UNITS, format_quantity


class Calibrated(NamedTuple):
    key: str
    value: Any  # in SI units
    was: Any
    uncertainty: float | None  # a relative standard error; a limit has none
    calibrated_on: str
    remark: str

    @property
    def spread(self) -> str:
        if self.uncertainty is None or not self.value:
            return ""
        return ">100%" if self.uncertainty > 1 else f"{max(self.uncertainty, 0.001):.{int(self.uncertainty < 0.01)}%}"


@dataclass(frozen=True, repr=False)
class Calibration:
    machine: Machine  # for any `machine=`
    calibrated: tuple[Calibrated, ...]
    undetermined: tuple[str, ...]
    residuals: pd.DataFrame  # source, point, bytes, unit, measured, simulated, error_pct
    notes: tuple[str, ...]  # what was assumed or left out
    text: str  # of the machine file
    out: Path | None

    def __repr__(self) -> str:
        return f"<Calibration: {len(self.calibrated)} constants, median error {self.median_error_pct:.1f}%>"

    @property
    def constants(self) -> pd.DataFrame:
        return pd.DataFrame(self.calibrated, columns=Calibrated._fields)

    @property
    def median_error_pct(self) -> float:
        return float(self.residuals.error_pct.abs().median())

    @property
    def summary(self) -> pd.DataFrame:
        rows = []
        for source, points in self.residuals.groupby("source", sort=False):
            errors = points.error_pct.abs()
            worst = points.loc[errors.idxmax()]
            rows.append((source, len(points), errors.median(), worst.error_pct, worst.point))
        return pd.DataFrame(rows, columns=["source", "points", "median_error_pct", "worst_error_pct", "worst_point"])

    def to_json(self) -> dict[str, Any]:
        return {
            "out": None if self.out is None else str(self.out),
            "constants": [one._asdict() for one in self.calibrated],
            "undetermined": list(self.undetermined),
            "median_error_pct": self.median_error_pct,
            "inputs": self.summary.to_dict("records"),
            "residuals": self.residuals.to_dict("records"),
            "notes": list(self.notes),
        }


def shown(key: str, value: Any) -> str:
    """A field's value with its unit, or "none" for a default that turns its mechanism off."""
    return "none" if value is None or value in (1e18, 1 << 50) else _with_unit(key, value) or f"{value:g}"


def _with_unit(key: str, value: Any) -> str | None:
    kinds = [item for item in keys_of(Machine)[key].metadata if isinstance(item, str) and item in UNITS]
    kinds += ["time"] * key.endswith("_overhead")  # an optional field hides its kind
    return format_quantity(kinds[0], value) if kinds else None


def machine_file(
    base: str | Path | Machine, out: str | Path | None, given: Mapping[str, Any], calibrated: Sequence[Calibrated]
) -> str:
    head = [f"format = {FORMAT}"]
    entries = {key: (value, "given") for key, value in given.items()}
    if isinstance(base, Machine):  # it has no file to extend
        inherited = {key: (value, f"as in {base.name}") for key, value in base.values().items() if "." in key}
        entries = inherited | entries
    else:
        head.append(f"extends = {_toml(_extended(str(base), out))}")
    for one in calibrated:
        details = [f"calibrated on {one.calibrated_on}", one.spread and f"± {one.spread}", one.remark]
        entries[one.key] = one.value, "; ".join(filter(None, details))

    tables: dict[str, list[str]] = {"": head}
    for key in filter(entries.__contains__, keys_of(Machine)):
        (value, comment), (table, _, name) = entries[key], key.rpartition(".")
        line = f"{name} = {_toml(_with_unit(key, value) or value)}"
        # A file's name must not be able to end the comment.
        comment = "".join(char if char.isprintable() else "?" for char in comment)
        tables.setdefault(table, [f"[{table}]"]).append(f"{line:35} # {comment}")
    return "\n\n".join("\n".join(lines) for lines in tables.values()) + "\n"


def _extended(base: str, out: str | Path | None) -> str:
    if base.lower() in shipped_machines():
        return base.lower()
    if out is None:
        return str(Path(base).resolve())
    ancestor, name = Path("."), base
    while name and name.lower() not in shipped_machines():
        ancestor = ancestor.parent / name
        if ancestor.resolve() == Path(out).resolve():
            raise InputError(f"--out {out} is a file that the new one would extend; choose another name")
        name = str(read_toml(ancestor, FORMAT).get("extends", ""))
    return Path(os.path.relpath(Path(base).resolve(), Path(out).parent.resolve())).as_posix()


def _toml(value: Any) -> str:
    """JSON's numbers, strings and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
