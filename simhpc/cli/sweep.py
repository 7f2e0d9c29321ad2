"""`simhpc sweep`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import INTERRUPTED, print_json, print_table, say, say_wrapped, warn
from simhpc.cli.progress import showing_progress
from simhpc.results.namd import KEYWORDS
from simhpc.text import count, pairs

if TYPE_CHECKING:
    from simhpc.studies.sweep.result import SweepResult


def command(
    workload: Annotated[
        list[str], typer.Argument(help="One or more names from `simhpc list`, or files.", show_default=False)
    ],
    machine: Annotated[
        list[str], typer.Option("--machine", metavar="M1,M2", help="Names from `simhpc list`, or machine files.")
    ],
    cores: Annotated[
        list[str] | None, typer.Option(metavar="N1,N2", help="Counts of PEs or MPI ranks, such as 8,16,32.")
    ] = None,
    nodes: Annotated[
        list[str] | None, typer.Option(metavar="N1,N2", help="Counts of nodes to fill, in place of --cores.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=V1,V2", help="Values of a workload setting, or of machine.PATH."),
    ] = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    full: options.Full = False,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Write the table here. If stopped, the same command resumes."),
    ] = None,
    overwrite: options.Overwrite = False,
    workers: options.Workers = None,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="What local points may take together; by default 80% of free.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster, such as tcp://node1:8786.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Simulate every combination of workloads, machines, sizes and settings, for `fit` and `report`."""
    from simhpc.studies.sweep import FailedPoints, SweepInterrupted, sweep

    try:
        with showing_progress() as progress, warnings.catch_warnings():
            warnings.simplefilter("ignore", FailedPoints)  # printed below
            result = sweep(
                workload,
                machine=machine,
                cores=",".join(cores) if cores else None,
                nodes=",".join(nodes) if nodes else None,
                settings=options.pairs("--set", settings),
                steps=steps,
                seed=seed,
                shortcuts=not full,
                out=out,
                overwrite=overwrite,
                workers=workers,
                memory=memory,
                scheduler=scheduler,
                progress=progress,
            )
        code = 0 if result.complete else 1
    except SweepInterrupted as stop:
        result, code = stop.result, INTERRUPTED
    if as_json:
        print_json(result.to_json())
    elif result.measured:
        _show(result)
    for line in result.warnings:
        warn(line)
    if code:
        kept = f" They are kept in {result.kept_in}; the same command does the rest." if result.kept_in else ""
        warn(f"{'Stopped: ' if code == INTERRUPTED else ''}{result.verdict}{kept}")
    raise typer.Exit(code)


def _show(result: "SweepResult") -> None:
    plan, varied = result.plan, result.plan.varied
    fixed = pairs(
        {
            KEYWORDS.get(key, key.removeprefix("setting.")): values[0]
            for key, values in plan.axes.items()
            if key not in varied
        }
    )
    say(f"{plan.workload} on {plan.machine}, {fixed}" if fixed else f"{plan.workload} on {plan.machine}")
    if note := plan.calibration["note"]:
        say_wrapped(note)
    if plan.follows:
        say_wrapped(f"Derived from the constants that you set: {', '.join(plan.follows)}.")
    columns, rows = result.overview()
    print_table(columns, rows, align=("l" * len(varied)).ljust(len(columns), "r"))
    if len(plan.points) > len(rows):
        say(f"and {len(plan.points) - len(rows):,} more points; --out or --json gives all")
    say_wrapped(result.verdict if result.complete else f"Speed-up is over {result.baseline}, all else being equal.")
    if result.out:
        resumed = f", {result.resumed:,} of them from an earlier run" if result.resumed else ""
        say(f"Wrote {result.out}: {len(result.table):,} rows for {count(len(result.measured), 'point')}{resumed}.")
