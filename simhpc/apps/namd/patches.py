"""The patch grid, and the computes between patches (NAMD 2.10: PatchMap.C, WorkDistrib.C).

A patch's id is x + nx * (y + ny * z).
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simhpc.apps.namd.parameters import DECOMPOSITIONS, NamdSettings

BONDED_KINDS = 5  # bonds, angles, dihedrals, impropers, cross-terms
# Offsets of the patches that atoms migrate to, whatever the decomposition, and of those that bonded terms span.
ADJACENT = np.array([offset for offset in itertools.product((-1, 0, 1), repeat=3) if any(offset)])
UPSTREAM = np.array(list(itertools.product((0, 1), repeat=3)))


@dataclass(frozen=True)
class PatchGrid:
    shape: tuple[int, ...]
    away: tuple[int, ...]  # along each axis, how many patches away a patch interacts
    edges: tuple[float, ...]  # Å; a skewed patch counts as a box of the same volume
    periodic: tuple[bool, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def coordinates(self) -> np.ndarray:
        """(patches, 3): x, y and z of each patch."""
        return np.indices(self.shape[::-1], dtype=np.int32).reshape(3, -1)[::-1].T

    def shifted(self, offsets: np.ndarray) -> np.ndarray:
        """(patches, offsets): the patch at each offset from each patch, or -1 beyond an open boundary."""
        along = []
        stride = 1
        for axis, n in enumerate(self.shape):
            position = np.arange(n)[:, None] + offsets[:, axis]
            inside = self.periodic[axis] | ((position >= 0) & (position < n))
            along.append(np.where(inside, position % n * stride, -self.count).astype(np.int32))
            stride *= n
        x, y, z = along
        ids = (z[:, None, None] + (y[:, None] + x)).reshape(self.count, -1)
        return ids if all(self.periodic) else np.maximum(ids, -1)

    def neighbours(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every patch and its neighbour at each of these offsets, where it has one."""
        ids = self.shifted(offsets)
        return np.nonzero(ids >= 0)[0], ids[ids >= 0]


class NonbondedComputes(NamedTuple):
    """The self and pair computes between patches `a` and `b`, ordered by `a`. A self compute has offset 0."""

    a: np.ndarray
    b: np.ndarray  # equals `a` in a self compute, and in a pair compute across an axis one patch wide
    base: np.ndarray  # the patch at the lower corner of the two, whose base PE the compute starts on
    pairs: np.ndarray  # expected atom pairs inside the cutoff
    offset: np.ndarray  # row of `half_shell`


def unloaded_pes(settings: NamdSettings, pes: int) -> int:
    """How many of the first PEs get no movable work."""
    return min(max(settings.pes_without_load, (pes > 128) + (pes > 512)), pes - 1)


def usable_pes(settings: NamdSettings, pes: int) -> int:
    """PEs that may hold patches: large runs spare the first one or two."""
    spared = max(settings.pes_without_patches, settings.pes_without_load, (pes > 64) + (pes > 256))
    return max(pes - spared, 1)


def patch_grid(settings: NamdSettings, pes: int) -> PatchGrid:
    """The grid that NAMD builds on `pes` PEs."""
    periodic = tuple(axis in settings.periodic for axis in "xyz")
    widths, size = settings.widths, settings.patch_size
    asked = [settings.two_away_x, settings.two_away_y, settings.two_away_z]
    if settings.decomp_away is not None:
        asked = [number == 2 for number in DECOMPOSITIONS[settings.decomp_away]]
    if not settings.obeys_two_away:
        asked = [False] * 3

    usable = usable_pes(settings, pes)
    cap = math.inf
    if settings.max_patches:
        cap = settings.max_patches
    elif settings.min_atoms_per_patch and not any(asked):
        cap = settings.atoms // settings.min_atoms_per_patch

    def finest_grid(away: list[int]) -> tuple[int, ...]:
        return tuple(
            max(n, math.floor(n * width / size)) if wraps else max(n + 1, math.ceil(n * width / size))
            for n, width, wraps in zip(away, widths, periodic, strict=True)
        )

    # Axes start halved. Those left automatic are made whole again, z first, while there are too many patches.
    away = [1 if choice is False else 2 for choice in asked]
    for axis, patches_per_pe in ((2, 0.3), (1, 0.6), (0, 1.0)):
        if asked[axis] is None and math.prod(finest_grid(away)) > min(patches_per_pe * usable, cap):
            away[axis] = 1

    shape = finest_grid(away)
    if usable < math.prod(shape) <= 1.4 * usable and usable <= cap:  # nearly one patch per PE: make it so
        fitted = _largest_grid(shape, away, usable)
        if math.prod(shape) <= 1.4 * math.prod(fitted):
            shape = fitted
    if math.prod(shape) > cap:
        shape = _largest_grid(shape, away, int(cap))

    stretch = (settings.volume / math.prod(widths)) ** (1 / 3)
    edges = tuple(stretch * width / n for width, n in zip(widths, shape, strict=True))
    return PatchGrid(shape, tuple(away), edges, periodic)


