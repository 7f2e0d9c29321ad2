"""What `simhpc skeleton` prints, what it admits to, and what it refuses."""

import random

import numpy as np
import pytest
from skeleton import zoo
from skeleton.ranks import predicted_seconds, predicted_traffic, record, recorded_seconds, recorded_traffic

import simhpc
from simhpc.case import make_case
from simhpc.formats.recording import Family
from simhpc.formats.recording.folder import write_recording
from simhpc.inference import infer
from simhpc.program.mpi_record import Compute, walk


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def store(program, counts, size=None):
        folders = [f"{program.__name__}{ranks}-{size}" for ranks in counts]
        for ranks, folder in zip(counts, folders, strict=True):
            write_recording(record(program, ranks, size), folder)
        return folders

    return store


def test_from_recordings_to_a_large_run(cli, stored):
    code, out, err = cli("skeleton", *stored(zoo.ring, [8, 3, 4]), "--out", "app.py")
    assert code == 0, err
    assert "Built from 3 and 4 ranks, it matches the recording on 8." in " ".join(out.split())
    assert ["messages", "80", "80", "exact"] in [line.split() for line in out.splitlines()]
    result = simhpc.run("app.py", machine="cluster", cores=1000, settings={"iterations": 50})
    assert result.functions.set_index("name").bytes_sent["MPI_Sendrecv"] == 1000 * 50 * 4096
    assert cli("skeleton", *stored(zoo.ring, [3, 4]), "--out", "app.py").code == 2  # it may have been edited


def changes_on_many_ranks(p):
    for _ in range(5):
        p.work(1e-3)
        p.sendrecv((p.rank + 1) % p.size, 100 if p.size < 10 else 300, (p.rank - 1) % p.size)


def test_the_check_is_made_without_the_largest_recording(cli, stored):
    result = cli("skeleton", *stored(changes_on_many_ranks, [3, 5, 12]), "--out", "app.py", "--json").json
    assert not result["check"]["passed"]
    assert result["check"]["comparisons"]["message_bytes"]["error"] == pytest.approx(-2 / 3)
    assert "misses the recording on 12 in bytes of messages" in result["verdict"]


def with_strangers(p):
    for step in range(6):
        order = random.Random(step).sample(range(p.size), p.size)
        p.work(1e-4)
        p.sendrecv(order[p.rank], 10**6, order.index(p.rank))
        p.collective("Allreduce", 8)


def test_what_follows_no_rule_is_named_with_its_share(cli, stored):
    folders = stored(with_strangers, [5, 7, 10])
    result = simhpc.skeleton(folders, out="app.py")
    (part,) = result.parts
    assert part.site.startswith("MPI_Sendrecv in with_strangers (program.py:")
    assert (part.treatment, part.calls) == ("stand-in", 60)
    times = simhpc.run(folders[-1], machine="cluster").profile.call_tree.set_index("path")["exclusive_s"]
    assert part.share == pytest.approx(times["with_strangers", "MPI_Sendrecv"] / times.sum())
    assert "# A stand-in for MPI_Sendrecv in with_strangers" in result.source
    assert "only approximates the messages from 1 place" in cli("run", "app.py", "--machine", "bgq", "--cores", 64).err


def task_farm(p):
    workers = random.Random(p.size).choices(range(1, p.size), k=120)
    for worker in workers:
        if p.rank == 0:
            p.send(worker, 2000)
        elif p.rank == worker:
            p.recv(0)
            p.work(1e-3)


def test_a_task_farm_keeps_its_work_and_each_run_says_what_is_missing(cli, stored):
    result = simhpc.skeleton(stored(task_farm, [4, 8, 16]), out="app.py")
    assert {own.treatment for own in result.parts} == {"left out"}
    assert "# Left out: MPI_Send in task_farm" in result.source
    assert predicted_seconds(make_case("app.py", "cluster", 32).mpi_program()).sum() == pytest.approx(0.12, rel=0.15)
    notes = cli("run", "app.py", "--machine", "bgq", "--cores", 32).err
    assert "on up to 16 ranks, and missed its check there in messages (-100.0%)" in notes
    assert "leaves out the calls from 2 places" in notes


def test_caveats_must_be_sentences(tmp_path):
    (path := tmp_path / "app.py").write_text("CAVEATS = [3]\ndef mpi(comm, settings):\n    comm.barrier()\n")
    with pytest.raises(simhpc.InputError, match="CAVEATS must be a list of sentences"):
        make_case(path, "cluster", 4)


def one_sided(p):
    p.call("Put", Family.UNREPRESENTED)
    p.collective("Barrier")


def test_a_call_without_a_model_is_named(stored):
    result = simhpc.skeleton(stored(one_sided, [2, 3]))
    assert [(own.treatment, own.calls) for own in result.parts] == [("left out", 3)]
    assert "# Left out: MPI_Put in one_sided" in result.source


def sparse_all_to_all(p):
    p.work(1e-3)
    p.collective("Alltoallv", blocks=[800 * (other == (p.rank + 1) % p.size) for other in range(p.size)])


def test_evening_out_an_all_to_all_is_admitted(stored):
    (part,) = simhpc.skeleton(stored(sparse_all_to_all, [4, 6, 8])).parts
    assert "the mean of blocks that differ widely" in part.reason


