"""One tuner's search of one case, told times with noise."""

import math
import random

from simhpc.pics import Driver, TunerError
from simhpc.pics.protocol import MakeSearch, Values
from simhpc.studies.objective import Objective


class NoisySearch:
    def __init__(
        self, case_name: str, case: Objective, tuner: str, make: MakeSearch, budget: int, noise: float, seed: int
    ) -> None:
        self.case, self.tuner, self.noise, self.seed = case, tuner, noise, seed
        self.error: str | None = None
        # All tuners meet the same noise in their n-th trial. No two cases share draws, which would tie their results.
        self._rng = random.Random(f"{case_name} {seed}")
        problem = case.problem(budget=budget, seed=self._rng.randrange(2**31), noise=None if noise else 0)
        self.driver = Driver(make, problem, tuner)

    def advance(self) -> Values | None:
        """Go on until the end, or until the tuner asks for values that are not simulated yet, and return those."""
        while not self.driver.done:
            if not self.case.knows(values := self.driver.values):
                return values
            found = self.case.evaluate(values)
            time = found.step_ms / 1e3 * math.exp(self._rng.gauss(0, self.noise))
            try:
                self.driver.tell(time, found.diagnosis, found.proposals)
            except TunerError as error:
                self.error = str(error)
        return None

    def tried_ms(self) -> list[float]:
        """The time of each trial, without the noise."""
        return [self.case(outcome.values) for outcome in self.driver.outcomes]

    def chosen_ms(self) -> list[float]:
        """After each trial, the time without noise of what the tuner would keep."""
        return [self.case(decision.best) for decision in self.driver.decisions]
