"""All that the compiled event loop works on. An instance is known by its key, which is task * KEY + instance."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import jit_inline, record_type
from simhpc.engine.calendar import Calendar
from simhpc.engine.joins import Joins
from simhpc.engine.queues import Queues
from simhpc.engine.tables import Tables
from simhpc.engine.transport import Fabric

NEVER = np.iinfo(np.int64).max
KEY = 1 << 32
IDLE = -1  # no key
# The turn of an event on an interface is INTERFACE + its key. That of a PE is its number * KEY + its task, as a hint.
INTERFACE = 1 << 62

u32, i64 = np.uint32, np.int64
PE = record_type(
    wake=i64,  # the time of its live event
    free=i64,  # the end of its last task, or of the sending after it
    chosen=i64,  # a key
    ready_at=i64,  # when the chosen instance is ready,
    start=i64,  # when it begins to receive,
    work=i64,  # and when to work
    # Two heaps: the instances that were ready when it was last free, by priority, and the others, by time.
    ready=u32,
    ready_size=u32,
    coming=u32,
    coming_size=u32,
)
STATUS = record_type(
    now=i64,
    acted=i64,  # The PEs up to this one have had their turn at this instant.
    **dict.fromkeys(["end", "done", "messages", "overflowed", "seed", "headroom"], i64),
    **dict.fromkeys(["runs", "sends", "endings", "deliveries"], i64),  # the rows that are in use
)


class EngineState(NamedTuple):
    status: Any
    pes: Any
    tables: Tables
    fabric: Fabric
    calendar: Calendar
    queues: Queues
    front: Any  # one item, which often runs at once and so never enters a queue
    spilled: Joins
    tally: Any
    traced: NDArray[np.bool_]
    runs: Any
    sends: Any
    endings: Any  # empty without an observer
    deliveries: Any


@jit_inline
def task_of(key: int) -> int:
    return key >> 32


@jit_inline
def instance_row(tables: Tables, task: int, instance: int) -> Any:
    return tables.instances[tables.groups[tables.tasks[task].group].first_instance + instance]
