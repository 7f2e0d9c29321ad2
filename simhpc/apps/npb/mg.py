"""MG: V-cycles of multigrid on a periodic cube. On the coarsest levels most ranks hold no point."""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import digamma

from simhpc.apps.npb.common import Settings, check_ranks, jump_calls, lg, powers_of_two, randlc, start, vranlc
from simhpc.machine.work import Loop, Mode, Size, Stencil, Stream, Strided, Work
from simhpc.program.mpi import Comm

SIDE = 32, 128, 256, 256, 512, 1024, 2048, 4096
ITERATIONS = 4, 4, 4, 20, 20, 50, 50, 50
MOST_RANKS = 131_072
CHARGES = 10  # of each sign, placed at the extremes of a random field
UP, DOWN = 1, -1


def resolve(settings: Settings, pes: int) -> Settings:
    most = min((settings.pick(*SIDE) // 2) ** 3, MOST_RANKS)
    check_ranks("MG", settings, pes, powers_of_two(1, most), "a power of two of ranks")
    return settings


def rank_grid(ranks: int) -> tuple[int, int, int]:
    power = 14 if ranks == 32_768 else lg(ranks)  # MG's single-precision logarithm falls short there
    px, py = 1 << power // 3, 1 << (power + 1) // 3
    return px, py, ranks // (px * py)


class Level:
    """One grid of 2**k points a side, and each rank's part of it. Sizes in a `Work` are those of an active rank."""

    def __init__(self, comm: Comm, settings: Settings, k: int) -> None:
        self.comm, self.work, self.side = comm, settings.work, 1 << k
        self.grid, n = rank_grid(comm.size), settings.pick(*SIDE)
        self.finest = self.side == n
        self.place = np.unravel_index(comm.rank, self.grid, order="F")
        self.spacing = [max(1, ranks // self.side) for ranks in self.grid]
        self.width = [max(1, self.side // ranks) for ranks in self.grid]
        self.widths = [w * ((i + 1) % s == 0) for w, i, s in zip(self.width, self.place, self.spacing, strict=True)]
        self.active = np.all(self.widths, axis=0)
        self.shape = tuple(w + 2 for w in self.width)
        self.points, self.bytes = math.prod(self.width), 8 * math.prod(self.shape)
        self.buffer = 16 * (n // self.grid[0] + 2) ** 2  # the same on every level
        # What a rank touches between two uses of an array: on this level, and in a whole cycle.
        self.warm = (3 if self.finest else 2) * self.bytes + 2 * self.buffer
        self.cycle = (1 + 2 * 8 / 7) * 8 * math.prod(n // ranks + 2 for ranks in self.grid) + 2 * self.buffer

    def neighbour(self, axis: int, way: int) -> np.ndarray:
        place = list(self.place)
        place[axis] = place[axis] + way * self.spacing[axis]
        return np.ravel_multi_index(place, self.grid, mode="wrap", order="F")

    def sweep(self, mode: Mode, since: Size | None = None) -> Strided:
        """The interior of one array."""
        wx, wy, wz = self.width
        return Strided(wy, 8 * self.shape[0], run=8 * wx, blocks=wz, mode=mode, working_set=since)

    def _smoother(self, flops: int, *accesses: Strided) -> Work:
        lines = Stream(8 * self.shape[0], mode="update", arrays=2, passes=self.points / self.width[0], working_set=0)
        stencil = Stencil(self.shape, box=True)
        return self.work(flops=flops * self.points, accesses=[stencil, *accesses, lines], working_set=self.warm)

    @cached_property
    def resid(self) -> Work:
        return self._smoother(15, *(self.sweep("read"), self.sweep("write")) if self.finest else [self.sweep("update")])

    @cached_property
    def psinv(self) -> Work:
        return self._smoother(16, self.sweep("update"))

    @cached_property
    def rprj3(self) -> Work:
        """Onto this level. A coarse plane reads three fine planes, of which the next reads one again."""
        plane, planes = 8 * (2 * self.width[0] + 2) * (2 * self.width[1] + 1), self.width[2]
        fine = [Stream(plane, arrays=2, working_set=8 * self.warm), Stream(plane, working_set=3 * plane)]
        coarse = Stream(self.bytes / self.shape[2], mode="write", working_set=self.cycle)
        return self.work(flops=24 * self.points, accesses=[Loop([*fine, coarse], times=planes)])

    @cached_property
    def interp(self) -> Work:
        """From this level, which idle ranks too have a few cells of."""
        cells = math.prod(w + 1 for w in self.widths)
        coarse = Stencil(tuple(w + 2 for w in self.widths), (2, 2, 2), box=True, working_set=self.warm)
        fine = Stream(64 * cells, mode="update", working_set=8 * self.warm)
        return self.work(flops=23 * cells, accesses=[coarse, fine])

    @cached_property
    def zero3(self) -> Work:
        size = 8 * math.prod(w + 2 for w in self.widths)
        return self.work(accesses=[Stream(size, mode="write")], working_set=self.cycle)

    @cached_property
    def faces(self) -> list[Strided]:
        (_, wy, wz), (mx, my, _) = self.width, self.shape
        return [Strided(wy * wz, 8 * mx), Strided(wz, 8 * mx * my, run=8 * mx), Strided(my, 8 * mx, run=8 * mx)]

    def face_bytes(self, axis: int) -> int:
        return int(self.faces[axis].runs * self.faces[axis].run)

    def _copy(self, axis: int, face_mode: Mode, buffer_mode: Mode) -> Loop:
        face = self.faces[axis]
        on_grid = Strided(face.runs, face.stride, run=face.run, mode=face_mode, working_set=self.warm)
        return Loop([on_grid, Stream(self.face_bytes(axis), mode=buffer_mode, working_set=2 * self.buffer)])

    @cached_property
    def clears(self) -> list[Work]:
        """Of a whole receive buffer. Before the first axis the level has been swept, before the others only faces."""
        since = [self.warm, *(2 * self.buffer + 4 * self.face_bytes(axis) for axis in range(2))]
        return [self.work(accesses=[Stream(self.buffer, mode="write")], working_set=size) for size in since]

    @cached_property
    def packs(self) -> list[Work]:
        return [self.work(accesses=[self._copy(axis, "read", "write")]) for axis in range(3)]

    @cached_property
    def unpacks(self) -> list[Work]:
        return [self.work(accesses=[self._copy(axis, "write", "read")]) for axis in range(3)]


class Solver:
    def __init__(self, comm: Comm, settings: Settings) -> None:
        self.comm, self.settings = comm, settings
        self.levels = [Level(comm, settings, k) for k in range(1, lg(settings.pick(*SIDE)) + 1)]
        self.top = top = self.levels[-1]
        buffer = top.buffer
        self.copy_buffers = settings.work(accesses=[Stream(buffer, arrays=2), Stream(buffer, arrays=2, mode="write")])
        self.norm = settings.work(flops=2 * top.points, accesses=[top.sweep("read", top.warm)])

    def _receives(self, level: Level, axis: int) -> list:
        """From the upper neighbour, then from the lower."""
        requests = []
        for way in UP, DOWN:
            with self.comm.region("ready"):
                self.comm.compute(level.clears[axis])
                requests.append(self.comm.irecv(level.neighbour(axis, way), level.buffer, tag=1 - way))
        return requests

    def comm3(self, level: Level) -> None:
        comm = self.comm
        with comm.region("comm3"):
            comm.call("zero3", level.zero3, where=~level.active)
            with comm.where(level.active):
                for axis in range(3):
                    (self._exchange if comm.size > 1 else self._wrap)(level, axis)

    def _exchange(self, level: Level, axis: int) -> None:
        comm, requests = self.comm, self._receives(level, axis)
        for way in UP, DOWN:
            with comm.region("give3"):
                comm.compute(level.packs[axis])
                comm.send(level.neighbour(axis, way), level.face_bytes(axis), tag=1 + way)
        for request in requests:
            with comm.region("take3"):
                comm.wait(request)
                comm.compute(level.unpacks[axis])

    def _wrap(self, level: Level, axis: int) -> None:
        with self.comm.region("comm1p"):
            for work in level.clears[axis], level.packs[axis], level.unpacks[axis]:
                self.comm.compute(work, times=2)
            self.comm.compute(self.copy_buffers)

    def comm3_ex(self, level: Level) -> None:
        """Hand planes to the ranks that were idle on the level below."""
        comm = self.comm
        with comm.region("comm3_ex"):
            if comm.size == 1:
                comm.call("comm1p_ex", self.copy_buffers, calls=3)
            for axis in (axis for axis in range(3) if level.grid[axis] >= level.side):
                spacing = level.spacing[axis]
                beat = (level.place[axis] + 1) % (2 * spacing)
                plane = 8 * math.prod(level.widths[other] + 2 for other in range(3) if other != axis)
                with comm.where(beat == spacing):
                    requests = self._receives(level, axis)
                for way, planes in (UP, 2), (DOWN, 1):
                    with comm.region("give3_ex", where=beat == 0):
                        comm.send(level.neighbour(axis, way), planes * plane, tag=1 + way)
                for request in requests:
                    with comm.region("take3_ex", where=beat == spacing):
                        comm.wait(request)

    def apply(self, name: str, level: Level) -> None:
        with self.comm.region(name):
            self.comm.compute(getattr(level, name), where=level.active)
            self.comm3(level)

    def mg3p(self) -> None:
        comm, levels = self.comm, self.levels
        with comm.region("mg3p"):
            for level in reversed(levels[:-1]):
                self.apply("rprj3", level)
            comm.call("zero3", levels[0].zero3)
            self.apply("psinv", levels[0])
            for coarse, level in pairwise(levels):
                if not level.finest:
                    comm.call("zero3", level.zero3)
                with comm.region("interp"):
                    comm.compute(coarse.interp)
                    self.comm3_ex(level)
                self.apply("resid", level)
                self.apply("psinv", level)

    def norm2u3(self) -> None:
        with self.comm.region("norm2u3"):
            self.comm.compute(self.norm)
            self.comm.allreduce(8)
            self.comm.allreduce(8)

    def prepare(self) -> None:
        """Clear the solution, and draw the right-hand side."""
        comm, settings, top = self.comm, self.settings, self.top
        (wx, wy, wz), (ix, iy, iz), n, draw = top.width, top.place, top.side, randlc(settings)
        comm.call("setup")
        comm.call("zero3", top.zero3)
        with comm.region("zran3"):
            for exponent in n, n * n, ix * wx + n * iy * wy + n * n * iz * wz:
                with comm.region("power"):
                    comm.call("randlc", draw, calls=jump_calls(exponent) + (exponent > 0))
            comm.call("zero3", top.zero3)
            comm.call("randlc", draw, calls=1 + wz * (wy + 1))
            comm.call("vranlc", vranlc(settings, wx, top.bytes), calls=wy * wz)
            comm.compute(settings.work(operations=2 * top.points, accesses=[top.sweep("read", top.bytes)]))
            comm.call("bubble", settings.work(operations=4 * CHARGES), calls=_expected_bubbles(top.points))
            comm.barrier()
            with comm.loop(2 * CHARGES):
                comm.allreduce(8)
                comm.allreduce(16)
            comm.barrier()
            comm.compute(top.zero3)
            self.comm3(top)


def _expected_bubbles(points: int) -> float:
    """Point i enters a list of the 10 largest so far with probability 10 / i, and likewise one of the smallest."""
    listed = min(points, CHARGES)
    return 2 * (listed + CHARGES * float(digamma(points + 1) - digamma(listed + 1)))


def mpi(comm: Comm, settings: Settings) -> None:
    solver = Solver(comm, settings)
    start(comm)
    comm.call("get_active_nprocs")
    comm.call("alloc_space")
    comm.barrier()
    for nbytes in 4, 4, 4, 4, 4, 32, 4:
        comm.bcast(nbytes)

    solver.prepare()
    solver.norm2u3()
    solver.apply("resid", solver.top)
    solver.norm2u3()
    solver.mg3p()
    solver.apply("resid", solver.top)
    solver.prepare()
    comm.barrier()

    with comm.timed():
        solver.apply("resid", solver.top)
        solver.norm2u3()
        with comm.steps(settings.pick(*ITERATIONS)):
            solver.mg3p()
            solver.apply("resid", solver.top)
        solver.norm2u3()
    comm.reduce(8)
    comm.call("MPI_Finalize")
