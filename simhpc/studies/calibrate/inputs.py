"""A user's benchmark output as measured series, each with the placement that its file doesn't state."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from simhpc.apps.microbench import COLLECTIVES, PAIRED, RINGS
from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.benchmarks import LIMIT_MB, Benchmark, find_benchmarks, read_benchmark
from simhpc.formats.namd.log import holds_log
from simhpc.guard import apart
from simhpc.machine.description import Machine
from simhpc.machine.node import Node
from simhpc.studies.calibrate.loops import MEMCPY, STREAM_KERNELS, BenchmarkLoop, stream_rate

MOST_FILES = 1000
MOST_POINTS = 20_000
MOST_BYTES = 1 << 32
MOST_RANKS = 128  # of a collective or ring: a larger one takes minutes to fit
TABLE_SUFFIXES = (".csv", ".tsv")
LOCAL_LATENCY = 0.6e-6  # no network's ping-pong is quicker
_NOT_TWO_SIDED = re.compile(r"OSU (?!MPI )", re.I)  # one-sided calls, accelerators and other libraries


@dataclass(frozen=True)
class Series:
    source: str
    loop: BenchmarkLoop
    sizes: list[int]
    seconds: list[float]

    @property
    def points(self) -> list[tuple[BenchmarkLoop, int, float]]:
        return [(self.loop, size, seconds) for size, seconds in zip(self.sizes, self.seconds, strict=True)]


@dataclass(frozen=True)
class StreamRun:
    source: str
    threads: int
    array_bytes: float
    rates: dict[str, float]  # by kernel

    def simulated(self, node: Node, kernel: str) -> float:
        streamed = self.streamed if node.memory.write_allocate else MEMCPY
        return stream_rate(node, kernel, self.threads, self.array_bytes, streamed)

    @property
    def streamed(self) -> tuple[str, ...]:
        """The kernels whose stores bypass the cache. The compiler decides, and the ratios of the rates show it."""

        def spread(streamed: tuple[str, ...]) -> float:
            moved = []
            for kernel, rate in self.rates.items():
                _, reads = STREAM_KERNELS[kernel]
                # Any other store first fetches its line, which STREAM doesn't count.
                moved.append(rate if kernel in streamed else rate * (1 + 1 / (reads + 1)))
            return max(moved) / min(moved)

        return min([MEMCPY, (), tuple(STREAM_KERNELS)], key=spread)


@dataclass
class Inputs:
    """The measurements in a user's files, by kind, and notes on what was assumed or left out."""

    machine: Machine
    nodes: int | None = None
    ranks_per_node: int | None = None
    series: list[Series] = field(default_factory=list)
    streams: list[StreamRun] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)  # of runs, and NAMD's logs
    files: set[Path] = field(default_factory=set)
    _notes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        return [f"{listed(sources)}: {note}" for note, sources in self._notes.items()]

    def read(self, paths: Sequence[Path], within_node: Sequence[Path]) -> None:
        # A file within a node may also lie in a folder of the others, so it is read first.
        for local, path in [(True, path) for path in within_node] + [(self.nodes == 1, path) for path in paths]:
            for file, benchmarks in self._benchmarks(path):
                for benchmark in benchmarks:
                    self._add(benchmark, file.name, local, benchmarks)
        if sum(len(series.sizes) for series in self.series) + 4 * len(self.streams) > MOST_POINTS:
            raise InputError(f"the files have more than {MOST_POINTS:,} measurements; give fewer repeats")
        if not (self.series or self.streams or self.tables):
            raise InputError(
                f"nothing to calibrate on. {' '.join(self.notes)} Give the output of osu_latency or STREAM"
            )

    def _benchmarks(self, path: Path) -> Iterator[tuple[Path, list[Benchmark]]]:
        if not path.is_dir():
            if self._is_new(path):
                if path.suffix.lower() in TABLE_SUFFIXES or holds_log(path):
                    self.tables.append(path)
                else:
                    yield path, read_benchmark(path)
            return
        files = sorted(file for file in path.glob("[!.]*") if file.is_file())
        if len(files) > MOST_FILES:
            raise InputError(f"{path} has more than {MOST_FILES:,} files; name those with benchmark output")
        useful = any(file.resolve() in self.files for file in files)
        for file in files:
            with apart():
                is_log = holds_log(file)
            if is_log:
                useful = True
                yield from self._benchmarks(file)
                continue
            try:
                with apart():  # those that are used become `files`
                    text = read_text(file, LIMIT_MB)
            except InputError:  # such as the benchmark's own executable
                text = ""
            if not (benchmarks := find_benchmarks(text, str(file))):
                self._note(file.name, "left out: no benchmark output.")
            elif self._is_new(file):
                useful = True
                yield file, benchmarks
        if not useful:
            raise InputError(
                f"{path} has no output of OSU, the Intel MPI Benchmarks or STREAM; "
                "name the folder of one cluster's output, or a table of runs, itself"
            )

    def _is_new(self, file: Path) -> bool:
        new = file.resolve() not in self.files
        self.files.add(file.resolve())
        return new

    def _note(self, source: str, note: str) -> None:
        self._notes.setdefault(note, []).append(source)

    def _add(self, benchmark: Benchmark, name: str, local: bool, siblings: list[Benchmark]) -> None:
        if benchmark.kind == "stream":
            return self._add_stream(benchmark, name)
        kind = benchmark.kind.removeprefix("multi_")
        source = name if len(siblings) == 1 else f"{name} ({benchmark.kind})"
        modelled = kind in PAIRED + RINGS + COLLECTIVES and not _NOT_TWO_SIDED.match(benchmark.title)
        if not modelled or (benchmark.groups and kind != "pingpong"):
            return self._note(source, "left out: simhpc has no model of this benchmark.")
        others = [other.ranks or 0 for other in siblings if other.kind == kind and kind not in PAIRED]
        if benchmark.ranks and any(benchmark.ranks < ranks <= MOST_RANKS for ranks in others):
            return self._note(source, f"used only the largest run of at most {MOST_RANKS} ranks.")
        loop = self._placed(benchmark, kind, source, local)
        if loop.ranks > MOST_RANKS and not loop.has_closed_form:
            return self._note(source, f"left out above {MOST_RANKS} ranks, where fitting takes minutes.")
        self._check_fits(source, loop.ranks_per_node, math.ceil(loop.ranks / loop.ranks_per_node))
        sizes, seconds = benchmark.table["bytes"], _seconds(benchmark.table, loop)
        # An empty collective returns at once, and a time that was printed as 0.00 says nothing.
        usable = (seconds > 1e-10) & (seconds < 3600) & (sizes <= MOST_BYTES)
        usable &= (sizes > 0) | (kind not in COLLECTIVES) | (kind == "barrier")
        if not usable.any():
            return self._note(source, "left out: no times.")
        self.series.append(Series(source, loop, sizes[usable].tolist(), seconds[usable].tolist()))
        if kind == "pingpong" and not local and seconds[usable].min() < LOCAL_LATENCY:
            self._note(source, f"a latency below {LOCAL_LATENCY * 1e6:g} us suggests that both ranks shared a node.")

    def _placed(self, benchmark: Benchmark, kind: str, source: str, local: bool) -> BenchmarkLoop:
        per_node = self.ranks_per_node or self.machine.node.cores
        ranks = 2 * benchmark.groups if benchmark.groups else benchmark.ranks
        nodes = 1 if local else self.nodes or 2
        if kind in PAIRED or (kind in RINGS and ranks == 2):
            if ranks is None:
                ranks = max(per_node // 2 * 2, 2) if local else 2 * per_node
                self._note(source, f"taken to have {ranks} ranks; if not, give --ranks-per-node.")
            ranks = max(ranks // 2 * 2, 2)
            if (window := benchmark.window or 64) > 4096:
                raise InputError(f"{source}: a window of {window:,} messages is above the limit of 4,096")
            if local:
                return BenchmarkLoop(kind, ranks, ranks, window)
            self._note(source, "taken to be between two nodes; for ranks of one node, give --within-node FILE.")
            # More pairs than two nodes can hold were spread over further ones, each of which does the same.
            pairs = min(ranks // 2, self.ranks_per_node or ranks)
            return BenchmarkLoop(kind, 2 * pairs, pairs, window)
        if ranks is None:
            ranks = nodes * per_node
        elif local:
            per_node = ranks
        elif self.nodes and not self.ranks_per_node:
            per_node = math.ceil(ranks / self.nodes)
        ranks = max(ranks, 1)
        per_node = max(min(per_node, ranks), 1)
        stated = benchmark.ranks is not None, self.nodes is not None or local, self.ranks_per_node is not None
        if sum(stated) < 2 and ranks <= MOST_RANKS:
            where = f"{ranks} ranks, {per_node} on a node"
            self._note(source, f"taken to have {where}; if not, give --nodes and --ranks-per-node.")
        return BenchmarkLoop(kind, ranks, per_node)

    def _add_stream(self, benchmark: Benchmark, source: str) -> None:
        table = benchmark.table
        threads = (benchmark.threads or 1) * (benchmark.ranks or 1)
        if benchmark.threads is None and benchmark.ranks is None:
            self._note(source, "names no thread count, so it is taken to be a serial STREAM.")
        nodes = (self.nodes or 1) if benchmark.ranks else 1
        threads = max(threads // nodes, 1)
        self._check_fits(source, threads, 1)
        if threads > 1:
            self._note(source, f"taken to have {threads} threads spread evenly over a node's sockets.")
        rates = {row.kernel: row.bytes_per_s / nodes for row in table.itertuples() if 1e3 < row.bytes_per_s < 1e15}
        array_bytes = max(table["bytes"].max() / nodes, 8.0 * threads) if "bytes" in table else threads * 2.0**30
        if rates:
            self.streams.append(run := StreamRun(source, threads, array_bytes, rates))
            if run.streamed != MEMCPY and self.machine.node.memory.write_allocate:
                self._note(source, f"its rates suggest streaming stores in {'every' if run.streamed else 'no'} kernel.")

    def _check_fits(self, source: str, per_node: int, nodes: int) -> None:
        machine, node = self.machine, self.machine.node
        advice = f"--set machine.node.cores_per_socket={math.ceil(per_node / node.sockets)}"
        if per_node > node.cores * node.threads_per_core:
            raise InputError(
                f"{source} has {per_node} ranks or threads on a node, and {machine.name}'s has {node.cores} cores; "
                f"describe yours, as in {advice}, or give --nodes and --ranks-per-node"
            )
        if per_node > node.cores:
            self._note(source, f"{per_node} on a node share its {node.cores} cores; if yours has more, give {advice}.")
        if nodes > machine.network.nodes:
            raise InputError(f"{source} needs {nodes} nodes, and {machine.name} has {machine.network.nodes}")

    def point_to_point(self, local: bool) -> list[Series]:
        return [series for series in self.series if series.loop.has_closed_form and series.loop.local == local]


def _seconds(table: pd.DataFrame, loop: BenchmarkLoop) -> pd.Series:
    """As `BenchmarkLoop.seconds` counts them. A column that was not printed gives none."""
    missing = pd.Series(np.nan, table.index)
    if not loop.windowed:
        return table.get("time_s", missing)
    senders = loop.ranks // (2 if loop.benchmark == "bandwidth" else 1)
    return senders / table.get("messages_per_s", table.get("bytes_per_s", missing) / table["bytes"])


def listed(names: Sequence[str], most: int = 4) -> str:
    names = list(dict.fromkeys(names))
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
