"""What the values of a metric are: times, rates or something else, and in which unit."""

import re
from typing import Literal, NamedTuple

_RATE = re.compile(r"/(s|sec|day)\b|_per_(s|sec|day)\b|speed_?up|efficiency|flops|bandwidth|throughput")
_TIME = re.compile(r"time|elapsed|duration|seconds|latency|(^|_)s$")


class Metric(NamedTuple):
    kind: Literal["time", "rate", "other"]  # of a rate, more is better: its reciprocal is a cost
    unit: str  # as it is printed after a value; empty for a count, or where it isn't known


def metric_named(name: str) -> Metric:
    """What a metric's name alone tells."""
    if _RATE.search(name.lower()):
        return Metric("rate", "")
    return Metric("time", "s") if _TIME.search(name.lower()) else Metric("other", "")
