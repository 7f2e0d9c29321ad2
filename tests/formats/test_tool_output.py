"""mpiP, gprof, sampled Caliper profiles and NPB's output; and which command takes which file."""

import gzip
import json
import re
import shutil
from pathlib import Path

import openpyxl
import pytest
from pytest import approx

import simhpc
from simhpc.case.measured.files import read_run_files
from simhpc.errors import InputError
from simhpc.formats.measurements import read_measurements
from simhpc.formats.recognition import FORMATS, format_of, recognize

FIXTURES = Path(__file__).parent / "fixtures"
MPIP, GPROF, NPB, SACCT = (
    (FIXTURES / "measurements" / name).read_text()
    for name in ("flow.2.4711.1.mpiP", "gprof.ranks8.txt", "ep.out", "sacct.txt")
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def by_function(measurements, metric):
    rows = measurements.table.query("metric == @metric")
    return dict(zip(rows["callpath"], rows["value"], strict=True))


def test_mpip_gives_each_mpi_function_and_the_rest():
    found = read_measurements(saved("report", MPIP))
    assert (set(found.table["ranks"]), found.warnings) == ({2}, [])
    assert by_function(found, "time") == {"MPI_Allreduce": 2.5, "MPI_Send": 0.5, "computation": 17}
    assert by_function(found, "inclusive_time") == {"program": 20, "MPI": 3}
    assert by_function(found, "calls") == {"MPI_Allreduce": 101, "MPI_Send": 25}
    assert by_function(found, "bytes_sent") == {"MPI_Send": 1e5}


def test_mpip_without_its_later_sections():
    top = read_measurements(saved("report", MPIP.partition("Send                    3")[0]))
    assert by_function(top, "time") == {"MPI_Allreduce": 2.5, "computation": 17} and "only 83%" in top.warnings[0]
    tasks = read_measurements(saved("report", MPIP.partition("@--- Callsites")[0]))
    assert by_function(tasks, "time") == {"MPI": 3, "computation": 17}


def test_mpip_in_its_concise_form():
    text = (
        "@ mpiP\n@--- Task Time Statistics (seconds) ---\n  AppTime MPITime MPI% App Task MPI Task\n"
        "Max 20.0 4.0 1 1\nMean 20.0 3.0\nMin 20.0 2.0 0 0\nStddev 0.0 1.0\nAggregate 80.0 12.0 15.00\n"
        "@--- Callsite Time statistics (all callsites, milliseconds): 2 ---\n"
        "Name Site Tasks Max Mean Min MaxRnk MinRnk\nWait 1 4 3000 2500 2000 1 0\nSend 2 1 2000 2000 2000 1 1\n"
    )
    found = read_measurements(saved("report", text))
    assert set(found.table["ranks"]) == {4}
    assert by_function(found, "time") == {"MPI_Wait": 2.5, "MPI_Send": 0.5, "computation": 17}


def test_mpip_runs_are_told_apart_by_their_names_and_commands():
    for n in (100, 200):
        saved(f"sizes/flow_n{n}.2.47{n}.1.mpiP", MPIP)
        saved(f"commands/flow.2.47{n}.1.mpiP", MPIP.replace("-n 100", f"-n {n}"))
    assert set(read_measurements("sizes").table["n"]) == {100, 200}
    assert set(read_measurements("commands").table["name"]) == {"flow: flow -n 100", "flow: flow -n 200"}


def test_gprof_with_its_call_graph():
    for ranks in (2, 4):
        saved(f"runs/flow.p{ranks}.txt", GPROF)
    found = read_measurements("runs")
    assert (found.parameters, set(found.table["ranks"])) == (["ranks"], {2, 4})
    assert by_function(found, "time") == {"Grid::solve(int, double)": 3, "fill": 1.5, "main": 0.5}
    assert by_function(found, "inclusive_time") == {"Grid::solve(int, double)": 4.5, "fill": 1.5, "main": 5}
    assert by_function(found, "calls") == {"Grid::solve(int, double)": 100, "fill": 400}


@pytest.mark.parametrize("form", ["split", "records"])
def test_sampled_caliper_profiles_keep_their_call_paths(form):
    stack, module = "source.function#callpath.address", "module#cali.sampler.pc"
    nodes = [{"label": "flow"}, {"label": "main"}, {"label": "solve", "parent": 1}, {"label": "pack", "parent": 1}]
    columns = [module, "path", "mpi.rank", stack, "sum#time.duration"]
    for ranks in (2, 4, 8, 16):
        microseconds = {2: 16e6 / ranks, 3: 1e5 * ranks}
        data = [[0, None, rank, node, time] for rank in range(ranks) for node, time in microseconds.items()]
        metadata = [{"is_value": name in columns[2::2]} for name in columns]
        split = {"data": data, "columns": columns, "column_metadata": metadata, "nodes": nodes}
        records = [
            {module: "flow", "mpi.rank": rank, stack: f"main/{nodes[node]['label']}", columns[-1]: time}
            for _, _, rank, node, time in data
        ]
        saved(f"runs/run.p{ranks}.json", json.dumps(split if form == "split" else records))
    predicted = simhpc.fit("runs", predict="ranks=64").predictions.set_index("callpath")["value"].to_dict()
    assert predicted == approx({"main->solve": 0.25, "main->pack": 6.4}, rel=0.01)


def npb(ranks, seconds):
    return NPB.replace("   4\n", f"{ranks:4}\n").replace(" 2.50\n", f" {seconds:.2f}\n")


def test_npb_in_a_job_log_with_runs_that_failed():
    labelled = re.sub(r"(?m)^", "0: ", npb(8, 1.25))
    saved("runs/job.out", "Core(s) per socket: 8\n" + NPB + labelled + npb(16, 9).replace(" SUCC", " UNSUCC"))
    saved("runs/killed.out", NPB.partition("EP Benchmark Completed")[0])
    found = read_measurements("runs")
    assert found.table.query("metric == 'time'").iloc[:, [0, 1, 2, -1]].to_numpy().tolist() == [
        ["ep", "A", 4, 2.5],
        ["ep", "A", 8, 1.25],
    ]
    assert "failed its verification" in found.warnings[0] and "killed.out" in found.warnings[1]


def test_npb_with_openmp_is_fitted_but_not_simulated():
    path = saved("omp.out", re.sub(r"Total processes.*\n.*", "Total threads = 6\n Avail threads = 8", NPB))
    assert set(read_measurements(path).table["threads"]) == {6}
    with pytest.raises(InputError, match=r"line 8: .*only the MPI versions.*`simhpc fit`"):
        read_run_files(path, machine="tsubame3")


def test_npb_in_predict_validate_and_calibrate(cli):
    seconds = {cores: 2 * simhpc.run("npb-ep", machine="tsubame3", cores=cores).time_s for cores in (2, 4, 16)}
    files = [saved(f"runs/ep.{cores}", npb(cores, seconds[cores])) for cores in (2, 4)]
    predicted = cli("predict", "runs", "--machine", "tsubame3", "--cores", 16, "--json").json
    assert predicted["predictions"][0]["value"] == approx(seconds[16], rel=0.05)
    assert simhpc.validate(files, machine="tsubame3").studies.median_error_pct[0] == approx(50, abs=1)
    assert cli("calibrate", "runs", "--machine", "tsubame3", "--out", "mine.toml").code == 0
    assert simhpc.validate(files, machine="mine.toml").studies.median_error_pct[0] < 10
    assert "pass the nearest as --machine" in cli("predict", *files, "--cores", 16).err


def test_real_npb_output_against_its_table(data):
    found = read_measurements(data / "clusters/cray-xc").table.query("metric == 'time'")
    table = read_measurements(data / "clusters/crayxc_bdw_npb_ft.csv").table.query("metric == 'seconds'")
    assert len(found) == 5 and set(zip(found.ranks, found.value, strict=True)) <= set(
        zip(table.ranks, table.value, strict=True)
    )


@pytest.mark.parametrize(
    ("text", "quantity"),
    [
        ("Num MPI ranks,Time\n2,64\n4,33\n8,17\n", "time_s"),
        ("| CPUs | Wall time |\n|--|--|\n| 2 | 0:01:04 |\n| 4 | 33 s |\n| 8 | **17** |\n| 16 | - |\n", "time_s"),
        ("MPI,Size,Time (min),MPI time\n2,9,1.0666666667,1\n4,9,0.55,1\n8,9,0.2833333333,1\n", "time_s"),
        ("Cores,2,4,8\nms/step,64000,33000,17000\n", "step_s"),
        (SACCT, "total_s"),
    ],
)
def test_tables_of_runs_have_the_same_forms(text, quantity):
    runs, _ = read_run_files(saved("runs.txt", text), workload="npb-ep", machine="tsubame3")
    assert [(run.case.cores, run.quantity) for run in runs] == [(2, quantity), (4, quantity), (8, quantity)]
    assert [run.seconds for run in runs] == approx([64, 33, 17])


@pytest.mark.parametrize("text", ["cores,s/step\n2,0.48\n4,0.24\n", "cores,ns/day\n2,0.36\n4,0.72\n"])
def test_steps_and_speeds_of_namd(text):
    runs, _ = read_run_files(saved("runs.csv", text), workload="dhfr", machine="bgq", settings={"timestep": 2})
    assert [run.seconds for run in runs] == approx([0.48, 0.24])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MPIP.partition("   *")[0], "cut short"),
        (MPIP + MPIP, "line 58: a second report"),
        (MPIP.replace("   20          4", "   2o          4"), "line 12: '2o'"),
        (GPROF + GPROF, "a second flat profile"),
        (GPROF.replace("1.50      400 ", "400 ", 1), "line 7: expected three or six numbers"),
        (GPROF, "no parameter"),
        (NPB.replace("2.50\n", "******\n"), r"line 12: '\*+'"),
        (NPB.partition(" Time in")[0], "line 8: the summary is cut short"),
    ],
    ids=lambda value: value[-25:],
)
def test_damaged_output_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read_measurements(saved("output", text))


