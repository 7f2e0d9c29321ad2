"""`validate`, `predict` and `calibrate` on the profiles of a program whose true costs are known."""

import json
import shlex
import tomllib

import pytest
from profiles import profilers
from profiles.profilers import TRUE_COSTS, inclusive, true_tree

import simhpc
from simhpc.formats.measurements.profiled_runs import read_profiled_runs

RANKS = 4, 8, 16


@pytest.fixture(scope="module")
def heat(tmp_path_factory):
    (path := tmp_path_factory.mktemp("workload") / "heat.py").write_text(profilers.WORKLOAD)
    return path


@pytest.fixture(scope="module")
def trees(heat):
    return {ranks: true_tree(heat, ranks) for ranks in (*RANKS, 64)}


@pytest.fixture
def written(tmp_path, trees):
    return lambda tool: [tool(tmp_path, trees[ranks], ranks) for ranks in RANKS]


@pytest.fixture
def given(heat):
    return {"workload": heat, "machine": "tsubame3"}


def values(result):
    return {each["name"]: each["value"] for each in result.fitted[0]["values"]}


@pytest.mark.parametrize("tool", ["tau", "pprof", "caliper", "gprof", "extrap", "timers"])
def test_each_format_gives_the_true_costs_and_a_true_prediction(tool, written, given, trees):
    result = simhpc.predict(written(getattr(profilers, tool)), cores=64, **given)
    assert values(result) == pytest.approx(TRUE_COSTS, rel=0.03)
    (prediction,) = result.to_json()["predictions"]
    assert prediction["value"] == pytest.approx(inclusive(trees[64], ("main",)), rel=0.03)
    regions = {each["name"]: each["seconds"] for each in prediction["regions"]}
    assert regions["MPI_Allreduce"] == pytest.approx(trees[64]["main", "solve", "MPI_Allreduce"][0], rel=0.05)
    assert sum(regions.values()) == pytest.approx(prediction["value"])


def test_mpip_gives_one_cost_for_all_work(written, given):
    result = simhpc.validate(written(profilers.mpip), fit="regions", **given)
    assert len(set(values(result).values())) == 1
    assert result.findings["own-runs"].max_error_pct < 3
    assert set(result.regions.name) == {"main", "MPI_Allreduce", "MPI_Irecv", "MPI_Send", "MPI_Wait"}


def test_validate_shows_both_times_and_what_did_not_match(cli, written, heat, trees, tmp_path):
    command = ["validate", *written(profilers.tau), "--workload", heat, "--machine", "tsubame3"]
    shown = cli(*command, "--out", tmp_path / "out")
    assert shown.code == 1  # the workload's guesses are far off
    text = " ".join(shown.out.split())
    assert "Only in the profiles: Heat::flux (" in text
    assert "counted in solve" in text
    assert "MPI_Init and MPI_Finalize, which took up to 700 ms, are left out" in text
    largest = json.loads(cli(*command, "--json").out)["profiles"][-1]
    solve = next(region for region in largest["regions"] if region["name"] == "solve")
    assert solve["measured_s"] == pytest.approx(trees[16]["main", "solve"][0])
    assert solve["simulated_s"] == pytest.approx(solve["measured_s"] / 2.5, rel=0.02)
    assert solve["measured_inclusive_s"] == pytest.approx(inclusive(trees[16], ("main", "solve")))
    assert largest["measured_s"] == pytest.approx(inclusive(trees[16], ("main",)))
    assert cli("report", tmp_path / "out").code == 0
    assert "Heat::flux" in (tmp_path / "out" / "report.html").read_text()
    assert "solve" in (tmp_path / "out" / "regions.csv").read_text()


