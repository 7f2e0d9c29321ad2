"""The measured NPB runs on TSUBAME3, and where their ranks ran."""

from typing import Any, NamedTuple

from simhpc.validation.bench import RunRequest, table

SOURCE = "Arima et al., IPSJ 2021-HPC-178 No. 19, and github.com/arima0714/Lab00"
KERNELS = "bt", "cg", "ep", "ft", "is", "lu", "mg", "sp"
MOST_CALIBRATED = 16  # ranks
# Jobs of up to 8 ranks had a slot of 4 cores or half a node, which lie on one socket.
MOST_ON_A_SOCKET = 8
ONE_SOCKET = {"machine.node.sockets": 1}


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
        """The run on packed nodes, which is what `simhpc run` does by default."""
        slot = ONE_SOCKET if self.ranks <= MOST_ON_A_SOCKET else {}
        return RunRequest(f"npb-{self.kernel}", "tsubame3", self.ranks, {"class": self.npb_class, **slot, **settings})

    def spread(self) -> RunRequest:
        """The run in slots of 4 cores, each taken to be on a node of its own whose other slots are idle."""
        return self.run(**ONE_SOCKET, ranks_per_node=4)


def measured_times(name: str = "tsubame3_npb_time.csv") -> dict[Cell, float]:
    times = table(name).groupby(["benchmark", "class", "ranks"])["time_s"].median()
    return {Cell(kernel, npb_class, int(ranks)): float(time) for (kernel, npb_class, ranks), time in times.items()}
