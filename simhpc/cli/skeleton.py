"""`simhpc skeleton`."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, say_wrapped, warn
from simhpc.cli.progress import showing_progress
from simhpc.text import percent

SHOWN = 12  # parts that are not exact


def command(
    recordings: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Recordings of one program, at several rank counts.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The Python workload to write.")],
    machine: Annotated[
        str, typer.Option("--machine", help="The machine on which the check compares times.")
    ] = "cluster",
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a workload for other rank counts from recordings, and check it."""
    from simhpc.studies.skeleton import skeleton

    with showing_progress() as progress:
        result = skeleton(recordings, out=out, machine=machine, overwrite=overwrite, progress=progress)
    for note in result.notes:
        warn(note)
    if as_json:
        return print_json(result.to_json())
    say_wrapped(result.verdict)
    if result.check.comparisons:
        say()
        print_table(*result.check.table())
    if result.check.failure:
        say_wrapped(f"Without that recording, the skeleton doesn't run there: {result.check.failure}")
    if result.check.no_replay:
        say_wrapped(f"The times are not compared, as the recording can't be replayed: {result.check.no_replay}")
    if result.parts:
        say()
        rows = [[own.site, percent(own.share), f"{own.treatment}: {own.reason}"] for own in result.parts[:SHOWN]]
        print_table(["not exact", "time", "how"], rows, align="lrl")
    if len(result.parts) > SHOWN:
        say(f"and {len(result.parts) - SHOWN:,} more places; --json lists all")
