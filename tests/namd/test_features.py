"""A NAMD input is modelled or stopped, and a tuned copy gives what was reported."""

import shutil
from pathlib import Path

import pytest

import simhpc
from simhpc.apps.namd.inputs import load_namd, write_config
from simhpc.apps.namd.patches import patch_grid, usable_pes
from simhpc.apps.namd.pme_layout import pencil_choices, pme_layout
from simhpc.case import make_case
from simhpc.errors import InputError
from simhpc.formats.namd import read_namd
from simhpc.formats.namd.features import EXTRAS, UNMODELLED

UNBALANCED = "CYCLE 2\nInfo: LOAD BALANCER None"  # which makes a log quick to simulate
ATOMS = {"atoms": 21000}
SMALL = "structure small.psf\ncutoff 9\npairlistdist 11\nstepspercycle 4\n"
BOX = SMALL + "cellBasisVector1 31 0 0\ncellBasisVector2 0 31 0\ncellBasisVector3 0 0 31\n"
PME = BOX + "PME on\nPMEGridSpacing 1\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "inputs", tmp_path / "run"))


def file(text, name="my.namd"):
    Path(name).write_text(text)
    return name


def log(*lines, start="run8.log", name="my.log"):
    return file(Path(start).read_text() + "".join(f"Info: {line}\n" for line in lines), name)


def run(text, cores=4, **settings):
    return simhpc.run(file(text), machine="bgq", cores=cores, settings=settings)


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("cv2.namd", {}, {"barostat": "langevin"}),
        ("equil.inp", ATOMS, {"cell": "60x60x70"}),
        ("job.conf", ATOMS, {"cell": "60x60x60", "pme": True}),
        ("chain.namd", ATOMS, {"cell": "60x60x70"}),
        ("isset.namd", {}, {"pme": True}),
        ("query.namd", {}, {"margin": 3}),
        ("param.namd", {}, {"pme": True}),
        ("fma.namd", {}, {"pme_frequency": 2}),
        ("fep.namd", {}, {"pme_grids": 3}),
        ("gbis.namd", ATOMS, {"gbis": True, "alpha_cutoff": 12}),
    ],
)
def test_ordinary_files_are_read(name, given, expected):
    before = set(Path().iterdir())
    assert load_namd(name, given).settings.model_dump(include=set(expected)) == expected
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("lines", "margin"),
    [
        ("if {[isset CUTOFF] && ![isset margin] && [istrue PME]} {margin 1}", 1),
        ("if {[catch {margin}]} {margin 2}", 2),
        ("if {![catch {hgroupCutoff 2}]} {margin [param hgroupcutoff]}", 2),
        ("if {[catch {open lost.xsc} f]} {margin 1} else {margin 2}", 1),
        ("set f [open prev.xsc]; while {[gets $f l] >= 0} {set last $l}; margin [expr [lindex $last 0]/1000]", 5),
        ("set f [open prev.xsc]; while {![eof $f]} {gets $f; incr n}; margin $n", 4),
        ('margin [llength [split [read -nonewline [open prev.xsc r]] "\\n"]]', 3),
        (
            'exec tr "\\[:upper:\\]" "\\[:lower:\\]" < box.str | sed -e "s/ =//g" > in.str\nsource in.str\n'
            'if {$boxtype == "rect"} {margin [expr {$c - $a}]}',
            10,
        ),
    ],
)
def test_a_script_asks_namd_and_its_files(lines, margin):
    assert load_namd(file(PME + lines)).settings.margin == margin


def test_an_endless_script_of_questions_is_stopped():
    with pytest.raises(InputError, match="endless loop"):
        load_namd(file(PME + "while 1 {parameters a; isset parameters}"))


def test_a_value_from_a_lost_file_blames_that_file():
    Path("box.str").unlink()
    with pytest.raises(InputError, match=r"uses \$a, .*because equil.inp line 2 sources.*box.tcl"):
        load_namd("equil.inp", ATOMS)


