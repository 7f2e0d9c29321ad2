"""Inputs that PICS accepts, however little sense they make. They are for finding crashes."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from simhpc.pics.fields import EFFECTS, NUMBER
from simhpc.pics.tree import COMPARISONS, OPERATORS, ROOT, Condition, Solution, Tree
from simhpc.pics.window import Entries, Objects, Window

_COUNTERS = (
    *("messages_received", "bytes_received", "external_bytes", "cache_misses", "cache_accesses", "app_time"),
    *("critical_path", "smallest_message", "largest_message"),
)
_METRICS = [name for name in NUMBER if name.startswith(("AVG_", "MIN_", "MAX_"))]


@st.composite
def arbitrary_windows(draw: st.DrawFn) -> Window:
    """Measurements may be missing or at odds. They have few distinct values, so that ties and zeros are common."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    pes, objects, top = draw(st.integers(1, 9)), draw(st.integers(0, 12)), draw(st.integers(1, 5))

    def some(size: int = pes) -> Any:
        return rng.integers(0, top, size) * rng.choice([1e-6, 1.0, 1e5])

    def maybe(value: Any) -> Any:
        return value if rng.random() < 0.8 else None

    def entries() -> Entries | None:
        return maybe(Entries(some(), some(), maybe(some()), maybe(rng.integers(0, 3, pes)), maybe(some())))

    busy, idle = some(), some()
    return Window(
        *(busy + idle + some() + 1e-9, busy, idle, draw(st.integers(1, 4)), entries(), entries(), entries()),
        maybe(Objects(rng.integers(0, pes, objects), some(objects), maybe(some(objects)), maybe(some(objects)))),
        **{name: maybe(some()) for name in _COUNTERS},
    )


@st.composite
def trees(draw: st.DrawFn, most: int = 30) -> Tree:
    """Well-formed trees of up to `most` nodes. Their advice is on only a few effects, so that it often conflicts."""
    tests, nodes = [ROOT], list[Condition | Solution]()
    limits = st.sampled_from([0.1, 0.5, 0.9, 1.0, 1.2, 0.0]) | st.floats(allow_nan=False, allow_infinity=False)
    for number in range(draw(st.integers(1, most))):
        parents = tuple(draw(st.lists(st.sampled_from(tests[:]), min_size=1, max_size=3, unique=True)))
        if draw(st.booleans()):
            direction, effect = draw(st.sampled_from([1, -1])), draw(st.sampled_from(EFFECTS[:4]))
            nodes.append(Solution(f"S{number}", direction, effect, parents))
            continue
        name = draw(
            st.sampled_from([name for name in (f"C{number}", "High_Idle", "High_Overhead") if name not in tests])
        )
        field, other = draw(st.sampled_from(_METRICS)), draw(st.none() | st.sampled_from(_METRICS))
        op, cmp = draw(st.sampled_from(list(OPERATORS))), draw(st.sampled_from(list(COMPARISONS)))
        nodes.append(Condition(name, field, op, other, cmp, draw(limits), parents))
        tests.append(name)
    return Tree(tuple(nodes))
