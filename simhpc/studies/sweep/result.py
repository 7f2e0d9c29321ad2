"""What a sweep measured."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.formats.sweep import RUN
from simhpc.machine.description import PREFIX
from simhpc.notebook import notebook_view
from simhpc.results import namd
from simhpc.results.checkpoint import code_version
from simhpc.studies.sweep.plan import SweepPlan
from simhpc.studies.sweep.point import Rows
from simhpc.text import count, duration, figure, number, pairs

FORMAT = 1
TIMES = {"run_time": "time_s", "step_time": "step_s", "total_time": "total_s"}
SHOWN = 60  # points
NAMED_POINTS = 3  # of one cause of failure


@dataclass(frozen=True)
class SweepResult:
    plan: SweepPlan
    measured: dict[int, Rows]  # by the point's index in the plan
    errors: dict[int, str]
    resumed: int  # points that an earlier run had finished
    out: Path | None  # the table, if it was written
    kept_in: Path | None  # the finished points, if the sweep is unfinished
    notes: list[str]

    def __repr__(self) -> str:
        return f"<SweepResult: {self.verdict}>"

    def _repr_html_(self) -> str:
        headers, rows = self.overview()
        notes = [f"{self.plan.workload} on {self.plan.machine}. Speed-up is over {self.baseline}."]
        if more := len(self.plan.points) - len(rows):
            notes.append(f"`times` has {count(more, 'more point')}.")
        notes += filter(None, [self.plan.calibration["note"], *self.warnings])
        return notebook_view(self.verdict, table=(headers, rows), notes=[note.replace("`", "") for note in notes])

    def overview(self) -> tuple[list[str], list[list[Any]]]:
        """Headers, and a row for each of the first points, as a reader wants them."""
        plan, varied = self.plan, self.plan.varied
        # Where ranks don't say how large a job is, nodes and cost do.
        placed = plan.in_nodes or not plan.axes.keys().isdisjoint({"threads_per_rank", "ppn"})
        is_namd = any(point.timestep for point in plan.points)
        columns = ["PEs", "time", "step", "ns/day", "speed-up"] if is_namd else ["ranks", "time", "step", "speed-up"]
        if placed:
            columns = ["nodes", *columns, "core-seconds"]
        columns = [*(namd.KEYWORDS.get(key, key) for key in varied), *columns]
        rows = []
        for index, point in enumerate(plan.points[:SHOWN]):
            if times := self.times_of(index):
                speedup = f"{self.speedups[index]:,.2f}" if index in self.speedups else "-"
                figures = [duration(times["time_s"]), duration(times["step_s"]), speedup]
            else:
                figures = ["failed" if index in self.errors else "-", "-", "-"]
            if is_namd:
                speed = self.ns_per_day(index)
                figures.insert(2, figure(speed) if speed else "-")
            figures = [f"{point.cores:,}", *figures]
            if placed:
                figures = [f"{point.layout['nodes']:,}", *figures, number(self.core_seconds(index))]
            rows.append([*(plan.choices[index][key] for key in varied), *figures])
        return columns, rows

    @property
    def columns(self) -> list[str]:
        """Those that name a point: `ranks`, `nodes` if it was asked for in those, and the settings."""
        return list(self.plan.labels[0])

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each finished point, call path and metric. A function's values are means per rank."""
        rows = [
            (*self.plan.labels[index].values(), *row) for index in sorted(self.measured) for row in self.measured[index]
        ]
        return pd.DataFrame(rows, columns=[*self.columns, "callpath", "metric", "value"])

    @cached_property
    def times(self) -> pd.DataFrame:
        """One row for each finished point, with `time_s`, `step_s` and `total_s`."""
        rows = [self.plan.labels[index] | self.times_of(index) for index in sorted(self.measured)]
        return pd.DataFrame(rows, columns=[*self.columns, *TIMES.values()])

    def times_of(self, index: int) -> dict[str, float]:
        rows = self.measured.get(index, [])
        return {TIMES[metric]: value for callpath, metric, value in rows if callpath == RUN and metric in TIMES}

    def core_seconds(self, index: int) -> float | None:
        """The cost of a finished point's `time_s`, on every core that has a thread of the job."""
        time = self.times_of(index).get("time_s")
        return time and time * self.plan.points[index].layout["occupied_cores"]

    def ns_per_day(self, index: int) -> float | None:
        """The speed of a finished point of NAMD."""
        step_s, timestep = self.times_of(index).get("step_s"), self.plan.points[index].timestep
        return namd.ns_per_day(step_s, timestep) if step_s and timestep else None

    @property
    def compared(self) -> list[str]:
        """The settings whose effect a speed-up shows: the machine's if any vary. With none, it compares core counts."""
        varied = self.plan.varied
        of_machine = [key for key in varied if key == "machine" or key.startswith(PREFIX)]
        return of_machine or [key for key in varied if key not in ("workload", "class")]

    @property
    def baseline(self) -> str:
        """What speed-ups are over."""
        if self.compared:
            return pairs({namd.KEYWORDS.get(key, key): self.plan.axes[key][0] for key in self.compared})
        first = self.plan.points[0]
        return count(first.layout["nodes"], "node") if self.plan.in_nodes else count(first.cores, "rank")

    @cached_property
    def speedups(self) -> dict[int, float]:
        """For each finished point, its speed-up over the first point that differs from it only in what is compared."""
        held = [key for key in self.plan.varied if key not in self.compared]
        first_times: dict[str, float | None] = {}
        speedups = {}
        for index, point in enumerate(self.plan.points):
            time = self.times_of(index).get("time_s")
            size = point.layout["nodes"] if self.plan.in_nodes else point.cores
            alike = [size if self.compared else None, *(self.plan.choices[index][key] for key in held)]
            first = first_times.setdefault(repr(alike), time)
            if first and time:
                speedups[index] = first / time
        return speedups

    @property
    def verdict(self) -> str:
        """The answer in a sentence, as the terminal gives it."""
        plan = self.plan
        if not self.complete:
            return f"{len(self.measured):,} of {count(len(plan.points), 'point')} finished."
        if len(plan.points) == 1 or not self.speedups:
            return f"{plan.workload} on {plan.names[0]} takes {duration(self.times_of(0)['time_s'])}."
        if (
            not self.compared
            and len({point.layout["nodes"] if plan.in_nodes else point.cores for point in plan.points}) == 1
        ):
            least, *_, most = sorted((self.times_of(index)["time_s"], name) for index, name in enumerate(plan.names))
            return f"The times go from {duration(least[0])} at {least[1]} to {duration(most[0])} at {most[1]}."
        best = max(self.speedups, key=self.speedups.__getitem__)
        if self.speedups[best] <= 1:
            return f"No point is faster than {self.baseline}, all else being equal."
        return (
            f"The largest speed-up over {self.baseline}, all else being equal, "
            f"is {self.speedups[best]:,.2f}, at {plan.names[best]}."
        )

    @property
    def failures(self) -> list[str]:
        """Each cause once, with the points that it stopped."""
        causes: dict[str, list[str]] = {}
        for index, message in sorted(self.errors.items()):
            causes.setdefault(message, []).append(self.plan.names[index])
        lines = []
        for message, names in causes.items():
            more = f" and {len(names) - NAMED_POINTS} more" if names[NAMED_POINTS:] else ""
            lines.append(f"failed at {'; '.join(names[:NAMED_POINTS])}{more}: {message}")
        return lines

    @property
    def warnings(self) -> list[str]:
        return self.notes + self.failures

    @property
    def complete(self) -> bool:
        return len(self.measured) == len(self.plan.points)

    def to_json(self) -> dict[str, Any]:
        def point(index: int, label: dict[str, Any]) -> dict[str, Any]:
            status = "finished" if index in self.measured else "failed" if index in self.errors else "pending"
            outcome = {"status": status, "error": self.errors.get(index), **self.times_of(index)}
            return {
                "point": label,
                **outcome,
                **self.plan.points[index].layout,
                "core_seconds": self.core_seconds(index),
                **({"ns_per_day": self.ns_per_day(index)} if self.plan.points[index].timestep else {}),
            }

        return {
            "format": FORMAT,
            "version": code_version(),
            "workload": self.plan.workload,
            "machine": self.plan.machine,
            "seed": self.plan.seed,
            "calibration": self.plan.calibration,
            "follows": self.plan.follows,
            "complete": self.complete,
            "finished": len(self.measured),
            "failed": len(self.errors),
            "resumed": self.resumed,
            "out": str(self.out) if self.out else None,
            "points": [point(index, label) for index, label in enumerate(self.plan.labels)],
            "table": self.table.to_dict("records"),
            "warnings": self.warnings,
        }