def test_gromacs_and_amber_coordinates():
    atoms = [(-1.0, 0.0, 0.5), (3.0, 2.5, 0.5), (0.0, 0.0, 3.5)]
    gro = "".join(f"{1:5d}{'SOL':<5}{'OW':>5}{n:5d}{x:8.3f}{y:8.3f}{z:8.3f}\n" for n, (x, y, z) in enumerate(atoms))
    file(f"title\n    3\n{gro}   9.00000   9.00000   9.00000\n", "a.gro")
    numbers = [f"{10 * value:12.7f}" for atom in atoms for value in atom]
    file(
        f"title\n     3  0.5000000E+02\n{''.join(numbers[:6])}\n{''.join(numbers[6:])}\n" + "  90.0000000" * 6, "a.rst"
    )
    for lines in ("gromacs on\ngrotopfile a.top\ngrocoorfile a.gro", "amber on\nparmfile lost\nambercoor a.rst"):
        settings, notes, _ = load_namd(file(f"cutoff 9\n{lines}"))
        assert (settings.atoms, settings.cell, settings.periodic, notes) == (3, (40, 25, 30), "none", [])


def test_pme_processors_limit_the_pencils():
    settings = load_namd("procs.namd").settings
    assert (pme_layout(settings, 256).counts, max(pencil_choices(settings, 256))) == ((5, 5, 5), 4)


@pytest.mark.parametrize(
    ("key", "keyword"), [(key, word) for key, f in UNMODELLED.items() for word in f.keywords.split()]
)
def test_an_unmodelled_keyword_stops_the_run_unless_it_is_off_or_named(key, keyword):
    assert load_namd(file(f"{PME}{keyword} off")).notes == []
    for line in (f"{keyword.upper()} yes", f"if {{$env(X)}} {{{keyword} on}}"):
        with pytest.raises(InputError, match=f"line 10 (sets|may set) {keyword}.*--set without={key}$"):
            load_namd(file(PME + line))
    assert load_namd(file(f"{PME}{keyword} on"), {"without": key}).notes[0].startswith("simulated without")


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("Built with CUDA version 11080", "gpu"),
        ("QM FORCES ACTIVE", "qmmm"),
        ("MSM WITH C1 CUBIC INTERPOLATION AND C2 TAYLOR SPLITTING", "msm"),
        ("DIRECT FULL ELECTROSTATIC CALCULATIONS ACTIVE", "fulldirect"),
        ("DRUDE MODEL DUAL THERMOSTAT IS ACTIVE", "drude"),
        ("TCL BOUNDARY FORCES ACTIVE", "tclbc"),
    ],
)
def test_a_log_stops_too(line, key):
    with pytest.raises(InputError, match=f"without={key}$"):
        load_namd(log(line))


def test_every_feature_must_be_named_and_the_result_declares_it(cli):
    text = PME + "drude on\nGPUresident on\n"
    with pytest.raises(InputError, match=r"uses the Drude[^G]*without=gpu\+drude"):
        run(text, without="gpu")
    with pytest.raises(InputError, match=r"did you mean .?drude"):
        run(text, without="gpu+drud")
    result = run(text, without="gpu+drude")
    assert "without=gpu+drude" in result.verdict and result.to_json()["settings"]["without"] == "gpu+drude"
    assert result.step_ms == run(text, without="all").step_ms == run(PME).step_ms


def test_a_gpu_log_on_cpus_gets_their_own_pencils():
    assert pme_layout(load_namd("gpu.log", {"without": "gpu"}).settings, 8).counts == (8, 8, 1)


