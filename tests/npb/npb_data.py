"""Comparing a kernel with measured runs: `from npb.npb_data import ...`."""

import re
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd

from simhpc.machine.description import load_machine
from simhpc.machine.node import cost
from simhpc.program.mpi import record
from simhpc.program.mpi_record import Compute, count, walk

LEFT_OUT = r"timer_|(?:c_)?print_|check_timer_flag|MPI_Wtime"
TAU_MAINS = {".TAU_application", "CG", "EMBAR", "FT", "MG_MPI", "MPBT", "MPSP", "APPLU"}


@cache
def table(path):
    return pd.read_csv(path, comment="#")


def recorded(kernel, problem_class, ranks):
    app = import_module(f"simhpc.apps.npb.{kernel}")
    settings = app.resolve(app.Settings.model_validate({"class": problem_class}), ranks)
    return record(app.mpi, settings, ranks)


@cache
def counted(kernel, problem_class, ranks):
    return count(recorded(kernel, problem_class, ranks))


def _runs(rows, kernel):
    rows = rows[(rows.kernel == kernel) & ~rows.function.str.match(LEFT_OUT)]
    assert len(rows)
    return rows.groupby(["class", "ranks"])


def count_mismatches(data, kernel, tolerances=None):
    """Every difference from the instrumented runs in calls (sum, least, most, rank 0) and bytes, as text.

    A function in `tolerances` is compared by its sum alone, within that share.
    """
    wrong, tolerances = [], tolerances or {}
    rows = pd.concat([table(data / "npb/calls.csv"), table(data / "npb/mpi.csv")])
    for (problem_class, ranks), run in _runs(rows, kernel):
        ours, where = counted(kernel, problem_class, int(ranks)), f"{kernel} {problem_class} {ranks}"
        if odd := set(ours) ^ set(run.function):
            wrong.append(f"{where}: only one side has {sorted(odd)}")
        for row in run[run.function.isin(list(ours))].itertuples():
            calls, sent, posted = ours[row.function]
            found = [calls.sum(), calls.min(), calls.max(), calls[0]]
            expected = [row.calls_sum, row.calls_min, row.calls_max, row.calls_rank0]
            if not np.isnan(row.bytes_sum):
                found += [(sent + posted).sum(), (sent + posted).min(), (sent + posted).max()]
                expected += [row.bytes_sum, row.bytes_min, row.bytes_max]
            if row.function in tolerances:
                if abs(found[0] / expected[0] - 1) > tolerances[row.function]:
                    wrong.append(f"{where} {row.function}: {found[0]} for {expected[0]}")
            elif found != expected:
                wrong.append(f"{where} {row.function}: {np.array(found).tolist()} for {expected}")
    return wrong


def l1_misses(kernel, problem_class, ranks):
    """Rank 0's misses by function. TSUBAME3's L1 has the shape that cachegrind simulated."""
    node, misses = load_machine("tsubame3").node, {}
    of_work = cache(lambda work: np.ravel(cost(node, work, 1).misses["l1"])[0])
    for operation, function, times in walk(recorded(kernel, problem_class, ranks).main):
        if isinstance(operation, Compute) and operation.work and 0 in operation.ranks[:1]:
            misses[function] = misses.get(function, 0) + of_work(operation.work) * operation.times[0] * times
    return misses


def l1_errors(data, kernel, least_share=0.1):
    """Model against cachegrind, for the functions with more than a share of the benchmark's own misses in a run."""
    rows = []
    for (problem_class, ranks), run in _runs(table(data / "npb/l1.csv"), kernel):
        own = run[~run.function.str.startswith("(")]
        ours = l1_misses(kernel, problem_class, int(ranks))
        for row in own[own.l1d_misses > least_share * own.l1d_misses.sum()].itertuples():
            model = ours.get(row.function, 0)
            rows.append((problem_class, ranks, row.function, row.l1d_misses, model, model / row.l1d_misses - 1))
    return pd.DataFrame(rows, columns=["class", "ranks", "function", "measured", "model", "error"])


def tau_mismatches(data, kernel, skipped=(), only_ranks=None):
    """Every mean number of calls on TSUBAME3 that ours doesn't equal to the six digits printed, as text."""
    rows = table(data / "npb-tsubame3-tau/calls.csv").rename(columns={"benchmark": "kernel"})
    rows = rows[(rows.status == "ok") & rows["class"].isin(list("ABCD")) & (rows.ranks <= 256)]
    rows = rows[rows.ranks.isin(only_ranks)] if only_ranks else rows
    wrong = []
    for (problem_class, ranks), run in _runs(rows, kernel):
        ours = counted(kernel, problem_class, int(ranks))
        for row in run.itertuples():
            name = re.sub(r"^(double|int|void)_|\(.*", "", row.function)
            name = "main" if name in TAU_MAINS else name if name.startswith("MPI_") else name.lower()
            if name not in skipped and not re.match(LEFT_OUT, name):
                mean = ours[name].calls.mean() if name in ours else 0
                if float(f"{mean:.6g}") != float(f"{row.calls:.6g}"):
                    wrong.append(f"{kernel} {problem_class} {ranks} {name}: {mean:.6g} for {row.calls:.6g}")
    return wrong
