"""Names for the frames of a stack, from the program's files. The binutils that come with a compiler read those."""

import os
import re
import subprocess
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from simhpc.formats.recording import Frame

# Frames of these are not the program's: the wrapper, MPI's bindings, and what starts a process or a thread.
_NOT_THE_PROGRAM = re.compile(r"/(libsimhpc-record|libmpi(ch)?(_\w+|fort|cxx)?|libc|libpthread|libgomp)[-.][^/]*$")
_NOT_THE_SCRIPT = re.compile(r"^<frozen |/mpi4py/|/(runpy|threading)\.py$")
LONGEST_WITH_TEMPLATES = 50  # characters of a name
_STARTERS = ("_start", "")


class RawFrame(NamedTuple):
    path: str
    function: str  # only of a frame in Python
    number: int  # its line, or else its return address


class Symbol(NamedTuple):
    start: int
    end: int
    name: str


def named_frames(raw: Iterable[RawFrame]) -> dict[RawFrame, tuple[Frame, ...]]:
    """One frame may be several functions, outermost first, if the compiler inlined them. It may also be none."""
    named: dict[RawFrame, tuple[Frame, ...]] = {}
    addresses = defaultdict(list)
    for frame in set(raw):
        if (_NOT_THE_SCRIPT if frame.function else _NOT_THE_PROGRAM).search(frame.path):
            named[frame] = ()
        elif frame.function:
            function = Path(frame.path).name if frame.function == "<module>" else frame.function
            named[frame] = (Frame(function, f"{Path(frame.path).name}:{frame.number}"),)
        else:
            addresses[frame.path].append(frame.number)
    for path, own in addresses.items():
        named |= {RawFrame(path, "", address): frames for address, frames in _in_file(path, own).items()}
    return named


def _in_file(path: str, addresses: list[int]) -> dict[int, tuple[Frame, ...]]:
    found, symbols = _from_debugging_information(path, addresses), _symbols(path)
    calls_in = cache(partial(_calls_in, path))
    for address in addresses:
        place = bisect_right(symbols, (address,)) - 1
        if place >= 0 and address <= (symbol := symbols[place]).end:
            # The symbol's name goes first, as it is the same with and without debugging information.
            outermost, *inlined = found[address] or [Frame("", _nth_call(calls_in(symbol), symbol, address))]
            found[address] = [Frame(symbol.name, outermost.place), *inlined]
        elif not found[address]:  # the file was stripped of this name
            found[address] = [Frame(Path(path).name, f"{address:#x}")]
    mangled = sorted({frame.function for frames in found.values() for frame in frames})
    demangled = _tool("c++filt", "--no-params", text="\n".join(mangled)) or mangled
    names = dict(zip(mangled, map(_as_in_source, demangled), strict=True))
    return {
        address: tuple(Frame(names[name], place) for name, place in frames if name not in _STARTERS)
        for address, frames in found.items()
    }


def _tool(*command: str, text: str = "") -> list[str]:
    """Its lines, or none if it is missing. It must not ask a server for debugging information."""
    environment = os.environ | {"LC_ALL": "C", "DEBUGINFOD_URLS": ""}
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", env=environment)
    except OSError:
        return []
    return done.stdout.splitlines()


def _from_debugging_information(path: str, addresses: list[int]) -> dict[int, list[Frame]]:
    found: dict[int, list[Frame]] = defaultdict(list)
    # A return address is just past its call. Each is asked twice: the first answer may misname an inlined function.
    calls = "\n".join(f"{address - 1:#x}" for address in addresses * 2)
    lines = iter(_tool("addr2line", "--addresses", "--functions", "--inlines", "--exe", path, text=calls))
    for line in lines:
        if line.startswith("0x"):
            found[address := int(line, 16) + 1] = []
        elif place := re.search(r"([^/]+:[1-9]\d*)( \(discriminator \d+\))?$", next(lines, "")):
            found[address].insert(0, Frame(line, place[1]))
    return found


def _symbols(path: str) -> list[Symbol]:
    options = "--defined-only", "--print-size"
    lines = _tool("nm", *options, path) or _tool("nm", "--dynamic", *options, path)
    rows = (row for row in map(str.split, lines) if len(row) == 4 and row[2] in "tTwW")
    return sorted(Symbol(int(start, 16), int(start, 16) + int(size, 16), name) for start, size, _, name in rows)


def _nth_call(calls: list[tuple[int, str]], symbol: Symbol, address: int) -> str:
    """Which of a function's calls to one target returns here. Unlike an address, that mostly survives a rebuild."""
    targets = [target for start, target in calls if start < address]
    return f"#{targets.count(targets[-1])}" if targets else f"+{address - symbol.start:#x}"


def _calls_in(path: str, symbol: Symbol) -> list[tuple[int, str]]:
    """The address and the target of each, for x86 and Arm. An indirect call has no target."""
    span = f"--start-address={symbol.start}", f"--stop-address={symbol.end}"
    code = "\n".join(_tool("objdump", "--disassemble", "--no-show-raw-insn", *span, path))
    calls = re.findall(r"([0-9a-f]+):\t(?:addr32 )?(?:callq?|blr?)\b(?:.*<(.+)>)?", code)
    return [(int(start, 16), target) for start, target in calls]


def _without_templates(name: str) -> str:
    while (shorter := re.sub(r"<[^<>]*>", "\0", name)) != name:  # from the innermost on
        name = shorter
    return name.replace("\0", "<...>")


def _as_in_source(name: str) -> str:
    """Without what compilers add: versions, the marks of clones, and gfortran's underscores."""
    name = _without_templates(name) if len(name) > LONGEST_WITH_TEMPLATES else name
    name = re.sub(r"@.*| \[clone .*|\.(constprop|isra|part|cold|lto_priv|_omp_fn)\b.*", "", name)
    if in_module := re.fullmatch(r"__(\w+)_MOD_(\w+)", name):
        return f"{in_module[1]}::{in_module[2]}"
    return re.sub(r"^([a-z][a-z0-9_]*|MAIN_)_$", lambda match: match[1].removesuffix("_"), name)
