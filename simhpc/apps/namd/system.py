"""The objects of a NAMD run and where they are: patches, computes, and PME's slabs or pencils."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simhpc import Chares, Runtime, bisection_order, partition
from simhpc.apps.namd.costs import COMPUTE_FLOPS, TERM_FLOPS, TERM_REACH
from simhpc.apps.namd.density import patch_contents
from simhpc.apps.namd.patches import BONDED_KINDS, nonbonded_computes, patch_grid, upstream_patches, usable_pes
from simhpc.apps.namd.pme_layout import pme_layout
from simhpc.apps.namd.settings import NamdSettings

SHORT_RANGE, LONG_RANGE = 1, 2  # classes of PICS's metrics
MOST_PIECES = 10
DRIFT_AMPLITUDE, DRIFT_WAVES = 0.5, 4


@dataclass
class Computes:
    """The objects that a balancer may move. The first `nonbonded` are pair and self computes, the rest bonded."""

    chares: Chares
    reads: NDArray[np.int32]  # (computes, 2): their patches
    divisible: NDArray[np.float32]  # flops that splitting shares out
    fixed: NDArray[np.float32]  # flops that each piece pays again
    nonbonded: int


class System:
    def __init__(self, settings: NamdSettings, runtime: Runtime) -> None:
        self.settings, self.pes, self.seed = settings, runtime.pes, runtime.seed
        self.grid = patch_grid(settings, self.pes)
        self.layout = pme_layout(settings, self.pes)
        self.atoms, solute = patch_contents(settings, self.grid, self.seed)

        # Large runs keep the first PE or two for the controller and the balancer.
        pes = runtime.pes_by_locality()
        usable = pes[pes >= self.pes - usable_pes(self.pes)]
        place = partition(bisection_order(self.grid.coordinates(), self.grid.edges), self.atoms + 10, len(usable))
        self.patches = Chares("patch", usable[place], pics_class=SHORT_RANGE)
        spare = len(usable) // self.grid.count // 2 if len(usable) > 2 * self.grid.count else 0
        self.base = usable[place + spare]
        self.pme = self._place_pme(usable if len(usable) >= self._widest_stage() else pes)

        in_patch = math.prod(max(0.0, 1 - TERM_REACH / edge) for edge in self.grid.edges)
        shares = {"bonds": self.atoms / settings.atoms, "angles": self.atoms / settings.atoms}
        terms = np.array(
            [getattr(settings, kind) * each * shares.get(kind, solute) for kind, each in TERM_FLOPS.items()]
        )
        self.spanning_flops = (1 - in_patch) * terms.sum(axis=0) + BONDED_KINDS * COMPUTE_FLOPS
        self.computes = self._computes(in_patch * terms)

    def _widest_stage(self) -> int:
        return max(len(stage.points) for stage in self.layout.stages()) if self.layout else 0

    def _place_pme(self, pes: NDArray[np.int32]) -> list[Chares]:
        """The stages take turns along the machine, on PEs without patches as far as those go."""
        if not self.layout:
            return []
        stages = self.layout.stages()
        along = np.concatenate([np.arange(len(stage.points)) / len(stage.points) for stage in stages])
        free = pes[~np.isin(pes, self.patches.pe)]
        hosts = free if len(free) >= self._widest_stage() else pes
        pe = hosts[partition(np.argsort(along, kind="stable"), 1, len(hosts))]
        parts = np.split(pe, np.cumsum([len(stage.points) for stage in stages])[:-1])
        return [Chares(stage.name, part, pics_class=LONG_RANGE) for stage, part in zip(stages, parts, strict=True)]

    def _computes(self, terms: NDArray[np.float64]) -> Computes:
        found = nonbonded_computes(self.grid, self.atoms, self.settings.cutoff)
        own = np.tile(np.arange(self.grid.count, dtype=np.int32), BONDED_KINDS)
        alone, atoms = found.offset == 0, self.atoms.astype(np.float32)
        read = atoms[found.a] + atoms[found.b] * ~alone
        pe = np.where(alone, self.patches.pe[found.a], self.base[found.base])
        return Computes(
            Chares("compute", np.concatenate([pe, self.patches.pe[own]]), pics_class=SHORT_RANGE),
            np.column_stack([np.concatenate([found.a, own]), np.concatenate([found.b, own])]),
            np.concatenate([found.pairs * self.settings.pair_flops, terms.ravel()], dtype=np.float32),
            COMPUTE_FLOPS + np.concatenate([self.settings.atom_flops * read, np.zeros(len(own))], dtype=np.float32),
            len(found.a),
        )

    def split(self, load: NDArray[np.float64], mean_pe_load: float) -> NDArray[np.float64]:
        """Cut the heavy nonbonded computes by NAMD's rule, and return the load that each piece is taken to have."""
        old = self.computes
        limit = max(mean_pe_load / 10, 2 * load.mean())
        pieces = np.clip(np.ceil(load / limit), 1, MOST_PIECES).astype(np.int32)
        pieces[old.nonbonded :] = 1
        self.computes = Computes(
            Chares("compute", np.repeat(old.chares.pe, pieces), pics_class=SHORT_RANGE),
            np.repeat(old.reads, pieces, axis=0),
            np.repeat(old.divisible / pieces.astype(np.float32), pieces),
            np.repeat(old.fixed, pieces),
            int(pieces[: old.nonbonded].sum()),
        )
        return np.repeat(load / pieces, pieces)

    def pinned_reads(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Patches and the PEs that hold them wherever the computes go: at home, and for bonded terms that span."""
        upstream = upstream_patches(self.grid)
        reader = np.nonzero(upstream >= 0)[0]
        own = np.arange(self.grid.count, dtype=np.int32)
        return np.concatenate([own, upstream[upstream >= 0]]), np.concatenate([self.patches.pe, self.base[reader]])

    def open_pes(self) -> NDArray[np.bool_]:
        """The PEs that the balancer may give work."""
        allowed = np.arange(self.pes) >= (self.pes > 128) + (self.pes > 512)
        if self.settings.unload_pme:
            for stage in self.pme:
                allowed[stage.pe] = False
        return allowed

    def drift(self, step: float) -> NDArray[np.float64]:
        """Each patch's nonbonded load at a step, over what its atoms alone would give. Waves of load cross the cell."""
        if not self.settings.load_drift:
            return np.ones(self.grid.count)
        rng = np.random.default_rng([self.seed, 1])
        place = (self.grid.coordinates() + 0.5) / self.grid.shape
        waves = rng.integers(1, 3, (3, DRIFT_WAVES)) * rng.choice([-1, 1], (3, DRIFT_WAVES))
        speed = self.settings.load_drift / 1000 / DRIFT_AMPLITUDE * math.sqrt(2 * DRIFT_WAVES)
        phase = 2 * np.pi * (place @ waves + rng.random(DRIFT_WAVES)) + speed * step
        factor = 1 + DRIFT_AMPLITUDE * np.sin(phase).mean(axis=1)
        return factor / factor.mean()
