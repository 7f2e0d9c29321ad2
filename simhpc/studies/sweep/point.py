"""One point of a sweep in a form that another process or host can simulate, and what comes back."""

import hashlib
import inspect
import json
import linecache
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

import simhpc
from simhpc.case import Case, make_case
from simhpc.case.workload import Workload
from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.machine.description import Machine
from simhpc.runtime.job import BYTES_PER_EDGE, BYTES_PER_TASK, Job, Progress, no_progress
from simhpc.runtime.profile import Profile

RUN = "(run)"  # the call path of the whole run, whose metrics no function has
SIMULATOR = ("apps", "engine", "machine", "program", "runtime")

# A user's code may seed NumPy or keep state of its own, so the threads of a Dask worker take turns with it.
_USERS_CODE = threading.Lock()

Rows = list[tuple[str, str, float]]  # call path, metric, value


class Failure(NamedTuple):
    message: str
    bad_input: bool = False
    crowded: bool = False  # other points may have taken the memory that it needed


class Observer(Protocol):
    """What a pool of workers reports to."""

    def waiting(self, reason: str) -> None: ...

    def running(self, shares: dict[int, float]) -> None: ...

    def finished(self, index: int, outcome: Rows | Failure) -> None: ...


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:32]


def _file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_version() -> str:
    """What decides the numbers apart from the inputs. A checkout changes without a new version number."""
    package = Path(simhpc.__file__).parent
    sources = [path for part in SIMULATOR for path in sorted((package / part).rglob("*.py"))]
    code = digest(*map(_file_digest, [*sources, Path(__file__)]))
    return f"simhpc {simhpc.__version__} ({code[:12]}) with NumPy {np.__version__}"


@dataclass(frozen=True)
class PackedWorkload:
    """A workload that needs none of the sender's files: a module's name, or the text of the user's Python."""

    name: str
    module: str
    values: dict[str, Any]
    path: Path | None
    source: str | None
    files: str  # a digest of the user's files

    @classmethod
    def of(cls, workload: Workload) -> "PackedWorkload":
        path = workload.path.resolve() if workload.path else None
        source = read_text(path) if path and path.suffix.lower() == ".py" else None
        if source is None and workload.app.__spec__ is None:
            raise InputError(f"{workload.name}: workers can't import this workload; save it as a .py file")
        files = sorted(_own_files(workload.app, set()) | ({str(path)} if path else set()))
        files_digest = digest(*sorted(map(_file_digest, files)))
        return cls(workload.name, workload.app.__name__, dict(workload.values), path, source, files_digest)

    def unpack(self) -> Workload:
        """The user's module is run afresh, so that no point sees what an earlier one left in it."""
        if self.source is None or self.path is None:
            return Workload(self.name, import_module(self.module), self.values, path=self.path)
        app = sys.modules[self.module] = ModuleType(self.module)
        app.__file__ = name = str(self.path.resolve())
        linecache.cache[name] = len(self.source), None, self.source.splitlines(keepends=True), name
        workload = Workload(self.name, app, self.values, path=self.path)
        with workload.blame():
            exec(compile(self.source, name, "exec"), app.__dict__)
        return workload


def _own_files(module: ModuleType, found: set[str]) -> set[str]:
    """The files of this module and of those that it imports, apart from installed ones."""
    file = getattr(module, "__file__", None)
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    if not file or file in found or module.__name__.partition(".")[0] in ("simhpc", "__main__"):
        return found
    if Path(file).is_file() and not any(Path(file).is_relative_to(folder) for folder in installed):
        found.add(file)
        # Constants taken with `from x import` don't know their module, so the names in the code count too.
        names = compile(read_text(file), file, "exec").co_names if file.endswith(".py") else ()
        for used in [*map(inspect.getmodule, list(vars(module).values())), *map(sys.modules.get, names)]:
            if used:
                _own_files(used, found)
    return found


@dataclass(frozen=True)
class Point:
    workload: PackedWorkload
    machine: Machine  # before the `machine.` settings
    cores: int
    settings: dict[str, Any]
    steps: int | None
    seed: int
    shortcuts: bool
    key: str  # equal for two points only if they give the same numbers
    is_mpi: bool

    @classmethod
    def of(cls, case: Case, workload: PackedWorkload, version: str) -> "Point":
        # A Python file's path is left out, so that a folder can be moved between two sittings.
        key = digest(version, workload.files, case.inputs() | {"workload": None})
        settings, is_mpi = dict(case.overrides), hasattr(case.workload.app, "mpi")
        return cls(
            workload, case.base_machine, case.cores, settings, case.steps, case.seed, case.shortcuts, key, is_mpi
        )


@dataclass
class _SharingJob(Job):
    """A job that says how much memory it is about to take."""

    claim: Callable[[float], None] | None = None
    refused: bool = False

    def check_fits(self, tasks: float, edges: float, *args: Any, **options: Any) -> None:
        self.refused = True
        super().check_fits(tasks, edges, *args, **options)
        self.refused = False
        if self.claim:
            self.claim(tasks * BYTES_PER_TASK[self.engine] + edges * BYTES_PER_EDGE[self.engine])


def warm_up(is_mpi: bool) -> None:
    """Compile the kernels into Numba's cache, from which the other workers then load them."""
    case = make_case("halo3d" if is_mpi else "dhfr", machine="bgq", cores=32)
    case.simulate(case.job())


def simulate_point(
    point: Point, progress: Progress = no_progress, claim: Callable[[float], None] | None = None
) -> Rows | Failure:
    job = None
    try:
        with nullcontext() if point.workload.source is None else _USERS_CODE:
            workload = point.workload.unpack()
            case = Case(workload, point.machine, point.cores, point.settings)
            case = replace(case, steps=point.steps, seed=point.seed, shortcuts=point.shortcuts)
            job = _SharingJob(**vars(case.job(progress)), claim=claim)
            return _rows(case, case.simulate(job))
    except InputError as error:
        crowded = bool(job and job.refused) or isinstance(error.__cause__, MemoryError)
        return Failure(str(error), bad_input=True, crowded=crowded)
    except MemoryError:
        return Failure("it ran out of memory", crowded=True)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{type(error).__name__}: {error} ({Path(place.filename).name}, line {place.lineno})")


def _rows(case: Case, profile: Profile) -> Rows:
    def rounded(value: float) -> float:
        """The last bits of a sum depend on the host's vector units and threads."""
        return float(f"{value:.12g}")

    whole = {"run_time": profile.time_s, "step_time": profile.step_s, "total_time": profile.total_s}
    rows = [(RUN, metric, rounded(seconds)) for metric, seconds in whole.items()]
    for function in profile.functions.to_dict("records"):
        name = str(function["name"])
        rows.append((name, "time", rounded(function["exclusive_s"] / case.cores)))
        rows += [(name, count, function[count] / case.cores) for count in ("calls", "bytes_sent")]
        for level in case.machine.node.caches:
            rows.append((name, f"{level}_misses", rounded(function[f"{level}_misses"] / case.cores)))
    return rows
