"""A 7-point stencil on a periodic cube, cut into blocks that swap their six faces in every step.

After the `jacobi3d` example of PICS in Charm++. Large blocks leave PEs idle, and small ones multiply messages.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from simhpc import (
    Chares,
    ControlPoint,
    Description,
    InputError,
    Program,
    Runtime,
    Stencil,
    Stream,
    Strided,
    Work,
    bisection_order,
    partition,
)

STEPS = 4
POINT_BYTES, HEADER_BYTES = 8, 64
SIDE_PER_PE = 64  # of the cube of points that an automatic size gives each PE, about
MIN_SIDE, MAX_BLOCKS_PER_PE = 8, 32  # that steering tries
IN_FLIGHT = AXES = ("block_x", "block_y", "block_z")

Side = Annotated[int, Field(ge=1, le=1 << 20)] | Literal["auto"]


class Settings(Description):
    size: Side = Field("auto", description="Points along the cube; auto is a power of two with about 64³ for each PE")
    block_x: Side = Field("auto", description="Points of a block along x, which is contiguous in memory")
    block_y: Side = Field("auto", description="The same along y")
    block_z: Side = Field("auto", description="The same along z; auto halves z, y, x in turn until each PE has a block")


def resolve(settings: Settings, pes: int) -> Settings:
    size = SIDE_PER_PE << round(math.log2(pes) / 3) if settings.size == "auto" else settings.size
    halvings = math.ceil(math.log2(pes))
    sides = {name: math.ceil(size / 2 ** ((halvings + axis) // 3)) for axis, name in enumerate(AXES)}
    sides |= {name: side for name in AXES if (side := getattr(settings, name)) != "auto"}
    for name, side in sides.items():
        if side > size:
            raise InputError(f"{name}={side} is larger than the cube; use at most {size}, or raise size")
    return settings.model_copy(update={"size": size, **sides})


def control_points(settings: Any, pes: int) -> list[ControlPoint]:
    halves = {math.ceil(settings.size / 2**times) for times in range(settings.size.bit_length())}
    sides = sorted(side for side in halves if side >= min(MIN_SIDE, settings.size))
    return [ControlPoint(name, getattr(settings, name), values=sides, effect="GRAINSIZE") for name in AXES]


def constraints(settings: Any, pes: int) -> list[Callable[[Mapping[str, Any]], bool]]:
    def count(sides: Mapping[str, Any]) -> int:
        return math.prod(math.ceil(settings.size / sides[name]) for name in AXES)

    most = max(MAX_BLOCKS_PER_PE * pes, count(dict(settings)))
    return [lambda sides: count(sides) <= most]


def charm(runtime: Runtime, settings: Settings) -> None:
    before = None
    for current in runtime.windows(settings):
        blocks = BlockGrid(runtime, current)
        if before:
            runtime.run(partial(blocks.gather, before), 1, timed=False, stage="reconfiguring")
        runtime.run(blocks.step, runtime.steps(STEPS))
        before = blocks


class BlockGrid:
    def __init__(self, runtime: Runtime, settings: Any) -> None:
        self.size = settings.size
        self.sides = [getattr(settings, name) for name in AXES]
        self.shape = tuple(math.ceil(self.size / side) for side in self.sides)
        count = math.prod(self.shape)
        runtime.check_memory(7 * count, 13 * count, shrink=f"blocks={count}")
        coordinates = np.indices(self.shape, np.int32).reshape(3, -1).T
        # The last block along an axis may be thinner.
        self.extents = np.minimum(self.sides, self.size - coordinates * self.sides).astype(np.float64)
        places = partition(bisection_order(coordinates, self.sides), self.extents.prod(axis=1), runtime.pes)
        self.chares = Chares("block", runtime.pes_by_locality()[places])
        self.working_set = 2 * POINT_BYTES * math.prod(side + 2 for side in self.sides) * math.ceil(count / runtime.pes)

    def step(self, program: Program) -> None:
        x, y, z = self.sides
        points = self.extents.prod(axis=1)
        accesses = [Stencil((x + 2, y + 2, z + 2)), Stream(POINT_BYTES * x * y * z, mode="write")]
        work = Work(flops=7 * x * y * z, accesses=accesses, working_set=self.working_set)
        relax = program.entry(self.chares, "relax", work, times=points / (x * y * z))
        index = np.arange(len(points)).reshape(self.shape)
        row = POINT_BYTES * (x + 2)
        ghosts = (
            Strided(y * z, row, mode="write"),
            Strided(z, row * (y + 2), run=POINT_BYTES * x, mode="write"),
            Stream(POINT_BYTES * x * y, mode="write"),
        )
        for axis, ghost in enumerate(ghosts):
            face = np.tile(points / self.extents[:, axis], 2)
            program.send(
                relax,
                relax,
                np.tile(index.ravel(), 2),
                np.concatenate([np.roll(index, direction, axis).ravel() for direction in (1, -1)]),
                nbytes=HEADER_BYTES + POINT_BYTES * face,
                later=1,
                unpack=Work(accesses=[ghost], working_set=self.working_set),
                times=face * self.sides[axis] / (x * y * z),
            )

    def gather(self, old: "BlockGrid", program: Program) -> None:
        """Each new block fetches its points from the old blocks that held them."""
        cuts = [
            np.union1d(np.arange(0, self.size, side), np.arange(0, self.size, old_side))
            for side, old_side in zip(self.sides, old.sides, strict=True)
        ]
        points = reduce(np.multiply.outer, (np.diff(cut, append=self.size) for cut in cuts)).ravel()
        scatter, assemble = program.entry(old.chares, "scatter"), program.entry(self.chares, "assemble")
        program.send(
            scatter, assemble, old.block_at(cuts), self.block_at(cuts), nbytes=HEADER_BYTES + POINT_BYTES * points
        )

    def block_at(self, cuts: list[NDArray[np.int64]]) -> NDArray[np.intp]:
        """The block of each point of the grid that has these coordinates along its axes."""
        along = np.ix_(*(cut // side for cut, side in zip(cuts, self.sides, strict=True)))
        return np.ravel_multi_index(along, self.shape).ravel()
