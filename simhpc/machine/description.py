"""A machine, read from a TOML file that may extend another."""

from collections.abc import Collection, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PrivateAttr

from simhpc.checking import TOML_LIMIT_MB, Description, checked, flatten, keys_of, read_toml
from simhpc.errors import InputError, check_known, unknown
from simhpc.files import read_text
from simhpc.machine import following
from simhpc.machine.network import TOPOLOGIES, Network, SharedMemory
from simhpc.machine.node import Node
from simhpc.machine.provenance import CalibrationTable, Provenance, calibration_in_comments, calibration_table
from simhpc.machine.software import Charm, Mpi, Namd, Noise
from simhpc.machine.topologies.base import Switched

FORMAT = 2
EXTENDS_LIMIT = 16
PREFIX = "machine."
SWITCHED = "fat_tree", "dragonfly"  # the topologies whose tables have nodes, ports and rails
_CHANGE_NO_TIME = ("name", "description", *(f"network.{name}.nodes" for name in SWITCHED))


class Machine(Description):
    name: str = Field(description="Short name, shown in results")
    description: str = Field("", description="One line for `simhpc list`")
    node: Node
    network: Network
    shared_memory: SharedMemory
    mpi: Mpi
    charm: Charm
    noise: Noise | None = None
    namd: Namd | None = None  # only NAMD needs it

    _provenance: Provenance = PrivateAttr(Provenance())
    _pinned: tuple[str, ...] = PrivateAttr(())  # the keys that the user has set, which follow nothing
    # Followers are derived from this machine, so that the order of changes does not matter. None is the machine itself.
    _start: "Machine | None" = PrivateAttr(None)

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    @classmethod
    def restored(cls, values: Mapping[str, Any], provenance: Provenance, where: str) -> "Machine":
        """The machine that a result has stored."""
        machine = checked(cls, values, where)
        machine._provenance = provenance
        return machine

    def values(self) -> dict[str, Any]:
        """Every field by its dotted key, in SI units."""
        return flatten(self.model_dump(mode="json", exclude_none=True))

    def changed(self, changes: Mapping[str, Any], *, follow: bool = True) -> "Machine":
        """This machine with other values for some dotted keys, and for those that `follow` them."""
        if not changes:
            return self
        # Unlike a table in a file, one stray field must not turn the machine into another.
        values = _merged(self.values(), {"network.topology": self.network.topology, **changes}, "--set", PREFIX)
        return _derived(self, values, changes, "set", "--set", held=() if follow else changes, prefix=PREFIX)

    def calibrated(self, values: Mapping[str, Any], table: CalibrationTable) -> "Machine":
        """This machine with the fitted `values` of the keys that `table` lists."""
        merged = _merged(self.values(), values, "calibrate")
        return _derived(self, merged, values, "own", "calibrate", held=values, table=table)

    def with_workloads(self, fitted: Mapping[str, Mapping[str, Any]]) -> "Machine":
        """This machine with fitted settings for some workloads, which replace any that it had for those."""
        machine, workloads = self.model_copy(), {**self.provenance.workloads, **fitted}
        machine._provenance = self.provenance.model_copy(update={"workloads": workloads})
        return machine


