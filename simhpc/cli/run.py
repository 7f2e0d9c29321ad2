from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.options import pairs
from simhpc.cli.output import duration, print_json, print_table, say, short, warn

if TYPE_CHECKING:
    from simhpc.studies.run import RunResult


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
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Simulate a workload, and print its time, profile and diagnosis."""
    from simhpc import store
    from simhpc.cli.progress import showing_progress
    from simhpc.formats.table import table_text
    from simhpc.studies.run import run

    if out:
        store.check_folder(out, overwrite)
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
            progress=progress,
        )
    for note in result.case.workload.notes:
        warn(note)
    if as_json:
        print_json(result.to_json())
    else:
        show(result, top)
    if out:
        record = store.Record("run", result.case.inputs(), result.to_json())
        store.save(out, record, {"functions.csv": table_text(result.functions)}, overwrite=overwrite)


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
            [row["name"], f"{100 * row['exclusive_s'] / total:.1f}", duration(row["exclusive_s"] / case.cores)]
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
