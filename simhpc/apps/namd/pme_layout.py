"""How the PME grid is cut into slabs or pencils, and who exchanges what (NAMD 2.10: ComputePme.C)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simhpc import InputError
from simhpc.apps.namd.parameters import NamdSettings
from simhpc.apps.namd.patches import PatchGrid

SEARCH_STEPS = [base << power for power in range(14) for base in (2, 3)]  # 2, 3, 4, 6, 8, 12, ...
SMALLEST_USEFUL_TRANSPOSE = 300  # bytes; below this PICS calls a message small, and its overhead outweighs its data


class FftStage(NamedTuple):
    """One kind of pencil or slab, with a value for each of them."""

    name: str
    points: np.ndarray  # complex grid points held
    fft_flops: np.ndarray  # of the forward transforms; the inverse ones cost the same


class Overlaps(NamedTuple):
    """One row for each patch and Z pencil (or slab) that it spreads charge on, ordered by patch."""

    patch: np.ndarray
    pencil: np.ndarray  # index within the first stage
    points: np.ndarray  # grid points touched
    bytes: np.ndarray  # of the charges sent, and of the potential returned, for this patch alone


@dataclass(frozen=True)
class PmeLayout:
    grid: tuple[int, ...]
    pencils: bool
    counts: tuple[int, ...]  # blocks along x, y and z; for slabs (slabs across x, slabs across y, 1)

    @property
    def block(self) -> tuple[int, ...]:
        """Sides of a full block. Along z they count the complex points left by the real transform."""
        return tuple(math.ceil(lines / n) for lines, n in zip(_complex_grid(self.grid), self.counts, strict=True))

    @property
    def transpose_bytes(self) -> int:
        return 8 * math.prod(self.block)

    def stages(self) -> list[FftStage]:
        """Z, Y and X pencils, numbered x * by + y, x * bz + z and y * bz + z; or the two sets of slabs."""
        x, y, z = (
            np.minimum(side, lines - side * np.arange(n))
            for lines, side, n in zip(_complex_grid(self.grid), self.block, self.counts, strict=True)
        )
        kx, ky, kz = self.grid
        if self.pencils:
            held = [
                ("z pencil", np.outer(x, y).ravel() * z.sum(), kz),
                ("y pencil", np.outer(x, z).ravel() * ky, ky),
                ("x pencil", np.outer(y, z).ravel() * kx, kx),
            ]
        else:
            held = [("grid slab", x * ky * z.sum(), ky * kz), ("transposed slab", y * kx * z.sum(), kx)]
        return [FftStage(name, points, 5 * points * math.log2(length)) for name, points, length in held]

    def transposes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The sender and the receiver of every message from each of `stages` to the next. The way back swaps them."""
        bx, by, bz = self.counts
        if not self.pencils:
            x, y = np.indices((bx, by), np.int32).reshape(2, -1)
            return [(x, y)]
        # Each block of the grid is a message. They are listed by the plane within which pencils exchange: x, then z.
        x, y, z = np.indices((bx, by, bz), np.int32).reshape(3, -1)
        z_to_y = x * by + y, x * bz + z
        z, x, y = np.indices((bz, bx, by), np.int32).reshape(3, -1)
        y_to_x = x * bz + z, y * bz + z
        return [z_to_y, y_to_x]


def pme_layout(settings: NamdSettings, pes: int) -> PmeLayout | None:
    """The slabs or pencils that NAMD uses on `pes` PEs; None without PME."""
    if not settings.pme:
        return None
    grid = settings.pme_grid
    allowed = _allowed_pes(settings, pes)
    most_slabs = [min(math.ceil(lines / settings.pme_min_slices), allowed) for lines in grid[:2]]
    automatic = settings.pme_pencils is None
    few_pencils = automatic and _most_pencils(settings, pes) <= 3 * most_slabs[0]
    if settings.pme_pencils == 0 or few_pencils or not settings.obeys_pencils:
        x, y = (allowed, allowed) if settings.pme_processors else most_slabs
        return PmeLayout(grid, False, _without_empty_blocks(grid, (x, y, 1)))

    x, y, z = counts = _without_empty_blocks(grid, requested_pencils(settings, pes))
    if (needed := max(x * y, x * z, y * z)) > pes:
        raise InputError(
            f"{x}x{y}x{z} PME pencils need {needed:,} cores, not {pes:,}; "
            "lower pme_pencils_x, _y and _z, or use --set pme_pencils=auto"
        )
    return PmeLayout(grid, True, counts)


