"""Profiles of 8 to 256 ranks, three repetitions each: which function dominates at 8,192?"""

import numpy as np
import pandas as pd

import simhpc

functions = {
    "stencil": lambda ranks: 900 / ranks,
    "halo": lambda ranks: 6 / ranks ** (2 / 3),
    "alltoall": lambda ranks: 0.002 * ranks,
    "setup": lambda ranks: 1.5,
}
rng = np.random.default_rng(0)
profiles = pd.DataFrame(
    {"ranks": ranks, "callpath": name, "metric": "time", "value": seconds(ranks) * rng.normal(1, 0.02)}
    for name, seconds in functions.items()
    for ranks in (8, 16, 32, 64, 128, 256)
    for _ in range(3)
)

result = simhpc.fit(profiles, predict={"ranks": 8192})
table = result.predictions.merge(result.models)
print(table[["callpath", "value", "low", "high", "formula"]].to_string(index=False, float_format="{:.3g}".format))
print(f"{table['callpath'][0]} dominates at 8,192 ranks")
