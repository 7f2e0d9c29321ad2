"""Lays out what the recordings show of a statement or a loop by iteration and rank, for the laws to explain."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simhpc.inference.laws import GROWING_LOOPS, Axis, Observed, Scope, both, follows_scale, value_of
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Branch, Loop, Statement
from simhpc.program.mpi import Comm
from simhpc.program.mpi.patterns import ProcessGrid, block, log2

SPARSEST = 10  # cells of a statement's table for each event of its recording, beyond which it is too irregular


class Observer:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.axes = tuple(Axis(name, f"n{name}") for name in structure.rule.axes)
        self.scopes = [self._scope(run.ranks, run.recording.size) for run in structure.runs]
        # For the loops around something: its names in each recording, and which iterations there are.
        self._within: dict[tuple[Loop, ...], tuple[list[Scope], list[NDArray[np.bool_]]]] = {
            (): (self.scopes, [np.ones(1, bool) for _ in self.scopes])
        }

    def _scope(self, ranks: int, size: float | None) -> Scope:
        comm: Any = SimpleNamespace(size=ranks, rank=np.arange(ranks), PROC_NULL=Comm.PROC_NULL)
        grid = ProcessGrid(comm, self.structure.rule.dims(ranks))
        scope = {"comm": comm, "rank": comm.rank, "ranks": ranks, "grid": grid, "n": size and int(size)}
        for (coordinate, length), own, its_length in zip(self.axes, grid.coords, grid.dims, strict=False):
            scope |= {coordinate: own, length: its_length}
        return scope | {"np": np, "block": block, "log2": log2, "round": np.rint, "max": np.maximum}

    def _observed(self, loops: tuple[Loop, ...], values: Sequence[NDArray[Any]], valid: Sequence[Any]) -> Observed:
        whole = [np.broadcast_to(known, own.shape) for known, own in zip(valid, values, strict=True)]
        return Observed(self._within[loops][0], values, whole, tuple(loop.index for loop in loops), self.axes)

    def _trips(self, around: tuple[Loop, ...], loop: Loop) -> list[NDArray[np.int64]]:
        """With an axis of length 1 for the ranks. A recording that never gets there has zeros."""
        own = zip(loop.trips, self._within[around][1], strict=True)
        return [trips.reshape(exists.shape) if trips.any() else np.zeros(exists.shape, int) for trips, exists in own]

    def trips(self, around: tuple[Loop, ...], loop: Loop) -> Observed:
        own = zip(self._trips(around, loop), self.scopes, strict=True)
        values = [np.broadcast_to(trips, (*trips.shape[:-1], scope["ranks"])) for trips, scope in own]
        return self._observed(around, values, [(trips > 0) & (np.arange(trips.shape[-1]) == 0) for trips in values])

    def enter(self, around: tuple[Loop, ...], loop: Loop) -> None:
        """Once the loop has its count. Where it did nothing, it has the iterations that its law gives."""
        scopes, existing = [], []
        for scope, exists, trips in zip(*self._within[around], self._trips(around, loop), strict=True):
            most = trips.max(initial=0)
            expected = np.asarray(value_of(loop.count, scope), np.int64)
            trips = np.where(trips > 0, trips, expected.clip(0, most or None) * exists)
            index = np.arange(max(trips.max(initial=0), 1))[:, None]
            deeper = {
                name: value[..., None] if isinstance(value, np.ndarray) and value.ndim > 1 else value
                for name, value in scope.items()
            }
            last = expected if loop.is_exact and not expected.ndim else trips[..., None]
            if follows_scale(loop.count):
                deeper[GROWING_LOOPS] = (*scope.get(GROWING_LOOPS, ()), loop.index)
            scopes.append(
                deeper | {loop.index: index.reshape(*(1,) * len(around), -1, 1), f"last_{loop.index}": last - 1}
            )
            existing.append(index < trips[..., None])
        self._within[(*around, loop)] = scopes, existing

    def passes(self, blocks: Sequence[Loop | Branch]) -> list[float]:
        """How often each recording gets inside all these. Where the count of a loop is only fitted, it is by that."""
        loops = tuple(own for own in blocks if isinstance(own, Loop))
        tests = [own.condition for own in blocks if isinstance(own, Branch)]
        counts = []
        for number, (scope, exists) in enumerate(zip(*self._within[loops], strict=True)):
            if loops and not loops[-1].trips[number].any():
                counts.append(0.0)
                continue
            fitted = [(own.trips[number], own.count) for own in loops if not own.is_exact]
            miscount = math.prod(value_of(law, self.scopes[number]) / own[own > 0].mean() for own, law in fitted)
            counts.append(float((exists & value_of(both(["True", *tests]), scope)).sum() * miscount))
        return counts

    def is_too_sparse(self, statement: Statement) -> bool:
        own = zip(self._within[statement.loops][1], self.structure.runs, strict=True)
        return any(exists.size * run.ranks > SPARSEST * len(run.table) + 10_000 for exists, run in own)

    def argument(self, statement: Statement, columns: Sequence[NDArray[Any]]) -> Observed:
        """`columns` has a value for each event of each recording."""
        values, valid = [], []
        for number, (rows, column) in enumerate(zip(statement.rows, columns, strict=True)):
            run, depth = self.structure.runs[number], len(statement.loops)
            shape = *self._within[statement.loops][1][number].shape[:-1], run.ranks
            values.append(np.zeros(shape, np.int64))
            valid.append(np.zeros(shape, bool))
            if len(rows):
                cells = *(own[rows] for own in self.structure.iteration[number][:depth]), run["rank"][rows]
                values[-1][cells], valid[-1][cells] = column[rows], True
        return self._observed(statement.loops, values, valid)

    def column(self, statement: Statement, name: str) -> Observed:
        return self.argument(statement, [run[name] for run in self.structure.runs])

    def presence(self, statement: Statement) -> Observed:
        return self._observed(statement.loops, self.column(statement, "rank").valid, self._within[statement.loops][1])
