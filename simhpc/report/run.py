"""The page of a run."""

from itertools import pairwise
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.machine.description import Machine
from simhpc.report.diagnosis import explained
from simhpc.report.plots import BLUE, INK, ORANGE, PALE, SHARES, Plot, as_percent, fit_scale, plot, whole_numbers
from simhpc.report.wording import readable, setting
from simhpc.results.folders import Record
from simhpc.text import count, duration, percent, time_unit

MOST_FUNCTIONS = 1000
_SHOWN_ELSEWHERE = {"workload", "machine", "cores", "nodes", "time_s", "step_ms", "total_s", "utilization", "idle"} | {
    *("overhead", "steps", "simulated_steps", "simulated_messages", "engine_wall_s", "shortcuts", "settings"),
    *("diagnosis", "functions"),
}


def case_view(record: Record) -> dict[str, Any]:
    """What the pages of `run` and `steer` share. A page is sent to others, so its title names no folder."""
    result = record.result
    return {
        "title": f"{PurePath(result['workload']).name} on {count(result['cores'], 'core')} of {result['machine']}",
        "machine": readable(Machine, record.inputs["machine"]),
        "settings": {key: setting(value) for key, value in record.inputs["settings"].items()},
    }


def view(record: Record) -> dict[str, Any]:
    result, seen, case = record.result, record.observations or {}, case_view(record)
    functions = result["functions"]
    total = sum(function["exclusive_s"] for function in functions) or 1.0
    lost = "idle" if result["idle"] >= result["overhead"] else "overhead"
    answer = (
        f"{case['title']} takes {duration(result['step_ms'] / 1e3)} a step, with its cores busy for "
        f"{percent(result['utilization'])} of the time and {'idle' if lost == 'idle' else 'in overhead'} for "
        f"{percent(result[lost])}."
    )
    utilization = [_over_time(seen["over_time"], result)] if seen.get("over_time") else []
    return case | {
        "answer": answer,
        "diagnosis": explained(result["diagnosis"]),
        "details": {
            key.replace("_", " "): setting(value) for key, value in result.items() if key not in _SHOWN_ELSEWHERE
        },
        "functions": [function | {"share": function["exclusive_s"] / total} for function in functions[:MOST_FUNCTIONS]],
        "levels": [level for level in ("l1", "l2", "l3") if any(one.get(f"{level}_misses") for one in functions)],
        "utilization": utilization + ([_across_pes(seen["across_pes"])] if seen else []),
        "links": seen.get("links"),
        "link_plot": _links(seen["links"]) if seen.get("links") else None,
    }


def _stack(axes: Axes, edges: Any, shares: dict[str, Any]) -> None:
    busy = np.array(shares["busy"], float)
    for top, colour in ((np.ones(len(busy)), PALE), (busy + shares["overhead"], ORANGE), (busy, BLUE)):
        axes.stairs(top, edges, fill=True, color=colour, linewidth=0)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
    as_percent(axes)


def _over_time(seen: dict[str, Any], result: dict[str, Any]) -> Plot:
    unit, scale = time_unit(seen["span_s"])
    edges = np.linspace(0, seen["span_s"] / scale, len(seen["busy"]) + 1)
    pes, cores = len(seen["pes"]), result["cores"]
    who = f"A sample of {pes:,} of the {cores:,} PEs" if pes < cores else "Every PE"
    when = (
        "the start of one simulated window, until its log was full" if seen["cut"] else "one simulated window of steps"
    )
    shortened = " Iterations that a shortcut leaves out are not drawn." * bool(result["shortcuts"])
    return plot(
        "Over time",
        lambda axes: _stack(axes, edges, seen),
        x=f"simulated time ({unit})",
        y="share of PEs",
        legend=SHARES,
        caption=f"{who}, over {when}.{shortened}",
    )


def _across_pes(seen: dict[str, Any]) -> Plot:
    edges = seen["edges"]
    size = max(last - first for first, last in pairwise(edges))

    middles = [(first + last - 1) / 2 for first, last in pairwise(edges)]

    def draw(axes: Axes) -> None:
        _stack(axes, np.array(edges) - 0.5, seen)
        for extreme in ("least", "most") if size > 1 else ():
            axes.plot(middles, seen[extreme], "o", color=INK, markersize=1.2)
        whole_numbers(axes)

    return plot(
        "Across PEs",
        draw,
        x="PE",
        y="share of time",
        legend=[*SHARES, *[("least and most busy PE of each block", INK)] * (size > 1)],
        caption=f"Every PE over all the timed steps{f', as means over blocks of {size:,}' * (size > 1)}. "
        f"PE {seen['busiest_pe']:,} is the busiest, at {percent(max(seen['most']))}, "
        f"and PE {seen['idlest_pe']:,} the least busy, at {percent(min(seen['least']))}.",
    )


def _links(seen: dict[str, Any]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.fill_between(seen["ranks"], seen["shares"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(seen["ranks"], seen["shares"], color=BLUE, marker="o" if seen["used"] < 30 else "")
        whole_numbers(axes)
        if seen["used"] >= 30:
            fit_scale(axes, "x", seen["ranks"])
        axes.set_ylim(0, 1.1 * max(seen["shares"]) or 1)
        as_percent(axes)

    return plot(
        "All links in use",
        draw,
        x="links, busiest first",
        y="time carrying data",
        caption=f"{count(seen['used'], 'link')} in use, for {percent(seen['mean'])} of the time in the mean.",
    )
