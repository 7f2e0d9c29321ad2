from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli.options import AllowPython, Json, Machine, Overwrite, pairs
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.text import duration, printable


def command(
    machine: Machine,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Output of OSU, the Intel MPI Benchmarks or STREAM, folders of it, or a CSV of runs.",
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
    from simhpc.cli.progress import showing_progress
    from simhpc.studies.calibrate import calibrate
    from simhpc.studies.calibrate.result import shown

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

    if result.calibrated:
        say()
        print_table(
            ["constant", "was", "calibrated", "±", ""],
            (
                [one.key, shown(one.key, one.was), shown(one.key, one.value), one.spread, one.remark]
                for one in result.calibrated
            ),
            "lrrrl",
        )
    else:
        say("No constant was changed: no other value fits these data clearly better.")
    say()
    if residuals or len(result.residuals) <= 24:

        def amount(value: float, unit: str) -> str:
            return duration(value) if unit == "s" else f"{value / 1e9:.3g} GB/s"

        rows = (
            [row.source, row.point, amount(row.measured, row.unit), amount(row.simulated, row.unit), row.error_pct]
            for row in result.residuals.itertuples()
        )
        headers = ["residuals", "point", "measured", "simulated", "error"]
        print_table(headers, ([*row[:-1], f"{row[-1]:+.1f}%"] for row in rows))
        say()
    print_table(
        ["input", "points", "median error", "largest", "at"],
        (
            [row.source, row.points, f"{row.median_error_pct:.1f}%", f"{row.worst_error_pct:+.0f}%", row.worst_point]
            for row in result.summary.itertuples()
        ),
    )
    if result.undetermined:
        say("\nNot determined by these data, and left as they were:")
        tables: dict[str, list[str]] = {}
        for key in result.undetermined:
            tables.setdefault(key.split(".")[0], []).append(key.split(".", 1)[1])
        for table, names in tables.items():
            say(f"  {table}: {', '.join(names)}")
    say()
    say(printable(f"Wrote {out}; use it with --machine {out}." if out else "Give --out FILE to keep it."))
