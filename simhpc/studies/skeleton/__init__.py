"""Write a workload for any rank count from recordings at several. See docs/reference/skeleton.md."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import check_readable, write_atomic
from simhpc.formats.recording import Recording
from simhpc.formats.recording.folder import folder_of, read_recording
from simhpc.formats.recording.notes import notes_on
from simhpc.guard import guarding_inputs
from simhpc.inference import infer
from simhpc.inference.writing import with_caveats
from simhpc.machine.description import Machine, load_machine
from simhpc.results.outputs import check_outputs
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.skeleton.check import check, replayed
from simhpc.studies.skeleton.parts import caveats, notes_on_skeleton, open_parts
from simhpc.studies.skeleton.result import SkeletonResult

MAX_CALLS = 20_000_000  # of all recordings together
MAX_SITES = 5_000
BYTES_PER_CALL = 450  # of memory, with the replay of the largest recording
LEAST_SHARED = 0.25  # of the call sites of two recordings of one program


@guarding_inputs()
def skeleton(
    recordings: Iterable[str | Path],
    *,
    out: str | Path | None = None,
    machine: str | Path | Machine = "cluster",
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> SkeletonResult:
    """Find the program behind `recordings`, which are folders, and write it to the Python file `out`.

    It is first built without the largest recording, and compared with that. Their times are simulated on `machine`.
    """
    folders = [folder_of(own) for own in ([recordings] if isinstance(recordings, str | os.PathLike) else recordings)]
    if out is not None and Path(out).suffix.lower() != ".py":
        raise InputError(f"--out {out}: a workload is a Python file; give a name that ends in .py")
    check_outputs([out], overwrite)
    machine = load_machine(machine)
    progress("reading", 0.0)
    read = _read(folders)
    largest = list(read)[-1]
    others = [own for own in read.values() if _scale(own) < _scale(read[largest])]

    progress("finding the program", 0.0)
    whole, trial = infer(list(read.values())), infer(others)
    progress("checking it", 0.0)
    replay = replayed(largest, machine, progress)
    checked, parts = check(trial, read[largest], replay, machine, progress), open_parts(whole, replay)
    source = with_caveats(whole.text, caveats(checked, parts))
    if out is not None:
        write_atomic(Path(out), source, overwrite=overwrite)
    structure = whole.structure
    return SkeletonResult(
        source=source,
        file=None if out is None else Path(out),
        ranks=sorted(own.ranks for own in read.values()),
        grids=[list(structure.rule.dims(run.ranks)) for run in structure.runs],
        groups=structure.behaviours,
        rank_counts=whole.limits.families,
        check=checked,
        parts=parts,
        notes=[*notes_on(read[largest]), *notes_on_skeleton(whole)],
    )


def _scale(recording: Recording) -> tuple[int, float]:
    return recording.ranks, recording.size or 0


def _read(folders: Sequence[Path]) -> dict[Path, Recording]:
    """The largest last."""
    read: dict[Path, Recording] = {}
    calls = 0
    for folder in {os.path.realpath(own): own for own in folders}.values():
        read[folder] = recording = read_recording(folder)
        calls += sum(len(own.calls) for own in recording.by_rank)
        if calls > MAX_CALLS:
            raise InputError(f"the recordings have over {MAX_CALLS:,} calls, which is the limit; record fewer steps")
        check_readable(folder, calls * BYTES_PER_CALL)
        if len(recording.sites) > MAX_SITES:
            raise InputError(f"{folder} calls MPI from over {MAX_SITES:,} places, which is the limit")
        if recording.size is not None and not (recording.size.is_integer() and 0 < recording.size < 2**40):
            raise InputError(f"{folder} has the size {recording.size:g}; label the recordings with whole numbers")
    if len({own.ranks for own in read.values()}) < 2:
        raise InputError("a skeleton needs recordings at two or more rank counts, and is much surer with four")
    labelled = {own.size is not None: folder for folder, own in read.items()}
    if len(labelled) > 1:
        raise InputError(f"{labelled[True]} has a --size, and {labelled[False]} has none; label all or none")
    read = dict(sorted(read.items(), key=lambda pair: _scale(pair[1])))
    _check_one_program(read)
    return read


def _check_one_program(read: dict[Path, Recording]) -> None:
    places = {
        folder: {(site.call, tuple(frame.place for frame in site.frames)) for site in own.sites if site.frames}
        for folder, own in read.items()
    }
    largest = list(read)[-1]
    for folder, own in places.items():
        if len(own & places[largest]) < LEAST_SHARED * min(len(own), len(places[largest])):
            raise InputError(
                f"{folder} and {largest} call MPI from different places; record one program, and don't edit it between "
                "the recordings"
            )
