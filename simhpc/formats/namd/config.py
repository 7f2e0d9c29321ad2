"""NAMD configuration files: Tcl scripts in which any other command sets a keyword."""

import math
import re
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from simhpc.errors import InputError
from simhpc.formats.namd.input import NamdInput, cell_settings
from simhpc.formats.namd.structure import count_pdb_atoms, pdb_extent, read_parm, read_psf, read_xsc
from simhpc.formats.namd.tcl.commands import run_script
from simhpc.formats.namd.tcl.expr import BOOLEANS
from simhpc.formats.namd.tcl.interpreter import Call, file_at, read_script
from simhpc.formats.namd.tcl.syntax import Unknown, Value

# The first of these fixes every start-up value.
_STARTS = {"run", "minimize", "startup", "reinitvels", "rescalevels", "reinitatoms", "reloadCharges"}
_STARTS |= {"output", "measure", "checkpoint", "coorfile", "move", "moveallby"}

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def _real(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER})\s*(|a|nm|fs)", text, re.IGNORECASE)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError("a number")
    return float(match[1]) * (10 if match[2].lower() == "nm" else 1)


def whole(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,12}(\.0*)?", text):
        raise ValueError("a whole number")
    return int(float(text))


def flag(text: str) -> bool:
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
    return lambda text: whole(text) if whole(text) >= least else "auto"


# Keywords that are one setting each.
_DIRECT: dict[str, tuple[str, Callable[[str], Any]]] = {
    "cutoff": ("cutoff", _real),
    "pairlistdist": ("pairlistdist", _real),
    "hgroupCutoff": ("hgroup_cutoff", _real),
    "margin": ("margin", _real),
    "useFlexibleCell": ("flexible_cell", flag),
    "timestep": ("timestep", _real),
    "stepspercycle": ("steps_per_cycle", whole),
    "pairlistsPerCycle": ("pairlists_per_cycle", whole),
    "nonbondedFreq": ("nonbonded_frequency", whole),
    "fullElectFrequency": ("pme_frequency", _auto_below(1)),
    **{f"twoAway{axis}": (f"two_away_{axis.lower()}", flag) for axis in "XYZ"},
    "minAtomsPerPatch": ("min_atoms_per_patch", whole),
    "maxPatches": ("max_patches", _auto_below(1)),
    "PME": ("pme", flag),
    "PMEGridSpacing": ("pme_grid_spacing", lambda text: _real(text) or "auto"),
    "PMEInterpOrder": ("pme_order", whole),
    "PMEPencils": ("pme_pencils", _auto_below(0)),
    **{f"PMEPencils{axis}": (f"pme_pencils_{axis.lower()}", _auto_below(1)) for axis in "XYZ"},
    "PMEProcessors": ("pme_processors", _auto_below(1)),
    "PMEMinPoints": ("pme_min_points", whole),
    "PMEMinSlices": ("pme_min_slices", whole),
    "ldbUnloadPME": ("unload_pme", flag),
    "ldBalancer": ("balancer", _one_of("none", "hybrid", "centralized")),
    "hybridGroupSize": ("hybrid_group_size", whole),
    "firstLdbStep": ("first_ldb_step", whole),
    "ldbPeriod": ("ldb_period", whole),
}
_COMBINED = ["structure", "parmfile", "coordinates", "extendedSystem", "cwd", "splitPatch", "langevinPiston"]
_COMBINED += ["BerendsenPressure", *(f"PMEGridSize{a}" for a in "XYZ"), *(f"cellBasisVector{n}" for n in "123")]
KEYWORDS = {keyword.lower(): keyword for keyword in (*_DIRECT, *_COMBINED)}


class Assignment(NamedTuple):
    value: Value
    call: Call


class Undetermined(Exception):
    """A setting cannot be worked out, though some that go with it may be."""

    def __init__(self, reason: str, **known: Any):
        super().__init__(reason)
        self.known = known


