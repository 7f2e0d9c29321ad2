"""`simhpc steer`."""

import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.options import pairs
from simhpc.cli.output import INTERRUPTED, saving_first, say, say_basis, say_wrapped, warn
from simhpc.cli.progress import showing_progress
from simhpc.results import namd
from simhpc.results.verdicts import launch_text
from simhpc.text import count, figure, printable

if TYPE_CHECKING:
    from simhpc.studies.steer.result import AnyTrial, MeasuredTrial, SteerResult


def command(
    workload: options.Workload,
    machine: options.Machine,
    cores: options.Cores = None,
    nodes: options.Nodes = None,
    settings: options.Settings = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Pin a control point.")] = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    full: options.Full = False,
    tuner: Annotated[
        str, typer.Option(metavar="NAME", help="Who decides: pics, random, tpe, or your own as FILE.py:NAME.")
    ] = "pics",
    budget: Annotated[int | None, typer.Option(help="The most trials; 40 by default for other tuners.")] = None,
    strategy: Annotated[
        list[str] | None,
        typer.Option(metavar="[POINT=]NAME", help="How points move, such as simple, bisearch or exhaustive."),
    ] = None,
    group_size: Annotated[int | None, typer.Option(help="Merge summaries in groups of this many PEs.")] = None,
    collection: Annotated[str, typer.Option(metavar="full|partial", help="Measure all groups, or the first.")] = "full",
    tree: options.Trees = None,
    threshold: options.Thresholds = None,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the search here after each trial, and resume it.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="Trials at a time; by default one a core, up to 4.")] = None,
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a copy of the NAMD file with the best settings.")
    ] = None,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Let PICS search a workload's control points for the fastest settings."""
    from simhpc.case import make_case
    from simhpc.case.workload import load_workload
    from simhpc.pics import TunerError
    from simhpc.results.folders import paths_in
    from simhpc.results.outputs import check_outputs
    from simhpc.studies.steer import steer
    from simhpc.studies.steer.namd_file import check_before_search
    from simhpc.studies.steer.result import TABLE, holds_interrupted_search
    from simhpc.studies.steer.space import starting_settings

    given, fixed = starting_settings(pairs("--set", settings), pairs("--fix", fix))
    loaded = load_workload(workload, given)
    new, updated = paths_in(out, [TABLE]), []
    case = make_case(loaded, machine, cores, given, steps, seed, not full, nodes=nodes)
    for note in case.workload.notes:
        warn(note)
    if out and holds_interrupted_search(out, case):
        new, updated = [], new
    check_outputs([*new, write_config], overwrite, updated=[*updated, state])
    strategies = pairs("--strategy", [text if "=" in text else f"*={text}" for text in strategy or ()]) or None
    if write_config:
        check_before_search(case, fixed, strategies)

    failure = None
    try:
        with showing_progress() as progress, redirect_stdout(sys.stderr):  # for whatever a user's tuner prints
            result = steer(
                loaded,
                machine=machine,
                cores=cores,
                nodes=nodes,
                settings=given,
                fix=fixed,
                steps=steps,
                seed=seed,
                shortcuts=not full,
                tuner=tuner,
                budget=budget,
                strategy=strategies,
                group_size=group_size,
                collection=collection,
                trees=tree,
                thresholds=pairs("--threshold", threshold),
                state=state,
                jobs=jobs,
                progress=progress,
                on_trial=lambda trial: warn(_progress_line(trial, namd.timestep_of(case.resolved()))),
            )
    except TunerError as error:
        if not error.result:
            raise
        result, failure = error.result, error
    for note in result.notes:
        warn(note)
    with saving_first(result, out, overwrite, as_json, lambda: _show(result)) as lines:
        if result.interrupted:
            unwritten = f", so {write_config} was not written" if write_config else ""
            again = "starts again, and with --state FILE it could be resumed"
            lines.append(f"Interrupted{unwritten}; the same command {'goes on from here' if state else again}.")
        elif write_config:
            lines += [f"wrote {write_config}", *result.write_config(write_config, overwrite=overwrite)]
    if failure:
        raise failure
    if result.interrupted:
        raise typer.Exit(INTERRUPTED)


