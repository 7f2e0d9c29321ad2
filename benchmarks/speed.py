"""The fast engine beside our SimPy engine and SimGrid's SMPI, on ten steps of `halo3d` on Blue Gene/Q.

    python benchmarks/speed.py [--plot docs/speed.png] [--smpi-limit SECONDS] [--yardstick SCRIPT]

Each measurement is a process of its own, so that its peak memory is its own. Run it on an idle machine.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

STEPS = 10
CORES = (512, 4096, 16_384, 65_536, 262_144, 786_432)
SIMPY_CORES = (512, 4096)
SMPI_CORES = (512, 1024, 2048, 4096, 8192, 16_384)


def measure_here(engine, cores, steps):
    import simhpc

    def run(cores):
        return simhpc.run("halo3d", machine="bgq", cores=cores, steps=steps, engine=engine)

    run(8)  # loads the kernels
    samples = []
    while not samples or (sum(wall for wall, _ in samples) < 2 and len(samples) < 9):
        start = time.perf_counter()
        result = run(cores)
        samples.append((time.perf_counter() - start, result.engine_wall_s))
        if len(samples) == 1:  # The allocator keeps some of each run's memory.
            summary = {"simulated_s": result.time_s, "messages": result.simulated_messages}
            summary["peak"] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        del result
    wall, loop = (sorted(column)[len(column) // 2] for column in zip(*samples, strict=True))
    return {"wall_s": wall, "loop_s": loop} | summary


def measure(engine, cores, steps=STEPS):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure_here, engine, cores, steps).result()


def measure_smpi(limit):
    from smpi.halo import run_smpi

    rows = {}
    for cores in SMPI_CORES:
        cost = run_smpi(cores, STEPS, limit)
        if cost is None:
            print(f"SMPI did not finish {cores:,} ranks in {limit:g} s")
            break
        row = {"wall_s": cost.wall_s, "loop_s": cost.wall_s, "peak": cost.peak_bytes, "simulated_s": cost.simulated_s}
        rows[cores] = show("SMPI", cores, row | {"messages": 6 * STEPS * cores})
    return rows


def show(name, cores, row):
    times = f"{row['wall_s']:.3g} | {row['loop_s']:.3g} | {row['loop_s'] / row['messages'] * 1e9:,.0f}"
    print(f"| {name} | {cores:,} | {times} | {row['peak'] / 1e6:,.0f} | {row['simulated_s'] * 1e3:.3f} |", flush=True)
    return row


def plot(series, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for name, rows in series.items():
        axes.loglog(list(rows), [row["wall_s"] for row in rows.values()], "o-", label=name)
    axes.set_xticks(CORES, [f"{cores:,}" for cores in CORES])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="simulated cores", ylabel="wall seconds", title="Ten steps of a 3D halo exchange on Blue Gene/Q")
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    parser.add_argument("--smpi-limit", type=float, default=300, help="seconds for one SMPI run; 0 leaves SMPI out")
    parser.add_argument("--yardstick", help="a script that prints the CPU seconds of a minimal SimPy model")
    options = parser.parse_args()

    print("| Simulator | Cores | Wall s | Event loop s | ns a message | Peak MB | Simulated ms |\n" + "|---" * 7 + "|")
    fast = {cores: show("simhpc", cores, measure("fast", cores)) for cores in CORES}
    simpy = {cores: show("simhpc, SimPy engine", cores, measure("simpy", cores)) for cores in SIMPY_CORES}
    series = {"simhpc": fast, "simhpc's SimPy engine": simpy}
    ratios = {"Event loop against our SimPy engine, 4,096 cores": simpy[4096]["loop_s"] / fast[4096]["loop_s"]}
    if options.yardstick:
        seconds = float(subprocess.run([sys.executable, options.yardstick], capture_output=True, check=True).stdout)
        ratios["Event loop against the minimal SimPy model"] = seconds / fast[4096]["loop_s"]
    if options.smpi_limit and shutil.which("smpirun"):
        smpi = series["SimGrid SMPI"] = measure_smpi(options.smpi_limit)
        if largest := max(smpi, default=0):
            ours = fast.get(largest) or show("simhpc", largest, measure("fast", largest))
            ratios[f"Whole run against SMPI, {largest:,} cores"] = smpi[largest]["wall_s"] / ours["wall_s"]
    ratios["Million messages a second, 65,536 cores"] = fast[65_536]["messages"] / fast[65_536]["loop_s"] / 1e6
    each = {cores: row["loop_s"] / row["messages"] for cores, row in fast.items()}
    ratios["Growth of a message's cost, 4,096 to 786,432 cores"] = each[786_432] / each[4096]
    ratios["Peak memory with ten times the steps, 65,536 cores"] = (
        measure("fast", 65_536, 10 * STEPS)["peak"] / fast[65_536]["peak"]
    )
    print()
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:,.2f}")
    if options.plot:
        plot(series, options.plot)


if __name__ == "__main__":
    main()
