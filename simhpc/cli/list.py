"""`simhpc list`."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from simhpc.cli import options
from simhpc.cli.output import print_json, print_table, say, warn


def command(
    name: Annotated[str | None, typer.Argument(help="A machine or a workload, by name or as a file.")] = None,
    cores: Annotated[int, typer.Option(min=1, max=1 << 24, help="The PEs for which to show control points.")] = 1024,
    as_json: options.Json = False,
) -> None:
    """List the machines and workloads, or show what can be set in one."""
    from simhpc.studies.catalogue import catalogue, describe

    found = catalogue() if name is None else describe(name, cores)
    if as_json:
        print_json(found)
    elif name is None:
        machines = ([row["name"], f"{row['cores']:,}", row["description"]] for row in found["machines"])
        print_table(["machine", "cores", ""], machines, align="lrl")
        say()
        _table(["workload", ""], found["workloads"], "name", "description")
        say("\n`simhpc list NAME` shows what can be set in one.")
    else:
        say(": ".join(filter(None, [found["name"], found["description"]])))
        (_machine if found["kind"] == "machine" else _workload)(found)


def _table(headers: Sequence[str], rows: Sequence[dict[str, Any]], *keys: str) -> None:
    print_table(headers, ([row[key] for key in keys] for row in rows), align="l" * len(keys))


def _machine(machine: dict[str, Any]) -> None:
    say(f"{machine['nodes']:,} nodes, {machine['cores']:,} cores\n")
    _table(["key", "value", ""], machine["values"], "name", "text", "description")
    say("\nChange one with --set machine.KEY=VALUE, or in a file that extends this machine.")


def _workload(workload: dict[str, Any]) -> None:
    for note in workload["notes"]:
        warn(note)
    say()
    _table(["setting", "default", ""], workload["settings"], "name", "text", "description")
    say("\nChange one with --set KEY=VALUE.")
    if workload["control_points"]:
        say(f"\nWhat `simhpc steer` moves on {workload['cores']:,} cores:\n")
        _table(
            ["control point", "start", "values", "effect"],
            workload["control_points"],
            "name",
            "start",
            "text",
            "effect",
        )
    else:
        say("It has no control points for `simhpc steer`.")
