"""Values of a message-driven program that change from step to step, and perhaps from object to object too."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.memory import free_memory, within_limit
from simhpc.text import size

# An array over a segment's steps, or a function of the number that a step has in the whole run.
PerStep = ArrayLike | Callable[[int], ArrayLike]

BYTES_PER_VALUE = 32  # of a table by step and object, with the copies that the sampler and the engine make


def tabulated(values: PerStep, numbers: NDArray[np.int64], objects: int | None, what: str) -> NDArray[Any]:
    """A value for each of the steps with these `numbers`, or a row of them if they may differ between `objects`."""
    shapes = [(), (objects,)] if objects else [()]
    if not callable(values):
        if np.shape(values) not in [(len(numbers), *shape) for shape in shapes]:
            rows = f", or a row of {objects:,} for its objects" if objects else ""
            raise InputError(
                f"{what} needs a value for each of program.steps{rows}, not shape {np.shape(values)}; "
                "give a function of the step's number, or an expression such as program.steps % 4 == 0"
            )
        return np.asarray(values)
    table = np.empty(len(numbers))
    for row, step in enumerate(numbers.tolist()):
        value = np.asarray(values(step))
        if value.shape not in shapes or value.dtype.kind not in "biuf":
            each = f", or one for each of its {objects:,} objects" if objects else ""
            given = f"shape {value.shape}" if value.ndim else f"{value.item()!r:.40}"
            raise InputError(f"{what} gave {given} for step {step}; return one number{each}")
        if value.ndim == table.ndim:  # the first step in which the objects differ
            _check_fits(len(numbers), len(value), what)
            table = np.repeat(table[:, None], len(value), axis=1)
        table[row] = value
    return table


def _check_fits(steps: int, objects: int, what: str) -> None:
    if (needed := steps * objects * BYTES_PER_VALUE) > (free := free_memory()):
        raise InputError(
            f"{what}: the loads of {objects:,} objects in {steps:,} steps need about {size(needed)} of memory and "
            f"{size(free)} is free{within_limit()}; run at most {int(0.9 * steps * free / needed):,} steps at a time"
        )
