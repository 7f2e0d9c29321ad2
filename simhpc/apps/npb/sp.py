"""SP: implicit time steps that solve scalar pentadiagonal systems along each axis in turn."""

from typing import NamedTuple

from simhpc.apps.npb.common import Settings
from simhpc.apps.npb.grid import AXES, Field, along, turning, volume
from simhpc.apps.npb.multipartition import Solver, check_squares
from simhpc.machine.work import Loop, Size, Stream, Work
from simhpc.program.mpi import Comm

GRID = 12, 36, 64, 102, 162, 408, 1020, 2560
ITERATIONS = 100, 400, 400, 400, 400, 500, 500, 500
TRANSFORMS = "ninvr", "pinvr", "tzetar"
FORWARD_BYTES, BACKWARD_BYTES = 176, 80  # for each line


def resolve(settings: Settings, pes: int) -> Settings:
    check_squares("SP", settings, pes, settings.pick(*GRID))
    return settings


def mpi(comm: Comm, settings: Settings) -> None:
    ScalarSolver(comm, settings).run(settings.pick(*ITERATIONS))


class Sweep(NamedTuple):
    """One direction of a solve, for the mean cell. `meanwhile` is done while the message travels."""

    pack: Work
    unpack: Work
    meanwhile: Work
    solve: Work


