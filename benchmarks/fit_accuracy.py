"""How well each fitter predicts the largest run of real series from the smaller ones.

python benchmarks/fit_accuracy.py DATA_FOLDER

docs/reference/fitting.md lists the data sets and their authors.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from simhpc.formats.measurements import read_measurements
from simhpc.modeling import Method, SearchSpace, fit_models
from simhpc.modeling.extrap import DEFAULT_TERMS
from simhpc.modeling.papers import CLASS_SIZES


class DataSet(NamedTuple):
    name: str
    table: pd.DataFrame  # the parameters, `series` and `value`
    parameters: list[str]
    left_out: list[str]  # runs with the largest value of all of these are to be predicted

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        largest = self.table[self.left_out] == self.table.groupby("series")[self.left_out].transform("max")
        last = largest.all(axis=1)
        actual = self.table[last].groupby(["series", *self.parameters], as_index=False)["value"].mean()
        return self.table[~last], actual[actual["value"] > 0]


def _case(
    name: str, table: pd.DataFrame, keys: list[str], value: str, parameters: list[str], *left_out: str
) -> DataSet:
    series = table[keys].astype(str).agg("/".join, axis=1) if len(keys) > 1 else table[keys[0]]
    table = table[parameters].assign(series=series, value=table[value])
    return DataSet(name, table, parameters, list(left_out or parameters[:1]))


def _ft_sweep(data: Path) -> pd.DataFrame:
    ft = pd.read_csv(data / "sweeps-tsubame3-tau/ft.csv", comment="#")
    return ft.groupby(["size", "iterations", "ranks", "repetition", "function"], as_index=False).sum()


def design_cases(data: Path) -> Iterator[DataSet]:
    """The sets that were looked at while `auto` was designed."""
    sets = pd.read_csv(data / "npb-tsubame3-tau/prediction_sets.csv", comment="#")
    for name in ("run_time", "function_time", "calls"):
        yield _case(f"NPB {name.replace('_', ' ')}", sets[sets["set"] == name], ["series"], "value", ["ranks"])

    ft = _ft_sweep(data)
    small = ft[ft["size"] <= 512]  # the larger sizes ran at three rank counts only
    yield _case("FT time, ranks", small, ["function", "size", "iterations"], "exclusive_ms", ["ranks"])
    yield _case("FT time, 3 parameters", small, ["function"], "exclusive_ms", ["ranks", "size", "iterations"])

    lulesh = pd.read_csv(data / "lulesh-quartz-caliper/regions.csv", comment="#")
    yield _case("LULESH, ranks", lulesh, ["region", "size"], "avg_s", ["ranks"])
    yield _case("LULESH, 2 parameters", lulesh, ["region"], "avg_s", ["ranks", "size"])
    yield _case("LULESH, largest run", lulesh, ["region"], "avg_s", ["ranks", "size"], "ranks", "size")

    relearn = read_measurements(data / "relearn-extrap/relearn_data.txt").table
    yield _case("RELeARN, ranks", relearn, ["callpath", "n"], "value", ["p"])
    yield _case("RELeARN, 2 parameters", relearn, ["callpath"], "value", ["p", "n"])
    yield _case("RELeARN, largest run", relearn, ["callpath"], "value", ["p", "n"], "p", "n")


def check_cases(data: Path) -> Iterator[DataSet]:
    """Series, or directions, on which no prior was tuned."""
    npb = pd.read_csv(data / "npb-tsubame3-tau/profile_mean.csv", comment="#")
    npb = npb[npb["class"].isin(list(CLASS_SIZES))].assign(size=lambda table: table["class"].map(CLASS_SIZES))
    class_a = npb[(npb["class"] == "A") & (npb["exclusive_ms"] >= 1)]
    yield _case("NPB class A time, ranks", class_a, ["benchmark", "function"], "exclusive_ms", ["ranks"])
    at_64 = npb[npb["ranks"] == 64]
    yield _case("NPB calls, class D from A-C", at_64, ["benchmark", "function"], "calls", ["size"])
    timed = at_64[at_64["exclusive_ms"] >= 1]
    yield _case("NPB time, class D from A-C", timed, ["benchmark", "function"], "exclusive_ms", ["size"])

    ft = _ft_sweep(data)
    small = ft[ft["size"] <= 512]
    parameters = ["ranks", "size", "iterations"]
    yield _case("FT calls, 3 parameters", small, ["function"], "calls", parameters)
    yield _case("FT time, largest size", small, ["function"], "exclusive_ms", parameters, "size")
    yield _case("FT time, whole sweep", ft, ["function"], "exclusive_ms", parameters)
    lulesh = pd.read_csv(data / "lulesh-quartz-caliper/regions.csv", comment="#")
    yield _case("LULESH, largest size", lulesh, ["region"], "avg_s", ["ranks", "size"], "size")
    hatchet = read_measurements(sorted((data / "lulesh-caliper-json").glob("*.json"))).table
    yield _case("LULESH (Hatchet), ranks", hatchet, ["callpath", "metric"], "value", ["ranks"])
    imb = pd.concat(
        pd.read_csv(data / f"tables/csd3_skl_opa_imb_{name}.csv", comment="#").assign(name=name)
        for name in ("alltoall", "allgather", "sendrecv")
    )
    yield _case("CSD3 collectives, ranks", imb, ["name", "bytes"], "t_avg_us", ["ranks"])
    quartz = pd.read_csv(data / "tables/quartz_bdw_opa_alltoall.csv", comment="#")
    yield _case("Quartz alltoall, nodes", quartz, ["ranks_per_node", "doubles_per_peer"], "time_s", ["nodes"])


def tidy(p: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """The table of `values[series, point]` or `values[repetition, series, point]`."""
    series, point = np.indices(values.shape)[-2:].reshape(2, -1)
    return pd.DataFrame({"series": series, "p": p[point], "value": values.ravel()})


def textbook_cases(_: Path) -> Iterator[DataSet]:
    """A constant plus one term at 4 to 64 ranks with uniform noise, and its true value at 256: Extra-P's own model."""
    p = np.array([4, 8, 16, 32, 64, 256])
    for name, terms in (("rising term", DEFAULT_TERMS), ("1/p", [(-1, 0)])):
        for noise, repetitions, runs in ((0.01, 1, "one run"), (0.05, 1, "one run"), (0.05, 5, "five runs")):
            rng = np.random.default_rng(2)
            i, j = np.array(terms, float)[rng.integers(len(terms), size=300)].T[..., None]
            values = (p / 32) ** i * (np.log2(p) / 5) ** j + 10 ** rng.uniform(-1.5, 0.3, (300, 1))
            values = values * (1 + noise * (p < 256) * rng.uniform(-1, 1, (repetitions, *values.shape)))
            yield DataSet(f"constant + {name}, ±{noise:.0%}, {runs}", tidy(p, values), ["p"], ["p"])


