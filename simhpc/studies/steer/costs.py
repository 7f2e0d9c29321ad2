"""What steering itself costs in simulated time."""

import numpy as np

from simhpc.case import Case
from simhpc.pics import RECORD_BYTES, Groups
from simhpc.program.objects import Chares, Program
from simhpc.runtime.charm import Runtime

DECISION_BYTES = 64


def decision_seconds(case: Case, groups: Groups) -> float:
    """The simulated time for which all PEs wait while records are merged and a decision comes back.

    Each measured group merges up its binary tree, and the groups' roots send their records straight to PE 0.
    """
    parents = np.maximum(groups.parents(), 0)

    def build(program: Program) -> None:
        agents = Chares("PICS", np.arange(groups.pes, dtype=np.int32))
        merge = program.entry(agents, "merge", owner=np.arange(groups.measured))
        resume = program.entry(agents, "resume")
        if groups.measured > 1:
            program.send(merge, merge, np.arange(1, groups.measured), parents[1:], nbytes=RECORD_BYTES)
        program.multicast(merge, resume, nbytes=DECISION_BYTES)

    return Runtime(case.job()).run(build, 1, timed=False).seconds
