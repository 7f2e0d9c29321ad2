"""NAMD configuration files: Tcl scripts in which any other command sets a keyword."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.errors import InputError
from simhpc.formats.namd.input import NamdInput, cell_settings
from simhpc.formats.namd.structure import pdb_extent, read_parm, read_pdb, read_psf, read_xsc
from simhpc.formats.namd.tcl.commands import run_script
from simhpc.formats.namd.tcl.expr import BOOLEANS, DECIMAL
from simhpc.formats.namd.tcl.interpreter import HostCall, read_script, resolve_name
from simhpc.formats.namd.tcl.syntax import Unknown, Value

# NAMD starts up at the first of these, and takes no start-up keyword after it.
_STARTUP_COMMANDS = {"run", "minimize", "startup", "reinitvels", "rescalevels", "reinitatoms", "reloadCharges"}
_STARTUP_COMMANDS |= {"output", "measure", "checkpoint", "coorfile", "move", "moveallby"}

_NUMBER = f"[-+]?{DECIMAL}"


def _real(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*(|a|nm|fs)", text, re.IGNORECASE)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError("a number")
    return float(match[1]) * (10 if match[2].lower() == "nm" else 1)


def integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,12}(\.0*)?", text):
        raise ValueError("a whole number")
    return int(float(text))


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("on or off")
    return BOOLEANS[text.lower()]


def _vector(text: str) -> list[float]:
    parts = text.replace(",", " ").split()
    if len(parts) != 3 or not all(re.fullmatch(_NUMBER, part) for part in parts):
        raise ValueError("three numbers")
    return [_real(part) for part in parts]


def _one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.lower()

    return choose


def _auto_below(least: int) -> Callable[[str], int | str]:
    return lambda text: integer(text) if integer(text) >= least else "auto"


# Keywords that are one setting each.
_DIRECT: dict[str, tuple[str, Callable[[str], Any]]] = {
    "cutoff": ("cutoff", _real),
    "pairlistdist": ("pairlistdist", _real),
    "hgroupCutoff": ("hgroup_cutoff", _real),
    "margin": ("margin", _real),
    "useFlexibleCell": ("flexible_cell", boolean),
    "timestep": ("timestep", _real),
    "stepspercycle": ("steps_per_cycle", integer),
    "pairlistsPerCycle": ("pairlists_per_cycle", integer),
    "nonbondedFreq": ("nonbonded_frequency", integer),
    "fullElectFrequency": ("pme_frequency", _auto_below(1)),
    **{f"twoAway{axis}": (f"two_away_{axis.lower()}", boolean) for axis in "XYZ"},
    "minAtomsPerPatch": ("min_atoms_per_patch", integer),
    "maxPatches": ("max_patches", _auto_below(1)),
    "PME": ("pme", boolean),
    "PMEGridSpacing": ("pme_grid_spacing", lambda text: _real(text) or "auto"),
    "PMEInterpOrder": ("pme_order", integer),
    "PMEPencils": ("pme_pencils", _auto_below(0)),
    **{f"PMEPencils{axis}": (f"pme_pencils_{axis.lower()}", _auto_below(1)) for axis in "XYZ"},
    "PMEProcessors": ("pme_processors", _auto_below(1)),
    "PMEMinPoints": ("pme_min_points", integer),
    "PMEMinSlices": ("pme_min_slices", integer),
    "ldbUnloadPME": ("unload_pme", boolean),
    "ldBalancer": ("balancer", _one_of("none", "hybrid", "centralized")),
    "hybridGroupSize": ("hybrid_group_size", integer),
    "firstLdbStep": ("first_ldb_step", integer),
    "ldbPeriod": ("ldb_period", integer),
}
_COMBINED = ["structure", "parmfile", "coordinates", "extendedSystem", "cwd", "splitPatch", "langevinPiston"]
_COMBINED += ["BerendsenPressure", *(f"PMEGridSize{a}" for a in "XYZ"), *(f"cellBasisVector{n}" for n in "123")]
KEYWORDS = {keyword.lower(): keyword for keyword in (*_DIRECT, *_COMBINED)}


class Assignment(NamedTuple):
    value: Value
    call: HostCall


class Undetermined(InputError):
    """A setting cannot be worked out from the script."""


class NamdConfig:
    """The keywords that a script sets before the simulation starts."""

    def __init__(self, path: Path, text: str):
        self.path = path
        self.text = text
        self.run = run_script(path, text, _STARTUP_COMMANDS)
        self.assignments: dict[str, list[Assignment]] = {}
        for call in self.run.calls:
            name, value = _split(call.words)
            if value != "":  # without a value it is a query
                self.assignments.setdefault(name, []).append(Assignment(value, call))
        for name, keyword in KEYWORDS.items():
            calls = (assignment.call for assignment in self.assignments.get(name, []))
            certain = [call.command.where for call in calls if not (call.unknown_condition or call.may_follow_startup)]
            if len(certain) > 1:
                raise InputError(
                    f"{certain[1]}: {keyword} is set a second time (first at {certain[0]}), "
                    "which NAMD refuses; remove one"
                )
        if not KEYWORDS.keys() & self.assignments.keys():
            hint = f" ({self.run.skipped_code[0]})" if self.run.skipped_code else ""
            raise InputError(
                f"{path} is not a NAMD log, and sets none of a NAMD configuration's keywords, "
                f"such as structure or cutoff{hint}; `simhpc run --help` names the other kinds of workload"
            )

    def assignment(self, keyword: str) -> Assignment | None:
        """The one that counts. If one is certain to run, a run that works skips the others."""
        found = self.assignments.get(keyword.lower(), [])
        certain = [assignment for assignment in found if not assignment.call.unknown_condition]
        return next(iter(certain or found), None)

    def get(self, keyword: str, convert: Callable[[str], Any] = str) -> Any:
        """A keyword's value, or None if it is not set."""
        if not (assignment := self.assignment(keyword)):
            return None
        value, call = assignment
        if call.unknown_condition:
            raise Undetermined(f"{keyword} is set under a condition, and {call.unknown_condition.reason}")
        if isinstance(value, Unknown):
            raise Undetermined(value.reason)
        try:
            return convert(value)
        except ValueError as expected:
            raise Undetermined(f"{call.command.where} should give {keyword} {expected}") from None

    def file(self, keyword: str) -> Path | None:
        name = self.get(keyword)
        return name and resolve_name(resolve_name(self.run.folder, self.get("cwd") or "."), name)


