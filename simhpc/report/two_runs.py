"""The page that shows what differs between two runs, A and B."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from simhpc.machine.description import PREFIX
from simhpc.report.plots import BLUE, GREY, RED, SHARES, Plot, plot
from simhpc.report.run import case_view
from simhpc.report.traffic import traffic_plot
from simhpc.results.documents import digest
from simhpc.results.explanation import NO_LOSS, STATES
from simhpc.results.folders import ResultRecord
from simhpc.results.verdicts import busiest_sentence
from simhpc.results.what_if import effect_of
from simhpc.text import MISSING, duration, figure, number, percent, printable, setting, time_unit

MOST_FUNCTIONS = 30
TRIFLE = 0.001  # of the timed steps; a function that changes by less is left out
DRAWN_FUNCTIONS = 8
NAME_WIDTH = 20


class ComparedRun(NamedTuple):
    """All that the page takes from a record, so that damage is found while its file is known."""

    name: str
    title: str
    basis: list[str]
    inputs: dict[str, str]
    machine: dict[str, str]
    figures: dict[str, float]
    error: float  # of the shortcuts, as a share
    step_parts: list[float]  # seconds, as in `SHARES`
    functions: dict[str, float]  # seconds of a mean PE
    busiest: str
    findings: dict[str, str]
    traffic: Plot | None
    # Of an MPI program
    waiting: dict[str, float]  # seconds a step, by wait state
    losses: list[str]


FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "step_ms": ("A step", lambda ms: duration(ms / 1e3)),
    "ns_per_day": ("ns/day", figure),
    "time_s": ("The timed steps", duration),
    "total_s": ("In all, with set-up", duration),
    "core_seconds": ("Core-seconds", number),
    "utilization": ("Busy", percent),
    "overhead": ("Overhead", percent),
    "idle": ("Idle", percent),
}


def compared_run(record: ResultRecord, letter: str, name: str) -> ComparedRun:
    result, stored, case = record.result, record.inputs, case_view(record)
    inputs = {
        "workload": PurePath(result["workload"]).name,
        "hash of the workload": (stored["sha256"] or "")[:12],
        "hash of its modules and data": (stored.get("imports") or "")[:12],
        "hash of the map file": digest(stored["map_text"])[:12] if stored.get("map_text") else "",
        **{key: setting(result[key]) for key in ("machine", "cores", "nodes", "steps")},
        **{key: setting(stored[key]) for key in ("seed", "engine", "shortcuts")},
        "simhpc": record.version,
        **{key: value for key, value in case["settings"].items() if not key.startswith(PREFIX)},
    }
    if "mapping" in inputs:
        inputs["mapping"] = PurePath(inputs["mapping"]).name
    traffic, step_s = (record.observations or {}).get("traffic"), result["step_ms"] / 1e3
    if not (step_s > 0 and result["time_s"] > 0):
        raise ValueError
    return ComparedRun(
        name,
        case["title"],
        case["basis"],
        {key: value for key, value in inputs.items() if value},
        {key: value for key, value in case["machine"].items() if key not in ("name", "description")},
        {key: float(result[key]) for key in FIGURES if key in result},
        float(result.get("shortcut_error", {}).get("time_s", 0.0)),
        [step_s * result[key] for key in ("utilization", "overhead", "idle")],
        {str(row["name"]): row["exclusive_s"] / result["cores"] for row in result["functions"]},
        busiest_sentence(result["busiest_resource"]) if "busiest_resource" in result else "",
        {found["name"]: found["text"] for found in result["diagnosis"]["conditions"]},
        traffic_plot(traffic, f"Run {letter}", bool(result["shortcuts"])) if traffic else None,
        {name: step_s * result["waiting"][state] for state, name in STATES.items() if "waiting" in result},
        [str(loss["text"]) for loss in result.get("losses", [])],
    )


def view(a: ComparedRun, b: ComparedRun) -> dict[str, Any]:
    changes = {name: b.functions.get(name, 0) - a.functions.get(name, 0) for name in a.functions | b.functions}
    least = TRIFLE * min(a.figures["time_s"], b.figures["time_s"])
    changed = sorted((name for name in changes if abs(changes[name]) > least), key=lambda name: -abs(changes[name]))
    return {
        "title": f"{a.name} and {b.name}",
        "answer": _answer(a, b),
        "runs": {"A": a, "B": b},
        "basis": list(dict.fromkeys([*a.basis, *b.basis])),
        "inputs": _differing(a.inputs, b.inputs),
        "machine": _differing(a.machine, b.machine),
        "figures": [
            (label, spell(a.figures[key]), spell(b.figures[key]), _ratio(a.figures[key], b.figures[key]))
            for key, (label, spell) in FIGURES.items()
            if key in a.figures and key in b.figures
        ],
        "plots": [_step_plot(a, b), *([_function_plot(changed[:DRAWN_FUNCTIONS], changes)] if changed else [])],
        "functions": [
            (name, _function_time(a, name), _function_time(b, name), _signed(changes[name]))
            for name in changed[:MOST_FUNCTIONS]
        ],
        "waiting": [
            (name, duration(seconds), duration(b.waiting[name]), _signed(b.waiting[name] - seconds))
            for name, seconds in a.waiting.items()
            if name in b.waiting and (seconds or b.waiting[name])
        ],
        "only": {
            letter: [text for name, text in run.findings.items() if name not in other.findings]
            for letter, run, other in (("A", a, b), ("B", b, a))
        },
        "no_loss": NO_LOSS,
        "traffic": [run.traffic for run in (a, b) if run.traffic],
    }


def _answer(a: ComparedRun, b: ComparedRun) -> str:
    """Steps are compared, as the runs may have timed different numbers of them."""
    before, after = a.figures["step_ms"] / 1e3, b.figures["step_ms"] / 1e3
    speedup = before / after
    times = f"A step takes {duration(before)} in {a.name} and {duration(after)} in {b.name}"
    effect = effect_of(speedup, speedup * (a.error + b.error))
    if effect == "none":
        return f"{times}, which is practically the same."
    if effect == "unclear":
        return f"{times}, a difference within the error of their shortcuts."
    sign = 1 if effect == "loss" else -1
    changes = [new - old for old, new in zip(a.step_parts, b.step_parts, strict=True)]
    change, (part, _) = max(zip(changes, SHARES, strict=True), key=lambda pair: sign * pair[0])
    ratio = f"{speedup:,.2f} times as fast" if effect == "gain" else f"{1 / speedup:,.2f} times as long"
    return f"{times}, which is {ratio}. The largest part of that is {part} time ({_signed(change)})."


def _differing(a: Mapping[str, str], b: Mapping[str, str]) -> list[tuple[str, str, str]]:
    rows = [(key, a.get(key, "not set"), b.get(key, "not set")) for key in {**a, **b}]
    return [row for row in rows if row[1].removesuffix(" (derived)") != row[2].removesuffix(" (derived)")]


def _function_time(run: ComparedRun, name: str) -> str:
    return duration(run.functions[name]) if name in run.functions else MISSING


def _ratio(a: float, b: float) -> str:
    return f"{b / a:,.2f}" if a > 1e-12 else MISSING


def _signed(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{duration(abs(seconds))}"


def _name_the_bars(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)))
    axes.yaxis.set_major_formatter(lambda place, _: names[round(place)])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")


def _step_plot(a: ComparedRun, b: ComparedRun) -> Plot:
    parts = np.array([a.step_parts, b.step_parts])
    unit, scale = time_unit(parts.sum(axis=1).max())

    def draw(axes: Axes) -> None:
        for part, (_, colour) in enumerate(SHARES):
            axes.barh([0, 1], parts[:, part] / scale, 0.6, left=parts[:, :part].sum(axis=1) / scale, color=colour)
        _name_the_bars(axes, "AB")

    return plot("A step of a mean PE", draw, x=f"time ({unit})", y="", legend=SHARES)


def _function_plot(names: list[str], changes: Mapping[str, float]) -> Plot:
    unit, scale = time_unit(abs(changes[names[0]]))
    shown = [name if len(name) <= NAME_WIDTH else f"…{name[1 - NAME_WIDTH :]}" for name in map(printable, names)]

    def draw(axes: Axes) -> None:
        axes.set_position((0.33, 0.16, 0.63, 0.82))
        for place, name in enumerate(names):
            axes.barh(place, changes[name] / scale, 0.7, color=RED if changes[name] > 0 else BLUE)
        axes.axvline(0, color=GREY, linewidth=0.8)
        _name_the_bars(axes, shown)

    return plot(
        "The functions that change most",
        draw,
        x=f"B minus A, over the whole run ({unit})",
        y="",
        legend=[("shorter in B", BLUE), ("longer in B", RED)],
    )
