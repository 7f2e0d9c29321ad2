"""From a simulated sample of a loop or an all-to-all to the time of all of it, with its error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.program.graph import PICOSECONDS
from simhpc.program.mpi.steps import Alltoall, MessageLoop, Step
from simhpc.program.mpi_record import Ranks
from simhpc.runtime.mpi.accounting import TaskTimes
from simhpc.runtime.mpi.contention import Traffic
from simhpc.runtime.mpi.pace import LoopRanks
from simhpc.runtime.mpi.simulated import Seconds, SimulatedSegment
from simhpc.runtime.sampling.errors import BATCHES, scatter, unseen
from simhpc.runtime.sampling.samples import Index, Sample


class SampledSegment(NamedTuple):
    simulated: SimulatedSegment
    iterations: int  # that were simulated
    omitted: Seconds | float = 0.0
    error_s: float = 0.0
    busy_s: Seconds | None = None  # of each resource, if the sample's own sums are not exact

    @property
    def seconds(self) -> float:
        return float((self.simulated.clock + self.omitted - self.simulated.before).max())


def extended_loop(simulated: SimulatedSegment, sample: Sample, ranks: LoopRanks) -> SampledSegment:
    """The tally counts each iteration with its weight, so what it has beyond a rank's clock is what was left out."""
    (groups,), active, count = simulated.segment.sampled, ranks.active, sample.weights.sum()
    start = simulated.before
    seen = start + simulated.by_rank(groups, *TaskTimes._fields) - simulated.clock
    core = simulated.by_rank(groups, "received", "sent")
    for tasks in groups:  # without the luck of the draws
        core[tasks.pe] += tasks.seconds * tasks.loop.weights.sum() if tasks.on_core else 0
    measured, left_out = int(np.count_nonzero(sample.omitted)), count - len(sample)
    omitted, error_s = ranks.extension(seen, core * left_out / count, measured, left_out)

    watched = (simulated.outcome.watched[tasks.index].reshape(len(sample), -1).max(axis=1) for tasks in groups)
    ends = simulated.start + np.max(list(watched), axis=0) / PICOSECONDS
    times = np.diff(ends, prepend=start[active].min())
    error_s += ranks.scatter(times, sample)

    pace = omitted.max() / left_out
    stagger = max(times[0] - pace, np.ptp(simulated.clock[active]))
    traffic = Traffic.of(simulated, omitted)
    if not ranks.random:  # Iterations that differ without jitter may do so by luck, which a few can't measure.
        error_s += min(traffic.luck_s(share=left_out / count * (1 + left_out / measured)), error_s)
    error_s += omitted.max() * traffic.waiting.max() * unseen(stagger, len(sample) * pace)
    # The bounds on the pace hold for ranks that only wait for each other. Contention may go on changing.
    early, late = np.array_split(times[sample.omitted.argmax() :], 2)
    utilization = min(traffic.busy_s.max() / (count * pace), 1) if pace else 0
    error_s += abs(late.mean() - early.mean()) * left_out * utilization
    return _bounded(SampledSegment(simulated, len(sample), omitted, error_s), active)


def _bounded(sampled: SampledSegment, active: NDArray[np.bool_]) -> SampledSegment:
    """A sample that outruns a resource is off by at least that much."""
    simulated = sampled.simulated
    busy_s = simulated.outcome.busy_s if sampled.busy_s is None else sampled.busy_s
    span_s = (simulated.clock + sampled.omitted)[active].max() - simulated.before[active].min()
    return sampled._replace(error_s=sampled.error_s + max(busy_s.max() - span_s, 0))


def _batches(sample: Sample) -> list[Index]:
    """The measured rounds, in runs that are timed together."""
    measured = np.flatnonzero(sample.omitted)
    return np.array_split(measured, min(len(measured), BATCHES))


def sampled_rounds(alltoall: Alltoall, sample: Sample) -> list[Step]:
    """The steps of a sample, in which each batch of measured rounds is a loop of one iteration."""
    batches = _batches(sample)
    weight, last = sample.weights[batches[0][:1]], len(sample) - batches[-1][-1] - 1
    loops = [
        MessageLoop(alltoall.name, 1, alltoall.rounds(range(batch[0], batch[-1] + 1)), weights=weight)
        for batch in batches
    ]
    return [
        *alltoall.rounds(range(batches[0][0])),
        *loops,
        *alltoall.rounds(range(alltoall.count - last, alltoall.count)),
    ]


def extended_alltoall(simulated: SimulatedSegment, sample: Sample, team: Ranks, busy_s: Seconds) -> SampledSegment:
    """The ranks of a communicator, a row of `team`, keep one pace, which their mean shows better than the last."""
    batches = simulated.segment.sampled
    totals = np.array([simulated.by_rank(groups, *TaskTimes._fields)[team].mean(axis=1) for groups in batches])
    sizes, weight = np.array([len(batch) for batch in _batches(sample)]), sample.weights.max()
    times, left_out = totals.T / (weight * sizes), (weight - 1) * sizes
    by_row = times @ left_out
    omitted, active = np.zeros(len(simulated.clock)), np.zeros(len(simulated.clock), bool)
    omitted[team], active[team] = by_row[:, None], True
    error_s = scatter(times[by_row.argmax()], Sample(1 + left_out, np.zeros_like(sizes)), random=True)
    # Communicators that are far apart take turns in the sample, on the resources that they share.
    traffic = Traffic.of(simulated, omitted)
    stagger = np.minimum(np.ptp(simulated.clock[team].mean(axis=1)), traffic.duration_s - traffic.sending_s)
    error_s += by_row.max() * np.max(traffic.waiting * unseen(stagger, times.mean() * len(sample)))
    return _bounded(SampledSegment(simulated, len(sample), omitted, error_s, busy_s), active)
