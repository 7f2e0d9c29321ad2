"""Trying rules on many examples, and telling of the smallest example that breaks each."""

import math
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import hypothesis
from hypothesis.errors import Flaky
from hypothesis.strategies import SearchStrategy

from simhpc.errors import InputError, check_known
from simhpc.notebook import notebook_view
from simhpc.text import count, printable

WIDTH = 100  # of a report's lines


class Defect(NamedTuple):
    rule: str
    text: str  # what goes wrong, in plain words
    example: Any = None  # the smallest input that shows it, unless the defect was found without one


class Rule(NamedTuple):
    """`defects` are found by reasoning. If there are none, `complaint` is tried on each of the `kinds` of example."""

    name: str
    kinds: Sequence[SearchStrategy] = ()  # which share the examples evenly, so that none is left to chance
    complaint: Callable[[Any], str | None] = lambda example: None
    defects: Callable[[], Iterable[str]] = tuple
    needs: str = ""  # a rule whose defect would only be found again by this one


@dataclass(frozen=True)
class CheckResult:
    subject: str  # as in "The tuner Climber"
    passed: tuple[str, ...]  # names of rules
    defects: tuple[Defect, ...]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<CheckResult: {self.verdict}>"

    def __str__(self) -> str:
        return "\n".join([printable(self.verdict), *self.lines()])

    def _repr_html_(self) -> str:
        return notebook_view(self.verdict, lines=self.lines())

    def __bool__(self) -> bool:
        return not self.defects

    @property
    def broken(self) -> list[str]:
        """The names of the rules that have a defect."""
        return list(dict.fromkeys(defect.rule for defect in self.defects))

    @property
    def verdict(self) -> str:
        if self.defects:
            return f"{self.subject}: {count(len(self.defects), 'defect')}."
        return f"{self.subject}: no defect found by {count(len(self.passed), 'rule')}."

    def lines(self) -> list[str]:
        paragraphs = [f"{defect.rule}: {defect.text}" for defect in self.defects]
        paragraphs += [f"Note: {note}" for note in self.notes]
        return [line for text in paragraphs for line in textwrap.wrap(printable(text), WIDTH, subsequent_indent="    ")]


class CheckFailed(AssertionError):
    def __init__(self, result: CheckResult) -> None:
        super().__init__(result)
        self.result = result

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of simhpc's own frames."""
        return [f"CheckFailed: {self}"]


@dataclass(frozen=True)
class Checker:
    """The options that all checks share."""

    examples: int
    seed: int
    skip: str | Iterable[str]
    raises: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.examples, int) and self.examples >= 1):
            raise InputError(f"examples must be a whole number of at least 1, not {self.examples!r}")

    def check(self, subject: str, rules: Sequence[Rule], notes: Callable[[], Iterable[str]] = tuple) -> CheckResult:
        """`notes` are asked for only if there is no defect."""
        skipped = [self.skip] if isinstance(self.skip, str) else list(self.skip)
        check_known("rule", skipped, [rule.name for rule in rules], "skip")
        passed: list[str] = []
        defects: list[Defect] = []
        unchecked: list[str] = []
        for rule in rules:
            if rule.name in skipped:
                continue
            if any(defect.rule == rule.needs for defect in defects):
                unchecked.append(rule.name)
            elif found := list(self._defects(rule)):
                defects += found
            else:
                passed.append(rule.name)
        said = [] if defects else list(notes())
        if unchecked:
            said.append(f"Once that is mended, these rules can be checked: {', '.join(unchecked)}.")
        result = CheckResult(subject, tuple(passed), tuple(defects), tuple(said))
        if defects and self.raises:
            raise CheckFailed(result)
        return result

    def _smallest(self, rule: Rule, kind: SearchStrategy) -> tuple[str, Any] | None:
        """The complaint about the simplest example that gets one, and that example."""
        failures = []

        @hypothesis.seed(self.seed)
        @hypothesis.settings(
            max_examples=math.ceil(self.examples / len(rule.kinds)),
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
            database=None,
            deadline=None,
            derandomize=False,
            report_multiple_bugs=False,
        )
        @hypothesis.given(kind)
        def attempt(example: Any) -> None:
            if text := rule.complaint(example):
                failures.append((text, example))
                raise _Broken

        try:
            attempt()
        except (_Broken, Flaky):  # Code that draws unseeded random numbers fails only now and then.
            return failures[-1]  # Hypothesis ends with the simplest
        return None

    def _defects(self, rule: Rule) -> Iterator[Defect]:
        if texts := list(rule.defects()):
            yield from (Defect(rule.name, text) for text in texts)
            return
        for kind in rule.kinds:
            if found := self._smallest(rule, kind):
                yield Defect(rule.name, *found)
                return


class _Broken(Exception):
    pass


def raised(error: Exception) -> str:
    """An error of a function that was just called, as the rest of a sentence about that function."""
    frames = traceback.extract_tb(error.__traceback__)[1:2]
    return f"raises {type(error).__name__} ({error}){''.join(f' at line {frame.lineno}' for frame in frames)}"
