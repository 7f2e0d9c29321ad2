"""The analytic cache model against an exact LRU simulator, and its speed: python benchmarks/cache_model.py"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from simhpc.machine.description import load_machine
from simhpc.machine.node import Node, cost
from simhpc.machine.work import Gather, Stencil, Stream, Work

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from machine.lru_oracle import KINDS, draw_case, error, exact

CASES_PER_KIND = 200


def compare() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    rows = []
    for kind in KINDS:
        for _ in range(CASES_PER_KIND):
            case = draw_case(kind, lambda low, high: int(rng.integers(low, high + 1)))
            model, truth = case.misses()
            model_pct, layout_pct = 100 * error(model, truth), 100 * error(exact(*case, seed=1), truth)
            rows.append((kind, case.cache.ways, truth, model, model_pct, layout_pct))
    return pd.DataFrame(rows, columns=["pattern", "ways", "truth", "model", "error", "layout"])


def summary(cases: pd.DataFrame) -> pd.Series:
    errors = cases["error"]
    return pd.Series(
        {
            "cases": len(cases),
            "median %": errors.median(),
            "90th pct %": errors.quantile(0.9),
            "worst %": errors.max(),
            "within 10%": 100 * (errors <= 10).mean(),
            "other layout, 90th pct %": cases["layout"].quantile(0.9),
        }
    )


def seconds(node: Node, side: int | np.ndarray) -> float:
    points = side * 64 * 64
    accesses = [Stencil((side, 64, 64)), Stream(8 * points, mode="write"), Gather(points, 8 * points)]
    start = time.process_time()
    for _ in range(3):
        cost(node, Work(flops=8 * points, accesses=accesses), 14)
    return (time.process_time() - start) / 3


def main() -> None:
    cases = compare()
    fits = cases["truth"] == 0
    print(f"{fits.sum()} of {len(cases)} cases never miss; the model gives {(cases['model'][fits] < 1).sum()} of them")
    print("less than one miss. Errors of the others:\n")
    cases = cases[~fits]
    for key in ("pattern", "ways"):
        print(cases.groupby(key).apply(summary).round(1).to_string(), end="\n\n")
    print(summary(cases).round(1).to_string(), end="\n\n")

    node = load_machine("tsubame3").node
    small = seconds(node, 16)
    print(f"One rank, a small grid: {1e3 * small:.1f} ms. Relative to that:")
    print(f"  a grid a million times larger: {seconds(node, 16_000_000) / small:.1f}")
    for distinct in (8, 10_000):
        print(f"  786,432 ranks of {distinct:,} sizes: {seconds(node, 16 + np.arange(786_432) % distinct) / small:.0f}")


if __name__ == "__main__":
    main()
