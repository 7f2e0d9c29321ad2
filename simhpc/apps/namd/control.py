"""NAMD's control points (Sun's thesis, chapter 9)."""

import math

from simhpc.apps.namd.pme_layout import pencil_choices, pme_layout
from simhpc.apps.namd.settings import NamdSettings
from simhpc.pics import ControlPoint


def control_points(settings: NamdSettings, pes: int) -> list[ControlPoint]:
    """For resolved settings."""
    away = "auto" if settings.decomp_away is None else settings.decomp_away
    points = [ControlPoint("decomp_away", away, values=range(4), effect="GRAINSIZE_1", direction=-1)]
    if layout := pme_layout(settings, pes):
        pencils = "auto" if settings.pme_pencils is None else settings.pme_pencils
        near = math.prod(layout.counts) ** (1 / 3) if layout.pencils else 0
        choices = pencil_choices(settings, pes)
        points.append(
            ControlPoint("pme_pencils", pencils, values=choices, near=near, effect="GRAINSIZE_2", direction=-1)
        )
    return points
