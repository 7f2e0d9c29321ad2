"""CG: conjugate gradients on a random sparse matrix, which is cut into blocks over a 2D grid of ranks."""

import numpy as np

from simhpc.apps.npb.common import Settings, check_ranks, lg, powers_of_two, randlc, start
from simhpc.machine.allocation import MAX_PES
from simhpc.machine.work import COLD, Buckets, Gather, Loop, Mode, Size, Stream
from simhpc.program.mpi import Comm

ORDER = 1400, 7000, 14_000, 75_000, 150_000, 1_500_000, 9_000_000, 54_000_000
NONZEROS = 7, 8, 11, 13, 15, 21, 26, 31  # of each random vector
ITERATIONS = 15, 15, 15, 75, 75, 100, 100, 100
# The positions that the generator draws until every vector has its nonzeros.
TRIES = 14_497, 65_484, 180_347, 1_706_008, 3_936_140, 44_047_233, 436_206_198, 2_080_361_673
INNER_STEPS = 25


def resolve(settings: Settings, pes: int) -> Settings:
    least = {"E": 4, "F": 32}.get(settings.problem_class, 1)  # 32-bit indices overflow below
    most = min(4 ** lg(settings.pick(*ORDER)), MAX_PES)
    check_ranks("CG", settings, pes, powers_of_two(least, most), "a power of two of ranks")
    return settings


