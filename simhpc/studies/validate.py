"""Compare simhpc with measurements: those that ship with it, or a table of the user's own."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.case import lower_keys
from simhpc.case.measured import MeasuredRun, Timings, compare_runs
from simhpc.case.measured.files import RunFiles, check_one_quantity, read_run_files, run_paths
from simhpc.case.measured.series import series_names
from simhpc.case.workload import AnyWorkload, load_workload
from simhpc.errors import InputError, unknown
from simhpc.formats.tables.write import table_text
from simhpc.guard import guarding_inputs
from simhpc.machine.description import PREFIX, Machine
from simhpc.results import folders
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies import by_region
from simhpc.studies.calibrate.workload import fit_workloads, to_fit, with_values
from simhpc.studies.result import StoredResult
from simhpc.text import count
from simhpc.validation.bench import Bench
from simhpc.validation.study import TOLERANCE_PCT, Row, Study, StudyResult, conduct, shipped_studies

DATA = Path("..", "shared", "data")
OWN = "own-runs"  # the study of a user's table
SUMMARY = "studies.csv"
_COLUMNS = (
    "name",
    "role",
    "points",
    "median_error_pct",
    "max_error_pct",
    "tolerance_pct",
    "baseline_error_pct",
    "passed",
    "skipped",
    "prediction",
    "p90_error_pct",
    "p90_tolerance_pct",
    "bias_pct",
)


@dataclass(frozen=True)
class ValidateResult(StoredResult):
    kind = "validate"

    findings: dict[str, StudyResult]  # by the study's name
    inputs: dict[str, Any]
    warnings: Sequence[str] = ()
    profiles: Sequence[dict[str, Any]] = ()  # each profiled run, by region
    fitted: Sequence[dict[str, Any]] = ()  # the values of each workload

    def __repr__(self) -> str:
        return f"<ValidateResult: {self.verdict}>"

    @property
    def failed(self) -> list[str]:
        return [name for name, finding in self.findings.items() if finding.verdict == "failed"]

    @property
    def studies(self) -> pd.DataFrame:
        """One row for each study. Its points are in `findings[name].table`."""
        return pd.DataFrame(self.to_json()["studies"], columns=_COLUMNS)

    @property
    def regions(self) -> pd.DataFrame:
        """A row for each profiled run and region."""
        return by_region.region_table(self.profiles)

    def to_json(self) -> dict[str, Any]:
        own = {"profiles": list(self.profiles), "fitted": list(self.fitted)} if self.profiles or self.fitted else {}
        return {"studies": [finding.to_json() for finding in self.findings.values()]} | own

    def record(self) -> folders.ResultRecord:
        return folders.ResultRecord(self.kind, self.inputs, self.to_json())

    def files(self) -> dict[str, str | bytes]:
        from simhpc.report.validate import picture  # Matplotlib takes time to import

        files: dict[str, str | bytes] = {SUMMARY: table_text(self.studies)}
        for name, finding in self.findings.items():
            if finding.rows:
                files |= {f"{name}.csv": table_text(finding.table), f"{name}.png": picture(finding.to_json())}
        return files | ({by_region.TABLE: table_text(self.regions)} if self.profiles else {})


def file_names(studies: Sequence[str]) -> list[str]:
    """What `save` may write."""
    regions = [by_region.TABLE] if OWN in studies else []
    return [SUMMARY, *regions, *(f"{name}.{suffix}" for name in studies for suffix in ("csv", "png"))]


def choose_studies(names: str | Sequence[str] = (), quick: bool = False) -> list[Study]:
    """A name is a study's own, or else its first words: "npb" stands for all that begin with "npb-"."""
    shipped, chosen = shipped_studies(), set()
    for name in [names] if isinstance(names, str) else names:
        key = name.strip().lower()
        found = {key} if key in shipped else {other for other in shipped if other.startswith(f"{key}-")}
        if not found:
            raise unknown("study", name, shipped)
        chosen |= found
    studies = [study for name, study in shipped.items() if name in chosen or not chosen]
    if quick:
        studies = [study for study in studies if study.quick]
    if not studies:
        raise InputError("none of these studies is in the quick part; leave out --quick")
    return studies


