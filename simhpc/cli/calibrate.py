"""`simhpc calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import regions
from simhpc.cli.options import AllowPython, Json, Machine, Overwrite, pairs
from simhpc.cli.output import print_json, print_table, say, say_wrapped, warn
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
            help="Output of OSU, IMB, STREAM, HPC Challenge or lscpu, logs, profiles, tables, or folders.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The machine file to write.")] = None,
    within_node: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An input whose ranks all shared a node; repeat.")
    ] = None,
    nodes: Annotated[int | None, typer.Option(help="Of jobs that don't say; 1 puts each on one node.")] = None,
    ranks_per_node: Annotated[int | None, typer.Option(help="Of jobs that don't say; default: one a core.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A machine.PATH that you know, or a setting of the runs."),
    ] = None,
    workload: Annotated[str | None, typer.Option(help="The workload of the profiles, or of a table.")] = None,
    allow_python: AllowPython = False,
    fit: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="What runs set: machine, regions, or a setting of the workload; repeat."),
    ] = None,
    match: regions.Match = None,
    all_regions: regions.AllRegions = False,
    commands: Annotated[bool, typer.Option("--commands", help="Only print what to run on the cluster.")] = False,
    launcher: Annotated[str, typer.Option(help="For those commands: srun, mpirun or mpiexec.")] = "srun",
    residuals: Annotated[bool, typer.Option("--residuals", help="Show every point's error.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Fit a machine file to your cluster's benchmarks or runs; exit with 1 if none can match them."""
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
            fit=fit or None,
            match=pairs("--match", match),
            overwrite=overwrite,
            commands=commands,
            launcher=launcher,
            progress=progress,
        )
    for note in result.notes:
        warn(printable(note))
    if as_json:
        print_json(result.to_json())
    elif commands:
        say(result.commands.rstrip() or "# The inputs hold every measurement.")
    else:
        _show(result, residuals or len(result.residuals) <= MOST_RESIDUALS, all_regions)
        if not result.refused:
            say(printable(f"Wrote {out}; use it with --machine {out}." if out else "Give --out FILE to keep it."))
    if result.refused:
        raise typer.Exit(1)


def _show(result: "Calibration", with_residuals: bool, all_regions: bool) -> None:
    say()
    if result.calibrated:
        constants = result.constants_as_text()
        print_table(list(constants), constants.to_numpy(), "lrrrl")
        say()
    regions.show_fitted(result.fitted, with_flags=not result.out)
    regions.show_profiles(result.profiles, all_regions)
    if with_residuals and len(result.residuals):
        points = []
        for row in result.residuals.itertuples():
            text = duration if row.unit == "s" else lambda rate: f"{rate / 1e9:.3g} GB/s"
            points.append((row.source, row.point, text(row.measured), text(row.simulated), f"{row.error_pct:+z.1f}%"))
        print_table(["residuals", "point", "measured", "simulated", "error"], points)
        say()
    sources = [
        (row.source, row.points, f"{row.median_error_pct:.1f}%", f"{row.worst_error_pct:+.0f}%", row.worst_point)
        for row in result.summary.itertuples()
    ]
    if sources:
        print_table(["input", "points", "median error", "largest", "at"], sources)
        say()
    if result.fitted and not result.calibrated:
        say("The machine's constants are as they were; --commands prints the benchmarks that would set them.")
    else:
        _show_undetermined(result)
    say(result.verdict)


def _show_undetermined(result: "Calibration") -> None:
    if result.undetermined:
        say("Not determined by these data, and left as they were:")
        for measurement in dict.fromkeys([*result.determined_by.values(), None]):
            if keys := [key for key in result.undetermined if result.determined_by.get(key) == measurement]:
                how = f"needs {measurement}" if measurement else "the inputs fit no other value clearly better"
                say_wrapped(f"{', '.join(keys)} ({how})", head="  - ")
        say()
    if result.commands and not result.refused:
        say(result.commands)
