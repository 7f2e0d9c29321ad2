"""What can be steered in a case, and what a runtime measures of one configuration."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from simhpc.case import Case, lower_keys
from simhpc.errors import InputError, check_known
from simhpc.pics import ControlPoint, Groups, Problem, Summary, balancing_period, summarize
from simhpc.pics.protocol import Constraint
from simhpc.results.namd import POINT_OF
from simhpc.runtime.profile import Balancing, Profile
from simhpc.studies.run.observe import time_shares
from simhpc.studies.run.usage import usage_of
from simhpc.studies.steer.ppn import by_build, ppn_points, with_ppn

Points = dict[str, Any]  # a value for each control point
Strategy = str | Mapping[str, str] | None  # for all points, or by name, where "*" is all the others


class TrialMeasurement(NamedTuple):
    step_s: float
    shares: dict[str, float]
    summary: Summary
    balancing: Balancing | None
    shortcuts: tuple[str, ...]


@dataclass(frozen=True)
class Space:
    case: Case  # as it starts
    points: tuple[ControlPoint, ...]  # those that are not pinned
    constraints: tuple[Constraint, ...]
    in_flight: frozenset[str]  # the points that a running program can change
    moves_ppn: bool = False  # as `ppn_points` offers it, and with it the number of PEs

    def at(self, values: Mapping[str, Any]) -> Case:
        """The case with these values. A start that is off its grid, like "auto", stays as it was given."""
        moved = [point for point in self.points if values[point.name] != point.start or point.start in point.grid]
        layout = with_ppn(self.case, values["ppn"]) if self.moves_ppn else {}
        return self.case.changed({point.name: values[point.name] for point in moved} | layout)

    def by_build(self) -> list["Space"]:
        """The parts that are searched one after the other, so that each build of Charm++ gets its own best."""
        if not self.moves_ppn:
            return [self]
        ppn, *others = self.points
        return [replace(self, points=(point, *others)) for point in by_build(ppn)]

    def starting_from(self, values: Mapping[str, Any]) -> "Space":
        """This build's space, from the best `values` of another."""
        ppn, *others = self.points
        moved = (replace(one, start=values[one.name]) if values[one.name] in one.grid else one for one in others)
        return replace(self, points=(ppn, *moved))

    def problem(self, budget: int | None = None) -> Problem:
        return Problem(self.points, self.constraints, budget, self.case.seed, noise=0)

    @property
    def watches_links(self) -> bool:
        return any(point.effect == "COMPRESSION" for point in self.points)

    def measure(self, case: Case, profile: Profile, groups: Groups | None = None) -> TrialMeasurement:
        return measure_trial(case, profile, groups and replace(groups, pes=case.cores), self.watches_links)

    def changes_in_flight(self, running: Mapping[str, Any], asked: Mapping[str, Any]) -> bool:
        return all(name in self.in_flight for name in asked if asked[name] != running[name])

    def proposals(self, values: Mapping[str, Any], measured: TrialMeasurement) -> dict[str, tuple[Any, str]]:
        """What the period rule calls for. A period is a count that balances less often as it grows."""
        if not (balancing := measured.balancing):
            return {}
        return {
            point.name: balancing_period(values[point.name], balancing.cost, balancing.step_times, at=balancing.at)
            for point in self.points
            if (point.effect, point.direction) == ("LDBFREQUENCY", -1)
            and point.strategy != "perf_direct"
            and all(isinstance(value, int) for value in (point.start, *point.grid))
        }


def measure_trial(
    case: Case, profile: Profile, groups: Groups | None = None, watch_links: bool = False
) -> TrialMeasurement:
    if not profile.step_s > 0:
        raise InputError(f"a step of {case.workload.name} takes no time, so there is nothing to steer")
    window, usage = profile.window, usage_of(profile, case.allocation)
    if watch_links:
        window = replace(window, link_busy=np.multiply(window.wall, usage.share("link")))
    summary = usage.added_to(groups.summary(window) if groups and groups.measured < groups.pes else summarize(window))
    return TrialMeasurement(profile.step_s, time_shares(profile), summary, profile.balancing, profile.shortcuts)


