from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.errors import InputError
from simhpc.text import duration

if TYPE_CHECKING:
    from simhpc.studies.predict import PredictResult

QUANTITIES = {"time_s": "time", "step_s": "time of a step", "total_s": "total time"}


def command(
    table: Annotated[Path, typer.Argument(help="A CSV of measured runs: workload, machine, cores, settings, time_s.")],
    cores: Annotated[str, typer.Option(metavar="N,N,...", help="The PEs or MPI ranks to predict.")],
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the predicted runs only.")
    ] = None,
    workload: options.TableWorkload = None,
    machine: options.TableMachine = None,
    allow_python: options.AllowPython = False,
    as_json: options.Json = False,
) -> None:
    """Calibrate on a few measured runs, and simulate a larger one."""
    from simhpc.cli.progress import showing_progress
    from simhpc.studies.predict import predict

    counts = [count.strip() for count in cores.split(",")]
    if not all(count.isdecimal() and len(count) < 10 and not count.startswith("0") for count in counts):
        raise InputError(f"--cores {cores}: give whole numbers without thousands marks, as in 256,1024")
    with showing_progress() as progress:
        result = predict(
            table,
            cores=[int(count) for count in counts],
            settings=options.pairs("--set", settings),
            workload=workload,
            machine=machine,
            allow_python=allow_python,
            progress=progress,
        )
    for line in result.warnings:
        warn(f"warning: {line}")
    if as_json:
        print_json(result.to_json())
    else:
        _show(result)


def _show(result: "PredictResult") -> None:
    print_table(
        ["series", "cores", f"predicted\n{QUANTITIES[result.quantity]}", "90% interval", "before\ncalibrating", "fit"],
        (
            [
                row.series,
                f"{row.cores:,}",
                duration(row.value),
                f"{duration(row.low)} to {duration(row.high)}",
                duration(row.simulated),
                duration(row.fit) if row.fit > 0 else "",
            ]
            for row in result.predictions.itertuples()
        ),
    )
    say()
    for row in result.factors.itertuples():
        say(
            f"{row.workload} on {row.machine}, from {row.runs} run{'s' * (row.runs > 1)}: work takes {row.work:.2f} "
            f"times as long as simulated, and messages and waiting {row.rest:.2f} times."
        )
    say()
    print_table(
        ["series", "cores", "measured", "calibrated", "error"],
        (
            [
                row.series,
                f"{row.cores:,}",
                duration(row.measured),
                duration(row.calibrated),
                f"{row.calibrated / row.measured - 1:+.1%}",
            ]
            for row in result.runs.itertuples()
        ),
    )
