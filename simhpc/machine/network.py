"""The network between nodes and the path between the cores of one node, as a machine file describes them.

Each topology has its table here, and its links and routes in `routes.py`.
"""

import math
import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from simhpc.checking import Description
from simhpc.units import Bandwidth, Bytes, Seconds

MAX_NODES = 1 << 22
MAX_COUNT = 4096
TopologyName = Literal["torus", "fat_tree"]  # Each is also the name of its table in `Network`.
TOPOLOGIES = get_args(TopologyName)


def _shape(value: Any) -> Any:
    return re.split(r"\s*[x×,]\s*", value.strip("[]() ").lower()) if isinstance(value, str) else value


Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Shape = Annotated[tuple[Count, ...], BeforeValidator(_shape), Field(min_length=1, max_length=8)]


class Torus(Description):
    shape: Shape | None = Field(None, description="The whole torus, such as 8x8x8; it replaces `partitions`")
    partitions: tuple[Shape, ...] = Field((), description="Shapes on offer; a job gets the smallest that holds it")
    mesh_below: int = Field(0, ge=0, description="A shorter dimension does not wrap around, unless it is the last")

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return sorted([self.shape] if self.shape else self.partitions, key=math.prod)

    @property
    def nodes(self) -> int:
        return math.prod(self.shapes[-1])

    def partition(self, nodes: int) -> tuple[int, ...]:
        """The smallest shape on offer that holds this many nodes."""
        return next(shape for shape in self.shapes if math.prod(shape) >= nodes)

    def setting_for(self, nodes: int) -> str:
        """What to set for a machine of this many nodes."""
        return "torus.shape=AxBxC"

    @model_validator(mode="after")
    def _has_a_shape(self) -> Self:
        if not self.shapes:
            raise ValueError('give the torus a shape, such as shape = "8x8x8"')
        if self.nodes > MAX_NODES:
            raise ValueError(f"a torus may have at most {MAX_NODES:,} nodes")
        return self


class FatTree(Description):
    """Leaf switches, grouped in pods under a second level, with a third level between pods."""

    nodes: int = Field(ge=1, le=MAX_NODES, description="Nodes in the machine")
    ports: int = Field(1, ge=1, le=64, description="Adapters in a node; a rank uses one")
    rails: int = Field(1, ge=1, le=64, description="Leaf switches that a node's adapters are spread over")
    leaf_nodes: int = Field(18, ge=1, le=MAX_NODES, description="Nodes under a leaf switch")
    leaf_uplinks: Count = Field(18, description="Links from a leaf switch to the second level")
    pod_leaves: Count = Field(24, description="Leaf switches under a second-level switch")
    pod_uplinks: Count = Field(24, description="Links from a second-level switch to the third level")

    def setting_for(self, nodes: int) -> str:
        return f"fat_tree.nodes={nodes}"

    @model_validator(mode="after")
    def _rails_divide_ports(self) -> Self:
        if self.ports % self.rails:
            raise ValueError(f"rails ({self.rails}) must divide ports ({self.ports})")
        return self


class Network(Description):
    topology: TopologyName = Field(description="Which of the two tables below is used")
    link_bandwidth: Bandwidth = Field(description="Raw rate of a link in each direction, packet overhead included")
    injection_bandwidth: Bandwidth = Field(description="Payload rate at which one adapter reads from memory")
    latency: Seconds = Field(description="Time in the two adapters, without hops or software")
    hop_latency: Seconds = Field(description="Time for each link crossed")
    packet_payload: Bytes = Field(4096, ge=1, description="Most data in one packet")
    packet_granule: Bytes = Field(1, ge=1, description="A payload is padded to a multiple of this")
    packet_overhead: Bytes = Field(0, le=1 << 20, description="Header, trailer and acknowledgement of one packet")
    torus: Torus | None = None
    fat_tree: FatTree | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_the_chosen_table(cls, given: Any) -> Any:
        # A file that extends a machine may change its topology, and then inherits a table that doesn't apply.
        return {key: value for key, value in given.items() if key not in TOPOLOGIES or key == given.get("topology")}

    @model_validator(mode="after")
    def _has_its_table(self) -> Self:
        if not self.layout:
            raise ValueError(f"topology is {self.topology}, so add a [network.{self.topology}] table")
        return self

    @property
    def layout(self) -> Torus | FatTree:
        """The table of the chosen topology."""
        return getattr(self, self.topology)

    @property
    def link_payload_bandwidth(self) -> float:
        """The data that a link carries in full packets."""
        return self.link_bandwidth * self.packet_payload / (self.packet_payload + self.packet_overhead)

    @property
    def nodes(self) -> int:
        return self.layout.nodes


class SharedMemory(Description):
    latency: Seconds = Field(description="Time for a flag written by one core to be seen by another")
    copy_bandwidth: Bandwidth = Field(description="Rate at which one core copies another's data")
    socket_bandwidth: Bandwidth = Field(description="Rate of all such copies into one socket together")
