"""A tree as an indented outline, which is easier to write than Charm++'s format and is translated into it.

High_Idle: AVG_IdlePercentage > 0.1
    Imbalance: MAX_LoadPerPE / AVG_LoadPerPE > 1.1
        UP LDBFREQUENCY
"""

import re
from collections.abc import Iterator

from simhpc.errors import InputError

ROOT = "Root"
_OPERATORS = {"+": "ADD", "-": "SUB", "*": "MUL", "/": "DIV"}
_COMPARISONS = {"==": "IS", "!=": "NOTIS", ">=": "NLT", "<=": "NGT", "<": "LT", ">": "GT"}
_TEST = re.compile(
    r"(?P<name>\w+)\s*:\s*(?P<field>\w+)\s*(?:(?P<op>[-+*/])\s*(?P<other>[A-Za-z]\w*)\s*)?"
    r"(?P<cmp>[=!<>]=|[<>])\s*(?P<limit>\S+)"
)
_ADVICE = re.compile(r"(?P<direction>UP|DOWN)\s+(?P<effect>\w+)|PERFGOOD", re.IGNORECASE)


def is_outline(text: str) -> bool:
    first = next((row for _, row in _rows(text)), "")
    return ":" in first or bool(_ADVICE.fullmatch(first.strip()))


def charm_lines(text: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """For each line of an outline, its number and its words in Charm++'s format."""
    above: list[tuple[int, str | None]] = [(-1, ROOT)]  # the indentation of each line, and the name of its test
    for number, row in _rows(text):
        depth, where = len(row) - len(row.lstrip()), f"{source}, line {number}"
        while above[-1][0] > depth:
            above.pop()
            if above[-1][0] < depth:
                raise InputError(f"{where}: its indentation matches that of no line above it")
        if above[-1][0] == depth:
            above.pop()
        if not (parent := above[-1][1]):
            raise InputError(f"{where}: it is indented under advice, and only a test can have lines under it")
        if test := _TEST.fullmatch(row.strip()):
            words = ["0", test["name"], *_test_words(test)]
        elif advice := _ADVICE.fullmatch(row.strip()):
            words = ["1", f"Line-{number}", advice["direction"] or "UP", advice["effect"] or "PERFGOOD"]
        else:
            raise InputError(
                f"{where}: write a test like `Uneven: MAX_LoadPerPE / AVG_LoadPerPE > 1.1`, or advice like "
                "`UP GRAINSIZE`; for two tests that must both hold, indent one under the other"
            )
        above.append((depth, test["name"] if test else None))
        yield number, [*words, "1", parent]


def _rows(text: str) -> Iterator[tuple[int, str]]:
    for number, row in enumerate(text.expandtabs(4).splitlines(), start=1):
        if row := row.partition("#")[0].rstrip():
            yield number, row


def _test_words(test: re.Match[str]) -> list[str]:
    def field(name: str) -> list[str]:
        """A name without its statistic is that of the mean."""
        return name.split("_", 1) if name[:4].upper() in ("AVG_", "MIN_", "MAX_") else ["AVG", name]

    comparison = _COMPARISONS[test["cmp"]]
    if test["other"]:
        return [*field(test["field"]), _OPERATORS[test["op"]], "0", *field(test["other"]), comparison, test["limit"]]
    return [*field(test["field"]), "SUB", "-1", test["limit"], comparison]
