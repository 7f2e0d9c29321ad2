"""The wait states of an MPI run and their causes, for programs and traces alike. See docs/reference/explaining.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.program.mpi.steps import Busy
from simhpc.program.mpi_record import CallPath, index
from simhpc.runtime.causes import History, Observed, Site
from simhpc.runtime.causes.critical_path import CriticalPath
from simhpc.runtime.causes.following import FOR_A_MESSAGE, FOR_A_SIGNAL, IN_CONTENTION, IN_TRANSFER
from simhpc.runtime.mpi.accounting import IDLE
from simhpc.runtime.mpi.explaining.delays import caused_by
from simhpc.runtime.profile import LATE, WAIT_STATES, Profile, Waiting

Seconds = NDArray[np.float64]
ByPath = Mapping[CallPath, Seconds]
AT_THE_END = ("(after its last call)",)


def work_by_rank(pieces: Iterable[tuple[Busy, Any]], ranks: int) -> ByPath:
    """Each region's time without chance, from the pieces of work and how often each is done."""
    work: dict[CallPath, Seconds] = defaultdict(lambda: np.zeros(ranks))
    for busy, repeats in pieces:
        work[busy.path][index(busy.ranks)] += busy.seconds * repeats
    return dict(work)


def wait_states(observed: Observed) -> ByPath:
    """For each call, the seconds in each of WAIT_STATES."""
    waits: dict[CallPath, Seconds] = defaultdict(lambda: np.zeros(len(WAIT_STATES)))
    for number in np.flatnonzero(observed.waits.any(axis=1)):
        site = observed.history.sites[number]
        waits[site.waits_in or IDLE] += _states(site, observed.waits[number])
    return dict(waits)


def _states(site: Site, waits: Seconds) -> Seconds:
    """A rank that waits for another's message has a late sender, and one that waits for a signal a late receiver."""
    senders, receivers = waits[FOR_A_MESSAGE], waits[FOR_A_SIGNAL]
    late = (0.0, 0.0, senders + receivers) if site.collective else (senders, receivers, 0.0)
    return np.array([*late, waits[IN_TRANSFER], waits[IN_CONTENTION]])


def with_the_end(waits: ByPath, history: History, last: int, early_s: Seconds, idle_s: float) -> ByPath:
    """All of the ranks' `idle_s`. Each of them ends `early_s` before the run does, and so waits for the link `last`.

    The part of that which is for others' work counts as their other such waits do, since they would go on so. Without
    any it is the wait in a collective, as in MPI_Finalize.
    """
    work, transfer, contention = history.last_part(last, early_s)
    in_calls = sum(waits.values(), np.zeros(len(WAIT_STATES)))
    late = in_calls[LATE] / in_calls[LATE].sum() if in_calls[LATE].any() else np.array([0.0, 0.0, 1.0])
    at_end = np.array([*work * late, transfer, contention])
    # The waits of a sample are an estimate of their own, which has to agree with that of the clocks.
    end_s = min(at_end.sum(), idle_s) if in_calls.any() else idle_s
    scaled = {call: states * ((idle_s - end_s) / in_calls.sum()) for call, states in waits.items()}
    scaled[AT_THE_END] = at_end * (end_s / at_end.sum()) if at_end.any() else at_end
    return {call: states for call, states in scaled.items() if states.any()}


def explained(
    profile: Profile, waits: ByPath, path: CriticalPath, work: ByPath, useful: Seconds, ideal_s: float
) -> Profile:
    """The `profile` with its wait states and critical path. `useful` is each rank's own work, with chance."""
    window = profile.window
    ranks, regions = caused_by(waits, path, work, window.pes)
    most_useful_s = float(np.clip(useful.max(), np.asarray(window.busy).mean(), profile.time_s))
    ideal_s = float(np.clip(ideal_s, most_useful_s, profile.time_s))
    waiting = Waiting(dict(waits), ranks, regions, most_useful_s, ideal_s)
    window = replace(window, critical_path=np.bincount([path.pe], [path.chained_s], window.pes))
    return replace(profile, window=window, critical_path=path.seconds, waiting=waiting)
