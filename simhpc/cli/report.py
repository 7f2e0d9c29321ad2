"""`simhpc report`."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, say, say_wrapped


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="RESULT", help="What --out kept of run, sweep, steer, predict, fit or validate.")
    ],
    other: Annotated[
        Path | None, typer.Argument(metavar="[OTHER]", help="A second run, to show what differs from the first.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The page; by default in or beside the result.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Make a result into one HTML file that needs no network."""
    from simhpc.report import write_report

    path, answer = write_report(folder, other, out=out, overwrite=overwrite)
    if as_json:
        print_json({"report": str(path), "answer": answer, "bytes": path.stat().st_size})
    else:
        say_wrapped(answer)
        say(f"The page is {path}")
