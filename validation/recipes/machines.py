"""The constants of messages, of the shipped machines and of those in validation/machines, from microbenchmarks."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from simhpc.machine.description import Machine
from simhpc.studies.calibrate.constants import overhead_constant
from simhpc.studies.calibrate.loops import BenchmarkLoop
from simhpc.studies.calibrate.solver import Array, Constant, Problem, Values, rate_constant, time_constant
from simhpc.validation.bench import Bench, table
from simhpc.validation.micro.bluegene import OLD_RELEASE
from simhpc.validation.micro.omnipath import MACHINES, RING_BYTES
from simhpc.validation.recipes.recipe import Recipe

PINGPONG, LOCAL_PINGPONG = BenchmarkLoop("pingpong"), BenchmarkLoop("pingpong", 2, 2)
OVERHEADS = "mpi.send_overhead"  # stands for receive_overhead too

Measurement = tuple[BenchmarkLoop, int, float]  # with its bytes and microseconds


def recipes(bench: Bench) -> Iterator[Recipe]:
    bgq, plot = bench.machine("bgq").changed(OLD_RELEASE), table("bgq_fischer_plot.csv")
    keys = [OVERHEADS, "mpi.eager_overhead", "mpi.fragment_overhead", "mpi.rendezvous_overhead"]
    yield _recipe(bgq, "Fischer's ping-pong", keys, _curve(PINGPONG, 8 * plot.words, plot.pingpong_low))

    fast = plot.dropna(subset="pingpong_fast")
    keys = ["shared_memory.copy_bandwidth", "mpi.local_rendezvous_overhead"]
    yield _recipe(bgq, "Fischer's fast curve", keys, _curve(LOCAL_PINGPONG, 8 * fast.words, fast.pingpong_fast))

    allreduce = _curve(BenchmarkLoop("allreduce", 16, 16), 8 * plot.words, plot.allreduce_low)
    yield _recipe(bgq, "Fischer's allreduce", ["mpi.offload.overhead", "mpi.offload.reduce_bandwidth"], allreduce)

    tsubame3, athena = bench.machine("tsubame3"), table("athena_e5_2680v4_pingpong_intranode.csv")
    keys = ["shared_memory.latency", "shared_memory.copy_bandwidth", "mpi.copy_bandwidth"]
    keys += ["mpi.local_overhead", "mpi.local_rendezvous_overhead"]
    yield _recipe(tsubame3, "Athena's ping-pong", keys, _curve(LOCAL_PINGPONG, athena.bytes, athena.time_us))

    runs = table("thomas_bdw_opa_hpcc_latency_bandwidth.csv")
    pair = runs.query("ranks == 2").iloc[0]
    short = PINGPONG, 8, pair.pingpong_lat_avg_us
    long = PINGPONG, RING_BYTES, RING_BYTES / pair.pingpong_bw_avg_GBs / 1e3
    ring = BenchmarkLoop("exchange"), 8, 2 * pair.natural_ring_lat_us
    keys = ["network.latency", "network.injection_bandwidth", OVERHEADS]
    yield _recipe(tsubame3, "two ranks of Thomas", keys, [short, long, ring])

    thomas = bench.machine(MACHINES / "thomas.toml")
    farthest = BenchmarkLoop("pingpong", 16), 8, runs.query("ranks == 16").pingpong_lat_max_us.min()
    yield _recipe(thomas, "its near and far pairs", ["network.latency", "network.hop_latency"], [short, farthest])

    csd3, rows = bench.machine(MACHINES / "csd3.toml"), table("csd3_skl_opa_imb_sendrecv.csv").query("nodes == 1")
    sendrecv = _curve(BenchmarkLoop("sendrecv", 32, 32), rows.bytes, rows.t_avg_us)
    yield _recipe(csd3, "Sendrecv in a node", ["shared_memory.socket_bandwidth", "mpi.local_overhead"], sendrecv)

    rows = table("csd3_skl_opa_imb_alltoall.csv").query("nodes == 1 and 0 < bytes <= 16")
    alltoall = _curve(BenchmarkLoop("alltoall", 32, 32), rows.bytes, rows.t_avg_us)
    yield _recipe(csd3, "Alltoall in a node", ["mpi.collectives.block_overhead"], alltoall)


def _curve(loop: BenchmarkLoop, sizes: Iterable[int], times_us: Iterable[float]) -> list[Measurement]:
    return [(loop, size, time) for size, time in zip(sizes, times_us, strict=True)]


def _recipe(machine: Machine, source: str, keys: Sequence[str], measurements: Sequence[Measurement]) -> Recipe:
    shipped = machine.values()

    def constant(key: str) -> Constant:
        if key == OVERHEADS:
            return overhead_constant(machine, "mpi")
        return rate_constant(key, shipped[key]) if key.endswith("bandwidth") else time_constant(key, shipped[key])

    def predict(values: Values) -> Array:
        changed = machine.changed(values)
        return np.array([1e6 * loop.seconds(changed, size) for loop, size, _ in measurements])

    problem = Problem(predict, np.array([time for *_, time in measurements]), step=1e-3)
    return Recipe(f"{machine.name}, on {source}", [constant(key) for key in keys], problem, shipped)
