"""Which format a file has, and which commands can use it. Every command asks here before it reads a file.

See docs/reference/formats.md. The readers are not imported, as that takes time.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.files import MB, open_regular, read_text
from simhpc.guard import apart

HEAD_CHARACTERS = 1 << 16
FOLDER_SAMPLE = 200  # files that show what a folder holds

# What a file can be for, and how a message says so.
USES = {
    "run": "`simhpc run`",  # and the other commands that take a workload
    "fit": "`simhpc fit`",
    "predict": "`simhpc predict`",  # and `validate`, which takes the same runs
    "calibrate": "`simhpc calibrate`",
    "analyze": "`simhpc analyze`",
    "report": "`simhpc report` or `simhpc rerun`",
}
_RUNS = ("fit", "predict", "calibrate")


class FileHead:
    """The start of a file."""

    def __init__(self, path: Path) -> None:
        self.path, self.suffix = path, path.suffix.lower()
        with apart(), open_regular(path) as file:
            self.data: bytes = file.read(MB)

    @cached_property
    def long_text(self) -> str:
        """A job's log may start with much else."""
        return self.data.decode("utf-8-sig", errors="replace").replace("\r", "\n")

    @cached_property
    def text(self) -> str:
        return self.long_text[:HEAD_CHARACTERS]

    def has(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text, re.I | re.M))

    def prints(self, *lines: str) -> bool:
        """Whether one of these is in a program's output, and not in a comment of another file."""
        return any(_in_output(line, self.long_text) for line in lines)


class FileFormat(NamedTuple):
    description: str
    recognizes: Callable[[FileHead], bool]
    uses: tuple[str, ...] = ()
    cure: str = ""  # where no command reads it
    in_log: bool = False  # whether it may share a job's log with the output of other programs


def _in_output(pattern: str, text: str) -> bool:
    starts = (match.start() for match in islice(re.finditer(pattern, text, re.I), 1000))
    return any("#" not in text[max(start - 200, 0) : start].rpartition("\n")[2] for start in starts)


def looks_like_json(head: str) -> bool:
    return head.lstrip().startswith(("{", "[")) and head.lstrip(" \t\n{[")[:1] in ('"', "}", "]", "")


def _is_zip(head: FileHead) -> bool:
    return head.data.startswith(b"PK\x03\x04")


def _is_workbook(head: FileHead) -> bool:
    return _is_zip(head) and (head.suffix in (".xlsx", ".xlsm") or b"xl/workbook.xml" in head.data)


def _is_other_spreadsheet(head: FileHead) -> bool:
    is_xls = head.data.startswith(b"\xd0\xcf\x11\xe0")  # as is a workbook with a password
    return is_xls or (_is_zip(head) and (b"opendocument.spreadsheet" in head.data[:200] or head.suffix == ".numbers"))


def _is_stored(head: FileHead) -> bool:
    return bool(re.match(r'\s*\{\s*"format": ?\d+,\s*"', head.text))


def _is_recording(head: FileHead) -> bool:
    """Its description, or its tables."""
    if _is_zip(head):
        return b"calls.site.npy" in head.data[:100]
    return _is_stored(head) and head.has(r'\A\W{0,40}format\W+\d+\W+recording"')


def _is_caliper_json(head: FileHead) -> bool:
    if not looks_like_json(head.text):
        return False
    with apart():
        text = read_text(head.path).lstrip()  # Split JSON has its telling key after all its data.
    has_regions = '"path"' in text or '"source.function#' in text
    return '"column_metadata"' in text or (text.startswith("[") and has_regions and '"params"' not in text)


def _is_namd_log(head: FileHead) -> bool:
    if b"info:" not in head.data.lower():
        return False
    from simhpc.formats.namd.log import starts_log

    return starts_log(head.long_text.encode())


def _is_benchmark(head: FileHead) -> bool:
    if head.suffix in (".csv", ".tsv"):  # A table that was made from such output may keep its title.
        return False
    osu = head.has(r"\bOSU \S{1,20} .{1,80} Test\b") and head.has(r"#\s*(size|avg latency)\s")
    imb = head.has(r"\bBenchmarking \S+") and head.has(r"#repetitions")
    stream, hpcc = r"Function\s+(Best\s+)?Rate \(?MB/s", r"HPC Challenge Benchmark|Begin of Summary section"
    return osu or imb or head.prints(stream, hpcc, r"Core\(s\) per (socket|cluster) ?:")


