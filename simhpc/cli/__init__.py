"""The command line: one module for each verb, each a thin layer over the Python function of that name.

A verb's module imports the rest of simhpc inside its `command`, which keeps `--help` quick.
"""

import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from simhpc.errors import InputError

VERBS = (
    "run",
    "steer",
    "sweep",
    "fit",
    "predict",
    "analyze",
    "validate",
    "calibrate",
    "report",
    "rerun",
    "export",
    "list",
)

app = typer.Typer(
    help="A supercomputer on a laptop: simulate, diagnose, steer and predict parallel programs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
for verb in VERBS:
    app.command(verb)(import_module(f"simhpc.cli.{verb}").command)


def main(arguments: Sequence[str] | None = None) -> None:
    from simhpc.cli.interrupt import prompt_interrupts
    from simhpc.cli.output import spell_for_any_terminal, warn
    from simhpc.guard import guarding_inputs

    spell_for_any_terminal()
    try:
        with prompt_interrupts(), guarding_inputs():
            app(arguments, prog_name="simhpc")
    except InputError as error:
        warn(f"simhpc: {error}")
        sys.exit(2)
