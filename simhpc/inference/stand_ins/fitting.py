"""The arguments of `irregular_exchange` that give the recorded amounts.

On few ranks, most lie at the edge of the domain and have fewer neighbours. So a box is taken in which an inner rank
would have the same number in all recordings, and in which as many messages stay among ranks with near numbers.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.events import STAND_IN
from simhpc.inference.laws import Scope
from simhpc.inference.laws.smooth import OVER_RANKS, smooth
from simhpc.inference.observing import Observer
from simhpc.inference.stand_ins import StandIn, locality
from simhpc.inference.structure.tree import Branch, Statement
from simhpc.program.mpi.irregular import MOST_MESSAGES, Shift, directions, shifts

NOISE = 0.04  # of the number of messages. That of their bytes is twice as large.
NOISE_OF_SHAPE = 0.06
UNUSUAL = 4.0  # the misfit that it takes to make a box wrap round, lie in rows, or have two messages to a neighbour
EDGES = (1.0, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)  # the sizes of edges that are tried, as shares of a face's
MOSTLY_CONSTANT = {**{term: cost + 3 for term, cost in OVER_RANKS.items()}, "": 0.0}
SURFACES = {1: "", 2: " / ranks**0.5", 3: " / ranks**(2 / 3)"}  # of a block of a fixed problem, by the dimensions


class Box(NamedTuple):
    dimensions: int
    wrap: bool
    numbering: str


BOXES = [
    *(Box(1, wrap, "rows") for wrap in (False, True)),
    *map(Box._make, product((2, 3), (False, True), ("bisection", "rows"))),
    Box(1, True, "random"),
    Box(3, True, "random"),
]


class Amounts(NamedTuple):
    """Of a mean rank in one round."""

    scope: Scope
    messages: float
    nbytes: float


def add_laws(stand_in: StandIn, observer: Observer) -> None:
    for statement in observer.structure.statements:
        if (statement.site, statement.method) == (stand_in.site, STAND_IN) and not statement.failure:
            statement.laws = _laws(stand_in, _amounts(statement, observer))


def _amounts(statement: Statement, observer: Observer) -> list[Amounts]:
    passes = observer.passes([*statement.loops, *(Branch([], test) for test in statement.when)])
    own = zip(observer.scopes, observer.structure.runs, statement.rows, passes, strict=True)
    return [
        Amounts(scope, *(run[name][rows].sum() / run.ranks / times for name in ("messages", "nbytes")))
        for scope, run, rows, times in own
        if times and run.ranks > 1 and run["messages"][rows].any()
    ]


def _laws(stand_in: StandIn, recorded: Sequence[Amounts]) -> dict[str, str]:
    if not recorded:  # its rounds only receive
        return {"messages": "0", "nbytes": "0"}
    box = min(BOXES, key=lambda box: _misfit(box, recorded, stand_in))
    counts = [_inner_messages(box, own) for own in recorded]
    sent = [_sent(box, own.scope["ranks"], count) for own, count in zip(recorded, counts, strict=True)]
    unevenness = stand_in.sizes.std() / max(stand_in.sizes.mean(), 1)
    edges = min(EDGES, key=lambda edges: abs(_unevenness(sent[-1], edges) - unevenness))
    faces = [
        (own.scope, own.nbytes * own.scope["ranks"] / max(_sizes(each, edges).sum(), 1))
        for own, each in zip(recorded, sent, strict=True)
    ]
    inner = [(own.scope, count) for own, count in zip(recorded, counts, strict=True)]
    messages = smooth(inner, MOSTLY_CONSTANT, noise=NOISE)
    laws = {
        "messages": f"min({messages}, {MOST_MESSAGES})" if " * " in messages else messages,
        "nbytes": smooth(faces, {**MOSTLY_CONSTANT, SURFACES[box.dimensions]: 0.0}, noise=2 * NOISE),
        "dimensions": str(box.dimensions),
    }
    laws |= {"wrap": "True"} if box.wrap else {}
    laws |= {"numbering": f'"{box.numbering}"'} if box.numbering != "bisection" else {}
    return laws | ({"edges": str(edges)} if edges < 1 else {})


def _inner_messages(box: Box, recorded: Amounts) -> float:
    """Those of an inner rank, with which the mean rank has the recorded number."""
    each = [2 * np.mean(own.dest >= 0) for own in directions(recorded.scope["ranks"], *box)]
    means = np.cumsum([0, *each * math.ceil(MOST_MESSAGES / 2 / len(each))])
    return min(float(np.interp(recorded.messages, means, 2 * np.arange(len(means)))), MOST_MESSAGES)


def _sent(box: Box, ranks: int, messages: float) -> list[Shift]:
    return list(shifts(ranks, messages, *box))


def _misfit(box: Box, recorded: Sequence[Amounts], stand_in: StandIn) -> float:
    """A smaller recording counts less."""
    ranks = np.array([own.scope["ranks"] for own in recorded])
    weights = (1 + np.log2(ranks.max() / ranks)) ** -2
    counts = np.array([_inner_messages(box, own) for own in recorded])
    drift = np.log(counts) - np.average(np.log(counts), weights=weights)
    misplaced = [
        ((_locality(_sent(box, own, count)) - stand_in.localities[own]) ** 2).sum()
        for own, count in zip(ranks.tolist(), counts, strict=True)
    ]
    is_unusual = box.wrap, box.numbering == "rows" and box.dimensions > 1, counts[-1] > 1.05 * (3**box.dimensions - 1)
    return float(weights @ (drift**2 + misplaced)) / NOISE_OF_SHAPE**2 + UNUSUAL * sum(is_unusual)


def _locality(sent: Sequence[Shift]) -> NDArray[np.float64]:
    dest = np.array([own.dest for own in sent])
    return locality(np.nonzero(dest >= 0)[1], dest[dest >= 0], dest.shape[1])


def _sizes(sent: Sequence[Shift], edges: float) -> NDArray[np.float64]:
    """Of all messages, as shares of a face's."""
    return np.repeat([edges ** (own.axes - 1) for own in sent], [np.count_nonzero(own.dest >= 0) for own in sent])


def _unevenness(sent: Sequence[Shift], edges: float) -> float:
    sizes = _sizes(sent, edges)
    return float(sizes.std() / sizes.mean()) if len(sizes) else 0.0
