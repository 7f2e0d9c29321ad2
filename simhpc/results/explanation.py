"""The names and sentences with which the terminal and the pages explain a run. They are made from its JSON."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from simhpc.text import percent

Json = dict[str, Any]
STATES = {
    "late_sender": "late sender",
    "late_receiver": "late receiver",
    "collective": "collective",
    "transfer": "transfer",
    "contention": "contention",
}
PARTS = {  # of the critical path
    "work": "work",
    "overhead": "software",
    "between_nodes": "between nodes",
    "within_node": "within a node",
    "contention": "contention",
}
PATH_WIDTH = 60  # characters; a longer call path loses its first names, but never its last two
SMALLEST_ROW = 0.0005  # the share that gets a row of a table
SMALLEST_LOSS = 0.02  # of the ranks' time, for the diagnosis to name it
NO_LOSS = f"Neither a kind of waiting nor MPI's own work takes {SMALLEST_LOSS:.0%} of the ranks' time."


def path_text(path: Sequence[str]) -> str:
    """As in "solve > exchange > MPI_Wait". All of a program is within its `main`."""
    names = path[1:] if len(path) > 1 and path[0] == "main" else path
    shown = list(names)
    while len(shown) > 2 and len(" > ".join(shown)) > PATH_WIDTH:
        del shown[0]
    return " > ".join(shown if len(shown) == len(names) else ["…", *shown])


def efficiency_sentence(efficiency: Json) -> str:
    shares = {name: percent(share) for name, share in efficiency.items()}
    return (
        "POP's parallel efficiency is {parallel}: the product of {load_balance} for load balance, {serialization} for "
        "serialization and {transfer} for transfer."
    ).format(**shares)


def wait_rows(wait_states: list[Json]) -> list[Json]:
    return [{"name": path_text(call["path"]), "share": call["share"], "parts": call} for call in wait_states]


def critical_path_rows(critical_path: Json) -> list[Json]:
    """A row for each function's work and for each call's messages, with each part as a share of the path."""
    rows: dict[tuple[tuple[str, ...], bool], dict[str, float]] = defaultdict(dict)
    for row in critical_path["parts"]:
        rows[tuple(row["path"]), row["part"] == "work"][row["part"]] = row["seconds"] / critical_path["length_s"]
    named = (
        {"name": path_text(path) if is_work else _messages_for(path), "share": sum(parts.values()), "parts": parts}
        for (path, is_work), parts in rows.items()
    )
    return sorted(named, key=lambda row: -row["share"])


def _messages_for(path: Sequence[str]) -> str:
    """What is no function stands in brackets."""
    return path[0] if path[0].startswith("(") else f"messages for {path_text(path)}"


def critical_path_shares(critical_path: Json) -> dict[str, float]:
    shares = dict.fromkeys(PARTS, 0.0)
    for row in critical_path["parts"]:
        shares[row["part"]] += row["seconds"] / critical_path["length_s"]
    return shares


def has_regions(call_tree: list[Json]) -> bool:
    """Whether the tree says more than the flat table of functions."""
    return any(len(row["path"]) > (2 if row["path"][0] == "main" else 1) for row in call_tree)


def largest_paths(call_tree: list[Json], most: int) -> list[Json]:
    """The rows with the most inclusive time, in the tree's order. A row's callers have no less, and come first."""
    largest = sorted(range(len(call_tree)), key=lambda place: -call_tree[place]["inclusive_s"])[:most]
    return [call_tree[place] for place in sorted(largest)]