@pytest.mark.parametrize("verb", ["run", "steer", "sweep", "list", "predict", "validate", "calibrate"])
def test_every_verb_stops_at_a_gpu_run_and_can_go_on(cli, verb):
    text = (
        Path("gpu.log")
        .read_text()
        .replace("170000", "3000")
        .replace("120", "32")
        .replace("CYCLE        10", UNBALANCED)
    )
    where = {"list": [], "validate": ["--machine", "bgq"], "calibrate": ["--machine", "bgq"]}
    command = verb, file(text, "g.log"), *where.get(verb, ["--machine", "bgq", "--cores", 4])
    command += {"steer": ("--budget", 1), "sweep": ("--workers", 0), "validate": ("--tolerance", 99999)}.get(verb, ())
    stopped, gone_on = cli(*command), cli(*command, "--set", "without=gpu")
    assert stopped.code == 2 and "--set without=gpu" in stopped.err
    assert gone_on.code == 0 and "simulated without GPU" in gone_on.err


@pytest.mark.parametrize("feature", EXTRAS, ids=lambda feature: feature.keywords.split()[0])
def test_a_small_extra_gets_a_note(feature):
    assert feature.name in load_namd(file(f"{PME}{feature.keywords.split()[0]} on")).notes[0]


@pytest.mark.parametrize(
    ("lines", "note"),
    [
        ("DCDfreq 10", "frequent output"),
        ("PMEOffload on", "only a GPU build"),
        ("neuralForces on", "no switch of NAMD 3.0"),
    ],
)
def test_other_notes(lines, note):
    assert note in load_namd(file(PME + lines)).notes[0]
    assert load_namd(file(PME + "DCDfreq 100\nwrapAll on\nlangevin on\nminimize 100\nrun 100")).notes == []


def test_gbis_makes_three_passes_and_the_third_only_in_slow_steps():
    plain, gbis = run(BOX), run(BOX + "GBIS on\nalphaCutoff 9")
    assert 4 < gbis.step_ms / plain.step_ms < 9
    seconds = gbis.functions.set_index("name").exclusive_s.filter(like="Born")
    seldom = run(BOX + "GBIS on\nalphaCutoff 9\nfullElectFrequency 2").functions.set_index("name").exclusive_s
    halved = [name for name in seconds.index if seldom[name] < 0.6 * seconds[name]]
    assert len(halved) == 1 and "derivatives" in halved[0]
    assert load_namd(file(BOX + "GBIS on\nalphaCutoff 15")).settings.patch_size == 15
    with pytest.raises(InputError, match="refuses GBIS together with PME"):
        run(PME + "GBIS on")


def test_both_engines_agree_on_gbis():
    name = file(BOX + "GBIS on\nnonbondedFreq 2\nldBalancer none")
    fast, reference = (simhpc.run(name, machine="bgq", cores=3, engine=engine) for engine in ("fast", "simpy"))
    assert fast.time_s == reference.time_s


def test_a_molecule_in_an_open_box_stays_compact():
    def work(side):
        return run(SMALL, cores=1, cell=side).step_ms

    assert work(60) > 0.6 * work(40)  # spread evenly, it would have 0.3 of the pairs


def test_sasa_costs_time_and_ignores_two_away():
    assert run(SMALL + "SASA on", cell=40).step_ms > 1.5 * run(SMALL, cell=40).step_ms
    settings = load_namd("sasa.namd", {"cell": 60, "decomp_away": 3}).settings
    assert patch_grid(settings, 4096).away == (1, 1, 1)
    result = simhpc.steer("sasa.namd", machine="bgq", cores=8, settings={"cell": 60})
    result.write_config("tuned.namd")
    assert len(result.trials) == 1 and Path("tuned.namd").read_text() == Path("sasa.namd").read_text()


