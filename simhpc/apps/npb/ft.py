"""FT: a diffusion equation solved by 3D FFTs, on slabs or, with more ranks than planes, on pencils."""

from functools import cache
from typing import Any

import numpy as np

from simhpc.apps.npb.common import Settings, check_ranks, jump_calls, lg, powers_of_two, randlc, start, vranlc
from simhpc.machine.work import Access, Loop, Mode, Stream, Strided, Work
from simhpc.program.mpi import Comm

GRID = (
    (64, 64, 64),
    (128, 128, 32),
    (256, 256, 128),
    (512, 256, 256),
    (512, 512, 512),
    (2048, 1024, 1024),
    (4096, 2048, 2048),
    (8192, 4096, 4096),
)
ITERATIONS = 6, 6, 6, 20, 20, 25, 25, 25
COMPLEX = 16  # bytes
BLOCK = 16  # lines transformed at once
TILE = 32  # side of a transposed tile
EXP_FLOPS = 20  # estimated: a reduction of the range and a polynomial

Shape = tuple[int, int, int]


def resolve(settings: Settings, pes: int) -> Settings:
    nx, ny, nz = settings.pick(*GRID)
    least = max(nx * ny * nz >> 30, 1)  # a rank's points are counted in 32 bits
    check_ranks("FT", settings, pes, powers_of_two(least, nz * nz), "a power of two of ranks")
    return settings


def _runs(runs: float, stride: float, run: float, mode: Mode = "read", **more: Any) -> Strided:
    """A strided walk, in complex numbers."""
    return Strided(runs, COMPLEX * stride, run=COMPLEX * run, mode=mode, element=COMPLEX, **more)


