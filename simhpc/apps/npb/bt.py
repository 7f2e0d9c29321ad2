"""BT: implicit time steps that solve block-tridiagonal systems of 5 x 5 blocks along each axis in turn."""

import numpy as np

from simhpc.apps.npb.common import Settings
from simhpc.apps.npb.grid import AXES, Field, along, turning, volume
from simhpc.apps.npb.multipartition import Counts, Solver, check_squares
from simhpc.machine.work import Loop, Mode, Size, Stream, Work
from simhpc.program.mpi import Comm

GRID = 12, 24, 64, 102, 162, 408, 1020, 2560
ITERATIONS = 60, 200, 200, 200, 200, 250, 250, 250
VECTOR, BLOCK = 40, 200  # bytes
PIVOTS = 5


def resolve(settings: Settings, pes: int) -> Settings:
    check_squares("BT", settings, pes, settings.pick(*GRID))
    return settings


def mpi(comm: Comm, settings: Settings) -> None:
    BlockSolver(comm, settings).run(settings.pick(*ITERATIONS))


class BlockSolver(Solver):
    BROADCASTS = 4, 8, 12, 4, 4, 4
    WAIT = "MPI_Wait"
    SCALAR_FLOPS, SCALAR_DIVISIONS = 12, 1

    def __init__(self, comm: Comm, settings: Settings) -> None:
        super().__init__(comm, settings, settings.pick(*GRID))
        side = self.side
        self.u, self.rhs, self.forcing = (Field(side + halo, side + halo, VECTOR) for halo in (4, 1, 0))
        self.scalars = Field(side + 2, side + 2, arrays=6)
        self.matrix = Field(side + 1, side + 1, BLOCK)
        self._works = [self._solve_cell(axis) | self._backsubstitute(axis) | self._copies(axis) for axis in range(3)]

    def after_initialize(self) -> None:
        self.comm.call("setup_btio")

    def after_steps(self) -> None:
        self.comm.call("btio_cleanup")

    def lines(self, axis: int, slab: int) -> Counts:
        """The largest bundle of lines sets the pace, with a message between any two of its stages.

        With like stages a bundle stays on one rank, so the largest ones are put on one ring, to wait for each other.
        """
        lines, a, b = super().lines(axis, slab), self.cells.a, self.cells.b
        if not self.like_stages:
            return lines
        ring, place = ((b, a), (a, b), ((a + b) % self.q, b))[axis]
        return np.sort(lines)[::-1][ring * self.q + place]

    def solve(self, axis: int) -> None:
        comm, cells, works, d = self.comm, self.cells, self._works[axis], AXES[axis]

        def pass_on(info: str, dest: Size, source: Size, point: int) -> None:
            size = point * self.side**2
            with comm.region(f"{d}_send_{info}"):
                comm.compute(works[f"send_{info}"])
                sent = comm.isend(dest, size)
            with comm.region(f"{d}_receive_{info}"):
                received = comm.irecv(source, size)
            comm.wait(sent)
            comm.wait(received)
            comm.call(f"{d}_unpack_{info}", works[f"unpack_{info}"])

        def eliminate(slab: int) -> None:
            if slab > 0:
                pass_on("solve_info", cells.successor[axis], cells.predecessor[axis], BLOCK + VECTOR)
            lines = self.lines(axis, slab)
            # A line's first point has nothing to eliminate, and its last no upper block.
            first, last = slab == 0, slab == self.q - 1
            later, earlier = lines * (cells.sizes[slab] - first), lines * (cells.sizes[slab] - last)
            with comm.region(f"{d}_solve_cell"):
                comm.call("lhsabinit", works["lhsabinit"])
                comm.compute(works["solve_cell"], times=self.share(lines, slab))
                for name, calls in ("matvec_sub", later), ("matmul_sub", later), ("binvcrhs", earlier):
                    self.call(name, works[name], calls / volume(along(self.inner, axis, self.full[axis])), calls)
                comm.call("binvrhs", works["binvrhs"], calls=lines * last)

        def substitute(slab: int) -> None:
            if slab < self.q - 1:
                pass_on("backsub_info", cells.predecessor[axis], cells.successor[axis], VECTOR)
            self.call(f"{d}_backsubstitute", works["backsubstitute"], self.share(self.lines(axis, slab), slab))

        eliminate(0)
        self.stages(range(1, self.q), eliminate)
        substitute(self.q - 1)
        self.stages(range(self.q - 2, -1, -1), substitute)

    def _solve_cell(self, axis: int) -> dict[str, Work]:
        """Each line is walked three times: for the Jacobians, for the three blocks, and by the small routines."""
        box = along(self.inner, axis, length := self.full[axis])
        haloed, points = along(box, axis, length + 2), volume(box)
        lines, blocks, jacobians = points / length, BLOCK * length, 2 * BLOCK * (length + 2)
        # What each walk touches. Between two walks over a point lie the rest of one and the start of the next.
        walks = jacobians + (VECTOR + 16) * length, jacobians + 3 * blocks, 3 * blocks + VECTOR * length
        second, third = (walks[0] + walks[1]) / 2, (walks[1] + walks[2]) / 2
        far = self.solve_bytes + self.q * self.u.bytes(box)

        def again(mode: Mode) -> Loop:
            return Loop([Stream(blocks, mode=mode)], times=lines, working_set=third)

        building = [
            self.u.lines(haloed, axis, since=far),
            self.scalars.only(1 if axis else 2).lines(haloed, axis, since=far),
            self.matrix.lines(box, axis, "write", far),
            Stream(jacobians / 2, mode="write", arrays=2, passes=lines, working_set=far),
            Stream(blocks, mode="write", arrays=2, passes=lines, working_set=walks[1]),
            # Along y and z, a line's u and qs are first gathered.
            Stream((VECTOR + 8) * (length + 2) * (axis > 0), mode="update", passes=lines, working_set=far),
        ]
        # After each pivot's division, a product and an update lead to the next.
        pivots = {"divisions": PIVOTS * points, "chain": 3 * PIVOTS * points}
        return {
            "lhsabinit": self.work(Stream(blocks, mode="write", arrays=2, working_set=far), copied=blocks),
            "solve_cell": self.work(
                *building,
                Loop([Stream(jacobians / 2, arrays=2)], times=lines, working_set=second),
                flops=58 * volume(haloed) + 195 * points,
                divisions=volume(haloed) * (axis > 0),
            ),
            "matvec_sub": self.work(again("read"), self.rhs.lines(box, axis, "update", far), flops=50 * points),
            "matmul_sub": self.work(again("update"), flops=250 * points),
            "binvcrhs": self.work(again("update"), flops=365 * points, **pivots),
            "binvrhs": self.work(flops=140, divisions=PIVOTS, chain=3 * PIVOTS),
        }

    def _backsubstitute(self, axis: int) -> dict[str, Work]:
        box = along(self.inner, axis, self.full[axis])
        accesses = [self.matrix.sweep(box), self.rhs.stencil(along(box, axis, box[axis] - 1), axis, 2, "update")]
        passes = turning(accesses, self.solve_bytes + self.q * self.u.bytes(box))
        return {"backsubstitute": self.work(*passes, flops=50 * volume(box))}

    def _copies(self, axis: int) -> dict[str, Work]:
        """A whole allocated face travels, whatever the cell's size."""
        box, works = [self.side] * 3, {}
        cell = self.matrix.bytes(self.inner) + self.rhs.bytes(self.inner)
        for info, fields in ("solve_info", (self.matrix, self.rhs)), ("backsub_info", (self.rhs,)):
            size = sum(field.point for field in fields) * self.side**2
            read = [field.face(box, axis, 1, since=cell) for field in fields]
            written = [field.face(box, axis, 1, "write", self.solve_bytes) for field in fields]
            outgoing, incoming = Stream(size, mode="write", working_set=cell + 4 * size), Stream(size, working_set=cell)
            works[f"send_{info}"] = self.work(*read, outgoing, copied=size)
            works[f"unpack_{info}"] = self.work(*written, incoming, copied=size)
        return works
