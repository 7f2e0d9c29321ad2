"""The table of MPI's calls, from which the wrapper is generated.

An entry names a call's parameters, whose types come from the user's mpi.h, and says in C what to note once the call has
returned. The functions that it uses are in the folder `c`. Calls that are not here are local, and count as compute.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from simhpc.formats.recording import Family


class Wrapped(NamedTuple):
    name: str  # without "MPI_"
    family: Family
    parameters: str
    after: str = ""
    before: str = ""


_OWN_STATUS = "status = own_status(&call, status);"
_OWN_STATUSES = "statuses = own_statuses(count, statuses);"
_BUFFER = "buffer count type"
_TWO_BUFFERS = "send sendcount sendtype receive recvcount recvtype"
_BYTES, _SENT, _RECEIVED = "bytes(count, type)", "bytes(sendcount, sendtype)", "bytes(recvcount, recvtype)"


def _point_to_point() -> Iterator[Wrapped]:
    family = Family.POINT_TO_POINT
    for name, mode in ("send", "SEND"), ("rsend", "SEND"), ("ssend", "SYNCHRONOUS_SEND"), ("bsend", "BUFFERED_SEND"):
        parameters, message = f"{_BUFFER} dest tag comm", f"message({mode}, comm, dest, tag, {_BYTES})"
        yield Wrapped(name.title(), family, parameters, f"blocking({message}, NULL);")
        yield Wrapped(f"I{name}", family, f"{parameters} request", f"immediate({message}, request);")
        yield Wrapped(f"{name.title()}_init", Family.LOCAL, f"{parameters} request", f"persistent({message}, request);")

    parameters, message = f"{_BUFFER} source tag comm", f"message(RECEIVE, comm, source, tag, {_BYTES})"
    yield Wrapped("Recv", family, f"{parameters} status", f"blocking({message}, status);", _OWN_STATUS)
    yield Wrapped("Irecv", family, f"{parameters} request", f"immediate({message}, request);")
    yield Wrapped("Recv_init", Family.LOCAL, f"{parameters} request", f"persistent({message}, request);")
    yield Wrapped("Start", family, "request", "start(1, request);")
    yield Wrapped("Startall", family, "count requests", "start(count, requests);")

    for name, parameters, sent, received in (
        ("Sendrecv", "send sendcount sendtype dest sendtag receive recvcount recvtype", _SENT, _RECEIVED),
        ("Sendrecv_replace", f"{_BUFFER} dest sendtag", _BYTES, _BYTES),
    ):
        both = (
            f"blocking(message(RECEIVE, comm, source, recvtag, {received}), status);"
            f"blocking(message(SEND, comm, dest, sendtag, {sent}), NULL);"
        )
        yield Wrapped(name, family, f"{parameters} source recvtag comm status", both, _OWN_STATUS)

    taken = "Message matched = take_matched(*handle);"
    message = f"sized(matched, {_BYTES})"
    yield Wrapped("Mrecv", family, f"{_BUFFER} handle status", f"blocking({message}, status);", taken + _OWN_STATUS)
    yield Wrapped("Imrecv", family, f"{_BUFFER} handle request", f"immediate({message}, request);", taken)


def _probes() -> Iterator[Wrapped]:
    found = "blocking(message(PROBE, comm, source, tag, 0), status);"
    matched = f"{found} keep_matched(*handle, comm, source, tag);"
    for name, parameters, after in (
        ("Probe", "status", found),
        ("Mprobe", "handle status", matched),
        ("Iprobe", "flag status", f"if (polled(&call, *flag)) {{ {found} }}"),
        ("Improbe", "flag handle status", f"if (polled(&call, *flag)) {{ {matched} }}"),
    ):
        yield Wrapped(name, Family.PROBE, f"source tag comm {parameters}", after, _OWN_STATUS)


def _completions() -> Iterator[Wrapped]:
    one, many = "remember(1, request);", "remember(count, requests);"
    for name, parameters, before, done, test in (
        ("", "request {}status", one + _OWN_STATUS, "1, NULL, status", "*flag"),
        ("all", "count requests {}statuses", many + _OWN_STATUSES, "count, NULL, statuses", "*flag"),
        ("any", "count requests index {}status", many + _OWN_STATUS, "*index != MPI_UNDEFINED, index, status", "*flag"),
        ("some", "count requests done indices statuses", many + _OWN_STATUSES, "*done, indices, statuses", "1"),
    ):
        complete = f"complete({done});"
        yield Wrapped(f"Wait{name}", Family.COMPLETION, parameters.format(""), complete, before)
        tested = f"if (polled(&call, {test} && any_open({done}))) {complete}"
        yield Wrapped(f"Test{name}", Family.COMPLETION, parameters.format("flag "), tested, before)
    yield Wrapped(
        "Request_get_status",
        Family.COMPLETION,
        "request flag status",
        "if (polled(&call, *flag && any_open(1, NULL, status))) complete(1, NULL, status);",
        f"remember(1, &request); {_OWN_STATUS}",
    )
    yield Wrapped("Request_free", Family.LOCAL, "request", before="forget_request(*request);")
    yield Wrapped("Cancel", Family.LOCAL, "request", before="cancelling(*request);")
    yield Wrapped("Buffer_detach", Family.LOCAL, "address size")  # it may wait, which is no compute


def _collectives() -> Iterator[Wrapped]:
    """Each notes the rank's own block. MPI ignores some arguments, in place or away from the root: so must this."""
    reduction, in_place = "send receive count type op", "send == MPI_IN_PLACE"
    own = "bytes(counts[rank_in(comm)], {})".format
    uneven = "send sendcounts sdispls sendtype{0} receive recvcounts rdispls recvtype{0}".format
    to_each = "blocks(comm, {0} ? {1} : {2})".format
    for name, parameters, block in (
        ("Barrier", "", "0"),
        ("Bcast", f"{_BUFFER} root", _BYTES),
        ("Reduce", f"{reduction} root", _BYTES),
        ("Allreduce", reduction, _BYTES),
        ("Scan", reduction, _BYTES),
        ("Exscan", reduction, _BYTES),
        ("Reduce_scatter_block", reduction, _BYTES),
        ("Reduce_scatter", "send receive counts type op", own("type")),
        ("Gather", f"{_TWO_BUFFERS} root", f"{in_place} ? {_RECEIVED} : {_SENT}"),
        ("Scatter", f"{_TWO_BUFFERS} root", f"receive == MPI_IN_PLACE ? {_SENT} : {_RECEIVED}"),
        ("Allgather", _TWO_BUFFERS, _RECEIVED),
        ("Alltoall", _TWO_BUFFERS, _RECEIVED),
        (
            "Gatherv",
            "send sendcount sendtype receive counts displs recvtype root",
            f"{in_place} ? {own('recvtype')} : {_SENT}",
        ),
        (
            "Scatterv",
            "send counts displs sendtype receive recvcount recvtype root",
            f"receive == MPI_IN_PLACE ? {own('sendtype')} : {_RECEIVED}",
        ),
        ("Allgatherv", "send sendcount sendtype receive counts displs recvtype", own("recvtype")),
        (
            "Alltoallv",
            uneven(""),
            to_each(in_place, "BY_PEER(recvcounts, recvtype)", "BY_PEER(sendcounts, sendtype)"),
        ),
        (
            "Alltoallw",
            uneven("s"),
            to_each(in_place, "TYPED_BY_PEER(recvcounts, recvtypes)", "TYPED_BY_PEER(sendcounts, sendtypes)"),
        ),
    ):
        root = "root" if parameters.endswith("root") else "NONE"
        note = f"if (is_known(comm)) collective(comm, {root}, {block}, {{}});"
        yield from _blocking_and_not(name, Family.COLLECTIVE, parameters, note)

    even = "EVEN(sendcount, sendtype)", "EVEN(recvcount, recvtype)"
    for name, parameters, (sent, received) in (
        ("allgather", _TWO_BUFFERS, even),
        ("alltoall", _TWO_BUFFERS, even),
        (
            "allgatherv",
            "send sendcount sendtype receive recvcounts displs recvtype",
            (even[0], "BY_PEER(recvcounts, recvtype)"),
        ),
        ("alltoallv", uneven(""), ("BY_PEER(sendcounts, sendtype)", "BY_PEER(recvcounts, recvtype)")),
        ("alltoallw", uneven("s"), ("TYPED_BY_PEER(sendcounts, sendtypes)", "TYPED_BY_PEER(recvcounts, recvtypes)")),
    ):
        note = f"if (is_known(comm)) with_neighbors(comm, {sent}, {received}, {{}});"
        yield from _blocking_and_not(f"Neighbor_{name}", Family.NEIGHBOR, parameters, note)


