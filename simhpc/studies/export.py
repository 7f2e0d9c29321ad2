"""Write an MPI workload as a trace, so that another simulator can check an answer. See docs/reference/traces.md."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simhpc.case import Case, make_case
from simhpc.case.workload import AnyWorkload
from simhpc.errors import InputError, check_known
from simhpc.files import write_atomic
from simhpc.formats.traces import export_comment
from simhpc.formats.traces.goal.write import goal_text
from simhpc.formats.traces.simgrid.write import can_express, hosts_text, platform_text, trace_text
from simhpc.guard import guarding_inputs
from simhpc.machine.description import Machine
from simhpc.notebook import notebook_view
from simhpc.program.collectives.offload import is_offloaded
from simhpc.program.mpi_record import Align, Collective, MpiProgram, Region, Repeat, Strand, Timed, walk
from simhpc.program.trace import COLLECTIVE, SEND, Trace
from simhpc.program.trace.steps import operation_count, unroll
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.mpi.plan import ProgramPlan

FORMATS = ("goal", "simgrid")
MAX_OPERATIONS = 10_000_000  # so that the file stays within what the readers take
SIMGRID_FILES = ("trace.txt", "platform.xml", "hosts.txt")


@dataclass(frozen=True)
class ExportResult:
    format: str
    ranks: int
    operations: int
    messages: int  # without those of the collectives that stay whole
    collectives: int
    files: list[Path]  # the first is the one to replay
    command: str  # that replays it in the other simulator
    notes: list[str]

    def __repr__(self) -> str:
        return f"<ExportResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.verdict, lines=[self.command], notes=self.notes)

    @property
    def verdict(self) -> str:
        return f"{self.files[0]} has {self.operations:,} operations of {self.ranks:,} ranks."

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"files": [str(path) for path in self.files]}


@guarding_inputs()
def export(
    workload: AnyWorkload,
    *,
    machine: str | Path | Machine,
    cores: int | None = None,
    nodes: int | None = None,
    format: str,
    out: str | Path,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> ExportResult:
    """Write all of an MPI program, with its work as it takes on `machine`, in the `format` "goal" or "simgrid".

    For SimGrid, `out` is the index, and the trace, the platform and the hosts go in a folder beside it.
    """
    format = format.strip().lower()
    check_known("format", [format], FORMATS)
    files = [Path(out)]
    if format == "simgrid":
        files += [Path(f"{Path(out)}_files", name) for name in SIMGRID_FILES]
    check_outputs(files, overwrite)
    case = make_case(workload, machine, cores, settings, steps, seed, shortcuts=False, nodes=nodes)
    if not case.workload.app.mpi:
        raise InputError(f"{case.workload.name} is not an MPI program; only those, such as halo3d, can be exported")
    progress("recording", 0.0)
    trace, notes = _trace(case, format == "simgrid")
    progress("writing", 0.0)
    names = [shlex.quote(str(path)) for path in files]
    if format == "goal":
        texts = [goal_text(trace, export_comment(trace))]
        binary = shlex.quote(f"{files[0]}.bin")
        command = f"txt2bin -i {names[0]} -o {binary} && LogGOPSim -f {binary}"
    else:
        rate = case.machine.node.peak_rate
        platform = platform_text(case.allocation, rate, cold=trace.cold)
        actions = trace_text(trace, rate, export_comment(trace, rate))
        texts = [f"{files[1]}\n", actions, platform, hosts_text(case.allocation)]
        command = f"smpirun -np {case.cores} -platform {names[2]} -hostfile {names[3]} -replay {names[0]}"
    for path, text in reversed(list(zip(files, texts, strict=True))):  # the index comes last, when the rest is there
        write_atomic(path, text, overwrite=overwrite)
    counts = np.bincount(trace.operations["kind"], minlength=COLLECTIVE + 1).tolist()
    return ExportResult(
        format, case.cores, sum(counts), counts[SEND], counts[COLLECTIVE] // case.cores, files, command, notes
    )


def _trace(case: Case, for_simgrid: bool) -> tuple[Trace, list[str]]:
    """The program as a trace, and notes on it. Collectives become messages, unless SimGrid has a line for them."""

    def stays_whole(collective: Collective) -> bool:
        return for_simgrid and can_express(collective, case.cores)

    machine, program = case.machine, case.mpi_program()
    notes = list(case.workload.notes)
    if _align_by_barriers(program):
        notes.append("comm.align takes no time in a run; the trace has a barrier instead")
    in_software = machine.model_copy(update={"mpi": machine.mpi.model_copy(update={"offload": None})})
    job = replace(case.job(), allocation=replace(case.allocation, machine=in_software))
    plan = ProgramPlan(program, job, stays_whole)
    if (size := operation_count(plan.steps)) > MAX_OPERATIONS:
        fitting = (program.steps or 0) * MAX_OPERATIONS // size
        cure = f"--steps {fitting} or fewer" if fitting else "fewer cores or a smaller problem"
        raise InputError(f"this trace would have {size:,} operations, and the limit is {MAX_OPERATIONS:,}; use {cure}")
    if not size:
        raise InputError(f"{case.workload.name} neither works nor communicates, so there is nothing to export")
    trace, _ = unroll(plan.steps, case.cores, case.seed, plan.noise, plan.interruptions)

    if machine.mpi.async_progress:
        trace = trace.with_progress_cpu()
    if for_simgrid and trace.operations["strand"].any():
        trace = trace.in_sequence()
        notes.append(
            "SimGrid replays one call after another, so a waitany takes its requests in their given order, and a "
            "non-blocking collective sends its first messages at once and the others when it is waited for"
        )

    collectives = [visit.operation for visit in walk(program.main) if isinstance(visit.operation, Collective)]
    offloaded = {each.call for each in collectives if is_offloaded(each, case.allocation) and not stays_whole(each)}
    if offloaded:
        calls = " and ".join(sorted(offloaded))
        notes.append(f"{machine.name} does {calls} in its routers; the trace has messages instead")
    return replace(trace, cold=plan.has_work), notes


def _align_by_barriers(program: MpiProgram) -> bool:
    """Neither format lets ranks wait for each other without messages. Returns whether the program did that."""
    bodies = [
        visit.operation.body
        for visit in walk(program.main)
        if isinstance(visit.operation, Region | Repeat | Timed | Strand)
    ]
    aligns = [(body, place, each) for body in bodies for place, each in enumerate(body) if isinstance(each, Align)]
    for body, place, align in aligns:
        body[place] = Collective("MPI_Barrier", align.ranks[None, :], 0)
    return bool(aligns)
