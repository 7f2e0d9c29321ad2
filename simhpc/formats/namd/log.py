"""NAMD's log: the `Info:` lines that it prints while starting up, and the time that its steps took."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from simhpc.errors import InputError
from simhpc.formats.namd.features import EXTRAS, SELDOM, UNMODELLED, alchemy_grids
from simhpc.formats.namd.input import NamdInput, cell_settings
from simhpc.formats.reading import first_block, text_blocks

HEAD_MB = 16  # start-up comes first; the rest of a long log is energies

_INT = r"([0-9]{1,12})"
_REAL = r"(-?[0-9]{1,12}(?:\.[0-9]{0,20})?(?:e[-+]?[0-9]{1,2})?)"
_SETTINGS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "atoms": (f"{_INT} ATOMS", int),
    **{name: (f"{_INT} {name}", int) for name in ("bonds", "angles", "dihedrals", "impropers", "crossterms")},
    "cutoff": (f"(?:SWITCHING OFF|CUTOFF) {_REAL}", float),
    "pairlistdist": (f"PAIRLIST DISTANCE {_REAL}", float),
    "hgroup_cutoff": (f"HYDROGEN GROUP CUTOFF {_REAL}", float),
    "margin": (f"MARGIN {_REAL}", float),
    "timestep": (f"TIMESTEP {_REAL}", float),
    "steps_per_cycle": (f"STEPS PER CYCLE {_INT}", int),
    "pairlists_per_cycle": (f"PAIRLISTS PER CYCLE {_INT}", int),
    "pairlist_min_procs": (f"REQUIRING {_INT} PROCESSORS FOR PAIRLISTS", int),
    "nonbonded_frequency": (f"NONBONDED FORCES EVALUATED EVERY {_INT} STEPS", int),
    "min_atoms_per_patch": (f"MIN ATOMS PER PATCH {_INT}", int),
    "max_patches": (f"LIMITING NUMBER OF PATCHES TO {_INT}", int),
    "pme_frequency": (f"FULL ELECTROSTATIC EVALUATION FREQUENCY {_INT}", int),
    "pme_grid_spacing": (f"PME MAXIMUM GRID SPACING {_REAL}", float),
    "pme_order": (f"PME INTERPOLATION ORDER {_INT}", int),
    "balancer": ("LOAD BALANCER (Central|Hybrid|None)(?:ized)?", str.lower),
    "hybrid_group_size": (f"HYBRIDLB GROUP SIZE {_INT}", int),
    "first_ldb_step": (f"FIRST LDB TIMESTEP {_INT}", int),
    "ldb_period": (f"LDB PERIOD {_INT} steps", int),
    "alpha_cutoff": (f"GBIS BORN RADIUS CUTOFF: {_REAL} Ang", float),
    "fixed_atoms": (f"{_INT} FIXED ATOMS", int),
    "pme_grids": (f"LOCAL ENHANCEMENT FACTOR IS {_INT}", int),
}
_OBSERVED = {
    "patch_grid": "PATCH GRID IS " + " BY ".join([rf"{_INT}(?: \(PERIODIC\))?"] * 3),
    "away": "PATCH GRID IS " + " BY ".join(["([12])-AWAY"] * 3),
    "slabs": f"PME using {_INT} and {_INT} processors.*",
    "pencils": f"PME using {_INT} x {_INT} x {_INT} pencil grid.*",
}
# A launcher may put its own label, such as a rank, before each line.
_LINE = re.compile(
    r"^[^#\n]{0,40}?\b(?:Info:|(?=TIMING:|TCL: (?:Running|Minimizing)|Charm\+\+> Running on))(.*)", re.M | re.I
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _lines(block: bytes) -> list[str]:
    """The `Info:` lines without that word, those that time steps or start them, and Charm++'s on its nodes."""
    return [" ".join(line.split()) for line in _LINE.findall(_COLOUR.sub("", block.decode(errors="replace")))]


def starts_log(head: bytes) -> bool:
    starts = r"NAMD |Running on [0-9]+ processors|STEPS PER CYCLE|PATCH GRID IS"
    return any(re.match(starts, line, re.IGNORECASE) for line in _lines(head))


def is_log(path: Path) -> bool:
    return starts_log(first_block(path))


