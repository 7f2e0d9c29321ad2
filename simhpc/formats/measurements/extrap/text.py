"""Extra-P's text format: PARAMETER, POINTS, REGION, METRIC and DATA lines."""

import re
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError, unknown
from simhpc.files import read_text
from simhpc.formats.measurements.experiment import Measurements
from simhpc.formats.measurements.extrap.records import ValueRecord, from_records
from simhpc.formats.reading import numbered_lines
from simhpc.formats.tables.numerals import MISSING

KEYWORDS = ("PARAMETER", "POINTS", "REGION", "METRIC", "DATA")


class _DataLines(NamedTuple):
    region: str
    metric: str
    line: int
    data: list[list[float]]


def read_extrap_text(path: Path) -> Measurements:
    parameters: list[str] = []
    points: list[list[float]] = []
    blocks: list[_DataLines] = []
    region, metric = "", "<default>"
    block = None
    for number, line in numbered_lines(read_text(path)):
        if line.startswith("#"):
            continue
        where = f"{path}, line {number}"
        words = line.split()
        keyword = words[0].upper()
        # A name may hold a number sign, as in "loop #1"; there, only a lone one starts a comment.
        rest = re.split(r" #(?: |$)" if keyword in ("REGION", "METRIC") else "#", " ".join(words[1:]))[0]
        if keyword == "PARAMETER":
            if points:
                raise InputError(f"{where}: PARAMETER after POINTS; name all parameters first")
            parameters += rest.split()
        elif keyword == "POINTS":
            points += _points(rest, len(parameters), where)
        elif keyword == "REGION":
            region = rest
            block = None
        elif keyword == "METRIC":
            metric = rest or "<default>"
            block = None
        elif keyword == "DATA":
            if not region:
                raise InputError(f"{where}: DATA without a region; put a line such as REGION main above it")
            if block is None:
                blocks.append(block := _DataLines(region, metric, number, []))
            block.data.append(_numbers(rest, where))
        else:
            raise unknown("keyword", words[0][:40], KEYWORDS, where)
    return _measurements(str(path), parameters, points, blocks)


def _measurements(
    source: str, parameters: list[str], points: list[list[float]], blocks: list[_DataLines]
) -> Measurements:
    records: list[ValueRecord] = []
    warnings = []
    for block in blocks:
        if len(block.data) == len(points):
            for point, values in zip(points, block.data, strict=True):
                records += [(point, block.region, block.metric, value) for value in values]
            continue
        # Which point lacks its line cannot be known, so none of the block can be placed.
        problem = (
            f"{source}, line {block.line}: {block.region!r} ({block.metric}) has {len(block.data)} DATA lines for "
            f"{len(points)} points; give each point one, with no values where it was not measured"
        )
        if len(block.data) > len(points):
            raise InputError(problem)
        warnings.append(problem)
    if warnings and not records:
        raise InputError(warnings[0])
    measurements = from_records(source, parameters, records)
    measurements.warnings += [f"left out {warning}" for warning in warnings]
    return measurements


def _numbers(text: str, where: str) -> list[float]:
    numbers = []
    for word in text.split():
        try:
            numbers.append(float("nan" if word.lower() in MISSING else word.rstrip(",")))
        except ValueError:
            cure = "use a decimal point, and blanks between numbers"
            raise InputError(f"{where}: {word[:40]!r} is not a number; {cure}") from None
    return numbers


def _points(text: str, dimensions: int, where: str) -> list[list[float]]:
    if not dimensions:
        raise InputError(f"{where}: POINTS before PARAMETER; name the parameters first")
    if dimensions == 1:
        return [[number] for number in _numbers(re.sub(r"\),?|\(", " ", text), where)]
    groups = [""]
    depth = 0
    for piece in re.split(r"([()])", text):
        depth += piece.count("(") - piece.count(")")
        if piece not in ("(", ")"):
            groups[-1] += " " + piece.strip(", ")
        elif depth == 0:
            groups.append("")
    points = [_numbers(group, where) for group in groups if group.strip()]
    if depth or any(len(point) != dimensions for point in points):
        raise InputError(f"{where}: write each point as {dimensions} numbers in brackets, one for each parameter")
    return points
