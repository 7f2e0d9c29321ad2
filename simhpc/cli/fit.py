"""`simhpc fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.output import print_table, saving_first, say, say_wrapped, warn
from simhpc.results.fits import (
    Json,
    ModelGroup,
    comparable_run,
    group_title,
    model_groups,
    next_run_sentence,
    scaling_sentence,
)
from simhpc.text import number, pairs

NAME_WIDTH = 44
MOST_TABLES = 3  # with more values of the labels, each gets one line
RIVALS = 3  # functions whose other formulas are listed


def command(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Tables, profiles, NPB's output, NAMD logs, or folders of them."),
    ],
    predict: Annotated[
        list[str] | None,
        typer.Option(metavar="POINT", help="Such as ranks=1024, ranks=1024,size=16 or class=D. May be repeated."),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, extrap, call-count or cache-miss.")] = "auto",
    model: Annotated[
        str | None, typer.Option(metavar="FORM", help='Fit a form of your own, such as "a + b/p" or "a/p + b log p".')
    ] = None,
    efficiency: Annotated[
        str, typer.Option(metavar="PERCENT", help="The least parallel efficiency at which scaling pays.")
    ] = "70",
    metric: Annotated[
        list[str] | None, typer.Option(help="Fit only this metric, and print its table. May be repeated.")
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Fit only these rows, such as class=B or ranks=8,16,32."),
    ] = None,
    parameters: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The parameter columns of a CSV file, if they are guessed wrongly."),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="Functions to print; 0 prints all, of every metric.")] = 10,
    measure: Annotated[str, typer.Option(help="Of repetitions: mean, median, minimum or maximum.")] = "mean",
    variant: Annotated[str, typer.Option(help="call-count: the paper's formulas as computed or printed.")] = "computed",
    modeler: Annotated[str, typer.Option(help="extrap: basic, refining or segmented.")] = "basic",
    negative_exponents: Annotated[
        bool, typer.Option("--negative-exponents", help="extrap: try falling terms.")
    ] = False,
    logarithms: Annotated[bool, typer.Option(help="extrap: try terms with logarithms.")] = True,
    poly_exponents: Annotated[
        str, typer.Option(metavar="LIST", help="extrap: try these powers, such as -1,1/2,1.")
    ] = "",
    log_exponents: Annotated[str, typer.Option(metavar="LIST", help="extrap: try these powers of log2.")] = "",
    retain_default_exponents: Annotated[
        bool, typer.Option("--retain-default-exponents", help="extrap: try the default terms beside the given ones.")
    ] = False,
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the measurements as Extra-P .txt or .json, or as .csv."),
    ] = None,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Fit scaling models to profiles of small runs, and predict what dominates a large one."""
    from simhpc.results.folders import paths_in
    from simhpc.results.outputs import check_outputs
    from simhpc.studies.fit import fit
    from simhpc.studies.fit.result import TABLES
    from simhpc.studies.fit.source import export_measurements, load_source

    check_outputs([*paths_in(out, TABLES), export], overwrite, inputs=inputs)
    rows: dict[str, Any] = {"metric": metric, "where": options.pairs("--where", where), "parameters": parameters}
    cautions: list[str] = []
    source = load_source(inputs, **rows)  # once, as the export may land in a folder that is read
    if export:
        cautions = export_measurements(source, export, overwrite)
        for caution in cautions:
            warn(f"warning: {caution}")
        warn(f"Wrote {export}")
        if not (predict or out or as_json):
            return
    result = fit(
        source,
        predict=predict,
        method=method,
        model=model,
        efficiency=efficiency,
        measure=measure,
        variant=variant,
        modeler=modeler,
        negative_exponents=negative_exponents,
        logarithms=logarithms,
        poly_exponents=poly_exponents,
        log_exponents=log_exponents,
        retain_default_exponents=retain_default_exponents,
        **rows,
    )
    every_metric = bool(metric) or not top
    with saving_first(result, out, overwrite, as_json, lambda: _print(result.to_json(), top, every_metric)) as lines:
        lines += [f"warning: {caution}" for caution in result.warnings if caution not in cautions]


def _short(callpath: str) -> str:
    """The end of a call path is what tells it from its neighbours."""
    if len(callpath) <= NAME_WIDTH:
        return callpath
    end = callpath[3 - NAME_WIDTH :]
    return "..." + end[max(end.find("->" if "->" in callpath else "/"), 0) :]


