"""Random programs with the traps that a sampler can fall into. Each is a small description, so that it shrinks."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from simhpc import Chares
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine

WORK = 1e-4  # seconds
LOADS = st.sampled_from(["even", "even", "one slow", "one a little slow", "random", "rising", "falling"])
SIZES = st.sampled_from([8, 8, 2000, 50_000, 400_000])
JITTERS = st.sampled_from([0, 0, 0, 0.05, 0.2, 0.5])
INTERRUPTIONS = st.sampled_from([None] * 6 + [(1e-3, 1e-5), (0.05, 1e-4), (1.0, 1e-3), (30.0, 1e-2)])


class Place(NamedTuple):
    ranks: int
    machine: str
    per_node: int
    interruptions: tuple[float, float] | None  # their interval and duration
    window: int  # the peers in a round of an all-to-all

    def allocation(self):
        changes = {"mpi.collectives.alltoall_window": self.window}
        if self.interruptions:
            changes["noise.interval"], changes["noise.duration"] = self.interruptions
        return allocate(load_machine(self.machine).changed(changes), self.ranks, self.per_node)


def places(fewest, most, machines=("bgq", "tsubame3")):
    per_node, windows = st.sampled_from([1, 4, 16]), st.sampled_from([1, 1, 2])
    return st.builds(Place, st.integers(fewest, most), st.sampled_from(machines), per_node, INTERRUPTIONS, windows)


class Phase(NamedTuple):
    pattern: str
    load: str
    seconds: float
    jitter: float
    nbytes: int
    seed: int

    def loads(self, count):
        random, place = np.random.default_rng(self.seed), np.arange(count)
        slow = place == random.integers(count)
        shares = {
            "even": np.ones(count),
            "one slow": np.where(slow, 3.0, 1.0),
            "one a little slow": np.where(slow, 1.05, 1.0),
            "random": random.uniform(0.5, 1.5, count),
            "rising": 1 + place / count,
            "falling": 2 - place / count,
        }
        return self.seconds * shares[self.load]


def phases(*patterns):
    seconds = st.sampled_from([WORK, WORK, WORK / 20, 10 * WORK])
    return st.builds(Phase, st.sampled_from(patterns), LOADS, seconds, JITTERS, SIZES, st.integers(0, 9))


MESSAGE_PATTERNS = "pipeline", "backward", "wavefront", "halo", "overlapped", "shift", "stride", "pairs", "half"
COLLECTIVES = "barrier", "bcast", "gather", "scatter", "reduce", "allreduce", "allgather", "reduce_scatter", "scan"
NON_BLOCKING = "iallreduce", "ibcast", "ialltoall"
ALLTOALLS = "alltoall", "ialltoall", "alltoallv", "alltoall within a shift"
# A phase runs in the communicators of the ranks with the same color.
COLORS = {
    "world": None,
    "rows": lambda rank: rank * 2 // len(rank),
    "columns": lambda rank: rank % 3,
    "nodes": lambda rank: rank // 16,
    "some": lambda rank: np.where(rank % 4 == 1, -1, 0),
}


class Block(NamedTuple):
    """A loop, unless its count is 1."""

    body: list[tuple[Phase, str]]  # each with its communicators
    count: int = 1


class MpiCase(NamedTuple):
    before: list[Block]
    body: list[Block]
    after: list[Block]
    steps: int
    main: bool  # whether the loop around the body is `steps`, and so starts a segment even in a full run
    late: tuple[float, float]  # where the late starter is, and by what share of the steps' work
    write: bool  # whether rank 0 works on after the loop

    @property
    def phases(self):
        return [phase for block in self.before + self.body + self.after for phase, _ in block.body]

    def __call__(self, comm, settings):
        share, rank = self.steps * self.body[0].count * WORK, comm.rank
        comms = {name: comm.split(color(rank)) if color else comm for name, color in COLORS.items()}

        def run(blocks):
            for body, count in blocks:
                with comm.loop(count) if count > 1 else nullcontext():
                    for phase, name in body:
                        with comm.where(comms[name].rank >= 0):
                            play(comms[name], phase)

        with comm.timed():
            comm.call("read", seconds=self.late[1] * share, where=rank == int(self.late[0] * (comm.size - 1)))
            run(self.before)
            with (comm.steps if self.main else comm.loop)(self.steps):
                run(self.body)
            run(self.after)
            comm.call("write", seconds=share * self.write, where=rank == 0)


def play(comm, phase):
    rank, size, nbytes = comm.rank, np.maximum(comm.size, 1), phase.nbytes

    def at(distance, exists=True):
        return np.where(exists & (rank + distance >= 0) & (rank + distance < size), rank + distance, comm.PROC_NULL)

    def work():
        comm.call("work", seconds=phase.loads(len(rank)), jitter=phase.jitter)

    side = np.sqrt(size).astype(int)
    if phase.pattern in ("pipeline", "backward", "wavefront"):
        way = -1 if phase.pattern == "backward" else 1
        links = [(at(-way), at(way))]
        if phase.pattern == "wavefront":
            links = [(at(-1, rank % side > 0), at(1, rank % side < side - 1)), (at(-side), at(side))]
        for source, _ in links:
            comm.recv(source, nbytes)
        work()
        for _, dest in links:
            comm.send(dest, nbytes)
        return
    if phase.pattern == "overlapped":
        requests = [post(at(way), nbytes) for post in (comm.irecv, comm.isend) for way in (1, -1)]
        work()
        comm.waitall(requests)
        return
    if phase.pattern in NON_BLOCKING:
        request = getattr(comm, phase.pattern)(nbytes)
        work()
        comm.wait(request)
        return
    work()
    match phase.pattern:
        case "halo":
            for way in (1, -1):
                comm.sendrecv((rank + way) % size, nbytes, (rank - way) % size)
        case "shift":
            comm.sendrecv(at(1), nbytes, at(-1))
        case "stride":
            comm.sendrecv(at(size // 2), nbytes, at(-(size // 2)))
        case "pairs":
            partner = np.where((rank >= 0) & (rank ^ 1 < size), rank ^ 1, comm.PROC_NULL)
            comm.sendrecv(partner, nbytes, partner)
        case "half":
            half = np.maximum(size // 2, 1)
            comm.sendrecv((rank + 1) % half, nbytes, (rank - 1) % half, where=rank < half)
        case "barrier":
            comm.barrier()
        case "alltoallv":
            comm.alltoallv(np.random.default_rng(phase.seed).integers(0, nbytes, (len(rank), 1)))
        case "alltoall within a shift":
            requests = [comm.irecv(at(-1), nbytes), comm.isend(at(1), nbytes)]
            comm.alltoall(nbytes)
            comm.waitall(requests)
        case collective:
            getattr(comm, collective)(nbytes)


def blocks(patterns, counts, least, most):
    communicators = st.sampled_from(["world"] * 4 + list(COLORS))
    body = st.lists(st.tuples(phases(*patterns), communicators), min_size=1, max_size=2)
    return st.lists(st.builds(Block, body, st.sampled_from(counts)), min_size=least, max_size=most)


def mpi_cases(beside, body, steps):
    late = st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 0, 0.05, 0.3, 2]))
    return st.builds(MpiCase, beside, body, beside, st.sampled_from(steps), st.booleans(), late, st.booleans())


PATTERNS = MESSAGE_PATTERNS * 2 + COLLECTIVES + ("iallreduce", "ibcast")
MPI_CASES = st.one_of(
    mpi_cases(st.just([]), blocks(PATTERNS, [1], 1, 2), [100, 400, 1500]),
    mpi_cases(blocks(PATTERNS, [1, 60, 400], 0, 2), blocks(PATTERNS, [1], 1, 2), [100, 400]),
    mpi_cases(st.just([]), blocks(PATTERNS, [1, 20, 60], 1, 3), [3, 25]),
    mpi_cases(blocks(PATTERNS, [1], 0, 1), blocks(PATTERNS + ALLTOALLS * 8, [1], 1, 2), [1, 3, 25]),
)
ALLTOALL_CASES = mpi_cases(
    blocks(PATTERNS, [1], 0, 1),
    blocks(MESSAGE_PATTERNS + ("alltoall", "alltoall within a shift") * 9, [1], 1, 1),
    [1, 6],
)

SCHEDULES = {
    "always": lambda steps, count, seed: {},
    "periodic": lambda steps, count, seed: {"when": steps % (2 + seed) == 1},
    "rare": lambda steps, count, seed: {"when": steps % (count // 7) == seed, "times": count / 10},
    "once": lambda steps, count, seed: {"when": steps == count * seed // 10, "times": count / 2},
    "late": lambda steps, count, seed: {"when": steps > count * seed // 10},
    "by chance": lambda steps, count, seed: {
        "when": np.random.default_rng(seed).random(count)[steps] < 0.02,
        "times": 20,
    },
    "growing": lambda steps, count, seed: {"scale": 0.2 + seed * steps / count},
    "fading": lambda steps, count, seed: {"scale": 4 * np.exp(-seed * steps / count)},
    "swinging": lambda steps, count, seed: {"scale": np.where(steps % (2 + seed) == 0, 3.0, 0.5)},
}
CHARM_PATTERNS = "alone", "one PE", "pipeline", "wavefront", "halo", "shift", "far halo", "barrier", "logger"


class CharmCase(NamedTuple):
    body: list[tuple[Phase, str, bool]]  # each with its schedule, and whether it follows the one before
    steps: int
    objects: int  # on a PE
    scattered: bool

    def __call__(self, runtime, settings):
        count = self.objects * runtime.pes
        chares = runtime.chares("object", count)
        if self.scattered:
            chares.pe = np.random.default_rng(0).permutation(chares.pe)

        def build(program):
            entries = []
            for number, (phase, schedule, follows) in enumerate(self.body):
                options = SCHEDULES[schedule](program.steps, self.steps, phase.seed) if schedule != "always" else {}
                if phase.jitter and "times" in options:  # one long draw would make even full runs differ
                    phase = phase._replace(jitter=min(phase.jitter, 0.05))
                seconds = phase.loads(count) * (
                    np.arange(count) == phase.seed % count if phase.pattern == "one PE" else 1
                )
                entry = program.entry(chares, f"work {number}", seconds, jitter=phase.jitter, **options)
                connect(program, entry, phase)
                if follows and entries:
                    program.after(entries[-1], entry)
                    program.after(entry, entries[0], later=1)
                entries.append(entry)

        runtime.run(build, self.steps)


# The factor on each object's load, from its place between 0 and 1, the share of the run that is over, and the step.
DRIFTS = {
    "travelling": lambda place, over, step: 1 + 4 * np.exp(-((((place - over + 0.5) % 1 - 0.5) / 0.1) ** 2)),
    "creeping": lambda place, over, step: 1 + 0.1 * over * np.sin(7 * place),
    "trading places": lambda place, over, step: 1 + 0.08 * (over - 0.5) * np.where(place < 0.5, 1, -1),
    "jumping": lambda place, over, step: np.where((place * 4).astype(int) == int(over * 4), 3.0, 1.0),
    "flickering": lambda place, over, step: 1 + 0.004 * (-1) ** (step + np.arange(len(place))),
    "alternating": lambda place, over, step: 1 + 0.04 * (-1) ** (step + np.arange(len(place))),
    "one spike": lambda place, over, step: np.where((place == 0) & (step == 77), 200.0, 1.0),
    "dying out": lambda place, over, step: np.where(place < over, 0.0, 1.0),
}


class DriftingCase(NamedTuple):
    phase: Phase
    drift: str
    steps: int
    objects: int  # on a PE

    def __call__(self, runtime, settings):
        count = self.objects * runtime.pes
        chares, place = runtime.chares("object", count), np.arange(count) / count

        def factors(step):
            return DRIFTS[self.drift](place, step / self.steps, step)

        def build(program):
            work = program.entry(chares, "work", self.phase.loads(count), scale=factors, jitter=self.phase.jitter)
            connect(program, work, self.phase)

        runtime.run(build, self.steps)


def connect(program, entry, phase):
    count, nbytes = len(entry), phase.nbytes
    place, side = np.arange(count), int(count**0.5)
    match phase.pattern:
        case "pipeline" | "shift":
            program.send(entry, entry, place[:-1], place[1:], nbytes=nbytes, later=int(phase.pattern == "shift"))
        case "wavefront":
            across = place[:-1][place[:-1] % side < side - 1]
            program.send(entry, entry, across, across + 1, nbytes=nbytes)
            program.send(entry, entry, place[:-side], place[side:], nbytes=nbytes)
        case "halo" | "far halo":
            for way in (1, -1):
                program.send(
                    entry, entry, None, (place + way) % count, nbytes=nbytes, later=1 + 2 * ("far" in phase.pattern)
                )
        case "barrier":
            root = program.entry(Chares("root", np.zeros(1, int)), "decide", when=entry.when)
            release = program.entry(entry.chares, "release", when=entry.when)
            program.reduce(entry, root, nbytes=8)
            program.multicast(root, release, nbytes=8)
            program.after(release, entry, later=1)
        case "logger":
            logger = program.entry(Chares("logger", entry.tasks.pe[-1:]), "log", 3 * phase.seconds, when=entry.when)
            program.send(entry, logger, [0], [0], nbytes=nbytes)


CHARM_CASES = st.builds(
    CharmCase,
    st.lists(
        st.tuples(phases(*CHARM_PATTERNS), st.sampled_from(["always"] * 4 + list(SCHEDULES)), st.booleans()),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([20, 30, 100, 400, 1500]),
    st.sampled_from([1, 1, 3]),
    st.booleans(),
)
DRIFTING_CASES = st.builds(
    DriftingCase,
    phases("barrier") | phases(*CHARM_PATTERNS),
    st.sampled_from(list(DRIFTS)),
    st.sampled_from([100, 400, 1500]),
    st.sampled_from([1, 3]),
)
