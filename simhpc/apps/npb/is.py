"""IS: a bucket sort of integer keys, whose bell-shaped distribution loads the ranks unevenly."""

from math import comb

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.npb.common import Settings, check_ranks, jump_calls, lg, powers_of_two, start
from simhpc.errors import InputError
from simhpc.machine.work import COLD, Buckets, Gather, Loop, Mode, Size, Stream
from simhpc.program.mpi import Comm

LG_KEYS = 16, 20, 23, 25, 27, 31, 35
LG_RANGE = 11, 16, 19, 21, 23, 27, 31
BUCKETS = 512, 1024, 1024, 1024, 1024, 1024, 1024
LEAST_RANKS = 1, 1, 1, 1, 1, 4, 64
MOST_RANKS = 128, 1024, 1024, 1024, 1024, 1024, 1024
ITERATIONS = 10
KEY = 4  # bytes
BANDS = 8  # of buckets that fill about equally fast, on each side of the bell


def resolve(settings: Settings, pes: int) -> Settings:
    if settings.problem_class == "F":
        raise InputError("class=F: IS has no class F; use S, W, or A to E")
    valid = powers_of_two(settings.pick(*LEAST_RANKS), settings.pick(*MOST_RANKS))
    check_ranks("IS", settings, pes, valid, "a power of two of ranks")
    return settings


def share_below(buckets: int) -> NDArray[np.float64]:
    """The expected share of keys below each border of a bucket. A key is the sum of four uniform draws."""
    x = np.linspace(0, 4, buckets + 1)
    return np.sum([(-1) ** j * comb(4, j) * np.maximum(x - j, 0) ** 4 for j in range(5)], axis=0) / 24


def deal(below: NDArray[np.float64], ranks: int) -> NDArray[np.int64]:
    """The borders of the ranks' buckets. Each takes at least one, and goes on until the keys so far fill its share."""
    borders = [0]
    for border in range(1, len(below)):
        if below[border] * ranks >= len(borders):
            borders.append(border)
    return np.array(borders + [len(below) - 1] * (ranks + 1 - len(borders)))


class Sort:
    def __init__(self, comm: Comm, settings: Settings) -> None:
        self.comm, self.settings = comm, settings
        self.keys = keys = (1 << settings.pick(*LG_KEYS)) // comm.size
        self.buckets = buckets = settings.pick(*BUCKETS)
        below = share_below(buckets)
        borders = deal(below, comm.size)
        self.share, self.own_buckets = np.diff(below[borders]), np.diff(borders)
        self.received = self.share * keys * comm.size
        self.window = KEY * (1 << settings.pick(*LG_RANGE)) // buckets  # the counters of one bucket
        self.counters = counters = self.window * self.own_buckets
        self.everything = everything = KEY * (2 * keys + self.received)

        table = Gather(keys, KEY * buckets, mode="update", element=KEY, working_set=0)
        bands = 2 * np.diff(below[: buckets // 2 + 1 : buckets // 2 // BANDS])
        cursors = [Buckets(KEY * keys * band, buckets / BANDS, element=KEY, working_set=everything) for band in bands]
        counting = Loop([_stream(KEY * keys, since=everything), table])
        filling = Loop([_stream(KEY * keys, since=1.5 * KEY * keys), table, *cursors])
        self.bucketing = settings.work(operations=(3 + 5) * keys, accesses=[counting, filling])
        ranking = [
            Loop([_stream(counters, "write", KEY * (keys + self.received))]),
            self._by_sender(),
            Loop([_stream(counters, "update", counters + KEY * self.received / comm.size)]),
        ]
        values = counters / KEY
        self.ranking = settings.work(operations=3 * values + 3 * self.received, accesses=ranking)

    def _by_sender(self, placing: bool = False) -> Loop:
        """Each sender's keys come bucket by bucket, and hit the counters of one bucket at random."""
        keys, buckets = self.received / self.comm.size, np.maximum(self.own_buckets, 1)

        def scatter(window: Size, mode: Mode, since: Size) -> Gather:
            return Gather(keys / buckets, window, mode=mode, element=KEY, blocks=self.own_buckets, working_set=since)

        placed = KEY * self.received * placing
        accesses = [
            _stream(KEY * keys, since=KEY * (self.keys + self.received)),
            scatter(self.window, "update", self.counters + KEY * keys + placed),
        ]
        if placing:
            accesses.append(scatter(placed / buckets, "write", self.everything))
        return Loop(accesses, times=self.comm.size)

    def rank(self) -> None:
        comm = self.comm
        with comm.region("rank"):
            comm.compute(self.bucketing)
            comm.allreduce(KEY * (self.buckets + 5))
            comm.alltoall(KEY)
            comm.alltoallv(KEY * self.keys * self.share[None, :])
            comm.compute(self.ranking)

    def full_verify(self) -> None:
        comm, work, received = self.comm, self.settings.work, self.received
        with comm.region("full_verify"):
            comm.compute(work(operations=5 * received, accesses=[self._by_sender(placing=True)]))
            request = comm.irecv(comm.rank - 1, KEY, where=comm.rank > 0)
            comm.send(comm.rank + 1, KEY, where=comm.rank < comm.size - 1)
            comm.wait(request)
            comm.compute(work(operations=2 * received, accesses=[_stream(KEY * received, since=2 * KEY * received)]))


def _stream(size: Size, mode: Mode = "read", since: Size | None = None) -> Stream:
    return Stream(size, mode=mode, element=KEY, working_set=since)


def mpi(comm: Comm, settings: Settings) -> None:
    start(comm)
    comm.dup()
    comm.bcast(4)
    comm.call("alloc_space")
    sort = Sort(comm, settings)
    # IS has a generator of its own, in floating point, most of whose steps wait for the one before.
    draw = settings.work(flops=19, operations=8, chain=19)
    with comm.region("find_my_seed"):
        comm.call("randlc", draw, calls=lg(4 * sort.keys) + jump_calls(comm.rank))
    with comm.region("create_seq"):
        comm.call("randlc", draw, calls=4 * sort.keys)
        comm.compute(settings.work(flops=4 * sort.keys, accesses=[_stream(KEY * sort.keys, "write", COLD)]))
    sort.rank()
    with comm.timed(), comm.steps(ITERATIONS):
        sort.rank()
    comm.reduce(8)
    sort.full_verify()
    comm.reduce(4)
    comm.call("MPI_Finalize")
