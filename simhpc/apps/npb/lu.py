"""LU: symmetric over-relaxation, whose two sweeps cross a 2D grid of ranks as wavefronts, plane by plane."""

from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.apps.npb.common import Settings, check_ranks, start
from simhpc.apps.npb.grid import SMALLEST_PART, Box, Field, along, grid_work, split, turning, volume
from simhpc.machine.work import COLD, Loop, Mode, Size, Stream, Work
from simhpc.program.mpi import Comm

GRID = 12, 33, 64, 102, 162, 408, 1020, 2560
ITERATIONS = 50, 300, 250, 250, 250, 300, 300, 300
BROADCASTS = 4, 4, 4, 8, 8, 40, 4, 4, 4, 4
VECTOR, BLOCK = 40, 200  # bytes


def resolve(settings: Settings, pes: int) -> Settings:
    widest = settings.pick(*GRID) // SMALLEST_PART
    valid = sorted({x * y for x in range(1, widest + 1) for y in range((x + 1) // 2, x + 1)})
    check_ranks("LU", settings, pes, valid, "a grid of ranks with one side at most twice the other")
    return settings


class Side(NamedTuple):
    """The neighbour on one side, for the ranks that have one."""

    peer: NDArray[np.int64]
    exists: NDArray[np.bool_]


class Copies(NamedTuple):
    pack: Work
    unpack: Work
    nbytes: Size


class Relaxation:
    def __init__(self, comm: Comm, settings: Settings) -> None:
        self.comm, self.settings, self.work = comm, settings, partial(grid_work, settings)
        self.n = n = settings.pick(*GRID)
        ranks_y = next(y for y in range(isqrt(comm.size), 0, -1) if comm.size % y == 0)
        ranks_x = comm.size // ranks_y
        j, i = np.divmod(comm.rank, ranks_x)
        # Along x and y: north and west are below, south and east above.
        self.below = Side(comm.rank - 1, i > 0), Side(comm.rank - ranks_x, j > 0)
        self.above = Side(comm.rank + 1, i < ranks_x - 1), Side(comm.rank + ranks_x, j < ranks_y - 1)
        (nx, mx), (ny, my) = split(n, ranks_x), split(n, ranks_y)
        self.full: list[Any] = [nx[i], ny[j], n]
        self.inner: list[Any] = [mx[i], my[j], n - 2]
        self.field = Field(int(nx[0]) + 4, int(ny[0]) + 4, VECTOR)  # u, rsd and frct
        self.flux = Field(int(nx[0]) + 2, int(ny[0]) + 2, VECTOR)
        self.array = self.field.bytes(self.full)  # working sets are counted in these

        self.exact = self.work(flops=216, divisions=3)
        self.halos = [self._copies(axis, 2, self.full, 4 * self.array) for axis in range(2)]
        self.plane, self.mx = along(self.inner, 2, 1), self.inner[0]
        self.edges = [self._copies(axis, 1, self.plane, self._plane_bytes) for axis in range(2)]
        self.differences = [self._differences(axis) for axis in range(3)]
        field, inner, points = self.field, self.inner, volume(self.inner)
        self.copy = self.work(
            field.sweep(self.full, since=4 * self.array),
            field.sweep(self.full, "write", 2.5 * self.array),
            copied=VECTOR * volume(self.full),
        )
        self.scale = self.work(field.sweep(inner, "update", 2 * self.array), flops=5 * points)
        update = turning([field.sweep(inner, "update"), field.sweep(inner)], 2 * self.array)
        self.update = self.work(*update, flops=10 * points)
        self.norm = self.work(field.sweep(inner, since=2 * self.array), flops=10 * points)
        self.triangles = {lower: self._triangle(lower) for lower in (True, False)}

    # The work

    def _copies(self, axis: int, layers: int, box: Box, since: Size) -> Copies:
        nbytes = VECTOR * volume(along(box, axis, layers))

        def copy(mode: Mode, buffer_mode: Mode, data_since: Size) -> Work:
            face = self.field.face(box, axis, layers, mode, data_since)
            return self.work(face, Stream(nbytes, mode=buffer_mode, working_set=since), copied=nbytes)

        return Copies(copy("read", "write", since / 2), copy("write", "read", 4 * self.array), nbytes)

    def _differences(self, axis: int) -> Work:
        """Five loops, which follow each other on one row along x, on one plane along y, and on everything along z."""
        field, flux, inner = self.field, self.flux, self.inner
        wider, far = along(inner, axis, inner[axis] + 2), (4 if axis < 2 else 3) * self.array
        unit = field.bytes([size if other <= axis else 1 for other, size in enumerate(wider)])
        result = field.sweep(inner, "update")
        loops = [
            Loop([field.sweep(wider), flux.sweep(wider, "write")], working_set=far),
            Loop([flux.stencil(inner, axis, 3, since=2 * unit), result], working_set=far),
            Loop([field.stencil(inner, axis, 2, since=3 * unit), flux.sweep(inner, "write")], working_set=2 * unit),
            Loop([flux.stencil(inner, axis, 2), field.stencil(inner, axis, 3), result], working_set=3 * unit),
            Loop([field.stencil(inner, axis, 5), result], working_set=2.5 * unit),
        ]
        # The convective flux takes 18 flops on two more layers, and the viscous one 46 on one more.
        flops = 149 * volume(inner) + (2 * 18 + 46) * volume(along(inner, axis, 1))
        return self.work(*loops, flops=flops, divisions=4 * volume(inner))

    @property
    def _plane_bytes(self) -> Size:
        """A plane of a sweep touches itself and the one before, in u and rsd, and the four blocks of a row."""
        return 4 * self.field.bytes(self.plane) + 4 * BLOCK * self.mx

    def _triangle(self, lower: bool) -> tuple[Work, Work]:
        """The Jacobians and the solve for one plane, which alternate row by row."""
        field, plane, rows, points = self.field, self.plane, self.inner[1], volume(self.plane)
        row_bytes = 4 * BLOCK * self.mx + 6 * field.bytes([self.mx, 1, 1])

        def loops(mode: Mode, blocks_mode: Mode, since: Size) -> list[Loop]:
            new = [field.sweep(plane, mode)]
            return [
                *([Loop(new, working_set=since)] if lower else turning(new, 2 * self.array, self._plane_bytes)),
                Loop([field.sweep(plane, since=self._plane_bytes), field.sweep(plane, since=row_bytes)]),
                Loop([Stream(BLOCK * self.mx, mode=blocks_mode, arrays=4)], times=rows, working_set=row_bytes),
            ]

        jacobians = self.work(*loops("read", "write", 2 * self.array), flops=401 * points, divisions=4 * points)
        # A point waits for its neighbour in x, then for four eliminations and five back substitutions.
        chain = (5 + 2 * 4 + 2 * 5) * points
        solve = self.work(
            *loops("update", "read", 1.5 * self.array), flops=279 * points, divisions=9 * points, chain=chain
        )
        return jacobians, solve

    # The program

    def set_values(self) -> None:
        comm, (nx, ny, n), points = self.comm, self.full, volume(self.inner)
        open_x, open_y = (2 - self.below[axis].exists - self.above[axis].exists for axis in range(2))
        with comm.region("setbv"):
            comm.call("exact", self.exact, calls=2 * nx * ny + open_x * ny * n + open_y * nx * n)
        with comm.region("setiv"):
            comm.compute(self.work(self.field.sweep(self.inner, "write", 4 * self.array), flops=117 * points))
            comm.call("exact", self.exact, calls=6 * points)

    def residual(self, name: str, first: Work) -> None:
        comm = self.comm
        with comm.region(name):
            comm.compute(first)
            for axis in range(2):
                self.exchange_3(axis)
                comm.compute(self.differences[axis])
            comm.compute(self.differences[2])

    def exchange_3(self, axis: int) -> None:
        comm, halo = self.comm, self.halos[axis]
        with comm.region("exchange_3"):
            for source, dest in (self.below[axis], self.above[axis]), (self.above[axis], self.below[axis]):
                request = comm.irecv(source.peer, halo.nbytes, where=source.exists)
                comm.compute(halo.pack, where=dest.exists)
                comm.send(dest.peer, halo.nbytes, where=dest.exists)
                comm.wait(request)
                comm.compute(halo.unpack, where=source.exists)

    def sweep(self, lower: bool) -> None:
        comm, rows = self.comm, self.inner[1]
        sources, dests = (self.below, self.above) if lower else (self.above, self.below)
        with comm.loop(self.n - 2):
            with comm.region("exchange_1"):
                for source, edge in zip(sources, self.edges, strict=True):
                    comm.recv(source.peer, edge.nbytes, where=source.exists)
                    comm.compute(edge.unpack, where=source.exists)
            for name, work in zip(("jacld", "blts") if lower else ("jacu", "buts"), self.triangles[lower], strict=True):
                with comm.region(name, calls=rows):
                    comm.compute(work)
            with comm.region("exchange_1"):
                for dest, edge in zip(dests, self.edges, strict=True):
                    comm.compute(edge.pack, where=dest.exists)
                    comm.send(dest.peer, edge.nbytes, where=dest.exists)

    def iterate(self) -> None:
        self.comm.compute(self.scale)
        self.sweep(lower=True)
        self.sweep(lower=False)
        self.comm.compute(self.update)
        self.residual("rhs", self.copy)

    def l2norm(self) -> None:
        with self.comm.region("l2norm"):
            self.comm.compute(self.norm)
            self.comm.allreduce(40)

    def ssor(self, warm_up: bool) -> None:
        comm = self.comm
        with comm.region("ssor"):
            self.residual("rhs", self.copy)
            self.l2norm()
            comm.barrier()
            if warm_up:
                self.iterate()
            else:
                with comm.timed():
                    with comm.steps(self.settings.pick(*ITERATIONS)):
                        self.iterate()
                    # The benchmark takes the first of these just before its last `rhs`.
                    self.l2norm()
                    self.l2norm()
            comm.allreduce(8)

    def pintgr(self) -> None:
        """Three surface integrals. A rank passes its edge on only once it has its neighbour's."""
        comm, (nx, ny, n) = self.comm, self.full

        def chain(axis: int, nbytes: Size) -> None:
            source, dest = self.above[axis], self.below[axis]
            comm.wait(comm.irecv(source.peer, nbytes, where=source.exists))
            comm.send(dest.peer, nbytes, where=dest.exists)

        with comm.region("pintgr"):
            with comm.region("exchange_4"):
                chain(1, 16 * nx)
                chain(0, 16 * (ny + 2))
            comm.allreduce(8)
            for name, axis in ("exchange_5", 0), ("exchange_6", 1):
                for side in self.below[1 - axis], self.above[1 - axis]:
                    with comm.region(name, where=~side.exists):
                        chain(axis, 8 * n)
                comm.allreduce(8)


def mpi(comm: Comm, settings: Settings) -> None:
    with comm.region("init_comm"):
        start(comm)
        comm.call("get_active_nprocs")
        comm.call("nodedim")
    with comm.region("read_input"):
        comm.call("set_class", where=comm.rank == 0)
        with comm.region("bcast_inputs"):
            for size in BROADCASTS:
                comm.bcast(size)
    with comm.region("proc_grid"):
        comm.call("isqrt2")
    for name in "alloc_space", "neighbors", "subdomain", "setcoeff":
        comm.call(name)
    lu = Relaxation(comm, settings)
    lu.set_values()
    fill = Loop([lu.field.sweep(lu.full, "write", COLD)], times=2)
    lu.residual("erhs", lu.work(fill, flops=212 * volume(lu.full)))
    lu.ssor(warm_up=True)
    lu.set_values()
    lu.ssor(warm_up=False)
    with comm.region("error"):
        comm.compute(lu.work(lu.field.sweep(lu.inner, since=3 * lu.array), flops=15 * volume(lu.inner)))
        comm.call("exact", lu.exact, calls=volume(lu.inner))
        comm.allreduce(40)
    lu.pintgr()
    comm.call("verify", where=comm.rank == 0)
    comm.call("MPI_Finalize")