def read_log(path: Path) -> NamdInput:
    text = "\n".join(line for block in islice(text_blocks(path), HEAD_MB) for line in _lines(block))
    # A job that restarts appends to its log: read the first run alone.
    banners = [match.start() for match in re.finditer(r"^NAMD \S+ for ", text, re.MULTILINE)]
    text = text[: banners[1]] if len(banners) > 1 else text

    def find(pattern: str, convert: Callable[[str], Any] = str) -> tuple[Any, ...]:
        match = re.search(f"^{pattern}$", text, re.MULTILINE | re.IGNORECASE)
        return tuple(map(convert, match.groups() or [match[0]])) if match else ()

    def find_one(pattern: str, convert: Callable[[str], Any]) -> Any:
        return next(iter(find(pattern, convert)), None)

    result = NamdInput(path)
    settings = result.settings
    for name, (pattern, convert) in _SETTINGS.items():
        if (value := find_one(pattern, convert)) is not None:
            settings[name] = value
    _read_layout(text, result)
    result.step_s = _step_seconds(text, settings)
    result.observed = {name: values for name, pattern in _OBSERVED.items() if (values := find(pattern, int))}
    if computes := find(f"CREATING {_INT} COMPUTE OBJECTS", int):
        result.observed["computes"] = computes[0]

    patch_size = find_one(f"PATCH DIMENSION {_REAL}", float)
    if patch_size is None or "cutoff" not in settings:
        absent = "PATCH DIMENSION" if patch_size is None else "CUTOFF"
        raise InputError(
            f"{path} has no {absent} line, so NAMD's start-up is cut short "
            "or filtered out; use a whole log, or the configuration file"
        )
    hgroup_cutoff = settings.setdefault("hgroup_cutoff", 0.0)  # not printed when patches are split by position
    # Some lines are left out when they hold a default, but the patch size is always the one used.
    settings.setdefault("pairlistdist", round(patch_size - hgroup_cutoff - settings.get("margin", 0), 6))
    settings.setdefault("margin", max(0, round(patch_size - hgroup_cutoff - settings["pairlistdist"], 6)))
    if find("LANGEVIN PISTON PRESSURE CONTROL ACTIVE"):
        settings["barostat"] = "langevin"
    elif find("BERENDSEN PRESSURE COUPLING ACTIVE"):
        settings["barostat"] = "berendsen"
    settings["flexible_cell"] = bool(find("CELL FLUCTUATION IS ANISOTROPIC"))
    settings["rigid_bonds"] = bool(find("RIGID BONDS TO HYDROGEN : (?:ALL|WATER)"))
    settings["langevin"] = bool(find("LANGEVIN DYNAMICS ACTIVE"))
    settings["unload_pme"] = bool(find("REMOVING LOAD FROM PME NODES"))
    grid = find(f"PME GRID DIMENSIONS {_INT} {_INT} {_INT}", int)
    settings["pme"] = bool(grid or find("(?:PME|PARTICLE MESH EWALD) .*"))
    if grid:
        settings["pme_grid"] = grid
    else:
        result.missing["pme_grid"] = "the log has no PME GRID DIMENSIONS line"
    settings["gbis"] = bool(find("GBIS GENERALIZED BORN IMPLICIT SOLVENT ACTIVE"))
    settings["sasa"] = bool(find("SASA SURFACE TENSION.*"))
    if find("FORCES BETWEEN FIXED ATOMS ARE CALCULATED"):
        settings.pop("fixed_atoms", None)
    if (integrating := find(r"THERMODYNAMIC INTEGRATION \(TI\) ON")) or find("ALCHEMICAL FEP ON"):
        # The log says RETAINED where the keyword alchDecouple is on.
        settings["alch_decouple"] = bool(find(".* INTRA-ALCHEMICAL NON-BONDED INTERACTIONS WILL BE RETAINED"))
        start = find(f"FEP ELEC. ACTIVE FOR EXNIHILATED PARTICLES BETWEEN LAMBDA = {_REAL} .*", float) or (0.5,)
        settings["pme_grids"] = alchemy_grids(bool(integrating), settings["alch_decouple"], start[0])
    for name, line in (("pes_without_patches", "PATCHES FROM PROCESSOR"), ("pes_without_load", "LOAD FROM NODE")):
        settings[name] = sum(bool(find(f"REMOVING {line} {pe}")) for pe in (0, 1))

    for key, feature in UNMODELLED.items():
        if feature.logged and find(f"(?:{feature.logged}).*"):
            result.unmodelled[key] = "the log shows it"
    extras = [feature.name for feature in EXTRAS if feature.logged and find(f"(?:{feature.logged}).*")]
    periods = re.findall(f"^(?:(?:VELOCITY |FORCE )?DCD|RESTART) FREQUENCY {_INT}$", text, re.MULTILINE)
    if any(0 < int(steps) < SELDOM for steps in periods):
        extras.append("frequent output")
    result.note_extras(extras)

    if "atoms" not in settings:
        result.missing["atoms"] = "the log has no structure summary"

    vectors = [find(f"PERIODIC CELL BASIS {n} {_REAL} {_REAL} {_REAL}", float) or (0, 0, 0) for n in "123"]
    if all(map(any, vectors)):
        settings |= cell_settings(vectors)
    elif settings["pme"] or "patch_grid" not in result.observed:
        result.missing["cell"] = "the log does not have three PERIODIC CELL BASIS lines"
    else:
        axes = zip(result.observed["patch_grid"], result.observed.get("away", (1, 1, 1)), strict=True)
        settings |= cell_settings(vectors, [(patches - 0.5) * patch_size / away for patches, away in axes])
        result.notes.append("the atoms' extent along open axes is estimated from the patch grid")
    return result


