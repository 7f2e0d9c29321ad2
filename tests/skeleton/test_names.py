"""No word of a recording becomes code in the file that is written."""

import ast
import re
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from skeleton.ranks import record

from simhpc.formats.recording import Frame, Site
from simhpc.inference import infer


def exchange(p):
    for _ in range(2):
        p.work(1e-3)
        p.sendrecv((p.rank + 1) % p.size, 8, (p.rank - 1) % p.size)
        p.collective("Allreduce", 8)
    p.collective("Bcast", 8, root=0)
    p.collective("Barrier")
    p.collective("Unheard_of", 8)  # it is left out, with a comment that names its site


def program(p):
    exchange(p)
    for step in range(6):
        exchange(p)
        if step == 5:
            p.collective("Reduce", 8, root=0)


@pytest.fixture(scope="module")
def recordings():
    return [record(program, ranks) for ranks in (3, 4)]


def written(recordings, word):
    def renamed(site):
        frames = tuple(Frame(f"{word}{len(function)}", word + place) for function, place in site.frames)
        return Site(site.call + word * ("Unheard" in site.call), frames)

    return infer(
        [replace(own, sites=list(map(renamed, own.sites)), command=(word,), processor=word) for own in recordings]
    ).text


def code(text):
    """Its syntax, without the names of regions."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.With):
            node.items = node.items[:1]  # a long name takes the place of two
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "comm.region":
            (name,) = node.args
            assert isinstance(name.value, str)
            name.value = ""
    return ast.dump(tree)


@pytest.fixture(scope="module")
def plain(recordings):
    return code(written(recordings, "plain"))


@settings(max_examples=8)
@given(st.text(max_size=20) | st.text("\"'\\\n\r\0#{}[](),: a", max_size=20))
@example('"): print("run")  #')
@example("\nimport os\n")
@example('"""\rprint(1)\x0c\u2028\u202e')
@example("\\")
@example("\x000,1")
@example("last_step [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16][ np.where(x) send = (send) ")
@example("(a, b, c) " * 30)
@example("coding: utf-7 +AAo-print(1)")
def test_a_name_changes_only_strings_and_comments(recordings, plain, word):
    text = written(recordings, word)
    assert "# Left out" in text
    assert re.fullmatch(r"[ -~\n]*", text)
    assert code(text) == plain
