"""What whole commands cost, beside an earlier simhpc, LogGOPSim and SimGrid's SMPI.

    python benchmarks/commands.py [NAME ...] [--baseline CHECKOUT] [--loggopsim FOLDER]

A name is a verb of command_jobs.py, `compiling`, `peers`, or one of the largest runs. By default all run, but of the
largest only `stmv`. Times are CPU seconds with those of all child processes, and the least of a few tries. Memory is
the peak of the largest process.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from command_jobs import JOBS, LARGEST, PROGRAM, Job, simulating, write_inputs

TRIES, ENOUGH_S = 5, 3.0  # No further try starts once they have taken so long together.
PEER_RANKS = 4096, 32_768
# An installed package has its bytecode.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
# The call of the small job comes first and isn't timed, so the libraries are loaded as they are in a running session.
SESSION = """
import os, shutil, simhpc
from simhpc.report import write_report
if __name__ == "__main__":
    {warm_up}
    shutil.rmtree("out", ignore_errors=True)
    start = sum(os.times()[:4])
    {call}
    open("seconds", "w").write(str(sum(os.times()[:4]) - start))
"""


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float


def cost_of(command: list, folder: Path, **environment: str) -> Cost:
    shutil.rmtree(folder / "out", ignore_errors=True)
    with open(folder / "printed", "w") as printed:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | environment, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{(folder / 'printed').read_text()[-2000:]}")
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


class Version:
    """A simhpc, with a folder of its own for the inputs."""

    def __init__(self, python: Path, folder: Path) -> None:
        self.python, self.folder, self._done = python, folder, set()
        folder.mkdir()
        write_inputs(folder)

    def prepare(self, job: Job) -> None:
        if any("./ring" in command for command in (job.command, *job.setup)) and not (self.folder / "ring").exists():
            subprocess.run(["mpicc", "-O2", "-g", PROGRAM, "-o", self.folder / "ring"], check=True)
        for command in job.setup:
            if command not in self._done:
                self.command(command)
                self._done.add(command)

    def command(self, text: str, **environment: str) -> Cost:
        """Unless the environment is changed, it runs again if it had to compile."""
        command = [self.python, "-m", "simhpc", *text.split()]
        cost = cost_of(command, self.folder, **environment)
        compiled = not environment and "Compiling" in (self.folder / "printed").read_text()
        return cost_of([*command, *["--overwrite"] * ("--out" in command)], self.folder) if compiled else cost

    def call(self, job: Job, small: Job) -> Cost:
        (self.folder / "session.py").write_text(SESSION.format(warm_up=small.call, call=job.call))
        cost = cost_of([self.python, "session.py"], self.folder)
        return cost._replace(cpu_s=float((self.folder / "seconds").read_text()))


def least(ways: list[Callable[[], Cost]]) -> list[Cost]:
    """The ways take turns, so that they meet the same disturbances."""
    tries = [[way() for way in ways]]
    while len(tries) < TRIES and sum(max(cost.wall_s for cost in costs) for costs in tries) < ENOUGH_S:
        tries.append([way() for way in ways])
    return [min(costs) for costs in zip(*tries, strict=True)]


def show(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(left: list[str], right: list[str]) -> None:
    print()
    show(*left, *right)
    print("|" + "---|" * len(left) + "--:|" * len(right))


def seconds(costs: list[Cost]) -> list[str]:
    """Ours, and the baseline's."""
    return [*(f"{cost.cpu_s:.2f}" for cost in costs), "", ""][:2]


def time_verbs(names: list[str], versions: list[Version]) -> None:
    header(["Command"], ["CPU s", "Baseline", "In Python", "Baseline", "Peak MB", "Baseline"])
    for name in names:
        if name in ("record", "skeleton") and not shutil.which("mpicc"):
            show(f"`{name}` needs Open MPI")
            continue
        for job in JOBS[name]:
            able = versions[:1] if job.is_new else versions
            for version in able:
                version.prepare(job)
            commands = least([lambda version=version, job=job: version.command(job.command) for version in able])
            small = JOBS[name][0]
            calls = [lambda version=version, job=job, small=small: version.call(job, small) for version in able]
            peaks = [*(f"{cost.peak_mb:,.0f}" for cost in commands), ""][:2]
            show(f"`{job.command}`", *seconds(commands), *seconds(least(calls) if job.call else []), *peaks)


