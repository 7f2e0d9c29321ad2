"""Groups of PEs, each of which merges its records up a binary tree and is diagnosed by its root."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from simhpc.errors import InputError, check_known
from simhpc.pics.metrics import Record, Summary, record
from simhpc.pics.window import Window


@dataclass(frozen=True)
class Groups:
    """Runs of `size` consecutive PEs (by default all). Partial collection samples the first group alone."""

    pes: int
    size: int | None = None
    collection: str = "full"

    def __post_init__(self) -> None:
        check_known("collection", [self.collection], ("full", "partial"))
        if self.pes < 1 or (self.size is not None and self.size < 1):
            raise InputError(f"groups need at least one PE each, not {self.size} of {self.pes}")

    @property
    def _group_size(self) -> int:
        return min(self.size or self.pes, self.pes)

    @property
    def measured(self) -> int:
        """How many PEs, from PE 0 on, take part in a collection."""
        return self.pes if self.collection == "full" else self._group_size

    def parents(self) -> np.ndarray:
        """For each measured PE, the PE that it sends its record to and gets the decision from; -1 for a root."""
        pe = np.arange(self.measured)
        member = pe % self._group_size
        return np.where(member > 0, pe - member + (member - 1) // 2, -1)

    def records(self, window: Window) -> list[Record]:
        """What each measured group's root ends up with."""
        if window.pes != self.pes:
            raise InputError(f"the window has {window.pes} PEs, and the groups {self.pes}")
        return [record(part) for part in window.split(self._group_size, self.measured)]

    def summary(self, window: Window) -> Summary:
        """One summary of all the measured groups."""
        merged = reduce(Record.merge, self.records(window))
        return merged.summary(window.entry_names, window.object_names, window.class_names)
