"""Profiles and tables of regions as measured runs. See docs/reference/profiles.md."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from simhpc.case import Case, make_case, setting_name
from simhpc.case.measured import MeasuredRun, MeasuredRuns, errors_at
from simhpc.case.measured.columns import NAMES
from simhpc.case.measured.nodes import on_stated_nodes
from simhpc.case.measured.series import LAYOUT
from simhpc.case.measured.table import Loader, setting_pairs, whole_count
from simhpc.case.workload import Workload
from simhpc.columns import column_key, counted, is_rank_name
from simhpc.errors import InputError, check_known
from simhpc.formats.measurements.function_names import ROOT, bare_name, match_names
from simhpc.formats.measurements.profiled_runs import ProfiledRun, read_profiled_runs
from simhpc.formats.measurements.regions import RegionProfile
from simhpc.machine.description import PREFIX, Machine
from simhpc.program.mpi_record import count as count_calls
from simhpc.text import count, pairs, setting

JOB = "cores", "nodes", "steps"  # what a profile may leave open, besides the workload's settings
_METADATA = {"numhosts": "nodes", "threads": "threads_per_rank", "omp_num_threads": "threads_per_rank"}
_ROLES = {name: role for role, names in NAMES.items() for name in names}


def read_profiles(
    paths: Sequence[Path],
    workload: str | Path | Workload | None,
    machine: str | Path | Machine | None,
    settings: Mapping[str, Any],
    allow_python: bool,
    match: Mapping[str, str],
    changing: Collection[str],
) -> MeasuredRuns:
    """`match` renames regions. Each profile must state the settings that the command is `changing`."""
    warnings: list[str] = []
    profiled = _renamed(read_profiled_runs(paths, warnings), match)
    loaders = {folder: Loader(folder, allow_python) for folder in {run.path.parent for run in profiled}}
    runs, nodes, ignored, notes, stepped = [], [], [], dict[str, None](), dict[str, int | None]()
    varying = _varying([run.metadata for run in profiled])
    for run in profiled:
        loader, stated = loaders[run.path.parent], dict(run.stated)
        roles = {_ROLES[key]: str(stated.pop(key)) for key in list(stated) if key in _ROLES and key != "steps"}
        for role, option in (("workload", workload), ("machine", machine)):
            if not (option or roles.get(role)):
                raise InputError(f"{run.path} does not say which {role} it is of; pass the nearest as --{role}")
        with errors_at(str(run.path)):
            found = loader.workload(workload, roles.get("workload", ""), settings)
            on = loader.machine(machine, roles.get("machine", ""))
            own, others = _stated(stated, found)
            own = _from_metadata(run.metadata, found, varying) | own | setting_pairs(roles.get("settings", ""))
            if not run.in_table:
                _check_stated(changing, {*own, *settings, *map(column_key, run.metadata)})
            if taken := [key for key in own if key not in (*settings, "cores")]:
                notes[f"took {', '.join(taken)} from what the profiles and their names state"] = None
            case, held = _case(found, on, own, settings, notes)
            if not case.steps:
                key = f"{case.identity().digest()} {[region.calls for region in run.profile.regions]}"
                stepped[key] = stepped[key] if key in stepped else _steps_by_calls(case, run.profile)
                if stepped[key]:
                    notes["took the number of steps from the profiles' counts of calls"] = None
                    case = replace(case, steps=stepped[key])
            seconds = run.profile.total_s or sum(own_s or all_s or 0 for _, own_s, all_s, _ in run.profile.regions)
            if not 0 < seconds < math.inf:
                raise InputError("its regions take no time; give the profile of a longer run")
        runs.append(MeasuredRun(case, "total_s", seconds, str(run.path), run.path.name, profile=run.profile))
        nodes.append(held)
        ignored.append(others)
    _check_matched(match.values(), runs)
    runs = on_stated_nodes(runs, nodes, warnings)
    _check_told_apart(runs, ignored, warnings)
    runs.sort(key=lambda run: (run.described(leave_out=LAYOUT), run.case.cores))
    warnings += dict.fromkeys(f"{run.case.workload.name}: {note}" for run in runs for note in run.case.workload.notes)
    return MeasuredRuns(runs, [*warnings, *notes])


def _renamed(runs: list[ProfiledRun], match: Mapping[str, str]) -> list[ProfiledRun]:
    if not match:
        return runs
    spelt = list(dict.fromkeys(name for run in runs for region in run.profile.regions for name in region.path))
    found = {name: given for name, given in match_names(spelt, match).items() if given in match}
    check_known("region of the profiles", match.keys() - found.values(), list(map(bare_name, spelt)), "--match")
    names = {name: match[given] for name, given in found.items()}
    return [run._replace(profile=run.profile.renamed(names)) for run in runs]


def _check_matched(names: Collection[str], runs: Sequence[MeasuredRun]) -> None:
    largest = {run.group: run.case for run in sorted(runs, key=lambda run: run.case.cores)}.values()
    if names and all(case.workload.app.mpi for case in largest):
        own = [name for case in largest for name in count_calls(case.mpi_program())]
        check_known("region of the workload", set(names) - match_names(names, own).keys(), own, "--match")


def _varying(metadata: Sequence[Mapping[str, str]]) -> set[str]:
    return {key for own in metadata for key, value in own.items() if metadata[0].get(key) != value}


def _stated(stated: Mapping[str, Any], workload: Workload) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values of a name or a table's columns by the settings that they are, and those that are none."""
    own, others, keys = {}, {}, workload.keys
    application = [key for key in keys if key not in workload.placement_keys]
    for name, value in stated.items():
        key = name.lower() if name.lower().startswith(PREFIX) else setting_name(column_key(name))
        longer = [other for other in application if other.endswith(f"_{key}")]  # as size for problem_size
        if name == "ranks" or (is_rank_name(name) and key not in keys and "cores" not in own):
            key = "cores"
        elif key in (*keys, "steps") or key.startswith(PREFIX):
            pass
        elif counted(name) == "nodes":
            key = "nodes"
        elif counted(name) == "threads" and workload.app.mpi:
            key = "threads_per_rank"
        elif key == "ppn":
            key = "ranks_per_node"
        elif len(longer) == 1:
            key = longer[0]
        else:
            others[name] = value
            continue
        if value != "":
            own[key] = setting(value)
    if "class" in own:
        others.pop("size", None)  # which the name of an NPB run implies
    return own, others


