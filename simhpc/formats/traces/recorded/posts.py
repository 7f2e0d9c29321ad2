"""The sends and receives of a recording that a replay starts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import NONE, Family, Transfer
from simhpc.formats.traces.recorded.joined import JoinedTables
from simhpc.program.sorting import numbered, occurrences

POST = np.dtype(
    [
        ("call", np.int32),
        ("completed", np.int32),  # the call that waits for it, or NONE
        ("is_send", np.bool_),
        ("peer", np.int32),
        ("tag", np.int32),
        ("context", np.int32),
        ("nbytes", np.int64),
    ]
)


def posts_of(job: JoinedTables, of_collectives: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """All in the order of their calls, and how many more had no partner."""
    messages = job.messages[(job.messages["peer"] != NONE) & (job.messages["transfer"] != Transfer.PROBE)]
    posts = np.zeros(len(messages), POST)
    for column in "call", "peer", "tag", "nbytes":
        posts[column] = messages[column]
    posts["is_send"] = messages["transfer"] != Transfer.RECEIVE
    # Nothing waits for a message that has been put in a buffer.
    posts["completed"] = np.where(messages["transfer"] == Transfer.BUFFERED_SEND, NONE, messages["completed"])
    # A neighbourhood collective can't match the program's own messages.
    posts["context"] = 2 * messages["communicator"] + (job.calls["family"][messages["call"]] == Family.NEIGHBOR)
    has_partner = _has_partner(posts, job.rank[posts["call"]], job.recording.ranks)
    posts = np.concatenate([posts[has_partner], of_collectives])
    return posts[np.argsort(posts["call"], kind="stable")], int(np.count_nonzero(~has_partner))


def _has_partner(posts: NDArray[Any], rank: NDArray[np.int32], ranks: int) -> NDArray[np.bool_]:
    """Real programs get away with a send that nobody receives, or a receive that is still open at their end."""
    is_send = posts["is_send"]
    source, target = np.where(is_send, rank, posts["peer"]), np.where(is_send, posts["peer"], rank)
    channel = numbered(source * np.int64(ranks) + target)[0]
    for column in "context", "tag":
        channel = numbered(channel << 32 | posts[column].astype(np.uint32))[0]
    side = 2 * channel + is_send
    opposite = np.bincount(side, minlength=2 * len(posts))[side ^ 1]
    return occurrences(side) < opposite
