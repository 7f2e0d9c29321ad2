"""Synthetic programs shaped like those that PICS steers. Each gives its points, and settings -> (time, advice)."""

import math
from itertools import product

from simhpc.pics import ControlPoint

PENCILS = [0, 4, 6, 8, 12, 16, 24, 32]


def molecular(rng, start=None):
    """Decomposition and PME pencils share a critical path, and slabs (0) beat the fewest pencils."""
    cores = rng.choice([8, 128, 512, 2048, 8192, 65536])
    work, fft, link = rng.uniform(2000, 30000), rng.uniform(50, 2000), rng.uniform(0.2, 3)
    packing = rng.uniform(0.02, 0.3)

    def run(s):
        pencils = 10 if s["pme_pencils"] == "auto" else s["pme_pencils"]
        piece, load = 12 / 3.4 ** s["decomp_away"], work / cores * (1 + 0.012 * 2.2 ** s["decomp_away"])
        workers = min(cores, pencils**2 or 32)
        chatter = 0.004 * (pencils**2 + pencils**3 * 20 / cores)
        transfer = link * (0.5 if s["compress_long"] else 1) + packing * 3 * s["compress_long"]
        short = load + piece + 0.15 * s["decomp_away"] + packing * s["compress_short"]
        long = fft / workers + chatter + transfer
        advice = ["Down GRAINSIZE_1"] * (piece > 1.2 * load) + ["UP GRAINSIZE_2"] * (chatter > fft / workers)
        return 2 + max(short, long) + 0.3 * min(short, long), advice + ["Down GRAINSIZE_2"] * (fft / workers > short)

    away, pencils = start or (rng.randrange(4), rng.choice([0, "auto", "auto", 32]))
    return [
        ControlPoint("decomp_away", away, 0, 3, effect="GRAINSIZE_1", direction=-1),
        ControlPoint("pme_pencils", pencils, values=PENCILS, near=10, effect="GRAINSIZE_2", direction=-1),
        ControlPoint("compress_short", False, values=[False, True], effect="COMPRESSION"),
        ControlPoint("compress_long", False, values=[False, True], effect="COMPRESSION"),
    ], run


def mirrors(rng):
    hot, copy = rng.uniform(1.5, 12), rng.uniform(0.02, 0.15)

    def run(s):
        relieved = hot / (s["mirrors"] + 1)
        return max(1, relieved) + s["mirrors"] * copy, ["UP REPLICA"] * (relieved > 0.8)

    return [ControlPoint("mirrors", rng.choice([0, 0, 16]), 0, 16, effect="REPLICA")], run


def pipeline(rng):
    overhead = 10 ** rng.uniform(-3, -0.7)

    def run(s):
        k = s["depth"]
        return 1 + 2 / k + k * overhead, ["Down GRAINSIZE" if 2 / k > 2 * k * overhead else "UP GRAINSIZE"]

    return [ControlPoint("depth", rng.choice([1, 1, 64, 20]), 1, 64, effect="GRAINSIZE", direction=-1)], run


def jacobi(rng):
    pes, cache, per_block = rng.choice([64, 512, 2048]), 2 ** rng.randrange(15, 20), 10 ** rng.uniform(3, 4.5)

    def run(s):
        x, y, z = s.values()
        blocks = 512**3 / (x * y * z)
        work = x * y * z * (1.4 if x * y * z > cache else 1)
        overhead = per_block + 6 * (x * y + y * z + 2 * x * z)
        advice = ["Down GRAINSIZE"] if blocks < pes else ["UP GRAINSIZE"] * (overhead > 0.15 * work)
        return math.ceil(blocks / pes) * (work + overhead), advice

    start = rng.choice([(512, 512, 512), (8, 8, 8), (256, 16, 64), (128, 128, 128)])
    return [ControlPoint(n, at, 8, 512, op="mul", effect="GRAINSIZE") for n, at in zip("xyz", start, strict=True)], run


def exhaustive(points, run):
    names = [point.name for point in points]
    return [run(dict(zip(names, values, strict=True)))[0] for values in product(*(point.grid for point in points))]


def tune(tuner, run, rng, noise=0.0, wrong=0.0, absent=0.0):
    """Run a tuner to its end, with noisy times and with advice that is reversed or missing at these rates."""
    while not tuner.done:
        time, advice = run(tuner.ask())
        if rng.random() < wrong:
            advice = [("Down " if one.startswith("UP") else "UP ") + one.split()[1] for one in advice]
        tuner.tell(time * math.exp(rng.gauss(0, noise)), [] if rng.random() < absent else advice)
    return tuner
