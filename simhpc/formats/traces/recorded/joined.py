"""The tables of all ranks as one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE, Recording


class JoinedTables(NamedTuple):
    """Rows are counted through all ranks."""

    recording: Recording
    rank: NDArray[np.int32]  # of each call
    calls: NDArray[Any]
    messages: NDArray[Any]
    blocks: NDArray[np.int64]


def joined(recording: Recording) -> JoinedTables:
    calls, messages, blocks = map(np.concatenate, zip(*recording.by_rank, strict=True))
    lengths = np.array([[len(table) for table in own] for own in recording.by_rank])
    first_call, _, first_block = (np.cumsum(lengths, axis=0) - lengths).T
    rank, message_rank = (np.repeat(np.arange(recording.ranks, dtype=np.int32), own) for own in lengths.T[:2])
    for rows, first in (
        (calls["completed"], first_call[rank]),
        (calls["blocks"], first_block[rank]),
        (messages["call"], first_call[message_rank]),
        (messages["completed"], first_call[message_rank]),
    ):
        rows += np.where(rows == NONE, 0, first)
    return JoinedTables(recording, rank, calls, messages, blocks)
