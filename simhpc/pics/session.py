"""PICS inside a real Python program, alone or on several MPI ranks."""

import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simhpc.errors import InputError, check_known
from simhpc.pics.diagnosis import Diagnosis, diagnose
from simhpc.pics.metrics import Record, record
from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.tree import Tree, load_trees
from simhpc.pics.tuner import Tuner
from simhpc.pics.window import Entries, Objects, Window

MAIN = "main"  # the phase of whatever is in no other


@dataclass
class _TaskTotals:
    """Some tasks of one phase, on this rank."""

    count: int = 0
    time: float = 0.0
    longest: tuple[float, str] = (0.0, "")  # seconds, and the task's name

    def entries(self) -> Entries:
        return Entries(self.count, self.time, self.longest[0], _name_id(self.longest[1]))


@dataclass
class _PhaseTotals:
    wall: float = 0.0
    idle: float = 0.0
    tasks: list[_TaskTotals] = field(default_factory=lambda: [_TaskTotals() for _ in range(3)])  # all, class 1, class 2
    loads: dict[str, float] = field(default_factory=dict)  # by object
    traffic: Counter[str] = field(default_factory=Counter)

    def record(self, rank: int, steps: int) -> Record:
        # A phase without task brackets would look like pure overhead, so whatever isn't waiting counts as work.
        busy = self.tasks[0].time if self.tasks[0].count else max(self.wall - self.idle, 0.0)
        objects = Objects([rank] * len(self.loads), list(self.loads.values()), ids=list(map(_name_id, self.loads)))
        window = Window(
            wall=max(self.wall, 1e-12),
            busy=[busy],
            idle=self.idle,
            steps=steps,
            entries=self.tasks[0].entries(),
            entries_1=self.tasks[1].entries(),
            entries_2=self.tasks[2].entries(),
            objects=objects if self.loads else None,
            messages_sent=self.traffic["messages_sent"],
            bytes_sent=self.traffic["bytes_sent"],
            messages_received=self.traffic["messages_received"],
            bytes_received=self.traffic["bytes_received"],
            pe_ids=[rank],
        )
        return record(window)

    def names(self) -> list[str]:
        """The tasks and objects that can own a maximum."""
        heaviest = max(self.loads.values(), default=0)
        objects = [name for name, load in self.loads.items() if load == heaviest]
        return [totals.longest[1] for totals in self.tasks] + objects


class _WindowTotals(NamedTuple):
    """What the ranks merge at the end of a window."""

    records: dict[str, Record]  # by phase
    names: dict[int, str]  # of tasks and objects, by id
    times: np.ndarray  # of each step, on the slowest rank

    def merge(self, other: "_WindowTotals") -> "_WindowTotals":
        both = {name: mine.merge(other.records[name]) for name, mine in self.records.items() if name in other.records}
        return _WindowTotals(
            self.records | other.records | both, self.names | other.names, np.maximum(self.times, other.times)
        )


def _name_id(name: str) -> int:
    """An id that every rank works out alike."""
    return zlib.crc32(name.encode())


