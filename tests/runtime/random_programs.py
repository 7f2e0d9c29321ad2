"""Random programs with the traps that a sampler can fall into. Each is a small description, so that it shrinks."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from simhpc import Chares

WORK = 1e-4  # seconds
LOADS = st.sampled_from(["even", "even", "one slow", "one a little slow", "random", "rising", "falling"])
SIZES = st.sampled_from([8, 8, 2000, 50_000, 400_000])
JITTERS = st.sampled_from([0, 0, 0, 0.05, 0.2, 0.5])
# Ranks, the machine, and the ranks on a node.
MACHINES = st.tuples(st.integers(2, 48), st.sampled_from(["bgq", "tsubame3"]), st.sampled_from([1, 4, 16]))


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


MPI_PATTERNS = (
    "pipeline",
    "backward",
    "wavefront",
    "halo",
    "shift",
    "stride",
    "pairs",
    "half",
    "gather",
    "reduce",
    "allreduce",
)


class MpiCase(NamedTuple):
    body: list[Phase]
    steps: int
    inner: int  # iterations of a loop around the first phase
    late: tuple[float, float]  # where the late starter is, and by what share of the steps' work
    write: bool  # whether rank 0 works on after the loop

    def __call__(self, comm, settings):
        share, rank = self.steps * self.inner * WORK, comm.rank
        with comm.timed():
            comm.call("read", seconds=self.late[1] * share, where=rank == int(self.late[0] * (comm.size - 1)))
            with comm.steps(self.steps):
                with comm.loop(self.inner):
                    play(comm, self.body[0])
                for phase in self.body[1:]:
                    play(comm, phase)
            comm.call("write", seconds=share * self.write, where=rank == 0)


def play(comm, phase):
    rank, size, nbytes = comm.rank, comm.size, phase.nbytes

    def at(distance, exists=True):
        return np.where(exists & (rank + distance >= 0) & (rank + distance < size), rank + distance, comm.PROC_NULL)

    def work():
        comm.call("work", seconds=phase.loads(size), jitter=phase.jitter)

    side = int(size**0.5)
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
            partner = np.where(rank ^ 1 < size, rank ^ 1, comm.PROC_NULL)
            comm.sendrecv(partner, nbytes, partner)
        case "half":
            half = max(size // 2, 1)
            comm.sendrecv((rank + 1) % half, nbytes, (rank - 1) % half, where=rank < half)
        case collective:
            getattr(comm, collective)(min(nbytes, 2000))


LATE = st.tuples(st.sampled_from([0, 0.5, 1]), st.sampled_from([0, 0, 0.05, 0.3, 2]))
MPI_BODIES = st.lists(phases(*MPI_PATTERNS), min_size=1, max_size=3)
MPI_CASES = st.one_of(
    st.builds(MpiCase, MPI_BODIES, st.sampled_from([100, 400, 1500]), st.just(1), LATE, st.booleans()),
    st.builds(
        MpiCase,
        MPI_BODIES,
        st.just(25),
        st.just(60),
        LATE,
        st.booleans(),
    ),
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
    st.sampled_from([100, 400, 1500]),
    st.sampled_from([1, 1, 3]),
    st.booleans(),
)
