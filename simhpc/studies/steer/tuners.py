"""The tuners that `steer` and `compare_tuners` can be given: by name, from a file, as code, or as a record."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from simhpc.case.script import Script
from simhpc.errors import InputError, unknown
from simhpc.files import read_text
from simhpc.pics import Decision, OptunaSearch, Outcome, Problem, RandomSearch, Tuner
from simhpc.pics.protocol import MakeSearch, tuner_name

SHIPPED: dict[str, MakeSearch] = {"pics": Tuner, "random": RandomSearch, "tpe": OptunaSearch}
DEFAULT_BUDGET = 40  # of a tuner other than PICS's, which might never stop


class NamedTuner(NamedTuple):
    name: str
    make: MakeSearch


PICS = NamedTuner("pics", Tuner)


def load_tuner(tuner: str | MakeSearch) -> NamedTuner:
    """`tuner` is a shipped one's name, FILE.py:NAME, or a class or function that follows the protocol."""
    if not isinstance(tuner, str):
        return NamedTuner(next((name for name in SHIPPED if SHIPPED[name] is tuner), tuner_name(tuner)), tuner)
    if tuner.lower() in SHIPPED:
        return NamedTuner(tuner.lower(), SHIPPED[tuner.lower()])
    file, _, name = tuner.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(f"unknown tuner {tuner!r}; give {', '.join(SHIPPED)}, or your own as FILE.py:NAME")
    defined = vars(Script(Path(file), read_text(file)).run())
    if name not in defined:
        raise unknown("tuner", name, [key for key, value in defined.items() if callable(value)], file)
    return NamedTuner(name, defined[name])


class Replay:
    """Makes stored decisions again. A record holds no code, so this is how another tuner's search is rerun."""

    def __init__(self, decisions: Iterable[Decision]) -> None:
        self._decisions = iter(decisions)

    def __call__(self, problem: Problem) -> "Replay":
        return self

    def decide(self, outcome: Outcome) -> Decision | None:
        return next(self._decisions, None)
