"""`simhpc rerun`."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.cli.progress import showing_progress


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="What --out kept of run, steer, predict, fit or validate.")
    ],
    workload: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own program, if the result is of one.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compute a result again from its record; exit with 1 if the numbers differ."""
    from simhpc.studies.rerun import rerun

    with showing_progress() as progress:
        again = rerun(folder, workload=workload, progress=progress)
    for line in again.warnings:
        warn(f"warning: {line}")
    if as_json:
        print_json(again.to_json())
    else:
        say(again.verdict)
        headers, rows = again.overview()
        if rows:
            print_table(headers, rows)
        if more := len(again.differences) - len(rows):
            say(f"and {more:,} more; --json lists all")
    raise typer.Exit(0 if again.same else 1)
