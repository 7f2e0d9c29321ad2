"""Running an MPI program: record it, plan it, simulate it segment by segment, and profile it.

Programs and traces (`replay/`) share `protocol.py` and `accounting.py`. See docs/reference/mpi.md.
"""

from collections.abc import Callable
from typing import Any

from simhpc.program.mpi import Comm, record
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.plan import ProgramPlan
from simhpc.runtime.mpi.runner import run_program
from simhpc.runtime.profile import Profile


def run_mpi(job: Job, mpi: Callable[[Comm, Any], object], settings: Any) -> Profile:
    job.check_fits(2 * job.pes, job.pes, shrink="")
    job.progress("recording", 0.0)
    if job.allocation.machine.mpi.onload:
        from simhpc.runtime.mpi.replay.program import run_unrolled  # Other machines start sooner without it.

        return run_unrolled(job, mpi, settings)
    program = record(mpi, settings, job.pes, job.steps, job.shortcuts, job.allocation.threads)
    plan = ProgramPlan(program, job)
    runner = run_program(job, plan)
    kept, ledger = runner.clocks.kept or runner.clocks.simulate([], job.progress), runner.clocks.ledger

    steps = program.steps or 1
    (time_s, error_s, _), whole = runner.elapsed(plan.is_measured), runner.elapsed(lambda section: True)
    main = [step for section in plan.sections if section.main for step in section.steps]
    own_error = sum(program.shortcuts.values())
    functions, call_tree = plan.tables(ledger.seconds)
    profile = Profile(
        time_s=time_s,
        total_s=max(whole.seconds, time_s),
        step_s=runner.elapsed(lambda section: section.main).seconds / steps if program.steps else time_s,
        steps=steps,
        simulated_steps=runner.simulated.get(main[0], steps) if main else steps,
        window=plan.with_memory_counts(ledger.window(time_s, steps)),
        function_rows=functions,
        call_rows=call_tree,
        graph=kept.segment.graph,
        outcome=kept.outcome,
        shortcuts=(*program.shortcuts, *plan.shortcuts, *runner.shortcuts.values()),
        error_s=error_s + own_error * time_s,
        total_error_s=whole.error_s + own_error * whole.seconds,
        resource_seconds=ledger.resource_seconds,
    )
    explainer = runner.clocks.explainer
    return explainer.explained(profile, job.shortcuts) if explainer else profile
