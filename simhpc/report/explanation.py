"""The wait states, the critical path and the call tree on a run's page."""

from typing import Any

from simhpc.report.plots import BLUE, GREEN, ORANGE, PINK, RED, SKY
from simhpc.results.explanation import (
    NO_LOSS,
    PARTS,
    SMALLEST_ROW,
    STATES,
    critical_path_rows,
    critical_path_shares,
    has_regions,
    largest_paths,
    path_text,
    wait_rows,
)

Json = dict[str, Any]
EXPLANATION_KEYS = "waiting", "efficiency", "wait_states", "delays", "losses", "critical_path", "call_tree"
STATE_COLOURS = dict(zip(STATES, (BLUE, PINK, SKY, GREEN, RED), strict=True))
PART_COLOURS = dict(zip(PARTS, (BLUE, ORANGE, GREEN, SKY, RED), strict=True))
ROWS, MOST_ROWS = 8, 200  # of a table: before the rest are folded, and in all
TREE_ROWS, MOST_TREE_ROWS, DEEPEST = 24, 1000, 12


def explanation_view(result: Json) -> Json:
    """A result that an earlier release stored has none of these."""
    return {
        "waits": _waits(result) if "waiting" in result else None,
        "path": _critical_path(result["critical_path"]) if "critical_path" in result else None,
        "tree": _call_tree(result["call_tree"]) if has_regions(result.get("call_tree", [])) else None,
    }


def _stacked(rows: list[Json], names: dict[str, str], colours: dict[str, str], totals: dict[str, float]) -> Json:
    """A table with a bar for each row, in which each of its `parts` has a colour. The longest bar fills its cell."""
    rows = [row for row in rows[:MOST_ROWS] if row["share"] >= SMALLEST_ROW]
    for row in rows:
        row["bar"] = [
            {"name": name, "colour": colours[part], "share": share, "width": share / rows[0]["share"]}
            for part, name in names.items()
            if (share := row["parts"].get(part))
        ]
    legend = [{"name": name, "colour": colours[part], "share": totals[part]} for part, name in names.items()]
    return {"rows": rows[:ROWS], "more": rows[ROWS:], "legend": [entry for entry in legend if entry["share"]]}


def _waits(result: Json) -> Json:
    calls = wait_rows(result["wait_states"])
    delays = result["delays"]
    regions = [row | {"name": path_text(row["path"])} for row in delays["regions"] if row["share"] >= SMALLEST_ROW]
    return {
        "no_loss": NO_LOSS,
        "calls": _stacked(calls, STATES, STATE_COLOURS, result["waiting"]),
        "regions": regions[:ROWS],
        "ranks": [row for place, row in enumerate(delays["ranks"][:ROWS]) if row["share"] >= SMALLEST_ROW or not place],
    }


def _critical_path(critical_path: Json) -> Json:
    return _stacked(critical_path_rows(critical_path), PARTS, PART_COLOURS, critical_path_shares(critical_path))


def _call_tree(call_tree: list[Json]) -> Json:
    total = sum(row["exclusive_s"] for row in call_tree) or 1.0

    def rows(most: int) -> list[Json]:
        return [
            row | {"depth": min(len(row["path"]) - 1, DEEPEST), "share": row["inclusive_s"] / total}
            for row in largest_paths(call_tree, most)
        ]

    return {"rows": rows(TREE_ROWS), "all": rows(MOST_TREE_ROWS) if len(call_tree) > TREE_ROWS else None}
