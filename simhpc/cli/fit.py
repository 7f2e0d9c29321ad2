"""`simhpc fit`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn

NAME_WIDTH = 44
TABLES = 3  # with more values of the labels, each gets one line
RIVALS = 3  # functions that are named beside the leader, or whose other formulas are listed

Model = dict[str, Any]


def command(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="CSV, Extra-P, Score-P, Caliper or TAU files, or folders.")
    ],
    predict: Annotated[
        list[str] | None,
        typer.Option(metavar="POINT", help="Such as ranks=1024, ranks=1024,size=16 or class=D. May be repeated."),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, extrap, call-count or cache-miss.")] = "auto",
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
    from simhpc.files import check_new
    from simhpc.results import folders
    from simhpc.studies.fit import export_measurements, fit

    if out:
        folders.check_folder(out, overwrite, ["measurements.csv", "models.csv", "predictions.csv"])
    rows: dict[str, Any] = {"metric": metric, "where": options.pairs("--where", where), "parameters": parameters}
    cautions: list[str] = []
    if export:
        check_new(export, overwrite)
        cautions = export_measurements(inputs, export, overwrite=overwrite, **rows)
        for caution in cautions:
            warn(f"warning: {caution}")
        warn(f"Wrote {export}")
        if not (predict or out or as_json):
            return
    result = fit(
        inputs,
        predict=predict,
        method=method,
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
    if out:
        result.save(out, overwrite=overwrite)
    if as_json:
        print_json(result.to_json())
    else:
        _print(result.to_json(), top, every_metric=bool(metric) or not top)
    for caution in result.warnings:
        if caution not in cautions:
            warn(f"warning: {caution}")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"


def _point(point: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items())


def _short(callpath: str) -> str:
    """The end of a call path is what tells it from its neighbours."""
    if len(callpath) <= NAME_WIDTH:
        return callpath
    end = callpath[3 - NAME_WIDTH :]
    return "..." + end[max(end.find("->" if "->" in callpath else "/"), 0) :]


def _title(model: Model) -> str:
    return f"{model['metric']} ({_point(model['labels'])})" if model["labels"] else model["metric"]


def _print(result: dict[str, Any], top: int, every_metric: bool) -> None:
    """A table for the leading metric, and one line for each of the others."""
    points, intervals = result["points"], result["method"] == "auto"
    groups = [list(group) for _, group in groupby(result["models"], _title)]
    if top:  # such as the bytes that a function without messages sends
        groups = [[model for model in group if any(model["measured"]["value"])] or group[:1] for group in groups]
    lead = groups[0][0]["metric"]
    tables = [group for group in groups if len(group) > 1 and (every_metric or group[0]["metric"] == lead)]
    if len(tables) > TABLES and not every_metric:
        tables = []
    others = [group[0] for group in groups if not any(group is table for table in tables)]
    printed = []
    for models in tables:
        say(f"{_title(models[0])}, ranked by {f'prediction at {_point(points[-1])}' if points else 'the largest run'}")
        if points and intervals and (verdict := _verdict(models)):
            say(verdict)
        say()
        printed += (shown := models[: top or None])
        _print_models(result, shown, with_metric=False, rivals=RIVALS if top else len(shown))
        if len(shown) < len(models):
            say(f"... and {len(models) - len(shown)} more (--top 0 prints all)")
        say()
    if others:
        if sum(map(len, groups)) > sum(map(len, tables)) + len(others):
            say(f"The leader of each {'other ' * bool(tables)}metric (--metric NAME prints its table)\n")
        leading = sum(model["metric"] == lead for model in others)
        printed += (shown := others[: None if every_metric else max(top, leading)])
        _print_models(result, shown, with_metric=True, rivals=RIVALS * (not tables))
        if len(shown) < len(others):
            say(f"... and {len(others) - len(shown)} more (--top 0 prints all)")
        say()
    if not points:
        say(f"Add --predict {','.join(f'{name}=VALUE' for name in result['parameters'])} for predictions.")
    elif any(at["undecided"] for model in printed for at in model["predictions"]):
        say("?  The data can't decide: the interval spans more than a factor of 4. A run nearer the target helps most.")


def _print_models(result: dict[str, Any], models: list[Model], with_metric: bool, rivals: int) -> None:
    intervals = result["method"] == "auto"
    headers = [*["metric"] * with_metric, "function", "largest run"]
    for point in result["points"]:
        headers += [_point(point).replace(", ", "\n"), *["90% interval"] * intervals]
    rows = []
    notes: dict[str, int] = {}
    for place, model in enumerate(models):
        marks = "".join(f" [{notes.setdefault(note, len(notes) + 1)}]" for note in _notes(model, place < rivals))
        row = [*[_title(model)] * with_metric, _short(model["callpath"]), _number(model["measured"]["value"][-1])]
        for at in model["predictions"]:
            interval = "-" if at["low"] is None else f"{_number(at['low'])} to {_number(at['high'])}"
            row += [_number(at["value"]), *[interval + (" ?" if at["undecided"] else "  ")] * intervals]
        rows.append([*row, model["formula"] + marks])
    print_table([*headers, "formula"], rows, align=("l" * (1 + with_metric)).ljust(len(headers), "r") + "l")
    for note, mark in notes.items():
        say(f"[{mark}] {note}")


def _notes(model: Model, rivals: bool) -> list[str]:
    notes = list(model["notes"])
    if any(at["value"] is not None and at["value"] < 0 for at in model["predictions"]):
        notes.append("this model turns negative; --method auto never does")
    if rivals and model["alternatives"] and any(at["undecided"] for at in model["predictions"]):
        notes.append(f"the data also allow {' or '.join(model['alternatives'])}")
    return notes


def _verdict(models: list[Model]) -> str:
    leader, name = models[0]["predictions"][-1], _short(models[0]["callpath"])
    if not leader["value"]:
        return ""
    rivals = [
        _short(model["callpath"]) for model in models[1:] if (model["predictions"][-1]["high"] or 0) > leader["low"]
    ]
    if not rivals:
        return f"{name} is the largest: no other interval reaches its own."
    more = f" and {len(rivals) - RIVALS} more" if len(rivals) > RIVALS else ""
    overlaps = f"its interval overlaps with {', '.join(rivals[:RIVALS])}{more}"
    return f"{name} leads, but the data can't decide which is largest:\n{overlaps}."
