"""Exact laws of which ranks make a call, and in which iterations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, pairwise, product

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import RANKS, Observed, both, bracketed, plus

MOST_TESTS, MOST_EDGES = 2, 6  # in one condition
_IS_EDGE = re.compile(r"grid\..*|\w+ (==|>) 0|\w+ (==|<) (\w+ - 1|last_\w+)|n\w > [12]")
_NAMES_A_RANK = re.compile(r"\b(rank|[xyzw])\b")
_IS_POSITIVE = re.compile(r"2\*\*.*|max\(.*|\(.* \+ 1\)")
LONGEST_LIST = 8  # of iterations that are simply named
PROBES = 200


def strides(observed: Observed, length: str) -> Iterator[str]:
    """Distances that change from one iteration to the next, or with the number of ranks."""
    for index in observed.counters:
        back = f"last_{index} - {index}"
        yield from (f"2**{index}", f"2**({back})", f"{index} + 1", index, f"{length} // 2**({index} + 1)")
        yield from (f"2**({index} + 1)", f"2**({back} + 1)", back, f"{back} + 1", f"{index} % {length}")
    yield from (f"{length} // 2", f"2**log2({length} + 1) // 2", f"({length} - 1) // 2")
    # On the coarse levels of a multigrid there are fewer points than ranks, so only each so many has one.
    for index, coarsest in product(observed.counters, range(3)):
        for level in index, f"last_{index} - {index}":
            yield f"max({length} // 2**{bracketed(plus(level, coarsest))}, 1)"


def condition(observed: Observed, peer: str = "") -> str | None:
    """A few tests of which all must hold, or one. `peer` is the law of the rank that the call names."""
    if observed.samples.all() or not observed.samples.any():
        return str(bool(observed.samples.all()))
    if peer.startswith("grid.") and observed.holds(exists := f"{peer} >= 0"):
        return exists
    # It is sought for a few calls of one recording. Those that it then gets wrong are added, until there are none.
    tests = list(dict.fromkeys(_tests(observed, peer)))
    if not peer and all((own.all(axis=-1) == own.any(axis=-1)).all() for own in observed.values):
        # A collective that all ranks make or none must stay so on other grids.
        tests = [test for test in tests if not _NAMES_A_RANK.search(test)]
    known = list(zip(observed.values, observed.valid, strict=True))
    largest = max(number for number, valid in enumerate(observed.valid) if valid.any())
    probes = [np.zeros(0, np.int64) for _ in known]
    probes[largest] = np.concatenate([_some(known[largest][1] & (known[largest][0] == own)) for own in (0, 1)])
    while True:
        cells = [np.unravel_index(own, valid.shape) for own, valid in zip(probes, observed.valid, strict=True)]
        wanted = np.concatenate([values[own] for values, own in zip(observed.values, cells, strict=True)]) == 1
        probed = observed.probe(cells)
        passing = {test: probed(test) == 1 for test in tests}
        tests = [test for test, passes in passing.items() if passes[wanted].all() or not passes[~wanted].any()]
        if not (law := _plainest({test: passing[test] for test in tests}, wanted)):
            return None
        wrong = [(own != values) & valid for own, (values, valid) in zip(observed.evaluated(law), known, strict=True)]
        if not any(own.any() for own in wrong):
            return law
        probes = [np.r_[own, _some(more)] for own, more in zip(probes, wrong, strict=True)]


def _some(mask: NDArray[np.bool_]) -> NDArray[np.int64]:
    cells = np.flatnonzero(mask)
    return np.random.default_rng(0).choice(cells, PROBES, replace=False) if len(cells) > PROBES else cells


def _plainest(tests: dict[str, NDArray[np.bool_]], wanted: NDArray[np.bool_]) -> str | None:
    if wanted.all() or not wanted.any():
        return str(bool(wanted.all()))
    # With enough tests of any kind, any ranks could be picked. So only those for edges may be many.
    edges = {test: values for test, values in tests.items() if _IS_EDGE.fullmatch(test)}
    for own, most in (tests, 1), (edges, MOST_TESTS), (tests, MOST_TESTS), (edges, MOST_EDGES):
        if chosen := _covering(own, wanted, most):
            return both(chosen)
        if chosen := _covering({test: ~values for test, values in own.items()}, ~wanted, most):
            return both(chosen, "|")
    return None


def _covering(tests: dict[str, NDArray[np.bool_]], wanted: NDArray[np.bool_], most: int) -> list[str] | None:
    """Of the tests that pass all that is wanted, a few that together refuse all else."""
    refusing = {test: ~values[~wanted] for test, values in tests.items() if values[wanted].all()}
    left = np.ones(np.count_nonzero(~wanted), bool)
    chosen: list[str] = []
    while refusing and left.any() and len(chosen) < most:
        chosen.append(best := max(refusing, key=lambda test: np.count_nonzero(refusing[test] & left)))
        left &= ~refusing[best]
    return None if left.any() else sorted(chosen, key=list(tests).index)


def _tests(observed: Observed, peer: str) -> Iterator[str]:
    """The plainest first, as that one is taken of several that do the same."""
    axes = [*observed.axes, RANKS]
    if peer.startswith("grid."):
        yield f"{peer} >= 0"
    yield from ("rank == 0", "rank > 0")
    for own, length in axes:
        yield from (f"{own} == 0", f"{own} > 0", f"{own} == {length} - 1", f"{own} < {length} - 1")
    for _, length in axes:
        yield from (f"{length} > 1", f"{length} > 2", f"{length} == 1", f"{length} <= 2")
        yield from (f"{length} % 2 == 0", f"{length} % 2 == 1")
    if peer:
        yield from (f"{bracketed(peer)} {test}" for test in ("< ranks", ">= 0", "!= rank", "> rank", "< rank"))
    for index in observed.counters:
        yield from (f"{index} == 0", f"{index} > 0", f"{index} == last_{index}", f"{index} < last_{index}")
    for (one, _), (other, _) in combinations(observed.axes, 2):
        yield from (f"{one} {test} {other}" for test in ("==", "!=", "<", ">", "<=", ">="))
    if observed.axes:
        yield from (f"({' + '.join(own for own, _ in observed.axes)}) % 2 == {rest}" for rest in (0, 1))
    for own, length in axes:
        for period in 2, 3, 4, 8:
            yield from (f"{own} % {period} {test} {rest}" for rest in range(min(period, 4)) for test in ("==", "!="))
        for stride in map(bracketed, strides(observed, length)):
            yield from (f"{own} {test} {stride}" for test in ("<", ">=", "==", "!=", ">", "<="))
            divisor = stride if _IS_POSITIVE.fullmatch(stride) else f"max({stride}, 1)"
            yield from (f"{own} % {divisor} == 0", f"{own} % {divisor} == {divisor} - 1")
            yield from (f"{own} & {stride} {test} 0" for test in ("==", "!="))
            yield from (f"{own} % (2 * {divisor}) == {rest}" for rest in (0, divisor))
        for number in 1, 2, 3:
            yield from (f"{own} {test} {number}" for test in ("==", "!=", "<=", ">"))
            yield from (f"{own} {test} {length} - {number + 1}" for test in ("==", "<"))


def when(observed: Observed, index: str) -> str | None:
    """For the iterations of one loop: the first or the last, each so many, or a few by their numbers."""
    counter, is_active = observed.sampled(index), observed.samples
    active, idle = np.unique(counter[is_active]).tolist(), np.unique(counter[~is_active]).tolist()
    ends = [f"{index} == 0", f"{index} == last_{index}"]
    inner = [f"{index} > 0", f"{index} < last_{index}"]
    ranges = [f"{index} == {active[0]}", f"{index} != {idle[0]}", f"{index} < {idle[0]}", f"{index} >= {active[0]}"]
    ranges += [f"{index} < {plus(f'last_{index}', -number)}" for number in (1, 2)]
    rare, usual = (list(_periodic(own, index, test)) for own, test in ((active, "=="), (idle, "!=")))
    laws = [*ends, *inner, both(inner), both(ends, "|"), *rare, *usual, *ranges]
    laws += [*_joined(rare, ends, "|"), *_joined(rare + usual, inner, "&")]
    if (len(active) <= LONGEST_LIST and len(observed.short_loops())) or len(active) <= 2:
        laws.append(f"np.isin({index}, {active})")
    return observed.first(laws)


def _periodic(numbers: Sequence[int], index: str, test: str) -> Iterator[str]:
    """The first and the last may be there for another reason."""
    for one, other in pairwise(numbers[:3]):
        if other - one > 1:
            yield f"{index} % {other - one} {test} {one % (other - one)}"


def _joined(laws: Iterable[str], others: Sequence[str], operator: str) -> Iterator[str]:
    for law in laws:
        yield from (both([law, *own], operator) for own in (others[:1], others[1:], others))
