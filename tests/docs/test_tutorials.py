"""The tutorials print what they show, and the manual's links lead somewhere."""

import re
import shutil
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from docs.tutorials import DOCS, PAGES, PageError, follow, update

MANUAL = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]


def page_name(page):
    return str(page.relative_to(DOCS.parent))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_a_page_shows_what_its_commands_print(page):
    if page.stem == "record-your-program" and not shutil.which("mpicc"):
        pytest.skip("MPI is not installed")
    mismatches = follow(page)
    assert not mismatches, "\n".join([*map(str, mismatches), "`python tests/docs/tutorials.py --update` rewrites them"])


def write_page(folder, session):
    page = folder / "page.md"
    page.write_text(f'```text title="a.txt"\ntook 3 s\nfirst 10\nsecond 20\nlast 30\n```\n\n```console\n{session}```\n')
    return page


@pytest.mark.parametrize(
    ("shown", "right"),
    [
        ("took 3 s\nfirst 11\nsecond 20\nlast 30\n", "took 3 s\nfirst 10\nsecond 20\nlast 30\n"),
        ("took 3 s\nfirst 10\n", "took 3 s\nfirst 10\nsecond 20\nlast 30\n"),
        ("", "took 3 s\nfirst 10\nsecond 20\nlast 30\n"),
        ("took ... s\n...\nlast 31\n", "took ... s\n...\nlast 30\n"),
        ("...\nsecond 21\n...\n", "...\nsecond 20\n...\n"),
        ("...\nlast 30\nand more\n", "...\nlast 30\n"),
        ("took ... last 30\n", "took 3 s\nfirst 10\nsecond 20\nlast 30\n"),
    ],
)
def test_a_wrong_output_is_found_and_rewritten(tmp_path, shown, right):
    session = "$ cat \\\n    a.txt\n{}$ echo end\nend\n"
    page = write_page(tmp_path, session.format(shown))
    (mismatch,) = follow(page)
    update(page, [mismatch])
    assert follow(page) == []
    assert page.read_text() == write_page(tmp_path, session.format(right)).read_text()


def test_cells_share_their_variables_and_their_output_is_checked(tmp_path):
    page = tmp_path / "page.md"
    text = "```python cell\nx = 2\nprint(x)\n```\n\n```python cell\nprint(x + 1)\n```\n\n```text output\n{}\n```\n"
    page.write_text(text.format(4))
    update(page, follow(page))
    assert page.read_text() == text.format(3)


def test_a_command_may_fail_only_if_the_page_shows_its_status(tmp_path):
    assert follow(write_page(tmp_path, "$ false\n$ echo $?\n1\n")) == []
    assert follow(write_page(tmp_path, "$ true\n$ echo $?\n1\n")) != []
    with pytest.raises(PageError, match="line 9: exit status 1"):
        follow(write_page(tmp_path, "$ false\n"))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("python\n1 / 0", "ZeroDivisionError"),
        ("python cell\n1 / 0", "ZeroDivisionError"),
        ("sh\ntrue", "nothing checks"),
        ("console\ntrue", "begin with a command"),
    ],
)
def test_a_broken_or_unchecked_block_is_refused(tmp_path, block, message):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(PageError, match=message):
        follow(tmp_path / "page.md")


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to a page's headings."""
    parsed, seen = tokens(page), Counter()
    for index, token in enumerate(parsed):
        if token.type == "heading_open":
            heading = "".join(part.content for part in parsed[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    parts = [part for token in tokens(page) for part in token.children or ()]
    links = [part.attrs.get("href") or part.attrs["src"] for part in parts if part.type in ("link_open", "image")]
    for link in links:
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", MANUAL, ids=page_name)
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_anchor_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Can't `run`?\n\n[a](#cant-run) [b](page.md#cant-run) [c](#run) [d](other.md) ![e](plot.png)\n")
    assert list(broken_links(page)) == ["#run", "other.md", "plot.png"]