def _from_metadata(metadata: Mapping[str, str], workload: Workload, varying: Collection[str]) -> dict[str, Any]:
    """Only an exact name counts, as metadata has many. A default that all runs share needs no mention."""
    own = {}
    for name, value in metadata.items():
        if (key := column_key(name)) in workload.keys and key not in workload.placement_keys:
            with suppress(InputError):  # which the case then reports
                if name not in varying and workload.settings({key: value}) == workload.settings({}):
                    continue
            own[key] = value
        elif key in _METADATA and _METADATA[key] in (*workload.placement_keys, *JOB) and value.isdecimal():
            own[_METADATA[key]] = value
    return own


def _check_stated(changing: Collection[str], stated: Collection[str]) -> None:
    known = {*stated, *(_METADATA.get(key) for key in stated)}
    known |= {"ranks_per_node"} if "nodes" in known else set()
    for key in changing:
        if key not in known and not key.startswith(PREFIX) and key not in ("region_costs", "spare_cores"):
            raise InputError(
                f"--set changes only the predicted runs, and this profile doesn't say which {key} it had; "
                f"give that as --measured-with {key}=VALUE, which the predictions then have too"
            )


def _case(
    workload: Workload, machine: Machine, own: Mapping[str, Any], given: Mapping[str, Any], notes: dict[str, None]
) -> tuple[Case, int | None]:
    """With the nodes that it is still to be put on, if they are known."""
    settings = {**own, **given}
    job = {key: settings.pop(key) for key in JOB if key in settings and key not in workload.keys}
    cores, nodes, steps = (_count(key, job.get(key)) for key in JOB)
    if "cores" in own and "cores" in given and cores != _count("cores", own["cores"]):
        raise InputError(f"it is of {own['cores']} ranks, and not {cores}; leave out that setting")
    if not (cores or nodes):
        raise InputError("it does not say how many ranks ran; put that in its name, as in run.ranks8")
    if cores and nodes and "threads_per_rank" in own and given.keys().isdisjoint(LAYOUT):
        # A launcher that divides a node's cores among the ranks gives the first, whose count is recorded, the most.
        per_node, node_cores = math.ceil(cores / nodes), machine.node.cores
        fewer, spare = divmod(node_cores, per_node)
        if fewer and spare and _count("threads", own["threads_per_rank"]) == fewer + 1:
            settings |= {"threads_per_rank": fewer, "spare_cores": "true", "ranks_per_node": per_node}
            notes[
                f"{per_node} ranks of {fewer + 1} threads exceed a node's {node_cores} cores, so only {spare} are "
                f"taken to have that many, and the others {fewer}; set threads_per_rank={fewer + 1} if all had"
            ] = None
    if str(settings.get("threads_per_rank")) == "1" and "threads_per_rank" not in workload.values:
        del settings["threads_per_rank"]
    return make_case(workload, machine, cores, settings, steps, nodes=None if cores else nodes), cores and nodes