def shipped_machines() -> dict[str, Path]:
    folder = Path(str(files("simhpc.machines")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_machine(machine: str | Path | Machine) -> Machine:
    """A shipped machine by name, or a machine file."""
    return machine if isinstance(machine, Machine) else _load(str(machine), Path(), depth=0)


class _Head(Description):
    """What a file says besides the machine's values."""

    extends: str | None = None
    follow: bool = True
    calibration: CalibrationTable | None = None


def _load(name: str, folder: Path, depth: int, follow: bool = True) -> Machine:
    shipped = shipped_machines()
    path = shipped.get(name.lower(), folder / name)
    if not path.suffix and name.isprintable() and len(name) < 255 and not path.exists():
        raise unknown("machine", name, shipped)
    document = read_toml(path, FORMAT)
    workloads = document.pop("workloads", {})
    if not (isinstance(workloads, dict) and all(isinstance(table, dict) for table in workloads.values())):
        raise InputError(f'{path}: write the settings of each workload under a line such as [workloads."heat.py"]')
    said = {key: document.pop(key) for key in _Head.model_fields if key in document}
    head, own = checked(_Head, flatten(said), str(path)), flatten(document)
    table = (head.calibration or calibration_table([])) if "calibration" in said else None
    held = [] if follow and head.follow else list(own)
    if table:
        check_known("key of this file", table.fitted + table.derived, own, f"{path}, [calibration]")
    elif commented := calibration_in_comments(read_text(path, TOML_LIMIT_MB)):
        # When it was fitted nothing followed, neither here nor in the files that it extends.
        table, follow = commented[0], False
        held += commented[1]
    base = None
    if head.extends is not None:
        if depth == EXTENDS_LIMIT:
            raise InputError(f"{path}: `extends` goes in a circle, or through more than {EXTENDS_LIMIT} files")
        base = _load(head.extends, path.parent, depth + 1, follow)
    values = _merged((base.values() if base else {}) | {"name": path.stem, "description": ""}, own, str(path))
    return _derived(base, values, own, "own", str(path), held, table).with_workloads(workloads)


def _merged(inherited: dict[str, Any], own: Mapping[str, Any], where: str, prefix: str = "") -> dict[str, Any]:
    """The checked values, before any has followed another."""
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
    table, held = f"network.{topology}.", {}
    if topology in SWITCHED:
        # A node keeps its adapters in another network of switches.
        old_table = f"network.{inherited.get('network.topology')}."
        inherited |= {
            table + key: inherited[old_table + key] for key in Switched.model_fields if old_table + key in inherited
        }
        # Inherited rails need not divide the ports until they have followed them.
        if (rails := f"{table}rails") in inherited and rails not in own:
            held[rails] = inherited.pop(rails)
        elif (ports := f"{table}ports") in inherited and rails in own and ports not in own:  # nor the other way round
            held[ports], inherited[ports] = inherited[ports], own[rails]
    return checked(Machine, {**inherited, **own, **chosen}, where, prefix).values() | held


def _derived(
    base: Machine | None,
    values: dict[str, Any],
    own: Collection[str],
    how: Literal["own", "set"],
    where: str,
    held: Collection[str] = (),
    table: CalibrationTable | None = None,
    prefix: str = "",
) -> Machine:
    """The machine with these `values`, once the followers have followed. Nothing follows `held` or calibrated keys."""
    calibrated = (*table.fitted, *table.derived) if table else ()
    held = {*held, *calibrated} & values.keys()
    start = base and (base._start or base)
    inherited, pinned = (base.values(), base._pinned) if base else ({}, ())
    leading = {key: value for key, value in values.items() if key not in held}
    leading |= {key: inherited[key] for key in held & inherited.keys()}
    followers, led_by = following.follow(
        _layout_defaults() | start.values() if start else leading | _layout_defaults(),
        _layout_defaults() | leading,
        {*pinned, *(key for key in own if key not in held)},
    )
    followers = {key: value for key, value in followers.items() if key in values and key not in held}
    machine = checked(Machine, values | followers, where, prefix)

    # A complete file has to state every value, so there that is no choice against their following.
    chosen = {*pinned, *(own if base else calibrated)} - set(table.derived if table else ())
    machine._pinned = tuple(sorted(chosen & values.keys()))
    machine._start = None if held else start

    before = base.provenance if base else Provenance()
    stated = {key: (was if how == "set" else "inherited", name) for key, (was, name) in before.stated.items()}
    follows = (start.provenance.follows if start else {}) | led_by
    altered = any(inherited.get(key) != value for key, value in values.items() if key not in _CHANGE_NO_TIME)
    machine._provenance = Provenance(
        stated=stated | {key: ("calibrated" if key in calibrated else how, machine.name) for key in own},
        follows={key: leaders for key, leaders in follows.items() if key in followers},
        calibrated=machine.name if table else before.calibrated,
        applications=table.applications if table else before.applications,
        workloads=before.workloads,
        altered=not table and (altered or before.altered),
    )
    return machine


@cache
def _layout_defaults() -> dict[str, Any]:
    """What a new topology starts from."""
    tables = tuple(f"network.{name}." for name in SWITCHED)
    fields = {key: field for key, field in keys_of(Machine).items() if key.startswith(tables)}
    return {
        key: field.default for key, field in fields.items() if not field.is_required() and field.default is not None
    }
