"""Use a simulated machine as the objective of another tuner. Needs the `optuna` extra."""

import optuna

import simhpc

objective = simhpc.objective("jacobi3d", machine="bgq", cores=100)


def step_ms(trial: optuna.Trial) -> float:
    # Positions in each grid keep the order of the values, which categories would lose.
    points = {name: grid[trial.suggest_int(name, 0, len(grid) - 1)] for name, grid in objective.space.items()}
    trial.set_user_attr("points", points)
    return objective(points)


optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(step_ms, n_trials=25)
print(f"start  {objective.start}: {objective():.3f} ms a step")
print(f"Optuna {study.best_trial.user_attrs['points']}: {study.best_value:.3f} ms a step")
