"""Timelines in the Trace Event Format, which Perfetto and chrome://tracing open. Times are nanoseconds."""

import json
from typing import Any

PROCESS = 1
FIRST_THREAD = 2  # Perfetto takes thread 0 for the idle task, and the process's own number for its main thread


class Timeline:
    def __init__(self, title: str, tracks: dict[int, str]) -> None:
        self.title, self.tracks = title, tracks
        self._slices: list[str] = []
        self._arrows: list[str] = []

    def add_slice(self, track: int, name: str, category: str, start: int, end: int, **details: Any) -> None:
        """Slices of one track follow each other or nest. A parent comes before its children."""
        times = {"ts": _microseconds(start), "dur": _microseconds(end - start)}
        self._slices.append(_event("X", name, track, cat=category, args=details, **times))

    def add_arrow(self, tail: tuple[int, int], head: tuple[int, int], nbytes: int) -> None:
        """Each end is a track and a time, and is drawn at the innermost slice that holds that time."""
        name, flow = f"{nbytes} B", {"cat": "message", "id": len(self._arrows) // 2 + 1}
        self._arrows.append(_event("s", name, tail[0], ts=_microseconds(tail[1]), **flow))
        self._arrows.append(_event("f", name, head[0], ts=_microseconds(head[1]), bp="e", **flow))

    def text(self) -> str:
        names = [_event("M", "process_name", 0, args={"name": self.title})]
        for track, name in self.tracks.items():
            names.append(_event("M", "thread_name", track, args={"name": name}))
            names.append(_event("M", "thread_sort_index", track, args={"sort_index": track}))
        return '{"displayTimeUnit":"ns","traceEvents":[\n' + ",\n".join(names + self._slices + self._arrows) + "\n]}\n"


def _event(phase: str, name: str, track: int, **fields: Any) -> str:
    return json.dumps({"ph": phase, "name": name, "pid": PROCESS, "tid": FIRST_THREAD + track, **fields})


def _microseconds(nanoseconds: int) -> float:
    # A tenth more, so that a reader that truncates to nanoseconds sees no overlap between neighbours.
    return (10 * nanoseconds + 1) / 10_000
