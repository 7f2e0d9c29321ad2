"""The contention that a shortcut does not see, because messages that would meet are not simulated together.

That happens at a cut, where some ranks are in the next segment while others are still in this one. It also happens in a
short sample, in which ranks that are far apart take turns. Either way the error is the time that a rank's messages
would wait behind those others, as in an M/D/1 queue, and the work that a resource would have to put off.

A shortcut also shifts the ranks' clocks. However little that is, later messages then reach their queues in another
order, and the rest of the run is another draw of who waits for whom. That error is its *luck*.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.engine.model import LANE_SHARE
from simhpc.program.graph import PICOSECONDS
from simhpc.program.mpi_record import Send, index
from simhpc.runtime.mpi.simulated import SimulatedSegment

Values = NDArray[np.float64]  # one for each resource
INSTANT = 1e-12  # seconds


class Traffic(NamedTuple):
    """The messages of a segment on each resource. But for two bursts, they are taken to be spread evenly."""

    first_s: Values
    last_s: Values
    busy_s: Values
    service_s: Values  # of one message
    # One rank sends so many of them, within so long a time.
    messages: Values
    sending_s: Values
    # The work beyond an even share that comes while some ranks have not yet started, and when some have ended.
    head_s: Values
    tail_s: Values

    @classmethod
    def of(cls, simulated: SimulatedSegment, omitted: Values | float) -> "Traffic":
        """With the iterations that are left out, which take each rank the time `omitted`."""
        resources, busy_s = simulated.outcome.resources, simulated.outcome.busy_s
        omitted = np.broadcast_to(omitted, len(simulated.before))
        first_s = np.where(busy_s > 0, simulated.start + resources.first_used / PICOSECONDS, 0)
        served_s = simulated.start + resources.free / PICOSECONDS + omitted[resources.last_sender]
        last_s = np.where(busy_s > 0, served_s, 0)
        sent, groups = _sends(simulated)
        senders, end = sent >= min(sent.max(), 1), simulated.clock + omitted
        sending_s = np.maximum(np.minimum(last_s - first_s, np.median((end - simulated.before)[senders])), INSTANT)
        return cls(
            first_s,
            last_s,
            busy_s,
            service_s=busy_s / np.maximum(resources.messages, 1),
            messages=np.minimum(resources.messages, sent[senders].mean()),
            sending_s=sending_s,
            head_s=busy_s * _burst(groups, np.ptp(simulated.before)),
            tail_s=busy_s * _burst(groups[::-1], np.ptp(end)),
        )

    @property
    def duration_s(self) -> Values:
        return np.maximum(self.last_s - self.first_s, INSTANT)

    @property
    def utilization(self) -> Values:
        return self.busy_s / self.duration_s

    @property
    def waiting(self) -> Values:
        """The share of its time that a rank would spend in each queue, if all ranks sent at the same time."""
        at_once = self._replace(first_s=self.last_s - self.sending_s)
        overload = 1 - 1 / np.maximum(at_once.utilization, 1)
        return at_once._delay_s(self.sending_s, at_once, at_once.utilization) / self.sending_s + overload

    def luck_s(self, share: float) -> float:
        """How far the time of a `share` of this traffic depends on the order in the queues.

        Each message of a rank loses a turn if it finds the resource busy, so the turns lost are binomial.
        """
        busy = np.minimum(self.utilization, 1)
        return float(np.max(self.service_s * np.sqrt(share * self.messages * busy * (1 - busy))))

    def unseen_s(self, later: "Traffic") -> float:
        """The error from simulating the two apart."""
        overlap_s = np.maximum(np.minimum(self.last_s, later.last_s) - np.maximum(self.first_s, later.first_s), 0)
        # Where they only touch, the same ranks pass from one to the other. One within the other adds to it.
        within = overlap_s / np.minimum(self.duration_s, later.duration_s)
        loads = np.minimum([self.utilization, later.utilization], 1)
        both = loads.max(axis=0) + within * loads.min(axis=0)
        queueing_s = self._delay_s(overlap_s, later, both) + later._delay_s(overlap_s, self, both)
        # At worst the resource serves the one only after the other, however much time it has to spare.
        lesser_work_s = overlap_s * loads.min(axis=0)
        burst_s = np.where(self._overtakes(later), 0, later.head_s) + np.where(later._overtakes(self), 0, self.tail_s)
        return float(np.max(queueing_s + np.maximum(lesser_work_s, np.minimum(burst_s, overlap_s))))

    def then(self, later: "Traffic") -> "Traffic":
        """What the next segment meets: the `later` traffic, and what is left of this when that begins."""
        first_s = np.where(later.busy_s > 0, later.first_s, self.first_s)
        left_s = np.minimum(self.utilization * np.maximum(self.last_s - first_s, 0), self.busy_s)
        larger = Traffic(*np.where(left_s > later.busy_s, self, later))
        last_s = np.maximum(self.last_s, later.last_s)
        tail_s = np.minimum(self.tail_s, np.maximum(self.last_s - first_s, 0)) + later.tail_s
        return larger._replace(first_s=first_s, last_s=last_s, busy_s=left_s + later.busy_s, tail_s=tail_s)

    def delayed(self, seconds: float) -> "Traffic":
        return self._replace(first_s=self.first_s + seconds, last_s=self.last_s + seconds)

    def _overtakes(self, others: "Traffic") -> NDArray[np.bool_]:
        return LANE_SHARE * self.service_s < others.service_s

    def _delay_s(self, seconds: Values, others: "Traffic", utilization: Values) -> Values:
        """Of a rank in so many `seconds`, behind `others` that are part of the `utilization`.

        Ranks that wait send no more, so a queue at its limit holds about the root of the number that share it.
        """
        sharers = np.maximum(others.busy_s / np.maximum(others.service_s * others.messages, INSTANT), 1)
        each_s = others.service_s / (2 * np.maximum(1 - utilization, sharers**-0.5))
        each_s = np.where(self._overtakes(others), LANE_SHARE * self.service_s, each_s)
        messages = self.messages * np.minimum(seconds / self.sending_s, 1)
        return np.minimum(others.utilization, 1) * np.minimum(messages * each_s, seconds)


def _sends(simulated: SimulatedSegment) -> tuple[Values, NDArray[np.float64]]:
    """Each rank's messages. For each group of tasks that sends: when the mean rank does, its bytes and its turns."""
    sent, groups, now = np.zeros(len(simulated.before)), [], 0.0
    for tasks, steps in simulated.segment.steps_of.items():
        tally, turns = simulated.outcome.tally[tasks.span], tasks.loop.weights.sum()
        now += (tally.waited.sum() + tally.busy.sum()) / PICOSECONDS / len(sent)
        if sends := [post for post in steps.posts if isinstance(post, Send)]:
            groups.append((now, turns * sum(send.nbytes.sum(dtype=float) for send in sends), turns))
        for send in sends:
            sent[index(send.ranks)] += turns
    return sent, np.array(groups).reshape(-1, 3)


def _burst(groups: NDArray[np.float64], seconds: float) -> float:
    """The share of all bytes that is sent within `seconds` of the first group, beyond an even share. Loops are even."""
    times, nbytes, turns = groups.T
    if not nbytes.any():
        return 0.0
    near = np.abs(times - times[0]) <= seconds
    even = seconds / max(np.ptp(times), INSTANT) + 1 / turns.sum()
    return max(nbytes[near & (turns == 1)].sum() / nbytes.sum() - even, 0.0)
