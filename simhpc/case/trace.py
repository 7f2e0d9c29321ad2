"""A GOAL file, a SimGrid trace or a recording as a workload. See docs/reference/traces.md."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from simhpc.checking import Description, checked
from simhpc.errors import InputError
from simhpc.formats.traces import read_trace, trace_format
from simhpc.program.trace import FLOPS, Trace
from simhpc.runtime.job import Job
from simhpc.runtime.mpi.replay import run_trace
from simhpc.runtime.mpi.replay.matching import wildcard_receives
from simhpc.runtime.profile import Profile
from simhpc.text import count

# By its path and digest, so that checking a case and running it need not both parse the trace.
_last_read: dict[tuple[str, str], Trace] = {}
KEPT_OPERATIONS = 1_000_000  # A longer trace is read again for each run, which leaves its memory to the engine.


class TraceFile(Description):
    """Where a trace is, and what it was when it was first read."""

    path: str
    sha256: str
    ranks: int
    has_flops: bool
    is_recording: bool = False


def _host_speed(value: Any) -> Any:
    """A speed may be written as for SimGrid, such as 2.5Gf."""
    if isinstance(value, str) and (found := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d{1,2})?) ?([kMGT]?)f", value.strip())):
        return float(found[1]) * {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}[found[2]]
    return value


class Settings(Description):
    flop_rate: Annotated[float, BeforeValidator(_host_speed), Field(ge=1, le=1e30)] | Literal["auto", "peak"] = Field(
        "auto", description="Flops of a SimGrid trace that a rank does in a second; auto is the speed of the recording"
    )
    receives: Literal["arrival", "wait"] = Field(
        description="When a receive takes its core time: as its message arrives, or in the wait for it"
    )
    caches: Literal["cold", "warm"] = Field(
        description="Whether work pushes MPI and its buffers out of the caches between messages"
    )
    source: Any = Field(exclude=True)


def _read(path: Path) -> tuple[Trace, str]:
    _last_read.clear()
    trace, digest = read_trace(path)
    _last_read[os.path.abspath(path), digest] = trace
    return trace, digest


def load_trace(path: Path) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The values and the notes of the workload that replays this file."""
    trace, digest = _read(path)
    kind = trace_format(path)
    source = TraceFile(
        path=os.path.abspath(path),
        sha256=digest,
        ranks=trace.ranks,
        has_flops=kind in ("simgrid", "index"),
        is_recording=kind == "recording",
    )
    wildcards = int(wildcard_receives(trace.operations).sum())
    note = (
        f"note: receives with a wildcard ({wildcards:,}) take messages in the order that they have without contention"
    )
    values = {
        "source": source.model_dump(),
        "receives": "wait" if trace.waits_receive else "arrival",
        "caches": "cold" if trace.cold else "warm",
    }
    return values, (*trace.notes, note) if wildcards else tuple(trace.notes)


def configure(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    if "source" in overrides:
        raise InputError("--set source: the trace is the workload itself; name it after the verb")
    return checked(Settings, {**values, **overrides}, "--set")


def resolve(settings: Settings, pes: int) -> Settings:
    source = checked(TraceFile, settings.source if isinstance(settings.source, dict) else {}, "the trace", "source.")
    name = Path(source.path).name
    if pes != source.ranks:
        ranks = count(source.ranks, "rank")
        other = ", or make a workload for any number with `simhpc skeleton`" if source.is_recording else ""
        raise InputError(f"--cores {pes}: {name} is a trace of {ranks}; give --cores {source.ranks}{other}")
    if settings.flop_rate != "auto" and source.is_recording:
        raise InputError(f"{name} is a recording, which gives work in seconds; set seconds_scale, and not flop_rate")
    if settings.flop_rate != "auto" and not source.has_flops:
        raise InputError(f"{name} is in GOAL, which gives work in nanoseconds; leave out flop_rate")
    return settings


def replay(job: Job, settings: Settings) -> Profile:
    return run_trace(job, _trace_for(job, settings))


def _trace_for(job: Job, settings: Settings) -> Trace:
    source = TraceFile.model_validate(settings.source)
    if not os.path.exists(source.path):
        raise InputError(f"the trace {source.path} is not there; put it back, or give rerun its path with --workload")
    if not (trace := _last_read.get((source.path, source.sha256))):
        job.progress("reading the trace", 0.0)
        trace, digest = _read(Path(source.path))
        if digest != source.sha256:
            raise InputError(f"{source.path} has changed; restore it, or give rerun the new one with --workload")
    if len(trace.operations) > KEPT_OPERATIONS:
        _last_read.clear()
    rate = trace.flop_rate if settings.flop_rate == "auto" else settings.flop_rate
    if rate is None and trace.operations["amount"][trace.operations["kind"] == FLOPS].any():
        raise InputError(
            f"{Path(source.path).name} gives work in flops, and not the speed that they were recorded at; give its "
            "smpi/host-speed, such as --set flop_rate=1Gf, or flop_rate=peak to run them at the core's peak"
        )
    return replace(trace, flop_rate=rate, waits_receive=settings.receives == "wait", cold=settings.caches == "cold")
