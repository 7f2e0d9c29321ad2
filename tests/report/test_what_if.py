import json
import shlex

import numpy as np
import pytest

import simhpc
from simhpc.errors import InputError
from simhpc.report import write_report
from simhpc.results.what_if import effect_of, set_options, what_if_verdict

MS = 1e-3
QUIET = {"machine.mpi.noise": 0, "machine.mpi.cold_overhead": 0}
# Stated values follow no other, so the adapter has to be set beside its link.
MINE = """extends = "tsubame3"
network.injection_bandwidth = "3 GB/s"
mpi.send_overhead = "2 us"
noise = {interval = "1 ms", duration = "20 us"}
"""
GOAL = """num_ranks 2
rank 0 {
a: calc 3000000
b: send 100000b to 1 tag 0
b requires a
}
rank 1 {
a: calc 1000000
b: recv 100000b from 0 tag 0
b requires a
}
"""


def rows_of(result):
    return {row["resource"]: row for row in result.to_json()["what_if"]}


@pytest.mark.parametrize(
    ("workload", "cores", "settings"),
    [
        ("npb-is", 4, {"class": "S", "ranks_per_node": 2, "machine.node.clock": "2.1 GHz"}),
        ("halo3d", 8, {"threads_per_rank": 7}),
        ("dhfr", 8, {"ppn": 4, "ranks_per_node": 4, "atoms": 2000}),
        ("two.goal", 2, {"ranks_per_node": 1}),
    ],
)
def test_each_row_is_the_run_with_its_settings(tmp_path, monkeypatch, workload, cores, settings):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(MINE)
    (tmp_path / "two.goal").write_text(GOAL)
    options = {"machine": "mine.toml", "cores": cores, "steps": None if workload == "two.goal" else 2}
    result = simhpc.run(workload, settings=settings, what_if=True, workers=0, **options)
    rows = rows_of(result)
    assert {"core", "L3 cache", "memory bandwidth", "network latency", "noise", "load balance"} <= rows.keys()
    assert ("work given in seconds" in rows) == (workload in ("halo3d", "two.goal"))
    assert rows["link and adapter"]["settings"]["machine.network.injection_bandwidth"] == "6GB/s"
    assert bool(result.inputs["what_if"]["other_seeds"]) == (workload == "dhfr")
    assert result.what_if.speedup.is_monotonic_decreasing
    for row in rows.values():
        given = dict(word.split("=") for word in shlex.split(set_options(row))[1::2])
        by_hand = simhpc.run(workload, settings=settings | given, sample=0, **options)
        assert (row["time_s"], row["speedup"]) == (by_hand.time_s, result.time_s / by_hand.time_s)


def ramp(comm):
    comm.compute(seconds=MS * (1 + comm.rank))


def alternating(comm):
    for parity in 0, 1:
        comm.compute(seconds=MS * np.where(comm.rank % 2 == parity, 3, 1))
        comm.barrier()


def two_codes(comm):
    comm.compute(seconds=5 * MS, where=comm.rank == 0)
    comm.compute(seconds=MS, where=comm.rank > 0)


def pipeline(comm):
    """Every rank has the same work, so balance can't help."""
    for rank in range(comm.size):
        comm.compute(seconds=MS, where=comm.rank == rank)
        comm.barrier()


@pytest.mark.parametrize("machine", ["tsubame3", "loggops"])
@pytest.mark.parametrize(("step", "speedup"), [(ramp, 4 / 2.5), (alternating, 1.5), (two_codes, 2.5), (pipeline, 1)])
def test_perfect_balance_of_ranks_has_its_closed_form(machine, step, speedup):
    def mpi(comm, settings):
        with comm.steps(3):
            step(comm)
            comm.barrier()

    times = [
        simhpc.run(mpi, machine=machine, cores=4, settings=QUIET | {"perfect_balance": balanced}).time_s
        for balanced in (False, True)
    ]
    assert times[0] / times[1] == pytest.approx(speedup, rel=0.01)


def test_perfect_balance_of_a_trace_goes_from_collective_to_collective(tmp_path):
    lines = [
        f"{rank} {action}"
        for rank, (first, second) in enumerate([(3e6, 1e6), (1e6, 3e6)])
        for action in ("init", f"compute {first}", "barrier", f"compute {second}", "barrier", "finalize")
    ]
    (trace := tmp_path / "two.txt").write_text("\n".join(lines) + "\n")
    options = {"machine": "bgq", "cores": 2, "what_if": True, "workers": 0}
    rows = rows_of(simhpc.run(trace, settings={"flop_rate": "1Gf"}, **options))
    assert rows["load balance"]["speedup"] == pytest.approx(1.5, rel=0.01)
    assert rows["work given in seconds"]["speedup"] == pytest.approx(2, rel=0.01)
    assert rows["core"]["effect"] == "none"
    rows = rows_of(simhpc.run(trace, settings={"flop_rate": "peak"}, **options))
    assert rows["core"]["speedup"] == pytest.approx(2, rel=0.01) and "work given in seconds" not in rows