def starting_settings(
    settings: Mapping[str, Any] | None, fix: Mapping[str, Any] | None, added: Sequence[ControlPoint] = ()
) -> tuple[Points, Points]:
    """All that is given, and the part of it that is pinned. An `added` point gives its start, if nothing else does."""
    if not (isinstance(added, Sequence) and all(isinstance(point, ControlPoint) for point in added)):
        raise InputError(f"points must be a list of simhpc.ControlPoint, not {added!r:.60}")
    given, fixed = lower_keys(settings), lower_keys(fix)
    for key in given.keys() & fixed.keys():
        if str(given[key]) != str(fixed[key]):
            raise InputError(f"{key} is set to {given[key]} but fixed at {fixed[key]}; keep one")
    return {point.name: point.start for point in added} | given | fixed, fixed


def held_points(case: Case, strategy: Strategy) -> list[str]:
    """The optional control points that stay off, as the user has neither turned them on nor given them a strategy."""
    named = {} if isinstance(strategy, str) else lower_keys(strategy)
    return [name for name in case.workload.optional_points if name not in named and not getattr(case.settings, name)]


def make_space(
    case: Case, fixed: Collection[str], strategy: Strategy = None, added: Sequence[ControlPoint] = ()
) -> Space:
    """The `added` points come after the workload's own, and replace those of their names."""
    app, name = case.workload.app, case.workload.name
    current = case.placement.model_dump(include=set(case.workload.placement_keys), exclude_none=True) | case.resolved()
    replaced = {point.name for point in added}
    own = _declared(case, "control_points", app.control_points)
    points = [point for point in own if getattr(point, "name", "") not in replaced] + list(added)
    layout = [] if any(getattr(point, "name", "") == "ppn" for point in points) else ppn_points(case)
    current = {point.name: point.start for point in layout} | current
    points = layout + points
    if not points:
        raise InputError(f"{name} has no control points to steer; `simhpc run` prints its diagnosis")
    for point in points:
        if not isinstance(point, ControlPoint):
            raise InputError(f"{name}: control_points must give a list of simhpc.pics.ControlPoint, not {point!r:.60}")
        if point.name not in current:
            raise InputError(
                f"{name}: the control point {point.name!r} names no setting, so moving it would change nothing; "
                f"add it to SETTINGS, or use one of {', '.join(current)}"
            )
    check_known("setting in IN_FLIGHT", app.in_flight, current, name)

    strategies = {"*": strategy} if isinstance(strategy, str) else lower_keys(strategy)
    check_known("control point", strategies.keys() - {"*"}, [point.name for point in points], "--strategy")
    pinned = {*fixed, *(POINT_OF[name] for name in fixed if name in POINT_OF)}
    free = tuple(
        replace(
            point, start=current[point.name], strategy=strategies.get(point.name, strategies.get("*", point.strategy))
        )
        for point in points
        if point.name not in pinned
    )
    constraints = tuple(_with_pinned(case, current, holds) for holds in _declared(case, "constraints", app.constraints))
    return Space(case, free, constraints, app.in_flight, moves_ppn=bool(layout) and "ppn" not in pinned)


def _declared(case: Case, name: str, declare: Callable[[Any, int], Iterable[Any]] | None) -> list[Any]:
    if declare is None:
        return []
    try:
        with case.workload.app.blame():
            return list(declare(case.settings, case.cores))
    except TypeError as error:
        raise InputError(
            f"{case.workload.name}: define {name}(settings, pes), which returns a list ({error})"
        ) from None


def _with_pinned(case: Case, current: Mapping[str, Any], holds: Constraint) -> Constraint:
    """The constraint as a function of the free control points alone."""
    if not callable(holds):
        raise InputError(f"{case.workload.name}: a constraint must be a function of a dict of settings, not {holds!r}")

    def allowed(values: Mapping[str, Any]) -> bool:
        with case.workload.app.blame():
            return bool(holds({**current, **values}))

    return allowed
