"""PICS beside Optuna's TPE and random search, on grids that are simulated whole. See docs/reference/steering.md.

Exits with 1 if, on the grids that were not used for development, PICS misses one of the two bars below.
"""

import argparse
import sys
from statistics import fmean, median

from steering_grids import DEVELOPMENT, SEEN, Grid

import simhpc
from simhpc.results.comparison import GOOD, Json, by_noise_and_tuner, or_infinite
from simhpc.studies.objective import Objective

TUNERS, NOISES, BUDGET = ("pics", "tpe", "random"), (0.0, 0.02), 40
MOST_OF_TPE, LEAST_GOOD = 0.5, 0.95
WIDE = 6  # control points


def cases_of(grids: list[Grid]) -> dict[str, Objective]:
    cases = {}
    for grid in grids:
        objective = simhpc.objective(**grid.options)
        for start in (objective.start.values(), *grid.starts):
            name = f"{grid.name}, from {' '.join(map(str, start))}"
            cases[name] = objective.starting_at(dict(zip(objective.space, start, strict=True)))
    return cases


def searches(case: Json, noise: float, tuner: str = "pics") -> list[Json]:
    return by_noise_and_tuner([case])[noise, tuner]


def first_good(case: Json, noise: float, tuner: str) -> float:
    return median(search["first_good"] or BUDGET + 1 for search in searches(case, noise, tuner))


def ends_good(cases: list[Json], noise: float, tuner: str, as_long_as: str) -> float:
    """The share of a tuner's searches that keep a good configuration after as many trials as the other tuner took."""
    return fmean(
        or_infinite(search["regret"][: len(other["regret"])][-1]) <= GOOD
        for case in cases
        for search, other in zip(searches(case, noise, tuner), searches(case, noise, as_long_as), strict=True)
    )


def hard(cases: list[Json]) -> list[Json]:
    return [case for case in cases if case["good"] < case["grid"] / 10]


def share_of_tpe(cases: list[Json], noise: float) -> float:
    return median(first_good(case, noise, "pics") / first_good(case, noise, "tpe") for case in hard(cases))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def print_head(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_summary(groups: dict[str, list[Json]]) -> None:
    print_head("Cases", "Noise", "Trials", "Ends good", "TPE after 40", "Worst end", "Hard", "First good", "PICS / TPE")
    for name, cases in groups.items():
        for noise in NOISES:
            own = [search for case in cases for search in searches(case, noise)]
            print_row(
                f"{name} ({len(cases)})",
                f"{noise:.0%}",
                f"{median(len(search['regret']) for search in own):g}",
                " / ".join(f"{ends_good(cases, noise, tuner, 'pics'):.0%}" for tuner in TUNERS),
                f"{ends_good(cases, noise, 'tpe', 'tpe'):.0%}",
                f"{max(search['regret'][-1] for search in own):+.1%}",
                len(hard(cases)),
                " / ".join(trial(median(first_good(case, noise, one) for case in hard(cases))) for one in TUNERS),
                f"{share_of_tpe(cases, noise):.2f}",
            )


def print_cases(cases: list[Json]) -> None:
    print_head("Case", "Start", "Good / grid", "First good", "Stop", "End", "With noise: first good", "Stop", "End")
    for case in cases:
        cells = [case["name"], f"{case['start_regret']:+,.0%}", f"{case['good']}/{case['grid']}"]
        for noise in NOISES:
            own = searches(case, noise)
            cells.append(" / ".join(trial(first_good(case, noise, tuner)) for tuner in TUNERS))
            cells.append(f"{median(len(search['regret']) for search in own):g}")
            cells.append(f"{max(search['regret'][-1] for search in own):+.1%}")
        print_row(*cells)


def trial(number: float) -> str:
    return f"{number:g}" if number <= BUDGET else "never"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--workers", type=int, help="processes that simulate; by default one for each core")
    parser.add_argument("--cache", help="a folder that keeps the simulations")
    parser.add_argument("--out", help="save the comparison in this folder, for `simhpc report`")
    options = vars(parser.parse_args())
    out, development = options.pop("out"), cases_of(DEVELOPMENT)
    result = simhpc.compare_tuners(
        development | cases_of(SEEN), TUNERS, noise=NOISES, budget=BUDGET, exhaustive=True, **options
    )
    seen = result.cases[len(development) :]
    print_cases(result.cases)
    print_summary(
        {
            "Development": result.cases[: len(development)],
            "Seen": seen,
            "Seen, up to 3 points": [case for case in seen if len(case["start"]) < WIDE],
            "Seen, 6 to 8 points": [case for case in seen if len(case["start"]) >= WIDE],
        }
    )
    if out:
        result.save(out)
    quick = all(share_of_tpe(seen, noise) <= MOST_OF_TPE for noise in NOISES)
    return 0 if quick and ends_good(seen, max(NOISES), "pics", "pics") >= LEAST_GOOD else 1


if __name__ == "__main__":
    sys.exit(main())
