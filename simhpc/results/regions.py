"""The tables and sentences on measured and simulated regions, which the terminal and the pages share."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from simhpc.text import count, duration, number, percent, setting

Json = dict[str, Any]
Table = list[dict[str, str]]

NOTABLE = 0.005  # the share of a run from which a region gets a row of its own
MOST_NAMED = 6
LONGEST_NAME = 60
CALLS_AGREE = 0.1
CALLERS = 1.05  # a region whose inclusive time is so many times its own has other rows within it


def short_name(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


def _error(measured: float, simulated: float) -> str:
    if not measured:
        return ""
    return f"{simulated / measured - 1:+z.0%}" if simulated < 10 * measured else f"{number(simulated / measured)}×"


def _summed(name: str, regions: Sequence[Json]) -> Json:
    keys = "measured_s", "simulated_s", "cold_s"
    return {"name": name} | {key: sum(region[key] or 0 for region in regions) for key in keys}


def is_notable(region: Json, profile: Json) -> bool:
    return any(region[key] >= NOTABLE * profile[key] > 0 for key in ("measured_s", "simulated_s"))


def region_rows(profile: Json, *, every: bool = False) -> Table:
    """The regions of one run, the longest first, and then their sums."""
    regions = [region for region in profile["regions"] if region["measured_s"] or region["simulated_s"]]
    shown = [region for region in regions if every or is_notable(region, profile)]
    if slight := [region for region in regions if region not in shown]:
        shown.append(_summed(count(len(slight), "other"), slight) if slight[1:] else slight[0])
    if len(calls := [region for region in regions if region["mpi"]]) > 1:
        shown.append(_summed("All calls of MPI", calls))
    shown.append(_summed("The whole run" if profile["whole"] else "All these regions", regions))
    was_fitted, rows = any(region["cold_s"] is not None for region in regions), []
    for region in shown:
        measured, simulated = region["measured_s"], region["simulated_s"]
        row = {"region": short_name(region["name"]), "share": percent(measured / profile["measured_s"])}
        row |= {"measured": duration(measured), **({"cold": duration(region["cold_s"])} if was_fitted else {})}
        row |= {"fitted" if was_fitted else "simulated": duration(simulated), "error": _error(measured, simulated)}
        rows.append(row | _with_callees(region))
    return rows


def _with_callees(region: Json) -> dict[str, str]:
    measured, simulated = region.get("measured_inclusive_s"), region.get("simulated_inclusive_s")
    if (
        measured is None
        or simulated is None
        or simulated <= CALLERS * region["simulated_s"]
        or region["name"] == "main"
    ):
        return {}
    return {"measured, inclusive": duration(measured), "simulated, inclusive": duration(simulated)}


def profile_title(profile: Json) -> str:
    return profile["run"] + (f" (the mean of {profile['repeats']} runs)" if profile["repeats"] > 1 else "")


def misplaced(profile: Json) -> float:
    """The sum of the regions' errors, as a share of the measured time. Errors of opposite signs don't cancel in it."""
    return sum(abs(each["simulated_s"] - each["measured_s"]) for each in profile["regions"]) / profile["measured_s"]


def region_sentences(profiles: Sequence[Json]) -> list[str]:
    """What matched, what didn't and where its time went, and the largest difference."""
    if not profiles:
        return []
    return [*_matching(profiles), *_left_out(profiles), *_calls(profiles), _largest_difference(profiles)]


def _shares(profiles: Sequence[Json], side: str) -> dict[tuple[str, ...], dict[str, float]]:
    """By the rows in which they count: the unmatched names, each with its largest share of any run."""
    found: dict[str, tuple[float, tuple[str, ...]]] = {}
    for profile in profiles:
        for each in profile["unmatched"]:
            if each["side"] == side and profile[f"{side}_s"]:
                where = () if not each["counted_in"] else ("",) if each["counted_in"] == [each["name"]] else None
                whole = profile[f"{side}_s"] + (0 if each["counted_in"] else each["seconds"])
                entry = each["seconds"] / whole, tuple(each["counted_in"]) if where is None else where
                found[each["name"]] = max(found.get(each["name"], entry), entry)
    by_rows: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for name, (share, rows) in sorted(found.items(), key=lambda item: -item[1][0]):
        by_rows[rows][name] = share
    return by_rows


