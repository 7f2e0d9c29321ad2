"""`simhpc fit`."""

from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn

NAME_WIDTH = 44


def command(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="CSV, Extra-P, Score-P, Caliper or TAU files, or folders.")
    ],
    predict: Annotated[
        list[str] | None,
        typer.Option(metavar="POINT", help="Such as ranks=1024, ranks=1024,size=16 or class=D. May be repeated."),
    ] = None,
    method: Annotated[str, typer.Option(help="auto, extrap, call-count or cache-miss.")] = "auto",
    metric: Annotated[list[str] | None, typer.Option(help="Fit only this metric. May be repeated.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Fit only these rows, such as class=B or ranks=8,16,32."),
    ] = None,
    parameters: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The parameter columns of a CSV file, if they are guessed wrongly."),
    ] = None,
    top: Annotated[int, typer.Option(min=0, help="Functions to print for each metric; 0 prints all.")] = 10,
    measure: Annotated[str, typer.Option(help="Of repetitions: mean, median, minimum or maximum.")] = "mean",
    variant: Annotated[str, typer.Option(help="call-count: the paper's formulas as computed or printed.")] = "computed",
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
    from simhpc import store
    from simhpc.files import check_new
    from simhpc.studies.fit import export_measurements, fit

    if out:
        store.check_folder(out, overwrite, ["measurements.csv", "models.csv", "predictions.csv"])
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
        _print(result.to_json(), top)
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


def _print(result: dict[str, Any], top: int) -> None:
    points, intervals = result["points"], result["method"] == "auto"
    groups = groupby(result["models"], lambda model: (model["metric"], model["labels"]))
    for (metric, labels), group in groups:
        models = list(group)
        if top:  # such as the bytes that a function without messages sends
            models = [model for model in models if any(model["measured"]["value"])] or models[:1]
        shown = models[: top or None]
        title = f"{metric} ({_point(labels)})" if labels else metric
        say(f"{title}, ranked by {f'prediction at {_point(points[-1])}' if points else 'the largest run'}\n")
        headers = ["function", "largest run"]
        for point in points:
            headers += [_point(point).replace(", ", "\n"), *["90% interval"] * intervals]
        rows = []
        notes: dict[str, int] = {}
        for model in shown:
            marks = "".join(f" [{notes.setdefault(note, len(notes) + 1)}]" for note in _notes(model))
            row = [_short(model["callpath"]), _number(model["measured"]["value"][-1])]
            for at in model["predictions"]:
                interval = "-" if at["low"] is None else f"{_number(at['low'])} to {_number(at['high'])}"
                row += [_number(at["value"]), *[interval + (" ?" if at["undecided"] else "  ")] * intervals]
            rows.append([*row, model["formula"] + marks])
        print_table([*headers, "formula"], rows, align="l" + "r" * (len(headers) - 1) + "l")
        if len(shown) < len(models):
            say(f"... and {len(models) - len(shown)} more (--top 0 prints all)")
        for note, mark in notes.items():
            say(f"[{mark}] {note}")
        if points and intervals:
            _print_verdict(shown, models)
        say()
    if not points:
        say(f"Add --predict {','.join(f'{name}=VALUE' for name in result['parameters'])} for predictions.")
    elif any(at["undecided"] for model in result["models"] for at in model["predictions"]):
        say("?  The data can't decide: the interval spans more than a factor of 4. A run nearer the target helps most.")


def _notes(model: dict[str, Any]) -> list[str]:
    notes = list(model["notes"])
    if any(at["value"] is not None and at["value"] < 0 for at in model["predictions"]):
        notes.append("this model turns negative; --method auto never does")
    if model["alternatives"] and any(at["undecided"] for at in model["predictions"]):
        notes.append(f"the data also allow {' or '.join(model['alternatives'])}")
    return notes


def _print_verdict(shown: list[dict[str, Any]], models: list[dict[str, Any]]) -> None:
    leader = shown[0]["predictions"][-1]
    if len(models) < 2 or not leader["value"]:
        return
    rivals = [
        _short(model["callpath"]) for model in models[1:] if (model["predictions"][-1]["high"] or 0) > leader["low"]
    ]
    name = _short(shown[0]["callpath"])
    if not rivals:
        say(f"{name} is the largest: no other interval reaches its own.")
    else:
        more = f" and {len(rivals) - 3} more" if len(rivals) > 3 else ""
        say(f"The data can't decide which is largest: {name} leads, but overlaps with {', '.join(rivals[:3])}{more}.")
