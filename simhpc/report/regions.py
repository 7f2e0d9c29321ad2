"""The part of a page that shows measured and simulated times by region."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simhpc.report.plots import BLUE, GREY, ORANGE, Plot, as_percent, fit_scale, plot
from simhpc.results import regions
from simhpc.results.regions import Json

MOST_TABLES = 100


def view(result: Json) -> dict[str, Any]:
    """The largest run comes first, and is open."""
    profiles = result.get("profiles", [])
    with_mpi = [profile for profile in profiles if any(each["mpi"] for each in profile["regions"])]
    return {
        "fitted": [
            (each["for"], regions.fitted_rows(each), regions.fitted_flags(each)) for each in result.get("fitted", [])
        ],
        "sentences": regions.region_sentences(profiles),
        "plots": ([_all_runs(profiles)] if profiles else []) + ([_shares(with_mpi)] if with_mpi else []),
        "runs": [_run(profile) for profile in profiles[::-1][:MOST_TABLES]],
        "more": max(len(profiles) - MOST_TABLES, 0),
    }


def _run(profile: Json) -> dict[str, Any]:
    rows = regions.region_rows(profile)
    longest = max(max(each["measured_s"], each["simulated_s"]) for each in profile["regions"])
    bars = {
        regions.short_name(each["name"]): (each["measured_s"] / longest, each["simulated_s"] / longest)
        for each in profile["regions"]
    }
    return {"title": regions.profile_title(profile), "rows": rows, "bars": bars}


def _all_runs(profiles: Sequence[Json]) -> Plot:
    points = [(each["measured_s"], each["simulated_s"], each["mpi"]) for each in _notable(profiles)]
    points = [point for point in points if point[0] and point[1]]

    def draw(axes: Axes) -> None:
        for which in "xy":
            fit_scale(axes, which, [seconds for point in points for seconds in point[:2]])
        axes.plot(axes.get_xlim(), axes.get_xlim(), color=GREY, linewidth=1)
        for is_mpi, colour in (False, BLUE), (True, ORANGE):
            own = np.reshape([point[:2] for point in points if point[2] == is_mpi], (-1, 2))
            axes.plot(*own.T, "o", color=colour, markersize=4.5)

    legend = [("the program's regions", BLUE), ("MPI's calls", ORANGE)]
    caption = "Each point is a region of one run. Those that only one side has are in the tables."
    return plot(
        "Regions, simulated against measured", draw, x="measured (s)", y="simulated (s)", legend=legend, caption=caption
    )


def _notable(profiles: Sequence[Json]) -> list[Json]:
    return [each for profile in profiles for each in profile["regions"] if regions.is_notable(each, profile)]


def _shares(profiles: Sequence[Json]) -> Plot:
    sides = ("measured_s", ORANGE, "D", 7), ("simulated_s", BLUE, "o", 4)

    def draw(axes: Axes) -> None:
        cores = [profile["cores"] for profile in profiles]
        for side, colour, marker, size in sides:
            shares = [sum(each[side] for each in own["regions"] if each["mpi"]) / own[side] for own in profiles]
            axes.plot(cores, shares, marker, color=colour, markersize=size)
        fit_scale(axes, "x", cores, base=2)
        axes.set_ylim(0, 1.1 * axes.dataLim.y1 or 1)
        as_percent(axes)

    legend = [("measured", ORANGE), ("simulated", BLUE)]
    return plot("Time in MPI", draw, x="ranks", y="share of the run", legend=legend)
