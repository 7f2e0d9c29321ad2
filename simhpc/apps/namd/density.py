"""Where the atoms are: a seeded stand-in for coordinates, the same whatever the decomposition."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import fourier_gaussian

from simhpc.apps.namd.parameters import NamdSettings
from simhpc.apps.namd.patches import PatchGrid

VOXEL = 3.0  # Å, about one water molecule
TILE = 256.0  # Å; a longer cell repeats one tile, as the large STMV benchmarks do
SOLUTE_SMOOTHING = 12.0  # Å, which makes the solute contiguous
DIHEDRALS_PER_SOLUTE_ATOM = 2.7  # DHFR's protein; water has none
CONDENSED = 0.1  # atoms per Å³, in water and in a protein
# These two are matched to the spread of atoms per patch in DHFR and to the fullest patches of the benchmarks.
SOLUTE_EXCESS = 0.11  # how much denser than water the solute is
FACE_SPILL = 0.33  # the part of a voxel's atoms that lies across each of its faces


class PatchContents(NamedTuple):
    atoms: np.ndarray  # whole atoms in each patch; sums to settings.atoms
    solute: np.ndarray  # each patch's share of the solute, and so of the dihedrals; sums to 1


def patch_contents(settings: NamdSettings, grid: PatchGrid, seed: int = 0) -> PatchContents:
    """Add up one density field over the patches of `grid`."""
    # Without explicit solvent around them, the atoms don't spread over their box.
    free = [settings.gbis or axis not in settings.periodic for axis in "xyz"]
    repeats = [1 if alone else math.ceil(length / TILE) for length, alone in zip(settings.cell, free, strict=True)]
    voxels = [max(2, round(min(length / n, TILE) / VOXEL)) for length, n in zip(settings.cell, repeats, strict=True)]
    fraction = min(1.0, settings.dihedrals / DIHEDRALS_PER_SOLUTE_ATOM / settings.atoms)
    density, solute = _fields(voxels, fraction, np.random.default_rng(seed))
    if any(free):
        inside = _droplet(voxels, free, settings.atoms / (CONDENSED * settings.volume))
        density, solute = np.where(inside, np.maximum(density, 0.1), 0), solute * inside
    x, y, z = (_coverage(*axis) for axis in zip(grid.shape, voxels, repeats, strict=True))

    def shares(field: np.ndarray) -> np.ndarray:
        sums = np.maximum(0, np.einsum("ijk,xi,yj,zk->zyx", field, x, y, z, optimize=True).ravel())
        return sums / sums.sum()

    running = np.rint(np.cumsum(shares(density)) * settings.atoms).astype(np.int64)
    return PatchContents(np.diff(running, prepend=0), shares(solute if solute.any() else density))


def _fields(voxels: list[int], fraction: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Relative density, and 1 where the solute is, over one tile."""
    waves = fourier_gaussian(np.fft.rfftn(rng.standard_normal(voxels)), SOLUTE_SMOOTHING / VOXEL, n=voxels[-1])
    smooth = np.fft.irfftn(waves, voxels, axes=(0, 1, 2))
    solute = (smooth > np.quantile(smooth, 1 - fraction)).astype(float)
    density = 1 + SOLUTE_EXCESS * solute
    # A liquid barely compresses, so a patch gains or loses atoms only at its faces: small patches vary most.
    for axis in range(3):
        across = FACE_SPILL * rng.standard_normal(voxels)
        density += across - np.roll(across, 1, axis)
    return density, solute


def _droplet(voxels: list[int], free: list[bool], share: float) -> np.ndarray:
    """This share of the voxels, in the middle of the free axes: an ellipsoid, a cylinder or a slab."""
    axes = (np.linspace(-1, 1, n) if is_free else np.zeros(n) for n, is_free in zip(voxels, free, strict=True))
    x, y, z = np.ix_(*axes)
    distance = x**2 + y**2 + z**2
    return distance <= np.quantile(distance, min(share, 1))


def _coverage(patches: int, voxels: int, repeats: int) -> np.ndarray:
    """(patches, voxels): how much of each voxel of the tile lies in each patch, along one axis."""
    tiles, rest = np.divmod(np.linspace(0, voxels * repeats, patches + 1), voxels)
    return np.diff(tiles[:, None] + np.clip(rest[:, None] - np.arange(voxels), 0, 1), axis=0)
