"""Write a tuner of your own that reads PICS's measurements: here, one that bisects on a ratio of two of them."""

import simhpc

objective = simhpc.objective("pipeline", machine="bgq", cores=32)

# More fragments shorten the wait for the first one and add overhead, so the best depth makes the two about equal.
low, high = 1, 128
while high - low > 1:
    depth = round((low * high) ** 0.5 + 0.25)
    trial = objective.evaluate(depth=depth)
    summary = trial.diagnosis.summary
    idle, overhead = summary["MIN_IdlePercentage"], summary["MAX_OverheadPercentage"]
    print(f"depth {depth:3}: {trial.step_ms:.3f} ms a step; a working PE has {idle:.1%} idle, {overhead:.1%} overhead")
    low, high = (depth, high) if idle > overhead else (low, depth)

best = min(objective.grid(), key=objective)
print(f"chose depth {high} at {objective(depth=high):.3f} ms; the best is {best['depth']} at {objective(best):.3f} ms")
