"""The arithmetic and the data of a cycle's loops. The counts are estimates for one element or node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc import Comm, Loop, Stream, Work
from simhpc.apps.lulesh.settings import Settings

CYCLE_BYTES = 900  # that a cycle touches for each element, with its temporary arrays
STATE_ARRAYS = 15  # the temporary arrays of a region's equation of state


class Kernels:
    def __init__(self, comm: Comm, settings: Settings, region_elements: NDArray[np.float64]) -> None:
        """`region_elements` has a row for each rank, and a column for each region."""
        self._comm, self._region_elements = comm, region_elements
        self._settings, size = settings, settings.problem_size
        self._working_set = CYCLE_BYTES * size**3
        elements, nodes, sweep = size**3, (size + 1) ** 3, self._sweep
        # An element has 8 corners. Their numbers take as much room as 4 values, and a vector at each as much as 24.
        self.clear_forces = sweep(nodes, writes=3)
        self.stress_terms = sweep(elements, flops=4, reads=3, writes=3)
        self.stress = sweep(elements, flops=440, reads=10, writes=4)
        self.volume_derivatives = sweep(elements, flops=580, reads=9, writes=49)
        self.hourglass_forces = sweep(elements, flops=850, divisions=2, reads=58, writes=3)
        self.corner_forces = sweep(elements, flops=24, reads=28, writes=27)
        self.move_nodes = sweep(nodes, flops=15, divisions=3, reads=10, writes=9)
        self.kinematics = sweep(elements, flops=700, divisions=4, reads=12, writes=6)
        self.strain_rates = sweep(elements, flops=6, divisions=1, reads=1, writes=4)
        self.velocity_gradients = sweep(elements, flops=260, divisions=10, reads=12, writes=6)
        self.viscosity = sweep(elements, flops=60, divisions=4, reads=14, writes=2)
        self.limit_volumes = sweep(elements, flops=4, reads=2, writes=1)
        self.store_state = sweep(elements, flops=6, divisions=2, reads=8, writes=4)
        self.update_volumes = sweep(elements, flops=2, reads=1, writes=1)
        self.constraints = sweep(elements, flops=10, divisions=3, reads=5)

    def run(self, work: Work, loops: int = 1, fresh: int = 0) -> None:
        """Work that is spread over so many threaded `loops`, each of which starts and joins the threads.

        It is the first to touch so many `fresh` values for each element, in arrays that each cycle allocates anew.
        """
        self._comm.compute(seconds=self._settings.loop_overhead, times=loops, serial=True)
        if fresh:  # The operating system clears their pages.
            self._comm.compute(self._sweep(self._settings.problem_size**3, writes=fresh))
        with self._comm.loop(loops):
            self._comm.compute(work, times=1 / loops)

    def add_forces(self, work: Work) -> None:
        """Threads can't add to the same node, so they store the force at each corner, and a second loop sums those."""
        self.run(work)
        with self._comm.where(self._comm.threads > 1):
            self.run(self.corner_forces, fresh=24)

    def gather_state(self, evaluations: Sequence[int]) -> Work:
        return self._by_region(evaluations, flops=10, divisions=2, arrays=STATE_ARRAYS)

    def energy(self, evaluations: Sequence[int]) -> Work:
        return self._by_region(evaluations, flops=75, divisions=7, arrays=3 * STATE_ARRAYS)

    def _sweep(self, items: int, flops: int = 0, divisions: int = 0, reads: int = 0, writes: int = 0) -> Work:
        """A loop that reads and writes so many values for each of its items."""
        arrays: dict[Any, int] = {"read": reads, "write": writes}
        return Work(
            flops=flops * items,
            divisions=divisions * items,
            accesses=[Stream(8 * items, mode=mode, arrays=count) for mode, count in arrays.items() if count],
            working_set=self._working_set,
            flop_share=self._settings.flop_share,
        )

    def _by_region(self, evaluations: Sequence[int], flops: int, divisions: int, arrays: int) -> Work:
        """Loops that pass over so many `arrays` of a region's own, each time that its state is evaluated."""
        evaluated = self._region_elements @ evaluations
        mean_region = self._region_elements.mean()
        one_pass = Stream(8 * mean_region, mode="update")
        return Work(
            flops=flops * evaluated,
            divisions=divisions * evaluated,
            accesses=[
                Loop([one_pass], times=arrays * evaluated / mean_region, working_set=8 * STATE_ARRAYS * mean_region)
            ],
            flop_share=self._settings.flop_share,
        )
