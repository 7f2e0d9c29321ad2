"""What BT and SP share: the multi-partition of the grid, the right-hand side, and the program around the solves.

Every axis is cut into q slabs, and each of q * q ranks owns q cells, one in every slab of every axis. Work is described
for the mean cell, and a rank does as many times that as its own cells have points.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.npb.common import Settings, check_ranks, start
from simhpc.apps.npb.grid import AXES, SMALLEST_PART, Field, grid_work, split, volume
from simhpc.errors import InputError
from simhpc.machine.work import COLD, Loop, Size, Stream, Work
from simhpc.program.mpi import Comm

STAGE_BY_STAGE = 4096  # ranks. The messages of a sweep grow as ranks ** 1.5, so above this like stages form a loop.
MOST_IN_FULL = 16_384  # ranks. Above, even the record of every stage takes minutes and gigabytes.
LIKE_STAGES = "Gave each rank's cells one cross-section in all stages of a sweep, so that the stages form loops."
FACE_BYTES = 80  # two layers of five doubles

Counts = NDArray[np.int64]


def check_squares(kernel: str, settings: Settings, pes: int, n: int) -> None:
    squares = [q * q for q in range(1, n // SMALLEST_PART + 1)]
    check_ranks(kernel, settings, pes, squares, "a square number of ranks")


class Partition:
    """Rank (a, b) owns the cells (a + c, b - c, c), modulo q."""

    def __init__(self, n: int, rank: Counts) -> None:
        self.q = q = round(len(rank) ** 0.5)
        self.sizes, self.interiors = split(n, q)
        self.b, self.a = b, a = np.divmod(rank, q)
        steps = (1, 0), (0, 1), (-1, 1)
        self.successor = [(a + da) % q + (b + db) % q * q for da, db in steps]
        self.predecessor = [(a - da) % q + (b - db) % q * q for da, db in steps]

    def area(self, sizes: Counts, axis: int, slab: int) -> Counts:
        """The cross-section of each rank's cell in a slab, from the `sizes` of all slabs."""
        c = (slab - self.a, self.b - slab, np.full_like(self.a, slab))[axis]
        first, second = (sizes[place % self.q] for d, place in enumerate((self.a + c, self.b - c, c)) if d != axis)
        return first * second

    def total(self, across: Counts, axis: int, lengthwise: Counts | int) -> Counts:
        """Over each rank's cells, the sum of the cross-section times a value that depends on the slab."""
        x, y, z = (np.broadcast_to(lengthwise, self.q) if d == axis else across for d in range(3))
        own, c = np.arange(self.q)[:, None], np.arange(self.q)
        sums = y[(own - c) % self.q].astype(float) @ (x[(own + c) % self.q] * z).T
        return sums.ravel().astype(np.int64)


