"""Programs' own output as measurements of whole runs: a NAMD log, and that of the NAS Parallel Benchmarks."""

from pathlib import Path

import pandas as pd

from simhpc.formats.measurements.experiment import Measurements, checked
from simhpc.formats.measurements.roles import WHOLE_PROGRAM
from simhpc.formats.namd.log import read_log
from simhpc.formats.npb import read_npb


def read_namd_log(path: Path) -> Measurements:
    """The time of a step on its number of PEs."""
    log = read_log(path)
    pes, seconds = log.measured_step()
    # Runs of another system, or with other physics or hardware, are no repetitions of this one.
    traits = [f"{log.settings.get('atoms', 0):,} atoms", f"cutoff {log.settings['cutoff']:g}"]
    traits += [name for name in ("pme", "gbis", "sasa") if log.settings[name]] + list(log.unmodelled)
    row = {"system": ", ".join(traits), "ranks": pes, "callpath": "step", "metric": "time", "value": seconds}
    measurements = checked(str(path), pd.DataFrame([row]), ["ranks"], ["system"])
    measurements.aliases = dict.fromkeys(("pes", "cores"), "ranks")
    measurements.reading = ["Took each NAMD log's PEs as 'ranks', and the seconds of a step as 'time'."]
    return measurements


def read_npb_output(path: Path) -> Measurements:
    """The time and the rate of each run. There may be none, if all failed."""
    runs, warnings = read_npb(path)
    rows = [
        {"benchmark": run.benchmark, "class": run.problem, "ranks": run.ranks, "threads": run.threads}
        | {"callpath": WHOLE_PROGRAM, "metric": metric, "value": value}
        for run in runs
        for metric, value in (("time", run.seconds), ("mop/s", run.mops))
        if value
    ]
    if not rows:
        return Measurements(pd.DataFrame(), [], warnings=warnings)
    table = pd.DataFrame(rows)
    parameters = [name for name in ("ranks", "threads") if table[name].notna().any()] or ["ranks"]
    table[parameters] = table[parameters].astype(float).fillna(1)
    measurements = checked(str(path), table, parameters, ["benchmark", "class"], warnings)
    measurements.aliases = {"cores": parameters[0], "p": parameters[0]}
    counts = " and ".join({"ranks": "processes as 'ranks'", "threads": "threads as 'threads'"}[n] for n in parameters)
    measurements.reading = [f"Took NPB's {counts}, its 'Time in seconds' as 'time', and 'Mop/s total' as a rate."]
    return measurements
