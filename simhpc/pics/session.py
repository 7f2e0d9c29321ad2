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

from simhpc.errors import InputError, unknown
from simhpc.pics.diagnosis import Diagnosis, diagnose
from simhpc.pics.metrics import Record, record
from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.tree import Tree, load_trees
from simhpc.pics.tuner import Tuner
from simhpc.pics.window import Entries, Objects, Window

MAIN = "main"  # the phase of whatever is in no other


@dataclass
class _Tally:
    """The tasks of one class."""

    count: int = 0
    time: float = 0.0
    longest: tuple[float, str] = (0.0, "")

    def entries(self) -> Entries:
        return Entries(self.count, self.time, self.longest[0], _number(self.longest[1]))


@dataclass
class _Phase:
    wall: float = 0.0
    idle: float = 0.0
    tasks: tuple[_Tally, ...] = field(default_factory=lambda: (_Tally(), _Tally(), _Tally()))  # all, class 1, class 2
    loads: dict[str, float] = field(default_factory=dict)
    traffic: Counter[str] = field(default_factory=Counter)

    def record(self, rank: int, steps: int) -> Record:
        # A phase without task brackets would look like pure overhead, so whatever isn't waiting counts as work.
        busy = self.tasks[0].time if self.tasks[0].count else max(self.wall - self.idle, 0.0)
        objects = Objects([rank] * len(self.loads), list(self.loads.values()), ids=list(map(_number, self.loads)))
        traffic: Any = {
            f"{a}_{b}": self.traffic[f"{a}_{b}"] for a in ("messages", "bytes") for b in ("sent", "received")
        }
        window = Window(
            *(max(self.wall, 1e-12), [busy], self.idle, steps),
            entries=self.tasks[0].entries(),
            entries_1=self.tasks[1].entries(),
            entries_2=self.tasks[2].entries(),
            objects=objects if self.loads else None,
            pe_ids=[rank],
            **traffic,
        )
        return record(window)

    def names(self) -> list[str]:
        """Those that can own a maximum."""
        heaviest = max(self.loads.values(), default=0)
        return [tally.longest[1] for tally in self.tasks] + [k for k, load in self.loads.items() if load == heaviest]


class _Report(NamedTuple):
    records: dict[str, Record]
    names: dict[int, str]
    times: np.ndarray  # of each step, on the slowest rank

    def merge(self, other: "_Report") -> "_Report":
        both = {name: mine.merge(other.records[name]) for name, mine in self.records.items() if name in other.records}
        return _Report(
            self.records | other.records | both, self.names | other.names, np.maximum(self.times, other.times)
        )


def _number(name: str) -> int:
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
        self._options, self._resumed = options, tuner is not None
        self._comm, self._window, self._clock = comm, window, clock
        self._trees = load_trees(trees, thresholds)
        self._skip = warmup
        self._started = self._stepping = False
        self._phases: dict[str, _Phase] = {}
        self._phase = _Phase()  # outside a measured step, one that is thrown away
        self._times: list[float] = []
        self._inner = 0.0  # time within the innermost open task that belongs to nested tasks and waits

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
        if name not in settings:
            raise unknown("control point", name, settings)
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
        self._stepping, began = True, self._clock()
        try:
            with self.phase(MAIN):
                yield
        except BaseException:
            self._phases, self._times = {}, []
            raise
        finally:
            self._stepping = False
        if self._skip:
            self._skip -= 1
            return
        self._times.append(max(self._clock() - began, 1e-12))
        if len(self._times) == self._window:
            self._analyse()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Bracket a part of the step that is diagnosed by itself."""
        if not self._stepping:
            raise InputError(f"phase {name} must lie within a step")
        outer, inner = self._phase, _Phase() if self._skip else self._phases.setdefault(name, _Phase())
        self._phase, began = inner, self._clock()
        try:
            yield
        finally:
            elapsed = self._clock() - began
            inner.wall += elapsed
            outer.wall -= elapsed
            self._phase = outer
            self._inner += elapsed

    @contextmanager
    def task(self, name: str, *, object: str | None = None, entry_class: int = 0) -> Iterator[None]:
        """Bracket useful work, on a named object if there are such. Classes 1 and 2 get advice of their own."""
        if entry_class not in (0, 1, 2):
            raise InputError(f"task {name}: entry_class is 1 or 2, not {entry_class!r}")
        before, self._inner, began = self._inner, 0.0, self._clock()
        try:
            yield
        finally:
            elapsed = self._clock() - began
            own, self._inner = max(elapsed - self._inner, 0.0), before + elapsed
            for tally in self._phase.tasks[: entry_class + 1 : entry_class or 1]:
                tally.count += 1
                tally.time += own
                tally.longest = max(tally.longest, (own, name))
            if object is not None:
                self._phase.loads[str(object)] = self._phase.loads.get(str(object), 0.0) + own

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Bracket idle time, such as a blocking receive."""
        before, self._inner, began = self._inner, 0.0, self._clock()
        try:
            yield
        finally:
            elapsed = self._clock() - began
            self._phase.idle += max(elapsed - self._inner, 0.0)
            self._inner = before + elapsed

    def sent(self, size: int) -> None:
        """Count a message of `size` bytes."""
        self._phase.traffic.update(messages_sent=1, bytes_sent=size)

    def received(self, size: int) -> None:
        self._phase.traffic.update(messages_received=1, bytes_received=size)

    def _analyse(self) -> None:
        rank = 0 if self._comm is None else self._comm.rank
        report = _Report(
            {name: phase.record(rank, self._window) for name, phase in self._phases.items()},
            {_number(name): name for phase in self._phases.values() for name in phase.names()},
            np.array(self._times),
        )
        if self._comm is not None:
            # Every rank gets the same report and the tuner is deterministic, so the decision needs no broadcast.
            report = self._comm.allreduce(report, op=_Report.merge)
        self.diagnoses = {
            name: diagnose(merged.summary(report.names, report.names), trees=self._trees)
            for name, merged in report.records.items()
        }
        before = self.tuner.ask()
        self.tuner.tell(report.times, self.diagnoses.values())
        self._skip = int(self.tuner.ask() != before)
        self._phases, self._times = {}, []
