import json
import math
import random
from contextlib import suppress
from itertools import product

import pytest
from damage import damaged
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from pics.objectives import exhaustive, jacobi, mirrors, molecular, pipeline, tune

from simhpc.errors import InputError
from simhpc.pics import ControlPoint, Tuner, balancing_period
from simhpc.pics.points import STRATEGIES
from simhpc.pics.testing import control_points
from simhpc.pics.testing.landscapes import EFFECTS


def bowl(s):
    return 1 + (s["k"] - 21) ** 2 / 20, ["UP GRAINSIZE" if s["k"] < 21 else "Down GRAINSIZE"]


def tuned(points, run, **options):
    return tune(Tuner(points, **{"noise": 0} | options), run, random.Random(0))


def knob(strategy="perf_guide"):
    return [ControlPoint("k", 1, 1, 40, effect="GRAINSIZE", strategy=strategy)]


def tried(tuner, name="k"):
    return [trial.settings[name] for trial in tuner.history]


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("shape", [molecular, mirrors, pipeline, jacobi])
def test_it_ends_near_the_exhaustive_best_despite_poor_advice(shape, noise):
    near = 0
    for seed in range(20):
        rng = random.Random(seed)
        points, run = shape(rng)
        tuner = tune(Tuner(points, noise=noise), run, rng, noise, wrong=0.15, absent=0.15)
        end = run(tuner.best.settings)[0]
        near += end <= 1.03 * min(exhaustive(points, run))
        assert end <= run(tuner.history[0].settings)[0]
    assert near >= 18


@pytest.mark.parametrize("seed", range(8))
def test_the_decomposition_does_not_depend_on_the_start(seed):
    ends = set()
    for away in range(4):
        points, run = molecular(random.Random(seed), start=(away, "auto"))
        ends.add(tuned(points, run).best.settings["decomp_away"])
    assert len(ends) == 1


@pytest.mark.parametrize(
    ("strategy", "opening"),
    [
        ("exhaustive", list(range(1, 41))),
        ("simple", list(range(1, 23))),
        ("linear", [1, 2, 4, 7, 11, 16, 22]),
        ("exponential", [1, 2, 4, 8, 16, 32]),
        ("bisearch", [1, 21, 11]),
        ("perf_linear", [1, 2, 3, 4, 5, 40]),
        ("perf_quadric", [1, 2, 3, 4, 5, 21]),
        ("perf_cubic", [1, 2, 3, 4, 5, 21]),
        ("perf_quartic", [1, 2, 3, 4, 5, 21]),
        ("perf_guide", [1, 7, 17]),
    ],
)
def test_each_strategy_moves_its_own_way_to_the_minimum(strategy, opening):
    tuner = tuned(knob(strategy), bowl)
    assert tried(tuner)[: len(opening)] == opening
    assert (tuner.best.settings, tuner.converged) == ({"k": 21}, True)


