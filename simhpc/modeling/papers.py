"""The studies of the two NPB prediction papers (see `families`), on any tidy table, measured or simulated.

A table has `ranks`, `class` (or `size`), `callpath`, `value` and, to hold several programs, `benchmark`. It holds one
metric. As in the papers, only functions that are present at every point of a study take part.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from simhpc.errors import InputError
from simhpc.modeling.models import Method, fit_models

CLASS_SIZES = {"A": 1.0, "B": 4.0, "C": 16.0, "D": 256.0}


@dataclass(frozen=True)
class PaperStudy:
    # One row for each function: benchmark, callpath, family, formula, mape_pct (on the training points), varying
    # (whether its value changes at all, the target included), predicted, actual and error_pct.
    functions: pd.DataFrame
    # One row for each benchmark and run: benchmark, ranks, size, and role ("training" or "target").
    runs: pd.DataFrame

    def family_shares(self) -> pd.DataFrame:
        """For each benchmark and family, the share of functions that chose it, and their lowest and highest MAPE."""
        shares = self.functions.groupby(["benchmark", "family"], as_index=False).agg(
            functions=("callpath", "size"), mape_min_pct=("mape_pct", "min"), mape_max_pct=("mape_pct", "max")
        )
        in_benchmark = shares.groupby("benchmark")["functions"].transform("sum")
        return shares.assign(share_pct=100 * shares["functions"] / in_benchmark)

    def average_error(self) -> pd.DataFrame:
        """The mean error at the target by benchmark, over all functions and over those that vary.

        The last row, `mean`, is the plain mean over benchmarks, with the counts summed.
        """
        functions = self.functions.assign(of_varying=self.functions["error_pct"].where(self.functions["varying"]))
        errors = functions.groupby("benchmark").agg(
            functions=("callpath", "size"),
            error_pct=("error_pct", "mean"),
            varying_functions=("varying", "sum"),
            varying_error_pct=("of_varying", "mean"),
        )
        errors.loc["mean"] = [errors[name].mean() if name.endswith("pct") else errors[name].sum() for name in errors]
        return errors.astype({"functions": int, "varying_functions": int})

    def relative_cost(self, times: pd.DataFrame) -> pd.Series:
        """Core-seconds of the training runs in percent of the target's, by benchmark and as their `mean`.

        `times` has `ranks`, `class` (or `size`), `time_s` and, as the profiles did, `benchmark`.
        """
        keys = ["benchmark", "ranks", "size"]
        runs = self.runs.merge(_prepared(times).groupby(keys, as_index=False)["time_s"].mean(), on=keys, how="left")
        if runs["time_s"].isna().any():
            run = runs[runs["time_s"].isna()].iloc[0]
            raise InputError(f"no time_s for {run['benchmark']} at {run['ranks']:g} ranks and size {run['size']:g}")
        cost = (runs["time_s"] * runs["ranks"]).groupby([runs["role"], runs["benchmark"]]).sum()
        relative = (100 * cost["training"] / cost["target"]).rename("relative_cost_pct")
        relative["mean"] = relative.mean()
        return relative


def _prepared(table: pd.DataFrame) -> pd.DataFrame:
    if "metric" in table and table["metric"].nunique() > 1:
        raise InputError(f"a study takes one metric; choose among {', '.join(table['metric'].unique())}")
    if "benchmark" not in table:
        table = table.assign(benchmark="program")
    if "class" in table:
        table = table.assign(size=table["class"].map(CLASS_SIZES))
    return table.dropna(subset="size").astype({"ranks": float, "size": float})


def _study(training: pd.DataFrame, target: pd.DataFrame | None, parameter: str, method: Method | str) -> PaperStudy:
    keys = ["benchmark", "callpath"]
    rows = training.assign(role="training")
    if target is not None:
        rows = pd.concat([rows, target.assign(role="target")])
        rows = rows[rows.groupby("benchmark")["role"].transform("nunique") == 2]
    if rows.empty:
        raise InputError("no benchmark has both the training runs and the target run of this study")
    rows = rows.assign(run=rows.groupby(["role", "ranks", "size"]).ngroup())
    runs = rows[["benchmark", "ranks", "size", "role"]].drop_duplicates().reset_index(drop=True)
    rows = rows[rows.groupby(keys)["run"].transform("nunique") == rows.groupby("benchmark")["run"].transform("nunique")]

    training = rows[rows["role"] == "training"]
    models = fit_models(training, parameters=[parameter], keys=keys, method=method, fewest_points=1)
    described = [models.describe(row) for row in range(len(models.series))]
    values = rows.groupby(keys)["value"]
    functions = models.series.assign(
        family=[description.family for description in described],
        formula=[description.formula for description in described],
        mape_pct=[description.scores.get("mape_pct", np.nan) for description in described],
        varying=(values.max() - values.min() > 1e-9 * values.max().abs()).to_numpy(),
    )
    if target is not None:
        predicted = models.predict([[target[parameter].iloc[0]]]).value[:, 0]
        actual = rows[rows["role"] == "target"].groupby(keys)["value"].mean().to_numpy()
        error = 100 * np.abs(predicted - actual) / np.where(actual == 0, np.nan, np.abs(actual))
        functions = functions.assign(predicted=predicted, actual=actual, error_pct=error)
    return PaperStudy(functions, runs)


def rank_study(
    table: pd.DataFrame,
    *,
    npb_class: str = "B",
    training: Sequence[int] = (1, 2, 4, 8, 16, 32, 64, 128),
    target: int | None = 256,
    method: Method | str = "call-count",
) -> PaperStudy:
    """Predict `target` ranks from those of the `training` rank counts that each benchmark has.

    The defaults give table 10 of the call-count paper. Without a target, the functions are only fitted.
    """
    table = _prepared(table)
    table = table[table["size"] == CLASS_SIZES[npb_class]]
    at_target = None if target is None else table[table["ranks"] == target]
    return _study(table[table["ranks"].isin(training)], at_target, "ranks", method)


def size_study(
    table: pd.DataFrame,
    *,
    ranks: int = 64,
    training: Sequence[str] = "ABC",
    target: str | None = "D",
    method: Method | str = "call-count",
    training_ranks: int | None = None,
) -> PaperStudy:
    """Predict the class `target` from the `training` classes, at one rank count.

    The defaults are the design that the call-count paper describes. The errors of its table 9 come from models that
    were fitted at another rank count than they were scored at: `training_ranks=256`.
    """
    table = _prepared(table)
    sizes = [CLASS_SIZES[npb_class] for npb_class in training]
    trained = table[(table["ranks"] == (training_ranks or ranks)) & table["size"].isin(sizes)]
    at_target = None if target is None else table[(table["ranks"] == ranks) & (table["size"] == CLASS_SIZES[target])]
    return _study(trained, at_target, "size", method)
