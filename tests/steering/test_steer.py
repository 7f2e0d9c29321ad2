from contextlib import suppress
from pathlib import Path
from shutil import copytree

import pytest
from damage import damaged
from hypothesis import given, settings

import simhpc
from simhpc.errors import InputError
from simhpc.results import checkpoint
from simhpc.studies.rerun import rerun

CHUNKS = Path(__file__).parent / "fixtures" / "chunks.py"
SMALL = {"machine": "bgq", "cores": 32}
PIPELINE = ("steer", "pipeline", "--machine", "bgq", "--cores", 32)


def edited(tmp_path, old, new):
    assert old in CHUNKS.read_text()
    (tmp_path / "own.py").write_text(CHUNKS.read_text().replace(old, new))
    return tmp_path / "own.py"


def test_an_mpi_file_is_steered_within_its_constraints():
    result = simhpc.steer(CHUNKS, **SMALL, settings={"chunk": 2})
    assert (result.best.points, result.converged) == ({"chunk": 16, "codec": "lz4"}, True)
    assert result.trials[0].points["chunk"] == 2
    assert all(one.points["chunk"] < 4 for one in result.trials if one.points["codec"] == "zlib")


def test_a_message_driven_file_is_steered_in_flight():
    result = simhpc.steer(Path(__file__).parents[2] / "simhpc/apps/pipeline.py", **SMALL)
    assert [one.restarted for one in result.trials] == [True] + [False] * (len(result.trials) - 1)
    assert result.saved > 0.5


def test_a_fixed_point_stays():
    result = simhpc.steer(CHUNKS, **SMALL, fix={"Codec": "none"})
    assert ({one.case.settings.codec for one in result.trials}, result.best.points) == ({"none"}, {"chunk": 16})
    assert len(simhpc.steer("pipeline", **SMALL, fix={"depth": 3}).trials) == 1


@pytest.mark.parametrize("broken", [1, 16])
def test_a_refused_configuration_does_not_end_the_search(cli, broken):
    command = ("steer", CHUNKS, "--machine", "bgq", "--cores", 4, "--set", f"broken={broken}")
    result = cli(*command, "--json").json
    assert result["best"]["points"]["chunk"] in {8, 16, 32} - {broken}
    assert "line 22: ValueError: no such chunk" in result["refused"][0]["why"]
    assert "refused: " in cli(*command).out


def test_a_refusal_in_flight_is_followed_by_a_restart(tmp_path):
    source = (Path(__file__).parents[2] / "simhpc/apps/pipeline.py").read_text()
    (tmp_path / "own.py").write_text(
        source.replace("        if window:", "        assert window != 1\n        if window:")
    )
    result = simhpc.steer(tmp_path / "own.py", **SMALL)
    assert [type(one).__name__ for one in result.outcomes[:3]] == ["MeasuredTrial", "RefusedTrial", "MeasuredTrial"]
    assert result.outcomes[2].restarted


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('ControlPoint("chunk"', 'ControlPoint("chunks"', "'chunks' names no setting"),
        ("def control_points(settings, pes)", "def control_points()", r"define control_points\(settings, pes\)"),
        ("def control_points", "def knobs", "no control points"),
        ("SECONDS = ", 'IN_FLIGHT = ["chunck"]\nSECONDS = ', "IN_FLIGHT 'chunck'"),
        ('values["codec"]', 'values["code"]', "line 17: KeyError"),
        ("settings.chunk == settings.broken", "True", "no such chunk"),
    ],
)
def test_mistakes_in_a_file_get_a_plain_message(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        simhpc.steer(edited(tmp_path, old, new), **SMALL)


def test_the_strategy_changes_the_moves(cli):
    def depths(*options):
        return [one["points"]["depth"] for one in cli(*PIPELINE, "--budget", 4, "--json", *options).json["history"]]

    assert depths("--strategy", "simple") == [1, 2, 3, 4] != depths()
    assert depths("--strategy", "simple", "--strategy", "depth=exponential") == [1, 2, 4, 8]
    assert "did you mean" in cli(*PIPELINE, "--strategy", "dept=simple").err
    assert cli(*PIPELINE, "--strategy", "fast").code == 2


def test_collecting_summaries_costs_simulated_time():
    def steered(cores, **groups):
        return simhpc.steer("pipeline", machine="bgq", cores=cores, budget=1, **groups)

    small, whole = steered(32), steered(1024)
    grouped, sampled = steered(1024, group_size=4), steered(1024, group_size=4, collection="partial")
    assert 0 < small.decision_s < whole.decision_s
    assert sampled.decision_s < whole.decision_s < grouped.decision_s  # 256 roots all report to PE 0
    assert whole.total_s == pytest.approx(simhpc.run("pipeline", machine="bgq", cores=1024).total_s + whole.decision_s)
    assert [one.trials[0].diagnosis.summary.pes for one in (grouped, sampled)] == [1024, 4]


def test_a_resumed_search_simulates_only_what_is_new(tmp_path):
    options = {**SMALL, "state": tmp_path / "state.json"}
    assert not simhpc.steer("pipeline", **options, budget=2).converged
    resumed, whole = simhpc.steer("pipeline", **options), simhpc.steer("pipeline", **SMALL)
    assert [one.resumed for one in resumed.trials[:3]] == [True, True, False]
    assert resumed.history.equals(whole.history)
    resumed.save(tmp_path / "result")
    assert rerun(tmp_path / "result").differences == []


def test_a_state_of_another_case_or_another_file_is_left_alone(cli, tmp_path):
    state = tmp_path / "state.json"
    cli(*PIPELINE, "--state", state, "--budget", 1)
    before = state.read_text()
    for other in (("--seed", 1), ("--set", "work=2ms"), ("--set", "machine.network.latency=1us"), ("--fix", "depth=1")):
        outcome = cli(*PIPELINE, "--state", state, *other)
        assert (outcome.code, "another case" in outcome.err, state.read_text()) == (2, True, before)
    state.write_text("my notes")
    assert (cli(*PIPELINE, "--state", state, "--overwrite").code, state.read_text()) == (2, "my notes")


def test_a_damaged_state_is_read_or_refused(tmp_path):
    state = tmp_path / "state.json"
    simhpc.steer("pipeline", **SMALL, state=state, budget=1)
    whole = simhpc.steer("pipeline", **SMALL, budget=1).history

    @settings(max_examples=40)
    @given(damaged(state.read_text()))
    def check(text):
        state.write_text(text)
        with suppress(InputError):
            assert simhpc.steer("pipeline", **SMALL, state=state, budget=1).history.equals(whole)

    check()


def test_trials_of_other_code_are_kept_and_simulated_again(cli, tmp_path, monkeypatch):
    state = tmp_path / "state.json"
    first = cli(*PIPELINE, "--state", state, "--budget", 2, "--json")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "code_version", lambda: "simhpc 9")
        later = cli(*PIPELINE, "--state", state, "--budget", 2, "--json")
    assert later.json == first.json and "resumed" not in later.err and "holds 2 trials from before" in later.err
    assert cli(*PIPELINE, "--state", state, "--budget", 2).err.count("resumed") == 2


