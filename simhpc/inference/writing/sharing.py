"""Makes the text shorter: tables and imbalances get names, and what stands there several times is written once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from simhpc.inference.writing.text import MARK, has_words, indented

SHORTEST_TABLE, SHORTEST_FUNCTION = 45, 6  # in characters, and in lines
# A list without lists in it, which is indexed or looped over.
_TABLE = re.compile(r"(?<![\w\]])\[[^][]+\](?=\[|:$)")
_CALL = re.compile(r"(imbalance|np\.where)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_NAMES = {"imbalance": "uneven", "np": "peer", r"\[\(+-?\d+,": "offsets", r".*grid\.(nei|rank)": "peers", "": "table"}
_COUNTER = re.compile(r"\b(step|[ijkmpq])\b")


def shortened(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    """The definitions, and the lines that use them."""
    values, lines = _named_values(_counted(lines))
    functions, lines = _functions(lines)
    return [*values, *functions], lines


def _code(line: str) -> str:
    return line.partition(MARK)[0]


def _marked(code: str, alike: Sequence[str]) -> str:
    return code + MARK + ",".join(line.partition(MARK)[2] for line in alike)


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _counted(lines: Sequence[str]) -> list[str]:
    result = []
    for code, group in groupby(lines, _code):
        alike = list(group)
        if len(alike) > 2 and not code.lstrip().startswith("#"):
            alike = [f"{_margin(code)}for _ in range({len(alike)}):", _marked(f"    {code}", alike)]
        result += alike
    return result


def _named_values(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()

    def named(found: re.Match[str]) -> str:
        value = found[0]
        if (len(value) < SHORTEST_TABLE and not value.startswith("imbalance")) or _COUNTER.search(value):
            return value
        if value not in names:
            word = next(word for pattern, word in _NAMES.items() if re.match(pattern, value))
            counts[word] += 1
            names[value] = f"{word}{counts[word]}"
        return names[value]

    result = []
    for code, mark, numbers in (line.partition(MARK) for line in lines):
        if not has_words(code):
            code = _CALL.sub(named, _TABLE.sub(named, code))
        result.append(code + mark + numbers)
    return [f"{name} = {value}" for value, name in names.items()], result


def _blocks(lines: Sequence[str]) -> Iterator[range]:
    """The regions that could be functions: each request that has a variable of its own begins and ends within."""
    for first, head in enumerate(lines):
        if head.lstrip().startswith("with comm.region"):
            inside = _margin(head) + " "
            end = next((end for end in range(first + 1, len(lines)) if not lines[end].startswith(inside)), len(lines))
            text = "\n".join(_code(line) for line in lines[first:end] if not has_words(line))
            given = Counter(re.findall(r"^ *(\w+) = ", text, re.MULTILINE))
            taken = Counter(re.findall(r"(?<=[(\[ ])((?:send|receive|request)\d*)(?=[]),])", text))
            if end - first >= SHORTEST_FUNCTION and given == taken:
                yield range(first, end)


def _functions(lines: Sequence[str]) -> tuple[list[str], list[str]]:
    definitions: list[str] = []
    lines = list(lines)
    number = 0
    while True:
        copies: dict[tuple[str, ...], list[range]] = defaultdict(list)
        for block in _blocks(lines):
            copies[tuple(_code(lines[line])[len(_margin(lines[block.start])) :] for line in block)].append(block)
        text = max(copies, key=lambda text: len(text) * (len(copies[text]) - 1), default=())
        if len(copies[text]) < 2:
            return definitions, lines
        number += 1
        body = [_marked(code, [lines[block[line]] for block in copies[text]]) for line, code in enumerate(text)]
        definitions += ["", f"def part{number}():", *indented(body)]
        for block in reversed(copies[text]):
            lines[block.start : block.stop] = [f"{_margin(lines[block.start])}part{number}()"]
