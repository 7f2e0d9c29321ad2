"""Findings and advice in plain sentences. The words follow a test's fields, not its name, so any tree gets them."""

from simhpc.pics.fields import MAXIMA
from simhpc.pics.metrics import Summary
from simhpc.pics.tree import Condition
from simhpc.pics.walk import Advice

# {v} is the field's value, {who} its owner, {kind} its class.
_FACTS = {
    "AVG_IdlePercentage": "PEs are idle for {v} of the time",
    "AVG_OverheadPercentage": "Scheduling and messaging overhead takes {v} of the time",
    "AVG_UtilizationPercentage": "PEs do useful work for {v} of the time",
    "AVG_OverheadShare": "Overhead is {v} of the time spent on {kind}tasks",
    "AVG_EntryMethodDuration": "The mean {kind}task lasts {v}",
    "AVG_NumInvocations": "A PE runs {v} {kind}tasks a step",
    "AVG_NumObjectsPerPE": "The number of objects per PE is {v}",
    "AVG_BytesPerMsg": "The mean message holds {v}",
    "AVG_CacheMissRate": "{v} of memory accesses miss the L1 cache",
    "AVG_ExternalBytePerPE": "A PE receives {v} a step from other nodes",
    "AVG_BusiestLinkShare": "The busiest link carries data for {v} of the time",
    "AVG_BusiestQueueShare": "Messages keep {who} in use for {v} of the time",
    "AVG_BusiestMemoryShare": "A socket's memory is in use for at least {v} of the time",
    "MAX_EntryMethodDuration": "The longest {kind}task ({who}) lasts {v}",
    "MAX_LoadPerObject": "The heaviest object ({who}) works {v} a step",
    "MAX_LoadPerPE": "The busiest PE ({who}) works {v} a step",
    "MAX_CriticalPathLength": "The critical path, which ends on {who}, takes {v} a step",
    "MAX_NumMsgRecv": "The busiest receiver ({who}) gets {v} messages a step",
    "MAX_NumMsgsPerObject": "One object ({who}) gets {v} messages a step",
    "MAX_BytesPerObject": "One object ({who}) gets {v} a step",
}
_REFERENCES = {
    "AVG_LoadPerPE": "the mean PE's work per step",
    "AVG_StepTime": "the step",
    "AVG_NumMsgRecv": "the mean PE's message count",
    "AVG_NumMsgPerActivePE": "the mean active PE's count",
    "AVG_NumMsgsPerObject": "the mean object's",
    "AVG_BytesPerObject": "the mean object's",
    "AVG_BytesMsgRecv": "all that it receives",
}
_QUEUE_OVER_WORK = "AVG_BusiestQueueShare", "SUB", "MAX_UtilizationPercentage", "GT"
_COMPARISONS = {"GT": "above", "LT": "below", "NGT": "at most", "NLT": "at least", "IS": "exactly", "NOTIS": "not"}
_REMEDIES = {  # for down, then up
    "GRAINSIZE": ("Split the {kind}work into smaller pieces", "Merge the {kind}work into fewer, larger pieces"),
    "AGGREGATION": ("Combine fewer messages", "Combine small messages"),
    "COMPRESSION": ("Compress less", "Compress messages"),
    "REPLICA": ("Keep fewer copies of shared data", "Spread the hot receiver's traffic, as by copies of its data"),
    "LDBFREQUENCY": ("Balance the load less often", "Balance the load better or more often"),
    "NODESIZE": ("Put fewer PEs on a node", "Keep more of the traffic within a node"),
    "MESSAGESIZE": ("Send large messages in smaller parts", "Send fewer, larger messages"),
}
# With one object to a PE, as in MPI, there is nothing to merge or to migrate.
_RANK_REMEDIES = {
    "UP GRAINSIZE": "Do more work between messages, as with a larger problem or fewer PEs.",
    "UP COMPRESSION": "Send fewer bytes, as by compressing messages.",
    "UP LDBFREQUENCY": "Divide the work more evenly between the PEs.",
    "Down GRAINSIZE": "Split the work into smaller pieces, which can be shared out and overlapped with messages.",
}


def _with_unit(field: str, value: float) -> str:
    """A field's value with its unit."""
    if any(word in field for word in ("Percentage", "Share", "Rate")):
        return f"{value:.1%}"
    if any(word in field for word in ("Duration", "LoadPer", "Time", "PathLength", "TuningOverhead")):
        units = [(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")]
    elif "Byte" in field:
        units = [(1e9, " GB"), (1e6, " MB"), (1e3, " kB"), (1.0, " B")]
    else:
        units = [(1.0, "")]
    scale, unit = next((pair for pair in units if abs(value) >= pair[0]), units[-1])
    return _digits(value / scale) + unit


def _digits(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _split_class(name: str, summary: Summary) -> tuple[str, str]:
    if name.endswith(("_1", "_2")):
        return name[:-2], summary.class_names[int(name[-1]) - 1] + " "
    return name, ""


def _owner(field: str, summary: Summary) -> str:
    owner_field, kind = MAXIMA[field]
    owner = summary.values.get(owner_field)
    if kind == "pe":
        return "an unknown PE" if owner is None else f"PE {owner:.0f}"
    name = summary.labels.get(field, "" if owner is None else f"{kind} {owner:.0f}")
    place = f"on PE {summary.places[field]}" if field in summary.places else ""
    return f"{name} {place}".strip() or "not named"


def describe(node: Condition, summary: Summary) -> str:
    """Why a condition holds."""
    base, kind = _split_class(node.field, summary)
    owned = node.field in MAXIMA
    template = _FACTS.get(base, node.field + (" ({who}) is {v}" if owned else " is {v}"))
    value = _with_unit(node.field, summary[node.field])
    who = _owner(node.field, summary) if owned else summary.labels.get(node.field, "one resource")
    fact = template.format(v=value, kind=kind, who=who)
    if (node.field, node.op, node.other, node.cmp) == _QUEUE_OVER_WORK and node.limit >= 0:
        working = _with_unit(node.field, summary["MAX_UtilizationPercentage"])
        return f"No PE works for more than {working} of the time, so bandwidth is the tighter limit."
    if node.other is None and node.op == "SUB":
        return f"{fact} ({_COMPARISONS[node.cmp]} {_with_unit(node.field, node.limit).replace('.0%', '%')})."
    if node.other and node.op == "DIV":
        reference = f"{_REFERENCES.get(node.other, node.other)} of {_with_unit(node.other, summary[node.other])}"
        ratio = f"{node.measure(summary):.2f}" if node.measure(summary) < 10 else _digits(node.measure(summary))
        even = (node.field, node.other) == ("MAX_LoadPerPE", "AVG_LoadPerPE") and node.cmp in ("LT", "NGT")
        ending = ", so the load is even." if even else "."
        return f"{fact}, {ratio} times {reference} ({_COMPARISONS[node.cmp]} {node.limit:g}){ending}"
    other = f" and {node.other} is {_with_unit(node.other, summary[node.other])}" if node.other else ""
    return f"{fact}{other}, so {node}."


def remedy(advice: Advice, summary: Summary) -> str:
    if summary["AVG_NumObjectsPerPE"] == 1 and str(advice) in _RANK_REMEDIES:
        return _RANK_REMEDIES[str(advice)]
    base, kind = _split_class(advice.effect, summary)
    down, up = _REMEDIES.get(base, ("Lower the points of unknown effect", "Raise the points of unknown effect"))
    return (up if advice.direction > 0 else down).format(kind=kind) + "."
