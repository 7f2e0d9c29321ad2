from pathlib import Path
from typing import Annotated, Any

import typer

from simhpc.cli.options import Json, pairs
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
    tree: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Your own decision tree; repeat, highest rank first.")
    ] = None,
    threshold: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION=VALUE", help="Another limit, such as High_Idle=0.2.")
    ] = None,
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

    def label(row: dict[str, Any]) -> str:
        return f"{row['window']}" + (f", phase {row['phase']}" if len(result.phases) > 1 else "")

    if len(result.windows) > 1:
        rows = [one.row() for one in result.windows]
        names = sorted({name for row in rows for name in row["settings"]})
        print_table(
            ["window", *names, "ms/step", "busy", "idle", "overhead"],
            ([label(row), *(_shown(row["settings"].get(name), "g") for name in names), *_times(row)] for row in rows),
        )
    for phase in result.phases:
        step, busy, idle, overhead = _times(row := phase.row())
        pes = phase.diagnosis.summary.pes
        title = f"Window {label(row)}" if pes is None else f"{pes:,} PE{'s' * (pes > 1)}"
        say(
            "\n" * (len(result.windows) > 1)
            + f"{title}: {step} ms a step; {busy} busy, {idle} idle, {overhead} overhead"
        )
        for line in phase.diagnosis.lines():
            say(printable(line))


def _times(row: dict[str, Any]) -> list[str]:
    step = _shown(row["step_ms"], ",.0f" if (row["step_ms"] or 0) >= 1000 else ".3g")
    return [step, *(_shown(row[key], ".1%") for key in ("utilization", "idle", "overhead"))]


def _shown(value: float | None, style: str) -> str:
    return "?" if value is None else format(value, style)
