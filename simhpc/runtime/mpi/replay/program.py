"""An MPI program on a machine with `mpi.onload`, where it is written out as a trace and replayed whole.

A program's own graph joins a wait, work and sends in one task, and so has no room for a message to come between them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.pics.window import Window
from simhpc.program.graph import PICOSECONDS
from simhpc.program.mpi import Comm, record
from simhpc.program.mpi.steps import Busy, Step
from simhpc.program.mpi_record import CallPath, InCall, Post, Wait
from simhpc.program.trace import Trace
from simhpc.program.trace.steps import Stretch, operation_count, unroll
from simhpc.runtime.job import Job, check_memory
from simhpc.runtime.mpi.accounting import IDLE
from simhpc.runtime.mpi.plan import ProgramPlan, ProgramSection
from simhpc.runtime.mpi.replay import Replay, replay_bytes
from simhpc.runtime.profile import Profile

BORDER = Wait(IDLE, [])  # between two sections; it has no operation


def run_unrolled(job: Job, mpi: Callable[[Comm, Any], object], settings: Any) -> Profile:
    job.shortcuts = False
    program = record(mpi, settings, job.pes, job.steps, job.shortcuts, job.allocation.threads)
    plan, steps = ProgramPlan(program, job), program.steps or 1
    run = _UnrolledRun(job, plan, steps)
    time_s = run.elapsed(plan.is_measured)
    seconds, window = run.account(time_s, steps)
    functions, call_tree = plan.tables(seconds)
    profile = Profile(
        time_s=time_s,
        total_s=run.elapsed(lambda section: True),
        step_s=run.elapsed(lambda section: section.main) / steps if program.steps else time_s,
        steps=steps,
        simulated_steps=steps,
        window=plan.with_memory_counts(window),
        function_rows=functions,
        call_rows=call_tree,
        graph=run.replay.graph,
        outcome=run.outcome,
    )
    return run.replay.explained(profile)


class _UnrolledRun:
    def __init__(self, job: Job, plan: ProgramPlan, main_steps: int) -> None:
        steps = [step for section in plan.sections for step in (*section.steps, BORDER)]
        if not (operations := operation_count(steps)):  # A trace can't be empty.
            steps.insert(0, Busy(IDLE, np.zeros(1, np.int32), 0.0))
        in_loop = operation_count([step for section in plan.sections if section.main for step in section.steps])

        def cure(share: float) -> str:
            fitting = int((0.9 * share * operations - (operations - in_loop)) * main_steps / in_loop) if in_loop else 0
            fewer = f"give --steps {fitting} or fewer" if fitting > 0 else "use fewer cores or a smaller problem"
            return f"{fewer}, or choose a machine without mpi.onload, where long runs are sampled"

        what = f"{job.allocation.machine.name} follows LogGOPS, which allows no shortcuts. Simulating every step"
        check_memory(replay_bytes(job, operations), what, cure)
        trace, self._steps = unroll(steps, job.pes, job.seed, plan.noise, plan.interruptions)
        rows = trace.operations
        self._plan, self._step_of_row = plan, rows["line"].copy()
        self._drawn = np.bincount(self._step_of_row, trace.work_seconds(), len(self._steps))
        self._section_of_row = np.cumsum([step is BORDER for step in self._steps])[self._step_of_row]
        measured = np.isin(self._section_of_row, self._chosen(plan.is_measured))
        self.replay = Replay(job, replace(self._with_names(trace), cold=plan.has_work), measured, self._pieces)
        self.outcome = self.replay.simulate()

        # When each rank comes to each border. The timetable knows no contention, so it is stretched to the run.
        assert self.replay.ends is not None
        self._clocks = np.zeros((len(plan.sections) + 1, job.pes))
        np.maximum.at(self._clocks, (self._section_of_row + 1, rows["rank"]), self.replay.ends)
        self._clocks = np.maximum.accumulate(self._clocks)
        if self._clocks.any():
            self._clocks *= self.outcome.end / PICOSECONDS / self._clocks.max()

    def _with_names(self, trace: Trace) -> Trace:
        """Give each operation the call path of its step, and the place in the program of a send or a receive."""
        places = [(step.line if isinstance(step, Post) else "").rpartition(", line ") for step in self._steps]
        paths = [_path(step) for step in self._steps]
        functions, function = np.unique([path[-1] for path in paths], return_inverse=True)
        files, file = np.unique([name or "the MPI library" for name, _, _ in places], return_inverse=True)
        line = np.array([int(number or 0) for _, _, number in places])
        for column, values in ("function", function), ("region", np.arange(len(paths))), ("file", file), ("line", line):
            trace.operations[column] = values[self._step_of_row]
        return replace(trace, functions=functions.tolist(), files=files.tolist(), regions=[path[:-1] for path in paths])

    def _pieces(self, row: int) -> list[Busy]:
        step = self._steps[self._step_of_row[row]]
        return [busy for busy in step.work if not busy.library] if isinstance(step, Stretch) else []

    def _chosen(self, chosen: Callable[[ProgramSection], bool]) -> NDArray[np.intp]:
        return np.flatnonzero([chosen(section) for section in self._plan.sections])

    def elapsed(self, chosen: Callable[[ProgramSection], bool]) -> float:
        """The most that any rank's timer shows from the first of the chosen sections to the end of the last."""
        numbers = self._chosen(chosen)
        return float((self._clocks[numbers[-1] + 1] - self._clocks[numbers[0]]).max())

    def account(self, time_s: float, steps: int) -> tuple[dict[CallPath, float], Window]:
        seconds, window = self.replay.account(time_s, steps)
        for step, drawn in zip(self._steps, self._drawn.tolist(), strict=True):
            if isinstance(step, Stretch) and drawn:  # All its time went to one function, but it may have several.
                seconds[_path(step)] -= drawn
                for busy in step.work:
                    seconds[busy.path] += drawn * _total(busy) / step.seconds.sum()
        return seconds, window


def _total(busy: Busy) -> float:
    return float(np.broadcast_to(busy.seconds, len(busy.ranks)).sum())


def _path(step: Step | Stretch) -> CallPath:
    if isinstance(step, Stretch):
        return max(step.work, key=_total).path
    return step.path if isinstance(step, InCall) else IDLE
