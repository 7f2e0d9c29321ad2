"""What a message-driven runtime measures in a window: step times, loads, and the counts that PICS is given."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simhpc.engine import Outcome
from simhpc.machine.allocation import Allocation
from simhpc.pics import Entries, Objects, Window
from simhpc.program.graph import PICOSECONDS
from simhpc.program.objects import Chares, Entry, Program
from simhpc.runtime.profile import FUNCTION_COLUMNS, traffic


@dataclass(frozen=True)
class Phase:
    """One window, with each simulated step counted as often as its weight says. Times are seconds."""

    program: Program
    tally: Any
    outcome: Outcome | None  # None if the window was only surveyed

    @cached_property
    def step_times(self) -> NDArray[np.float64]:
        """The time from when the last PE ended a step to when the last ended the next.

        In a long run all PEs keep the pace of the slowest, though in a short one the quick can still run ahead. A
        survey knows only the least that a step can take.
        """
        if not self.outcome:
            return np.full(len(self.program.steps), self.pe_load.max())
        ends = np.zeros(len(self.program.steps), np.int64)
        for entry in self.program.entries:
            if entry.tasks.watched:
                ends[entry.positions] = np.maximum(ends[entry.positions], self.outcome.watched[entry.tasks.index])
        return np.diff(np.maximum.accumulate(ends), prepend=0) / PICOSECONDS

    @property
    def steps(self) -> float:
        return float(self.program.weights.sum())

    @property
    def seconds(self) -> float:
        return float(self.step_times @ self.program.weights)

    def load(self, chares: Chares) -> NDArray[np.float64]:
        """The time of each object's entries in a mean step, with that of their messages."""
        total = np.zeros(len(chares))
        for entry in self.program.entries:
            if entry.chares is chares:
                total += _by_object(entry, self._used)
        return total / (PICOSECONDS * self.steps)

    @cached_property
    def pe_load(self) -> NDArray[np.float64]:
        """The time for which each PE is not idle in a mean step."""
        graph = self.program.graph
        total = sum(np.bincount(group.pe, self._used[group.span], graph.pes) for group in graph.tasks)
        return np.asarray(total) / (PICOSECONDS * self.steps)

    def chares(self, name: str) -> Chares:
        return next(entry.chares for entry in self.program.entries if entry.chares.name == name)

    @cached_property
    def _used(self) -> NDArray[np.float64]:
        return self.tally.busy + self.tally.received + self.tally.sent

    def functions(self) -> pd.DataFrame:
        graph, rows = self.program.graph, []
        sent = np.zeros(len(graph.tasks))
        for edges in graph.edges:
            if edges.protocol:
                weights = edges.source.loop.weights * (1 if edges.to is None else edges.to >= 0)
                sent[edges.source.index] += edges.nbytes.sum() * (weights * _or_one(edges.scale)).sum()
        for entry in self.program.entries:
            group = entry.tasks
            busy = self.tally.busy[group.span].sum() / PICOSECONDS
            misses = (entry.counts.get(level, 0.0) * _repeats(entry) for level in ("l1", "l2", "l3"))
            rows.append((group.name, len(group) * group.loop.weights.sum(), busy, sent[group.index], *misses))
        return pd.DataFrame(rows, columns=FUNCTION_COLUMNS)

    def window(self, allocation: Allocation, class_names: tuple[str, str]) -> Window:
        entries, graph, tally = self.program.entries, self.program.graph, self.tally
        messages = traffic(graph, allocation)
        pe = np.concatenate([group.pe for group in graph.tasks]).astype(np.intp)
        busy = np.bincount(pe, tally.busy, graph.pes) / PICOSECONDS
        used = self.pe_load * self.steps
        # Work that is left out of the pace, such as a reduction, may outlast the steps.
        wall = max(self.seconds, used.max())

        arrays = list(dict.fromkeys(entry.chares for entry in entries))
        firsts = np.cumsum([0, *map(len, arrays)])
        objects = np.zeros((3, firsts[-1]))
        for entry in entries:
            span = slice(*firsts[arrays.index(entry.chares) :][:2])
            for row, values in enumerate((tally.busy, messages.messages_received, messages.bytes_received)):
                objects[row, span] += _by_object(entry, values)
        names = [chares.name for chares in arrays]

        def object_name(number: int) -> str:
            array = bisect_right(firsts, number) - 1
            return f"{names[array]}[{number - firsts[array]}]"

        def spread(count: str) -> NDArray[np.float64] | None:
            total = sum(entry.counts.get(count, 0.0) * _repeats(entry) for entry in entries)
            return total * busy / busy.sum() if total and busy.any() else None

        classes = [self._entries([entry for entry in entries if entry.chares.pics_class == n]) for n in range(3)]
        plain = classes[0] or Entries(0.0)
        return Window(
            wall=wall,
            busy=busy,
            idle=wall - used,
            steps=self.steps,
            entries=Entries(sum(one.count for one in classes if one), None, plain.longest, plain.longest_id),  # type: ignore[misc]
            entries_1=classes[1],
            entries_2=classes[2],
            objects=Objects(np.concatenate([chares.pe for chares in arrays]), objects[0] / PICOSECONDS, *objects[1:]),
            cache_misses=spread("l1"),
            cache_accesses=spread("accesses"),
            entry_names=[group.name for group in graph.tasks],
            object_names=object_name,
            class_names=class_names,
            **{name: np.bincount(pe, values, graph.pes) for name, values in vars(messages).items()},
        )

    def _entries(self, entries: Sequence[Entry]) -> Entries | None:
        if not entries:
            return None
        tally, pes = self.tally, self.program.graph.pes
        count, time, overhead, longest = np.zeros((4, pes))
        longest_id = np.zeros(pes, np.int64)
        for entry in entries:
            group, weights = entry.tasks, entry.tasks.loop.weights
            if not weights.any():
                continue
            pe, own = group.pe.astype(np.intp), np.zeros(pes)
            count += np.bincount(pe, minlength=pes) * weights.sum()
            time += np.bincount(pe, tally.busy[group.span], pes)
            overhead += np.bincount(pe, tally.received[group.span] + tally.sent[group.span], pes)
            np.maximum.at(own, pe, group.seconds * (np.ones(len(weights)) * _or_one(group.scale))[weights > 0].max())
            longest_id[own > longest] = group.index
            longest = np.maximum(longest, own)
        return Entries(count, time / PICOSECONDS, longest, longest_id, overhead / PICOSECONDS)


def _or_one(scale: NDArray[np.float64] | None) -> NDArray[np.float64] | float:
    return 1.0 if scale is None else scale


def _repeats(entry: Entry) -> float:
    """How many times the entry does its work, over the window."""
    return float((entry.tasks.loop.weights * _or_one(entry.tasks.scale)).sum())


def _by_object(entry: Entry, values: NDArray[np.float64]) -> NDArray:
    own = values[entry.tasks.span]
    return own if entry.owner is None else np.bincount(entry.owner, own, len(entry.chares))
