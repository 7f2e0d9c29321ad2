"""`simhpc predict`."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.cli import options, regions
from simhpc.cli.output import print_table, saving_first, say, say_wrapped, warn
from simhpc.cli.progress import showing_progress
from simhpc.errors import InputError
from simhpc.results.plans import Json, Plan, Table, factor_sentences, plans, predict_verdict, settings_text
from simhpc.results.regions import predicted_rows
from simhpc.results.verdicts import launch_text


def command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="Profiles, logs of NAMD or NPB, or a table: workload, machine, cores, time_s."
        ),
    ],
    cores: Annotated[str | None, typer.Option(metavar="N,N,...", help="The PEs or MPI ranks to predict.")] = None,
    nodes: Annotated[str | None, typer.Option(metavar="N,N,...", help="The full nodes, in place of --cores.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of the predicted runs only.")
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Also find the best ppn and keywords of each size.")] = False,
    fix: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Keep this from being tuned.")] = None,
    efficiency: Annotated[
        str, typer.Option(metavar="PERCENT", help="The least parallel efficiency of the size to recommend.")
    ] = "70",
    jobs: Annotated[int | None, typer.Option(help="Processes that tune; by default one for each core.")] = None,
    workload: options.TableWorkload = None,
    machine: options.TableMachine = None,
    allow_python: options.AllowPython = False,
    measured_with: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting of the measured runs, and so of all.")
    ] = None,
    fit: regions.Fit = None,
    match: regions.Match = None,
    all_regions: regions.AllRegions = False,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Anchor on a few measured runs, predict larger ones, and recommend a size."""
    from simhpc.results.folders import paths_in
    from simhpc.results.outputs import check_outputs
    from simhpc.studies.predict import predict
    from simhpc.studies.predict.result import TABLES

    check_outputs(paths_in(out, TABLES), overwrite)
    with showing_progress() as progress:
        result = predict(
            files,
            cores=_counts("--cores", cores),
            nodes=_counts("--nodes", nodes),
            settings=options.pairs("--set", settings),
            tune=tune,
            fix=options.pairs("--fix", fix),
            efficiency=efficiency,
            jobs=jobs,
            workload=workload,
            machine=machine,
            allow_python=allow_python,
            measured_with=options.pairs("--measured-with", measured_with),
            fit=fit or None,
            match=options.pairs("--match", match),
            progress=progress,
        )
    for line in result.warnings:
        warn(f"warning: {line}")
    with saving_first(result, out, overwrite, as_json, lambda: _show(result.to_json(), all_regions)):
        pass


def _show(result: Json, all_regions: bool) -> None:
    verdict = predict_verdict(result)
    regions.show_fitted(result["fitted"])
    regions.show_profiles(result["profiles"], all_regions)
    for plan in plans(result):
        _show_plan(plan)
        if plan.advises and plan.recommendation != verdict:
            say_wrapped(plan.recommendation)
        say()
    for sentence in factor_sentences(result):
        say_wrapped(sentence)
    say(f"\n{verdict}")


def _show_plan(plan: Plan) -> None:
    say_wrapped(plan.series["name"])
    say_wrapped(plan.anchor)
    say()
    _print(plan.runs_table())
    say("\nUntuned:" if plan.tuned else "\nPredicted:")
    _print(plan.table())
    if by_region := predicted_rows(plan.rows, f"{plan.unit}s"):
        say("\nBy region:")
        print_table(list(by_region[0]), (list(row.values()) for row in by_region))
    if plan.tuned:
        say("\nTuned:")
        _print(plan.tuned_table())
    if others := plan.other_builds_table():
        say("\nTuned, with another build:")
        _print(others)
    if plan.launches:
        say()
    for row in plan.launches:
        say(f"For ppn={row['ppn']}: {launch_text(row)}")  # on one line, to be copied
    say()
    for sentence in [*plan.series["assumptions"], plan.rule]:
        say_wrapped(sentence)
    if plan.tuned and (choice := plan.choice) and settings_text(choice):
        say_wrapped(f"The settings of the recommended size are {settings_text(choice)}.")


def _print(table: Table) -> None:
    headings = list(dict.fromkeys(heading for row in table for heading in row))
    print_table(headings, ([row.get(heading, "") for heading in headings] for row in table), align="r" * len(headings))


def _counts(option: str, given: str | None) -> list[int] | None:
    if given is None:
        return None
    numbers = [text.strip() for text in given.split(",")]
    if not all(text.isdecimal() and len(text) < 10 and not text.startswith("0") for text in numbers):
        raise InputError(f"{option} {given}: give whole numbers without thousands marks, as in 256,1024")
    return [int(text) for text in numbers]
