"""The places of calls and of work in the call tree."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from simhpc.formats.recording import Site
from simhpc.program.mpi_record import CallPath
from simhpc.program.sorting import numbered

OUTERMOST = "program"  # for work between two stacks that have nothing in common
Numbers = tuple[NDArray[np.int32], NDArray[np.int32]]  # of functions, and of the regions that they are called from


class RecordedPaths:
    def __init__(self, sites: Sequence[Site]) -> None:
        self._sites = sites
        self.functions: dict[str, int] = {}
        self.regions: dict[CallPath, int] = {(): 0}

    def of_calls(self) -> Numbers:
        """For each site."""
        return self._numbered((*map(_own, site.functions), site.call) for site in self._sites)

    def of_work(self, before: NDArray[np.int32], after: NDArray[np.int32]) -> Numbers:
        """For work between calls at these sites."""
        pair_of, pairs = numbered(before * np.int64(len(self._sites)) + after)
        sites = (divmod(pair, len(self._sites)) for pair in pairs.tolist())
        functions, regions = self._numbered(_around(self._sites[one], self._sites[other]) for one, other in sites)
        return functions[pair_of], regions[pair_of]

    def _numbered(self, paths: Iterable[CallPath]) -> Numbers:
        numbers = [
            (
                self.functions.setdefault(path[-1], len(self.functions)),
                self.regions.setdefault(path[:-1], len(self.regions)),
            )
            for path in paths
        ]
        functions, regions = np.array(numbers, np.int32).reshape(-1, 2).T
        return functions, regions


def _around(one: Site, other: Site) -> CallPath:
    """The functions that the program never left between two calls. Which others it entered, nothing shows."""
    if not other.frames:  # mpi4py's MPI_Finalize, after the script's end
        return tuple(map(_own, one.functions[:1])) or (OUTERMOST,)
    shared = []
    for first, second in zip(one.frames, other.frames, strict=False):
        if first.function == second.function:
            shared.append(_own(first.function))
        if first != second:
            break
    return tuple(shared) or (OUTERMOST,)


def _own(function: str) -> str:
    """A replay takes some names for the library's, and doesn't count their time as work."""
    return f"::{function}" if function.startswith(("MPI_", "sleep")) else function
