"""What ties statements together: the messages from sends to receives, and the requests from those to their waits."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np

from simhpc.formats.recording import NONE, Site
from simhpc.inference.arrays import Integers, distinct
from simhpc.inference.events import STAND_IN
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Loop, Statement, statements_in


@dataclass(eq=False)
class Pending:
    """The requests of the statements that have the same waits."""

    posts: list[Statement]
    waits: list[Statement]
    oldest: dict[Statement, int] = field(default_factory=dict)  # of a wait that leaves some open: how many it takes
    name: str = ""

    @property
    def is_single(self) -> bool:
        """Whether there is never more than one, so that it needs no list."""
        post, wait = self.posts[0], self.waits[0]
        is_alone = len(self.posts) == len(self.waits) == 1 and not self.oldest and wait.method != "waitany"
        return (
            is_alone
            and post.method != STAND_IN
            and (post.loops, post.when) == (wait.loops, wait.when)
            and all(own.is_closed for own in post.loops[-1:])
        )


class Links:
    def __init__(self, structure: Structure) -> None:
        self._structure, statements = structure, structure.statements
        self._place = {statement: place for place, statement in enumerate(statements)}
        self._waits: dict[Statement, set[Statement]] = defaultdict(set)
        self._pairs: set[tuple[int, int]] = set()
        for number, run in enumerate(structure.runs):
            self._note(number, *run.paired)
            posts = np.flatnonzero(run["wait"] != NONE)
            for post, wait in self._note(number, posts, run["wait"][posts]):
                self._waits[post].add(wait)

    def _note(self, number: int, starts: Integers, ends: Integers) -> list[tuple[Statement, Statement]]:
        """Finds the loops that these messages or requests leave, or stay open in from one iteration to the next."""
        place, statements = self._structure.place[number], self._structure.statements
        together, is_same = np.zeros(len(starts), np.int64), np.ones(len(starts), bool)
        for iteration in self._structure.iteration[number]:
            is_same &= iteration[starts] == iteration[ends]
            together += is_same
        pairs = []
        for first, second, depth in distinct(place[starts], place[ends], together):
            one, other = statements[first], statements[second]
            shared = len(list(takewhile(lambda loop: loop in other.loops, one.loops[:depth])))  # noqa: B023
            for loop in *one.loops[shared:], *other.loops[shared:]:
                loop.is_closed = False
            pairs.append((one, other))
            self._pairs.add((min(first, second), max(first, second)))
        return pairs

    def passes_over(self, loop: Loop) -> bool:
        """Whether something is in flight from before a loop until after it."""
        inside = [self._place[own] for own in statements_in([loop]) if own in self._place]
        return any(first < min(inside) and max(inside) < last for first, last in self._pairs)

    def add_tags(self, tags: Callable[[Statement], str | None]) -> None:
        """Only where a message would otherwise go to a receive that ends at another time."""
        confused = set()
        for run, place in zip(self._structure.runs, self._structure.place, strict=True):
            end = np.where(run["wait"] == NONE, np.arange(len(place)), run["wait"])
            by_tag = np.full(len(place), NONE)
            np.put(by_tag, *run.paired)
            sent, received = run.messages(by_tag=False)
            confused |= set(np.unique(place[sent[end[by_tag[sent]] != end[received]]]).tolist())
        for exchange in self._structure.exchanges:
            if confused & {self._place[own] for own in exchange} and not exchange[0].failure:
                laws = [tags(own) for own in exchange]
                if all(laws) and all(own.method != "sendrecv" for own in exchange):
                    for statement, law in zip(exchange, laws, strict=True):
                        statement.laws["tag"] = str(law)

    def wait_for_the_forgotten(self) -> None:
        """A request that the program frees or forgets is completed at the end of its outermost loop, or of all."""
        added: dict[Loop | None, Statement] = {}
        runs = self._structure.runs
        for post in self._structure.statements:
            if post.method in ("isend", "irecv") and any(
                (run["wait"][rows] == NONE).any() for run, rows in zip(runs, post.rows, strict=True)
            ):
                loops = post.loops[:1] if post.loops and post.loops[0].is_closed else ()
                for loop in post.loops[len(loops) :]:
                    loop.is_closed = False
                if (owner := loops[0] if loops else None) not in added:
                    added[owner] = Statement(
                        Site("MPI_Waitall", ()), "waitall", [rows[:0] for rows in post.rows], loops
                    )
                    (owner or self._structure).body.append(added[owner])
                    self._place[added[owner]] = len(self._place)
                self._waits[post].add(added[owner])
                self._pairs |= set() if owner else {(self._place[post], len(self._place))}

    def pending(self) -> list[Pending]:
        by_waits: dict[frozenset[Statement], list[Statement]] = defaultdict(list)
        for post in sorted(self._waits, key=self._place.__getitem__):
            if not post.failure:
                by_waits[frozenset(self._waits[post])].append(post)
        groups = [Pending(posts, sorted(waits, key=self._place.__getitem__)) for waits, posts in by_waits.items()]
        busy_until: dict[str, int] = {}
        for group in sorted(groups, key=lambda group: self._lifetime(group)[0]):
            group.oldest = {wait: number for wait in group.waits if (number := self._takes(group, wait))}
            kind = {post.method for post in group.posts}
            word = "send" if kind == {"isend"} else "receive" if kind == {"irecv"} else "request"
            first, last = self._lifetime(group)
            names = (f"{word}{'' if group.is_single else 's'}{number if number > 1 else ''}" for number in count(1))
            group.name = next(name for name in names if busy_until.get(name, -1) < first)
            busy_until[group.name] = last
        return groups

    def _lifetime(self, group: Pending) -> tuple[int, int]:
        statements: Iterable[Statement] = [*group.posts, *group.waits]
        open_loops = [loop for own in statements for loop in own.loops if not loop.is_closed]
        places = [self._place[own] for own in (*statements, *statements_in(open_loops))]
        return min(places), max(places)

    def _takes(self, group: Pending, wait: Statement) -> int:
        """How many of the group's requests a wait completes, or 0 if that is all that are open."""
        most, leaves_some = 1, False
        for number, run in enumerate(self._structure.runs):
            posts, waits = np.concatenate([post.rows[number] for post in group.posts]), wait.rows[number]
            ends = run["wait"][posts]
            if len(waits) and len(posts):
                leaves_some |= bool((np.searchsorted(waits, posts) < np.searchsorted(waits, ends)).any())
                most = max(most, int(np.unique_counts(ends[np.isin(ends, waits)]).counts.max(initial=0)))
        return most if leaves_some else 0
