"""From a window's measurements to the record that PEs merge, and on to the normalised summary."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from simhpc.errors import InputError, check_known
from simhpc.notebook import notebook_view
from simhpc.pics.fields import MAXIMA, MINIMA, NUMBER
from simhpc.pics.window import Names, Window, column, name_of
from simhpc.text import count

_COUNTERS = (
    "messages_received",
    "bytes_received",
    "messages_sent",
    "bytes_sent",
    "external_bytes",
    "message_time",
    "link_busy",
    "cache_misses",
    "cache_accesses",
    "compress_time",
    "compress_source_bytes",
    "compress_dest_bytes",
    "tuning_overhead",
)
_CLASSES = ("", "_1", "_2")
_SUMS = (
    *("pes", "pe_steps", "active_steps", "wall", "busy", "idle_share", "overhead_share", "busy_share", "app_share"),
    *(name + suffix for name in ("count", "time", "overhead") for suffix in _CLASSES),
    *("objects", "object_steps", "object_load", "object_messages", "object_bytes"),
    *_COUNTERS,
)
# On the wire each sum is a double, and each extreme a double with two 32-bit ids: its owner and its PE.
RECORD_BYTES = 8 * len(_SUMS) + 16 * (len(MAXIMA) + len(MINIMA))


class Extreme(NamedTuple):
    value: float
    owner: int  # the PE, object or entry that reached it; -1 if unknown
    pe: int


@dataclass(frozen=True)
class Summary:
    """The normalised fields by name. Amounts are per step, and an undefined field is absent."""

    values: Mapping[str, float]
    pes: int | None = None
    step_time: float | None = None
    places: Mapping[str, int] = field(default_factory=dict)  # for each maximum, the PE where it was measured
    labels: Mapping[str, str] = field(default_factory=dict)  # for each maximum, its entry's or object's name
    class_names: tuple[str, str] = ("class 1", "class 2")

    def __post_init__(self) -> None:
        check_known("field", self.values, NUMBER)
        object.__setattr__(self, "values", {k: float(v) for k, v in self.values.items() if math.isfinite(v)})

    def __repr__(self) -> str:
        return f"<Summary: {count(len(self.values), 'metric')}; `values` has them by name>"

    def _repr_html_(self) -> str:
        rows = [(name, f"{value:.4g}") for name, value in self.values.items()]
        return notebook_view(f"Summary: {count(len(self.values), 'metric')}", table=(["metric", "value"], rows))

    def __getitem__(self, name: str) -> float:
        """A field, or NaN where it is undefined."""
        check_known("field", [name], NUMBER)
        return self.values.get(name, math.nan)

    def to_json(self) -> dict[str, float | None]:
        return {name: self.values.get(name) for name in NUMBER}


@dataclass(frozen=True)
class Record:
    """Sums and extremes over some PEs. Records merge in any order; equal extremes go to the lowest PE."""

    sums: Mapping[str, float]
    extremes: Mapping[str, Extreme]

    def merge(self, other: "Record") -> "Record":
        # A sum that only some PEs measured would give a wrong mean, so it becomes undefined.
        sums = {name: value + other.sums[name] for name, value in self.sums.items() if name in other.sums}
        extremes = dict(self.extremes)
        for name, theirs in other.extremes.items():
            sign = -1 if name in MAXIMA else 1
            extremes[name] = min(extremes.get(name, theirs), theirs, key=lambda e: (sign * e.value, e.pe, e.owner))
        return Record(sums, extremes)

    def summary(
        self,
        entry_names: Names | None = None,
        object_names: Names | None = None,
        class_names: tuple[str, str] = ("class 1", "class 2"),
    ) -> Summary:
        def total(name: str) -> float:
            return self.sums.get(name, math.nan)

        def ratio(numerator: str, *denominators: str) -> float:
            divisor = sum(map(total, denominators))
            return total(numerator) / divisor if divisor > 0 else math.nan

        averages = {
            "TotalTime": total("wall"),
            "IdlePercentage": ratio("idle_share", "pes"),
            "OverheadPercentage": ratio("overhead_share", "pes"),
            "UtilizationPercentage": ratio("busy_share", "pes"),
            "AppPercentage": ratio("app_share", "pes"),
            "LoadPerObject": ratio("object_load", "object_steps"),
            "LoadPerPE": ratio("busy", "pe_steps"),
            "NumObjectsPerPE": ratio("objects", "pes"),
            "BytesPerMsg": ratio("bytes_received", "messages_received"),
            "BytesPerObject": ratio("object_bytes", "object_steps"),
            "NumMsgsPerObject": ratio("object_messages", "object_steps"),
            "NumMsgPerPE": ratio("messages_received", "pe_steps"),
            "NumMsgPerActivePE": ratio("messages_received", "active_steps"),
            "CacheMissRate": ratio("cache_misses", "cache_accesses"),
            "BytesPerPE": ratio("bytes_received", "pe_steps"),
            "ExternalBytePerPE": ratio("external_bytes", "pe_steps"),
            "CompressTime": total("compress_time"),
            "CompressSourceBytes": total("compress_source_bytes"),
            "CompressDestBytes": total("compress_dest_bytes"),
            "NumMsgRecv": ratio("messages_received", "pe_steps"),
            "BytesMsgRecv": ratio("bytes_received", "pe_steps"),
            "MsgTimeCost": total("message_time"),
            "BusiestLinkShare": min(ratio("link_busy", "wall"), 1.0),
            "StepTime": ratio("wall", "pe_steps"),
            "TuningOverhead": total("tuning_overhead"),
        }
        for suffix in _CLASSES:
            averages[f"EntryMethodDuration{suffix}"] = ratio(f"time{suffix}", f"count{suffix}")
            averages[f"NumInvocations{suffix}"] = ratio(f"count{suffix}", "pe_steps")
            averages[f"OverheadShare{suffix}"] = ratio(f"overhead{suffix}", f"overhead{suffix}", f"time{suffix}")
        values = {f"AVG_{name}": value for name, value in averages.items()}
        places, labels = {}, {}
        for name, (value, owner, pe) in self.extremes.items():
            values[name] = value
            if name in MAXIMA:
                places[name] = pe
                owner_field, kind = MAXIMA[name]
                if owner >= 0:
                    values[owner_field] = owner
                    if label := name_of({"entry": entry_names, "object": object_names}.get(kind), owner):
                        labels[name] = label
        values["MinIdlePE"] = self.extremes["MIN_IdlePercentage"].pe
        values["MaxEntryPE"] = places.get("MAX_EntryMethodDuration", math.nan)
        return Summary(values, int(total("pes")), ratio("wall", "pe_steps"), places, labels, class_names)


class _RecordBuilder:
    """Checks a window's measurements, and reduces them over its PEs."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self.sums = {"pes": float(window.pes), "pe_steps": window.pes * float(window.steps)}
        self.extremes: dict[str, Extreme] = {}

    def per_pe(self, name: str) -> np.ndarray | None:
        """A measurement of the window, such as "busy" or "entries.count"."""
        return column(name, attrgetter(name)(self.window), self.window.pes)

    def add(self, name: str, values: np.ndarray | None) -> None:
        if values is not None:
            self.sums[name] = float(values.sum())

    def extreme(self, name: str, values: np.ndarray | None, per: float = 1, ids: ArrayLike | None = None) -> None:
        """Keep whichever of the fields MAX_name and MIN_name exist, divided by `per`."""
        for key, find in ((f"MAX_{name}", np.argmax), (f"MIN_{name}", np.argmin)):
            if values is not None and key in NUMBER:
                index = int(find(values))
                owner = pe = self.window.pe(index)
                if key in MAXIMA and MAXIMA[key][1] == "entry":
                    owner = -1 if ids is None else int(np.broadcast_to(ids, values.shape)[index])
                self.extremes[key] = Extreme(float(values[index]) / per, owner, pe)

    def times(self) -> np.ndarray:
        """Record where the wall time went, and return each PE's overhead."""
        window = self.window
        wall, busy, idle = map(self.per_pe, ("wall", "busy", "idle"))
        if wall is None or busy is None or idle is None or wall.min() <= 0:
            raise InputError("a window needs busy and idle times, and a wall time above 0")
        used = busy + idle
        # Clocks and rounded files may be a little out; more than that is a mistake, such as mixed units.
        if (over := np.flatnonzero(used > wall * 1.01)).size:
            index = over[0]
            raise InputError(
                f"on PE {window.pe(index)} busy and idle time add up to {used[index]:g} s, "
                f"more than the wall time of {wall[index]:g} s; check their units"
            )
        wall = np.maximum(wall, used)
        overhead = wall - used
        app = self.per_pe("app_time")
        for name, key, seconds in (
            ("Idle", "idle", idle),
            ("Overhead", "overhead", overhead),
            ("Utilization", "busy", busy),
            ("App", "app", None if app is None else np.minimum(app, wall)),
        ):
            share = None if seconds is None else seconds / wall
            self.add(f"{key}_share", share)
            self.extreme(f"{name}Percentage", share)
        for key, seconds in (("wall", wall), ("busy", busy), ("time", busy), ("overhead", overhead)):
            self.add(key, seconds)
        self.extreme("LoadPerPE", busy, window.steps)
        return overhead

    def entries(self, overhead: np.ndarray) -> None:
        window = self.window
        total_count = self.per_pe("entries.count") if window.entries else None
        longest_in_class = np.zeros(window.pes)
        for suffix, entries in (("_1", window.entries_1), ("_2", window.entries_2), ("", window.entries)):
            if entries is None:
                continue
            count, time, longest, class_overhead = (
                self.per_pe(f"entries{suffix}.{name}") for name in ("count", "time", "longest", "overhead")
            )
            self.add(f"count{suffix}", count)
            self.add(f"time{suffix}", time)
            if suffix:
                if class_overhead is None and count is not None and total_count is not None:
                    share = np.divide(count, total_count, out=np.zeros(window.pes), where=total_count > 0)
                    class_overhead = overhead * share
                self.add(f"overhead{suffix}", class_overhead)
                if longest is not None:
                    longest_in_class = np.maximum(longest_in_class, longest)
            elif longest is not None:
                # This maximum is for entries in neither class, so that no entry is blamed twice.
                longest = np.where(np.isclose(longest, longest_in_class, rtol=1e-9, atol=0), 0.0, longest)
            self.extreme(f"EntryMethodDuration{suffix}", longest, ids=entries.longest_id)
        self.extreme("NumInvocations", total_count, window.steps)

    def objects(self) -> None:
        objects, steps = self.window.objects, self.window.steps
        if objects is None:
            return
        pe = np.asarray(objects.pe)
        self.sums |= {"objects": float(pe.size), "object_steps": pe.size * float(steps)}
        for key, name in (("load", "Load"), ("messages", "NumMsgs"), ("bytes", "Bytes")):
            values = column(f"objects.{key}", getattr(objects, key), pe.size)
            self.add(f"object_{key}", values)
            if values is None or not pe.size:
                continue
            for extreme, find in ((f"MAX_{name}PerObject", np.max), (f"MIN_{name}PerObject", np.min)):
                if extreme in NUMBER:
                    tied = np.flatnonzero(values == find(values))
                    tied = tied[pe[tied] == pe[tied].min()]
                    owner = (tied if objects.ids is None else np.asarray(objects.ids)[tied]).min()
                    self.extremes[extreme] = Extreme(float(values[tied[0]]) / steps, int(owner), int(pe[tied[0]]))

    def counters(self) -> None:
        window = self.window
        counters = {name: self.per_pe(name) for name in _COUNTERS}
        for name, values in counters.items():
            self.add(name, values)
        activity = (window.busy, counters["messages_received"], counters["messages_sent"])
        active = sum(np.asarray(values) for values in activity if values is not None)
        self.sums["active_steps"] = float(np.count_nonzero(active) * window.steps)
        self.extreme("NumMsgRecv", counters["messages_received"], window.steps)
        self.extreme("BytesMsgRecv", counters["bytes_received"], window.steps)
        self.extreme("BytesPerPE", counters["bytes_received"], window.steps)
        self.extreme("NumMsgSend", counters["messages_sent"], window.steps)
        self.extreme("BytesSend", counters["bytes_sent"], window.steps)
        self.extreme("ExternalBytePerPE", counters["external_bytes"], window.steps)
        self.extreme("CriticalPathLength", self.per_pe("critical_path"), window.steps)
        self.extreme("BytesPerMsg", self.per_pe("largest_message"), ids=window.largest_message_id)
        self.extremes.pop("MIN_BytesPerMsg", None)  # the least of the largest messages is not the smallest
        if (smallest := self.per_pe("smallest_message")) is not None and smallest.any():
            index = int(np.argmin(np.where(smallest > 0, smallest, np.inf)))  # 0 stands for no message
            self.extremes["MIN_BytesPerMsg"] = Extreme(float(smallest[index]), window.pe(index), window.pe(index))


def record(window: Window) -> Record:
    """The merged record of all the PEs of a window."""
    if not (window.pes and 0 < window.steps < math.inf):
        raise InputError(f"a window needs at least one PE and one step, not {window.pes} and {window.steps}")
    builder = _RecordBuilder(window)
    builder.entries(builder.times())
    builder.objects()
    builder.counters()
    return Record(builder.sums, builder.extremes)


def summarize(window: Window) -> Summary:
    return record(window).summary(window.entry_names, window.object_names, window.class_names)
