"""Follows a page of the manual as its reader would, in an empty folder, and compares what the commands print.

    python tests/docs/tutorials.py [--update] [PAGE.md ...]

A page may have these kinds of fenced block:

- A block with `title="NAME"` after its language is saved as the file NAME.
- A `console` block holds commands, each after "$ " and followed by its standard output. A line of "..." stands for any
  number of lines, and "..." within a line for any text. A command must succeed unless `echo $?` follows it.
- A `python` block without a title is run as a script, and must succeed.
- A `python cell` block is a cell of a notebook. A page's cells run in one process, after its other blocks. A
  `text output` block holds what the cell before it prints.

`--update` rewrites the outputs that differ and keeps their "...". Check afterwards that the prose still holds.
"""

import argparse
import difflib
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGES = [*sorted(DOCS.glob("tutorials/*.md")), DOCS / "reference" / "pics.md"]
TERMINAL_WIDTH = 110
GAP = "..."
SHOW_STATUS = "echo $?"
END_OF_CELL = "\f"
KERNEL = f"""
import json, sys
for cell in json.loads(sys.argv[1]):
    exec(cell)
    print(end={END_OF_CELL!r})
"""


class PageError(Exception):
    """A page can't be followed to its end."""


@dataclass
class Command:
    text: str
    start: int  # the index of the page's line at which its output begins
    shown: list[str]


@dataclass
class Mismatch:
    command: Command
    corrected: list[str]  # what the page should show

    def __str__(self):
        lines = difflib.unified_diff(self.command.shown, self.corrected, "shown", "printed", lineterm="")
        return "\n".join([f"line {self.command.start}: $ {self.command.text}", *lines])


def follow(page):
    """The commands of a page that print something other than it shows."""
    mismatches, cells = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.type != "fence":
                continue
            first_line = block.map[0] + 1
            if title := re.search(r'title="(.+)"', block.info):
                (folder / title[1]).write_text(block.content, encoding="utf-8")
            elif block.info == "console":
                mismatches += run_session(parse_session(block.content, first_line), folder)
            elif block.info == "python":
                require_success(execute([sys.executable, "-c", block.content], folder), first_line)
            elif block.info == "python cell":
                cells.append(Command(block.content, first_line, [GAP]))
            elif block.info == "text output" and cells:
                cells[-1].start, cells[-1].shown = first_line, block.content.splitlines()
            else:
                raise PageError(f"line {first_line}: nothing checks this block; give it a title, or make it `console`")
        if cells:
            mismatches += run_cells(cells, folder)
    return sorted(mismatches, key=lambda mismatch: mismatch.command.start)


def run_cells(cells, folder):
    process = execute([sys.executable, "-c", KERNEL, json.dumps([cell.text for cell in cells])], folder)
    *outputs, _ = process.stdout.split(END_OF_CELL)
    require_success(process, cells[min(len(outputs), len(cells) - 1)].start)
    for cell, output in zip(cells, outputs, strict=True):
        printed = [line.rstrip() for line in output.splitlines()]
        if not matches(cell.shown, printed):
            yield Mismatch(cell, corrected(cell.shown, printed))


def parse_session(text, first_line):
    if not text.startswith("$ "):
        raise PageError(f"line {first_line}: a console block must begin with a command")
    commands = []
    for index, line in enumerate(text.splitlines(), start=first_line):
        if line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ "), index + 1, []))
        elif commands[-1].text.endswith("\\"):
            commands[-1].text += "\n" + line
            commands[-1].start += 1
        else:
            commands[-1].shown.append(line)
    return commands


def run_session(commands, folder):
    status = 0
    for command, following in zip(commands, [*commands[1:], None], strict=True):
        # Each command has a shell of its own, which is handed the status of the one before.
        process = execute(["sh", "-c", f"(exit {status}); {command.text}"], folder)
        status = process.returncode
        if following is None or following.text != SHOW_STATUS:
            require_success(process, command.start)
        printed = [line.rstrip() for line in process.stdout.splitlines()]
        if not matches(command.shown, printed):
            yield Mismatch(command, corrected(command.shown, printed))


def execute(arguments, folder):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": str(TERMINAL_WIDTH),
        "PYTHONUTF8": "1",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return subprocess.run(
        arguments, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )


def require_success(process, line):
    if process.returncode != 0:
        raise PageError(f"line {line}: exit status {process.returncode}\n{process.stderr}")


def matches(shown, printed):
    return re.fullmatch("".join(map(line_pattern, shown)), "".join(f"{line}\n" for line in printed)) is not None


def line_pattern(line):
    if line == GAP:
        return r"(?:.*\n)*"
    return ".*".join(map(re.escape, line.split(GAP))) + r"\n"


def corrected(shown, printed):
    """The printed lines, with gaps where the page has them."""
    kept = [line for line in shown if line != GAP]
    gaps = [index - shown[:index].count(GAP) for index, line in enumerate(shown) if line == GAP]
    result, position = [], 0
    for begin, end in zip([0, *gaps], [*gaps, len(kept)], strict=True):
        excerpt, rest = kept[begin:end], printed[position:]
        starts_output = not result
        ends_output = result.count(GAP) == len(gaps)
        start = 0 if starts_output else most_similar(excerpt, rest)
        stop = len(rest) if ends_output else start + len(excerpt)
        result += [with_wildcards(line, excerpt) for line in rest[start:stop]]
        if not ends_output:
            result.append(GAP)
        position += stop
    return result


def most_similar(excerpt, lines):
    """Where in `lines` the excerpt now begins."""
    if not excerpt:
        return len(lines)

    def similarity(start):
        candidate = lines[start : start + len(excerpt)]
        return difflib.SequenceMatcher(None, "\n".join(excerpt), "\n".join(candidate), autojunk=False).ratio()

    return max(range(len(lines)), key=similarity, default=0)


def with_wildcards(line, excerpt):
    """The page's own form of a printed line, if it has one that still matches."""
    return next((shown for shown in excerpt if matches([shown], [line])), line)


def update(page, mismatches):
    lines = page.read_text(encoding="utf-8").splitlines()
    for mismatch in reversed(mismatches):
        command = mismatch.command
        lines[command.start : command.start + len(command.shown)] = mismatch.corrected
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--update", action="store_true", help="rewrite the outputs that differ")
    options = parser.parse_args()
    status = 0
    for page in options.pages:
        print(page, flush=True)
        mismatches = follow(page)
        for mismatch in mismatches:
            print(mismatch)
        if options.update:
            update(page, mismatches)
        elif mismatches:
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
