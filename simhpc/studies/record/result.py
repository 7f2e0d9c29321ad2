"""What `record` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simhpc.formats.recording import NONE, Recording, Transfer
from simhpc.formats.recording.folder import DESCRIPTION, TABLES
from simhpc.formats.recording.notes import notes_on
from simhpc.notebook import notebook_view
from simhpc.text import count, duration


@dataclass(frozen=True)
class RecordResult:
    folder: Path
    status: int  # with which the command exited
    ranks: int
    calls: int
    messages: int  # sent point to point or to neighbours
    bytes_sent: int  # in those
    compute_s: float  # the mean of the ranks
    stored_bytes: int
    unrepresented: list[dict[str, Any]]  # each has a `call`, its `site`, and the number of `calls`
    notes: list[str]

    def __repr__(self) -> str:
        return f"<RecordResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        return notebook_view(self.verdict, notes=self.notes)

    @property
    def verdict(self) -> str:
        return (
            f"The recording {self.folder} has {count(self.calls, 'call')} and {count(self.messages, 'message')} of "
            f"{count(self.ranks, 'rank')}, with {duration(self.compute_s)} of compute for each rank."
        )

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"folder": str(self.folder)}


def summarize(recording: Recording, folder: Path, status: int) -> RecordResult:
    sizes = [
        messages["nbytes"][(messages["transfer"] < Transfer.RECEIVE) & (messages["peer"] != NONE)]
        for _, messages, _ in recording.by_rank
    ]
    return RecordResult(
        folder=folder,
        status=status,
        ranks=recording.ranks,
        calls=sum(int(own.calls["repeats"].sum()) for own in recording.by_rank),
        messages=sum(map(len, sizes)),
        bytes_sent=sum(int(own.sum()) for own in sizes),
        compute_s=recording.compute_s / recording.ranks,
        stored_bytes=sum((folder / name).stat().st_size for name in (DESCRIPTION, TABLES)),
        unrepresented=[
            {"call": site.call, "site": str(site), "calls": calls} for site, calls in recording.unrepresented().items()
        ],
        notes=notes_on(recording),
    )
