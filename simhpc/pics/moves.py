"""The kinds of move that the search tries. Each yields its candidates, the most promising first.

The search skips those that are measured already or break a constraint. A `sign` is +1 up a point's grid, or -1 down.
"""

import math
import random
from collections.abc import Iterator, Mapping
from itertools import permutations, product
from typing import NamedTuple

from simhpc.pics.points import ControlPoint
from simhpc.pics.strategies import Stride, fitted_minimum, stride
from simhpc.pics.surrogate import expected_gains
from simhpc.pics.trials import Configuration, SearchState, moved
from simhpc.pics.walk import Advice

SWEEPS = ("exhaustive", "random")
MODELLED = ("perf_guide", "scan")  # the strategies whose points the surrogate may move
WORTH_A_TRIAL = 0.02  # the share of the time that the surrogate must expect a move among one or two points to save


class Move(NamedTuple):
    origin: Configuration
    to: Configuration
    kind: str
    reason: str


def _move(origin: Configuration, positions: Mapping[int, float], reason: str, kind: str = "climb") -> Move:
    return Move(origin, moved(origin, positions), kind, reason)


def sweeps(state: SearchState) -> Iterator[Move]:
    """Exhaustive and random points, and the first pass over those that are scanned. They take no advice."""
    fastest = state.fastest
    for axis, point in enumerate(state.points):
        if point.strategy == "scan":
            for position in sorted(set(range(len(point.grid))) - {config[axis] for config in state.time}):
                yield _move(fastest, {axis: position}, "trying every value once", "sweep")
    sizes = {axis: len(point.grid) for axis, point in enumerate(state.points) if point.strategy == "exhaustive"}
    for positions in product(*map(range, sizes.values())):
        yield _move(fastest, dict(zip(sizes, positions, strict=True)), "trying every value", "sweep")
    sizes = {axis: len(point.grid) for axis, point in enumerate(state.points) if point.strategy == "random"}
    drawn = sum(trial.reason == "a random draw" for trial in state.trials)
    if sizes and drawn < state.rules.random_trials:
        rng = random.Random(f"{state.rules.seed} {drawn}")
        for _ in range(1000):
            draw = {axis: rng.randrange(size) for axis, size in sizes.items()}
            yield _move(fastest, draw, "a random draw", "sweep")


def proposed(state: SearchState) -> Iterator[Move]:
    """Values from formulas, unless a slower one lies on the way there."""
    for axis in _ordered_axes(state):
        if proposal := state.latest[state.fastest].proposals.get(state.points[axis].name):
            value, reason = proposal
            position = state.points[axis].position(value)
            if position in state.line(axis).gap(1 if position > state.fastest[axis] else -1):
                yield _move(state.fastest, {axis: position}, reason, "proposal")


def advised(state: SearchState) -> Iterator[Move]:
    """Every advised point at once, until that has been slower. From then on, advice only tilts the other moves."""
    if any(trial.kind == "advice" for trial in state.slower_moves()):
        return
    strides: dict[int, Stride] = {}
    causes: list[str] = []
    for advice, axis in product(state.latest[state.fastest].advice, _ordered_axes(state)):
        point = state.points[axis]
        # A point that needs advice waits: carried along by a good move, it would take more trials to undo.
        if point.effect != advice.effect or point.needs_advice or axis in strides:
            continue
        sign = advice.direction * point.direction
        if chosen := _fitted_stride(state, axis) or _allowed_stride(state, axis, sign, advice):
            strides[axis] = chosen
            causes.append(_cause(advice))
    if strides:
        how = next(iter(strides.values())).how if len(strides) == 1 else ""
        reason = _joined(f"advised {' and '.join(dict.fromkeys(causes))}", how)
        yield _move(state.fastest, {axis: chosen.position for axis, chosen in strides.items()}, reason, "advice")


def modelled(state: SearchState) -> Iterator[Move]:
    """Moves of any points at once, to wherever the surrogate expects enough of a gain."""
    axes = [
        axis
        for axis, point in enumerate(state.points)
        if point.strategy in MODELLED and len(point.grid) > 1 and not point.needs_advice
    ]
    fruitless = sum(trial.kind == "model" for trial in state.since_last_gain())
    if not axes or math.isinf(state.least_time) or fruitless >= state.rules.reversals:
        return
    # Among more points, the chance of a gain is spread over many more configurations.
    least = WORTH_A_TRIAL * (2 / max(len(axes), 2)) ** 3
    if state.noise:  # a few more moves then cost little beside the repeats
        least /= 2
    for config, gain in expected_gains(state, axes):
        if gain <= least:
            return
        yield Move(state.fastest, config, "model", f"a model of the trials so far expects a gain of {gain:.1%}")


class _Climb(NamedTuple):
    rank: int  # one of the following; the lowest is tried first
    axis: int
    position: int
    reason: str


_FITTED, _ADVISED, _ONWARD, _UNTRIED, _BETWEEN, _AGAIN = range(6)


