"""An exchange whose peers follow no rule keeps its amounts, its place in the step and its locality."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from scipy.spatial import KDTree
from skeleton.ranks import NULL, predicted_traffic, record, recorded_traffic

import simhpc
from simhpc.inference import infer
from simhpc.program import mpi


@cache
def cut_edges(ranks, dimensions):
    """Between each two parts of a random mesh with 100 points for each, which is cut by recursive bisection."""
    points = np.random.default_rng(ranks).random((100 * ranks, dimensions))
    owner = np.zeros(len(points), int)

    def cut(own, first, parts):
        owner[own] = first
        if parts > 1:
            own = own[np.argsort(points[own, np.ptp(points[own], axis=0).argmax()])]
            cut(own[: 100 * (parts // 2)], first, parts // 2)
            cut(own[100 * (parts // 2) :], first + parts // 2, parts - parts // 2)

    cut(np.arange(len(points)), 0, ranks)
    pairs = owner[KDTree(points).query_pairs(1.6 * len(points) ** (-1 / dimensions), output_type="ndarray")]
    edges = np.zeros((ranks, ranks), int)
    np.add.at(edges, tuple(pairs[pairs[:, 0] != pairs[:, 1]].T), 1)
    return edges + edges.T


def on_a_mesh(dimensions):
    def program(p):
        edges = cut_edges(p.size, dimensions)[p.rank].tolist()
        for _ in range(3):
            requests = [p.irecv(peer) for peer, own in enumerate(edges) if own]
            requests += [p.isend(peer, 80 * own) for peer, own in enumerate(edges) if own]
            p.work(1e-3)
            p.waitall(requests)
            p.collective("Allreduce", 8)

    return program


def amounts(traffic):
    """Messages, their bytes, and the share of them that stay within a group of 16 ranks."""
    rows = np.array([(*key, times) for key, times in traffic.items() if len(key) == 3])
    rank, peer, nbytes, times = rows.T
    return times.sum(), times @ nbytes, np.average(rank // 16 == peer // 16, weights=times)


@pytest.mark.parametrize(("dimensions", "built_from"), [(2, [8, 16, 24, 32]), (3, [16, 32, 48])])
def test_an_unstructured_mesh(dimensions, built_from):
    program = on_a_mesh(dimensions)
    skeleton = infer([record(program, own) for own in built_from])
    real, found = amounts(recorded_traffic(record(program, 256))), amounts(predicted_traffic(skeleton.program(256)))
    assert found == pytest.approx(real, rel=0.2)
    start, work, end = (skeleton.text.index(own) for own in ("irregular_exchange(", "seconds=0.001", "comm.waitall"))
    assert start < work < end


def along_a_morton_curve(p):
    places = [tuple(int(f"{rank:016b}"[own::2], 2) for own in (0, 1)) for rank in range(p.size)]
    rank_at, (x, y) = {place: rank for rank, place in enumerate(places)}, places[p.rank]
    for _ in range(3):
        for dx, dy in (1, 0), (-1, 0), (0, 1), (0, -1):
            p.sendrecv(rank_at.get((x + dx, y + dy), NULL), 800, rank_at.get((x - dx, y - dy), NULL))
        p.work(1e-3)
        p.sendrecv((p.rank + 1) % p.size, 24, (p.rank - 1) % p.size)


def test_a_grid_in_another_order_beside_an_exact_ring():
    skeleton = infer([record(along_a_morton_curve, own) for own in (8, 16, 32)])
    real, found = recorded_traffic(record(along_a_morton_curve, 256)), predicted_traffic(skeleton.program(256))
    assert len(skeleton.stand_ins) == 1
    assert amounts(found) == pytest.approx(amounts(real), rel=0.03)
    assert {key for key in found if key[2] == 24} == {key for key in real if key[2] == 24}


def exchanged(ranks, *arguments, **keywords):
    def program(comm, settings):
        comm.waitall(simhpc.irregular_exchange(comm, *arguments, **keywords))

    return predicted_traffic(mpi.record(program, None, ranks))


def test_the_middle_of_a_cube_has_faces_edges_and_corners():
    traffic = exchanged(27, 26, 1000, numbering="rows", edges=0.1)
    assert Counter(nbytes for rank, _, nbytes in traffic if rank == 13) == {1000: 6, 100: 12, 10: 8}
    assert Counter(nbytes for rank, _, nbytes in traffic if rank == 0) == {1000: 3, 100: 3, 10: 1}


@pytest.mark.parametrize("numbering", ["bisection", "rows", "random"])
@pytest.mark.parametrize("ranks", [1000, 1009])
def test_each_message_has_an_answer_on_any_number_of_ranks(ranks, numbering):
    traffic = exchanged(ranks, 7.5, 8, wrap=True, numbering=numbering)
    assert sum(traffic.values()) == pytest.approx(7.5 * ranks, rel=0.03)
    assert all(traffic[peer, rank, nbytes] == times for (rank, peer, nbytes), times in traffic.items())


@pytest.mark.parametrize("wrong", [{"messages": -1}, {"messages": 1e9}, {"dimensions": 4}, {"numbering": "hilbert"}])
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(simhpc.InputError, match=next(iter(wrong))):
        exchanged(8, **{"messages": 6, "nbytes": 8} | wrong)
