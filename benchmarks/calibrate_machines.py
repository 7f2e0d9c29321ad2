"""Fit the message constants of the shipped machines, and of those in validation/machines, to their calibration tables.

    python benchmarks/calibrate_machines.py

It starts from the files as they are, and prints each fitted constant beside the file's.
"""

import numpy as np

from simhpc.machine.description import load_machine
from simhpc.studies.calibrate.messages import overhead_constant
from simhpc.studies.calibrate.probe import Probe
from simhpc.studies.calibrate.solver import Problem, rate_constant, time_constant
from simhpc.validation.bench import table
from simhpc.validation.micro_bluegene import OLD_RELEASE
from simhpc.validation.micro_omnipath import MACHINES, RING_BYTES


def show(name, machine, found):
    for key, one in found.items():
        print(f"{name:9} {key:32} {one.value:10.4g}   file: {machine.values().get(key)}")


def points_of(probe, sizes, micros):
    return [(probe, size, time * 1e-6) for size, time in zip(sizes, micros, strict=True)]


def constants_of(machine, *keys):
    return [(rate_constant if "bandwidth" in key else time_constant)(key, machine.values()[key]) for key in keys]


def simulated(name, machine, constants, points):
    """`points` are (probe, bytes, seconds)."""
    problem = Problem(
        lambda values: np.array([probe.seconds(machine.changed(values), size) for probe, size, _ in points]),
        np.array([seconds for *_, seconds in points]),
        step=1e-3,
    )
    show(name, machine, problem.found(problem.solve(constants, {}, {})))


def blue_gene():
    machine, plot = load_machine("bgq").changed(OLD_RELEASE), table("bgq_fischer_plot.csv")
    constants = constants_of(machine, "mpi.eager_overhead", "mpi.fragment_overhead", "mpi.rendezvous_overhead")
    points = points_of(Probe("pingpong"), 8 * plot.words, plot.pingpong_low)
    simulated("bgq", machine, [overhead_constant(machine, "mpi"), *constants], points)
    fast = plot.dropna(subset="pingpong_fast")
    constants = constants_of(machine, "shared_memory.copy_bandwidth", "mpi.local_rendezvous_overhead")
    simulated("bgq", machine, constants, points_of(Probe("pingpong", 2, 2), 8 * fast.words, fast.pingpong_fast))
    constants = constants_of(machine, "mpi.offload.overhead", "mpi.offload.reduce_bandwidth")
    simulated("bgq", machine, constants, points_of(Probe("allreduce", 16, 16), 8 * plot.words, plot.allreduce_low))


def omni_path():
    machine, athena = load_machine("tsubame3"), table("athena_e5_2680v4_pingpong_intranode.csv")
    keys = ["shared_memory.latency", "shared_memory.copy_bandwidth", "mpi.copy_bandwidth", "mpi.local_overhead"]
    constants = constants_of(machine, *keys, "mpi.local_rendezvous_overhead")
    simulated("tsubame3", machine, constants, points_of(Probe("pingpong", 2, 2), athena.bytes, athena.time_us))

    thomas = table("thomas_bdw_opa_hpcc_latency_bandwidth.csv")
    pair, spread = thomas.query("ranks == 2").iloc[0], thomas.query("ranks == 16")
    micros = pair.pingpong_lat_avg_us, RING_BYTES / pair.pingpong_bw_avg_GBs / 1e3
    points = points_of(Probe("pingpong"), (8, RING_BYTES), micros)
    ring = points_of(Probe("exchange"), [8], [2 * pair.natural_ring_lat_us])
    constants = constants_of(machine, "network.latency", "network.injection_bandwidth")
    simulated("tsubame3", machine, [*constants, overhead_constant(machine, "mpi")], points + ring)

    machine = load_machine(MACHINES / "thomas.toml")
    farthest = points_of(Probe("pingpong", 16), [8], [spread.pingpong_lat_max_us.min()])
    simulated("thomas", machine, constants_of(machine, "network.latency", "network.hop_latency"), points[:1] + farthest)

    machine, ring = load_machine(MACHINES / "csd3.toml"), table("csd3_skl_opa_imb_sendrecv.csv").query("nodes == 1")
    constants = constants_of(machine, "shared_memory.socket_bandwidth", "mpi.local_overhead")
    simulated("csd3", machine, constants, points_of(Probe("sendrecv", 32, 32), ring.bytes, ring.t_avg_us))
    short = table("csd3_skl_opa_imb_alltoall.csv").query("nodes == 1 and 0 < bytes <= 16")
    constants = constants_of(machine, "mpi.collectives.block_overhead")
    simulated("csd3", machine, constants, points_of(Probe("alltoall", 32, 32), short.bytes, short.t_avg_us))


if __name__ == "__main__":
    blue_gene()
    omni_path()
