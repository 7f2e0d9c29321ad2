"""The constants of messages, of the shipped machines and of those in validation/machines, from microbenchmarks."""

from collections.abc import Iterator, Sequence

import numpy as np

from simhpc.machine.description import Machine
from simhpc.studies.calibrate.fields import free_constants
from simhpc.studies.calibrate.loops import BenchmarkLoop
from simhpc.studies.calibrate.solver import Array, Problem, Values
from simhpc.validation.bench import Bench, table
from simhpc.validation.micro.bluegene import OLD_RELEASE, plotted
from simhpc.validation.micro.omnipath import MACHINES, RING_BYTES, athena_curve, csd3_curves
from simhpc.validation.micro.timing import Measurement, simulated_us
from simhpc.validation.recipes import Recipe

PINGPONG = BenchmarkLoop("pingpong")
OVERHEADS = "mpi.send_overhead"  # stands for receive_overhead too


def recipes(bench: Bench) -> Iterator[Recipe]:
    bgq = bench.machine("bgq").changed(OLD_RELEASE)
    keys = [OVERHEADS, "mpi.eager_overhead", "mpi.fragment_overhead", "mpi.rendezvous_overhead"]
    yield _recipe(bgq, "Fischer's ping-pong", keys, plotted("pingpong_low", PINGPONG))

    keys = ["shared_memory.copy_bandwidth", "mpi.local_rendezvous_overhead"]
    yield _recipe(bgq, "Fischer's fast curve", keys, plotted("pingpong_fast", BenchmarkLoop("pingpong", 2, 2)))

    keys = ["mpi.offload.overhead", "mpi.offload.reduce_bandwidth"]
    yield _recipe(bgq, "Fischer's allreduce", keys, plotted("allreduce_low", BenchmarkLoop("allreduce", 16, 16)))

    tsubame3 = bench.machine("tsubame3")
    keys = ["shared_memory.latency", "shared_memory.copy_bandwidth", "mpi.copy_bandwidth"]
    keys += ["mpi.local_overhead", "mpi.local_rendezvous_overhead"]
    yield _recipe(tsubame3, "Athena's ping-pong", keys, athena_curve())

    runs = table("thomas_bdw_opa_hpcc_latency_bandwidth.csv")
    pair = runs.query("ranks == 2").iloc[0]
    short = Measurement(PINGPONG, 8, pair.pingpong_lat_avg_us)
    long = Measurement(PINGPONG, RING_BYTES, RING_BYTES / pair.pingpong_bw_avg_GBs / 1e3)
    ring = Measurement(BenchmarkLoop("exchange"), 8, 2 * pair.natural_ring_lat_us)
    keys = ["network.latency", "network.injection_bandwidth", OVERHEADS]
    yield _recipe(tsubame3, "two ranks of Thomas", keys, [short, long, ring])

    thomas = bench.machine(MACHINES / "thomas.toml")
    farthest = Measurement(BenchmarkLoop("pingpong", 16), 8, runs.query("ranks == 16").pingpong_lat_max_us.min())
    yield _recipe(thomas, "its near and far pairs", ["network.latency", "network.hop_latency"], [short, farthest])

    csd3 = bench.machine(MACHINES / "csd3.toml")
    (sendrecv,) = csd3_curves("sendrecv", "nodes == 1").values()
    yield _recipe(csd3, "Sendrecv in a node", ["shared_memory.socket_bandwidth", "mpi.local_overhead"], sendrecv)

    (alltoall,) = csd3_curves("alltoall", "nodes == 1 and 0 < bytes <= 16").values()
    yield _recipe(csd3, "Alltoall in a node", ["mpi.collectives.block_overhead"], alltoall)


def _recipe(machine: Machine, source: str, keys: Sequence[str], measurements: Sequence[Measurement]) -> Recipe:
    def predict(values: Values) -> Array:
        changed = machine.changed(values, follow=False)
        return np.array([simulated_us(changed, loop, nbytes) for loop, nbytes, _ in measurements])

    problem = Problem(predict, np.array([measurement.time_us for measurement in measurements]), step=1e-3)
    return Recipe(f"{machine.name}, on {source}", free_constants(machine, keys), problem, machine.values())
