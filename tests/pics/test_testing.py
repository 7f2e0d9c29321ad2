"""Each check catches the defect planted in each broken example, by the right rule, and passes what we ship."""

import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from simhpc import InputError
from simhpc.pics import Decision, RandomSearch, Tuner, diagnose
from simhpc.pics.testing import (
    CheckFailed,
    Run,
    check_balancer,
    check_tree,
    check_tuner,
    objectives,
    runs,
    trees,
)
from simhpc.pics.testing.possibility import ONE, conflict, laws
from simhpc.pics.tree import Condition

TREE_RULES = "reachable", "consistent", "healthy", "harmless", "founded"
BALANCER_RULES = "complete", "repeatable", "harmless", "effective", "background"
TUNER_RULES = "bounds", "any_point", "constraints", "failures", "repeatable", "stops", "keeps_best", "thorough"


def defect(check, subject, rule, rules, **options):
    """What one rule says, with as many examples as a user's check has."""
    result = check(subject, skip=[other for other in rules if other != rule], raises=False, **options)
    assert result.broken == [rule]
    return result.defects[0]


# The strategies


@given(runs())
def test_a_run_is_physically_consistent(run):
    window, summary = run.window(), run.summary()
    assert np.bincount(window.objects.pe, window.objects.load, run.pes) == pytest.approx(window.busy)
    assert window.bytes_sent.sum() == pytest.approx(window.bytes_received.sum())
    assert np.all(window.entries.longest * window.entries.count >= window.busy * (1 - 1e-9))
    assert np.all(window.entries.longest <= window.critical_path * (1 + 1e-9))
    assert window.link_busy <= window.wall
    assert run.fault or summary["AVG_UtilizationPercentage"] > 0.93
    for law in laws():
        terms = [float(factor) * (1 if name == ONE else summary[name]) for name, factor in law.terms.items()]
        assert not sum(terms) < -1e-9 * max(map(abs, terms)), law


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("overloaded_pe", "UP LDBFREQUENCY"),
        ("long_task", "Down GRAINSIZE"),
        ("few_objects", "Down GRAINSIZE"),
        ("tiny_tasks", "UP GRAINSIZE"),
        ("tiny_messages", "UP AGGREGATION"),
        ("hot_receiver", "UP REPLICA"),
        ("large_messages", "UP COMPRESSION"),
        ("cache_misses", "Down GRAINSIZE"),
        ("memory_bound", "Down NODESIZE"),
    ],
)
@settings(max_examples=15)
@given(data=st.data())
def test_our_trees_cure_each_planted_fault(fault, cure, data):
    assert cure in map(str, diagnose(data.draw(runs(fault)).summary()).solutions)


@given(runs(), trees(most=8))
def test_tests_that_hold_in_a_run_are_never_called_impossible(run, tree):
    tests = [node for node in tree.nodes if isinstance(node, Condition) and node.holds(run.summary())]
    # One that holds only by rounding may be impossible in exact arithmetic.
    clear = [test for test in tests if abs(test.measure(run.summary()) - test.threshold) > 1e-9]
    assert not conflict(clear)


@given(objectives(flat=False))
def test_an_objective_has_its_minimum_where_it_says(landscape):
    assert min(landscape.problem().grid(), key=landscape.time) == landscape.best


def test_an_unknown_fault_is_refused():
    with pytest.raises(InputError, match="did you mean long_task"):
        Run(fault="longtask")


# Trees

TREE = """
High_Idle: AVG_IdlePercentage > 0.1
    Uneven: MAX_LoadPerPE / AVG_LoadPerPE > 1.1
        UP LDBFREQUENCY
High_Overhead: AVG_OverheadPercentage > 0.1
    Small: AVG_EntryMethodDuration < 60e-6
        UP GRAINSIZE
"""


def under_idle(*lines):
    return TREE.replace("High_Overhead:", "".join(f"    {line}\n" for line in lines) + "High_Overhead:")


def careless(summary):
    return ["UP AGGREGATION"] if int(summary["AVG_BytesPerMsg"]) < 300 else []