class Transform:
    def __init__(self, comm: Comm, settings: Settings) -> None:
        self.comm, self.settings = comm, settings
        self.nx, self.ny, self.nz = nx, ny, nz = settings.pick(*GRID)
        self.pencils = comm.size > nz
        self.p1 = p1 = int(nz if self.pencils else 1)
        self.p2 = p2 = comm.size // p1
        self.c1, self.c2 = np.divmod(comm.rank, p2)
        self.row, self.column = comm.split(self.c1), comm.split(self.c2)
        self.points = nx * ny * nz // comm.size
        self.field = COMPLEX * self.points
        self.block = ny // nz if self.pencils else BLOCK
        self.pitch = BLOCK + 2 if self.block == BLOCK else self.block + 3
        # The local shape while x, y and z are transformed.
        self.shapes: list[Shape] = [(nx, ny // p1, nz // p2), (ny, nx // p1, nz // p2), (nz, nx // p1, ny // p2)]
        # Equal work is described once, and so costed once.
        self._copies, self._butterflies = cache(self._copying), cache(self._butterfly)

    def work(self, *accesses: Access | Loop, **arithmetic: float) -> Work:
        """Over whole fields, of which two are in use at a time."""
        return self.settings.work(accesses=accesses, working_set=2 * self.field, **arithmetic)

    def stream(self, mode: Mode = "read") -> Stream:
        return Stream(self.field, mode=mode, element=COMPLEX)

    def prepare(self) -> None:
        comm, settings, nx, ny, nz = self.comm, self.settings, self.nx, self.ny, self.nz
        if comm.size == 1:
            twiddle = Strided(nz, 8 * nx * ny, columns=nx * ny, mode="write")
        else:
            twiddle = Strided(ny // self.p2, 8 * nz * nx // self.p1, run=8 * nz, columns=nx // self.p1, mode="write")
        comm.call("compute_indexmap", self.work(twiddle, flops=(1 + EXP_FLOPS) * self.points))
        with comm.region("compute_initial_conditions"):
            planes, draw = nz // self.p2, randlc(settings)
            for lines in self.c2 * planes * ny + self.c1 * ny // self.p1, ny:
                with comm.region("ipow46"):
                    comm.call("randlc", draw, calls=(lines > 0) * (lg(2 * nx) + jump_calls(lines)))
            comm.call("randlc", draw, calls=planes)
            comm.call("vranlc", vranlc(settings, 2 * self.points // planes, 2 * self.field), calls=planes)
        with comm.region("fft_init"):
            comm.call("ilog2")
            comm.compute(settings.work(flops=2 * EXP_FLOPS * nx))

    def fft(self, forward: bool) -> None:
        comm, (nx, ny, nz) = self.comm, (self.nx, self.ny, self.nz)
        order = 1 if forward else -1
        with comm.region("fft"):
            if comm.size == 1:
                passes = [("cffts1", nx, 1), ("cffts2", ny, nx), ("cffts3", nz, nx * ny)][::order]
                for lines in passes:
                    self.cffts(*lines, in_place=lines is not passes[-1])
            elif self.pencils:
                first, middle, last = self.shapes[::order]
                one, other = [("transpose_x_y", self.column), ("transpose_x_z", self.row)][::order]
                self.cffts("cffts1", first[0], 1)
                self.transpose_pencils(*one, first, middle[0])
                self.cffts("cffts1", middle[0], 1)
                self.transpose_pencils(*other, middle, last[0])
                self.cffts("cffts1", last[0], 1, in_place=False)
            elif forward:
                self.cffts("cffts1", nx, 1)
                self.cffts("cffts2", ny, nx)
                self.transpose_slabs("transpose_xy_z", nx * ny, nz // comm.size)
                self.cffts("cffts1", nz, 1)
            else:
                self.cffts("cffts1", nz, 1)
                self.transpose_slabs("transpose_x_yz", nz, nx * ny // comm.size)
                self.cffts("cffts2", ny, nx)
                self.cffts("cffts1", nx, 1)

    def cffts(self, name: str, n: int, stride: int, in_place: bool = True) -> None:
        """All lines of length n, a block at a time through a scratch array of two halves."""
        comm, blocks = self.comm, self.points // (self.block * n)
        with comm.region(name):
            comm.call("ilog2")
            comm.compute(self._copies(n, stride, in_place), times=blocks)
            with comm.region("cfftz", calls=blocks):
                comm.call("fftz2", self._butterflies(n, 5 * self.block * n), calls=blocks * lg(n))
                if lg(n) % 2:
                    comm.compute(self._butterflies(n, 0), times=blocks)

    def _butterfly(self, n: int, flops: int) -> Work:
        halves = [_runs(n, self.pitch, self.block), _runs(n, self.pitch, self.block, "write")]
        return self.settings.work(flops=flops, accesses=halves)

    def _copying(self, n: int, stride: int, in_place: bool) -> Work:
        """One block into the scratch array, and out again."""
        scratch, block = 2 * n * self.pitch * COMPLEX, n * self.block * COMPLEX

        def copy(data_mode: Mode, scratch_mode: Mode, data_since: int, scratch_since: int) -> Loop:
            if stride == 1:  # each line goes down a column of the scratch array
                data = _runs(self.block, n, n, data_mode, working_set=data_since)
                half = _runs(n, self.pitch, 1, scratch_mode, columns=self.block, working_set=scratch_since)
            else:
                data = _runs(n, stride, self.block, data_mode, working_set=data_since)
                half = _runs(n, self.pitch, self.block, scratch_mode, working_set=scratch_since)
            return Loop([data, half])

        return self.work(
            copy("read", "write", 2 * self.field, scratch // 2 + block),
            copy("write", "read", scratch + block if in_place else 2 * self.field, scratch),
        )

    def transpose_slabs(self, name: str, n1: int, n2: int) -> None:
        ranks = self.comm.size
        if min(n1, n2) >= TILE:
            since, tiles = 2 * COMPLEX * TILE**2, self.points // TILE**2
            into = [_runs(TILE, n1, TILE), _runs(TILE, TILE + 2, 1, "write", columns=TILE, working_set=since)]
            out = [_runs(TILE, TILE + 2, TILE, working_set=since), _runs(TILE, n2, TILE, "write")]
            local = self.work(Loop(into, times=tiles), Loop(out, times=tiles))
        elif n1 >= n2:
            local = self.work(self.stream(), _runs(n1, n2, 1, "write", columns=n2))
        else:
            local = self.work(_runs(n2, n1, 1, columns=n1), self.stream("write"))
        self._transpose(name, "transpose2", self.row, local, n2 * ranks)

    def transpose_pencils(self, name: str, comm: Comm, shape: Shape, new_length: int) -> None:
        d1, d2, d3 = shape
        if name == "transpose_x_y":
            local = self.work(_runs(d2, d1, 1, columns=d1, blocks=d3), _runs(d1, d2 * d3, d2, "write", columns=d3))
        else:
            buffer = Stream(COMPLEX * TILE**2, mode="update", passes=(d3 > 1) * self.points / TILE**2, element=COMPLEX)
            local = self.work(_runs(d3, d1 * d2, d1, columns=d2), _runs(d1, d2 * d3, d3, "write", columns=d2), buffer)
        self._transpose(name, name, comm, local, new_length)

    def _transpose(self, name: str, part: str, comm: Comm, local: Work, length: int) -> None:
        """Afterwards a rank has whole lines of this length, a piece of each from every member of `comm`."""
        pieces = _runs(self.points // length, length, length // comm.size, "write", columns=comm.size)
        with comm.region(name):
            comm.call(f"{part}_local", local)
            with comm.region(f"{part}_global"):
                comm.alltoall(self.field // comm.size)
            comm.call(f"{part}_finish", self.work(self.stream(), pieces))

    def evolve(self) -> None:
        fields = [self.stream("update"), Stream(8 * self.points), self.stream("write")]
        self.comm.call(
            "evolve", self.settings.work(flops=2 * self.points, accesses=fields, working_set=3.5 * self.field)
        )


def mpi(comm: Comm, settings: Settings) -> None:
    with comm.region("setup"):
        start(comm)
        comm.call("get_active_nprocs")
        comm.call("set_class", where=comm.rank == 0)
        for _ in range(5):
            comm.bcast(4)
        comm.call("alloc_space")
        transform = Transform(comm, settings)
    transform.prepare()
    transform.fft(forward=True)
    comm.barrier()
    with comm.timed():
        transform.prepare()
        transform.fft(forward=True)
        with comm.steps(settings.pick(*ITERATIONS)):
            transform.evolve()
            transform.fft(forward=False)
            with comm.region("checksum"):
                comm.compute(settings.work(operations=10 * 1024))  # every rank tests which of 1,024 points it has
                comm.reduce(COMPLEX)
        comm.call("verify")
    comm.call("MPI_Finalize")
