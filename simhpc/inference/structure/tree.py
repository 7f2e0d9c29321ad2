"""The program as a tree that all ranks and recordings share. Each event is one statement in one iteration."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from simhpc.formats.recording import Site
from simhpc.inference.arrays import Integers


@dataclass(eq=False)
class Statement:
    site: Site
    method: str  # as in `Action`
    rows: list[Integers]  # its events in each recording
    loops: tuple["Loop", ...] = ()  # outermost first
    # What is found out about it. Laws are Python expressions.
    laws: dict[str, str] = field(default_factory=dict)  # by argument
    when: tuple[str, ...] = ()  # conditions on the numbers of the iterations
    guesses: list[str] = field(default_factory=list)  # what is only fitted
    failure: str = ""  # why it is left out
    gaps: list[str] = field(default_factory=list)  # why some of its calls are


@dataclass(eq=False)
class Loop:
    body: list["Part"]
    trips: list[Integers]  # in each recording: its iterations, in each iteration of the loops around it
    index: str = ""  # the name of its counter
    count: str = ""
    is_exact: bool = True  # whether its count is
    is_closed: bool = True  # whether each message and request ends in the iteration in which it starts


@dataclass(eq=False)
class Branch:
    body: list["Part"]
    condition: str


@dataclass(eq=False)
class Computation:
    seconds: str
    where: str = ""
    jitter: float = 0.0


Part = Statement | Loop | Branch | Computation


def parts_in(body: Sequence[Part]) -> Iterator[Part]:
    for part in body:
        yield part
        if isinstance(part, Loop | Branch):
            yield from parts_in(part.body)


def statements_in(body: Sequence[Part]) -> list[Statement]:
    return [part for part in parts_in(body) if isinstance(part, Statement)]


def loops_in(body: Sequence[Part]) -> list[Loop]:
    return [part for part in parts_in(body) if isinstance(part, Loop)]