class Solver(ABC):
    """A subclass gives the arrays and the solve along an axis."""

    BROADCASTS: ClassVar[Sequence[int]]
    WAIT: ClassVar[str]  # the MPI call in which a solve waits
    SCALAR_FLOPS: ClassVar[int]  # of the scalars of a point, with their divisions
    SCALAR_DIVISIONS: ClassVar[int]
    u: Field
    rhs: Field
    forcing: Field
    scalars: Field
    matrix: Field

    def __init__(self, comm: Comm, settings: Settings, n: int) -> None:
        self.comm, self.work = comm, partial(grid_work, settings)
        self.cells = cells = Partition(n, comm.rank)
        self.q = q = cells.q
        self.like_stages = comm.size > STAGE_BY_STAGE and comm.shortcut(LIKE_STAGES)
        if comm.size > MOST_IN_FULL and not self.like_stages:
            raise InputError(f"--full simulates BT and SP on up to {MOST_IN_FULL:,} cores; use fewer, or leave it out")
        self.side = n // q + 1  # of a cell as allocated
        self.full, self.inner, self.haloed = [n / q] * 3, [(n - 2) / q] * 3, [n / q + 2] * 3
        self.points = cells.total(cells.sizes, 0, cells.sizes)
        self.own_cells = self.points / volume(self.full)
        self.face_buffers = 6 * (q - 1) * FACE_BYTES * (n / q) ** 2

    @abstractmethod
    def solve(self, axis: int) -> None: ...

    def after_initialize(self) -> None:  # noqa: B027
        """Calls that only one of the kernels makes."""

    def before_solves(self) -> None:  # noqa: B027
        pass

    def after_steps(self) -> None:  # noqa: B027
        pass

    def run(self, iterations: int) -> None:
        comm = self.comm
        with comm.region("setup_mpi"):
            start(comm)
            comm.call("get_active_nprocs")
            comm.dup()
            comm.dup()
        comm.call("set_class", where=comm.rank == 0)
        for size in self.BROADCASTS:
            comm.bcast(size)
        for name in "alloc_space", "make_set", "set_constants":
            comm.call(name)
        self.initialize()
        self.after_initialize()
        self.call("lhsinit", self.work(self.matrix.sweep(self.full, "write", COLD)), self.own_cells)
        self.exact_rhs()
        comm.call("compute_buffer_size")
        self.adi()
        self.initialize()
        comm.barrier()
        with comm.timed():
            with comm.steps(iterations):
                self.adi()
            self.after_steps()
        self.verify()
        comm.reduce(8)
        comm.barrier()
        comm.call("MPI_Finalize")

    def call(self, name: str, work: Work, times: Size, calls: Size = 1) -> None:
        """The `calls` together do the work so many `times`."""
        with self.comm.region(name, calls=calls):
            self.comm.compute(work, times=times)

    def lines(self, axis: int, slab: int) -> Counts:
        """The lines that each rank solves in a slab."""
        return self.cells.area(self.cells.interiors, axis, 0 if self.like_stages else slab)

    def share(self, lines: Size, slab: int) -> Size:
        """How many mean cells so many lines of a slab come to."""
        return lines * self.cells.sizes[slab] / (self.inner[0] ** 2 * self.full[0])

    def stages(self, slabs: Sequence[int], stage: Callable[[int], None]) -> None:
        """`stage(slab)` for each slab in turn. It starts with the message that links it to the stage before."""
        if not self.like_stages:
            for slab in slabs:
                stage(slab)
            return
        for _, group in groupby(slabs, lambda slab: (self.cells.sizes[slab], self.cells.interiors[slab])):
            alike = list(group)
            with self.comm.loop(len(alike)):
                stage(alike[0])

    # Working sets

    @cached_property
    def step_bytes(self) -> Size:
        cell = sum(field.bytes(self.haloed) for field in (self.u, self.scalars))
        cell += sum(field.bytes(self.full) for field in (self.rhs, self.forcing, self.matrix))
        return self.q * cell + 2 * self.face_buffers

    @cached_property
    def update_bytes(self) -> Size:
        """From `add` to the next right-hand side."""
        return self.q * (self.u.bytes(self.full) + self.rhs.bytes(self.full)) + 2 * self.face_buffers

    @cached_property
    def solve_bytes(self) -> Size:
        """From one solve to the next."""
        return self.q * sum(field.bytes(self.inner) for field in (self.matrix, self.rhs, self.scalars.only(2)))

    # Set-up and verification

    def exact_solution(self, calls: Counts) -> None:
        self.comm.call("exact_solution", self._exact_solution, calls=calls)

    @cached_property
    def _exact_solution(self) -> Work:
        return self.work(flops=120)

    def initialize(self) -> None:
        cells = self.cells
        faces = sum(cells.area(cells.sizes, axis, slab) for axis in range(3) for slab in (0, self.q - 1))
        fill = Loop([self.u.sweep(self.full, "write", self.step_bytes)], times=2)
        with self.comm.region("initialize"):
            self.comm.compute(self.work(fill, flops=116 * volume(self.full)), times=self.own_cells)
            self.exact_solution(6 * self.points + faces)

    def exact_rhs(self) -> None:
        cells, forcing, inner = self.cells, self.forcing, self.inner
        lengths = cells.sizes + 4 - 2 * (cells.sizes - cells.interiors)  # two more points into each neighbouring cell
        passes = [
            Loop([forcing.sweep(self.full, "write", COLD)]),
            *(Loop([forcing.lines(inner, axis, "update", forcing.bytes(self.full))]) for axis in range(3)),
            Loop([forcing.sweep(inner, "update", forcing.bytes(self.full))]),
        ]
        with self.comm.region("exact_rhs"):
            self.comm.compute(self.work(*passes, flops=464 * volume(inner)), times=self.own_cells)
            self.exact_solution(np.sum([cells.total(cells.interiors, axis, lengths) for axis in range(3)], axis=0))

    def verify(self) -> None:
        comm = self.comm
        with comm.region("verify"):
            with comm.region("error_norm"):
                errors = self.work(self.u.sweep(self.full, since=self.update_bytes), flops=15 * volume(self.full))
                comm.compute(errors, times=self.own_cells)
                self.exact_solution(self.points)
                comm.allreduce(40)
            self.copy_faces()
            with comm.region("rhs_norm"):
                squares = self.work(self.rhs.sweep(self.inner, since=self.step_bytes), flops=10 * volume(self.inner))
                comm.compute(squares, times=self.own_cells)
                comm.allreduce(40)

    # A time step

    def adi(self) -> None:
        with self.comm.region("adi"):
            self.copy_faces()
            self.before_solves()
            self._realign()
            for axis, name in enumerate(AXES):
                with self.comm.region(f"{name}_solve"):
                    self.solve(axis)
            self._realign()
            self.call("add", self._add, self.own_cells)

    def _realign(self) -> None:
        """Whole sweeps make every rank wait for all others. Loops of like stages may be cut too short for that."""
        if self.like_stages:
            self.comm.align(self.WAIT)

    @cached_property
    def _add(self) -> Work:
        u, rhs = self.u.sweep(self.inner, "update", self.step_bytes), self.rhs.sweep(self.inner, since=self.solve_bytes)
        return self.work(u, rhs, flops=5 * volume(self.inner))

    def copy_faces(self) -> None:
        with self.comm.region("copy_faces"):
            if self.q > 1:
                self._exchange_faces()
            self.call("compute_rhs", self._compute_rhs, self.own_cells)

    def _exchange_faces(self) -> None:
        comm, cells, slabs = self.comm, self.cells, np.arange(self.q)
        # For each axis and direction: the peer, and the bytes both ways. No cell sends across the grid's boundary.
        links = [
            (peers[axis], FACE_BYTES * cells.total(cells.sizes, axis, slabs != outermost))
            for axis in range(3)
            for peers, outermost in ((cells.successor, self.q - 1), (cells.predecessor, 0))
        ]
        faces = sum(size for _, size in links) / (3 * FACE_BYTES * self.full[0] ** 2)
        pack, unpack = self._face_copies
        comm.compute(pack, times=faces)
        requests = [comm.irecv(peer, size, tag=tag ^ 1) for tag, (peer, size) in enumerate(links)]
        requests += [comm.isend(peer, size, tag=tag) for tag, (peer, size) in enumerate(links)]
        comm.waitall(requests)
        comm.compute(unpack, times=faces)

    @cached_property
    def _face_copies(self) -> tuple[Work, Work]:
        """One face across each axis into its buffer, and one out of it into the ghost layers."""
        u, full, size = self.u, self.full, FACE_BYTES * self.full[0] ** 2
        outgoing = Stream(size, mode="write", working_set=self.step_bytes)
        incoming = Stream(size, working_set=2 * self.face_buffers)
        pack = [Loop([u.face(full, axis, 2, since=self.update_bytes), outgoing]) for axis in range(3)]
        unpack = [Loop([u.face(full, axis, 2, "write", self.step_bytes), incoming]) for axis in range(3)]
        return self.work(*pack, copied=3 * size), self.work(*unpack, copied=3 * size)

    @cached_property
    def _compute_rhs(self) -> Work:
        """Nine passes over one cell. Where components are arrays of their own, the simple ones take one at a time."""
        u, rhs, scalars, inner, haloed = self.u, self.rhs, self.scalars.only(6), self.inner, self.haloed
        one_u, one_rhs, components = u.only(1), rhs.only(1), u.arrays
        pair = u.bytes(haloed) + rhs.bytes(self.full)
        cell = pair + scalars.bytes(haloed)
        copy = [self.forcing.only(1).sweep(self.full, since=self.step_bytes)]
        passes = [
            Loop([u.sweep(haloed, since=self.update_bytes), self.scalars.sweep(haloed, "write", self.step_bytes)]),
            Loop([*copy, one_rhs.sweep(self.full, "write", self.step_bytes)], times=components),
            Loop([one_rhs.sweep(inner, "update")], times=components, working_set=pair),
        ]
        for axis in range(3):
            fluxes = [rhs.sweep(inner, "update"), u.stencil(inner, axis, 3), scalars.stencil(inner, axis, 3)]
            dissipation = [one_rhs.sweep(inner, "update"), one_u.stencil(inner, axis, 5)]
            passes += [Loop(fluxes, working_set=cell), Loop(dissipation, times=components, working_set=cell)]
        return self.work(
            *passes,
            flops=self.SCALAR_FLOPS * volume(haloed) + (3 * (96 + 45) + 5) * volume(inner),
            divisions=self.SCALAR_DIVISIONS * volume(haloed),
        )
