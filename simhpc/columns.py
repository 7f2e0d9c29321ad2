"""What the name of a column counts: ranks, cores, nodes and the like, however people spell them."""

import re
import unicodedata
from collections.abc import Iterable

_HOW_MANY = r"(?:n|nb|no|nr|num|number|of|total|active|alloc|allocated|req|compute|physical|worker){0,4}"
_RANKS = r"mpi(?:size)?|(?:mpi)?(?:ranks?|procs?|process(?:es)?|tasks?)|np|(?:mpi)?(?:comm|world)size"
_CORES = r"(?:cpu)?cores?|v?cpus?|processors?|pes?"
_THREADS = r"omp|openmp|(?:omp|openmp)?(?:num)?threads?"
# These match a name without its blanks and underscores, so that NCPUS and "No. of CPUs" are alike.
_COUNTED = {
    what: re.compile(rf"{_HOW_MANY}(?:{pattern})(?:count|used|total|number|num)?")
    for what, pattern in {
        "ranks": _RANKS,
        "cores": _CORES,
        "nodes": "nodes?",
        "threads": _THREADS,
        "devices": "(?:gpu|gcd|device|socket)s?",
        "layout": rf"ppn|(?:{_RANKS}|{_CORES}|{_THREADS}|gpus)per(?:node|socket|{_RANKS}|core)",
    }.items()
}
# Alone, such a word may as well head the time that was spent there, or the number of a single rank.
_SINGULAR = re.compile(r"mpi|omp|openmp|rank|proc|process|processor|task|core|cpu|pe|node|thread|gpu|gcd|device|socket")
_SIZE = re.compile(
    r"[pnmkxyz]|n[xyz]|(\w+_)?size|(n|n_|num_|(number|no)_of_|total_)?"
    r"(iterations|(time_?)?steps|atoms|particles|cells|elements|unknowns|dofs?|(grid_?)points|workers)"
    r"(_(per_)?(rank|core|node|process|proc|task|gpu))?"
)


def column_key(name: str) -> str:
    """A column's name without its letter case and spacing: "Time (s)" is `time_s`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_") or name


def counted(name: str) -> str | None:
    """One of ranks, cores, nodes, threads, devices and layout, which is a count such as the ranks per node."""
    letters = column_key(name[:100].replace("/", "per").replace("%", "pct")).replace("_", "")
    return next((what for what, pattern in _COUNTED.items() if pattern.fullmatch(letters)), None)


def surely_counts(name: str) -> bool:
    """Whether the name alone proves a count. "CPUs" and "#CPU" do, and "CPU" does not."""
    return counted(name) is not None and ("#" in name or not _SINGULAR.fullmatch(column_key(name)))


def is_rank_name(name: str) -> bool:
    """Whether a parameter of this name is the size of a job in ranks or cores."""
    return name.lower() == "p" or counted(name) in ("ranks", "cores")


def is_parameter_name(name: str) -> bool:
    """Whether a column of numbers with this name is a setting of its runs, and not something that they measured."""
    return surely_counts(name) or bool(_SIZE.fullmatch(column_key(name)))


def rank_column(names: Iterable[str]) -> str | None:
    """The column that holds the number of MPI ranks. Plain "tasks" may be a program's own."""
    found = [name for name in names if counted(name) == "ranks" and column_key(name) != "tasks"]
    return "ranks" if "ranks" in found else next(iter(found), None)
