"""Which of a program's functions a profiler means by a name. See docs/reference/profiles.md."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

LONGEST_NAME = 2000  # characters that are looked at
ROOT = "main"
ALL_MPI = "MPI"  # a row for all calls together

_ROOTS = {"main", "program", "programroot", "tauapplication", "total", "totaltime", "overall", "computation"}
_START_UP = {"mpiinit", "mpiinitthread", "mpifinalize"}
# Brackets hold arguments, template parameters, files and lines, or marks such as [THROTTLED] and [clone .isra.0].
_BRACKETS = re.compile(r"\([^()]*\)|<[^<>]*>|\[[^\[\]]*\]")
_AFTER = re.compile(r"( (const|C|C\+\+))+$|\.(_omp_fn|isra|constprop|part|cold|omp_outlined)\b.*| ?@.*")
_FORTRAN_MODULE = re.compile(r"^__(\w+?)_MOD_|^(\w+?)_mp_(?=\w+_$)")  # as GNU and Intel spell it
_MANGLED = re.compile(r"_ZL?(\d{1,3})(\w+)")
_MPI = re.compile(r"p?(mpi_\w+?)(_f08(ts)?|_f)?_*", re.I)
_DECLARATION = re.compile(r"(?:[\w:*&]+ +)+[*&]*([\w:~]+)")


@lru_cache(maxsize=1 << 16)
def bare_name(spelt: str) -> str:
    """Without its types and arguments, its place in the source, and what a compiler has added."""
    name = spelt[:LONGEST_NAME].strip()
    has_arguments = bool(re.search(r"[\w>]\(", name))
    for _ in range(20):  # from the innermost brackets outwards
        name = _BRACKETS.sub("", name)
    name = _AFTER.sub("", " ".join(name.split()))
    if has_arguments and (declared := _DECLARATION.fullmatch(name)):
        name = declared[1]
    if mangled := _MANGLED.fullmatch(name):
        name = mangled[2][: int(mangled[1])]
    if call := _MPI.fullmatch(name):
        return call[1]
    return _FORTRAN_MODULE.sub(lambda module: f"{module[1] or module[2]}::", name).rstrip("_") or spelt


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold() or name


def _last_part(name: str) -> str:
    return _folded(bare_name(name).rpartition("::")[2])


def is_root(name: str) -> bool:
    """Whether it stands for the whole program, or for all of it that has no other name."""
    return _folded(bare_name(name)) in _ROOTS


def is_mpi_call(name: str) -> bool:
    return bare_name(name).lower().startswith("mpi_")


def is_start_up(name: str) -> bool:
    return _folded(bare_name(name)) in _START_UP


def match_names(measured: Iterable[str], simulated: Iterable[str]) -> dict[str, str]:
    """The simulated name of each measured one that has one. The closest spelling wins, and a tie matches nothing."""
    own = list(simulated)
    spellings: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, str),
        (bare_name, bare_name),
        (lambda name: _folded(bare_name(name)), _folded),
        (_last_part, _last_part),
        (lambda name: f"mpi{_last_part(name)}", _folded),
    ]
    matches: dict[str, str] = {}
    left = list(dict.fromkeys(measured))
    for theirs, ours in spellings:
        by_key: dict[str, list[str]] = {}
        # "Wait" may be short for MPI_Wait, but not in a profile that has both.
        for name in set(own) - set(matches.values()) if theirs is spellings[-1][0] else own:
            by_key.setdefault(ours(name), []).append(name)
        matches |= {name: found[0] for name in left if len(found := by_key.get(theirs(name), [])) == 1}
        left = [name for name in left if name not in matches]
    return matches | {name: ROOT for name in left if is_root(name)}
