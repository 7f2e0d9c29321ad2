"""Let Optuna's samplers steer a simulated program in flight. Needs the `optuna` extra.

`OptunaSearch`, in simhpc/pics/baselines.py, wraps them. It is the pattern for any library with `ask` and `tell`.
"""

import optuna

import simhpc
from simhpc.pics import OptunaSearch


def eager_tpe(problem):
    """TPE, with four random trials before its model takes over instead of ten."""
    return OptunaSearch(problem, optuna.samplers.TPESampler(n_startup_trials=4, seed=problem.seed))


for tuner in "pics", "tpe", eager_tpe:
    result = simhpc.steer("jacobi3d", machine="bgq", cores=100, tuner=tuner, budget=25)
    print(f"{result.tuner}: {result.best.points} at {result.best.step_ms:.3f} ms a step. {result.ending}")
