"""The series on which the fitters are trained and compared. docs/reference/fitting.md credits their authors."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from simhpc.formats.measurements import read_measurements
from simhpc.modeling.extrap import DEFAULT_TERMS
from simhpc.modeling.papers import CLASS_SIZES


class DataSet(NamedTuple):
    name: str
    table: pd.DataFrame  # the parameters, `series` and `value`
    parameters: list[str]
    left_out: list[str]  # runs with the largest value of all of these are to be predicted
    factor: float = 1  # and with one parameter, only from those that are at least this many times smaller

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        largest = self.table.groupby("series")[self.left_out].transform("max")
        last = (self.table[self.left_out] == largest).all(axis=1)
        small = (self.table[self.left_out] * self.factor <= largest).all(axis=1)
        actual = self.table[last].groupby(["series", *self.parameters], as_index=False)["value"].mean()
        return self.table[small & ~last], actual[actual["value"] > 0]


def _case(
    name: str, table: pd.DataFrame, keys: list[str], value: str, parameters: list[str], *left_out: str
) -> DataSet:
    series = table[keys].astype(str).agg("/".join, axis=1) if len(keys) > 1 else table[keys[0]]
    table = table[parameters].assign(series=series, value=table[value])
    return DataSet(name, table, parameters, list(left_out or parameters[:1]))


def _ft_sweep(data: Path) -> pd.DataFrame:
    ft = pd.read_csv(data / "sweeps-tsubame3-tau/ft.csv", comment="#")
    return ft.groupby(["size", "iterations", "ranks", "repetition", "function"], as_index=False).sum()


def profile_cases(data: Path) -> Iterator[DataSet]:
    """The functions of four programs, and collectives."""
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

    npb = pd.read_csv(data / "npb-tsubame3-tau/profile_mean.csv", comment="#")
    npb = npb[npb["class"].isin(list(CLASS_SIZES))].assign(size=lambda table: table["class"].map(CLASS_SIZES))
    class_a = npb[(npb["class"] == "A") & (npb["exclusive_ms"] >= 1)]
    yield _case("NPB class A time, ranks", class_a, ["benchmark", "function"], "exclusive_ms", ["ranks"])
    at_64 = npb[npb["ranks"] == 64]
    yield _case("NPB calls, class D from A-C", at_64, ["benchmark", "function"], "calls", ["size"])
    timed = at_64[at_64["exclusive_ms"] >= 1]
    yield _case("NPB time, class D from A-C", timed, ["benchmark", "function"], "exclusive_ms", ["size"])

    parameters = ["ranks", "size", "iterations"]
    yield _case("FT calls, 3 parameters", small, ["function"], "calls", parameters)
    yield _case("FT time, largest size", small, ["function"], "exclusive_ms", parameters, "size")
    yield _case("FT time, whole sweep", ft, ["function"], "exclusive_ms", parameters)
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


def strong_scaling(data: Path, factor: float) -> DataSet:
    """110 series of 17 programs. Their table also has each one's `source` and `program`."""
    table = pd.read_csv(data / "scaling-series/series.csv")
    program = table["series"].where(table["set"].str.startswith("specmpi"), table["set"])
    table = table.assign(source=table["set"], program=program, series=table["set"] + "/" + table["series"])
    return DataSet(f"Strong scaling, {factor:g} times the ranks", table, ["ranks"], ["ranks"], factor)


def other_cases(data: Path, factor: float) -> Iterator[DataSet]:
    """Programs and machines from which `auto` learns nothing."""

    def read(name: str, ranks: str, value: str, *keys: str) -> pd.DataFrame:
        table = pd.read_csv(data / f"{name}.csv", comment="#").dropna(subset=[ranks, value]).assign(file=name)
        return _case("", table.assign(ranks=table[ranks]), ["file", *keys], value, ["ranks"]).table

    groups = {
        "NAMD on four clusters": [
            read("clusters/archer2_namd_hecbiosim", "nodes", "ms_per_step", "system", "threads_per_process", "module"),
            read("clusters/tntech_namd_hecbiosim", "pes", "ms_per_step", "system", "build"),
            read("clusters/graham_namd_6n4o", "pes", "ms_per_step", "cpu", "isa"),
            read("clusters/graham_namd_apoa1", "cores", "s_per_step"),
            read("clusters/stampede2_namd_100m", "cores", "ms_per_step"),
        ],
        "Collectives on three Crays": [
            read("clusters/archer_aries_imb", "ranks", "t_avg_us", "op", "bytes"),
            read("clusters/isambard_aries_imb", "ranks", "t_avg_us", "op", "bytes"),
            read("clusters/archer2_slingshot_osu_2022", "ranks", "t_avg_us", "transport", "op", "bytes"),
        ],
    }
    for name, tables in groups.items():
        yield DataSet(f"{name}, {factor:g} times", pd.concat(tables, ignore_index=True), ["ranks"], ["ranks"], factor)


def tidy(p: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    """The table of `values[series, point]` or `values[repetition, series, point]`."""
    series, point = np.indices(values.shape)[-2:].reshape(2, -1)
    return pd.DataFrame({"series": series, "p": p[point], "value": values.ravel()})


def textbook_cases(seed: int = 2) -> Iterator[DataSet]:
    """A constant plus one term at 4 to 64 ranks with uniform noise, and its true value at 256: Extra-P's own model."""
    p = np.array([4, 8, 16, 32, 64, 256])
    for name, terms in (("rising term", DEFAULT_TERMS), ("1/p", [(-1, 0)])):
        for noise, repetitions, runs in ((0.01, 1, "one run"), (0.05, 1, "one run"), (0.05, 5, "five runs")):
            rng = np.random.default_rng(seed)
            i, j = np.array(terms, float)[rng.integers(len(terms), size=300)].T[..., None]
            values = (p / 32) ** i * (np.log2(p) / 5) ** j + 10 ** rng.uniform(-1.5, 0.3, (300, 1))
            values = values * (1 + noise * (p < 256) * rng.uniform(-1, 1, (repetitions, *values.shape)))
            yield DataSet(f"constant + {name}, ±{noise:.0%}, {runs}", tidy(p, values), ["p"], ["p"])


def noisy_laws(seed: int, points: int = 5, noise: float = 0.02, count: int = 300) -> Iterator[DataSet]:
    """Runs with normal noise, and the true value at 16 times the ranks.

    A second term is between a fifth and four fifths of the largest run.
    """
    rng = np.random.default_rng(seed)
    p = rng.choice([1, 4, 16], (count, 1)) * 2.0 ** np.append(np.arange(points), points + 3)
    share, work, tree = 0.2 * 4 ** rng.random((count, 1)), p[:, -2:-1] / p, np.log2(p) / np.log2(p[:, -2:-1])
    for name, values in {
        "a + b/p": share + (1 - share) * work,
        "a/p + b log p": share * tree + (1 - share) * work,
        "a/p": work,
        "a + b log p": share * tree + (1 - share),
        "a": np.ones_like(p),
    }.items():
        values = values * np.column_stack([rng.normal(1, noise, (count, points)), np.ones(count)])
        table = pd.DataFrame(
            {"series": np.repeat(np.arange(count), points + 1), "p": p.ravel(), "value": values.ravel()}
        )
        yield DataSet(name, table, ["p"], ["p"])
