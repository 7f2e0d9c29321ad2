"""Tables that are drawn with lines: Markdown, boxes, and columns that are underlined with dashes, as by sacct."""

import html
import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from simhpc.formats.tables.header import Grid, check_size, row_of

_BAR = re.compile(r"(?<!\\)[|│┃║]")
_STROKE = re.compile(r"[-=─━═]")
_RULE = re.compile(r"[-=:|+\s\u2500-\u257f]+")
_UNDERLINES = re.compile(r"\s*([-=─]{2,}\s+)+[-=─]{2,}\s*")
_EMPHASIS = re.compile(r"(\*\*|`|\$|\*|(?<!\w)__?)(?=\S)(.{1,200}?)(?<=\S)\1(?!\w)")
_LINK = re.compile(r"\[([^][]{1,200})\]\([^()]{1,500}\)")
_FOOTNOTE_MARK = re.compile(r"\[\^\w{1,20}\]|<sup>[^<\d]{1,20}</sup>")
_TAG = re.compile(r"</?(?:b|i|em|strong|code|sub)>")
_BREAK = re.compile(r"<br ?/?>")

Block = list[tuple[int, str]]  # Lines with their numbers.


def drawn_tables(lines: list[str], source: str) -> list[Grid]:
    """Every such table in a text, with the heading above it as its title."""
    if not any(map(_is_rule, lines)):  # which is quickly seen even in a large CSV file
        return []
    return [*_underlined(lines, source), *_barred(lines, source)]


def _is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line) and _STROKE.search(line))


def _barred(lines: list[str], source: str) -> Iterator[Grid]:
    """A table with bars goes on as long as its lines have one. Empty lines don't end it."""
    title = ""
    numbered = [(number, line.strip()) for number, line in enumerate(lines, start=1) if line.strip()]
    for in_table, group in groupby(numbered, lambda each: bool(_BAR.search(each[1]) or _is_rule(each[1]))):
        block = list(group)
        if not in_table:
            title = next((line for _, line in reversed(block) if line.startswith("#")), block[-1][1])
            continue
        if any(_is_rule(line) and re.search(r"[^-=─━═]", line) for _, line in block):  # a rule with joints
            for part in _at_each_header(block):
                rows = [row_of(f"line {number}", _split(line), source) for number, line in part if not _is_rule(line)]
                if rows := [row for row in rows if row.cells]:
                    yield Grid(_plain(title.strip("#: ")), rows)


def _at_each_header(block: Block) -> list[Block]:
    """In Markdown a rule follows only the header. In a box, whose first line is a rule, one may follow every row."""
    if _is_rule(block[0][1]) and not _BAR.match(block[0][1]):
        return [block]
    starts = [index - 1 for index, (number, line) in enumerate(block) if index > 1 and _is_rule(line)]
    starts = [index for index in starts if block[index][0] > block[index - 1][0] + 1]  # after an empty line
    return [block[start:end] for start, end in pairwise([0, *starts, len(block)])]


def _split(line: str) -> list[str]:
    cells = _BAR.split(line)
    return [_plain(cell) for cell in cells[1 if _BAR.match(line) else 0 :]]


def _plain(cell: str) -> str:
    """Without Markdown's markup. A cell that is all code keeps its stars and underscores."""
    cell = cell.strip().replace("\\|", "|")
    if re.fullmatch(r"`[^`]+`", cell):
        return cell[1:-1]
    cell = _LINK.sub(r"\1", _TAG.sub("", _BREAK.sub(" ", _FOOTNOTE_MARK.sub("", cell))))
    cell = _EMPHASIS.sub(r"\2", cell).replace("\\times", "×").replace("\\pm", "±")
    return html.unescape(re.sub(r"\\([_*#%])", r"\1", cell)).strip()


def _underlined(lines: list[str], source: str) -> Iterator[Grid]:
    """The dashes below a header show where each column is, even in a row with empty cells."""
    numbered = [(number, line.expandtabs()) for number, line in enumerate(lines, start=1) if line.strip()]
    rules = [index for index, (_, line) in enumerate(numbered) if _UNDERLINES.fullmatch(line)]
    if rules[2:] and rules[1] == rules[0] + 2:  # There are rules above and below the table too.
        bodies = list(zip(rules[1::3], rules[2::3], strict=False))
    else:
        bodies = [(rule, following - 1) for rule, following in pairwise([*rules, len(numbered) + 1]) if rule]
    for rule, end in bodies:
        starts = [match.start() for match in re.finditer(r"\S+", numbered[rule][1])]
        kept = [numbered[rule - 1], *numbered[rule + 1 : end]]
        check_size(len(kept), len(starts), source)
        cut = ((number, _cut(line, starts)) for number, line in kept if not _RULE.fullmatch(line))
        yield Grid("", [row_of(f"line {number}", cells, source) for number, cells in cut if cells])


def _cut(line: str, starts: list[int]) -> list[str]:
    """Nothing for a line that ignores the columns, such as a shell's prompt."""
    if all(not line[start - 1 : start].strip() for start in starts[1:]):
        return [line[start:end] for start, end in pairwise([0, *starts[1:], len(line)])]
    for words in (line.split(), re.split(r"\s{2,}", line.strip())):  # A table that was typed need not be aligned.
        if len(words) == len(starts):
            return words
    return line.split() if line.lstrip()[0].isdigit() else []
