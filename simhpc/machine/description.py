"""A machine, read from a TOML file that may extend another."""

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Field

from simhpc.checking import Description, checked, flatten, keys_of, read_toml
from simhpc.errors import InputError, unknown
from simhpc.machine.network import TOPOLOGIES, Network, SharedMemory
from simhpc.machine.node import Node
from simhpc.machine.software import Charm, Mpi, Namd

FORMAT = 1
EXTENDS_LIMIT = 16
PREFIX = "machine."


class Machine(Description):
    name: str = Field(description="Short name, shown in results")
    description: str = Field("", description="One line for `simhpc list`")
    node: Node
    network: Network
    shared_memory: SharedMemory
    mpi: Mpi
    charm: Charm
    namd: Namd | None = None  # only NAMD needs it

    def values(self) -> dict[str, Any]:
        """Every field by its dotted key, in SI units."""
        return flatten(self.model_dump(mode="json", exclude_none=True))

    def changed(self, changes: Mapping[str, Any]) -> "Machine":
        """This machine with other values for some dotted keys."""
        if not changes:
            return self
        # Unlike a table in a file, one stray field must not turn the machine into another.
        return _merged(self.values(), {"network.topology": self.network.topology, **changes}, "--set", PREFIX)


def shipped_machines() -> dict[str, Path]:
    folder = Path(str(files("simhpc.machines")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_machine(machine: str | Path | Machine) -> Machine:
    """A shipped machine by name, or a machine file."""
    return machine if isinstance(machine, Machine) else _load(str(machine), Path(), depth=0)


def _load(name: str, folder: Path, depth: int) -> Machine:
    shipped = shipped_machines()
    path = shipped.get(name.lower(), folder / name)
    if not path.suffix and name.isprintable() and len(name) < 255 and not path.exists():
        raise unknown("machine", name, shipped)
    own = flatten(read_toml(path, FORMAT))
    inherited = {}
    if "extends" in own:
        if depth == EXTENDS_LIMIT:
            raise InputError(f"{path}: `extends` goes in a circle, or through more than {EXTENDS_LIMIT} files")
        inherited = _load(str(own.pop("extends")), path.parent, depth + 1).values()
    return _merged(inherited | {"name": path.stem, "description": ""}, own, str(path))


def _merged(inherited: dict[str, Any], own: Mapping[str, Any], where: str, prefix: str = "") -> Machine:
    # Describing a topology chooses it, so that its table is never silently unused.
    known = own.keys() & keys_of(Machine).keys()
    tables = {name for name in TOPOLOGIES if any(key.startswith(f"network.{name}.") for key in known)}
    topology = own.get("network.topology", min(tables, default=inherited.get("network.topology")))
    if unused := max(tables - {str(topology)}, default=None):
        raise InputError(
            f"{where}: the topology is {topology}, so network.{unused} is unused; "
            f"leave it out, or set {prefix}network.topology={unused}"
        )
    if "network.torus.partitions" in own:
        inherited.pop("network.torus.shape", None)
    chosen = {"network.topology": topology} if topology else {}
    return checked(Machine, {**inherited, **own, **chosen}, where, prefix)