@pytest.mark.parametrize(
    ("program", "built_from", "fitting", "refused", "message"),
    [
        (zoo.butterfly, [2, 4, 8], 64, 48, "48 is not a power of two"),
        (zoo.cannon, [4, 9, 16], 64, 32, "32 is not a square"),
        (zoo.ring_by_parity, [2, 4, 6], 10, 9, "9 is not even"),
        (zoo.slabs, [3, 4, 8], 1000, 1001, "too small for 1001 ranks"),
    ],
)
def test_rank_counts_that_the_program_cannot_have(tmp_path, program, built_from, fitting, refused, message):
    (path := tmp_path / "app.py").write_text(infer([record(program, own) for own in built_from]).text)
    assert make_case(path, "cluster", fitting).mpi_program().size == fitting
    with pytest.raises(simhpc.InputError, match=message):
        make_case(path, "cluster", refused)


def plate(p):
    place = zoo.Place(p.rank, simhpc.dims_create(p.size, 2))
    rows, columns = (zoo.share(p.n, parts, own) for parts, own in zip(place.dims, place.coords, strict=True))
    for _ in range(5):
        p.sendrecv(place.at(1, 0), 8 * columns, place.at(-1, 0))
        p.sendrecv(place.at(0, 1), 8 * rows, place.at(0, -1))
        p.work(1e-8 * rows * columns)


def test_labelled_recordings_give_a_setting_for_the_size(stored):
    simhpc.skeleton([*stored(plate, [4, 9], 96), *stored(plate, [6, 16], 192), *stored(plate, [9], 384)], out="app.py")
    found = make_case("app.py", "cluster", 35, {"size": 1000}).mpi_program()
    assert predicted_traffic(found) == recorded_traffic(record(plate, 35, 1000))
    assert predicted_seconds(found).sum() == pytest.approx(5 * 1e-8 * 1000**2, rel=0.01)


def test_blocks_that_get_a_remainder_have_more_work():
    def program(p):
        p.n = 103
        plate(p)

    found = infer([record(program, own) for own in (4, 6, 12, 16)]).program(1600)
    real = recorded_seconds(record(program, 1600))
    assert real.max() == pytest.approx(9 / 4 * real.min())
    assert predicted_seconds(found) == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize(
    "load",
    [
        lambda rank, ranks: 1 + (rank + 0.5) / ranks,
        lambda rank, ranks: 5 if rank == 0 else 1,
        lambda rank, ranks: 1 + 0.4 * (rank % 2),
        lambda rank, ranks: 1 if rank % 8 else 6,
    ],
    ids=["rising", "first rank", "odd ranks", "each eighth"],
)
def test_imbalance_is_kept(load):
    def program(p):
        for _ in range(4):
            p.work(1e-3 * load(p.rank, p.size))
            p.collective("Barrier")

    found = infer([record(program, own) for own in (4, 8, 16, 32)]).program(100)
    assert predicted_seconds(found) == pytest.approx([4e-3 * load(rank, 100) for rank in range(100)], rel=0.03)


def test_work_between_exchanges_is_not_charged_to_them():
    def exchange(p):
        for way in 1, -1:
            p.sendrecv((p.rank + way) % p.size, 8, (p.rank - way) % p.size)

    def program(p):
        for step in range(20):
            exchange(p)
            p.work(1e-3)
            if step % 10 == 9:
                p.collective("Allreduce", 8)

    found = infer([record(program, own) for own in (3, 5)]).program(8)
    assert {
        own.function for own in walk(found.main) if isinstance(own.operation, Compute) and own.operation.seconds.any()
    } == {"main"}


def wavering(p):
    for seconds in np.random.default_rng([p.size, p.rank]).uniform(0.4e-3, 1.6e-3, 40):
        p.work(seconds)
        p.collective("Barrier")


def test_work_that_wavers_makes_ranks_wait_as_in_the_replay(stored):
    check = simhpc.skeleton(stored(wavering, [6, 12, 24])).check
    assert check["time_s"].recorded > 1.45 * check["compute_s"].recorded
    assert check["time_s"].predicted == pytest.approx(check["time_s"].recorded, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_become_a_law(seed):
    """Each recording is slower or faster as a whole, as on a busy host."""

    def program(p):
        for _ in range(4):
            p.work(np.random.default_rng([seed, p.size]).normal(1, 0.03) / p.size)
            p.collective("Barrier")

    found = infer([record(program, own) for own in (4, 8, 16, 32)]).program(128)
    assert predicted_seconds(found).sum() == pytest.approx(4, rel=0.15)


def test_bad_input_gets_one_message(cli, stored, monkeypatch):
    rings, sized = stored(zoo.ring, [3, 4]), stored(zoo.ring, [5], 10)

    def refusal(*arguments, out="app.py"):
        code, printed, err = cli("skeleton", *arguments, "--out", out)
        assert (code, printed) == (2, "")
        return err.splitlines()[-1]

    assert "two or more rank counts" in refusal(rings[0], rings[0])
    assert "is not a recording" in refusal(*rings, "missing")
    assert "label all or none" in refusal(*rings, *sized)
    assert "record one program" in refusal(*rings, *stored(zoo.pipeline, [8]))
    assert "ends in .py" in refusal(*rings, out="app.txt")
    monkeypatch.setattr("simhpc.studies.skeleton.MAX_CALLS", 50)
    assert "over 50 calls" in refusal(*rings)
