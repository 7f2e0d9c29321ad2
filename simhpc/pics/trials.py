"""The tuner's trials, and what they say so far: each configuration's time, the noise, and which one is best."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance

from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.strategies import LineSamples
from simhpc.pics.walk import Advice

Configuration = tuple[float, ...]  # each control point's position on its grid; a point's index here is its axis


@dataclass(frozen=True)
class Trial:
    """One measurement, and the move that led to it."""

    settings: dict[str, Value]
    time: float  # seconds per step; infinite if the configuration failed
    move: str  # such as "decomp_away 0 -> 1"
    reason: str
    kind: str  # start, sweep, proposal, advice, model, climb, repeat
    origin: dict[str, Value]  # the configuration moved from
    advice: tuple[Advice, ...] = ()
    conditions: tuple[str, ...] = ()
    error: float | None = None  # the relative standard error of `time`, where several steps were timed
    proposals: dict[str, tuple[Value, str]] = field(default_factory=dict)  # by point: a formula's value and reason


@dataclass(frozen=True)
class Rules:
    """The options of `Tuner`, which explains them."""

    budget: int | None
    noise: float | None
    tolerance: float
    reversals: int
    random_trials: int
    seed: int


def changed_axes(first: Configuration, second: Configuration) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(first, second, strict=True)) if a != b]


def moved(origin: Configuration, positions: Mapping[int, float]) -> Configuration:
    """`origin` with new positions on some axes."""
    return tuple(positions.get(axis, position) for axis, position in enumerate(origin))


class SearchState:
    """The trials since the search last opened, by configuration. `spent` counts the earlier trials too."""

    def __init__(
        self,
        points: Sequence[ControlPoint],
        allowed: Callable[[Configuration], bool],
        trials: Sequence[Trial],
        rules: Rules,
        spent: int,
    ) -> None:
        self.points, self.allowed, self.trials, self.rules = points, allowed, trials, rules
        self.trials_left = math.inf if rules.budget is None else rules.budget - spent
        self.origins = [self._configuration(trial.origin) for trial in trials]
        self.tried = [self._configuration(trial.settings) for trial in trials]
        self.latest = dict(zip(self.tried, trials, strict=True))
        self.samples: dict[Configuration, list[float]] = {}
        for config, trial in zip(self.tried, trials, strict=True):
            self.samples.setdefault(config, []).append(trial.time)
        self.time = {config: fmean(times) for config, times in self.samples.items()}
        self.start = self.tried[0]
        self.fastest = min(self.time, key=self.time.__getitem__)
        self.least_time = self.time[self.fastest]
        self.noise = self._noise()
        self.margin = max(rules.tolerance, self.noise or 0.0)  # relative differences within this are ties

    def _configuration(self, settings: Mapping[str, Value]) -> Configuration:
        return tuple(point.position(settings[point.name]) for point in self.points)

    def _noise(self) -> float | None:
        """The relative standard deviation of one measurement: as given, or from repeats and timed steps."""
        if self.rules.noise is not None:
            return self.rules.noise
        squares = [trial.error**2 for trial in self.trials if trial.error is not None]
        for config, times in self.samples.items():
            if len(times) > 1 and math.isfinite(self.time[config]):
                squares += [variance(time / self.time[config] for time in times)] * (len(times) - 1)
        # A few repeats often understate the noise, so it is widened about as Student's t would.
        return math.sqrt(fmean(squares)) * (1 + 2 / len(squares)) if squares else None

    def standard_error(self, first: Configuration, second: Configuration) -> float:
        """The standard error of the ratio of two configurations' times."""
        return (self.noise or 0.0) * math.sqrt(1 / len(self.samples[first]) + 1 / len(self.samples[second]))

    def coarseness(self, config: Configuration) -> float:
        return sum(map(ControlPoint.coarseness, self.points, config))

    def best(self) -> Configuration:
        """The fastest configuration; or a coarser one that ties; or the start, if noise could explain the gain."""
        limit = min(self.least_time * (1 + self.rules.tolerance), self.time[self.start])
        tied = [config for config, time in self.time.items() if time <= limit]
        grains = {config: list(map(ControlPoint.coarseness, self.points, config)) for config in tied}
        best = max(tied, key=lambda config: (sum(grains[config]), grains[config], -self.time[config]))
        unproven = self.time[self.start] < self.time[best] * (1 + 3 * self.standard_error(best, self.start))
        return self.start if unproven else best

    def slower_moves(self) -> list[Trial]:
        moves = zip(self.trials, self.origins, self.tried, strict=True)
        return [trial for trial, origin, to in moves if self.time[to] > self.time[origin]]

    def since_last_gain(self) -> Sequence[Trial]:
        """The trials after the first one that ties with the fastest."""
        limit = self.least_time * (1 + self.margin)
        return self.trials[next(index for index, config in enumerate(self.tried) if self.time[config] <= limit) + 1 :]

    def line(self, axis: int) -> LineSamples:
        """What is known along one axis through the fastest configuration."""
        here, least = self.fastest[axis], self.least_time
        times = {
            config[axis]: time for config, time in self.time.items() if changed_axes(config, self.fastest) == [axis]
        }
        # While nothing has run at all, any finite time stands in for the best, and every side stays open.
        times[here] = min(least, 1e300)
        shifts = [to[axis] - origin[axis] for origin, to in zip(self.origins, self.tried, strict=True)]
        directions = [1 if shift > 0 else -1 for shift in shifts if shift]
        visited = frozenset(config[axis] for config in self.time)
        return LineSamples(self.points[axis], here, times, visited, directions, self.margin)
