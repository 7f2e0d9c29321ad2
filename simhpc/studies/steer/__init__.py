"""Let PICS steer a simulated workload to its fastest settings. See docs/reference/steering.md."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, with_config
from pydantic_core import to_jsonable_python

from simhpc.case import Case, make_case
from simhpc.case.workload import AnyWorkload
from simhpc.checking import flatten
from simhpc.errors import InputError
from simhpc.guard import guarding_inputs
from simhpc.machine.description import Machine
from simhpc.pics import ControlPoint, Decision, Groups, Tree, TunerError, load_trees
from simhpc.pics.points import plain
from simhpc.pics.protocol import MakeSearch
from simhpc.pics.tree import Trees
from simhpc.results.checkpoint import Checkpoint
from simhpc.results.documents import digest
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.steer.lookahead import Lookahead
from simhpc.studies.steer.result import MeasuredTrial, SteerResult
from simhpc.studies.steer.search import OnTrial, SteeringLoop, StoredTrial
from simhpc.studies.steer.space import Points, Space, Strategy, held_points, make_space, starting_settings
from simhpc.studies.steer.tuners import DEFAULT_BUDGET, PICS, NamedTuner, Replay, load_tuner
from simhpc.text import count


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class SteerOptions:
    """How a case is searched. A result's record holds these, so none of them may name a file."""

    fix: Points = field(default_factory=dict)
    group_size: int | None = None
    collection: str = "full"
    budget: int | None = None
    strategy: Strategy = None
    restarts: Sequence[int] = ()  # trials that start the program anew even if it could go on, as a resumed one did
    held: Sequence[str] = ()  # points that stay as they are, though the user didn't fix them
    points: Sequence[ControlPoint] = ()  # besides the workload's own
    tuner: str = PICS.name
    decisions: Sequence[Decision] = ()  # of any other tuner, for a rerun to make again


@guarding_inputs()
def steer(
    workload: AnyWorkload,
    *,
    machine: str | Path | Machine,
    cores: int | None = None,
    nodes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    fix: Mapping[str, Any] | None = None,
    points: Sequence[ControlPoint] = (),
    steps: int | None = None,
    seed: int = 0,
    shortcuts: bool = True,
    tuner: str | MakeSearch = PICS.name,
    budget: int | None = None,
    strategy: Strategy = None,
    group_size: int | None = None,
    collection: str = "full",
    trees: Trees = None,
    thresholds: Mapping[str, float | str] | None = None,
    state: str | Path | None = None,
    jobs: int | None = None,
    progress: Progress = no_progress,
    on_trial: OnTrial = lambda trial: None,
) -> SteerResult:
    """Search the workload's control points, from the values in `settings`, keeping those in `fix` as they are.

    Given `nodes`, a message-driven program also has the control point `ppn`. `points` adds others.
    `tuner` is "pics", "random", "tpe", "FILE.py:NAME", or a class that follows `simhpc.pics.protocol`.
    `budget` is the most trials, and `strategy` replaces that of every point, or of those named.
    Summaries are merged in groups of `group_size` PEs, and a "partial" `collection` measures only the first group.
    The file `state` is written after each trial, and resumed if it exists. Up to `jobs` trials are simulated at once,
    which never changes the result. The other arguments are those of `run`.

    A KeyboardInterrupt after the first trial ends the search early, and the result is `interrupted`. A tuner's
    mistake raises `TunerError`, whose `result` has the trials until then.
    """
    given, fixed = starting_settings(settings, fix, points)
    case = make_case(workload, machine, cores, given, steps, seed, shortcuts, nodes=nodes)
    named = load_tuner(tuner)
    if budget is None and named != PICS:
        budget = DEFAULT_BUDGET
    held = [name for name in held_points(case, strategy) if all(name != point.name for point in points)]
    options = SteerOptions(fixed, group_size, collection.lower(), budget, strategy, (), held, points, named.name)
    return steer_case(case, options, load_trees(trees, thresholds), state, progress, on_trial, named, jobs)


