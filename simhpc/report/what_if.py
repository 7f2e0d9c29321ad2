"""The part of a run's page that ranks the speed-ups of `--what-if`."""

from typing import Any

from matplotlib.axes import Axes

from simhpc.report.plots import BLUE, GREY, INK, RED, Plot, plot
from simhpc.results.what_if import EFFECTS, SMALLEST, Row, set_options, speedup_text, what_if_verdict

COLOURS = {"gain": BLUE, "loss": RED, "unclear": GREY, "none": GREY}


def what_if_view(rows: list[Row]) -> dict[str, Any]:
    def shown(row: Row) -> Row:
        figure = speedup_text(row["speedup"], row["error"])
        return row | {"figure": figure, "outcome": EFFECTS[row["effect"]], "options": set_options(row)}

    return {"verdict": what_if_verdict(rows), "rows": list(map(shown, rows)), "plot": _chart(rows) if rows else None}


def _chart(rows: list[Row]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.set_position((0.33, 0.16, 0.63, 0.82))
        for place, row in enumerate(rows):
            axes.barh(place, row["speedup"] - 1, 0.7, left=1, color=COLOURS[row["effect"]])
            if row["error"] >= SMALLEST:
                axes.errorbar(row["speedup"], place, xerr=row["error"], color=INK, linewidth=0.8, capsize=2)
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.set_yticks(range(len(rows)), [row["resource"] for row in rows], fontsize=9)
        axes.yaxis.set_major_formatter(lambda place, _: rows[round(place)]["resource"])
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlim(right=max(axes.get_xlim()[1], 1.1))  # so that a trifle doesn't fill the chart
        axes.grid(False, axis="y")

    effects = [effect for effect in ("gain", "loss", "unclear") if any(row["effect"] == effect for row in rows)]
    has_errors = any(row["error"] >= SMALLEST for row in rows)
    return plot(
        "Speed-up from each change alone",
        draw,
        x="speed-up",
        y="",
        legend=[(EFFECTS[effect], COLOURS[effect]) for effect in effects],
        caption="The whiskers are the estimated error, from shortcuts and from a balancer's chance."
        if has_errors
        else "",
    )