def _split(words: list[Value]) -> tuple[str, Value]:
    """Keyword and value, from `key value`, `key=value` or `key = value`, up to a word that starts with #."""
    name, equals, attached = str(words[0]).partition("=")
    texts = [attached]
    for word in words[1:]:
        if isinstance(word, Unknown):
            return name.lower(), word
        if word.startswith("#"):
            break
        texts.append(word)
    value = " ".join(texts).strip()
    return name.lower(), value if equals else value.removeprefix("=").strip()


def read_config(path: Path) -> NamdInput:
    config = NamdConfig(path, read_script(path))
    result = NamdInput(path)
    settings = result.settings

    @contextmanager
    def working_out(name: str) -> Iterator[None]:
        """A failure is only noted, since the user may give that setting, or the run may not need it."""
        try:
            yield
        except InputError as problem:
            result.missing[name] = str(problem)

    with working_out("atoms"):
        settings |= _atoms(config)
    with working_out("cell"):
        _add_cell(config, settings)
    for keyword, (name, convert) in _DIRECT.items():
        with working_out(name):
            if (value := config.get(keyword, convert)) is not None:
                settings[name] = value
    with working_out("barostat"):
        if config.get("langevinPiston", boolean):
            settings["barostat"] = "langevin"
        else:
            settings["barostat"] = "berendsen" if config.get("BerendsenPressure", boolean) else "none"
    with working_out("hgroup_cutoff"):
        if config.get("splitPatch", _one_of("hydrogen", "position")) == "position":
            settings["hgroup_cutoff"] = 0.0
    with working_out("pme_grid"):
        settings |= _pme_grid(config)
    _apply_defaults(result, config.run.skipped_code)
    # NAMD has hundreds of keywords that do not matter here, so only a near miss can be told from one of them.
    for name, (first, *_) in islice(config.assignments.items(), 1000):
        if name not in KEYWORDS and (near := get_close_matches(name[:40], KEYWORDS, n=1, cutoff=0.92)):
            result.notes.append(f"{first.call.command.where} is ignored; is it a misspelling of {KEYWORDS[near[0]]}?")
    return result


