"""The exchanges between a rank's cube and the up to 26 that it touches."""

from itertools import product

import numpy as np

from simhpc import COLD, Comm, Stream, Strided, Work

# Steps along z, y and x, in the order in which they are served: faces, edges and then corners.
DIRECTIONS = sorted(
    (step for step in product((-1, 0, 1), repeat=3) if any(step)),
    key=lambda step: (np.count_nonzero(step), [not along for along in step]),
)


class Halo:
    def __init__(
        self, comm: Comm, edge: int, points: int, fields: int, *, only_faces: bool = False, downwards: bool = False
    ) -> None:
        """`edge` counts the ranks along an edge of the mesh, and `points` the values along one of a rank's cube.

        If it goes only `downwards`, of two neighbours the one with the higher rank sends.
        """
        self._comm, self._points, self._fields = comm, points, fields
        place = np.array(np.unravel_index(comm.rank, (edge,) * 3))
        self._peers = {}
        for step in DIRECTIONS[:6] if only_faces else DIRECTIONS:
            there = place + np.array(step)[:, None]
            exists = ((there >= 0) & (there < edge)).all(axis=0)
            if exists.any():
                self._peers[step] = np.where(exists, np.ravel_multi_index(there, (edge,) * 3, mode="clip"), -1)
        self._sources = [step for step in self._peers if not downwards or step > (0, 0, 0)]
        self._destinations = [step for step in self._peers if not downwards or step < (0, 0, 0)]
        self._copies = {shape: self._copy(*shape) for shape in map(_shape, self._peers)}
        self._receives: list = []

    def post_receives(self) -> None:
        comm = self._comm
        with comm.region("CommRecv"):
            for step in self._sources:
                with comm.where(self._peers[step] >= 0):
                    self._receives.append(comm.irecv(self._peers[step], self._bytes(step)))

    def exchange(self, unpacking: str) -> None:
        """Pack and send, wait for all sends, and then take the messages in turn, in the region `unpacking`."""
        comm, sends = self._comm, []
        if not self._receives:
            self.post_receives()
        with comm.region("CommSend"):
            for step in self._destinations:
                with comm.where(self._peers[step] >= 0):
                    comm.compute(self._copies[_shape(step)], serial=True)
                    sends.append(comm.isend(self._peers[step], self._bytes(step)))
            if sends:
                comm.waitall(sends, where=True)
        with comm.region(unpacking):
            for step, receive in zip(self._sources, self._receives, strict=True):
                with comm.where(self._peers[step] >= 0):
                    comm.wait(receive)
                    comm.compute(self._copies[_shape(step)], serial=True)

    def _bytes(self, step: tuple[int, ...]) -> int:
        return 8 * self._fields * self._points ** step.count(0)

    def _copy(self, dimensions: int, along_x: bool) -> Work:
        """Between the mesh and a buffer. Only values along x lie side by side."""
        values, fields = self._points**dimensions, self._fields
        mesh = Stream(8 * values, arrays=fields) if along_x else Strided(values, 8 * self._points, arrays=fields)
        buffer = Stream(8 * values * fields, mode="write")
        return Work(operations=4 * values * fields, accesses=[mesh, buffer], working_set=COLD)


def _shape(step: tuple[int, ...]) -> tuple[int, bool]:
    """Of what two neighbours share: its dimensions, and whether x is one of them."""
    return step.count(0), step[2] == 0
