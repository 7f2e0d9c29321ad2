"""What a comparison of tuners found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from simhpc.errors import InputError
from simhpc.formats.tables.write import table_text
from simhpc.results.comparison import GOOD, summaries
from simhpc.studies.compare.searches import NoisySearch
from simhpc.studies.objective import Objective
from simhpc.studies.result import StoredResult
from simhpc.studies.steer.space import Points
from simhpc.text import count


def case_json(name: str, case: Objective, grid: Sequence[Points], searches: Sequence[NoisySearch]) -> dict[str, Any]:
    """A case with its searches. `grid` is empty unless it was simulated whole."""
    tried = (outcome.values for search in searches for outcome in search.driver.outcomes)
    best = min([*grid, *tried], key=case)
    if math.isinf(best_ms := case(best)):
        raise InputError(f"{name}: no configuration could run: {case.evaluate().refusal}")

    def regret(step_ms: float) -> float | None:
        return step_ms / best_ms - 1 if step_ms < math.inf else None

    def search_json(search: NoisySearch) -> dict[str, Any]:
        good = [number for number, time in enumerate(search.tried_ms(), start=1) if time <= best_ms * (1 + GOOD)]
        return {
            "tuner": search.tuner,
            "noise": search.noise,
            "seed": search.seed,
            "first_good": good[0] if good else None,
            "converged": search.driver.converged and not search.error,
            "error": search.error,
            "chosen": search.driver.best,
            "regret": list(map(regret, search.chosen_ms())),
        }

    return {
        "name": name,
        "start": case.start,
        "start_regret": regret(case()),
        "best": best,
        "best_ms": best_ms,
        "grid": len(grid) or None,
        "good": sum(case(values) <= best_ms * (1 + GOOD) for values in grid) if grid else None,
        "searches": list(map(search_json, searches)),
    }


@dataclass(frozen=True)
class CompareResult(StoredResult):
    kind = "compare_tuners"

    cases: list[dict[str, Any]]  # as `case_json` gives them
    options: dict[str, Any]
    identities: dict[str, Any]  # of each case

    def __repr__(self) -> str:
        return f"<CompareResult: {self.verdict}>"

    @property
    def inputs(self) -> dict[str, Any]:  # type: ignore[override]
        return self.options | {"cases": self.identities}

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each noise and tuner, over all cases and seeds."""
        return pd.DataFrame(summaries(self.cases))

    @cached_property
    def searches(self) -> pd.DataFrame:
        """One row for each search, with the regret that it ends at."""
        return pd.DataFrame(
            {"case": case["name"]}
            | {key: search[key] for key in ("tuner", "noise", "seed", "first_good", "converged", "error")}
            | {"trials": len(search["regret"]), "regret": search["regret"][-1]}
            for case in self.cases
            for search in case["searches"]
        )

    @cached_property
    def regret(self) -> pd.DataFrame:
        """One row for each trial of each search."""
        rows = [
            (case["name"], search["tuner"], search["noise"], search["seed"], trial, regret)
            for case in self.cases
            for search in case["searches"]
            for trial, regret in enumerate(search["regret"], start=1)
        ]
        return pd.DataFrame(rows, columns=["case", "tuner", "noise", "seed", "trial", "regret"])

    @property
    def failures(self) -> list[str]:
        """For each tuner that has failed, how often, and its first error."""
        lines = []
        for tuner, failed in self.searches.dropna(subset="error").groupby("tuner", sort=False):
            first = failed.iloc[0]
            lines.append(
                f"{count(len(failed), 'search', 'searches')} of {tuner} ended in an error. "
                f"The first was on {first.case} with seed {first.seed}: {first.error}"
            )
        return lines

    def to_json(self) -> dict[str, Any]:
        return self.options | {"table": summaries(self.cases), "cases": self.cases, "warnings": self.failures}

    def files(self) -> dict[str, str]:
        tables = {"tuners.csv": self.table, "searches.csv": self.searches, "regret.csv": self.regret}
        return {name: table_text(table) for name, table in tables.items()}
