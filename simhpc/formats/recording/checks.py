"""Whether a recording's tables refer only to what is there, so that their users need not check."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE, WORLD, Family, Recording, Transfer
from simhpc.program.mpi_record import MAX_BYTES


def check_tables(recording: Recording) -> None:
    """Raises ValueError."""
    communicators = len(recording.communicators)
    sizes = np.array([len(each.members) for each in recording.communicators])
    _require(np.array_equal(recording.communicators[WORLD].members, np.arange(recording.ranks)))
    for members, _, _ in recording.communicators:
        _within(members, 0, recording.ranks)
        _require(len(np.unique(members)) == len(members))
    for calls, messages, blocks in recording.by_rank:
        _within(calls["site"], 0, len(recording.sites))
        _within(calls["family"], 0, len(Family))
        _within(calls["thread"], 0, np.inf)
        _within(calls["compute"], 0, np.inf)
        _within(calls["repeats"], 1, np.inf)
        _within(calls["completed"], NONE, len(calls))
        for column in calls["communicator"], calls["made"]:
            _within(column, NONE, communicators)
        shared = calls[np.isin(calls["family"], (Family.COLLECTIVE, Family.CONSTRUCTOR))]
        _within(shared["communicator"], 0, communicators)
        _within(shared["root"], NONE, sizes[shared["communicator"]])
        uneven = calls[calls["blocks"] != NONE]
        _within(uneven["blocks"], 0, len(blocks) - sizes[uneven["communicator"]] + 1)

        _within(messages["call"], 0, len(calls))
        completed = messages[messages["completed"] != NONE]
        _within(completed["completed"], completed["call"], len(calls))
        _within(messages["transfer"], 0, len(Transfer))
        _within(messages["communicator"], 0, communicators)
        _within(messages["peer"], NONE, recording.ranks)
        for column in calls["nbytes"], messages["nbytes"], blocks:
            _within(column, 0, MAX_BYTES)


def _within(values: NDArray[Any], low: Any, end: Any) -> None:
    _require(bool(((values >= low) & (values < end)).all()))


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError
