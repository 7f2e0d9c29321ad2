"""`simhpc analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli.options import Json, Thresholds, Trees, pairs
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.text import printable


def command(
    file: Annotated[
        Path, typer.Argument(help="A .pics file, Projections summaries (NAME.sum.sts), or a CSV with a row per PE.")
    ],
    steps: Annotated[int | None, typer.Option(help="How many steps the summaries or the CSV cover.")] = None,
    window: Annotated[
        int | None, typer.Option(help="The analysis of a .pics file to explain; default: the last.")
    ] = None,
    tree: Trees = None,
    threshold: Thresholds = None,
    as_json: Json = False,
) -> None:
    """Diagnose measurements from a real run."""
    from simhpc.studies.analyze import analyze

    result = analyze(file, steps=steps, window=window, trees=tree, thresholds=pairs("--threshold", threshold))
    for note in result.notes:
        warn(printable(note))
    if as_json:
        print_json(result.to_json())
        return
    if len(result.windows) > 1:
        print_table(*result.overview())
    for phase in result.phases:
        if len(result.windows) > 1:
            say()
        for line in (result.verdict_on(phase), *phase.diagnosis.lines()):
            say(printable(line))
