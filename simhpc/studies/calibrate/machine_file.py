"""The machine file that `calibrate` writes."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simhpc.machine.description import FORMAT, Machine, shipped_machines
from simhpc.studies.calibrate.result import CalibratedConstant
from simhpc.text import printable
from simhpc.units import format_quantity, quantity_kinds


def machine_file(
    base: str | Path | Machine,
    out: str | Path | None,
    given: Mapping[str, Any],
    calibrated: Sequence[CalibratedConstant],
) -> str:
    """The text of a file that extends `base`, with a comment on the source of each value."""
    head = [f"format = {FORMAT}"]
    entries = {key: (value, "given") for key, value in given.items()}
    if isinstance(base, Machine):  # it has no file to extend
        inherited = {key: (value, f"as in {base.name}") for key, value in base.values().items() if "." in key}
        entries = inherited | entries
    else:
        head.append(f"extends = {_toml(_extended(str(base), out))}")
    for constant in calibrated:
        uncertainty = f"± {constant.uncertainty_text}" if constant.uncertainty_text else ""
        details = [f"calibrated on {constant.calibrated_on}", uncertainty, constant.remark]
        entries[constant.key] = constant.value, "; ".join(filter(None, details))

    tables: dict[str, list[str]] = {"": head}
    for key, kind in quantity_kinds(Machine).items():
        if key in entries:
            value, comment = entries[key]
            table, _, name = key.rpartition(".")
            line = f"{name} = {_toml(format_quantity(kind, value) if kind else value)}"
            # A file's name must not be able to end the comment.
            tables.setdefault(table, [f"[{table}]"]).append(f"{line:35} # {printable(comment)}")
    return "\n\n".join("\n".join(lines) for lines in tables.values()) + "\n"


def _extended(base: str, out: str | Path | None) -> str:
    """How the file `out` names its base."""
    if base.lower() in shipped_machines():
        return base.lower()
    if out is None:
        return str(Path(base).resolve())
    return Path(os.path.relpath(Path(base).resolve(), Path(out).parent.resolve())).as_posix()


def _toml(value: Any) -> str:
    """JSON's numbers, strings and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False)
