"""`simhpc record`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, warn
from simhpc.text import count

SHOWN = 20  # places of calls that can't be replayed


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
    # If simhpc is told to end, it first ends the command and removes its own files.
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        result = record(words, out=out, size=size, mpicc=mpicc, overwrite=overwrite, stdout=stdout)
    except NothingRecorded as failure:
        warn(f"simhpc: {failure}")
        raise typer.Exit(failure.status or 2) from None
    finally:
        signal.signal(signal.SIGTERM, handler)
    for note in result.notes:
        warn(note)
    if as_json:
        print_json(result.to_json())
    else:
        for row in result.unrepresented[:SHOWN]:
            warn(f"  {row['site']}: {count(row['calls'], 'call')}")
        if len(result.unrepresented) > SHOWN:
            warn(f"  and {len(result.unrepresented) - SHOWN:,} more places; --json lists all")
        warn(result.verdict)
    raise typer.Exit(result.status)