def _is_namd_config(head: FileHead) -> bool:
    keywords = "structure|coordinates|parameters|parmfile|outputname|timestep|cutoff|pairlistdist|pme|exclude|numsteps"
    found = re.findall(rf"^[ \t]*({keywords})[ \t=]+[^\s,;|]", head.text, re.I | re.M)
    return len({word.lower() for word in found}) > 2 or head.suffix == ".namd"


def _is_table(head: FileHead) -> bool:
    if head.suffix in (".csv", ".tsv"):
        return True
    from simhpc.formats.tables.read import starts_table

    return starts_table(head.text)


def _is_trace(head: FileHead) -> bool:
    # `run` takes more than these: a file that starts with a number or with a file's name may be anything else too.
    return head.has(r"^[ \t]*(num_ranks[ \t]+\d+|rank[ \t]+\d+[ \t]*\{|\d+[ \t]+init([ \t]\d)?)[ \t]*$")


# A new format needs an entry here, and a reader for each of its uses. The first that recognizes a file decides.
FORMATS = {
    "workbook": FileFormat("a workbook", _is_workbook, (*_RUNS, "analyze")),
    "spreadsheet": FileFormat("a spreadsheet", _is_other_spreadsheet, cure="save it as .xlsx or CSV, with no password"),
    "extrap-archive": FileFormat(
        "an Extra-P experiment",
        lambda head: _is_zip(head) and (head.suffix == ".extra-p" or b"experiment.json" in head.data),
        _RUNS,
    ),
    "cube": FileFormat(
        "a Score-P profile", lambda head: head.data[257:262] == b"ustar" or head.suffix == ".cubex", _RUNS
    ),
    "recording": FileFormat("a recording of an MPI program", _is_recording, ("run",)),
    "packed": FileFormat(
        "a compressed file",
        lambda head: _is_zip(head) or head.data.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")),
        cure="unpack it first",
    ),
    "gmon": FileFormat(
        "gprof's raw data",
        lambda head: head.data.startswith(b"gmon\x01\0") or head.data.startswith(b"gmon\0"),
        cure="run `gprof PROGRAM gmon.out > run.p8.txt`, and give those files to `simhpc fit`",
    ),
    "program": FileFormat("a Python workload", lambda head: head.suffix == ".py", ("run",)),
    "machine": FileFormat(
        "a machine file",
        lambda head: (
            head.suffix == ".toml" and head.has(r"^[ \t]*\[(node|network|mpi|charm|shared_memory|calibration)\b")
        ),
        cure="give it as --machine",
    ),
    "workload": FileFormat("a TOML file", lambda head: head.suffix == ".toml", ("run",)),
    "result": FileFormat(
        "a result of simhpc", lambda head: _is_stored(head) and head.has(r'^\W{0,40}format\W+\d+\W+kind"'), ("report",)
    ),
    "sweep": FileFormat(
        "the JSON of a sweep",
        lambda head: _is_stored(head) and head.has(r'\A\W{0,40}format\W+\d+\W+version"[^{}]{0,200}"workload"'),
        ("report",),
    ),
    "stored": FileFormat(
        "a steering state or a checkpoint of simhpc", _is_stored, cure="the command that wrote it goes on from it"
    ),
    "caliper-json": FileFormat("a Caliper profile", _is_caliper_json, _RUNS),
    "cali": FileFormat("a Caliper profile", lambda head: head.text.lstrip().startswith("__rec="), _RUNS),
    "tau": FileFormat("a TAU profile", lambda head: head.has(r"\A\s*\d{1,9} templated_functions"), _RUNS),
    "extrap-text": FileFormat(
        "an input file of Extra-P",
        lambda head: all(head.has(rf"^[ \t]*{word}[ \t]+[^\s,;]") for word in ("PARAMETER", "(POINTS|REGION)")),
        _RUNS,
    ),
    "pics": FileFormat(
        "a log of PICS", lambda head: head.suffix == ".pics" or head.has(r"^NEWITER \d+ \d"), ("analyze",)
    ),
    "projections": FileFormat(
        "a Projections summary",
        lambda head: head.suffix in (".sts", ".sum") and head.has(r"\A\s*(ver:\d|PROJECTIONS_ID)|^PROCESSORS\s"),
        ("analyze",),
    ),
    "pprof": FileFormat(
        "the output of TAU's pprof",
        lambda head: head.has(r"^[ \t]*(FUNCTION SUMMARY \((total|mean)\)|NODE \d{1,9}; ?CONTEXT \d+; ?THREAD \d+):"),
        _RUNS,
        in_log=True,
    ),
    "mpip": FileFormat(
        "an mpiP report",
        lambda head: head.has(r"^\s?@ mpiP\b|^\s?@-+ (MPI Time|Task Time Stat)"),
        _RUNS,
        in_log=True,
    ),
    "gprof": FileFormat(
        "the output of gprof",
        lambda head: head.has(
            r"^[ \t]*(Flat profile:|time[ \t]+seconds[ \t]+seconds[ \t]+calls|index % time[ \t]+self)"
        ),
        _RUNS,
        in_log=True,
    ),
    "namd-log": FileFormat("a NAMD log", _is_namd_log, ("predict", "run", "fit", "calibrate"), in_log=True),
    "benchmark": FileFormat("the output of a benchmark or of lscpu", _is_benchmark, ("calibrate",), in_log=True),
    "npb": FileFormat(
        "the output of a NAS Parallel Benchmark",
        lambda head: head.prints(
            r"NAS Parallel Benchmarks\b.{1,40} Benchmark\s*\n", r"Benchmark Completed\.?\s+.{0,40}Class\s*="
        ),
        _RUNS,
        in_log=True,
    ),
    "extrap-json": FileFormat(
        "JSON, as Extra-P writes it",
        lambda head: looks_like_json(head.text) or head.suffix in (".json", ".jsonl"),
        _RUNS,
    ),
    "namd-config": FileFormat("a NAMD configuration", _is_namd_config, ("run",)),
    "trace": FileFormat("a GOAL or SimGrid trace", _is_trace, ("run",)),
    "table": FileFormat("a table", _is_table, (*_RUNS, "analyze")),
}