def requested_pencils(settings: NamdSettings, pes: int) -> tuple[int, int, int]:
    """Pencils along each axis before empty ones are dropped. Like NAMD, ignore a count that the PEs cannot hold."""
    asked = settings.pme_pencils or 1
    if asked > 1 and asked * asked <= _allowed_pes(settings, pes):
        return asked, asked, asked
    most = _most_pencils(settings, pes)
    x = z = math.isqrt(most)
    y = most // x
    if asked > 1:
        return x, y, z
    return settings.pme_pencils_x or x, settings.pme_pencils_y or y, settings.pme_pencils_z or z


def pencil_choices(settings: NamdSettings, pes: int) -> list[int]:
    """Values of pme_pencils worth trying: 0, then those of `SEARCH_STEPS` that fit and cut differently."""
    layouts: dict[PmeLayout, int] = {}
    for n in SEARCH_STEPS:
        layout = PmeLayout(settings.pme_grid, True, _without_empty_blocks(settings.pme_grid, (n, n, n)))
        if n * n <= _allowed_pes(settings, pes) and layout.transpose_bytes >= SMALLEST_USEFUL_TRANSPOSE:
            layouts[layout] = n
    return [0, *layouts.values()]


def patch_overlaps(settings: NamdSettings, grid: PatchGrid, layout: PmeLayout) -> Overlaps:
    """Which Z pencils, or grid slabs, each patch can touch."""
    kx, ky, kz = layout.grid
    sides = (layout.block[0], layout.block[1] if layout.pencils else ky, kz)
    stray = (settings.patch_size - settings.cutoff) / 2  # how far atoms get from their patch between migrations
    x, y, z = (
        _lines_touched(patches, lines, side, stray / width, settings.pme_order)
        for patches, lines, side, width in zip(grid.shape, (kx, ky, kz), sides, settings.widths, strict=True)
    )
    # The pencils run along z, so every layer of patches overlaps the same ones.
    (px, bx), (py, by) = np.nonzero(x), np.nonzero(y)
    column = (px + grid.shape[0] * py[:, None]).ravel()
    order = np.argsort(column, kind="stable")
    pencil = (bx * y.shape[1] + by[:, None]).ravel()[order]
    points = (x[px, bx] * y[py, by][:, None]).ravel()[order] * z
    layers = np.arange(grid.shape[2])[:, None] * grid.shape[0] * grid.shape[1]
    return Overlaps(
        patch=(column[order].astype(np.int32) + layers.astype(np.int32)).ravel(),
        pencil=np.tile(pencil.astype(np.int32), grid.shape[2]),
        points=points.ravel(),
        bytes=(4 * points + sides[0] * sides[1] + 4 * z).ravel(),
    )


def _lines_touched(patches: int, lines: int, side: int, stray: float, order: int) -> np.ndarray:
    """(patches, blocks): grid lines of each block within reach of each patch, along one axis."""
    bounds = np.arange(patches + 1) / patches
    first = np.floor((bounds[:-1] - stray) * lines).astype(int) - (order - 1)
    count = np.floor((bounds[1:] + stray) * lines).astype(int) - first + 1
    touched = (np.arange(lines) - first[:, None]) % lines < count[:, None]
    return np.add.reduceat(touched, np.arange(0, lines, side), axis=1, dtype=np.int64)


def _allowed_pes(settings: NamdSettings, pes: int) -> int:
    return min(pes, settings.pme_processors or pes)


def _most_pencils(settings: NamdSettings, pes: int) -> int:
    return max(1, min(math.prod(settings.pme_grid) // settings.pme_min_points, _allowed_pes(settings, pes)))


def _complex_grid(grid: tuple[int, ...]) -> tuple[int, ...]:
    return grid[0], grid[1], grid[2] // 2 + 1


def _without_empty_blocks(grid: tuple[int, ...], counts: tuple[int, ...]) -> tuple[int, ...]:
    """Blocks have equal sides, so fewer than `counts` may cover the grid."""
    return tuple(math.ceil(lines / math.ceil(lines / n)) for lines, n in zip(_complex_grid(grid), counts, strict=True))