def test_ctrl_c_keeps_the_finished_trials(cli, tmp_path, monkeypatch):
    from simhpc.apps import pipeline

    step, calls = pipeline._step, []

    def interrupting(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(pipeline, "_step", interrupting)
    outcome = cli(*PIPELINE, "--out", tmp_path / "result", "--state", tmp_path / "state")
    assert outcome.code == 130
    assert "Best: depth=" in outcome.out
    assert "Interrupted after 2 trials" in outcome.out
    assert rerun(tmp_path / "result").differences == []
    assert cli(*PIPELINE, "--state", tmp_path / "state").err.count("resumed") == 2


@pytest.mark.parametrize("width", [80, 120])
def test_the_table_fits_and_gives_each_reason(cli, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    command = ("steer", "jacobi3d", "--machine", "bgq", "--cores", 3, "--budget", 4)
    text = cli(*command).out
    assert max(map(len, text.splitlines())) <= width
    assert all(one["reason"] in " ".join(text.split()) for one in cli(*command, "--json").json["history"])


def test_write_config_gives_a_file_that_runs_at_the_best(cli, tmp_path):
    copytree(Path(__file__).parents[1] / "namd" / "fixtures", tmp_path, dirs_exist_ok=True)
    source, tuned = tmp_path / "box.namd", tmp_path / "tuned.namd"
    before, where = source.read_bytes(), ("--machine", "bgq", "--cores", 64, "--json")
    outcome = cli("steer", source, *where, "--set", "decomp_away=0", "--budget", 2, "--write-config", tuned)
    assert outcome.json["best"]["points"] != outcome.json["history"][0]["points"]
    assert cli("run", tuned, *where).json["step_ms"] == outcome.json["best"]["step_ms"]
    assert set(outcome.json["best"]["points"]) == {"decomp_away", "pme_pencils"}
    for arguments in ((source, tuned), (source, source, "--overwrite"), ("dhfr", tmp_path / "new.namd")):
        refused = cli("steer", arguments[0], *where, "--write-config", *arguments[1:])
        assert (refused.code, "measured" in refused.err) == (2, False)
    assert source.read_bytes() == before


def test_the_objective_is_the_step_time_of_a_run():
    objective = simhpc.objective(CHUNKS, **SMALL, settings={"broken": 2})
    assert objective.space == {"chunk": [1, 2, 4, 8, 16, 32, 64], "codec": ["none", "zlib", "lz4"]}
    assert objective(chunk=8) == simhpc.run(CHUNKS, **SMALL, settings={"chunk": 8}).step_ms
    assert objective.evaluate({"chunk": 8}) is objective.evaluate(chunk=8, codec="none")
    assert objective(chunk=2) == objective(chunk=8, codec="zlib") == float("inf")
    assert len(list(objective.grid())) == 16
    for bad in ({"chunk": 3}, {"chunks": 4}):
        with pytest.raises(InputError, match="chunk"):
            objective(bad)
