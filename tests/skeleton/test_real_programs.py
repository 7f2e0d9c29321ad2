"""Our programs in C and mpi4py, recorded under Open MPI, and compared with a recording on twice the ranks."""

import sys
from collections import Counter
from pathlib import Path

import pytest
from record.real_runs import build, mpirun, recorded
from skeleton.ranks import predicted_seconds, predicted_traffic, recorded_seconds, recorded_traffic

import simhpc
from simhpc.case import make_case

PROGRAMS = Path(__file__).with_name("programs")


def skeleton_and_truth(command, built_from, ranks, folder):
    for own in built_from:
        recorded(mpirun(own, *command), folder / f"r{own}")
    result = simhpc.skeleton([folder / f"r{own}" for own in built_from], out=folder / "app.py")
    real, _ = recorded(mpirun(ranks, *command), folder / "large")
    return result, make_case(result.file, "cluster", ranks).mpi_program(), real


def test_a_program_in_c(tmp_path):
    result, found, real = skeleton_and_truth([build(PROGRAMS / "heat.c", tmp_path, "-g")], [4, 6, 9, 12], 25, tmp_path)
    assert result.check["message_bytes"].exact
    assert result.check.passed
    assert result.parts == []
    assert 'comm.region("exchange")' in result.source
    assert predicted_traffic(found) == recorded_traffic(real)
    assert predicted_seconds(found).sum() == pytest.approx(recorded_seconds(real).sum(), rel=0.15)


def test_a_program_in_mpi4py_whose_sizes_depend_on_the_data(tmp_path):
    pytest.importorskip("mpi4py")
    result, found, real = skeleton_and_truth([sys.executable, PROGRAMS / "particles.py"], [2, 3, 5], 10, tmp_path)
    assert [(own.site, own.reason) for own in result.parts] == [
        ("MPI_Sendrecv in hand_over (particles.py:22)", "its sizes are fitted")
    ]

    def messages_and_bytes(traffic):
        messages = Counter()
        for (rank, peer, *_), times in traffic.items():
            messages[rank, peer] += times
        return messages, sum(key[2] * times for key, times in traffic.items())

    (messages, nbytes), (real_messages, real_bytes) = map(
        messages_and_bytes, (predicted_traffic(found), recorded_traffic(real))
    )
    assert messages == real_messages
    assert nbytes == pytest.approx(real_bytes, rel=0.05)
    assert predicted_seconds(found).sum() == pytest.approx(recorded_seconds(real).sum(), rel=0.15)
