"""The machine file that `calibrate` writes."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from simhpc.case.region_costs import parse_costs
from simhpc.machine.description import FORMAT, Machine, shipped_machines
from simhpc.machine.provenance import CalibrationTable
from simhpc.studies.calibrate.result import CalibratedConstant
from simhpc.studies.calibrate.workload import WorkloadFit
from simhpc.text import printable
from simhpc.units import format_quantity, quantity_kinds


def machine_file(
    base: str | Path | Machine,
    out: str | Path | None,
    machine: Machine,
    given: Collection[str],
    stated: Sequence[CalibratedConstant],
    calibrated: Sequence[CalibratedConstant],
    derived: Mapping[str, list[str]],
    facts: CalibrationTable,
) -> str:
    """The text of a file that extends `base` to give `machine`, with a comment on the source of each value."""
    head, values = [f"format = {FORMAT}"], machine.values()
    comments = dict.fromkeys(given, "given") | {
        constant.key: f"read from {constant.calibrated_on}" for constant in stated
    }
    if isinstance(base, Machine):  # it has no file to extend
        comments = {key: f"from {base.name}" for key in values if "." in key} | comments
    else:
        head.append(f"extends = {_toml(_extended(str(base), out))}")
    comments |= {key: f"derived from {' and '.join(leaders)}" for key, leaders in derived.items()}
    for constant in calibrated:
        uncertainty = f"± {constant.uncertainty_text}" if constant.uncertainty_text else ""
        details = [f"calibrated on {constant.calibrated_on}", uncertainty, constant.remark]
        comments[constant.key] = "; ".join(filter(None, details))

    tables: dict[str, list[str]] = {"": head}
    for key, kind in quantity_kinds(Machine).items():
        if key in comments:
            value, comment = values[key], comments[key]
            table, _, name = key.rpartition(".")
            line = f"{name} = {_toml(format_quantity(kind, value) if kind else value)}"
            # A file's name must not be able to end the comment.
            tables.setdefault(table, [f"[{table}]"]).append(f"{line:35} # {printable(comment)}")
    tables["calibration"] = ["[calibration]", *(f"{name} = {_toml(names)}" for name, names in facts if names)]
    return "\n\n".join("\n".join(lines) for lines in tables.values()) + "\n"


def workload_tables(machine: Machine, fits: Mapping[str, WorkloadFit], source: str, *, inherited: bool) -> str:
    """The machine's values for the workloads that were fitted, and with `inherited` for the others too."""
    lines = []
    for name, settings in machine.provenance.workloads.items():
        if name not in fits and not inherited:
            continue
        own = {key: value for key, value in settings.items() if key != "region_costs"}
        costs, fitted = parse_costs(settings.get("region_costs", "")), fits[name].fitted if name in fits else {}
        for kind, table, values in ("setting", "", own), ("region", ".region_costs", costs):
            lines += ["", f"[workloads.{_key(name)}{table}]"] if values else []
            for key, value in values.items():
                line, found = f"{_key(key)} = {_toml(value)}", fitted.get((kind, key))
                comment = f"calibrated on {source}; ± {max(found.uncertainty, 0.01):.0%}" if found else "inherited"
                lines.append(f"{line:35} # {printable(comment)}")
    return "".join(f"{line}\n" for line in lines)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml(name).replace("\x7f", "\\u007f")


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
