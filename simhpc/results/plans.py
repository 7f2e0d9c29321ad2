"""The result of `predict` in sentences and tables, made from its JSON for both the terminal and the page."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from simhpc.results import namd
from simhpc.text import MISSING, count, duration, figure, pairs, rounded

Json = dict[str, Any]
Table = list[dict[str, str]]  # rows, each with its cells by their headings

QUANTITIES = {"time_s": "time", "step_s": "time of a step", "total_s": "total time"}
NAMED_SOURCES = 3


@dataclass(frozen=True)
class Plan:
    """One series of the result."""

    result: Json
    series: Json

    @property
    def unit(self) -> str:
        return "node" if self.result["in_nodes"] else "core"

    @property
    def in_ns(self) -> bool:
        """Whether its figures are NAMD's ns/day, rather than times."""
        return bool(self.series["timestep"])

    @property
    def rows(self) -> list[Json]:
        own = (row for row in self.result["predictions"] if row["series"] == self.series["name"])
        return sorted(own, key=self.size)

    @property
    def tuned(self) -> list[Json]:
        return [row["tuned"] for row in self.rows if "tuned" in row]

    @property
    def runs(self) -> list[Json]:
        own = (run for run in self.result["runs"] if run["series"] == self.series["measured"])
        return sorted(own, key=lambda run: run["cores"])

    @property
    def choice(self) -> Json | None:
        """The row that is recommended."""
        return next((row for row in self.tuned or self.rows if self.size(row) == self.series["recommended"]), None)

    @property
    def compares_sizes(self) -> bool:
        return self.size(self.rows[-1]) > self.series["reference"]

    @property
    def advises(self) -> bool:
        """Whether there is a size to recommend. Who asks for the time of one job of another program wants only that."""
        return self.compares_sizes and (self.in_ns or len(self.rows) > 1)

    def size(self, row: Json) -> int:
        return row[f"{self.unit}s"]

    def speed(self, row: Json) -> str:
        return f"{figure(row['ns_per_day'])} ns/day" if self.in_ns else duration(row["value"])

    def interval(self, row: Json) -> str:
        if self.in_ns:
            return f"{figure(row['ns_per_day_low'])} to {figure(row['ns_per_day_high'])}"
        return f"{duration(row['low'])} to {duration(row['high'])}"

    @property
    def recommendation(self) -> str:
        row = self.choice or (self.tuned or self.rows)[0]
        size, name = count(self.size(row), self.unit), self.series["name"]
        speed = f"{'runs at' if self.in_ns else 'takes'} {self.speed(row)}{' when tuned' if self.tuned else ''}"
        figures = f"{speed} (90% interval {self.interval(row)})"
        if self.size(row) > self.series["reference"]:
            figures += f", at {row['efficiency']:.0%} parallel efficiency"
        if self.in_ns:
            figures += f", for {rounded(row['node_hours_per_us'])} node-hours a microsecond"
        if not self.compares_sizes:
            return f"On {size}, {name} {figures}."
        if not self.choice:
            return (
                f"No size is {self.result['efficiency']:.0%} efficient, so ask for less. On {size}, {name} {figures}."
            )
        return f"Ask for {size}. {name} then {figures}."

    @property
    def rule(self) -> str:
        """How the size was chosen."""
        if not self.compares_sizes:
            return f"Give larger counts of {self.unit}s too, to see how far the job scales."
        reference = count(self.series["reference"], self.unit)
        rule = f"Parallel efficiency is the speed-up over {reference}, divided by the growth in {self.unit}s."
        if not self.advises:
            return rule
        rule += f" The fastest size with at least {self.result['efficiency']:.0%} is recommended."
        if self.series["recommended"] == self.size(self.rows[-1]):
            rule += " That is the largest that was asked for, so a larger one may do too."
        return rule

    @property
    def anchor(self) -> str:
        """What the prediction rests on."""
        runs = self.runs
        sources = list(dict.fromkeys(run["source"] for run in runs if run["source"]))
        more = f" and {len(sources) - NAMED_SOURCES} more" if sources[NAMED_SOURCES:] else ""
        origin = f", from {', '.join(sources[:NAMED_SOURCES])}{more}" if sources else ""
        first, last = runs[0], runs[-1]
        workers = "PE" if last.get("build") else "rank"
        where = f"{count(last['cores'], workers)} on {count(last['nodes'], 'node')}"
        if len(runs) == 1:
            what = f"{self.speed(last) if self.in_ns else duration(last['measured'])} with {where}"
        else:
            what = f"the largest has {where}" if first["cores"] < last["cores"] else f"all have {where}"
        other = "" if self.series["same_problem"] else f" What was measured is {self.series['measured']}."
        return f"This prediction is anchored on {count(len(runs), 'measured run')}{origin}: {what}.{other}"

    def _size_cells(self, row: Json) -> dict[str, str]:
        cells = {"nodes": f"{row['nodes']:,}", "PEs" if row.get("build") else "cores": f"{row['cores']:,}"}
        return cells | ({"build": row["build"], "ppn": str(row["ppn"] or MISSING)} if row.get("build") else {})

    def _figure_cells(self, row: Json) -> dict[str, str]:
        if self.in_ns:
            first, cost = {"ns/day": figure(row["ns_per_day"])}, {"node-hours/µs": rounded(row["node_hours_per_us"])}
        else:
            first, cost = {f"predicted {QUANTITIES[self.result['quantity']]}": duration(row["value"])}, {}
        return first | {"90% interval": self.interval(row), "efficiency": f"{row['efficiency']:.0%}"} | cost

    def table(self) -> Table:
        table = []
        for row in self.rows:
            cells = self._size_cells(row) | self._figure_cells(row)
            if self.in_ns:
                cells["step"] = duration(row["value"])
            else:
                cells["before anchoring" if self.result.get("fitted") else "before calibrating"] = duration(
                    row["simulated"]
                )
                if any((other["fit"] or 0) > 0 for other in self.rows):
                    cells["fit"] = duration(row["fit"]) if (row["fit"] or 0) > 0 else ""
            table.append(cells)
        return table

    def tuned_table(self) -> Table:
        return [self._tuned_cells(row["tuned"], row) for row in self.rows if "tuned" in row]

    def other_builds_table(self) -> Table:
        rows = (row for row in self.rows if "tuned" in row)
        return [self._tuned_cells(other, row) for row in rows for other in row["tuned"]["other_builds"]]

    def _tuned_cells(self, tuned: Json, untuned: Json) -> dict[str, str]:
        points = namd.worded(tuned["points"]) if tuned.get("keywords") is not None else tuned["points"]
        settings = {name: str(value) for name, value in points.items() if name != "ppn"}
        gain = {"gain": f"{round(untuned['value'] / tuned['value'] - 1, 2) + 0:+.0%}"}
        return self._size_cells(tuned) | settings | self._figure_cells(tuned) | gain

    @property
    def launches(self) -> list[Json]:
        """One row of each layout in the tables that needs flags. They are the same on any number of nodes."""
        rows = [*self.rows, *self.tuned, *(other for row in self.tuned for other in row["other_builds"])]
        return sorted({row["flags"]: row for row in rows if row.get("flags")}.values(), key=lambda row: row["ppn"])

    def runs_table(self) -> Table:
        table = []
        for run in self.runs:
            cells = self._size_cells(run) | ({"ns/day": figure(run["ns_per_day"])} if self.in_ns else {})
            cells |= {"measured": duration(run["measured"]), "cold": duration(run["simulated"])}
            error = f"{run['calibrated'] / run['measured'] - 1:+z.1%}"
            table.append(cells | {"calibrated": duration(run["calibrated"]), "error": error})
        return table


