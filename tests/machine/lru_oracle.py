"""The oracle of the analytic cache model: every address of a loop, run through an exact LRU cache.

`draw_case` makes patterns and cache shapes for both the tests and benchmarks/cache_model.py.
"""

import itertools
from typing import NamedTuple

import numba
import numpy as np

from simhpc.machine.cache import Cache, traffic
from simhpc.machine.work import Buckets, Gather, Loop, Stencil, Stream, Strided


@numba.njit(cache=True)
def lru_misses(lines, sets, ways):
    """Whether each touch misses. A set is a list with its most recent line first."""
    held = np.full((sets, ways), -1, np.int64)
    missed = np.ones(len(lines), np.bool_)
    for index, line in enumerate(lines):
        row, moving = held[line % sets], line
        for way in range(ways):
            row[way], moving = moving, row[way]
            if moving == line:
                missed[index] = False
                break
    return missed


def grid(*axes):
    """Every sum of one offset per axis, the last axis fastest."""
    return sum(np.ix_(*axes)).ravel()


def one_pass(access, rng):
    """The addresses of a pass over one block, and the block's size."""
    element = access.element
    match access:
        case Stream():
            return np.arange(0, access.bytes, element), access.bytes
        case Strided():
            columns, runs = np.arange(access.columns) * access.run, np.arange(access.runs) * access.stride
            return grid(columns, runs, np.arange(0, access.run, element)), access.runs * access.stride
        case Stencil():
            width = access.width or (3,) * len(access.shape)
            strides = access.point * np.cumprod((1, *access.shape))
            neighbours = [
                np.dot(offset, strides[:-1])
                for offset in itertools.product(*map(range, width))
                if access.box or sum(o != w // 2 for o, w in zip(offset, width, strict=True)) <= 1
            ]
            axes = [np.arange(n - w + 1) * s for n, w, s in zip(access.shape, width, strides, strict=False)]
            return grid(*axes[::-1], np.sort(neighbours), np.arange(0, access.point, element)), strides[-1]
        case Gather():
            return rng.integers(access.bytes // element, size=access.count) * element, access.bytes
        case Buckets():
            bucket = rng.integers(access.cursors, size=access.bytes // element)
            return np.argsort(np.argsort(bucket, kind="stable")) * element, access.bytes


def data_bytes(access):
    match access:
        case Strided():
            block = access.runs * access.run * access.columns
        case Stencil():
            block = np.prod(access.shape) * access.point
        case _:
            block = access.bytes
    return block * access.blocks * access.arrays


def addresses(loop, sharers, rng):
    """One run of the loop. All arrays advance evenly, each from a random multiple of 256 B."""
    parts = []
    for access in loop.accesses:
        for _ in range(access.arrays * sharers):
            pattern, size = one_pass(access, rng)
            base = (len(parts) << 36) + 256 * rng.integers(1 << 20)
            parts.append(base + grid(np.arange(access.blocks) * size, np.zeros(access.passes, int), pattern))
    order = np.argsort(np.concatenate([(np.arange(len(part)) + 0.5) / len(part) for part in parts]), kind="stable")
    return np.concatenate(parts)[order]


def exact(cache, loop, sharers=1, between=0, seed=0):
    """Misses per rank of the loop's second run, after each rank has swept `between` bytes of other data."""
    rng = np.random.default_rng(seed)
    run = addresses(loop, sharers, rng)
    other = (1 << 50) + np.arange(0, between * sharers, cache.line)
    lines = np.concatenate([run, other, run]) // cache.line
    if cache.hashed:
        distinct, lines = np.unique(lines, return_inverse=True)
        lines = lines * cache.sets + rng.integers(cache.sets, size=len(distinct))[lines]
    return lru_misses(lines, cache.sets, cache.ways)[-len(run) :].sum() / sharers


def analytic(cache, loop, sharers=1, working_set=None):
    accesses = [access.map_sizes(lambda size: np.array([float(size)])) for access in loop.accesses]
    return sum(access.misses.item() for access in traffic(cache, Loop(accesses, working_set=working_set), sharers))


def make_cache(size, ways=8, line=64, hashed=False):
    return Cache(size=size, ways=ways, line=line, hashed=hashed, latency_cycles=1, bytes_per_cycle=1)


class Case(NamedTuple):
    cache: Cache
    loop: Loop
    sharers: int = 1
    between: int = 0

    def misses(self, seed=0):
        """Analytic and exact."""
        working_set = None
        if self.between:
            working_set = self.between + sum(data_bytes(access) for access in self.loop.accesses)
        return analytic(*self[:3], working_set), exact(*self, seed)


KINDS = ["stream", "blocked", "strided", "power-of-two stride", "stencil", "gather", "buckets", "mixed", "shared"]


def draw_case(kind, integer):
    """A case of this kind, where `integer(low, high)` draws a number. Data is 1/4 to 16 times the cache."""

    def pick(*choices):
        return choices[integer(0, len(choices) - 1)]

    def around(size, low, high):
        return max(int(size * 2 ** (integer(8 * low, 8 * high) / 8)) // 8 * 8, 8)

    ways, line = pick(8, 16, 4, 12, 20, 2, 1), pick(64, 128, 32)
    size = 2 ** round(np.log2(pick(8192, 16384, 32768) / (ways * line))) * ways * line
    cache = make_cache(size, ways, line, hashed=integer(0, 5) == 5)

    def access(kind, size):
        data = around(size, -2, 4)
        match kind:
            case "stream":
                arrays = integer(1, 6)
                return Stream(max(data // arrays // 8 * 8, 8), arrays=arrays)
            case "blocked":
                return Stream(around(size, -3, 2), passes=integer(2, 4), blocks=integer(1, 4))
            case "strided" | "power-of-two stride":
                run, columns = pick(8, 16, 40, 256), integer(1, 16)
                stride = run * columns + 8 * integer(0, 600)
                if kind != "strided":
                    stride = 2 ** int(np.ceil(np.log2(stride)))
                return Strided(around(size / max(line, run), -4, 2), stride, run=run, columns=columns)
            case "stencil":
                point = pick(8, 40)
                width = pick((3, 3, 3), (3, 3), (1, 5, 1), (1, 1, 3), (5, 5, 5))
                side = (data / point) ** (1 / len(width))
                shape = tuple(max(int(side * 2 ** (integer(-4, 4) / 8)), 8) for _ in width)
                return Stencil(shape, width, box=width[0] == 3 and pick(False, True), point=point)
            case "gather":
                return Gather(around(data / line, -1, 4), data)
            case "buckets":
                return Buckets(data, around(size / line, -3, 2))

    simple = KINDS[:-2]
    if kind == "mixed":
        return Case(cache, Loop([access(pick(*simple), size // 2) for _ in range(integer(2, 4))]))
    if kind == "shared":
        sharers = integer(2, 4)
        return Case(cache, Loop([access(pick(*simple), size // sharers)]), sharers)
    return Case(cache, Loop([access(kind, size)]), between=pick(0, 0, around(size, -2, 1)))


def error(model, truth):
    """Relative, but against at least one miss."""
    return abs(model - truth) / max(truth, 1)
