import json
from contextlib import suppress

import pytest
from damage import damaged
from hypothesis import given

from simhpc.errors import InputError
from simhpc.pics import Summary, Window, diagnose, load_trees, parse_tree
from simhpc.pics.fields import EFFECTS, FIELDS
from simhpc.pics.testing import arbitrary_windows, trees, windows

IDLE = "-1 Root\n0 High_Idle AVG IdlePercentage SUB -1 0.1 GT 1 Root\n1 Split DOWN PICS_EFF_GRAINSIZE 1 High_Idle\n"


def test_the_walk_prints_what_the_original_prints(data):
    folder = data / "pics"
    cases = (folder / "walk_cases.txt").read_text().split("CASE ")[1:]
    assert len(cases) == 8
    for case in cases:
        name, *lines = filter(None, case.split("\n"))
        given = {line.split()[1]: float(line.split()[2]) for line in lines if line.startswith("SET")}
        summary = Summary(dict.fromkeys(FIELDS, 0.0) | given)
        levels = diagnose(summary, trees=[folder / "tree.txt", folder / "fuzzytree.txt"]).levels
        printed = [line for rank, level in enumerate(levels) for line in (f"LEVEL {rank}", *level.lines)]
        for rank, level in enumerate(levels):
            final = sorted((one.direction * EFFECTS.index(one.effect), one.gain) for one in level.advice.values())
            printed.append(f"RESULT {rank}" + "".join(f" {effect}:{gain:.3f}" for effect, gain in final))
        assert printed == lines[len(given) :], name


@given(trees())
def test_a_tree_survives_writing_and_reading(tree):
    assert parse_tree(tree.to_text()) == tree


@given(arbitrary_windows() | windows(), trees(), trees())
def test_advice_is_finite_consistent_and_ranked(window, high, low):
    for pair in ([high, low], load_trees()):
        both, alone = diagnose(window, trees=pair), diagnose(window, trees=pair[:1])
        json.dumps(both.to_json(), allow_nan=False)
        assert "nan" not in " ".join(both.lines()).split()
        assert len({one.effect for one in both.solutions}) == len(both.solutions)
        assert set(alone.solutions) <= set(both.solutions)


@given(damaged(load_trees()[0].to_text()))
def test_a_damaged_tree_is_read_or_refused(text):
    with suppress(InputError):
        assert parse_tree(text).nodes


def test_a_test_on_an_undefined_value_is_false():
    tree = parse_tree(IDLE.replace("SUB -1 0.1 GT", "DIV 0 AVG LoadPerPE NOTIS 1"))
    assert diagnose(Window(1, [0.2], 0.5), trees=[tree]).solutions
    assert not diagnose(Window(1, [0.0], 0.5), trees=[tree]).solutions


def test_thresholds_replace_limits_by_name():
    window = Window(1, [0.6, 0.95], [0.38, 0.03])
    assert diagnose(window).finding("Load_Imbalance")
    assert not diagnose(window, thresholds={"load_imbalance": "1.5"}).finding("Load_Imbalance")
    assert not diagnose(window, thresholds={"High_Idle": 0.3}).conditions
    with pytest.raises(InputError, match="did you mean High_Idle"):
        diagnose(window, thresholds={"HighIdle": 0.3})


def test_letter_case_comments_and_line_ends_do_not_matter():
    typed = IDLE.replace("AVG IdleP", "avg idlep").replace("PICS_EFF_GRAINSIZE", "grainsize").replace("\n", " # x\r\n")
    assert parse_tree(typed) == parse_tree(IDLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("IdlePercentage", "IdlePercent", "line 2.*did you mean AVG_IdlePercentage"),
        ("0.1", "0,1", "line 2.*not a number"),
        ("1 High_Idle\n", "1 High_Idel\n", "line 3.*parent"),
        ("1 High_Idle\n", "2 High_Idle\n", "line 3.*promises 2"),
        ("Split", "High_Idle", "line 3.*already"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_tree(IDLE.replace(old, new))


OUTLINE = """
    High_Idle: IdlePercentage > 0.1  # the mean, unless it says otherwise
        Uneven: MAX_LoadPerPE/AVG_LoadPerPE>=1.1
            UP LDBFREQUENCY
        down grainsize
    Busy: MIN_UtilizationPercentage > 0.9
        PERFGOOD
"""
UNEVEN = Window(1, [0.6, 0.95], [0.38, 0.03])


def test_an_outline_is_a_tree():
    found = diagnose(UNEVEN, trees=OUTLINE)
    assert {str(one): one.because for one in found.solutions} == {
        "UP LDBFREQUENCY": ("Uneven",),
        "Down GRAINSIZE": ("High_Idle",),
    }
    assert diagnose(Window(1, [0.95], 0), trees=OUTLINE).good
    assert parse_tree(parse_tree(OUTLINE).to_text()) == parse_tree(OUTLINE)


@given(arbitrary_windows() | windows())
def test_our_trees_advise_alike_as_outlines(window):
    assert diagnose(window, trees=map(str, load_trees())).solutions == diagnose(window).solutions


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("IdlePercentage", "IdlePercent", "line 2.*did you mean AVG_IdlePercentage"),
        ("> 0.1", "> 0.1 and AVG_LoadPerPE > 1", "line 2.*indent one under the other"),
        ("> 0.1", "> 10%", "line 2.*write a threshold like 0.1"),
        ("        down", "      down", "line 5.*indentation"),
        ("        down", "                down", "line 5.*under advice"),
        ("LDBFREQUENCY", "LBFREQUENCY", "line 4.*did you mean LDBFREQUENCY"),
        ("Busy:", "Uneven:", "line 6.*already"),
    ],
)
def test_a_mistake_in_an_outline_is_named_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        parse_tree(OUTLINE.replace(old, new))


def test_a_function_ranks_among_trees():
    def coarse(summary):
        if summary["AVG_IdlePercentage"] > 0.1:
            yield "UP GRAINSIZE"

    first, last = (diagnose(UNEVEN, trees=trees) for trees in ([coarse, IDLE], [IDLE, coarse]))
    assert (repr(first), repr(last)) == ("<Diagnosis: UP GRAINSIZE>", "<Diagnosis: Down GRAINSIZE>")
    assert first.lines()[-1].endswith("(coarse)")


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        (lambda summary: ["UP"], "gives 'UP'; return a list"),
        (lambda summary: "UP GRAIN", "did you mean GRAINSIZE"),
        (lambda summary: summary["Idle"], r"line \d+: unknown field"),
        (lambda summary: 1 / 0, r"line \d+: ZeroDivisionError"),
        (3, "a text, a file or a function"),
    ],
)
def test_a_mistake_in_a_function_is_named(tree, message):
    with pytest.raises(InputError, match=message):
        diagnose(UNEVEN, trees=tree)
