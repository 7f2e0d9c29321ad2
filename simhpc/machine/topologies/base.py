"""What all topologies share. A route is a list of link numbers. A link has one direction, so a cable is two links."""

from abc import abstractmethod
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from simhpc.checking import Description
from simhpc.compiled import jit_inline, record_type, records

MAX_NODES = 1 << 22
MAX_COUNT = 4096
TORUS, FAT_TREE, DRAGONFLY = range(3)
NO_LINK = 1 << 62  # beyond every link's number

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Links = NDArray[np.int64]
AXIS = record_type(length=np.int64, stride=np.int64, wraps=np.bool_, shift=np.int64, mask=np.int64)


class Topology(NamedTuple):
    """A job's part of the network. It has the fields of every kind, so that the event loop is compiled only once."""

    kind: int
    links: int
    longest_route: int
    diameter: int  # the most links on a direct route
    places: NDArray[np.int64]  # each of the job's nodes, by its number in the machine
    ports: int = 1
    # Links have three levels, and are numbered level by level: those of adapters, between switches, and at the top.
    first_switch_link: int = NO_LINK
    first_top_link: int = NO_LINK
    adaptive: bool = False
    # A torus has its axes in routing order, and a number for each node, whose bits are its coordinates in that order.
    axes: Any = records(AXIS, 0)
    axis_of_bit: NDArray[np.int64] = np.zeros(0, np.int64)
    packed_coordinates: NDArray[np.int64] = np.zeros(0, np.int64)
    # Where there are switches, `leaf_nodes` nodes share `rails` of them.
    rails: int = 1
    leaf_nodes: int = 1
    # A fat tree
    leaf_uplinks: int = 1
    pod_leaves: int = 1
    pod_uplinks: int = 1
    # A dragonfly
    groups: int = 1
    rows: int = 1
    columns: int = 1
    column_links: int = 1
    global_links: int = 1


class Layout(Description):
    """A topology's table in a machine file."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The nodes of the machine."""

    @abstractmethod
    def setting_for(self, nodes: int) -> str:
        """What to set in this table for a machine of this many nodes."""

    @abstractmethod
    def topology(self, places: NDArray[np.int64]) -> Topology:
        """For a job on these nodes, which rise."""

    def link_bandwidths(self, usual: float) -> tuple[float, float, float]:
        """By a link's level."""
        return usual, usual, usual

    @property
    def top_latency(self) -> float:
        """The further time on a link of the top level."""
        return 0.0


class Switched(Layout):
    """Nodes whose adapters are cabled to switches."""

    nodes: int = Field(ge=1, le=MAX_NODES, description="Nodes in the machine")
    rails: int = Field(1, ge=1, le=64, description="Switches that a node's adapters are spread over")
    ports: int = Field(1, ge=1, le=64, description="Adapters in a node; a rank uses one")

    @property
    def size(self) -> int:
        return self.nodes

    def setting_for(self, nodes: int) -> str:
        return f"nodes={nodes}"

    @model_validator(mode="after")
    def _rails_divide_ports(self) -> Self:
        if self.ports % self.rails:
            raise ValueError(f"rails ({self.rails}) must divide ports ({self.ports})")
        return self


def level_of(topology: Topology, link: int) -> int:
    return int(link >= topology.first_switch_link) + int(link >= topology.first_top_link)


@jit_inline
def leaf_of(topology: Topology, adapter: int) -> tuple[int, int]:
    """An adapter's switch, and its number when the machine's adapters are counted switch by switch."""
    node, port = divmod(adapter, topology.ports)
    neighbours, position = divmod(topology.places[node], topology.leaf_nodes)
    per_rail = topology.ports // topology.rails
    leaf = neighbours * topology.rails + port // per_rail
    return leaf, (leaf * topology.leaf_nodes + position) * per_rail + port % per_rail


def adapter_name(topology: Topology, adapter: int) -> str:
    node, port = divmod(adapter, topology.ports)
    return f"node {topology.places[node]} port {port}"
