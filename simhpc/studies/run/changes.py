"""What it takes to make each resource of a case twice as good, as settings for `--set`."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel

from simhpc.case import Case
from simhpc.errors import InputError
from simhpc.machine.description import PREFIX, Machine
from simhpc.text import setting
from simhpc.units import FASTEST, quantity_kinds, readable

FOLLOWED = 1e-4  # a value that follows another is rounded to five digits
OTHER_SEEDS = 3


class Change(BaseModel):
    resource: str
    change: str  # in words
    field: str  # the first of the settings, without "machine."
    settings: dict[str, str]
    machine: dict[str, Any] = {}  # the values that then differ, with those that follow


class Changes(BaseModel):
    """A result stores these, as its machine alone no longer says which values would follow."""

    tried: list[Change]
    notes: list[str]  # on the resources that have no change
    other_seeds: list[int]  # whose runs show how much is chance


class _Resource(NamedTuple):
    name: str
    change: str
    fields: str  # with spaces between them; times are halved, and all else is doubled


_LINK = """network.link_bandwidth network.injection_bandwidth network.duplex_bandwidth network.pio_bandwidth
    network.message_gap network.dragonfly.local_bandwidth network.dragonfly.global_bandwidth
    mpi.offload.reduce_bandwidth mpi.onload.gap"""
_LATENCY = """network.latency network.hop_latency network.far_socket_latency network.dragonfly.global_latency
    mpi.offload.hop_latency"""
_WITHIN_A_NODE = """shared_memory.copy_bandwidth shared_memory.socket_bandwidth shared_memory.interconnect_bandwidth
    shared_memory.latency shared_memory.slice_latency shared_memory.numa_latency shared_memory.socket_latency"""


def _resources(case: Case) -> list[_Resource]:
    software = "charm." if case.workload.app.charm else "mpi."
    overheads = [key for key in case.machine.values() if key.startswith(software) and key.endswith("overhead")]
    overheads += ["node.fork_join"] if case.allocation.threads_per_rank > 1 else []
    noise = "noise.duration" if case.workload.app.charm else "noise.duration mpi.noise"
    caches = case.machine.node.caches
    return [
        _Resource("core", "twice the clock", "node.clock"),
        *(_Resource(f"{level.upper()} cache", "twice the size", f"node.{level}.size") for level in caches),
        _Resource("memory bandwidth", "doubled", "node.memory.bandwidth"),
        _Resource("memory latency", "halved", "node.memory.latency"),
        _Resource("link and adapter", "twice the rates", _LINK),
        _Resource("network latency", "halved", _LATENCY),
        _Resource("copies within a node", "twice as fast", _WITHIN_A_NODE),
        _Resource("software overheads", "halved", " ".join(overheads)),
        _Resource("noise", "halved", noise),
    ]


def changes_of(case: Case, has_seconds: bool, has_balancer: bool) -> Changes:
    """`has_seconds` and `has_balancer` are as in `Job`."""
    changes, notes = [], []
    for resource in _resources(case):
        try:
            settings = _settings(case, resource.fields.split())
        except InputError as error:
            notes.append(f"Not tried: {resource.name}, which can't be twice as good on this machine ({error}).")
            continue
        if not settings:
            notes.append(f"Not tried: {resource.name}, which costs this program nothing on this machine.")
            continue
        before, after = case.machine.values(), case.changed(settings).machine.values()
        differing = {key: value for key, value in after.items() if value != before.get(key)}
        changes.append(_change(resource.name, resource.change, settings, differing))
    # All runs have the same random draws, but any change of the loads leads a balancer to other decisions.
    seeds = [case.seed ^ number for number in range(1, OTHER_SEEDS + 1)] if has_balancer else []
    return Changes(tried=[*changes, *_of_the_work(case, has_seconds)], notes=notes, other_seeds=seeds)


def _settings(case: Case, fields: list[str]) -> dict[str, str]:
    """Each field is set unless it follows an earlier one, which it doesn't where a user has stated its value."""
    values, kinds = case.machine.values(), quantity_kinds(Machine)
    settings: dict[str, str] = {}
    reached = values
    for key in fields:
        if not values.get(key) or values[key] == FASTEST:
            continue
        target = values[key] / 2 if kinds[key] == "time" else values[key] * 2
        if not math.isclose(reached[key], target, rel_tol=FOLLOWED):
            settings[PREFIX + key] = readable(Machine, {key: target})[key].replace(" ", "")
            reached = case.changed(settings).machine.values()
    return settings


def _of_the_work(case: Case, has_seconds: bool) -> Iterator[Change]:
    placement, keys = case.placement, case.workload.placement_keys
    if has_seconds and "seconds_scale" in keys:
        yield _change("work given in seconds", "halved", {"seconds_scale": setting(placement.seconds_scale / 2)}, {})
    if not placement.perfect_balance and "perfect_balance" in keys:
        yield _change("load balance", "perfect", {"perfect_balance": "true"}, {})


def _change(resource: str, words: str, settings: dict[str, str], machine: Mapping[str, Any]) -> Change:
    field = next(iter(settings)).removeprefix(PREFIX)
    return Change(resource=resource, change=words, field=field, settings=settings, machine=dict(machine))