@pytest.mark.parametrize(
    ("lines", "logged", "grids"),
    [
        (
            "alchType fep\nalchElecLambdaStart 0",
            ["ALCHEMICAL FEP ON", "FEP ELEC. ACTIVE FOR EXNIHILATED PARTICLES BETWEEN LAMBDA = 0 AND LAMBDA = 1"],
            2,
        ),
        ("alchType ti\nalchElecLambdaStart 0", ["THERMODYNAMIC INTEGRATION (TI) ON"], 3),
        (
            "alchType fep\nalchDecouple on",
            ["ALCHEMICAL FEP ON", "FEP INTRA-ALCHEMICAL NON-BONDED INTERACTIONS WILL BE RETAINED"],
            5,
        ),
    ],
)
def test_alchemy_transforms_several_grids_in_slabs(lines, logged, grids):
    text = f"{PME}PMEPencils 2\nalch on\n{lines}"
    settings = load_namd(file(text)).settings
    assert settings.pme_grids == load_namd(log(*logged)).settings.pme_grids == grids
    assert not pme_layout(settings, 64).pencils

    def fft_seconds(result):
        return result.functions[result.functions.name.str.contains("convolve")].exclusive_s.sum()

    assert fft_seconds(run(text)) == pytest.approx(grids * fft_seconds(run(PME)), rel=0.02)


def test_fixed_atoms_save_their_pairs():
    marks = (f"{'ATOM':<54}{0:6.2f}{atom < 2700:6.2f}\n" for atom in range(3000))
    text = f"{BOX}fixedAtoms on\nfixedAtomsFile {file(''.join(marks), 'f.pdb')}\nfixedAtomsCol B\n"
    fixed = run(text)
    assert fixed.settings["fixed_atoms"] == 2700 and fixed.step_ms < 0.7 * run(BOX).step_ms
    assert load_namd(file(text + "fixedAtomsForces on")).settings.fixed_atoms == 0
    assert load_namd(log("2700 FIXED ATOMS")).settings.fixed_atoms == 2700


def test_a_file_that_only_minimizes_is_stopped():
    with pytest.raises(InputError, match=r"it has minimize, and no run.*--set without=minimization"):
        load_namd(file(PME + "minimize 100\n# run 100"))


def test_the_grid_of_a_membrane_from_charmm_gui_is_worked_out():
    sizes = "".join(f"PMEGridSize{axis.upper()} $fft{axis}\n" for axis in "xyz")
    name = file(f"{BOX}exec python ../checkfft.py 31.5 37 45 > checkfft.str\nsource checkfft.str\nPME yes\n{sizes}")
    settings, notes, _ = load_namd(name)
    assert (settings.pme_grid, notes) == ((36, 48, 50), [])
    assert write_config(name, "tuned.namd", settings, 8) == []


@pytest.mark.parametrize(
    ("line", "fits"), [("bond 1 20 10.0 5.4", True), ("BOND 1 20 1 9", False), ("wall 1 2 9 3 6.5", False)]
)
def test_a_long_extra_bond_keeps_steering_from_halving_patches(cli, line, fits):
    file(f"# bond 1 2 3 99\nangle 1 2 3 10 120\n{line}\n", "bonds.txt")
    steer = "steer", file(PME + "extraBonds on\nextraBondsFile bonds.txt"), "--machine", "bgq", "--budget", 1, "--json"
    assert ("decomp_away" in cli(*steer, "--cores", 4).json["best"]["points"]) == fits
    assert cli(*steer, "--cores", 64, "--write-config", "new.namd").code == (0 if fits else 2)


def test_a_preset_grows_with_its_atoms_and_a_file_keeps_its_cell():
    def resized(workload, **settings):
        return make_case(workload, "bgq", 8, settings).settings

    small, large = resized("apoa1"), resized("apoa1", atoms="737792")
    assert (large.volume, large.bonds) == pytest.approx((8 * small.volume, 8 * small.bonds), rel=1e-4)
    assert large.pme_grid == (216, 216, 160)
    assert resized("apoa1", atoms=100_000, resizable="off").cell == small.cell
    assert resized(file(PME), atoms=4000).cell == (31, 31, 31)