def _progress_line(trial: "AnyTrial", timestep: float | None) -> str:
    from simhpc.studies.steer.result import RefusedTrial, StoppedTrial

    points = _settings(namd.worded(trial.points) if timestep else trial.points)
    if isinstance(trial, RefusedTrial):
        return f"refused {points}"
    if isinstance(trial, StoppedTrial):
        return f"stopped {points}: {trial.why}"
    return f"{'resumed' if trial.resumed else 'measured'} {points or 'the start'}: {_step(trial, timestep)}"


def _show(result: "SteerResult") -> None:
    """A row of figures for each trial, with what was found and the next move in words below it."""
    from simhpc.case.basis import basis
    from simhpc.case.launch import build_of
    from simhpc.studies.steer.result import MeasuredTrial, StoppedTrial

    timestep = namd.timestep_of(result.case.resolved())
    worded: Callable[[Mapping[str, Any]], dict[str, Any]] = namd.worded if timestep else dict
    # A long name is broken at its last underscore, so that all of NAMD's points fit 80 columns.
    names = [printable(name).rpartition("_") for name in worded(result.best.points)]
    rows = [
        ["", *(head + joint for head, joint, _ in names), "ms a", "", "", "over-"],
        ["trial", *(tail for _, _, tail in names), "step", "busy", "idle", "head"],
    ]
    if timestep:
        rows[0].insert(-3, "")
        rows[1].insert(-3, "ns/day")
    remarks: list[dict[str, str]] = [{}, {}]
    for index, trial in enumerate(result.outcomes, start=1):
        if isinstance(trial, MeasuredTrial):
            speed = [figure(namd.ns_per_day(trial.measured.step_s, timestep))] if timestep else []
            figures = [_ms(trial.step_ms), *speed, *(f"{share:.0%}" for share in trial.shares.values())]
            remarks.append({"found:": ", ".join(result.main_conditions(trial))})
        elif isinstance(trial, StoppedTrial):
            figures = [f"~{figure(trial.estimated_step_ms)}", *[""] * (4 if timestep else 3)]
            remarks.append({"stopped:": trial.why})
        else:
            figures = [""] * (5 if timestep else 4)
            remarks.append({"refused:": trial.why})
        if index < len(result.outcomes):
            remarks[-1]["next:"] = f"{namd.worded_move(trial.move) if timestep else trial.move}: {trial.reason}"
        label = f"{index} best" if trial is result.best else str(index)
        rows.append([label, *map(_value, worded(trial.points).values()), *figures])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    case = result.case
    nodes = f" on {count(case.size, 'node')}" if case.in_nodes else ""
    say(printable(case.title + nodes + ("" if result.tuner == "pics" else f", steered by {result.tuner}")))
    say_basis(basis(result.case))
    say()
    for row, row_remarks in zip(rows, remarks, strict=True):
        say("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip())
        for label, text in row_remarks.items():
            if text:
                say_wrapped(text, head=f"    {label:<6} ")
    say()
    _show_answer("Best: ", result.best, timestep)
    for trial in result.other_builds:
        _show_answer(f"Best {build_of(trial.case.allocation)}: ", trial, timestep)
    say_wrapped(result.ending)
    say_wrapped(result.verdict)


def _show_answer(head: str, trial: "MeasuredTrial", timestep: float | None) -> None:
    points = namd.described(trial.points) if timestep else _settings(trial.points)
    say_wrapped(f"{points or 'as fixed'}, at {_step(trial, timestep)}", head)
    if (answer := trial.answer()).get("flags") or ("ppn" in trial.points and "build" in answer):
        say(f"    launch: {launch_text(answer)}")  # on one line, to be copied


def _step(trial: "MeasuredTrial", timestep: float | None) -> str:
    speed = f" ({namd.speed(trial.measured.step_s, timestep)})" if timestep else ""
    return f"{_ms(trial.step_ms)} ms a step{speed}"


def _ms(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return printable(value)


def _settings(points: dict[str, Any]) -> str:
    return " ".join(f"{printable(name)}={_value(value)}" for name, value in points.items())
