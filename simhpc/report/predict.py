"""The page of a prediction, which is made to go with a request for an allocation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from simhpc.machine.description import Machine
from simhpc.report import regions
from simhpc.report.plots import BAND, BLUE, GREEN, GREY, INK, ORANGE, Plot, as_percent, fit_scale, plot
from simhpc.results import namd
from simhpc.results.folders import ResultRecord
from simhpc.results.plans import QUANTITIES, Json, Plan, factor_sentences, plans, settings_text
from simhpc.results.regions import predicted_rows
from simhpc.text import count, setting, time_unit
from simhpc.units import readable

MOST_PLOTTED = 12  # series
MOST_TICKS = 9
NEARLY_FULL = 0.9  # of a node's cores; many leave one or two to the operating system


def view(record: ResultRecord) -> dict[str, Any]:
    series, first = plans(record.result), record.inputs["runs"][0]
    machine = readable(Machine, first["machine"])
    warnings = [f"{line}." for line in record.result["warnings"]]
    one_case = len(record.result["factors"]) == 1
    return {
        "title": series[0].series["name"] if len(series) == 1 else count(len(series), "series", "series"),
        "plans": [(plan, _plots(plan) if index < MOST_PLOTTED else []) for index, plan in enumerate(series)],
        "factors": factor_sentences(record.result),
        "assumptions": dict.fromkeys([*(line for plan in series for line in plan.series["assumptions"]), *warnings]),
        "by_region": regions.view(record.result),
        "predicted_rows": predicted_rows,
        "settings_text": settings_text,
        "facts": _facts(first, machine) if one_case else {},
        "settings": {key: setting(value) for key, value in first["settings"].items()},
        "machine": machine,
    }


def _facts(run: Json, machine: dict[str, str]) -> dict[str, str]:
    """What a reviewer of the request wants to know of the system and the machine."""
    values, settings, facts = run["machine"], run["settings"], {}
    if namd.timestep_of(settings):
        steps = count(settings["pme_frequency"], "step").removeprefix("1 ")
        pme = f"PME on a {settings['pme_grid']} grid every {steps}"
        facts["System"] = (
            f"{settings['atoms']:,} atoms, a timestep of {settings['timestep']:g} fs, a cutoff of "
            f"{settings['cutoff']:g} Å, and {pme if settings['pme'] else 'no PME'}"
        )
    facts["Machine"] = (
        f"{values['name']}, simulated with nodes of {values['node.sockets']} × {values['node.cores_per_socket']} cores "
        f"at {machine['node.clock']}, on a {values['network.topology'].replace('_', ' ')} with links of "
        f"{machine['network.link_bandwidth']}"
    )
    return facts


def _plots(plan: Plan) -> list[Plot]:
    rows = plan.rows
    runs = plan.runs if plan.series["same_problem"] else []
    # The cost of a job that is 100% efficient, in its size times its seconds.
    ideal = plan.rows[0]["efficiency"] * plan.size(rows[0]) * rows[0]["value"]
    unit, scale = time_unit(max(row["high"] for row in rows))

    def speed(size: Any, seconds: Any) -> Any:
        return namd.ns_per_day(seconds, plan.series["timestep"]) if plan.in_ns else seconds / scale

    def band(axes: Axes) -> None:
        sizes = np.array([plan.size(row) for row in rows])
        low, high = (speed(sizes, np.array([row[end] for row in rows])) for end in ("low", "high"))
        if len(rows) > 1:
            axes.fill_between(sizes, low, high, color=BAND, linewidth=0)
        else:
            axes.vlines(sizes, low, high, color=BAND, linewidth=10)
        shown = [*low, *high, *(speed(0, row["value"]) for row in plan.tuned), *(speed(0, r["measured"]) for r in runs)]
        fit_scale(axes, "y", shown)
        ends = np.array([plan.series["reference"], sizes[-1]])
        axes.plot(ends, speed(ends, ideal / ends), "--", color=GREY, linewidth=1)

    def least(axes: Axes) -> None:
        axes.axhline(plan.result["efficiency"], color=GREY, linestyle="--", linewidth=1)
        axes.set_ylim(0, 1.1 * max(axes.dataLim.y1, 1))
        as_percent(axes)

    def from_zero(axes: Axes) -> None:
        axes.set_ylim(0, 1.1 * axes.dataLim.y1)

    def panel(
        title: str, y: str, of: Callable[[Json, float], float], finish: Callable[[Axes], None], *more: tuple[str, str]
    ) -> Plot:
        """`of` is the figure of a row with these seconds."""

        def draw(axes: Axes) -> None:
            for own, colour in ((rows, BLUE), (plan.tuned, GREEN)):
                axes.plot([plan.size(row) for row in own], [of(row, row["value"]) for row in own], "o-", color=colour)
            # A part of a node has a speed, but no efficiency or cost that compares with those of full ones.
            shown = [run for run in runs if of is speed or _place(plan, run) >= 1]
            measured = [of(run, run["measured"]) for run in shown]
            axes.plot([_place(plan, run) for run in shown], measured, "D", color=ORANGE, markeredgecolor=INK, zorder=3)
            if plan.choice and plan.advises:
                chosen = plan.size(plan.choice), of(plan.choice, plan.choice["value"])
                axes.plot(*chosen, "o", markersize=13, markerfacecolor="none", color=INK)
            finish(axes)
            _size_axis(axes, plan, shown)

        legend = [("untuned" if plan.tuned else "predicted", BLUE), *([("tuned", GREEN)] if plan.tuned else [])]
        legend += [*([("measured", ORANGE)] if runs else []), *more]
        return plot(title, draw, x=f"{plan.unit}s", y=y, legend=legend)

    def efficiency(row: Json, seconds: float) -> float:
        return row["efficiency"] if "efficiency" in row else ideal / (_place(plan, row) * seconds)

    def cost(row: Json, seconds: float) -> float:
        if not plan.in_ns:
            return row["core_seconds"]
        return row[f"{plan.unit}_hours_per_us"]

    quantity = QUANTITIES[plan.result["quantity"]]
    title, label = ("Speed", "ns/day") if plan.in_ns else (quantity.capitalize(), f"{quantity} ({unit})")
    plots = [panel(title, label, speed, band, ("90% interval", BAND), ("ideal scaling", GREY))]
    if plan.compares_sizes:
        plots.append(panel("Parallel efficiency", "efficiency", efficiency, least, ("least to recommend", GREY)))
        plots.append(panel("Cost", f"{plan.unit}-hours a µs" if plan.in_ns else "core-seconds", cost, from_zero))
    return plots


def _place(plan: Plan, row: Json) -> float:
    """Where a row lies on the axis of sizes. A measured run on a part of a node is a fraction of one."""
    if plan.unit == "node" and row["nodes"] == 1 and "measured" in row:
        full = max(each["occupied_cores"] / each["nodes"] for each in plan.rows)
        return row["occupied_cores"] / full if row["occupied_cores"] < NEARLY_FULL * full else 1
    return plan.size(row)


def _size_axis(axes: Axes, plan: Plan, runs: list[Json]) -> None:
    labels = {_place(plan, row): f"{plan.size(row):,}" for row in [*runs, *plan.rows]}
    labels |= {place: count(run["occupied_cores"], "core") for run in runs if (place := _place(plan, run)) < 1}
    low, high = min(labels), max(labels)
    ticks: list[float] = []
    for place in sorted(labels):  # as many as have room
        if not ticks or place / ticks[-1] >= (high / low) ** (1 / MOST_TICKS):
            ticks.append(place)
    margin = max((high / low) ** 0.06, 1.1)
    axes.set(xscale="log", xlim=(low / margin, high * margin))
    axes.set_xticks(ticks, [labels[place] for place in ticks])
    axes.xaxis.set_minor_locator(ticker.NullLocator())
