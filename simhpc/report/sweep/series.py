"""A sweep's points as series, along each of which one thing varies, with their speed-ups and efficiencies."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from simhpc.formats.sweep import StoredPoint
from simhpc.machine.description import PREFIX, Machine
from simhpc.results.namd import KEYWORDS
from simhpc.text import count, setting
from simhpc.units import format_quantity, quantity_kinds

SIZES = ("ranks", "nodes")
PROBLEMS = ("workload", "class")  # a speed-up from one of their values to another would mean nothing
WEAK = 0.9  # If a rank's work never falls below this share of the first, the problem grows with the job.


class SweepAxes:
    """What a sweep varies: the job's size first, and which problem it solves last."""

    def __init__(self, points: list[StoredPoint]) -> None:
        self._points, self._kinds = points, quantity_kinds(Machine)
        columns = list(points[0].labels)
        self.size = "nodes" if "nodes" in columns else "ranks"
        implied = {"ranks" if self.size == "nodes" else "", "size" if self._size_is_of_class() else ""}
        varied = [name for name in columns if name not in implied and len(self.values(name)) > 1]
        self.varied = sorted(varied, key=lambda name: (name not in SIZES, name in PROBLEMS))
        self.fixed = [name for name in columns if name not in implied and name not in varied]

    def _size_is_of_class(self) -> bool:
        pairs = {(point.labels.get("class"), point.labels.get("size")) for point in self._points}
        return "class" in self._points[0].labels and len(pairs) == len(self.values("class"))

    def values(self, name: str) -> list[Any]:
        return list(dict.fromkeys(point.labels[name] for point in self._points))

    def value_text(self, name: str, value: Any) -> str:
        if isinstance(value, str):  # A page is sent to others, so it names no folder that it can do without.
            files = {PurePath(other).name for other in self.values(name)} if "/" in value else ()
            return PurePath(value).name if len(files) == len(self.values(name)) and value[-2:] != "/s" else value
        if name.startswith(PREFIX) and (kind := self._kinds.get(name.removeprefix(PREFIX))):
            return format_quantity(kind, value)
        return f"{value:,.0f}" if value % 1 == 0 and abs(value) < 1e12 else setting(value)

    def text(self, name: str, value: Any) -> str:
        """As in "64 ranks", "bgq" or "mapping=cyclic"."""
        if name in SIZES:
            return count(round(value), name.removesuffix("s"))
        shown = self.value_text(name, value)
        return shown if name in ("machine", "workload") else f"{title_of(name)}={shown}"

    def others(self, name: str) -> list[str]:
        """What varies beside it, in the order of the table."""
        return [other for other in self._points[0].labels if other in self.varied and other != name]

    def series(self, name: str) -> list["Series"]:
        others = self.others(name)
        groups: dict[tuple[Any, ...], list[StoredPoint]] = {}
        for point in self._points:
            groups.setdefault(tuple(point.labels[other] for other in others), []).append(point)
        return [Series(name, ", ".join(map(self.text, others, held)), points) for held, points in groups.items()]


def title_of(name: str) -> str:
    return KEYWORDS.get(name, name.removeprefix(PREFIX).removeprefix("setting."))


@dataclass(frozen=True)
class Series:
    axis: str
    name: str  # what is held, in words
    points: list[StoredPoint]

    @property
    def base(self) -> StoredPoint:
        """The smallest job, or the first value that was given."""
        return min(self.points, key=self.x) if self.axis in SIZES else self.points[0]

    @property
    def is_weak(self) -> bool:
        work = [point.run.get("busy_time", point.work_s) for point in (self.base, *self.points)]
        return self.axis in SIZES and len(self.points) > 1 and min(work) >= WEAK * work[0]

    def x(self, point: StoredPoint) -> Any:
        return point.labels[self.axis]

    def speedup(self, point: StoredPoint) -> float:
        return self.base.run["run_time"] / point.run["run_time"]

    def error(self, point: StoredPoint) -> float:
        """How far the shortcuts may put the speed-up off."""
        errors = [each.run.get("shortcut_error", 0.0) for each in (self.base, point)]
        return 0.0 if point is self.base else self.speedup(point) * sum(errors)

    def efficiency(self, point: StoredPoint) -> float:
        """Along the job's size."""
        return self.speedup(point) / (1 if self.is_weak else self.x(point) / self.x(self.base))
