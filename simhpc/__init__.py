"""simhpc: a supercomputer on a laptop."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `simhpc --help` and the fitter don't pay for Numba.
_HOMES = {
    "InputError": "simhpc.errors",
    "analyze": "simhpc.studies.analyze",
    "calibrate": "simhpc.studies.calibrate",
    "export": "simhpc.studies.export",
    "fit": "simhpc.studies.fit",
    "objective": "simhpc.studies.objective",
    "predict": "simhpc.studies.guided",
    "rerun": "simhpc.studies.rerun",
    "run": "simhpc.studies.run",
    "steer": "simhpc.studies.steer",
    "sweep": "simhpc.studies.sweep",
    "validate": "simhpc.studies.validate",
    # What a workload of one's own is written with.
    "Chares": "simhpc.program.objects",
    "ControlPoint": "simhpc.pics",
    **dict.fromkeys(
        ("Work", "Loop", "Stream", "Strided", "Stencil", "Gather", "Buckets", "COLD"), "simhpc.machine.work"
    ),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simhpc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
