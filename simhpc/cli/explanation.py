"""What `simhpc run` prints of the losses, the wait states, the critical path and the call tree."""

from typing import Any

from simhpc.cli.output import print_table, say, say_wrapped, short
from simhpc.results.explanation import (
    NO_LOSS,
    PARTS,
    SMALLEST_ROW,
    STATES,
    critical_path_rows,
    critical_path_shares,
    efficiency_sentence,
    largest_paths,
    wait_rows,
)
from simhpc.text import duration, printable

Json = dict[str, Any]
ROWS = 6
DEEPEST = 12  # levels that are indented


def show_losses(explanation: Json) -> None:
    say("\nDiagnosis:")
    for place, loss in enumerate(explanation["losses"], start=1):
        say_wrapped(loss["text"], head=f"  {place}. ")
        if loss["advice"]:
            say_wrapped(loss["advice"], head="     Try: ")
    if not explanation["losses"]:
        say_wrapped(NO_LOSS, head="  ")
    say_wrapped(efficiency_sentence(explanation["efficiency"]), head="  ")


def show_wait_states(explanation: Json, everything: bool) -> None:
    calls = wait_rows(explanation["wait_states"])
    title = "Waiting, in % of the ranks' time in the timed part:"
    _show_shares(title, "call", calls, STATES, explanation["waiting"], everything)


def show_critical_path(critical_path: Json, everything: bool) -> None:
    title = f"Critical path, in % of its {duration(critical_path['length_s'])}:"
    rows, totals = critical_path_rows(critical_path), critical_path_shares(critical_path)
    _show_shares(title, "function or messages", rows, PARTS, totals, everything)


def _show_shares(
    title: str, heading: str, rows: list[Json], names: dict[str, str], totals: dict[str, float], everything: bool
) -> None:
    """A column for each part that amounts to anything."""
    shown = rows if everything else [row for row in rows[:ROWS] if row["share"] >= SMALLEST_ROW]
    if not shown:
        return
    parts = [part for part in names if totals[part] >= SMALLEST_ROW]

    def cells(share: float, by_part: dict[str, float]) -> list[str]:
        shares = [share, *(by_part.get(part, 0.0) for part in parts)]
        return [f"{100 * own:.1f}" if own >= SMALLEST_ROW else "" for own in shares]

    table = [[printable(row["name"]), *cells(row["share"], row["parts"])] for row in shown]
    if len(rows) > 1:
        table.append([f"all {len(rows):,}", *cells(sum(totals.values()), totals)])
    say(f"\n{title}")
    print_table([heading, "%", *(names[part] for part in parts)], table)


def show_call_tree(call_tree: list[Json], ranks: int, top: int) -> None:
    total = sum(row["exclusive_s"] for row in call_tree) or 1.0
    rows = [
        [
            "  " * min(len(row["path"]) - 1, DEEPEST) + printable(row["path"][-1]),
            f"{100 * row['inclusive_s'] / total:.1f}",
            *(duration(row[column] / ranks) for column in ("inclusive_s", "exclusive_s")),
            short(row["calls"] / ranks) if row["calls"] else "",
        ]
        for row in largest_paths(call_tree, top or len(call_tree))
    ]
    say("\nCall tree, as means for one rank over the whole run:")
    print_table(["call path", "%", "inclusive", "exclusive", "calls"], rows)
    if 0 < top < len(call_tree):
        say(f"and {len(call_tree) - top} more; --top 0 shows all")
