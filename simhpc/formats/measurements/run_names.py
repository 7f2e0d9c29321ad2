"""The parameters of a run that its file or folder is named after."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from simhpc.formats.measurements.experiment import SERIES

# The sizes of Arima et al., IPSJ SIG Technical Report 2021-HPC-178 No. 19.
NPB_SIZES = {"A": 1, "B": 4, "C": 16, "D": 256}

_NPB = re.compile(
    r"(?<![A-Za-z])((?i:bt|cg|ep|ft|is|lu|mg|sp))[._-]?([SWA-F])(?![A-Za-z])(?:[._-]?(\d{1,9})(?![\da-z]))?"
)
_COUNTED = re.compile(
    r"(?<![A-Za-z\d])(\d{1,9})[_-]?(core|rank|proc|node|thread|atom|pe)(?:s|esses)?(?![A-Za-z\d=])", re.I
)
_CALIPER_DEFAULT = re.compile(r"\d{6}-\d{6}_\d+_\w{12}")  # Date, process and random letters.
_MPIP_NAME = re.compile(r"(\w.*)\.\d+\.\d+\.\d+\.mpiP", re.I)  # The program, then ranks, process and report.
_PAIR = re.compile(r"([A-Za-z]+)([=_-]?)(\d+(?:[.,]\d+)?)")
_NUMBERING = re.compile(
    r"r|rep|repetition|run|trial|seed|job|jobid|id|pid|slurm|o|part|exp|test|out|results?|log|prof|pprof|profile|scorep"
)


@dataclass
class RunName:
    numbers: dict[str, float]
    labels: dict[str, str]
    words: str  # What is left of the name, which tells one program or variant from another.


def parse_run_name(name: str) -> RunName:
    """The settings in a name such as lu.p64.n102.r2, ranks=8/x1.5, profile-125cores or pprof_cgB8."""
    numbers: dict[str, float] = {}
    labels = {}
    name = _CALIPER_DEFAULT.sub("", name)
    if npb := _NPB.search(name):
        labels = {"benchmark": npb[1].lower(), "class": npb[2]}
        if npb[2] in NPB_SIZES:
            numbers["size"] = NPB_SIZES[npb[2]]
        if npb[3]:
            numbers["ranks"] = int(npb[3])
        name = name.replace(npb[0], "/", 1)
    for count, word in _COUNTED.findall(name):
        numbers["ranks" if word.lower() == "pe" else f"{word.lower()}s"] = int(count)
    name = _COUNTED.sub("/", name)
    for word, separator, number in _PAIR.findall(name):
        dated = separator in ("_", "-") and len(number) >= 8
        if not dated and not _NUMBERING.fullmatch(word.lower()) and word not in (*SERIES, "value", *labels):
            numbers[word] = float(number.replace(",", "."))
    return RunName(numbers, labels, ".".join(re.findall(r"[A-Za-z]+", _PAIR.sub("/", name))))


def run_names(paths: list[Path]) -> list[RunName]:
    """Each path's name below the folder that all share."""
    named = [_naming_part(Path(os.path.abspath(path))) for path in paths]
    root = os.path.commonpath([path.parent for path in named])
    return [parse_run_name(path.relative_to(root).as_posix()) for path in named]


def _naming_part(path: Path) -> Path:
    """A path without its extension. A file called profile.* is named by its folder."""
    if mpip := _MPIP_NAME.fullmatch(path.name):
        return path.with_name(mpip[1])
    if path.suffix[1:].isalpha() and not path.is_dir():
        path = path.with_suffix("")
    return path.parent if path.name in ("profile", "summary") else path
