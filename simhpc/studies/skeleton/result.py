"""What `skeleton` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from simhpc.notebook import notebook_view
from simhpc.text import count, duration, joined, number, percent, size

MESSAGES, MESSAGE_BYTES, COLLECTIVES, COLLECTIVE_BYTES = "messages", "message_bytes", "collectives", "collective_bytes"
COMPUTE, TIME = "compute_s", "time_s"
LEFT_OUT, STOOD_IN, FITTED = "left out", "stand-in", "fitted"
# For each quantity: its label, how it is shown, and the error up to which the check passes.
QUANTITIES = {
    MESSAGES: ("messages", number, 0.05),
    MESSAGE_BYTES: ("their bytes", size, 0.05),
    COLLECTIVES: ("calls of collectives", number, 0.05),
    COLLECTIVE_BYTES: ("their bytes", size, 0.05),
    COMPUTE: ("compute of a rank", duration, 0.15),
    TIME: ("simulated time", duration, 0.15),
}
Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Comparison:
    quantity: str
    recorded: float
    predicted: float
    exact: bool  # on every rank

    @property
    def error(self) -> float:
        return self.predicted / self.recorded - 1 if self.recorded else float(self.predicted > 0)

    @property
    def passed(self) -> bool:
        return abs(self.error) <= QUANTITIES[self.quantity][2]

    @property
    def outcome(self) -> str:
        if self.recorded == self.predicted:
            return "exact" if self.exact else "exact in sum"
        return f"{self.error:+.1%}" if abs(self.error) >= 0.0005 else "<0.1%"


@dataclass(frozen=True)
class Check:
    ranks: int  # of the recording that was left out
    built_from: list[int]
    machine: str
    comparisons: list[Comparison]
    failure: str  # why the skeleton doesn't run there
    no_replay: str  # why the times are not compared

    @property
    def passed(self) -> bool:
        return not self.failure and all(own.passed for own in self.comparisons)

    def __getitem__(self, quantity: str) -> Comparison:
        return {own.quantity: own for own in self.comparisons}[quantity]

    @property
    def misses(self) -> str:
        """Such as " in compute (+20%)"."""
        names = {MESSAGE_BYTES: "bytes of messages", COLLECTIVE_BYTES: "bytes of collectives", COMPUTE: "compute"}
        missed = [
            f"{names.get(own.quantity, QUANTITIES[own.quantity][0])} ({own.outcome})"
            for own in self.comparisons
            if not own.passed
        ]
        return f" in {joined(missed)}" if missed else ""

    @property
    def verdict(self) -> str:
        built = f"Built from {joined([f'{own:,}' for own in self.built_from])} ranks"
        return f"{built}, it {'matches' if self.passed else 'misses'} the recording on {self.ranks:,}{self.misses}."

    def table(self) -> Table:
        rows = []
        for own in self.comparisons:
            label, shown, _ = QUANTITIES[own.quantity]
            label += f" on {self.machine}" if own.quantity == TIME else ""
            if own.recorded or own.predicted:
                rows.append([label, shown(own.recorded), shown(own.predicted), own.outcome])
        return [f"on {self.ranks:,} ranks", "recorded", "skeleton", "error"], rows


@dataclass(frozen=True)
class OpenPart:
    site: str
    treatment: str  # LEFT_OUT, STOOD_IN or FITTED
    reason: str
    calls: int  # in the largest recording
    share: float | None  # of the ranks' time in its replay


def gaps(parts: Sequence[OpenPart]) -> Iterator[str]:
    """What a skeleton does about the calls that follow no rule."""
    for treatment, words in (LEFT_OUT, "leaves out the calls"), (STOOD_IN, "only approximates the messages"):
        if places := [own for own in parts if own.treatment == treatment]:
            shares = [own.share for own in places if own.share is not None]
            share = f", with {percent(sum(shares))} of the time" if shares else ""
            yield f"{words} from {count(len(places), 'place')}{share}"


@dataclass(frozen=True)
class SkeletonResult:
    source: str
    file: Path | None
    ranks: list[int]  # of each recording
    grids: list[list[int]]  # of those that it is built from
    groups: int  # of ranks that behave alike, in the largest
    rank_counts: list[str]  # the kinds of number that it takes, such as "cubes". With none, it takes any.
    check: Check
    parts: list[OpenPart]
    notes: list[str]

    def __repr__(self) -> str:
        return f"<SkeletonResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        parts = [
            f"{own.site}: {own.treatment}, as {own.reason}; {percent(own.share)} of the time" for own in self.parts
        ]
        return notebook_view(self.verdict, table=self.check.table(), lines=parts, notes=self.notes)

    @property
    def lines(self) -> int:
        return self.source.count("\n")

    @property
    def description(self) -> str:
        grid = f" on a process grid of {len(self.grids[0])} dimensions" if len(self.grids[0]) > 1 else ""
        counts = f"rank counts that are {joined(self.rank_counts)}" if self.rank_counts else "any rank count"
        return f"{self.file or 'The skeleton'} has {self.lines:,} lines, for {counts}{grid}."

    @property
    def verdict(self) -> str:
        return " ".join([self.description, self.check.verdict, *(f"It {own}." for own in gaps(self.parts))])

    def to_json(self) -> dict[str, Any]:
        comparisons = {
            own.quantity: {"recorded": own.recorded, "predicted": own.predicted, "error": own.error, "exact": own.exact}
            for own in self.check.comparisons
        }
        check = asdict(self.check) | {"comparisons": comparisons, "passed": self.check.passed}
        return asdict(self) | {
            "file": self.file and str(self.file),
            "lines": self.lines,
            "check": check,
            "verdict": self.verdict,
        }
