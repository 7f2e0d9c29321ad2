"""Gives each loop its count, and each statement its conditions and its arguments."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from hashlib import sha1

import numpy as np

from simhpc.formats.recording import NONE
from simhpc.inference.arrays import Integers, any_along
from simhpc.inference.events import RECEIVES, SENDS, STAND_IN, WAITS
from simhpc.inference.laws import NULL, STEP, Finder, Observed, explain
from simhpc.inference.laws.conditions import condition, when
from simhpc.inference.laws.numbers import simple
from simhpc.inference.laws.peers import across, peer
from simhpc.inference.laws.sizes import fitted_mean, size
from simhpc.inference.laws.symmetry import Faces
from simhpc.inference.laws.teams import EVERYONE, color
from simhpc.inference.observing import Observer
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Loop, Part, Statement, statements_in
from simhpc.inference.writing.calls import collective_method
from simhpc.program.mpi import Comm

COUNTERS = "ijkmpq"  # by depth
UNEVEN = 3.0  # an all-to-all's largest block, over its mean
MOST_GAPS = 0.25  # the share of a statement's calls that may be left out
NO_PEERS, NO_RANKS = "its peers follow no rule", "the ranks that call it follow no rule"


class Explainer:
    def __init__(self, structure: Structure) -> None:
        self.structure, self.observer = structure, Observer(structure)
        self.teams: dict[str, str] = {EVERYONE: "comm"}  # the name of the communicator with each color
        self._faces = Faces([self.observer.axes[axis] for axis in structure.short_axes])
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

    def explain_pattern(self, most_lost: float) -> None:
        """Who calls what, when, and with whom. It gives up once it has left out more than the share `most_lost`."""
        self._explain_loops(self.structure.body, ())
        # The peers are quick to rule out, which spares the search for the conditions of all their partners.
        for step in self._explain_peers, self._explain_callers:
            for statement in self.structure.statements:
                if not statement.failure:
                    step(statement)
                    if statement.failure and self.lost > most_lost:
                        return

    def _explain_loops(self, body: Sequence[Part], around: tuple[Loop, ...]) -> None:
        for part in body:
            if isinstance(part, Loop):
                self._explain_loop(part, around)
                self._explain_loops(part.body, (*around, part))

    def _explain_loop(self, loop: Loop, around: tuple[Loop, ...]) -> None:
        loop.index = STEP if loop is self.main else COUNTERS[sum(own is not self.main for own in around)]
        trips = self.observer.trips(around, loop)
        count = explain(trips, simple)
        loop.count, loop.is_exact = count or _at_least_once(fitted_mean(trips)), bool(count)
        self.observer.enter(around, loop)

    def _explain_peers(self, statement: Statement) -> None:
        if self.observer.is_too_sparse(statement):
            self.structure.leave_out(statement, "its calls are too irregular")
        for name, methods in ("dest", SENDS), ("source", RECEIVES):
            if statement.method in methods and not statement.failure:
                if law := self._peers(statement, name):
                    statement.laws[name] = law
                else:
                    self.structure.leave_out(statement, NO_PEERS)

    def _explain_callers(self, statement: Statement) -> None:
        if statement.method == "collective" and not collective_method(statement.site.call):
            statement.failure = "simhpc has no such collective"
        if not all(loop.is_exact for loop in statement.loops):
            statement.guesses.append("the count of its loop is fitted")
        presence = self._explain_when(statement)
        if statement.method in (*WAITS, "call", STAND_IN):
            return
        hint = statement.laws.get("dest") or statement.laws.get("source", "")
        if not (law := self._ranks(statement, presence, hint)):
            self.structure.leave_out(statement, NO_RANKS)
            return
        statement.laws["where"] = law
        if statement.method in ("collective", "constructor"):
            self._explain_team(statement)

    def _peers(self, statement: Statement, name: str) -> str | None:
        observed = self._peer_column(statement, name).collapsed()
        find = self._cached(partial(peer, is_source=name == "source"), name)
        return explain(observed, find, _gaps(statement, NO_PEERS, NULL, observed, lambda own: len(own.samples)))

    def _ranks(self, statement: Statement, presence: Observed, hint: str) -> str | None:
        gap = _gaps(statement, NO_RANKS, "False", presence.collapsed(), lambda own: int(own.samples.sum()))
        find = self._cached(partial(condition, peer=hint), "where", hint)
        return explain(presence, find, lambda own: self._usual_ranks(statement, hint, own) or gap(own))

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

    def _usual_ranks(self, statement: Statement, hint: str, presence: Observed) -> str | None:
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
        return None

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
        left = [own for own in self.structure.statements if not own.failure and "nbytes" not in own.laws]
        for _ in range(2 if self.structure.short_axes else 1):  # a face may follow one that comes after it
            for statement in (own for own in left if own.method in SENDS):
                sizes, peers = self.observer.column(statement, "nbytes"), self._peer_column(statement, "dest")
                statement.laws["nbytes"] = self._size(statement, sizes.only(own >= 0 for own in peers.values), peers)
        for statement in (own for own in left if own.method == "collective"):
            statement.laws["nbytes"] = self._size(statement, self.observer.column(statement, "nbytes"), None)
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

        may_differ = bool(peers) or statement.site.call[-1] in "vw"
        law, guess = size(sizes, face, self._cached, self._faces, may_differ=may_differ)
        statement.guesses += [guess] if guess and guess not in statement.guesses else []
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


def _gaps(statement: Statement, reason: str, nothing: str, whole: Observed, calls: Callable[[Observed], int]) -> Finder:
    """Gives the law `nothing` to the iterations of a short loop that follow no rule, as long as they are few."""
    spare = MOST_GAPS * calls(whole)

    def gap(iteration: Observed) -> str | None:
        nonlocal spare
        statement.gaps.append(reason)
        spare -= calls(iteration)
        return nothing if spare >= 0 else None

    return gap


def _at_least_once(count: str) -> str:
    return count if count.isdigit() else f"max({count}, 1)"