def _atoms(config: NamdConfig) -> dict[str, Any]:
    readers = {"structure": read_psf, "parmfile": read_parm, "coordinates": read_pdb}
    problems = []
    for keyword, read in readers.items():
        try:
            if path := config.file(keyword):
                return read(path)
        except InputError as problem:
            problems.append(str(problem))
    raise Undetermined(problems[0] if problems else "neither structure nor coordinates is given")


def _add_cell(config: NamdConfig, settings: dict[str, Any]) -> None:
    if path := config.file("extendedSystem"):
        vectors = read_xsc(path)
    else:
        vectors = [config.get(f"cellBasisVector{n}", _vector) or [0, 0, 0] for n in "123"]
    if all(map(any, vectors)):
        settings |= cell_settings(vectors)
        return
    if config.run.skipped_code:
        raise Undetermined(config.run.skipped_code[0])
    if config.get("PME", boolean):
        raise Undetermined("PME is on, but there are not three cell basis vectors")
    try:
        if not (path := config.file("coordinates")):
            raise Undetermined("coordinates is not given")
        settings |= cell_settings(vectors, pdb_extent(path))
    except InputError as problem:
        settings["periodic"] = cell_settings(vectors)["periodic"]  # It holds for a cell that the user gives.
        raise Undetermined(f"an open axis needs the atoms' extent, and {problem}") from None


def _pme_grid(config: NamdConfig) -> dict[str, Any]:
    sizes = tuple(config.get(f"PMEGridSize{axis}", integer) or 0 for axis in "XYZ")
    if not all(sizes) and not config.get("PMEGridSpacing", _real):
        skipped = config.run.skipped_code
        raise Undetermined(skipped[0] if skipped else "neither PMEGridSizeX, Y and Z nor PMEGridSpacing is given")
    return {"pme_grid": sizes} if any(sizes) else {}


def _apply_defaults(result: NamdInput, skipped: list[str]) -> None:
    """Apply what an absent keyword means, and what keywords mean together."""
    settings, missing = result.settings, result.missing
    if skipped:
        # Every real configuration states these, so their absence suggests that the skipped code does.
        for name in ("cutoff", "pairlistdist", "pme"):
            if name not in settings:
                missing.setdefault(name, skipped[0])
        result.notes.append(f"{skipped[0]}; any keyword set there is taken at its default unless given with --set")
    if "cutoff" not in settings:
        missing.setdefault("cutoff", "it is not given")
    if "pme" not in missing:
        settings.setdefault("pme", False)
    if "timestep" in missing:  # it changes no time per step
        result.notes.append(f"the time step is taken as 1 fs: {missing.pop('timestep')}")
    if settings.get("balancer") == "centralized":
        settings["balancer"] = "central"

    # A count for one axis overrides PMEPencils, which then holds only for the other axes.
    axes = {name: settings.get(name, "auto") for name in ("pme_pencils_x", "pme_pencils_y", "pme_pencils_z")}
    count = settings.get("pme_pencils")
    if isinstance(count, int) and count > 1 and any(n not in ("auto", count) for n in axes.values()):
        settings |= {"pme_pencils": 1} | {name: count if n == "auto" else n for name, n in axes.items()}
