"""A measured profile beside a simulated call tree, region by region. See docs/reference/profiles.md.

The two seldom have the same regions. The time of one that only one side has counts in its nearest caller that both
have, as it would if it had been inlined. So the rows of a comparison add up to its totals.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from simhpc.formats.measurements.function_names import ALL_MPI, ROOT, bare_name, is_mpi_call, is_start_up, match_names
from simhpc.formats.measurements.regions import CallPath, RegionProfile, RegionTime

SLIGHT = 0.01  # a share that the rounding of a profile's times may make up


@dataclass
class RegionTimes:
    """One side of a row, as means over the ranks."""

    seconds: float = 0.0  # without the other rows
    inclusive_s: float | None = None
    calls: float | None = None


@dataclass
class RegionRow:
    measured: RegionTimes = field(default_factory=RegionTimes)
    simulated: RegionTimes = field(default_factory=RegionTimes)
    spellings: list[str] = field(default_factory=list)  # the profile's names for it
    work: dict[str, float] = field(default_factory=dict)  # of the simulated seconds, each region's own work


class Unmatched(NamedTuple):
    name: str
    side: str  # that has it: "measured" or "simulated"
    seconds: float
    counted_in: list[str]  # the rows that have its time; none if it is left out


class RegionComparison(NamedTuple):
    rows: dict[str, RegionRow]  # by the workload's names; an MPI call that it lacks has the profile's
    unmatched: list[Unmatched]
    start_up_s: float  # measured in MPI_Init and MPI_Finalize, and left out

    @property
    def measured_s(self) -> float:
        return sum(row.measured.seconds for row in self.rows.values())

    @property
    def simulated_s(self) -> float:
        return sum(row.simulated.seconds for row in self.rows.values())


def in_mpi(name: str) -> bool:
    """Of a row."""
    return name == ALL_MPI or name.startswith("MPI_")


def compare_regions(profile: RegionProfile, tree: list[RegionTime]) -> RegionComparison:
    """`tree` is simulated, with exclusive times."""
    is_whole = profile.total_s is not None
    spelt = [name for region in profile.regions for name in region.path]
    names = match_names(spelt, {name for region in tree for name in region.path})
    shared = {*names.values(), *([ROOT] if is_whole else [])}
    # A call of MPI is no work, so one that the workload lacks keeps a row, and is never taken for its caller's.
    calls = {name: _standard(name) for name in spelt if name not in names and is_mpi_call(name)}
    lists_calls = bool(calls) or any(map(in_mpi, shared))
    if not lists_calls:
        names |= {name: ALL_MPI for name in spelt if name.upper() == ALL_MPI and name not in names}
    rows: dict[str, RegionRow] = defaultdict(RegionRow)
    if is_whole:
        rows[ROOT] = RegionRow()
    row_names = names | calls
    for name, row in row_names.items():
        rows[row].spellings.append(name)

    def simulated_row(path: CallPath) -> str | None:
        if in_mpi(path[-1]) and path[-1] not in shared:
            if ALL_MPI in rows:
                return ALL_MPI
            if not profile.sees_mpi:
                return None
            if any(not is_start_up(name) for name in calls):  # it may be one of those under another name
                return path[-1]
        return _nearest(path, shared) or (ROOT if is_whole else None)

    listed = [region for region in profile.regions if not (lists_calls and region.path == (ALL_MPI,))]
    measured = [region._replace(path=tuple(row_names.get(name, name) for name in region.path)) for region in listed]
    unmatched = _add_measured(rows, measured, profile, tree)
    seen = [region for region in tree if profile.sees_mpi or not in_mpi(region.path[-1])]
    unmatched += _add_simulated(rows, seen, simulated_row, shared)
    unmatched += [Unmatched(row, "measured", rows[row].measured.seconds, [row]) for row in set(calls.values())]
    start_up_s = sum(rows.pop(name).measured.seconds for name in list(rows) if is_start_up(name))
    if is_whole:
        rows[ROOT].measured.inclusive_s = sum(row.measured.seconds for row in rows.values())
        rows[ROOT].simulated.inclusive_s = sum(row.simulated.seconds for row in rows.values())
    unmatched = [each for each in unmatched if each.seconds > 0 and not is_start_up(each.name)]
    return RegionComparison(dict(rows), sorted(unmatched, key=lambda each: (-each.seconds, each.name)), start_up_s)


def _standard(call: str) -> str:
    """As the MPI standard spells it."""
    return f"MPI_{bare_name(call)[4:].capitalize()}"


def _nearest(path: CallPath, among: Collection[str]) -> str | None:
    return next((name for name in reversed(path) if name in among), None)


def _add(
    sides: Mapping[str, RegionTimes], regions: list[RegionTime], row_of: Callable[[CallPath], str | None]
) -> dict[str, dict[str | None, float]]:
    """Add up the regions of a call tree. Returns how much of each name's time went to which row."""
    counted: dict[str, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))
    for path, seconds, _, calls in regions:
        row, seconds = row_of(path), seconds or 0.0
        counted[path[-1]][row] += seconds
        if row:
            sides[row].seconds += seconds
        if row == path[-1] and calls is not None:
            sides[row].calls = (sides[row].calls or 0) + calls
        for name in {*path, row} & sides.keys():
            sides[name].inclusive_s = (sides[name].inclusive_s or 0) + seconds  # type: ignore[index]
    return counted


def _unmatched(
    side: str, counted: Mapping[str, Mapping[str | None, float]], shared: Collection[str]
) -> list[Unmatched]:
    return [
        Unmatched(
            bare_name(name) if side == "measured" else name,
            side,
            sum(by_row.values()),
            sorted(row for row in by_row if row),
        )
        for name, by_row in counted.items()
        if name not in shared
    ]


