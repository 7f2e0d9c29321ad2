"""Where the values of a machine came from, and what they were calibrated on."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field

from simhpc.checking import Description


class CalibrationTable(Description):
    """The [calibration] table of a machine file. It says that the machine's constants were fitted to measurements."""

    applications: tuple[str, ...] = Field((), description="The programs whose runs were among those measurements")
    fitted: tuple[str, ...] = Field((), description="Keys that were fitted. Nothing follows them within this file")
    derived: tuple[str, ...] = Field((), description="The same for keys that go on following their leaders")


class Provenance(BaseModel, frozen=True):
    # By key: how its value was stated, and in the file of which machine. A key that is missing has its default.
    stated: dict[str, tuple[Literal["own", "calibrated", "inherited", "set"], str]] = {}
    follows: dict[str, list[str]] = {}  # the leaders of each value that was derived since
    calibrated: str = ""  # the name of the last machine of the chain that was
    applications: tuple[str, ...] = ()
    altered: bool = False  # since then
    workloads: dict[str, dict[str, Any]] = {}  # by a workload's name: its settings that were fitted on this machine

    def origin(self, key: str) -> str:
        if key in self.follows:
            return f"derived from {' and '.join(self.follows[key])}"
        how, machine = self.stated.get(key, ("default", ""))
        return f"inherited from {machine}" if how == "inherited" else how


_FITTED_BY_0_1 = re.compile(r"# calibrated on .*; (±|confirmed|or up to)")
_MARKED_BY_0_1 = re.compile(r"\s*(\w+)\s*=.*?# (given\s*$|calibrated on )")


def calibration_in_comments(text: str) -> tuple[CalibrationTable, list[str]] | None:
    """`calibrate` of 0.1.0 marked its values only by comments. Returns their table, and the keys that were given."""
    if not (re.search(r"^format\s*=\s*1\b", text, re.MULTILINE) and _FITTED_BY_0_1.search(text)):
        return None
    table, fitted, given = "", list[str](), list[str]()
    for line in text.lower().splitlines():
        if header := re.match(r"\s*\[([\w.]+)\]", line):
            table = f"{header[1]}."
        elif marked := _MARKED_BY_0_1.match(line):
            (given if marked[2].startswith("given") else fitted).append(table + marked[1])
    return calibration_table(fitted), given


def calibration_table(
    fitted: list[str], derived: tuple[str, ...] = (), applications: tuple[str, ...] = ()
) -> CalibrationTable:
    """Benchmarks time a link and its adapter only together, so a fitted adapter goes on following its link."""
    adapter = tuple(key for key in fitted if key == "network.injection_bandwidth")
    others = tuple(key for key in fitted if key not in adapter)
    return CalibrationTable(applications=applications, fitted=others, derived=adapter + derived)
