"""What `predict` found."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from simhpc.formats.tables.write import table_text
from simhpc.results import namd
from simhpc.studies import by_region
from simhpc.studies.result import StoredResult
from simhpc.text import pairs

TABLES = "predictions.csv", "measured.csv", "tuned.csv", by_region.TABLE


@dataclass(frozen=True)
class PredictResult(StoredResult):
    """docs/reference/own-runs.md lists the columns of its tables. Times are in seconds."""

    kind = "predict"

    quantity: str  # what was measured: "time_s", "step_s" or "total_s"
    predictions: pd.DataFrame  # a row for each series and size
    tuned: pd.DataFrame  # a row for each of those and each build, the chosen one first; empty unless it was tuned
    factors: pd.DataFrame  # workload, machine, runs, work and rest
    runs: pd.DataFrame  # those that were measured
    series: list[dict[str, Any]]  # of each: the size that is recommended, and what was assumed
    efficiency: float  # the least at which a size is recommended
    in_nodes: bool  # whether the predictions were asked for in nodes
    warnings: list[str]
    inputs: dict[str, Any]
    profiles: list[dict[str, Any]] = field(default_factory=list)  # each profiled run, by region
    fitted: list[dict[str, Any]] = field(default_factory=list)  # the workload's values, for each measured series

    @property
    def regions(self) -> pd.DataFrame:
        """A row for each profiled run and region. Those of the predictions are in their column `regions`."""
        return by_region.region_table(self.profiles)

    def __repr__(self) -> str:
        return self.predictions.drop(columns="regions", errors="ignore").to_string(index=False)

    @property
    def recommended(self) -> int | None:
        """The nodes or cores to ask for, of the first series. None if no size is efficient enough."""
        return self.series[0]["recommended"]

    def to_json(self) -> dict[str, Any]:
        predictions, unit = _records(self.predictions), "nodes" if self.in_nodes else "cores"
        tuned = _records(self.tuned)
        for row in predictions:
            if row.get("regions"):
                row["regions"] = [each | {"seconds": each["share"] * row["value"]} for each in row["regions"]]
        for row in predictions if tuned else ():
            best, *others = (one for one in tuned if (one["series"], one[unit]) == (row["series"], row[unit]))
            row["tuned"] = best | {"other_builds": others}
        return {
            "prediction": "anchored",
            "quantity": self.quantity,
            "in_nodes": self.in_nodes,
            "efficiency": self.efficiency,
            "recommended": self.recommended,
            "series": self.series,
            "predictions": predictions,
            "factors": _records(self.factors),
            "runs": _records(self.runs),
            "profiles": self.profiles,
            "fitted": self.fitted,
            "warnings": self.warnings,
        }

    def files(self) -> dict[str, str]:
        tuned = self.tuned.drop(columns="settings", errors="ignore")
        for column, spell in (("points", pairs), ("keywords", namd.keyword_text)):
            if column in tuned:
                tuned[column] = tuned[column].map(spell, na_action="ignore")
        predictions = self.predictions.drop(columns="regions", errors="ignore")
        tables = zip(TABLES, (predictions, self.runs, tuned, self.regions), strict=True)
        return {name: table_text(table) for name, table in tables if len(table)}


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