class Session:
    """Measures a program's steps, and steers its control points every `window` steps.

    With an mpi4py `comm`, every rank must register the same points and run the same number of steps; all then read
    the same values. The first `warmup` steps, and the first after each change, aren't measured. `tuner` resumes a
    saved one; other keywords go to a new `Tuner`.
    """

    def __init__(
        self,
        *,
        comm: Any = None,
        window: int = 5,
        warmup: int = 4,
        trees: Sequence[Tree | str | Path] | None = None,
        thresholds: Mapping[str, float | str] | None = None,
        tuner: Tuner | None = None,
        clock: Callable[[], float] = time.perf_counter,
        **options: Any,
    ) -> None:
        if window < 1 or warmup < 0:
            raise InputError(f"window must be at least 1 and warmup at least 0, not {window} and {warmup}")
        if tuner and options:
            raise InputError(f"a resumed tuner keeps its own options; leave out {', '.join(options)}")
        self.tuner = tuner or Tuner([], **{key: value for key, value in options.items() if key != "constraints"})
        self.diagnoses: dict[str, Diagnosis] = {}  # of the latest window, by phase
        self._points: list[ControlPoint] = []
        self._options = options
        self._resumed = tuner is not None
        self._comm, self._window, self._clock = comm, window, clock
        self._trees = load_trees(trees, thresholds)
        self._steps_to_skip = warmup  # steps to go before the next measured one
        self._started = self._stepping = False
        self._phases: dict[str, _PhaseTotals] = {}
        self._phase = _PhaseTotals()  # outside a measured step, one that is thrown away
        self._times: list[float] = []
        self._nested_time = 0.0  # time within the innermost open task that belongs to nested tasks and waits

    def register(
        self, name: str, start: Value, low: float | None = None, high: float | None = None, **how: Any
    ) -> None:
        """Add a control point, with the arguments of `ControlPoint`."""
        point = ControlPoint(name, start, low, high, **how)
        if self._started:
            raise InputError(f"register {name} before the first step, and before reading any value")
        if self._resumed and point not in self.tuner.points:
            raise InputError(f"the resumed tuner was saved with no such point as {name} is now; start a new search")
        self._points.append(point)

    def value(self, name: str) -> Value:
        """A point's value for this step. It changes only between steps."""
        self._start()
        settings = self.tuner.ask()
        check_known("control point", [name], settings)
        return settings[name]

    def _start(self) -> None:
        if not (self._started or self._resumed):
            self.tuner = Tuner(self._points, **self._options)
        self._started = True

    @contextmanager
    def step(self) -> Iterator[None]:
        """Bracket one step. The step that ends a window is collective. One that raises discards its window."""
        if self._stepping:
            raise InputError("steps cannot nest; use phases within a step")
        self._start()
        self._stepping = True
        began = self._clock()
        try:
            with self.phase(MAIN):
                yield
        except BaseException:
            self._phases, self._times = {}, []
            raise
        finally:
            self._stepping = False
        if self._steps_to_skip:
            self._steps_to_skip -= 1
            return
        self._times.append(max(self._clock() - began, 1e-12))
        if len(self._times) == self._window:
            self._analyse()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Bracket a part of the step that is diagnosed by itself."""
        if not self._stepping:
            raise InputError(f"phase {name} must lie within a step")
        outer = self._phase
        self._phase = inner = _PhaseTotals() if self._steps_to_skip else self._phases.setdefault(name, _PhaseTotals())
        began = self._clock()
        try:
            yield
        finally:
            elapsed = self._clock() - began
            inner.wall += elapsed
            outer.wall -= elapsed
            self._phase = outer
            self._nested_time += elapsed

    @contextmanager
    def task(self, name: str, *, object: str | None = None, entry_class: int = 0) -> Iterator[None]:
        """Bracket useful work, on a named object if there are such. Classes 1 and 2 get advice of their own."""
        if entry_class not in (0, 1, 2):
            raise InputError(f"task {name}: entry_class is 1 or 2, not {entry_class!r}")
        nested_before, self._nested_time = self._nested_time, 0.0
        began = self._clock()
        try:
            yield
        finally:
            own = self._own_time(began, nested_before)
            for index in {0, entry_class}:
                totals = self._phase.tasks[index]
                totals.count += 1
                totals.time += own
                totals.longest = max(totals.longest, (own, name))
            if object is not None:
                self._phase.loads[str(object)] = self._phase.loads.get(str(object), 0.0) + own

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Bracket idle time, such as a blocking receive."""
        nested_before, self._nested_time = self._nested_time, 0.0
        began = self._clock()
        try:
            yield
        finally:
            self._phase.idle += self._own_time(began, nested_before)

    def _own_time(self, began: float, nested_before: float) -> float:
        """Close a task or wait, and return its time without that of the brackets within it."""
        elapsed = self._clock() - began
        own = max(elapsed - self._nested_time, 0.0)
        self._nested_time = nested_before + elapsed
        return own

    def sent(self, size: int) -> None:
        """Count a message of `size` bytes."""
        self._phase.traffic.update(messages_sent=1, bytes_sent=size)

    def received(self, size: int) -> None:
        self._phase.traffic.update(messages_received=1, bytes_received=size)

    def _analyse(self) -> None:
        rank = 0 if self._comm is None else self._comm.rank
        totals = _WindowTotals(
            {name: phase.record(rank, self._window) for name, phase in self._phases.items()},
            {_name_id(name): name for phase in self._phases.values() for name in phase.names()},
            np.array(self._times),
        )
        if self._comm is not None:
            # Every rank gets the same totals and the tuner is deterministic, so the decision needs no broadcast.
            totals = self._comm.allreduce(totals, op=_WindowTotals.merge)
        self.diagnoses = {
            name: diagnose(merged.summary(totals.names, totals.names), trees=self._trees)
            for name, merged in totals.records.items()
        }
        before = self.tuner.ask()
        self.tuner.tell(totals.times, self.diagnoses.values())
        self._steps_to_skip = 0 if self.tuner.ask() == before else 1
        self._phases, self._times = {}, []
