"""Reading the files and folders that a user gives."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from simhpc.case.measured.files import LOGS
from simhpc.errors import InputError
from simhpc.files import read_text
from simhpc.formats.benchmarks import LIMIT_MB, Benchmark, find_benchmarks, read_benchmark
from simhpc.formats.benchmarks.table import Launch
from simhpc.formats.measurements.profiled_runs import holds_profiles
from simhpc.formats.recognition import format_of, recognize
from simhpc.guard import apart
from simhpc.machine.description import Machine
from simhpc.studies.calibrate.jobs import pairs_by_distance
from simhpc.studies.calibrate.measurements import Measurements

MOST_FILES = 1000
MOST_POINTS = 20_000
# People name a file for the part of the node that its two ranks shared.
_NAMED_PART = re.compile(r"intra[-_]?(node|socket|numa|ccx|l3)", re.I)


class Output(NamedTuple):
    name: str
    benchmarks: list[Benchmark]
    within_node: bool


@dataclass
class Inputs:
    outputs: list[Output] = field(default_factory=list)
    tables: list[Path] = field(default_factory=list)  # of runs, and also profiles and the logs of NAMD and NPB
    files: set[Path] = field(default_factory=set)
    passed_over: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, paths: Sequence[Path], within_node: Sequence[Path]) -> "Inputs":
        inputs = cls()
        # A file within a node may also lie in a folder of the others, so it is read first.
        for local, path in [(True, path) for path in within_node] + [(False, path) for path in paths]:
            inputs.outputs += [Output(file.name, found, local) for file, found in inputs._benchmarks(path)]
        if sum(len(each.table) for output in inputs.outputs for each in output.benchmarks) > MOST_POINTS:
            raise InputError(f"the files have more than {MOST_POINTS:,} measurements; give fewer repeats")
        return inputs

    @property
    def lscpu(self) -> tuple[str, Benchmark] | None:
        """The output of lscpu, with the name of its file."""
        found = [(name, each) for name, benchmarks, _ in self.outputs for each in benchmarks if each.suite == "lscpu"]
        for name, other in found[1:]:
            if any(other.table[key][0] != found[0][1].table[key][0] for key in ("sockets", "cores_per_socket")):
                raise InputError(f"{found[0][0]} and {name} describe different nodes; calibrate one kind at a time")
        return found[0] if found else None

    def measurements(self, machine: Machine, options: Launch) -> Measurements:
        measured = Measurements(machine)
        for name in self.passed_over:
            measured.note(name, "left out: no benchmark output.")
        parts = {name: match[1].lower() for name, *_ in self.outputs if (match := _NAMED_PART.search(name))}
        for name, benchmarks, within_node in self.outputs:
            launch = options._replace(nodes=1) if within_node else options
            if name in parts and not any(each.launch.nodes or each.launch.cores for each in benchmarks):
                launch = _named_launch(parts[name], len(set(parts.values())) > 1, machine, options)
                where = "on cores {} and {}".format(*launch.cores) if launch.cores else "within a node"
                measured.note(name, f"taken from its name to have run {where}.")
            timed = [each for each in benchmarks if each.suite != "lscpu"]
            jobs = [
                list(job)
                for _, job in groupby(timed, lambda each: (each.suite, each.job, each.job is None and each.line))
            ]
            for job in jobs:
                measured.add_job(job, name, launch, alone=len(jobs) == 1)
        return measured

    def _benchmarks(self, path: Path) -> Iterator[tuple[Path, list[Benchmark]]]:
        if not path.is_dir():
            if self._is_new(path):
                if recognize(path, "calibrate") not in (None, "benchmark"):
                    self.tables.append(path)
                else:
                    yield path, read_benchmark(path)
            return
        files = sorted(file for file in path.glob("[!.]*") if file.is_file())
        if len(files) > MOST_FILES and self._took_profiles(path):
            return
        if len(files) > MOST_FILES:
            raise InputError(f"{path} has more than {MOST_FILES:,} files; name those with benchmark output")
        useful = any(file.resolve() in self.files for file in files)
        passed_over = []
        for file in files:
            if format_of(file, "calibrate") in LOGS:
                useful = True
                yield from self._benchmarks(file)
                continue
            try:
                with apart():  # those that are used become `files`
                    text = read_text(file, LIMIT_MB)
            except InputError:  # such as the benchmark's own executable
                text = ""
            if not (benchmarks := find_benchmarks(text, str(file))):
                passed_over.append(file.name)
            elif self._is_new(file):
                useful = True
                yield file, benchmarks
        if useful:
            self.passed_over += passed_over
        elif not self._took_profiles(path):
            recognize(path, "calibrate")
            raise InputError(
                f"{path} has no output of OSU, the Intel MPI Benchmarks, STREAM, HPC Challenge or lscpu; "
                "name the folder of one cluster's output, or a table of runs, itself"
            )

    def _took_profiles(self, folder: Path) -> bool:
        if (found := holds_profiles(folder)) and self._is_new(folder):
            self.tables.append(folder)
        return found

    def _is_new(self, file: Path) -> bool:
        new = file.resolve() not in self.files
        self.files.add(file.resolve())
        return new


def _named_launch(part: str, among_others: bool, machine: Machine, options: Launch) -> Launch:
    """Beside files for nearer cores, "intranode" means the farthest. Alone, it means no particular pair."""
    order = ["slice", "numa", "socket", "node"]
    within = order[: order.index(part) + 1 if part in order else 1]
    pairs = [pair for name, pair in pairs_by_distance(machine.node).items() if name in within]
    return options._replace(nodes=1, cores=pairs[-1] if pairs and (among_others or part != "node") else ())
