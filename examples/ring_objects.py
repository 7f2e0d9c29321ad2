"""Your own message-driven program as a workload: uneven chunks of work on a ring, balanced from measurements.

simhpc run examples/ring_objects.py --machine bgq --cores 256
simhpc steer examples/ring_objects.py --machine bgq --cores 256
"""

import numpy as np

from simhpc import ControlPoint

SETTINGS = {"chunks_per_pe": 1, "seconds": 0.5}  # what --set can change


def control_points(settings, cores):
    return [ControlPoint("chunks_per_pe", settings.chunks_per_pe, 1, 64, op="mul", effect="GRAINSIZE", direction=-1)]


def charm(runtime, settings):
    count = settings.chunks_per_pe * runtime.pes
    chunks = runtime.chares("chunk", count, state_bytes=1e8 / count)
    density = 1 + 0.9 * np.sin(2 * np.pi * np.arange(count) / count)

    def step(program):
        update = program.entry(chunks, "update", settings.seconds * density / count)
        for direction in (1, -1):  # a chunk's next update waits for both its neighbours
            program.send(update, update, None, (np.arange(count) + direction) % count, nbytes=2000, later=1)

    measured = runtime.run(step, 4, timed=False)
    runtime.balance(chunks, measured, "refine")
    runtime.run(step, runtime.steps(8))