def _blocking_and_not(name: str, family: Family, parameters: str, note: str) -> Iterator[Wrapped]:
    yield Wrapped(name, family, f"{parameters} comm", note.format("NULL"))
    yield Wrapped(f"I{name.lower()}", family, f"{parameters} comm request", note.format("request"))


def _communicators() -> Iterator[Wrapped]:
    for name, parameters in (
        ("Comm_dup", ""),
        ("Comm_dup_with_info", "info"),
        ("Comm_create", "group"),
        ("Comm_split", "color key"),
        ("Comm_split_type", "type key info"),
        ("Cart_create", "ndims dims periods reorder"),
        ("Cart_sub", "remain"),
        ("Graph_create", "nodes index edges reorder"),
        ("Dist_graph_create", "n sources degrees destinations weights info reorder"),
        ("Dist_graph_create_adjacent", "indegree sources inweights outdegree destinations outweights info reorder"),
        ("Intercomm_merge", "high"),
    ):
        yield Wrapped(name, Family.CONSTRUCTOR, f"comm {parameters} made", "constructed(comm, *made);")
    # Only the members of the new communicator call this one.
    yield Wrapped("Comm_create_group", Family.CONSTRUCTOR, "comm group tag made", "constructed(*made, *made);")
    for name, parameters in ("Comm_idup", ""), ("Comm_idup_with_info", "info"):
        yield Wrapped(name, Family.CONSTRUCTOR, f"comm {parameters} made request", "duplicating(comm, *made);")
    for name in "Comm_free", "Comm_disconnect":
        yield Wrapped(name, Family.LOCAL, "comm", before="forget_communicator(*comm);")


# MPI_Init, MPI_Init_thread, MPI_Finalize and MPI_Abort start and end the recording, and are written out in `c/job.h`.
LIFE_CYCLE = ("Init", "Init_thread", "Finalize", "Abort")
CALLS = {
    call.name: call
    for calls in (_point_to_point(), _probes(), _completions(), _collectives(), _communicators())
    for call in calls
}
# These may communicate or wait, so they are noted, though nothing can replay them.
UNREPRESENTED = re.compile(
    r"Put|Get|Accumulate|Get_accumulate|Fetch_and_op|Compare_and_swap|R(put|get|accumulate|get_accumulate)"
    r"|Win_(create|create_dynamic|allocate|allocate_shared|free|fence|start|complete|post|wait|test|(un)?lock(_all)?)"
    r"|Win_flush\w*"
    r"|File_(open|close|delete|sync|preallocate|set_(view|size|info|atomicity)|seek_shared|i?(read|write)\w*)"
    r"|Comm_(spawn|spawn_multiple|accept|connect|join|create_from_group)|Intercomm_create\w*"
    r"|Isendrecv\w*|P(ready\w*|arrived)|(?!T_|Session_)\w+_init"
)
