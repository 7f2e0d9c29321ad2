"""What a NAMD configuration or log says, in the names of the NAMD workload's settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simhpc.errors import InputError
from simhpc.formats.namd.tcl.expr import BOOLEANS

_EXAMPLES = {"atoms": "N", "cell": "AxBxC", "pme_grid": "AxBxC", "pme": "on|off", "decomp_away": "0..3"}
_EXAMPLES |= {"barostat": "none|langevin|berendsen", "balancer": "none|central|hybrid"}


@dataclass
class NamdInput:
    path: Path
    settings: dict[str, Any] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)  # settings that could not be worked out, and why
    notes: list[str] = field(default_factory=list)
    pes: int | None = None  # logs only
    observed: dict[str, Any] = field(default_factory=dict)  # logs only: patch_grid, away, pencils or slabs, computes

    def require(self, overrides: Mapping[str, object]) -> None:
        """Refuse if a setting that the run needs is neither in the file nor among the user's."""
        known = self.settings | dict(overrides)
        needed: dict[str, str] = {}  # The settings to ask for, and why.
        for name, reason in self.missing.items():
            asked = name  # One setting stands in for those of the three axes.
            if name.startswith("two_away"):
                asked = "decomp_away"
            elif name.startswith("pme_pencils"):
                asked = "pme_pencils"
            if name not in overrides and asked not in overrides and _matters(name, known, overrides):
                needed.setdefault(asked, reason)
        if needed:
            by_reason: dict[str, list[str]] = {}
            for name, reason in needed.items():
                by_reason.setdefault(reason, []).append(name)
            problems = "; nor ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
            options = " ".join(f"--set {name}={_EXAMPLES.get(name, 'VALUE')}" for name in needed)
            raise InputError(f"{self.path}: cannot work out {problems}; add {options}")


def _matters(name: str, known: Mapping[str, object], overrides: Mapping[str, object]) -> bool:
    def word(key: str) -> str:
        return str(known.get(key)).strip().lower()

    if name.startswith("pme_") or name == "unload_pme":
        return BOOLEANS.get(word("pme"), True) and not (name == "pme_grid" and "pme_grid_spacing" in overrides)
    if name in ("ldb_period", "first_ldb_step", "hybrid_group_size"):
        return word("balancer") != "none"
    return name != "flexible_cell" or word("barostat") != "none"


def cell_settings(vectors: Sequence[Sequence[float]], extent: Sequence[float] = (0, 0, 0)) -> dict[str, Any]:
    """cell, cell_angles and periodic from three basis vectors. A zero vector is an open axis of the given extent."""
    lengths = [math.hypot(*vector) for vector in vectors]

    def angle(i: int, j: int) -> float:
        if not lengths[i] or not lengths[j]:
            return 90.0
        cosine = sum(a / lengths[i] * b / lengths[j] for a, b in zip(vectors[i], vectors[j], strict=True))
        return round(math.degrees(math.acos(max(-1, min(1, cosine)))), 6)

    return {
        "cell": tuple(length or max(1.0, span) for length, span in zip(lengths, extent, strict=True)),
        "cell_angles": (angle(1, 2), angle(0, 2), angle(0, 1)),
        "periodic": "".join(axis for axis, length in zip("xyz", lengths, strict=True) if length) or "none",
    }
