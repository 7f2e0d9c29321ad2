"""A torus, with dimension-order routes."""

import math
import re
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from simhpc.compiled import jit_inline, records
from simhpc.compiled.instructions import lowest_bit
from simhpc.machine.topologies.base import AXIS, MAX_NODES, TORUS, Count, Layout, Links, Topology


def _shape(value: Any) -> Any:
    return re.split(r"\s*[x×,]\s*", value.strip("[]() ").lower()) if isinstance(value, str) else value


Shape = Annotated[tuple[Count, ...], BeforeValidator(_shape), Field(min_length=1, max_length=8)]


class Torus(Layout):
    shape: Shape | None = Field(None, description="The whole torus, such as 8x8x8; it replaces `partitions`")
    partitions: tuple[Shape, ...] = Field((), description="Shapes on offer; a job gets the smallest that holds it")
    mesh_below: int = Field(0, ge=0, description="A shorter dimension does not wrap around, unless it is the last")

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return sorted([self.shape] if self.shape else self.partitions, key=math.prod)

    @property
    def size(self) -> int:
        return math.prod(self.shapes[-1])

    def partition(self, nodes: int) -> tuple[int, ...]:
        """The smallest shape on offer that holds this many nodes."""
        return next(shape for shape in self.shapes if math.prod(shape) >= nodes)

    def setting_for(self, nodes: int) -> str:
        return "shape=AxBxC"

    def topology(self, places: NDArray[np.int64]) -> Topology:
        """Nodes are numbered with the last dimension varying fastest, as in Blue Gene/Q's ABCDET order."""
        shape = self.partition(places[-1] + 1)
        axes = [
            (size, math.prod(shape[axis + 1 :]), size >= self.mesh_below or axis == len(shape) - 1)
            for axis, size in enumerate(shape)
        ]
        # Longest first, where wrapping halves the length and a mesh wins a tie (IBM's firmware, fw_nd.c).
        axes.sort(key=lambda axis: (-axis[0] / (2 if axis[2] else 1), axis[2]))
        table = records(AXIS, len(axes))
        table.length, table.stride, table.wraps = zip(*axes, strict=True)
        bits = np.array([(size - 1).bit_length() for size, _, _ in axes])
        table.shift, table.mask = np.cumsum(bits) - bits, (1 << bits) - 1
        packed = (coordinates(table, places) << table.shift).sum(axis=1)
        torus = {"axes": table, "axis_of_bit": np.repeat(np.arange(len(axes)), bits), "packed_coordinates": packed}
        links = math.prod(shape) * 2 * len(shape)
        diameter = sum(size // 2 if wraps else size - 1 for size, _, wraps in axes)
        return Topology(TORUS, links, sum(shape), diameter, places, **torus)

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        if not self.shapes:
            raise ValueError('give the torus a shape, such as shape = "8x8x8"')
        if self.size > MAX_NODES:
            raise ValueError(f"a torus may have at most {MAX_NODES:,} nodes")
        return self


def coordinates(axes: Any, places: NDArray[np.int64]) -> NDArray[np.int64]:
    """A row for each node."""
    return places[:, None] // axes.stride % axes.length


@jit_inline
def route(topology: Topology, source: int, target: int, links: Links) -> int:
    node, hops, of_a_node = topology.places[source], 0, 2 * len(topology.axes)
    packed, goal = topology.packed_coordinates[source], topology.packed_coordinates[target]
    left = packed ^ goal
    while left:  # Only the axes on which the two differ take any time.
        number = topology.axis_of_bit[lowest_bit(left)]
        axis = topology.axes[number]
        left &= ~(axis.mask << axis.shift)
        here, there = packed >> axis.shift & axis.mask, goal >> axis.shift & axis.mask
        distance = there - here
        if axis.wraps:
            distance += axis.length if distance < 0 else 0
            # Half-way round, odd nodes go down, so that both directions carry the same load.
            distance -= axis.length if 2 * distance + (here & 1) > axis.length else 0
        is_down, end = distance < 0, hops + abs(distance)
        link, step = node * of_a_node + 2 * number + is_down, (-axis.stride if is_down else axis.stride) * of_a_node
        at_the_edge, back = hops + (here if is_down else axis.length - 1 - here), step * axis.length
        node += (there - here) * axis.stride
        while hops < end:
            links[hops] = link
            link += step - back if hops == at_the_edge else step
            hops += 1
    return hops


def link_ends(topology: Topology, link: int) -> tuple[str, str] | None:
    cable, down = divmod(link, 2)
    node, axis = divmod(cable, len(topology.axes))
    size, stride, wraps, *_ = topology.axes[axis].tolist()
    here = node // stride % size
    there = here - 1 if down else here + 1
    if size == 1 or not (wraps or 0 <= there < size):
        return None
    return f"node {node}", f"node {node + (there % size - here) * stride}"
