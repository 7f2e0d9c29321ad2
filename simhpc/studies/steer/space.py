"""What can be steered in a case, and what a runtime measures of one configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from simhpc.case import Case
from simhpc.errors import InputError, unknown
from simhpc.pics import RECORD_BYTES, ControlPoint, Groups, Summary, balancing_period, summarize
from simhpc.pics.tuner import Constraint
from simhpc.program.graph import PICOSECONDS
from simhpc.program.objects import Chares, Program
from simhpc.runtime.charm import Runtime
from simhpc.runtime.profile import Balancing, Profile
from simhpc.studies.run import shares
from simhpc.studies.run.observe import link_loads

DECISION_BYTES = 64

Points = dict[str, Any]  # a value for each control point
Strategy = str | Mapping[str, str] | None  # for all points, or by name, where "*" is all the others


class Measured(NamedTuple):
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

    def at(self, values: Mapping[str, Any]) -> Case:
        """The case with these values. A start that is off its grid, like "auto", stays as it was given."""
        moved = [point for point in self.points if values[point.name] != point.start or point.start in point.grid]
        return self.case.changed({point.name: values[point.name] for point in moved})

    def measure(self, profile: Profile, groups: Groups | None = None) -> Measured:
        if not profile.step_s > 0:
            raise InputError(f"a step of {self.case.workload.name} takes no time, so there is nothing to steer")
        window, allocation = profile.window, self.case.allocation
        # Reading the links' counters means routing every message again, and only compression depends on them.
        if any(point.effect == "COMPRESSION" for point in self.points):
            carrying = (
                link_loads(profile.graph, allocation)[0].max(initial=0) / allocation.machine.network.link_bandwidth
            )
            window = replace(window, link_busy=np.multiply(window.wall, carrying * PICOSECONDS / profile.outcome.end))
        summary = groups.summary(window) if groups and groups.measured < groups.pes else summarize(window)
        return Measured(profile.step_s, shares(profile), summary, profile.balancing, profile.shortcuts)

    def proposals(self, values: Mapping[str, Any], measured: Measured) -> dict[str, tuple[Any, str]]:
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


def starting_settings(settings: Mapping[str, Any] | None, fix: Mapping[str, Any] | None) -> tuple[Points, Points]:
    """All that is given, and the part of it that is pinned."""
    given, fixed = ({key.strip().lower(): value for key, value in (one or {}).items()} for one in (settings, fix))
    for key in given.keys() & fixed.keys():
        if str(given[key]) != str(fixed[key]):
            raise InputError(f"{key} is set to {given[key]} but fixed at {fixed[key]}; keep one")
    return given | fixed, fixed


def make_space(case: Case, fixed: Mapping[str, Any], strategy: Strategy = None) -> Space:
    app, name, current = case.workload.app, case.workload.name, case.resolved()
    points = _declared(case, "control_points")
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
    names = [point.name for point in points]
    declared = getattr(app, "IN_FLIGHT", ())
    in_flight = frozenset([declared] if isinstance(declared, str) else declared)
    for key in in_flight - current.keys():
        raise unknown("setting in IN_FLIGHT", key, current, name)

    chosen = {"*": strategy} if isinstance(strategy, str) else {k.lower(): v for k, v in (strategy or {}).items()}
    for key in chosen.keys() - {"*", *names}:
        raise unknown("control point", key, names, "--strategy")
    free = tuple(
        replace(point, start=current[point.name], strategy=chosen.get(point.name, chosen.get("*", point.strategy)))
        for point in points
        if point.name not in fixed
    )
    constraints = tuple(_with_pinned(case, current, holds) for holds in _declared(case, "constraints"))
    return Space(case, free, constraints, in_flight)


def _declared(case: Case, name: str) -> Sequence[Any]:
    declare: Any = getattr(case.workload.app, name, lambda settings, pes: [])
    try:
        with case.workload.blame():
            return list(declare(case.settings, case.cores))
    except TypeError as error:
        raise InputError(
            f"{case.workload.name}: define {name}(settings, pes), which returns a list ({error})"
        ) from None


def _with_pinned(case: Case, current: Mapping[str, Any], holds: Constraint) -> Constraint:
    if not callable(holds):
        raise InputError(f"{case.workload.name}: a constraint must be a function of a dict of settings, not {holds!r}")

    def allowed(values: Mapping[str, Any]) -> bool:
        with case.workload.blame():
            return bool(holds({**current, **values}))

    return allowed


def decision_seconds(case: Case, groups: Groups) -> float:
    """The simulated time for which all PEs wait while records are merged and a decision comes back.

    Each measured group merges up its binary tree, and the groups' roots send their records straight to PE 0.
    """
    parents = np.maximum(groups.parents(), 0)

    def build(program: Program) -> None:
        agents = Chares("PICS", np.arange(groups.pes, dtype=np.int32))
        merge, resume = (
            program.entry(agents, "merge", owner=np.arange(groups.measured)),
            program.entry(agents, "resume"),
        )
        if groups.measured > 1:
            program.send(merge, merge, np.arange(1, groups.measured), parents[1:], nbytes=RECORD_BYTES)
        program.multicast(merge, resume, nbytes=DECISION_BYTES)

    return Runtime(case.job()).run(build, 1, timed=False).seconds
