"""The answer of each kind of result in a sentence.

A verdict is made from the result's JSON, so that the terminal, a notebook and the page of a stored result all agree.
"""

from pathlib import PurePath
from typing import Any

from simhpc.results import namd
from simhpc.results.comparison import compare_verdict
from simhpc.results.fits import fit_verdict
from simhpc.results.plans import predict_verdict
from simhpc.text import count, duration, figure, job_size, number, pairs, percent

SHOWN_DERIVED = 3

Json = dict[str, Any]


def case_title(result: Json) -> str:
    """A page is sent to others, so this names no folder."""
    size = job_size(result["cores"], result.get("threads_per_rank", 1), result.get("ppn"))
    return f"{PurePath(result['workload']).name} on {size} of {result['machine']}"


def _left_out(settings: Json) -> str:
    """NAMD's setting `without` names what a file asks for and the model lacks."""
    if "pme" not in settings or settings.get("without", "none") == "none":
        return ""
    return f" This leaves out what is not modelled (without={settings['without']}), so it is not the real run's time."


def step_text(step_ms: float, settings: Json) -> str:
    """As in "2.50 ms a step", and for NAMD "2.50 ms a step (69.1 ns/day)"."""
    text, timestep = f"{duration(step_ms / 1e3)} a step", namd.timestep_of(settings)
    return f"{text} ({namd.speed(step_ms / 1e3, timestep)})" if timestep else text


def run_verdict(result: Json) -> str:
    if result["idle"] >= result["overhead"]:
        lost = f"idle for {percent(result['idle'])}"
    else:
        lost = f"in overhead for {percent(result['overhead'])}"
    who = "ranks" if result.get("threads_per_rank", 1) > 1 else "PEs" if result.get("ppn") else "cores"
    return (
        f"{case_title(result)} takes {step_text(result['step_ms'], result['settings'])}, with its {who} busy for "
        f"{percent(result['utilization'])} of the time and {lost}.{_left_out(result['settings'])}"
        f"{_beside_log(result.get('measured'))}"
    )


def _beside_log(measured: Json | None) -> str:
    if not measured:
        return ""
    figures = f"{duration(measured['step_ms'] / 1e3)} a step ({figure(measured['ns_per_day'])} ns/day)"
    nodes = f" on {count(measured['nodes'], 'node')}" if measured["nodes"] else ""
    where = f"{count(measured['cores'], 'PE')} of the {measured['build']} build{nodes}"
    if (error := measured["error"]) is None:
        return f" The log measured {figures}, with {where}."
    side = "shorter" if error < 0 else "longer"
    return f" The log measured {figures}, with {where}; the simulated step is {abs(error):.0%} {side}."


def busiest_sentence(resource: Json | None) -> str:
    if not resource:
        return "No link, adapter or socket is in use."
    return (
        f"The busiest resource is {resource['name']}, in use for {percent(resource['share'])} of the time "
        f"({resource['field']} = {resource['text']}, {resource['origin']})."
    )


def basis_sentences(result: Json) -> list[str]:
    """What a reader should know of the constants behind a result. One that 0.1.0 stored says nothing of them."""
    sentences = [result.get("calibration", {}).get("note")]
    if derived := result.get("derived"):
        shown = ", ".join(f"{value['name']} = {value['text']}" for value in derived[:SHOWN_DERIVED])
        more = f", and {len(derived) - SHOWN_DERIVED} more" if derived[SHOWN_DERIVED:] else ""
        sentences.append(f"Derived from the constants that you set: {shown}{more}.")
    return list(filter(None, sentences))


def shortcut_verdict(errors: Json) -> str:
    time, total = percent(errors["time_s"]), percent(errors["total_s"])
    return f"In all, their estimated error is {time} of the time of the steps, and {total} of the total time."


def steer_verdict(result: Json) -> str:
    first, best = result["history"][0], result["best"]
    before, after = duration(first["step_ms"] / 1e3), step_text(best["step_ms"], best["settings"])
    changed = {name: value for name, value in best["points"].items() if value != first["points"][name]}
    changes, left_out = pairs(changed), _left_out(best["settings"])
    if timestep := namd.timestep_of(best["settings"]):
        before += f" ({namd.speed(first['step_ms'] / 1e3, timestep)})"
        changes = namd.described(changed)
    title = case_title(result)
    if "ppn" in best["points"]:  # the PEs differ between trials
        title = f"{PurePath(result['workload']).name} on {count(result['nodes'], 'node')} of {result['machine']}"
    if "ppn" in changed and "build" in best and (best["build"] == "multicore" or not result["ppn"]):
        left_out = f" That needs the {best['build']} build.{left_out}"
    if not changed:
        tried = count(len(result["history"]) + len(result.get("stopped", ())), "configuration")
        return f"{title} is best left as it started, at {after}, of {tried} tried.{left_out}"
    return (
        f"With {changes}, {title} takes {after} instead of {before}, which saves {percent(result['saved'])}.{left_out}"
    )


def launch_text(configuration: Json) -> str:
    """What to ask a launcher for, as in "the SMP build, 4 processes a node, +ppn 6 +pemap ..."."""
    processes = f"{count(configuration['processes_per_node'], 'process', 'processes')} a node"
    return ", ".join(filter(None, [f"the {configuration['build']} build", processes, configuration["flags"]]))


def validate_verdict(result: Json) -> str:
    ran = [study for study in result["studies"] if not study["skipped"]]
    if not ran:
        return "Nothing was compared: every study was skipped."
    passed, skipped = sum(bool(study["passed"]) for study in ran), len(result["studies"]) - len(ran)
    tally = f"{passed} of {count(len(ran), 'study', 'studies')} passed"
    if skipped:
        tally += f", and {skipped} more {'was' if skipped == 1 else 'were'} skipped"
    spans = []
    for role in "held-out", "seen":
        if errors := [study["median_error_pct"] for study in ran if study["role"] == role]:
            low, high = f"{number(min(errors))}%", f"{number(max(errors))}%"
            spans.append(f"on {role} measurements the median error is {low if low == high else f'{low} to {high}'}")
    return f"{tally}; {', and '.join(spans) or 'calibration alone says nothing about predictions'}."


VERDICTS = {
    "run": run_verdict,
    "steer": steer_verdict,
    "fit": fit_verdict,
    "validate": validate_verdict,
    "predict": predict_verdict,
    "compare_tuners": compare_verdict,
}
