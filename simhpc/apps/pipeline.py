"""A payload that one object makes and another uses, sent in fragments so that work and transfer overlap.

After the `ping` example of PICS in Charm++.
"""

from functools import partial

import numpy as np
from pydantic import Field

from simhpc import Bytes, Chares, ControlPoint, Description, Program, Runtime, Seconds

STEPS = 4
MAX_DEPTH = 128  # that steering tries
HEADER_BYTES = 64
IN_FLIGHT = ("depth",)


class Settings(Description):
    depth: int = Field(1, ge=1, le=100_000, description="Fragments that the payload is sent in")
    bytes: Bytes = Field(1 << 20, lt=1 << 40, description="Size of the payload")
    work: Seconds = Field(1e-3, description="Time to make the payload, and again to use it")


def control_points(settings: Settings, pes: int) -> list[ControlPoint]:
    deepest = max(MAX_DEPTH, settings.depth)
    return [ControlPoint("depth", settings.depth, 1, deepest, effect="GRAINSIZE", direction=-1)]


def charm(runtime: Runtime, settings: Settings) -> None:
    sender, receiver = Chares("sender", np.array([0])), Chares("receiver", np.array([runtime.pes - 1]))
    for window, current in enumerate(runtime.windows(settings)):
        if window:
            runtime.run(partial(_announce_depth, sender, receiver), 1, timed=False, stage="reconfiguring")
        runtime.run(partial(_step, sender, receiver, current), runtime.steps(STEPS))


def _step(sender: Chares, receiver: Chares, settings: Settings, program: Program) -> None:
    fragments = np.arange(settings.depth)
    owner = np.zeros_like(fragments)  # each array has one object
    share = settings.work / settings.depth
    begin = program.entry(sender, "begin")
    make = program.entry(sender, "make", share, owner=owner, priority=fragments)
    use = program.entry(receiver, "use", share, owner=owner, priority=fragments)
    finish = program.entry(receiver, "finish")
    program.after(begin, make, owner, None)
    program.deliver(make, use, fragments, nbytes=HEADER_BYTES + settings.bytes // settings.depth)
    program.after(use, finish, None, owner)
    program.send(finish, begin, nbytes=HEADER_BYTES, later=1)


def _announce_depth(sender: Chares, receiver: Chares, program: Program) -> None:
    """The receiver sets out buffers for the new fragments before any is sent."""
    announce, prepare = program.entry(sender, "announce depth"), program.entry(receiver, "prepare buffers")
    program.deliver(announce, prepare, 0, nbytes=HEADER_BYTES)
    program.deliver(prepare, program.entry(sender, "resume"), 0, nbytes=HEADER_BYTES)
