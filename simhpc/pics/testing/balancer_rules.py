"""What a load balancer must do."""

from collections.abc import Iterable
from copy import deepcopy

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from simhpc.pics.balancing import Balancer, Loads, check_is_balancer, placement_mistake
from simhpc.pics.testing.checks import Checker, CheckResult, Rule, raised
from simhpc.text import count, duration, function_name

# A balancer may trade this much overload for locality, and may be off by one object. NAMD's greedy one allows 1.2.
OVERLOAD = 1.25
GROSS = 2  # times the mean load and the heaviest object: more than that on one PE leaves no excuse
SHOWN = 12  # values of a list


@st.composite
def loads(draw: st.DrawFn, *, background: bool = True, shared: bool = True, restricted: bool = False) -> Loads:
    """PEs may have a `background` of work that can't move, and objects may read `shared` data.

    If `restricted`, the PEs form groups, and some are barred.
    """
    pes, unit = draw(st.integers(1, 8) | st.integers(1, 70)), draw(st.sampled_from([1e-3, 1e-6, 1.0]))
    crowded = draw(st.integers(1, pes))  # the PEs that have objects
    objects = draw(st.lists(st.tuples(st.sampled_from([1, 2, 0, 3, 10]), st.integers(0, crowded - 1)), min_size=1))
    load, pe = np.tile(np.array(objects).T, draw(st.sampled_from([1, 2, 5, 20])))

    def for_each_pe(values: st.SearchStrategy) -> NDArray:
        return np.resize(draw(st.lists(values, min_size=1, max_size=pes)), pes)

    process = np.arange(pes) // draw(st.sampled_from([1, 3]))
    data = draw(st.integers(0, 30)) if shared else 0
    rng = np.random.default_rng(data)
    return Loads.of(
        load * unit,
        pe,
        pes,
        background=for_each_pe(st.sampled_from([0, 1, 10, 100])) * unit if background else 0.0,
        state_bytes=draw(st.sampled_from([0, 10**6])),
        allowed=~for_each_pe(st.booleans()) if restricted else True,
        reads=rng.integers(data, size=(len(pe), 2)) if data else None,
        held=(np.arange(data), rng.integers(pes, size=data)) if data else None,
        group_size=draw(st.sampled_from([None, 2, 5, 16])) if restricted else None,
        process=process,
        node=process // 4,
        on_torus=draw(st.booleans()),
    )


def check_balancer(
    balancer: Balancer,
    *,
    restricted: bool = False,
    examples: int = 200,
    seed: int = 0,
    skip: str | Iterable[str] = (),
    raises: bool = True,
) -> CheckResult:
    """Check a function from `Loads` to the PE of each object. If `restricted`, it must obey groups and barred PEs too.

    The other arguments are those of `check_tree`.
    """
    check_is_balancer(balancer)
    # Where objects share data, a worse balance may be the better placement, so loads alone can't judge it.
    subject, plain = _Subject(balancer), loads(background=False, shared=False)
    rules = [
        Rule("complete", [loads()], subject.breaks_protocol),
        Rule("repeatable", [loads()], subject.differs, needs="complete"),
        Rule("harmless", [plain], subject.does_harm, needs="complete"),
        Rule("effective", [plain], subject.leaves_overload, needs="complete"),
        Rule("background", [loads(shared=False)], subject.ignores_background, needs="complete"),
    ]
    if restricted:
        rules.append(Rule("restricted", [loads(restricted=True)], subject.breaks_protocol, needs="complete"))
    return Checker(examples, seed, skip, raises).check(f"The balancer {function_name(balancer)}", rules)


class _Subject:
    """Each method takes an example, and complains if the balancer treats it wrongly."""

    def __init__(self, balancer: Balancer) -> None:
        self._balancer = balancer

    def breaks_protocol(self, before: Loads) -> str | None:
        _, mistake = self._attempt(before)
        return mistake and f"It {mistake}. {_described(before)}"

    def differs(self, before: Loads) -> str | None:
        first, second = (self._after(before).pe for _ in range(2))
        if np.array_equal(first, second):
            return None
        answers = f"It answers {_listed(first)} and then {_listed(second)} for the same loads"
        return f"{answers}, so a run can't be repeated; give its random numbers a seed. {_described(before)}"

    def does_harm(self, before: Loads) -> str | None:
        after, excusable = self._after(before), OVERLOAD * before.total.mean() + before.load.max()
        if after.total.max() <= max(before.total.max(), excusable) * (1 + 1e-9):
            return None
        was, now, mean = map(duration, (before.total.max(), after.total.max(), before.total.mean()))
        return f"It raises the busiest PE's load from {was} to {now}, where the mean is {mean}. {_moved(before, after)}"

    def leaves_overload(self, before: Loads) -> str | None:
        after, mean = self._after(before), before.total.mean()
        if before.total.max() <= GROSS * (mean + before.load.max()) or after.total.max() < before.total.max():
            return None
        busiest = f"{duration(after.total.max())}, where the mean is {duration(mean)}"
        return f"It leaves the busiest PE with {busiest}. {_moved(before, after)}"

    def ignores_background(self, before: Loads) -> str | None:
        """It gives more work to a PE whose background alone makes it the busiest by far."""
        after, busiest = self._after(before), before.background.argmax()
        overloaded = before.background[busiest] > OVERLOAD * before.total.mean() + before.load.max()
        if not (overloaded and after.total[busiest] > before.total.max() * (1 + 1e-9)):
            return None
        cure = f"It gives work to PE {busiest}, which is overloaded by work that can't move; see loads.background."
        return f"{cure} {_moved(before, after)}"

    def _attempt(self, before: Loads) -> tuple[object, str | None]:
        try:
            placed = self._balancer(deepcopy(before))
        except Exception as error:
            return None, raised(error)
        return placed, placement_mistake(placed, before)

    def _after(self, before: Loads) -> Loads:
        """An answer that breaks the protocol moves nothing."""
        placed, mistake = self._attempt(before)
        return before if mistake else before._replace(pe=np.array(placed, np.int32))


def _listed(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    return f"[{', '.join(texts[:SHOWN])}{', ...' if texts[SHOWN:] else ''}]"


def _described(given: Loads) -> str:
    text = (
        f"The example has {count(given.pes, 'PE')} and {count(len(given.pe), 'object')}, "
        f"with the loads {_listed(map(duration, given.load))} on the PEs {_listed(given.pe)}."
    )
    if given.background.any():
        text += f" The PEs' background loads are {_listed(map(duration, given.background))}."
    return text


def _moved(before: Loads, after: Loads) -> str:
    return f"{_described(before)} It puts them on {_listed(after.pe)}."
