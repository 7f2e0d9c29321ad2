import pandas as pd
import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.runtime.job import no_progress
from simhpc.studies.sweep.plan import plan_sweep


def test_each_workload_machine_and_mapping_gives_the_time_of_its_run(cli, tmp_path):
    options = "--machine", "bgq,tsubame3", "--cores", 32, "--set", "mapping=block,cyclic", "--steps", 2, "--workers", 0
    printed = cli("sweep", "halo3d", "jacobi3d", *options, "--out", tmp_path / "runs.csv").out
    table = pd.read_csv(tmp_path / "runs.csv").query("metric == 'run_time'")
    assert list(table)[:4] == ["workload", "machine", "ranks", "mapping"] and len(table) == 8
    for row in table.itertuples():
        run = simhpc.run(row.workload, machine=row.machine, cores=32, settings={"mapping": row.mapping}, steps=2)
        assert row.value == pytest.approx(run.time_s, rel=1e-11)
    slow, fast = table.query("workload == 'jacobi3d' and mapping == 'cyclic'").value
    line = next(line for line in printed.splitlines() if line.split()[:3] == ["jacobi3d", "tsubame3", "cyclic"])
    assert line.split()[-1] == f"{slow / fast:.2f}"


def test_machines_of_one_name_are_told_apart_and_a_files_comma_is_its_own(tmp_path):
    files = [tmp_path / "a,b" / "mine.toml", tmp_path / "c" / "mine.toml"]
    for file in files:
        file.parent.mkdir()
        file.write_text('extends = "bgq"\n')
    plan = plan_sweep("halo3d", [*map(str, files), "bgq"], 4, {}, no_progress)
    assert [label["machine"] for label in plan.labels] == [*map(str, files), "bgq"]


def test_functions_of_one_name_are_told_apart_and_never_compared():
    def taking(seconds):
        def mpi(comm, settings):
            comm.compute(seconds=seconds)

        return mpi

    result = simhpc.sweep([taking(1.0), taking(2.0)], machine="bgq", cores=1, workers=0)
    assert result.times.workload.is_unique and result.times.time_s.tolist() == pytest.approx([1, 2], rel=0.01)
    assert result.verdict.startswith("The times go from") and set(result.speedups.values()) == {1}


@pytest.mark.parametrize(
    ("workloads", "machines", "settings", "message"),
    [
        ("halo3d", "bgq,bgq", {}, "given twice"),
        ([], "bgq", {}, "give a workload"),
        ("halo3d", "bgq,bgp", {}, "unknown machine"),
        ("npb-cg,halo3d", "bgq", {"class": "S"}, "at halo3d, 4 cores: .*unknown setting 'class'"),
    ],
)
def test_a_mistake_is_named(workloads, machines, settings, message):
    with pytest.raises(InputError, match=message):
        plan_sweep(workloads, machines, 4, settings, no_progress)