def _matching(profiles: Sequence[Json]) -> list[str]:
    sentences, any_notable = [], False
    for side, title in ("measured", "Only in the profiles"), ("simulated", "Only in the workload"):
        parts, slight = list[str](), list[str]()
        for rows, shares in _shares(profiles, side).items():
            named = [name for name, share in shares.items() if share >= NOTABLE][:MOST_NAMED]
            named = named if len(parts) < MOST_NAMED else []
            slight += [name for name in shares if name not in named]
            if named:
                where = "left out" if not rows else "in its own row" if rows == ("",) else f"counted in {_some(rows)}"
                parts.append(f"{', '.join(f'{short_name(name)} ({shares[name]:.1%})' for name in named)}, {where}")
        any_notable |= bool(parts)
        if slight:
            parts.append(f"{'and ' if parts else ''}with little time, {_some(slight)}")
        if parts:
            sentences.append(f"{title}: {'; '.join(parts)}.")
    if any_notable and len(sentences) == 2:
        sentences.append("If two of these are one region, pair them with --match MEASURED=SIMULATED.")
    return sentences or ["Every region that takes time is matched by name."]


def _some(names: Sequence[str]) -> str:
    shown = [short_name(name) for name in names[:MOST_NAMED]]
    return ", ".join(shown) + (f" and {len(names) - MOST_NAMED:,} more" if names[MOST_NAMED:] else "")


def _left_out(profiles: Sequence[Json]) -> list[str]:
    sentences = []
    if any(each["start_up_s"] >= NOTABLE * each["measured_s"] for each in profiles):
        longest = duration(max(each["start_up_s"] for each in profiles))
        sentences.append(f"MPI_Init and MPI_Finalize, which took up to {longest}, are left out of all times.")
    if not all(each["whole"] for each in profiles):
        sentences.append("A profile without the time of the whole run is compared only in the regions that match.")
    return sentences


def _calls(profiles: Sequence[Json]) -> list[str]:
    differing = {}
    for profile in profiles:
        for each in profile["regions"]:
            measured, simulated = each["measured_calls"], each["simulated_calls"]
            if measured and simulated and is_notable(each, profile) and abs(simulated / measured - 1) > CALLS_AGREE:
                differing[each["name"]] = f"{short_name(each['name'])} ({number(measured)}, {number(simulated)})"
    listed = ", ".join(list(differing.values())[:MOST_NAMED])
    return [f"A rank's calls differ, measured and simulated, for {listed}."] if differing else []


def _largest_difference(profiles: Sequence[Json]) -> str:
    profile, region = max(
        ((profile, region) for profile in profiles for region in profile["regions"]),
        key=lambda pair: abs(pair[1]["simulated_s"] - pair[1]["measured_s"]) / pair[0]["measured_s"],
    )
    low, high = (percent(pick(map(misplaced, profiles))) for pick in (min, max))
    return (
        f"The regions' errors add up to {low if low == high else f'{low} to {high}'} of a run. The largest is in "
        f"{short_name(region['name'])} on {count(profile['cores'], 'core')}, with {duration(region['measured_s'])} "
        f"measured and {duration(region['simulated_s'])} simulated."
    )


def fitted_rows(fitted: Json) -> Table:
    return [
        {
            "fitted": short_name(each["name"]) if each["kind"] == "setting" else f"cost of {short_name(each['name'])}",
            "was": number(each["was"]),
            "is": number(each["value"]),
            "±": f"{max(each['uncertainty'], 0.01):.0%}",
        }
        for each in fitted["values"]
    ]


def fitted_flags(fitted: Json) -> str:
    """What gives `run` the same values."""
    return " ".join(f"--set {shlex.quote(f'{key}={setting(value)}')}" for key, value in fitted["settings"].items())


def predicted_rows(predictions: Sequence[Json], heading: str) -> Table:
    """The regions of some predictions, with a column for each. `heading` is "cores" or "nodes"."""
    columns = {count(row[heading], heading[:-1]): row for row in predictions if row.get("regions")}
    shares: dict[str, float] = defaultdict(float)
    for row in columns.values():
        for region in row["regions"]:
            shares[region["name"]] = max(shares[region["name"]], region["share"])
    names = sorted((name for name, share in shares.items() if share >= NOTABLE), key=lambda name: -shares[name])
    groups = {short_name(name): {name} for name in names}
    if slight := set(shares) - set(names):
        groups[count(len(slight), "other")] = slight
    rows = []
    for label, members in groups.items():
        rows.append({"region": label})
        for column, row in columns.items():
            share = sum(region["share"] for region in row["regions"] if region["name"] in members)
            rows[-1][column] = f"{duration(share * row['value'])} ({percent(share)})"
    return rows
