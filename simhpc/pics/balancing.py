"""The protocol of a load balancer: a function from the `Loads` that a runtime measured to a PE for each object."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError
from simhpc.text import count, function_name


class Loads(NamedTuple):
    """What a balancer is told. Loads are seconds in a mean step."""

    load: NDArray[np.float64]  # of each movable object
    pe: NDArray[np.int32]  # of each movable object
    background: NDArray[np.float64]  # of each PE, without the movable objects
    state_bytes: NDArray[np.float64]  # what travels if an object moves
    allowed: NDArray[np.bool_]  # which PEs may be given objects
    reads: NDArray[np.int32]  # (objects, 2): the data that each reads, which may be the same one twice
    held: tuple[NDArray[np.int32], NDArray[np.int32]]  # data, and PEs that keep them; a datum's first is its home
    group_size: int  # no object may leave its group of so many consecutive PEs
    process: NDArray[np.int32]  # of each PE
    node: NDArray[np.int32]  # of each PE
    on_torus: bool  # where PEs with near numbers are near

    @classmethod
    def of(
        cls,
        load: ArrayLike,
        pe: ArrayLike,
        pes: int,
        *,
        background: ArrayLike = 0.0,
        state_bytes: ArrayLike = 0.0,
        allowed: ArrayLike = True,
        reads: ArrayLike | None = None,
        held: tuple[ArrayLike, ArrayLike] | None = None,
        group_size: int | None = None,
        process: ArrayLike | None = None,
        node: ArrayLike | None = None,
        on_torus: bool = False,
    ) -> "Loads":
        """By default each object reads only data of its own, which stay where it is, and each PE is a node."""
        pe, numbers = np.asarray(pe, np.int32), np.arange(pes)
        if reads is None or held is None:
            own = np.arange(len(pe), dtype=np.int32)
            reads, held = np.column_stack([own, own]), (own, pe)
        return cls(
            load=np.asarray(load, np.float64),
            pe=pe,
            background=np.full(pes, background, np.float64),
            state_bytes=np.broadcast_to(np.asarray(state_bytes, np.float64), len(pe)),
            allowed=np.full(pes, allowed, bool),
            reads=np.asarray(reads, np.int32),
            held=(np.asarray(held[0], np.int32), np.asarray(held[1], np.int32)),
            group_size=min(group_size or pes, pes),
            process=np.asarray(numbers if process is None else process, np.int32),
            node=np.asarray(numbers if node is None else node, np.int32),
            on_torus=on_torus,
        )

    @property
    def pes(self) -> int:
        return len(self.background)

    @property
    def total(self) -> NDArray[np.float64]:
        """The load of each PE."""
        return self.background + np.bincount(self.pe, self.load, self.pes)

    @property
    def group(self) -> NDArray[np.int64]:
        """The group of each PE."""
        return np.arange(self.pes) // self.group_size

    @property
    def usable(self) -> NDArray[np.bool_]:
        """The PEs that are allowed, and all those of a group in which none is."""
        group = self.group
        return self.allowed | (np.bincount(group, self.allowed) == 0)[group]


Balancer = Callable[[Loads], ArrayLike]


def check_is_balancer(balancer: Balancer) -> None:
    try:
        inspect.signature(balancer).bind("loads")
    except TypeError:
        raise InputError(
            f"{function_name(balancer)} is no balancer: write a function of one argument, `loads`, that returns "
            "a PE for each object; it finds the objects' loads in loads.load, and the number of PEs in loads.pes"
        ) from None


def placement_by(balancer: Balancer, loads: Loads) -> NDArray[np.int32]:
    """Where a user's balancer puts the objects. It gets a copy of the loads, which it may change."""
    placed = balancer(deepcopy(loads))
    if mistake := placement_mistake(placed, loads):
        raise InputError(f"the balancer {function_name(balancer)} {mistake}")
    return np.array(placed, np.int32)


def placement_mistake(placed: object, loads: Loads) -> str | None:
    """How a balancer's answer breaks the protocol, as the rest of a sentence about the balancer."""
    pe = np.asarray(placed if isinstance(placed, list | tuple) or hasattr(placed, "__array__") else None, object)
    if pe.ndim != 1 or not all(isinstance(one, int | float | np.integer | np.floating) for one in pe):
        return f"returns {placed!r:.60}; it must return a list or array with the PE of each object"
    if len(pe) != len(loads.load):
        change = "loses" if len(pe) < len(loads.load) else "invents"
        return f"{change} objects: it returns {count(len(pe), 'PE')} for {count(len(loads.load), 'object')}"
    pe = pe.astype(np.float64)
    if (lost := ~np.isin(pe, np.arange(loads.pes))).any():
        item = lost.argmax()
        return f"loses object {item}: it puts it on PE {pe[item]:g}, and the PEs are numbered 0 to {loads.pes - 1}"
    pe = pe.astype(np.int32)
    if (strayed := loads.group[pe] != loads.group[loads.pe]).any():
        item = strayed.argmax()
        return (
            f"moves object {item} from PE {loads.pe[item]} to PE {pe[item]}, "
            f"out of its group of {count(loads.group_size, 'PE')}; see loads.group"
        )
    if (barred := ~loads.usable[pe]).any():
        item = barred.argmax()
        return f"has object {item} on PE {pe[item]}, which may not be given objects; see loads.usable"
    return None
