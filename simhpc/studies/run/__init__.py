"""Simulate a workload once, and diagnose it."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from simhpc.case import Case, make_case
from simhpc.case.workload import AnyWorkload
from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.machine.description import Machine
from simhpc.pics import Tree, diagnose, load_trees
from simhpc.pics.metrics import summarize
from simhpc.pics.tree import Trees
from simhpc.results.namd import ns_per_day
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.run.changes import Changes, changes_of
from simhpc.studies.run.observe import SAMPLE, spread_pes
from simhpc.studies.run.result import RunResult
from simhpc.studies.run.timeline import parse_pes
from simhpc.studies.run.usage import usage_of
from simhpc.studies.workers import check_workers


@guarding_inputs()
def run(
    workload: AnyWorkload,
    *,
    machine: str | Path | Machine,
    cores: int | None = None,
    nodes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seed: int = 0,
    engine: str = "fast",
    shortcuts: bool = True,
    trees: Trees = None,
    thresholds: Mapping[str, float | str] | None = None,
    traced: str | slice | Sequence[int] = (),
    sample: int = SAMPLE,
    explain: bool = True,
    what_if: bool = False,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> RunResult:
    """Simulate `workload` on `cores` PEs or ranks of `machine`, or on so many full `nodes`.

    With neither, a NAMD log is simulated in its own layout.
    `settings` are the workload's own, those that place it, and machine fields as "machine.PATH". Without `shortcuts`,
    every iteration and message is simulated. `trees` and `thresholds` replace PICS's own. The tasks and messages of
    the `traced` PEs are logged for `write_timeline`, and those of a `sample` of PEs for the report.
    Unless `explain` is off, the result has the critical path, and for MPI the wait states and a diagnosis from those.
    With `what_if` the run is repeated with each resource twice as good, in `workers` processes as in `sweep`.
    """
    if workers is not None and not what_if:
        raise InputError("--workers is for the runs of --what-if; add that, or leave it out")
    check_workers(workers)
    case = make_case(workload, machine, cores, settings, steps, seed, shortcuts, engine, nodes=nodes)
    if what_if:
        pickle.dumps(replace(case))  # a function that can't be sent to a worker is refused before any long work
    pes = parse_pes(traced, case.cores)
    result = run_case(case, load_trees(trees, thresholds), pes, sample, progress, _logged(case), explain)
    return (
        with_what_if(result, changes_of(case, result.has_seconds, result.has_balancer), workers, progress)
        if what_if
        else result
    )


def with_what_if(result: RunResult, changes: Changes, workers: int | None, progress: Progress) -> RunResult:
    from simhpc.studies.run.what_if import try_changes  # The workers' pool takes time to import.

    rows, failures = try_changes(result.case, result.profile, changes, workers, progress)
    inputs = result.inputs | {"what_if": changes.model_dump()}
    return replace(result, inputs=inputs, what_if_rows=rows, what_if_notes=[*changes.notes, *failures])


def _logged(case: Case) -> dict[str, Any] | None:
    """What the workload's log measured, and where."""
    log = case.workload.log
    if not (log and log.step_s):
        return None
    speed = ns_per_day(log.step_s, log.settings.get("timestep") or case.resolved()["timestep"])
    where = {"cores": log.pes, "nodes": log.nodes, "ppn": log.ppn, "build": log.build}
    return {"step_ms": log.step_s * 1e3, "ns_per_day": speed, **where}


def run_case(
    case: Case,
    trees: Sequence[Tree],
    traced: Sequence[int] = (),
    sample: int = SAMPLE,
    progress: Progress = no_progress,
    measured: dict[str, Any] | None = None,
    explain: bool = True,
) -> RunResult:
    identity = case.identity()  # the workload's file may be edited while it runs
    sampled = spread_pes(case.cores, max(sample, 0))
    job = replace(case.job(progress, sorted({*traced, *sampled})), explains=explain)
    profile = case.simulate(job)
    usage = usage_of(profile, case.allocation)
    inputs = identity.model_dump() | {"imports": case.workload.app.imports, "trees": [tree.to_text() for tree in trees]}
    if measured:
        inputs["measured"] = measured
    diagnosis = diagnose(usage.added_to(summarize(profile.window)), trees=trees)
    return RunResult(
        case,
        profile,
        usage,
        diagnosis,
        job.simulated_messages,
        job.engine_wall_s,
        inputs,
        traced,
        sampled,
        job.has_seconds,
        job.has_balancer,
    )
