"""The number of cells in a rank's block, from the sides that the sizes of its messages show.

On many ranks, blocks are a few cells wide. One that gets a remainder then has far more work than one that doesn't.
"""

import re
from collections.abc import Sequence

import numpy as np

from simhpc.inference.laws import Axis, Scope, bracketed, value_of

CELLS = "cells"


def cells_law(sizes: Sequence[str], axes: Sequence[Axis], scopes: Sequence[Scope]) -> str | None:
    """Only a side that left a remainder in some recording is sure to be one of cells, and not of bytes."""
    sides = []
    for coordinate, length in axes:
        total = r"(?<![\w.*])(\d+|n)"
        cuts = re.compile(rf'block\({total}, {length}, {coordinate}(?:, "\w+")?\)|(?<=\(){total} // {length}\b')
        uneven = [
            found[0]
            for size in sizes
            for found in cuts.finditer(size)
            if any(np.any(value_of(f"{found[1] or found[2]} % {length}", scope)) for scope in scopes)
        ]
        if not uneven:
            return None
        sides.append(max(uneven, key=lambda side: np.mean(value_of(side, scopes[-1]))))  # of the finest level
    return " * ".join(map(bracketed, sides))
