"""`simhpc calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli.options import AllowPython, Json, Machine, Overwrite, pairs
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.cli.progress import showing_progress
from simhpc.text import duration, printable

if TYPE_CHECKING:
    from simhpc.studies.calibrate.result import Calibration

MOST_RESIDUALS = 24  # that are shown without --residuals


def command(
    machine: Machine,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Output of OSU, the Intel MPI Benchmarks or STREAM, NAMD logs, folders of those, or a CSV of runs.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The machine file to write.")] = None,
    within_node: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An input whose ranks all shared a node; repeat.")
    ] = None,
    nodes: Annotated[int | None, typer.Option(help="Nodes of the collectives; 1 puts every input on one.")] = None,
    ranks_per_node: Annotated[int | None, typer.Option(help="Of the collectives; default: one a core.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="machine.PATH=VALUE", help="A field that you know: written, and not fitted."),
    ] = None,
    workload: Annotated[str | None, typer.Option(help="The workload of a table that names none.")] = None,
    allow_python: AllowPython = False,
    residuals: Annotated[bool, typer.Option("--residuals", help="Show every point's error.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Fit a machine file to your cluster's benchmarks or runs."""
    from simhpc.studies.calibrate import calibrate

    with showing_progress() as progress:
        result = calibrate(
            inputs or [],
            machine=machine,
            out=out,
            settings=pairs("--set", settings),
            within_node=within_node or [],
            nodes=nodes,
            ranks_per_node=ranks_per_node,
            workload=workload,
            allow_python=allow_python,
            overwrite=overwrite,
            progress=progress,
        )
    for note in result.notes:
        warn(printable(note))
    if as_json:
        print_json(result.to_json())
        return
    _show(result, with_residuals=residuals or len(result.residuals) <= MOST_RESIDUALS)
    say(printable(f"Wrote {out}; use it with --machine {out}." if out else "Give --out FILE to keep it."))


def _show(result: "Calibration", with_residuals: bool) -> None:
    say()
    if result.calibrated:
        constants = result.constants_as_text()
        print_table(list(constants), constants.to_numpy(), "lrrrl")
        say()
    if with_residuals:
        points = []
        for row in result.residuals.itertuples():
            text = duration if row.unit == "s" else lambda rate: f"{rate / 1e9:.3g} GB/s"
            points.append((row.source, row.point, text(row.measured), text(row.simulated), f"{row.error_pct:+.1f}%"))
        print_table(["residuals", "point", "measured", "simulated", "error"], points)
        say()
    sources = [
        (row.source, row.points, f"{row.median_error_pct:.1f}%", f"{row.worst_error_pct:+.0f}%", row.worst_point)
        for row in result.summary.itertuples()
    ]
    print_table(["input", "points", "median error", "largest", "at"], sources)
    if result.undetermined:
        say("\nNot determined by these data, and left as they were:")
        keys = [key.split(".", 1) for key in result.undetermined]
        for table in dict.fromkeys(table for table, _ in keys):
            say(f"  {table}: {', '.join(name for owner, name in keys if owner == table)}")
    say(f"\n{result.verdict}")