def _read_layout(text: str, result: NamdInput) -> None:
    """The build, and where it ran. What NAMD calls nodes are its processes."""

    def search(pattern: str) -> re.Match[str] | None:
        return re.search(f"^{pattern}", text, re.MULTILINE | re.IGNORECASE)

    running = search(f"Running on {_INT} processors(?:, {_INT} nodes)?(?:.* {_INT} physical nodes)?")
    if not running or not int(running[1]):
        return
    pes, processes, nodes = (int(number or 0) for number in running.groups())
    result.pes = pes
    # Without the topology, Charm++ counts each process as a physical node.
    result.nodes = None if search("CPU topology information unavailable") and nodes > 1 else nodes or None
    platform = r"(?:NAMD|Based on Charm\+\+/Converse) \S+ for \S*"
    if search(f"{platform}multicore"):
        result.build, result.ppn, result.nodes = "multicore", pes, 1
    elif processes and (search(f"{platform}-smp") or max(nodes, 2) <= processes < pes):
        result.build, result.ppn = "SMP", -(-pes // processes)
    elif processes == 1 < pes and nodes <= 1:
        result.build, result.ppn = "multicore", pes
    else:
        result.build = "non-SMP"
    if node := search(rf"Charm\+\+> Running on .*\((?:{_INT} sockets? x {_INT} cores? x .* = )?{_INT}-way SMP\)"):
        *shape, threads = (int(number or 0) for number in node.groups())
        result.node_threads, result.node_shape = threads or None, tuple(shape) if all(shape) else None


def _step_seconds(text: str, settings: dict[str, Any]) -> float | None:
    """The median of NAMD's own benchmarks, or else of its TIMING lines after the first balancing passes."""
    # A step of minimization does other work than one of dynamics.
    parts = re.split(r"^(?=TCL: )", text, flags=re.MULTILINE)
    dynamics = "".join(part for part in parts if not part.startswith("TCL: Minimizing"))
    times = re.findall(f"^Benchmark time: [0-9]+ CPUs {_REAL} s/step", dynamics, re.MULTILINE)
    if not times:
        first = re.search(f"^FIRST TIMESTEP {_INT}$", text, re.MULTILINE)
        balanced = int(first[1] if first else 0)
        if settings.get("balancer") != "none":
            balanced += 3 * settings.get("first_ldb_step", 100)
        timings = re.findall(f"^TIMING: {_INT} .* Wall: [^ ]+, {_REAL}/step", dynamics, re.MULTILINE)
        times = [seconds for step, seconds in timings if int(step) > balanced]
    positive = [seconds for seconds in map(float, times) if seconds > 0]
    return median(positive) if positive else None
