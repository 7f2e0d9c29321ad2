"""Measured and simulated times by region, as the results of `validate`, `predict` and `calibrate` hold them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

import pandas as pd

from simhpc.case.measured import Compared
from simhpc.case.measured.matching import RegionComparison, RegionRow, in_mpi

if TYPE_CHECKING:
    from simhpc.studies.calibrate.workload import WorkloadFit

Json = dict[str, Any]
TABLE = "regions.csv"


def profiles_json(compared: Sequence[Compared], cold: Sequence[Compared] = ()) -> list[Json]:
    """An entry for each configuration with a profile, which has the means of its repeats.

    `cold` has the same runs before anything was fitted, if anything was.
    """
    repeats = defaultdict(list)
    for now, before in zip(compared, cold or compared, strict=True):
        if now.regions and before.regions:
            repeats[before.run.label].append((before.run, now.regions, before.regions))
    entries = []
    for label, own in repeats.items():
        runs, comparisons, colds = zip(*own, strict=True)
        regions = _regions(comparisons, colds if cold else ())
        entries.append(
            {
                "run": label,
                "series": runs[0].series,
                "cores": runs[0].case.cores,
                "sources": list(dict.fromkeys(run.source for run in runs)),
                "repeats": len(runs),
                "whole": all(run.profile.total_s is not None for run in runs),
                "measured_s": sum(row["measured_s"] for row in regions),
                "simulated_s": sum(row["simulated_s"] for row in regions),
                "start_up_s": fmean(each.start_up_s for each in comparisons),
                "regions": regions,
                "unmatched": _unmatched(comparisons),
            }
        )
    return sorted(entries, key=lambda entry: (entry["cores"], entry["measured_s"]))


def _regions(comparisons: Sequence[RegionComparison], colds: Sequence[RegionComparison]) -> list[Json]:
    regions = []
    for name in dict.fromkeys(name for each in comparisons for name in each.rows):
        rows = [each.rows.get(name, RegionRow()) for each in comparisons]
        region: Json = {"name": name, "mpi": in_mpi(name)}
        region["measured_as"] = list(dict.fromkeys(spelt for row in rows for spelt in row.spellings))
        for side in "measured", "simulated":
            times = [getattr(row, side) for row in rows]
            region[f"{side}_s"] = fmean(each.seconds for each in times)
            region[f"{side}_inclusive_s"] = _mean(each.inclusive_s for each in times)
            region[f"{side}_calls"] = _mean(each.calls for each in times)
        region["cold_s"] = _mean(each.rows.get(name, RegionRow()).simulated.seconds for each in colds)
        regions.append(region)
    return sorted(regions, key=lambda region: (-max(region["measured_s"], region["simulated_s"]), region["name"]))


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _unmatched(comparisons: Sequence[RegionComparison]) -> list[Json]:
    found: dict[tuple[str, str], Json] = {}
    for comparison in comparisons:
        for each in comparison.unmatched:
            entry = found.setdefault((each.side, each.name), each._asdict() | {"seconds": 0.0})
            entry["seconds"] += each.seconds / len(comparisons)
    return list(found.values())


def fitted_json(fits: Mapping[str, "WorkloadFit"]) -> list[Json]:
    """`fits` are by the name of what each is for."""
    return [
        {"for": name, "settings": fit.values, "values": [each._asdict() for each in fit.fitted.values()]}
        for name, fit in fits.items()
        if fit.fitted
    ]


def region_table(profiles: Sequence[Json]) -> pd.DataFrame:
    """A row for each run and region."""
    rows = [
        {"run": entry["run"], "cores": entry["cores"]} | region | {"measured_as": "; ".join(region["measured_as"])}
        for entry in profiles
        for region in entry["regions"]
    ]
    return pd.DataFrame(rows)