def plans(result: Json) -> list[Plan]:
    return [Plan(result, series) for series in result["series"]]


def settings_text(tuned: Json) -> str:
    """The tuned settings that are no flags of the launch."""
    if tuned.get("keywords") is not None:
        return namd.keyword_text(tuned["keywords"])
    return pairs({name: value for name, value in tuned["points"].items() if name != "ppn"})


def factor_sentences(result: Json) -> list[str]:
    return [
        f"{PurePath(row['workload']).name} on {row['machine']}, from {count(row['runs'], 'run')}: work takes "
        f"{row['work']:.2f} times as long as simulated, and messages and waiting {row['rest']:.2f} times."
        for row in result["factors"]
    ]


def predict_verdict(result: Json) -> str:
    """NAMD's users want a size. Otherwise it is the prediction for the largest job, of the slowest series."""
    first, *others = plans(result)
    if first.in_ns and not others:
        return first.recommendation
    size = max(map(first.size, result["predictions"]))
    largest = [row for row in result["predictions"] if first.size(row) == size]
    if all(plan.in_ns for plan in (first, *others)):
        row = max((row.get("tuned", row) for row in largest), key=lambda row: row["ns_per_day"])
        return (
            f"On {count(size, first.unit)}, the fastest of {len(largest)} series is {row['series']}, "
            f"at {first.speed(row)} (90% interval {first.interval(row)})."
        )
    row = max(largest, key=lambda row: row["value"])
    answer = (
        f"On {count(size, first.unit)}, the predicted {QUANTITIES[result['quantity']]} of {row['series']} is "
        f"{duration(row['value'])}, with a 90% interval of {duration(row['low'])} to {duration(row['high'])}."
    )
    return answer if len(largest) == 1 else f"{answer} It is the slowest of {len(largest)} series."
