from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn
from simhpc.errors import InputError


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
        return

    predictions = result.predictions_as_text()
    print_table(list(predictions), predictions.to_numpy())
    say(f"\n{result.factors_as_text()}\n")
    runs = result.runs_as_text()
    print_table(list(runs), runs.to_numpy())
    say(f"\n{result.verdict}")
