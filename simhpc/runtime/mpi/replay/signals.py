"""The dependencies of a trace as signals between tasks, without the tasks and the signals that decide nothing.

For a halo exchange that is nearly half of each, and every task is ready at the same time as with them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import hot_kernel, jit_inline
from simhpc.program.trace import HUB, RECV, SEND

NONE, SEVERAL = -1, -2
# When a task gives a signal: before its message, when that has left, or after it.
AT_START, AFTER_SEND, AT_END, DROPPED = range(4)


class Signals(NamedTuple):
    """Task i starts operation i, and those after the last operation are further tasks."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    moment: NDArray[np.int8]


def thin_out(signals: Signals, kind: NDArray[np.int8], core: NDArray[np.int32], chain: NDArray[np.int32]) -> NDArray:
    """Change the `signals`, some of which become DROPPED. Returns the operations whose tasks are no longer needed."""
    per_operation, is_bypassed = np.full(len(kind), NONE, np.int32), np.zeros(len(kind), bool)
    _bypass_posts(signals, kind, per_operation, is_bypassed)
    per_operation[:] = NONE
    _drop_overtaken(signals, kind, core, chain, per_operation)
    return is_bypassed


@hot_kernel
def _bypass_posts(signals: Signals, kind: NDArray, only_input: NDArray[np.int32], is_bypassed: NDArray) -> None:
    """Posting a receive takes no time. If it waits for one signal or none, what waits for it can do so in its place."""
    source, target, moment = signals
    for signal in range(len(source)):
        if target[signal] < len(kind):
            only_input[target[signal]] = signal if only_input[target[signal]] == NONE else SEVERAL
    for post in range(len(kind)):
        signal = only_input[post]
        # An input from a later row is left alone, so that one pass will do and a cycle stays one.
        if kind[post] == RECV and signal != SEVERAL and not (signal != NONE and post <= source[signal] < len(kind)):
            is_bypassed[post] = True
            if signal != NONE:
                _forward(signals, signal, only_input, is_bypassed)
    for signal in range(len(source)):
        _forward(signals, signal, only_input, is_bypassed)
    for signal in range(len(source)):
        if target[signal] < len(kind) and is_bypassed[target[signal]]:
            moment[signal] = DROPPED


@jit_inline
def _forward(signals: Signals, signal: int, only_input: NDArray[np.int32], is_bypassed: NDArray) -> None:
    """If the signal comes from a post that is bypassed, let it come from where the post's own did."""
    post = signals.source[signal]
    if post < len(is_bypassed) and is_bypassed[post]:
        if only_input[post] == NONE:
            signals.moment[signal] = DROPPED
        else:
            signals.source[signal] = signals.source[only_input[post]]
            signals.moment[signal] = signals.moment[only_input[post]]


@hot_kernel
def _drop_overtaken(signals: Signals, kind: NDArray, core: NDArray, chain: NDArray, latest: NDArray[np.int32]) -> None:
    """A signal decides nothing if its target has another from further down the same chain.

    In `latest` the start of a task is twice its number, and its end is one more.
    """
    source, target, moment = signals
    for signal in range(len(source)):
        if moment[signal] != DROPPED and max(source[signal], target[signal]) < len(kind):
            latest[target[signal]] = max(latest[target[signal]], 2 * source[signal] + (moment[signal] == AT_END))
    for signal in range(len(source)):
        if moment[signal] in (AT_START, AT_END) and max(source[signal], target[signal]) < len(kind):
            early, late = source[signal], latest[target[signal]] // 2
            if 2 * early + (moment[signal] == AT_END) < latest[target[signal]] and chain[early] == chain[late]:
                # What starts with a send still follows its end, if it needs the same core.
                shares_core = core[late] == core[early] and kind[late] != RECV and kind[late] != HUB
                if moment[signal] == AT_START or kind[early] != SEND or shares_core:
                    moment[signal] = DROPPED
