"""Write docs/validation.md and its plots from the studies.

python benchmarks/validation_page.py          runs them all
python benchmarks/validation_page.py DIR      takes what `simhpc validate --out DIR` saved

The text is in validation_page.md. A study that has no section there gets one with its own description.
"""

import sys
from pathlib import Path

import jinja2

from simhpc import validate
from simhpc.cli.progress import showing_progress
from simhpc.cli.validate import MOST_JOBS
from simhpc.report.validate import picture
from simhpc.results import folders
from simhpc.studies.workers import local_cores
from simhpc.validation.study import shown

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "validation.md"
PLOTS = PAGE.with_suffix("")

# These set no constant, but were looked at while the model was chosen. `simhpc validate` calls them held-out.
SEEN = {
    "micro-bgq-far",
    "micro-bgq-collectives",
    "micro-calibrate-latency",
    "micro-calibrate-csd3",
    "micro-calibrate-alaska",
    "micro-thomas-ring",
    "micro-csd3-sendrecv",
    "micro-csd3-alltoall",
    "micro-csd3-allgather",
    "micro-quartz-alltoall",
    "namd-scinet",
    "namd-scinet-choice",
    "npb-large",
    "npb-class-d",
    "npb-placement",
    "npb-guided",
    "paper-calls-simulated",
    "paper-misses-simulated",
}


def studies_of(arguments):
    if arguments:
        return folders.load(arguments[0]).result["studies"]
    with showing_progress() as progress:
        return validate(jobs=min(local_cores(), MOST_JOBS), progress=progress).to_json()["studies"]


def with_role(study):
    return study | {"role": "seen"} if study["name"] in SEEN else study


def write(studies):
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(HERE), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["pct"] = lambda value: "" if value is None else f"{value:,.1f}%"
    environment.filters["cell"] = lambda value: "" if value is None else shown(value)
    template = environment.get_template("validation_page.md")
    page = template.render(studies=studies, undescribed={study["name"]: study for study in studies})
    PAGE.write_text(page.rstrip() + "\n")
    PLOTS.mkdir(exist_ok=True)
    for old in PLOTS.glob("*.png"):
        old.unlink()
    for study in studies:
        if study["rows"]:
            (PLOTS / f"{study['name']}.png").write_bytes(picture(study))


if __name__ == "__main__":
    write([with_role(study) for study in studies_of(sys.argv[1:])])
