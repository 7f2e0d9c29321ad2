"""`simhpc record`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, warn


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="As you would run it, such as: mpirun -n 8 ./app"),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Keep the recording in this folder.")],
    size: Annotated[float | None, typer.Option(help="The size of the problem, as a label for `skeleton`.")] = None,
    mpicc: Annotated[
        str | None, typer.Option(metavar="PROGRAM", help="The C compiler of its MPI; by default the launcher's.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Record a real MPI program, for `run` to replay."""
    from simhpc.studies.record import NothingRecorded, record

    # The standard output is the program's, unless it is for the JSON.
    stdout = sys.__stderr__ if as_json else None
    try:
        result = record(words, out=out, size=size, mpicc=mpicc, overwrite=overwrite, stdout=stdout)
    except NothingRecorded as failure:
        warn(f"simhpc: {failure}")
        raise typer.Exit(failure.status or 2) from None
    for note in result.notes:
        warn(note)
    if as_json:
        print_json(result.to_json())
    else:
        warn(f"Recorded: {result.verdict}")
    raise typer.Exit(result.status)