def test_keywords_are_checked_as_namd_checks_them():
    assert load_namd(file(BOX + "fullElectFrequency 3")).settings.pme_frequency == 1
    with pytest.raises(InputError, match="must divide"):
        load_namd(file(PME + "fullElectFrequency 3"))
    name = file(PME + "ldbPeriod 20")  # which is not above the default firstLdbStep
    write_config(name, "tuned.namd", load_namd(name).settings, 8)
    assert read_namd("tuned.namd").settings["first_ldb_step"] == 16
    assert load_namd(log("LIMITING NUMBER OF PATCHES TO 100")).settings.max_patches == 100


@pytest.mark.parametrize("named", ["small.psf", "forces.prm"])
def test_no_command_replaces_a_file_that_a_configuration_names(cli, named):
    name = file(f"{PME}parameters {file('BONDS', 'forces.prm')}")
    outcome = cli("run", name, "--machine", "bgq", "--cores", 4, "--timeline", named, "--overwrite")
    assert outcome.code == 2 and outcome.err.startswith(f"simhpc: {named} is an input of this command")


def test_spared_pes():
    assert usable_pes(load_namd(file(BOX + "noPatchesOnOne yes")).settings, 8) == 6
    assert run(BOX + "ldbUnloadZero yes", cores=2).step_ms > 1.8 * run(BOX, cores=2).step_ms
    assert run(PME + "ldbUnloadPME yes").step_ms == run(PME).step_ms  # every PE has a slab, so NAMD ignores it
    large = file(Path("run8.log").read_text().replace("on 8 proc", "on 100 proc"), "large.log")
    for start, spared in (("run8.log", 1), (large, 0)):
        assert load_namd(log("REMOVING PATCHES FROM PROCESSOR 0", start=start)).settings.pes_without_patches == spared


# Tuned copies


