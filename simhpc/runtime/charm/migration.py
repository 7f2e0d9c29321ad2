"""Where the runtime last had each array of objects, so that a move is paid for however the program made it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from simhpc.program.objects import Chares, Entry, Program

Placements = Mapping[Chares, NDArray[np.int32]]


class Move(NamedTuple):
    """Objects that change their PE, with one value for each."""

    source: NDArray[np.int32]
    target: NDArray[np.int32]
    nbytes: NDArray[np.float64]

    @classmethod
    def of(cls, chares: Chares, before: NDArray[np.int32], after: NDArray[np.int32]) -> "Move":
        moved = np.flatnonzero(before != after)
        return cls(before[moved], after[moved], np.broadcast_to(chares.state_bytes, len(after))[moved])

    def with_state(self) -> "Move":
        kept = self.nbytes > 0
        return Move(self.source[kept], self.target[kept], self.nbytes[kept])


class Whereabouts:
    def __init__(self) -> None:
        self._of_array: WeakKeyDictionary[Chares, NDArray[np.int32]] = WeakKeyDictionary()
        self._of_name: dict[str, NDArray[np.int32]] = {}  # for arrays with state

    def note(self, placements: Placements) -> None:
        for chares, pe in placements.items():
            self._of_array[chares] = pe
            if np.any(chares.state_bytes):
                self._of_name[chares.name] = pe

    def moves_to(self, placements: Placements) -> list[Move]:
        """What must travel for the arrays to be so placed. They are taken to be there from now on."""
        kept = {chares.name for chares in placements if chares in self._of_array}
        moves = []
        for chares, after in placements.items():
            before = self._of_array.get(chares)
            # A new array that takes the place of one with state has to fetch that state.
            if before is None and chares.name not in kept and np.any(chares.state_bytes):
                before = self._of_name.get(chares.name)
            if before is not None and len(before) == len(after) and not np.array_equal(before, after):
                moves.append(Move.of(chares, before, after))
        self.note(placements)
        return moves


def migration_step(program: Program, moves: Iterable[Move]) -> None:
    """Objects that the program moves by itself. Nothing is reported or decided."""
    migrate(program, program.entry(Chares("migration", np.arange(program.graph.pes)), "depart"), moves)


def migrate(program: Program, start: Entry, moves: Iterable[Move]) -> None:
    """Each object is a message, which its old PE sends after its task of `start`."""
    if moves := [move for move in moves if len(move.source)]:
        settle = program.entry(start.chares, "settle")
        for move in moves:
            program.send(start, settle, move.source, move.target, nbytes=move.nbytes)
