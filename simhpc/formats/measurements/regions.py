"""The time of one run by region, from what any reader of profiles or tables gives. See docs/reference/profiles.md."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from simhpc.errors import InputError
from simhpc.formats.measurements.experiment import Coverage, ProfileValues
from simhpc.formats.measurements.function_names import is_mpi_call, is_root
from simhpc.metric import PER_SECOND, in_seconds, metric_named, name_words

ROUNDING = 0.02  # by which printed times may fail to add up
_CALLER = re.compile(r"(?<!operator)->| => ")
_INCLUSIVE, _EXCLUSIVE = {"inclusive", "incl", "inc", "cumulative"}, {"exclusive", "excl", "self", "own"}
_NOT_A_MEAN = {"min", "max", "minimum", "maximum", "sum", "total", "pct", "per", "cpu"}
_TAU_SUMMARIES = "[CONTEXT]", "[SUMMARY]", "[UNWIND]"  # these count again what TAU's samples hold

CallPath = tuple[str, ...]


class RegionTime(NamedTuple):
    """Means over the ranks. In a flat profile, a path has one name."""

    path: CallPath
    exclusive_s: float | None  # a flat profile may give only one of the two
    inclusive_s: float | None
    calls: float | None


class RegionProfile(BaseModel, frozen=True):
    regions: list[RegionTime]
    total_s: float | None  # None if the regions may be only a part of the run
    sees_mpi: bool = True  # gprof's samples miss the time in libraries

    @property
    def has_paths(self) -> bool:
        return any(len(region.path) > 1 for region in self.regions)

    def renamed(self, names: Mapping[str, str]) -> "RegionProfile":
        regions = [each._replace(path=tuple(names.get(name, name) for name in each.path)) for each in self.regions]
        return self.model_copy(update={"regions": regions})


class TimeMetrics(NamedTuple):
    exclusive: str | None
    inclusive: str | None
    plain: str | None  # a time whose name says neither
    calls: str | None


def time_metrics(metrics: Iterable[str], source: str) -> TimeMetrics:
    """Which metrics are a mean rank's times and calls."""
    words = {metric: set(name_words(metric)) for metric in metrics}
    times = [name for name in words if _unit(name) in PER_SECOND and (words[name] or len(words) == 1)]
    times = [name for name in times if not words[name] & _NOT_A_MEAN] or times

    def only(what: str, found: list[str]) -> str | None:
        plainest = [name for name in found if name in ("time", "inclusive_time")] or found
        if len(plainest) > 1:
            raise InputError(f"{source}: both {plainest[0]!r} and {plainest[1]!r} could be the {what}; keep one")
        return next(iter(plainest), None)

    exclusive = only("exclusive time", [name for name in times if words[name] & _EXCLUSIVE])
    inclusive = only("inclusive time", [name for name in times if words[name] & _INCLUSIVE])
    plain = None if exclusive else only("time", [name for name in times if not words[name] & _INCLUSIVE])
    if not (exclusive or inclusive or plain):
        raise InputError(
            f"{source} has no times of its regions, only {', '.join(list(words)[:8])}; give each region's seconds "
            "over the whole run, as a mean over the ranks, under the name time_s"
        )
    calls = next((name for name in words if words[name] in ({"calls"}, {"visits"}, {"count"})), None)
    if plain and inclusive:
        exclusive, plain = plain, None
    return TimeMetrics(exclusive, inclusive, plain, calls)


def _unit(metric: str) -> str:
    """A name that says only which time it is, or nothing at all, is taken to be in seconds."""
    unnamed = set(name_words(metric)) <= {*_INCLUSIVE, *_EXCLUSIVE, "value", "default"}
    return "s" if unnamed else metric_named(metric).unit


def seconds_by_path(values: ProfileValues, metric: str | None) -> dict[CallPath, float]:
    return {path: float(in_seconds(value, _unit(metric or ""))) for path, value in _by_path(values, metric).items()}


def _by_path(values: ProfileValues, metric: str | None) -> dict[CallPath, float]:
    found: dict[CallPath, float] = defaultdict(float)
    listed = {name for name, _ in values}
    for (name, own_metric), value in values.items():
        is_sampled_call = name.startswith("[SAMPLE]") and is_mpi_call(name)
        if own_metric == metric and not (name.startswith(_TAU_SUMMARIES) or is_sampled_call):
            # A stroke may also be part of a name, so it counts only if the caller is listed too.
            parts = name.split("/") if name.rpartition("/")[0] in listed else _CALLER.split(name)
            found[tuple(part.strip() for part in parts)] += max(value, 0.0)
    return dict(found)


def looks_inclusive(seconds: Mapping[CallPath, float]) -> bool:
    """Whether each region's time holds those of the regions within it, as far as the names show which those are."""
    if within := _sums_within(seconds):
        return all(seconds[path] >= (1 - ROUNDING) * inner for path, inner in within.items())
    whole = _whole(seconds)
    others = [value for path, value in seconds.items() if not is_root(path[0])]
    return whole is not None and sum(others) > (1 + ROUNDING) * whole


def _sums_within(seconds: Mapping[CallPath, float]) -> dict[CallPath, float]:
    within: dict[CallPath, float] = defaultdict(float)
    for path, value in seconds.items():
        if path[:-1] in seconds:
            within[path[:-1]] += value
    return within


def _whole(seconds: Mapping[CallPath, float]) -> float | None:
    """The time in a row such as "total", if no other row is longer."""
    wholes = [value for path, value in seconds.items() if is_root(path[-1]) and path[-1].lower() != "computation"]
    return max(wholes) if wholes and max(wholes) >= max(seconds.values()) else None


def region_profile(values: ProfileValues, metrics: TimeMetrics, covers: Coverage) -> RegionProfile:
    """A `plain` time is exclusive, except in a row for the whole run."""
    exclusive = seconds_by_path(values, metrics.exclusive or metrics.plain)
    inclusive, calls = seconds_by_path(values, metrics.inclusive), _by_path(values, metrics.calls)
    paths = list(dict.fromkeys([*exclusive, *inclusive]))
    if has_paths := any(len(path) > 1 for path in paths):
        within = _sums_within(inclusive)
        exclusive = exclusive or {path: max(value - within.get(path, 0), 0) for path, value in inclusive.items()}
        inclusive = {}
    total = None
    if covers == "run" or (covers == "regions" and any(is_root(name) for path in paths for name in path)):
        has_total = any(len(path) == 1 and path[0].lower().startswith("total") for path in paths)
        whole = _whole(exclusive) if has_total or (metrics.plain and not has_paths) else None
        total = whole or _whole(inclusive) or sum(exclusive.values()) or max(inclusive.values(), default=0)
    regions = [
        RegionTime(path, exclusive.get(path, 0.0) if exclusive else None, inclusive.get(path), calls.get(path))
        for path in paths
    ]
    return RegionProfile(regions=regions, total_s=total, sees_mpi=covers != "own code")
