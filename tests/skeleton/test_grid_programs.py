"""The skeleton of a random program on a grid has that program's messages on a larger one."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skeleton.ranks import NULL, predicted_seconds, predicted_traffic, record, recorded_seconds, recorded_traffic
from skeleton.zoo import Place

from simhpc import dims_create
from simhpc.inference import infer

# By the number of dimensions: the rank counts to build from, and the one to predict.
RANKS = {1: ([2, 3, 5, 8], 19), 2: ([4, 6, 12, 20], 42), 3: ([8, 12, 18, 27], 80)}
CUTS = {
    "same on each rank": lambda total, parts, index: total // 10,
    "rounded down": lambda total, parts, index: total // parts,
    "first get more": lambda total, parts, index: total // parts + (index < total % parts),
    "spread": lambda total, parts, index: (index + 1) * total // parts - index * total // parts,
    "last gets the rest": lambda total, parts, index: total // parts + (total % parts if index == parts - 1 else 0),
}


def by_sendrecv(p, place, offsets, size):
    for offset in offsets:
        p.sendrecv(place.at(*offset), size(offset), place.at(*-np.array(offset)))


def all_at_once(p, place, offsets, size):
    requests = [p.irecv(place.at(*-np.array(offset)), tag) for tag, offset in enumerate(offsets)]
    requests += [p.isend(place.at(*offset), size(offset), tag) for tag, offset in enumerate(offsets)]
    p.waitall(requests)


def skipping_the_edges(p, place, offsets, size):
    requests = []
    for offset in offsets:
        if (peer := place.at(*offset)) != NULL:
            requests.append(p.irecv(peer))
            requests.append(p.isend(peer, size(offset)))
    for request in requests:
        p.wait(request)


def one_after_another(p, place, offsets, size):
    for offset in offsets:
        dest, source = place.at(*offset), place.at(*-np.array(offset))
        request = p.irecv(source) if source != NULL else None
        if dest != NULL:
            p.send(dest, size(offset))
        if request:
            p.wait(request)


@dataclass
class GridProgram:
    periodic: list[bool]
    longest_first: bool
    has_corners: bool
    exchange: object
    cut: str
    side: int
    ghosts: int
    item_bytes: int
    steps: int
    exchanges: int  # in a step
    reduce_every: int

    def __call__(self, p):
        dims = dims_create(p.size, len(self.periodic))[:: 1 if self.longest_first else -1]
        place = Place(p.rank, dims, self.periodic)
        sides = [CUTS[self.cut](self.side, parts, index) for parts, index in zip(dims, place.coords, strict=True)]
        offsets = [own for own in product((-1, 0, 1), repeat=len(dims)) if any(own)]
        if not self.has_corners:
            offsets = sorted(
                (own for own in offsets if np.count_nonzero(own) == 1), key=lambda own: np.abs(own).argmax()
            )

        def size(offset):
            return self.item_bytes * math.prod(
                own + self.ghosts for own, step in zip(sides, offset, strict=True) if not step
            )

        p.collective("Bcast", 24, root=0)
        for step in range(self.steps):
            for _ in range(self.exchanges):
                self.exchange(p, place, offsets, size)
                p.work(1e-8 * math.prod(sides) + 1e-4)
            if self.reduce_every and step % self.reduce_every == 0:
                p.collective("Allreduce", 8)
        p.collective("Reduce", 8, root=0)


@st.composite
def grid_programs(draw):
    periodic = draw(st.lists(st.booleans(), min_size=1, max_size=3))
    cut = draw(st.sampled_from(list(CUTS)))
    # On lengths of 2 and 3 alone, such a side rounded down plus 2 can't be told from a longer one divided evenly.
    may_have_ghosts = len(periodic) < 3 or cut != "rounded down"
    return GridProgram(
        periodic,
        longest_first=draw(st.booleans()),
        has_corners=len(periodic) < 3 and draw(st.booleans()),
        exchange=draw(st.sampled_from([by_sendrecv, all_at_once, skipping_the_edges, one_after_another])),
        cut=cut,
        side=12 * draw(st.integers(10, 50)) + 2,  # its remainders by 2, 3 and 4 tell the cuts apart
        ghosts=draw(st.sampled_from([0, 2])) if may_have_ghosts else 0,
        item_bytes=draw(st.sampled_from([4, 8, 40])),
        steps=draw(st.integers(7, 9)),
        exchanges=draw(st.integers(1, 2)),
        reduce_every=draw(st.integers(0, 3)),
    )


@settings(max_examples=12)
@given(grid_programs())
def test_the_skeleton_of_a_grid_program_holds_on_more_ranks(program):
    built_from, ranks = RANKS[len(program.periodic)]
    skeleton = infer([record(program, own) for own in built_from])
    real, found = record(program, ranks), skeleton.program(ranks)
    assert predicted_traffic(found) == recorded_traffic(real)
    assert predicted_seconds(found).sum() == pytest.approx(recorded_seconds(real).sum(), rel=0.05)