class ScalarSolver(Solver):
    BROADCASTS = 4, 8, 12, 4
    WAIT = "MPI_Waitall"
    SCALAR_FLOPS, SCALAR_DIVISIONS = 17, 3

    def __init__(self, comm: Comm, settings: Settings) -> None:
        super().__init__(comm, settings, settings.pick(*GRID))
        side, odd = self.side, self.side | 1
        self.u = Field(odd + 4, odd + 4, arrays=5)
        self.rhs = self.forcing = Field(odd, odd, arrays=5)
        self.scalars = Field(side + 2, side + 2, arrays=8)
        self.matrix = Field(odd, odd, arrays=15)
        self.component = self.rhs.only(1).bytes(self.inner)  # of one cell
        self._sweeps = [(self._forward(axis), self._backward(axis)) for axis in range(3)]
        scaled = [self.rhs.sweep(self.inner, "update"), self.scalars.only(7).sweep(self.inner)]
        since = self.step_bytes - self.q * self.matrix.bytes(self.full)
        self._txinvr = self.work(*scaled, flops=27 * volume(self.inner), working_set=since)

    def before_solves(self) -> None:
        self.call("txinvr", self._txinvr, self.own_cells)

    def solve(self, axis: int) -> None:
        comm, cells, (forward, backward) = self.comm, self.cells, self._sweeps[axis]
        after, before = cells.successor[axis], cells.predecessor[axis]
        # A rank has work to do while it waits, so its own lines set the pace, and not the largest bundle as in BT.
        mean_lines = cells.total(cells.interiors, axis, 1) / self.q

        def lines(slab: int) -> Size:
            return mean_lines if self.like_stages else self.lines(axis, slab)

        def faces(slab: int) -> Size:
            return lines(slab) / self.inner[0] ** 2

        def share(slab: int) -> Size:
            return self.share(lines(slab), slab)

        def build(slab: int) -> None:
            self.call(f"lhs{AXES[axis]}", forward.meanwhile, share(slab))

        def transform(slab: int) -> None:
            self.call(TRANSFORMS[axis], backward.meanwhile, share(slab))

        def eliminate(slab: int) -> None:
            comm.compute(forward.pack, times=faces(slab - 1))
            size = FORWARD_BYTES * self.lines(axis, slab)
            sent, received = comm.isend(after, size[after]), comm.irecv(before, size)
            build(slab)
            comm.waitall([received, sent])
            comm.compute(forward.unpack, times=faces(slab))
            comm.compute(forward.solve, times=share(slab))

        def substitute(slab: int) -> None:
            comm.compute(backward.pack, times=faces(slab + 1))
            size = BACKWARD_BYTES * self.lines(axis, slab)
            sent, received = comm.isend(before, size[before]), comm.irecv(after, size)
            transform(slab + 1)
            comm.waitall([received, sent])
            comm.compute(backward.unpack, times=faces(slab))
            comm.compute(backward.solve, times=share(slab))

        build(0)
        comm.compute(forward.solve, times=share(0))
        self.stages(range(1, self.q), eliminate)
        comm.compute(backward.solve, times=share(self.q - 1))
        self.stages(range(self.q - 2, -1, -1), substitute)
        transform(0)

    def _forward(self, axis: int) -> Sweep:
        box, inner, one, far = along(self.inner, axis, self.full[axis]), self.inner, self.component, self.solve_bytes
        five, points = self.matrix.only(5), volume(box)
        building = [
            Loop([self.scalars.only(2).lines(box, axis), five.lines(box, axis, "write")], working_set=far),
            Loop([five.sweep(inner, "update")], working_set=7 * one),
            Loop(
                [
                    five.sweep(inner, since=10 * one),
                    self.scalars.only(1).stencil(inner, axis, 3, since=far),
                    self.matrix.only(10).sweep(inner, "write", far),
                ]
            ),
        ]
        # Each point updates the next two, which touches the five diagonals at 1, 2, 3, 2 and 1 of the three points.
        rows, fresh = along(box, axis, box[axis] - 2), 18 * one
        factor = [
            self.matrix.only(diagonals).stencil(rows, axis, width, "update", fresh)
            for diagonals, width in ((2, 1), (2, 2), (1, 3))
        ]
        eliminating = []
        for components, factors in (3, 1), (1, 2):  # the first factor serves three components, and two more one each
            solved = self.rhs.only(components).stencil(rows, axis, 3, "update", far)
            last_rows = self.matrix.only(4 + components).face(inner, axis, 2, "update", (5 + components) * one)
            eliminating += [Loop([*factor, solved], times=factors), Loop([last_rows], times=factors)]
        # Only along x does the innermost loop carry the recurrence.
        solve = self.work(*eliminating, flops=58 * points, divisions=3 * points, chain=3 * 3 * points * (axis == 0))
        pack, unpack = self._ends(axis, FORWARD_BYTES, arrays=15 + 5, flops=66)
        return Sweep(pack, unpack, self.work(*building, flops=30 * volume(inner)), solve)

    def _backward(self, axis: int) -> Sweep:
        box, inner, one = along(self.inner, axis, self.full[axis]), self.inner, self.component
        rows, points = along(box, axis, box[axis] - 2), volume(box)
        upper, solution = self.matrix.only(2), self.rhs.only(1).stencil(rows, axis, 3, "update")
        # Of the five passes, the second and third find their two diagonals just used.
        passes = [
            *turning([upper.sweep(rows), solution], self.solve_bytes, times=3),
            *turning([upper.sweep(rows, since=3 * one), solution], self.solve_bytes, times=2),
        ]
        solve = self.work(*passes, flops=20 * points, chain=5 * 2 * points * (axis == 0))
        solved = self.rhs.sweep(inner, "update", 11 * one)
        if axis < 2:
            transform = self.work(solved, flops=7 * volume(inner))
        else:
            state = [self.u.only(1).sweep(inner), self.scalars.only(6).sweep(inner)]
            transform = self.work(solved, *state, flops=27 * volume(inner), working_set=self.step_bytes)
        pack, unpack = self._ends(axis, BACKWARD_BYTES, arrays=6 + 5, flops=40)
        return Sweep(pack, unpack, transform, solve)

    def _ends(self, axis: int, line_bytes: int, arrays: int, flops: int) -> tuple[Work, Work]:
        """The last two layers into the buffer, and the buffer worked into the first two of so many `arrays`."""
        lines = self.inner[0] ** 2
        size, since = line_bytes * lines, arrays * self.component
        sent = self.matrix.only(line_bytes // 16).face(self.inner, axis, 2)
        updated = self.matrix.only(arrays).face(self.inner, axis, 2, "update")
        return (
            self.work(sent, Stream(size, mode="write"), copied=size, working_set=since),
            self.work(updated, Stream(size), flops=flops * lines, copied=size, working_set=since),
        )
