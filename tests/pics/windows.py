"""Hypothesis strategies for measurements, trees and damaged files."""

import numpy as np
from hypothesis import strategies as st

from simhpc.pics import Entries, Objects, Tree, Window
from simhpc.pics.fields import EFFECTS, NUMBER
from simhpc.pics.tree import COMPARISONS, OPERATORS, Condition, Solution


@st.composite
def windows(draw):
    """Few distinct values, zeros among them, so that ties and empty sums are common."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    pes, objects, top = draw(st.integers(1, 9)), draw(st.integers(0, 12)), draw(st.integers(1, 5))

    def some(size=pes):
        return rng.integers(0, top, size) * rng.choice([1e-6, 1.0, 1e5])

    def maybe(value):
        return value if rng.random() < 0.8 else None

    def entries():
        return maybe(Entries(some(), some(), maybe(some()), maybe(rng.integers(0, 3, pes)), maybe(some())))

    busy, idle = some(), some()
    counters = ("messages_received", "bytes_received", "external_bytes", "cache_misses", "cache_accesses", "app_time")
    return Window(
        *(busy + idle + some() + 1e-9, busy, idle, draw(st.integers(1, 4)), entries(), entries(), entries()),
        maybe(Objects(rng.integers(0, pes, objects), some(objects), maybe(some(objects)), maybe(some(objects)))),
        **{name: maybe(some()) for name in (*counters, "critical_path", "smallest_message", "largest_message")},
    )


@st.composite
def trees(draw):
    rng = draw(st.randoms(use_true_random=True))
    tests, nodes = ["Root"], []
    for number in range(draw(st.integers(1, 30))):
        parents = tuple(rng.sample(tests, rng.randint(1, min(3, len(tests)))))
        if rng.random() < 0.5:
            nodes.append(Solution(f"S{number}", rng.choice([1, -1]), rng.choice(EFFECTS[:4]), parents))
            continue
        name = rng.choice([name for name in (f"C{number}", "High_Idle", "High_Overhead") if name not in tests])
        field, other = rng.choices([name for name in NUMBER if name[3] == "_"], k=2)
        limit = draw(st.floats(allow_nan=False, allow_infinity=False))
        op, cmp = rng.choice(list(OPERATORS)), rng.choice(list(COMPARISONS))
        nodes.append(Condition(name, field, op, rng.choice([other, None]), cmp, limit, parents))
        tests.append(name)
    return Tree(tuple(nodes))


@st.composite
def damaged(draw, text):
    junk = st.sampled_from(["", " ", "\n", "0", "-1", "nan", "1e999", "9" * 30, "null", "[]", '"', "²"]) | st.text(
        max_size=3
    )
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(junk) + text[at + draw(st.sampled_from([0, 1, 3, 8, 10**6])) :]
    return text
