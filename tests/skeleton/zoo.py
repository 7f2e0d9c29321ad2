"""The ways in which MPI programs communicate. Each has the rank counts to build from, and those to predict."""

import math
import random
from itertools import product

import numpy as np
from skeleton.ranks import NULL

from simhpc import dims_create

ZOO = {}


def program(built_from, predicted):
    def listed(function):
        ZOO[function.__name__] = function, built_from, predicted
        return function

    return listed


def share(total, parts, index):
    return total // parts + (index < total % parts)


class Place:
    def __init__(self, rank, dims, periodic=False):
        self.dims, self.periodic = dims, np.broadcast_to(periodic, len(dims))
        self.coords = [int(own) for own in np.unravel_index(rank, dims)]

    def at(self, *offset):
        rank = 0
        for own, step, length, wraps in zip(self.coords, offset, self.dims, self.periodic, strict=True):
            if not (wraps or 0 <= own + step < length):
                return NULL
            rank = rank * length + (own + step) % length
        return rank


@program([3, 4, 8], [13, 50])
def ring(p):
    for _ in range(10):
        p.work(0.1 / p.size)
        p.sendrecv((p.rank + 1) % p.size, 4096, (p.rank - 1) % p.size)


@program([2, 4, 8], [32])
def ring_by_parity(p):
    up, down = (p.rank + 1) % p.size, (p.rank - 1) % p.size
    for _ in range(10):
        p.work(1e-3)
        if p.rank % 2 == 0:
            p.send(up, 100_000)
            p.recv(down)
        else:
            p.recv(down)
            p.send(up, 100_000)


@program([2, 4, 7], [20])
def token(p):
    for _ in range(5):
        if p.rank == 0:
            p.send(1, 4)
            p.recv(p.size - 1)
        else:
            p.recv(p.rank - 1)
            p.work(1e-3)
            p.send((p.rank + 1) % p.size, 4)


@program([1, 2, 3, 8], [16, 33])
def slabs(p):
    up, down = (p.rank + 1 if p.rank < p.size - 1 else NULL), (p.rank - 1 if p.rank else NULL)
    for step in range(40):
        p.sendrecv(up, 8000, down)
        p.sendrecv(down, 8000, up)
        p.work(1e-6 * share(1000, p.size, p.rank))
        if step % 10 == 0:
            p.collective("Allreduce", 8)
    p.collective("Allgatherv", 8000 * share(1000, p.size, p.rank))


@program([2, 4, 8], [24])
def pipeline(p):
    for _ in range(6):
        for _ in range(7):
            if p.rank:
                p.recv(p.rank - 1)
            p.work(1e-4)
            if p.rank < p.size - 1:
                p.send(p.rank + 1, 800)
        p.collective("Barrier")


@program([4, 6, 12, 16], [35, 64])
def halo_loop(p):
    """The ranks at the edges skip iterations of the loop over the neighbours."""
    place = Place(p.rank, dims_create(p.size, 2))
    rows, columns = (
        share(total, parts, own) for total, parts, own in zip((1001, 703), place.dims, place.coords, strict=True)
    )
    for _ in range(8):
        requests = []
        for dx, dy in (-1, 0), (1, 0), (0, -1), (0, 1):
            if (peer := place.at(dx, dy)) != NULL:
                requests.append(p.irecv(peer))
                requests.append(p.isend(peer, 8 * (columns if dx else rows)))
        p.work(1e-8 * rows * columns)
        p.waitall(requests)
        p.collective("Allreduce", 8)


