"""The output of OSU, the Intel MPI Benchmarks, STREAM, HPC Challenge and lscpu, told apart by content."""

from pathlib import Path

from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.benchmarks.hpcc import parse_hpcc
from simhpc.formats.benchmarks.imb import parse_imb
from simhpc.formats.benchmarks.launch import with_launches
from simhpc.formats.benchmarks.lscpu import parse_lscpu
from simhpc.formats.benchmarks.osu import parse_osu
from simhpc.formats.benchmarks.stream import parse_stream
from simhpc.formats.benchmarks.table import Benchmark
from simhpc.formats.reading import output_lines

__all__ = ["Benchmark", "find_benchmarks", "read_benchmark"]

LIMIT_MB = 16
# A new format needs a module with a parser, and an entry here. Each parser is given the numbered lines,
# with single blanks between words, and passes over other programs' output.
PARSERS = (parse_osu, parse_imb, parse_stream, parse_hpcc, parse_lscpu)


def read_benchmark(path: str | Path) -> list[Benchmark]:
    """Every table in a file, in order. The file may be a job's whole log, with several programs' output."""
    found = find_benchmarks(read_text(path, LIMIT_MB), str(path))
    if not found:
        raise InputError(
            f"{path} has no table of OSU, the Intel MPI Benchmarks, STREAM, HPC Challenge or lscpu; "
            "give the program's output as it was printed, with its title and header lines"
        )
    return found


def find_benchmarks(text: str, source: str) -> list[Benchmark]:
    lines = output_lines(text)
    found = [benchmark for parse in PARSERS for benchmark in parse(lines, source)]
    return with_launches(sorted(found, key=lambda benchmark: benchmark.line), lines)
