"""Write a tuner of your own that reads PICS's measurements: here, one that bisects on a ratio of two of them."""

import simhpc
from simhpc.pics import Decision


class Bisection:
    """More fragments shorten the wait for the first one and add overhead, so the best depth evens the two."""

    def __init__(self, problem):
        self.low, self.high = min(problem.space["depth"]), max(problem.space["depth"])

    def decide(self, outcome):
        summary = outcome.diagnosis.summary
        idle, overhead = summary["MIN_IdlePercentage"], summary["MAX_OverheadPercentage"]
        if idle > overhead:
            self.low = outcome.values["depth"]
        else:
            self.high = outcome.values["depth"]
        if self.high - self.low <= 1:
            return Decision(None, "the interval is closed")
        depth = round((self.low * self.high) ** 0.5 + 0.25)
        return Decision({"depth": depth}, f"a working PE has {idle:.1%} idle and {overhead:.1%} overhead")


result = simhpc.steer("pipeline", machine="bgq", cores=32, tuner=Bisection)
print(result.history[["depth", "step_ms", "move", "reason"]].to_string(index=False))
print(result.ending)

case = simhpc.objective("pipeline", machine="bgq", cores=32)
print(simhpc.compare_tuners(case, [Bisection, "pics", "random"], workers=0).table.to_string(index=False))