def test_what_calibrate_fits_is_used_by_run_and_passed_on(cli, written, heat, trees, tmp_path):
    written(profilers.tau)
    mine = tmp_path / "mine.toml"
    assert cli("calibrate", tmp_path, "--workload", heat, "--machine", "tsubame3", "--out", mine).code == 0
    assert tomllib.loads(mine.read_text())["workloads"]["heat.py"]["region_costs"] == pytest.approx(
        TRUE_COSTS, rel=0.01
    )
    (child := tmp_path / "child.toml").write_text('extends = "mine.toml"\n')
    ran = cli("run", heat, "--machine", child, "--cores", 64, "--json").json
    assert ran["total_s"] == pytest.approx(inclusive(trees[64], ("main",)), rel=0.01)
    assert ran["calibration"]["calibrated"]
    changed = simhpc.run(heat, machine=mine, cores=64, settings={"region_costs": "norm:5"}).functions.set_index("name")
    assert changed.exclusive_s["solve"] / 64 == pytest.approx(trees[64]["main", "solve"][0], rel=0.02)
    assert changed.exclusive_s["norm"] / 64 == pytest.approx(10 * trees[64]["main", "solve", "norm"][0], rel=0.02)


def test_the_flags_that_predict_prints_give_its_simulation(cli, written, heat):
    command = ["predict", *written(profilers.caliper), "--workload", heat, "--machine", "tsubame3", "--cores", 64]
    flags = next(line for line in cli(*command).out.splitlines() if "takes these as" in line).partition(": ")[2]
    ran = cli("run", heat, "--machine", "tsubame3", "--cores", 64, *shlex.split(flags), "--json").json
    assert ran["total_s"] == pytest.approx(cli(*command, "--json").json["predictions"][0]["simulated"])


def test_a_setting_is_fitted_from_the_waiting_that_it_causes(heat, given, tmp_path):
    profile = profilers.caliper(tmp_path, true_tree(heat, 4, imbalance=0.4), 4)
    result = simhpc.calibrate(profile, fit="imbalance,cell_s,regions", **given)
    assert values(result) == pytest.approx(TRUE_COSTS | {"imbalance": 0.4}, rel=0.04)
    assert any("don't determine cell_s" in note for note in result.notes)  # it does what the cost of solve does
    assert simhpc.run(heat, machine=result.machine, cores=4).settings["imbalance"] == values(result)["imbalance"]


def test_a_setting_is_fitted_to_the_times_of_whole_runs(heat, given, tmp_path):
    times = {n: simhpc.run(heat, machine="tsubame3", cores=n, settings={"cell_s": 7e-8}).time_s for n in RANKS}
    (table := tmp_path / "runs.csv").write_text("cores,time_s\n" + "".join(f"{n},{t}\n" for n, t in times.items()))
    assert values(simhpc.validate(table, fit="cell_s", **given)) == pytest.approx({"cell_s": 7e-8}, rel=0.01)


def test_profiles_show_a_slow_network_and_imbalance_is_not_taken_for_one(heat, given, tmp_path):
    def calibrated(**truth):
        files = [profilers.caliper(tmp_path, true_tree(heat, n, **truth), n) for n in (56, 112)]
        return {each.key: each.value for each in simhpc.calibrate(files, **given).calibrated}

    slow = calibrated(**{"machine.network.link_bandwidth": 2e8})
    assert slow == pytest.approx({"network.link_bandwidth": 2e8}, rel=0.1)
    assert not calibrated(imbalance=3)


def test_steps_and_settings_are_taken_from_the_profile_and_its_name(heat, given, tmp_path):
    path = profilers.pprof(tmp_path, true_tree(heat, 4, steps=55, n=2000), 4).rename(tmp_path / "heat.n2000.p4.txt")
    result = simhpc.validate(path, fit="regions", **given)
    assert result.profiles[0]["series"] == "heat.py n=2000 steps=55 on tsubame3"
    assert values(result) == pytest.approx(TRUE_COSTS, rel=0.03)


