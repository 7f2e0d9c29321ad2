"""The saved state of a steering: what each trial measured. The tuner's moves follow from that, so it is told again."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from simhpc import __version__
from simhpc.checking import flatten
from simhpc.errors import InputError
from simhpc.files import read_text, write_atomic
from simhpc.results.folders import check_file
from simhpc.studies.steer.space import Measured, Points

FORMAT = 1
KIND = "steering state"
LIMIT_MB = 64


class Kept(NamedTuple):
    points: Points
    measured: Measured
    seconds: float  # simulated, with the set-up or reconfiguration that led to it
    restarted: bool


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    case: dict[str, Any]
    trials: list[Kept] = Field(max_length=100_000)


class State:
    """A file that belongs to one case. `case` holds all that determines a trial's measurements."""

    def __init__(self, path: str | Path, case: Mapping[str, Any]) -> None:
        self.path, self.case = path, json.loads(json.dumps(flatten({**case, "simhpc version": __version__})))
        check_file(path, overwrite=True)

    def load(self) -> list[Kept]:
        if not os.path.lexists(self.path):
            return []
        text = read_text(self.path, LIMIT_MB)
        try:
            found = json.loads(text)
            if found["kind"] != KIND:
                raise ValueError
            if found["format"] != FORMAT:
                raise InputError(f"{self.path} has format {found['format']}, and this simhpc reads {FORMAT}; upgrade")
            stored = _Stored.model_validate(found)
            if not all(map(_sound, stored.trials)):
                raise ValueError
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
            raise InputError(f"{self.path} is not a state of simhpc steer, or is damaged; name another file") from None
        for key in self.case | stored.case:
            if (then := stored.case.get(key, "not given")) != (now := self.case.get(key, "not given")):
                what = (
                    "the program has changed"
                    if key == "sha256"
                    else f"{key} is {then!s:.60} there and {now!s:.60} here"
                )
                raise InputError(f"{self.path} is the state of another case: {what}; name another file")
        return stored.trials

    def save(self, trials: Sequence[Kept]) -> None:
        content = {"format": FORMAT, "kind": KIND, "case": self.case, "trials": trials}
        write_atomic(self.path, json.dumps(content, default=asdict, allow_nan=False) + "\n", overwrite=True)


def _sound(kept: Kept) -> bool:
    measured = kept.measured
    return (
        0 < measured.step_s < math.inf
        and 0 <= kept.seconds < math.inf
        and list(measured.shares) == ["utilization", "idle", "overhead"]
    )