def time_compiling(versions: list[Version]) -> None:
    header(["First run, which compiles"], ["CPU s", "Baseline"])
    for job in JOBS["run-mpi"][0], JOBS["run-namd"][0], JOBS["run-goal"][0]:
        costs = []
        for version in versions:
            version.prepare(job)
            with TemporaryDirectory() as cache:
                costs.append(version.command(job.command, NUMBA_CACHE_DIR=cache))
        show(f"`{job.command}`", *seconds(costs))


def time_largest(names: list[str], versions: list[Version]) -> None:
    header(["Command"], ["Wall s", "Baseline", "CPU s", "Baseline", "Peak MB", "Baseline"])
    for name in names:
        costs = [version.command(LARGEST[name]) for version in versions]
        columns = [
            [*(f"{getattr(cost, key):,.0f}" for cost in costs), ""][:2] for key in ("wall_s", "cpu_s", "peak_mb")
        ]
        show(f"`{LARGEST[name]}`", *chain(*columns))


def time_peers(versions: list[Version], loggopsim: Path | None, smpi_limit: float) -> None:
    """Ten steps of `halo3d`, from the program or from its GOAL file."""
    from smpi.halo import run_smpi

    header(["Simulator", "Input"], ["Ranks", "CPU s", "Peak MB"])
    folder = versions[0].folder
    for ranks in PEER_RANKS:
        goal, binary = folder / f"halo-{ranks}.goal", folder / f"halo-{ranks}.bin"
        versions[0].command(f"export halo3d --machine bgq --cores {ranks} --format goal --out {goal}")
        for workload, what in ("halo3d", "program"), (goal, "GOAL"):
            for machine in "bgq", "loggops":
                command = simulating("run", str(workload), machine, ranks).command
                costs = least([lambda version=version, text=command: version.command(text) for version in versions])
                for name, cost in zip(("simhpc", "Baseline"), costs, strict=False):
                    show(f"{name} on `{machine}`", what, f"{ranks:,}", f"{cost.cpu_s:.2f}", f"{cost.peak_mb:,.0f}")
        if loggopsim:
            converting = cost_of([loggopsim / "txt2bin", "-i", goal, "-o", binary], folder)
            command = [loggopsim / "LogGOPSim", "--batchmode", "-f", binary]
            (cost,) = least([lambda command=command: cost_of(command, folder)])
            for what, cpu_s in ("converted", cost.cpu_s), ("GOAL", cost.cpu_s + converting.cpu_s):
                show("LogGOPSim", what, f"{ranks:,}", f"{cpu_s:.2f}", f"{cost.peak_mb:,.0f}")
        if smpi_limit and (smpi := run_smpi(ranks, time_limit=smpi_limit)):
            show("SMPI", "program in C", f"{ranks:,}", f"{smpi.cpu_s:.2f}", f"{smpi.peak_bytes / 1e6:,.0f}")
        smpi_limit = 0  # It would take hours on more ranks.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = [*JOBS, "compiling", "peers", *LARGEST]
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="of simhpc 0.1.0, installed in its own .venv")
    parser.add_argument("--loggopsim", type=Path, metavar="FOLDER", help="with the programs LogGOPSim and txt2bin")
    parser.add_argument("--smpi-limit", type=float, default=300, help="seconds for SMPI's run; 0 leaves it out")
    options = parser.parse_args()
    names = options.names or [*JOBS, "compiling", "peers", "stmv"]
    if unknown := set(names) - set(known):
        parser.error(f"there is no job {', '.join(unknown)}")
    pythons = [Path(sys.executable), *([options.baseline.resolve() / ".venv/bin/python"] if options.baseline else [])]
    with TemporaryDirectory() as folder:
        versions = [Version(python, Path(folder, str(number))) for number, python in enumerate(pythons)]
        if verbs := [name for name in names if name in JOBS]:
            time_verbs(verbs, versions)
        if largest := [name for name in names if name in LARGEST]:
            time_largest(largest, versions)
        if "compiling" in names:
            time_compiling(versions)
        if "peers" in names:
            time_peers(versions, options.loggopsim and options.loggopsim.resolve(), options.smpi_limit)


if __name__ == "__main__":
    main()
