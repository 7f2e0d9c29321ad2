"""simhpc beside Extra-P 4.2.5: whether `extrap` picks the same terms, and the CPU time of each.

python benchmarks/fit_extrap.py EXTRAP_PYTHON [--data DATA_FOLDER]

Extra-P needs NumPy 1, so EXTRAP_PYTHON is the interpreter of an environment with `extrap==4.2.5`. Both sides are
timed from measurements in memory to fitted models. With a data folder, the real series are compared too.
"""

import argparse
import json
import subprocess
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from fit_series import profile_cases, tidy

from simhpc.modeling import Method, SearchSpace, fit_models
from simhpc.modeling.extrap import DEFAULT_TERMS
from simhpc.modeling.formula import number

REAL_SETS = 11  # the later ones are mostly other cuts of the same runs
PEER = """
import json, sys, time, warnings
from extrap.entities.coordinate import Coordinate
from extrap.entities.measurement import Measurement
from extrap.modelers import multi_parameter, single_parameter

warnings.simplefilter("ignore")
job = json.load(sys.stdin)
series = [[Measurement(Coordinate(*point), None, None, [value]) for point, value in runs] for runs in job["series"]]
parameters = len(job["series"][0][0][0])
modeler = single = single_parameter.all_modelers[job["modeler"]]()
if job["negative"]:
    single.allow_negative_exponents = True
if parameters > 1:
    modeler = multi_parameter.Default()
    modeler.single_parameter_modeler = single
start = time.process_time()
models = modeler.model(series)
seconds = time.process_time() - start

def exponents(term):
    found = [[0.0, 0.0] for _ in range(parameters)]
    for axis, factor in getattr(term, "parameter_term_pairs", [(0, term)]):
        for simple in factor.simple_terms:
            found[axis][simple.term_type == "logarithm"] = float(simple.exponent)
    return found

functions = [model.hypothesis.function for model in models]
terms = [[exponents(term) for term in getattr(f, "segments", [f])[-1].compound_terms] for f in functions]
starts = [f.intervals[1][0] if hasattr(f, "segments") else None for f in functions]
json.dump({"seconds": seconds, "terms": terms, "starts": starts}, sys.stdout)
"""


def synthetic(series: int) -> pd.DataFrame:
    """Random default terms at five points, with 5% noise."""
    rng, p = np.random.default_rng(1), 4.0 * 2 ** np.arange(5)
    i, j = np.array(DEFAULT_TERMS)[rng.integers(len(DEFAULT_TERMS), size=series)].T[..., None]
    values = rng.uniform(1, 100, (series, 1)) + rng.uniform(1, 100, (series, 1)) * p**i * np.log2(p) ** j
    return tidy(p, values * rng.uniform(0.95, 1.05, values.shape))


def piecewise(series: int) -> pd.DataFrame:
    """Random default terms at ten points with 2% noise. Two in three change to another term somewhere."""
    rng, p = np.random.default_rng(1), 4.0 * np.arange(1, 11)
    i, j = np.moveaxis(np.array(DEFAULT_TERMS)[rng.integers(len(DEFAULT_TERMS), size=(2, series, 1))], -1, 0)
    before, after = rng.uniform(1, 100, (2, series, 1)) + rng.uniform(1, 10, (2, series, 1)) * p**i * np.log2(p) ** j
    values = np.where(np.arange(10) < rng.integers(3, 14, (series, 1)), before, after)
    return tidy(p, values * rng.uniform(0.98, 1.02, values.shape))


def compare(
    python: str, table: pd.DataFrame, parameters: list[str], negative: bool = False, modeler: str = "basic"
) -> tuple[int, int, float]:
    """How many series get the same terms and change point, how many there are, and Extra-P's CPU seconds."""
    method = Method("extrap", SearchSpace(negative_exponents=negative), modeler=modeler)
    models = fit_models(table, parameters=parameters, keys=["series"], method=method)
    rows = np.flatnonzero(models.fitted)
    measured = [models.measured(row) for row in rows]
    job = {
        "negative": negative,
        "modeler": modeler,
        "series": [[*zip(series.points.tolist(), series.values[0].tolist(), strict=True)] for series in measured],
    }
    peer = json.loads(subprocess.check_output([python, "-c", PEER], input=json.dumps(job), text=True))
    same = 0
    for row, theirs, start in zip(rows, peer["terms"], peer["starts"], strict=True):
        model = models.describe(row)
        ours = [np.transpose([term.powers, term.logs]) for term in model.terms]
        ours, theirs = (
            {tuple(np.round(term, 6).ravel()) for term in terms if np.any(term)} for terms in (ours, theirs)
        )
        same += ours == theirs and model.formula.partition(">= ")[2] == (number(start) if start else "")
    return same, len(rows), peer["seconds"]


def seconds(table: pd.DataFrame, method: str) -> float:
    """The median of three fits, each with a prediction."""
    times = []
    for _ in range(3):
        start = time.process_time()
        fit_models(table, parameters=["p"], keys=["series"], method=method).predict([[1024]])
        times.append(time.process_time() - start)
    return float(np.median(times))


def other_modelers(python: str, series: int, data: Path | None) -> None:
    jobs = [("refining", "synthetic", synthetic(series), ["p"]), ("segmented", "synthetic", piecewise(series), ["p"])]
    for case in islice(profile_cases(data), REAL_SETS) if data else ():
        if case.name in ("NPB function time", "LULESH, 2 parameters"):
            modelers = ["refining", "segmented"] if len(case.parameters) == 1 else ["refining"]
            jobs += [(modeler, case.name, case.table, case.parameters) for modeler in modelers]
    for modeler, name, table, parameters in jobs:
        same, count, _ = compare(python, table, parameters, modeler=modeler)
        print(f"{modeler}, {name}: the same model on {same} of {count}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="the interpreter of an environment with extrap==4.2.5")
    parser.add_argument("--data", type=Path, help="the folder of third-party measurements")
    parser.add_argument("--series", type=int, default=2000, help="synthetic series to time")
    arguments = parser.parse_args()

    table = synthetic(arguments.series)
    same, count, peer = compare(arguments.python, table, ["p"])
    print(f"{count} synthetic series: the same term on {same}; Extra-P {peer:.1f} s")
    for method in ("extrap", "auto"):
        ours = seconds(table, method)
        print(f"  {method}: {ours:.3f} s, {peer / ours:.0f} times faster", flush=True)
    other_modelers(arguments.python, arguments.series // 10, arguments.data)
    if arguments.data:
        total = np.zeros(2, int)
        for case in islice(profile_cases(arguments.data), REAL_SETS):
            for negative in (False, True) if case.name.startswith("NPB") else (False,):
                same, count, _ = compare(arguments.python, case.split()[0], case.parameters, negative)
                title = f"{case.name}, negative exponents" if negative else case.name
                print(f"{title}: the same terms on {same} of {count}", flush=True)
                total += same, count
        print(f"Real series: {total[0]} of {total[1]}, {100 * total[0] / total[1]:.2f}%")


if __name__ == "__main__":
    main()
