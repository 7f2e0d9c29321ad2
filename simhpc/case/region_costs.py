"""The setting `region_costs`, which multiplies the work of single regions. See docs/reference/profiles.md."""

import re
from collections.abc import Mapping
from typing import Any

from simhpc.errors import InputError

LOWEST, HIGHEST = 1e-9, 1e9
_FACTOR = re.compile(r"[:=] ?(\d{1,20}(?:\.\d{0,20})?(?:e[-+]?\d{1,3})?|\.\d{1,20})(?:[,;\s]+|$)", re.I)


def parse_costs(given: object) -> dict[str, float]:
    """From a table of a TOML file, or a text such as "solve:1.2,pack:0.8"."""
    if isinstance(given, Mapping):
        costs = dict(given)
    else:
        *parts, rest = _FACTOR.split(str(given).strip())
        if rest:
            raise InputError(f"region_costs is {str(given)[:60]!r}; write it as REGION:FACTOR,REGION:FACTOR")
        costs = {name.strip(): float(factor) for name, factor in zip(parts[::2], parts[1::2], strict=True)}
    for name, factor in costs.items():
        if not (isinstance(factor, int | float) and LOWEST <= factor <= HIGHEST):
            raise InputError(f"region_costs: {name} is {factor!r:.40}; give a factor from {LOWEST:g} to {HIGHEST:g}")
    return costs


def costs_text(given: object) -> str:
    return ",".join(f"{name}:{factor:.12g}" for name, factor in parse_costs(given).items())


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Settings with others on top. A region keeps its cost unless those name it too."""
    settings = {**under, **over}
    if "region_costs" in under and "region_costs" in over:
        settings["region_costs"] = parse_costs(under["region_costs"]) | parse_costs(over["region_costs"])
    return settings
