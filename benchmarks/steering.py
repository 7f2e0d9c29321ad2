"""PICS beside exhaustive search, random search and Optuna's TPE. See docs/reference/steering.md.

Each grid is simulated once, and every tuner, start and seed works from those results. Exits with 1 if a bar is missed.
"""

import argparse
import math
import random
import sys
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any, NamedTuple

import optuna

import simhpc
from simhpc.studies.objective import Objective

GOOD = 1.03  # of the exhaustive best
BUDGET = 40
NOISES = (0.0, 0.02)
PLAIN = {"compress_short": False, "compress_long": False}
CONGESTED = {"machine.network.link_bandwidth": "100 MB/s"}

Points = dict[str, Any]
Timer = Callable[[Points], float]


class Grid(NamedTuple):
    workload: str
    machine: str
    cores: int
    starts: list[tuple[Any, ...]]  # besides the workload's own
    fix: Points | None = None
    settings: Points | None = None
    note: str = ""


# The tuner and the trees were developed on the first list. Nothing was changed to suit the second.
DEVELOPMENT = [
    Grid("dhfr", "bgq", 128, [(0, 2)], PLAIN),
    Grid("dhfr", "bgq", 2048, [(0, 16)], PLAIN),
    Grid("dhfr", "bgq", 8192, [(0, 0)], PLAIN),
    Grid("dhfr", "tsubame3", 448, [(0, 2)], PLAIN),
    Grid("apoa1", "bgq", 4096, [(0, 0)], PLAIN),
    Grid("jacobi3d", "bgq", 100, [(256, 256, 256)]),
    Grid("jacobi3d", "tsubame3", 56, [(16, 32, 32)]),
    Grid("pipeline", "bgq", 32, [(128,)]),
    Grid("pipeline", "tsubame3", 56, []),
    Grid("mirrors", "bgq", 1024, [(32,)]),
]
HELD_OUT = [
    Grid("dhfr", "bgq", 256, [(0, 2, False, False)], settings=CONGESTED, note="slow links"),
    Grid("dhfr", "tsubame3", 1792, [(0, 0)], PLAIN),
    Grid("jacobi3d", "bgq", 48, [(256, 256, 256)]),
    Grid("jacobi3d", "tsubame3", 140, [(32, 16, 16)]),
    Grid("mirrors", "tsubame3", 2800, [(32,)], settings={"service": "20 ms"}, note="slow service"),
    Grid("pipeline", "bgq", 512, [(128,)], settings={"work": "1 ms", "bytes": "512 KiB"}, note="small payload"),
]


class TunerRun(NamedTuple):
    tried: list[float]  # the true time of each trial
    end: float  # and of the configuration that it would choose


def pics(objective: Objective, start: Points, timer: Timer, noise: float, seed: int) -> TunerRun:
    """Like the others, it is not told how large the noise is."""
    tuner = objective.tuner(start, budget=BUDGET, noise=None if noise else 0, seed=seed)
    while not tuner.done:
        asked = tuner.ask()
        evaluation = objective.evaluate(asked)
        tuner.tell(timer(asked), evaluation.diagnosis or (), evaluation.proposals)
    return TunerRun([objective(trial.settings) for trial in tuner.history], objective(tuner.best.settings))


def random_search(objective: Objective, start: Points, timer: Timer, seed: int) -> Iterator[tuple[Points, float]]:
    others = [points for points in objective.grid() if points != start]
    for points in [start, *random.Random(seed).sample(others, len(others))]:
        yield points, timer(points)


