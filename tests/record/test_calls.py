"""What is recorded of programs/calls.c, whose functions have the names that the tests give."""

from types import SimpleNamespace

import numpy as np
import pytest
from record.real_runs import LIBRARIES, build, mpirun, recorded

import simhpc
from simhpc.formats.recording import NONE, Family, Transfer


@pytest.fixture(scope="module", params=LIBRARIES)
def run(request, tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("calls"), request.param
    command = mpirun(4, build("calls.c", folder, "-g", library=library), folder / "written", library=library)
    recording, printed = recorded(command, folder / "r4")

    def part(function, rank=1):
        """The calls that a function makes, their names and rows, and the messages that they start."""
        calls, messages, blocks = recording.by_rank[rank]
        rows = [row for row, site in enumerate(calls["site"]) if recording.sites[site].functions[-1] == function]
        names = [recording.sites[site].call.removeprefix("MPI_") for site in calls["site"][rows]]
        own = messages[np.isin(messages["call"], rows)]
        return SimpleNamespace(calls=calls[rows], names=names, rows=rows, messages=own, blocks=blocks)

    return SimpleNamespace(folder=folder, recording=recording, printed=printed, part=part)


def columns(table, names):
    return table[names.split()].tolist()


def test_the_program_gives_its_own_results(run):
    assert run.printed == "done\n"
    assert np.fromfile(run.folder / "written", np.int32).tolist() == [0, 1, 2, 3]


def test_wildcards_keep_what_they_matched(run):
    assert columns(run.part("wildcards", 0).messages, "peer tag nbytes capacity any_source any_tag") == [
        (2, 12, 16, 72, True, False),
        (3, 13, 24, 72, False, True),
        (1, 11, 8, 72, True, False),
    ]


def test_requests_that_are_complete_at_once_are_told_apart(run):
    part = run.part("waits_in_reverse")
    waits = part.rows[-5:]
    assert columns(part.messages[:5], "peer completed") == [
        *((2, wait) for wait in reversed(waits[:3])),
        *((NONE, wait) for wait in waits[3:]),
    ]


def test_each_start_of_a_persistent_request_is_a_message(run):
    messages = run.part("persistent").messages
    assert columns(messages, "transfer peer nbytes") == [(Transfer.RECEIVE, 0, 40), (Transfer.SEND, 2, 40)] * 3
    assert (messages["completed"] == messages["call"] + 1).all()


def test_each_request_has_the_wait_or_test_that_completed_it(run):
    part = run.part("any_and_some")
    name_of = dict(zip(part.rows, part.names, strict=True))
    assert [(nbytes, name_of[row]) for nbytes, row in columns(part.messages[:8], "nbytes completed")] == list(
        zip(
            range(0, 64, 8), [*["Waitany"] * 2, *["Waitsome"] * 2, *["Testsome"] * 2, "Testany", "Testall"], strict=True
        )
    )


def test_waiting_is_no_compute(run):
    works, polls, blocks = (run.part("waiting", rank).calls for rank in range(3))
    assert works["compute"].sum() == pytest.approx(0.1, rel=0.1)
    assert polls["compute"].sum() < 0.01 and blocks["compute"].sum() < 0.01
    assert len(polls) < polls["repeats"].sum() or len(polls) < 100


def test_work_between_polls_is_compute(run):
    calls = run.part("work_between_polls").calls
    assert columns(calls, "family repeats") == [(Family.POLL, 1)] * 20
    assert calls["compute"].sum() == pytest.approx(0.02, rel=0.2)


def test_probes_say_what_they_found(run):
    assert columns(run.part("probes").messages[2:], "transfer peer tag nbytes") == [
        (transfer, 0, tag, nbytes)
        for tag, nbytes in [(20, 24), (21, 32)]
        for transfer in (Transfer.PROBE, Transfer.RECEIVE)
    ]


def test_a_derived_type_counts_without_its_gaps(run):
    assert columns(run.part("derived_type").messages, "peer nbytes") == [(0, 480), (2, 480)]


def test_buffered_and_cancelled_messages_are_marked(run):
    assert run.part("buffered").messages["transfer"][0] == Transfer.BUFFERED_SEND
    assert run.part("cancelled").messages["peer"].tolist() == [NONE]


@pytest.mark.parametrize("rank", [1, 3])
def test_a_collective_has_the_ranks_own_block_in_place_or_not(run, rank):
    part, own = run.part("in_place", rank), 8 * (rank + 1)
    assert dict(zip(part.names, columns(part.calls, "nbytes root"), strict=True)) == {
        **{"Allreduce": (16, NONE), "Gather": (24, 1), "Scatter": (32, 1), "Allgather": (40, NONE)},
        **{"Alltoall": (48, NONE), "Gatherv": (own, 1), "Scatterv": (own, 1), "Allgatherv": (own, NONE)},
        **{"Reduce_scatter": (own, NONE), "Exscan": (56, NONE)},
    }


def test_an_uneven_alltoall_has_a_block_for_each_member(run):
    part = run.part("uneven_alltoall")
    assert [part.blocks[first:][:4].tolist() for first in part.calls["blocks"]] == [[8, 24, 40, 56], [4, 12, 20, 28]]


def test_the_members_agree_on_their_communicators(run):
    parts = [run.part("halves", rank) for rank in range(4)]
    made = [part.calls["made"][:2].tolist() for part in parts]
    assert made[0] == made[2] and made[1] == made[3] and len({*made[0], *made[1]}) == 4
    assert [run.recording.communicators[number].members.tolist() for number in made[1]] == [[3, 1]] * 2
    assert columns(parts[1].messages, "communicator peer") == [(made[1][0], 3)] * 2 + [(made[1][1], 3)] * 2
    assert (
        parts[1].calls["completed"][parts[1].names.index("Iallreduce")]
        == parts[1].rows[parts[1].names.index("Waitall")]
    )


def test_neighbourhood_collectives_are_messages(run):
    part = run.part("neighbors")
    assert run.recording.communicators[part.calls["made"][0]][1:] == ((2, 2), (True, False))
    sends = part.messages[part.messages["transfer"] == Transfer.SEND]
    assert columns(sends, "peer nbytes") == [(3, 16), (3, 16), (0, 16), (NONE, 16), (2, 24)]
    assert sends["completed"][-1] == part.rows[-1]


def test_each_thread_has_its_own_compute(run):
    second, first = run.part("second_thread").calls, run.part("threads").calls
    assert (set(second["thread"]), set(first["thread"])) == ({1}, {0})
    assert second["compute"][0] >= 0.01 > first["compute"][0]


def test_one_call_has_a_site_for_each_way_to_it(run):
    ways = [run.recording.sites[site].functions for site in run.part("same_call").calls["site"]]
    assert ways == [("main", "two_ways", way, "same_call") for way in ["left", "left", "right"] * 2]


def test_calls_without_a_model_are_reported_with_their_places(run):
    found = run.recording.unrepresented()
    assert {site.call.removeprefix("MPI_") for site in found} == {
        *("File_open", "File_write_at_all", "File_close", "Win_allocate", "Win_fence", "Put", "Win_free"),
        *("Intercomm_create", "Irecv", "Send", "Bcast", "Ssend"),
    }
    assert set(found.values()) == {4}
    assert all(" in unrepresented (calls.c:" in str(site) for site in found)


@pytest.mark.parametrize("machine", ["cluster", "bgq", "loggops"])
def test_all_of_it_replays(run, machine):
    result = simhpc.run(run.folder / "r4", machine=machine, settings={"ranks_per_node": 1})
    functions = result.functions.set_index("name")
    assert result.time_s == pytest.approx(0.1 + 0.02 + 0.01, rel=0.2)
    assert functions.exclusive_s["MPI_Test"] == pytest.approx(0.1, rel=0.2)
    assert (functions.calls["MPI_Startall"], functions.bytes_sent["MPI_Startall"]) == (12, 12 * 40)
    assert functions.bytes_sent["MPI_Gatherv"] == 8 * (1 + 3 + 4)
    assert any("MPI_Win_fence (8)" in note for note in result.case.workload.notes)