def test_random_trials_are_counted_and_seeded():
    runs = [tried(tuned(knob("random"), bowl, seed=seed, random_trials=6)) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert len(set(runs[0])) == 7


def test_a_direct_point_moves_only_when_set():
    tuner = Tuner([*knob(), ControlPoint("period", 400, 40, 10000, unit=20, strategy="perf_direct")], noise=0)
    tuner.set("period", 127.0)
    assert set(tried(tune(tuner, bowl, random.Random(0)), "period")) == {120}


def test_a_joint_move_that_fails_is_retried_singly():
    points = [ControlPoint(name, 0, 0, 1, effect=effect) for name, effect in (("a", "REPLICA"), ("b", "COMPRESSION"))]
    tuner = tuned(points, lambda s: (10 - s["a"] + 3 * s["b"], ["UP REPLICA", "UP COMPRESSION"]))
    assert [trial.move for trial in tuner.history] == ["start", "a 0 -> 1, b 0 -> 1", "back to trial 1, then a 0 -> 1"]
    assert tuner.history[2].reason == "advised UP REPLICA"
    assert tuner.best == ({"a": 1, "b": 0}, 9)


def test_ties_settle_towards_the_coarser_grain():
    times = [1.004, 1.0, 1.2, 1.5]
    points = [ControlPoint("k", 3, 0, 3, effect="GRAINSIZE", direction=-1)]
    ends = [tuned(points, lambda s: (times[s["k"]], []), tolerance=margin).best.settings for margin in (0.01, 0)]
    assert ends == [{"k": 0}, {"k": 1}]


def test_a_tie_with_another_diagnosis_gets_the_same_moves():
    times = {(0, 0): 1.0, (0, 1): 1.02, (1, 0): 1.003, (1, 1): 0.85}
    points = [ControlPoint(name, 0, 0, 1) for name in "ab"]
    tuner = tuned(points, lambda s: (times[s["a"], s["b"]], ["UP REPLICA"] * s["a"]))
    assert tuner.best.settings == {"a": 1, "b": 1}


def test_choices_floats_and_constraints():
    def run(s):
        assert s["share"] <= 0.6 or s["codec"] == "none"
        return {"none": 3, "zlib": 4, "lz4": 2}[s["codec"]] - s["share"], []

    points = [
        ControlPoint("codec", "none", choices=["none", "zlib", "lz4"]),
        ControlPoint("share", 0.2, 0, 1, unit=0.1),
    ]
    tuner = tuned(points, run, constraints=[lambda s: s["share"] <= 0.6 or s["codec"] == "none"])
    assert tuner.best.settings == {"codec": "lz4", "share": 0.6}


def test_a_constraint_that_bars_every_single_move_does_not_end_the_search():
    points = [ControlPoint(name, start, 1, 64, op="mul", strategy="simple") for name, start in (("x", 1), ("y", 64))]
    tuner = tuned(points, lambda s: (s["x"] + 4 * s["y"], []), constraints=[lambda s: s["x"] * s["y"] == 64])
    assert tuner.best.settings == {"x": 16, "y": 4}


def test_the_sides_of_a_block_trade_against_each_other():
    def end(strategy):
        sides = [ControlPoint(name, 3, 0, 6, effect="GRAINSIZE", strategy=strategy) for name in "xy"]
        return tuned(sides, lambda s: (1 + 0.3 * (s["x"] + s["y"] - 6) ** 2 + 0.1 * s["y"], [])).best.settings

    assert (end("perf_guide"), end("simple")) == ({"x": 6, "y": 0}, {"x": 3, "y": 3})


def test_a_flat_space_of_many_points_is_soon_left():
    tuner = tuned([ControlPoint(name, 1, 0, 3) for name in "abcdefgh"], lambda s: (1 + 1e-4 * sum(s.values()), []))
    assert tuner.converged and len(tuner.history) <= 1 + tuner.rules.reversals + 3 * len(tuner.points)


@pytest.mark.parametrize("proposed", [10, 12, 40])
@pytest.mark.parametrize("strategy", ["perf_guide", "simple"])
def test_a_formula_is_tried_first_and_never_ends_the_search(proposed, strategy):
    tuner = Tuner([ControlPoint("k", 10, 1, 40, strategy=strategy)], noise=0)
    while not tuner.done:
        tuner.tell(bowl(tuner.ask())[0], proposals={"k": (proposed, "a formula")})
    assert proposed in tried(tuner)[:2] and (tuner.best.settings, tuner.converged) == ({"k": 21}, True)


def test_a_search_that_has_left_a_way_untried_has_not_converged():
    tuner = tuned(
        [ControlPoint(name, 1, 0, 2) for name in "ab"], lambda s: (1 + (s["a"] != 1 or s["b"] != 1), []), reversals=1
    )
    assert tuner.done and not tuner.converged


def test_unknown_noise_is_measured_before_the_budget_is_spent():
    tuner = tune(Tuner(knob("simple"), budget=15), bowl, random.Random(0), noise=0.02)
    assert [trial.kind for trial in tuner.history[-3:]] == ["repeat"] * 3


def test_grids_hold_their_bounds():
    assert ControlPoint("x", 48, 16, 200, op="mul").grid == (16, 24, 48, 96, 192, 200)
    assert ControlPoint("x", 0.3, 0.05, 0.5, unit=0.1).grid == (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
    assert ControlPoint("x", "auto", values=[0, 4, 8, 16], near=5).position("auto") == 1.5


@pytest.mark.parametrize(
    "how",
    [
        {"low": 2, "high": 4},
        {"low": 0, "high": 4, "op": "mul"},
        {"low": 0, "high": 4, "effect": "GRAIN"},
        {"low": 0, "high": 1e12},
        {"values": [1, 1]},
        {"choices": ["a", "b"]},
        {},
    ],
)
def test_a_bad_point_is_refused_by_name(how):
    with pytest.raises(InputError, match="control point x"):
        ControlPoint("x", 1, **how)


def test_budget_and_reversals_end_the_search():
    short = tuned(knob("simple"), bowl, budget=4)
    assert (tried(short), short.converged, short.ask()) == ([1, 2, 3, 4], False, {"k": 4})
    assert tuned(knob(), bowl, reversals=1).stop_reason == "1 moves in a row were slower"


def test_unknown_noise_costs_one_repeat_when_there_is_none():
    assert tried(tuned(knob(), bowl, noise=None)) == [*tried(tuned(knob(), bowl)), 21]


def test_a_lucky_measurement_is_found_out():
    tuner = Tuner([ControlPoint("k", 0, 0, 1)], noise=0.05)
    while not tuner.done:
        tuner.tell(1.0 if tuner.ask()["k"] == 0 else 0.95 if len(tuner.history) == 1 else 1.1)
    assert tuner.best.settings == {"k": 0}


def test_lasting_drift_reopens_the_search_and_a_hiccup_does_not():
    tuner = tuned(knob(), bowl)
    for time in (2, 2, 1, 1.04, 1.04, 1.04):
        tuner.tell(time)
    assert tuner.done
    for _ in range(3):
        tuner.tell(1 + 16**2 / 20)
    assert tune(tuner, lambda s: bowl({"k": s["k"] + 16}), random.Random(0)).best.settings == {"k": 5}


def test_groups_try_several_settings_at_once():
    tuner, windows = Tuner(knob("exhaustive"), noise=0), 0
    while not tuner.done:
        tuner.tell_groups([bowl(one) for one in tuner.ask_groups(8)])
        windows += 1
    assert (windows, tuner.best.settings) == (6, {"k": 21})


def test_the_balancing_period_minimises_the_waste():
    for cost, growth in product((0.05, 0.2), (1e-5, 1e-3)):
        period, _ = balancing_period(400, cost, [1 + growth * step for step in (0, 50, 90)], at=(0, 50, 90))
        assert period == min(range(1, 1000), key=lambda p: cost / p + growth * p / 2)
    assert balancing_period(400, 0.1, [1, 1.1], low=40)[0] == 40
    assert balancing_period(400, 0.1, [1, 1.01, 0.99, 1.01], high=600)[0] == 600
    assert [balancing_period(400, 0.1, [1], before=before)[0] for before in (1.1, 1.0001)] == [200, 800]


def test_state_is_saved_with_a_version_and_never_over_a_file(tmp_path):
    path = tmp_path / "tuner.json"
    tuned(knob(), bowl, budget=3).save(path)
    with pytest.raises(InputError, match="exists"):
        tuned(knob(), bowl).save(path)
    assert tune(Tuner.load(path, budget=50), bowl, random.Random(0)).history == tuned(knob(), bowl).history
    with pytest.raises(InputError, match="0 constraints"):
        Tuner.load(path, constraints=[bool])
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError, match="format 2"):
        Tuner.load(path)


@given(damaged(json.dumps(tuned(knob(), bowl, budget=3).to_json())))
def test_damaged_state_is_read_or_refused(tmp_path, text):
    (tmp_path / "state").write_text(text)
    with suppress(InputError):
        assert Tuner.load(tmp_path / "state").ask()


POINTS = [control_points(name, strategies=[*STRATEGIES, *["perf_guide"] * 6]) for name in "abc"]
ADVICE = st.lists(st.sampled_from([f"{way} {effect}" for way in ("UP", "Down") for effect in (*EFFECTS, "PERFGOOD")]))
TIMES = st.floats(1e-9, 1e9) | st.floats(0.97, 1.03) | st.sampled_from([1.0, math.inf])


def allowed(settings):
    return list(settings.values()).count(4) < 2 and 16 not in settings.values()


@settings(max_examples=60, stateful_step_count=30)
class Steering(RuleBasedStateMachine):
    """`twin` is saved and resumed at random moments, and `tuner` never is."""

    @initialize(
        points=st.integers(1, 3).flatmap(lambda count: st.tuples(*POINTS[:count])),
        budget=st.integers(1, 30),
        noise=st.sampled_from([0, None, 0.02]),
    )
    def begin(self, points, budget, noise):
        assume(allowed({point.name: point.start for point in points}))
        self.tuner, self.twin = (Tuner(points, constraints=[allowed], budget=budget, noise=noise) for _ in "ab")

    @rule(times=st.lists(TIMES, min_size=1, max_size=4), advice=ADVICE)
    def tell(self, times, advice):
        for time in times:
            self.tuner.tell(time, advice)
            self.twin.tell(time, advice)

    @rule()
    def resume(self):
        state = json.loads(json.dumps(self.twin.to_json(), allow_nan=False))
        self.twin = Tuner.from_json(state, constraints=[allowed])

    @invariant()
    def the_twin_decides_alike(self):
        assert (self.twin.ask(), self.twin.next_move) == (self.tuner.ask(), self.tuner.next_move)
        assert self.twin.history == self.tuner.history

    @invariant()
    def values_are_allowed(self):
        asked = self.tuner.ask()
        assert allowed(asked)
        for point in self.tuner.points:
            assert asked[point.name] in (point.start, *point.grid)
            assert point.low is None or point.low <= asked[point.name] <= point.high

    @invariant()
    def it_stops_within_its_budget_at_the_best(self):
        tuner = self.tuner
        assert len(tuner.history) + (not tuner.done) <= tuner.rules.budget
        if tuner.done:
            trials = tuner.history[max(at for at, trial in enumerate(tuner.history) if trial.kind == "start") :]

            def mean(settings):
                times = [trial.time for trial in trials if trial.settings == settings]
                return math.fsum(times) / len(times)

            assert tuner.ask() == tuner.best.settings
            assert mean(tuner.ask()) <= mean(trials[0].settings)
            # Under noise it keeps the start unless the gain is clear.
            if tuner.rules.noise == 0 or tuner.ask() != trials[0].settings:
                assert mean(tuner.ask()) <= 1.01 * min(mean(trial.settings) for trial in trials)


TestSteering = Steering.TestCase
