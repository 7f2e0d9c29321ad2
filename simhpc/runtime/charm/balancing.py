"""A balancing pass as the runtime carries it out: what a balancer is told, and the messages and time that it costs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simhpc.errors import InputError, check_known
from simhpc.machine.allocation import Allocation
from simhpc.machine.work import Work
from simhpc.pics.balancing import Balancer, Loads, check_is_balancer, placement_by
from simhpc.program.objects import Chares, Program
from simhpc.runtime.charm.balancers import greedy, refine
from simhpc.runtime.charm.migration import Move, migrate
from simhpc.runtime.charm.segment import Segment

# Dependent operations for each object, from a NAMD log: 2.4 ms and 0.8 ms for 2,736 computes on a 3 GHz x86.
GREEDY_OPERATIONS, REFINE_OPERATIONS = 660, 220
STRATEGIES = {"greedy": (greedy, GREEDY_OPERATIONS), "refine": (refine, REFINE_OPERATIONS)}
LOAD_RECORD_BYTES = 32  # an object's id, PE, load and data
TIMER_TICK = 1e-7  # seconds
NOISY_TICKS = 10


def chosen_balancer(strategy: str | Balancer, operations: float | None) -> tuple[Callable[[Loads], NDArray], float]:
    """The function that places the objects, and its dependent operations for each."""
    if operations is not None and not (isinstance(operations, int | float | np.number) and 0 <= operations < np.inf):
        raise InputError(f"a balancer's operations for each object must be a number from 0, not {operations!r:.40}")
    place: Callable[[Loads], NDArray]
    if callable(strategy):
        check_is_balancer(strategy)
        place, usual = partial(placement_by, strategy), GREEDY_OPERATIONS
    else:
        check_known("balancer", [str(strategy)], STRATEGIES)
        place, usual = STRATEGIES[strategy]
    return place, usual if operations is None else operations


def measured_loads(
    allocation: Allocation, chares: Chares, measured: Segment, load: NDArray[np.float64] | None, **limits: Any
) -> Loads:
    """`Runtime.balance` describes the arguments."""
    if not isinstance(measured, Segment):
        raise InputError("a balancer needs measured loads: write runtime.balance(chares, runtime.run(build, steps))")
    if load is None:
        load = measured.load(chares)
    measured_on = measured.program.placements.get(chares, chares.pe)
    background = np.maximum(measured.pe_load - np.bincount(measured_on, load, allocation.pes), 0)
    return Loads.of(
        _in_ticks(load),
        chares.pe,
        allocation.pes,
        background=_in_ticks(background),
        state_bytes=chares.state_bytes,
        process=allocation.process_of,
        node=allocation.node_of,
        on_torus=bool(allocation.machine.network.torus),
        **limits,
    )


def with_noise(loads: Loads, noise: float, random: np.random.Generator) -> Loads:
    """Even idle PEs then differ by some ticks, so the lightest of them may be anywhere."""
    load = loads.load * random.lognormal(-(noise**2) / 2, noise, len(loads.load))
    ticks = random.uniform(0, NOISY_TICKS, len(loads.background))
    return loads._replace(load=load, background=loads.background + ticks * TIMER_TICK)


def _in_ticks(seconds: ArrayLike) -> NDArray[np.float64]:
    """Balancers amplify the least difference, so they get loads in ticks of a timer, free of rounding noise."""
    return np.floor(np.asarray(seconds) / TIMER_TICK + np.pi / 6) * TIMER_TICK  # no round number is on a tick's edge


def balancing_step(program: Program, chares: Chares, before: NDArray, group_size: int, operations: float) -> None:
    """All PEs stop and report to their group's first, which decides and tells them. Then the objects migrate."""
    pes = np.arange(program.graph.pes)
    leaders, group = pes[::group_size], pes // group_size
    objects = np.bincount(before, minlength=len(pes))
    agents = Chares("balancer", pes)
    report, resume = program.entry(agents, "report"), program.entry(agents, "resume")
    decide = program.entry(agents, "decide", Work(chain=np.add.reduceat(objects, leaders) * operations), owner=leaders)
    program.send(report, decide, None, group, nbytes=objects * LOAD_RECORD_BYTES)
    program.multicast(decide, resume, group, nbytes=LOAD_RECORD_BYTES)
    # An object without state is made anew by the PE that the decision names.
    migrate(program, resume, [Move.of(chares, before, chares.pe).with_state()])
