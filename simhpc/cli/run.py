"""`simhpc run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simhpc.cli import options
from simhpc.cli.explanation import show_call_tree, show_critical_path, show_losses, show_wait_states
from simhpc.cli.options import pairs
from simhpc.cli.output import print_table, saving_first, say, say_basis, say_wrapped, short, warn
from simhpc.cli.progress import showing_progress
from simhpc.errors import InputError
from simhpc.results.explanation import has_regions
from simhpc.results.verdicts import shortcut_verdict
from simhpc.results.what_if import EFFECTS, Row, set_options, speedup_text, what_if_verdict
from simhpc.text import count, duration, printable, setting

if TYPE_CHECKING:
    from simhpc.studies.run.result import RunResult

TIMELINE_PES = 16


def command(
    workload: options.Workload,
    machine: options.Machine,
    cores: options.Cores = None,
    nodes: options.Nodes = None,
    settings: options.Settings = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    engine: Annotated[str, typer.Option(help="fast, or simpy for the reference engine.")] = "fast",
    full: options.Full = False,
    explain: Annotated[bool, typer.Option(help="Find the critical path and, for MPI, why ranks wait.")] = True,
    what_if: Annotated[
        bool, typer.Option("--what-if", help="Rank the speed-ups from making each resource twice as good.")
    ] = False,
    workers: options.Workers = None,
    tree: options.Trees = None,
    threshold: options.Thresholds = None,
    top: Annotated[int, typer.Option(min=0, help="Functions and call paths to show; 0 shows all rows.")] = 20,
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
    from simhpc.results.folders import paths_in
    from simhpc.results.outputs import check_outputs
    from simhpc.studies.run import run
    from simhpc.studies.run.observe import SAMPLE
    from simhpc.studies.run.projections import summary_paths
    from simhpc.studies.run.result import TABLE, WHAT_IF_TABLE

    if pes is not None and not (timeline and pes.strip(" ,")):
        raise InputError("--pes chooses the PEs of a timeline, as in --timeline run.json --pes 0,1,8-15")
    if pics and pics.suffix.lower() != ".pics":
        raise InputError(f"--pics {pics}: end the name in .pics, by which `simhpc analyze` knows the format")
    tables = [TABLE, WHAT_IF_TABLE] if what_if else [TABLE]
    outputs = [*paths_in(out, tables), timeline, pics, *summary_paths(projections)]
    check_outputs(outputs, overwrite)
    with showing_progress() as progress:
        result = run(
            workload,
            machine=machine,
            cores=cores,
            nodes=nodes,
            settings=pairs("--set", settings),
            steps=steps,
            seed=seed,
            engine=engine,
            shortcuts=not full,
            trees=tree,
            thresholds=pairs("--threshold", threshold),
            traced=(pes or slice(TIMELINE_PES)) if timeline else (),
            sample=SAMPLE if out else 0,
            explain=explain,
            what_if=what_if,
            workers=workers,
            progress=progress,
        )
    for note in result.case.workload.notes:
        warn(note)
    with saving_first(result, out, overwrite, as_json, lambda: _show(result, top, bool(tree or threshold))) as lines:
        lines += _write(result, timeline, pics, projections, overwrite)


def _write(
    result: "RunResult", timeline: Path | None, pics: Path | None, projections: Path | None, overwrite: bool
) -> list[str]:
    """Returns a line for each file."""
    from simhpc.studies.run.timeline import timeline_is_cut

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
        _, pes, steps = result.write_projections(projections, overwrite=overwrite)
        which = f"a sample of {pes:,} of the {result.case.cores:,}" if pes < result.case.cores else f"all {pes:,}"
        lines.append(f"Wrote summaries of {which} PEs; read them with: simhpc analyze {projections} --steps {steps}")
    return lines


def _show(result: "RunResult", top: int, own_trees: bool) -> None:
    from simhpc.case.basis import basis
    from simhpc.results.verdicts import busiest_sentence

    case, profile = result.case, result.profile
    say_wrapped(result.verdict)
    say_basis(basis(case))
    nodes = count(case.allocation.nodes, "node")
    if case.allocation.has_threads:
        nodes += f", on {count(case.allocation.occupied_cores, 'core')}"
    say(
        f"\n{nodes}; {duration(result.time_s)} for {count(profile.steps, 'step')}, "
        f"and {duration(result.total_s)} in all"
    )
    say(f"{result.utilization:.1%} busy, {result.idle:.1%} idle, {result.overhead:.1%} overhead")
    say_wrapped(busiest_sentence(result.usage.to_json()["busiest_resource"]))
    for key, value in profile.details.items():
        name = "ns/day" if key == "ns_per_day" else key.replace("_", " ")
        say(f"{name}: {f'{value:,}' if type(value) is int else setting(value)}")

    explanation = result.explanation
    if in_mpi_words := "losses" in explanation:
        show_losses(explanation)
        show_wait_states(explanation, everything=not top)
    if explanation:
        show_critical_path(explanation["critical_path"], everything=not top)
    if has_regions(call_tree := profile.call_rows):
        show_call_tree(call_tree, case.cores, top)
    _show_functions(result, top)
    if own_trees or not in_mpi_words:
        say("\nWhat PICS's trees find:" if in_mpi_words else "\nDiagnosis:")
        for line in result.diagnosis.lines():
            say(f"  {line}")
    if profile.shortcuts:
        say("\nShortcuts, which --full turns off:")
        for line in (*profile.shortcuts, shortcut_verdict(result.shortcut_error)):
            say_wrapped(line, head="  ")
    if result.what_if_rows is not None:
        _show_what_if(result.what_if_rows, result.what_if_notes)


def _show_functions(result: "RunResult", top: int) -> None:
    case, functions = result.case, result.function_rows
    levels = [f"{level}_misses" for level in case.machine.node.caches]
    total = sum(function["exclusive_s"] for function in functions) or 1.0
    one = "rank" if case.allocation.threads_per_rank > 1 else "core"
    say(f"\nFunctions, as means for one {one} over the whole run:")
    rows = []
    for function in functions[: top or None]:
        name, seconds = printable(function["name"]), function["exclusive_s"]
        counts = [short(function[column] / case.cores) for column in ("calls", "bytes_sent", *levels)]
        rows.append([name, f"{100 * seconds / total:.1f}", duration(seconds / case.cores), *counts])
    misses = [f"{level.upper()} misses" for level in case.machine.node.caches]
    print_table(["function", "%", "time", "calls", "bytes sent", *misses], rows)
    if 0 < top < len(functions):
        say(f"and {len(functions) - top} more; --top 0 shows all")


def _show_what_if(rows: list[Row], notes: Sequence[str]) -> None:
    say("\nWhat if one resource were twice as good:")
    table = []
    for row in rows:
        step, speedup = duration(row["step_ms"] / 1e3), speedup_text(row["speedup"], row["error"])
        table.append([row["resource"], row["change"], step, speedup, EFFECTS[row["effect"]]])
    print_table(["resource", "change", "step", "speed-up", "effect"], table, align="llrll")
    for line in (what_if_verdict(rows), *notes):
        say_wrapped(line)
    say("\nTo make a change yourself:")
    for row in rows:
        say(f"  {row['resource']}: {set_options(row)}")  # in one line, to be copied