def climbs(state: SearchState) -> Iterator[Move]:
    """Each point alone, both ways and by its strategy's strides, whatever the advice and the surrogate say."""
    found = [climb for axis in _ordered_axes(state) for climb in _climbs_along(state, axis)]
    for axis, point in enumerate(state.points):
        if not point.ordered and point.strategy not in SWEEPS:
            found += [
                _Climb(_UNTRIED, axis, position, "trying each choice")
                for position in range(len(point.grid))
                if not _lacks_advice(state, point, 1 if position > state.fastest[axis] else -1)
            ]
    for climb in sorted(found, key=lambda climb: (state.points[climb.axis].needs_advice, climb)):
        yield _move(state.fastest, {climb.axis: climb.position}, climb.reason)


def _climbs_along(state: SearchState, axis: int) -> Iterator[_Climb]:
    line, point = state.line(axis), state.points[axis]
    if fitted := _fitted_stride(state, axis):
        yield _Climb(_FITTED, axis, *fitted)
    came_from = state.origins[state.tried.index(state.fastest)]
    for sign in (-1, 1):
        advice = _advice_for(state, point, sign)
        if _lacks_advice(state, point, sign) or not (chosen := _allowed_stride(state, axis, sign)):
            continue
        if line.beyond(sign):
            rank, why = _BETWEEN, "a faster value may lie between two that were tried"
        elif advice:
            rank, why = _ADVISED, f"advised {_cause(advice)}"
        elif (line.here - came_from[axis]) * sign > 0:
            rank, why = _ONWARD, "the last move this way helped"
        elif not line.visited_past(line.here, sign):
            rank, why = _UNTRIED, "this way is untried"
        elif _hopeless(state, axis, sign):
            continue
        else:
            rank, why = _AGAIN, "checking again, as other points have moved"
        yield _Climb(rank, axis, chosen.position, _joined(why, chosen.how))


def around_constraints(state: SearchState) -> Iterator[Move]:
    """Where a constraint bars a move, make it anyway, with the least change of another point that allows it."""
    fastest = state.fastest
    for (axis, point), (other, partner) in permutations(enumerate(state.points), 2):
        nearby = range(math.ceil(fastest[axis] - 1), math.floor(fastest[axis] + 1) + 1)
        for position in nearby if point.ordered else range(len(point.grid)):
            barred = moved(fastest, {axis: position})
            if 0 <= position < len(point.grid) and not state.allowed(barred):
                nearest_first = sorted(range(len(partner.grid)), key=lambda to: abs(to - fastest[other]))
                repairs = (moved(barred, {other: to}) for to in nearest_first)
                if repaired := next(filter(state.allowed, repairs), None):
                    yield Move(fastest, repaired, "climb", f"{partner.name} gives way to satisfy a constraint")


def _ordered_axes(state: SearchState) -> list[int]:
    return [axis for axis, point in enumerate(state.points) if point.ordered and point.strategy not in SWEEPS]


def _advice_for(state: SearchState, point: ControlPoint, sign: int) -> Advice | None:
    """That of the fastest configuration, if it calls for a move of the point this way."""
    wanted = point.effect, sign * point.direction
    return next((one for one in state.latest[state.fastest].advice if (one.effect, one.direction) == wanted), None)


def _lacks_advice(state: SearchState, point: ControlPoint, sign: int) -> bool:
    return point.needs_advice and sign == point.direction and not _advice_for(state, point, sign)


def _cause(advice: Advice) -> str:
    return f"{advice} ({', '.join(advice.because)})" if advice.because else str(advice)


def _allowed_stride(state: SearchState, axis: int, sign: int, advice: Advice | None = None) -> Stride | None:
    """The strategy's stride, or the nearest one that the constraints allow."""
    line = state.line(axis)
    chosen = stride(line, sign, advice)
    if chosen is None or state.allowed(moved(state.fastest, {axis: chosen.position})):
        return chosen
    for position in sorted(line.gap(sign), key=lambda position: abs(position - chosen.position)):
        if state.allowed(moved(state.fastest, {axis: position})):
            return Stride(position, "as far as allowed")
    return None


def _fitted_stride(state: SearchState, axis: int) -> Stride | None:
    line = state.line(axis)
    position = fitted_minimum(line)
    if position is None or position in line.times or not state.allowed(moved(state.fastest, {axis: position})):
        return None
    return Stride(position, "jumping to the minimum of the fitted polynomial")


def _hopeless(state: SearchState, axis: int, sign: int) -> bool:
    """Whether a step this way lost more than twice what the other points' moves have gained since."""
    here, least = state.fastest[axis], state.least_time
    return any(
        state.time[beyond] * (least / time) ** 2 > least * (1 + 3 * state.margin)
        for anchor, time in state.time.items()
        if anchor[axis] == here and time < math.inf and (beyond := moved(anchor, {axis: here + sign})) in state.time
    )


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