def _add_simulated(
    rows: dict[str, RegionRow], tree: list[RegionTime], row_of: Callable[[CallPath], str | None], shared: set[str]
) -> list[Unmatched]:
    for path, seconds, *_ in tree:
        if name := row_of(path):
            work = rows[name].work
            if seconds and not in_mpi(path[-1]):
                work[path[-1]] = work.get(path[-1], 0) + seconds
    counted = _add({name: row.simulated for name, row in rows.items()}, tree, row_of)
    lumped = {name for name in counted if in_mpi(name) and ALL_MPI in rows}
    return _unmatched("simulated", counted, {*shared, *lumped, ROOT})


def _add_measured(
    rows: dict[str, RegionRow], regions: list[RegionTime], profile: RegionProfile, tree: list[RegionTime]
) -> list[Unmatched]:
    """The regions have the names of their rows, if they have any."""
    outside = None if profile.total_s is None else ROOT
    sides = {name: row.measured for name, row in rows.items()}
    if profile.has_paths:
        unmatched = _unmatched("measured", _add(sides, regions, lambda path: _nearest(path, sides) or outside), sides)
    else:
        unmatched = _add_flat(sides, regions, tree, outside)
    if profile.total_s is not None:
        sides[ROOT].seconds = max(profile.total_s - sum(sides[name].seconds for name in sides if name != ROOT), 0)
        sides[ROOT].calls = None
    return unmatched


def _add_flat(
    sides: dict[str, RegionTimes], regions: list[RegionTime], tree: list[RegionTime], outside: str | None
) -> list[Unmatched]:
    """A flat profile doesn't say who calls whom, so that is taken from the simulated tree."""
    others = {}
    for (name,), exclusive_s, inclusive_s, calls in regions:
        if name not in sides:
            others[name] = inclusive_s or 0.0 if exclusive_s is None else exclusive_s
            continue
        side = sides[name]
        side.seconds += exclusive_s or 0.0
        if inclusive_s is not None:  # Of several names for a region, one may be within another.
            side.inclusive_s = max(side.inclusive_s or 0, inclusive_s, side.seconds)
        if calls is not None:
            side.calls = max(side.calls or 0, calls)
    shares = _callees(tree, sides)
    whole = {name: side.inclusive_s or side.seconds for name, side in sides.items()}
    if all(region.exclusive_s is None for region in regions):
        for name, side in sides.items():
            side.seconds = max(whole[name] - sum(whole[callee] * share for callee, share in shares[name].items()), 0)
        return [Unmatched(bare_name(name), "measured", seconds, []) for name, seconds in others.items()]

    unmatched_s = sum(others.values())
    callers = _callers_of_unmatched(sides, whole, shares, tree, unmatched_s)
    for name, seconds in callers.items():
        sides[name].seconds += seconds
    if outside:
        callers[outside] = callers.get(outside, 0) + unmatched_s - sum(callers.values())
    named = [name for name, seconds in callers.items() if seconds > SLIGHT * unmatched_s]
    return [Unmatched(bare_name(name), "measured", seconds, named) for name, seconds in others.items()]


def _callers_of_unmatched(
    sides: Mapping[str, RegionTimes],
    whole: Mapping[str, float],
    shares: Mapping[str, Mapping[str, float]],
    tree: list[RegionTime],
    unmatched_s: float,
) -> dict[str, float]:
    """How the unmatched functions' time is divided among the rows, by what each one's inclusive time leaves over.

    A callee that several rows share makes that uncertain, so each first gets what is left even if it had all of those.
    """
    simulated = {name for path, *_ in tree for name in path}
    communicating = {name for path, *_ in tree if in_mpi(path[-1]) for name in path}
    strays = [name for name in sides if in_mpi(name) and name not in simulated]
    certain, likely = {}, {}
    for name, side in sides.items():
        # A call that the workload lacks may be within a region, unless it is made less often.
        may_have = [call for call in strays if name in communicating or is_start_up(call)]
        stray_s = sum(whole[call] for call in may_have if (sides[call].calls or math.inf) >= (side.calls or 0))
        left = whole[name] - side.seconds
        certain[name] = max(left - stray_s - sum(whole[callee] for callee in shares[name]), 0)
        likely[name] = (
            max(left - sum(whole[callee] * share for callee, share in shares[name].items()), 0) - certain[name]
        )
    callers = dict.fromkeys(sides, 0.0)
    for claims in certain, likely:
        part = min((unmatched_s - sum(callers.values())) / (sum(claims.values()) or math.inf), 1)
        callers = {name: seconds + max(part, 0) * claims[name] for name, seconds in callers.items()}
    return callers


def _callees(tree: list[RegionTime], among: Collection[str]) -> dict[str, dict[str, float]]:
    """For each of these regions, the nearest of them that it calls, with its share of their inclusive times."""
    seconds: dict[str, dict[str | None, float]] = defaultdict(lambda: defaultdict(float))  # by callee and caller
    for path, own, *_ in tree:
        kept = list(dict.fromkeys(name for name in path if name in among))
        if ALL_MPI in among and in_mpi(path[-1]):
            kept.append(ALL_MPI)
        for caller, callee in zip([None, *kept], kept, strict=False):
            seconds[callee][caller] += (own or 0.0) + 1e-15  # so that one without time has shares too
    shares: dict[str, dict[str, float]] = defaultdict(dict)
    for callee, by_caller in seconds.items():
        for caller, part in by_caller.items():
            shares[caller or ""][callee] = part / sum(by_caller.values())
    return shares
