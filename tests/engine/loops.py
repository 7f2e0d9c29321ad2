"""Loops for task graphs that are written by hand."""

import numpy as np

from simhpc.program.graph import TaskLoop


def loop_of(count):
    return TaskLoop(np.ones(count))


def next_instances(loop):
    """The `to` of an edge that leads from each instance of a loop to the next."""
    return np.array([*range(1, loop.count), -1], np.int32)
