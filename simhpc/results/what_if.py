"""The speed-ups of `run --what-if` in words, for the terminal and the page."""

import shlex
from typing import Any

SMALLEST = 0.005  # a speed-up that is nearer to 1 is printed as 1.00
EFFECTS = {"gain": "faster", "loss": "slower", "unclear": "within the error", "none": "none"}

Row = dict[str, Any]


def effect_of(speedup: float, error: float) -> str:
    """One of `EFFECTS`. `error` is how far shortcuts and chance may put the speed-up off."""
    if abs(speedup - 1) < SMALLEST:
        return "none"
    if abs(speedup - 1) <= error:
        return "unclear"
    return "gain" if speedup > 1 else "loss"


def speedup_text(speedup: float, error: float) -> str:
    return f"{speedup:,.2f} ± {error:,.2f}" if error >= SMALLEST else f"{speedup:,.2f}"


def set_options(row: Row) -> str:
    return " ".join(f"--set {shlex.quote(f'{key}={value}')}" for key, value in row["settings"].items())


def what_if_verdict(rows: list[Row]) -> str:
    gains = [
        f"{row['speedup']:,.2f} from {row['resource']} ({row['change']})" for row in rows if row["effect"] == "gain"
    ]
    if gains:
        return f"The largest speed-up is {', followed by '.join(gains[:2])}."
    if any(row["effect"] == "unclear" for row in rows):
        return (
            "No change gains more than the error of its speed-up. The part that comes from shortcuts goes with --full."
        )
    return "No change makes this run faster." if rows else "No change could be simulated."
