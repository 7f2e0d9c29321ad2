"""Writes what was found as a Python workload on the public API."""

import io
import textwrap
import tokenize
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from simhpc.inference.grids import GridRule
from simhpc.inference.laws.cells import CELLS
from simhpc.inference.limits import FAMILIES, Limits
from simhpc.inference.links import Pending
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import Statement
from simhpc.inference.writing.body import BodyWriter
from simhpc.inference.writing.calls import CallWriter
from simhpc.inference.writing.sharing import shortened
from simhpc.inference.writing.text import MARK, WIDTH, comment, indented, quoted, wrapped
from simhpc.text import joined

HELPERS = ("InputError", "ProcessGrid", "block", "dims_create", "imbalance", "irregular_exchange", "iterations", "log2")


@dataclass(frozen=True)
class Source:
    text: str
    statements: Mapping[int, Sequence[Statement]]  # by line


def write(
    structure: Structure,
    pending: Sequence[Pending],
    teams: Mapping[str, str],
    limits: Limits,
    cells: str | None,
    may_have_steps: bool,
) -> Source:
    calls = CallWriter(pending, teams)
    writer = BodyWriter(calls, structure.statements, may_have_steps)
    definitions, body = shortened(writer.program(structure.body))
    used = _names([*definitions, *body])
    start = [f"{name} = comm.split({color})" for color, name in teams.items() if name in used - calls.made]
    start += [f"{CELLS} = {cells}"] if CELLS in used else []
    if lists := sorted({group.name for group in pending if not group.is_single}):
        start.append(f"{', '.join(lists)} = {', '.join(['[]'] * len(lists))}")
    used |= _names([*start, *limits.quotients])

    rule, size = structure.rule, structure.runs[-1].recording.size
    coordinates, lengths = ", ".join(rule.axes), ", ".join(f"n{axis}" for axis in rule.axes)
    has_grid = bool(used & {"grid", *rule.axes, *(f"n{axis}" for axis in rule.axes)})
    settings: dict[str, object] = {"iterations": writer.steps} if writer.steps else {}
    settings |= {"size": int(size)} if size and "n" in used else {}
    settings |= {"grid": ""} if has_grid else {}
    settings |= {"any_ranks": False} if limits.families or limits.quotients or limits.fewest > 1 else {}

    names = ["rank, ranks = comm.rank, comm.size", *(["n = settings.size"] if "size" in settings else [])]
    if has_grid:
        names += [
            "grid = ProcessGrid(comm, dims(settings, ranks))",
            f"({coordinates}), ({lengths}) = grid.coords, grid.dims",
        ]
    functions = [
        *([_dims(rule)] if has_grid else []),
        *([_resolve(limits, lengths if has_grid else "", "size" in settings)] if "any_ranks" in settings else []),
        [
            "def mpi(comm, settings):",
            *indented([*names, *start, *definitions, "", "with comm.timed():", *indented(body)]),
        ],
    ]
    code = [line for function in functions for line in ("", "", *function)]
    used = _names(code)
    recorded = joined([f"{ranks:,}" for ranks in sorted({run.ranks for run in structure.runs})])
    head = [f'"""Written by `simhpc skeleton` from recordings on {recorded} ranks. It is yours to edit."""', ""]
    head += ["import numpy as np", ""] if "np" in used else []
    head += (
        [f"from simhpc import {', '.join(helpers)}", ""] if (helpers := [own for own in HELPERS if own in used]) else []
    )
    host = structure.runs[-1].recording.processor or "the recording host"
    head += comment(f"Work takes the seconds that it took on {host}. --set seconds_scale multiplies them.")
    for site in structure.runs[-1].recording.unrepresented():
        head += comment(f"Left out: {site}, as simhpc has no model of it.")
    head.append(f"SETTINGS = {settings}".replace("'", '"'))

    lines, statements = [], {}
    for line, _, numbers in (own.partition(MARK) for own in (*head, *code)):
        for own in wrapped(line):
            lines.append(own)
            statements[len(lines)] = [structure.statements[int(number)] for number in numbers.split(",") if number]
    return Source("\n".join(lines) + "\n", statements)


def with_caveats(text: str, caveats: Sequence[str]) -> str:
    lines = ["CAVEATS = [  # each run prints these"]
    for caveat in caveats:
        pieces = textwrap.wrap(caveat, WIDTH - 10, drop_whitespace=False)
        lines += indented([quoted(piece, WIDTH) for piece in pieces])
        lines[-1] += ","
    return text.replace("\nSETTINGS = ", "\n".join(["", *lines, "]", "SETTINGS = "]), 1)


def _names(lines: Sequence[str]) -> set[str]:
    """Outside strings and comments."""
    text = "".join(f"{line.partition(MARK)[0].strip()}\n" for line in lines)
    return {
        token.string for token in tokenize.generate_tokens(io.StringIO(text).readline) if token.type == tokenize.NAME
    }


def _dims(rule: GridRule) -> list[str]:
    count = len(rule.order)
    lengths = f"dims_create(ranks, {list(rule.fixed) if any(rule.fixed) else count})"
    if rule.order == tuple(reversed(range(count))):
        lengths += "[::-1]"
    elif rule.order != tuple(range(count)):
        lengths = f"[{lengths}[axis] for axis in {rule.order}]"
    if rule.recorded:
        lengths = f"{dict(rule.recorded)}.get(ranks) or {lengths}"
    example = "x".join("8444"[:count])
    lines = [f'"""The process grid, which --set grid={example} replaces."""', "if settings.grid:"]
    lines += ['    return [int(length) for length in settings.grid.split("x")]', f"return {lengths}"]
    return ["def dims(settings, ranks):", *indented(lines)]


def _resolve(limits: Limits, lengths: str, has_size: bool) -> list[str]:
    checks = [
        (
            FAMILIES[family][1].replace("==", "!="),
            f"{{ranks}} is not {FAMILIES[family][0]}, as all recorded rank counts are",
        )
        for family in limits.families
    ]
    if limits.fewest > 1:
        checks.append(
            (f"ranks < {limits.fewest}", f"on fewer than {limits.fewest} ranks the program takes another path")
        )
    lines = [
        "if settings.any_ranks:",
        "    return settings",
        'cure = "to simulate it all the same, --set any_ranks=true"',
    ]
    if limits.quotients:
        lines += [
            *(["n = settings.size"] if has_size else []),
            *([f"{lengths} = dims(settings, ranks)"] if lengths else []),
        ]
        checks.append((f"0 in [{', '.join(limits.quotients)}]", "the recorded problem is too small for {ranks} ranks"))
    for test, message in checks:
        lines += [f"if {test}:", f'    raise InputError(f"{message}; {{cure}}")']
    return ["def resolve(settings, ranks):", *indented([*lines, "return settings"])]
