"""A recording as a trace. See docs/reference/recording.md."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.errors import InputError
from simhpc.formats.recording import NONE, Family, Recording
from simhpc.formats.recording.notes import notes_on
from simhpc.formats.traces.recorded.collectives import collectives_of
from simhpc.formats.traces.recorded.joined import joined
from simhpc.formats.traces.recorded.paths import RecordedPaths
from simhpc.formats.traces.recorded.posts import posts_of
from simhpc.formats.traces.tables import MAX_OPERATIONS
from simhpc.program.trace import CALC, COLLECTIVE, OPERATION, RECV, SEND, WAIT, Trace, dependencies_of
from simhpc.program.trace.table import Table


def recorded_trace(recording: Recording, name: str) -> Trace:
    """A call becomes up to three parts: the work before it, the messages that it starts, and its wait or collective."""
    job = joined(recording)
    calls = job.calls
    collectives, collective_of, straight = collectives_of(job, name)
    posts, unmatched = posts_of(job, straight)
    awaited = posts["completed"] != NONE

    has_work = calls["compute"] > 0
    post_counts = np.bincount(posts["call"], minlength=len(calls))
    has_end = post_counts == 0  # so that every call is counted
    has_end[posts["completed"][awaited]] = True
    lengths = has_work + post_counts + has_end
    if (total := int(lengths.sum())) > MAX_OPERATIONS:
        raise InputError(
            f"{name} has {total:,} operations, and a replay may have {MAX_OPERATIONS:,}; record fewer steps, or make a "
            "workload of it with `simhpc skeleton`"
        )
    starts = np.cumsum(lengths) - lengths
    firsts, ends = starts + has_work, starts + lengths - 1  # of the call itself
    post_rows = firsts[posts["call"]] + np.arange(len(posts)) - (np.cumsum(post_counts) - post_counts)[posts["call"]]

    paths = RecordedPaths(recording.sites)
    rows = Table(OPERATION, total)
    sites = np.repeat(calls["site"], lengths)
    rows["kind"], rows["file"], rows["is_call"][firsts] = WAIT, sites + 1, True
    rows["rank"], rows["strand"] = np.repeat(job.rank, lengths), np.repeat(calls["thread"], lengths)
    rows["function"], rows["region"] = (numbers[sites] for numbers in paths.of_calls())

    work = starts[has_work]
    rows["kind"][work], rows["amount"][work] = CALC, calls["compute"][has_work]
    previous = _previous_sites(calls, job.rank)
    rows["function"][work], rows["region"][work] = paths.of_work(previous[has_work], calls["site"][has_work])

    rows["kind"][post_rows] = np.where(posts["is_send"], SEND, RECV)
    rows["amount"][post_rows] = np.where(posts["is_send"], posts["nbytes"], np.inf)
    for column in "peer", "tag", "context":
        rows[column][post_rows] = posts[column]

    whole = np.flatnonzero(collective_of != NONE)
    rows["kind"][ends[whole]], rows["peer"][ends[whole]] = COLLECTIVE, collective_of[whole]
    later = whole[calls["completed"][whole] > whole]
    before = np.concatenate([post_rows[awaited], ends[later]])
    after = ends[np.concatenate([posts["completed"][awaited], calls["completed"][later]])]
    return Trace(
        recording.ranks,
        rows,
        dependencies_of(before, after),
        list(paths.functions),
        in_order=True,
        collectives=collectives,
        files=[name, *map(str, recording.sites)],
        cold=True,
        notes=_notes(recording, unmatched),
        regions=list(paths.regions),
    )


def _previous_sites(calls: NDArray[Any], rank: NDArray[np.int32]) -> NDArray[np.int32]:
    """That of the same thread's previous call, or the call's own if it is the first."""
    thread = calls["thread"].astype(np.int64) << 32 | rank
    order = np.argsort(thread, kind="stable")
    follows = thread[order[1:]] == thread[order[:-1]]
    previous = calls["site"].copy()
    previous[order[1:][follows]] = calls["site"][order[:-1][follows]]
    return previous


def _notes(recording: Recording, unmatched: int) -> list[str]:
    host = f" on {recording.processor}" if recording.processor else ""
    notes = [
        f"note: compute takes the time that it took{host}, times seconds_scale, which is 1 unless you set it; "
        "`simhpc predict` finds the factor from a measured run",
        *notes_on(recording),
    ]
    # What these did depended on the timing of the recorded run.
    is_choice = np.array(
        [site.call.startswith(("MPI_Test", "MPI_Waitany", "MPI_Waitsome")) for site in recording.sites]
    )
    choices = sum(
        np.count_nonzero(is_choice[calls["site"]] & (calls["family"] == Family.COMPLETION))
        + np.count_nonzero(messages["any_source"])
        for calls, messages, _ in recording.by_rank
    )
    if choices:
        notes.append(
            f"note: wildcards, tests and waits for any request ({choices:,}) take the messages that they took when "
            "they were recorded"
        )
    if any(own.calls["thread"].any() for own in recording.by_rank):
        notes.append("note: several threads call MPI; they share their rank's core, and don't wait for each other")
    if unmatched:
        notes.append(f"note: sends or receives ({unmatched:,}) that the program gave no partner are left out")
    return notes
