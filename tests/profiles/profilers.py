"""A small workload, and its profiles as each tool would write them."""

import json
from collections import defaultdict

import simhpc

WORKLOAD = """
import numpy as np

SETTINGS = {"n": 4096, "imbalance": 0.1, "cell_s": 1e-8, "label": "x"}


def mpi(comm, settings):
    cells = settings.n**2 / comm.size
    up, down = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    with comm.steps(20):
        with comm.region("exchange"):
            comm.call("pack", seconds=2e-7 * settings.n)
            receive = comm.irecv(down, 512 * settings.n)
            comm.send(up, 512 * settings.n)
            comm.wait(receive)
        with comm.region("solve"):
            comm.compute(seconds=settings.cell_s * cells * (1 + settings.imbalance * (comm.rank % 2)))
            comm.call("norm", seconds=2e-9 * cells)
            comm.allreduce(8)
"""
TRUE_COSTS = {"solve": 2.5, "norm": 0.5, "pack": 1.5}
QUIET = {"machine.mpi.noise": 0}


def true_tree(workload, ranks, steps=None, **settings):
    """By call path: a mean rank's exclusive seconds and calls."""
    given = {"region_costs": TRUE_COSTS, **settings}
    tree = simhpc.run(workload, machine="tsubame3", cores=ranks, settings=given, steps=steps).call_tree
    return {row.path: (row.exclusive_s / ranks, row.calls / ranks) for row in tree.itertuples()}


def inclusive(tree, path):
    return sum(seconds for other, (seconds, _) in tree.items() if other[: len(path)] == path)


def flat(tree):
    """By name: exclusive seconds, inclusive seconds and calls."""
    rows = defaultdict(lambda: [0.0, 0.0, 0.0])
    for path, (seconds, calls) in tree.items():
        rows[path[-1]] = [a + b for a, b in zip(rows[path[-1]], (seconds, inclusive(tree, path), calls), strict=True)]
    return rows


def with_helper(tree):
    """The real `solve` does most of its work in a function that the workload doesn't name."""
    seconds, calls = tree["main", "solve"]
    return tree | {("main", "solve"): (0.2 * seconds, calls), ("main", "solve", "flux"): (0.8 * seconds, 1000 * calls)}


def _as_tau(name):
    if name == "main":
        return ".TAU application"
    return (
        f"{name}() " if name.startswith("MPI_") else f"void Heat::{name}(double *, int) [{{heat.cc}} {{3,1}}-{{9,1}}]"
    )


def tau(folder, tree, ranks):
    rows = flat(with_helper(tree) | {("main", "MPI_Init"): (0.7, 1)})
    lines = [
        f'"{_as_tau(name)}" {n:g} 0 {1e6 * own} {1e6 * whole} 0 GROUP="X"' for name, (own, whole, n) in rows.items()
    ]
    (path := folder / f"heat.p{ranks}").mkdir()
    for rank in range(ranks):
        (path / f"profile.{rank}.0.0").write_text("\n".join([f"{len(lines)} templated_functions_MULTI_TIME", *lines]))
    return path


def pprof(folder, tree, ranks):
    lines = []
    for title, factor in ("total", ranks), ("mean", 1):
        lines += [f"FUNCTION SUMMARY ({title}):", "              msec   total msec"]
        for name, (own, whole, calls) in flat(with_helper(tree)).items():
            spelt = _as_tau(name) if name == "main" or "MPI" in name else name.upper()
            lines.append(f"1.0 {1e3 * own * factor:.4f} {1e3 * whole * factor:.4f} {calls * factor:g} 0 1 {spelt}")
    return _written(folder / f"pprof.p{ranks}.txt", lines)


def caliper(folder, tree, ranks):
    tree = with_helper(tree)
    records = [{"path": "/".join(path), "avg#inclusive#sum#time.duration": inclusive(tree, path)} for path in tree]
    return _written(folder / f"heat-{ranks}ranks.json", [json.dumps(records)])


def gprof(folder, tree, ranks):
    tree = {path: row for path, row in with_helper(tree).items() if "MPI" not in path[-1]}
    rows = {"MAIN__" if name == "main" else f"__heat_MOD_{name}": row for name, row in flat(tree).items()}
    lines = ["Flat profile:", " time   seconds   seconds    calls  ms/call  ms/call  name"]
    lines += [f" 1.00 1.00 {own:.6f} {calls:.0f} 1.00 1.00 {name}" for name, (own, _, calls) in rows.items()]
    lines += ["", "Call graph", "index % time    self  children    called     name"]
    lines += [f"[1] 1.0 {own:.6f} {whole - own:.6f} 20 {name} [1]" for name, (own, whole, _) in rows.items()]
    return _written(folder / f"gprof.ranks{ranks}.txt", lines)


def mpip(folder, tree, ranks):
    calls = {name[4:]: row for name, row in flat(tree).items() if name.startswith("MPI_")}
    whole, in_mpi = inclusive(tree, ("main",)), sum(row[0] for row in calls.values())
    lines = ["@ mpiP", "@--- MPI Time (seconds) ---", "Task AppTime MPITime MPI%"]
    lines += [f"{task} {whole:.6f} {in_mpi:.6f} 1" for task in [*range(ranks), "*"]]
    lines += ["@--- Aggregate Time (top twenty, descending, milliseconds) ---", "Call Site Time App% MPI%"]
    lines += [f"{name} 1 {1e3 * ranks * own:.6f} 1 1" for name, (own, _, _) in calls.items()]
    return _written(folder / f"heat.{ranks}.4711.1.mpiP", lines)


def extrap(folder, tree, ranks):
    lines = ["PARAMETER p", f"POINTS {ranks}", "METRIC time"]
    for path, (seconds, _) in with_helper(tree).items():
        lines += [f"REGION {'->'.join(path)}", f"DATA {0.99 * seconds} {1.01 * seconds}"]
    return _written(folder / f"extrap{ranks}.txt", lines)


def timers(folder, tree, ranks):
    """A program's own timers, which hold the calls within them."""
    rows, lines = flat(tree), ["Ranks;Region;Time (ms)"]
    for spelt, name in (
        ("Exchange", "exchange"),
        ("Pack", "pack"),
        ("Solve", "solve"),
        ("Norm", "norm"),
        ("Total", "main"),
    ):
        lines.append(f"{ranks};{spelt};{1e3 * rows[name][1]:.4f}".replace(".", ","))
    return _written(folder / f"timers{ranks}.csv", lines)


def _written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path