@pytest.mark.parametrize(
    ("pes", "work", "speedup"),
    [
        ([0, 0, 0, 1, 2, 3], MS, 2),
        ([0, 0, 1, 1], MS, 2),
        ([0, 1, 2, 3], lambda step: MS * (1 + 4 * (np.arange(4) == step % 4)), 2.5),
    ],
)
def test_perfect_balance_of_objects_has_its_closed_form(pes, work, speedup):
    def charm(runtime, settings):
        cells = simhpc.Chares("cells", np.array(pes))

        def build(program):
            update, root = program.entry(cells, "update", work), program.entry(cells, "root", owner=[0])
            program.send(update, root, None, np.zeros(len(pes), int), nbytes=8)
            program.send(root, update, np.zeros(len(pes), int), nbytes=8, later=1)

        runtime.run(build, 4)

    rows = rows_of(simhpc.run(charm, machine="tsubame3", cores=4, what_if=True, workers=0))
    assert rows["load balance"]["speedup"] == pytest.approx(speedup, rel=0.03)
    assert rows["work given in seconds"]["speedup"] == pytest.approx(2, rel=0.03)


def test_a_speed_up_within_the_error_of_the_shortcuts_is_no_gain():
    def mpi(comm, settings):
        comm.shortcut("Guessed the work.", error=0.4)
        comm.compute(seconds=MS)

    rough, full = (
        rows_of(simhpc.run(mpi, machine="bgq", cores=2, shortcuts=shortcuts, what_if=True, workers=0))
        for shortcuts in (True, False)
    )
    assert [rows["work given in seconds"]["effect"] for rows in (rough, full)] == ["unclear", "gain"]
    assert what_if_verdict(list(rough.values())).startswith("No change gains more than the error")
    assert [effect_of(speedup, 0.02) for speedup in (0.9, 0.99, 1.001)] == ["loss", "unclear", "none"]


def test_the_luck_of_a_balancer_is_no_gain():
    def charm(runtime, settings):
        cells = runtime.chares("cells", 12)

        def build(program):
            program.entry(cells, "update", MS)

        luck = np.random.default_rng([runtime.seed, runtime.machine.node.l1.size])
        runtime.balance(cells, runtime.run(build, 1, timed=False), lambda loads: luck.integers(4, size=12))
        runtime.run(build, 2)

    row = rows_of(simhpc.run(charm, machine="bgq", cores=4, what_if=True, workers=0))["L1 cache"]
    assert row["speedup"] != pytest.approx(1, rel=0.1) and row["effect"] == "unclear"


def test_a_change_that_fails_or_is_impossible_costs_no_other_row():
    def charm(runtime, settings):
        if runtime.machine.node.l1.size > 16384:
            raise ValueError("no such cache")
        cells = runtime.chares("cells", 2)
        runtime.run(lambda program: program.entry(cells, "update", MS), 2)

    settings = {"machine.network.link_bandwidth": 9e17}
    result = simhpc.run(charm, machine="bgq", cores=2, settings=settings, what_if=True, workers=0)
    notes = " ".join(result.what_if_notes)
    assert "L1 cache failed" in notes and "no such cache" in notes and "Not tried: link and adapter" in notes
    assert {"L2 cache", "core"} <= rows_of(result).keys() and "L1 cache" not in rows_of(result)


def test_it_is_printed_stored_shown_and_rerun_without_the_machines_file(cli, tmp_path):
    (machine := tmp_path / "mine.toml").write_text(MINE)
    out = tmp_path / "halo"
    printed = cli("run", "halo3d", "--machine", machine, "--cores", 56, "--what-if", "--workers", 0, "--out", out).out
    assert "The largest speed-up is" in printed and "  core: --set machine.node.clock=5.8GHz\n" in printed
    assert "seconds_scale=0.5" in (out / "what_if.csv").read_text()
    assert "Speed-up from each change alone" in write_report(out).path.read_text()
    machine.unlink()
    record = json.loads((out / "result.json").read_text())
    record["result"]["what_if"][0]["speedup"] += 1
    (out / "result.json").write_text(json.dumps(record))
    assert [difference.path for difference in simhpc.rerun(out).differences] == ["what_if[0].speedup"]  # by workers


def test_mistakes_are_refused(cli):
    command = "run", "halo3d", "--machine", "bgq", "--cores", 2
    assert "add that" in cli(*command, "--workers", 2).err
    assert "count of processes" in cli(*command, "--what-if", "--workers", -1).err
    assert cli(*command, "--set", "seconds_scale=0").code == 2
    with pytest.raises(InputError, match="what_if=True"):
        _ = simhpc.run("halo3d", machine="bgq", cores=2).what_if