@guarding_inputs()
def validate(
    table: RunFiles | None = None,
    *,
    studies: str | Sequence[str] = (),
    quick: bool = False,
    data: str | Path | None = None,
    jobs: int = 1,
    settings: Mapping[str, Any] | None = None,
    workload: AnyWorkload | None = None,
    machine: str | Path | Machine | None = None,
    tolerance_pct: float | None = None,
    allow_python: bool = False,
    fit: str | Sequence[str] = (),
    match: Mapping[str, str] | None = None,
    progress: Progress = no_progress,
) -> ValidateResult:
    """Run the shipped `studies` (by default all, or the `quick` ones), or compare with a `table` of measured runs.

    `table` is a table of runs, a profile, a log of NAMD or NPB, or a list.
    `data` is the folder of other people's files; a study that needs one and lacks it is skipped. `jobs` counts
    worker processes. `settings` change fields of every machine, as "machine.PATH", and for a table
    the workloads' settings too. The options after that are a table's. `fit` names what is fitted to the runs first:
    "regions", or settings of the workload. `match` gives the workload's names for some regions of the profiles.
    """
    if table is not None:
        _refuse(
            {"--study": studies, "--quick": quick, "--data": data}, "is for the shipped studies; leave out the table"
        )
        if tolerance_pct is not None and not 0 < tolerance_pct < 1e6:
            raise InputError(f"--tolerance {tolerance_pct:g}: give a positive percentage, such as 15")
        workload = load_workload(workload) if callable(workload) else workload
        fitted = to_fit(fit, ())
        read = read_run_files(
            table, workload=workload, machine=machine, settings=settings, allow_python=allow_python, match=match
        )
        check_one_quantity(read)
        paths = run_paths(table)
        source = paths[0].name + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        result = _compare(read.runs, source, tolerance_pct or float(TOLERANCE_PCT), fitted, progress)
        return replace(result, warnings=[*read.warnings, *result.warnings])
    own = {"--workload": workload, "--machine": machine, "--tolerance": tolerance_pct, "--allow-python": allow_python}
    _refuse(own | {"--fit": fit, "--match": match}, "is for a table of your own runs; name that table")
    changes = lower_keys(settings)
    for key in changes:
        if not key.startswith(PREFIX):
            raise InputError(f"--set {key}: validate takes only fields of the machine, as {PREFIX}PATH=VALUE")
    if jobs < 1:
        raise InputError(f"--jobs {jobs}: give 1 or more")
    if data is not None and not Path(data).is_dir():
        raise InputError(f"--data {data} is not a folder")
    chosen = choose_studies(studies, quick)
    findings = {}
    with closing(Bench(Path(data or DATA), changes, jobs, progress)) as bench:
        for number, study in enumerate(chosen, start=1):
            bench.stage = f"{study.name} ({number} of {len(chosen)})"
            findings[study.name] = conduct(study, bench)
    inputs = {"studies": list(findings), "data": data and str(Path(data).resolve()), "settings": changes}
    return ValidateResult(findings, inputs)


def validate_again(inputs: dict[str, Any], progress: Progress = no_progress) -> ValidateResult:
    if "runs" in inputs:
        runs = [MeasuredRun.from_json(run) for run in inputs["runs"]]
        return _compare(runs, inputs["table"], inputs["tolerance_pct"], inputs.get("fit", []), progress)
    return validate(studies=inputs["studies"], data=inputs["data"], settings=inputs["settings"], progress=progress)


def _refuse(options: Mapping[str, Any], why: str) -> None:
    for name, value in options.items():
        if value:
            raise InputError(f"{name} {why}")


def _compare(
    runs: Sequence[MeasuredRun], name: str, tolerance_pct: float, fit: Sequence[str], progress: Progress
) -> ValidateResult:
    known: Timings = {}
    cold = compare_runs(runs, progress, known)
    fits = fit_workloads(runs, fit, progress, known)
    fitted = by_region.fitted_json({each.title: each for each in fits.values()})
    compared = compare_runs([with_values(run, fits[run.group].values) for run in runs], progress, known)
    named = list(zip(series_names(runs), compared, strict=True))
    smallest = dict(sorted(named, key=lambda pair: -pair[1].run.case.cores))
    rows = []
    for series, (run, timing, _) in named:
        first = smallest[series].run
        ideal = first.seconds * first.case.cores / run.case.cores if run.case.cores > first.case.cores else None
        rows.append(Row(count(run.case.cores, "core"), series, run.seconds, timing.seconds, ideal))
    study = Study(
        name=OWN,
        role="calibration" if fitted else "held-out",
        description="Your measured runs, to which the workload was fitted."
        if fitted
        else "Your measured runs. They are held out unless the machine or the workload was calibrated on them.",
        source=name,
        unit="s a step" if runs[0].quantity == "step_s" else "s",
        baseline="ideal strong scaling from each series' smallest run",
        tolerance_pct=tolerance_pct,
        only_median_decides=True,  # the limit is the user's, who may have a single run, or a stray one
        rows=lambda _: rows,
    )
    inputs = {"table": name, "tolerance_pct": tolerance_pct, "fit": list(fit), "runs": [run.to_json() for run in runs]}
    notes = [note for each in fits.values() for note in each.notes]
    profiles = by_region.profiles_json(compared, cold if fitted else ())
    return ValidateResult({OWN: conduct(study, Bench())}, inputs, notes, profiles, fitted)