def steer_case(
    case: Case,
    options: SteerOptions,
    trees: Sequence[Tree],
    state: str | Path | None = None,
    progress: Progress = no_progress,
    on_trial: OnTrial = lambda trial: None,
    tuner: NamedTuner | None = None,
    jobs: int | None = None,
) -> SteerResult:
    """Without `tuner`, it is that of the `options`, as a record has them."""
    tuner = tuner or NamedTuner(options.tuner, Replay(options.decisions) if options.decisions else PICS.make)
    space = make_space(case, [*options.fix, *options.held], options.strategy, options.points)
    groups = Groups(case.cores, options.group_size, options.collection)
    if groups.collection == "partial" and options.group_size is None:
        raise InputError("partial collection measures the first group of PEs; give its size with --group-size")
    notes = []
    if case.allocation.thread_too_many:
        notes.append(
            f"ppn={case.placement.ppn} leaves no core for the communication thread. What that costs is not simulated, "
            "so prefer a smaller ppn that comes close."
        )
    checkpoint = _open_checkpoint(state, case, options.fix, groups) if state else None
    if checkpoint and checkpoint.outdated and not checkpoint.values:
        notes.append(
            f"{state} holds {count(checkpoint.outdated, 'trial')} from before simhpc or the workload changed. "
            "They stay in the file, but the search has simulated its trials again."
        )

    # A user's code may keep state in its modules, so it never runs twice at once.
    lookahead = Lookahead(1 if case.workload.app.script else jobs, groups)
    how = options.budget, groups, trees, checkpoint, options.restarts
    loop = SteeringLoop(space.by_build(), tuner, *how, progress, on_trial, lookahead)
    try:
        loop.finish()
    except (KeyboardInterrupt, TunerError) as error:
        if not any(isinstance(trial, MeasuredTrial) for trial in loop.outcomes):
            raise
        loop.cut_short()
        result = _result(space, loop, replace(options, budget=len(loop.outcomes)), notes, interrupted=True)
        if isinstance(error, KeyboardInterrupt):
            return result
        error.result = result
        raise
    return _result(space, loop, options, notes, interrupted=False)


def _result(
    space: Space, loop: SteeringLoop, options: SteerOptions, notes: list[str], interrupted: bool
) -> SteerResult:
    case, searches = space.case, [search for _, search in loop.searches]
    trials = {number: trial for number, trial in enumerate(loop.outcomes, start=1) if isinstance(trial, MeasuredTrial)}
    chosen = [trial for trial in trials.values() if any(trial.points == search.best for search in searches)]
    if loop.tuner != PICS:
        options = replace(options, decisions=[decision for search in searches for decision in search.decisions])
    options = replace(options, restarts=[number for number, trial in trials.items() if trial.restarted])
    how = {
        "trees": [tree.to_text() for tree in loop.trees],
        "options": to_jsonable_python(vars(options), fallback=plain),
    }
    return SteerResult(
        case=case,
        points=space.points,
        outcomes=tuple(loop.outcomes),
        best=min(chosen, key=lambda trial: trial.step_ms),
        chosen=tuple(chosen),
        tuner=loop.tuner.name,
        converged=loop.converged and not interrupted,
        untried=tuple(dict.fromkeys(name for search in searches for name in search.untried_ways)),
        interrupted=interrupted,
        decision_s=loop.decision_s(case),
        inputs=case.identity().model_dump() | how | {"imports": case.workload.app.imports, "interrupted": interrupted},
        notes=notes,
    )


def _open_checkpoint(path: str | Path, case: Case, fixed: Points, groups: Groups) -> Checkpoint[StoredTrial]:
    """Trees, strategies and the budget only choose among trials, so a search may resume with others."""
    check_outputs([], overwrite=False, updated=[path])
    measuring = {
        "--fix": ", ".join(sorted(fixed)) or "nothing",
        "--group-size": groups.size,
        "--collection": groups.collection,
    }
    identity = case.identity()
    facts = flatten(identity.facts()) | measuring
    given = {"machine.name", *case.overrides, *(f"settings.{key}" for key in case.overrides)}
    stated = [key for key in facts if key in given or not key.startswith(("machine.", "settings."))]
    case_digest, home = digest(identity.digest(), measuring), case.workload.app.home
    checkpoint = Checkpoint(path, "steering state", TypeAdapter(StoredTrial), case_digest, home, facts, stated)
    checkpoint.load()
    return checkpoint