BROKEN_TREES = [
    ("reachable", TREE.replace("IdlePercentage > 0.1", "IdlePercentage > 10"), "fractions from 0 to 1"),
    (
        "reachable",
        TREE.replace("MAX_LoadPerPE / AVG_LoadPerPE", "AVG_LoadPerPE / MAX_LoadPerPE"),
        "a mean lies between",
    ),
    ("reachable", under_idle("Busy: UtilizationPercentage > 0.9", "  UP REPLICA"), "under High_Idle (AVG_IdleP"),
    ("reachable", under_idle("Calm: IdlePercentage <= 0.1", "  UP REPLICA"), "Calm (AVG_IdlePercentage <= 0.1) can"),
    ("reachable", under_idle("Huge: MAX_LoadPerObject - MAX_LoadPerPE > 0", "  UP REPLICA"), "no longer than its PE"),
    ("reachable", TREE.replace("        UP GRAINSIZE\n", ""), "Small never counts"),
    ("consistent", TREE + "        DOWN GRAINSIZE\n", "Small gives both UP GRAINSIZE and Down GRAINSIZE"),
    ("consistent", under_idle("DOWN LDBFREQUENCY"), "The upper one always wins"),
    ("consistent", under_idle("Even: MAX_LoadPerPE / AVG_LoadPerPE < 1.1001", "  DOWN LDBFREQUENCY"), "hold together"),
    ("consistent", under_idle("Few: NumObjectsPerPE < 4", "  DOWN LDBFREQUENCY"), "only their order decides"),
    ("consistent", lambda summary: ["UP NODESIZE", "Down NODESIZE"], "gets both UP NODESIZE and Down NODESIZE,"),
    ("healthy", TREE + "Short: AVG_BytesPerMsg < 300\n  UP AGGREGATION", "It comes from Short: The mean message holds"),
    ("healthy", TREE.replace("> 0.1", "> 0.001").replace("1.1", "1.01"), "gets the advice UP LDBFREQUENCY"),
    ("harmless", TREE.replace("UP GRAINSIZE", "DOWN GRAINSIZE"), "Down GRAINSIZE would make this run worse"),
    ("harmless", under_idle("Long: MAX_EntryMethodDuration_2 / AVG_LoadPerPE > 1.2", "  UP GRAINSIZE_2"), "class 2"),
    ("harmless", TREE + "Cached: CacheMissRate < 0.1\n  PERFGOOD", "is called good"),
    ("founded", TREE.replace("> 1.1", ">= 1"), "though all PEs work equally long"),
    ("founded", TREE.replace("UP GRAINSIZE", "UP AGGREGATION"), "though there are no messages"),
    ("answers", careless, "ValueError: cannot convert float NaN"),
]


@pytest.mark.parametrize(("rule", "tree", "words"), BROKEN_TREES, ids=[words for *_, words in BROKEN_TREES])
def test_a_broken_tree_is_caught(rule, tree, words):
    assert words in defect(check_tree, tree, rule, TREE_RULES).text


def test_sound_trees_pass():
    ours, small = check_tree(examples=50), check_tree(TREE + "Rare: NumObjectsPerPE > 1e6\n UP GRAINSIZE", examples=30)
    assert ours.passed == small.passed == TREE_RULES
    assert "not checked: Rare." in small.notes[0] and "large_messages" in small.notes[1]


def test_the_original_trees_have_defects(data):
    result = check_tree([data / "pics" / "tree.txt", data / "pics" / "fuzzytree.txt"], raises=False, examples=60)
    assert result.broken == ["reachable", "founded"]
    assert [one.text.split()[0] for one in result.defects[:4]] == [
        *("High_CacheMissRate", "LOW_CacheMissRate", "Comm_Imbalance", "Much_External_Comm")
    ]
    assert "UP REPLICA" in result.defects[4].text and "Large_Bytes_Per_Obj" in result.defects[4].text


# Balancers


def heaviest_first(loads, total=None):
    total, pe = loads.background if total is None else total, loads.pe
    for item in np.argsort(-loads.load):
        pe[item] = total.argmin()
        total[pe[item]] += loads.load[item]
    return pe


def by_the_mean(loads):
    return np.cumsum(loads.load) * loads.pes // loads.load.sum() if loads.load.any() else loads.pe


