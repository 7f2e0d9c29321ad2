"""A record as HTML. A page has no script, and its policy forbids every request."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.formats.sweep import is_sweep, read_sweep
from simhpc.guard import guarding_inputs
from simhpc.report import compare, fit, predict, run, steer, sweep, two_runs, validate
from simhpc.results import folders
from simhpc.results.namd import ns_per_day
from simhpc.results.outputs import check_outputs
from simhpc.results.verdicts import VERDICTS
from simhpc.text import count, duration, figure, number, pairs, percent, printable, rounded, size

VIEWS = {
    "run": run.view,
    "steer": steer.view,
    "fit": fit.view,
    "validate": validate.view,
    "predict": predict.view,
    "compare_tuners": compare.view,
}


class Report(NamedTuple):
    path: Path
    answer: str  # the sentence that the page leads with


def fragment(record: folders.ResultRecord) -> str:
    """The page's body, for a notebook. Its styles reach nothing else."""
    return _render(_view(record), standalone=False)


@guarding_inputs()
def write_report(
    folder: str | Path, other: str | Path | None = None, *, out: str | Path | None = None, overwrite: bool = False
) -> Report:
    """Make the page of a result folder or of a sweep's table, or of what differs between a run and an `other`.

    By default it is report.html in the folder, the table's name with .html, or A-vs-B.html in the current folder.
    """
    if other is not None:
        default, page = _two_runs_page(folder, other)
    elif is_sweep(folder):
        default, page = _sweep_page(Path(folder))
    else:
        default, page = _result_page(folder)
    path = Path(out) if out else default
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: name a file that ends in .html")
    check_outputs([], overwrite, updated=[path])
    content = page.html.encode()
    if not (path.is_file() and path.read_bytes() == content):
        write_atomic(path, content, overwrite=overwrite)
    return Report(path, page.answer)


class _Page(NamedTuple):
    html: str
    answer: str

    @classmethod
    def of(cls, view: dict[str, Any]) -> "_Page":
        return cls(_render(view, standalone=True), view["answer"])


def _result_page(folder: str | Path) -> tuple[Path, _Page]:
    record, source = folders.load(folder), folders.record_path(folder)
    with folders.FORMAT.reading(source):
        return source.with_name(folders.REPORT), _Page.of(_view(record))


def _sweep_page(table: Path) -> tuple[Path, _Page]:
    view = sweep.view(read_sweep(table)) | {"kind": "sweep", "command": "sweep", "version": ""}
    return table.with_suffix(".html"), _Page.of(view)


def _two_runs_page(*given: str | Path) -> tuple[Path, _Page]:
    places = [Path(os.path.abspath(folders.record_path(folder))).parent for folder in given]
    names = [place.name for place in places]
    if names[0] == names[1]:
        names = [f"{place.parent.name}-{place.name}" for place in places]
    runs = []
    for folder, letter, name in zip(given, "AB", names, strict=True):
        record = None if is_sweep(folder) else folders.load(folder)
        if not record or record.kind != "run":
            raise InputError(f"{folder} is no result of `run`, and only two runs can be compared; give it alone")
        with folders.FORMAT.reading(folders.record_path(folder)):
            runs.append(two_runs.compared_run(record, letter, name))
    view = two_runs.view(*runs) | {"kind": "two_runs", "command": "report", "version": ""}
    return Path(f"{names[0]}-vs-{names[1]}.html"), _Page.of(view)


def _view(record: folders.ResultRecord) -> dict[str, Any]:
    view = VIEWS[record.kind](record) | {"answer": VERDICTS[record.kind](record.result)}
    return view | record._asdict() | {"command": record.kind}


def _render(view: dict[str, Any], standalone: bool) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simhpc.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    spellings = count, duration, figure, ns_per_day, number, pairs, percent, rounded, size
    environment.filters |= {spell.__name__: spell for spell in spellings}
    template = environment.get_template(f"{view['kind']}.html")
    try:
        return template.render(view, standalone=standalone, mark=Markup(folders.REPORT_MARK))
    except jinja2.UndefinedError as error:
        raise KeyError(error.message) from error
