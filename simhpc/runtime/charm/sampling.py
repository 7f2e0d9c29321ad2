"""Which steps of a long run are simulated: one half of the sample warms up, and the other stands for the rest."""

import math
from collections.abc import Callable

import numpy as np

from simhpc.errors import InputError
from simhpc.program.objects import Program, StepSample
from simhpc.runtime.job import Job

WARM_UP_STEPS = 4  # at least
# A longer warm-up is better, so the sample grows while it has at most so many task instances, and by at most so much.
CHEAP_INSTANCES, MAX_GROWTH = 1_000_000, 100


def sampled_program(job: Job, build: Callable[[StepSample], Program], steps: int, period: int) -> Program:
    if steps < 1 or period < 1:
        raise InputError(f"steps and period must be at least 1, not {steps} and {period}")
    half = period * math.ceil(WARM_UP_STEPS / period) if job.shortcuts else steps
    program = build(_sample(job, steps, half))
    if steps > 2 * half and (growth := min(CHEAP_INSTANCES // program.graph.instances, MAX_GROWTH)) > 1:
        return build(_sample(job, steps, half * growth))
    return program


def _sample(job: Job, steps: int, half: int) -> StepSample:
    if steps <= 2 * half:
        job.check_fits(0, 0, steps)
        return StepSample(np.arange(steps), np.ones(steps))
    rounds, rest = divmod(steps - half, half)
    return StepSample(np.arange(2 * half), np.concatenate([np.ones(half), rounds + (np.arange(half) < rest)]))