@pytest.fixture
def samples(cli):
    """A file of each format."""
    measured = {"mpip": "flow.2.4711.1.mpiP", "gprof": "gprof.ranks8.txt", "npb": "ep.out", "table": "table.md"}
    measured |= {"tau": "profile.0.0.0", "pprof": "pprof.txt", "cali": "spot.cali", "caliper-json": "caliper.json"}
    measured |= {"extrap-text": "extrap.txt", "extrap-json": "extrap.json"}
    files = {kind: FIXTURES / "measurements" / name for kind, name in measured.items()}
    files["benchmark"] = FIXTURES / "benchmarks/osu.txt"
    files["result"] = FIXTURES.parents[1] / "releases/0.1.0/stored/fit/result.json"
    contents = {
        "spreadsheet": ("old.xls", b"\xd0\xcf\x11\xe0\xa1\xb1"),
        "extrap-archive": ("saved.extra-p", b"PK\x03\x04"),
        "cube": ("profile.cubex", b"\x1f\x8b"),
        "packed": ("runs.csv.gz", gzip.compress(b"ranks,time")),
        "gmon": ("gmon.out", b"gmon\x01\0\0\0"),
        "program": ("app.py", "raise SystemExit"),
        "machine": ("mine.toml", 'extends = "bgq"\n[node]\nclock = "2 GHz"\n'),
        "workload": ("big.toml", 'extends = "halo3d"\n'),
        "stored": ("state.json", '{"format": 2, "sessions": {}}'),
        "recording": ("recording.json", '{"format": 1, "recording": ["mpirun"]}'),
        "sweep": ("swept.json", cli("sweep", "halo3d", "--machine", "bgq", "--cores", 8, "--workers", 0, "--json").out),
        "pics": ("tuning", "NEWITER 1 0 1 5 1\n"),
        "projections": ("app.sum.sts", "PROJECTIONS_ID\nPROCESSORS 2\n"),
        "namd-log": ("slurm-7.out", "Info: NAMD 2.14 for Linux-x86_64\n"),
        "namd-config": ("run.inp", "structure a.psf\ncutoff 12\ntimestep 2\n"),
        "trace": ("ring", "0 init\n0 compute 1e6\n0 finalize\n"),
    }
    files |= {kind: saved(name, content) for kind, (name, content) in contents.items()}
    workbook = openpyxl.Workbook()
    for row in ("ranks", "time"), (8, 1.5):
        workbook.active.append(row)
    workbook.save("runs.xlsx")
    return files | {"workbook": Path("runs.xlsx")}


