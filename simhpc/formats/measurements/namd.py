"""A NAMD log as one measurement: the time of a step on its number of PEs."""

from pathlib import Path

import pandas as pd

from simhpc.formats.measurements.experiment import FileHead, Measurements, checked
from simhpc.formats.namd.log import read_log, starts_log


def is_namd_log(head: FileHead) -> bool:
    return starts_log(head.text.encode())


def read_namd_log(path: Path) -> Measurements:
    log = read_log(path)
    pes, seconds = log.measured_step()
    # Runs of another system, or with other physics or hardware, are no repetitions of this one.
    traits = [f"{log.settings.get('atoms', 0):,} atoms", f"cutoff {log.settings['cutoff']:g}"]
    traits += [name for name in ("pme", "gbis", "sasa") if log.settings[name]] + list(log.unmodelled)
    row = {"system": ", ".join(traits), "ranks": pes, "callpath": "step", "metric": "time", "value": seconds}
    measurements = checked(str(path), pd.DataFrame([row]), ["ranks"], ["system"])
    measurements.aliases = dict.fromkeys(("pes", "cores"), "ranks")
    return measurements
