"""A user's own table of measured runs. See docs/reference/own-runs.md."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.case import Case, make_case
from simhpc.case.workload import COMMON_KEYS, SHIPPED_APP, Workload, load_workload, shipped_app, shipped_workloads
from simhpc.checking import checked, keys_of
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells, column_key, read_cells
from simhpc.formats.tables.numerals import MISSING
from simhpc.machine.description import PREFIX, Machine, load_machine, shipped_machines
from simhpc.runtime.job import Progress, no_progress
from simhpc.runtime.profile import Profile

LIMIT_MB = 4
MOST_RUNS = 10_000
SHORTEST_S, LONGEST_S = 1e-12, 1e9

NAMES = {
    "workload": ("workload", "benchmark", "app", "application"),
    "machine": ("machine",),
    "cores": ("cores", "ranks", "pes", "procs", "processes", "nprocs", "np"),
    "settings": ("settings", "setting", "set"),
    "steps": ("steps",),
}
_UNITS = {"": 1.0, "_s": 1.0, "_sec": 1.0, "_seconds": 1.0, "_ms": 1e-3, "_us": 1e-6, "_μs": 1e-6, "_min": 60.0}
_STEMS = {
    "time_s": ("time", "measured", "measured_time", "run_time", "runtime"),
    "step_s": ("step", "step_time", "measured_step"),
    "total_s": ("total", "total_time"),
}
# The column's name gives the field of the profile that it is compared with, and its unit in seconds.
TIMES = {
    stem + unit: (quantity, scale)
    for quantity, stems in _STEMS.items()
    for stem in stems
    for unit, scale in _UNITS.items()
    if stem + unit not in ("step", "total")
} | dict.fromkeys(("seconds", "time_in_seconds"), ("time_s", 1.0))
_KEY = re.compile(r"(?:^|(?<=[\s,;|]))([A-Za-z_][\w.]{0,99})\s{0,9}=")


@dataclass(frozen=True)
class MeasuredRun:
    case: Case
    quantity: str  # "time_s", "step_s" or "total_s"
    seconds: float
    where: str = ""  # file and line

    @property
    def series(self) -> str:
        """All that tells this run from others, but for its cores."""
        case = self.case
        parts = [Path(case.workload.name).name, *(f"{key}={value}" for key, value in sorted(case.overrides.items()))]
        return " ".join([*parts, *[f"steps={case.steps}"] * bool(case.steps), "on", case.base_machine.name])

    @property
    def label(self) -> str:
        return f"{self.series}, {self.case.cores:,} cores"

    def timed(self, profile: Profile) -> float:
        return float(getattr(profile, self.quantity))

    def simulated(self, case: Case) -> float:
        """What was measured, for this case or one like it."""
        return self.timed(case.simulate(case.job()))

    def to_json(self) -> dict[str, Any]:
        own = {"base_machine": self.case.base_machine.values(), "quantity": self.quantity, "seconds": self.seconds}
        return {key: value for key, value in self.case.inputs().items() if key != "machine"} | own

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MeasuredRun":
        """A record is data: it can name only shipped code."""
        name = stored["workload"]
        if not SHIPPED_APP.fullmatch(stored["app"]):
            raise InputError(f"{name} is your own program, and a record never runs code; validate the table again")
        if stored["quantity"] not in _STEMS:
            raise ValueError
        case = make_case(
            Workload(name, shipped_app(stored["app"], "the record"), stored["values"]),
            machine=checked(Machine, stored["base_machine"], "the record"),
            cores=stored["cores"],
            settings=stored["overrides"],
            steps=stored["steps"],
        )
        return cls(case, stored["quantity"], stored["seconds"])


class Runs(NamedTuple):
    runs: list[MeasuredRun]
    warnings: list[str]


def read_runs(
    path: str | Path,
    *,
    workload: str | Path | Workload | None = None,
    machine: str | Path | Machine | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_python: bool = False,
) -> Runs:
    """`workload`, `machine` and `settings` replace the table's own. Its files are found from the table's folder."""
    cells = read_cells(path, expect=[*(name for names in NAMES.values() for name in names), *TIMES], limit_mb=LIMIT_MB)
    if len(cells.lines) > MOST_RUNS:
        raise InputError(f"{path} has {len(cells.lines):,} runs, and the limit is {MOST_RUNS:,}; split it")
    columns = {role: _column(cells, role, names) for role, names in NAMES.items()}
    time = _column(cells, "measured time", list(TIMES))
    for role, option in (("cores", None), ("workload", workload), ("machine", machine)):
        if not (columns[role] or option):
            raise InputError(f"{path} has no column {role!r}; add one" + f", or pass --{role}" * (role != "cores"))
    if not time:
        raise InputError(f"{path} has no column of measured times; name it time_s, or step_ms for the time of a step")
    quantity, unit = TIMES[column_key(time)]

    def texts(name: str | None) -> list[str]:
        return cells.text(name) if name else [""] * len(cells.lines)

    others = {name: _values(cells, name) for name in cells.names if name not in (time, *columns.values())}
    given = {key.strip().lower(): value for key, value in (settings or {}).items()}
    finder, runs, used = _Finder(Path(path).parent, allow_python), [], set()
    workloads, machines, lists = (texts(columns[role]) for role in ("workload", "machine", "settings"))
    cores, seconds = cells.numbers(str(columns["cores"])), cells.numbers(time) * unit
    steps = cells.numbers(columns["steps"], missing=True) if columns["steps"] else [float("nan")] * len(cores)
    for row, line in enumerate(cells.lines):
        with at(where := f"{path}, line {line}"):
            if not SHORTEST_S <= seconds[row] <= LONGEST_S:
                raise InputError(
                    f"{time} is {seconds[row] / unit:g}; give the time that the run took, or delete the row"
                )
            listed = _pairs(lists[row])
            found = finder.workload(workload, workloads[row], listed | given)
            own = _setting_columns(found, others)
            used |= set(own)
            for name, key in own.items():
                if (value := others[name][row]) and listed.setdefault(key, value) != value:
                    raise InputError(f"{key} is both {listed[key]} and {value}; keep one")
            case = make_case(
                found,
                machine=finder.machine(machine, machines[row]),
                cores=_whole("cores", cores[row]),
                settings=listed | given,
                steps=_whole("steps", steps[row]) if steps[row] == steps[row] else None,
            )
            if quantity != "step_s" and not case.steps and found.app.__name__ == "simhpc.apps.namd":
                raise InputError(f"the time of a NAMD run needs a column 'steps'; or give step_ms in place of {time}")
        runs.append(MeasuredRun(case, quantity, float(seconds[row]), where))
    unused = ", ".join(repr(name) for name in others if name not in used)
    return Runs(runs, [f"{path}: ignored {unused}, which no workload has as a setting"] * bool(unused))


class Timing(NamedTuple):
    seconds: float
    work_share: float  # of the busiest core's time; the rest is messages and waiting


def time_runs(runs: Sequence[MeasuredRun], progress: Progress = no_progress) -> list[Timing]:
    """Repeats of a run are simulated once."""
    known: dict[str, Timing] = {}
    keys = [repr(run.to_json() | {"seconds": None}) for run in runs]
    for place, (key, run) in enumerate(zip(keys, runs, strict=True)):
        if key not in known:
            job = run.case.job(lambda _, done, place=place: progress("simulating", (place + done) / len(runs)))  # type: ignore[misc]
            with at(run.where):
                profile = run.case.simulate(job)
            known[key] = Timing(run.timed(profile), profile.work_share)
    return [known[key] for key in keys]


@contextmanager
def at(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not where:
            raise
        raise InputError(f"{where}: {str(error).replace('--cores ', 'cores = ')}") from None


class _Finder:
    """Loads each workload and machine once."""

    def __init__(self, folder: Path, allow_python: bool) -> None:
        self.folder, self.allow_python = folder, allow_python
        self._workloads: dict[Any, Workload] = {}
        self._machines: dict[str, Machine] = {}

    def workload(self, given: str | Path | Workload | None, cell: str, settings: Mapping[str, Any]) -> Workload:
        if isinstance(given, Workload):
            return given
        shipped = shipped_workloads()
        cell = f"npb-{cell}" if f"npb-{cell.lower()}" in shipped else cell
        name = given or self._located("workload", cell, shipped)
        if Path(name).suffix.lower() == ".py" and not (given or self.allow_python):
            raise InputError(f"{cell} is a program, which a table may not run; if you trust it, pass --allow-python")
        key = name, repr(settings)  # they complete a NAMD file
        if key not in self._workloads:
            self._workloads[key] = load_workload(name, settings)
        return self._workloads[key]

    def machine(self, given: str | Path | Machine | None, cell: str) -> Machine:
        key = "" if given else cell
        if key not in self._machines:
            self._machines[key] = load_machine(given or self._located("machine", cell, shipped_machines()))
        return self._machines[key]

    def _located(self, role: str, cell: str, shipped: Mapping[str, Path]) -> str | Path:
        if not cell or not cell.isprintable() or len(cell.encode()) > 255:
            raise InputError(f"the {role} is {cell[:40]!r}; give a name from `simhpc list`, or a file")
        # A bare word that is no file is left as it is, for the message that offers the nearest names.
        is_name = cell.lower() in shipped or not (Path(cell).suffix or (self.folder / cell).exists())
        return cell if is_name else self.folder / cell


def _column(cells: Cells, role: str, names: Sequence[str]) -> str | None:
    found = [name for name in cells.names if column_key(name) in names]
    if len(found) > 1:
        raise InputError(f"{cells.source}: both {found[0]!r} and {found[1]!r} could be the {role}; rename one")
    return found[0] if found else None


def _values(cells: Cells, name: str) -> list[str]:
    """As `--set` would have them, whatever the file's decimal mark."""
    if cells.numeric_share(name) == 1:
        return [f"{value:.15g}" if value == value else "" for value in cells.numbers(name, missing=True)]
    return ["" if cell.lower() in MISSING else cell for cell in cells.text(name)]


