"""What to write instead, for the mistakes that people make in their first workload."""

import inspect
import re
from difflib import get_close_matches

from pydantic import BaseModel

from simhpc.program.mpi import Comm
from simhpc.program.mpi.comm import CartComm
from simhpc.program.objects import Chares, Program
from simhpc.runtime.charm import Runtime
from simhpc.runtime.charm.segment import Segment

_GIVEN = {"comm": Comm, "runtime": Runtime, "program": Program, "chares": Chares, "segment": Segment}
_ALL_RANKS = "The function runs once for all ranks together, so comm.rank is an array."
_IN_MPI = {  # by Python's message
    "truth value of an array": f"{_ALL_RANKS} For `if comm.rank == 0:` write `with comm.where(comm.rank == 0):`. "
    "Combine masks with & and |, and choose between values with np.where, np.minimum or np.maximum.",
    "arrays can be converted to": f"{_ALL_RANKS} Compute with NumPy's functions, index arrays and not lists, and give "
    "a count that differs between ranks as `times=` or `calls=`.",
    "ContextManager' object is not iterable": "A loop's body is written once, under `with comm.steps(100):`.",
    "'numpy.ndarray' object is not callable": "If that is comm.rank, leave out the brackets.",
    "'int' object is not callable": "If that is comm.size, leave out the brackets.",
}
_IN_PLACE_OF = {  # calls of MPI that a workload doesn't have
    "get_rank|comm_rank": "comm.rank",
    "get_size|comm_size": "comm.size",
    "[sbr]send|send_init": "comm.send",
    "i[sbr]send": "comm.isend",
    "recv_init": "comm.irecv",
    "sendrecv_replace": "comm.sendrecv",
    "i?gatherv|i?scatterv|i?alltoallw": "comm.alltoallv, with a table that is 0 wherever nothing is sent",
    "i?exscan": "comm.scan",
    "i?reduce_scatter_block": "comm.reduce_scatter",
    "waitsome": "comm.waitany",
    "testall|testany|testsome": "comm.test for each request",
    "i?m?probe": "comm.recv, as the program states each message's source and size",
    "put|get|accumulate|win_.*|fence": "comm.isend and comm.irecv, as there is no one-sided communication",
    "create_cart": "comm.cart_create",
    "cart_shift|shift|cart_sub|sub|coords|i?neighbor_.*": "the communicator that comm.cart_create returns",
    "split_type": "comm.split",
    "wtime": "`with comm.timed():` around the part that is to be timed",
    "init|finalize|free": "nothing in its place",
}


def cure_for(error: BaseException, is_mpi: bool) -> str:
    """A sentence or two, or nothing if the error is not one that is known here."""
    message = str(error)
    if isinstance(error, AttributeError) and error.name:
        return _for_missing(error.name, error.obj)
    if "'Settings' object is not subscriptable" in message:
        return 'Settings are attributes: for settings["n"] write settings.n.'
    if isinstance(error, TypeError) and (signature := _signature_of_call(message)):
        return f"The call is {signature}."
    return next((cure for words, cure in _IN_MPI.items() if is_mpi and words in message), "")


def _for_missing(name: str, owner: object) -> str:
    if isinstance(owner, BaseModel):
        return f'A setting needs a default, as in SETTINGS = {{"{name}": 100}}.'
    called = next((called for called, kind in _GIVEN.items() if isinstance(owner, kind)), None)
    if not called:
        return ""
    names, wanted = [name for name in dir(owner) if name[0] != "_"], name.lower().removeprefix("mpi_")
    if isinstance(owner, Comm):
        wanted = wanted if wanted.removeprefix("comm_") not in names else wanted.removeprefix("comm_")
        for pattern, substitute in _IN_PLACE_OF.items():
            if wanted not in names and re.fullmatch(pattern, wanted):
                return f"Use {substitute}."
    if near := get_close_matches(wanted, names, n=1, cutoff=0.75):
        return f"Did you mean {called}.{near[0]}?"
    return f"What {called} has is: {', '.join(names)}."


def _signature_of_call(message: str) -> str:
    """Of the method of ours that Python's complaint about arguments names."""
    for called, kind in [*_GIVEN.items(), ("comm", CartComm)]:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if message.startswith(f"{method.__qualname__}() ") and name[0] != "_":
                parameters = list(inspect.signature(method).parameters.values())[1:]
                return f"{called}.{name}{inspect.Signature([one.replace(annotation=one.empty) for one in parameters])}"
    return ""
