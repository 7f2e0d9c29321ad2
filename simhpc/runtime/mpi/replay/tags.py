"""Tags for the messages that were recorded without, as those of SimGrid's `sendRecv` are."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simhpc.program.trace import ANY, COLLECTIVE_CONTEXT, NO_TAG, RECV, SEND, Trace

Post = tuple[int, int]  # its row and its tag


def readings(trace: Trace) -> Iterator[Trace]:
    """The trace with the tags that it may have had, the most likely first.

    Messages without a tag mostly match each other. Otherwise they match what has no other partner, or else any tag.
    """
    yield trace
    if (trace.operations["tag"] == NO_TAG).any():
        yield _tagged(trace, only_spare=True)
        yield _tagged(trace, only_spare=False)


def _tagged(trace: Trace, only_spare: bool) -> Trace:
    rows = trace.operations.copy("tag")
    posts = np.flatnonzero(trace.is_kind(SEND, RECV) & (rows["context"] != COLLECTIVE_CONTEXT))
    sends: dict[int, dict[int, list[Post]]] = defaultdict(lambda: defaultdict(list))  # by destination and source
    receives: dict[int, dict[int, list[Post]]] = defaultdict(lambda: defaultdict(list))
    columns = (rows[name][posts].tolist() for name in ("kind", "rank", "peer", "tag"))
    for row, kind, rank, peer, tag in zip(posts.tolist(), *columns, strict=True):
        (sends[peer][rank] if kind == SEND else receives[rank][peer]).append((row, tag))

    tags = rows["tag"]
    for destination, by_source in receives.items():
        left = [
            send
            for source, own in sends[destination].items()
            for send in _pair(own, by_source[source], only_spare, tags)
        ]
        # Which message a receive from any source takes depends on time, so only the numbers of each tag must agree.
        lacking = Counter(tag for _, tag in by_source[ANY] if tag >= 0) - Counter(tag for _, tag in left)
        for row, tag in zip((row for row, tag in left if tag == NO_TAG), lacking.elements(), strict=False):
            tags[row] = tag
        tags[[row for row, tag in by_source[ANY] if tag == NO_TAG]] = ANY
    return replace(trace, operations=rows)


def _pair(sends: list[Post], receives: list[Post], only_spare: bool, tags: np.ndarray) -> list[Post]:
    """Each receive takes the first send that fits, and the two get the same tag. Returns the sends that are left."""
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for row, tag in sends:
        waiting[tag].append(row)
    spare = Counter(tag for _, tag in sends)  # sends without a receive of their tag, or the reverse if negative
    spare.subtract(tag for _, tag in receives)
    for row, tag in receives:
        if tag == ANY:
            fitting = list(waiting)
        elif tag == NO_TAG:
            fitting = [other for other in waiting if other == tag or spare[other] > 0 or not only_spare]
        else:
            fitting = [tag, NO_TAG] if spare[tag] < 0 or not only_spare else [tag]
        if firsts := [(waiting[other][0], other) for other in fitting if other in waiting]:
            send, sent = min(firsts)
            waiting[sent].popleft()
            if not waiting[sent]:
                del waiting[sent]
            spare[sent] -= 1
            spare[tag] += 1
            if tag != ANY:
                tags[send] = tags[row] = sent if tag == NO_TAG else tag
    return [(row, tag) for tag, rows in waiting.items() for row in rows]
