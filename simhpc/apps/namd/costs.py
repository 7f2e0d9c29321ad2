"""What NAMD's kernels cost, in flops at the share of peak that the machine's NAMD build reaches.

An atom pair is `pair_flops`. The other figures are estimates that give ApoA1's known split of about 90% pairs and 3%
each for bonded terms, PME and integration, except those marked as calibrated on Table 9.2 of Sun's thesis.
"""

from dataclasses import dataclass
from typing import NamedTuple

from simhpc.machine.work import COLD, Gather, Stream, Work

TERM_FLOPS = {"bonds": 160, "angles": 320, "dihedrals": 640, "impropers": 640, "crossterms": 2500}
TERM_REACH = 2.0  # Å; a term this near a face has atoms in two patches
PAIRLIST_SLOWDOWN = 1.5  # of the nonbonded work, on a step that rebuilds pair lists
PME_SLOWDOWN = 1.2  # on a step that adds the long-range correction to each pair

HEADER_BYTES = 128
POSITION_BYTES, MIGRATING_POSITION_BYTES, FORCE_BYTES, MIGRANT_BYTES = 32, 36, 25, 112
MIGRANTS = 0.02  # share of atoms that change patch in a cycle
ENERGY_BYTES = 512
# Charm++'s float mode drops a value's top byte where it is unchanged, and spends a flag bit on every value.
COMPRESSED_SHARE, COMPRESS_FLOPS_PER_BYTE = 0.8, 0.25


@dataclass(frozen=True)
class Flops:
    compute: float = 600  # to start any compute
    compute_atom: float = 20  # for each atom that a nonbonded compute reads; calibrated
    integrate_atom: float = 600  # calibrated
    force_atom: float = 12  # to add one proxy's force on an atom
    migrate_atom: float = 100
    spline_atom: float = 100  # to spread or gather, besides the grid points
    spline_point: float = 4
    grid_point: float = 1  # to add a received point to a pencil, or to copy it
    fft: float = 0.5  # for one nominal flop of an FFT, as FFTW is better tuned than the rest; calibrated


class Kernels(NamedTuple):
    """A million flops of each kind of code, with the data that it touches meanwhile."""

    pairs: Work
    atoms: Work
    grid: Work


MEGA = 1e6


def kernels(flop_share: float, patch_atoms: float, pair_flops: float) -> Kernels:
    pairs = MEGA / pair_flops
    # Each pair reads a pair-list entry, and an atom's position, parameters and force.
    nonbonded = [Stream(2 * pairs, element=2, working_set=COLD), Gather(3 * pairs, 2 * 56 * patch_atoms, mode="update")]
    return Kernels(
        *(
            Work(flops=MEGA, accesses=accesses, flop_share=flop_share)
            for accesses in (
                nonbonded,
                [Stream(MEGA / 4, mode="update", working_set=COLD)],
                [Stream(MEGA / 4, mode="update", element=4, working_set=MEGA)],
            )
        )
    )
