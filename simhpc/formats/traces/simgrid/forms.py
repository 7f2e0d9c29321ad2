"""The actions of a SimGrid time-independent trace, and their arguments."""

import math
from itertools import accumulate

from simhpc.errors import InputError, unknown

# Bytes of each datatype code, as SimGrid 3.32 has them on 64-bit Linux.
TYPE_BYTES = dict(
    enumerate(
        (
            *(8, 4, 1, 2, 8, 4, 1, 8, 1, 1, 2, 4, 8, 8, 16, 4, 1, 1, 2, 4, 8, 1, 2, 4, 8, 8),
            *(16, 32, 8, 8, 8, 16, 16, 8, 8, 8, 16, 16, 4, 4, 8, 16, 8, 16, 16, 4, 2, 4, 8, 16, 32),
            *(1, 8, 16, 32),
        )
    )
) | {57: 1, 58: 8, 59: 8}
UNKNOWN = math.nan  # the bytes of a derived datatype, whose code is -1
BYTE, DOUBLE = 6, 0
UNDEFINED, ANY_TAG, ANY_SOURCE, PROC_NULL = -333, -444, -555, -666  # SMPI's constants

# The arguments of each action. They may stop at any `|`. P is a number for each rank, and 2 marks the receiving side.
FORMS = {
    "compute": "flops",
    "sleep": "seconds",
    **dict.fromkeys(("send", "ssend", "bsend", "isend", "issend", "ibsend", "recv", "irecv"), "peer tag count | type"),
    **dict.fromkeys(("wait", "test"), "source destination tag"),
    "waitall": "| count",
    "sendrecv": "count destination count2 source | type type2",
    "barrier": "",
    "bcast": "count | root | type",
    "reduce": "count flops | root | type",
    **dict.fromkeys(("allreduce", "scan", "exscan"), "count flops | type"),
    **dict.fromkeys(("alltoall", "allgather"), "count count2 | type type2"),
    **dict.fromkeys(("gather", "scatter"), "count count2 | root | type type2"),
    "gatherv": "count P | root | type type2",
    "scatterv": "P count2 | root | type type2",
    "allgatherv": "count P | type type2 | P2",
    "reducescatter": "P flops | type",
    "alltoallv": "total P total2 P2 | type type2",
}
# SMPI leaves a receive count of 0 out of what it records.
_OTHER_FORMS = {
    **dict.fromkeys(("alltoall", "allgather"), "count type type2"),
    **dict.fromkeys(("gather", "scatter"), "count root type type2"),
    "allgatherv": "count P P2",
}
# The non-blocking collectives, each with the tag by which a wait names it in SimGrid 3.32.
COLLECTIVE_TAGS = {
    **{"ibarrier": -779, "ibcast": -3335, "ireduce": -113, "iallreduce": -4446, "iscan": -889, "iexscan": -889},
    **{"igather": -446, "iscatter": -224, "iallgather": -557, "iallgatherv": -668, "ireducescatter": -890},
    **{"ialltoall": -1113, "ialltoallv": -1001},
}
# Actions that can't be replayed, and what a program can call in their place.
_WITHOUT_REQUESTS = {
    "waitany": "MPI_Wait or MPI_Waitall",
    **dict.fromkeys(("testany", "testsome", "testall"), "MPI_Test"),
    **dict.fromkeys(("start", "startall"), "MPI_Isend and MPI_Irecv"),
}
WITHOUT_EFFECT = ("init", "finalize", "comm_size", "comm_split", "comm_dup", "location")
LINEAR = "gatherv", "scatterv"
COLLECTIVES = *COLLECTIVE_TAGS, *(name[1:] for name in COLLECTIVE_TAGS), *LINEAR
DERIVED = (
    "SMPI doesn't record the size of a derived datatype; send the data as a basic type, or put its bytes and "
    f"datatype {BYTE} on this line"
)


def blocking(name: str) -> str:
    """An action's name, or for a non-blocking collective that of the blocking one."""
    return name[1:] if name in COLLECTIVE_TAGS else name


def check_action(word: str) -> None:
    name = word.lower()
    if name in _WITHOUT_REQUESTS:
        raise InputError(f"SMPI doesn't record the requests of {word}; use {_WITHOUT_REQUESTS[name]} instead")
    if name in ("igatherv", "iscatterv"):
        raise InputError(f"{name} can't be replayed; call MPI_{name[1:].capitalize()} in its place")
    if blocking(name) not in (*FORMS, *WITHOUT_EFFECT):
        raise InputError(f"cannot replay this line: {unknown('action', word[:40], [*FORMS, *WITHOUT_EFFECT])}")


def places_of_arguments(name: str, count: int, ranks: int) -> dict[str, int]:
    """Where each argument starts, in the first form that has this `count` of numbers."""
    parts = FORMS[name].split("|")
    forms = [" ".join(parts[: end + 1]).split() for end in range(len(parts))]
    if name in _OTHER_FORMS:
        forms.append(_OTHER_FORMS[name].split())
    for form in forms:
        *starts, end = accumulate((ranks if key.startswith("P") else 1 for key in form), initial=0)
        if end == count:
            return dict(zip(form, starts, strict=True))
    usage = (parts[0] + "".join(f"[{part.strip()}] " for part in parts[1:])).replace("2", "").strip()
    usage = usage.replace("P", f"({ranks} counts)") or "nothing"
    hint = "; traces from before SimGrid 3.20 must be recorded again" if "tag" in usage else ""
    raise InputError(f"{name} takes {usage}, and has {count} arguments{hint}")
