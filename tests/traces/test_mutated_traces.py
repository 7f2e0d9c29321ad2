import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simhpc
from simhpc.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
SAMPLES = {
    "goal": ((FIXTURES / "pipeline.goal").read_text(), 3),
    "shared": ((FIXTURES / "shared.txt").read_text(), 2),
    "recorded": ("".join(path.read_text() for path in sorted((FIXTURES / "calls.txt_files").iterdir())), 4),
}
ODD = ["", "\n", "0", "1", "2", "-1", "-333", "1e29", "nan", "9" * 15, "9" * 5000, "{", "}", "/*", "#", "\0", "٣", "\r"]


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=100)
@given(data=st.data())
def test_a_mutated_trace_gives_a_result_or_a_message(tmp_path_factory, name, data):
    text, cores = SAMPLES[name]
    words = re.split(r"(\s+)", text)
    change = st.tuples(st.integers(0, len(words) - 1), st.sampled_from(ODD) | st.sampled_from(words))
    for place, word in data.draw(st.lists(change, min_size=1, max_size=3)):
        words[place] = word
    path = tmp_path_factory.getbasetemp() / "mutated"
    path.write_text("".join(words), encoding="utf-8")
    with contextlib.suppress(InputError):
        assert simhpc.run(path, machine="loggops", cores=cores).time_s >= 0
