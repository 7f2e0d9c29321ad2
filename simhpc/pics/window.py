"""What a runtime can measure in one window of steps. Times are seconds, and totals cover the whole window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simhpc.errors import InputError

# Names by id. A function spares a runtime from naming millions of objects of which three are shown.
Names = Sequence[str] | Mapping[int, str] | Callable[[int], str]


@dataclass(frozen=True)
class Entries:
    """Entry executions, with one value per PE."""

    count: ArrayLike
    time: ArrayLike | None = None  # needed for a class; for all entries it is the busy time
    longest: ArrayLike | None = None  # the longest single execution
    longest_id: ArrayLike | None = None  # which entry method that was
    overhead: ArrayLike | None = None  # of a class; by default the PE's overhead is shared out by count


@dataclass(frozen=True)
class Objects:
    """The objects that ran, with one value per object."""

    pe: ArrayLike
    load: ArrayLike
    messages: ArrayLike | None = None  # received
    bytes: ArrayLike | None = None
    ids: ArrayLike | None = None  # by default an object's id is its position


@dataclass(frozen=True)
class Window:
    """One value per PE, or a scalar that holds for each. What is left out is undefined, and no test on it holds."""

    wall: ArrayLike
    busy: ArrayLike
    idle: ArrayLike  # overhead is what is left of the wall time
    steps: float = 1
    entries: Entries | None = None  # all of them, those of the classes too
    entries_1: Entries | None = None
    entries_2: Entries | None = None
    objects: Objects | None = None
    messages_received: ArrayLike | None = None
    bytes_received: ArrayLike | None = None
    messages_sent: ArrayLike | None = None
    bytes_sent: ArrayLike | None = None
    external_bytes: ArrayLike | None = None  # received from other nodes
    largest_message: ArrayLike | None = None
    largest_message_id: ArrayLike | None = None  # the entry method that it triggered
    smallest_message: ArrayLike | None = None
    message_time: ArrayLike | None = None
    link_busy: ArrayLike | None = None  # for how long the network's busiest link carried data
    cache_misses: ArrayLike | None = None
    cache_accesses: ArrayLike | None = None
    memory_bytes: ArrayLike | None = None  # read from memory and written to it
    app_time: ArrayLike | None = None
    critical_path: ArrayLike | None = None  # the longest chain of work that ends on the PE
    compress_time: ArrayLike | None = None
    compress_source_bytes: ArrayLike | None = None
    compress_dest_bytes: ArrayLike | None = None
    tuning_overhead: ArrayLike | None = None
    pe_ids: ArrayLike | None = None  # the PEs' numbers in rising order, if not 0, 1, 2 and so on
    entry_names: Names | None = None
    object_names: Names | None = None
    class_names: tuple[str, str] = ("class 1", "class 2")

    @property
    def pes(self) -> int:
        return int(np.size(self.busy))

    def pe(self, position: int) -> int:
        return position if self.pe_ids is None else int(np.ravel(self.pe_ids)[position])

    def split(self, size: int, stop: int) -> Iterator["Window"]:
        """What each run of `size` PEs measured, of the first `stop`. PEs and objects keep their numbers."""
        ids = np.arange(self.pes) if self.pe_ids is None else np.asarray(self.pe_ids)
        object_pes = np.asarray(self.objects.pe if self.objects else [])
        order = np.argsort(object_pes, kind="stable")
        object_pes = object_pes[order]
        for start in range(0, stop, size):
            span = slice(start, start + size)
            changes: dict[str, Any] = _sliced(self, span) | {"pe_ids": ids[span]}
            for name in ("entries", "entries_1", "entries_2"):
                if (entries := getattr(self, name)) is not None:
                    changes[name] = replace(entries, **_sliced(entries, span))
            if self.objects:
                bounds = np.array([ids[span][0], ids[span][-1] + 1], object_pes.dtype)
                first, last = np.searchsorted(object_pes, bounds)
                keep = order[first:last]
                changes["objects"] = replace(self.objects, **({"ids": keep} | _sliced(self.objects, keep)))
            yield replace(self, **changes)


def _sliced(measurements: Any, keep: slice | np.ndarray) -> dict[str, Any]:
    """The arrays among some measurements, cut down. Scalars hold for any part, and names go by id."""
    values = {name: value for name, value in vars(measurements).items() if not name.endswith("names")}
    return {name: np.asarray(value)[keep] for name, value in values.items() if np.ndim(value)}


def column(name: str, values: ArrayLike | None, size: int) -> np.ndarray | None:
    """A measurement as `size` checked floats."""
    if values is None:
        return None
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in ((), (size,)):
        raise InputError(f"{name} has shape {array.shape}; give one value, or {size}")
    if array.size and not (array.min() >= 0 and array.max() < 1e100):
        raise InputError(f"{name} holds a value that is negative or not finite")
    return np.broadcast_to(array, size)


def name_of(names: Names | None, number: int) -> str | None:
    if callable(names):
        return str(names(number))
    if isinstance(names, Mapping):
        return names.get(number)
    return str(names[number]) if names is not None and 0 <= number < len(names) else None