BROKEN_BALANCERS = [
    ("complete", lambda loads: heaviest_first(loads)[loads.load > 0], "loses objects: it returns 0 PEs for 1 object"),
    ("complete", by_the_mean, "loses object 0: it puts it on PE 1, and the PEs are numbered 0 to 0"),
    ("complete", lambda loads: np.arange(loads.pes).repeat(len(loads.pe) // loads.pes), "0 PEs for 1 object"),
    ("complete", lambda loads: [np.argsort(loads.total)[1]] * len(loads.pe), "raises IndexError"),
    ("complete", lambda loads: loads.pe.sort(), "returns None"),
    ("repeatable", lambda loads: np.random.default_rng().integers(loads.pes, size=len(loads.pe)), "a seed"),
    ("harmless", lambda loads: np.full(len(loads.pe), loads.total.argmin()), "raises the busiest PE's load"),
    ("effective", lambda loads: loads.pe, "leaves the busiest PE"),
    ("background", lambda loads: heaviest_first(loads, np.zeros(loads.pes)), "see loads.background"),
    ("restricted", heaviest_first, "see loads."),
]


@pytest.mark.parametrize(("rule", "balancer", "words"), BROKEN_BALANCERS, ids=[row[2] for row in BROKEN_BALANCERS])
def test_a_broken_balancer_is_caught_on_a_small_example(rule, balancer, words):
    found = defect(check_balancer, balancer, rule, BALANCER_RULES, restricted=rule == "restricted")
    assert words in found.text
    assert rule == "repeatable" or (found.example.pes <= 8 and len(found.example.pe) <= 6)


def test_a_plain_balancer_passes():
    assert check_balancer(heaviest_first, examples=40).passed == BALANCER_RULES


# Tuners


class Climber:
    """Tries the neighbours of the fastest configuration. Each broken tuner replaces one of its methods."""

    def __init__(self, problem):
        self.problem, self.times = problem, {}

    def decide(self, outcome):
        self.times[tuple(outcome.values.items())] = self.score(outcome)
        best = dict(min(self.times, key=self.times.get))
        moves = [best | {point.name: value} for point in self.problem.points for value in self.near(point, best)]
        return Decision(self.choose([move for move in moves if self.is_open(move)]), best=self.keep(best, outcome))

    def score(self, outcome):
        return outcome.time

    def near(self, point, best):
        at = point.position(best[point.name])
        return [value for value in point.grid if abs(point.position(value) - at) <= 1 or not point.ordered]

    def is_open(self, move):
        return tuple(move.items()) not in self.times and self.problem.allows(move)

    def choose(self, moves):
        return moves[0] if moves else None

    def keep(self, best, outcome):
        return best


def climber(**methods):
    return type("Broken", (Climber,), methods)


class FollowsAdvice:
    """As in the original PICS, it moves by one value whichever way is advised, and never looks at a time."""

    def __init__(self, problem):
        self.point = problem.points[0]

    def decide(self, outcome):
        point = self.point
        way = next((one.direction * point.direction for one in outcome.advice if one.effect == point.effect), 0)
        at = int(point.position(outcome.values[point.name])) + way
        return outcome.values | {point.name: point.grid[at]} if way and 0 <= at < len(point.grid) else None


class TrustsFormulas(Climber):
    def decide(self, outcome):
        return None if outcome.proposals else super().decide(outcome)


def by_index(self, point, best):
    at = point.grid.index(best[point.name])
    return point.grid[max(at - 1, 0) : at + 2]


SEARCHES = itertools.count()
BROKEN_TUNERS = [
    ("bounds", climber(near=lambda self, point, best: [best[point.name] + 1]), "has no value 3"),
    ("bounds", climber(choose=lambda self, moves: moves[0]), "IndexError"),
    ("any_point", climber(near=by_index), "ValueError"),
    ("constraints", climber(is_open=lambda self, move: tuple(move.items()) not in self.times), "breaks a constraint"),
    ("failures", climber(score=lambda self, outcome: math.floor(outcome.time * 1e12)), "OverflowError"),
    ("failures", climber(score=lambda self, outcome: outcome.diagnosis.summary and outcome.time), "NoneType"),
    ("repeatable", climber(choose=lambda self, moves: random.choice(moves) if moves else None), "problem.seed"),
    ("repeatable", climber(choose=lambda self, moves: moves[next(SEARCHES) % len(moves)] if moves else None), "state"),
    ("stops", FollowsAdvice, "still searching"),
    ("stops", climber(is_open=lambda self, move: True), "still searching"),
    ("stops", climber(choose=lambda self, moves: moves[: self.problem.budget - 1][0] if moves else None), "no budget"),
    ("keeps_best", climber(keep=lambda self, best, outcome: outcome.values), "though it has measured"),
    ("keeps_best", climber(score=lambda self, outcome: -outcome.time), "though it has measured"),
    ("thorough", TrustsFormulas, "A formula always proposes"),
    ("thorough", climber(near=lambda self, point, best: by_index(self, point, best)[1:]), "before it has found"),
    ("thorough", climber(score=lambda self, outcome: round(outcome.time, 3)), "Its fastest trial"),
]


@pytest.mark.parametrize(("rule", "tuner", "words"), BROKEN_TUNERS, ids=[f"{row[0]} {row[2]}" for row in BROKEN_TUNERS])
def test_a_broken_tuner_is_caught_on_a_small_example(rule, tuner, words):
    found = defect(check_tuner, tuner, rule, TUNER_RULES)
    assert words in found.text
    assert rule == "repeatable" or len(list(found.example.problem().grid())) <= 4


@pytest.mark.parametrize("tuner", [Tuner, RandomSearch, Climber])
def test_sound_tuners_pass(tuner):
    assert check_tuner(tuner, examples=25).passed == TUNER_RULES


# What all checks share


def test_a_defect_is_raised_with_its_story_and_hides_the_rules_that_need_it():
    def lossy(loads):
        return "<b>"

    with pytest.raises(CheckFailed, match=r"The balancer lossy: 1 defect\.\ncomplete: It returns '<b>'") as failure:
        check_balancer(lossy)
    result = failure.value.result
    assert not result and "can be checked: repeatable, harmless" in result.notes[0]
    assert "&lt;b&gt;" in result._repr_html_() and len(repr(result)) < 100
    assert str(check_balancer(lossy, raises=False)) == str(result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_tree(skip="helthy"), "did you mean healthy"),
        (lambda: check_tree(examples=0), "at least 1"),
        (lambda: check_tuner(Tuner([])), "the tuner's class itself"),
        (lambda: check_balancer(lambda load, pes: load), "a function of one argument"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_hypothesis_is_needed_only_by_this_module():
    script = "import sys; sys.modules['hypothesis'] = None; import simhpc.pics; print('ok'); import simhpc.pics.testing"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "ok\n" and "install simhpc's extra `testing`" in done.stderr
