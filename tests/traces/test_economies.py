"""What makes a long trace quick to read and to replay must not change its result."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simhpc
from simhpc.errors import InputError
from simhpc.formats.traces import read_trace
from simhpc.formats.traces.simgrid.lines import read_lines
from simhpc.program.sorting import numbered_together

FIXTURES = Path(__file__).parent / "fixtures"
REPLAY = "simhpc.runtime.mpi.replay"


@pytest.fixture
def in_small_pieces(monkeypatch):
    def shrink():
        monkeypatch.setattr("simhpc.formats.traces.PIECE", 1)
        monkeypatch.setattr("simhpc.formats.traces.simgrid.lines.BATCH", 30)

    return shrink


def contents(path):
    trace, digest = read_trace(path)
    tables = trace.operations, trace.dependencies
    return digest, [{name: column.tolist() for name, column in table.used().items()} for table in tables]


@pytest.mark.parametrize("name", ["pipeline.goal", "shared.txt", "calls.txt"])
def test_a_trace_is_the_same_in_pieces_of_any_size(in_small_pieces, name):
    whole = contents(FIXTURES / name)
    in_small_pieces()
    assert contents(FIXTURES / name) == whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "num_ranks 2\nrank 0 {\na: calc 1 }\n/* rank 1 {\n} */\nrank 1 {\nb: calc 1\nb requires a\n}",
            "line 8: rank 1 has",
        ),
        ("num_ranks 1\nrank 0 { calc 1 }\n\n/* one\ntwo\n", "line 4: this comment never ends"),
        ("0 init\n\n# a comment that is longer than a batch\n0 compute 1\n0 compute -1", "line 5: compute cannot take"),
    ],
)
def test_an_error_has_its_line_in_any_piece(in_small_pieces, replay, text, message):
    in_small_pieces()
    with pytest.raises(InputError, match=message):
        replay(text, 1)


@given(st.floats(-1e29, 1e29), st.sampled_from(["{!r}", "{:g}", "{:.9g}", "{:.14e}", "{:E}", "{:.3f}", "{:+.0f}"]))
def test_a_number_is_read_as_python_reads_it(value, form):
    word = form.format(value)
    assert read_lines({"trace": [f"0 compute {word}"]}).numbers.tolist() == [float(word)]


@given(st.lists(st.tuples(*[st.sampled_from([-1, 0, 1, 2**31 - 2, 2**62])] * 4), min_size=1))
def test_rows_share_a_number_only_if_they_are_equal(rows):
    numbers = {}
    assert numbered_together(*np.array(rows).T).tolist() == [numbers.setdefault(row, len(numbers)) for row in rows]


@st.composite
def schedules(draw):
    """Three ranks of two CPUs. Each operation needs only earlier ones, and each send comes just after its receive."""
    lines, counts = [[], [], []], [0, 0, 0]

    def add(rank, operation):
        own = counts[rank]
        lines[rank].append(f"l{own}: {operation} cpu {draw(st.sampled_from([0, 0, 0, 1]))}")
        for back in draw(st.sets(st.sampled_from([1, 1, 1, 2, 3, 4]), min_size=1)):
            if back <= own:
                lines[rank].append(f"l{own} {draw(st.sampled_from(['requires', 'irequires']))} l{own - back}")
        counts[rank] += 1

    for number in range(draw(st.integers(3, 12))):
        source, target, _ = draw(st.permutations(range(3)))
        add(source, f"calc {1009 * number**2 + 7919 * source + 13}")
        size, tag = draw(st.sampled_from([8, 900, 200_000])) + 41 * number, draw(st.integers(0, 1))
        add(target, f"recv {size}b from {source} tag {tag}")
        add(source, f"send {size}b to {target} tag {tag}")
    return "num_ranks 3\n" + "".join(f"rank {rank} {{\n" + "\n".join(own) + "\n}\n" for rank, own in enumerate(lines))


@pytest.mark.parametrize("machine", ["bgq", "loggops"])
@settings(max_examples=40)
@given(text=schedules())
def test_the_tasks_and_clocks_that_are_left_out_change_no_time(tmp_path_factory, machine, text):
    path = tmp_path_factory.getbasetemp() / "random.goal"
    path.write_text(text)

    def time_s():
        try:
            return simhpc.run(path, machine=machine, cores=3, settings={"ranks_per_node": 1}).time_s
        except InputError as error:
            return str(error)

    economical = time_s()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"{REPLAY}.graph.thin_out", lambda signals, kind, *_: np.zeros(len(kind), bool))
        patch.setattr(f"{REPLAY}.matching._are_in_order", lambda *_: False)
        assert time_s() == economical
