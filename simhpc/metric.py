"""What the values of a metric are: times, rates or something else, and in which unit.

All is told from the metric's name, since a tidy table holds nothing else. See docs/reference/formats.md.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

# The spellings of each unit of time, and how many of it make a second.
_TIME_UNITS = {
    "ps": ("ps", 1e12),
    "ns": ("ns nsec nsecs nanosecond nanoseconds", 1e9),
    "µs": ("us μs usec μsec usecs microsecond microseconds", 1e6),
    "ms": ("ms msec msecs millisecond milliseconds", 1e3),
    "s": ("s sec secs second seconds", 1.0),
    "min": ("min mins minute minutes", 1 / 60),
    "h": ("h hr hrs hour hours", 1 / 3600),
    "days": ("day days", 1 / 86400),
    "years": ("yr yrs year years", 1 / 31_557_600),
}
TIME_UNITS = {word: unit for unit, (words, _) in _TIME_UNITS.items() for word in words.split()}
PER_SECOND = {word: _TIME_UNITS[unit][1] for word, unit in TIME_UNITS.items()} | {"µs": 1e6}

_PREFIXES = {"k": "k", "m": "M", "g": "G", "t": "T", "p": "P"}
_SIZE_UNITS = {"bytes": "B"} | {
    letter + word: unit
    for letter, prefix in _PREFIXES.items()
    for word, unit in {"b": f"{prefix}B", "bytes": f"{prefix}B", "ib": f"{prefix.upper()}iB"}.items()
}
_RATE_UNITS = {"sypd": "years/day", "fps": "frames/s"} | {
    letter + word: prefix + unit
    for letter, prefix in _PREFIXES.items()
    for word, unit in {"flops": "flop/s", "bs": "B/s", "bps": "bit/s", "lups": "LUP/s", "teps": "TEPS"}.items()
    if letter + word not in ("pbs", "tbs")  # a batch system, and thread blocks
}
_RATE_UNITS |= {"mops": "Mop/s", "gops": "Gop/s"}
_COUNTED_UNITS = {"b": "B"} | {
    letter + word + plural: prefix + word
    for letter, prefix in _PREFIXES.items()
    for word in ("flop", "op", "bit")
    for plural in ("", "s")
}
_OTHER_UNITS = {"pct": "%", "percent": "%", "percentage": "%", "joules": "J", "kj": "kJ", "kwh": "kWh", "watts": "W"}
_ONLY_LAST = {"s": "s", "second": "s", "h": "h", "day": "days", "days": "days", "x": "×", "j": "J", "w": "W"}
_UNITS = {word: unit for word, unit in TIME_UNITS.items() if word not in (*_ONLY_LAST, "min", "ps", "year")}
_UNITS |= _SIZE_UNITS | _RATE_UNITS | _OTHER_UNITS  # "min" is left out, as it is more often the minimum

STATISTICS = ("min", "max", "avg", "average", "mean", "median", "best")
_STEPS = ("step", "timestep", "iteration", "iter", "it", "cycle", "call", "epoch")
_CHARGED = ("core", "node", "cpu", "gpu")  # as in core-hours
_TIME_WORD = re.compile(r"\w*time|elapsed|duration|wall(clock)?")
_LATENCY_WORD = re.compile(r"latency|lat|t")  # a time whose unit is often not the second
_RATE_WORD = re.compile(r"speed(up)?|eff(iciency)?|scaling|scalability|throughput|bandwidth|bw|perf(ormance)?|fom|rate")
_COST_WORD = re.compile(r"miss(es)?|error|overhead|slowdown|loss|cost")
# Quotients whose stroke was lost, as in ns_day and gb_s.
_LOST_STROKE = re.compile(
    r"\b(?:([nuμ]s) ?(day)|(days?) (ns)|([mnuμ]?s|[mu]?secs?|seconds) (step)|([kmgt]i?b|[kmgtp]f?l?op) (s|sec))\b"
)


class Metric(NamedTuple):
    kind: Literal["time", "rate", "other"]  # of a rate, more is better: its reciprocal is a cost
    unit: str  # as it is printed after a value; empty for a count, or where it isn't known


class SplitName(NamedTuple):
    words: list[str]  # those that are not part of the unit
    unit: str  # only if the name states it
    is_rate: bool = False


def in_seconds(values: Any, unit: str) -> Any:
    """Exact for whole minutes and hours too."""
    return values / PER_SECOND[unit] if PER_SECOND[unit] >= 1 else values * round(1 / PER_SECOND[unit])


def name_words(name: str) -> list[str]:
    text = unicodedata.normalize("NFKC", name[:200]).casefold()
    text = re.sub(r"[\W_]+", " ", text.replace("/", " per ").replace("%", " pct ").replace("×", " x "))
    text = re.sub(r"\b(core|node|cpu|gpu)(?=h(ou)?rs?\b)", r"\1 ", text.replace("per time step", "per timestep"))
    text = text.replace("elapsedraw", "elapsed s")  # as Slurm calls it
    return _LOST_STROKE.sub(lambda match: " per ".join(filter(None, match.groups())), text).split()


def split_name(name: str) -> SplitName:
    """Such as `time` and "ms/step" for "Time/step (ms)"."""
    words = name_words(name)
    if "per" not in words[:-1]:
        return _take_unit(words)
    at = words.index("per")
    above, below, rest = words[:at], words[at + 1], words[at + 2 :]
    top = TIME_UNITS.get(above[-1]) if above else None
    if below in TIME_UNITS:
        per = "/" + TIME_UNITS[below].replace("days", "day").replace("years", "year")
        if above and _TIME_WORD.fullmatch(above[-1]) and per == "/s" and not rest:  # SI's way: time/s
            return SplitName(above, "s")
        if above and _TIME_WORD.fullmatch(above[-1]) and per in ("/ms", "/µs") and not rest:
            return SplitName(above, per[1:])
        if top or any(map(_TIME_WORD.fullmatch, above[-1:])):
            others, unit, _ = _take_unit(above + rest) if not top else SplitName(above[:-1] + rest, top)
            # One of the two times is simulated. The clock's is in seconds to days, and longer in molecular dynamics.
            is_rate = PER_SECOND[below] <= 1 and unit not in ("", "s", "min", "h")
            return _charged(SplitName(others, unit and unit + per, is_rate))
        return _rate(above, per, rest)
    split = SplitName(above[:-1] + rest, top) if top else _take_unit(above + rest)
    if below in _STEPS and (split.unit or any(map(_TIME_WORD.fullmatch, above))):
        return _charged(split._replace(unit=f"{split.unit or 's'}/{below.replace('timestep', 'step')}"))
    return split._replace(words=[*split.words, "per", below])


def _take_unit(words: list[str]) -> SplitName:
    named = [word for word in words if word not in STATISTICS]
    last = {word: _ONLY_LAST[word] for word in named[-1:] if word in _ONLY_LAST and (named[:-1] or word == "s")}
    word = next((word for word in reversed(words) if word in _UNITS or word in last), None)
    if word is None:
        return SplitName(words, "")
    others = [other for other in words if other not in (word, "in")]
    return _charged(SplitName(others, last.get(word) or _UNITS[word], word in _RATE_UNITS))


def _charged(split: SplitName) -> SplitName:
    """Core-hours are a cost, and no duration."""
    if split.words and split.words[-1] in _CHARGED and split.unit.partition("/")[0] in ("s", "h"):
        return SplitName(split.words[:-1], f"{split.words[-1]}-{split.unit}")
    return split


def _rate(above: list[str], per: str, rest: list[str]) -> SplitName:
    """Anything in a unit of time. Words that aren't known stay in the unit, as "million" must."""
    if above and (known := (_SIZE_UNITS | _COUNTED_UNITS).get(above[-1])):
        return SplitName(above[:-1] + rest, known + per, True)
    what = [word for word in above if word not in (*STATISTICS, "in") and not _RATE_WORD.fullmatch(word)]
    return SplitName([word for word in above if word not in what] + rest, (" ".join(what) or "1") + per, True)


