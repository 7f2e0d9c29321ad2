"""Options that several verbs share."""

from pathlib import Path
from typing import Annotated

import typer

from simhpc.errors import InputError

Workload = Annotated[
    str,
    typer.Argument(
        help="A name from `simhpc list`, a workload, NAMD, trace or Python file, or a recording.", show_default=False
    ),
]
Machine = Annotated[str, typer.Option("--machine", help="A name from `simhpc list`, or a machine file.")]
Cores = Annotated[int | None, typer.Option("--cores", help="PEs or MPI ranks.")]
Nodes = Annotated[int | None, typer.Option("--nodes", help="Nodes to fill, in place of --cores.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A workload setting, or machine.PATH=VALUE.")
]
Seed = Annotated[int, typer.Option("--seed", help="Seed of every random choice.")]
Steps = Annotated[int | None, typer.Option("--steps", help="Steps to time; by default the workload's own number.")]
Full = Annotated[bool, typer.Option("--full", help="Take no shortcuts: simulate every iteration and message.")]
Trees = Annotated[
    list[Path] | None,
    typer.Option("--tree", metavar="FILE", help="Your own decision tree; repeat, highest rank first."),
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option("--threshold", metavar="CONDITION=VALUE", help="Another limit, such as High_Idle=0.2."),
]
TableWorkload = Annotated[str | None, typer.Option("--workload", help="The workload of every run in the table.")]
TableMachine = Annotated[str | None, typer.Option("--machine", help="The machine of every measured run.")]
AllowPython = Annotated[bool, typer.Option("--allow-python", help="Run the Python workloads that the table names.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
OutFolder = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Keep the result in this folder.")]
Workers = Annotated[
    int | None, typer.Option("--workers", help="Local processes; by default one for each core. 0 uses this one.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists already.")]


def pairs(option: str, texts: list[str] | None) -> dict[str, str]:
    """The KEY=VALUE arguments of a repeated option."""
    found: dict[str, str] = {}
    for text in texts or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals and value):
            raise InputError(f"{option} {text}: expected KEY=VALUE")
        if found.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key} twice, as {found[key]} and {value}; keep one")
    return found
