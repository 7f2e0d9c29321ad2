"""A NAMD-like workload: NAMD 2.10's decomposition, messages and balancers, with no physics.

See docs/reference/namd.md.
"""

from simhpc.apps.namd.control import IN_FLIGHT, control_points
from simhpc.apps.namd.parameters import NamdSettings as Settings
from simhpc.apps.namd.run import charm
from simhpc.apps.namd.settings import namd_settings as configure
from simhpc.apps.namd.settings import resolve

__all__ = ["IN_FLIGHT", "Settings", "charm", "configure", "control_points", "resolve"]
