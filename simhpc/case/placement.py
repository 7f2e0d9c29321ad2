"""The settings that say where and how any workload runs, and its allocation. See docs/reference/machines.md."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from simhpc.case.region_costs import costs_text
from simhpc.checking import Description, checked
from simhpc.errors import InputError
from simhpc.machine.allocation import Allocation, allocate, pes_per_node
from simhpc.machine.description import Machine
from simhpc.machine.mapping import by_map, by_rule, is_rule

# Why a setting doesn't apply to the other kind of program.
OTHER_KIND = {
    "ppn": "ppn is for message-driven programs, and {} uses MPI; set ranks_per_node, or threads_per_rank",
    "threads_per_rank": "threads_per_rank is for MPI programs, and {} is message-driven; set ppn for its SMP mode",
    "spare_cores": "spare_cores is for MPI programs with threads, and {} is message-driven",
}


class PlacementSettings(Description):
    ranks_per_node: int | None = Field(None, description="PEs or ranks on a node; auto gives each thread a core")
    threads_per_rank: int = Field(1, ge=1, description="Threads among which a rank divides its work")
    spare_cores: bool = Field(False, description="Whether cores that the ranks leave over give some a further thread")
    ppn: int | None = Field(
        None, ge=1, description="Worker PEs of a process with a communication thread; auto makes each PE a process"
    )
    mapping: str = Field(
        "block", min_length=1, description="Where ranks go: block, cyclic, random, an order such as ABCDET, or a file"
    )
    seconds_scale: float = Field(1, gt=0, le=1e6, description="Multiplies the work that is given in seconds")
    region_costs: Annotated[str, BeforeValidator(costs_text)] = Field(
        "", description="Multiplies the work of single regions, as in solve:1.2,pack:0.8"
    )
    perfect_balance: bool = Field(False, description="Whether the work is evened out over the PEs, at no cost")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "PlacementSettings":
        stated = {key: value for key, value in given.items() if str(value).lower() != "auto" and value is not None}
        return checked(cls, stated | ({"mapping": str(stated["mapping"])} if "mapping" in stated else {}), "--set")

    @property
    def map_file(self) -> str | None:
        return None if is_rule(self.mapping) else self.mapping

    def filling(self, machine: Machine, nodes: int) -> int:
        """The PEs on so many full nodes."""
        if nodes > (network := machine.network).nodes:
            raise InputError(
                f"--nodes {nodes}: {machine.name} has {network.nodes:,}; use fewer, or build a larger machine "
                f"with --set {network.setting_for(nodes)}"
            )
        return nodes * pes_per_node(machine, self.ranks_per_node, self.threads_per_rank, self.ppn)

    def allocate(self, machine: Machine, pes: int, seed: int, map_text: str | None) -> Allocation:
        return replace(self._placed(machine, pes, seed, map_text), uses_spare_cores=self.spare_cores)

    def _placed(self, machine: Machine, pes: int, seed: int, map_text: str | None) -> Allocation:
        threads: dict[str, Any] = {"threads_per_rank": self.threads_per_rank, "ppn": self.ppn}
        workers = self.ppn or 1
        if self.map_file:
            try:
                placement = by_map(machine, map_text or "none", math.ceil(pes / workers))
                return allocate(machine, pes, self.ranks_per_node, placement=placement, **threads)
            except InputError as error:
                raise InputError(f"{self.map_file}: {error}") from None
        filled = allocate(machine, pes, self.ranks_per_node, **threads)
        by_name = by_rule(machine, self.mapping, filled.processes, filled.ranks_per_node // workers, seed)
        return allocate(machine, pes, filled.ranks_per_node, placement=by_name, **threads) if by_name else filled


def with_settings(measured: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A measured run's settings with the user's on top. Processes of another size fill the nodes anew."""
    resized = any(str(given[key]) != str(measured.get(key)) for key in ("ppn", "threads_per_rank") if key in given)
    return {key: value for key, value in measured.items() if not (resized and key == "ranks_per_node")} | dict(given)


def layout(allocation: Allocation) -> dict[str, Any]:
    """The keys that say in a result's JSON how large the job is."""
    return {
        "cores": allocation.pes,
        "nodes": allocation.nodes,
        "processes": allocation.processes,
        "threads_per_rank": allocation.threads_per_rank,
        "ppn": allocation.ppn,
        "occupied_cores": allocation.occupied_cores,
    }
