"""The page of a run."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.machine.description import Machine
from simhpc.report.diagnosis import explained
from simhpc.report.explanation import EXPLANATION_KEYS, explanation_view
from simhpc.report.plots import BLUE, INK, ORANGE, PALE, SHARES, Plot, as_percent, fit_scale, plot, whole_numbers
from simhpc.report.traffic import traffic_plot
from simhpc.report.what_if import what_if_view
from simhpc.results.folders import ResultRecord
from simhpc.results.verdicts import basis_sentences, busiest_sentence, case_title, shortcut_verdict
from simhpc.text import count, percent, setting, time_unit
from simhpc.units import readable

MOST_FUNCTIONS = 1000
_SHOWN_ELSEWHERE = {
    *("workload", "machine", "cores", "nodes", "time_s", "step_ms", "total_s", "utilization", "idle", "overhead"),
    *("steps", "simulated_steps", "simulated_messages", "engine_wall_s", "shortcuts", "shortcut_error", "settings"),
    *("processes", "threads_per_rank", "ppn", "occupied_cores", "core_seconds", "measured", "ns_per_day"),
    *("busiest_resource", "resources", "calibration", "derived", "diagnosis", "functions", "what_if", "what_if_notes"),
    *EXPLANATION_KEYS,
}


def case_view(record: ResultRecord) -> dict[str, Any]:
    """What the pages of `run` and `steer` share."""
    machine = readable(Machine, record.inputs["machine"])
    for derived in record.result.get("derived", ()):
        machine[derived["name"]] += " (derived)"
    return {
        "title": case_title(record.result),
        "basis": basis_sentences(record.result),
        "machine": machine,
        "settings": {key: setting(value) for key, value in record.inputs["settings"].items()},
    }


def view(record: ResultRecord) -> dict[str, Any]:
    result, observed = record.result, record.observations or {}
    functions, links, traffic = result["functions"], observed.get("links"), observed.get("traffic")
    total = sum(function["exclusive_s"] for function in functions) or 1.0
    utilization = []
    if observed.get("over_time"):
        utilization.append(_over_time(observed["over_time"], result))
    if observed:
        utilization.append(_across_pes(observed["across_pes"]))
    errors = result.get("shortcut_error") if result["shortcuts"] else None  # the first release stated none
    return (
        case_view(record)
        | explanation_view(result)
        | {
            "shortcuts": [*result["shortcuts"], shortcut_verdict(errors)] if errors else result["shortcuts"],
            "diagnosis": explained(result["diagnosis"]),
            "details": {
                key.replace("_", " "): setting(value) for key, value in result.items() if key not in _SHOWN_ELSEWHERE
            },
            "functions": [
                function | {"share": function["exclusive_s"] / total} for function in functions[:MOST_FUNCTIONS]
            ],
            "levels": [level for level in ("l1", "l2", "l3") if any(row.get(f"{level}_misses") for row in functions)],
            "utilization": utilization,
            "what_if": what_if_view(result["what_if"]) if "what_if" in result else None,
            "busiest": busiest_sentence(result["busiest_resource"]) if "busiest_resource" in result else None,
            "traffic": traffic_plot(traffic, "Traffic matrix", bool(result["shortcuts"])) if traffic else None,
            "links": links,
            "link_plot": _links(links) if links else None,
        }
    )


def _stack(axes: Axes, edges: Any, shares: dict[str, Any]) -> None:
    busy = np.array(shares["busy"], float)
    for top, colour in ((np.ones(len(busy)), PALE), (busy + shares["overhead"], ORANGE), (busy, BLUE)):
        axes.stairs(top, edges, fill=True, color=colour, linewidth=0)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1))
    as_percent(axes)


def _over_time(observed: dict[str, Any], result: dict[str, Any]) -> Plot:
    unit, scale = time_unit(observed["span_s"])
    edges = np.linspace(0, observed["span_s"] / scale, len(observed["busy"]) + 1)
    pes, cores = len(observed["pes"]), result["cores"]
    who = f"A sample of {pes:,} of the {cores:,} PEs" if pes < cores else "Every PE"
    when = "the start of one simulated segment, until its log was full" if observed["cut"] else "one simulated segment"
    shortened = " Iterations that a shortcut leaves out are not drawn." if result["shortcuts"] else ""
    return plot(
        "Over time",
        lambda axes: _stack(axes, edges, observed),
        x=f"simulated time ({unit})",
        y="share of PEs",
        legend=SHARES,
        caption=f"{who}, over {when}.{shortened}",
    )


def _across_pes(observed: dict[str, Any]) -> Plot:
    edges = observed["edges"]
    size = max(last - first for first, last in pairwise(edges))
    extremes = ("least", "most") if size > 1 else ()
    blocks = f", as means over blocks of {size:,}" if size > 1 else ""
    middles = [(first + last - 1) / 2 for first, last in pairwise(edges)]

    def draw(axes: Axes) -> None:
        _stack(axes, np.array(edges) - 0.5, observed)
        for extreme in extremes:
            axes.plot(middles, observed[extreme], "o", color=INK, markersize=1.2)
        whole_numbers(axes)

    return plot(
        "Across PEs",
        draw,
        x="PE",
        y="share of time",
        legend=[*SHARES, ("least and most busy PE of each block", INK)] if extremes else SHARES,
        caption=f"Every PE over all the timed steps{blocks}. "
        f"PE {observed['busiest_pe']:,} is the busiest, at {percent(max(observed['most']))}, "
        f"and PE {observed['idlest_pe']:,} the least busy, at {percent(min(observed['least']))}.",
    )


def _links(observed: dict[str, Any]) -> Plot:
    def draw(axes: Axes) -> None:
        axes.fill_between(observed["ranks"], observed["shares"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(observed["ranks"], observed["shares"], color=BLUE, marker="o" if observed["used"] < 30 else "")
        whole_numbers(axes)
        if observed["used"] >= 30:
            fit_scale(axes, "x", observed["ranks"])
        axes.set_ylim(0, 1.1 * max(observed["shares"]) or 1)
        as_percent(axes)

    return plot(
        "All links in use",
        draw,
        x="links, busiest first",
        y="time carrying data",
        caption=f"{count(observed['used'], 'link')} in use, for {percent(observed['mean'])} of the time in the mean.",
    )