def score(case: DataSet, method: Method, times_ranks: bool = False) -> pd.DataFrame:
    """The left-out points with their `error` in percent. With `times_ranks`, value x ranks is what is fitted."""
    training, actual = case.split()
    ranks = case.parameters[0]
    if times_ranks:
        training = training.assign(value=training["value"] * training[ranks])
    models = fit_models(training, parameters=case.parameters, keys=["series"], method=method)
    points, column = np.unique(actual[case.parameters].to_numpy(float), axis=0, return_inverse=True)
    row = pd.Index(models.series["series"]).get_indexer(actual["series"])
    value, low, high = (part[row, column] / (actual[ranks] if times_ranks else 1) for part in models.predict(points))
    scored = actual.assign(predicted=value, error=100 * np.abs(value / actual["value"] - 1))
    scored = scored.assign(covered=actual["value"].between(low, high))
    return scored[(row >= 0) & np.isfinite(value)]


PEERS = {
    "Extra-P default": (Method("extrap"), False),
    "negative exponents": (Method("extrap", SearchSpace(negative_exponents=True)), False),
    "value x ranks": (Method("extrap"), True),
}


def false_trends(method: str, noise: float, points: int) -> float:
    """The percentage of 2,000 flat series with uniform noise that get a model other than a constant."""
    values = 100 * (1 + noise * np.random.default_rng(0).uniform(-1, 1, (2000, points)))
    table = tidy(4 * 2 ** np.arange(points), values)
    near, far = fit_models(table, parameters=["p"], keys=["series"], method=method).predict([[1e3], [1e6]]).value.T
    return 100 * float(np.mean(np.abs(far / near - 1) > 1e-9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of third-party measurements")
    data = parser.parse_args().data
    for title, cases in (("Design sets", design_cases), ("Check sets", check_cases), ("Synthetic", textbook_cases)):
        print(f"\n| {title} | Points | auto | Covered | {' | '.join(PEERS)} |\n|{'---|' * (4 + len(PEERS))}")
        for case in cases(data):
            ours = score(case, Method())
            errors = [ours["error"], *(score(case, *peer)["error"] for peer in PEERS.values())]
            cells = [" / ".join(f"{x:.1f}" if x < 100 else f"{x:.0f}" for x in (e.median(), e.mean())) for e in errors]
            covered = f"{100 * ours['covered'].mean():.0f}%"
            print(f"| {case.name} | {len(ours)} | {cells[0]} | {covered} | {' | '.join(cells[1:])} |", flush=True)
    print("\n| Trends found in flat series | auto | extrap |\n|---|---|---|")
    for points in (5, 4, 3):
        shares = [
            " / ".join(f"{false_trends(method, noise, points):.1f}" for noise in (0.01, 0.05, 0.1))
            for method in ("auto", "extrap")
        ]
        print(f"| {points} points, ±1 / 5 / 10% | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
