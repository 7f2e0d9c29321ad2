"""What a tuner must do."""

import math
from collections.abc import Iterable, Sequence

from hypothesis.strategies import SearchStrategy

from simhpc.errors import InputError
from simhpc.pics.protocol import Driver, MakeSearch, Outcome, TunerError, tuner_name
from simhpc.pics.testing.checks import Checker, CheckResult, Rule
from simhpc.pics.testing.landscapes import Landscape, objectives
from simhpc.text import count, duration, pairs

BUDGET = 40  # trials, as `steer` gives a tuner by default
TIE = 1.03  # a configuration that is within this of another is as good
SHOWN = 6  # trials


def check_tuner(
    tuner: MakeSearch, *, examples: int = 100, seed: int = 0, skip: str | Iterable[str] = (), raises: bool = True
) -> CheckResult:
    """Check a class or function that follows the protocol of tuners. The other arguments are those of `check_tree`."""
    if not callable(tuner):
        raise InputError(f"give the tuner's class itself, such as simhpc.pics.Tuner, and not {tuner!r:.60}")
    subject, plain, exact = _Subject(tuner), _kinds(plain=True), _kinds(plain=True, noisy=False, flat=False)
    rules = [
        Rule("bounds", plain, subject.breaks_protocol),
        Rule("any_point", _kinds(), subject.breaks_protocol, needs="bounds"),
        Rule("constraints", _kinds(plain=True, constrained=True), subject.breaks_protocol, needs="bounds"),
        Rule("failures", _kinds(plain=True, failing=True), subject.breaks_protocol, needs="bounds"),
        Rule("repeatable", plain, subject.differs, needs="bounds"),
        Rule("stops", plain, subject.goes_on, needs="bounds"),
        Rule("keeps_best", exact, subject.drops_the_best, needs="bounds"),
        Rule("thorough", exact, subject.stops_short, needs="bounds"),
    ]
    return Checker(examples, seed, skip, raises).check(f"The tuner {tuner_name(tuner)}", rules)


def _kinds(**options: bool) -> list[SearchStrategy[Landscape]]:
    """One point comes first, as an example with several seldom shrinks all the way."""
    return [objectives(several=several, **options) for several in (False, True)]


class _Subject:
    """Each method takes an example, and complains if the tuner treats it wrongly."""

    def __init__(self, tuner: MakeSearch) -> None:
        self._tuner = tuner

    def breaks_protocol(self, landscape: Landscape) -> str | None:
        outcomes, _, error = self._search(landscape, BUDGET)
        return error and f"{error} {landscape} {_trials(outcomes)}".strip()

    def differs(self, landscape: Landscape) -> str | None:
        first, second = ([one.values for one in self._search(landscape, BUDGET)[0]] for _ in range(2))
        if first == second:
            return None
        same = next((at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other), None)
        same = min(len(first), len(second)) if same is None else same
        one, other = (f"tries {pairs(tried[same])}" if tried[same:] else "stops" for tried in (first, second))
        return (
            f"After the same {count(same, 'trial')}, one search {one} and another {other}. Draw random numbers from "
            f"problem.seed, and keep no state between searches. {landscape}"
        )

    def goes_on(self, landscape: Landscape) -> str | None:
        outcomes, choice, error = self._search(landscape, budget=None)
        if error:
            return f"{error} It had no budget. {landscape} {_trials(outcomes)}".strip()
        if choice:
            return None
        tried = f"{count(len(outcomes), 'trial')} of {count(_size(landscape), 'configuration')}"
        return f"Without a budget, it is still searching after {tried}. {landscape} {_trials(outcomes)}"

    def drops_the_best(self, landscape: Landscape) -> str | None:
        outcomes, choice, _ = self._search(landscape, BUDGET)
        if not choice or landscape.time(choice) <= TIE * (fastest := min(outcomes, key=lambda one: one.time)).time:
            return None
        return (
            f"It chooses {pairs(choice)} at {duration(landscape.time(choice))}, though it has measured "
            f"{pairs(fastest.values)} at {duration(fastest.time)}. {landscape}"
        )

    def stops_short(self, landscape: Landscape) -> str | None:
        outcomes, choice, _ = self._search(landscape, _patience(landscape))
        if not choice or len(outcomes) == _patience(landscape):
            return None
        fastest = min(outcomes, key=lambda one: one.time)
        if fastest.time <= TIE * landscape.seconds:
            return None
        return (
            f"It stops by itself before it has found the minimum. Its fastest trial, {pairs(fastest.values)}, "
            f"takes {duration(fastest.time)}. {landscape} {_trials(outcomes)}"
        )

    def _search(self, landscape: Landscape, budget: int | None) -> tuple[list[Outcome], dict | None, str | None]:
        """The trials, the tuner's choice if it has come to an end, and a sentence if it broke the protocol."""
        outcomes: list[Outcome] = []
        try:
            driver = Driver(self._tuner, landscape.problem(budget))
            outcomes = driver.outcomes
            landscape.search(driver, budget or _patience(landscape))
        except TunerError as error:
            return outcomes, None, f"It {str(error).removeprefix(f'the tuner {tuner_name(self._tuner)} ')}."
        return outcomes, driver.best if driver.done else None, None


def _size(landscape: Landscape) -> int:
    return math.prod(len(point.grid) for point in landscape.points)


def _patience(landscape: Landscape) -> int:
    """So many trials are enough to measure every configuration several times."""
    return 100 + 5 * _size(landscape)


def _trials(outcomes: Sequence[Outcome]) -> str:
    if not outcomes:
        return ""
    tried = "; ".join(pairs(one.values) for one in outcomes[-SHOWN:])
    return f"Its last trials were {tried}." if outcomes[SHOWN:] else f"It tried {tried}."
