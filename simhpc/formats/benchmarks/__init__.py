"""The output of OSU, the Intel MPI Benchmarks and STREAM, told apart by content."""

import re
from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.benchmarks.imb import parse_imb
from simhpc.formats.benchmarks.osu import parse_osu
from simhpc.formats.benchmarks.stream import parse_stream
from simhpc.formats.benchmarks.table import Benchmark
from simhpc.formats.reading import numbered_lines

__all__ = ["Benchmark", "find_benchmarks", "read_benchmark"]

LIMIT_MB = 16
# A new format needs a module with a parser, and an entry here. Each parser is given the numbered lines,
# with single blanks between words, and passes over other programs' output.
PARSERS = (parse_osu, parse_imb, parse_stream)

# What srun --label and mpirun --tag-output put before each line.
_RANK_TAG = re.compile(r"^(?: {0,6}\d{1,7}:(?= |$)|\[\d+,\d+\]<stdout>:)", re.M)


def read_benchmark(path: str | Path) -> list[Benchmark]:
    """Every table in a file, in order. The file may be a job's whole log, with several programs' output."""
    found = find_benchmarks(read_text(path, LIMIT_MB), str(path))
    if not found:
        raise InputError(
            f"{path} has no table of OSU, Intel MPI Benchmarks or STREAM results; "
            "give the program's output as it was printed, with its title and header lines"
        )
    return found


def find_benchmarks(text: str, source: str) -> list[Benchmark]:
    lines = [(number, " ".join(line.split())) for number, line in numbered_lines(_RANK_TAG.sub("", text))]
    found = [benchmark for parse in PARSERS for benchmark in parse(lines, source)]
    return sorted(found, key=lambda benchmark: benchmark.line)
