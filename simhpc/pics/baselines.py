"""Tuners that ignore the diagnosis, to compare others with. They also show how to write one."""

import math
import random
from typing import Any

from simhpc.errors import InputError
from simhpc.pics.protocol import Decision, Outcome, Problem, Values

MAX_DRAWS = 1000  # in a row that bring nothing new, before a tuner takes the space to be used up


class RandomSearch:
    """Draws configurations evenly, and none twice."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rng = problem, random.Random(problem.seed)
        self.tried: list[Values] = []

    def decide(self, outcome: Outcome) -> Decision:
        self.tried.append(outcome.values)
        for _ in range(MAX_DRAWS):
            values = {point.name: self.rng.choice(point.grid) for point in self.problem.points}
            if values not in self.tried and self.problem.allows(values):
                return Decision(values, "a random draw")
        return Decision(None, "the draws bring nothing new")


class OptunaSearch:
    """Asks an Optuna sampler, by default TPE. What it repeats, or a constraint bars, is answered without a trial."""

    MAX_REPEATS = 30  # in a row; each costs the sampler milliseconds

    def __init__(self, problem: Problem, sampler: Any = None) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError("it needs Optuna; install it with `pip install optuna`") from None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.problem = problem
        self.times: dict[tuple[Any, ...], float] = {}
        self.study = optuna.create_study(sampler=sampler or optuna.samplers.TPESampler(seed=problem.seed % 2**32))
        # A start that is off its grid counts as the nearest position.
        nearest = {one.name: min(max(round(one.position(one.start)), 0), len(one.grid) - 1) for one in problem.points}
        self.study.enqueue_trial({name: position + 1 for name, position in nearest.items()})
        self._suggest()

    def decide(self, outcome: Outcome) -> Decision:
        time = self.times[tuple(outcome.values.values())] = outcome.time
        for _ in range(self.MAX_REPEATS):
            self.study.tell(self.trial, time)
            values = self._suggest()
            if (key := tuple(values.values())) not in self.times and self.problem.allows(values):
                return Decision(values, "Optuna suggests it")
            time = self.times.get(key, math.inf)
        return Decision(None, "Optuna suggests nothing new")

    def _suggest(self) -> Values:
        """Positions keep the order of a grid's values, which categories would lose. Long grids act by ratio."""
        self.trial, values = self.study.ask(), {}
        for point in self.problem.points:
            size = len(point.grid)
            if point.ordered:
                position = self.trial.suggest_int(point.name, 1, size, log=size > 16)
            else:
                position = self.trial.suggest_categorical(point.name, range(1, size + 1))
            values[point.name] = point.grid[position - 1]
        return values