def _count(name: str, value: Any) -> int | None:
    try:
        return None if value is None else whole_count(name, float(value))
    except ValueError:
        raise InputError(f"{name} is {value!r:.40}; give a whole number from 1") from None


def _steps_by_calls(case: Case, profile: RegionProfile) -> int | None:
    """The steps with which most regions of the main loop have their measured calls, if the workload's own don't."""
    counts = [region for region in profile.regions if region.calls]
    if not (counts and case.workload.app.mpi and (steps := (program := case.mpi_program()).steps)):
        return None
    calls = {name: counted.calls.mean() for name, counted in count_calls(program).items()}
    names, measured = match_names((region.path[-1] for region in counts), calls), defaultdict[str, float](float)
    for region in counts:
        measured[names.get(region.path[-1], ROOT)] += region.calls or 0
    measured.pop(ROOT, None)
    if all(math.isclose(measured[name], calls[name], rel_tol=0.01) for name in measured):
        return None
    longer = count_calls(replace(case, steps=steps + 1).mpi_program())
    each_step = {name: longer[name].calls.mean() - calls[name] for name in measured if name in longer}
    votes = Counter(steps + round((measured[name] - calls[name]) / n) for name, n in each_step.items() if n > 0)
    likeliest, agreeing = votes.most_common(1)[0] if votes else (steps, 0)
    return likeliest if 2 * agreeing > votes.total() and agreeing > 1 and 0 < likeliest != steps else None


def _check_told_apart(runs: Sequence[MeasuredRun], ignored: Sequence[Mapping[str, Any]], warnings: list[str]) -> None:
    """Runs that differ in a number that the workload lacks would pass for repeats."""
    first: dict[str, Mapping[str, Any]] = {}
    for run, own in zip(runs, ignored, strict=True):
        theirs = first.setdefault(run.label, own)
        for name in own.keys() & theirs.keys():
            if own[name] != theirs[name] and not isinstance(own[name], str):
                values = " and ".join(pairs({name: each[name]}) for each in (theirs, own))
                raise InputError(
                    f"{run.where}: runs of {count(run.case.cores, 'rank')} have {values}, and {name} is no setting of "
                    f"{run.case.workload.name}; name it after one of {', '.join(run.case.workload.keys[:8])}"
                )
    if varying := _varying(ignored):
        warnings.append(f"ignored {', '.join(sorted(varying))}, which no workload has as a setting")
