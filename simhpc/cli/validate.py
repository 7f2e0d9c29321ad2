"""`simhpc validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options, regions
from simhpc.cli.output import print_json, print_table, saving_first, say, say_wrapped
from simhpc.cli.progress import showing_progress

if TYPE_CHECKING:
    from simhpc.studies.validate import ValidateResult
    from simhpc.validation.study import StudyResult

MOST_JOBS = 4


def command(
    table: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[RUN]...", help="Tables of runs, profiles, or logs; by default, the studies."),
    ] = None,
    study: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this study, or those that begin so; repeat.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Only the studies that take a few seconds.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the studies, and run none.")] = False,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Other people's measurements; by default ../shared/data.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="machine.PATH=VALUE, or a setting of your own runs."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(help=f"Processes; by default one a core, up to {MOST_JOBS}.")] = None,
    workload: options.TableWorkload = None,
    machine: options.TableMachine = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="PCT", help="Largest median error of a table that passes; by default 15.")
    ] = None,
    allow_python: options.AllowPython = False,
    fit: regions.Fit = None,
    match: regions.Match = None,
    all_regions: regions.AllRegions = False,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Compare simulated with measured; exit with 1 if a study fails."""
    from simhpc.results.folders import paths_in
    from simhpc.results.outputs import check_outputs
    from simhpc.studies.validate import OWN, choose_studies, file_names, validate
    from simhpc.studies.workers import local_cores

    chosen = choose_studies(study or (), quick)
    if listing:
        keys = ("name", "role", "prediction", "quick", "description")
        if as_json:
            print_json({"studies": [{key: getattr(one, key) for key in keys} for one in chosen]})
        else:
            rows = [(one.name, one.role, one.prediction, "yes" if one.quick else "", one.description) for one in chosen]
            print_table(keys, rows, "lllll")
        return
    names = [OWN] if table else [shipped.name for shipped in chosen]
    check_outputs(paths_in(out, file_names(names)), overwrite)
    with showing_progress() as progress:
        result = validate(
            table or None,
            studies=study or (),
            quick=quick,
            data=data,
            settings=options.pairs("--set", settings),
            jobs=min(local_cores(), MOST_JOBS) if jobs is None else jobs,
            workload=workload,
            machine=machine,
            tolerance_pct=tolerance,
            allow_python=allow_python,
            fit=fit or (),
            match=options.pairs("--match", match),
            progress=progress,
        )
    with saving_first(result, out, overwrite, as_json, lambda: _show(result, all_regions)) as lines:
        lines += [f"warning: {line}" for line in result.warnings]
    if result.failed:
        raise typer.Exit(1)


def _pct(value: float | None) -> str:
    return "" if value is None else f"{value:,.1f}%"


def _show(result: "ValidateResult", all_regions: bool) -> None:
    findings = list(result.findings.values())
    if len(findings) == 1 and findings[0].rows:
        _show_points(findings[0])
    regions.show_fitted(result.fitted)
    regions.show_profiles(result.profiles, all_regions)
    rows = []
    for finding in findings:
        study = finding.study
        errors = map(_pct, (finding.median_error_pct, finding.p90_error_pct, finding.max_error_pct))
        bias = "" if finding.bias_pct is None else f"{finding.bias_pct:+z,.1f}%"
        figures = [len(finding.rows) or "", *errors, bias, _pct(finding.baseline_error_pct)]
        rows.append([study.name, study.role, study.prediction, *figures, finding.verdict])
    headers = [
        "study",
        "role",
        "kind",
        "points",
        "median\nerror",
        "90th\npct.",
        "largest",
        "bias",
        "baseline",
        "result",
    ]
    print_table(headers, rows, "lllrrrrrrl")
    say()
    for finding in findings:
        if not finding.passed:
            say_wrapped(f"{finding.study.name} {finding.verdict}: {finding.skipped or '; '.join(finding.misses)}.")
        for doubt in finding.doubts:
            say_wrapped(f"Note on {finding.study.name}: {doubt}.")
    say_wrapped(result.verdict)
    if len(findings) > 1:
        say("--study NAME shows a study's points, and --out DIR keeps tables and plots.")


def _show_points(finding: "StudyResult") -> None:
    from simhpc.validation.study import shown

    study = finding.study
    unit = f" ({study.unit})" if study.unit else ""
    limits = f"{study.tolerance_pct:g}% for the median error"
    if not study.only_median_decides:
        limits += f", {study.p90_limit_pct:g}% for the 90th percentile"
    say(f"{study.description}\nSource: {study.source}\nBaseline: {study.baseline}\nTolerance: {limits}\n")
    rows = [
        [row.label, row.group, f"{row.measured:.4g}", f"{row.simulated:.4g}", f"{row.error_pct:+,.1f}%"]
        for row in finding.table.itertuples()
    ]
    print_table(["point", "group", f"measured{unit}", "simulated", "error"], rows, "llrrr")
    say()
    if finding.aside is not None:
        print_table(list(finding.aside), (list(map(shown, row)) for row in finding.aside.itertuples(index=False)))
        say()
