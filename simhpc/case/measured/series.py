"""Which measured runs form one scaling study. See docs/reference/own-runs.md."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from simhpc.case.measured import MeasuredRun

LAYOUT = ("ranks_per_node", "threads_per_rank", "spare_cores", "ppn")


def series_names(runs: Sequence[MeasuredRun]) -> list[str]:
    """The series of each run. Runs that differ only in size and layout share one, unless they compare layouts."""
    layouts: dict[str, list[MeasuredRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: -run.case.cores):
        layouts[run.series].append(run)
    studies: dict[str, list[list[MeasuredRun]]] = defaultdict(list)  # by all that is not layout
    for members in layouts.values():
        candidates = studies[members[0].described(leave_out=LAYOUT)]
        if joined := next((study for study in candidates if not _compare_layouts(study, members)), None):
            joined += members
        else:
            candidates.append(members)
    names: dict[str, str] = {}
    for candidates in studies.values():
        for study in candidates:
            differing = [key for key in LAYOUT if len({str(run.case.overrides.get(key)) for run in study}) > 1]
            if any(run.multicore for run in study):  # whose ppn is only its size
                differing.append("ppn")
            name = study[0].described(leave_out=differing)
            name = (
                study[0].series
                if name in names.values() or any(name == other[0].series for other in candidates)
                else name
            )
            names |= {run.series: name for run in study}
    return [names[run.series] for run in runs]


def _compare_layouts(some: Sequence[MeasuredRun], others: Sequence[MeasuredRun]) -> bool:
    """Whether two of them are jobs of one size. Within one node, it is the cores in use that give the size."""

    def sizes(runs: Sequence[MeasuredRun]) -> set[tuple[int, int, int]]:
        return {(job.pes, job.nodes, job.occupied_cores) for job in (run.case.allocation for run in runs)}

    return any(
        pes == other_pes or cores == other_cores or nodes == other_nodes > 1
        for (pes, nodes, cores), (other_pes, other_nodes, other_cores) in product(sizes(some), sizes(others))
    )
