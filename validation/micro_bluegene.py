"""Blue Gene/Q's latencies and collectives. No table was found, so these are quotations and readings of a plot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from simhpc.machine.allocation import allocate
from simhpc.machine.description import Machine
from simhpc.program.mpi import Comm
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import run_mpi
from simhpc.studies.calibrate.probe import Probe
from simhpc.validation.bench import Bench, table
from simhpc.validation.micro_omnipath import Point, micros
from simhpc.validation.study import Row, Study

FISCHER = "P. Fischer's plot, github.com/jedbrown/talks"
OLD_RELEASE = {"mpi.eager_limit": 2048, "mpi.local_eager_limit": 2048}  # which the plot's steps show
LARGEST = 524_288  # ranks of the plot
SHEET = "2 µs a message and 1.8 GB/s"


class Program(NamedTuple):
    machine: Machine
    mpi: Callable[[Comm, int], None]
    ranks: int
    ranks_per_node: int
    nbytes: int


def program_micros(program: Program) -> float:
    job = Job(allocate(program.machine, program.ranks, program.ranks_per_node))
    return 1e6 * run_mpi(job, program.mpi, program.nbytes).time_s


def sheet_micros(nbytes: int, messages: int = 1) -> float:
    return messages * (2 + nbytes / 1800)


def to_the_farthest(comm: Comm, nbytes: int) -> None:
    """Across the 8x8x16x16x2 torus of the plot's largest job, with a rank on each node."""
    farthest = int(np.ravel_multi_index((4, 4, 8, 8, 1), (8, 8, 16, 16, 2)))
    comm.send(farthest, nbytes, where=comm.rank == 0)
    comm.recv(0, nbytes, where=comm.rank == farthest)


def up_and_down_a_tree(comm: Comm, nbytes: int) -> None:
    """The allreduce in software, whose times grow as those of 2 log P whole messages."""
    distances = [1 << level for level in range((comm.size - 1).bit_length())]
    for distance, up in [(one, True) for one in distances] + [(one, False) for one in reversed(distances)]:
        place = comm.rank % (2 * distance)
        parent, child = place == 0, place == distance
        comm.send(comm.rank ^ distance, nbytes, where=child if up else parent)
        comm.recv(comm.rank ^ distance, nbytes, where=parent if up else child)


def one_allreduce(comm: Comm, nbytes: int) -> None:
    comm.allreduce(nbytes)


def _plot(
    bench: Bench, column: str, group: str, simulate: Callable, make: Callable, messages: int = 1
) -> Iterator[Row]:
    machine, rows = bench.machine("bgq").changed(OLD_RELEASE), table("bgq_fischer_plot.csv").dropna(subset=column)
    sizes = (8 * rows.words).tolist()
    times = bench.map(simulate, [make(machine, nbytes) for nbytes in sizes])
    for nbytes, real, simulated in zip(sizes, rows[column], times, strict=True):
        yield Row(f"{group}, {nbytes} B", group, real, simulated, sheet_micros(nbytes, messages))


def _probed(bench: Bench, column: str, group: str, probe: Probe, messages: int = 1) -> Iterator[Row]:
    return _plot(bench, column, group, micros, lambda machine, nbytes: Point(machine, probe, nbytes), messages)


def _programmed(bench: Bench, column: str, group: str, *program: object, messages: int = 1) -> Iterator[Row]:
    def make(machine: Machine, nbytes: int) -> Program:
        return Program._make((machine, *program, nbytes))

    return _plot(bench, column, group, program_micros, make, messages)


def near(bench: Bench) -> Iterator[Row]:
    yield from _probed(bench, "pingpong_low", "to a neighbour", Probe("pingpong"))
    yield from _probed(bench, "pingpong_fast", "within a node", Probe("pingpong", 2, 2))
    yield from _probed(bench, "allreduce_low", "allreduce on 16 ranks", Probe("allreduce", 16, 16), 4)


def far(bench: Bench) -> Iterator[Row]:
    yield from _programmed(bench, "pingpong_high", "across the torus", to_the_farthest, LARGEST // 16, 1)
    machine = bench.machine("bgq")
    neighbour = micros(Point(machine, Probe("pingpong"), 0))
    farthest = program_micros(Program(machine, to_the_farthest, LARGEST // 16, 1, 0))
    yield Row("quoted, to a neighbour", "quoted", 2.0, neighbour, sheet_micros(0))
    yield Row("quoted, across the torus", "quoted", 3.0, farthest, sheet_micros(0))


def collectives(bench: Bench) -> Iterator[Row]:
    group = "library, 524,288 ranks"
    yield from _programmed(bench, "allreduce_high", group, one_allreduce, LARGEST, 16, messages=19)
    for ranks in 16, LARGEST:
        group, levels = f"software, {ranks:,} ranks", (ranks - 1).bit_length()
        yield from _programmed(bench, f"software_{ranks}", group, up_and_down_a_tree, ranks, 16, messages=2 * levels)

    machine, group, long, block = bench.machine("bgq"), "IBM's papers", 1 << 24, 1 << 15
    sequoia = machine.changed({"network.torus.shape": "16x12x16x16x2"})
    word = program_micros(Program(sequoia, one_allreduce, 1_572_864, 16, 8))
    yield Row("allreduce of 8 B, 1,572,864 ranks", group, 10.25, word, sheet_micros(8, 21))
    peak = program_micros(Program(machine, one_allreduce, 8192, 16, long))
    yield Row("allreduce of 16 MiB at the peak of 6.3 GB/s", group, long / 6300, peak, sheet_micros(long))
    # On a 4x4x4x4x2 torus a block crosses one link of a dimension on average, and a node has two of those.
    at_peak = 512 * block / 2 / 1800
    alltoall = micros(Point(machine, Probe("alltoall", 512), block, {"barrier": False, "steps": 1}))
    yield Row("all-to-all of 32 KiB, 512 nodes, at 90% of peak", group, at_peak / 0.9, alltoall, at_peak)


study = partial(Study, unit="µs", baseline=SHEET)
STUDIES = [
    study(
        name="micro-bgq-near",
        role="calibration",
        description="Blue Gene/Q: the lower edges of a plot's bands of ping-pong and allreduce, and its fast curve",
        source=FISCHER,
        tolerance_pct=15,
        quick=True,
        rows=near,
    ),
    study(
        name="micro-bgq-far",
        role="held-out",
        description="Blue Gene/Q: the upper edge of the ping-pong band as the farthest node, and two quoted latencies",
        source=f"{FISCHER}; github.com/paulromano/snamc-tallyserver",
        tolerance_pct=15,
        quick=True,
        rows=far,
    ),
    study(
        name="micro-bgq-collectives",
        role="held-out",
        description="Blue Gene/Q: allreduce in the routers and in software on up to 1,572,864 ranks, and all-to-all",
        source=f"{FISCHER}; the abstracts of IBM's papers on Blue Gene/Q's collectives and its network (SC12)",
        tolerance_pct=35,
        rows=collectives,
    ),
]
