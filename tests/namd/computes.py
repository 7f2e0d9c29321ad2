import numpy as np

from simhpc.apps.namd.patches import BONDED_KINDS, half_shell, patch_grid, usable_pes


def compute_count(settings, pes):
    """The number in a log's line CREATING ... COMPUTE OBJECTS."""
    grid = patch_grid(settings, pes)
    reach = np.where(grid.periodic, grid.shape, np.maximum(0, grid.shape - abs(half_shell(grid))))
    nonbonded = int(reach.prod(axis=1).sum())
    base_pes = min(grid.count, usable_pes(settings, pes))
    return nonbonded + (BONDED_KINDS + settings.pme) * grid.count + BONDED_KINDS * base_pes