def _pairs(text: str) -> dict[str, str]:
    before, *parts = _KEY.split(text.replace("--set ", " "))
    values = [value.strip(" \t\n,;|") for value in parts[1::2]]
    if (before.strip() and text.lower() not in MISSING) or not all(values):
        raise InputError(f"the settings are {text[:60]!r}; write them as KEY=VALUE KEY=VALUE")
    pairs: dict[str, str] = {}
    for key, value in zip(parts[::2], values, strict=True):
        if pairs.setdefault(key.lower(), value) != value:
            raise InputError(f"{key} is both {pairs[key.lower()]} and {value}; keep one")
    return pairs


def _setting_columns(workload: Workload, names: Mapping[str, Any]) -> dict[str, str]:
    """The columns that are settings of this workload, each with its key."""
    keys, found = [*keys_of(workload.model), *COMMON_KEYS], {}
    for name in names:
        if name.lower().startswith(PREFIX):
            found[name] = name.lower()
        elif column_key(name) in keys:
            found[name] = column_key(name)
        elif near := get_close_matches(column_key(name)[:100], keys, n=1, cutoff=0.85):
            raise InputError(f"column {name!r} is no setting of {workload.name}; did you mean {near[0]}?")
    return found


def _whole(name: str, value: float) -> int:
    if not 1 <= value < 1e15 or value != int(value):
        raise InputError(f"{name} is {value:g}; give a whole number from 1")
    return int(value)
