from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.options import pairs
from simhpc.cli.output import print_json, print_table, say, warn

if TYPE_CHECKING:
    from simhpc.studies.steer import SteerResult


def command(
    workload: options.Workload,
    machine: options.Machine,
    cores: options.Cores,
    settings: options.Settings = None,
    fix: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Pin a control point.")] = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    full: options.Full = False,
    budget: Annotated[int | None, typer.Option(help="The most configurations to try.")] = None,
    tree: options.Trees = None,
    threshold: options.Thresholds = None,
    out: options.OutFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Let PICS search a workload's control points for the fastest settings."""
    from simhpc import store
    from simhpc.cli.progress import showing_progress
    from simhpc.formats.table import table_text
    from simhpc.studies.steer import steer

    if out:
        store.check_folder(out, overwrite)
    with showing_progress() as progress:
        result = steer(
            workload,
            machine=machine,
            cores=cores,
            settings=pairs("--set", settings),
            fix=pairs("--fix", fix),
            steps=steps,
            seed=seed,
            shortcuts=not full,
            budget=budget,
            trees=tree,
            thresholds=pairs("--threshold", threshold),
            progress=progress,
            on_trial=lambda tried: warn(f"measured {_settings(tried.points)}: {tried.step_ms:.4g} ms a step"),
        )
    for note in result.case.workload.notes:
        warn(note)
    if as_json:
        print_json(result.to_json())
    else:
        show(result)
    if out:
        inputs = result.case.inputs() | {"fix": pairs("--fix", fix), "budget": budget}
        store.save(
            out,
            store.Record("steer", inputs, result.to_json()),
            {"history.csv": table_text(result.history)},
            overwrite=overwrite,
        )


def show(result: "SteerResult") -> None:
    case, best, names = result.case, result.best, list(result.best.points)
    say(f"{case.workload.name} on {case.machine.name}, {case.cores:,} cores")
    print_table(
        [
            "",
            *(name.replace("_", "\n") for name in names),
            "ms a\nstep",
            "busy",
            "idle",
            "over-\nhead",
            "conditions",
            "move",
        ],
        (
            [f"{number}{'*' * (one is best)}", *one.points.values(), f"{one.step_ms:.4g}"]
            + [f"{share:.0%}" for share in one.shares.values()]
            + [" ".join(found.name for found in one.diagnosis.conditions), one.move]
            for number, one in enumerate(result.trials, start=1)
        ),
        align="l" + "r" * (len(names) + 4) + "ll",
    )
    say(f"\nBest: {_settings(best.points) or 'as fixed'}, at {best.step_ms:.4g} ms a step")
    say(f"Saved: {result.saved:.1%} of the starting {result.trials[0].step_ms:.4g} ms")
    say(f"{'Converged' if result.converged else 'Stopped'}: {result.trials[-1].reason}")


def _settings(points: dict) -> str:
    return " ".join(f"{name}={value}" for name, value in points.items())
