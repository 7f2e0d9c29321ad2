"""A user's NAMD file as a workload, and the tuned copy of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simhpc import InputError, NamdInput, check_outputs, config_inputs, read_namd, rewrite_config, write_atomic
from simhpc.apps.namd.parameters import PENCIL_AXES, TWO_AWAY, NamdSettings
from simhpc.apps.namd.patches import patch_grid
from simhpc.apps.namd.pme_layout import pme_layout
from simhpc.apps.namd.settings import check_names, namd_settings, resolve, two_away_settings

_WRITTEN = {"decomp_away", *TWO_AWAY, "pme_pencils", *PENCIL_AXES, "unload_pme", "ldb_period", "first_ldb_step"}
_WITHOUT_KEYWORD = {"load_drift", "compress_short", "compress_long"}


class LoadedNamd(NamedTuple):
    settings: NamdSettings
    notes: list[str]  # what was assumed; for standard error
    pes: int | None  # the PE count of a log's run


def load_namd(path: str | Path, overrides: Mapping[str, object] | None = None) -> LoadedNamd:
    """The settings of a configuration or log, with the user's on top."""
    overrides = overrides or {}
    check_names(overrides)
    found = read_namd(path)
    found.require(overrides)
    try:
        values = found.settings | _choices_in_log(found, overrides)
        return LoadedNamd(namd_settings(values, overrides), found.notes, found.pes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _choices_in_log(log: NamdInput, overrides: Mapping[str, object]) -> dict[str, Any]:
    """A log does not say which choices were automatic. Keep those that NAMD's rules would not have made."""
    if log.pes is None:
        return {}
    values = log.settings | {name: overrides[name] for name in log.missing if name in overrides}
    try:
        logged = namd_settings(values)
    except InputError:
        return {}  # the user's values may correct it, and otherwise the error is reported with them
    choices: dict[str, Any] = {}
    away = log.observed.get("away")
    if away and patch_grid(logged, log.pes).away != away:
        choices |= two_away_settings(away)
        log.notes.append(f"keeping the log's {' by '.join(f'{n}-away' for n in away)}; --set decomp_away=auto frees it")
    shape = patch_grid(namd_settings(values | choices), log.pes).shape
    if log.observed.get("patch_grid", shape) != shape:
        ours, theirs = ("x".join(map(str, grid)) for grid in (shape, log.observed["patch_grid"]))
        log.notes.append(f"the log has {theirs} patches, where the rules of NAMD 2.10's CPU build give {ours}")

    layout = pme_layout(logged, log.pes)
    pencils, slabs = log.observed.get("pencils"), log.observed.get("slabs")
    if layout and pencils and (True, pencils) != (layout.pencils, layout.counts):
        choices |= {"pme_pencils": 1, **dict(zip(PENCIL_AXES, pencils, strict=True))}
        log.notes.append(f"keeping the log's {'x'.join(map(str, pencils))} pencils; --set pme_pencils=auto frees them")
    elif layout and slabs and (False, slabs) != (layout.pencils, layout.counts[:2]):
        choices["pme_pencils"] = 0
        as_slabs = pme_layout(namd_settings(values | choices), log.pes)
        if as_slabs and as_slabs.counts[:2] != slabs:
            choices["pme_processors"] = max(slabs)
        log.notes.append(f"keeping the log's {slabs[0]} PME slabs")
    return choices


def write_config(
    source: str | Path, target: str | Path, settings: NamdSettings, pes: int, *, overwrite: bool = False
) -> list[str]:
    """Write a copy of the configuration `source` that runs `settings` on `pes` PEs. Returns notes for the user."""
    check_outputs([target], overwrite, inputs=config_inputs(source))
    tuned = resolve(settings, pes)
    content, _, notes = rewrite_config(source, tuned.model_dump())

    found = read_namd(source)
    supplied = settings.model_dump(include=set(found.missing))
    try:
        original = resolve(namd_settings(found.settings | supplied), pes)
    except InputError:
        notes.append("only the control points were written; the file still needs the values given with --set")
    else:
        before, after = original.model_dump(exclude=_WRITTEN | _WITHOUT_KEYWORD), tuned.model_dump()
        if differing := [name for name in before if before[name] != after[name]]:
            notes.append(f"not written, though simulated with other values than the file's: {', '.join(differing)}")
    if Path(target).parent.resolve() != Path(source).parent.resolve():
        notes.append(
            f"NAMD finds input files from a configuration's folder: move {target} to {Path(source).parent} to run it"
        )
    write_atomic(target, content, overwrite=overwrite)
    return notes
