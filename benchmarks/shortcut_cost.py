"""What it costs that shortcuts check themselves: the messages that a run simulates, with the checks and without.

python benchmarks/shortcut_cost.py
"""

import math
from unittest.mock import patch

import simhpc
from simhpc.apps.namd import run as namd
from simhpc.runtime import sampling
from simhpc.runtime.mpi import runner

KERNELS = "bt", "cg", "ep", "ft", "is", "lu", "mg", "sp"
CASES = [
    *((f"npb-{kernel}", "tsubame3", 256, {"class": "D"}) for kernel in KERNELS),
    *((f"npb-{kernel}", "bgq", 2048, {"class": "D"}) for kernel in ("cg", "ft", "mg")),
    ("apoa1", "archer2", 512, {}),
    ("apoa1", "bgq", 2048, {}),
    ("stmv", "bgq", 16_384, {}),
]


def main() -> None:
    print(f"{'case':28}{'messages':>12}{'times those unchecked':>24}{'change of total_s':>20}")
    for workload, machine, cores, settings in CASES:
        case = {"machine": machine, "cores": cores, "settings": settings, "explain": False}
        checked = simhpc.run(workload, **case).to_json()
        with (
            patch.object(sampling, "is_settled", return_value=True),
            patch.object(runner, "CUT_TOLERANCE", math.inf),
            patch.object(namd, "SURVEY_TOLERANCE", math.inf),
        ):
            unchecked = simhpc.run(workload, **case).to_json()
        messages, total_s = (checked[key] / unchecked[key] for key in ("simulated_messages", "total_s"))
        name = f"{workload} {machine} {cores}"
        print(f"{name:28}{checked['simulated_messages']:12,}{messages:24.2f}{total_s - 1:+20.1%}", flush=True)


if __name__ == "__main__":
    main()
