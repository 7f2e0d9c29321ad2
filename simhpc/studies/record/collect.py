"""From the files that the ranks left, to a recording, or to the reason why there is none."""

import errno
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simhpc.errors import InputError
from simhpc.files import check_readable
from simhpc.formats.recording import Recording, Site
from simhpc.formats.recording.folder import MAX_EVENTS
from simhpc.studies.record.events import EVENT, EventKind, RankEvents, SharedCommunicators
from simhpc.studies.record.symbols import RawFrame, named_frames
from simhpc.studies.record.wrapper import FOLDER_VARIABLE

PEAK_BYTES = 2  # of memory for each byte of events
_TOO_LONG = f"the run has more than the limit of {MAX_EVENTS:,} events; record fewer steps or ranks"
_FAILURES = {
    errno.E2BIG: _TOO_LONG,
    errno.EEXIST: (
        "the command started more than one MPI job; record each by itself. A launcher of another MPI than the "
        "program's has the same effect, as each process is then a job of one rank"
    ),
}


def collect(folder: Path, functions: Sequence[str], status: int, mpicc: str) -> Recording:
    ranks = _check_whole(folder, status, mpicc)
    stacks, library = zip(*(_stacks(folder / f"{rank}.frames") for rank in range(ranks)), strict=True)
    names = named_frames(frame for own in stacks for stack in own.values() for frame in stack)
    sites: dict[Site, int] = {}
    communicators, by_rank, ends = SharedCommunicators(), [], []
    for rank, own in enumerate(stacks):
        raw = np.fromfile(folder / f"{rank}.events", EVENT)
        events = RankEvents(raw)
        pairs, pair_of = np.unique(
            events.calls["b"] * np.int64(len(functions)) + events.calls["a"], return_inverse=True
        )
        numbers = []
        for stack, function in (divmod(pair, len(functions)) for pair in pairs.tolist()):
            frames = tuple(frame for each in reversed(own[stack]) for frame in names[each])
            numbers.append(sites.setdefault(Site(functions[function], frames), len(sites)))
        by_rank.append(events.tables(np.array(numbers)[pair_of], communicators))
        ends.append((raw["x"][-1], max(raw["y"][-1], 0)))
    if missing := set(communicators.all[0].members.tolist()) - set(range(ranks)):
        raise InputError(_not_preloaded(min(missing)))
    polling_s, other_threads_s = (np.sum(ends, axis=0) * 1e-9).tolist()
    return Recording(
        by_rank,
        list(sites),
        communicators.all,
        library=library[0],
        polling_s=polling_s,
        other_threads_s=other_threads_s,
    )


def _check_whole(folder: Path, status: int, mpicc: str) -> int:
    """Returns the number of ranks."""

    def numbers(ending: str) -> list[int]:
        return sorted(int(path.stem) for path in folder.glob(f"*.{ending}"))

    if (other := folder / "other.library").exists():
        raise InputError(
            f"the program uses {other.read_text(errors='replace')}, and {mpicc} belongs to another MPI, so the program "
            "was stopped in MPI_Init; name its own MPI's compiler with --mpicc, and use that MPI's launcher"
        )
    if errors := numbers("error"):
        unwritten = f"the ranks could not write in {folder.parent}: {os.strerror(errors[0])}"
        raise InputError(_FAILURES.get(errors[0], unwritten))
    if aborted := numbers("abort"):
        raise InputError(f"rank {aborted[0]} called MPI_Abort; only a run that reaches MPI_Finalize can be kept")
    if not (ranks := numbers("events")):
        if status:
            raise InputError(f"the command ended with status {status} before any rank was through MPI_Init")
        raise InputError(
            "no process called MPI_Init in a shared library; the program must use MPI, and be linked to it "
            "dynamically, as `ldd` shows"
        )
    files = [folder / f"{rank}.events" for rank in ranks]
    if unfinished := [rank for rank, file in zip(ranks, files, strict=True) if not _has_end(file)]:
        which = f"rank {unfinished[0]}" if len(unfinished) == 1 else f"{len(unfinished)} of its {len(ranks)} ranks"
        raise InputError(f"the command ended with status {status} before {which} reached MPI_Finalize")
    if ranks[-1] >= len(ranks):
        raise InputError(_not_preloaded(min(set(range(len(ranks))) - set(ranks))))
    if (nbytes := sum(file.stat().st_size for file in files)) > MAX_EVENTS * EVENT.itemsize:
        raise InputError(_TOO_LONG)
    check_readable("what the ranks wrote", nbytes * PEAK_BYTES)
    return len(ranks)


def _not_preloaded(rank: int) -> str:
    return (
        f"rank {rank} ran without the recorder; on several hosts, --out and simhpc's cache must be on a shared file "
        f"system, and Open MPI's launcher needs `-x LD_PRELOAD -x {FOLDER_VARIABLE}`"
    )


def _has_end(file: Path) -> bool:
    last = file.stat().st_size - EVENT.itemsize
    return last >= 0 and np.fromfile(file, EVENT, offset=last)["kind"][0] == EventKind.END


def _stacks(file: Path) -> tuple[dict[int, list[RawFrame]], str]:
    """A rank's stacks by their numbers, innermost frame first, and the name of its MPI library."""
    library, *texts = os.fsdecode(file.read_bytes()).split("\0")
    stacks = defaultdict(list)
    for stack, path, function, number in zip(*(texts[field::4] for field in range(4)), strict=False):
        stacks[int(stack)].append(RawFrame(path, function, int(number)))
    return stacks, " ".join(library.partition("\n")[0].partition(",")[0].split())
