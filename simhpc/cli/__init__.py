"""The command line: one module for each verb, each a thin layer over the Python function of that name.

A verb's module imports the rest of simhpc inside its `command`, which keeps `--help` quick.
"""

import atexit
import gc
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from simhpc import memory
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
    "record",
    "skeleton",
    "list",
)


def _app(arguments: Sequence[str]) -> typer.Typer:
    """If the `arguments` name a verb, the others are left out, as they take time to load."""
    app = typer.Typer(
        help="A supercomputer on a laptop: simulate, diagnose, steer and predict parallel programs.",
        callback=_before_any_verb,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for verb in arguments[:1] if arguments and arguments[0] in VERBS else VERBS:
        app.command(verb)(import_module(f"simhpc.cli.{verb}").command)
    return app


def _before_any_verb(context: typer.Context) -> None:
    if context.invoked_subcommand != "record":  # whose program inherits the environment
        # Our matrices are small. For each further thread OpenBLAS would spin, and reserve 40 MB or hang if it can't.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every installed package for them.
    simulates = context.invoked_subcommand not in ("fit", "analyze", "report")
    memory.check_room_for(memory.SIMULATOR if simulates else memory.NUMERICS, "loading the libraries")


def _without_floods(message: str) -> str:
    """A message may quote a key or a value, and that may be a megabyte long."""
    return re.sub(r"\S{500,}", lambda word: f"{word[0][:60]}...{word[0][-20:]}", message)


def main(arguments: Sequence[str] | None = None) -> None:
    from simhpc.cli.interrupt import prompt_interrupts
    from simhpc.cli.output import spell_for_any_terminal, warn
    from simhpc.guard import guarding_inputs

    if arguments is None:  # The process is ours.
        # The libraries make a few hundred thousand objects, which the collector would visit many times over.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    spell_for_any_terminal()
    try:
        with prompt_interrupts(), guarding_inputs():
            _app(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="simhpc")
    except InputError as error:
        warn(f"simhpc: {_without_floods(str(error))}")
        sys.exit(2)
    except MemoryError as error:
        error.__traceback__ = None  # its frames hold the memory
        warn(f"simhpc: {memory.out_of_memory()}")
        sys.exit(2)
