"""The guarded search. Its next move is a pure function of the trials so far, so a saved history resumes it."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, permutations, product
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np

from simhpc.pics.points import ControlPoint, Value
from simhpc.pics.strategies import Line, fitted_minimum, promise, step
from simhpc.pics.surrogate import expected_gain
from simhpc.pics.walk import Advice

Place = tuple[float, ...]  # a configuration: each point's position
REPEATS = 4  # under noise, how often each contender for the best is measured
RIVAL = 1.25  # a configuration of another grain within this factor of the best gets a second look
BARELY = 1.05  # a move that ends within this factor of the best has only just failed
REACH, LARGEST_FAMILY = 2, 4  # how far points that set one grain move at once, and how many of them can
WIDE = 1.0  # a gap on a long range's scale, which is logarithmic, that could hide a minimum
SWEEPS = ("exhaustive", "random")


@dataclass(frozen=True)
class Trial:
    """One measurement, and the move that led to it."""

    settings: dict[str, Value]
    time: float  # seconds per step; infinite if the configuration failed
    move: str  # such as "decomp_away 0 -> 1"
    reason: str
    kind: str  # start, advice, climb, sweep, repeat
    origin: dict[str, Value]  # the configuration moved from
    advice: tuple[Advice, ...] = ()
    conditions: tuple[str, ...] = ()
    error: float | None = None  # the relative standard error of `time`, where several steps were timed
    proposals: dict[str, tuple[Value, str]] = field(default_factory=dict)  # by point: a formula's value and reason

    @property
    def solutions(self) -> list[str]:
        return [str(one) for one in self.advice]


class Move(NamedTuple):
    origin: Place
    to: Place
    kind: str
    reason: str


@dataclass(frozen=True)
class Rules:
    budget: int | None
    noise: float | None
    tolerance: float
    reversals: int
    random_trials: int
    seed: int


class Search:
    def __init__(
        self,
        points: Sequence[ControlPoint],
        allowed: Callable[[Place], bool],
        trials: Sequence[Trial],
        rules: Rules,
        spent: int,
    ) -> None:
        self.points, self.allowed, self.trials, self.rules = points, allowed, trials, rules
        self.left = math.inf if rules.budget is None else rules.budget - spent
        self.path = [(self.place(trial.origin), self.place(trial.settings)) for trial in trials]
        self.samples: dict[Place, list[float]] = {}
        self.advice: dict[Place, tuple[Advice, ...]] = {}
        self.proposals: dict[Place, dict[str, tuple[Value, str]]] = {}
        for (_, place), trial in zip(self.path, trials, strict=True):
            self.samples.setdefault(place, []).append(trial.time)
            self.advice[place], self.proposals[place] = trial.advice, trial.proposals
        self.time = {place: fmean(times) for place, times in self.samples.items()}
        self.start = self.path[0][1]
        self.fastest = min(self.time, key=self.time.__getitem__)
        self.noise = self._noise()
        self.margin = max(rules.tolerance, self.noise or 0.0)

    def place(self, settings: Mapping[str, Value]) -> Place:
        return tuple(point.position(settings[point.name]) for point in self.points)

    def _noise(self) -> float | None:
        """The relative standard deviation of one measurement: as given, or from repeats and timed steps."""
        if self.rules.noise is not None:
            return self.rules.noise
        squares = [trial.error**2 for trial in self.trials if trial.error is not None]
        for place, times in self.samples.items():
            if len(times) > 1 and math.isfinite(self.time[place]):
                squares += [variance(time / self.time[place] for time in times)] * (len(times) - 1)
        # A few repeats often understate the noise, so it is widened about as Student's t would.
        return math.sqrt(fmean(squares)) * (1 + 2 / len(squares)) if squares else None

    def doubt(self, one: Place, other: Place) -> float:
        """The standard error of the ratio of two configurations' times."""
        return (self.noise or 0.0) * math.sqrt(1 / len(self.samples[one]) + 1 / len(self.samples[other]))

    def coarseness(self, place: Place) -> float:
        return sum(point.coarseness(at) for point, at in zip(self.points, place, strict=True))

    def best(self) -> Place:
        """The fastest configuration; or a coarser one that ties; or the start, if noise could explain the gain."""
        limit = min(self.time[self.fastest] * (1 + self.rules.tolerance), self.time[self.start])
        tied = [place for place, time in self.time.items() if time <= limit]
        grains = {place: list(map(ControlPoint.coarseness, self.points, place)) for place in tied}
        best = max(tied, key=lambda place: (sum(grains[place]), grains[place], -self.time[place]))
        unproven = self.time[self.start] < self.time[best] * (1 + 3 * self.doubt(best, self.start))
        return self.start if unproven else best

    def next_move(self) -> Move | str:
        """The next trial, or why there is none."""
        if self.left <= 0:
            return f"the budget of {self.rules.budget} trials is spent"
        # Under noise, the last trials of a budget are better spent on making sure of the winner.
        if self.noise and self.left <= min(REPEATS, (self.rules.budget or 0) // 5) and (repeat := self._repeat()):
            return repeat
        stuck = f"{self.rules.reversals} moves in a row were slower"
        reason = stuck if self._reversals() >= self.rules.reversals else "no untried move is left"
        return next(self.untried(), None) or self._repeat() or reason

    def untried(self) -> Iterator[Move]:
        """The moves to configurations that are allowed and not yet measured, the most promising first."""
        stuck = self._reversals() >= self.rules.reversals
        seen = set(self.time)
        guarded = (
            self._proposed(),
            self._advised(),
            self._reshapings(),
            self._climbs(),
            self._from_twins(),
            self._other_valleys(),
            self._last_looks(),
            self._around_constraints(),
        )
        for move in chain(self._sweeps(), *(() if stuck else guarded)):
            if move.to not in seen and self.allowed(move.to) and (move.kind != "climb" or not self._uncalled(move)):
                seen.add(move.to)
                yield move

    def _uncalled(self, move: Move) -> bool:
        """Whether a move raises an effect that needs advice, and has none."""
        advised = {advice.effect for advice in self.advice[move.origin] if advice.direction > 0}
        return any(
            point.needs_advice and (to - origin) * point.direction > 0 and point.effect not in advised
            for point, origin, to in zip(self.points, move.origin, move.to, strict=True)
        )

    def _reversals(self) -> int:
        """How many moves were taken back since the best configuration was found."""
        found = next(at for at, (_, place) in enumerate(self.path) if place == self.fastest)
        limit = self.time[self.fastest] * (1 + self.margin)
        return sum(trial.kind in ("advice", "climb") and trial.time > limit for trial in self.trials[found + 1 :])

    def _came_from(self) -> Place:
        return next(origin for origin, to in self.path if to == self.fastest)

    def _with(self, changes: Mapping[int, float], origin: Place | None = None) -> Place:
        return tuple(changes.get(axis, at) for axis, at in enumerate(origin or self.fastest))

    def _axes(self) -> list[int]:
        return [axis for axis, point in enumerate(self.points) if point.ordered and point.strategy not in SWEEPS]

    def _line(self, axis: int) -> Line:
        here, best = self.fastest[axis], self.time[self.fastest]
        # What was measured beside a neighbour that ties holds here too, so a gain within the margin repeats nothing.
        twins = [
            place
            for place, time in self.time.items()
            if place[axis] == here and time <= best * (1 + self.margin) and len(_changed(place, self.fastest)) == 1
        ]
        times: dict[float, float] = {}
        for anchor in (*twins, self.fastest):
            for place, time in self.time.items():
                if _changed(place, anchor) == [axis]:
                    times[place[axis]] = max(best, time * best / self.time[anchor]) if best < math.inf else time
        moves = [1 if to[axis] > origin[axis] else -1 for origin, to in self.path if to[axis] != origin[axis]]
        visited = frozenset(place[axis] for place in self.time)
        # While nothing has run at all, any finite time stands in for the best, and every side stays open.
        return Line(self.points[axis], here, times | {here: min(best, 1e300)}, visited, moves, self.margin)

    def _step(self, axis: int, sign: int, advice: Advice | None = None) -> tuple[int, str] | None:
        """The strategy's step, or the nearest one that the constraints allow."""
        line = self._line(axis)
        if (chosen := step(line, sign, advice)) is None or self.allowed(self._with({axis: chosen[0]})):
            return chosen
        others = sorted(line.gap(sign), key=lambda at: abs(at - chosen[0]))
        return next(((at, "as far as allowed") for at in others if self.allowed(self._with({axis: at}))), None)

    def _failures(self, axis: int, sign: int) -> int:
        """How often going this way from here, or past here, has been slower."""
        here = self.fastest[axis]
        return sum(
            _changed(origin, to) == [axis]
            and (to[axis] - here) * sign > 0 >= (origin[axis] - here) * sign
            and self.time[to] >= self.time[origin]
            for origin, to in self.path
        )

    def _sweeps(self) -> Iterator[Move]:
        """Exhaustive and random points, which take no advice."""
        axes = [axis for axis, point in enumerate(self.points) if point.strategy == "exhaustive"]
        for positions in product(*(range(len(self.points[axis].grid)) for axis in axes)):
            yield Move(self.fastest, self._with(dict(zip(axes, positions, strict=True))), "sweep", "trying every value")
        axes = [axis for axis, point in enumerate(self.points) if point.strategy == "random"]
        drawn = sum(trial.reason == "a random draw" for trial in self.trials)
        if axes and drawn < self.rules.random_trials:
            rng = random.Random(f"{self.rules.seed} {drawn}")
            for _ in range(1000):
                draw = {axis: rng.randrange(len(self.points[axis].grid)) for axis in axes}
                yield Move(self.fastest, self._with(draw), "sweep", "a random draw")

    def _proposed(self) -> Iterator[Move]:
        """Values from formulas, unless a slower one lies on the way there."""
        for axis in self._axes():
            if proposal := self.proposals[self.fastest].get(self.points[axis].name):
                at = self.points[axis].position(proposal[0])
                if at in self._line(axis).gap(1 if at > self.fastest[axis] else -1):
                    yield Move(self.fastest, self._with({axis: at}), "advice", proposal[1])

    def _advised(self) -> Iterator[Move]:
        """Every advised point at once and then each alone, except where that way has been slower."""
        steps: dict[int, tuple[int, str]] = {}
        causes: dict[int, str] = {}
        for advice in self.advice[self.fastest]:
            for axis in self._axes():
                point = self.points[axis]
                sign = advice.direction * point.direction
                if point.effect != advice.effect or axis in steps or self._failures(axis, sign):
                    continue
                if point.name in self.proposals[self.fastest]:
                    continue
                if chosen := self._fitted(axis) or self._step(axis, sign, advice):
                    cause = f" ({', '.join(advice.because)})" if advice.because else ""
                    causes[axis] = f"{advice}{cause}"
                    steps[axis] = chosen[0], _joined(f"advised {advice}{cause}", chosen[1])
        # A doubtful point goes last and alone: carried along by a good move, it would take more trials to undo.
        sure = {axis: at for axis, (at, _) in steps.items() if not self.points[axis].needs_advice}
        together = len(sure) > 1 and self._blocked(self._with(sure))
        if len(sure) > 1 and not together:
            reasons = dict.fromkeys(causes[axis] for axis in sure)
            yield Move(self.fastest, self._with(sure), "advice", f"advised {' and '.join(reasons)}")
        for axis, (at, why) in sorted(steps.items(), key=lambda item: item[0] not in sure):
            yield Move(self.fastest, self._with({axis: at}), "advice", _joined(why, "alone" if together else ""))

    def _blocked(self, joint: Place) -> bool:
        """Whether moving several of these points this way has been slower already."""
        return any(
            len(axes := _changed(place, self.fastest)) > 1
            and all((place[axis] - self.fastest[axis]) * (joint[axis] - self.fastest[axis]) > 0 for axis in axes)
            for place in self.time
        )

    def _families(self) -> list[list[int]]:
        """Points that set the same grain, like the sides of a block."""
        axes: dict[str, list[int]] = {}
        for axis in self._axes():
            axes.setdefault(self.points[axis].effect, []).append(axis)
        return [family for effect, family in axes.items() if effect.startswith("GRAINSIZE") and len(family) > 1]

    def _reshapings(self) -> Iterator[Move]:
        """Moves of a whole family, to wherever nearby the trials so far promise a gain."""
        for family in self._families():
            places = [place for place in self.time if set(_changed(place, self.fastest)) <= set(family)]
            if math.isinf(self.time[self.fastest]) or len(family) > LARGEST_FAMILY:
                continue
            around = (
                range(max(round(at) - REACH, 0), min(round(at) + REACH + 1, len(self.points[axis].grid)))
                for axis in family
                for at in [self.fastest[axis]]
            )
            nearby = (self._with(dict(zip(family, positions, strict=True))) for positions in product(*around))
            if not (fresh := [place for place in nearby if place not in self.time]):
                continue
            signs = [self.points[axis].direction for axis in family]
            tried, candidates = (np.array(rows, float)[:, family] * signs for rows in (places, fresh))
            gains = expected_gain(tried, np.array([self.time[place] for place in places]), candidates).round(9)
            for at in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > self.margin)]:
                change = self.coarseness(fresh[at]) - self.coarseness(self.fastest)
                grain = "another shape" if not change else f"a {'coarser' if change > 0 else 'finer'} grain"
                yield Move(self.fastest, fresh[at], "climb", f"the trials so far favour {grain}")

    def _from_twins(self) -> Iterator[Move]:
        """A tie with another diagnosis has another bottleneck, so what barely failed on one may help the other."""
        best, own = self.time[self.fastest], set(map(str, self.advice[self.fastest]))
        for twin, time in self.time.items():
            apart = _changed(twin, self.fastest)
            if len(apart) != 1 or time > best * (1 + 2 * self.margin) or set(map(str, self.advice[twin])) == own:
                continue
            for (one, other), (place, measured) in product(permutations((twin, self.fastest)), self.time.items()):
                if len(moved := _changed(place, one)) == 1 and moved != apart and measured < best * BARELY:
                    to = self._with({moved[0]: place[moved[0]]}, other)
                    yield Move(other, to, "climb", "trying that move on a tie with another diagnosis")

    def _other_valleys(self) -> Iterator[Move]:
        """A close rival at quite another grain may lie beside a second minimum, as where blocks fit a cache."""
        for family, way in product(self._families(), (-1, 1)):
            for place in sorted(self.time, key=self.time.__getitem__):
                apart = way * (self.coarseness(place) - self.coarseness(self.fastest))
                close = self.time[place] < self.time[self.fastest] * RIVAL
                if close and apart >= 1 and set(_changed(place, self.fastest)) <= set(family):
                    axis = max(family, key=lambda axis: -way * self.points[axis].coarseness(place[axis]))
                    for at in self._line(axis).between(place[axis], None, way * self.points[axis].direction)[:2]:
                        yield Move(place, self._with({axis: at}, place), "climb", "a second minimum may lie beyond")
                    break

    def _around_constraints(self) -> Iterator[Move]:
        """Where a constraint bars a move, make it anyway, with the least change of another point that allows it."""
        for (axis, point), (other, partner) in permutations(enumerate(self.points), 2):
            nearby = range(math.ceil(self.fastest[axis] - 1), math.floor(self.fastest[axis] + 1) + 1)
            for at in nearby if point.ordered else range(len(point.grid)):
                if 0 <= at < len(point.grid) and not self.allowed(self._with({axis: at})):
                    ways = sorted(range(len(partner.grid)), key=lambda to: abs(to - self.fastest[other]))
                    if found := next(filter(self.allowed, (self._with({axis: at, other: to}) for to in ways)), None):
                        yield Move(self.fastest, found, "climb", f"{partner.name} gives way to satisfy a constraint")

    def _fitted(self, axis: int) -> tuple[int, str] | None:
        line = self._line(axis)
        at = fitted_minimum(line)
        if at is None or at in line.times or not self.allowed(self._with({axis: at})):
            return None
        return at, "jumping to the minimum of the fitted polynomial"

    def _climbs(self) -> Iterator[Move]:
        """Moves of one point on time alone, the most promising first."""
        came_from = self._came_from()
        ranked: list[tuple[tuple[float, ...], int, int, str]] = []
        for axis in self._axes():
            line, point = self._line(axis), self.points[axis]
            if proposal := self.proposals[self.fastest].get(point.name):
                # A formula's point moves on time alone only to find out how far short of its value to stop.
                sign = 1 if point.position(proposal[0]) > line.here else -1
                if point.position(proposal[0]) != line.here and (chosen := self._step(axis, sign)):
                    ranked.append(((2, 0), axis, chosen[0], "the formula's value was slower, so trying one nearer"))
                continue
            if fitted := self._fitted(axis):
                ranked.append(((-1,), axis, *fitted))
            for sign in (-1, 1):
                if not (chosen := self._step(axis, sign)):
                    continue
                hope, failures = promise(line, sign), self._failures(axis, sign)
                if not line.beyond(sign) and not failures and (line.here - came_from[axis]) * sign > 0:
                    tier, why = 0, "the last move this way helped"
                elif not any((at - line.here) * sign > 0 for at in line.visited):
                    tier, why = 1, "this way is untried"
                elif line.beyond(sign):
                    tier, why = 2, "a faster value may lie between two that were tried"
                elif self._hopeless(axis, sign):
                    continue
                else:
                    tier, why = 3, "checking again, as other points have moved"
                room = line.distance(len(point.grid) - 1 if sign > 0 else 0)
                ranked.append(((tier, -hope, failures, -room), axis, chosen[0], _joined(why, chosen[1])))
        for axis, point in enumerate(self.points):
            if not point.ordered and point.strategy not in SWEEPS:
                line = self._line(axis)
                fresh = [at for at in range(len(point.grid)) if at not in line.times]
                ranked += [((3 if at in line.visited else 1, 0), axis, at, "trying each choice") for at in fresh]
        for _, axis, at, why in sorted(ranked):
            yield Move(self.fastest, self._with({axis: at}), "climb", why)

    def _hopeless(self, axis: int, sign: int) -> bool:
        """Whether a step this way lost more than twice what the other points' moves have gained since."""
        here, best = self.fastest[axis], self.time[self.fastest]
        return any(
            self.time[beyond] * (best / self.time[anchor]) ** 2 > best * (1 + 3 * self.margin)
            for anchor in self.time
            if anchor[axis] == here and self.time[anchor] < math.inf
            if (beyond := self._with({axis: here + sign}, anchor)) in self.time
        )

    def _last_looks(self) -> Iterator[Move]:
        """What single steps from the fastest configuration miss: trades, plateaus and coarser ties."""
        proposed = self.proposals[self.fastest]
        lines = {axis: self._line(axis) for axis in self._axes() if self.points[axis].name not in proposed}
        for (one, a), (other, b) in permutations(lines.items(), 2):
            if a.point.effect == b.point.effect and a.point.effect.startswith("GRAINSIZE"):
                more, less = a.between(a.here, None, a.point.direction), b.between(b.here, None, -b.point.direction)
                if more and less:
                    reason = f"trading {a.point.name} against {b.point.name} at a like grain"
                    yield Move(self.fastest, self._with({one: more[0], other: less[0]}), "climb", reason)
        for (axis, line), sign in product(lines.items(), (-1, 1)):
            side = line.beyond(sign)
            if side and not line.short and line.distance(side[0]) > WIDE and line.excess(side[0]) <= 3 * self.margin:
                for at in [line.nearest(line.gap(sign), line.distance(side[0]) / 2)] if line.gap(sign) else ():
                    yield Move(self.fastest, self._with({axis: at}), "climb", "looking between two distant ties")
            if 0 < len(side) <= 2 and all(line.excess(at) <= self.margin for at in side):
                if any((at - side[-1]) * sign > 0 for at in line.visited):
                    continue
                rest = line.between(side[-1], None, sign)
                for at in rest[-1:] if line.point.strategy == "perf_guide" and not line.short else rest[:1]:
                    yield Move(self.fastest, self._with({axis: at}), "climb", "looking past a tie")
        best = self.best()
        for axis, line in lines.items():
            if best != self.fastest and line.short and line.point.effect.startswith("GRAINSIZE"):
                if best[axis] == line.here and self._hopeless(axis, line.point.direction):
                    continue
                for at in line.between(best[axis], None, line.point.direction)[:1]:
                    yield Move(best, self._with({axis: at}, best), "climb", "a coarser grain may tie")

    def _repeat(self) -> Move | None:
        """Under noise, measure again whatever could still be the fastest."""
        fastest = self.fastest
        if len(self.time) == 1 or math.isinf(self.time[fastest]):
            return None
        # One repeat shows whether there is noise; it takes a few to say how much.
        rough = self.rules.noise is None and len(self.trials) - len(self.time) < 3
        if self.noise is None or (self.noise and rough and all(trial.error is None for trial in self.trials)):
            return Move(fastest, fastest, "repeat", "measuring the noise")
        if self.noise < self.rules.tolerance / 4 or not self.noise:
            return None
        start, count = self.start, {place: len(times) for place, times in self.samples.items()}
        if self.trials[0].move == "restart" and count[start] == 1:
            return Move(start, start, "repeat", "the drift may have passed")
        close = [p for p, time in self.time.items() if time < self.time[fastest] * (1 + 1.5 * self.doubt(p, fastest))]
        unsure = [place for place in close if count[place] < (REPEATS if close[1:] else 2)]
        if unsure and len(self.trials) - len(count) < REPEATS * (1 + len(self.points)):
            place = min(unsure, key=lambda place: self.time[place] * (1 - self.doubt(place, place)))
            return Move(place, place, "repeat", "noise could have decided the ranking")
        place = min(fastest, start, key=count.__getitem__)
        worthwhile = self.time[start] > self.time[fastest] * (1 + self.rules.tolerance)
        if worthwhile and self.best() == start and count[place] < 2 * REPEATS:
            return Move(place, place, "repeat", "noise could explain the gain over the start")
        return None


def _changed(one: Place, other: Place) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(one, other, strict=True)) if a != b]


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
