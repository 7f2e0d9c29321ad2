"""Slurm's accounting, as `sacct` prints it: of its rows and fields, those that time a finished run."""

import re
from collections import Counter, defaultdict

from simhpc.columns import column_key
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells

_SIZES = ("NTasks", "NCPUS", "AllocCPUS", "NNodes", "AllocNodes", "ReqCPUS", "ReqNodes")
_JOB_FIELDS = ("JobID", "JobIDRaw", "JobName", "State")
# Fields that neither describe a run nor time it.
_BOOKKEEPING = re.compile(
    r"(ave|max|min|req|tres|alloc|consumed|cputime|timelimit|planned|resv|reservation|qos|wckey|submit|comment)\w*"
    r"|(total|user|system)cpu|jobid(raw)?|state|(derived)?exitcode|account|user|uid|group|gid|nodelist|start|end"
    r"|eligible|suspended|reserved|priority|reason|flags|workdir|layout|constraints|dbindex|associd|elapsedraw"
)
_OWN_STEPS = ("batch", "extern", "interactive")


def is_accounting(cells: Cells) -> bool:
    return bool(cells.find(*_JOB_FIELDS) and cells.find(*_SIZES))


def finished_runs(cells: Cells) -> Cells:
    """A row for each job that completed, or for each step where one allocation ran several sizes."""
    elapsed = cells.find("Elapsed", "ElapsedRaw")
    if not elapsed and cells.find("JobID") and cells.find("State"):
        raise InputError(
            f"{cells.source} is sacct's output without the times; "
            "run it again with --format=JobID,JobName,NNodes,NCPUS,Elapsed,State"
        )
    if not elapsed:
        return cells
    rows = _completed(cells, _runs(cells))
    columns = {
        name: cells.columns[name]
        for name in cells.names
        if not _BOOKKEEPING.fullmatch(column_key(name).replace("_", ""))
    }
    for alike in (("NTasks",), ("NCPUS", "AllocCPUS", "ReqCPUS"), ("NNodes", "AllocNodes", "ReqNodes")):
        columns = {name: column for name, column in columns.items() if name != cells.find(*alike)}
        if (name := cells.find(*alike)) and all(cells.columns[name][row] for row in rows):
            columns[name] = [_count(cell) for cell in cells.columns[name]]
    columns[elapsed] = cells.columns[elapsed]
    if name := cells.find("JobName"):
        columns[name] = _series_names(cells, name, rows)
    if name := cells.find("Partition"):
        queued = {(_size(cells, row), columns[name][row]) for row in rows}
        if len(queued) == len({size for size, _ in queued}):  # Often it is a job's size that decides its queue.
            del columns[name]
            if len({queue for _, queue in queued}) > 1:
                cells.warn("the jobs ran in several partitions, which are taken to have the same kind of node")
    return cells.only(rows, columns)


def _count(cell: str) -> str:
    """Older releases write 2,048 as 2K."""
    return str(int(cell[:-1]) * 1024) if re.fullmatch(r"[0-9]{1,6}K", cell) else cell


def _size(cells: Cells, row: int) -> tuple[str, ...]:
    return tuple(cells.columns[name][row] for field in _SIZES if (name := cells.find(field)))


def _runs(cells: Cells) -> list[int]:
    ids, names = (cells.find(*fields) for fields in (("JobID", "JobIDRaw"), ("JobName",)))
    jobs, steps = [], []
    for row in range(len(cells)):
        step = cells.columns[ids][row].partition(".")[2] if ids else ""
        if not step and not (names and not ids and cells.columns[names][row] in _OWN_STEPS):
            jobs.append(row)
        elif step.isdigit():
            steps.append(row)
    job_sizes, step_sizes = ({_size(cells, row) for row in rows} for rows in (jobs, steps))
    if len(job_sizes) < 2 <= len(step_sizes) or not jobs:
        cells.warn("the jobs don't differ in size, so their steps are taken as the runs")
        return steps
    return jobs


def _completed(cells: Cells, rows: list[int]) -> list[int]:
    if not (name := cells.find("State")):
        kept, others = rows, Counter[str]()
    else:
        states = {row: cells.columns[name][row].upper() for row in rows}
        kept = [row for row in rows if states[row].startswith("COMPL") and states[row] != "COMPLETING"]
        others = Counter(state.split(" ")[0].rstrip("+") or "without a state" for state in states.values())
        others -= Counter(states[row].rstrip("+") for row in kept)
    listed = ", ".join(f"{count} {state}" for state, count in others.most_common(5))
    if not kept:
        raise InputError(f"{cells.source} lists no job that completed" + (f" ({listed})" if listed else ""))
    if others:
        cells.warn(f"left out the jobs that did not complete: {listed}")
    return kept


def _series_names(cells: Cells, name: str, rows: list[int]) -> list[str]:
    """Where each size has a name of its own, as in cg_8 and cg_16, the numbers are left out."""
    names, sizes = list(cells.columns[name]), defaultdict(set)
    for row in rows:
        sizes[names[row]].add(_size(cells, row))
    if any(len(own) > 1 for own in sizes.values()):
        return names
    return [re.sub(r"[-_.]?\d+|\+$", "", each) for each in names]
