"""How well each fitter predicts the largest run of real series from the smaller ones.

python benchmarks/fit_accuracy.py DATA_FOLDER

docs/reference/fitting.md lists the data sets and their authors.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from fit_learn import examples, learn
from fit_series import DataSet, noisy_laws, other_cases, profile_cases, strong_scaling, textbook_cases, tidy

from simhpc.modeling import Method, SearchSpace, fit_models

PEERS = {
    "Extra-P default": (Method("extrap"), False),
    "negative exponents": (Method("extrap", SearchSpace(negative_exponents=True)), False),
    "value x ranks": (Method("extrap"), True),
}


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


def last_slope(case: DataSet) -> pd.Series:
    """The errors of a straight line through the last two points, on logarithmic axes."""
    training, actual = case.split()
    ranks, actual = case.parameters[0], actual.set_index("series")
    last = np.log(training.groupby(["series", ranks])["value"].mean().reset_index(ranks)).groupby("series")
    before, end = last.nth(-2), last.nth(-1)
    slope = (end["value"] - before["value"]) / (end[ranks] - before[ranks])
    predicted = np.exp(end["value"] + slope * (np.log(actual[ranks]) - end[ranks]))
    return 100 * np.abs(predicted / actual["value"] - 1)[last.size().index[last.size() >= 3]]


def false_trends(method: str, noise: float, points: int) -> float:
    """The percentage of 2,000 flat series with uniform noise that get a model other than a constant."""
    values = 100 * (1 + noise * np.random.default_rng(0).uniform(-1, 1, (2000, points)))
    table = tidy(4 * 2 ** np.arange(points), values)
    near, far = fit_models(table, parameters=["p"], keys=["series"], method=method).predict([[1e3], [1e6]]).value.T
    return 100 * float(np.mean(np.abs(far / near - 1) > 1e-9))


def _errors(errors: pd.Series) -> str:
    return " / ".join(f"{x:.1f}" if x < 100 else f"{x:.0f}" for x in (errors.median(), errors.mean()))


def _ours(scored: pd.DataFrame) -> str:
    low, covered = (scored["predicted"] < scored["value"] * (1 - 1e-6)).mean(), scored["covered"].mean()
    return f"{len(scored)} | {_errors(scored['error'])} | {low:.1%} | {covered:.0%}"


def print_table(title: str, cases: Iterable[DataSet], with_line: bool = False) -> None:
    headers = [title, "Points", "auto", "Too low", "Covered", *PEERS, *(["last slope"] if with_line else [])]
    print(f"\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for case in cases:
        others = [score(case, *peer)["error"] for peer in PEERS.values()] + ([last_slope(case)] if with_line else [])
        print(f"| {case.name} | {_ours(score(case, Method()))} | {' | '.join(map(_errors, others))} |", flush=True)


def print_left_out(data: Path) -> None:
    """Learn anew without each source, and then without each program, and predict the series that were left out."""
    given, cases = examples(data), [strong_scaling(data, factor) for factor in (2, 4)]
    print("\n| Left out of the training | Points | auto | Too low | Covered |\n|---|---|---|---|---|")
    for unit in ("source", "program"):
        scored: dict[str, list[pd.DataFrame]] = {case.name: [] for case in cases}
        for name in cases[0].table[unit].unique():
            method = Method(learnt=learn(given.take((given.table[unit] != name).to_numpy())))
            for case in cases:
                scored[case.name].append(score(case._replace(table=case.table[case.table[unit] == name]), method))
        for name, parts in scored.items():
            print(f"| {name}, each {unit} | {_ours(pd.concat(parts))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of third-party measurements")
    data = parser.parse_args().data
    print_left_out(data)
    print_table("Learnt from", [strong_scaling(data, factor) for factor in (2, 4)], with_line=True)
    print_table("Not learnt from", [case for factor in (2, 4) for case in other_cases(data, factor)], with_line=True)
    print_table("Profiles", profile_cases(data))
    print_table("Synthetic", [*noisy_laws(seed=0), *textbook_cases()])
    print("\n| Trends found in flat series | auto | extrap |\n|---|---|---|")
    for points in (5, 4, 3):
        shares = [
            " / ".join(f"{false_trends(method, noise, points):.1f}" for noise in (0.01, 0.05, 0.1))
            for method in ("auto", "extrap")
        ]
        print(f"| {points} points, ±1 / 5 / 10% | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