class Solver:
    def __init__(self, comm: Comm, settings: Settings) -> None:
        self.comm, self.settings = comm, settings
        self.n, self.k = n, k = settings.pick(*ORDER), settings.pick(*NONZEROS)
        self.across = across = 1 << (lg(comm.size) + 1) // 2
        down = comm.size // across
        i, j = np.divmod(comm.rank, across)

        def extent(block: np.ndarray) -> np.ndarray:
            return n // down + (block < n % down)

        def half(size: np.ndarray) -> np.ndarray:
            return (size + 1 - j % 2) // 2

        self.rows = rows = extent(i)
        if across == down:
            self.columns, self.share, self.transposed = extent(j), rows, j * across + i
            self.first_share, self.diagonal = rows, rows * (i == j)
        else:
            self.columns, self.share, self.transposed = (
                half(extent(j // 2)),
                half(rows),
                j // 2 * across + 2 * i + j % 2,
            )
            self.first_share, self.diagonal = rows - self.share, self.columns * (i == j // 2)
        self.partners = [comm.rank ^ (1 << stage) for stage in range(lg(across))]
        self.entries = n * k * (k + 1) / comm.size + self.diagonal
        self._describe_work()

    def _describe_work(self) -> None:
        work, entries, c = self.settings.work, self.entries, self.columns
        vector, w = 8 * c, 8 * self.rows
        step = 12 * entries + 4 * self.rows + w + 4 * vector

        def sweep(mode: Mode = "read", arrays: int = 1, since: Size = 4 * vector) -> Stream:
            return Stream(vector, mode=mode, arrays=arrays, working_set=since)

        self.multiply = work(
            flops=2 * entries,
            accesses=[
                Stream(8 * entries),
                Stream(4 * entries, element=4),
                Stream(4 * self.rows, element=4),
                Stream(w, mode="write"),
                Gather(entries, vector, working_set=2 * vector),
            ],
            working_set=step,
        )
        self.add = work(flops=self.share, accesses=[Stream(8 * self.share, mode="update"), Stream(8 * self.share)])
        self.copy = work(accesses=[sweep(), sweep("write")])
        self.clear_and_dot = work(
            flops=2 * c, accesses=[Loop([Stream(w, mode="write")], working_set=w + vector), Loop([sweep(arrays=2)])]
        )
        self.update_and_dot = work(
            flops=6 * c,
            accesses=[Loop([sweep("update", 2, step), sweep(arrays=2)]), Loop([sweep()])],
        )
        self.update = work(flops=2 * c, accesses=[sweep("update"), sweep()])
        self.begin = work(
            flops=2 * c,
            accesses=[
                Loop([Stream(w, mode="write", arrays=5), Stream(w)], working_set=step),
                Loop([sweep(since=6 * w)]),
            ],
        )
        self.residual = work(flops=3 * c, accesses=[sweep(since=step), sweep()])
        self.norms = work(flops=4 * c, accesses=[sweep(), sweep(since=step)])
        self.scale = work(flops=c, accesses=[sweep("write", since=2 * vector), sweep(since=2 * vector)])

    def exchange(self, partner: np.ndarray, nbytes: Size) -> None:
        comm = self.comm
        request = comm.irecv(partner, nbytes[partner] if isinstance(nbytes, np.ndarray) else nbytes)
        comm.send(partner, nbytes)
        comm.wait(request)

    def row_sum(self, nbytes: int) -> None:
        for partner in reversed(self.partners):
            self.exchange(partner, nbytes)

    def product(self) -> None:
        self.comm.compute(self.multiply)
        for stage, partner in enumerate(self.partners):
            self.exchange(partner, 8 * (self.share if stage else self.first_share))
            self.comm.compute(self.add)
        if self.partners:
            self.exchange(self.transposed, 8 * self.share)
        else:
            self.comm.compute(self.copy)

    def iterate(self) -> None:
        comm = self.comm
        with comm.region("conj_grad"):
            comm.compute(self.begin)
            self.row_sum(8)
            with comm.loop(INNER_STEPS):
                self.product()
                comm.compute(self.clear_and_dot)
                self.row_sum(8)
                comm.compute(self.update_and_dot)
                self.row_sum(8)
                comm.compute(self.update)
            self.product()
            comm.compute(self.residual)
            self.row_sum(8)
        comm.compute(self.norms)
        self.row_sum(16)
        comm.compute(self.scale)

    def makea(self) -> None:
        """Every rank draws the whole matrix, and keeps its block."""
        comm, work, n, k, entries = self.comm, self.settings.work, self.n, self.k, self.entries
        tries, triples = self.settings.pick(*TRIES), entries + (k + 1) * self.diagonal
        comm.call("randlc", draw := randlc(self.settings))
        with comm.region("makea"):
            with comm.region("sprnvc", calls=n):
                comm.call("randlc", draw, calls=2 * tries)
                comm.call("icnvrt", work(flops=1, operations=2), calls=tries)
                comm.compute(work(operations=4 * tries, accesses=[Gather(n * k, 4 * n, mode="update", element=4)]))
            comm.call("vecset", work(operations=2 * k), calls=n)
            three_arrays = [Stream(4 * triples, element=4, arrays=2, mode="write"), Stream(8 * triples, mode="write")]
            tests = 2 * n * (k + 1) * (1 + (k + 1) / self.across)
            comm.compute(work(flops=entries, operations=tests, accesses=three_arrays, working_set=COLD))
            comm.call("sparse", work(flops=triples, operations=8 * triples, accesses=self._sorting(triples)))
        comm.compute(work(operations=entries, accesses=[Stream(4 * entries, element=4, mode="update")]))

    def _sorting(self, triples: Size) -> list[Loop]:
        indices, values, rows, c = Stream(4 * triples, element=4), Stream(8 * triples), self.rows, self.columns
        counters = Gather(triples, 4 * rows, mode="update", element=4, working_set=4 * rows)
        scatter = [Buckets(8 * triples, rows), Buckets(4 * triples, rows, element=4)]
        marks = [Gather(2 * triples, size * c, mode="update", element=size, working_set=12 * c) for size in (8, 4)]
        return [
            Loop([Stream(20 * self.n, mode="write")], working_set=COLD),
            Loop([indices, counters], working_set=16 * triples),
            Loop([indices, indices, values, counters, *scatter], working_set=28 * triples),
            Loop([indices, values, *marks], working_set=28 * triples),
        ]


def mpi(comm: Comm, settings: Settings) -> None:
    solver = Solver(comm, settings)
    with comm.region("initialize_mpi"):
        start(comm)
        comm.call("get_active_nprocs")
        comm.bcast(4)
    for name in "setup_proc_info", "alloc_space", "setup_submatrix_info":
        comm.call(name)
    solver.makea()
    solver.iterate()
    comm.barrier()
    with comm.timed(), comm.steps(settings.pick(*ITERATIONS)):
        solver.iterate()
    comm.reduce(8)
    comm.call("MPI_Finalize")