def recognize(path: str | Path, use: str) -> str | None:
    """The name of the file's format, or None if it is unknown. A known one that is not for this `use` is refused.

    A file that can't be read is unknown, so that its reader says why. A folder has the format of what it holds.
    """
    path = Path(path)
    if os.path.isdir(path):
        return _folder_format(path, use)
    name = format_of(path, use)
    if name and use not in FORMATS[name].uses:
        raise InputError(f"{path} is {_refusal(FORMATS[name])}")
    return name


def format_of(path: Path, use: str) -> str | None:
    """Like `recognize`, but it refuses nothing. Of several programs' output in one log, that for `use` comes first."""
    first = None
    with suppress(InputError):
        head = FileHead(path)
        for name, candidate in FORMATS.items():
            if (first is None or candidate.in_log) and candidate.recognizes(head):
                if use in candidate.uses or not candidate.in_log:
                    return name
                first = first or name
    return first


def _folder_format(folder: Path, use: str) -> str | None:
    if use in FORMATS["recording"].uses and (folder / "recording.json").is_file():  # a result may be kept beside it
        return "recording"
    if (record := folder / "result.json").is_file() and format_of(record, use) == "result":
        if use not in FORMATS["result"].uses:
            own = "; the tables of a result are read only if you name them" if use in FORMATS["table"].uses else ""
            raise InputError(f"{folder} holds {_refusal(FORMATS['result'])}{own}")
        return "result"
    found: dict[str, Path] = {}
    for file in islice(_files(folder), FOLDER_SAMPLE):
        if name := format_of(file, use):
            if use in FORMATS[name].uses:
                return name
            found.setdefault(name, file)
    for name, file in found.items():
        if FORMATS[name].uses:
            raise InputError(f"{folder} holds {file.relative_to(folder)}, {_refusal(FORMATS[name])}")
    return None


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in islice(os.walk(folder), FOLDER_SAMPLE):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(files) if not name.startswith("."))


def _refusal(found: FileFormat) -> str:
    commands = [USES[use] for use in found.uses]
    listed = " or ".join(filter(None, [", ".join(commands[:-1]), *commands[-1:]]))
    return f"{found.description}, which this command can't use; {found.cure or f'give it to {listed}'}"
