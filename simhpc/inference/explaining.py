"""Gives each loop its count, and each statement its conditions and its arguments."""

from collections.abc import Sequence
from functools import cached_property, partial
from hashlib import sha1

import numpy as np

from simhpc.formats.recording import NONE
from simhpc.inference.arrays import Integers, any_along
from simhpc.inference.events import RECEIVES, SENDS, WAITS
from simhpc.inference.laws import NULL, STEP, Finder, Observed, explain
from simhpc.inference.laws.conditions import condition, when
from simhpc.inference.laws.numbers import simple
from simhpc.inference.laws.peers import across, peer
from simhpc.inference.laws.sizes import fitted_mean, size
from simhpc.inference.laws.teams import EVERYONE, color
from simhpc.inference.observing import Observer
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Loop, Part, Statement, statements_in
from simhpc.inference.writing.calls import collective_method
from simhpc.program.mpi import Comm

COUNTERS = "ijkmpq"  # by depth
UNEVEN = 3.0  # an all-to-all's largest block, over its mean
NO_PEERS, NO_RANKS = "its peers follow no rule", "the ranks that call it follow no rule"


class Explainer:
    def __init__(self, structure: Structure) -> None:
        self.structure, self.observer = structure, Observer(structure)
        self.teams: dict[str, str] = {EVERYONE: "comm"}  # the name of the communicator with each color
        self._known: dict[bytes, str | None] = {}
        loops = [part for part in structure.body if isinstance(part, Loop) and part.trips[-1] > 1]
        self.main = max(loops, key=self._weight, default=None)

    def _weight(self, loop: Loop) -> float:
        """About its time, with a microsecond a call. The first iteration has the work before the loop in it."""
        run = self.structure.runs[-1]
        rows = np.concatenate([own.rows[-1] for own in statements_in([loop])])
        return float((run["seconds"][rows[self.structure.iteration[-1][0][rows] > 0]] + 1e-6).sum())

    @property
    def lost(self) -> float:
        """The share of the program that is left out."""
        return self._share([bool(own.failure) or bool(own.gaps) / 2 for own in self.structure.statements])

    @property
    def guessed(self) -> float:
        return self._share([len(own.guesses) for own in self.structure.statements])

    def _share(self, amounts: Sequence[float]) -> float:
        """Half by statements, and half by the calls in the largest recording."""
        calls = np.array([len(own.rows[-1]) for own in self.structure.statements])
        return round(float((calls / calls.sum() + 1 / len(calls)) @ amounts / 2), 6)

    def explain_pattern(self) -> None:
        """Who calls what, when, and with whom."""
        self._explain_body(self.structure.body, ())

    def _explain_body(self, body: Sequence[Part], around: tuple[Loop, ...]) -> None:
        for part in body:
            if isinstance(part, Loop):
                self._explain_loop(part, around)
                self._explain_body(part.body, (*around, part))
            elif isinstance(part, Statement):
                self._explain_statement(part)

    def _explain_loop(self, loop: Loop, around: tuple[Loop, ...]) -> None:
        loop.index = STEP if loop is self.main else COUNTERS[sum(own is not self.main for own in around)]
        trips = self.observer.trips(around, loop)
        count = explain(trips, simple)
        loop.count, loop.is_exact = count or _at_least_once(fitted_mean(trips)), bool(count)
        self.observer.enter(around, loop)

    def _explain_statement(self, statement: Statement) -> None:
        if self.observer.is_too_sparse(statement):
            statement.failure = "its calls are too irregular"
            return
        if statement.method == "collective" and not collective_method(statement.site.call):
            statement.failure = "simhpc has no such collective"
        if not all(loop.is_exact for loop in statement.loops):
            statement.guesses.append("the count of its loop is fitted")
        presence = self._explain_when(statement)
        if statement.method in (*WAITS, "call"):
            return
        for name, methods in ("dest", SENDS), ("source", RECEIVES):
            if statement.method in methods:
                statement.laws[name] = self._peers(statement, name)
        hint = statement.laws.get("dest") or statement.laws.get("source", "")
        otherwise = partial(self._usual_ranks, statement, hint)
        statement.laws["where"] = (
            explain(presence, self._cached(partial(condition, peer=hint), "where", hint), otherwise) or ""
        )
        if statement.method in ("collective", "constructor"):
            self._explain_team(statement)
        if statement.gaps and (statement.laws["where"] == "False" or NULL in statement.laws.values()):
            statement.failure = statement.gaps[0]

    def _peers(self, statement: Statement, name: str) -> str:
        def otherwise(_: Observed) -> str:
            statement.gaps.append(NO_PEERS)
            return NULL

        find = self._cached(partial(peer, is_source=name == "source"), name)
        return explain(self._peer_column(statement, name), find, otherwise) or NULL

    def _peer_column(self, statement: Statement, name: str) -> Observed:
        observed = self.observer.column(statement, name)
        return observed.of(np.where(values == NONE, Comm.PROC_NULL, values) for values in observed.values)

    def _explain_when(self, statement: Statement) -> Observed:
        """Returns which ranks call it, in the iterations that its conditions allow."""
        presence = self.observer.presence(statement)
        for axis, loop in enumerate(statement.loops):
            others = tuple(other for other in range(len(statement.loops) + 1) if other != axis)
            active = [any_along(own, others) for own in presence.values]
            valid = [any_along(own, others) & each.any() for own, each in zip(presence.valid, active, strict=True)]
            indices = tuple(index if index == loop.index else "" for index in presence.indices)
            iterations = Observed(presence.scopes, active, valid, indices, presence.axes)
            if iterations.samples.all():
                continue
            if law := when(iterations, loop.index):
                presence = presence.only(own == 1 for own in presence.evaluated(law))
            elif iterations.short_loops():
                continue
            else:
                share = iterations.samples.mean()
                period = round(1 / min(share, 1 - share))
                law = f"{loop.index} % {period} {'==' if share <= 0.5 else '!='} {period - 1}"
                presence = presence.only(own | ~own.any() for own in active)
                statement.guesses.append("its iterations follow no rule, and are spread evenly")
            statement.when += (law,)
        return presence

    def _usual_ranks(self, statement: Statement, hint: str, presence: Observed) -> str:
        """A call that depends on the data, such as one that is skipped if there is nothing to send, is always made."""
        loops = tuple(range(len(presence.indices)))
        ever = presence.of(np.broadcast_to(own.any(loops), own.shape) for own in presence.values)
        if (
            presence.counters
            and presence.samples.sum() > ever.samples.sum() / 2
            and (law := condition(ever.collapsed(), hint))
        ):
            statement.guesses.append("it is sometimes skipped, but here never")
            return law
        statement.gaps.append(NO_RANKS)
        return "False"

    @cached_property
    def _leaders(self) -> list[Integers]:
        """For each event, the lowest member of its communicator."""
        runs = self.structure.runs
        return [
            np.array([*(own.members.min() for own in run.recording.communicators), NONE])[run["communicator"]]
            for run in runs
        ]

    def _explain_team(self, statement: Statement) -> None:
        def named(observed: Observed) -> str | None:
            law = color(observed)
            return law and self.teams.setdefault(law, f"team{len(self.teams)}")

        leaders = self.observer.argument(statement, self._leaders)
        leaders = leaders.only(own != NONE for own in leaders.values)
        team = explain(leaders, named) if len(leaders.samples) else None
        statement.laws["team"] = team or "comm"
        if statement.method == "collective" and not team:
            statement.failure = "its communicators follow no rule"

    def explain_amounts(self) -> None:
        """Sizes and roots."""
        for statement in self.structure.statements:
            if statement.failure or statement.method not in (*SENDS, "collective") or "nbytes" in statement.laws:
                continue
            sizes = self.observer.column(statement, "nbytes")
            if statement.method in SENDS:
                peers = self._peer_column(statement, "dest")
                statement.laws["nbytes"] = self._size(statement, sizes.only(own >= 0 for own in peers.values), peers)
                continue
            statement.laws["nbytes"] = self._size(statement, sizes, None)
            if self._has_uneven_blocks(statement):
                statement.guesses.append("it sends each peer the mean of blocks that differ widely")
            if (roots := self.observer.column(statement, "root")).samples.max() > 0:
                statement.laws["root"] = (root := explain(roots, simple)) or "0"
                statement.guesses += [] if root else ["its root follows no rule, and is rank 0"]

    def _has_uneven_blocks(self, statement: Statement) -> bool:
        run, rows = self.structure.runs[-1], statement.rows[-1]
        sizes = np.array([len(own.members) for own in run.recording.communicators])[run["communicator"][rows]]
        return bool((run["largest_block"][rows] * sizes).sum() > UNEVEN * run["nbytes"][rows].sum())

    def _size(self, statement: Statement, sizes: Observed, peers: Observed | None) -> str:
        def face(own: Observed) -> list[str]:
            """`own` may be one iteration, whose counters its scope has."""
            there = peers
            for axis, index in enumerate(peers.indices if peers else ()):
                if there and not np.ndim(number := own.scopes[-1][index]):
                    there = there.at(axis, number)
            return across(there) if there else []

        law, guess = size(sizes, face, self._cached, may_differ=bool(peers) or statement.site.call[-1] in "vw")
        statement.guesses += [guess] if guess else []
        return law

    def tags(self, statement: Statement) -> str | None:
        name, end = ("tag", "dest") if statement.method in SENDS else ("receive_tag", "source")
        tags = self.observer.column(statement, name).only(
            own != NONE for own in self.observer.column(statement, end).values
        )
        return explain(tags, simple)

    def _cached(self, find: Finder, *name: object) -> Finder:
        """Many statements look alike, such as those of a function that is called from several places."""

        def cached(observed: Observed) -> str | None:
            digest = sha1(repr((name, observed.counters)).encode())
            for values, valid in zip(observed.values, observed.valid, strict=True):
                digest.update(repr(np.squeeze(valid).shape).encode() + valid.tobytes() + values[valid].tobytes())
            if (key := digest.digest()) not in self._known:
                self._known[key] = find(observed)
            return self._known[key]

        return cached


def _at_least_once(count: str) -> str:
    return count if count.isdigit() else f"max({count}, 1)"