COMMANDS = {
    "run": [["run", "--machine", "bgq", "--cores", 4], ["steer", "--machine", "bgq", "--cores", 4]],
    "fit": [["fit"]],
    "predict": [["predict", "--machine", "bgq", "--cores", 4], ["validate"]],
    "calibrate": [["calibrate", "--machine", "bgq"]],
    "analyze": [["analyze"]],
    "report": [["report"], ["rerun"]],
}


@pytest.mark.parametrize("use", COMMANDS)
def test_every_command_names_a_format_that_it_cannot_use(cli, samples, use):
    assert {kind: format_of(path, use) for kind, path in samples.items()} == {kind: kind for kind in FORMATS}
    for kind, path in samples.items():
        found = FORMATS[kind]
        for verb, *options in COMMANDS[use] if use not in found.uses else ():
            refused = cli(verb, path, *options)
            message = " ".join(refused.err.split())
            why = f"is {found.description}, which this command can't use"
            if verb == "report" and kind in ("table", "workbook"):  # it takes those that hold a sweep
                why = "is a table, but not one that `simhpc sweep` wrote"
            assert refused.code == 2 and why in message
            assert (found.cure or f"`simhpc {found.uses[0]}`") in message


@pytest.mark.parametrize("use", [use for use in COMMANDS if use not in ("fit", "predict", "calibrate")])
def test_a_folder_is_named_by_what_it_holds(cli, use):
    saved("runs/a.mpiP", MPIP)
    verb, *options = COMMANDS[use][0]
    message = " ".join(cli(verb, "runs", *options).err.split())
    assert "runs holds a.mpiP, an mpiP report" in message and "`simhpc fit`" in message


@pytest.mark.parametrize("path", sorted((FIXTURES / "benchmarks").iterdir()), ids=lambda path: path.name)
def test_each_benchmark_is_sent_to_calibrate(path):
    Path("bench").mkdir()
    for given in (shutil.copy(path, "bench"), "bench"):
        with pytest.raises(InputError, match="give it to `simhpc calibrate`"):
            read_measurements(given)


def test_analyze_sends_a_table_of_runs_on(cli):
    assert "`simhpc fit`" in cli("analyze", saved("runs.txt", SACCT)).err


def test_quoted_output_does_not_change_a_format():
    quoted = "# Core(s) per socket: 28\n# NAS Parallel Benchmarks 3.4 -- EP Benchmark\n"
    assert recognize(saved("runs.txt", quoted + "ranks time\n1 2\n2 1\n"), "fit") == "table"
    assert recognize(saved("run.conf", quoted + "structure a\ncutoff 9\npme on\n"), "run") == "namd-config"
