"""The stored form of a recording."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from damage import damaged
from hypothesis import given
from hypothesis import strategies as st
from record.by_hand import recording_of

import simhpc
from simhpc.formats.recording import CALL, MESSAGE
from simhpc.formats.recording.folder import DESCRIPTION, TABLES, read_recording, write_recording


def program(rank):
    rank.work(0.25)
    rank.wait(rank.post("Irecv", (rank.rank - 1) % 3, 80), rank.post("Isend", (rank.rank + 1) % 3, 80))
    rank.collective("Alltoallv", 6, communicator=1, blocks=[1, 2, 3], at="main:1/<größe\n>:2")
    rank.wait(rank.collective("Igatherv", 8, root=2))


def example():
    return replace(recording_of(program, 3, [[2, 0, 1]]), size=1.5, command=("mpirun", "a b"), polling_s=0.5)


def test_all_is_read_as_it_was_written(tmp_path):
    written = example()
    write_recording(written, tmp_path)
    read = read_recording(tmp_path)
    np.testing.assert_equal(vars(read), vars(written))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (TABLES, lambda data: data[:-1], "recording.npz is damaged"),
        (TABLES, None, "cannot read .*recording.npz"),
        (DESCRIPTION, None, "is not a recording"),
        (DESCRIPTION, lambda data: data.replace(b'"format": 1', b'"format": 2'), "from a later simhpc"),
        (DESCRIPTION, lambda data: data.replace(b'"rows": [[8', b'"rows": [[80000000000'), "is damaged"),
    ],
)
def test_damage_is_named(tmp_path, name, change, message):
    write_recording(example(), tmp_path)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if change:
        (tmp_path / name).write_bytes(change(data))
    with pytest.raises(simhpc.InputError, match=message):
        simhpc.run(tmp_path, machine="cluster")


@given(st.data())
def test_a_damaged_description_gives_a_time_or_a_message(tmp_path, data):
    write_recording(example(), tmp_path)
    (tmp_path / DESCRIPTION).write_text(data.draw(damaged((tmp_path / DESCRIPTION).read_text())))
    with suppress(simhpc.InputError):
        assert simhpc.run(tmp_path, machine="cluster").time_s == pytest.approx(0.25, rel=0.01)


@given(
    st.sampled_from([("calls", column) for column in CALL.names] + [("messages", column) for column in MESSAGE.names]),
    st.integers(0, 7),
    st.sampled_from([-2, -1, 0, 1, 2, 5, 100]),
)
def test_a_wrong_cell_gives_a_time_or_a_message(tmp_path, where, row, value):
    recording = example()
    column = getattr(recording.by_rank[1], where[0])[where[1]]
    column[row % len(column)] = value
    write_recording(recording, tmp_path)
    with suppress(simhpc.InputError):
        assert simhpc.run(tmp_path, machine="cluster").time_s >= 0.25
