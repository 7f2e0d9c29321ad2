"""With how many others a rank's threads share their core, cache and memory, when all ranks work at once."""

import numpy as np
from numpy.typing import NDArray

from simhpc.machine.node import Node, Sharing
from simhpc.machine.work import Size


def sharing_of(node: Node, node_of: NDArray[np.int32], all_cores: NDArray[np.int32], *, serial: bool) -> Sharing:
    """`all_cores` has a row for each rank, with the core of each of its threads.

    In `serial` work only the first thread of each rank runs, on data that all of them have laid out.
    """
    nodes, threads = node_of[:, None].astype(np.int64), all_cores.shape[1]
    cores = all_cores[:, :1] if serial else all_cores
    regions = node.region_of(all_cores)

    def most(parts: NDArray) -> Size:
        """A rank waits for its slowest thread, which is the one with the most neighbours."""
        numbers = nodes * (parts.max() + 1) + parts
        return _compact(np.bincount(numbers.ravel())[numbers].max(axis=1))

    # The chances that a thread finds another thread's data in its own region, and in its own socket.
    in_region, in_socket = (
        _alike(parts).mean(axis=1) / threads for parts in (regions, all_cores // node.cores_per_socket)
    )
    memory = node.memory
    remoteness = in_region + (in_socket - in_region) * memory.other_region + (1 - in_socket) * memory.other_socket
    return Sharing(
        per_socket=most(cores // node.cores_per_socket),
        per_slice=most(node.slice_of(cores)),
        per_region=most(regions) / (threads if serial else 1),
        per_core=int(np.max(most(cores))),
        threads=cores.shape[1],
        own_per_slice=_compact(_alike(node.slice_of(cores)).max(axis=1)),
        own_per_core=int(_alike(cores).max()),
        remoteness=_compact(remoteness),
        regions=nodes * node.sockets * node.numa_regions + regions,
    )


def with_spare_threads(sharing: Sharing, socket_of: NDArray[np.int32], has_spare: NDArray[np.bool_]) -> Sharing:
    """The further threads of some ranks count as spread evenly over their socket.

    They take a part of its cache. They add nothing to the memory's traffic, and so delay no rank that ends after them.
    """
    growth = _compact(1 + (np.bincount(socket_of, has_spare) / np.bincount(socket_of) / sharing.threads)[socket_of])
    return sharing._replace(
        per_socket=np.rint(sharing.per_socket * growth),
        per_slice=sharing.per_slice * growth,
    )


def _alike(parts: NDArray) -> NDArray[np.int64]:
    """For each thread, how many threads of its rank are in the same part, itself included."""
    if parts.shape[1] == 1:
        return np.ones((1, 1), np.int64)
    numbers = np.arange(len(parts))[:, None] * (int(parts.max()) + 1) + parts
    _, which, counts = np.unique(numbers.ravel(), return_inverse=True, return_counts=True)
    return counts[which].reshape(parts.shape)


def _compact(values: NDArray) -> Size:
    return values[0] if values.min() == values.max() else values
