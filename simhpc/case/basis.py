"""What the numbers of a case rest on: whether anything was calibrated for it, and which constants were derived."""

from pathlib import PurePath
from typing import Any

from simhpc.case import Case
from simhpc.machine.description import Machine
from simhpc.units import readable


def basis(case: Case) -> dict[str, Any]:
    """The keys that a result adds to its JSON."""
    if not case.machine.provenance.stated:  # a result of 0.1.0 stored only the values
        return {"calibration": {"calibrated": None, "note": None}, "derived": []}
    values, follows = case.machine.values(), case.machine.provenance.follows
    texts = readable(Machine, {key: values[key] for key in follows}) if follows else {}
    note = _uncalibrated(case)
    return {
        "calibration": {"calibrated": not note, "note": note},
        "derived": [{"name": key, "value": values[key], "text": texts[key], "from": follows[key]} for key in follows],
    }


def _uncalibrated(case: Case) -> str | None:
    workload, name, known = case.workload, case.machine.name, case.machine.provenance
    fitted_together = workload.program in known.applications or (
        bool(known.calibrated) and workload.calibrated_on.lower() == known.calibrated.lower()
    )
    if fitted_together and not known.altered:
        return None
    if not known.calibrated:
        reason = "The machine's file records no calibration"
    elif not known.altered:
        reason = "The machine's constants were fitted to other measurements"
    elif known.calibrated == name:
        name, reason = f"{name} as it is changed here", "The constants were fitted before the changes"
    else:
        reason = f"The machine's constants were fitted on {known.calibrated}"
    if workload.calibrated_on and not fitted_together:
        reason += f", and the workload's speed was fitted on {workload.calibrated_on}"
    return (
        f"Nothing was calibrated for {PurePath(workload.name).name} on {name}. {reason}. "
        "Trust ratios more than times, or give measured runs to `simhpc predict`."
    )
