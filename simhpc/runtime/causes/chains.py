"""Why each instance ran when it did, as a forest.

An instance is a *link*, whose parent is the one that it last had to wait for. A link covers the time from its parent's
end to its own, so the *chain* from any link back to the root covers all earlier time without a gap. Within a link
comes first the time of the software and the wire, then that in queues behind other messages, and last the work.

The chain of the last instance is the critical path. The part of a chain that lies in a wait is what that wait was for.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, record_type
from simhpc.engine.model import uniform_draw

ROOT = 0
NEAR, FAR = 32, 1024  # A search along a chain skips so many links at a time.

u32, i64 = np.uint32, np.int64
LINK = record_type(
    end=i64,  # picoseconds, as all times here
    # Sums over its chain
    worked=i64,
    queued=i64,
    parent=u32,
    near=u32,  # the nearest ancestors whose depths are multiples of NEAR and of FAR
    far=u32,
    pe=u32,
    # Numbers that the runtime gives to places in the program: that of its work, and that of its message.
    site=u32,
    message_site=u32,
    wire=np.float32,  # the time of its message in the hardware, without queues
    weight=np.float32,
    depth=np.uint16,
    remote=np.bool_,  # whether its message went between nodes
    needs_parent=np.bool_,  # if not, it only had to wait for its PE
    from_message=np.bool_,  # whether its chain last left a core in a message, and not as a signal
    on_core=np.bool_,
)


@jit_inline
def attach(links: Any, index: int, parent: int) -> None:
    link, above = links[index], links[parent]
    link.parent, link.depth = parent, (as_int64(above.depth) + 1) % FAR
    link.near = as_int64(above.near) if above.depth % NEAR else parent
    link.far = as_int64(above.far) if above.depth else parent


@jit_inline
def since(links: Any, index: int, time: int) -> tuple[int, int]:
    """The work and the queueing on a link's chain after `time`."""
    last = links[index]
    if last.end <= time:
        return 0, 0
    while True:
        link = links[index]
        if links[link.parent].end <= time:
            break
        near, far = as_int64(link.near), as_int64(link.far)
        index = as_int64(link.parent) if links[near].end <= time else near if links[far].end <= time else far
    above = links[link.parent]
    work = min(link.worked - above.worked, link.end - time)
    queue = min(link.queued - above.queued, link.end - time - work)
    return last.worked - link.worked + work, last.queued - link.queued + queue


@hot_kernel
def sum_since(links: Any, index: int, times: NDArray[np.int64]) -> tuple[float, float]:
    """`since` for one wait from each of the `times` on."""
    worked = queued = 0.0
    for time in times:
        work, queue = since(links, index, time)
        worked, queued = worked + work, queued + queue
    return worked, queued


@hot_kernel
def sweep(links: Any, users: NDArray[np.uint32], thin_before: int, longest: int) -> int:
    """Move the links that still matter to the front. Returns how many those are.

    `users` is 2 for each link that is named elsewhere and otherwise 0, and afterwards holds their new places. Of the
    links that end `thin_before` and have one child, a random half are merged into that, unless the two last longer
    than `longest`.
    """
    for index in range(len(users) - 1, ROOT, -1):
        if users[index]:
            users[links[index].parent] += 1
    for index in range(ROOT + 1, len(users) if thin_before else 0):
        parent = links[index].parent
        is_spare = parent != ROOT and users[parent] == 1 and links[parent].end < thin_before
        is_short = links[index].end - links[links[parent].parent].end <= longest
        if users[index] and is_spare and is_short and uniform_draw(thin_before, index, 0, 0) < 0:
            _merge_parent(links, index, (1 + uniform_draw(thin_before, index, 0, 1)) / 2)
            users[parent] = 0
    kept, users[ROOT] = ROOT + 1, ROOT
    for index in range(ROOT + 1, len(users)):
        if users[index]:
            links[kept] = links[index]
            attach(links, kept, as_int64(users[links[kept].parent]))
            users[index], kept = kept, kept + 1
    return kept


@jit_inline
def _merge_parent(links: Any, index: int, draw: float) -> None:
    """The sums stay exact. Each site is one of the two, drawn by its share of the time, and so is right in the mean."""
    link = links[index]
    above = links[link.parent]
    start = links[above.parent]
    work, earlier_work = link.worked - start.worked, above.worked - start.worked
    if draw * work < earlier_work:
        link.site, link.pe = above.site, above.pe
    if draw * (link.end - start.end - work) < above.end - start.end - earlier_work:
        link.message_site = above.message_site
    if draw * (link.wire + above.wire) < above.wire:
        link.remote = above.remote
    if draw * (link.end - start.end) < above.end - start.end:
        link.weight = above.weight
    link.parent, link.wire = above.parent, link.wire + above.wire


@hot_kernel
def walk_back(links: Any, index: int, into: NDArray[np.int64]) -> int:
    """Write the links of a chain from the last to the first, and return how many there are."""
    count = 0
    while index != ROOT:
        into[count], count, index = index, count + 1, as_int64(links[index].parent)
    return count