def unit_named(text: str) -> str:
    """The unit that this text is, such as "ms" for "msec"; empty if it is anything else."""
    words = name_words(text)
    if len(words) == 1 and words[0] in (*_ONLY_LAST, "min"):
        return _ONLY_LAST.get(words[0], "min")
    split = split_name(text)
    return "" if split.words else split.unit


def with_minutes(name: str, others: Iterable[str]) -> str:
    """The name with its last word "min" spelled out, unless a `time_max` shows that `time_min` is a minimum."""
    *stem, last = name_words(name) or [""]
    if last != "min" or split_name(name).unit or not any(map(_TIME_WORD.fullmatch, stem)):
        return name
    siblings = [[*stem, word] for word in STATISTICS if word != "min"]
    if any(name_words(other) in siblings for other in others):
        return name
    return re.sub(r"min(?=[\W_]*$)", "minutes", name, flags=re.I)


def metric_named(name: str, largest: float = 0.0) -> Metric:
    """What a metric's name tells. Its `largest` value shows whether an efficiency is in percent."""
    words, unit, is_rate = split_name(name)

    def has(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, words))

    if is_rate:
        return Metric("rate", unit)
    if unit.partition("/")[0] in PER_SECOND:
        return Metric("time", unit)
    if (has(_RATE_WORD) or unit == "×") and not has(_COST_WORD):
        if "speedup" in "".join(words):
            return Metric("rate", unit or "×")
        # Caches can make a code superlinear, but not tenfold.
        return Metric("rate", unit or ("%" if {"eff", "efficiency"} & set(words) and largest > 10 else ""))
    if not unit and (has(_TIME_WORD) or has(_LATENCY_WORD)):
        return Metric("time", "s" if has(_TIME_WORD) else "")
    return Metric("other", unit)


def metrics_of(table: Any) -> dict[str, Metric]:
    """For each metric of a tidy table."""
    largest = table.groupby("metric", sort=False)["value"].max()
    return {name: metric_named(name, value) for name, value in largest.items()}