class Configuration:
    """The keywords that a script sets before the simulation starts."""

    def __init__(self, path: Path, text: str):
        self.path = path
        self.trace = run_script(path, text, _STARTS)
        self.assignments: dict[str, list[Assignment]] = {}
        for call in self.trace.calls:
            name, value = _split(call.words)
            if value != "":  # without a value it is a query
                self.assignments.setdefault(name, []).append(Assignment(value, call))
        for name, keyword in KEYWORDS.items():
            calls = (one.call for one in self.assignments.get(name, []))
            certain = [call.command.where for call in calls if not call.doubt and not call.late]
            if len(certain) > 1:
                raise InputError(
                    f"{certain[1]}: {keyword} is set a second time (first at {certain[0]}), "
                    "which NAMD refuses; remove one"
                )
        if not KEYWORDS.keys() & self.assignments.keys():
            hint = f" ({self.trace.gaps[0]})" if self.trace.gaps else ""
            raise InputError(
                f"{path} is not a NAMD log, and sets none of a NAMD configuration's keywords, "
                f"such as structure or cutoff{hint}; `simhpc run --help` names the other kinds of workload"
            )

    def get(self, keyword: str, convert: Callable[[str], Any] = str) -> Any:
        """A keyword's value, or None if it is not set."""
        found = self.assignments.get(keyword.lower())
        if not found:
            return None
        # If one assignment is certain, a run that works skips the others.
        value, call = next((one for one in found if not one.call.doubt), found[0])
        if call.doubt:
            raise Undetermined(f"{keyword} is set under a condition, and {call.doubt.reason}")
        if isinstance(value, Unknown):
            raise Undetermined(value.reason)
        try:
            return convert(value)
        except ValueError as expected:
            raise Undetermined(f"{call.command.where} should give {keyword} {expected}") from None

    def file(self, keyword: str) -> Path | None:
        name = self.get(keyword)
        return name and file_at(file_at(self.trace.folder, self.get("cwd") or "."), name)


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
    config = Configuration(path, read_script(path))
    found = NamdInput(path)

    def attempt(name: str, work: Callable[[Configuration], dict[str, Any]]) -> None:
        try:
            found.settings |= {key: value for key, value in work(config).items() if value is not None}
        except Undetermined as problem:
            found.settings |= problem.known
            found.missing[name] = str(problem)
        except InputError as problem:
            found.missing[name] = str(problem)

    attempt("atoms", _atoms)
    attempt("cell", _cell)
    for keyword, (name, convert) in _DIRECT.items():
        try:
            if (value := config.get(keyword, convert)) is not None:
                found.settings[name] = value
        except Undetermined as problem:
            found.missing[name] = str(problem)
    attempt("barostat", _barostat)
    attempt("hgroup_cutoff", _hydrogen_groups)
    attempt("pme_grid", _pme_grid)
    _settle(found, config.trace.gaps)
    # NAMD has hundreds of keywords that do not matter here, so only a near miss can be told from one of them.
    for name, (first, *_) in islice(config.assignments.items(), 1000):
        if name not in KEYWORDS and (near := get_close_matches(name[:40], KEYWORDS, n=1, cutoff=0.92)):
            found.notes.append(f"{first.call.command.where} is ignored; is it a misspelling of {KEYWORDS[near[0]]}?")
    return found


def _atoms(config: Configuration) -> dict[str, Any]:
    readers = {"structure": read_psf, "parmfile": read_parm, "coordinates": lambda p: {"atoms": count_pdb_atoms(p)}}
    problems = []
    for keyword, read in readers.items():
        try:
            if path := config.file(keyword):
                return read(path)
        except (Undetermined, InputError) as problem:
            problems.append(str(problem))
    raise Undetermined(problems[0] if problems else "neither structure nor coordinates is given")


def _cell(config: Configuration) -> dict[str, Any]:
    if path := config.file("extendedSystem"):
        vectors = read_xsc(path)
    else:
        vectors = [config.get(f"cellBasisVector{n}", _vector) or [0, 0, 0] for n in "123"]
    if all(map(any, vectors)):
        return cell_settings(vectors)
    if config.trace.gaps:
        raise Undetermined(config.trace.gaps[0])
    if config.get("PME", flag):
        raise Undetermined("PME is on, but there are not three cell basis vectors")
    try:
        if path := config.file("coordinates"):
            return cell_settings(vectors, pdb_extent(path))
        raise Undetermined("coordinates is not given")
    except (Undetermined, InputError) as problem:
        periodic = cell_settings(vectors)["periodic"]
        raise Undetermined(f"an open axis needs the atoms' extent, and {problem}", periodic=periodic) from None


def _barostat(config: Configuration) -> dict[str, Any]:
    if config.get("langevinPiston", flag):
        return {"barostat": "langevin"}
    return {"barostat": "berendsen" if config.get("BerendsenPressure", flag) else "none"}


def _hydrogen_groups(config: Configuration) -> dict[str, Any]:
    return {"hgroup_cutoff": 0.0} if config.get("splitPatch", _one_of("hydrogen", "position")) == "position" else {}


def _pme_grid(config: Configuration) -> dict[str, Any]:
    lines = tuple(config.get(f"PMEGridSize{axis}", whole) or 0 for axis in "XYZ")
    if not all(lines) and not config.get("PMEGridSpacing", _real):
        gaps = config.trace.gaps
        raise Undetermined(gaps[0] if gaps else "neither PMEGridSizeX, Y and Z nor PMEGridSpacing is given")
    return {"pme_grid": lines if any(lines) else None}


def _settle(found: NamdInput, gaps: list[str]) -> None:
    """Apply what an absent keyword means, and what keywords mean together."""
    settings, missing = found.settings, found.missing
    if gaps:
        # Every real configuration states these, so their absence suggests that the unread code does.
        for name in ("cutoff", "pairlistdist", "pme"):
            if name not in settings:
                missing.setdefault(name, gaps[0])
        found.notes.append(f"{gaps[0]}; any keyword set there is taken at its default unless given with --set")
    if "cutoff" not in settings:
        missing.setdefault("cutoff", "it is not given")
    if "pme" not in missing:
        settings.setdefault("pme", False)
    if "timestep" in missing:  # it changes no time per step
        found.notes.append(f"the time step is taken as 1 fs: {missing.pop('timestep')}")
    if settings.get("balancer") == "centralized":
        settings["balancer"] = "central"

    axes = {name: settings.get(name, "auto") for name in ("pme_pencils_x", "pme_pencils_y", "pme_pencils_z")}
    count = settings.get("pme_pencils")
    if isinstance(count, int) and count > 1 and any(n not in ("auto", count) for n in axes.values()):
        settings |= {"pme_pencils": 1} | {name: count if n == "auto" else n for name, n in axes.items()}
