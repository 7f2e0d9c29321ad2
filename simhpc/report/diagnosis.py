"""PICS's decision trees as rows, with the path that fired."""

from collections import defaultdict
from typing import Any, NamedTuple

DEEPEST = 8  # levels that are indented


class TreeRow(NamedTuple):
    name: str
    rule: str
    depth: int
    state: str  # fired, failed, or unreached because its parent didn't hold
    solutions: list[tuple[str, bool]]  # the advice under it, and whether it was given


def tree_rows(tree: dict[str, Any]) -> list[TreeRow]:
    """The tests in reading order. The root is shown only if advice hangs under it."""
    nodes, below = {node["name"]: node for node in tree["nodes"]}, defaultdict(list)
    for edge in tree["edges"]:
        below[edge["parent"]].append((nodes[edge["child"]], edge["fired"]))
    rows, stack = [], [(tree["nodes"][0], -1, "fired")]
    while stack:
        node, depth, state = stack.pop()
        children = below.pop(node["name"], [])
        solutions = [(child["label"], fired) for child, fired in children if child["kind"] == "solution"]
        if depth >= 0 or solutions:
            rule = node["label"] if depth >= 0 else "always"
            rows.append(TreeRow(node["name"], rule, min(max(depth, 0), DEEPEST), state, solutions))
        unfired = "failed" if state == "fired" else "unreached"
        stack += [
            (child, depth + 1, "fired" if fired else unfired)
            for child, fired in reversed(children)
            if child["kind"] == "condition"
        ]
    return rows


def explained(diagnosis: dict[str, Any]) -> dict[str, Any]:
    return diagnosis | {"trees": [tree_rows(tree) for tree in diagnosis["trees"]]}
