"""The search: which configuration to measure next, and when to stop.

Moves start from the fastest configuration so far, so one that measures slower is taken back. Advice only decides what
is tried first. The next move depends on nothing but the trials, so a saved history resumes the search.
"""

import math
from collections.abc import Iterator

from simhpc.pics import moves
from simhpc.pics.moves import Move
from simhpc.pics.protocol import budget_spent
from simhpc.pics.trials import SearchState

REPEATS = 4  # under noise, how often each contender for the best is measured

# In the order in which they are tried, after the sweeps.
LOCAL_MOVES = (moves.proposed, moves.advised, moves.modelled, moves.climbs, moves.around_constraints)
# A single point keeps to its strategy's strides, and the surrogate then looks for what they have stepped over.
SINGLE_POINT_MOVES = (moves.proposed, moves.advised, moves.climbs, moves.modelled)


def next_move(state: SearchState) -> Move | str:
    """The next trial, or why there is none."""
    if state.trials_left <= 0:
        return budget_spent(state.rules.budget or 0)
    # Under noise, the last trials of a budget are better spent on making sure of the winner.
    reserve = min(REPEATS, (state.rules.budget or 0) // 5)
    if state.noise != 0 and state.trials_left <= reserve and (repeat := _repeat(state)):
        return repeat
    if move := next(untried_moves(state), None) or _repeat(state):
        return move
    return f"{state.rules.reversals} moves in a row were slower" if _stalled(state) else "no untried move is left"


def untried_moves(state: SearchState) -> Iterator[Move]:
    """The moves to configurations that are allowed and not yet measured, the most promising first."""
    seen = set(state.time)
    local = LOCAL_MOVES if len(state.points) > 1 else SINGLE_POINT_MOVES
    for generate in [moves.sweeps] if _stalled(state) else [moves.sweeps, *local]:
        for move in generate(state):
            if move.to not in seen and state.allowed(move.to):
                seen.add(move.to)
                yield move


def _stalled(state: SearchState) -> bool:
    """Whether too many moves were taken back since the last gain. The surrogate's count against itself alone."""
    limit = state.least_time * (1 + state.margin)
    moved = (trial for trial in state.since_last_gain() if trial.kind in ("proposal", "advice", "climb"))
    return sum(trial.time > limit for trial in moved) >= state.rules.reversals


def _repeat(state: SearchState) -> Move | None:
    """Under noise, measure again whatever could still be the fastest."""
    fastest, start, time, rules = state.fastest, state.start, state.time, state.rules
    if len(time) == 1 or math.isinf(state.least_time):
        return None
    counts = {config: len(times) for config, times in state.samples.items()}
    repeats = len(state.trials) - len(time)

    # One repeat shows whether there is noise; it takes a few to say how much.
    few_samples = rules.noise is None and repeats < 3 and all(trial.error is None for trial in state.trials)
    if state.noise is None or (state.noise and few_samples):
        return Move(fastest, fastest, "repeat", "measuring the noise")
    if not state.noise or state.noise < rules.tolerance / 4:
        return None
    if state.trials[0].move == "restart" and counts[start] == 1:
        return Move(start, start, "repeat", "the drift may have passed")

    contenders = [
        config for config in time if time[config] < state.least_time * (1 + 1.5 * state.standard_error(config, fastest))
    ]
    wanted = REPEATS if len(contenders) > 1 else 2
    unsure = [config for config in contenders if counts[config] < wanted]
    if unsure and repeats < REPEATS * (1 + len(state.points)):
        config = min(unsure, key=lambda config: time[config] * (1 - state.standard_error(config, config)))
        return Move(config, config, "repeat", "noise could have decided the ranking")

    config = min(fastest, start, key=counts.__getitem__)
    worthwhile = time[start] > state.least_time * (1 + rules.tolerance)
    if worthwhile and state.best() == start and counts[config] < 2 * REPEATS:
        return Move(config, config, "repeat", "noise could explain the gain over the start")
    return None
