"""Learn from real series how scaling curves go on: the numbers of simhpc/modeling/auto/learnt.py.

python benchmarks/fit_learn.py DATA_FOLDER

Each example is the start of a series, and a later run of it. Every program counts the same, however many series it
has. Textbook laws with noise count as programs too, so that real curves don't teach `auto` to overlook a true law.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from fit_series import DataSet, noisy_laws, profile_cases, strong_scaling, textbook_cases
from scipy.optimize import minimize

from simhpc.modeling.auto.evidence import DOUBLINGS, Evidence, LawEvidence, evidence
from simhpc.modeling.auto.forecast import forecast
from simhpc.modeling.auto.learnt import Learnt
from simhpc.modeling.auto.trend import Trends
from simhpc.modeling.series import to_batches

INTERVAL = ("unforeseen", "rough", "rising", "falling", "widening")
TREND = ("bend", "noise", "kept", "steeper", "steady")
ODDS = ("law", "term")  # these may be negative; the others are searched on a logarithmic scale
START = Learnt(
    **{"bend": 0.1, "noise": 0.01, "kept": 1, "steeper": 1.5, "steady": 0.5},
    **{"law": 3, "term": 1, "oddity": 1, "turn": 3, "upturn": 15, "lacking": 5, "law_noise": 0.01},
    **dict.fromkeys(INTERVAL, 0.2) | {"widening": 1},
)
PROFILES = {  # the program of each set that is learnt from
    "NPB run time": "NPB",
    "NPB function time": "NPB",
    "NPB time, class D from A-C": "NPB by size",
    "FT time, ranks": "FT",
    "FT time, largest size": "FT by size",
    "LULESH, ranks": "LULESH",
    "LULESH (Hatchet), ranks": "LULESH",
    "LULESH, largest size": "LULESH by size",
    "RELeARN, ranks": "RELeARN",
    "CSD3 collectives, ranks": "collectives",
    "Quartz alltoall, nodes": "collectives",
}
MOST_SERIES = 101  # of one set
TEXTBOOK_WEIGHT = 0.5  # of a law, against a program
PULL = 3e-4  # towards START, which settles what the examples leave open
LAWS_KEPT = 40  # of each example, as the others have no weight
LARGE_ERROR = 1  # errors beyond this count less than in proportion, so that a few kinks don't decide


class Examples(NamedTuple):
    table: pd.DataFrame  # source, program, real, doublings and the logarithm `actual`
    evidence: Evidence

    def take(self, rows: np.ndarray) -> "Examples":
        laws, trends, *others = self.evidence
        laws, trends = LawEvidence(*(part[rows] for part in laws)), Trends(*(part[rows] for part in trends))
        return Examples(self.table[rows], Evidence(laws, trends, *(part[rows] for part in others)))


def _one_parameter(case: DataSet, program: str) -> DataSet:
    """The lines of some of its series, along the parameter that is predicted."""
    table, along = case.table, case.left_out[0]
    others = [name for name in case.parameters if name != along]
    table = table.assign(series=table.groupby(["series", *others]).ngroup(), source=program, program=program)
    table = table[table.groupby("series")["value"].transform("min") > 0]
    series = table["series"].unique()
    return DataSet(case.name, table[table["series"].isin(series[:: len(series) // MOST_SERIES + 1])], [along], [along])


def _cases(data: Path) -> Iterator[tuple[DataSet, bool]]:
    for factor in (2, 4, 8):
        yield strong_scaling(data, factor), True
    # People stop measuring where scaling stops, so the last run alone would teach that every curve flattens next.
    shorter = strong_scaling(data, 1).split()[0]
    for factor in (2, 4):
        yield strong_scaling(data, factor)._replace(table=shorter), True
    for case in profile_cases(data):
        if case.name in PROFILES:
            yield _one_parameter(case, PROFILES[case.name]), True
    for points, noise, count in ((4, 0.001, 30), (5, 0.02, 100), (7, 0.04, 30)):
        for case in noisy_laws(seed=100, points=points, noise=noise, count=count):
            if "+" in case.name:
                yield _one_parameter(case, case.name), False
    for case in textbook_cases(seed=100):
        if "rising" in case.name:
            yield _one_parameter(case, "a + rising term"), False


def _likeliest(laws: LawEvidence) -> LawEvidence:
    order = np.argsort(laws.oddity + START.upturn * laws.upturn - laws.log_likelihood, axis=1)[:, :LAWS_KEPT]
    return LawEvidence(*(part[np.arange(len(order))[:, None], order] for part in laws))


def examples(data: Path) -> Examples:
    tables, found = [], []
    for case, real in _cases(data):
        known, actual = case.split()
        along = case.parameters[0]
        names, batches = to_batches(known, ["series", "source", "program"], [along], "mean")
        names = names.join(actual.set_index("series"), on="series")
        for rows, batch in (pair for pair in batches if len(pair[1].points) >= 3):
            table = names.iloc[rows]
            doublings, ratio = np.log2(table[along] / batch.points[-1, 0]), table["value"] / batch.values[:, -1]
            tables.append(table[["source", "program"]].assign(real=real, doublings=doublings, actual=np.log(ratio)))
            with np.errstate(all="ignore"):
                found.append(evidence(batch))
    laws = LawEvidence(*map(np.concatenate, zip(*(_likeliest(part.laws) for part in found), strict=True)))
    trends = Trends(*map(np.concatenate, zip(*(part.trends for part in found), strict=True)))
    others = map(np.concatenate, zip(*(part[2:] for part in found), strict=True))
    return Examples(pd.concat(tables, ignore_index=True), Evidence(laws, trends, *others))


def _minimised(loss: Callable[[Learnt], float], start: Learnt, names: list[str]) -> Learnt:
    def learnt(x: np.ndarray) -> Learnt:
        values = {name: 3 * value if name in ODDS else np.exp(value / 3) for name, value in zip(names, x, strict=True)}
        return start._replace(**{name: float(value) for name, value in values.items()})

    first = [getattr(start, name) / 3 if name in ODDS else 3 * np.log(getattr(start, name)) for name in names]
    bounds = [(value - 6, value + 6) for value in first]
    return learnt(
        minimize(
            lambda x: 3 * (loss(learnt(x)) + PULL * ((x - first) ** 2).mean()),
            first,
            method="L-BFGS-B",
            bounds=bounds,
            tol=1e-5,
        ).x
    )


def learn(given: Examples, start: Learnt = START) -> Learnt:
    """The trends and then the laws by their error, and last the interval by Gneiting and Raftery's score (2007)."""
    table = given.table
    doublings, actual = table["doublings"].to_numpy(), table["actual"].to_numpy()
    between = (1 - np.abs(doublings.clip(max=DOUBLINGS[-1])[:, None] - DOUBLINGS)).clip(0)
    weights = (
        (1 / table.groupby("program")["actual"].transform("size")).to_numpy()
        / np.sqrt(doublings.clip(1))
        * np.where(table["real"], 1, TEXTBOOK_WEIGHT)
    )

    def predicted(learnt: Learnt) -> list[np.ndarray]:
        return [(part * between).sum(axis=1) for part in forecast(given.evidence, learnt)[:3]]

    def error(learnt: Learnt, weights: np.ndarray = weights) -> float:
        return np.average(np.log1p(np.hypot(predicted(learnt)[0] - actual, 0.02) / LARGE_ERROR), weights=weights)

    def error_of_trends(learnt: Learnt) -> float:
        return error(learnt._replace(law=-1e9), weights * table["real"])

    def interval_score(learnt: Learnt) -> float:
        value, below, above = predicted(learnt)
        outside = (value - below - actual).clip(0) + (actual - value - above).clip(0)
        return np.average(below + above + 20 * outside, weights=weights * table["real"])

    learnt = _minimised(error_of_trends, start, list(TREND))
    learnt = _minimised(error, learnt, [name for name in Learnt._fields if name not in TREND + INTERVAL])
    return _minimised(interval_score, learnt, list(INTERVAL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of third-party measurements")
    for name, value in learn(examples(parser.parse_args().data))._asdict().items():
        print(f"{name}={value:.3g},")


if __name__ == "__main__":
    main()
