"""Blocks on a ring, whose count can be steered and whose names are meant to cause trouble."""

import numpy as np

from simhpc.pics import ControlPoint

SETTINGS = {"blocks": 1, "bytes": 4000}
NAMES = ("<script>alert(1)</script>", "$x^$", "=1+1", "\x1b[31mred")


def control_points(settings, pes):
    return [ControlPoint("blocks", settings.blocks, values=(1, 2, 4, 8, 32), effect="GRAINSIZE", direction=-1)]


def charm(runtime, settings):
    count = settings.blocks * runtime.pes * 5 // 4
    index = np.arange(count)

    def step(program):
        for name in NAMES:
            work = program.entry(arrays[name], "work", 2e-3 * runtime.pes / count)
            program.send(work, work, index, (index + count // 2) % count, nbytes=settings.bytes, later=1)

    arrays = {name: runtime.chares(name, count) for name in NAMES}
    runtime.run(step, runtime.steps(4))
