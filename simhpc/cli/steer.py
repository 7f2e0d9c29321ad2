import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.options import pairs
from simhpc.cli.output import print_json, say, warn
from simhpc.errors import InputError
from simhpc.text import duration, printable

if TYPE_CHECKING:
    from simhpc.pics import Diagnosis
    from simhpc.studies.steer.result import Refused, SteerResult, Tried

INTERRUPTED = 130  # the shell's status for Ctrl-C


def command(
    workload: options.Workload,
    machine: options.Machine,
    cores: options.Cores,
    settings: options.Settings = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Pin a control point.")] = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    full: options.Full = False,
    budget: Annotated[int | None, typer.Option(help="The most configurations to try.")] = None,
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
    write_config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a copy of the NAMD file with the best settings.")
    ] = None,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Let PICS search a workload's control points for the fastest settings."""
    from simhpc.apps.namd.inputs import check_config_target
    from simhpc.case.workload import load_workload
    from simhpc.cli.progress import showing_progress
    from simhpc.results import folders
    from simhpc.studies.steer import steer
    from simhpc.studies.steer.result import TABLE, namd_source
    from simhpc.studies.steer.space import starting_settings

    given, fixed = starting_settings(pairs("--set", settings), pairs("--fix", fix))
    loaded = load_workload(workload, given)
    for note in loaded.notes:
        warn(note)
    outputs = [path.resolve() for path in (state, write_config) if path]
    if out:
        folders.check_folder(out, overwrite, [TABLE])
        outputs += [(out / name).resolve() for name in ("", TABLE, folders.RECORD)]
    if len(set(outputs)) < len(outputs):
        raise InputError("--state, --write-config and --out would write the same file; give each a name of its own")
    if write_config:
        check_config_target(namd_source(loaded), write_config, overwrite)
        folders.check_file(write_config, overwrite)

    with showing_progress() as progress:
        result = steer(
            loaded,
            machine=machine,
            cores=cores,
            settings=given,
            fix=fixed,
            steps=steps,
            seed=seed,
            shortcuts=not full,
            budget=budget,
            strategy=pairs("--strategy", [one if "=" in one else f"*={one}" for one in strategy or ()]) or None,
            group_size=group_size,
            collection=collection,
            trees=tree,
            thresholds=pairs("--threshold", threshold),
            state=state,
            progress=progress,
            on_trial=lambda outcome: warn(_progress_line(outcome)),
        )
    if as_json:
        print_json(result.to_json())
    else:
        show(result)
    if out:
        result.save(out, overwrite=overwrite)
    if result.interrupted:
        rest = "the same command goes on from here" if state else "with --state FILE a search can be resumed"
        warn(f"Interrupted{f', so {write_config} was not written' if write_config else ''}; {rest}.")
        raise typer.Exit(INTERRUPTED)
    if write_config:
        for note in [f"wrote {write_config}", *result.write_config(write_config, overwrite=overwrite)]:
            warn(note)


def _progress_line(outcome: "Tried | Refused") -> str:
    from simhpc.studies.steer.result import Refused

    if isinstance(outcome, Refused):
        return f"refused {_settings(outcome.points)}"
    return (
        f"{'resumed' if outcome.resumed else 'measured'} {_settings(outcome.points)}: {_ms(outcome.step_ms)} ms a step"
    )


def show(result: "SteerResult") -> None:
    """A row of figures for each trial, with what was found and the next move in words below it."""
    from simhpc.studies.steer.result import Tried

    best, width = result.best, shutil.get_terminal_size((120, 24)).columns
    # A long name is broken at its last underscore, so that all of NAMD's points fit 80 columns.
    names = [printable(name).rpartition("_") for name in best.points]
    rows = [
        ["", *(head + joint for head, joint, _ in names), "ms a", "", "", "over-"],
        ["trial", *(tail for _, _, tail in names), "step", "busy", "idle", "head"],
    ]
    notes: list[list[tuple[str, str]]] = [[], []]
    for number, one in enumerate(result.outcomes, start=1):
        if isinstance(one, Tried):
            figures = [_ms(one.step_ms), *(f"{share:.0%}" for share in one.shares.values())]
            first = "found", _bearing(one.diagnosis, {point.effect for point in result.points})
        else:
            figures, first = ["", "", "", ""], ("refused", one.why)
        rows.append([f"{number}{' best' * (one is best)}", *map(_value, one.points.values()), *figures])
        notes.append([first, ("next", f"{one.move}: {one.reason}" if number < len(result.outcomes) else "")])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    say(f"{printable(result.title)}\n")
    for row, lines in zip(rows, notes, strict=True):
        say("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip())
        for label, text in lines:
            if text:
                _wrapped(f"    {label + ':':<6} ", text, width)
    say()
    _wrapped("Best: ", f"{_settings(best.points) or 'as fixed'}, at {_ms(best.step_ms)} ms a step", width)
    say(f"Saved: {result.saved:.1%} of the {_ms(result.trials[0].step_ms)} ms that it began with")
    count, live = len(result.outcomes), sum(not one.restarted for one in result.trials)
    trials = f"{count} trial{'s' * (count > 1)}{f' ({live} in flight)' * (live > 0)}"
    ending = f"after {trials} and {duration(result.total_s)} of simulated time"
    if result.interrupted:
        _wrapped("Interrupted ", ending, width)
    else:
        _wrapped("Converged " if result.converged else "Stopped ", f"{ending}: {result.outcomes[-1].reason}", width)


def _bearing(diagnosis: "Diagnosis", effects: set[str]) -> str:
    """The main conditions, and those behind advice that a control point can follow. The JSON has them all."""
    behind = {name for advice in diagnosis.solutions if advice.effect in effects for name in advice.because}
    names = {found.name for found in diagnosis.conditions}
    return ", ".join(found.name for found in diagnosis.conditions if found.name in behind or found.parent not in names)


def _wrapped(head: str, text: str, width: int) -> None:
    # Joined for the wrapping, so that no line ends in the middle of "0 -> 1".
    joined = printable(" ".join(text.split())).replace(" -> ", "\0->\0")
    indent = " " * len(head)
    wrapped = textwrap.fill(
        joined, max(width, 40), initial_indent=head, subsequent_indent=indent, break_on_hyphens=False
    )
    say(wrapped.replace("\0", " "))


def _ms(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:#.4g}"


def _value(value: Any) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else printable(value)


def _settings(points: dict[str, Any]) -> str:
    return " ".join(f"{printable(name)}={_value(value)}" for name, value in points.items())