@pytest.mark.parametrize("command", ["cv configfile a", "colvarbias energy a", "revert", "checkpointStore a"])
def test_keywords_go_before_any_command_that_starts_namd(command):
    name = file(f"{PME}{command}\nrun 8\n")
    write_config(name, "tuned.namd", load_namd(name, {"decomp_away": 1}).settings, 8)
    assert Path("tuned.namd").read_text().endswith(f"{command}\nrun 8\n")


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("", []),
        ("param twoAwayX no\nPMEProcessors 9\nPMEPencils 8", []),
        ("alch on\nalchType fep", []),
        ("GBIS off\nif {![isset twoAwayY]} {twoAwayY no}", []),
        ("", ["--set", "margin=1.5", "--set", "pme_processors=4", "--set", "balancer=none"]),
    ],
)
def test_the_written_file_runs_at_the_reported_time(cli, lines, options):
    where = "--machine", "bgq", "--cores", 32, "--json"
    steered = cli("steer", file(PME + lines), *where, *options, "--budget", 3, "--write-config", "tuned.namd").json
    assert set(steered["best"]["points"]) == {"decomp_away"} | (set() if "alch" in lines else {"pme_pencils"})
    assert cli("run", "tuned.namd", *where).json["step_ms"] == steered["best"]["step_ms"]


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ("source lost.tcl", [], "lost.tcl"),
        ("source away.tcl", [], "away.tcl line 1 sets twoAwayX"),
        ("GPUresident on", ["--set", "without=gpu"], "it is for GPUs"),
        ("", ["--set", "cutoff=8"], "with cutoff=8.0; make that change in the file"),
        ("", ["--set", "compress_long=on"], "no keyword for compression"),
        ("", ["--strategy", "compress_long=exhaustive"], "no keyword for compression"),
        ("", ["--set", "ldb_period=401"], "multiple of the cycle"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_search(cli, lines, options, message):
    file("twoAwayX no", "away.tcl")
    outcome = cli("steer", file(PME + lines), "--machine", "bgq", "--cores", 4, *options, "--write-config", "new.namd")
    assert outcome.code == 2 and message in outcome.err
    assert "measured" not in outcome.err and not Path("new.namd").exists()


def test_a_tuned_balancing_period_gives_the_reported_time_too():
    case = {"machine": "bgq", "cores": 8, "settings": {"load_drift": 5}}
    name = file(PME + "ldbPeriod 400")
    result = simhpc.steer(name, **case, fix={"decomp_away": 0, "pme_pencils": 0}, budget=3)
    result.write_config("tuned.namd")
    assert result.best.points["ldb_period"] != 400
    assert simhpc.run("tuned.namd", **case).step_ms == result.best.step_ms


def test_compression_is_steered_on_request_but_never_promised():
    result = simhpc.steer(file(PME), machine="bgq", cores=4, settings={"compress_short": "on"}, budget=1)
    assert "compress_short" in result.best.points and "compress_long" not in result.best.points
    with pytest.raises(InputError, match="no keyword for compression"):
        result.write_config("tuned.namd")


# Logs as measured runs

LOGS = ["run2.log", "run4.log", "run8.log"]


def test_logs_predict_a_larger_run(cli):
    (predicted,) = cli("predict", *LOGS, "--machine", "tsubame3", "--cores", 16, "--json").json["predictions"]
    assert predicted["value"] == pytest.approx(0.066, rel=0.05)
    for inputs in (LOGS, ["logs"]):
        Path("logs").mkdir(exist_ok=True)
        for name in LOGS:
            shutil.copy(name, "logs")
        (model,) = cli("fit", *inputs, "--predict", "ranks=16", "--json").json["models"]
        (fitted,) = model["predictions"]
        assert fitted["low"] < 0.066 < fitted["value"] < 1.1 * 0.066  # without a simulation, scaling is taken to fade


def small_log(pes, nodes, seconds, side=32):
    text = Path("run2.log").read_text().replace("170000", "3000").replace("120 120 120", "32 32 32")
    text = text.replace("120", str(side)).replace("0.48", str(seconds)).replace("CYCLE        10", UNBALANCED)
    kept = (line for line in text.splitlines(keepends=True) if "PATCH GRID" not in line and "PME using" not in line)
    running = f"{pes} processors, {pes} nodes, {nodes} physical"
    return file("".join(kept).replace("2 processors, 1 nodes, 1 physical", running), f"{pes}.log")


def test_logs_form_one_series_and_calibrate_a_machine():
    logs = [small_log(1, 1, 0.04), small_log(2, 1, 0.02, side=32.2), small_log(4, 2, 0.011)]
    before = simhpc.validate(logs, machine="tsubame3").findings["own-runs"]
    assert set(before.table.group) == {"NAMD with 3,000 atoms ranks_per_node=2 on tsubame3"}
    assert list(before.table.measured) == [0.04, 0.02, 0.011] and not before.passed
    simhpc.calibrate(logs, machine="tsubame3", out="mine.toml")
    assert simhpc.validate(logs, machine="mine.toml").findings["own-runs"].passed


def test_the_measured_step_is_that_of_balanced_dynamics():
    def timing(step, seconds):
        return f"TIMING: {step}  CPU: 1, 9/step  Wall: 1, {seconds}/step, 0 hours remaining, 9 MB of memory in use.\n"

    head, benchmark, _ = Path("run2.log").read_text().partition("Info: Benchmark")
    minimized = f"{head}TCL: Minimizing for 900 steps\n{benchmark} time: 2 CPUs 7 s/step\n{timing(900, 7)}"
    assert read_namd(file(f"{minimized}TCL: Running for 900 steps\n{timing(1000, 0.5)}")).step_s == 0.5
    for text in (minimized, head + timing(100, 0.9)):
        with pytest.raises(InputError, match="run NAMD for at least 500 steps"):
            simhpc.predict(file(text), machine="bgq", cores=4)
    with pytest.raises(InputError, match="pass the nearest as --machine"):
        simhpc.predict("run2.log", cores=4)
