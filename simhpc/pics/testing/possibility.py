"""Whether some tests can hold together in any run.

Examples could only show that a test is rare. This proves that it is impossible: the tests, and the laws that all
measurements obey, are linear inequalities, from which Fourier-Motzkin elimination derives a contradiction if there is
one. The arithmetic is exact.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

from simhpc.pics.fields import NUMBER
from simhpc.pics.tree import Condition

MOST_INEQUALITIES = 2000  # beyond which the tests are taken to be possible
ONE = ""  # the variable of the constant term
SHARES = "Percentage", "Share", "Rate"  # in the names of metrics


class Inequality(NamedTuple):
    """The sum of the terms is at least 0, or above 0 if it is `strict`."""

    terms: Mapping[str, Fraction]
    strict: bool
    reasons: frozenset[Condition | str]  # the tests and the laws that it follows from


def conflict(tests: Iterable[Condition]) -> frozenset[Condition | str]:
    """Some of the tests, and laws in words, that can't all hold. It is empty if there are none."""
    system = [inequality for test in tests for inequality in _of_test(test)]
    system += _laws_about(_variables(system))
    while len(system) <= MOST_INEQUALITIES:
        if false := [one.reasons for one in system if _is_false(one)]:
            return min(false, key=len)
        if not (variables := _variables(system)):
            break
        signs = Counter((name, factor > 0) for one in system for name, factor in one.terms.items())
        system = _without(min(sorted(variables), key=lambda name: signs[name, True] * signs[name, False]), system)
    return frozenset()


@cache
def laws() -> list[Inequality]:
    found = []

    def at_most(smaller: Iterable[str], larger: Iterable[str], words: str) -> None:
        terms = {name: Fraction(-1) for name in smaller} | {name: Fraction(1) for name in larger}
        found.append(Inequality(terms, False, frozenset([words])))

    for name in NUMBER:
        at_most([], [name], "no metric is negative")
        if any(word in name for word in SHARES):
            at_most([name], [ONE], "shares and percentages are fractions from 0 to 1")
    # The longest entry is that of the entries in neither class, so it may be shorter than the mean of all.
    for metric in sorted({name[4:] for name in NUMBER} - {"EntryMethodDuration"}):
        known = [name for name in (f"MIN_{metric}", f"AVG_{metric}", f"MAX_{metric}") if name in NUMBER]
        for smaller, larger in pairwise(known):
            at_most([smaller], [larger], "a mean lies between the minimum and the maximum")
    parts = [f"AVG_{part}Percentage" for part in ("Idle", "Overhead", "Utilization")]
    for sides in (parts, [ONE]), ([ONE], parts):
        at_most(*sides, "the shares of idle time, overhead and work add up to 1")
    for part, other in product(["Idle", "Overhead", "Utilization"], repeat=2):
        if part != other:
            at_most([f"MAX_{part}Percentage", f"MIN_{other}Percentage"], [ONE], "a PE's shares add up to 1")
    at_most(["MAX_LoadPerObject"], ["MAX_LoadPerPE"], "an object works no longer than its PE")
    at_most(["AVG_LoadPerPE"], ["AVG_StepTime"], "a PE works no longer than the step lasts")
    at_most(["AVG_ExternalBytePerPE"], ["AVG_BytesMsgRecv"], "the external bytes are among those received")
    at_most(["AVG_NumInvocations_1", "AVG_NumInvocations_2"], ["AVG_NumInvocations"], "the classes are among all tasks")
    for one, same in ("AVG_NumMsgPerPE", "AVG_NumMsgRecv"), ("AVG_BytesPerPE", "AVG_BytesMsgRecv"):
        for sides in ([one], [same]), ([same], [one]):
            at_most(*sides, f"{one} and {same} are the same")
    return found


def _of_test(test: Condition) -> Iterator[Inequality]:
    limit, reason = Fraction(str(test.limit)), frozenset([test])  # as it was written, so that 0.9 + 0.1 is 1
    terms: list[tuple[str, Fraction | int]]  # of what the test compares with 0
    match test.op, test.other:
        case "ADD" | "SUB", None:
            terms = [(test.field, 1), (ONE, limit if test.op == "ADD" else -limit)]
        case "DIV", None if not limit:
            yield Inequality({}, True, frozenset([test, "a division by 0 has no value"]))
            return
        case _, None:  # only the sign of the number matters
            terms = [(test.field, limit)]
        case "ADD" | "SUB", str(other):
            terms = [(test.field, 1), (other, 1 if test.op == "ADD" else -1), (ONE, -limit)]
        case "DIV", str(other):
            yield Inequality({other: Fraction(1)}, True, reason)
            terms = [(test.field, 1), (other, -limit)]
        case _:  # A product isn't linear, and so is a variable of its own.
            name = f"{test.field} * {test.other}"
            yield Inequality({name: Fraction(1)}, False, frozenset(["no metric is negative"]))
            terms = [(name, 1), (ONE, -limit)]
    for sign in {"GT": [1], "NLT": [1], "LT": [-1], "NGT": [-1], "IS": [1, -1], "NOTIS": []}[test.cmp]:
        yield Inequality(_summed((name, sign * factor) for name, factor in terms), test.cmp in ("GT", "LT"), reason)


def _summed(terms: Iterable[tuple[str, Fraction | int]]) -> dict[str, Fraction]:
    sums: dict[str, Fraction] = {}
    for name, factor in terms:
        sums[name] = sums.get(name, Fraction(0)) + factor
    return {name: factor for name, factor in sums.items() if factor}


def _variables(system: Iterable[Inequality]) -> set[str]:
    return {name for one in system for name in one.terms} - {ONE}


def _laws_about(variables: set[str]) -> list[Inequality]:
    """Those that bear on the variables, directly or through others."""
    related = [law for law in laws() if not variables.isdisjoint(law.terms)]
    return related if _variables(related) <= variables else _laws_about(variables | _variables(related))


def _is_false(one: Inequality) -> bool:
    constant = one.terms.get(ONE, 0)
    return one.terms.keys() <= {ONE} and (constant < 0 or (one.strict and constant == 0))


def _without(name: str, system: list[Inequality]) -> list[Inequality]:
    """What the system says of the other variables: each lower bound of this one lies below each upper bound."""
    derived = [one for one in system if name not in one.terms]
    lower, upper = ([one for one in system if sign * one.terms.get(name, 0) > 0] for sign in (1, -1))
    for pair in product(lower, upper):
        terms = _summed((key, factor / abs(one.terms[name])) for one in pair for key, factor in one.terms.items())
        derived.append(Inequality(terms, pair[0].strict or pair[1].strict, pair[0].reasons | pair[1].reasons))
    distinct: dict[object, Inequality] = {}
    for one in sorted(derived, key=lambda one: len(one.reasons)):
        distinct.setdefault((frozenset(one.terms.items()), one.strict), one)
    return list(distinct.values())