def _print(result: Json, top: int, every_metric: bool) -> None:
    """A table for the leading metric, and one line for each of the others."""
    groups, points = model_groups(result), result["points"]
    leading_metric = groups[0].models[0]["metric"]
    tables = [
        group
        for group in groups
        if len(_listed(group, top)) > 1 and (every_metric or group.models[0]["metric"] == leading_metric)
    ]
    if len(tables) > MOST_TABLES and not every_metric:
        tables = []
    others = [_listed(group, top) for group in groups if not any(group is table for table in tables)]

    printed = []
    if not tables or tables[0] is not groups[0]:
        say_wrapped(groups[0].verdict(points))
        say()
    for group in tables:
        say_wrapped(group.verdict(points))
        order = f"prediction at {pairs(points[-1])}" if points else "the largest run"
        say(f"\n{group_title(group.models[0])}, ranked by {order}")
        models = _listed(group, top)
        printed += _print_models(result, models, top or len(models), RIVALS if top else len(models), with_metric=False)
    if others:
        if any(len(models) > 1 for models in others):
            say(f"The leader of each {'other metric' if tables else 'metric'} (--metric NAME prints its table)\n")
        leaders = [models[0] for models in others]
        leading = sum(model["metric"] == leading_metric for model in leaders)
        most = len(leaders) if every_metric else max(top, leading)
        printed += _print_models(result, leaders, most, 0 if tables else RIVALS, with_metric=True)
    for sentence in [*map(scaling_sentence, result["scaling"][:MOST_TABLES]), next_run_sentence(result)]:
        if sentence:
            say_wrapped(sentence)
    if not points:
        say(f"Add --predict {','.join(f'{name}=VALUE' for name in result['parameters'])} for predictions.")
    elif any(map(_undecided, printed)):
        say("?  The data can't decide: the interval spans more than a factor of 4.")
    for sentence in result["reading"]:
        say_wrapped(sentence)


def _listed(group: ModelGroup, top: int) -> list[Json]:
    """Unless all are asked for, without series of zeros, such as the bytes that a function without messages sends."""
    if not top:
        return group.models
    return [model for model in group.models if any(model["measured"]["value"])] or group.models[:1]


def _undecided(model: Json) -> bool:
    return any(predicted["undecided"] for predicted in model["predictions"])


def _print_models(result: Json, models: list[Json], most: int, rivals: int, with_metric: bool) -> list[Json]:
    """Print the first `most` models, and return them. The first `rivals` get a note on their other formulas."""
    with_intervals = result["method"] == "auto"
    labels = ["metric", "function"] if with_metric else ["function"]
    runs = [comparable_run(result, model) for model in models[:most]]
    alike = all(point == runs[0][0] for point, _ in runs)
    headers = [*labels, "\n".join(["measured", *(pairs(runs[0][0]).split(", ") if alike else [])])]
    for point in result["points"]:
        headers.append("\n".join(["predicted", *pairs(point).split(", ")]))
        if with_intervals:
            headers.append("90% interval")
    rows = []
    footnotes: dict[str, int] = {}
    for index, (model, (run, measured)) in enumerate(zip(models, runs, strict=False)):
        row = [group_title(model)] if with_metric else []
        row += [_short(model["callpath"]), number(measured) + ("" if alike else f" at {pairs(run)}")]
        for predicted in model["predictions"]:
            row.append(number(predicted["value"]))
            if with_intervals:
                row.append(_interval(predicted))
        marks = [footnotes.setdefault(note, len(footnotes) + 1) for note in _notes(model, index < rivals)]
        rows.append([*row, model["formula"] + "".join(f" [{mark}]" for mark in marks)])
    print_table([*headers, "formula"], rows, align=("l" * len(labels)).ljust(len(headers), "r") + "l")
    for note, mark in footnotes.items():
        say(f"[{mark}] {note}")
    if len(models) > most:
        say(f"... and {len(models) - most} more (--top 0 prints all)")
    say()
    return models[:most]


def _interval(predicted: dict[str, Any]) -> str:
    ends = number(None) if predicted["low"] is None else f"{number(predicted['low'])} to {number(predicted['high'])}"
    return f"{ends} ?" if predicted["undecided"] else f"{ends}  "


def _notes(model: Json, with_rivals: bool) -> list[str]:
    notes = list(model["notes"])
    if any((predicted["value"] or 0) < 0 for predicted in model["predictions"]):
        notes.append("this model turns negative; that of plain `simhpc fit` never does")
    if with_rivals and model["alternatives"] and _undecided(model):
        notes.append(f"the data also allow {' or '.join(model['alternatives'])}")
    return notes