@program([8, 12, 27, 36], [80])
def box_with_ghosts(p):
    place = Place(p.rank, dims_create(p.size, 3)[::-1], periodic=True)
    sides = [(own + 1) * 100 // parts - own * 100 // parts for parts, own in zip(place.dims, place.coords, strict=True)]
    for _ in range(5):
        for axis in range(3):
            area = math.prod(side + 2 * (other < axis) for other, side in enumerate(sides) if other != axis)
            for way in 1, -1:
                step = way * np.eye(3, dtype=int)[axis]
                p.sendrecv(place.at(*step), 8 * area, place.at(*-step))
        p.work(1e-8 * math.prod(sides))


@program([8, 27, 64], [125])
def all_neighbors_as_they_come(p):
    place, chance = Place(p.rank, dims_create(p.size, 3)), random.Random(p.rank)
    offsets = [own for own in product((-1, 0, 1), repeat=3) if any(own) and place.at(*own) != NULL]
    for _ in range(3):
        receives = [p.irecv(place.at(*own)) for own in offsets]
        sends = [p.isend(place.at(*own), 8 * 20 ** own.count(0)) for own in offsets]
        p.work(1e-3)
        for request in chance.sample(receives, len(receives)):
            p.wait(request, name="Waitany")
        p.waitall(sends)


@program([9, 12, 20], [48])
def cylinder(p):
    place = Place(p.rank, dims_create(p.size, 2), periodic=(True, False))
    for _ in range(4):
        peers = [place.at(*own) for own in ((1, 0), (-1, 0), (0, 1), (0, -1)) if place.at(*own) != NULL]
        requests = [p.irecv(peer) for peer in peers]
        for peer in peers:
            p.send(peer, 512)
        for request in requests:
            p.wait(request)
        p.work(1e-3)


@program([2, 4, 8, 16], [64])
def butterfly(p):
    for _ in range(6):
        p.work(1e-3)
        for stage in range(p.size.bit_length() - 1):
            p.sendrecv(p.rank ^ 2**stage, 2**20 >> stage, p.rank ^ 2**stage)


@program([4, 8, 16], [64])
def halving_and_doubling(p):
    for _ in range(3):
        distance = p.size // 2
        while distance:
            p.sendrecv(p.rank ^ distance, 65536 * distance // p.size, p.rank ^ distance)
            distance //= 2
        p.work(1e-3)
        for stage in range(p.size.bit_length() - 1):
            p.sendrecv(p.rank ^ 2**stage, 65536 * 2**stage // p.size, p.rank ^ 2**stage)


@program([4, 6, 11, 16], [37, 64])
def binomial_trees(p):
    for _ in range(4):
        p.work(1e-3)
        mask = 1
        while mask < p.size:
            if p.rank & mask:
                p.send(p.rank - mask, 64)
                break
            if p.rank + mask < p.size:
                p.recv(p.rank + mask)
            mask *= 2
        if p.rank:
            p.recv(p.rank - mask)
        while mask := mask // 2:
            if p.rank + mask < p.size:
                p.send(p.rank + mask, 128)


@program([4, 7, 16], [45])
def spreading_tree(p):
    for _ in range(3):
        for stage in range((p.size - 1).bit_length()):
            if p.rank < 2**stage and p.rank + 2**stage < p.size:
                p.send(p.rank + 2**stage, 1000)
            elif 2**stage <= p.rank < 2 ** (stage + 1):
                p.recv(p.rank - 2**stage)
        p.work(1e-3)
        p.collective("Barrier")


@program([4, 8, 15], [50])
def heap(p):
    children = [child for child in (2 * p.rank + 1, 2 * p.rank + 2) if child < p.size]
    for _ in range(4):
        p.work(1e-3)
        for child in children:
            p.recv(child)
        if p.rank:
            p.send((p.rank - 1) // 2, 8)
            p.recv((p.rank - 1) // 2)
        for child in children:
            p.send(child, 8)


@program([4, 6, 16], [41])
def prefix_sum(p):
    for _ in range(3):
        for stage in range((p.size - 1).bit_length()):
            requests = [p.isend(p.rank + 2**stage, 8)] if p.rank + 2**stage < p.size else []
            if p.rank >= 2**stage:
                p.recv(p.rank - 2**stage)
            p.waitall(requests)
        p.work(1e-3)
        p.collective("Barrier")


@program([3, 5, 8], [21])
def master_and_workers(p):
    for step in range(4):
        if p.rank == 0:
            for worker in range(1, p.size):
                p.send(worker, 8 * share(10_007, p.size, worker))
            p.work(1e-3)
            for worker in random.Random(step).sample(range(1, p.size), p.size - 1):
                p.recv(worker, is_wildcard=True)
        else:
            p.recv(0)
            p.work(1 / p.size)
            p.send(0, 8)


@program([3, 4, 8], [19])
def each_to_each(p):
    for _ in range(3):
        others = [other for other in range(p.size) if other != p.rank]
        requests = [p.irecv(other) for other in others]
        requests += [p.isend(other, 256) for other in others]
        p.waitall(requests)
        p.work(1e-3)


@program([3, 4, 7, 9], [22])
def blocks_round_a_ring(p):
    for _ in range(3):
        for turn in range(p.size - 1):
            p.work(0.1 / p.size**2)
            p.sendrecv((p.rank + 1) % p.size, 24 * share(1000, p.size, (p.rank - turn) % p.size), (p.rank - 1) % p.size)
        p.collective("Allreduce", 8)


@program([4, 6, 12, 16], [48])
def pencils(p):
    rows, columns = dims_create(p.size, 2)
    row, column = p.split(lambda rank: rank // columns), p.split(lambda rank: rank % columns)
    for _ in range(4):
        p.work(1 / p.size)
        p.collective("Alltoall", 16 * 48**3 // (p.size * columns), team=row)
        p.collective("Alltoall", 16 * 48**3 // (p.size * rows), team=column)


@program([4, 9, 16], [36])
def summa(p):
    side = math.isqrt(p.size)
    row, column = p.split(lambda rank: rank // side), p.split(lambda rank: rank % side)
    for stage in range(side):
        p.collective("Bcast", 8 * (720 // side) ** 2, root=stage, team=row)
        p.collective("Bcast", 8 * (720 // side) ** 2, root=stage, team=column)
        p.work(1 / side**3)


@program([4, 9, 16, 25], [64])
def cannon(p):
    side = math.isqrt(p.size)
    place = Place(p.rank, (side, side), periodic=True)
    x, y = place.coords
    p.sendrecv(place.at(0, -x), 8 * (240 // side) ** 2, place.at(0, x))
    p.sendrecv(place.at(-y, 0), 8 * (240 // side) ** 2, place.at(y, 0))
    for _ in range(side):
        p.work(1 / side**3)
        p.sendrecv(place.at(0, -1), 8 * (240 // side) ** 2, place.at(0, 1))
        p.sendrecv(place.at(-1, 0), 8 * (240 // side) ** 2, place.at(1, 0))


@program([4, 9, 16], [49])
def transposition(p):
    side = math.isqrt(p.size)
    x, y = divmod(p.rank, side)
    for _ in range(3):
        p.work(1e-3)
        if x != y:
            p.sendrecv(y * side + x, 1024, y * side + x)
        p.collective("Barrier")


@program([3, 5, 8], [17])
def prefetching(p):
    """A request stays open from one step to the next."""
    up, down = (p.rank + 1) % p.size, (p.rank - 1) % p.size
    request = p.irecv(down)
    for step in range(6):
        p.send(up, 100)
        p.wait(request)
        if step < 5:
            request = p.irecv(down)
        p.work(1e-3)


@program([3, 5, 8], [17])
def overlapping(p):
    up, down = (p.rank + 1) % p.size, (p.rank - 1) % p.size
    for _ in range(6):
        late = p.irecv(down, tag=2)
        total = p.collective("Iallreduce", 16)
        p.send(up, 50, tag=1, name="Bsend")
        p.recv(down, tag=1)
        p.work(1e-3)
        p.send(up, 10**6, tag=2)
        p.wait(late)
        p.wait(total)


@program([4, 8, 16], [32])
def bitonic_sort(p):
    for phase in range(p.size.bit_length() - 1):
        for stage in reversed(range(phase + 1)):
            p.sendrecv(p.rank ^ 2**stage, 4 * 2**20 // p.size, p.rank ^ 2**stage)
            p.work(0.1 / p.size)
        p.collective("Barrier")


@program([8, 12, 16], [40])
def leaders(p):
    group, heads = p.split(lambda rank: rank // 4), p.split(lambda rank: None if rank % 4 else 0)
    for _ in range(3):
        p.work(1e-3)
        p.collective("Reduce", 80, root=0, team=group)
        if p.rank % 4 == 0:
            p.collective("Allreduce", 80, team=heads)
        p.collective("Bcast", 80, root=0, team=group)


@program([3, 4, 8], [16])
def moving_pivot(p):
    for pivot in range(40):
        p.collective("Bcast", 8 * (40 - pivot), root=pivot % p.size)
        p.work(0.01 / p.size)


@program([4, 8, 16], [32])
def levels(p):
    up, down = (p.rank + 1) % p.size, (p.rank - 1) % p.size
    for _ in range(5):
        for level in range(5):
            p.sendrecv(up, 8 * ((256 >> level) + 2), down)
            p.work(0.1 / p.size / 4**level)
        p.collective("Allreduce", 8)
        p.collective("Alltoallv", blocks=[2**20 // p.size**2] * p.size)


@program([3, 4, 6, 8, 12], [24, 37])
def doubling_with_extra_ranks(p):
    power = 2 ** (p.size.bit_length() - 1)
    for _ in range(3):
        p.work(1e-3)
        if p.rank >= power:
            p.send(p.rank - power, 64)
            p.recv(p.rank - power)
            continue
        if p.rank + power < p.size:
            p.recv(p.rank + power)
        for stage in range(power.bit_length() - 1):
            p.sendrecv(p.rank ^ 2**stage, 64, p.rank ^ 2**stage)
        if p.rank + power < p.size:
            p.send(p.rank + power, 64)


@program([4, 6, 9, 16], [35])
def sweeps(p):
    place = Place(p.rank, dims_create(p.size, 2))
    for _ in range(3):
        for dx, dy in (1, 1), (1, -1), (-1, 1), (-1, -1):
            for _ in range(5):
                if place.at(-dx, 0) != NULL:
                    p.recv(place.at(-dx, 0))
                if place.at(0, -dy) != NULL:
                    p.recv(place.at(0, -dy))
                p.work(1e-4)
                if place.at(dx, 0) != NULL:
                    p.send(place.at(dx, 0), 800)
                if place.at(0, dy) != NULL:
                    p.send(place.at(0, dy), 400)
        p.collective("Allreduce", 8)


@program([5, 8, 12], [30])
def wide_stencil(p):
    for _ in range(4):
        peers = [p.rank + step for step in (-2, -1, 1, 2) if 0 <= p.rank + step < p.size]
        requests = [p.irecv(peer) for peer in peers]
        requests += [p.isend(peer, 800 // abs(peer - p.rank)) for peer in peers]
        p.waitall(requests)
        p.work(1e-3)


@program([4, 6, 9, 12], [30])
def coordinator_and_ring(p):
    workers = p.size - 1
    for _ in range(4):
        if p.rank:
            p.sendrecv(p.rank % workers + 1, 800, (p.rank - 2) % workers + 1)
            p.work(1 / workers)
            p.send(0, 8)
        else:
            for worker in range(1, p.size):
                p.recv(worker)


@program([4, 8, 16], [64])
def recursive_halving(p):
    def halve(width):
        if width > 1:
            p.sendrecv(p.rank ^ width // 2, 4096, p.rank ^ width // 2)
            p.work(1e-3)
            halve(width // 2)

    for _ in range(3):
        halve(p.size)
        p.collective("Barrier")


@program([4, 6, 9, 16], [36])
def v_cycle(p):
    place = Place(p.rank, dims_create(p.size, 2))

    def exchange(n):
        for axis, offset in enumerate(((1, 0), (0, 1))):
            nbytes = 8 * (n // place.dims[1 - axis])
            back = [-own for own in offset]
            p.sendrecv(place.at(*offset), nbytes, place.at(*back))
            p.sendrecv(place.at(*back), nbytes, place.at(*offset))
        p.work(1e-8 * n * n / p.size)

    def cycle(n):
        exchange(n)
        if n > 96:
            cycle(n // 2)
            exchange(n)

    for _ in range(4):
        cycle(768)
        p.collective("Allreduce", 8)


@program([3, 4, 8], [20])
def taking_turns(p):
    for turn in range(p.size):
        p.collective("Bcast", 8 * share(1000, p.size, turn), root=turn)
        p.work(1 / p.size**2)
    for turn in range(p.size):
        p.work(1e-4 * (turn == p.rank))
        p.collective("Barrier")


@program([3, 4, 8, 11], [30])
def scatter_by_hand(p):
    if p.rank == 0:
        for other in range(1, p.size):
            p.send(other, 8 * 500 * share(500, p.size, other))
    else:
        p.recv(0)
    for step in range(20):
        if p.rank > 0:
            p.send(p.rank - 1, 4000)
            p.recv(p.rank - 1)
        if p.rank < p.size - 1:
            p.recv(p.rank + 1)
            p.send(p.rank + 1, 4000)
        p.work(1e-6 * share(500, p.size, p.rank))
        if step % 5 == 4:
            if p.rank:
                p.send(0, 8 * 500 * share(500, p.size, p.rank))
            else:
                for other in range(1, p.size):
                    p.recv(other)


@program([4, 8, 12, 16], [40])
def fixed_width(p):
    place = Place(p.rank, (p.size // 4, 4), periodic=True)
    for _ in range(4):
        p.sendrecv(place.at(1, 0), 100, place.at(-1, 0))
        p.sendrecv(place.at(0, 1), 200, place.at(0, -1))
        p.work(1e-3 * (1 + (p.rank + 0.5) / p.size))


@program([4, 8, 16], [64])
def pairwise_xor(p):
    for _ in range(3):
        for turn in range(1, p.size):
            p.sendrecv(p.rank ^ turn, 2**20 // p.size**2, p.rank ^ turn)
        p.work(1 / p.size)
        p.collective("Barrier")


@program([4, 6, 9, 16], [41])
def dissemination(p):
    for _ in range(3):
        p.work(1e-3)
        for stage in range((p.size - 1).bit_length()):
            p.sendrecv((p.rank + 2**stage) % p.size, 8 * 2**stage, (p.rank - 2**stage) % p.size)


@program([4, 8, 16], [32])
def shrinking(p):
    for k in range(60):
        p.collective("Bcast", 8 * (60 - k), root=k * p.size // 60)
        p.work(1e-5 * (60 - k) ** 2 / p.size)


@program([4, 6, 8, 12], [24])
def two_programs(p):
    half = p.size // 2
    team = p.split(lambda rank: rank < half)
    for _ in range(4):
        if p.rank < half:
            p.work(1e-2)
            p.sendrecv((p.rank + 1) % half, 80, (p.rank - 1) % half)
            p.send(p.rank + half, 800)
        else:
            p.recv(p.rank - half)
            p.work(1e-3)
            p.collective("Allreduce", 8, team=team)


@program([1, 2, 4, 8, 16], [64])
def open_from_one(p):
    place = Place(p.rank, dims_create(p.size, 2))
    for _ in range(5):
        requests = []
        for axis in range(2):
            for way in -1, 1:
                step = way * np.eye(2, dtype=int)[axis]
                if place.at(*step) != NULL:
                    requests += [p.irecv(place.at(*step)), p.isend(place.at(*step), 8 * 512 // place.dims[1 - axis])]
        p.waitall(requests)
        p.work(1 / p.size)
        p.collective("Allreduce", 8)


@program([4, 6, 9, 16], [40])
def odd_even_sort(p):
    """The ranks at the ends sit out every other phase."""
    p.work(1 / p.size)
    p.collective("Barrier")
    for phase in range(p.size):
        peer = p.rank + (1 if (p.rank + phase) % 2 == 0 else -1)
        if 0 <= peer < p.size:
            p.sendrecv(peer, 4 * (10**6 // p.size), peer)
    p.collective("Barrier")


@program([4, 8, 18, 27], [64])
def migrating_atoms(p):
    """Nothing goes along an axis of one rank, and only one message along an axis of two."""
    place = Place(p.rank, dims_create(p.size, 3), periodic=True)
    for _ in range(3):
        p.work(1 / p.size)
        for step, length in zip(np.eye(3, dtype=int), place.dims, strict=True):
            if length > 1:
                p.sendrecv(place.at(*step), 800, place.at(*-step))
            if length > 2:
                p.sendrecv(place.at(*-step), 800, place.at(*step))
        p.collective("Allreduce", 8)


def faces_of(p, place, size):
    for axis in range(len(place.dims)):
        up = [int(other == axis) for other in range(len(place.dims))]
        down = [-own for own in up]
        p.sendrecv(place.at(*up), size(axis), place.at(*down))
        p.sendrecv(place.at(*down), size(axis), place.at(*up))


@program([8, 12, 18, 27], [60])
def faces_with_a_header(p):
    place = Place(p.rank, dims_create(p.size, 3), periodic=True)
    sides = [share(100, parts, own) for parts, own in zip(place.dims, place.coords, strict=True)]
    for _ in range(3):
        faces_of(p, place, lambda axis: 16 + 40 * math.prod(sides) // sides[axis])
        p.work(1e-3)


@program([8, 16, 32], [64, 128])
def never_more_than_two_deep(p):
    place = Place(p.rank, dims_create(p.size, 3), periodic=True)
    sides = [96 // parts + 2 for parts in place.dims]
    for _ in range(3):
        faces_of(p, place, lambda axis: 8 * math.prod(sides) // sides[axis])
        p.work(1e-3)


@program([9, 12, 16, 25], [64])
def neighbors_sorted_by_rank(p):
    place = Place(p.rank, dims_create(p.size, 2), periodic=True)
    sizes = {place.at(*offset): 8 * 20 ** offset.count(0) for offset in product((-1, 0, 1), repeat=2) if any(offset)}
    for _ in range(3):
        requests = [p.irecv(peer) for peer in sorted(sizes)]
        for peer in sorted(sizes):
            p.send(peer, sizes[peer])
        p.waitall(requests)
        p.work(1e-3)


@program([4, 9, 16, 25], [64])
def helix(p):
    side = math.isqrt(p.size)
    for _ in range(5):
        p.work(1e-2 / p.size)
        p.sendrecv((p.rank + 1) % p.size, 4800 // side, (p.rank - 1) % p.size)
        p.sendrecv((p.rank + side) % p.size, 4800 // side, (p.rank - side) % p.size)


@program([4, 8, 16, 32], [128])
def levels_with_idle_ranks(p):
    for _ in range(3):
        p.work(1e-3)
        for level in range(8):
            points = 256 >> level
            if p.rank % (stride := max(p.size // points, 1)) == 0:
                p.sendrecv((p.rank + stride) % p.size, 8 * points**2, (p.rank - stride) % p.size)
        p.collective("Allreduce", 8)


@program([4, 6, 11, 16], [37])
def gathering_tree(p):
    for _ in range(3):
        p.work(1e-3)
        for span in (2**level for level in range((p.size - 1).bit_length())):
            if p.rank & span:
                p.send(p.rank - span, 100 * min(span, p.size - p.rank))
                break
            if p.rank + span < p.size:
                p.recv(p.rank + span)


@program([4, 6, 9, 12], [35])
def dealing_out_tiles(p):
    if p.rank:
        p.recv(0)
    for peer in range(1, p.size if p.rank == 0 else 1):
        place = Place(peer, dims_create(p.size, 2))
        p.send(peer, 8 * math.prod(share(1000, *own) for own in zip(place.dims, place.coords, strict=True)))
    p.work(1e-3)
    p.collective("Barrier")


@program([4, 6, 9, 16], [40])
def one_call_for_rows_and_columns(p):
    """It works after the first call of each step, and not after the second."""
    columns = dims_create(p.size, 2)[1]
    teams = p.split(lambda rank: rank // columns), p.split(lambda rank: rank % columns)
    for _ in range(6):
        for team, seconds in zip(teams, (1e-3, 0), strict=True):
            p.collective("Allreduce", 800, team=team)
            p.work(seconds)