def test_match_pairs_regions_with_other_names(given, tmp_path):
    (table := tmp_path / "t.csv").write_text("ranks,function,exclusive_s\n4,jacobi_,3\n")
    with pytest.raises(simhpc.InputError, match=r"It has jacobi_, and the workload .*solve.*--match"):
        simhpc.validate(table, **given)
    assert simhpc.validate(table, match={"jacobi": "solve"}, **given).regions.measured_s.tolist() == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "n=100"], "give that as --measured-with n=VALUE"),
        (["--fit", "imbalanc"], "did you mean imbalance?"),
        (["--fit", "label"], "unknown number to fit 'label'"),
        (["--fit", "machine"], "simhpc calibrate --fit machine"),
        (["--fit", "imbalance", "--measured-with", "imbalance=0"], "starts from a guess above 0"),
        (["--match", "flax=solve"], "did you mean flux?"),
        (["--match", "flux=slove"], "did you mean solve?"),
        (["--measured-with", "cores=5"], "it is of 4 ranks, and not 5"),
    ],
)
def test_mistakes_are_named(cli, heat, trees, tmp_path, options, message):
    path = profilers.caliper(tmp_path, trees[4], 4)
    outcome = cli("predict", path, "--workload", heat, "--machine", "tsubame3", "--cores", 8, *options)
    assert outcome.code == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ranks,edge,region,time_s\n4,10,solve,1\n4,20,solve,4\n4,10,norm,1\n4,20,norm,4", "edge is no setting of"),
        ("ranks,region,calls\n4,solve,1\n8,solve,1", "has no times of its regions"),
        ("ranks,region,ms/step\n4,solve,1\n8,solve,1", "has no times of its regions"),
        ("region,time_s\nsolve,1\nnorm,2", "does not say how many ranks ran"),
        ("ranks,region,time_s\n4,solve,0\n4,norm,0", "its regions take no time"),
    ],
)
def test_a_table_that_is_unclear_is_refused(given, tmp_path, text, message):
    (table := tmp_path / "t.csv").write_text(text)
    with pytest.raises(simhpc.InputError, match=message):
        simhpc.validate(table, **given)


def test_of_a_rank_with_threads_only_the_first_counts(tmp_path):
    for rank, thread, microseconds in (0, 0, 4e6), (0, 1, 3e6), (1, 0, 2e6), (1, 1, 1e6):
        rows = f'1 templated_functions\n".TAU application" 1 0 {microseconds} {microseconds} 0 GROUP="X"\n'
        (tmp_path / f"profile.{rank}.0.{thread}").write_text(rows)
    (run,) = read_profiled_runs([tmp_path], [])
    assert (run.profile.total_s, run.stated["ranks"], run.metadata["threads"]) == (3, 2, "2")


def test_a_stored_prediction_has_its_page_and_can_be_rerun(cli, tmp_path):
    rows = "".join(f"{n},compute,{0.002 + n * 1e-6}\n{n},MPI_Waitall,0.0004\n{n},<b>,0.001\n" for n in RANKS)
    (table := tmp_path / "t.csv").write_text(f"ranks,region,time_s\n{rows}")
    out = tmp_path / "out"
    assert cli("predict", table, "--workload", "halo3d", "--machine", "bgq", "--cores", 64, "--out", out).code == 0
    table.unlink()
    assert simhpc.rerun(out).same
    assert cli("report", out).code == 0
    page = (out / "report.html").read_text()
    assert "cost of compute" in page
    assert "&lt;b&gt; (" in page


def test_real_profiles_of_npb_match_without_any_option(data):
    result = simhpc.validate(data / "npb-tsubame3-tau" / "pprof" / "pprof_cgA8.txt", machine="tsubame3")
    regions = result.regions.set_index("name")
    assert regions.measured_calls["MPI_Wait"] == regions.simulated_calls["MPI_Wait"] > 1000
    assert regions.measured_as["conj_grad"] == "CONJ_GRAD"
    assert sum(each["seconds"] for each in result.profiles[0]["unmatched"]) < 0.1 * result.profiles[0]["measured_s"]


def test_a_real_cube_profile_is_compared(data):
    def mpi(comm, settings):
        comm.call("Sweep", seconds=1.0)
        comm.allreduce(8)

    regions = simhpc.validate(data / "cubex-bgq" / "kripke.p8.d2.g32.r1", workload=mpi, machine="bgq").regions
    assert regions.set_index("name").measured_s[["Sweep", "MPI_Isend"]].min() > 0
