"""Timelines in the Trace Event Format, which Perfetto and chrome://tracing open. Times are nanoseconds."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

PROCESS = 1
FIRST_THREAD = 2  # Perfetto takes thread 0 for the idle task, and the process's own number for its main thread


class Slice(NamedTuple):
    """Slices of one track follow each other or nest. A parent comes before its children."""

    track: int
    name: str
    category: str
    start: int
    end: int
    details: Mapping[str, Any] | None = None


class Arrow(NamedTuple):
    """Each end is drawn at the innermost slice that holds its time."""

    source: int
    sent: int
    target: int
    received: int
    nbytes: int


def trace_text(title: str, tracks: Mapping[int, str], slices: Iterable[Slice], arrows: Iterable[Arrow]) -> str:
    events = [_event("M", "process_name", 0, args={"name": title})]
    for track, name in tracks.items():
        events.append(_event("M", "thread_name", track, args={"name": name}))
        events.append(_event("M", "thread_sort_index", track, args={"sort_index": track}))
    for span in slices:
        times = {"ts": _microseconds(span.start), "dur": _microseconds(span.end - span.start)}
        events.append(_event("X", span.name, span.track, cat=span.category, args=span.details or {}, **times))
    for number, arrow in enumerate(arrows, start=1):
        name, flow = f"{arrow.nbytes} B", {"cat": "message", "id": number}
        events.append(_event("s", name, arrow.source, ts=_microseconds(arrow.sent), **flow))
        events.append(_event("f", name, arrow.target, ts=_microseconds(arrow.received), bp="e", **flow))
    return '{"displayTimeUnit":"ns","traceEvents":[\n' + ",\n".join(events) + "\n]}\n"


def _event(phase: str, name: str, track: int, **fields: Any) -> str:
    return json.dumps({"ph": phase, "name": name, "pid": PROCESS, "tid": FIRST_THREAD + track, **fields})


def _microseconds(nanoseconds: int) -> float:
    # A tenth more, so that a reader that truncates to nanoseconds sees no overlap between neighbours.
    return (10 * nanoseconds + 1) / 10_000