def _largest_grid(finest: tuple[int, ...], away: list[int], limit: int) -> tuple[int, ...]:
    """The most patches within `limit`; among equals, the fewest along z and then along y."""
    nz, ny = np.mgrid[away[2] : finest[2] + 1, away[1] : finest[1] + 1].reshape(2, -1)
    nx = np.minimum(finest[0], limit // (ny * nz))
    count = np.where(nx >= away[0], nx * ny * nz, 0)
    best = count.argmax()
    return (int(nx[best]), int(ny[best]), int(nz[best])) if count[best] else tuple(away)


def half_shell(grid: PatchGrid) -> np.ndarray:
    """(k, 3): the zero offset, then one of each two opposite offsets at which patches interact."""
    box = itertools.product(*(range(-a, a + 1) for a in grid.away))
    return np.array([offset for offset in box if offset >= (0, 0, 0)])


def pair_integrals(grid: PatchGrid, cutoff: float) -> np.ndarray:
    """(k,): atom pairs inside the cutoff for each offset of `half_shell`, at one atom per Å³.

    Along one axis, the separation of two points drawn from two boxes has a triangular density. The product of the
    three is integrated over the cutoff sphere, exactly along z and by the midpoint rule across it.
    """
    step = 2 * cutoff / 128
    across = np.arange(-cutoff + step / 2, cutoff, step)
    half_chord = np.sqrt(np.maximum(0, cutoff**2 - across[:, None] ** 2 - across**2))
    ex, ey, ez = grid.edges

    def area(low: np.ndarray, high: np.ndarray, edge: float, offset: int) -> np.ndarray:
        u, v = (np.clip(end - offset * edge, -edge, edge) for end in (low, high))
        return edge * (v - u) - (v * abs(v) - u * abs(u)) / 2

    low, high = across - step / 2, across + step / 2
    integrals = np.array(
        [
            area(low, high, ex, x) @ area(-half_chord, half_chord, ez, z) @ area(low, high, ey, y)
            for x, y, z in half_shell(grid)
        ]
    )
    integrals[0] /= 2
    return integrals


def nonbonded_computes(grid: PatchGrid, atoms: np.ndarray, cutoff: float) -> NonbondedComputes:
    """Every self and pair compute, whole, given the atoms in each patch."""
    offsets = half_shell(grid)
    b = grid.shifted(offsets)
    density = (atoms / math.prod(grid.edges)).astype(np.float32)
    pairs = density[b]
    pairs *= density[:, None]
    pairs *= pair_integrals(grid, cutoff).astype(np.float32)
    computes = NonbondedComputes(
        a=np.repeat(np.arange(grid.count, dtype=np.int32), len(offsets)),
        b=b.ravel(),
        base=grid.shifted(np.minimum(offsets, 0)).ravel(),
        pairs=pairs.ravel(),
        offset=np.tile(np.arange(len(offsets), dtype=np.int8), grid.count),
    )
    if all(grid.periodic):
        return computes
    exists = computes.b >= 0
    return NonbondedComputes(*(column[exists] for column in computes))
