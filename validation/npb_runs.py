"""The measured NPB runs on TSUBAME3, and where their ranks ran."""

from typing import Any, NamedTuple

import numpy as np

from simhpc.machine.description import load_machine
from simhpc.validation.bench import RunRequest, table

SOURCE = "Arima et al., IPSJ 2021-HPC-178 No. 19, and github.com/arima0714/Lab00"
KERNELS = "bt", "cg", "ep", "ft", "is", "lu", "mg", "sp"
MOST_CALIBRATED = 16  # ranks
# Jobs of up to 8 ranks had a slot of 4 cores or half a node, which lie on one socket.
MOST_ON_A_SOCKET = 8
ONE_SOCKET = {"machine.node.sockets": 1}
SLOT_CORES = 4
SLOTS = {**ONE_SOCKET, "ranks_per_node": SLOT_CORES}  # each on a node of its own, as a few slots nearly always are
OPEN_MPI = {"machine.mpi.collectives.library": "openmpi"}
# The programs ran under TAU, which adds time within each call and around it. Both are calibrated on their profiles.
TAU_WITHIN, TAU_AROUND = 0.135e-6, 0.103e-6
SHORTEST_PROFILE_S = 2  # a profile includes the set-up, whose waiting would swamp a shorter run's
# The profiles lack these small routines.
UNPROFILED = "vranlc,binvcrhs,binvrhs,matmul_sub,matvec_sub"


class Cell(NamedTuple):
    """One configuration of the measured runs."""

    kernel: str
    npb_class: str
    ranks: int

    @property
    def label(self) -> str:
        return f"{self.kernel.upper()} {self.npb_class} on {self.ranks}"

    @property
    def calibrated(self) -> bool:
        return self.ranks <= MOST_CALIBRATED and self.npb_class in "ABC"

    def run(self, **settings: Any) -> RunRequest:
        """The run with Open MPI and TAU, on packed nodes."""
        unprofiled = UNPROFILED if self.kernel == "is" else f"randlc,{UNPROFILED}"  # IS has a generator of its own
        own = {"class": self.npb_class, "call_overhead": TAU_WITHIN + TAU_AROUND, "unprofiled": unprofiled}
        slot = ONE_SOCKET if self.ranks <= MOST_ON_A_SOCKET else {}
        return RunRequest(f"npb-{self.kernel}", "tsubame3", self.ranks, own | OPEN_MPI | slot | settings)

    def spread(self) -> RunRequest:
        """The run in slots anywhere. There TAU was left to stop timing the short functions that are called often."""
        return self.run(mapping="slots.map", call_overhead=0)._replace(map_text=_in_random_slots(self.ranks))

    def profiled(self, **settings: Any) -> RunRequest:
        """The run of which there is a profile. Only BT's and SP's job logs say where it ran.

        The others had slots: FT's `evolve` streams as fast on 8 to 64 ranks as on 4, which no packed node could do.
        """
        return self.run(**({} if self.kernel in ("bt", "sp") else SLOTS), **settings)


def _in_random_slots(ranks: int) -> str:
    """A map of slots that are drawn from the whole machine. Of many slots, some share a node or a socket."""
    machine = load_machine("tsubame3")
    node = machine.node
    shape = machine.network.nodes, node.sockets, node.cores_per_socket // SLOT_CORES
    drawn = np.random.default_rng(0).choice(np.prod(shape), ranks // SLOT_CORES, replace=False)
    return "\n".join(
        f"{host} {socket * node.cores_per_socket + slot * SLOT_CORES + core}"
        for host, socket, slot in zip(*np.unravel_index(np.sort(drawn), shape), strict=True)
        for core in range(SLOT_CORES)
    )


def measured_times(name: str = "tsubame3_npb_time.csv") -> dict[Cell, float]:
    times = table(name).groupby(["benchmark", "class", "ranks"])["time_s"].median()
    return {Cell(kernel, npb_class, int(ranks)): float(time) for (kernel, npb_class, ranks), time in times.items()}