def tpe(objective: Objective, start: Points, timer: Timer, seed: int) -> Iterator[tuple[Points, float]]:
    """With Optuna's defaults, on each grid's positions. Repeats and what a constraint bars cost it no trial."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({point.name: round(point.position(start[point.name])) + 1 for point in objective.points})
    seen: dict[tuple[Any, ...], float] = {}
    for number in range(4 * BUDGET):
        trial = study.ask()
        points = {
            name: values[trial.suggest_int(name, 1, len(values), log=len(values) > 16) - 1]
            for name, values in objective.space.items()
        }
        points = points if number else start
        if objective.allows(points) and (key := tuple(points.values())) not in seen:
            seen[key] = timer(points)
            yield points, seen[key]
        study.tell(trial, seen.get(tuple(points.values()), math.inf))


def follow(search: Iterator[tuple[Points, float]], objective: Objective, good: float, pics_trials: int) -> TunerRun:
    """Its choice after as many trials as PICS took, and then more trials until one is good."""
    tried, measured = [], []
    for points, time in search:
        tried.append(objective(points))
        measured.append(time)
        if len(tried) == BUDGET or (len(tried) >= pics_trials and min(tried) <= good):
            break
    return TunerRun(tried, min(zip(measured[:pics_trials], tried, strict=False))[1])


class Comparison(NamedTuple):
    """One start on one grid at one level of noise, over all seeds."""

    first: dict[str, float]  # by tuner: the median number of the first trial that is good
    near: dict[str, float]  # the share of the seeds that end at a good configuration
    stop: float
    worst: float  # PICS's end, over the exhaustive best
    slower: int  # seeds in which PICS ended slower than it began


def compare(objective: Objective, start: Points, best: float, noise: float, seeds: int) -> Comparison:
    runs: dict[str, list[TunerRun]] = {"PICS": [], "TPE": [], "random": []}
    for seed in range(seeds):
        rng = random.Random(f"{start} {best} {seed}")

        def timer(points: Points, rng: random.Random = rng) -> float:
            return objective(points) * math.exp(rng.gauss(0, noise))

        pics_run = pics(objective, start, timer, noise, seed)
        runs["PICS"].append(pics_run)
        for name, search in (("TPE", tpe), ("random", random_search)):
            trials = search(objective, start, timer, rng.randrange(2**31))
            runs[name].append(follow(trials, objective, GOOD * best, len(pics_run.tried)))

    def first(run: TunerRun) -> int:
        return next((number for number, time in enumerate(run.tried, start=1) if time <= GOOD * best), BUDGET + 1)

    return Comparison(
        {name: median(map(first, tuner_runs)) for name, tuner_runs in runs.items()},
        {name: sum(run.end <= GOOD * best for run in tuner_runs) / seeds for name, tuner_runs in runs.items()},
        median(len(run.tried) for run in runs["PICS"]),
        max(run.end for run in runs["PICS"]) / best,
        sum(run.end > run.tried[0] for run in runs["PICS"]),
    )


def cases(grids: list[Grid], seeds: int) -> Iterator[tuple[bool, list[Comparison]]]:
    """Prints a line for each case. Gives whether under a tenth of its grid is good, and its row for each noise."""
    for grid in grids:
        options = {key: getattr(grid, key) for key in ("machine", "cores", "fix", "settings")}
        objective = simhpc.objective(grid.workload, **options)
        times = [objective(points) for points in objective.grid()]
        best = min(times)
        good = sum(time <= GOOD * best for time in times)
        title = f"{grid.workload}, {grid.machine}, {grid.cores:,}"
        if grid.note:
            title += f", {grid.note}"
        for start in (objective.start, *(dict(zip(objective.space, values, strict=True)) for values in grid.starts)):
            rows = [compare(objective, start, best, noise, seeds) for noise in NOISES]
            cells = [
                title,
                " ".join(map(str, start.values())),
                f"{objective(start) / best:.2f}",
                f"{good}/{len(times)}",
            ]
            for row in rows:
                firsts = (f"{count:g}" if count <= BUDGET else "never" for count in row.first.values())
                cells += [" / ".join(firsts), f"{row.stop:g}", f"{row.worst - 1:+.1%}"]
            print(f"| {' | '.join(cells)} |", flush=True)
            title = ""
            yield good < len(times) / 10, rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    print(
        "| Case | Start | Start / best | Good / grid | First good | Stop | End | With noise: first good | Stop | End |"
    )
    print("|---" * 10 + "|")
    by_role = {}
    for role, grids in (("Development", DEVELOPMENT), ("Held out", HELD_OUT)):
        print(f"| **{role}** |" + " |" * 9)
        by_role[role] = list(cases(grids, seeds))
    by_role["All"] = [case for results in by_role.values() for case in results]

    print("\n| Cases | Noise | Ends within 3% | PICS ends slower | Hard cases | Their first good | PICS / TPE |")
    print("|---" * 7 + "|")
    passed = True
    for role, results in by_role.items():
        for level, noise in enumerate(NOISES):
            rows = [by_noise[level] for _, by_noise in results]
            hard = [by_noise[level] for is_hard, by_noise in results if is_hard]
            near = [sum(row.near[name] for row in rows) / len(rows) for name in rows[0].near]
            firsts = [median(row.first[name] for row in hard) for name in rows[0].first]
            ratio = median(row.first["PICS"] / row.first["TPE"] for row in hard)
            slower = sum(row.slower for row in rows)
            cells = [f"{role} ({len(rows)})", f"{noise:.0%}", " / ".join(f"{share:.0%}" for share in near)]
            cells += [f"{slower} of {len(rows) * seeds}", str(len(hard)), " / ".join(f"{n:g}" for n in firsts)]
            print(f"| {' | '.join(cells)} | {ratio:.2f} |")
            if role == "All":
                passed &= near[0] >= 0.9 and not slower and ratio <= 0.5
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
