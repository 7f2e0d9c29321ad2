"""Whatever is done to a file, its reader gives a result or an InputError."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simhpc.errors import InputError
from simhpc.formats.benchmarks import read_benchmark
from simhpc.formats.measurements import read_measurements

FIXTURES = Path(__file__).parent / "fixtures"
PIECES = [
    *"\n\t ,;\"'#()[]{}:=\\0²",
    "",
    "-1",
    "1e999",
    "nan",
    "null",
    "1,234",
    "9" * 400,
    "value",
    "ranks",
    "[]",
    "\0",
]
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3)


def mutated(path, edits, folder):
    tokens = re.findall(r"[\w.]+| +|.", path.read_text(), re.S)
    for position, length, piece in edits:
        start = position % max(len(tokens), 1)
        tokens[start : start + (1 if length > 8 else length)] = [piece]
    (folder / path.name).write_text("".join(tokens), encoding="utf-8")
    return folder / path.name


@pytest.mark.parametrize("path", sorted((FIXTURES / "measurements").iterdir()), ids=lambda path: path.name)
@given(edits=EDITS)
def test_measurements(tmp_path, path, edits):
    with suppress(InputError):
        found = read_measurements(mutated(path, edits, tmp_path))
        assert len(found.table) and np.isfinite(found.table[[*found.parameters, "value"]]).all(axis=None)


@pytest.mark.parametrize("path", sorted((FIXTURES / "benchmarks").iterdir()), ids=lambda path: path.name)
@given(edits=EDITS)
def test_benchmarks(tmp_path, path, edits):
    with suppress(InputError):
        for benchmark in read_benchmark(mutated(path, edits, tmp_path)):
            assert len(benchmark.table) and (benchmark.table.select_dtypes("number") >= 0).all(axis=None)
