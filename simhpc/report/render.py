"""A record as HTML. A page has no script, and its policy forbids every request."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from simhpc.errors import InputError
from simhpc.files import write_atomic
from simhpc.guard import guarding_inputs
from simhpc.report import compare, fit, predict, run, steer, validate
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
    return _render(record, _view(record), standalone=False)


@guarding_inputs()
def write_report(folder: str | Path, *, out: str | Path | None = None, overwrite: bool = False) -> Report:
    """Make the page of a result folder, by default as report.html in it."""
    record, source = folders.load(folder), folders.record_path(folder)
    path = Path(out) if out else source.with_name(folders.REPORT)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {path}: name a file that ends in .html")
    check_outputs([], overwrite, updated=[path])
    with folders.FORMAT.reading(source):
        view = _view(record)
        content = _render(record, view, standalone=True).encode()
    if not (path.is_file() and path.read_bytes() == content):
        write_atomic(path, content, overwrite=overwrite)
    return Report(path, view["answer"])


def _view(record: folders.ResultRecord) -> dict[str, Any]:
    return VIEWS[record.kind](record) | {"answer": VERDICTS[record.kind](record.result)}


def _render(record: folders.ResultRecord, view: dict[str, Any], standalone: bool) -> str:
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
    template = environment.get_template(f"{record.kind}.html")
    try:
        return template.render(view, **record._asdict(), standalone=standalone, mark=Markup(folders.REPORT_MARK))
    except jinja2.UndefinedError as error:
        raise KeyError(error.message) from error
