from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.options import pairs
from simhpc.cli.output import print_json, print_table, say, short, warn
from simhpc.errors import InputError
from simhpc.text import duration, printable

if TYPE_CHECKING:
    from simhpc.studies.run import RunResult

TIMELINE_PES = 16


def command(
    workload: options.Workload,
    machine: options.Machine,
    cores: options.Cores,
    settings: options.Settings = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    engine: Annotated[str, typer.Option(help="fast, or simpy for the reference engine.")] = "fast",
    full: options.Full = False,
    tree: options.Trees = None,
    threshold: options.Thresholds = None,
    top: Annotated[int, typer.Option(min=0, help="Functions to show; 0 shows all.")] = 20,
    out: options.OutFolder = None,
    timeline: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a timeline for Perfetto.")] = None,
    pes: Annotated[
        str | None, typer.Option(metavar="LIST", help="The timeline's PEs, such as 0,1,8-15; by default the first 16.")
    ] = None,
    pics: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the diagnosis as a .pics file.")] = None,
    projections: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write Projections summaries of up to 256 PEs.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Simulate a workload, and print its time, profile and diagnosis."""
    from simhpc.cli.progress import showing_progress
    from simhpc.studies.run import run
    from simhpc.studies.run.observe import SAMPLE

    if pes is not None and not (timeline and pes.strip(" ,")):
        raise InputError("--pes chooses the PEs of a timeline, as in --timeline run.json --pes 0,1,8-15")
    _check_outputs(out, timeline, pics, projections, overwrite)
    with showing_progress() as progress:
        result = run(
            workload,
            machine=machine,
            cores=cores,
            settings=pairs("--set", settings),
            steps=steps,
            seed=seed,
            engine=engine,
            shortcuts=not full,
            trees=tree,
            thresholds=pairs("--threshold", threshold),
            traced=(pes or range(min(cores, TIMELINE_PES))) if timeline else (),
            sample=SAMPLE if out else 0,
            progress=progress,
        )
    for note in result.case.workload.notes:
        warn(note)
    # Files come first, as a closed pipe ends the printing; and a file that fails must not cost the answer.
    try:
        if out:
            result.save(out, overwrite=overwrite)
        wrote = [f"Kept the result in {out}; `simhpc report` makes a page of it"] if out else []
        wrote += _write(result, timeline, pics, projections, overwrite)
    finally:
        if as_json:
            print_json(result.to_json())
        else:
            show(result, top)
    for line in wrote:
        warn(line)


def _check_outputs(
    out: Path | None, timeline: Path | None, pics: Path | None, projections: Path | None, overwrite: bool
) -> None:
    from simhpc.results import folders
    from simhpc.studies.run import TABLE
    from simhpc.studies.run.files import SUMMARY_NAME

    if pics and pics.suffix.lower() != ".pics":
        raise InputError(f"--pics {pics}: end the name in .pics, by which `simhpc analyze` knows the format")
    paths = [path for path in (timeline, pics) if path]
    if out:
        paths += [out / folders.RECORD, out / TABLE]
    if projections:
        paths += [projections / f"{SUMMARY_NAME}.{ending}" for ending in ("sum.sts", "pes.csv")]
        paths += projections.glob(f"{SUMMARY_NAME}.*.sum")
    for path in paths:
        folders.check_file(path, overwrite)
    resolved = [path.resolve() for path in paths]
    for path in resolved:
        if sum(other.is_relative_to(path) for other in resolved) > 1:
            raise InputError(f"{path} is named for two outputs; give each its own name")


def _write(
    result: "RunResult", timeline: Path | None, pics: Path | None, projections: Path | None, overwrite: bool
) -> list[str]:
    """Returns a line for each file."""
    from simhpc.studies.run.files import timeline_is_cut

    lines = []
    if timeline:
        result.write_timeline(timeline, overwrite=overwrite)
        lines.append(f"Wrote {timeline}; open it in Perfetto (ui.perfetto.dev)")
        if timeline_is_cut(result.profile):
            lines.append("warning: the timeline ends early, at a million tasks or messages; lower --steps or --pes")
    if pics:
        result.write_pics(pics, overwrite=overwrite)
        lines.append(f"Wrote {pics}")
    if projections:
        _, count, steps = result.write_projections(projections, overwrite=overwrite)
        which = f"a sample of {count:,} of the {result.case.cores:,}" if count < result.case.cores else f"all {count:,}"
        lines.append(f"Wrote summaries of {which} PEs; read them with: simhpc analyze {projections} --steps {steps}")
    return lines


def show(result: "RunResult", top: int) -> None:
    case, profile = result.case, result.profile
    nodes = case.allocation.nodes
    say(f"{case.workload.name} on {case.machine.name}, {case.cores:,} cores ({nodes:,} node{'s' * (nodes > 1)})")
    say(
        f"{duration(result.time_s)} for {profile.steps:,} step{'s' * (profile.steps != 1)}, "
        f"{duration(profile.step_s)} a step; {duration(result.total_s)} in all"
    )
    say(f"{result.utilization:.1%} busy, {result.idle:.1%} idle, {result.overhead:.1%} overhead")
    for key, value in profile.details.items():
        say(f"{key.replace('_', ' ')}: {_detail(value)}")

    functions = result.functions
    levels = [f"{level}_misses" for level in case.machine.node.caches]
    total = functions.exclusive_s.sum() or 1.0
    say("\nFunctions, as means for one core over the whole run:")
    print_table(
        ["function", "%", "time", "calls", "bytes sent", *(f"{name[:2].upper()} misses" for name in levels)],
        (
            [
                printable(row["name"]),
                f"{100 * row['exclusive_s'] / total:.1f}",
                duration(row["exclusive_s"] / case.cores),
            ]
            + [short(row[column] / case.cores) for column in ("calls", "bytes_sent", *levels)]
            for row in functions.head(top or len(functions)).to_dict("records")
        ),
    )
    if 0 < top < len(functions):
        say(f"and {len(functions) - top} more; --top 0 shows all")
    say("\nDiagnosis:")
    for line in result.diagnosis.lines():
        say(f"  {line}")
    if profile.shortcuts:
        say("\nShortcuts, which --full turns off:")
        for line in profile.shortcuts:
            say(f"  {line}")


def _detail(value: object) -> str:
    return (
        "x".join(map(str, value)) if isinstance(value, list) else f"{value:,}" if isinstance(value, int) else str(value)
    )
