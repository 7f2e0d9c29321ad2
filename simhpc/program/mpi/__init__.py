"""The MPI way to write a workload: one run of the program records what all ranks do. See docs/reference/mpi.md."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from simhpc.program.mpi.comm import Comm
from simhpc.program.mpi.recorder import MpiRecorder
from simhpc.program.mpi_record import MpiProgram

__all__ = ["Comm", "record"]


def record(
    mpi: Callable[[Comm, Any], object],
    settings: Any,
    size: int,
    steps: int | None = None,
    shortcuts: bool = True,
    threads: ArrayLike = 1,
) -> MpiProgram:
    """Run `mpi(comm, settings)` for `size` ranks. `steps` replaces the count of its main loop."""
    recorder = MpiRecorder(size, steps, shortcuts)
    recorder.threads = np.broadcast_to(threads, size)
    mpi(Comm(recorder, recorder.everyone, np.zeros(size, np.int64), np.full(size, size)), settings)
    return recorder.finish()
